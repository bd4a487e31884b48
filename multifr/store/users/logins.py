"""Whose a session is at any time. An event with both a user and a session is a login.

An event with only the session is that of the last login before it, or else of the first. The events' times decide, so
neither a retry nor the order of arrival matters.
"""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, exists, func, select, update

from multifr.store.changelog import Change, note_rewritten, visible
from multifr.store.database import bulk_insert, in_chunks, one_of, upsert
from multifr.store.events import event_rows
from multifr.store.events.duplicates import EventRow
from multifr.store.schema import interactions, joined_sessions, logins, users
from multifr.store.undo.history import UNDOABLE
from multifr.store.undo.keeping import login_numbers
from multifr.store.undo.key_sets import LOGINS, REPEATED, KeySets
from multifr.store.undo.undo_tables import event_copies
from multifr.store.users.guests import remove_guests

_LINK, _EVENT = joined_sessions.c, interactions.c


class Login(NamedTuple):
    """The `batch`, and the `line` in it, order those of one time."""

    at: float
    batch: int
    line: int
    user_key: int


Logins = Mapping[str, Sequence[Login]]
"""By session, in order."""


class Holders(NamedTuple):
    """Who has a session now, and everybody who ever had it."""

    current: int | None
    ever: frozenset[int]


NOBODY = Holders(None, frozenset())


def holders_of(connection: Connection, sessions: Collection[str]) -> dict[str, Holders]:
    """For those that were ever joined."""
    found: dict[str, Holders] = {}
    links = select(_LINK.id, _LINK.user_key, _LINK.batch).where(one_of(connection, _LINK.id, list(sessions)))
    for session, user, batch in connection.execute(links).all() if sessions else ():
        current, ever = found.get(session, NOBODY)
        found[session] = Holders(current if batch is None else user, ever | {user})
    return found


def current_holders(connection: Connection, sessions: Collection[str]) -> set[str]:
    """The ids of the users who have these sessions now."""
    held = select(_LINK.user_key).where(one_of(connection, _LINK.id, list(sessions)), _LINK.batch.is_not(None))
    return set(connection.scalars(select(users.c.id).where(users.c.key.in_(held)))) if sessions else set()


def read_logins(connection: Connection, sessions: Collection[str]) -> defaultdict[str, list[Login]]:
    found: defaultdict[str, list[Login]] = defaultdict(list)
    if sessions:
        fields = logins.c[Login._fields]
        query = select(logins.c.session, *fields).where(one_of(connection, logins.c.session, list(sessions)))
        for row in connection.execute(query.order_by(*fields)).all():
            found[row[0]].append(Login._make(row[1:]))
    return found


def holder_at(its_logins: Sequence[Login], *moment: float) -> int:
    """The moment is a time, a batch and a line."""
    return its_logins[max(bisect(its_logins, moment) - 1, 0)].user_key


def holders_at(its_logins: Sequence[Login], moment: float) -> list[int]:
    """For a stored event, whose place among the logins at its very time is no longer known."""
    before, after = (bisect(its_logins, (moment, batch)) for batch in (-math.inf, math.inf))
    return [login.user_key for login in its_logins[max(before - 1, 0) : max(after, 1)]]


def with_earlier_owners(connection: Connection, events: Sequence[EventRow], shared: Logins) -> list[EventRow]:
    """An event of a `shared` session that another of its users has already stays theirs, since it is a retry."""
    users_of = {session: dict.fromkeys(login.user_key for login in each) for session, each in shared.items()}
    copies = {
        place: [event, *(event._replace(user_key=user) for user in users_of[event.session] if user != event.user_key)]
        for place, event in enumerate(events)
        if event.session in users_of
    }
    unclaimed = defaultdict(list)
    for old in event_rows.look_up_alike(connection, [copy for each in copies.values() for copy in each]):
        unclaimed[old.user_key, old.item_key].append(old)
    owned = list(events)
    for place, each in copies.items():
        event = events[place]
        # Two people may well view the same item, so an undated event is known only within its session.
        is_known = event.dated or bool(event.order_id)
        found = ((copy, old) for copy in each for old in unclaimed[copy[:2]] if copy.repeats(old))
        for copy, old in found:
            if copy is event or is_known or old.session == event.session:
                unclaimed[copy[:2]].remove(old)
                owned[place] = copy
                break
    return owned


def log_in(change: Change, new: Logins, holders: Mapping[str, Holders]) -> None:
    """Stores the logins, and moves the events that are somebody else's by them."""
    connection = change.connection
    held = {session: holders.get(session, NOBODY) for session in new}
    joined = [session for session in new if held[session].current is not None]
    shared = [each for each in joined if len(held[each].ever | {login.user_key for login in new[each]}) > 1]
    stored = read_logins(connection, shared)
    fresh = {session: unheard(new[session], stored.get(session, ())) for session in new}
    _store_logins(connection, fresh, may_be_stored=len(joined) > len(shared))
    timelines = {session: sorted([*stored.get(session, ()), *fresh[session]]) for session in new}

    guests = remove_guests(connection, [session for session in new if held[session].current is None])
    moved = _take_guests_past(connection, guests, timelines)
    moved += _take_misplaced(connection, {session: timelines[session] for session in shared if fresh[session]})
    _link(change, timelines, held, guests)
    _store_moved(change, moved)


def note_repeated_logins(change: Change, given: Collection[tuple[str, float | None, int]]) -> None:
    """So that they outlast the undo of an import that brought them. One without a time repeats any of its user's."""
    if given:
        sessions = one_of(change.connection, logins.c.session, list({session for session, _, _ in given}))
        imported = select(*logins.c["session", "at", "user_key"]).where(sessions, logins.c.batch.in_(UNDOABLE))
        found, repeated = map(tuple, change.connection.execute(imported)), KeySets()
        again = (each for each in found if each in given or (each[0], None, each[2]) in given)
        repeated.add(REPEATED, LOGINS, login_numbers(again))
        repeated.save(change.connection, change.position)


def guests_left_behind(connection: Connection, batch: int) -> dict[str, int]:
    """Those who logged in while this import ran, when its rows of theirs were still hidden. Their keys, by session."""
    has_rows = exists().where(_EVENT.user_key == _LINK.guest_key)
    return dict(connection.execute(select(_LINK.id, _LINK.guest_key).where(_LINK.joined_in > batch, has_rows)).all())


def hand_over(change: Change, guests: Mapping[str, int]) -> None:
    timelines = read_logins(change.connection, guests)
    joined = {session: guests[session] for session in timelines}
    _store_moved(change, _take_guests_past(change.connection, joined, timelines))
    note_rewritten(change.connection, joined.values())


def _store_moved(change: Change, events: Iterable[EventRow]) -> None:
    """One session of a user at a time, since what they did in two may be one event."""
    turns, sessions_of = defaultdict[int, list[EventRow]](list), defaultdict[int, dict[str | None, int]](dict)
    for event in events:
        theirs = sessions_of[event.user_key]
        turns[theirs.setdefault(event.session, len(theirs))].append(event)
    for turn in turns.values():
        event_rows.store_events(change, turn)


def unheard(new: Iterable[Login], stored: Iterable[Login]) -> list[Login]:
    """A user logs in once at one time."""
    latest = {(login.at, login.user_key): login for login in new}
    for login in stored:
        latest.pop((login.at, login.user_key), None)
    return list(latest.values())


def _store_logins(connection: Connection, new: Logins, may_be_stored: bool) -> None:
    if rows := [(session, *login) for session, each in new.items() for login in each]:
        columns = "session", *Login._fields
        if may_be_stored:
            write = upsert(connection, logins).on_conflict_do_nothing()
            connection.execute(write, [dict(zip(columns, row, strict=True)) for row in rows])
        else:
            bulk_insert(connection, logins.name, columns, rows)


def _take_guests_past(connection: Connection, guests: Mapping[str, int], timelines: Logins) -> list[EventRow]:
    sessions, past = {key: session for session, key in guests.items()}, []
    for keys in in_chunks(list(sessions)):
        theirs = delete(interactions).where(_EVENT.user_key.in_(keys), visible(interactions))
        for event in map(EventRow._make, connection.execute(theirs.returning(*event_rows.COLUMNS))):
            session = sessions[event.user_key]
            owner = holder_at(timelines[session], -math.inf if event.occurred_at is None else event.occurred_at)
            past.append(event._replace(user_key=owner, session=session))
    return past


def _take_misplaced(connection: Connection, timelines: Logins) -> list[EventRow]:
    """A login may arrive after the events that followed it. An undated event stays with whoever had the session."""
    if not timelines:
        return []
    owners = list({login.user_key for each in timelines.values() for login in each})
    which = one_of(connection, _EVENT.user_key, owners), one_of(connection, _EVENT.session, list(timelines))
    moves = {}
    for row in connection.execute(select(*event_rows.COLUMNS).where(*which, _EVENT.dated, visible(interactions))):
        its_logins = timelines[row.session]
        if row.user_key not in holders_at(its_logins, row.occurred_at):
            moves[EventRow._make(row)] = holder_at(its_logins, row.occurred_at, math.inf)
    event_rows.remove(connection, list(moves))
    note_rewritten(connection, (event.user_key for event in moves))
    return [event._replace(user_key=owner) for event, owner in moves.items()]


def _link(change: Change, timelines: Logins, held: Mapping[str, Holders], guests: Mapping[str, int]) -> None:
    """Each user is linked to the session, so that their erasure reaches it. The last one has it now."""
    rows, lost = [], []
    for session, its_logins in timelines.items():
        first, last = its_logins[0].user_key, its_logins[-1].user_key
        current, ever = held[session]
        if current not in (None, last):
            lost.append(session)
        for user in {login.user_key for login in its_logins}:
            if current is None or user not in ever or user == last != current:
                guest = guests.get(session) if user == first else None
                rows.append((session, change.position, user, guest, change.position if user == last else None))
    _set_batch(change.connection, lost, None)
    if rows:
        bulk_insert(change.connection, joined_sessions.name, joined_sessions.c.keys(), rows)


def wake(change: Change, sessions: Sequence[str]) -> None:
    """Serving processes forget a joined session that has been idle."""
    _set_batch(change.connection, sessions, change.position)


def _set_batch(connection: Connection, sessions: Sequence[str], batch: int | None) -> None:
    if sessions:
        held = one_of(connection, _LINK.id, sessions), _LINK.batch.is_not(None)
        connection.execute(update(joined_sessions).where(*held).values(batch=batch))


def last_seen(connection: Connection, user: int) -> dict[str, float]:
    """By session, the time of their last login, or of a later event that is theirs by it."""
    sessions = select(_LINK.id).where(_LINK.user_key == user)
    named = select(logins.c.session, logins.c.at).where(logins.c.session.in_(sessions), logins.c.user_key == user)
    unnamed = select(_EVENT.session, _EVENT.occurred_at).where(_EVENT.user_key == user, _EVENT.session.is_not(None))
    seen = named.union_all(unnamed).subquery().c
    return dict(connection.execute(select(seen.session, func.max(seen.at)).group_by(seen.session)).all())


def take_sessions_of(connection: Connection, user: int) -> tuple[set[str], list[int]]:
    """Removes the logins of a user who is being erased. Returns the sessions' ids, and the keys that they had.

    A session that is theirs now does not fall back to an earlier user. It starts afresh, as a guest's.
    """
    links = connection.execute(delete(joined_sessions).where(_LINK.user_key == user).returning(joined_sessions)).all()
    sessions, ended = {link.id for link in links}, [link.id for link in links if link.batch is not None]
    is_void = (logins.c.user_key == user) | one_of(connection, logins.c.session, ended)
    connection.execute(delete(logins).where(one_of(connection, logins.c.session, list(sessions)), is_void))
    earlier_users = select(_LINK.user_key).where(one_of(connection, _LINK.id, ended))
    for table in (interactions, event_copies):
        theirs = table.c.user_key.in_(earlier_users), one_of(connection, table.c.session, ended)
        connection.execute(update(table).where(*theirs).values(session=None))
    return sessions, [link.guest_key for link in links if link.guest_key is not None]
