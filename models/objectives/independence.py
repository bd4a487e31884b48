"""Recommendation independence: Kamishima et al., FAT* 2018.

A penalty on how much the scores of the training positives depend on a user's or an item's sensitive value, with each
group's scores taken as Gaussian.

Departure: every user gives the same number of positives, so that heavy users do not decide it.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from multifr.models.batch import VectorBatch
from multifr.models.objectives.base import Objective
from multifr.models.objectives.sensitive import sensitive_variable
from multifr.models.problem import Problem
from multifr.recipe import ExtraObjective

POSITIVES = 16
LEAST_VARIANCE = 1e-8


def mean_matching(shares: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    return (means[0] - means[1]).square()


def bhattacharyya(shares: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    apart = (means[0] - means[1]).square() / (4 * variances.sum())
    return apart + (variances.mean().log() - variances.log().mean()) / 2


def mutual_information(shares: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    overall = shares @ (variances + (means - shares @ means).square())
    return (overall.log() - shares @ variances.log()) / 2


PENALTIES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "mean_matching": mean_matching,
    "bhattacharyya": bhattacharyya,
    "mutual_information": mutual_information,
}


class Independence(Objective):
    def __init__(self, wanted: ExtraObjective, problem: Problem) -> None:
        self._sensitive = sensitive_variable(wanted, problem, ("user", "item"))
        super().__init__(wanted.kind, self._sensitive.attribute)

    def loss(self, batch: VectorBatch) -> Tensor:
        items = batch.positives(POSITIVES)
        members = items if self._sensitive.side == "item" else batch.users[:, None].expand_as(items)
        scores = batch.scores(items).flatten()
        powers = torch.stack([torch.ones_like(scores), scores, scores.square()])
        counts, sums, squares = batch.total(powers @ self._sensitive.groups[members.flatten()])
        sizes = counts.clamp_min(1)
        means = sums / sizes
        variances = (squares / sizes - means.square()).clamp_min(LEAST_VARIANCE)
        return PENALTIES[self.kind](sizes / sizes.sum(), means, variances) * (counts > 1).all()
