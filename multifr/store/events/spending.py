"""What users have bought, for an A/B test."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from math import inf
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, FromClause, Row, case, exists, func, select

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.event_types import NOT_RULING_OUT, PURCHASE
from multifr.store.changelog import head, position_at, written_between
from multifr.store.schema import interactions

_EVENT = interactions.c
_ROUNDING = 1e-6


def _revenue(events: FromClause) -> ColumnElement[float]:
    """A price on a view or a cart is no money yet, and a cancelled purchase is none any more."""
    event = events.c
    is_money = (event.positive | event.returned) & event.event_type.not_in(NOT_RULING_OUT)
    return case((is_money, func.coalesce(event.revenue, 0.0)), else_=0.0)


REVENUE = _revenue(interactions)


def _is_purchase(events: FromClause) -> ColumnElement[bool]:
    named = events.c.positive & (events.c.event_type == PURCHASE)
    return (_revenue(events) > 0) | (named & (_revenue(events) == 0))


class Spending(NamedTuple):
    """One entry for each purchase or refund."""

    users: Ints
    revenue: Floats
    is_purchase: Mask


def read_spending(connection: Connection, start: float, end: float, received_by: float = inf) -> Spending:
    """The purchases of this time, and its refunds of those purchases.

    Reads only what was received since `start`, so a shop's imported past costs nothing.
    """

    def inside(events: FromClause) -> ColumnElement[bool]:
        return (events.c.occurred_at >= start) & (events.c.occurred_at < end)

    last = head(connection) if received_by == inf else position_at(connection, received_by)
    wanted = written_between(interactions, position_at(connection, start), last) & inside(interactions)
    bought = interactions.alias("bought")
    theirs = (bought.c.user_key == _EVENT.user_key) & _is_purchase(bought)
    its_order = theirs & (bought.c.order_id == _EVENT.order_id) & (_EVENT.order_id != "")
    its_item = theirs & (bought.c.item_key == _EVENT.item_key) & (bought.c.occurred_at <= _EVENT.occurred_at)
    refunds = select(
        _EVENT.user_key,
        _EVENT.item_key,
        REVENUE.label("revenue"),
        exists().where(its_order).label("names_an_order"),
        exists().where(its_order, inside(bought)).label("order_is_inside"),
        select(func.sum(_revenue(bought))).where(its_item, inside(bought)).scalar_subquery().label("paid_for_item"),
    )
    charged = list(_charged(connection.execute(refunds.where(wanted, REVENUE < 0).order_by(_EVENT.occurred_at))))
    purchases = select(_EVENT.user_key, REVENUE).where(wanted, _is_purchase(interactions))
    with connection.execute(purchases, execution_options={"yield_per": 50_000}) as rows:
        users, revenue = np.fromiter(chain.from_iterable(chain(rows, charged)), np.float64).reshape(-1, 2).T
    return Spending(users.astype(np.int64), revenue, revenue >= 0)


def _charged(refunds: Iterable[Row[Any]]) -> Iterator[tuple[int, float]]:
    """A refund goes with the order that it names. Without one, it counts if it fits what was paid for its item."""
    refunded = defaultdict[tuple[int, int], float](float)
    for refund in refunds:
        pair = refund.user_key, refund.item_key
        fits = refunded[pair] - refund.revenue <= (refund.paid_for_item or 0) + _ROUNDING
        if refund.order_is_inside if refund.names_an_order else fits:
            refunded[pair] -= refund.revenue
            yield refund.user_key, refund.revenue
