"""What training works on: the data, the groups to balance, and the held-out labels of a sample of users."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.dataset import Dataset
from multifr.data.groups import POPULARITY, Grouping, popularity_groups
from multifr.measurement import metrics
from multifr.models.factors import Factors, TopItems
from multifr.models.runtime import Runtime
from multifr.recipe import Recipe

K = 20


def positives_per_item(liked: csr_array) -> Ints:
    return np.bincount(liked.indices, minlength=liked.shape[1])


@dataclass(frozen=True)
class Problem:
    """`users` are the sample's keys, and `held_out` has one row for each of them. Consumer groups are pooled."""

    train: Dataset
    users: Ints
    held_out: csr_array
    consumer_groups: Mapping[str, Grouping]
    producer_groups: Mapping[str, Grouping]
    recipe: Recipe
    runtime: Runtime

    @cached_property
    def positives(self) -> Ints:
        return positives_per_item(self.train.liked)

    @cached_property
    def catalogue(self) -> Mask:
        """The items among which exposure is balanced. Training knows nothing of those that nobody has chosen."""
        return self.train.available & (self.positives > 0)

    @cached_property
    def top_items(self) -> TopItems:
        return TopItems(self.users, self.train.seen, self.catalogue, self.runtime)

    def shifted_groups(self, liked: csr_array) -> dict[str, Grouping]:
        """The item groups that Multi-FR may move, with popularity counted on `liked`."""
        return {**self.producer_groups, POPULARITY: popularity_groups(positives_per_item(liked))}

    def judge(self, factors: Factors, depth: int = K) -> "Outcome":
        factors.require_finite()
        return Outcome(self.top_items(factors, depth).cpu().numpy(), self.held_out)


@dataclass(frozen=True)
class Outcome:
    """A model's true ranking for each user of the sample, at least K deep, beside the held-out labels."""

    ranking: Ints
    held_out: csr_array

    @property
    def lists(self) -> Ints:
        return self.ranking[:, :K]

    @cached_property
    def hits(self) -> Mask:
        return metrics.hits(self.ranking, self.held_out)

    @property
    def ndcg_curves(self) -> Floats:
        return metrics.ndcg_curve(self.hits[:, :K], np.diff(self.held_out.indptr))

    @property
    def ndcg(self) -> float:
        return float(self.ndcg_curves[:, -1].mean())

    @cached_property
    def exposure(self) -> Floats:
        return metrics.item_exposure(self.lists, self.held_out.shape[1])
