"""Vectors for users whom training has not seen, and shifts for those who have done more since."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Histories, Ints
from multifr.data.kernels import kernel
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

    def vector(self, liked: Ints, factors: Floats, positives: Ints) -> Floats:
        """From those of the liked items that have `positives`. Empty where none has."""
        return _vector(liked, factors, positives, self.sizes, self.maps)


@kernel(fastmath=True)
def _vector(liked: Ints, factors: Floats, positives: Ints, sizes: Floats, maps: Floats) -> Floats:
    """Between the maps of the two nearest sizes."""
    width, size = factors.shape[1], 0
    sums, vector = np.zeros(width + 1, np.float32), np.zeros(width, np.float32)
    for item in liked:
        if item < len(factors) and positives[item] > 0:
            size += 1
            for column in range(width):
                sums[column] += factors[item, column]
    if not size:
        return vector[:0]
    sums[width], below = size, np.count_nonzero(sizes <= size) - 1
    part = np.log(size / sizes[below]) / np.log(sizes[below + 1] / sizes[below]) if below + 1 < len(sizes) else 0.0
    for above in range(1 + (part > 0)):
        for inner in range(width + 1):
            weight, row = np.float32(sums[inner] / size * (part if above else 1 - part)), maps[below + above, inner]
            for column in range(width):
                vector[column] += weight * row[column]
    return vector


def _regress(inputs: Floats, outputs: Floats, ranks: Ranks) -> Floats:
    """Ridge regression, with the intercept as the last row."""
    centre, mean = (ranks.total(each.sum(axis=0)) / _EXAMPLES for each in (inputs, outputs))
    centred = (inputs - centre).astype(np.float64)
    gram = ranks.total(centred.T @ centred)
    ridge = _RIDGE * np.trace(gram) / len(gram) + 1e-9
    slopes = np.linalg.solve(gram + ridge * np.eye(len(gram)), ranks.total(centred.T @ outputs))
    return np.vstack([slopes, mean - centre @ slopes])
