"""Items' groups on the device."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from multifr.data.groups import Grouping
from multifr.models.runtime import TorchRuntime

MOST_GROUPS_PER_ITEM = 16


@dataclass(frozen=True)
class ItemGroups:
    """Each item's groups and its weight in each, as two (items, width) tables padded with weight 0."""

    groups: Tensor
    weights: Tensor
    n_groups: int

    @classmethod
    def upload(cls, grouping: Grouping, runtime: TorchRuntime) -> Self:
        membership = grouping.membership
        counts = np.diff(membership.indptr)
        items = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(items)) - membership.indptr[items]
        kept = places < MOST_GROUPS_PER_ITEM
        shape = (len(counts), min(counts.max(), MOST_GROUPS_PER_ITEM))
        groups, weights = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        groups[items[kept], places[kept]] = membership.indices[kept]
        weights[items[kept], places[kept]] = 1 / np.minimum(counts, MOST_GROUPS_PER_ITEM)[items[kept]]
        return cls(runtime.tensor(groups), runtime.tensor(weights), len(grouping.labels))

    def totals(self, items: Tensor, amounts: Tensor) -> Tensor:
        """The amounts, one per item given, summed by group."""
        parts = self.weights[items] * amounts[..., None]
        return amounts.new_zeros(self.n_groups).index_add(0, self.groups[items].flatten(), parts.flatten())

    def means(self, items: Tensor, values: Tensor) -> Tensor:
        """For (users, n) items and (users, groups) values, each item's mean over its groups of that user's values."""
        groups = self.groups[items]
        return torch.linalg.vecdot(values.gather(1, groups.flatten(1)).view_as(groups), self.weights[items])

    def mean_vectors(self, items: Tensor | slice, vectors: Tensor) -> Tensor:
        """Each item's mean over its groups of (groups, n) vectors."""
        return embedding_bag(self.groups[items], vectors, mode="sum", per_sample_weights=self.weights[items])
