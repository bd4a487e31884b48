"""Consumer fairness, Eq. 4.2: the mean squared distance between two groups' mean NDCG@1 … NDCG@K.

Departure: a batch gives only the gradient. The groups' levels are those last measured on the whole sample's
held-out labels, since a batch's own are mostly noise, and training labels hide the gap.
"""

import numpy as np
import torch
from torch import Tensor

from multifr.data.arrays import Ints
from multifr.data.groups import SMALLEST_NAMED_GROUP
from multifr.measurement import metrics
from multifr.models.batch import Minibatch
from multifr.models.objectives.base import Objective
from multifr.models.problem import Problem, Rankings


def judged_groups(codes: Ints) -> Ints:
    """The groups with enough users in the sample to have a level."""
    return np.flatnonzero(np.bincount(codes[codes >= 0]) >= SMALLEST_NAMED_GROUP)


class ConsumerFairness(Objective):
    def __init__(self, attribute: str, problem: Problem) -> None:
        super().__init__("consumer", attribute)
        codes, self._runtime = problem.codes(problem.consumer_groups[attribute]), problem.runtime
        members = codes == judged_groups(codes)[:, None]
        self._averaging = members / members.sum(axis=1, keepdims=True)
        self._weights = self._runtime.tensor(self._averaging.T, torch.float32)

    def loss(self, batch: Minibatch) -> Tensor:
        estimate = batch.total(self._weights[batch.rows].T @ batch.ndcg_curves) * len(batch.sample) / len(batch.drawn)
        return 2 * (self._levels + estimate - estimate.detach()).var(0).sum()

    def measure(self, rankings: Rankings, batch: Minibatch) -> float:
        levels = self._averaging @ rankings.ndcg_curves
        self._levels = self._runtime.tensor(levels, torch.float32)
        return metrics.consumer_disparity(levels)


class ServedConsumerFairness(ConsumerFairness):
    """A narrower gap counts only where the worst-served group has lost nothing since the first measurement."""

    _start: tuple[int, float, float] | None = None

    def measure(self, rankings: Rankings, batch: Minibatch) -> float:
        disparity, levels = super().measure(rankings, batch), self._averaging @ rankings.ndcg_curves[:, -1]
        if self._start is None:
            self._start = int(levels.argmin()), levels.min(), disparity
        worst, level, first = self._start
        return disparity if levels[worst] >= level else max(disparity, first)
