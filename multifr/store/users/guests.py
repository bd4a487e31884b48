"""Guests. One is a user whose id is a session's, until the session is joined to a real user or has expired."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, func, select

from multifr.data.event_types import PURCHASE
from multifr.store.changelog import IS_IMPORT, logged, note_rewritten, position_at, written_between
from multifr.store.clock import DAY, read_clock
from multifr.store.database import Database, one_of
from multifr.store.entities.members import USERS, drop_unused_labels, leave_groups
from multifr.store.rows import GUEST_PREFIX, Interaction
from multifr.store.schema import changes, imports, interactions, joined_sessions, users
from multifr.store.undo.copies import forget_copies
from multifr.store.undo.keeping import forget_fields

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


def sessions_between(connection: Connection, after: int, upto: int, since: float) -> list[Session]:
    """Those that had an event between these positions and since that time, the longest idle first."""
    since -= max(read_clock(connection).leap, 0)
    within = changes.c.position > after, changes.c.position <= upto, changes.c.received_at >= since
    guests = select(users.c.id, users.c.key, changes.c.received_at, users.c.id.label("owner"))
    guests = guests.join(changes, changes.c.batch == users.c.batch).where(
        *within, IS_GUEST, written_between(users, after, upto)
    )
    joined = select(_LINK.id, _LINK.user_key, changes.c.received_at, users.c.id.label("owner"))
    joined = joined.join_from(joined_sessions, users, users.c.key == _LINK.user_key)
    joined = joined.join(changes, changes.c.position == _LINK.batch).where(*within, _LINK.batch > after)
    return sorted(map(Session._make, connection.execute(guests.union_all(joined))), key=lambda each: each.seen_at)


def sessions_lost(connection: Connection) -> list[tuple[str, int]]:
    """Sessions, each with the key of a user who had it before another, where that other has been erased."""
    other = joined_sessions.alias()
    held = exists().where(other.c.id == _LINK.id, other.c.batch.is_not(None))
    lost = select(_LINK.id, _LINK.user_key).where(_LINK.batch.is_(None), ~held)
    return [(row.id, row.user_key) for row in connection.execute(lost)]


def expire_guests(database: Database, kept_days: float, after: int = 0) -> int:
    """Returns the position up to which none is left, to be passed as `after` next time.

    A guest's purchases stay, under a key that leads to no session. Imported guests stay whole, or their file would add
    its rows a second time.
    """
    while True:
        with database.read() as connection:
            upto = position_at(connection, read_clock(connection).earliest - kept_days * DAY)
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
            forget_copies(change.connection, list(gone.values()))


def remove_guests(connection: Connection, ids: Sequence[str]) -> dict[str, int]:
    """Returns the keys of those that were stored. Their events are left to the caller."""
    return _remove(connection, one_of(connection, users.c.id, ids)) if ids else {}


def _remove(connection: Connection, which: ColumnElement[bool]) -> dict[str, int]:
    """These guests' keys, by the ids that they no longer have. An import may have given them labels."""
    keys = dict(connection.execute(delete(users).where(which).returning(users.c.id, users.c.key)).all())
    drop_unused_labels(connection, USERS, leave_groups(connection, USERS, list(keys.values())))
    if keys:
        forget_fields(connection, USERS.name, list(keys.values()))
    note_rewritten(connection, keys.values())
    return keys
