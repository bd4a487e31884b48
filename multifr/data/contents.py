"""What items say about themselves: their text as terms, and the shop's own vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.sparse import csr_array, vstack

from multifr.data.arrays import Floats, Ints
from multifr.data.terms import TERMS, terms_of

# Longer vectors are projected at random to this length, which bounds an item's memory and a list's time.
MOST_DIMENSIONS = 256


@dataclass(frozen=True, eq=False)
class Contents:
    """By item key. `vectors` have length 1, or are zeros where the shop gave none. Later items have no contents."""

    terms: csr_array = field(default_factory=lambda: csr_array((0, TERMS), dtype=np.bool_))
    vectors: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    @classmethod
    def of(
        cls,
        titles: Sequence[str | None],
        descriptions: Sequence[str | None] | None = None,
        vectors: Sequence[Floats | None] = (),
    ) -> Self:
        units = np.zeros((len(titles), 0), np.float32)
        if given := [place for place, vector in enumerate(vectors) if vector is not None]:
            stacked = np.array([vectors[place] for place in given], np.float64)
            if stacked.shape[1] > MOST_DIMENSIONS:
                stacked = stacked @ _projection(stacked.shape[1])
            units = np.zeros((len(titles), stacked.shape[1]), np.float32)
            units[given] = stacked / np.maximum(np.linalg.norm(stacked, axis=1, keepdims=True), 1e-300)
        return cls(terms_of(titles, descriptions or [None] * len(titles)), units)

    def __len__(self) -> int:
        return len(self.vectors)

    def replacing(self, parts: Sequence[tuple[Ints, "Contents"]]) -> Self:
        """With each part's rows at its keys. The same object if nothing differs, as after a change of stock."""
        if all(self._holds(keys, part) for keys, part in parts):
            return self
        keys = np.concatenate([keys for keys, _ in parts])
        size = max(len(self), int(keys.max()) + 1)
        rows = np.minimum(np.arange(size), len(self))
        rows[keys] = len(self) + 1 + np.arange(len(keys))
        blank = csr_array((1, TERMS), dtype=np.bool_)
        terms = vstack([self.terms, blank, *(part.terms for _, part in parts)], format="csr")[rows]
        # All vectors have one length, so those of another have all been replaced.
        width = max(part.vectors.shape[1] for _, part in parts) or self.vectors.shape[1]
        vectors = np.zeros((size, width), np.float32)
        if width == self.vectors.shape[1]:
            vectors[: len(self)] = self.vectors
        for own, part in parts:
            vectors[own] = part.vectors if part.vectors.size else 0
        return type(self)(terms, vectors)

    def _holds(self, keys: Ints, part: "Contents") -> bool:
        known = keys < len(self)
        terms, vectors = self.terms[keys[known]], self.vectors[keys[known]]
        if not (
            terms.nnz == part.terms.nnz and np.array_equal(np.diff(terms.indptr), np.diff(part.terms.indptr)[known])
        ):
            return False
        if not np.array_equal(terms.indices, part.terms.indices):
            return False
        if vectors.shape[1] != part.vectors.shape[1]:
            return not (vectors.any() or part.vectors.any())
        return bool(np.allclose(vectors, part.vectors[known], rtol=0, atol=1e-6)) and not part.vectors[~known].any()


@lru_cache(1)
def _projection(dimensions: int) -> Floats:
    return np.linalg.qr(np.random.default_rng(0).normal(size=(dimensions, MOST_DIMENSIONS))).Q
