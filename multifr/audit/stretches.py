"""Cutting a window where the catalogue changed, so that each stretch of lists is read against its own."""

from math import inf
from typing import NamedTuple

import numpy as np

from multifr.data.arrays import Floats
from multifr.store.clock import DAY, HOUR, ceil_to, floor_to
from multifr.store.log.files import LogReader
from multifr.store.log.reading import Window, first_lists

# Each stretch costs a pass over the catalogue.
_ITEMS_IN_ALL_STRETCHES, _FEWEST_STRETCHES, _MOST_STRETCHES = 2_000_000, 6, 100
_GRIDS = (0, 60, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY, 3650 * DAY)


class Stretch(NamedTuple):
    """It runs until the next one starts, and is read against the catalogue of `moment`."""

    start: float
    moment: float


def most_stretches(n_items: int) -> int:
    return min(max(_ITEMS_IN_ALL_STRETCHES // max(n_items, 1), _FEWEST_STRETCHES), _MOST_STRETCHES)


def stretches(log: LogReader, window: Window, changes: Floats, n_items: int) -> list[Stretch]:
    """Changes count from the next list or, where they are too many, from the next minute, hour, day and so on."""
    most = most_stretches(n_items)
    changes = changes[(changes > window.start) & (changes < window.end)]
    # Of expired lists only the day is known, so they are read against the day's end.
    listed_from = float(ceil_to(window.expired_before, DAY)) if window.start < window.expired_before else window.start
    cuts = np.unique([listed_from, *changes, *(np.ceil(changes[:, None] / _GRIDS[1:]) * _GRIDS[1:]).ravel()])
    times = first_lists(log, window, cuts)
    for grid in _GRIDS:
        found = _by_day(window, listed_from, changes, max(grid, DAY)) + _by_list(
            times, listed_from, changes, grid, most
        )
        if len(found) <= most:
            break
    return [Stretch(-inf, found[0].moment if found else window.end), *found[1:]]


def _by_day(window: Window, end: float, changes: Floats, grid: int) -> list[Stretch]:
    if end <= window.start:
        return []
    starts = np.unique([window.start, *(changes[changes < end] // grid * grid).clip(window.start)]).tolist()
    return [Stretch(start, min(start + grid, end, window.end)) for start in starts]


def _by_list(times: Floats, start: float, changes: Floats, grid: int, most: int) -> list[Stretch]:
    """Changes with no list between them make one cut."""
    found: list[Stretch] = []
    while len(found) <= most and (place := times.searchsorted(start)) < len(times):
        first = float(times[place])
        found.append(Stretch(max(start, floor_to(first, HOUR)), first))
        following = changes.searchsorted(first, "right")
        if following == len(changes):
            break
        start = float(ceil_to(changes[following], grid) if grid else changes[following])
    return found
