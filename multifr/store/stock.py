"""When items were out of stock, which the audit needs in order to know what a list could have held."""

import time
from collections import defaultdict
from collections.abc import Sequence
from math import inf

from sqlalchemy import ColumnElement, Connection, Double, exists, insert, literal, select, update

from multifr.store.database import in_chunks
from multifr.store.schema import items, outages

Outage = tuple[float, float]


def note_stock(connection: Connection, written: ColumnElement[bool]) -> None:
    """Follows every write that may change whether items are available, in its transaction."""
    now, in_stock, going_on = time.time(), items.c.available & ~items.c.deleted, outages.c.back_at.is_(None)
    back = select(items.c.key).where(written, in_stock)
    connection.execute(update(outages).where(going_on, outages.c.item_key.in_(back)).values(back_at=now))
    noted = exists().where(outages.c.item_key == items.c.key, going_on)
    gone = select(items.c.key, literal(now, Double)).where(written, ~in_stock, ~noted)
    connection.execute(insert(outages).from_select(["item_key", "gone_at"], gone))


def outages_of(connection: Connection, keys: Sequence[int]) -> defaultdict[int, list[Outage]]:
    found = defaultdict(list)
    for chunk in in_chunks(keys):
        for key, gone_at, back_at in connection.execute(select(outages).where(outages.c.item_key.in_(chunk))):
            found[key].append((gone_at, back_at or inf))
    return found
