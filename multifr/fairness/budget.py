"""From the accuracy budget to the strength of prices.

A list's *sacrifice* is the share of predicted gain that it gives up against the plain order. Unlike the loss of
accuracy it is known at once, so calibration finds the sacrifice that a budget allows, and serving holds lists to it.
"""

from dataclasses import dataclass

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.groups import SMALLEST_NAMED_GROUP, Grouping, fold

TEMPERATURE = 0.02

# The most slots that cold items get, and the sacrifice below which they, and the noise, get less.
_EXPLORATION = 0.02
_FULL_AT = 0.03
_FIRST_STEPS = 40
_LEAST_STEP = 0.001
_MOST_BOOST = 4.0


@dataclass(frozen=True)
class BudgetCurve:
    """Held-out figures at rising `sacrifices`, from 0. `betas` is (sacrifices, bands of history).

    `losses` are the budgets that they need: the larger of the losses of NDCG and of hits weighted by attention, with
    a margin for their own error.
    """

    sacrifices: Floats
    betas: Floats
    losses: Floats
    ndcg_kept: Floats
    hits_kept: Floats
    exposure_gini: Floats
    gini: Floats
    coverage: Floats

    def sacrifice(self, accuracy_budget: float) -> float:
        return float(np.interp(accuracy_budget, self.losses, self.sacrifices))

    def beta(self, sacrifice: float, band: int) -> float:
        # Between two measurements, the sacrifice grows more like the square of β than like β.
        return float(np.interp(np.sqrt(sacrifice), np.sqrt(self.sacrifices), self.betas[:, band]))

    def figures(self, accuracy_budget: float) -> dict[str, float]:
        sacrifice, names = (
            self.sacrifice(accuracy_budget),
            ("ndcg_kept", "hits_kept", "exposure_gini", "gini", "coverage"),
        )
        return {name: float(np.interp(sacrifice, self.sacrifices, getattr(self, name))) for name in names}


class Strength:
    """The prices, noise and exploration of one class of lists, whose β is corrected until they make their `sacrifice`.

    Calibration cannot foresee what live traffic is like, nor simulate a large catalogue until it settles. With targets
    β is never lowered, since their cost comes on top of the budget.
    """

    __slots__ = ("_least", "_lists", "_start", "beta", "exploration", "sacrifice", "temperature", "typical_level")

    def __init__(self, sacrifice: float, beta: float, typical_level: float, steered: bool) -> None:
        self.sacrifice, self.beta, self.typical_level = sacrifice, beta, typical_level
        self.temperature = TEMPERATURE * min(sacrifice / _FULL_AT, 1.0)
        self.exploration = _EXPLORATION * min(sacrifice / _FULL_AT, 1.0)
        self._start, self._least = beta, beta if steered else beta / _MOST_BOOST
        self._lists = 0.0

    def resumes(self, other: "Strength") -> bool:
        """Whether the two began alike, so that what one has learned holds for the other."""
        return (self.sacrifice, self._start, self._least) == (other.sacrifice, other._start, other._least)

    def observe(self, gain_kept: float, weight: float) -> None:
        if self.sacrifice > 0:
            self._lists += weight
            step = weight * max(1 / (_FIRST_STEPS + self._lists), _LEAST_STEP)
            unspent = max(1 - (1 - gain_kept) / self.sacrifice, -20)
            self.beta = min(max(self.beta * (1 + step * unspent), self._least), self._start * _MOST_BOOST)


def shared_burdens(loss: float, users: Ints, ndcg: Floats, hits: Floats, groups: Grouping) -> dict[str | None, float]:
    """Each group's loss over the common one, by folded label, if the best served pay first, down to a common level.

    `ndcg` and `hits` are the plain order's for `users`, and neither loses more than `loss` in all. Groups too small to
    judge are left out, and gaps that are no more than noise shift nothing.
    """
    codes = np.append(groups.codes, -1)[np.minimum(users, len(groups.codes))]
    sizes = np.bincount(codes[codes >= 0], minlength=len(groups.labels))
    judged = np.flatnonzero(sizes >= SMALLEST_NAMED_GROUP)
    if len(judged) < 2 or not ndcg.any() or loss <= 0:
        return {}
    sizes = sizes[judged]
    ndcg_sums, hit_sums = (np.bincount(codes + 1, each, len(groups.labels) + 1)[judged + 1] for each in (ndcg, hits))
    burdens = _levelled(_shrunk(ndcg_sums / sizes, ndcg.var() / sizes, sizes), sizes, loss) / loss
    burdens /= max(1.0, *(burdens @ sums / max(sums.sum(), 1e-12) for sums in (ndcg_sums, hit_sums)))
    return {fold(groups.labels[group]): burden for group, burden in zip(judged, burdens.tolist(), strict=True)}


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
