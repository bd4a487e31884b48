"""Multi-FR on what is served: each checkpoint's fair lists are drawn by the service's own sampler, and judged."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from multifr.data.arrays import Floats
from multifr.data.catalogue import Catalogue
from multifr.fairness.equilibrium import Passes, PriceSimulation, chances_of, uncalibrated_model
from multifr.fairness.lists import padded
from multifr.fairness.model import Tilt
from multifr.fairness.moments import Recorder
from multifr.fairness.simulation import spread
from multifr.measurement import metrics
from multifr.measurement.metrics import CUTOFF
from multifr.models.objectives.accuracy import ServedAccuracy
from multifr.models.objectives.consumer import ServedConsumerFairness, judged_groups
from multifr.models.objectives.producer import producer_objectives
from multifr.models.problem import Problem, Rankings
from multifr.models.served import PriceSample
from multifr.recipe import Recipe
from multifr.trainer.pipeline.multi_fr import Checkpoint, Rounds
from multifr.trainer.pipeline.selection import ParetoSelection, select

# About what calibration will find, as a multiple of the budget.
_SACRIFICE = 0.9
_LISTS = 4000
_RESETTLING = (1500,)
# The Gini of exposure falls with about this power of the loss.
_RETURN = 0.6
_LEAST_RANGE = 0.15


def trains_served_lists(recipe: Recipe) -> bool:
    """The other forms, and the objectives on single scores, move the backbone's vectors."""
    return recipe.multi_fr.trains == "groups" and recipe.multi_fr.rule == "guarded" and not recipe.extra_objectives


def train_tilt(
    problem: Problem, held_out: Recorder, catalogue: Catalogue, liked: csr_array
) -> tuple[ParetoSelection, Tilt]:
    """The checkpoints, and the chosen one's tilt for a model that is fitted on `liked`."""
    rounds = ServedMultiFr(problem, held_out, catalogue)
    selection = select(rounds.run(), problem.recipe, rounds.budget_share, _LEAST_RANGE)
    return selection, rounds.tilt(selection.chosen, liked)


@dataclass(frozen=True)
class _ServedOutcome(Rankings):
    """Which slots were hits is mostly noise, so NDCG is the plain lists' times the share that chances say is kept."""

    curves: Floats
    equivalent_ndcg: float

    @property
    def ndcg_curves(self) -> Floats:
        return self.curves

    @property
    def ndcg(self) -> float:
        return self.equivalent_ndcg


class ServedMultiFr(Rounds):
    """It starts from prices alone. Every checkpoint makes the same sacrifice, so prices pay for the tilt.

    A checkpoint's NDCG is what it would keep if it spent enough to reach the Gini of exposure of prices alone.
    """

    budget_share = 0.07

    def __init__(self, problem: Problem, held_out: Recorder, catalogue: Catalogue) -> None:
        model = uncalibrated_model(held_out, held_out, problem.recipe.accuracy_budget)
        moments, self._sacrifice = model.held_out.moments, min(_SACRIFICE * model.accuracy_budget, 0.5)
        self._market = market = PriceSimulation(model, moments, catalogue, problem.recipe.seed)
        relevant = moments.relevance(len(catalogue.available))
        problem = replace(problem, users=moments.users, held_out=relevant)
        groupings = problem.consumer_groups.items()
        consumers = [name for name, each in groupings if len(judged_groups(problem.codes(each))) > 1]
        fairness = [*(ServedConsumerFairness(name, problem) for name in consumers), *producer_objectives(problem)]
        super().__init__(problem, [ServedAccuracy(), *fairness])
        self._moments = PriceSample(problem, market)
        self._plain = Rankings(padded(market.plain, CUTOFF), relevant)
        self._plain_chances, self._plain_gini = chances_of(market.plain), self._gini([market.plain])
        self._point = self._start = market.settle(self._sacrifice, market.start)
        self._alone: tuple[float, float] | None = None

    def run(self) -> list[Checkpoint]:
        """Prices alone, and then every round's checkpoints."""
        return self._run(self._moments)

    def tilt(self, checkpoint: Checkpoint, liked: csr_array) -> Tilt:
        return self._moments.tilt(checkpoint.parameters, liked)

    def _restart(self, parameters: Tensor) -> dict[str, float]:
        self._point = self._start
        return self._judge(parameters)

    def _judge(self, parameters: Tensor) -> dict[str, float]:
        market = self._market
        # The same order of arrival each time, so that checkpoints differ by less noise.
        market.rng = np.random.default_rng(self._problem.recipe.seed)
        market.model = replace(market.model, tilt=self._moments.tilt(parameters))
        settled = market.settle(self._sacrifice, self._point, _RESETTLING)
        self._point, passes = market.serve(self._sacrifice, settled, _LISTS)
        self._moments.refresh(parameters, self._point)
        return self._measure(parameters, self._outcome(passes))

    def _outcome(self, passes: Passes) -> Rankings:
        chances, plain = np.mean([chances_of(lists) for lists in passes], axis=0), self._plain_chances
        kept = np.cumsum(chances * metrics.discounts(CUTOFF), 1) / np.cumsum(
            plain * metrics.discounts(CUTOFF) + 1e-12, 1
        )
        hits_kept = (chances @ metrics.exposure_weights(CUTOFF)).sum() / (
            plain @ metrics.exposure_weights(CUTOFF) + 1e-12
        ).sum()
        loss = max(1 - min(kept[:, -1].mean(), hits_kept), 0.0)
        gain = max(self._plain_gini - self._gini(passes), 1e-6)
        if self._alone is None:
            self._alone = loss, gain
        # The loss that chances predict is scaled to the budget, which calibration will make prices alone spend.
        needed = loss / max(self._alone[0], 1e-9) * (self._alone[1] / gain) ** (1 / _RETURN)
        ndcg = max(self._plain.ndcg, 1e-6) * max(1 - needed * self._problem.recipe.accuracy_budget, 0.0)
        lists = np.vstack([padded(each, CUTOFF) for each in passes])
        return _ServedOutcome(lists, self._plain.held_out, self._plain.ndcg_curves * kept, float(ndcg))

    def _gini(self, passes: Passes) -> float:
        listable = self._market.catalogue.available
        return float(
            np.nan_to_num(np.mean([spread(padded(each, CUTOFF), listable)["exposure_gini"] for each in passes]))
        )
