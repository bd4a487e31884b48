"""Items as weighted terms, whose cosine says how alike two items' text and labels are."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints
from multifr.data.catalogue import Catalogue
from multifr.data.kernels import kernel
from multifr.data.ranks import ALONE, Ranks
from multifr.data.terms import KINDS, label_terms

# By kind of term: its loyalty until behaviour says otherwise, which counts as `_PRIOR_CHOICES` choices.
_PRIOR_LOYALTY = np.array([0.01, 0.004, 0.02, 0.0005])
_PRIOR_CHOICES = 20
# A term that only one item has matches nothing, but makes the item less like the others, as one of this many would.
_UNSHARED_AS = 5
_MOST_CHOICES = 1_000_000
_USERS_AT_ONCE = 4096


@dataclass(frozen=True)
class Postings:
    """Which items have each of the sorted `terms`, as a (terms, items) matrix of ones."""

    terms: Ints
    items: csr_array

    @classmethod
    def of(cls, catalogue: Catalogue) -> Self:
        n_items = len(catalogue.available)
        text = catalogue.contents.terms[:n_items]
        parts = [(text.indices, text.indptr)]
        for attribute, grouping in catalogue.groups.items():
            members = grouping.membership[:n_items]
            parts.append((label_terms(attribute, grouping.labels)[members.indices], members.indptr))
        pairs = np.concatenate(
            [terms.astype(np.int64) << 32 | np.arange(len(ends) - 1).repeat(np.diff(ends)) for terms, ends in parts]
        )
        pairs.sort()
        terms, items = (pairs >> 32).astype(np.int32), pairs.astype(np.int32)
        starts = np.append(np.flatnonzero(np.diff(terms, prepend=np.int32(-1))), len(terms)).astype(np.int32)
        matrix = csr_array((np.ones(len(items), np.float32), items, starts), shape=(len(starts) - 1, n_items))
        return cls(terms[starts[:-1]], matrix)


@dataclass(frozen=True)
class Loyalties:
    """For each of the sorted `terms`: once a user has chosen an item with it, how much more than chance of their other
    choices have it too. A brand's or a series' name has much, and "new" or "for" next to none.
    """

    terms: Ints
    values: Floats

    @classmethod
    def fit(cls, postings: Postings, liked: csr_array, ranks: Ranks = ALONE) -> Self:
        liked = liked[:: max(ranks.total(liked.nnz) // _MOST_CHOICES, 1)]
        liked = liked[np.diff(liked.indptr) > 1]
        popularity = ranks.total(liked.sum(axis=0, dtype=np.float64))
        chosen_items = postings.items @ (popularity > 0)
        shared = chosen_items > 1
        terms, has = postings.terms[shared], postings.items[shared]
        by_item, together = has.T.tocsr(), np.zeros(len(terms))
        for first in range(0, liked.shape[0], _USERS_AT_ONCE):
            users = liked[first : first + _USERS_AT_ONCE]
            counts = users @ by_item
            counts.data *= counts.data - 1
            together += counts.T @ (1 / (np.diff(users.indptr) - 1))
        choices = has @ popularity
        by_chance = (choices**2 - has @ popularity**2) / max(popularity.sum(), 1)
        evidence = choices * (1 - 1 / chosen_items[shared])
        excess = np.maximum(ranks.total(together) - by_chance, 0) + _PRIOR_CHOICES * _PRIOR_LOYALTY[terms % KINDS]
        return cls(terms, (excess / (evidence + _PRIOR_CHOICES)).astype(np.float32))

    def of(self, terms: Ints) -> Floats:
        """Of sorted terms."""
        values = _PRIOR_LOYALTY[terms % KINDS]
        _, theirs, ours = np.intersect1d(terms, self.terms, assume_unique=True, return_indices=True)
        values[theirs] = self.values[ours]
        return values


class TermVectors:
    """Each item's vector has length 1. A term weighs more the more loyal and the rarer it is in today's catalogue.

    Only terms that two items share get a column. `mean` is that of the items that have any term.
    """

    def __init__(self, postings: Postings, loyalties: Loyalties) -> None:
        counts = np.diff(postings.items.indptr)
        shared = counts > 1
        weights = np.cbrt(loyalties.of(postings.terms)) / np.sqrt(np.where(shared, counts, _UNSHARED_AS) - 1)
        lengths = np.sqrt(weights.astype(np.float32) ** 2 @ postings.items)
        self.by_term = by_term = postings.items[shared]
        by_term.data = weights[shared].astype(np.float32).repeat(counts[shared]) / lengths[by_term.indices]
        self.by_item = by_term.T.tocsr()
        self.described = lengths > 0
        self.mean: Floats = by_term.sum(axis=1) / np.float32(max(self.described.sum(), 1))
        self._scratch = np.zeros(by_term.shape[0], np.float32)

    def profile(self, items: Ints, weights: Floats) -> tuple[Ints, Floats]:
        """The weighted sum of these items' vectors, as its columns and their values."""
        rows = self.by_item
        return _sum_rows(rows.indptr, rows.indices, rows.data, items.astype(np.int32), weights, self._scratch)

    def postings_among(self, keys: Ints) -> csr_array:
        """(columns, keys), for `along` to score the same items many times."""
        return self.by_item[keys].T.tocsr()

    def along(self, columns: Ints, values: Floats, among: Ints | csr_array) -> Floats:
        """A profile's product with the vectors of some items, given as keys or as their `postings_among`."""
        if isinstance(among, csr_array):
            return _spread(among.indptr, among.indices, among.data, columns, values, among.shape[1])
        rows = self.by_item
        keys = np.ascontiguousarray(among, np.int32)
        return _multiply_rows(rows.indptr, rows.indices, rows.data, keys, columns, values, self._scratch)

    def sharing(self, columns: Ints, values: Floats, count: int) -> Ints:
        """About `count` items with the profile's weightiest terms, and of a common term the newest. Some may repeat."""
        return _newest(self.by_term.indptr, self.by_term.indices, columns.take(np.argsort(-values)[:count]), count)


@kernel("scratch")
def _sum_rows(
    starts: Ints, columns: Ints, values: Floats, rows: Ints, weights: Floats, scratch: Floats
) -> tuple[Ints, Floats]:
    """Values and weights must be positive. `scratch` is zeros before and after."""
    room = size = 0
    for row in rows:
        room += starts[row + 1] - starts[row]
    found = np.empty(room, np.int32)
    for place, row in enumerate(rows):
        for entry in range(starts[row], starts[row + 1]):
            found[size] = columns[entry]
            size += scratch[columns[entry]] == 0
            scratch[columns[entry]] += weights[place] * values[entry]
    sums = np.empty(size, np.float32)
    for place in range(size):
        sums[place], scratch[found[place]] = scratch[found[place]], 0
    return found[:size], sums


@kernel()
def _spread(starts: Ints, columns: Ints, values: Floats, rows: Ints, weights: Floats, width: int) -> Floats:
    sums = np.zeros(width, np.float32)
    for place, row in enumerate(rows):
        for entry in range(starts[row], starts[row + 1]):
            sums[columns[entry]] += weights[place] * values[entry]
    return sums


@kernel("scratch")
def _multiply_rows(
    starts: Ints, columns: Ints, values: Floats, rows: Ints, held: Ints, weights: Floats, scratch: Floats
) -> Floats:
    """Some rows times the vector that has `weights` in the columns `held`. `scratch` is zeros before and after."""
    products, spans = np.empty(len(rows), np.float32), np.empty((len(rows), 2), np.uint64)
    for place, column in enumerate(held):
        scratch[column] = weights[place]
    # Apart from the sums, so that the look-ups need not wait for each other.
    for place, row in enumerate(rows):
        spans[place, 0], spans[place, 1] = starts[row], starts[row + 1]
    for place in range(len(rows)):
        product = np.float32(0)
        for entry in range(spans[place, 0], spans[place, 1]):
            product += values[entry] * scratch[np.uint32(columns[entry])]
        products[place] = product
    for column in held:
        scratch[column] = 0
    return products


@kernel()
def _newest(starts: Ints, items: Ints, terms: Ints, count: int) -> Ints:
    """Up to a quarter of `count` from the end of each term's items, until there are `count`."""
    each = max(count // 4, 1)
    found, size = np.empty(count + each, np.int32), 0
    for term in terms:
        for entry in range(max(starts[term], starts[term + 1] - each), starts[term + 1]):
            found[size], size = items[entry], size + 1
        if size >= count:
            break
    return found[:size]
