"""From the accuracy budget to the strength of prices.

A list's *sacrifice* is the share of predicted DCG that it gives up against the plain order. Unlike the loss of
accuracy it is known at once, so calibration finds the sacrifice that a budget allows, and serving holds lists to it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.groups import SMALLEST_NAMED_GROUP, Grouping, fold

TEMPERATURE = 0.02
# Lists aim a little under the budget, so that a loss which wavers stays inside it.
AIM = 0.97
FEWEST_JUDGED = 200
# Calibration meets no list with a context, and their chances can be far flatter. So their correction starts this low.
CONTEXT_FACTOR = 0.2

# The most slots that cold items get, and the sacrifice below which they, and the noise, get less.
_EXPLORATION = 0.02
_FULL_AT = 0.03
_FIRST_STEPS = 50
_LEAST_STEP = 0.003
_LEAST_FACTOR, _MOST_FACTOR = 0.02, 4.0
_MOST_BETA = 6.0
_LEAST_EXCESS, _WAVERING = 0.001, 3.0


@dataclass(frozen=True)
class BudgetCurve:
    """Held-out figures at rising `sacrifices`, from 0. `betas` is (sacrifices, bands of history).

    `losses` are the budgets that they need: the largest of the sacrifice itself and the losses of NDCG and of hits
    weighted by attention, with a margin for their own error. `under_shown_hits` are over the plain order's.
    """

    sacrifices: Floats
    betas: Floats
    losses: Floats
    ndcg_kept: Floats
    hits_kept: Floats
    under_shown_hits: Floats
    exposure_gini: Floats
    gini: Floats
    coverage: Floats

    def sacrifice(self, accuracy_budget: float) -> float:
        return float(np.interp(accuracy_budget, self.losses, self.sacrifices))

    def beta(self, sacrifice: float, band: int) -> float:
        # Between two measurements, the sacrifice grows more like the square of β than like β.
        return float(np.interp(np.sqrt(sacrifice), np.sqrt(self.sacrifices), self.betas[:, band]))

    def figures(self, accuracy_budget: float) -> dict[str, float]:
        sacrifice = self.sacrifice(accuracy_budget)
        names = "ndcg_kept", "hits_kept", "under_shown_hits", "exposure_gini", "gini", "coverage"
        return {name: float(np.interp(sacrifice, self.sacrifices, getattr(self, name))) for name in names}


@dataclass(slots=True)
class Correction:
    """A factor on β that live lists move until they make their sacrifice, since calibration cannot foresee them."""

    factor: float = 1.0
    lists: float = 0.0

    def observe(self, unspent: float, weight: float, most: float) -> None:
        """`unspent` is the share of its sacrifice that a list did not make."""
        self.lists += weight
        step = weight * max(2 / (_FIRST_STEPS + self.lists), _LEAST_STEP)
        self.factor = min(max(self.factor * (1 + step * max(unspent, -10)), _LEAST_FACTOR), most)

    def discount(self, others: "Correction") -> float:
        """The factor on these lists' group prices. It is nearer to 1, the fewer `others` there are to take over."""
        own = (self.lists + 1) * (factor := min(max(self.factor, CONTEXT_FACTOR), 1.0))
        return (own + factor * others.lists) / (own + others.lists)


@dataclass(slots=True)
class Strength:
    """The prices, noise and exploration of one class of lists, before their correction."""

    sacrifice: float
    beta: float
    typical_level: float
    temperature: float
    exploration: float
    most_factor: float

    @classmethod
    def of(cls, sacrifice: float, beta: float, typical_level: float) -> Self:
        fullness, most = min(sacrifice / _FULL_AT, 1.0), min(_MOST_FACTOR, _MOST_BETA / max(beta, 1e-9))
        return cls(sacrifice, beta, typical_level, TEMPERATURE * fullness, _EXPLORATION * fullness, most)


def is_over_budget(loss: float, budget: float, lists: int) -> bool:
    """Whether so many lists' mean predicted loss is above the budget by more than it wavers."""
    return lists >= FEWEST_JUDGED and loss > budget + _LEAST_EXCESS + _WAVERING * loss / lists**0.5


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
