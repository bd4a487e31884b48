"""Ignored items make way: an item's chance falls each time that a visitor sees it and passes, and recovers with time.

This is impression discounting, with an exponential discount.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.kernels import kernel
from multifr.scoring.history import History

DAY = 86_400.0
# Of one visitor's tiles, only so many of the latest count, and none that is older than this. So however much they
# ignore, their lists cannot sink ever deeper into the catalogue.
MOST_TILES, OLDEST_TILE = 1000, 30 * DAY

# Passing something that one buys regularly says "not now", and nothing of the next visit.
_STAPLE_HALF_LIFE = 1200.0
_EVENTS_READ = 2000
# It keeps a chance above 0 in single precision.
_LEAST_FACTOR = 1e-6


class SeenTiles(NamedTuple):
    """A visitor's. Each row of `tiles` has an item's key and the time at which its list was served."""

    tiles: Floats
    now: float


@dataclass(frozen=True)
class Fatigue:
    """Each pass multiplies the item's odds by `kept`, and counts half as much after `half_life` seconds."""

    kept: float = 0.8
    half_life: float = 7 * DAY

    def passes(self, seen: SeenTiles, history: History, staples: Ints, columns: Ints, n_columns: int) -> Floats:
        """The faded count of each item's passes, in its place by `columns`.

        An event on an item voids all its passes so far. `staples` names an item once for each time that it was bought
        again. Its passes are divided by its purchases, and last only for the visit.
        """
        read, passes = slice(-_EVENTS_READ, None), np.zeros(n_columns, np.float32)
        _count(*seen, history.items[read], history.times[read], staples, columns, self.half_life, passes)
        return passes

    def discount(self, passes: Floats, chances: Floats) -> None:
        """The other items' chances stay as they are."""
        _discount(passes, math.log(self.kept), chances)


@kernel("passes")
def _count(
    tiles: Floats,
    now: float,
    items: Ints,
    times: Floats,
    staples: Ints,
    columns: Ints,
    half_life: float,
    passes: Floats,
) -> None:
    void_until, purchases = np.full(len(passes), now - OLDEST_TILE), np.ones(len(passes), np.int16)
    for event, item in enumerate(items):
        if item < len(columns) and columns[item] >= 0:
            # A timestamp in whole seconds may seem earlier than the list that led to it.
            latest = times[event] + (times[event] % 1 == 0)
            void_until[columns[item]] = max(void_until[columns[item]], latest)
    for item in staples:
        if item < len(columns) and columns[item] >= 0:
            purchases[columns[item]] += 1
    for row in range(len(tiles)):
        item, served_at = int(tiles[row, 0]), tiles[row, 1]
        if item < len(columns) and columns[item] >= 0 and served_at > void_until[columns[item]]:
            bought, age = purchases[columns[item]], max(now - served_at, 0.0)
            passes[columns[item]] += np.exp2(-age / (half_life if bought == 1 else _STAPLE_HALF_LIFE)) / bought


@kernel("chances")
def _discount(passes: Floats, log_kept: float, chances: Floats) -> None:
    for place in range(len(passes)):
        if passes[place] and chances[place] > 0:
            lowered = chances[place] * max(np.exp(log_kept * passes[place]), _LEAST_FACTOR)
            chances[place] = lowered / (lowered + max(1 - chances[place], _LEAST_FACTOR))
