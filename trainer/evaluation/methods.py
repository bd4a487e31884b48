"""Every method that `multifr evaluate` can compare, as a way from a trial and a strength to lists."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, get_args

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.groups import POPULARITY
from multifr.models.objectives import build_objectives
from multifr.recipe import ExtraKind
from multifr.trainer.evaluation import slim
from multifr.trainer.evaluation.priced import priced_lists
from multifr.trainer.evaluation.rerankers import RERANKERS
from multifr.trainer.evaluation.rerankers.problem import Rerank, top_items
from multifr.trainer.evaluation.trial import Model, Trial

# As multiples of a row's mean number of positives, which is the scale of SLIM's squared error.
SLIM_LASSO, SLIM_RIDGE = 0.005, 3
UNBOUNDED_BUDGET = 0.9


class Served(NamedTuple):
    """`lists` is (passes, users, k). `training_seconds` is the CPU time of the method's own fit."""

    lists: Ints
    training_seconds: float = 0.0


@dataclass(frozen=True)
class Method:
    """The fields are those of a `Reranker`. A method that is not `on_backbone` has a model of its own."""

    title: str
    serve: Callable[[Trial, int, float], Served]
    usual: float = 0
    sweep: tuple[float, ...] = ()
    online: bool = True
    on_backbone: bool = True


def _top_k(trial: Trial, k: int, scores: Floats, seconds: float) -> Served:
    return Served(trial.judge(k).problem.every_pass(top_items(scores, k)), seconds)


def _unpriced(trial: Trial, k: int, model: Model) -> Served:
    return _top_k(trial, k, trial.scores(model), model.seconds)


def _plain(trial: Trial, k: int, strength: float) -> Served:
    return _unpriced(trial, k, trial.backbone)


def _rerank(rerank: Rerank, trial: Trial, k: int, strength: float) -> Served:
    return Served(rerank(trial.judge(k).problem, strength, np.random.default_rng(trial.seed)))


def _prices(trial: Trial, k: int, budget: float) -> Served:
    return Served(*priced_lists(trial, k, budget, multi_fr=False))


def _default(trial: Trial, k: int, budget: float) -> Served:
    return Served(*priced_lists(trial, k, budget, multi_fr=True))


def _multi_fr(trial: Trial, k: int, budget: float) -> Served:
    return _unpriced(trial, k, trial.multi_fr({"accuracy_budget": budget}))


def _burden(trial: Trial, k: int, budget: float) -> Served:
    changes = {"consumer_groups": [trial.user_attribute], "producer_groups": [POPULARITY], "accuracy_budget": budget}
    return _unpriced(trial, k, trial.multi_fr(changes, {"trains": "groups_and_burden", "accuracy_floors": [0.3]}))


def _thesis(trial: Trial, k: int, strength: float) -> Served:
    return _unpriced(trial, k, trial.multi_fr({}, {"rule": "thesis", "trains": "vectors"}))


def _mgda(trial: Trial, k: int, fairness: float) -> Served:
    settings = {"accuracy_floors": [1 - fairness]}
    return _unpriced(trial, k, trial.multi_fr({"accuracy_budget": UNBOUNDED_BUDGET}, settings, last=True))


def _fixed_weights(trial: Trial, k: int, fairness: float) -> Served:
    accuracy, *others = (objective.name for objective in build_objectives(trial.make_problem(trial.recipe)))
    weights = {accuracy: 1 - fairness} | {name: fairness / len(others) for name in others}
    settings = {"accuracy_floors": [0], "weights": weights}
    return _unpriced(trial, k, trial.multi_fr({"accuracy_budget": UNBOUNDED_BUDGET}, settings, last=True))


def _objective(kind: str, trial: Trial, k: int, budget: float) -> Served:
    if kind == "pairwise":
        attribute, _, group = (trial.plan.protected or POPULARITY).partition(":")
    else:
        attribute, group = trial.user_attribute, ""
    changes = {
        "consumer_groups": [],
        "producer_groups": [],
        "extra_objectives": [{"kind": kind, "attribute": attribute, "group": group or None}],
        "accuracy_budget": budget,
    }
    return _unpriced(trial, k, trial.multi_fr(changes, {"trains": "vectors", "producer_targets": {}}))


def _slim(by_user: bool, trial: Trial, k: int, balance: float) -> Served:
    start, train = time.process_time(), trial.split.train
    if by_user:
        rows, grouping = train.liked, train.user_groups[trial.user_attribute]
        signs = np.where(grouping.codes == grouping.sizes().argmax(), -1.0, grouping.codes >= 0)
    else:
        rows, signs = train.liked.T.tocsr(), np.where(trial.protected, 1.0, -1.0)
    unit = rows.nnz / np.count_nonzero(np.diff(rows.indptr))
    weights = slim.fit(rows, signs, SLIM_LASSO * unit, SLIM_RIDGE * unit, balance * unit)
    scores = weights[trial.users] @ rows if by_user else train.liked[trial.users] @ weights.T
    return _top_k(trial, k, trial.hide(scores.toarray()), time.process_time() - start)


_BUDGETS = (0.01, 0.03, 0.05, 0.07, 0.1, 0.15)
# Training alone spends about a fifth of a budget.
_TRAINING_BUDGETS = (0.05, 0.25, 0.5)
_WEIGHTS = (0.1, 0.3, 0.5, 0.7, 0.9)
_BALANCES = (0, 1, 10)

METHODS = {
    "plain": Method("Plain top-k", _plain),
    "default": Method("Multi-FR and prices (default)", _default, 0.05, _BUDGETS),
    "prices": Method("Prices alone", _prices, 0.05, _BUDGETS),
    "multi-fr": Method("Multi-FR on the vectors", _multi_fr, 0.25, _TRAINING_BUDGETS),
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
        for kind in get_args(ExtraKind)
    },
    "slim-items": Method("Balanced SLIM, items", partial(_slim, False), 1, _BALANCES, on_backbone=False),
    "slim-users": Method("Balanced SLIM, users", partial(_slim, True), 1, _BALANCES, on_backbone=False),
}

DEFAULT_METHODS = ("default", "prices", "multi-fr", *(name for name in RERANKERS if not name.startswith("foeir-")))
