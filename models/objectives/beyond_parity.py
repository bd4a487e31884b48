"""The four unfairness objectives of Yao and Huang, "Beyond Parity", NeurIPS 2017.

For each item, a user group's error is its mean prediction less its mean truth. Each objective is the mean over items
of one kind of difference between the two groups' errors.

Departures: feedback is implicit, so the truth is 1 for a positive and 0 for every other pair; a pairwise backbone's
score becomes a prediction through the logistic function; and the items are a fixed sample.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from multifr.models.batch import VectorBatch
from multifr.models.objectives.base import Objective
from multifr.models.objectives.sensitive import sensitive_variable
from multifr.models.problem import Problem
from multifr.recipe import ExtraObjective

SAMPLED_ITEMS = 1024

# The part of a group's error that each objective compares.
PARTS: dict[str, Callable[[Tensor], Tensor]] = {
    "value_unfairness": lambda errors: errors,
    "absolute_unfairness": torch.abs,
    "underestimation": lambda errors: torch.relu(-errors),
    "overestimation": torch.relu,
}


def unfairness(kind: str, errors: Tensor) -> Tensor:
    """`errors` is (2 groups, items)."""
    return PARTS[kind](errors).diff(dim=0).abs().mean()


class BeyondParity(Objective):
    def __init__(self, wanted: ExtraObjective, problem: Problem) -> None:
        self._sensitive = sensitive_variable(wanted, problem, ("user",))
        super().__init__(wanted.kind, self._sensitive.attribute)
        chosen = np.flatnonzero(problem.positives)
        items = np.random.default_rng(problem.recipe.seed).permutation(chosen)[:SAMPLED_ITEMS]
        self._items = problem.runtime.tensor(items)
        self._truth = problem.runtime.tensor(problem.liked[:, items].toarray())
        self._pointwise = problem.recipe.backbone == "wrmf"

    def loss(self, batch: VectorBatch) -> Tensor:
        scores = batch.vectors @ batch.sample.adjustment.items(batch.parameters, self._items).T
        errors = (scores if self._pointwise else scores.sigmoid()) - self._truth[batch.rows]
        groups = self._sensitive.groups[batch.users]
        sizes = batch.total(groups.sum(0))
        return unfairness(self.kind, batch.total(groups.T @ errors) / sizes.clamp_min(1)[:, None]) * (sizes > 0).all()
