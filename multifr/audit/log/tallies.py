"""What served lists add to each item's and each visitor's sums. Sums of any two sets of lists add up."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from multifr.data.arrays import GUEST, Floats, Ints, Mask
from multifr.measurement.metrics import PATIENCE, ndcg_curve

CURVE_LENGTH = 20
CAPPED_RANKS = 20
# Below this a sum is what rounding left of something that was added and then taken away.
_RESIDUE = 1e-12

# The columns of each kind of tally. They are stored, so new ones go at the end.
SLOTS, EXPOSURE, CAPPED_EXPOSURE, CLICKS, REVENUE = range(5)
LISTS, ANSWERED, NDCG, UTILITY, FALLBACKS = range(5)
LATER_LISTS, LATER_ANSWERS, LATER_LISTS_IN_PLACEMENT, LATER_ANSWERS_IN_PLACEMENT = range(5, 9)


class Mark(IntFlag):
    """Where a list only adds to what an earlier one began. The first four are counted in the columns of their names."""

    LATER_LIST = 1
    LATER_ANSWER = 2
    LATER_LIST_IN_PLACEMENT = 4
    LATER_ANSWER_IN_PLACEMENT = 8
    # An earlier page of this list has feedback too.
    LATER_PAGE = 16


class Kind(IntEnum):
    ITEMS = 0
    VISITORS = 1
    # Visitors' NDCG@1 … NDCG@20, kept apart because only those with a hit have any.
    CURVES = 2
    # By target: the narrowed lists that had a choice on it, or the open ones that had none. Then their capped
    # exposure, and its group's part of that.
    CHOICES = 3

    @property
    def width(self) -> int:
        return (5, 9, CURVE_LENGTH, 3)[self]


@dataclass(frozen=True)
class Tally:
    """One row of `values` per entry of `keys`."""

    keys: Ints
    values: Floats

    @classmethod
    def joined(cls, tallies: Sequence["Tally"], kind: Kind) -> Self:
        keys = np.concatenate([np.empty(0, np.int64), *(tally.keys for tally in tallies)])
        return cls(keys, np.concatenate([np.empty((0, kind.width)), *(tally.values for tally in tallies)]))

    def summed(self) -> "Tally":
        """With each key once, in order, and without those whose sums are nothing."""
        if len(self.keys) and self.keys.min() >= 0 and self.keys.max() < 4 * len(self.keys):
            keys, rows = np.arange(self.keys.max() + 1), self.keys
        else:
            keys, rows = np.unique(self.keys, return_inverse=True)
        values = sum_rows(self.values, rows, len(keys))
        kept = (np.abs(values) > _RESIDUE).any(axis=1)
        return Tally(keys[kept], values[kept])

    def only(self, rows: Mask | Ints | slice) -> "Tally":
        return Tally(self.keys[rows], self.values[rows])

    def by_key(self, n_keys: int) -> Floats:
        """Of a summed tally without negative keys."""
        dense = np.zeros((n_keys, self.values.shape[1]))
        known = self.keys < n_keys
        dense[self.keys[known]] = self.values[known]
        return dense


@dataclass(frozen=True)
class Sums:
    """Some lists' summed tallies, one of each kind, and their placement if they all have the same."""

    items: Tally
    visitors: Tally
    curves: Tally
    choices: Tally
    _: KW_ONLY
    placement: str | None = None

    @classmethod
    def total(cls, parts: Collection["Sums"]) -> "Sums":
        if len(parts) == 1:
            return next(iter(parts))
        placements = {part.placement for part in parts}
        return cls(
            Tally.joined([part.items for part in parts], Kind.ITEMS).summed(),
            Tally.joined([part.visitors for part in parts], Kind.VISITORS).summed(),
            Tally.joined([part.curves for part in parts], Kind.CURVES).summed(),
            Tally.joined([part.choices for part in parts], Kind.CHOICES).summed(),
            placement=placements.pop() if len(placements) == 1 else None,
        )

    @cached_property
    def lists(self) -> int:
        return round(self.visitors.values[:, LISTS].sum())

    @property
    def users(self) -> int:
        return int(np.count_nonzero(self.visitors.keys != GUEST))


def sum_rows(values: Floats, rows: Ints, n_rows: int) -> Floats:
    """Row r of the result is the sum of the `values` whose entry in `rows` is r."""
    return csc_array((np.ones(len(rows)), rows, np.arange(len(rows) + 1)), shape=(n_rows, len(rows))) @ values


@dataclass(frozen=True)
class ListColumns:
    """Lists as columns. `items`, `relevant` and `choices` run list after list, each beside its count for a list.

    Where several pages are judged as one list, each has the whole list's `ideal_hits`. Elsewhere that is 0.
    """

    served_at: Floats
    visitors: Ints
    segments: Ints
    first_ranks: Ints
    fallbacks: Mask
    utility_kept: Floats
    weights: Floats
    items: Ints
    lengths: Ints
    revenue: Floats
    relevant: Ints
    n_relevant: Ints
    marks: Ints
    ideal_hits: Ints
    choices: NDArray[np.void]
    n_choices: Ints

    def __len__(self) -> int:
        return len(self.visitors)

    @cached_property
    def owners(self) -> Ints:
        """The list that each slot belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def places(self) -> Ints:
        """Each slot's place on its page, from 0."""
        return np.arange(len(self.items)) - (np.cumsum(self.lengths) - self.lengths)[self.owners]

    @cached_property
    def ranks(self) -> Ints:
        return self.places + self.first_ranks[self.owners]

    @cached_property
    def exposure(self) -> Floats:
        return PATIENCE ** (self.ranks - 1.0)

    @cached_property
    def capped_exposure(self) -> Floats:
        return self.exposure * self.weights[self.owners] * (self.ranks <= CAPPED_RANKS)

    @cached_property
    def hits(self) -> Mask:
        wanted = np.repeat(np.arange(len(self)), self.n_relevant) << 32 | self.relevant
        answered = np.flatnonzero(self.n_relevant[self.owners])
        found = np.zeros(len(self.items), np.bool_)
        found[answered] = np.isin(self.owners[answered] << 32 | self.items[answered], wanted)
        return found

    def ndcg(self) -> Floats:
        """At each list's own length. A page has its part of its list's."""
        discounts = 1 / np.log2(self.ranks + 1.0)
        gained = np.bincount(self.owners, discounts * self.hits, len(self))
        ideal = np.bincount(self.owners, discounts * (self.places < self.n_relevant[self.owners]), len(self))
        best = np.cumsum(1 / np.log2(np.arange(self.ideal_hits.max(initial=1) + 1) + 2.0))
        ideal = np.where(self.ideal_hits > 0, best[self.ideal_hits - 1], ideal)
        return np.divide(gained, ideal, out=np.zeros(len(self)), where=ideal > 0)

    def entries(self, kind: Kind) -> tuple[Ints, Tally]:
        """A tally that is not yet summed, and the list from which each of its rows comes."""
        if kind is Kind.ITEMS:
            values = np.column_stack(
                [np.ones(len(self.items)), self.exposure, self.capped_exposure, self.hits, self.revenue]
            )
            return self.owners, Tally(self.items.astype(np.int64), values)
        if kind is Kind.CHOICES:
            owners = np.repeat(np.arange(len(self)), self.n_choices)
            given = np.bincount(self.owners, self.capped_exposure, len(self))[owners]
            values = np.column_stack([np.ones(len(owners)), given, given * self.choices["share"]])
            return owners, Tally(self.choices["key"], values)
        if kind is Kind.VISITORS:
            *later, later_page = (self.marks & mark > 0 for mark in Mark)
            answered = (self.n_relevant > 0) & ~later_page
            columns = [np.ones(len(self)), answered, self.ndcg(), self.utility_kept, self.fallbacks, *later]
            return np.arange(len(self)), Tally(self.visitors, np.column_stack(columns))
        paged = self.ideal_hits > 0
        places = np.where(paged[self.owners], self.ranks - 1, self.places)
        early = self.hits & (places < CURVE_LENGTH)
        owners, rows = np.unique(self.owners[early], return_inverse=True)
        found = np.zeros((len(owners), CURVE_LENGTH), np.bool_)
        found[rows, places[early]] = True
        n_relevant = np.where(paged, self.ideal_hits, self.n_relevant)
        return owners, Tally(self.visitors[owners], ndcg_curve(found, n_relevant[owners]))
