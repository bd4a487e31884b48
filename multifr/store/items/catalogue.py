"""Whether lists hold only the items that the shop has given, or also the ids that only events name."""

import time
from collections.abc import Sequence
from itertools import compress

import numpy as np
from sqlalchemy import Connection, Integer, cast, delete, func, insert, select, update

from multifr.data.arrays import Mask
from multifr.store.changelog import Change, logged, numbers_taken, visible
from multifr.store.database import Database, one_of, read_integers
from multifr.store.items.stock import CATALOGUE_ONLY, LEFT_OUT, ON_SALE, note_stock
from multifr.store.schema import catalogue_only, interactions, items, policies

# Of the events, the share at which the rule starts and that at which it ends. Between them it stays as it is.
_COVERS_MOST, _COVERS_TOO_FEW = 0.5, 0.4
_SAMPLED_USERS = 300
# So that no robot decides it.
_MOST_EVENTS_OF_A_USER = 100


def is_catalogue_only(connection: Connection) -> bool:
    return bool(connection.scalar(select(CATALOGUE_ONLY)))


def would_be_catalogue_only(connection: Connection, overruled: bool | None) -> bool:
    """Under a policy whose `catalogue_only` is that."""
    if overruled is not None:
        return overruled
    return _covered(connection) > (_COVERS_TOO_FEW if is_catalogue_only(connection) else _COVERS_MOST)


def review_catalogue(database: Database) -> None:
    """It writes only if the rule starts or ends."""
    with database.read() as connection:
        if _wanted(connection) == is_catalogue_only(connection):
            return
    with logged(database) as change:
        settle_catalogue(change)


def settle_catalogue(change: Change) -> None:
    """To serving and the audit, the items that this affects go out of stock or come back."""
    connection = change.connection
    if (wanted := _wanted(connection)) != is_catalogue_only(connection):
        connection.execute(insert(catalogue_only).values(since=time.time()) if wanted else delete(catalogue_only))
        connection.execute(update(items).where(~items.c.catalogued, visible(items)).values(batch=change.position))
        note_stock(connection, items.c.batch == change.position)


def count_left_out(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(LEFT_OUT, ON_SALE, visible(items))).scalar_one()


def newest_left_out(connection: Connection, limit: int) -> list[str]:
    newest = select(items.c.id).where(LEFT_OUT, ON_SALE, visible(items)).order_by(items.c.key.desc())
    return list(connection.scalars(newest.limit(limit)))


def obstacles_to(connection: Connection, item_id: str) -> list[str]:
    """The names of what keeps an item out of every list."""
    obstacles = {
        "deleted": items.c.deleted,
        "not_offered": ~items.c.offered,
        "sold_out": ~items.c.in_stock,
        "left_out": LEFT_OUT,
    }
    row = connection.execute(select(*obstacles.values()).where(items.c.id == item_id, visible(items))).first()
    return list(compress(obstacles, row or ()))


def left_out_among(connection: Connection, ids: Sequence[str]) -> set[str]:
    """Those that nothing else keeps out of lists."""
    return set(connection.scalars(select(items.c.id).where(one_of(connection, items.c.id, ids), LEFT_OUT, ON_SALE)))


def count_catalogued(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(items.c.catalogued, ON_SALE, visible(items))).scalar_one()


def read_products(connection: Connection) -> Mask:
    """By item key: all but those that are left out, be they in stock or not."""
    products = np.ones(numbers_taken(connection, "item"), np.bool_)
    products[read_integers(connection, select(items.c.key).where(LEFT_OUT))[0]] = False
    return products


def _wanted(connection: Connection) -> bool:
    policy = connection.scalar(select(policies.c.policy).order_by(policies.c.revision.desc()).limit(1)) or {}
    return would_be_catalogue_only(connection, policy.get("catalogue_only"))


def _covered(connection: Connection) -> float:
    """The catalogue's share of the events, for users spread evenly over the keys.

    An untitled item that is off sale counts for neither side: a shop may send nothing but what has sold out.
    """
    user, step = interactions.c.user_key, numbers_taken(connection, "user") // _SAMPLED_USERS + 1
    sample = select(func.min(user).label("key")).cte("sample", recursive=True)
    following = select(func.min(user)).where(user >= sample.c.key + step).scalar_subquery()
    sample = sample.union_all(select(following).where(sample.c.key.is_not(None)))
    by_user = select(func.count(), func.sum(cast(items.c.catalogued, Integer))).group_by(user)
    by_user = by_user.join_from(interactions, items, items.c.key == interactions.c.item_key + 0)
    counted = user.in_(select(sample.c.key)), visible(interactions), ON_SALE | items.c.title.is_not(None)
    events, covered = np.array(connection.execute(by_user.where(*counted)).all(), np.float64).reshape(-1, 2).T
    weights = np.minimum(events, _MOST_EVENTS_OF_A_USER)
    return float(weights @ (covered / events) / max(weights.sum(), 1))
