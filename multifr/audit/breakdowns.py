"""Which served users stand behind each row of figures."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from multifr.data.arrays import Ints
from multifr.data.groups import POOLED, SMALLEST_NAMED_GROUP, Grouping

SMALL_ATTRIBUTE, USUAL_INTERSECTIONS = 10, 3


def of_keys(by_key: Ints, keys: Ints, otherwise: int) -> Ints:
    """Strangers, and users who came later, get `otherwise`."""
    return np.append(by_key, otherwise)[np.where((keys >= 0) & (keys < len(by_key)), keys, -1)]


def crossed_name(*parts: str) -> str:
    """Quotes keep "a × b" with c apart from a with "b × c"."""
    return " × ".join(
        json.dumps(part, ensure_ascii=False) if "×" in part or part[:1] == '"' else part for part in parts
    )


def usual_pairs(groups: Mapping[str, int]) -> Sequence[tuple[str, str]]:
    """The attributes to cross, from how many groups each has."""
    small = [name for name, count in groups.items() if 2 <= count <= SMALL_ATTRIBUTE]
    return sorted(combinations(small, 2), key=lambda pair: groups[pair[0]] * groups[pair[1]])[:USUAL_INTERSECTIONS]


@dataclass(frozen=True)
class Breakdown:
    """Each user's row: a group, or the one after the last for no label."""

    labels: tuple[str, ...]
    rows: Ints

    @classmethod
    def of(cls, grouping: Grouping, keys: Ints) -> Self:
        codes = of_keys(grouping.codes, keys, -1).astype(np.int64)
        return cls(grouping.labels, np.where(codes < 0, len(grouping.labels), codes))

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.rows, minlength=len(self.labels) + 1)

    @cached_property
    def compared(self) -> Ints:
        """The groups with enough users to have figures."""
        return np.flatnonzero(self.sizes[:-1] >= SMALLEST_NAMED_GROUP)

    def codes_among_compared(self) -> Ints:
        """Each user's place in `compared`, or -1."""
        return np.where(np.isin(self.rows, self.compared), np.searchsorted(self.compared, self.rows), -1)

    def crossed(self, other: "Breakdown") -> "Breakdown":
        """Cells with too few users are pooled."""
        labelled = (self.rows < len(self.labels)) & (other.rows < len(other.labels))
        own = self.rows * len(other.labels) + other.rows
        cells, sizes = np.unique(own[labelled], return_counts=True)
        named = cells[sizes >= SMALLEST_NAMED_GROUP]
        pairs = zip(*np.divmod(named, len(other.labels)), strict=True)
        labels = [crossed_name(self.labels[a], other.labels[b]) for a, b in pairs]
        labels += [POOLED] if len(named) < len(cells) else []
        rows = np.select([~labelled, np.isin(own, named)], [len(labels), np.searchsorted(named, own)], len(named))
        return Breakdown(tuple(labels), rows)
