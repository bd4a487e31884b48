"""Pinned items take their ranks first, and the rest of a list is drawn around them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints
from multifr.fairness import kernel
from multifr.fairness.lists import ListQuery, limits_of
from multifr.fairness.merchandising import Promoted
from multifr.fairness.policy import Promotion
from multifr.scoring.scored import INELIGIBLE, Scored

# Group prices that differ by this much put any item above any other, so a target has no means left but the pin.
_PIN_PRICE = 10.0


class Pin(NamedTuple):
    """`place` is on the page, from 0."""

    place: int
    item: int
    promotion: Promotion


def choose_pins(query: ListQuery, running: Sequence[Promoted]) -> list[Pin]:
    """In the order of their places. Where two want one rank, the later promotion gets the next that is free."""
    pins: dict[int, Pin] = {}
    for each in running:
        if not (rank := each.promotion.pin):
            continue
        first, end = rank - query.first_rank, rank - query.first_rank + len(each.promotion.item_ids or [None])
        if end > 0 and first < query.k:
            free = (place for place in range(max(first, 0), query.k) if place not in pins)
            items = _best_of(each, _without(query, list(pins.values())), end - max(first, 0))
            pins |= {place: Pin(place, item, each.promotion) for item, place in zip(items, free, strict=False)}
    return [pins[place] for place in sorted(pins)]


def _best_of(promoted: Promoted, query: ListQuery, count: int) -> list[int]:
    """Given items go in the given order, and a group's by their worth."""
    keys, worth = query.scored
    inside = np.flatnonzero(promoted.members.take(keys) & (worth >= 0))
    keys, worth = keys[inside], worth[inside]
    if promoted.promotion.item_ids:
        eligible = set(keys.tolist())
        keys = np.array([key for key in promoted.ordered.tolist() if key in eligible], np.int32)
        worth = np.arange(len(keys), 0, -1, dtype=np.float32)
    return list(keys[kernel.plain_order(keys, worth, count, *limits_of(query.max_per))].tolist())


def _without(query: ListQuery, pins: Sequence[Pin]) -> ListQuery:
    if not pins:
        return query
    (keys, worth), items = query.scored, np.array([pin.item for pin in pins], np.int32)
    scored = Scored(keys, worth.copy())
    for item in items:
        scored.chances[keys == item] = INELIGIBLE
    return replace(query, scored=scored, max_per=query.max_per and query.max_per.after(items))


def rest_of(query: ListQuery, pins: Sequence[Pin]) -> ListQuery:
    """The query for the other ranks."""
    if len(pins) == query.k:
        return replace(query, scored=Scored(NO_ITEMS, np.zeros(0, np.float32)))
    return replace(_without(query, pins), k=query.k - len(pins))


def with_pins(rest: Ints, pins: Sequence[Pin]) -> Ints:
    """In a list that is too short for its rank, a pinned item comes last."""
    items = rest.tolist()
    for pin in pins:
        items.insert(pin.place, pin.item)
    return np.array(items, np.int32)


def draw_around(
    pins: list[Pin],
    query: ListQuery,
    ranks: Floats,
    items: kernel.Items,
    members: kernel.Memberships,
    bounds: kernel.Bounds,
    terms: kernel.Terms,
) -> tuple[Ints, Floats, float, float, bool, int, float]:
    """As `kernel.draw`, without the chances. The whole list is booked, so the other ranks make up for the pins.

    Where they cannot, the target wins, and the pin is taken out of `pins`.
    """
    unbooked = terms._replace(weight=0.0)

    def draw(asked: ListQuery) -> tuple[Ints, Floats, float, float, bool, int, float]:
        first = np.ascontiguousarray(ranks[:, : asked.k])
        keys, worth = np.ascontiguousarray(asked.scored.keys, np.int32), np.ascontiguousarray(asked.scored.chances)
        return kernel.draw(keys, worth, first, items, members, bounds, *limits_of(asked.max_per), unbooked)

    def price(item: int) -> float:
        own = slice(members.starts[item], members.starts[item + 1])
        return float(members.parts[own] @ prices[members.groups[own]])

    if np.abs(prices := kernel.group_prices(bounds)).sum() > _PIN_PRICE:
        rivals = draw(query)[0]
        pins[:] = [pin for pin in pins if price(rivals[min(pin.place, len(rivals) - 1)]) - price(pin.item) < _PIN_PRICE]
    rest, worth, kept, kept_first, unfit, trial, _ = draw(rest_of(query, pins))
    listed, (keys, every) = with_pins(rest, pins), query.scored
    eligible = keys[every >= 0].astype(np.int32) if query.narrowed else NO_ITEMS
    exposure = kernel.book(listed, eligible, ranks, items, members, bounds, terms)
    return listed, worth, kept, kept_first, unfit, trial, exposure
