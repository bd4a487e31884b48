"""Vectors for users whom training has not seen, and shifts for those who have done more since."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Histories
from multifr.data.ranks import ALONE, Ranks

_SIZES = (1, 3, 10, 30, 100, 300)
_EXAMPLES = 8000
_RIDGE = 1e-3


@dataclass(frozen=True)
class FoldIn:
    """Linear maps from the mean vector of some liked items to the user's vector, one for each size of history.

    They are regressed on the trained users, each shown only a part of their history. So they need to know nothing
    of the backbone, and lean towards the average user just as far as a short history warrants.
    """

    sizes: Floats
    maps: Floats

    @classmethod
    def fit(
        cls,
        user_factors: Floats,
        item_factors: Floats,
        liked: Histories,
        rng: np.random.Generator,
        ranks: Ranks = ALONE,
    ) -> Self:
        lengths = np.diff(liked.offsets)
        users = rng.choice(active := np.flatnonzero(lengths), ranks.quota(len(active), _EXAMPLES))
        usual = np.median(ranks.sample(lengths[users]))
        sizes = [size for size in _SIZES if size == 1 or size <= 3 * usual]
        # Each example reads its user's history from a random place, with a stride that visits every item once.
        lengths, start = lengths[users], rng.integers(lengths[users])
        stride = rng.choice([1_000_003, 1_299_709, 15_485_863, 32_452_843, 49_979_687], len(users))
        sums, maps = np.zeros((len(users), item_factors.shape[1]), np.float32), []
        for step in range(sizes[-1]):
            rows = np.flatnonzero(lengths > step)
            place = (start[rows] + step * stride[rows]) % lengths[rows]
            sums[rows] += item_factors[liked.items[liked.offsets[users[rows]] + place]]
            if step + 1 in sizes:
                maps.append(_regress(sums / np.minimum(lengths, step + 1)[:, None], user_factors[users], ranks))
        return cls(np.array(sizes, np.float64), np.array(maps, np.float32))

    def vector(self, liked: Floats) -> Floats:
        """From the vectors of the liked items."""
        return self._apply(np.full(len(liked), 1 / len(liked), np.float32) @ liked, len(liked))

    @cached_property
    def _log_sizes(self) -> list[float]:
        return [math.log(size) for size in self.sizes]

    def _apply(self, mean: Floats, size: int) -> Floats:
        logs, wanted = self._log_sizes, math.log(size)
        below = bisect_right(logs, wanted) - 1
        part = (wanted - logs[below]) / (logs[below + 1] - logs[below]) if below + 1 < len(logs) else 0.0
        maps = self.maps[below : below + 2]
        vectors = mean @ maps[:, :-1] + maps[:, -1]
        return vectors[0] + part * (vectors[-1] - vectors[0])


def _regress(inputs: Floats, outputs: Floats, ranks: Ranks) -> Floats:
    """Ridge regression, with the intercept as the last row."""
    centre, mean = (ranks.total(each.sum(axis=0)) / _EXAMPLES for each in (inputs, outputs))
    centred = (inputs - centre).astype(np.float64)
    gram = ranks.total(centred.T @ centred)
    ridge = _RIDGE * np.trace(gram) / len(gram) + 1e-9
    slopes = np.linalg.solve(gram + ridge * np.eye(len(gram)), ranks.total(centred.T @ outputs))
    return np.vstack([slopes, mean - centre @ slopes])
