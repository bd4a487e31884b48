"""Which items are in stock, and when they were not, by which the audit knows what a list could have held."""

import time
from collections import defaultdict
from collections.abc import Sequence
from math import inf

from sqlalchemy import ColumnElement, Connection, Double, exists, insert, literal, select, update

from multifr.store.database import in_chunks
from multifr.store.schema import catalogue_only, items, outages

Outage = tuple[float, float]

ON_SALE = items.c.available & ~items.c.deleted
CATALOGUE_ONLY = exists().select_from(catalogue_only)
LEFT_OUT = ~items.c.catalogued & CATALOGUE_ONLY
IN_STOCK = ON_SALE & ~LEFT_OUT
_GOING_ON = outages.c.back_at.is_(None)


def note_stock(connection: Connection, written: ColumnElement[bool]) -> None:
    """Follows every write that may change whether items are available, in its transaction."""
    now, back = time.time(), select(items.c.key).where(written, IN_STOCK)
    connection.execute(update(outages).where(_GOING_ON, outages.c.item_key.in_(back)).values(back_at=now))
    note_gone(connection, written, now)


def note_gone(connection: Connection, written: ColumnElement[bool], since: float) -> None:
    """This is enough after events, whose new ids may be left out from the start."""
    noted = exists().where(outages.c.item_key == items.c.key, _GOING_ON)
    gone = select(items.c.key, literal(since, Double)).where(written, ~IN_STOCK, ~noted)
    connection.execute(insert(outages).from_select(["item_key", "gone_at"], gone))


def outages_of(connection: Connection, keys: Sequence[int]) -> defaultdict[int, list[Outage]]:
    found = defaultdict(list)
    for chunk in in_chunks(keys):
        for key, gone_at, back_at in connection.execute(select(outages).where(outages.c.item_key.in_(chunk))):
            found[key].append((gone_at, back_at or inf))
    return found
