"""One attempt at one job, alone or as one of torchrun's processes: `python -m multifr.trainer.job JOB ATTEMPT`."""

import sys
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import structlog

from multifr.data.ranks import Ranks
from multifr.errors import MultifrError, Unavailable
from multifr.logs import configure_logs
from multifr.processes import end_with_parent
from multifr.recipe import Recipe
from multifr.scoring.model import ScoringModel
from multifr.settings import Settings
from multifr.store.artifacts import Artifacts
from multifr.store.database import DatabaseUnavailable, outlasting_outages
from multifr.store.items.catalogue import review_catalogue
from multifr.store.store import Store
from multifr.store.training import jobs
from multifr.store.training.jobs import Lease
from multifr.store.training.publishing import publish
from multifr.store.training.versions import Version, activations, get_card, load_version
from multifr.trainer.distributed import in_turn, is_a_rank, joined
from multifr.trainer.reading import read_share

_REPORT_EVERY_SECONDS = 0.5

log = structlog.get_logger()


class LeaseLost(Exception):
    """The job was cancelled, or has passed to another worker."""


class ProgressReporter:
    def __init__(self, store: Store, lease: Lease) -> None:
        self._store, self._lease, self._next_report = store, lease, 0.0

    def __call__(self, fraction: float, stage: str) -> None:
        if time.monotonic() < self._next_report:
            return
        # Training needs no database, so it goes on through an outage.
        with suppress(Unavailable):
            if not jobs.report_progress(self._store.records, self._lease, min(fraction, 0.99), stage):
                raise LeaseLost
        self._next_report = time.monotonic() + _REPORT_EVERY_SECONDS


def run_job(store: Store, lease: Lease, ranks: Ranks) -> None:
    # Imported here so that a process whose parent dies does not first spend seconds on loading torch.
    from multifr.trainer.fatigue import learn_fatigue, read_tiles
    from multifr.trainer.gate import clearly_worse
    from multifr.trainer.pipeline import RunOptions, train

    progress = ProgressReporter(store, lease)

    def begin() -> Recipe:
        progress(0, jobs.READING)
        review_catalogue(store.records)
        with store.records.read() as connection:
            return Recipe.model_validate(jobs.get_job(connection, lease.job_id).recipe)

    def objection() -> str | None:
        if not recipe.activate:
            return "Not activated, as requested."
        if not (active := ranks.of(0, lambda: outlasting_outages(lambda: _active(store)))):
            return None
        version, card = active
        rival = in_turn(ranks, lambda: outlasting_outages(lambda: _loaded(store, version.version)))
        # A version that cannot be loaded is no reason to keep another from serving.
        if any(ranks.gather(rival is None)) or rival is None:
            return None
        reason = clearly_worse(trained, rival.of_users(share.users), version.position, card)
        return reason and f"Not activated: {reason}. POST /models/{{version}}/activate serves it anyway."

    recipe = ranks.of(0, lambda: outlasting_outages(begin))
    share = read_share(store, ranks)
    tiles = read_tiles(store, share.users) if ranks.leads else None
    if ranks.leads:
        log.info("snapshot read", job_id=lease.job_id, events_from_sql=share.snapshot.rows_read)
    options = RunOptions(progress=progress, ranks=ranks) if ranks.leads else RunOptions(ranks=ranks)
    trained = train(share.data, recipe, options, share.events)
    note, model = objection(), share.to_serve(trained.model, ranks)
    fatigue, entry = ranks.of(
        0, lambda: learn_fatigue(tiles, model.scoring, outlasting_outages(lambda: _active(store)))
    )
    model = replace(model, scoring=replace(model.scoring, learned_fatigue=fatigue))
    publish(store, lease, share.snapshot.manifest.position, model, trained.card | {"fatigue": entry}, note, ranks)


def _active(store: Store) -> tuple[Version, dict[str, Any]] | None:
    with store.records.read() as connection:
        active = next(iter(activations(connection)), None)
        return (active, get_card(connection, active.version)) if active else None


def _loaded(store: Store, name: str) -> ScoringModel | None:
    try:
        return load_version(store.records, store.artifacts, name).scoring
    except DatabaseUnavailable:
        raise
    except MultifrError:
        return None


def attempt(store: Store, lease: Lease) -> None:
    """Runs the job, and records why it failed if it did."""
    store = replace(store, artifacts=Artifacts.open(store.settings, patient=True))
    try:
        with joined() as ranks:
            return run_job(store, lease, ranks)
    except LeaseLost:
        return
    except MultifrError as error:
        cause = str(error)
    except Exception as error:
        log.exception("training crashed", job_id=lease.job_id)
        if is_a_rank():
            # Another rank's death looks just like this, and deserves another attempt.
            sys.exit(1)
        cause = f"Training crashed: {type(error).__name__}: {error}"
    outlasting_outages(lambda: jobs.fail(store.records, lease, cause))


def main() -> None:
    # With status 0, because torchrun would report a signal as a crash.
    end_with_parent(at_once=True)
    configure_logs()
    with Store.open(Settings.load(), migrated=True) as store:
        attempt(store, Lease(sys.argv[1], int(sys.argv[2])))


if __name__ == "__main__":
    main()
