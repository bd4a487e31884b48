"""Producer fairness, Eq. 4.4: the squared distance of the groups' shares of exposure from their targets."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from multifr.data.arrays import Floats
from multifr.data.groups import Grouping, fold
from multifr.errors import InvalidInput
from multifr.measurement import metrics
from multifr.models.batch import Minibatch
from multifr.models.groups import ItemGroups
from multifr.models.objectives.base import Objective
from multifr.models.problem import Problem, Rankings


class ProducerFairness(Objective):
    def __init__(self, attribute: str, problem: Problem) -> None:
        super().__init__("producer", attribute)
        self._grouping = problem.producer_groups[attribute]
        self._groups = ItemGroups.upload(self._grouping, problem.runtime)
        self.target = _target(attribute, problem)
        self._target = problem.runtime.tensor(self.target, torch.float32)

    def loss(self, batch: Minibatch) -> Tensor:
        exposure = batch.total(self._groups.totals(batch.candidates, batch.exposure))
        return (exposure / exposure.sum().clamp_min(1e-6) - self._target).square().sum()

    def measure(self, rankings: Rankings, batch: Minibatch) -> float:
        exposure = metrics.item_exposure(rankings.items[:, : metrics.CUTOFF], len(self._grouping.codes))
        shares = np.nan_to_num(metrics.group_shares(exposure, self._grouping))
        return metrics.producer_disparity(shares, self.target)


def _target(attribute: str, problem: Problem) -> Floats:
    settings, grouping = problem.recipe.multi_fr, problem.producer_groups[attribute]
    wanted = {fold(name): target for name, target in settings.producer_targets.items()}
    target = wanted.get(fold(attribute), "flat" if settings.rule == "thesis" else "catalogue")
    by_size = metrics.group_shares(problem.catalogue, grouping)
    if isinstance(target, dict):
        return _given(attribute, target, grouping, by_size)
    if target == "flat":
        return (by_size > 0) / np.count_nonzero(by_size)
    return metrics.group_shares(problem.positives * problem.catalogue, grouping) if target == "merit" else by_size


def _given(attribute: str, shares: Mapping[str, float], grouping: Grouping, by_size: Floats) -> Floats:
    target, others = np.zeros(len(by_size)), by_size.copy()
    for label, share in shares.items():
        if (group := grouping.find(label)) is None:
            raise InvalidInput(f"producer_targets: {attribute!r} has no group {label!r}. Check its spelling.")
        target[group], others[group] = share, 0
    rest = 1 - target.sum()
    if rest < -1e-6 or (rest > 1e-6 and not others.any()):
        raise InvalidInput(f"producer_targets: the shares of {attribute!r} add up to {1 - rest:g}. Make that 1.")
    return target + rest * others / (others.sum() or 1)


def producer_objectives(problem: Problem) -> list[Objective]:
    balanced = {fold(attribute) for attribute in problem.producer_groups}
    for attribute in problem.recipe.multi_fr.producer_targets:
        if fold(attribute) not in balanced:
            raise InvalidInput(f"producer_targets: {attribute!r} is not being balanced. Name it in producer_groups.")
    return [ProducerFairness(attribute, problem) for attribute in problem.producer_groups]
