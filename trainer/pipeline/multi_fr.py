"""Rounds of multi-objective descent, judged at checkpoints, and their form that moves the backbone's vectors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from multifr.data.dataset import Dataset
from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.models.backbones.base import BackboneFit
from multifr.models.batch import CANDIDATES, TrainingSample, VectorSample
from multifr.models.descent import Descent
from multifr.models.factors import Embeddings
from multifr.models.objectives import Objective, build_objectives
from multifr.models.problem import Problem, Rankings
from multifr.recipe import Recipe

TRAINING_SHARE_OF_BUDGET = 0.4
THESIS_FLOORS = (0.0,) * 5
MEASURED_USERS = 2048
BACKBONE = -1
EDGE_TRIES = 3
EDGE_MARGIN = 0.8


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


def least_ndcg(recipe: Recipe, backbone: Checkpoint, share: float = TRAINING_SHARE_OF_BUDGET) -> float:
    """What training's `share` of the accuracy budget allows."""
    if recipe.multi_fr.rule == "thesis":
        return 0.0
    return (1 - share * recipe.accuracy_budget) * backbone.ndcg


class Rounds(ABC):
    """The "backbone" is whatever the rounds start from, with all parameters at zero."""

    budget_share = TRAINING_SHARE_OF_BUDGET

    def __init__(self, problem: Problem, objectives: Sequence[Objective]) -> None:
        self._problem, self._settings, self.objectives = problem, problem.recipe.multi_fr, objectives
        self._weights = _fixed_weights(problem, objectives)

    @abstractmethod
    def _restart(self, parameters: Tensor) -> dict[str, float]:
        """As `_judge`, for the start of a round."""

    @abstractmethod
    def _judge(self, parameters: Tensor) -> dict[str, float]:
        """The objectives' values. Also makes this the model that candidates and the objectives' levels come from."""

    def _run(self, sample: TrainingSample) -> list[Checkpoint]:
        self._sample, self._measured = sample, self._problem.runtime.permutation(len(sample))[:MEASURED_USERS]
        zero = torch.zeros(sample.size, device=sample.users.device)
        backbone = Checkpoint(BACKBONE, 0, None, zero, self._restart(zero))
        checkpoints = [backbone]
        if self._settings.enabled and len(self.objectives) > 1:
            floors = THESIS_FLOORS if self._settings.rule == "thesis" else self._settings.accuracy_floors
            for number, floor in enumerate(floors):
                checkpoints += self._within_reach(backbone, self._round(number, floor, len(floors)))
        return checkpoints

    def _round(self, number: int, floor: float, n_rounds: int) -> Iterator[Checkpoint]:
        settings, names = self._settings, [objective.name for objective in self.objectives]
        descent = Descent(self._sample, self.objectives, floor, self._weights)
        if number:
            self._restart(descent.parameters)
        stops = set(np.ceil(np.linspace(0, settings.steps, settings.checkpoints + 1)).tolist())
        alphas = []
        for step in range(1, settings.steps + 1):
            alphas.append(descent.step(settings.learning_rate))
            self._problem.runtime.tick((number + step / settings.steps) / n_rounds)
            if step in stops:
                alpha = dict(zip(names, torch.stack(alphas).mean(0).tolist(), strict=True))
                yield Checkpoint(number, step, floor, descent.parameters, self._judge(descent.parameters), alpha)
                alphas = []

    def _within_reach(self, backbone: Checkpoint, path: Iterator[Checkpoint]) -> list[Checkpoint]:
        """A round ends at its first checkpoint outside the budget."""
        least, passed = least_ndcg(self._problem.recipe, backbone, self.budget_share), [backbone]
        for checkpoint in path:
            if checkpoint.ndcg < least:
                edge = list(self._budget_edge(backbone.ndcg, passed[-1], checkpoint, least))
                return [*passed[1:], *reversed(edge), checkpoint]
            passed.append(checkpoint)
        return passed[1:]

    def _budget_edge(self, best: float, inside: Checkpoint, outside: Checkpoint, least: float) -> Iterator[Checkpoint]:
        """Points between two checkpoints, ever nearer the first, until one has the `least` NDCG."""
        for _ in range(EDGE_TRIES):
            # The loss grows with about the square of the distance from the backbone.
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

    def _measure(self, parameters: Tensor, rankings: Rankings) -> dict[str, float]:
        batch = self._sample.batch(parameters, self._measured)
        values = {objective.name: objective.measure(rankings, batch) for objective in self.objectives}
        # Ranks on different CPUs may round differently, and must still take the same turns.
        return self._problem.runtime.ranks.of(0, lambda: values)


class MultiFr(Rounds):
    """Made before the backbone's fit, so that a mistake in the recipe is refused at once."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, build_objectives(problem))

    def run(self, fit: BackboneFit) -> list[Checkpoint]:
        """The backbone itself, and then every round's checkpoints."""
        self._users = VectorSample(self._problem, fit)
        return self._run(self._users)

    def factors(self, checkpoint: Checkpoint) -> Embeddings:
        return self._users.adjustment.apply(checkpoint.parameters, self._users.fit.factors)

    def carry_over(self, checkpoint: Checkpoint, refit: Embeddings, data: Dataset) -> Embeddings:
        """The checkpoint's adjustment, made to the backbone as refitted on `data`."""
        return self._users.adjustment.apply(checkpoint.parameters, refit, data.liked)

    def _restart(self, parameters: Tensor) -> dict[str, float]:
        self._users.refresh(self._users.start)
        return self._measure(parameters, self._users.start)

    def _judge(self, parameters: Tensor) -> dict[str, float]:
        rankings = self._problem.judge(self._users.adjustment.apply(parameters, self._users.fit.factors), CANDIDATES)
        self._users.refresh(rankings)
        return self._measure(parameters, rankings)


def _fixed_weights(problem: Problem, objectives: Sequence[Objective]) -> Tensor | None:
    if (given := problem.recipe.multi_fr.weights) is None:
        return None
    places = {fold(objective.name): place for place, objective in enumerate(objectives)}
    weights = np.zeros(len(objectives))
    for name, weight in given.items():
        if fold(name) not in places:
            raise InvalidInput(f"weights: there is no objective {name!r}. Name one of {', '.join(places)}.")
        weights[places[fold(name)]] = weight
    if not weights.any():
        raise InvalidInput("weights: all are 0. Give at least one objective a weight.")
    return problem.runtime.tensor(weights / weights.sum(), torch.float32)
