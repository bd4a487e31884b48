"""Array types, and the compact form in which users' histories are kept."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

# The user key of someone who has none.
GUEST = -1
NO_ITEMS: Ints = np.empty(0, np.int32)


def indicator(rows: Ints, columns: Ints, shape: tuple[int, int]) -> csr_array:
    """A 0/1 matrix with sorted indices, in which a repeated pair counts once."""
    pairs = (rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False))
    return csr_array((np.ones(len(rows), np.bool_), pairs), shape=shape).astype(np.float32)


def runs(starts: Ints, lengths: Ints) -> Ints:
    """So many consecutive numbers from each start, joined."""
    offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return offsets + np.arange(len(offsets))


@dataclass(frozen=True)
class Histories:
    """Each user's sorted item keys: a sparse matrix without its values, so that it can be memory-mapped."""

    offsets: Ints
    items: Ints

    @classmethod
    def from_matrix(cls, matrix: csr_array) -> Self:
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def of(self, user: int) -> Ints:
        """Empty for a guest's -1, and for users who came later."""
        if not 0 <= user < len(self.offsets) - 1:
            return NO_ITEMS
        return self.items[self.offsets[user] : self.offsets[user + 1]]

    def to_matrix(self, n_items: int) -> csr_array:
        return csr_array((np.ones(len(self.items), np.float32), self.items, self.offsets), shape=(len(self), n_items))


def grown(array: NDArray[Any], rows: int, fill: float = 0) -> NDArray[Any]:
    """A private array with at least so many rows: this one, unless it is too short or is shared with a version."""
    if len(array) >= rows and array.flags.writeable:
        return array
    shape = max(len(array), rows + rows // 4), *array.shape[1:]
    # Zeros take no memory until they are written to.
    larger = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    larger[: len(array)] = array
    return larger


def distinct(keys: Ints) -> Ints:
    """Sorted. For a user's few keys, `np.unique` takes several times as long."""
    keys = np.sort(keys)
    return keys[np.concatenate([keys[:1] == keys[:1], keys[1:] != keys[:-1]])]
