"""From the accuracy budget to the strength of prices and noise."""

from dataclasses import dataclass, field, replace

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.groups import SMALLEST_NAMED_GROUP, Grouping, fold

TEMPERATURE = 0.05

_BOOST_STEP = 0.001
_MAX_BOOST = 4.0


@dataclass(frozen=True)
class Strength:
    """β and T, with another β for each consumer group (by folded label) where the burden is shared.

    `predicted_loss` is the share of utility that lists gave up at this β in calibration.
    """

    beta: float
    temperature: float = TEMPERATURE
    group_betas: dict[str | None, float] = field(default_factory=dict)
    predicted_loss: float = 0.0


@dataclass(frozen=True)
class BudgetCurve:
    """Held-out figures at rising `betas`. `losses` are shares of top-k's NDCG, with a margin for their own error."""

    betas: Floats
    losses: Floats
    predicted_losses: Floats
    ndcg: Floats
    gini: Floats
    coverage: Floats
    top_k_ndcg: float
    training_loss: float

    def beta(self, accuracy_budget: float) -> float:
        return self._beta_at(self._left(accuracy_budget))

    def strength(self, accuracy_budget: float) -> Strength:
        predicted_loss = float(np.interp(self._left(accuracy_budget), self.losses, self.predicted_losses))
        return Strength(self.beta(accuracy_budget), TEMPERATURE if accuracy_budget > 0 else 0.0, {}, predicted_loss)

    def figures(self, accuracy_budget: float) -> dict[str, float]:
        strength = self.strength(accuracy_budget)
        curves = {"ndcg": self.ndcg, "gini": self.gini, "coverage": self.coverage}
        measured = {name: float(np.interp(strength.beta, self.betas, curve)) for name, curve in curves.items()}
        return {"beta": strength.beta, "temperature": strength.temperature, "top_k_ndcg": self.top_k_ndcg, **measured}

    def shared(self, accuracy_budget: float, users: Ints, top_k_ndcg: Floats, groups: Grouping) -> Strength:
        """Spend the same budget, but on the best-served groups first, down to a common level.

        Groups too small to judge keep the ordinary β, and so do all where the gaps are no more than noise.
        """
        even = self.strength(accuracy_budget)
        codes = np.append(groups.codes, -1)[np.minimum(users, len(groups.codes))]
        sizes = np.bincount(codes[codes >= 0], minlength=len(groups.labels))
        judged = np.flatnonzero(sizes >= SMALLEST_NAMED_GROUP)
        if len(judged) < 2 or self.top_k_ndcg <= 0:
            return even
        sizes = sizes[judged]
        means = np.bincount(codes[codes >= 0], top_k_ndcg[codes >= 0], len(groups.labels))[judged] / sizes
        quality = _shrunk(means, top_k_ndcg.var() / sizes, sizes)
        losses = _levelled(quality, sizes, self._left(accuracy_budget))
        betas: dict[str | None, float] = {
            fold(groups.labels[group]): self._beta_at(loss) for group, loss in zip(judged, losses, strict=True)
        }
        return replace(even, group_betas=betas)

    def _left(self, accuracy_budget: float) -> float:
        # A gain in training is not spent: it was measured on the data that chose the checkpoint.
        return max(1 - (1 - accuracy_budget) / (1 - min(max(self.training_loss, 0.0), 0.99)), 0.0)

    def _beta_at(self, loss: float) -> float:
        # Between two measurements, the loss grows more like the square of β than like β.
        return float(np.interp(np.sqrt(loss), np.sqrt(self.losses), self.betas))


def _shrunk(means: Floats, noise: Floats, sizes: Ints) -> Floats:
    """Group means, drawn towards the overall mean as far as their differences could be noise."""
    overall = np.average(means, weights=sizes)
    real = max(float(means.var(ddof=1) - noise.mean()), 0.0)
    return np.maximum(overall + (means - overall) * real / np.maximum(real + noise, 1e-12), 1e-9)


def _levelled(quality: Floats, sizes: Ints, loss: float) -> Floats:
    """Each group's share of its quality lost, when all above some level are cut to it and `loss` is lost in all."""
    levels = np.append(0.0, np.sort(quality))
    kept = np.minimum(quality, levels[:, None]) @ sizes
    return np.maximum(1 - np.interp((1 - loss) * kept[-1], kept, levels) / quality, 0.0)


class Boost:
    """Corrects β until lists give up as much predicted utility as calibration allowed.

    A large catalogue takes far more lists to settle than calibration can simulate. Once the near-best items have all
    had their turn, the calibrated β reaches nothing new, and the budget would go unspent. With targets, β is
    never lowered: their cost comes on top of the budget.
    """

    def __init__(self, strength: Strength, steered: bool, previous: "Boost | None") -> None:
        self._allowed = strength.predicted_loss
        self._least = 1.0 if steered else 1 / _MAX_BOOST
        self.factor: float = previous.factor if previous and previous._allowed == self._allowed else 1.0

    def observe(self, utility_kept: float, weight: float) -> None:
        if self._allowed > 0:
            unspent = max(1 - (1 - utility_kept) / self._allowed, -20)
            self.factor = min(max(self.factor * (1 + _BOOST_STEP * weight * unspent), self._least), _MAX_BOOST)
