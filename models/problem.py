"""What training works on: the data, the groups to balance, and the held-out labels of a sample of users."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.dataset import Dataset
from multifr.data.groups import POPULARITY, Grouping, popularity_groups
from multifr.data.ranks import ALONE, Ranks
from multifr.measurement import metrics
from multifr.measurement.metrics import CUTOFF
from multifr.models.factors import Embeddings, TopItems
from multifr.models.groups import ItemGroups
from multifr.models.runtime import TorchRuntime
from multifr.recipe import Recipe


def positives_per_item(liked: csr_array, ranks: Ranks = ALONE) -> Ints:
    return ranks.total(np.bincount(liked.indices, minlength=liked.shape[1]))


def with_popularity(data: Dataset, positives: Ints) -> dict[str, Grouping]:
    """The items' attributes, and their popularity by these counts."""
    return {**data.item_groups, POPULARITY: popularity_groups(positives)}


@dataclass(frozen=True)
class Problem:
    """`users` are the keys of all ranks' sample, in the ranks' order, and `held_out` has one row for each of them.

    `train` and the consumer groups, which are pooled, have a row for each of this rank's users.
    """

    train: Dataset
    users: Ints
    held_out: csr_array
    consumer_groups: Mapping[str, Grouping]
    producer_groups: Mapping[str, Grouping]
    recipe: Recipe
    runtime: TorchRuntime

    @cached_property
    def rows(self) -> Ints:
        """Each of the sample's row in `train`. It means something only for this rank's `own`."""
        return self.users - self.runtime.ranks.before(self.train.n_users)

    @cached_property
    def own(self) -> Mask:
        return (self.rows >= 0) & (self.rows < self.train.n_users)

    @cached_property
    def liked(self) -> csr_array:
        """A row for each of the sample, empty for the other ranks' users."""
        own, lengths = self.train.liked[self.rows[self.own]], np.zeros(len(self.users), np.int32)
        lengths[self.own] = np.diff(own.indptr)
        return csr_array((own.data, own.indices, np.append(0, lengths.cumsum())), (len(self.users), own.shape[1]))

    def codes(self, grouping: Grouping) -> Ints:
        """The group of each of the sample."""
        return np.concatenate(self.runtime.ranks.gather(grouping.codes[self.rows[self.own]]))

    @cached_property
    def positives(self) -> Ints:
        return positives_per_item(self.train.liked, self.runtime.ranks)

    @cached_property
    def catalogue(self) -> Mask:
        """The items among which exposure is balanced. Training knows nothing of those that nobody has chosen."""
        return self.train.available & (self.positives > 0)

    @cached_property
    def top_items(self) -> TopItems:
        return TopItems(self.rows[self.own], self.train.seen, self.catalogue, self.runtime)

    def thinned(self, share: float) -> Self:
        """With the sample's users and this share of the others, for a backbone alone."""
        ranks, train, own = self.runtime.ranks, self.train, self.rows[self.own]
        rows = np.union1d(own, np.flatnonzero(np.random.default_rng(self.recipe.seed).random(train.n_users) < share))
        users = np.concatenate(ranks.gather(ranks.before(len(rows)) + rows.searchsorted(own)))
        train = replace(train, liked=train.liked[rows], seen=train.seen[rows], user_groups={})
        return replace(self, train=train, users=users, consumer_groups={})

    def shifted_groups(self, liked: csr_array) -> list[ItemGroups]:
        """The item groups that Multi-FR may move, with popularity counted on `liked`."""
        popularity = popularity_groups(positives_per_item(liked, self.runtime.ranks))
        groupings = {**self.producer_groups, POPULARITY: popularity}
        return [ItemGroups.upload(grouping, self.runtime) for grouping in groupings.values()]

    def judge(self, factors: Embeddings, depth: int = CUTOFF) -> "Rankings":
        factors.require_finite()
        return Rankings.of(self.top_items(factors, depth).cpu().numpy(), self.held_out)


@dataclass(frozen=True)
class Rankings:
    """A model's true rankings of the sample's users, at least `CUTOFF` deep, and how they do on the held-out labels."""

    items: Ints
    ndcg_curves: Floats
    ndcg: float

    @classmethod
    def of(cls, items: Ints, held_out: csr_array) -> Self:
        curves = metrics.ndcg_curve(metrics.hits(items[:, :CUTOFF], held_out), np.diff(held_out.indptr))
        return cls(items, curves, float(curves[:, -1].mean()))
