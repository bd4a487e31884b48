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
from multifr.models.runtime import TorchRuntime
from multifr.recipe import Recipe


def positives_per_item(liked: csr_array, ranks: Ranks = ALONE) -> Ints:
    return ranks.total(np.bincount(liked.indices, minlength=liked.shape[1]))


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

    def shifted_groups(self, liked: csr_array) -> dict[str, Grouping]:
        """The item groups that Multi-FR may move, with popularity counted on `liked`."""
        return {**self.producer_groups, POPULARITY: popularity_groups(positives_per_item(liked, self.runtime.ranks))}

    def judge(self, factors: Embeddings, depth: int = CUTOFF) -> "Rankings":
        factors.require_finite()
        return Rankings(self.top_items(factors, depth).cpu().numpy(), self.held_out)


@dataclass(frozen=True)
class Rankings:
    """A model's true ranking for each user of the sample, at least `CUTOFF` deep, beside the held-out labels."""

    ranking: Ints
    held_out: csr_array

    @property
    def lists(self) -> Ints:
        return self.ranking[:, :CUTOFF]

    @cached_property
    def hits(self) -> Mask:
        return metrics.hits(self.ranking, self.held_out)

    @property
    def ndcg_curves(self) -> Floats:
        return metrics.ndcg_curve(self.hits[:, :CUTOFF], np.diff(self.held_out.indptr))

    @property
    def ndcg(self) -> float:
        return float(self.ndcg_curves[:, -1].mean())

    @cached_property
    def exposure(self) -> Floats:
        return metrics.item_exposure(self.lists, self.held_out.shape[1])
