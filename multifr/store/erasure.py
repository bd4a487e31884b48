"""Erasing a user. The id's tombstone and the erased key are kept apart, so that neither leads to the other."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from sqlalchemy import Connection, delete, exists, func, insert, select

from multifr.data.arrays import Ints
from multifr.errors import Conflict, NotFound
from multifr.store import history, members
from multifr.store.changelog import logged
from multifr.store.database import Database, in_chunks, read_integers
from multifr.store.guests import links_of, take_sessions_of
from multifr.store.members import USERS
from multifr.store.pseudonyms import Pseudonyms
from multifr.store.schema import dates_ahead, erasures, interactions, rewritten_users, tombstones, users

# A time is rounded differently in a file and in a request.
_SAME_MOMENT_SECONDS = 0.001


class ErasedTimes(NamedTuple):
    """An id's events from these spans of time, each with both its ends, must not be stored again."""

    spans: list[tuple[float, float]]

    def cover(self, moment: float) -> bool:
        return any(start <= moment <= end for start, end in self.spans)


def erase_user(database: Database, user_id: str) -> int:
    """And the guests who joined them. Returns the key that the user had."""
    with logged(database) as change:
        connection = change.connection
        # Also a user whom an import has only staged, who would otherwise appear after the erasure.
        key: int | None = connection.scalar(select(users.c.key).where(users.c.id == user_id))
        if key is None:
            raise NotFound(f"There is no user {user_id!r}. Check the id; any lists served to it have been erased.")
        sessions, guest_keys = take_sessions_of(connection, key)
        keys, ahead = sorted([key, *guest_keys]), set[float]()
        for chunk in in_chunks(keys):
            for dates in (interactions.c.occurred_at, dates_ahead.c.dated_at):
                theirs = delete(dates.table).where(dates.table.c.user_key.in_(chunk)).returning(dates)
                # Local time that was read as UTC can lie hours ahead.
                ahead.update(moment for moment in connection.scalars(theirs) if moment and moment > change.received_at)
            connection.execute(delete(rewritten_users).where(rewritten_users.c.user_key.in_(chunk)))
        members.drop_unused_labels(connection, USERS, members.leave_groups(connection, USERS, [key]))
        history.forget_labels(connection, USERS.name, key)
        connection.execute(delete(users).where(users.c.key == key))
        pseudonyms = Pseudonyms.read(connection)
        stones = insert(tombstones).values(batch=change.position, erased_at=change.received_at)
        ids = (user_id, *sessions)
        connection.execute(stones, [{"pseudonym": pseudonyms.of(each), "dated_later": sorted(ahead)} for each in ids])
        connection.execute(insert(erasures), [{"user_key": each} for each in keys])
    empty_write_ahead_log(database, patience=1)
    return key


def erase_guest(database: Database, guest: str) -> int:
    """By their `guest_id`. Returns the key that they had."""
    with suppress(NotFound):
        return erase_user(database, guest)
    with database.read() as connection:
        if links_of(connection, [guest]):
            raise Conflict("This session has joined a user, and its events are theirs. Erase that user instead.")
    raise NotFound("No such session is stored. It may have expired; any lists served to it have been erased.")


def empty_write_ahead_log(database: Database, patience: float = 0) -> bool:
    """SQLite's log still holds erased rows. False if a long read is in the way, or the disk fails."""
    if not database.is_sqlite:
        return True
    try:
        with closing(sqlite3.connect(str(database.engine.url.database), timeout=patience)) as connection:
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.OperationalError:
        return False


def erased_times(connection: Connection, user_ids: Iterable[str]) -> dict[str, ErasedTimes]:
    """For those of the ids that were ever erased."""
    if not last_erasure(connection):
        return {}
    pseudonyms = Pseudonyms.read(connection)
    ids = {pseudonyms.of(user_id): user_id for user_id in user_ids}
    found: defaultdict[str, ErasedTimes] = defaultdict(lambda: ErasedTimes([]))
    for chunk in in_chunks(list(ids)):
        for row in connection.execute(select(tombstones).where(tombstones.c.pseudonym.in_(chunk))):
            later = [(moment - _SAME_MOMENT_SECONDS, moment + _SAME_MOMENT_SECONDS) for moment in row.dated_later]
            found[ids[row.pseudonym]].spans.extend([(-math.inf, row.erased_at), *later])
    return dict(found)


def last_erasure(connection: Connection) -> int:
    """Its position in the change log, or 0."""
    return connection.scalar(select(func.max(tombstones.c.batch))) or 0


def erased_keys(connection: Connection, after: int = 0) -> Ints:
    """All of them, or none if no erasure came `after` that position. Which key went when is not kept."""
    any_since = exists().where(tombstones.c.batch > after)
    return read_integers(connection, select(erasures.c.user_key).where(any_since))[0]
