"""The Pareto set, and least misery (Eq. 3.6) within the budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from multifr.data.arrays import Floats, Mask
from multifr.recipe import Recipe


@dataclass(frozen=True)
class Checkpoint:
    """`values` are held-out, lower is better, by objective.

    `alpha` is the mean over the steps since the previous checkpoint, and empty for a point between two checkpoints.
    """

    round: int
    step: int
    floor: float | None
    parameters: Tensor
    values: dict[str, float]
    alpha: dict[str, float] = field(default_factory=dict)

    @property
    def ndcg(self) -> float:
        return 1 - self.values["accuracy"]


@dataclass(frozen=True)
class ParetoSelection:
    checkpoints: Sequence[Checkpoint]
    non_dominated: Mask
    within_budget: Mask
    index: int

    @property
    def start(self) -> Checkpoint:
        return self.checkpoints[0]

    @property
    def chosen(self) -> Checkpoint:
        return self.checkpoints[self.index]

    @property
    def ndcg_lost(self) -> float:
        return 1 - self.chosen.ndcg / self.start.ndcg if self.start.ndcg > 0 else 0.0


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


def least_ndcg(recipe: Recipe, start: Checkpoint, share: float) -> float:
    """What training's `share` of the accuracy budget allows."""
    return 0.0 if recipe.multi_fr.rule == "thesis" else (1 - share * recipe.accuracy_budget) * start.ndcg


def select(checkpoints: Sequence[Checkpoint], recipe: Recipe, share: float, least_range: float = 0) -> ParetoSelection:
    """The first checkpoint is the start. It always anchors the scales, and is chosen where no other qualifies."""
    values = np.array([list(checkpoint.values.values()) for checkpoint in checkpoints])
    pareto = non_dominated(values)
    within_budget = np.array([each.ndcg >= least_ndcg(recipe, checkpoints[0], share) for each in checkpoints])
    eligible = pareto & within_budget
    eligible[0] = not eligible[1:].any()
    rivals = np.union1d(np.flatnonzero(eligible), [0])
    allowed = share * recipe.accuracy_budget * checkpoints[0].ndcg if least_range else 0.0
    chosen = rivals[least_misery(values[rivals], eligible[rivals], least_range, allowed)]
    index = len(checkpoints) - 1 if recipe.multi_fr.rule == "last" else int(chosen)
    return ParetoSelection(checkpoints, pareto, within_budget, index)
