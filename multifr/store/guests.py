"""Guests. One is a user whose id is a session's, until the session is joined to a real user or has expired."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from multifr.data.event_types import PURCHASE
from multifr.store.changelog import IS_IMPORT, Change, logged, note_rewritten, position_at, visible, written_between
from multifr.store.clock import read_clock
from multifr.store.database import Database, in_chunks
from multifr.store.members import USERS, drop_unused_labels, ensure_keys, leave_groups, touch
from multifr.store.rows import GUEST_PREFIX, Interaction
from multifr.store.schema import changes, imports, interactions, joined_sessions, users
from multifr.store.twins import Event

IS_GUEST = func.substr(users.c.id, 1, len(GUEST_PREFIX)) == GUEST_PREFIX

_EXPIRED_AT_ONCE = 500
_LINK, _EVENT = joined_sessions.c, interactions.c
_IS_MONEY = (_EVENT.event_type == PURCHASE) | _EVENT.returned | _EVENT.revenue.is_not(None)


class Session(NamedTuple):
    """`key` and `owner`, an id, are the guest's, or those of the user whom they joined."""

    id: str
    key: int
    seen_at: float
    owner: str


def guest_id(session_id: str) -> str:
    return GUEST_PREFIX + session_id


def sender(row: Interaction) -> str:
    return row.user_id or guest_id(row.session_id or "")


def joined_users(connection: Connection, ids: Iterable[str]) -> dict[str, int]:
    """For those of the ids that are joined guests', the user's key."""
    current = select(_LINK.id, _LINK.user_key).where(_LINK.batch.is_not(None))
    chunks = in_chunks([each for each in ids if each.startswith(GUEST_PREFIX)])
    return {row.id: row.user_key for chunk in chunks for row in connection.execute(current.where(_LINK.id.in_(chunk)))}


def owners_of(change: Change, rows: Sequence[Interaction]) -> tuple[list[int], list[Event]]:
    """Each row's user key. Also the past of the guests whom these rows join, taken out to be stored as the user's."""
    connection = change.connection
    keys = ensure_keys(connection, USERS, (row.user_id for row in rows if row.user_id), change.position)
    sessions = dict.fromkeys(guest_id(row.session_id) for row in rows if row.session_id)
    if not sessions:
        return [keys[sender(row)] for row in rows], []
    joining = [(guest_id(row.session_id), keys[row.user_id]) for row in rows if row.session_id and row.user_id]
    first, past = join(change, sessions, joining)
    guests = ensure_keys(connection, USERS, (each for each in sessions if each not in first), change.position)
    touch(connection, USERS, list(guests.values()), change.position)
    owners, current = [], guests | first
    for row in rows:
        if row.user_id and row.session_id:
            current[guest_id(row.session_id)] = keys[row.user_id]
        owners.append(keys[row.user_id] if row.user_id else current[sender(row)])
    return owners, past


def join(
    change: Change, active: Iterable[str], joining: Sequence[tuple[str, int]]
) -> tuple[dict[str, int], list[Event]]:
    """`joining` pairs some of the `active` sessions with users' keys, in order of time.

    Returns the user whom each joined session had first in this change, and the guests' past, taken out of the store.
    """
    connection, guests, past = change.connection, dict[str, int](), []
    before = joined_users(connection, active)
    # On a shared device the past is the first user's, and what follows is the last one's.
    first, last = dict(joining[::-1]) | before, before | dict(joining)
    for chunk in in_chunks([session for session in first if session not in before]):
        guests |= _remove(connection, users.c.id.in_(chunk))
    heirs = {key: first[session] for session, key in guests.items()}
    for keys in in_chunks(list(heirs)):
        moved = delete(interactions).where(_EVENT.user_key.in_(keys), visible(interactions))
        rows = connection.execute(moved.returning(*_EVENT[Event._fields]))
        past += [Event(heirs[guest], *fields) for guest, *fields in rows]
    stayed = [session for session, user in before.items() if last[session] == user]
    for sessions, batch in ((stayed, change.position), (list(before.keys() - set(stayed)), None)):
        for chunk in in_chunks(sessions):
            held = _LINK.id.in_(chunk), _LINK.batch.is_not(None)
            connection.execute(update(joined_sessions).where(*held).values(batch=batch))
    links: dict[tuple[str, int], tuple[int | None, int | None]] = {
        (session, user): (guests.get(session), None) for session, user in first.items() if session not in before
    }
    for session, user in last.items():
        if before.get(session) != user:
            links[session, user] = links.get((session, user), (None, None))[0], change.position
    if links:
        columns = "id", "user_key", "guest_key", "batch"
        new = [dict(zip(columns, (*link, *fields), strict=True)) for link, fields in links.items()]
        connection.execute(insert(joined_sessions).values(joined_in=change.position), new)
    return first, past


def links_of(connection: Connection, sessions: Sequence[str]) -> set[tuple[str, int]]:
    """Each of these sessions with each user whom it has ever joined."""
    links = select(_LINK.id, _LINK.user_key)
    chunks = in_chunks(sessions)
    return {(row.id, row.user_key) for chunk in chunks for row in connection.execute(links.where(_LINK.id.in_(chunk)))}


def take_sessions_of(connection: Connection, user: int) -> tuple[set[str], list[int]]:
    """Removes the links of a user who is being erased. Returns the sessions' ids, and the keys that they had."""
    links = connection.execute(delete(joined_sessions).where(_LINK.user_key == user).returning(joined_sessions)).all()
    return {link.id for link in links}, [link.guest_key for link in links if link.guest_key is not None]


def sessions_between(connection: Connection, after: int, upto: int, since: float) -> list[Session]:
    """Those that had an event between these positions and since that time, the longest idle first."""
    within = changes.c.position > after, changes.c.position <= upto, changes.c.received_at >= since
    guests = select(users.c.id, users.c.key, changes.c.received_at, users.c.id.label("owner"))
    guests = guests.join(changes, changes.c.batch == users.c.batch).where(
        *within, IS_GUEST, written_between(users, after, upto)
    )
    joined = select(_LINK.id, _LINK.user_key, changes.c.received_at, users.c.id.label("owner"))
    joined = joined.join_from(joined_sessions, users, users.c.key == _LINK.user_key)
    joined = joined.join(changes, changes.c.position == _LINK.batch).where(*within, _LINK.batch > after)
    return sorted(map(Session._make, connection.execute(guests.union_all(joined))), key=lambda each: each.seen_at)


def expire_guests(database: Database, kept_days: float, after: int = 0) -> int:
    """Returns the position up to which none is left, to be passed as `after` next time.

    A guest's purchases stay, under a key that leads to no session. Imported guests stay whole, or their file would add
    its rows a second time.
    """
    while True:
        with database.read() as connection:
            upto = position_at(connection, read_clock(connection).earliest - kept_days * 86_400)
            idle = IS_GUEST & written_between(users, after, upto, ~IS_IMPORT)
            keys = connection.scalars(select(users.c.key).where(idle).limit(_EXPIRED_AT_ONCE)).all()
        if not keys:
            return upto
        with logged(database) as change:
            # A running import may be adding rows under one of these keys.
            if change.connection.scalar(select(exists().where(imports.c.lease_until > database.now()))):
                return after
            gone = _remove(change.connection, users.c.key.in_(keys) & (users.c.batch + 0 <= upto))
            change.connection.execute(delete(interactions).where(_EVENT.user_key.in_(gone.values()), ~_IS_MONEY))


def _remove(connection: Connection, which: ColumnElement[bool]) -> dict[str, int]:
    """These guests' keys, by the ids that they no longer have. An import may have given them labels."""
    keys = dict(connection.execute(delete(users).where(which).returning(users.c.id, users.c.key)).all())
    drop_unused_labels(connection, USERS, leave_groups(connection, USERS, list(keys.values())))
    note_rewritten(connection, keys.values())
    return keys
