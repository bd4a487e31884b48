"""The data to evaluate on, and its division into training, validation and test parts."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask, indicator
from multifr.data.dataset import Dataset
from multifr.errors import InvalidInput

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
LEAST_PER_USER = 10
LEAST_PER_ITEM = 5

SplitRule = Literal["random", "temporal"]


@dataclass(frozen=True)
class Source:
    """`times` says when each entry of `data.liked` was first liked, in the matrix's order; NaN where undated."""

    name: str
    data: Dataset
    times: Floats

    @cached_property
    def digest(self) -> str:
        data, digest = self.data, hashlib.sha256()
        groupings = [*data.user_groups.items(), *data.item_groups.items()]
        digest.update(repr([data.liked.shape, *((name, groups.labels) for name, groups in groupings)]).encode())
        for matrix in (data.liked, data.seen, *(groups.membership for _, groups in groupings)):
            digest.update(matrix.indptr.astype(np.int64))
            digest.update(matrix.indices.astype(np.int64))
        digest.update(data.available.tobytes() + self.times.tobytes())
        return digest.hexdigest()

    def filtered(self) -> "Source":
        """The thesis's filter: items with 5 positives or more, then users with 10 or more of those."""
        liked = self.data.liked
        users, items = liked.nonzero()
        common = np.bincount(items, minlength=self.data.n_items) >= LEAST_PER_ITEM
        kept = common[items] & (np.bincount(users, common[items])[users] >= LEAST_PER_USER)
        data = replace(self.data, liked=_entries(liked, kept), available=self.data.available & common)
        return Source(self.name, data, self.times[kept])


@dataclass(frozen=True)
class Split:
    """Models fit `train` and choose their settings on `validation`. Nothing but the scoring reads `test`."""

    train: Dataset
    validation: csr_array
    test: csr_array

    @cached_property
    def known(self) -> Dataset:
        """What is known when lists are served, so that the validation items are history too."""
        return replace(self.train, seen=self.train.seen + self.validation)

    def judged_users(self) -> Ints:
        return np.flatnonzero(np.diff(self.test.indptr))


def split(source: Source, rule: SplitRule, seed: int) -> Split:
    """70, 10 and 20% of each user's positives: at random, or from oldest to newest with the undated ones first."""
    data, rng = source.data, np.random.default_rng(seed)
    users, items = data.liked.nonzero()
    order = [rng.random(len(users)), users]
    if rule == "temporal":
        if np.isnan(source.times).all():
            raise InvalidInput(f"A temporal split needs timestamps, and {source.name} has none; use --split random.")
        order.insert(1, np.nan_to_num(source.times, nan=-np.inf))
    later = np.empty(len(users), np.int64)
    later[np.lexsort(order)] = data.liked.indptr[1:][users] - 1 - np.arange(len(users))
    sizes = np.diff(data.liked.indptr)[users]
    tested = later < np.round(TEST_SHARE * sizes)
    held = later < np.round((TEST_SHARE + VALIDATION_SHARE) * sizes)
    train = replace(data, liked=_entries(data.liked, ~held), seen=data.seen - _entries(data.liked, held))
    # An item that cannot be listed would count against every method alike.
    listable = data.available[items]
    return Split(train, _entries(data.liked, held & ~tested & listable), _entries(data.liked, tested & listable))


def _entries(matrix: csr_array, kept: Mask) -> csr_array:
    rows, columns = matrix.nonzero()
    return indicator(rows[kept], columns[kept], matrix.shape)
