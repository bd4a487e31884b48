"""Changing a few entries of packed arrays in place. What lies behind them moves, so the newest items cost least."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multifr.data.arrays import Ints, Mask, grown, runs
from multifr.data.sharing import shared

Array = NDArray[Any]


class KeySet:
    """Sorted `keys`, at first those of a mask. They are a view that the next change overwrites."""

    def __init__(self, mask: Mask, share: bool = True) -> None:
        found = np.flatnonzero(mask).astype(np.int32)
        self._room = shared(found, len(mask) // 32) if share else found
        self.keys: Ints = self._room[: len(found)]

    def holds(self, keys: Ints) -> Mask:
        return self.keys.searchsorted(keys, "right") > self.keys.searchsorted(keys)

    def set(self, keys: Ints, wanted: Mask) -> None:
        """`keys` are 32-bit and ascend."""
        changed = self.holds(keys) != wanted
        keys, lengths = keys[changed], wanted[changed].astype(np.int64)
        places, size = self.keys.searchsorted(keys), len(self.keys)
        self._room = _spliced(self._room, size, places, 1 - lengths, keys[lengths > 0], lengths)
        self.keys = self._room[: size + 2 * int(lengths.sum()) - len(keys)]


def shared_rows(starts: Ints, *entries: Array) -> list[Array]:
    """A sparse matrix's arrays, with room for the entries of new rows."""
    return [shared(starts), *(shared(each, len(each) // 32) for each in entries)]


def replace_rows(
    starts: Ints, entries: Sequence[Array], keys: Ints, new_starts: Ints, new: Sequence[Array]
) -> list[Array]:
    """Of a sparse matrix. Changes `starts`, and returns its `entries`, which are new arrays where they had no room."""
    places, lengths, used = starts[keys], np.diff(new_starts), int(starts[-1])
    old = starts[keys + 1] - places
    entries = [_spliced(each, used, places, old, values, lengths) for each, values in zip(entries, new, strict=True)]
    if (lengths != old).any():
        starts[keys[0] + 1 :] += (
            (lengths - old).cumsum(dtype=starts.dtype).repeat(np.diff(keys, append=len(starts) - 1))
        )
    return entries


def _spliced(array: Array, used: int, places: Ints, old: Ints, values: Array, lengths: Ints) -> Array:
    """At each of the ascending `places`, so many `values` stand in for so many `old` entries."""
    if (lengths == old).all():
        array[runs(places, lengths)] = values
        return array
    kept = (array[start:end] for start, end in zip(places + old, [*places[1:], used], strict=True))
    tail = np.concatenate(
        [part for pair in zip(np.split(values, lengths.cumsum()[:-1]), kept, strict=True) for part in pair]
    )
    end = int(places[0]) + len(tail)
    array = grown(array, end)
    array[places[0] : end] = tail
    return array
