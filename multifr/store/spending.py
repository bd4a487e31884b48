"""What users have bought, for an A/B test."""

from itertools import chain
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, case, func, select

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.event_types import NOT_RULING_OUT, PURCHASE
from multifr.store.changelog import head, position_at, written_between
from multifr.store.schema import interactions

_EVENT = interactions.c
# A price on a view or a cart is no money yet, and a cancelled purchase is none any more.
REVENUE = case(
    (
        (_EVENT.positive | _EVENT.returned) & _EVENT.event_type.not_in(NOT_RULING_OUT),
        func.coalesce(_EVENT.revenue, 0.0),
    ),
    else_=0.0,
)


class Spending(NamedTuple):
    """One entry for each purchase or refund."""

    users: Ints
    times: Floats
    revenue: Floats
    is_purchase: Mask


def read_spending(connection: Connection, start: float, end: float) -> Spending:
    """Reads only what was received since `start`, so a shop's imported past costs nothing."""
    received = written_between(interactions, position_at(connection, start), head(connection))
    bought = _EVENT.positive & (_EVENT.event_type == PURCHASE)
    query = select(_EVENT.user_key, _EVENT.occurred_at, REVENUE, bought)
    query = query.where(received, _EVENT.occurred_at >= start, _EVENT.occurred_at < end, bought | (REVENUE != 0))
    with connection.execute(query, execution_options={"yield_per": 50_000}) as rows:
        users, times, revenue, named = np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, 4).T
    return Spending(users.astype(np.int64), times, revenue, (named > 0) | (revenue > 0))
