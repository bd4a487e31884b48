"""All that serving knows of the items, and the form in which a version stores it for its workers to share."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.contents import Contents
from multifr.data.groups import Grouping
from multifr.data.numbers import ItemNumbers
from multifr.data.terms import TERMS


@dataclass(frozen=True)
class Inventory:
    """As of one position in the change log, or later."""

    position: int = 0
    catalogue: Catalogue = field(default_factory=lambda: Catalogue(np.zeros(0, np.bool_), {}))
    numbers: ItemNumbers = field(default_factory=ItemNumbers)


@dataclass(frozen=True)
class StoredInventory:
    """`names` is JSON: each attribute's labels, and the numbers' names.

    `starts` has a row for each attribute, whose `groups` and `parts` follow each other. The last of `numbers` is dates.
    """

    position: int
    names: Ints
    available: Mask
    starts: Ints
    groups: Ints
    parts: Floats
    numbers: Floats
    term_starts: Ints
    terms: Ints
    term_flags: Mask
    vectors: Floats

    @classmethod
    def of(cls, inventory: Inventory) -> Self:
        catalogue, numbers, terms = inventory.catalogue, inventory.numbers, inventory.catalogue.contents.terms
        names = {name: grouping.labels for name, grouping in catalogue.groups.items()}, list(numbers.by_name)
        matrices = [grouping.membership for grouping in catalogue.groups.values()]
        return cls(
            inventory.position,
            np.frombuffer(json.dumps(names).encode(), np.uint8),
            catalogue.available,
            np.array([matrix.indptr for matrix in matrices], np.int32),
            _joined([matrix.indices for matrix in matrices], np.int32),
            _joined([matrix.data for matrix in matrices], np.float64),
            np.array([*numbers.by_name.values(), numbers.dates]),
            terms.indptr,
            terms.indices,
            terms.data,
            catalogue.contents.vectors,
        )

    def unpacked(self) -> Inventory:
        """It shares the arrays' memory."""
        (attributes, names), groups, first = json.loads(self.names.tobytes()), {}, 0
        for (name, labels), starts in zip(attributes.items(), self.starts, strict=True):
            own, first = slice(first, first + starts[-1]), first + int(starts[-1])
            arrays = tuple(map(_on_its_own, (self.parts[own], self.groups[own], starts)))
            groups[name] = Grouping(tuple(labels), csr_array(arrays, shape=(len(self.available), len(labels))))
        terms = csr_array((self.term_flags, self.terms, self.term_starts), shape=(len(self.vectors), TERMS))
        catalogue = Catalogue(self.available, groups, Contents(terms, self.vectors), self.position)
        numbers = ItemNumbers(dict(zip(names, self.numbers, strict=False)), self.numbers[-1])
        return Inventory(self.position, catalogue, numbers)


def _joined(parts: Sequence[NDArray[Any]], dtype: type[Any]) -> NDArray[Any]:
    return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype)


def _on_its_own(part: NDArray[Any]) -> NDArray[Any]:
    """SciPy would copy a view of a much larger array."""
    return np.frombuffer(part.data, part.dtype)
