"""The commit-ordered change log, through which every process learns of every write."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, func, insert, select, text

from multifr.store.clock import read_clock
from multifr.store.database import Database, one_of, upsert
from multifr.store.schema import changes, counters, imports, rewritten_users

# As text, since SQLAlchemy takes longer to build this statement than the database to run it.
_ADVANCE = text(
    "INSERT INTO counters (name, value) VALUES (:counter, :count) "
    "ON CONFLICT (name) DO UPDATE SET value = counters.value + excluded.value RETURNING value"
)
_ENTER = insert(changes)


@dataclass(frozen=True)
class Change:
    """`import_batch` is set where it is a part of that import."""

    connection: Connection
    position: int
    received_at: float
    import_batch: int | None = None


def take_numbers(connection: Connection, counter: str, count: int = 1) -> int:
    """The first of `count` numbers, from 0 up, that are never given out again. Locks the counter until the commit."""
    return int(connection.execute(_ADVANCE, {"counter": counter, "count": count}).scalar_one()) - count


def numbers_taken(connection: Connection, counter: str) -> int:
    return connection.scalar(select(counters.c.value).where(counters.c.name == counter)) or 0


@contextmanager
def exclusive(database: Database) -> Iterator[Change]:
    """A transaction that no other write of records overlaps. It has a position, but is not logged."""
    with database.write() as connection:
        yield _next_change(connection)


@contextmanager
def logged(database: Database, batch: int | None = None) -> Iterator[Change]:
    """An exclusive transaction that enters the log. Its position is its batch, unless it reveals an import."""
    with database.write() as connection, logged_within(connection, batch) as change:
        yield change


@contextmanager
def logged_within(connection: Connection, batch: int | None = None) -> Iterator[Change]:
    """The same as a part of a write, which may hold several changes."""
    yield (change := _next_change(connection))
    entry = {"position": change.position, "batch": batch or change.position, "received_at": change.received_at}
    connection.execute(_ENTER, entry)


def _next_change(connection: Connection) -> Change:
    return Change(connection, take_numbers(connection, "position") + 1, read_clock(connection).latest)


def note_rewritten(connection: Connection, users: Iterable[int]) -> None:
    """Due in any change that alters or removes visible events, an erasure aside. The log tells only of new ones."""
    if rows := [{"user_key": key} for key in set(users)]:
        position = numbers_taken(connection, "position")
        write = upsert(connection, rewritten_users).values(position=position)
        connection.execute(write.on_conflict_do_update(index_elements=["user_key"], set_={"position": position}), rows)


def head(connection: Connection) -> int:
    """The position of the last logged change, or 0."""
    return connection.scalar(select(func.max(changes.c.position))) or 0


def position_at(connection: Connection, moment: float) -> int:
    """That of the last change before this time, or 0."""

    def next_received(position: int) -> float:
        following = select(changes.c.received_at).where(changes.c.position > position).order_by(changes.c.position)
        return float(connection.execute(following.limit(1)).scalar_one())

    return bisect_left(range(head(connection)), moment, key=next_received)


def times_received(connection: Connection, batches: set[int]) -> dict[int, float]:
    """When each of these batches became visible."""
    entries = select(changes.c.batch, changes.c.received_at)
    times = dict[int, float](
        connection.execute(entries.where(one_of(connection, changes.c.position, [*batches]))).all()
    )
    for batch in batches - times.keys():
        reveal = select(changes.c.received_at).where(changes.c.position > batch, changes.c.batch == batch)
        times[batch] = connection.scalar(reveal.order_by(changes.c.position).limit(1)) or time.time()
    return times


def visible(table: Table) -> ColumnElement[bool]:
    """Rows that no unfinished import holds."""
    return table.c.batch.not_in(select(imports.c.batch))


def written_between(
    table: Table, after: int | ColumnElement[int], upto: int | ColumnElement[int], *only: ColumnElement[bool]
) -> ColumnElement[bool]:
    within = changes.c.position > after, changes.c.position <= upto, *only
    # The range adds no condition. Without it, PostgreSQL takes every batch for as large as an import, and scans.
    first = select(func.min(changes.c.batch)).where(*within).scalar_subquery()
    return table.c.batch.in_(select(changes.c.batch).where(*within)) & table.c.batch.between(first, upto)


IS_IMPORT = changes.c.batch != changes.c.position
