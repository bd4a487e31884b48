"""The parameters that Multi-FR trains on top of a fitted backbone, as one flat vector that starts at zero."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from multifr.models.factors import Embeddings, row_scores
from multifr.models.groups import ItemGroups
from multifr.models.problem import Problem

TASTES = 32
VECTOR_STEP = 0.05


class Adjustment(Protocol):
    """Made from the problem, the backbone, and the typical spread of a user's best scores."""

    size: int

    def users(self, parameters: Tensor, users: Tensor) -> Tensor: ...

    def items(self, parameters: Tensor, items: Tensor) -> Tensor: ...

    def scores(self, parameters: Tensor, vectors: Tensor, items: Tensor) -> Tensor:
        """Each user vector's scores for its own row of `items`."""

    def apply(self, parameters: Tensor, factors: Embeddings, liked: csr_array | None = None) -> Embeddings:
        """Adjust the backbone, or its refit on `liked`, in which items may have changed their popularity group."""


class GroupShifts:
    """Each item group has a vector that is added to its items', in the span of the users' main tastes.

    So a group can be lifted for the users who mind it least. The parameters are few whatever the size of the data,
    a sample of users trains them for everyone, and no user's vector depends on the user's attributes.
    """

    def __init__(self, problem: Problem, backbone: Embeddings, spread: Tensor) -> None:
        self._problem, self._backbone = problem, backbone
        self._groups = problem.shifted_groups(problem.train.liked)
        # Whitened, so that a unit of any parameter moves scores by about one spread.
        runtime = problem.runtime
        sample = backbone.users[runtime.tensor(problem.rows[problem.own])].double()
        powers, directions = torch.linalg.eigh(runtime.sum_in_place(sample.T @ sample) / len(problem.users))
        strengths = powers[-TASTES:].clamp_min(1e-4 * powers[-1] + 1e-30).sqrt()
        self._scales = (spread / strengths).float()
        self._basis = runtime.of_leader(directions[:, -TASTES:].float().contiguous()) * self._scales
        self._sizes = [groups.n_groups * len(strengths) for groups in self._groups]
        self.size = sum(self._sizes)

    def users(self, parameters: Tensor, users: Tensor) -> Tensor:
        return self._backbone.users[users]

    def items(self, parameters: Tensor, items: Tensor) -> Tensor:
        return self._shifted(self._backbone.items[items], self._shifts(parameters, self._groups, items))

    def scores(self, parameters: Tensor, vectors: Tensor, items: Tensor) -> Tensor:
        return row_scores(vectors, self._backbone.items, items) + self._lifts(parameters, vectors @ self._basis, items)

    def apply(self, parameters: Tensor, factors: Embeddings, liked: csr_array | None = None) -> Embeddings:
        groups = self._groups if liked is None else self._problem.shifted_groups(liked)
        shifts = self._shifts(parameters, groups, slice(None))
        return Embeddings(factors.users, self._shifted(factors.items, shifts * factors.items.any(1, keepdim=True)))

    def _by_attribute(self, parameters: Tensor) -> list[Tensor]:
        return [part.view(-1, self._basis.shape[1]) for part in parameters[: sum(self._sizes)].split(self._sizes)]

    def _lifts(self, parameters: Tensor, tastes: Tensor, items: Tensor) -> Tensor:
        parts = zip(self._groups, self._by_attribute(parameters), strict=True)
        return torch.stack([groups.means(items, tastes @ shifts.T) for groups, shifts in parts]).sum(0)

    def _shifts(self, parameters: Tensor, groups: list[ItemGroups], items: Tensor | slice) -> Tensor:
        parts = zip(groups, self._by_attribute(parameters), strict=True)
        return torch.stack([attribute.mean_vectors(items, shifts) for attribute, shifts in parts]).sum(0)

    def _shifted(self, vectors: Tensor, shifts: Tensor) -> Tensor:
        return torch.addmm(vectors, shifts, self._basis.T)


class SharedBurden(GroupShifts):
    """Group shifts that each consumer group feels at its own strength, from none to double.

    A user's vector gains columns for their tastes times that strength less one, and an item's for its shift.
    """

    def __init__(self, problem: Problem, backbone: Embeddings, spread: Tensor) -> None:
        super().__init__(problem, backbone, spread)
        self._consumers = []
        for grouping in problem.consumer_groups.values():
            self._consumers.append((self.size, problem.runtime.tensor(grouping.codes, torch.int64)))
            self.size += len(grouping.labels)

    def users(self, parameters: Tensor, users: Tensor) -> Tensor:
        return self._with_tastes(parameters, self._backbone.users[users], users)

    def scores(self, parameters: Tensor, vectors: Tensor, items: Tensor) -> Tensor:
        own, extra = vectors.split(list(self._basis.shape), 1)
        tastes = own @ self._basis + extra * self._scales
        return row_scores(own.detach(), self._backbone.items, items) + self._lifts(parameters, tastes, items)

    def apply(self, parameters: Tensor, factors: Embeddings, liked: csr_array | None = None) -> Embeddings:
        items = super().apply(parameters, factors, liked).items
        return Embeddings(self._with_tastes(parameters, factors.users, slice(None)), items)

    def _with_tastes(self, parameters: Tensor, vectors: Tensor, users: Tensor | slice) -> Tensor:
        logits = vectors.new_zeros(len(vectors))
        for first, codes in self._consumers:
            logits = logits + parameters.index_select(0, first + codes[users]) * (codes[users] >= 0)
        return torch.cat([vectors, logits.tanh()[:, None] * (vectors @ self._basis) / self._scales], 1)

    def _shifted(self, vectors: Tensor, shifts: Tensor) -> Tensor:
        return torch.cat([super()._shifted(vectors, shifts), shifts * self._scales], 1)


class OwnVectors:
    """The thesis's parameters: every user's and item's own vector. Only the users of the sample get a gradient."""

    def __init__(self, problem: Problem, backbone: Embeddings, spread: Tensor) -> None:
        runtime = problem.runtime
        self._keys = runtime.tensor(problem.rows[problem.own], torch.int64)
        self._own = runtime.tensor(np.flatnonzero(problem.own))
        self._users, self._items = backbone.users[self._keys], backbone.items
        self._sizes = [len(problem.users) * self._items.shape[1], self._items.numel()]
        lengths = self._items.norm(dim=1).mean(), runtime.total(self._users.norm(dim=1).sum()) / len(problem.users)
        # A step is spread over all rows and factors, and should still move a score by a part of one spread.
        self._scales = [
            VECTOR_STEP * spread * size**0.5 / others.clamp_min(1e-12)
            for size, others in zip(self._sizes, lengths, strict=True)
        ]
        self.size = sum(self._sizes)

    def users(self, parameters: Tensor, users: Tensor) -> Tensor:
        moved = self._users + self._changes(parameters, 0)[self._own]
        return moved.index_select(0, torch.searchsorted(self._keys, users))

    def items(self, parameters: Tensor, items: Tensor) -> Tensor:
        return (self._items + self._changes(parameters, 1)).index_select(0, items)

    def scores(self, parameters: Tensor, vectors: Tensor, items: Tensor) -> Tensor:
        return row_scores(vectors, self._items + self._changes(parameters, 1), items)

    def apply(self, parameters: Tensor, factors: Embeddings, liked: csr_array | None = None) -> Embeddings:
        users = factors.users.index_add(0, self._keys, self._changes(parameters, 0)[self._own])
        return Embeddings(users, factors.items + self._changes(parameters, 1) * factors.items.any(1, keepdim=True))

    def _changes(self, parameters: Tensor, side: int) -> Tensor:
        return self._scales[side] * parameters.split(self._sizes)[side].view(-1, self._items.shape[1])


# By `multi_fr.trains`. Where that names the prices, extra objectives shift the groups' vectors.
ADJUSTMENTS: dict[str, Callable[[Problem, Embeddings, Tensor], Adjustment]] = {
    "group_vectors": GroupShifts,
    "groups_and_burden": SharedBurden,
    "vectors": OwnVectors,
}
