"""One attempt at one job, alone or as one of torchrun's processes: `python -m multifr.trainer.job JOB ATTEMPT`."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import structlog

from multifr.errors import MultifrError, Unavailable
from multifr.logs import configure_logs
from multifr.processes import end_with_parent
from multifr.recipe import Recipe
from multifr.settings import Settings
from multifr.store import jobs
from multifr.store.artifacts import Artifacts
from multifr.store.database import DatabaseUnavailable
from multifr.store.jobs import Lease
from multifr.store.publishing import publish
from multifr.store.snapshot import Snapshot, take_snapshot
from multifr.store.store import Store
from multifr.store.versions import activations, get_card, load_version
from multifr.trainer.distributed import ProcessGroup

T = TypeVar("T")

_RETRY_SECONDS = 5
_REPORT_EVERY_SECONDS = 0.5

log = structlog.get_logger()


class LeaseLost(Exception):
    """The job was cancelled, or has passed to another worker."""


class Progress:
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


def run_job(store: Store, lease: Lease, group: ProcessGroup) -> None:
    # Imported here so that a process whose parent dies does not first spend seconds on loading torch.
    from multifr.trainer.gate import clearly_worse
    from multifr.trainer.pipeline import RunOptions, train

    progress = Progress(store, lease)

    def read() -> tuple[Recipe, Snapshot]:
        progress(0, "reading the data")
        with store.records.read() as connection:
            recipe = Recipe.model_validate(jobs.get_job(connection, lease.job_id).recipe)
        return recipe, take_snapshot(store.records)

    def objection() -> str | None:
        if not recipe.activate:
            return "Not activated, as requested."
        with store.records.read() as connection:
            active = next(iter(activations(connection)), None)
            if active is None:
                return None
            card = get_card(connection, active.version)
        try:
            rival = load_version(store.records, store.artifacts, active.version).scoring
        except MultifrError:
            # A version that cannot be loaded is no reason to keep another from serving.
            return None
        reason = clearly_worse(trained, rival, active.position, card)
        return reason and f"Not activated: {reason}. POST /models/{{version}}/activate serves it anyway."

    with group.joined():
        recipe, snapshot = group.from_leader(lambda: _outlasting_outages(read))
        options = RunOptions(progress=progress) if group.leads else RunOptions()
        trained = train(snapshot.data, recipe, options, snapshot.events)
    if group.leads:
        note = _outlasting_outages(objection)
        _outlasting_outages(lambda: publish(store, lease, snapshot.position, trained.model, trained.card, note))


def _outlasting_outages(step: Callable[[], T]) -> T:
    """Hours of training are not thrown away for a restart of the database."""
    while True:
        try:
            return step()
        except DatabaseUnavailable as error:
            log.warning("job is waiting", cause=str(error))
            time.sleep(_RETRY_SECONDS)


def attempt(store: Store, lease: Lease, group: ProcessGroup) -> None:
    """Runs the job, and records why it failed if it did."""
    store = replace(store, artifacts=Artifacts.open(store.settings, patient=True))
    try:
        return run_job(store, lease, group)
    except LeaseLost:
        return
    except MultifrError as error:
        cause = str(error)
    except Exception as error:
        log.exception("training crashed", job_id=lease.job_id)
        if group.size > 1:
            # Another rank's death looks just like this, and deserves another attempt.
            sys.exit(1)
        cause = f"Training crashed: {type(error).__name__}: {error}"
    if group.leads:
        _outlasting_outages(lambda: jobs.fail(store.records, lease, cause))


def main() -> None:
    # With status 0, because torchrun would report a signal as a crash.
    end_with_parent(at_once=True)
    configure_logs()
    with Store.open(Settings.load(), migrated=True) as store:
        attempt(store, Lease(sys.argv[1], int(sys.argv[2])), ProcessGroup.of_this_process())


if __name__ == "__main__":
    main()
