"""Items as weighted terms, whose cosine says how alike two items' text and labels are."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask, grown
from multifr.data.catalogue import Catalogue
from multifr.data.kernels import kernel
from multifr.data.patch import Overrides, Patch
from multifr.data.ranks import ALONE, Ranks
from multifr.data.sharing import shared
from multifr.data.terms import KINDS, label_terms
from multifr.scoring.live import link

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
class TermLoyalties:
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
        places, known = _places(self.terms, terms)
        values[known] = self.values[places[known]]
        return values

    def weights(self, terms: Ints, counts: Ints | int) -> Floats:
        """Of sorted terms that so many items have."""
        weights = np.cbrt(self.of(terms)) / np.sqrt(np.where(np.greater(counts, 1), counts, _UNSHARED_AS) - 1)
        return weights.astype(np.float32)


@dataclass(frozen=True)
class TermTable:
    """Each item's vector has length 1. A term weighs more the more loyal and the rarer it is in today's catalogue.

    Only the `terms` that two items share get a column. `starts`, `columns` and `values` are the items' rows, and
    `term_starts` and `items` the columns' items. `mean` is that of the items that are `described` by any term.
    """

    stored_at: int
    terms: Ints
    weights: Floats
    starts: Ints
    columns: Ints
    values: Floats
    term_starts: Ints
    items: Ints
    described: Mask
    mean: Floats

    @classmethod
    def of(cls, postings: Postings, loyalties: TermLoyalties, stored_at: int = 0) -> Self:
        counts = np.diff(postings.items.indptr)
        shared, weights = counts > 1, loyalties.weights(postings.terms, counts)
        lengths = np.sqrt(weights**2 @ postings.items)
        by_term = postings.items[shared]
        by_term.data = weights[shared].repeat(counts[shared]) / lengths[by_term.indices]
        by_item, described = by_term.T.tocsr(), lengths > 0
        arrays = by_item.indptr, by_item.indices, by_item.data, by_term.indptr, by_term.indices, described
        mean = by_term.sum(axis=1) / np.float32(max(described.sum(), 1))
        return cls(stored_at, postings.terms[shared], weights[shared], *arrays, mean)


class TermVectors:
    """A table, and rows of their own for the items that were patched since.

    Those match each other by any term, but the table's items only by a term that has a column there.
    """

    def __init__(self, table: TermTable, loyalties: TermLoyalties) -> None:
        self._table, self._loyalties = table, loyalties
        self.described, self.mean = shared(table.described.copy()), shared(table.mean, len(table.mean) // 4)
        self._n_described = max(int(self.described.sum()), 1)
        self._rows = table.starts, table.columns, table.values
        self._scratch = np.zeros(len(table.terms), np.float32)
        self._patched, self._new_terms = Overrides(len(self.described)), dict[int, int]()
        # Entry 0 stands for none. Each of the others points to the one before it in its column.
        self._new_rows: tuple[Ints, Ints, Floats] = np.ones(2, np.int32), np.zeros(1, np.int32), np.zeros(1, np.float32)
        self._owners, self._before, self._latest = (np.zeros(size, np.int32) for size in (1, 1, len(table.terms)))

    def profile(self, items: Ints, weights: Floats) -> tuple[Ints, Floats]:
        """The weighted sum of these items' vectors, as its columns and their values."""
        items = items.astype(np.int32)
        if not (found := self._patched.among(items)):
            return _sum_rows(*self._rows, items, weights, self._scratch)
        old = _sum_rows(*self._rows, np.delete(items, found[0]), np.delete(weights, found[0]), self._scratch)
        new = _sum_rows(*self._new_rows, found[1], weights[found[0]], self._scratch)
        starts = np.array([0, len(old[0]), len(old[0]) + len(new[0])], np.int32)
        both = starts, np.append(old[0], new[0]), np.append(old[1], new[1])
        return _sum_rows(*both, np.arange(2, dtype=np.int32), np.ones(2, np.float32), self._scratch)

    def along(self, columns: Ints, values: Floats, keys: Ints) -> Floats:
        """A profile's product with the vectors of some items."""
        keys = np.ascontiguousarray(keys, np.int32)
        products = _multiply_rows(*self._rows, keys, columns, values, self._scratch)
        if found := self._patched.among(keys):
            products[found[0]] = _multiply_rows(*self._new_rows, found[1], columns, values, self._scratch)
        return products

    def sharing(self, columns: Ints, values: Floats, count: int) -> Ints:
        """About `count` items with the profile's weightiest terms, and of a common term the newest. Some may repeat."""
        table, weightiest = self._table, columns.take(np.argsort(-values)[:count])
        return _newest(table.term_starts, table.items, self._owners, self._before, self._latest, weightiest, count)

    def patch(self, patch: Patch) -> None:
        table, postings = self._table, Postings.of(patch.catalogue)
        columns, known = _places(table.terms, postings.terms)
        weights, new = self._loyalties.weights(postings.terms, 1), self._new_terms
        weights[known] = table.weights[columns[known]]
        by_item = postings.items.T.tocsr()
        lengths, changed = np.sqrt(by_item @ weights**2), []
        for row, key in enumerate(patch.keys.tolist()):
            # A change of stock or price leaves the table's row as good as it was.
            own = by_item.indices[by_item.indptr[row] : by_item.indptr[row + 1]]
            same = np.array_equal(columns[own[known[own]]], table.columns[table.starts[key] : table.starts[key + 1]])
            if key in self._patched or not same or table.described[key] != bool(len(own)):
                changed.append(row)
        by_item = by_item[changed]
        for term in np.unique(by_item.indices[~known[by_item.indices]]).tolist():
            columns[term] = new.setdefault(int(postings.terms[term]), len(table.terms) + len(new))
        values = weights[by_item.indices] / lengths[changed].repeat(np.diff(by_item.indptr))
        self._add_rows(patch.keys[changed], by_item.indptr, columns[by_item.indices].astype(np.int32), values)

    def _add_rows(self, keys: Ints, starts: Ints, columns: Ints, values: Floats) -> None:
        rows, n_columns = self._patched.add(keys), len(self._table.terms) + len(self._new_terms)
        first = int(self._new_rows[0][rows.start])
        entries = slice(first, first + len(columns))
        all_starts, all_columns, all_values = map(grown, self._new_rows, (rows.stop + 1, entries.stop, entries.stop))
        all_starts[rows.start : rows.stop + 1], all_columns[entries], all_values[entries] = (
            first + starts,
            columns,
            values,
        )
        self._new_rows = all_starts, all_columns, all_values
        self._scratch, self.mean, self._latest = (
            grown(each, n_columns) for each in (self._scratch, self.mean, self._latest)
        )
        self._owners, self._before = grown(self._owners, entries.stop), grown(self._before, entries.stop)
        self._owners[entries], self.described[keys] = keys.repeat(np.diff(starts)), np.diff(starts) > 0
        np.add.at(self.mean, columns, values / np.float32(self._n_described))
        link(columns, first, self._before, self._latest)


def _places(known: Ints, terms: Ints) -> tuple[Ints, Mask]:
    """Where each of the terms is among the sorted `known` ones, and whether it is."""
    places = known.searchsorted(terms)
    return places, known.searchsorted(terms, "right") > places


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
def _newest(starts: Ints, items: Ints, owners: Ints, before: Ints, latest: Ints, terms: Ints, count: int) -> Ints:
    """Up to a quarter of `count` from each term's patched items, and as many from the end of its others."""
    each = max(count // 4, 1)
    found, size = np.empty(count + 2 * each, np.int32), 0
    for term in terms:
        entry, most = latest[term], size + each
        while entry and size < most:
            found[size], size, entry = owners[entry], size + 1, before[entry]
        if term < len(starts) - 1:
            for entry in range(max(starts[term], starts[term + 1] - each), starts[term + 1]):
                found[size], size = items[entry], size + 1
        if size >= count:
            break
    return found[:size]
