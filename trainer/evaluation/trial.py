"""One backbone on one seed's split: the fits and scores that the methods share."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import POPULARITY, Grouping, fold, popularity_groups
from multifr.errors import InvalidInput
from multifr.measurement.measures import long_tail
from multifr.models.backbones.base import BackboneFit
from multifr.models.factors import Embeddings
from multifr.models.problem import Problem, positives_per_item
from multifr.models.runtime import TorchRuntime
from multifr.recipe import Recipe
from multifr.trainer.evaluation.figures import Judge
from multifr.trainer.evaluation.plan import EvaluationPlan
from multifr.trainer.evaluation.rerankers.problem import Reranking
from multifr.trainer.evaluation.saved import Arrays, Saved
from multifr.trainer.evaluation.split import Source, Split, split
from multifr.trainer.pipeline.job import fit_backbone
from multifr.trainer.pipeline.multi_fr import MultiFr
from multifr.trainer.pipeline.selection import select
from multifr.trainer.pipeline.split import make_problem

# Re-rankers read whole rows of scores, so large data is judged on a sample of its users.
MOST_SCORES = 40_000_000
FEWEST_SAMPLED_USERS = 100


@dataclass(frozen=True)
class Model:
    """`ndcg_lost` is against the backbone, on the validation part. `seconds` are the CPU's, in its own fit."""

    users: Floats
    items: Floats
    seconds: float
    ndcg_lost: float = 0.0


class Trial:
    def __init__(self, source: Source, plan: EvaluationPlan, backbone: str, seed: int, saved: Saved) -> None:
        self._source, self.saved, self.plan, self.seed = source, saved, plan, seed
        self.recipe = plan.recipe.model_copy(update={"backbone": backbone, "seed": seed})
        self.key = [source.digest, plan.split, seed, backbone, getattr(self.recipe, backbone).model_dump()]
        self._judges: dict[int, Judge] = {}

    @cached_property
    def split(self) -> Split:
        parts = split(self._source, self.plan.split, self.seed)
        if not (parts.validation.nnz and parts.test.nnz):
            raise InvalidInput(
                f"There is too little in {self._source.name} to evaluate on: no user has enough positives to give some "
                "for validation and some for the test. Import more interactions, or name a MovieLens folder."
            )
        return parts

    @cached_property
    def users(self) -> Ints:
        n_items = self._source.data.n_items
        if n_items > (most := MOST_SCORES // FEWEST_SAMPLED_USERS):
            raise InvalidInput(f"evaluate takes at most {most:,} items, not {n_items:,}. Import a part of the data.")
        return np.sort(
            np.random.default_rng(self.seed).permutation(self.split.judged_users())[: MOST_SCORES // n_items]
        )

    @cached_property
    def popularity(self) -> Grouping:
        return popularity_groups(positives_per_item(self.split.train.liked))

    @cached_property
    def protected(self) -> Mask:
        if self.plan.protected is None:
            return long_tail(self.popularity)
        attribute, _, label = self.plan.protected.partition(":")
        groupings = {fold(name): each for name, each in self.split.train.item_groups.items()}
        groupings[POPULARITY] = self.popularity
        grouping = groupings.get(fold(attribute))
        if grouping is None or (group := grouping.find(label)) is None:
            known = ", ".join(groupings if grouping is None else grouping.labels[:20])
            raise InvalidInput(f"--protected: {self.plan.protected!r} is no item ATTRIBUTE:GROUP. There are: {known}.")
        return np.isin(np.arange(self._source.data.n_items), grouping.members(group))

    @cached_property
    def user_attribute(self) -> str:
        """For the methods that balance one: the recipe's first, or else the one with the fewest groups."""
        groupings = self.make_problem(self.recipe).consumer_groups
        if not groupings:
            raise InvalidInput("A chosen method needs a user attribute with two groups. Import one, or leave it out.")
        if self.recipe.consumer_groups:
            return next(iter(groupings))
        return min(groupings, key=lambda attribute: len(groupings[attribute].labels))

    def make_problem(self, recipe: Recipe) -> Problem:
        return make_problem(self.split.train, self.split.validation, recipe, TorchRuntime.create(seed=self.seed))

    @cached_property
    def _fit(self) -> Arrays:
        def compute() -> Arrays:
            fit = fit_backbone(self.make_problem(self.recipe))[1]
            users, items = fit.factors.to_numpy()
            return {"users": users, "items": items, "names": list(fit.settings), "values": list(fit.settings.values())}

        return self.saved.get(self.recipe.backbone, self.key, timed(compute))

    @property
    def backbone(self) -> Model:
        return Model(self._fit["users"], self._fit["items"], float(self._fit["seconds"]))

    def multi_fr(self, changes: Mapping[str, Any], settings: Mapping[str, Any] = {}, *, last: bool = False) -> Model:
        """With `changes` to the recipe and to its Multi-FR `settings`; the selected checkpoint, or the `last`."""
        given = self.recipe.model_dump()
        recipe = Recipe.model_validate({**given, **changes, "multi_fr": {**given["multi_fr"], **settings}})
        start = self._fit

        def compute() -> Arrays:
            problem = self.make_problem(recipe)
            factors = Embeddings(problem.runtime.tensor(start["users"]), problem.runtime.tensor(start["items"]))
            multi_fr = MultiFr(problem)
            checkpoints = multi_fr.run(
                BackboneFit(factors, dict(zip(start["names"], start["values"].tolist(), strict=True)))
            )
            selection = select(checkpoints, recipe)
            users, items = multi_fr.factors(checkpoints[-1] if last else selection.chosen).to_numpy()
            return {"users": users, "items": items, "ndcg_lost": selection.ndcg_lost}

        fit = self.saved.get("multi-fr", [self.key, recipe.model_dump(), last], timed(compute))
        return Model(fit["users"], fit["items"], float(fit["seconds"]), float(fit["ndcg_lost"]))

    def scores(self, model: Model) -> Floats:
        return self.hide(model.users[self.users] @ model.items.T)

    def hide(self, scores: Floats, seen: csr_array | None = None) -> Floats:
        """Rules out, in place, the unavailable items and what was `seen`, by default the judged users' history."""
        scores[(self.split.known.seen[self.users] if seen is None else seen).nonzero()] = -np.inf
        scores[:, ~self.split.known.available] = -np.inf
        return scores

    def judge(self, k: int) -> Judge:
        if k not in self._judges:
            train, users, protected = self.split.train, self.users, self.protected
            scores = self.scores(self.backbone)
            problem = Reranking(scores, k, train.available, self.popularity, protected, self.plan.passes)
            self._judges = {k: Judge(train, users, self.split.test[users], problem)}
        return self._judges[k]


def timed(compute: Callable[[], Arrays]) -> Callable[[], Arrays]:
    def run() -> Arrays:
        start = time.process_time()
        return {**compute(), "seconds": time.process_time() - start}

    return run
