"""The steps of training, in order."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.robots import thinned
from multifr.data.strangers import credible
from multifr.fairness.calibration import fit_fairness
from multifr.models.devices import default_device
from multifr.models.factors import Embeddings
from multifr.models.problem import positives_per_item
from multifr.models.runtime import TorchRuntime
from multifr.ranking.model import ServingModel
from multifr.ranking.recording import record_traffic
from multifr.recipe import Recipe
from multifr.scoring.model import ScoringModel, arrange
from multifr.scoring.signals import Factors
from multifr.trainer.pipeline.backbone import backbone_split, fit_backbone, make_problem, with_events
from multifr.trainer.pipeline.card import as_json, held_out_metrics, multi_fr_sections, scoring_sections
from multifr.trainer.pipeline.holdout import WIDEST_SHARE, Holdout, chooses_again, goal_types, hold_out
from multifr.trainer.pipeline.multi_fr import MultiFr
from multifr.trainer.pipeline.scoring import Scoring, fit_signals, past_of
from multifr.trainer.pipeline.sequence import SequenceModel
from multifr.trainer.pipeline.stages import RunOptions, Stages
from multifr.trainer.pipeline.worth import event_worth

_TRAFFIC_USERS = 3000


@dataclass(frozen=True)
class Trained:
    """`judged` is the model as it was before its refit on the `holdout`, on which it can be compared with another."""

    model: ServingModel
    card: dict[str, Any]
    judged: ScoringModel
    holdout: Holdout
    catalogue: Catalogue


def train(data: Dataset, recipe: Recipe, options: RunOptions, events: Events | None = None) -> Trained:
    """`events` are those that `data` sums up; without them, its pairs are taken for undated events.

    Each of several ranks gives the next range of users, numbered from 0, and gets a model with only those users' rows.
    """
    stage, seed, ranks = Stages(options.progress), recipe.seed, options.ranks
    runtime = replace(TorchRuntime.create(options.device, seed, ranks), tick=stage.tick)
    catalogue = data.catalogue

    def factor_signal(vectors: Embeddings, fitted_on: Dataset) -> Factors:
        return Factors.of(*vectors.to_numpy(), fitted_on.liked, len(actions), seed, ranks)

    with stage("split"):
        all_events = Events.from_matrices(data.liked, data.seen) if events is None else events
        events, strangers, bursts = credible(thinned(all_events, ranks), len(data.available), ranks)
        data = data if events is all_events else with_events(data, events)
        goals, repeats = goal_types(events, recipe.goal_events, ranks), chooses_again(events, ranks)
        holdout = hold_out(events, goals, data.available, repeats, seed, ranks, data.products, WIDEST_SHARE)
        known = with_events(data, holdout.past)
        problem = make_problem(*backbone_split(known, holdout, seed), recipe, runtime)
        multi_fr = MultiFr(problem)
    with stage("backbone"):
        backbone, fit = fit_backbone(problem)
        multi_fr.train_vectors(fit)
    with stage("sequence"):
        past, actions = past_of(holdout.past, data.n_users, catalogue, None, ranks)
        sequence = SequenceModel(problem.recipe, runtime)
        next_item = sequence.fit(past)
    with stage("blend"):
        fitted = fit.factors if problem.train is known else backbone.refit(known.liked, runtime)
        signals = fit_signals(past, [factor_signal(fitted, known), *next_item])
        with _small_products():
            scoring = Scoring.fit(past, actions, signals, holdout, repeats, seed, runtime)
        if multi_fr.vectors:
            # Only now, since a blend that was fitted on the moved vectors would learn to undo their move.
            scoring = scoring.with_signal(factor_signal(multi_fr.adjusted(fitted, known.liked), known))
    with stage("judge"), _small_products():
        judged = scoring.judge(holdout, catalogue, stage.tick)
    with stage("multi_fr"):
        multi_fr.train_prices(judged.recorder, catalogue)
    with stage("refit"):
        factors = factor_signal(multi_fr.adjusted(backbone.refit(data.liked, runtime), data.liked), data)
        past = past_of(events, data.n_users, catalogue, actions, ranks)[0]
        model = scoring.refitted(past, [factors, *sequence.refit(past, scoring.kept)])
    with stage("calibrate"), _small_products():
        users = np.random.default_rng(seed).permutation([moment.user for moment in holdout.moments])
        traffic = record_traffic(model, catalogue, users[: ranks.quota(len(users), _TRAFFIC_USERS)], ranks)
        tilt, spent = multi_fr.tilt(data.liked), multi_fr.ndcg_spent
        calibrating = judged.recorder, traffic, catalogue, recipe.accuracy_budget, seed, stage.tick, tilt, spent
        fairness = ranks.of(0, lambda: fit_fairness(*calibrating))
    fair = fairness.figures()
    card = {
        "recipe": recipe.model_dump(mode="json"),
        "data": _sizes(data, holdout),
        "backbone": {"name": problem.recipe.backbone, **fit.settings},
        "sequence": sequence.status,
        "judged_on": "future" if holdout.future else "random",
        "goal_events": goals,
        "metrics": held_out_metrics(judged, scoring.everything, data.available, fair),
        **scoring_sections(scoring),
        "event_worth": event_worth(model, events, catalogue, ranks),
        **multi_fr_sections(multi_fr),
        "calibration": fair,
        "seconds": stage.seconds,
        "device": runtime.device.type,
        "device_note": None if options.device else default_device().note,
        "processes": ranks.size,
    }
    model = replace(model, learned_strangers=strangers, bursts=bursts)
    if events is not all_events:
        # A user's own lists go by all that they did.
        model = replace(model, timelines=arrange(all_events, data.n_users, actions)[0])
    return Trained(ServingModel(model, fairness), as_json(card), scoring.model, holdout, catalogue)


def _small_products() -> AbstractContextManager[object]:
    """BLAS's threads gain nothing on those, and on a busy machine they wait for each other at every one."""
    return threadpool_limits(1, "blas")


def _sizes(data: Dataset, holdout: Holdout) -> dict[str, int]:
    ranks, moments = holdout.ranks, holdout.moments
    return {
        "users": ranks.count(np.diff(data.liked.indptr)),
        "items": int(np.count_nonzero(positives_per_item(data.liked, ranks))),
        "positives": ranks.total(data.liked.nnz),
        "held_out": ranks.total(sum(len(moment.relevant) for moment in moments)),
        "judged_moments": ranks.total(len(moments)),
        "judged_users": ranks.total(len({moment.user for moment in moments})),
    }
