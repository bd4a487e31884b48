"""Cutting a window where the catalogue changed, so that each stretch of lists is read against its own."""

from math import inf
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, func, select

from multifr.audit.log.rollups import DAY, HOUR
from multifr.audit.log.windows import Window, ceil_to, floor_to, served_between
from multifr.data.arrays import Floats
from multifr.store.audit.list_tables import lists

# Each stretch costs a pass over the catalogue.
_ITEMS_IN_ALL_STRETCHES, _FEWEST_STRETCHES, _MOST_STRETCHES = 2_000_000, 6, 100
# A cut inside an hour is made by reading that hour's single lists.
_MOST_SINGLE_LISTS = 100_000
_GRIDS = (0, 60, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY, 3650 * DAY)


class Stretch(NamedTuple):
    """It runs until the next one starts, and is read against the catalogue of `moment`."""

    start: float
    moment: float


def most_stretches(n_items: int) -> int:
    return min(max(_ITEMS_IN_ALL_STRETCHES // max(n_items, 1), _FEWEST_STRETCHES), _MOST_STRETCHES)


def stretches(traffic: Connection, window: Window, changes: Floats, n_items: int) -> list[Stretch]:
    """Changes count from the next list or, where that costs too much, from the next minute, hour, day and so on."""
    most = most_stretches(n_items)
    changes = changes[(changes > window.start) & (changes < window.end)]
    # Of expired lists only the day is known, so they are read against the day's end.
    listed_from = float(ceil_to(window.expired_before, DAY)) if window.start < window.expired_before else window.start
    for grid in _GRIDS:
        found = _by_day(window, listed_from, changes, max(grid, DAY)) + _by_list(
            traffic, listed_from, window.end, changes, grid, most
        )
        if len(found) <= most and (grid >= HOUR or _few_single_lists(traffic, window, found[1:])):
            break
    return [Stretch(-inf, found[0].moment if found else window.end), *found[1:]]


def _by_day(window: Window, end: float, changes: Floats, grid: int) -> list[Stretch]:
    if end <= window.start:
        return []
    starts = np.unique([window.start, *(changes[changes < end] // grid * grid).clip(window.start)]).tolist()
    return [Stretch(start, min(start + grid, end, window.end)) for start in starts]


def _by_list(traffic: Connection, start: float, end: float, changes: Floats, grid: int, most: int) -> list[Stretch]:
    """Changes with no list between them make one cut."""
    found: list[Stretch] = []
    while len(found) <= most:
        first = traffic.scalar(select(func.min(lists.c.served_at)).where(served_between(start, end)))
        if first is None:
            break
        found.append(Stretch(max(start, floor_to(first, HOUR)), first))
        following = changes.searchsorted(first, "right")
        if following == len(changes):
            break
        start = float(ceil_to(changes[following], grid) if grid else changes[following])
    return found


def _few_single_lists(traffic: Connection, window: Window, found: list[Stretch]) -> bool:
    left = _MOST_SINGLE_LISTS
    for hour in {floor_to(stretch.start, HOUR) for stretch in found if stretch.start % HOUR}:
        inside = served_between(max(hour, window.start), min(hour + HOUR, window.end))
        some = select(lists.c.served_at).where(inside).limit(left + 1).subquery()
        left -= traffic.execute(select(func.count()).select_from(some)).scalar_one()
        if left < 0:
            return False
    return True
