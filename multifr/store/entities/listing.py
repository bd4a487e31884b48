"""Reading all items or users, a page at a time, as the API shows them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from multifr.store.changelog import visible
from multifr.store.database import one_of
from multifr.store.entities.members import ITEMS, Side
from multifr.store.items.contents import unpacked
from multifr.store.items.stock import IN_STOCK
from multifr.store.schema import interactions, item_contents, item_numbers, items, labels, users
from multifr.store.users.guests import IS_GUEST

STORED_ITEMS = ~items.c.deleted & visible(items)


def groups_by_member(connection: Connection, side: Side, keys: Sequence[int]) -> defaultdict[int, dict[str, list[str]]]:
    table, groups = side.memberships, defaultdict[int, dict[str, list[str]]](dict)
    query = select(table.c.member, labels.c.attribute, labels.c.label).join(labels, labels.c.key == table.c.label)
    for member, attribute, label in sorted(connection.execute(query.where(one_of(connection, table.c.member, keys)))):
        groups[member].setdefault(attribute, []).append(label)
    return groups


def read_items(connection: Connection, which: ColumnElement[bool], limit: int) -> dict[int, dict[str, Any]]:
    """By their keys, and so in the order in which they were first stored."""
    whole = select(items, *item_contents.c["description", "vector", "metadata"]).where(STORED_ITEMS, which)
    whole = whole.outerjoin(item_contents, item_contents.c.key == items.c.key)
    rows = connection.execute(whole.order_by(items.c.key).limit(limit)).all()
    keys, numbers = [row.key for row in rows], defaultdict[int, dict[str, float]](dict)
    groups, theirs = groups_by_member(connection, ITEMS, keys), one_of(connection, item_numbers.c.key, keys)
    for key, name, value in sorted(connection.execute(select(item_numbers).where(theirs))):
        numbers[key][name] = value
    return {
        row.key: {
            "item_id": row.id,
            "title": row.title,
            "description": row.description,
            "created_at": None if row.created_at is None else datetime.fromtimestamp(row.created_at, UTC),
            "first_seen": datetime.fromtimestamp(row.first_seen, UTC),
            "available": row.available,
            "vector": row.vector and unpacked(row.vector),
            "groups": {name: texts[0] if len(texts) == 1 else texts for name, texts in groups[row.key].items()},
            "numbers": numbers[row.key],
            "metadata": json.loads(row.metadata or "{}"),
        }
        for row in rows
    }


def count_stored(connection: Connection) -> dict[str, int]:
    """It reads an index of all events."""
    counted = {
        "interactions": (visible(interactions),),
        "users": (visible(users), ~IS_GUEST),
        "guests": (visible(users), IS_GUEST),
        "items": (STORED_ITEMS,),
        "available_items": (STORED_ITEMS, IN_STOCK),
    }
    return {
        name: connection.execute(select(func.count()).where(*which)).scalar_one() for name, which in counted.items()
    }
