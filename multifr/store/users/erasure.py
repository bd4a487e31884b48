"""Erasing a user. The id's tombstone and the erased key are kept apart, so that neither leads to the other."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from sqlalchemy import Connection, delete, exists, func, insert, select

from multifr.data.arrays import Ints
from multifr.errors import Conflict, NotFound
from multifr.store.changelog import Change, logged
from multifr.store.database import Database, in_chunks, one_of, read_integers, upsert
from multifr.store.entities import history, members
from multifr.store.entities.members import USERS
from multifr.store.rows import GUEST_PREFIX, Interaction
from multifr.store.schema import (
    dates_ahead,
    erased_references,
    erasures,
    interactions,
    preferences,
    rewritten_users,
    tombstones,
    users,
)
from multifr.store.undo.copies import forget_copies
from multifr.store.undo.history import forget_file_names
from multifr.store.undo.keeping import forget_fields
from multifr.store.undo.undo_tables import removed_users
from multifr.store.users.guests import guest_id, sender
from multifr.store.users.logins import holders_of, last_seen, read_logins, take_sessions_of
from multifr.store.users.pseudonyms import Pseudonyms

# A time is rounded differently in a file and in a request.
_SAME_MOMENT_SECONDS = 0.001
_LAST_ERASURE = select(func.max(tombstones.c.batch))


class ErasedTimes(NamedTuple):
    """An id's events from these spans of time, each with both its ends, must not be stored again.

    A session may have been somebody else's after `last_seen`.
    """

    spans: list[tuple[float, float]]
    last_seen: float = -math.inf

    def cover(self, moment: float) -> bool:
        return any(start <= moment <= end for start, end in self.spans)

    def voids(self, login: float) -> bool:
        """Whether another user's login at this time no longer joins the session."""
        return login <= self.last_seen and self.cover(login)

    def before(self, moment: float) -> "ErasedTimes":
        return self._replace(spans=[(start, min(end, math.nextafter(moment, -math.inf))) for start, end in self.spans])


def erase_user(database: Database, user_id: str) -> int:
    """And the guests who joined them. Returns the key that the user had."""
    with logged(database) as change:
        key = _erase(change, user_id)
    if key is None:
        raise NotFound(
            f"There is no user {user_id!r}. Check the id. Any lists served to it have been erased, "
            "and events dated before now will not be stored."
        )
    empty_write_ahead_log(database, patience=1)
    return key


def erase_guest(database: Database, guest: str) -> int:
    """By their `guest_id`. Returns the key that they had."""
    with logged(database) as change:
        key = _erase(change, guest)
        if key is None and holders_of(change.connection, [guest]):
            raise Conflict("This session has joined a user, and its events are theirs. Erase that user instead.")
    if key is None:
        raise NotFound("No such session is stored. It may have expired; any lists served to it have been erased.")
    empty_write_ahead_log(database, patience=1)
    return key


def _erase(change: Change, user_id: str) -> int | None:
    """An id that is not stored gets a tombstone too, as its events may be on their way, or wait in a file."""
    connection, sessions, ahead = change.connection, set[str](), set[float]()
    pseudonyms, seen, keys = Pseudonyms.read(connection), dict[str, float](), list[int]()
    # Also a user whom an import has only staged, who would otherwise appear after the erasure.
    key: int | None = connection.scalar(select(users.c.key).where(users.c.id == user_id))
    if key is not None:
        seen = last_seen(connection, key)
        sessions, guest_keys = take_sessions_of(connection, key)
        keys = sorted([key, *guest_keys])
        dates = _remove_events(connection, keys, pseudonyms)
        # Local time that was read as UTC can lie hours ahead.
        ahead = {moment for moment in dates if moment > change.received_at}
        members.drop_unused_labels(connection, USERS, members.leave_groups(connection, USERS, [key]))
        history.forget_labels(connection, USERS.name, key)
        forget_fields(connection, USERS.name, [key])
        connection.execute(delete(preferences).where(preferences.c.user_key == key))
        connection.execute(delete(users).where(users.c.key == key))
    # The id may have had other keys, before an import was undone.
    earlier = one_of(connection, removed_users.c.pseudonym, [pseudonyms.of(each) for each in (user_id, *sessions)])
    if removed := connection.scalars(delete(removed_users).where(earlier).returning(removed_users.c.user_key)).all():
        _remove_events(connection, removed, pseudonyms)
    if keys := sorted([*keys, *removed]):
        connection.execute(insert(erasures), [{"user_key": each} for each in keys])
    forget_file_names(connection, user_id.removeprefix(GUEST_PREFIX))
    stones = insert(tombstones).values(batch=change.position, erased_at=change.received_at, dated_later=sorted(ahead))
    rows = [{"pseudonym": pseudonyms.of(each), "last_seen": seen.get(each)} for each in (user_id, *sessions)]
    connection.execute(stones, rows)
    return key


def _remove_events(connection: Connection, keys: Sequence[int], pseudonyms: Pseudonyms) -> list[float]:
    """Returns their dates, and those of the users' rows in files."""
    event, theirs = interactions.c, delete(interactions).where(one_of(connection, interactions.c.user_key, keys))
    gone = connection.execute(theirs.returning(*event["occurred_at", "dated", "event_id", "order_id", "request_id"]))
    dates, references = [], set[int]()
    for moment, dated, *ids in gone:
        dates += [moment] * dated
        references.update(map(pseudonyms.of, _references(dated, *ids)))
    if references:
        rows = [{"pseudonym": each} for each in sorted(references)]
        connection.execute(upsert(connection, erased_references).on_conflict_do_nothing(), rows)
    forget_copies(connection, keys)
    connection.execute(delete(rewritten_users).where(one_of(connection, rewritten_users.c.user_key, keys)))
    listed = delete(dates_ahead).where(one_of(connection, dates_ahead.c.user_key, keys))
    return [*dates, *connection.scalars(listed.returning(dates_ahead.c.dated_at))]


def _references(dated: bool, event_id: str | None, order_id: str | None, request_id: str | None) -> list[str]:
    """What an event is known by, other than its time. Its item is left out, or the hashes would tell a history."""
    named = {"event": event_id} if dated else {"event": event_id, "order": order_id, "request": request_id}
    # No user's id has a NUL.
    return [f"{kind}\0{its_id}" for kind, its_id in named.items() if its_id]


def without_erased(connection: Connection, rows: Sequence[Interaction]) -> Sequence[Interaction]:
    """Those that are news. A login from before an erased user's time in its session no longer joins that."""
    sessions = {guest_id(row.session_id) for row in rows if row.session_id}
    if not (erased := erased_times(connection, {*map(sender, rows), *sessions})):
        return rows

    def predates(row: Interaction, its_id: str) -> bool:
        return its_id in erased and row.timestamp is not None and erased[its_id].cover(row.timestamp.timestamp())

    pseudonyms = Pseudonyms.read(connection)
    references = [
        {*map(pseudonyms.of, _references(row.timestamp is not None, row.event_id, row.order_id, row.request_id))}
        if sender(row) in erased
        else set()
        for row in rows
    ]
    known = erased_references.c.pseudonym
    gone = set(connection.scalars(select(known).where(one_of(connection, known, [*set().union(*references)]))))
    # An erased user's visit goes with them, even if the store never knew of it.
    visitors, visits = defaultdict(set), {session: list[tuple[str, float]]() for session in sessions}
    for row in rows:
        if row.session_id and row.user_id and row.timestamp:
            visits[guest_id(row.session_id)].append((row.user_id, row.timestamp.timestamp()))
            if predates(row, row.user_id):
                visitors[guest_id(row.session_id)].add(row.user_id)
    taken = taken_over(connection, erased, visits)

    def is_erased(row: Interaction) -> bool:
        if row.timestamp is None or row.timestamp.timestamp() >= taken.get(sender(row), math.inf):
            return False
        return any(predates(row, each) for each in (sender(row), *visitors.get(sender(row), ())))

    def is_void_login(row: Interaction) -> bool:
        times = erased.get(guest_id(row.session_id or ""))
        return bool(times and row.timestamp and times.voids(row.timestamp.timestamp()))

    return [
        row.model_copy(update={"session_id": None}) if is_void_login(row) else row
        for row, its_references in zip(rows, references, strict=True)
        if gone.isdisjoint(its_references) and not is_erased(row)
    ]


def taken_over(
    connection: Connection, erased: Mapping[str, ErasedTimes], visits: Mapping[str, Sequence[tuple[str, float]]]
) -> dict[str, float]:
    """By session, the first login after all that is known of its erased users. What follows that is not theirs.

    The `visits` are logins that are not stored yet, each a user's id and a time.
    """
    seen = {session: erased[session].last_seen for session in visits if session in erased}
    for session, each in visits.items():
        for user, moment in each:
            if user in erased and erased[user].cover(moment):
                seen[session] = max(moment, seen.get(session, moment))
    stored, taken = read_logins(connection, seen), {}
    for session, last in seen.items():
        moments = [*(login.at for login in stored[session]), *(moment for _, moment in visits[session])]
        taken[session] = min((moment for moment in moments if moment > last), default=math.inf)
    return taken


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
            spans, seen = found[ids[row.pseudonym]]
            seen = max(seen, max([row.erased_at, *row.dated_later]) if row.last_seen is None else row.last_seen)
            found[ids[row.pseudonym]] = ErasedTimes([*spans, (-math.inf, row.erased_at), *later], seen)
    return dict(found)


def last_erasure(connection: Connection) -> int:
    """Its position in the change log, or 0."""
    return connection.scalar(_LAST_ERASURE) or 0


def erased_keys(connection: Connection, after: int = 0) -> Ints:
    """All of them, or none if no erasure came `after` that position. Which key went when is not kept."""
    any_since = exists().where(tombstones.c.batch > after)
    return read_integers(connection, select(erasures.c.user_key).where(any_since))[0]
