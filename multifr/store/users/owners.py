"""Whose each event of a batch is, where sessions come into it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from multifr.data.arrays import GUEST
from multifr.store.changelog import Change
from multifr.store.entities.members import USERS, ensure_keys, touch
from multifr.store.events.duplicates import EventRow, reconcile
from multifr.store.events.event_rows import look_up_alike
from multifr.store.events.reading import CLOCK_ERROR
from multifr.store.users import logins
from multifr.store.users.logins import NOBODY, Holders, Login, Logins


def with_owners(change: Change, events: Sequence[EventRow]) -> Sequence[EventRow]:
    """Follows the batch's logins. Then each event that is a `GUEST`'s goes to whoever had its session."""
    connection = change.connection
    if not (sessions := dict.fromkeys(event.session for event in events if event.session)):
        return events
    holders = logins.holders_of(connection, sessions)
    users = {session: set(holders.get(session, NOBODY).ever) for session in sessions}
    for event in events:
        if event.session and event.user_key != GUEST:
            users[event.session].add(event.user_key)
    # Times matter only in a session that has had several users.
    shared = [session for session in sessions if len(users[session]) > 1]
    timelines = logins.read_logins(connection, shared)
    moments = [(_time(change, event, timelines), change.position, line) for line, event in enumerate(events)]

    new, retries = defaultdict(list), _retried_logins(change, events, holders)
    again = set[tuple[str, float | None, int]]()
    for event, moment in zip(events, moments, strict=True):
        if event.session and event.user_key != GUEST and event not in retries:
            new[event.session].append(Login(*moment, event.user_key))
        if event.session and event.user_key in holders.get(event.session, NOBODY).ever:
            again.add((event.session, None if event in retries else moment[0], event.user_key))
    logins.note_repeated_logins(change, again)
    logins.log_in(change, new, holders)
    timelines |= {session: sorted([*timelines[session], *each]) for session, each in new.items()}

    owners = {session: held.current for session, held in holders.items() if held.current is not None}
    logins.wake(change, list(owners))
    unjoined = {event.session for event in events if event.user_key == GUEST} - owners.keys() - new.keys()
    guests = ensure_keys(connection, USERS, (each for each in sessions if each in unjoined), change.position)
    touch(connection, USERS, list(guests.values()), change.position)

    def owned(event: EventRow, moment: tuple[float, int, int]) -> EventRow:
        if event.session is None or event.user_key != GUEST:
            return event._replace(session=None)
        if event.session in guests:
            return event._replace(user_key=guests[event.session], session=None)
        its_logins = timelines[event.session]
        return event._replace(user_key=logins.holder_at(its_logins, *moment) if its_logins else owners[event.session])

    events = list(map(owned, events, moments))
    return logins.with_earlier_owners(connection, events, {session: timelines[session] for session in shared})


def _time(change: Change, event: EventRow, timelines: Logins) -> float:
    """What has no credible time is happening now, and so after every login, even if the shop's clock is ahead."""
    if event.dated and event.occurred_at is not None and event.occurred_at <= change.received_at + CLOCK_ERROR:
        return event.occurred_at
    earlier = timelines.get(event.session or "")
    return max(change.received_at, math.nextafter(earlier[-1].at, math.inf)) if earlier else change.received_at


def _retried_logins(change: Change, events: Sequence[EventRow], holders: Mapping[str, Holders]) -> set[EventRow]:
    """Those that would pass for new ones: without a credible time, or with an id, whose time may have been renewed."""
    doubtful = [
        event
        for event in events
        if event.user_key in holders.get(event.session or "", NOBODY).ever
        and (event.event_id or _time(change, event, {}) == change.received_at)
    ]
    return set(doubtful) - set(reconcile(doubtful, look_up_alike(change.connection, doubtful)).new)
