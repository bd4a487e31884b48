"""Multi-FR in a job: rounds of multi-objective descent, judged at checkpoints, of which one is chosen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from multifr.data.catalogue import Catalogue
from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.fairness.model import Tilt
from multifr.fairness.moments import Recorder
from multifr.models.backbones.base import BackboneFit
from multifr.models.batch import TrainingSample, VectorSample
from multifr.models.descent import Descent
from multifr.models.factors import Embeddings
from multifr.models.objectives import EXTRA_OBJECTIVES, Objective, build_objectives, served_objectives
from multifr.models.problem import Problem
from multifr.models.served import PriceSample
from multifr.trainer.pipeline.selection import Checkpoint, ParetoSelection, least_ndcg, select

THESIS_FLOORS = (0.0,) * 5
MEASURED_USERS = 2048
START = -1
EDGE_TRIES = 3
EDGE_MARGIN = 0.8


class MultiFr:
    """Trains the backbone's vectors, and later the prices, each for the objectives that are theirs.

    The groups' objectives belong to what `multi_fr.trains` names. The extra ones concern single scores, so they always
    belong to the vectors. It is made before any fit, so that a mistake in the recipe is refused at once.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._trains_prices = problem, problem.recipe.multi_fr.trains == "groups"
        self.objectives = build_objectives(problem)
        self._weights = _fixed_weights(problem.recipe.multi_fr.weights, self.objectives)
        self.vectors: ParetoSelection | None = None
        self.prices: ParetoSelection | None = None

    def train_vectors(self, fit: BackboneFit) -> None:
        accuracy, *others = self.objectives
        own = [each for each in others if each.kind in EXTRA_OBJECTIVES or not self._trains_prices]
        if own or not self._trains_prices:
            self._users = VectorSample(self._problem, fit)
            self.vectors = Rounds(self._users, [accuracy, *own], self._weights).run()

    def adjusted(self, factors: Embeddings, liked: csr_array) -> Embeddings:
        """The backbone, as fitted on `liked`, with what was learned for its vectors."""
        factors.require_finite()
        return self._users.adjustment.apply(self.vectors.chosen.parameters, factors, liked) if self.vectors else factors

    @property
    def ndcg_spent(self) -> float:
        """The share that the vectors have given up. Prices pay for their own tilt."""
        return self.vectors.ndcg_lost if self.vectors else 0.0

    def train_prices(self, held_out: Recorder, catalogue: Catalogue) -> None:
        if self._trains_prices:
            self._moments = PriceSample(self._problem, held_out, catalogue)
            self.prices = Rounds(self._moments, served_objectives(self._moments.problem), self._weights).run()

    def tilt(self, liked: csr_array) -> Tilt | None:
        """What was learned for the prices, for a model that is fitted on `liked`."""
        return self._moments.tilt(self.prices.chosen.parameters, liked) if self.prices else None


class Rounds:
    """Each starts with all parameters at zero. `weights`, by objective, stand in for MGDA's."""

    def __init__(
        self, sample: TrainingSample, objectives: Sequence[Objective], weights: Mapping[str, float] | None = None
    ) -> None:
        self._sample, self._objectives, self._weights = sample, objectives, None
        self._recipe, self._runtime = sample.problem.recipe, sample.problem.runtime
        self._measured = self._runtime.permutation(len(sample))[:MEASURED_USERS]
        if weights:
            own = np.array([weights.get(fold(objective.name), 0.0) for objective in objectives])
            self._weights = self._runtime.tensor(own / (own.sum() or 1), torch.float32)

    def run(self) -> ParetoSelection:
        settings, zero = self._recipe.multi_fr, torch.zeros(self._sample.size, device=self._runtime.device)
        checkpoints = [start := Checkpoint(START, 0, None, zero, self._judge(zero))]
        if settings.enabled and len(self._objectives) > 1:
            floors = THESIS_FLOORS if settings.rule == "thesis" else settings.accuracy_floors
            for number, floor in enumerate(floors):
                checkpoints += self._within_reach(start, self._round(number, floor, len(floors)))
        return select(checkpoints, self._recipe, self._sample.budget_share, self._sample.least_range)

    def _round(self, number: int, floor: float, n_rounds: int) -> Iterator[Checkpoint]:
        settings, names = self._recipe.multi_fr, [objective.name for objective in self._objectives]
        descent = Descent(self._sample, self._objectives, floor, self._weights)
        if number:
            self._judge(descent.parameters)
        stops = set(np.ceil(np.linspace(0, settings.steps, settings.checkpoints + 1)).tolist())
        alphas = []
        for step in range(1, settings.steps + 1):
            alphas.append(descent.step(settings.learning_rate))
            self._runtime.tick((number + step / settings.steps) / n_rounds)
            if step in stops:
                alpha = dict(zip(names, torch.stack(alphas).mean(0).tolist(), strict=True))
                yield Checkpoint(number, step, floor, descent.parameters, self._judge(descent.parameters), alpha)
                alphas = []

    def _within_reach(self, start: Checkpoint, path: Iterator[Checkpoint]) -> list[Checkpoint]:
        """A round ends at its first checkpoint outside the budget."""
        least, passed = least_ndcg(self._recipe, start, self._sample.budget_share), [start]
        for checkpoint in path:
            if checkpoint.ndcg < least:
                edge = list(self._budget_edge(start.ndcg, passed[-1], checkpoint, least))
                return [*passed[1:], *reversed(edge), checkpoint]
            passed.append(checkpoint)
        return passed[1:]

    def _budget_edge(self, best: float, inside: Checkpoint, outside: Checkpoint, least: float) -> Iterator[Checkpoint]:
        """Points between two checkpoints, ever nearer the first, until one has the `least` NDCG."""
        for _ in range(EDGE_TRIES):
            # The loss grows with about the square of the distance from the start.
            near, far, edge = (max(best - ndcg, 0) ** 0.5 for ndcg in (inside.ndcg, outside.ndcg, least))
            part = EDGE_MARGIN * (edge - near) / (far - near)
            if part <= 0:
                return
            parameters = inside.parameters.lerp(outside.parameters, part)
            step = round(inside.step + part * (outside.step - inside.step))
            outside = replace(outside, step=step, parameters=parameters, values=self._judge(parameters), alpha={})
            yield outside
            if outside.ndcg >= least:
                return

    def _judge(self, parameters: Tensor) -> dict[str, float]:
        """The objectives' values. Also makes this the model that candidates and the objectives' levels come from."""
        rankings, batch = self._sample.judge(parameters), self._sample.batch(parameters, self._measured)
        values = {objective.name: objective.measure(rankings, batch) for objective in self._objectives}
        # Ranks on different CPUs may round differently, and must still take the same turns.
        return self._runtime.ranks.of(0, lambda: values)


def _fixed_weights(given: Mapping[str, float] | None, objectives: Sequence[Objective]) -> dict[str, float]:
    names = [fold(objective.name) for objective in objectives]
    for name in given or ():
        if fold(name) not in names:
            raise InvalidInput(f"weights: there is no objective {name!r}. Name one of {', '.join(names)}.")
    if given and not any(given.values()):
        raise InvalidInput("weights: all are 0. Give at least one objective a weight.")
    return {fold(name): weight for name, weight in (given or {}).items()}
