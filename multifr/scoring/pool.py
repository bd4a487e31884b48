"""The items that lists are drawn from, and those of them that are scored for a query."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.kernels import kernel
from multifr.data.splicing import KeySet

T = TypeVar("T")

_CACHED_FILTERS = 16
_PROBES = 48
_ITEMS_PER_PATCH = 64


class Candidates:
    """Distinct items of a pool. Within a `with` block, `columns` gives each item's place in `keys`, or -1.

    That costs the same in any catalogue. `prepared` is the pool's.
    """

    __slots__ = "columns", "keys", "prepared"

    def __init__(self, pool: "Pool", keys: Ints) -> None:
        self.prepared, self.keys, self.columns = pool.prepared, np.ascontiguousarray(keys, np.int32), pool.scratch

    def __enter__(self) -> Self:
        _number(self.columns, self.keys, False)
        return self

    def __exit__(self, *_: object) -> None:
        _number(self.columns, self.keys, True)

    def put(self, values: Floats, items: Ints, value: float) -> None:
        """Sets the values of those items that are candidates."""
        if len(items):
            _put(values, self.columns, items.astype(np.int32, copy=False), float(value))


class Pool:
    """The listable items of one catalogue. `prepared` has what each signal made of that catalogue, by kind.

    It counts its `patches`, and `fresh` has those of its items that came or changed in them, the latest last.
    """

    def __init__(
        self, catalogue: Catalogue, mask: Mask, prepared: dict[str, Any] | None = None, share: bool = True
    ) -> None:
        self.catalogue, self.mask = catalogue, np.ascontiguousarray(mask)
        self.prepared = {} if prepared is None else prepared
        self._members = KeySet(mask, share)
        self.keys, self.fresh, self.patches = self._members.keys, NO_ITEMS, 0
        # It stands for the pool as it is now, and unlike that keeps no version's files mapped.
        self.stamp = object()
        self._derived: dict[str, Any] = {}
        self._narrowed: dict[int, tuple[Mask, Pool]] = {}

    def derived(self, name: str, make: Callable[[], T], stamp: object = None) -> T:
        """Keeps what a signal works out for these items, until it asks with another `stamp`.

        It outlasts patches, so its user must mind `mask` and `fresh`.
        """
        entry = self._derived.get(name)
        if entry is None or entry[0] != stamp:
            entry = self._derived[name] = stamp, make()
        return entry[1]

    def patch(self, keys: Ints, listable: Mask) -> None:
        """Some items have come, gone or changed. The masks of narrowed pools must have been patched before."""
        self.mask[keys] = listable
        if not (listable.any() or self._members.holds(keys).any()):
            return
        self._members.set(keys, listable)
        self.keys, self.patches, self.stamp = self._members.keys, self.patches + 1, object()
        self.fresh = np.append(self.fresh[~np.isin(self.fresh, keys)], keys[listable])
        vars(self).pop("probes", None)
        for allowed, pool in self._narrowed.values():
            pool.patch(keys, listable & allowed[keys])

    def holds(self, keys: Ints) -> Ints:
        """Those of the keys that are in the pool."""
        keys = keys[keys < len(self.mask)]
        return keys[self.mask[keys]]

    def distinct(self, *parts: Ints) -> Ints:
        """The same, each only once, in the order in which they first come."""
        return self.sample(parts, NO_ITEMS)[0]

    @cached_property
    def probes(self) -> Ints:
        """Some items at random, but always the same, so that equal requests get equal scores."""
        return self.draw(np.random.default_rng(0))

    def draw(self, rng: np.random.Generator) -> Ints:
        return self.keys[rng.integers(len(self.keys), size=_PROBES)] if len(self.keys) else self.keys

    def sample(self, proposed: Sequence[Ints], probes: Ints) -> tuple[Ints, Floats]:
        """The distinct `proposed` items and then the probes, with how many of the pool's items each stands for."""
        keys = np.concatenate([*proposed, probes], dtype=np.int32, casting="unsafe")
        return _sample(keys, len(keys) - len(probes), len(self.keys), self.mask, self.scratch)

    def among(self, keys: Ints) -> Candidates:
        return Candidates(self, keys)

    def narrowed(self, allowed: Mask) -> "Pool":
        # The entry holds on to the mask, so that no other can take its id.
        if (entry := self._narrowed.pop(id(allowed), None)) is None:
            # A list waits for it, and filters come and go, so it is not worth a file.
            entry = allowed, Pool(self.catalogue, self.mask & allowed, self.prepared, share=False)
            entry[1].scratch = self.scratch
        if len(self._narrowed) >= _CACHED_FILTERS:
            del self._narrowed[next(iter(self._narrowed))]
        self._narrowed[id(allowed)] = entry
        return entry[1]

    @cached_property
    def scratch(self) -> Ints:
        """By item key. Whoever uses it leaves it at -1."""
        return np.full(len(self.mask), -1, np.int32)


def room_for_patches(catalogue: Catalogue) -> int:
    """How many items may be patched before all is built afresh, which so costs each the same in any catalogue."""
    return len(catalogue.available) // _ITEMS_PER_PATCH


def best(keys: Ints, scores: Floats, count: int) -> Ints:
    """The keys with the highest scores, in no order."""
    return keys if len(keys) <= count else keys.take(highest(scores, count))


def highest(scores: Floats, count: int) -> Ints:
    """The places of the highest scores, in rising order of place. A tie goes to the earlier."""
    return _highest(np.ascontiguousarray(scores, np.float32).view(np.int32), int(count))


@kernel()
def _highest(bits: Ints, count: int) -> Ints:
    """Bisects for the bar that `count` scores reach. Counting is vectorised, which beats moving them about."""
    # As whole numbers, in the floats' order.
    values = np.empty(len(bits), np.int32)
    for place in range(len(bits)):
        values[place] = bits[place] ^ ((bits[place] >> 31) & 0x7FFFFFFF)
    low, high, above = -(2**31) - 1, 2**31 - 1, 0
    while high - low > 1 and above < count:
        middle, passed = np.int32((low + high) >> 1), np.int32(0)
        for place in range(len(values)):
            passed = np.int32(passed + np.int32(values[place] > middle))
        low, high, above = (middle, high, above) if passed > count else (low, middle, passed)  # type: ignore[assignment]
    places, size, ties = np.empty(min(count, len(values)) + 1, np.int64), np.uint64(0), count - above
    for place in range(len(values)):
        places[size] = place
        size += np.uint64(values[place] > high)
        if ties and values[place] == high:
            size, ties = size + np.uint64(1), ties - 1
    return places[:size]


@kernel("columns")
def _number(columns: Ints, keys: Ints, clear: bool) -> None:
    for place in range(len(keys)):
        columns[keys[place]] = -1 if clear else place


@kernel("values")
def _put(values: Floats, columns: Ints, items: Ints, value: float) -> None:
    for item in items:
        if item < len(columns) and columns[item] >= 0:
            values[columns[item]] = value


@kernel("keys", "marks")
def _sample(keys: Ints, n_proposed: int, n_items: int, mask: Mask, marks: Ints) -> tuple[Ints, Floats]:
    """`marks` are -1 before and after."""
    count = sure = 0
    for place, key in enumerate(keys):
        if 0 <= key < len(mask) and mask[key]:
            keys[count], marks[key], count = key, 0, count + (marks[key] < 0)
        sure = count if place < n_proposed else sure
    mass = np.ones(count, np.float32)
    for place in range(count):
        marks[keys[place]] = -1
    mass[sure:] = (n_items - sure) / max(count - sure, 1)
    return keys[:count], mass
