"""Every method that `multifr evaluate` can compare, as a way from a workbench and a strength to lists."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from multifr.data.arrays import Ints
from multifr.data.groups import POPULARITY
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.policy import Policy
from multifr.fairness.sampler import Sampler
from multifr.fairness.simulation import serve
from multifr.models.objectives import EXTRA_OBJECTIVES, build_objectives
from multifr.scoring.scored import INELIGIBLE, Scored
from multifr.trainer.evaluation import slim
from multifr.trainer.evaluation.figures import top_lists
from multifr.trainer.evaluation.rerankers import RERANKERS
from multifr.trainer.evaluation.rerankers.problem import Rerank
from multifr.trainer.evaluation.workbench import Scores, Workbench

# As multiples of a row's mean number of positives, which is the scale of SLIM's squared error.
SLIM_LASSO, SLIM_RIDGE = 0.005, 3
UNBOUNDED_BUDGET = 0.9


class MethodLists(NamedTuple):
    """`lists` is (passes, moments, k). `training_seconds` is the CPU time of the method's own fit."""

    lists: Ints
    training_seconds: float = 0.0


@dataclass(frozen=True)
class Method:
    """The fields are those of a `Reranker`. A method with its `own_model` does not start from the plain scores."""

    title: str
    serve: Callable[[Workbench, int, float], MethodLists]
    usual: float = 0
    sweep: tuple[float, ...] = ()
    online: bool = True
    own_model: bool = False


def _top_k(bench: Workbench, k: int, scores: Scores) -> MethodLists:
    return MethodLists(np.stack([top_lists(scores.rows, k)] * bench.plan.passes), scores.seconds)


def _rerank(rerank: Rerank, bench: Workbench, k: int, strength: float) -> MethodLists:
    return MethodLists(rerank(bench.reranking(k), strength, np.random.default_rng(bench.recipe.seed)))


def _priced(multi_fr: Mapping[str, Any], bench: Workbench, k: int, budget: float) -> MethodLists:
    """By the service's own sampler. As there, a new budget needs no new job."""
    recipe, split, rng = bench.changed(multi_fr), bench.split, np.random.default_rng(bench.recipe.seed)
    (rows, seconds), fairness = bench.scores(recipe), bench.version(recipe)[0].fairness
    sampler = Sampler(fairness, split.catalogue, Policy(accuracy_budget=budget), seed=recipe.seed)
    queries = [
        ListQuery(k=k, scored=Scored(keys, chances.clip(INELIGIBLE)), history_length=n, newcomer=not n, user=user)
        for (keys, chances), n, user in zip(rows, split.lengths.tolist(), split.users.tolist(), strict=True)
    ]
    draw = sampler.draw if split.holdout.future else partial(serve, sampler, rng=rng)
    return MethodLists(np.stack([padded(draw(queries), k) for _ in range(bench.plan.passes)]), seconds)


def _trained(bench: Workbench, k: int, budget: float, multi_fr: Mapping[str, Any], **changes: Any) -> MethodLists:
    """The top k once Multi-FR has moved the vectors. Unless the method or the recipe says which, the groups'."""
    trains = bench.recipe.multi_fr.trains
    multi_fr = {"trains": "group_vectors" if trains == "groups" else trains, **multi_fr}
    return _top_k(bench, k, bench.scores(bench.changed(multi_fr, accuracy_budget=budget, **changes)))


def _burden(bench: Workbench, k: int, budget: float) -> MethodLists:
    multi_fr = {"trains": "groups_and_burden", "accuracy_floors": [0.3]}
    return _trained(bench, k, budget, multi_fr, consumer_groups=[bench.user_attribute], producer_groups=[POPULARITY])


def _thesis(bench: Workbench, k: int, strength: float) -> MethodLists:
    return _trained(bench, k, bench.recipe.accuracy_budget, {"rule": "thesis", "trains": "vectors"})


def _mgda(bench: Workbench, k: int, fairness: float) -> MethodLists:
    return _trained(bench, k, UNBOUNDED_BUDGET, {"rule": "last", "accuracy_floors": [1 - fairness]})


def _fixed_weights(bench: Workbench, k: int, fairness: float) -> MethodLists:
    accuracy, *others = (objective.name for objective in build_objectives(bench.problem(bench.recipe)))
    weights = {accuracy: 1 - fairness} | {name: fairness / len(others) for name in others}
    return _trained(bench, k, UNBOUNDED_BUDGET, {"rule": "last", "accuracy_floors": [0], "weights": weights})


def _objective(kind: str, bench: Workbench, k: int, budget: float) -> MethodLists:
    if kind == "pairwise":
        attribute, _, group = (bench.plan.protected or POPULARITY).partition(":")
    else:
        attribute, group = bench.user_attribute, ""
    extra = [{"kind": kind, "attribute": attribute, "group": group or None}]
    multi_fr = {"trains": "vectors", "producer_targets": {}}
    return _trained(bench, k, budget, multi_fr, consumer_groups=[], producer_groups=[], extra_objectives=extra)


def _slim(by_user: bool, bench: Workbench, k: int, balance: float) -> MethodLists:
    start, train, users = time.process_time(), bench.train, bench.split.users
    if by_user:
        rows, grouping = train.liked, train.user_groups[bench.user_attribute]
        signs = np.where(grouping.codes == grouping.sizes().argmax(), -1.0, grouping.codes >= 0)
    else:
        rows, signs = train.liked.T.tocsr(), np.where(bench.protected, 1.0, -1.0)
    unit = rows.nnz / np.count_nonzero(np.diff(rows.indptr))
    weights = slim.fit(rows, signs, SLIM_LASSO * unit, SLIM_RIDGE * unit, balance * unit)
    scores = weights[users] @ rows if by_user else train.liked[users] @ weights.T
    return _top_k(bench, k, bench.whole_rows(scores.toarray(), time.process_time() - start))


_BUDGETS = (0.01, 0.03, 0.05, 0.07, 0.1, 0.15)
# Training alone spends about a fifth of a budget.
_TRAINING_BUDGETS = (0.05, 0.25, 0.5)
_WEIGHTS = (0.1, 0.3, 0.5, 0.7, 0.9)
_BALANCES = (0, 1, 10)

METHODS = {
    "plain": Method("Plain top-k", lambda bench, k, strength: _top_k(bench, k, bench.plain)),
    "default": Method("Multi-FR and prices (default)", partial(_priced, {}), 0.05, _BUDGETS),
    "prices": Method("Prices alone", partial(_priced, {"enabled": False}), 0.05, _BUDGETS),
    "multi-fr": Method("Multi-FR on the vectors", partial(_trained, multi_fr={}), 0.25, _TRAINING_BUDGETS),
    **{
        name: Method(each.title, partial(_rerank, each.rerank), each.usual, each.sweep, each.online)
        for name, each in RERANKERS.items()
    },
    "multi-fr-burden": Method("Multi-FR, burden shared", _burden, 0.25, _TRAINING_BUDGETS),
    "thesis": Method("Multi-FR, thesis's rule", _thesis, 1),
    "mgda": Method("MGDA, one round", _mgda, 0.5, (*_WEIGHTS, 1)),
    "fixed-weights": Method("Fixed weights", _fixed_weights, 0.5, _WEIGHTS),
    **{
        kind.replace("_", "-"): Method(
            kind.replace("_", " ").capitalize(), partial(_objective, kind), 0.25, _TRAINING_BUDGETS
        )
        for kind in EXTRA_OBJECTIVES
    },
    "slim-items": Method("Balanced SLIM, items", partial(_slim, False), 1, _BALANCES, own_model=True),
    "slim-users": Method("Balanced SLIM, users", partial(_slim, True), 1, _BALANCES, own_model=True),
}

# These need chances, which a bare backbone does not give.
PRICED = ("default", "prices")
DEFAULT_METHODS = (*PRICED, "multi-fr", *(name for name in RERANKERS if not name.startswith("foeir-")))
