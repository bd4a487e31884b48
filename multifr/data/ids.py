"""Callers' ids in a few plain arrays, which a version stores and a machine's workers share."""

import hashlib
import struct
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from multifr.data.arrays import Ints

_HALVES = struct.Struct("<QQ")


class Digests:
    """128 bits for each id, so that no two meet. They are keyed, so a version's files alone confirm no guessed id."""

    def __init__(self, secret: bytes) -> None:
        self._start = hashlib.blake2b(key=secret, person=b"ids", digest_size=_HALVES.size).copy

    def of(self, member_id: str) -> bytes:
        state = self._start()
        state.update(member_id.encode())
        return state.digest()


@dataclass(frozen=True)
class Directory:
    """Keys by their ids' digests, whose halves are `highs`, sorted, and `lows`.

    Every member whose key is below `complete_to` existed when it was read, or never will.
    """

    highs: Ints
    lows: Ints
    keys: Ints
    complete_to: int

    @classmethod
    def of(cls, digests: bytes | bytearray, keys: Ints, complete_to: int) -> Self:
        highs, lows = np.frombuffer(digests, "<u8").reshape(-1, 2).T
        order = np.argsort(highs)
        return cls(highs[order], lows[order], keys[order], complete_to)

    def find(self, digest: bytes) -> int | None:
        (high, low), (highs, lows, keys) = _HALVES.unpack(digest), self._views
        place = bisect_left(highs, high)
        while place < len(highs) and highs[place] == high:
            if lows[place] == low:
                return keys[place]
            place += 1
        return None

    def without(self, keys: Ints) -> Self:
        """This very one if it has none of them."""
        kept = ~np.isin(self.keys, keys)
        return self if kept.all() else replace(self, highs=self.highs[kept], lows=self.lows[kept], keys=self.keys[kept])

    @cached_property
    def _views(self) -> list[memoryview]:
        # They give Python's own integers, several times as fast as an array does.
        return [array.data for array in (self.highs, self.lows, self.keys)]


@dataclass(frozen=True)
class Names:
    """The id of `first + n` is `text[starts[n]:starts[n + 1]]`, in UTF-8. It is empty where that key has none."""

    first: int
    starts: Ints
    text: Ints

    @classmethod
    def of(cls, keys: Ints, lengths: Iterable[int], text: bytes | bytearray) -> Self:
        """`keys` ascend."""
        first = int(keys[0]) if len(keys) else 0
        starts = np.zeros(keys.max(initial=-1) + 2 - first, np.int64)
        starts[keys - first + 1] = lengths
        return cls(first, starts.cumsum(), np.frombuffer(text, np.uint8))

    def find(self, key: int) -> str:
        (starts, text), place = self._views, key - self.first
        return str(text[starts[place] : starts[place + 1]], "utf-8") if 0 <= place < len(starts) - 1 else ""

    @cached_property
    def _views(self) -> list[memoryview]:
        return [self.starts.data, self.text.data]


@dataclass(frozen=True)
class StoredIds:
    """Users' ids are there only as digests, and guests' not at all."""

    users: Directory
    items: Directory
    item_names: Names
