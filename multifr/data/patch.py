"""A few items as they are now, for changing what was built on a catalogue without building it again."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from multifr.data.arrays import Floats, Ints, grown
from multifr.data.catalogue import Catalogue
from multifr.data.contents import Contents
from multifr.data.groups import Grouping
from multifr.data.numbers import ItemNumbers


class PatchedItem(NamedTuple):
    """`labels` are by attribute, as it is stored, and `numbers` by folded name."""

    available: bool
    date: float
    labels: Mapping[str, Sequence[str]]
    numbers: Mapping[str, float]


class Patch:
    """Row n of `catalogue`, `numbers` and `contents` is that of `keys[n]`, which ascend.

    Whatever is worked out item by item from a catalogue can so be worked out from a patch, by the same code.
    """

    def __init__(
        self,
        rows: Mapping[int, PatchedItem],
        attributes: Iterable[str],
        names: Iterable[str],
        contents: Contents | None = None,
    ) -> None:
        self.rows = dict(sorted(rows.items()))
        self.keys: Ints = np.array(list(self.rows), np.int32)
        ordered, groups = self.rows.values(), {}
        for attribute in attributes:
            labels = sorted({label for row in ordered for label in row.labels.get(attribute, ())})
            places = {label: place for place, label in enumerate(labels)}
            pairs = [(n, places[label]) for n, row in enumerate(ordered) for label in row.labels.get(attribute, ())]
            members, own = np.array(pairs, np.int32).reshape(-1, 2).T
            groups[attribute] = Grouping.from_pairs(labels, members, own, len(self.keys))
        self.catalogue = Catalogue(
            np.array([row.available for row in ordered], np.bool_), groups, contents or Contents()
        )
        by_name = {name: np.array([row.numbers.get(name, np.nan) for row in ordered]) for name in names}
        self.numbers = ItemNumbers(by_name, np.array([row.date for row in ordered]))


class Overrides:
    """Numbers the rows that stand in for patched items' own, where those are shared and cannot change. 0 is none."""

    def __init__(self, n_items: int) -> None:
        self._rows, self.end = np.zeros(n_items, np.int32), 1

    def __contains__(self, key: int) -> bool:
        return bool(self._rows[key])

    def add(self, keys: Ints) -> slice:
        added = slice(self.end, self.end + len(keys))
        self._rows[keys], self.end = np.arange(added.start, added.stop), added.stop
        return added

    def among(self, keys: Ints) -> tuple[Ints, Ints] | None:
        """The places of those keys that have a row, and their rows."""
        if self.end == 1 or not len(places := (rows := self._rows.take(keys)).nonzero()[0]):
            return None
        return places, rows.take(places)


class DenseOverrides(Overrides):
    def __init__(self, n_items: int, width: int) -> None:
        super().__init__(n_items)
        self._vectors: Floats = np.zeros((1, width), np.float32)

    def set(self, keys: Ints, vectors: Floats | float) -> None:
        rows = self.add(keys)
        self._vectors = grown(self._vectors, rows.stop)
        self._vectors[rows] = vectors

    def applied(self, keys: Ints, vectors: Floats) -> Floats:
        """To these items' old vectors, in place."""
        if found := self.among(keys):
            vectors[found[0]] = self._vectors[found[1]]
        return vectors
