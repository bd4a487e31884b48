"""The Pareto set, and least misery (Eq. 3.6) within the budget."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from multifr.data.arrays import Floats, Mask
from multifr.recipe import Recipe
from multifr.trainer.pipeline.multi_fr import TRAINING_SHARE_OF_BUDGET, Checkpoint, least_ndcg


@dataclass(frozen=True)
class ParetoSelection:
    checkpoints: Sequence[Checkpoint]
    non_dominated: Mask
    within_budget: Mask
    index: int

    @property
    def backbone(self) -> Checkpoint:
        return self.checkpoints[0]

    @property
    def chosen(self) -> Checkpoint:
        return self.checkpoints[self.index]

    @property
    def ndcg_lost(self) -> float:
        return 1 - self.chosen.ndcg / self.backbone.ndcg if self.backbone.ndcg > 0 else 0.0


def non_dominated(values: Floats) -> Mask:
    """Of (solutions, objectives): those that no other matches in every objective and beats in one."""
    no_worse = (values[:, None] <= values[None]).all(axis=2)
    return np.count_nonzero(no_worse & ~no_worse.T, axis=0) == 0


def least_misery(values: Floats, eligible: Mask, least_range: float = 0.0, least_accuracy: float = 0.0) -> int:
    """The eligible row whose worst objective is best, each scaled to [0, 1]; ties go to the next worst.

    A fairness objective's range counts as `least_range` of its worst value at least, and that of accuracy as
    `least_accuracy`, or mere noise could decide.
    """
    least_ranges = np.append(least_accuracy, least_range * values[:, 1:].max(axis=0)) + 1e-12
    scaled = (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), least_ranges)
    rows = np.flatnonzero(eligible)
    return int(rows[np.lexsort(np.sort(scaled[rows], axis=1).T)[0]])


def select(
    checkpoints: Sequence[Checkpoint], recipe: Recipe, share: float = TRAINING_SHARE_OF_BUDGET, least_range: float = 0.0
) -> ParetoSelection:
    """The first checkpoint is the backbone. It always anchors the scales, and is chosen where no other qualifies."""
    values = np.array([list(checkpoint.values.values()) for checkpoint in checkpoints])
    pareto = non_dominated(values)
    within_budget = np.array([each.ndcg >= least_ndcg(recipe, checkpoints[0], share) for each in checkpoints])
    eligible = pareto & within_budget
    eligible[0] = not eligible[1:].any()
    rivals = np.union1d(np.flatnonzero(eligible), [0])
    allowed = share * recipe.accuracy_budget * checkpoints[0].ndcg if least_range else 0.0
    chosen = rivals[least_misery(values[rivals], eligible[rivals], least_range, allowed)]
    return ParetoSelection(checkpoints, pareto, within_budget, int(chosen))
