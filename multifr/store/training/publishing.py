"""Publishing a job's version, and removing versions that are no longer wanted."""

import time
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from multifr.data.flat import flatten
from multifr.data.ranks import ALONE, Ranks
from multifr.ranking import FORMAT
from multifr.ranking.model import ServingModel
from multifr.store import schema
from multifr.store.artifacts import SNAPSHOT, Pieces
from multifr.store.changelog import logged
from multifr.store.clock import DAY, read_clock
from multifr.store.database import outlasting_outages
from multifr.store.items.inventory import record_arrays
from multifr.store.serving.policies import current_policy, pinned_versions
from multifr.store.store import Store
from multifr.store.training import jobs, versions
from multifr.store.training.jobs import Lease
from multifr.store.training.partitioning import snapshot_in_use
from multifr.store.training.versions import Version

# A pruned version's job has this stage until its files, which may hold erased users' vectors, are gone too.
_PRUNING = "pruning"


def publish(
    store: Store,
    lease: Lease,
    position: int,
    model: ServingModel,
    card: dict[str, Any],
    note: str | None,
    ranks: Ranks = ALONE,
) -> None:
    """Files first, each rank its own users' rows. Then, if the lease still holds, one commit registers and activates
    the version and ends the job.

    A `note` says why the version is not to be activated.
    """
    if not (name := ranks.of(0, lambda: outlasting_outages(lambda: _take_name(store, lease)))):
        return
    pieces = _write_own_rows(store, name, model, ranks) if ranks.size > 1 else {}
    if not ranks.leads:
        return
    arrays = {key: array for key, array in model.to_arrays().items() if key not in pieces}
    arrays |= outlasting_outages(lambda: record_arrays(store.records, model))
    checksum = store.artifacts.write(name, arrays, pieces)

    def register() -> bool:
        with logged(store.records) as change:
            ended = {"status": "succeeded", "progress": 1.0, "stage": None, "note": note, "finished_at": time.time()}
            if jobs.update_held(change.connection, lease, **ended):
                activated = None if note else change.position
                version = Version(name, position, checksum, card["metrics"], activated, change.received_at)
                change.connection.execute(insert(schema.versions), vars(version) | {"card": card, "format": FORMAT})
            # An earlier try may have been committed just as the connection broke.
            return any(version.version == name for version in versions.list_versions(change.connection))

    if not outlasting_outages(register):
        store.artifacts.remove(name)


def _take_name(store: Store, lease: Lease) -> str | None:
    name = versions.new_name()
    with store.records.write() as connection:
        left_by_earlier_attempt = jobs.get_job(connection, lease.job_id).model_version
        if not jobs.update_held(connection, lease, model_version=name, stage="publishing"):
            return None
    if left_by_earlier_attempt:
        store.artifacts.remove(left_by_earlier_attempt)
    return name


def _write_own_rows(store: Store, name: str, model: ServingModel, ranks: Ranks) -> dict[str, Pieces]:
    """Gives all ranks' pieces, by array."""
    timelines, signals = model.scoring.timelines, model.scoring.signals
    offsets = timelines.offsets[0 if ranks.leads else 1 :] + ranks.before(len(timelines.items))
    own = flatten(replace(timelines, offsets=offsets), "scoring-timelines-")
    own["scoring-user_keys"] = model.scoring.users
    for kind, signal in signals.items():
        own |= flatten({field: getattr(signal, field) for field in signal.by_user}, f"scoring-signals-{kind}-")
    lengths = {key: ranks.total(len(own[key])) for key in sorted(own)}
    written = {key: store.artifacts.write_piece(name, key, ranks.rank, own[key], n) for key, n in lengths.items()}
    by_rank = ranks.gather(written)
    return {key: [each[key] for each in by_rank] for key in written}


def remove_unfinished(store: Store) -> None:
    """The files of jobs that failed or were cancelled while they were publishing."""
    job = schema.jobs.c
    with store.records.read() as connection:
        unfinished = job.status.in_(["failed", "cancelled"]) & job.model_version.is_not(None)
        names = connection.scalars(select(job.model_version).where(unfinished)).all()
    for name in names:
        store.artifacts.remove(name)
        with store.records.write() as connection:
            connection.execute(update(schema.jobs).where(job.model_version == name).values(model_version=None))


def prune(store: Store) -> None:
    """Removes versions past the kept number or age, but never one that serves, or the one to roll back to."""
    job = schema.jobs.c
    with store.records.read() as connection:
        due = _unwanted(store, connection)
        left_over = connection.scalars(select(job.model_version).where(job.stage == _PRUNING)).all()
    if due:
        with logged(store.records) as change:
            due = _unwanted(store, change.connection)
            change.connection.execute(delete(schema.versions).where(schema.versions.c.version.in_(due)))
            change.connection.execute(update(schema.jobs).where(job.model_version.in_(due)).values(stage=_PRUNING))
    for name in (*left_over, *due):
        store.artifacts.remove(name)
        with store.records.write() as connection:
            connection.execute(update(schema.jobs).where(job.model_version == name).values(stage=None))


def _unwanted(store: Store, connection: Connection) -> list[str]:
    oldest_kept = read_clock(connection).earliest - store.settings.keep_versions_days * DAY
    latest_active = versions.activations(connection)[:2]
    needed = pinned_versions(current_policy(connection).policy) | {version.version for version in latest_active}
    return [
        version.version
        for age_rank, version in enumerate(versions.list_versions(connection))
        if version.version not in needed
        and (age_rank >= store.settings.keep_versions or version.created_at < oldest_kept)
    ]


def prune_cache(store: Store) -> None:
    """Drops this machine's copies of versions that the object store no longer has, and what a killed job has left."""
    if store.artifacts.remote is None:
        return
    cached = store.artifacts.local_versions()
    with store.records.read() as connection:
        being_published = select(schema.jobs.c.model_version).where(schema.jobs.c.status == "running")
        wanted = set(connection.scalars(select(schema.versions.c.version).union(being_published)))
        if not snapshot_in_use(connection):
            cached.add(SNAPSHOT)
    for name in cached - wanted:
        store.artifacts.remove_local(name)
