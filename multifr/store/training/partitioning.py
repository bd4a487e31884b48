"""Keeping the Parquet snapshot: a job adds what is new, and erased users are taken out whether or not anybody trains.

Its manifest is a row in SQL, so it changes in one commit and goes back with a restore. No file is ever changed.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from sqlalchemy import ColumnElement, Connection, delete, exists, select, update

from multifr.data.arrays import NO_ITEMS, Ints
from multifr.data.catalogue import Catalogue
from multifr.errors import Conflict, Unavailable
from multifr.store.artifacts import SNAPSHOT, Artifacts
from multifr.store.changelog import head, numbers_taken, visible, written_between
from multifr.store.database import clock, read_integers, upsert
from multifr.store.entities.members import USERS
from multifr.store.events.reading import stream_events
from multifr.store.log.tables import progress
from multifr.store.schema import interactions, rewritten_users, snapshot, versions
from multifr.store.store import Store
from multifr.store.training import jobs
from multifr.store.training.partitions import (
    ROW,
    USERS_PER_PARTITION,
    Partition,
    Rows,
    SnapshotManifest,
    as_rows,
    read_rows,
    write_file,
)
from multifr.store.training.snapshot import read_catalogue
from multifr.store.users.erasure import erased_keys, last_erasure

logger = logging.getLogger(__name__)

_MOST_FILES = 8
_TIDYING_SECONDS = 600
_NO_ROWS: Rows = np.empty(0, ROW)
_USER = interactions.c.user_key


@dataclass(frozen=True)
class Snapshot:
    """All as of the manifest's position. `rows_read` is how many events had to be read from SQL."""

    manifest: SnapshotManifest
    n_users: int
    catalogue: Catalogue
    rows_read: int


def update_snapshot(store: Store, *, anew: bool = False) -> Snapshot:
    """For a job whose stage is `jobs.READING`, which keeps the files from being removed. `anew` trusts no old one."""
    with store.records.write() as connection:
        _save(connection, None)
    stored = store.artifacts.stored(SNAPSHOT)
    with _Spill.under(store.settings.home) as spill:
        with store.records.read() as connection:
            old = SnapshotManifest() if anew else _manifest(connection)
            if not stored >= {file.name for file in old.files}:
                old = SnapshotManifest()
            position, names = head(connection), old.type_names.copy()
            rewritten = select(rewritten_users.c.user_key).where(rewritten_users.c.position > old.position)
            wanted: list[ColumnElement[bool]] = [visible(interactions)]
            if old.position:
                new = written_between(interactions, old.position, position)
                # For each row, PostgreSQL would scan a NOT IN's keys once they outgrow its working memory.
                is_rewritten = rewritten.where(rewritten_users.c.user_key == _USER).exists()
                wanted = [new & ~is_rewritten, _USER.in_(rewritten) & visible(interactions)]
            for which in wanted:
                for events in stream_events(connection, which, names):
                    spill.add(as_rows(events))
            (stale,), erased = read_integers(connection, rewritten), erased_keys(connection)
            n_users, catalogue, erasure = (
                numbers_taken(connection, USERS.name),
                read_catalogue(connection),
                last_erasure(connection),
            )
        try:
            partitions = dict(_updated(store.artifacts, old, spill, stale, erased))
        except Conflict:
            return update_snapshot(store, anew=True)
    manifest = SnapshotManifest(position=position, type_names=names, partitions=partitions)
    with store.records.write() as connection:
        _save(connection, manifest, erasure)
    return Snapshot(manifest, n_users, catalogue, spill.rows)


def tidy_snapshot(store: Store) -> None:
    """Rewrites the partitions of erased users, and removes replaced files. Any number of processes may call this."""
    with store.records.read() as connection:
        erasure = last_erasure(connection)
        due = (~snapshot.c.is_tidy | (snapshot.c.scrubbed_to < erasure)) & (
            snapshot.c.tidying_until < clock(connection)
        )
        if not connection.scalar(select(exists().where(due))) or jobs.any_reading(connection):
            return
    with store.records.write() as connection:
        claim = update(snapshot).where(due).values(is_tidy=False, tidying_until=clock(connection) + _TIDYING_SECONDS)
        if (until := connection.scalar(claim.returning(snapshot.c.tidying_until))) is None:
            return

    def change(**values: object) -> None:
        """A job that has started meanwhile has the last word."""
        with store.records.write() as connection:
            connection.execute(update(snapshot).where(snapshot.c.tidying_until == until).values(values))

    try:
        with store.records.read() as connection:
            old, erased = _manifest(connection), erased_keys(connection)
        manifest = SnapshotManifest()
        # One with a damaged file is given up.
        with suppress(Conflict):
            partitions = dict(_updated(store.artifacts, old, None, NO_ITEMS, erased))
            manifest = old.model_copy(update={"partitions": partitions})
        change(manifest=manifest.model_dump(), scrubbed_to=erasure)
        stored = store.artifacts.stored(SNAPSHOT)
        with store.records.read() as connection:
            unread, kept = not jobs.any_reading(connection), {file.name for file in _manifest(connection).files}
        if unread:
            store.artifacts.delete(SNAPSHOT, stored - kept)
        change(is_tidy=unread, tidying_until=0)
    except Unavailable as error:
        # The claim stays, so that the next try waits: each may leave more files behind.
        logger.error("The snapshot may still hold erased users, and will be tried again. %s", error)


def forget_rewrites(store: Store) -> None:
    """Who was rewritten need not be known once the snapshot, every kept version and the list log are newer."""
    with store.traffic.read() as traffic:
        followed = traffic.scalars(select(progress.c.position).where(progress.c.first_served_at.is_not(None))).all()
    with store.records.read() as connection:
        oldest = min([_manifest(connection).position, *followed, *connection.scalars(select(versions.c.position))])
        old = rewritten_users.c.position <= oldest
        if not connection.scalar(select(exists().where(old))):
            return
    with store.records.write() as connection:
        connection.execute(delete(rewritten_users).where(old))


def snapshot_in_use(connection: Connection) -> bool:
    tidying = exists().where(snapshot.c.tidying_until >= clock(connection))
    return jobs.any_reading(connection) or bool(connection.scalar(select(tidying)))


def _updated(
    artifacts: Artifacts, old: SnapshotManifest, spill: "_Spill | None", stale: Ints, erased: Ints
) -> Iterator[tuple[int, Partition]]:
    """New rows are one more file, unless some of the old ones must go or the files have become many."""
    gone = np.union1d(stale, erased)
    has_stale = set(np.unique(stale // USERS_PER_PARTITION).tolist())
    erased_in = dict(np.transpose(np.unique(erased // USERS_PER_PARTITION, return_counts=True)).tolist())
    for number in sorted(old.partitions.keys() | (spill.partitions if spill else ())):
        before, n_erased = old.partitions.get(number, Partition()), erased_in.get(number, 0)
        files, rows = before.files, spill.of(number) if spill else _NO_ROWS
        if number in has_stale or n_erased != before.erased or len(files) + bool(len(rows)) > _MOST_FILES:
            kept = read_rows(artifacts, files)
            own = slice(*gone.searchsorted([number * USERS_PER_PARTITION, (number + 1) * USERS_PER_PARTITION]))
            files, rows = [], np.concatenate([kept[~np.isin(kept["user_key"], gone[own])], rows])
        yield number, Partition(files=files + write_file(artifacts, number, rows), erased=n_erased)


def _manifest(connection: Connection) -> SnapshotManifest:
    return SnapshotManifest.model_validate(connection.scalar(select(snapshot.c.manifest)) or {})


def _save(connection: Connection, manifest: SnapshotManifest | None, erasure: int = 0) -> None:
    """Without a manifest it only notes that files may be left behind."""
    untidy = {"is_tidy": False, "tidying_until": 0}
    values = {"manifest": (manifest or SnapshotManifest()).model_dump(), "scrubbed_to": erasure, **untidy}
    write = upsert(connection, snapshot).values(id=1, **values)
    connection.execute(write.on_conflict_do_update(index_elements=["id"], set_=values if manifest else untidy))


class _Spill:
    """Rows in any order, kept on disk until all of a partition's have come. The file has no name, so none is left."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.rows = file, 0
        self.partitions: dict[int, list[tuple[int, int]]] = {}

    @classmethod
    @contextmanager
    def under(cls, folder: Path) -> Iterator["_Spill"]:
        try:
            with TemporaryFile(dir=folder) as file:
                yield cls(file)
        except OSError as error:
            raise Unavailable(f"The snapshot could not be written: {error.strerror}. Check the disk.") from error

    def add(self, rows: Rows) -> None:
        numbers = rows["user_key"] // USERS_PER_PARTITION
        self._file.write(rows[np.argsort(numbers, kind="stable")].tobytes())
        for number, count in np.transpose(np.unique(numbers, return_counts=True)).tolist():
            self.partitions.setdefault(number, []).append((self.rows, count))
            self.rows += count

    def of(self, number: int) -> Rows:
        parts = []
        for first, count in self.partitions.get(number, ()):
            self._file.seek(first * ROW.itemsize)
            parts.append(self._file.read(count * ROW.itemsize))
        return np.frombuffer(b"".join(parts), ROW)
