"""Fair lists as Multi-FR sees them: the sampler's distribution under settled prices, and the tilt that it adds.

The parameters are an offset to the price of each item group, and a factor on each band's burden. They are few
whatever the size of the data, act on fair lists only, and read no user's attributes.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from multifr.data.arrays import Floats
from multifr.data.catalogue import Catalogue
from multifr.fairness.budget import TEMPERATURE
from multifr.fairness.equilibrium import Passes, PriceSimulation, chances_of, uncalibrated_model
from multifr.fairness.kernel import FIT
from multifr.fairness.lists import padded
from multifr.fairness.model import BANDS, Tilt
from multifr.fairness.moments import Recorder
from multifr.fairness.simulation import spread
from multifr.measurement import metrics
from multifr.measurement.metrics import CUTOFF
from multifr.models.batch import CANDIDATES, Minibatch, TrainingSample
from multifr.models.groups import ItemGroups
from multifr.models.problem import Problem, Rankings
from multifr.models.smooth import smooth_ndcg_curves

# What a unit of a parameter adds to a price, which lies between 0 and 1, and to the log of a burden.
OFFSET_STEP = 0.3
BURDEN_STEP = 0.25
# A list's sacrifice grows with about this power of β.
ELASTICITY = 1.8
# The unit of log weights in smooth ranks. With a larger one, the gradient of accuracy asks only for sharper scores.
SPREAD = 0.2
# About what calibration will find, as a multiple of the budget.
_SACRIFICE = 0.9
_LISTS = 4000
_RESETTLING = (1500,)
# The Gini of exposure falls with about this power of the loss.
_RETURN = 0.6


class PriceSample(TrainingSample):
    """The held-out moments on the device, with their fit items. Its `problem` has a row for each.

    It starts from prices alone. Every checkpoint makes the same sacrifice, so prices pay for the tilt.
    """

    budget_share, least_range = 0.07, 0.15

    def __init__(self, problem: Problem, held_out: Recorder, catalogue: Catalogue) -> None:
        model, runtime = uncalibrated_model(held_out, held_out, problem.recipe.accuracy_budget), problem.runtime
        moments, self._sacrifice = model.held_out.moments, min(_SACRIFICE * model.accuracy_budget, 0.5)
        super().__init__(replace(problem, users=moments.users, held_out=moments.relevance(len(catalogue.available))))
        self._simulation = simulation = PriceSimulation(model, moments, catalogue, problem.recipe.seed)
        self._plain = Rankings.of(padded(simulation.plain, CUTOFF), self.problem.held_out)
        self._plain_chances, self._plain_gini = chances_of(simulation.plain), self._gini([simulation.plain])
        self._point = self._start = simulation.settle(self._sacrifice, simulation.start)
        self._burdens = model.tilt.burdens
        self._alone: tuple[float, float] | None = None
        width = max(len(query.scored.keys) for query in simulation.queries)
        keys, chances = np.zeros((len(self), width), np.int64), np.full((len(self), width), -1, np.float32)
        for row, (own_keys, own_chances) in enumerate(query.scored for query in simulation.queries):
            keys[row, : len(own_keys)], chances[row, : len(own_keys)] = own_keys, own_chances
        last = np.array([ranked.scores[-1] if len(ranked.scores) else 0 for ranked in simulation.plain], np.float32)
        chances[chances < FIT * last[:, None]] = -1
        self._keys, self._chances = runtime.tensor(keys), runtime.tensor(chances)
        self.levels, self.bands = runtime.tensor(simulation.own_levels, torch.float32), runtime.tensor(simulation.bands)
        self._band_shares = runtime.tensor(np.bincount(simulation.bands, minlength=BANDS) / len(self), torch.float32)
        self._groups = problem.shifted_groups(problem.train.liked)
        self._sizes = [*(groups.n_groups for groups in self._groups), BANDS]
        self.size = sum(self._sizes)

    def batch(self, parameters: Tensor, drawn: Tensor) -> "PriceBatch":
        return PriceBatch(self, parameters, drawn)

    def judge(self, parameters: Tensor) -> Rankings:
        """The service's own sampler serves the moments until prices have settled again."""
        simulation = self._simulation
        # The same order of arrival each time, so that checkpoints differ by less noise.
        simulation.rng = np.random.default_rng(self.problem.recipe.seed)
        simulation.model = replace(simulation.model, tilt=self.tilt(parameters))
        settled = simulation.settle(self._sacrifice, self._point if parameters.any() else self._start, _RESETTLING)
        self._point, passes = simulation.serve(self._sacrifice, settled, _LISTS)
        self._refresh(parameters)
        return self._rankings(passes)

    def _refresh(self, parameters: Tensor) -> None:
        """Takes the settled prices, and each moment's best candidates at them."""
        runtime = self.problem.runtime
        self.prices, weights = (runtime.tensor(each, torch.float32) for each in self._simulation.prices(self._point))
        self.weights = weights / self.strengths(parameters)[self.bands]
        lifts = weights[:, None] * (self.prices + self.offsets(parameters))[self._keys]
        values = (_log(self._chances) + lifts).masked_fill(self._chances < 0, -torch.inf)
        places = values.topk(min(CANDIDATES, values.shape[1])).indices
        self.candidates, chances = self._keys.gather(1, places), self._chances.gather(1, places)
        self.real, self.chances = chances >= 0, chances.clamp_min(0)

    def _rankings(self, passes: Passes) -> Rankings:
        """Which slots were hits is mostly noise, so the curves are the plain lists' times the share that chances keep.

        The NDCG is what the lists would keep if they spent enough to reach the Gini of exposure of prices alone.
        """
        chances, plain = np.mean([chances_of(lists) for lists in passes], axis=0), self._plain_chances
        discounts, attention = metrics.discounts(CUTOFF), metrics.exposure_weights(CUTOFF)
        kept = np.cumsum(chances * discounts, 1) / np.cumsum(plain * discounts + 1e-12, 1)
        loss = max(1 - min(kept[:, -1].mean(), (chances @ attention).sum() / (plain @ attention + 1e-12).sum()), 0.0)
        gain = max(self._plain_gini - self._gini(passes), 1e-6)
        self._alone = alone = self._alone or (loss, gain)
        # The loss that chances predict is scaled to the budget, which calibration will make prices alone spend.
        needed = loss / max(alone[0], 1e-9) * (alone[1] / gain) ** (1 / _RETURN)
        ndcg = max(self._plain.ndcg, 1e-6) * max(1 - needed * self.problem.recipe.accuracy_budget, 0.0)
        lists = np.vstack([padded(each, CUTOFF) for each in passes])
        return Rankings(lists, self._plain.ndcg_curves * kept, float(ndcg))

    def _gini(self, passes: Passes) -> float:
        spreads = [spread(padded(each, CUTOFF), self._simulation.catalogue.available) for each in passes]
        return float(np.nan_to_num(np.mean([each["exposure_gini"] for each in spreads])))

    def offsets(self, parameters: Tensor, groups: list[ItemGroups] | None = None) -> Tensor:
        """By item key."""
        parts = zip(groups or self._groups, parameters.split(self._sizes), strict=False)
        return OFFSET_STEP * torch.stack([(part[each.groups] * each.weights).sum(1) for each, part in parts]).sum(0)

    def strengths(self, parameters: Tensor) -> Tensor:
        """By band, the factor on β."""
        return (self._log_burdens(parameters) / ELASTICITY).exp()

    def tilt(self, parameters: Tensor, liked: csr_array | None = None) -> Tilt:
        """For the moments' own model, or for its refit on `liked`, in which items may have changed their popularity."""
        offsets = self.offsets(parameters, None if liked is None else self.problem.shifted_groups(liked)).cpu().numpy()
        burdens: Floats = self._burdens * self._log_burdens(parameters).exp().cpu().numpy()
        return Tilt(offsets, burdens)

    def _log_burdens(self, parameters: Tensor) -> Tensor:
        """A band can be spared, but none gives up more than the budget allows."""
        logs = BURDEN_STEP * parameters[-BANDS:]
        logs = logs - logs @ self._band_shares
        return logs.clamp_max(0)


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
