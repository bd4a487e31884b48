"""Taking back an import's logins. What they gave to a user goes to whoever has the session without them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, bindparam, delete, select, update

from multifr.store.changelog import IS_IMPORT, Change
from multifr.store.database import bulk_insert, in_chunks, one_of
from multifr.store.entities.members import USERS, ensure_keys
from multifr.store.events import event_rows
from multifr.store.events.duplicates import EventRow
from multifr.store.imports.batch import Progress, StagedImport
from multifr.store.schema import changes, interactions, joined_sessions, logins, users
from multifr.store.undo.copies import EventCopy, drop_copies, read_copies, with_copies
from multifr.store.undo.events import rebuild_events, stored_events
from multifr.store.undo.keeping import login_numbers
from multifr.store.undo.key_sets import ADDED, LOGINS, REPEATED, Heirs, KeySets
from multifr.store.undo.members import note_removed
from multifr.store.undo.undo_tables import event_copies
from multifr.store.users.logins import Login, Logins, holder_at, holders_at, read_logins

_SESSIONS_PER_TURN = 1000
_LINK = joined_sessions.c


def take_back_logins(batch: StagedImport, undone: int, progress: Progress) -> None:
    heirs = Heirs(REPEATED, LOGINS, undone)
    with batch.database.read() as connection:
        sessions = connection.scalars(select(logins.c.session).where(logins.c.batch == undone).distinct()).all()
        heirs.catch_up(connection)
    for place, some in enumerate(in_chunks(sessions, _SESSIONS_PER_TURN)):
        progress("Taking back logins", place * _SESSIONS_PER_TURN, len(sessions))
        with batch.paced(is_logged=True) as change:
            heirs.catch_up(change.connection)
            if ended := _remove(change.connection, undone, some, heirs):
                stored = read_logins(change.connection, ended)
                timelines = {session: stored[session] for session in ended}
                _hand_back(change, undone, timelines, _unlink(change, timelines))


def _remove(connection: Connection, undone: int, sessions: Sequence[str], heirs: Heirs) -> set[str]:
    """Returns the sessions that have lost a login."""
    its_own = delete(logins).where(one_of(connection, logins.c.session, sessions), logins.c.batch == undone)
    gone = connection.execute(its_own.returning(*logins.c["session", "at", "user_key", "line"])).all()
    passed = list(zip(gone, heirs.of(login_numbers(row[:3] for row in gone)), strict=True))
    if kept := [(*row, heir) for row, heir in passed if heir]:
        bulk_insert(connection, logins.name, ("session", "at", "user_key", "line", "batch"), kept)
    return {row.session for row, heir in passed if not heir}


def _unlink(change: Change, timelines: Logins) -> list[int]:
    """Returns the users who had any of the sessions until now."""
    connection, theirs = change.connection, one_of(change.connection, _LINK.id, list(timelines))
    links = connection.execute(delete(joined_sessions).where(theirs).returning(joined_sessions)).all()
    rows, guests, held = [], {}, set[str]()
    for session, joined_in, user, guest, _ in sorted(map(tuple, links), key=lambda link: -link[1]):
        if any(login.user_key == user for login in timelines[session]):
            has_it = session not in held and timelines[session][-1].user_key == user
            held.update([session] * has_it)
            rows.append((session, joined_in, user, guest, change.position if has_it else None))
        elif guest is not None:
            guests[guest] = session
    if rows:
        bulk_insert(connection, joined_sessions.name, joined_sessions.c.keys(), rows)
    note_removed(change, guests)
    return list({link.user_key for link in links})


def _hand_back(change: Change, undone: int, timelines: Logins, holders: Sequence[int]) -> None:
    connection, event, copy = change.connection, interactions.c, event_copies.c
    sessions = list(timelines)
    by_session = select(*event_rows.COLUMNS).where(
        one_of(connection, event.user_key, holders), one_of(connection, event.session, sessions)
    )
    pairs = with_copies(
        connection, one_of(connection, copy.user_key, holders), one_of(connection, copy.session, sessions)
    )
    stored = [*map(EventRow._make, connection.execute(by_session)), *stored_events(connection, pairs)]
    known = read_copies(connection, [each.number for each in stored])
    copies = {each: known.get(each.number, [EventCopy(each, change.position)]) for each in stored}
    guests = _bring_back_guests(change, undone, [copy.event for each in copies.values() for copy in each], timelines)

    def owned(event: EventRow) -> EventRow:
        if event.session is None or event.session not in timelines:
            return event
        if event.session in guests:
            return event._replace(user_key=guests[event.session], session=None)
        return event._replace(user_key=_owner(event, timelines[event.session]))

    anew = {each: [copy._replace(event=owned(copy.event)) for copy in its] for each, its in copies.items()}
    anew = {each: its for each, its in anew.items() if its != copies[each]}
    drop_copies(connection, [each.number for each in anew])
    rebuild_events(change, anew)


def _owner(event: EventRow, its_logins: Sequence[Login]) -> int:
    """An undated event stays with a user who still has a login."""
    moment = -math.inf if event.occurred_at is None else event.occurred_at
    possible = holders_at(its_logins, moment) if event.dated else [login.user_key for login in its_logins]
    return event.user_key if event.user_key in possible else holder_at(its_logins, moment, math.inf)


def _bring_back_guests(change: Change, undone: int, events: Sequence[EventRow], timelines: Logins) -> Mapping[str, int]:
    """Of the sessions that have events and no login. Returns their new keys."""
    connection, batches = change.connection, defaultdict[str, set[int]](set)
    for event in events:
        if event.session and event.session in timelines and not timelines[event.session]:
            batches[event.session].add(event.batch)
    if not batches:
        return {}
    guests, added = ensure_keys(connection, USERS, batches, change.position), KeySets()
    # A guest whom only imports know never expires.
    sent = select(changes.c.batch).where(one_of(connection, changes.c.position, [*set().union(*batches.values())]))
    requests = set(connection.scalars(sent.where(~IS_IMPORT)))
    if rows := [{"guest": guests[name], "its": min(each)} for name, each in batches.items() if not each & requests]:
        connection.execute(update(users).where(users.c.key == bindparam("guest")).values(batch=bindparam("its")), rows)
    added.add(USERS.name, ADDED, list(guests.values()))
    added.save(connection, undone)
    return guests
