"""One seed's split, and the models and scores that the methods share on it."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Mask
from multifr.data.dataset import Dataset
from multifr.data.groups import POPULARITY, Grouping, fold
from multifr.errors import InvalidInput
from multifr.measurement.measures import long_tail
from multifr.models.backbones.base import BackboneFit
from multifr.models.factors import Embeddings
from multifr.models.problem import Problem, positives_per_item, with_popularity
from multifr.models.runtime import TorchRuntime
from multifr.ranking.model import ServingModel
from multifr.recipe import Recipe
from multifr.scoring.query import Query
from multifr.scoring.scored import Scored
from multifr.scoring.scorer import Scorer
from multifr.trainer.evaluation.figures import ListJudge
from multifr.trainer.evaluation.plan import SERVED, EvaluationPlan
from multifr.trainer.evaluation.rerankers.problem import Reranking
from multifr.trainer.evaluation.saved import Arrays, Saved
from multifr.trainer.evaluation.sources import Source
from multifr.trainer.evaluation.split import DataSplit, split_by_user, split_in_time
from multifr.trainer.pipeline import RunOptions, train
from multifr.trainer.pipeline.backbone import fit_backbone, hold_out_pairs, make_problem
from multifr.trainer.pipeline.multi_fr import MultiFr
from multifr.trainer.pipeline.replay import replay
from multifr.trainer.pipeline.scoring import past_of, simple_rules

_MOST_SCORED = 20_000


class Scores(NamedTuple):
    """Each moment's candidates, with -inf for those that may not be listed, and the CPU time of the model's fit."""

    rows: list[Scored]
    seconds: float


class Workbench:
    """`backbone` names a bare one, or is `SERVED`: a whole job's version, which is asked as the service would ask."""

    def __init__(self, source: Source, plan: EvaluationPlan, backbone: str, seed: int, saved: Saved) -> None:
        self._source, self._saved, self.plan, self.served = source, saved, plan, backbone == SERVED
        self.recipe = plan.recipe.model_copy(update={"seed": seed} | ({} if self.served else {"backbone": backbone}))
        self._data_key = [source.digest, plan.split, plan.discovery, backbone]
        self._latest: tuple[Recipe, Scores] | None = None
        self._reranking: Reranking | None = None

    @property
    def key(self) -> list[object]:
        """All that a method's figures depend on."""
        return [self._data_key, self.recipe.model_dump(), len(self.split.users), self.plan.passes, self.plan.protected]

    @cached_property
    def split(self) -> DataSplit:
        most = self.plan.most_moments(self._source.data.n_items)
        if self.plan.split == "replay":
            return split_in_time(self._source, self.recipe, most, self.plan.discovery)
        return split_by_user(self._source, self.plan.split == "temporal", self.recipe.seed, most)

    def problem(self, recipe: Recipe) -> Problem:
        parts = self.split.parts or hold_out_pairs(self.split.known, recipe.seed)
        return make_problem(*parts, recipe, TorchRuntime.create(seed=recipe.seed))

    @cached_property
    def train(self) -> Dataset:
        """What the models are fitted on."""
        return self.split.known if self.served else self.problem(self.recipe).train

    @cached_property
    def item_groups(self) -> dict[str, Grouping]:
        return with_popularity(self.train, positives_per_item(self.train.liked))

    @cached_property
    def protected(self) -> Mask:
        if self.plan.protected is None:
            return long_tail(self.item_groups[POPULARITY])
        attribute, _, label = self.plan.protected.partition(":")
        groupings = {fold(name): each for name, each in self.item_groups.items()}
        grouping = groupings.get(fold(attribute))
        if grouping is None or (group := grouping.find(label)) is None:
            known = ", ".join(groupings if grouping is None else grouping.labels[:20])
            raise InvalidInput(f"--protected: {self.plan.protected!r} is no item ATTRIBUTE:GROUP. There are: {known}.")
        return np.isin(np.arange(self.train.n_items), grouping.members(group))

    @cached_property
    def user_attribute(self) -> str:
        """For the methods that balance one: the recipe's first, or else the one with the fewest groups."""
        groupings = self.problem(self.recipe).consumer_groups
        if not groupings:
            raise InvalidInput("A chosen method needs a user attribute with two groups. Import one, or leave it out.")
        if self.recipe.consumer_groups:
            return next(iter(groupings))
        return min(groupings, key=lambda attribute: len(groupings[attribute].labels))

    def changed(self, multi_fr: Mapping[str, Any], **changes: Any) -> Recipe:
        given = self.recipe.model_dump()
        return Recipe.model_validate({**given, **changes, "multi_fr": {**given["multi_fr"], **multi_fr}})

    @cached_property
    def plain(self) -> Scores:
        return self.scores(self.recipe) if self.served else self._products(self._backbone)

    def scores(self, recipe: Recipe) -> Scores:
        """Of the recipe's version, or of the bare backbone once Multi-FR has moved its vectors."""
        if not self.served:
            return self._products(self._fitted("multi-fr", recipe, partial(self._move, self._backbone)))
        if self._latest is None or self._latest[0] != recipe:
            self._latest = recipe, self._replayed(*self.version(recipe))
        return self._latest[1]

    def _replayed(self, model: ServingModel, seconds: float) -> Scores:
        split, scorer = self.split, Scorer(model.scoring)
        pool, rows = scorer.stock(split.catalogue, split.catalogue.available), []
        # Other methods may list any item, so all are scored where there is room for that.
        wanted = pool.keys if len(pool.keys) <= _MOST_SCORED else NO_ITEMS
        for moment, _ in replay(scorer, split.holdout):
            keys, chances = scorer.score(Query(scorer.histories.of(moment.user), repeats=split.repeats), pool, wanted)
            rows.append(Scored(keys, np.where(chances < 0, -np.inf, chances)))
        return self._listable(rows, seconds)

    def version(self, recipe: Recipe) -> tuple[ServingModel, float]:
        """With the CPU time of its job."""

        def job(recipe: Recipe) -> Arrays:
            return train(self.split.known, recipe, RunOptions(), self.split.holdout.past).model.to_arrays()

        arrays = self._fitted("versions", recipe, job)
        return ServingModel.from_arrays(arrays), float(arrays["seconds"])

    def simple_rules(self) -> dict[str, float]:
        split, scoring = self.split, self.version(self.recipe)[0].scoring
        past, actions = past_of(split.holdout.past, split.known.n_users, split.catalogue, scoring.actions)
        return simple_rules(past, actions, scoring.factors, split.holdout, split.repeats)

    def whole_rows(self, scores: Floats, seconds: float) -> Scores:
        """From (moments, items) scores."""
        keys = np.flatnonzero(self.split.catalogue.available).astype(np.int32)
        return self._listable((Scored(keys, row[keys]) for row in scores), seconds)

    @cached_property
    def judge(self) -> ListJudge:
        return ListJudge(self.split, self.item_groups, self.protected, self.plain.rows)

    def reranking(self, k: int) -> Reranking:
        if self._reranking is None or self._reranking.k != k:
            split, groups = self.split, (self.item_groups[POPULARITY], self.protected)
            scores = np.full(split.test.shape, -np.inf, np.float32)
            for row, (keys, values) in zip(scores, self.plain.rows, strict=True):
                row[keys] = values
            in_order = split.holdout.future
            self._reranking = Reranking(scores, k, split.catalogue.available, *groups, self.plan.passes, in_order)
        return self._reranking

    def _listable(self, rows: Iterable[Scored], seconds: float) -> Scores:
        scores = Scores(list(rows), seconds)
        for (keys, values), barred in zip(scores.rows, self.split.barred, strict=True):
            values[np.isin(keys, barred)] = -np.inf
        return scores

    def _products(self, fit: Arrays) -> Scores:
        return self.whole_rows(fit["users"][self.split.users] @ fit["items"].T, float(fit["seconds"]))

    @cached_property
    def _backbone(self) -> Arrays:
        def fit(recipe: Recipe) -> Arrays:
            fitted = fit_backbone(self.problem(recipe))[1]
            return _vectors(fitted.factors) | {"names": list(fitted.settings), "values": list(fitted.settings.values())}

        return self._fitted(self.recipe.backbone, self.recipe, fit)

    def _move(self, start: Arrays, recipe: Recipe) -> Arrays:
        problem, settings = self.problem(recipe), dict(zip(start["names"], start["values"].tolist(), strict=True))
        factors = Embeddings(problem.runtime.tensor(start["users"]), problem.runtime.tensor(start["items"]))
        multi_fr = MultiFr(problem)
        multi_fr.train_vectors(BackboneFit(factors, settings))
        return _vectors(multi_fr.adjusted(factors, problem.train.liked))

    def _fitted(self, topic: str, recipe: Recipe, fit: Callable[[Recipe], Arrays]) -> Arrays:
        def timed() -> Arrays:
            start = time.process_time()
            return {**fit(recipe), "seconds": time.process_time() - start}

        return self._saved.get(topic, [self._data_key, recipe.model_dump()], timed)


def _vectors(factors: Embeddings) -> dict[str, Any]:
    return dict(zip(("users", "items"), factors.to_numpy(), strict=True))
