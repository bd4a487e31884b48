"""The hidden batch under which one import at a time stages its rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from sqlalchemy import ColumnElement, Connection, Table, delete, insert, select, update

from multifr.data.arrays import Ints
from multifr.errors import Conflict, MultifrError
from multifr.store.changelog import Change, exclusive, logged, numbers_taken
from multifr.store.database import Database, bulk_insert, read_integers, some_rows
from multifr.store.entities.members import ITEMS, USERS, Side, drop_unused_labels, ensure_keys, leave_groups
from multifr.store.imports.import_tables import STAGING_TABLES
from multifr.store.rows import GUEST_PREFIX
from multifr.store.schema import imports, interactions, items, labels, users
from multifr.store.training.heartbeat import heartbeat
from multifr.store.undo.key_sets import ADDED, KeySets

Progress = Callable[[str, int, int | None], None]
"""Called between transactions with a stage, how much of it is done, and its size if known. It may raise, to stop."""

LEASE_SECONDS = 15.0
ROWS_PER_TURN = 30_000
TURN_SECONDS = 0.12
_ROWS_PER_STEP = 8192
# It holds the pages to which a turn comes back.
_CACHE_KILOBYTES = 32_000
MEMBERS_PER_TURN = 10_000
_GIVEN_UP = 0.0


class StagedImport:
    """`touched` is kept for its undo, and the members that it has `changed` are only counted."""

    is_rehearsal = False

    def __init__(self, database: Database, change: Change) -> None:
        self.database = database
        self.number = change.position
        self._first_keys = {side.name: numbers_taken(change.connection, side.name) for side in (USERS, ITEMS)}
        self.end_of_keys = dict(self._first_keys)
        self.touched, self.changed, self.new_guests = KeySets(), KeySets(), 0

    @contextmanager
    def turn(self) -> Iterator[Connection]:
        with self.paced() as change:
            yield change.connection

    @contextmanager
    def paced(self, *, is_logged: bool = False) -> Iterator[Change]:
        """A short transaction, which follows the writers that have waited for the last."""
        self.database.give_way()
        with logged(self.database) if is_logged else exclusive(self.database) as change:
            self.renew(change.connection)
            yield replace(change, import_batch=self.number)

    def give_keys(self, connection: Connection, side: Side, ids: Sequence[str]) -> dict[str, int]:
        first = numbers_taken(connection, side.name)
        keys = ensure_keys(connection, side, ids, self.number, staging=True)
        end = self.end_of_keys[side.name] = numbers_taken(connection, side.name)
        self.note_added(side, list(keys)[len(keys) - (end - first) :], range(first, end))
        return keys

    def note_added(self, side: Side, ids: Sequence[str], keys: range) -> None:
        self.touched.add(side.name, ADDED, np.arange(keys.start, keys.stop))
        self.new_guests += "".join(ids).count(GUEST_PREFIX) if side is USERS else 0

    def stage(self, connection: Connection, table: Table, rows: Sequence[Sequence[object]]) -> None:
        bulk_insert(connection, table.name, table.c.keys(), rows)

    def in_turns(self, count: int, write: Callable[[Connection, slice], int]) -> int:
        """Writes `count` rows, as many in a turn as its time allows. Returns the sum of what `write` returns."""
        done = total = 0
        while done < count:
            with self.turn() as connection:
                if self.database.is_sqlite:
                    connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}")
                deadline = time.monotonic() + TURN_SECONDS
                for start in range(done, count, _ROWS_PER_STEP):
                    done = start + _ROWS_PER_STEP
                    total += write(connection, slice(start, done))
                    if time.monotonic() >= deadline:
                        break
        return total

    @contextmanager
    def reveal(self) -> Iterator[Change]:
        """The lease goes on under the negative number, which hides nothing, so that no undo overtakes what follows."""
        if not self.database.is_sqlite:
            # The planner still takes these tables for as small as they were.
            with self.database.write() as connection:
                names = ", ".join(table.name for table in (*STAGING_TABLES, users, items))
                connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {names}")
        self.database.give_way()
        with logged(self.database, self.number) as change:
            self.renew(change.connection)
            yield change
            _empty_staging(change.connection)
            change.connection.execute(update(imports).where(imports.c.batch == self.number).values(batch=-self.number))

    def hidden(self, connection: Connection, side: Side, lowest: int, highest: int) -> Ints:
        """The keys in this range of the members that this import has created, and no other write has touched."""
        key = side.members.c.key
        within = key.between(max(lowest, self._first_keys[side.name]), highest)
        return read_integers(connection, select(key).where(within, side.members.c.batch + 0 == self.number))[0]

    def renew(self, connection: Connection) -> None:
        held = update(imports).where(
            imports.c.batch.in_((self.number, -self.number)), imports.c.lease_until > _GIVEN_UP
        )
        if not connection.execute(held.values(lease_until=self.database.now() + LEASE_SECONDS)).rowcount:
            raise Conflict("This import stalled for so long that another took its place. Run it again.")

    def discard(self, number: int) -> None:
        """Removes what an unfinished import has staged, be it this one or a dead one."""
        with self.database.read() as connection:
            # Another import may have taken its place.
            if connection.scalar(select(imports.c.batch).where(imports.c.batch == number)) is None:
                return
        while self.delete_some(interactions, interactions.c.batch == number):
            pass
        for side in (USERS, ITEMS):
            while self._delete_members(side, number):
                pass
        with self.turn() as connection:
            for side in (USERS, ITEMS):
                drop_unused_labels(
                    connection, side, connection.scalars(select(labels.c.key).where(labels.c.side == side.name)).all()
                )
            _empty_staging(connection)
            connection.execute(delete(imports).where(imports.c.batch == number))

    def close(self) -> None:
        with self.database.write() as connection:
            is_revealed = connection.execute(delete(imports).where(imports.c.batch == -self.number)).rowcount
        if not is_revealed:
            self.discard(self.number)

    def delete_some(self, table: Table, which: ColumnElement[bool]) -> bool:
        with self.turn() as connection:
            return (
                connection.execute(delete(table).where(some_rows(connection, table, which, ROWS_PER_TURN))).rowcount > 0
            )

    def _delete_members(self, side: Side, number: int) -> bool:
        table = side.members
        some = select(table.c.key).where(table.c.batch == number).limit(MEMBERS_PER_TURN).correlate(None)
        with self.turn() as connection:
            keys = connection.scalars(delete(table).where(table.c.key.in_(some)).returning(table.c.key)).all()
            leave_groups(connection, side, keys)
        return bool(keys)


@contextmanager
def open_batch(database: Database, progress: Progress) -> Iterator[StagedImport]:
    """Waits for a running import. If the block fails, what it staged is discarded, now or by the next import."""
    while (claim := _claim(database)) is None:
        progress("Waiting for another import", 0, None)
        time.sleep(LEASE_SECONDS / 50)
    batch, dead = claim
    with heartbeat(lambda: _renew(batch), LEASE_SECONDS):
        try:
            for number in dead:
                progress("Discarding an unfinished import", 0, None)
                batch.discard(number)
            yield batch
        finally:
            with suppress(MultifrError):
                batch.close()


def _claim(database: Database) -> tuple[StagedImport, list[int]] | None:
    with exclusive(database) as change:
        connection = change.connection
        if connection.scalar(select(imports.c.batch).where(imports.c.lease_until > database.now())) is not None:
            return None
        dead = list(connection.scalars(update(imports).values(lease_until=_GIVEN_UP).returning(imports.c.batch)))
        connection.execute(insert(imports).values(batch=change.position, lease_until=database.now() + LEASE_SECONDS))
        return StagedImport(database, change), dead


def _renew(batch: StagedImport) -> None:
    """Sorting a large file takes longer than a lease."""
    with exclusive(batch.database) as change:
        batch.renew(change.connection)


def _empty_staging(connection: Connection) -> None:
    for table in STAGING_TABLES:
        connection.execute(delete(table))
