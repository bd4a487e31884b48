"""The service's own sampler on a trial's backbone, calibrated on the validation part."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Histories, Ints
from multifr.data.catalogue import Catalogue
from multifr.data.flat import flatten, restore
from multifr.fairness.calibration import fit_fairness
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.model import FairnessModel
from multifr.fairness.moments import Recorder
from multifr.fairness.policy import Policy
from multifr.fairness.sampler import Sampler
from multifr.fairness.simulation import serve
from multifr.scoring.scored import Scored
from multifr.trainer.evaluation.link import Link
from multifr.trainer.evaluation.saved import Arrays
from multifr.trainer.evaluation.trial import Trial, timed
from multifr.trainer.pipeline.served_multi_fr import train_tilt

_SCORES_AT_ONCE = 2_000_000


def priced_lists(trial: Trial, k: int, budget: float, multi_fr: bool) -> tuple[Ints, float]:
    """(passes, users, k) lists, and the CPU time of the fit. As in the service, a new budget needs no new fit."""
    key = [trial.key, trial.recipe.model_dump(), multi_fr]
    fitted = trial.saved.get("calibration", key, timed(lambda: _fit(trial, multi_fr)))
    known, rng = trial.split.known, np.random.default_rng(trial.seed)
    catalogue, policy = Catalogue(known.available, known.item_groups), Policy(accuracy_budget=budget)
    sampler = Sampler(restore(FairnessModel, fitted), catalogue, policy, seed=trial.seed)
    rows = _scored(trial, Link(fitted["link"]), trial.users, known.seen)
    requests = [ListQuery(k=k, scored=scored, history_length=length) for _, length, scored in rows]
    lists = [padded(serve(sampler, requests, rng), k) for _ in range(trial.plan.passes)]
    return np.stack(lists), float(fitted["seconds"])


def _fit(trial: Trial, multi_fr: bool) -> Arrays:
    train, recipe, problem = trial.split.train, trial.recipe, trial.make_problem(trial.recipe)
    some = np.random.default_rng(trial.seed).permutation(problem.users)[: max(_SCORES_AT_ONCE // train.n_items, 100)]
    relevant = trial.split.validation[some].toarray() > 0
    link = Link.fit(*_scores(trial, some, train.seen), relevant, np.random.default_rng(trial.seed))
    held_out, traffic = Recorder(problem.positives, False), Recorder(problem.positives, False)
    validation, catalogue = Histories.from_matrix(trial.split.validation), Catalogue(train.available, train.item_groups)
    for user, length, scored in _scored(trial, link, problem.users, train.seen):
        held_out.add(user, length, scored, NO_ITEMS, validation.of(user))
    for user, length, scored in _scored(trial, link, problem.users, trial.split.known.seen):
        traffic.add(user, length, scored, NO_ITEMS)
    tilt = train_tilt(problem, held_out, catalogue, train.liked)[1] if multi_fr else None
    fairness = fit_fairness(held_out, traffic, catalogue, recipe.accuracy_budget, trial.seed, tilt=tilt)
    return {**flatten(fairness), "link": link.weights}


def _scores(trial: Trial, users: Ints, seen: csr_array) -> tuple[Floats, Ints]:
    """The backbone's scores, and the length of each user's history."""
    scores = trial.hide(trial.backbone.users[users] @ trial.backbone.items.T, seen[users])
    return scores, np.diff(trial.split.train.liked.indptr)[users]


def _scored(trial: Trial, link: Link, users: Ints, seen: csr_array) -> Iterator[tuple[int, int, Scored]]:
    keys = np.arange(seen.shape[1], dtype=np.int32)
    for part in np.array_split(users, len(users) * len(keys) // _SCORES_AT_ONCE + 1):
        scores, lengths = _scores(trial, part, seen)
        for user, length, chances in zip(part.tolist(), lengths.tolist(), link.chances(scores, lengths), strict=True):
            yield user, length, Scored(keys, chances)
