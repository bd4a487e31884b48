"""The users whom a mailing can reach. Guests have no address, and an erased user has no row."""

from sqlalchemy import Connection, func, select

from multifr.data.arrays import Ints
from multifr.store.changelog import visible
from multifr.store.database import one_of, read_integers
from multifr.store.schema import users
from multifr.store.users.guests import IS_GUEST
from multifr.store.users.preferences import IS_PERSONALISED

REACHABLE = visible(users) & ~IS_GUEST
IN_AUDIENCES = REACHABLE & IS_PERSONALISED


def audience_keys(connection: Connection) -> Ints:
    return read_integers(connection, select(users.c.key).where(IN_AUDIENCES).order_by(users.c.key))[0]


def audience_ids(connection: Connection, keys: Ints) -> dict[int, str]:
    """Of those who may still be in an audience."""
    found = select(users.c.key, users.c.id).where(one_of(connection, users.c.key, keys.tolist()), IN_AUDIENCES)
    return dict(connection.execute(found).all())


def user_ids_from(connection: Connection, first_key: int, limit: int) -> dict[int, str]:
    following = select(users.c.key, users.c.id).where(users.c.key >= first_key, REACHABLE).order_by(users.c.key)
    return dict(connection.execute(following.limit(limit)).all())


def count_users(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(REACHABLE)).scalar_one()
