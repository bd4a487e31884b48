"""Fair lists as Multi-FR sees them: the sampler's distribution under settled prices, and the tilt that it adds.

The parameters are an offset to the price of each item group, and a factor on each band's burden. They are few
whatever the size of the data, act on fair lists only, and read no user's attributes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from multifr.data.arrays import Floats
from multifr.fairness.budget import TEMPERATURE
from multifr.fairness.equilibrium import Equilibrium, PriceSimulation
from multifr.fairness.kernel import FIT
from multifr.fairness.model import BANDS, Tilt
from multifr.measurement import metrics
from multifr.models.batch import CANDIDATES, Minibatch, TrainingSample
from multifr.models.groups import ItemGroups
from multifr.models.problem import Problem
from multifr.models.smooth import smooth_ndcg_curves

# What a unit of a parameter adds to a price, which lies between 0 and 1, and to the log of a burden.
OFFSET_STEP = 0.3
BURDEN_STEP = 0.25
# A list's sacrifice grows with about this power of β.
ELASTICITY = 1.8
# The unit of log weights in smooth ranks. With a larger one, the gradient of accuracy asks only for sharper scores.
SPREAD = 0.2


class PriceSample(TrainingSample):
    """The market's moments on the device, with their fit items. `problem` has a row for each."""

    def __init__(self, problem: Problem, market: PriceSimulation) -> None:
        super().__init__(problem)
        self._market, self._burdens, runtime = market, market.model.tilt.burdens, problem.runtime
        width = max(len(request.scored.keys) for request in market.queries)
        keys, chances = np.zeros((len(self), width), np.int64), np.full((len(self), width), -1, np.float32)
        for row, (own_keys, own_chances) in enumerate(request.scored for request in market.queries):
            keys[row, : len(own_keys)], chances[row, : len(own_keys)] = own_keys, own_chances
        last = np.array([ranked.scores[-1] if len(ranked.scores) else 0 for ranked in market.plain], np.float32)
        chances[chances < FIT * last[:, None]] = -1
        self._keys, self._chances = runtime.tensor(keys), runtime.tensor(chances)
        self.levels, self.bands = runtime.tensor(market.own_levels, torch.float32), runtime.tensor(market.bands)
        self._band_shares = runtime.tensor(np.bincount(market.bands, minlength=BANDS) / len(self), torch.float32)
        self._groups = self._upload(problem.train.liked)
        self._sizes = [*(groups.n_groups for groups in self._groups), BANDS]
        self.size = sum(self._sizes)

    def batch(self, parameters: Tensor, drawn: Tensor) -> "PriceBatch":
        return PriceBatch(self, parameters, drawn)

    def refresh(self, parameters: Tensor, point: Equilibrium) -> None:
        """Take the prices that have settled under these parameters, and each moment's best candidates at them."""
        runtime = self.problem.runtime
        self.prices, weights = (runtime.tensor(each, torch.float32) for each in self._market.prices(point))
        self.weights = weights / self.strengths(parameters)[self.bands]
        lifts = weights[:, None] * (self.prices + self.offsets(parameters))[self._keys]
        values = (_log(self._chances) + lifts).masked_fill(self._chances < 0, -torch.inf)
        places = values.topk(min(CANDIDATES, values.shape[1])).indices
        self.candidates, chances = self._keys.gather(1, places), self._chances.gather(1, places)
        self.real, self.chances = chances >= 0, chances.clamp_min(0)

    def offsets(self, parameters: Tensor, groups: list[ItemGroups] | None = None) -> Tensor:
        """By item key."""
        parts = zip(groups or self._groups, parameters.split(self._sizes), strict=False)
        return OFFSET_STEP * torch.stack([(part[each.groups] * each.weights).sum(1) for each, part in parts]).sum(0)

    def strengths(self, parameters: Tensor) -> Tensor:
        """By band, the factor on β."""
        return (self._log_burdens(parameters) / ELASTICITY).exp()

    def tilt(self, parameters: Tensor, liked: csr_array | None = None) -> Tilt:
        """For the moments' own model, or for its refit on `liked`, in which items may have changed their popularity."""
        offsets = self.offsets(parameters, None if liked is None else self._upload(liked)).cpu().numpy()
        burdens: Floats = self._burdens * self._log_burdens(parameters).exp().cpu().numpy()
        return Tilt(offsets, burdens)

    def _log_burdens(self, parameters: Tensor) -> Tensor:
        """A band can be spared, but none gives up more than the budget allows."""
        logs = BURDEN_STEP * parameters[-BANDS:]
        logs = logs - logs @ self._band_shares
        return logs.clamp_max(0)

    def _upload(self, liked: csr_array) -> list[ItemGroups]:
        return [ItemGroups.upload(each, self.problem.runtime) for each in self.problem.shifted_groups(liked).values()]


@dataclass(frozen=True)
class PriceBatch(Minibatch):
    sample: PriceSample
    noise = TEMPERATURE / SPREAD

    @cached_property
    def scaled_scores(self) -> Tensor:
        sample = self.sample
        weights = sample.weights[self.rows] * sample.strengths(self.parameters)[sample.bands[self.rows]]
        prices = (sample.prices + sample.offsets(self.parameters))[self.candidates]
        return (_log(self._worths) + weights[:, None] * prices) / SPREAD

    @cached_property
    def ndcg_curves(self) -> Tensor:
        return smooth_ndcg_curves(self.ranks, self.sample.chances[self.rows], self.sample.ideal_dcg[self.rows])

    @cached_property
    def welfare(self) -> Tensor:
        """What prices alone maximise, summed over the lists: hits, each weighed by its item's own price."""
        values = self._worths * (self.sample.weights[self.rows, None] * self.sample.prices[self.candidates]).exp()
        return self.total((metrics.PATIENCE ** (self.ranks - 1) * values * self.real).sum())

    @cached_property
    def _worths(self) -> Tensor:
        return self.sample.chances[self.rows] / self.sample.levels[self.rows, None]


def _log(chances: Tensor) -> Tensor:
    return chances.clamp_min(1e-12).log()
