"""Which users or items belong to which group of one attribute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from multifr.data.arrays import Floats, Ints, Mask, indicator
from multifr.data.ranks import ALONE, Ranks
from multifr.data.sharing import shared

POPULARITY = "popularity"
POPULARITY_LABELS = ("0", "1", "2", "3", "4", "5")
POOLED = "(pooled)"
UNKNOWN = "(unknown)"
SMALLEST_NAMED_GROUP = 10


def fold(label: str) -> str:
    """The form in which two labels, or two attribute names, are compared."""
    return label.strip().casefold()


@dataclass(frozen=True)
class Grouping:
    """`membership` is (members, groups). A member of n groups gives each 1/n; one with no label has an empty row."""

    labels: tuple[str, ...]
    membership: csr_array

    @classmethod
    def from_pairs(cls, labels: Sequence[str], members: Ints, groups: Ints, n_members: int) -> Self:
        membership = indicator(members, groups, (n_members, len(labels))).astype(np.float64)
        groups_per_member = np.diff(membership.indptr)
        membership.data /= np.repeat(groups_per_member, groups_per_member)
        return cls(tuple(labels), membership)

    @classmethod
    def from_codes(cls, labels: Sequence[str], codes: Ints) -> Self:
        """One group per member, or -1 for none."""
        labelled = np.flatnonzero(codes >= 0)
        return cls.from_pairs(labels, labelled, codes[labelled], len(codes))

    @cached_property
    def codes(self) -> Ints:
        """Each member's first group, or -1. A user has at most one group per attribute."""
        starts = self.membership.indptr
        labelled = starts[1:] > starts[:-1]
        codes = np.full(len(labelled), -1, np.int32)
        codes[labelled] = self.membership.indices[starts[:-1][labelled]]
        return codes

    @cached_property
    def _by_group(self) -> tuple[Ints, Ints]:
        rows = self.membership
        columns = csr_array((np.ones(rows.nnz, np.bool_), rows.indices, rows.indptr), shape=rows.shape).tocsc()
        return columns.indptr, shared(columns.indices)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {fold(label): position for position, label in enumerate(self.labels)}

    def find(self, label: str) -> int | None:
        return self._positions.get(fold(label))

    def members(self, group: int) -> Ints:
        starts, members = self._by_group
        return members[starts[group] : starts[group + 1]]

    def sizes(self, among: Mask | None = None) -> Ints:
        """Members per group; one in several groups counts in each."""
        membership = self.membership if among is None else self.membership[np.flatnonzero(among)]
        return np.bincount(membership.indices, minlength=len(self.labels))

    def totals(self, values: Floats | Ints | Mask) -> Floats:
        """Per-member values summed by group."""
        return self.membership.T @ values.astype(np.float64, copy=False)

    def padded(self, n_members: int) -> "Grouping":
        """With more members, who have no label."""
        starts = self.membership.indptr
        return self._sharing_entries(self.labels, shared(np.pad(starts, (0, n_members + 1 - len(starts)), "edge")))

    def widened(self, more: int) -> "Grouping":
        """With so many more groups, which are nameless and empty."""
        return self._sharing_entries(self.labels + ("",) * more, self.membership.indptr)

    def _sharing_entries(self, labels: tuple[str, ...], starts: Ints) -> "Grouping":
        rows = self.membership
        return Grouping(labels, csr_array((rows.data, rows.indices, starts), shape=(len(starts) - 1, len(labels))))

    def replacing(self, changed: Ints, newer: "Grouping") -> "Grouping":
        """This grouping with the `changed` members' groups taken from `newer`, which may have more members."""
        n_old, known = self.membership.shape[0], [self.find(label) for label in newer.labels]
        if None not in known and (changed >= n_old).all():
            # New members of existing groups are the common change, and need no sorting.
            added = newer.membership[n_old:]
            columns = np.array(known, np.int32)[added.indices]
            added = csr_array((added.data, columns, added.indptr), shape=(added.shape[0], len(self.labels)))
            return Grouping(self.labels, vstack([self.membership, added], format="csr"))
        old, new = self.membership.tocoo(), newer.membership.tocoo()
        kept = ~np.isin(old.row, changed)
        spellings = self.labels + newer.labels
        used, groups = np.unique(np.concatenate([old.col[kept], new.col + len(self.labels)]), return_inverse=True)
        folded = [fold(spellings[group]) for group in used]
        labels = dict(sorted(zip(folded, (spellings[group] for group in used), strict=True)))
        positions = {name: position for position, name in enumerate(labels)}
        renumbered = np.array([positions[name] for name in folded], np.int32)
        members = np.concatenate([old.row[kept], new.row])
        return Grouping.from_pairs(list(labels.values()), members, renumbered[groups], newer.membership.shape[0])

    def pooled(self, ranks: Ranks = ALONE) -> "Grouping":
        """For consumers: groups too small to name become one, and empty ones go.

        A caller's own `(unknown)` means no label, and its own `(pooled)` is one of those that are pooled.
        """
        sizes, unknown = ranks.total(self.sizes()), self._is(UNKNOWN)
        named = (sizes >= SMALLEST_NAMED_GROUP) & ~unknown & ~self._is(POOLED)
        labels = [self.labels[group] for group in np.flatnonzero(named)]
        renumbered = np.select([named, unknown], [np.cumsum(named) - 1, -1], len(labels))
        if sizes[~named & ~unknown].any():
            labels.append(POOLED)
        return Grouping.from_codes(labels, np.append(renumbered, -1)[self.codes])

    @cached_property
    def completed(self) -> "Grouping":
        """With `(unknown)` as the last group: the members that have no label, or were given that one."""
        unknown = self._is(UNKNOWN)
        named = np.flatnonzero(~unknown)
        last = csr_array((self.membership @ unknown + (self.codes < 0))[:, None])
        labels = (*(self.labels[group] for group in named), UNKNOWN)
        return Grouping(labels, hstack([self.membership[:, named], last], format="csr"))

    def _is(self, label: str) -> Mask:
        return np.arange(len(self.labels)) == self._positions.get(label, -1)


def same_groupings(groups: Mapping[str, Grouping], others: Mapping[str, Grouping]) -> bool:
    """Whether they are the very same objects."""
    return groups.keys() == others.keys() and all(groups[name] is others[name] for name in groups)


def popularity_groups(positives: Floats | Ints) -> Grouping:
    """Fifths of the chosen items by their number of positives, "5" the most popular; "0" holds the unchosen.

    Tied items share the group of their middle rank.
    """
    chosen = positives > 0
    _, tie, tied = np.unique(positives[chosen], return_inverse=True, return_counts=True)
    middle_rank = np.cumsum(tied) - (tied - 1) / 2
    codes = np.zeros(len(positives), np.int32)
    codes[chosen] = np.ceil(5 * middle_rank[tie] / max(chosen.sum(), 1))
    return Grouping.from_codes(POPULARITY_LABELS, codes)
