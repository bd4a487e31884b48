"""Measuring on held-out data what each strength of prices costs, so that a budget can be turned into one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Histories
from multifr.data.dataset import Dataset
from multifr.errors import TrainingFailed
from multifr.fairness.budget import BudgetCurve, Strength
from multifr.fairness.ledger import Ledger
from multifr.fairness.prices import COUNTED_RANKS
from multifr.fairness.sampler import Sampler
from multifr.measurement import metrics
from multifr.ranking.lists import Catalogue
from multifr.ranking.model import Calibration, HeldOutSample, ItemModel
from multifr.ranking.simulation import (
    ROUGH_SETTLING,
    SAMPLED_USERS,
    describe_items,
    guest_requests,
    padded,
    serve,
    settle,
    shelve,
)

_BETAS = (0.0, 0.3, 0.6, 0.9, 1.35, 2.1, 3.8, 9.0, 24.0)
_MEASURED_LISTS = 2000
_WEAKEST_BETA = 0.02
_SMALLEST_USEFUL_LOSS = 0.02
_LARGEST_USEFUL_LOSS = 0.4
_MARGIN_IN_ERRORS = 0.5
# Held-out data that shows no loss at all is more likely too small than right.
_LEAST_OF_PREDICTED = 0.25


@dataclass(frozen=True)
class _Point:
    """One strength's figures, with `ndcg` for each user."""

    beta: float
    settled: ItemModel
    ndcg: Floats
    predicted_loss: float
    gini: float
    coverage: float


def calibrate(
    user_factors: Floats,
    item_factors: Floats,
    train: Dataset,
    held_out: csr_array,
    training_loss: float = 0.0,
    seed: int = 0,
    progress: Callable[[], None] = lambda: None,
) -> Calibration:
    """The factors must not have seen `held_out`. `training_loss` is the share of NDCG that training has spent."""
    rng = np.random.default_rng(seed)
    judged = np.flatnonzero((np.diff(held_out.indptr) > 0) & (np.diff(train.liked.indptr) > 0))
    if not len(judged):
        raise TrainingFailed("No user has enough positives to hold one out for calibration. Add more interactions.")
    users = rng.permutation(judged)[:SAMPLED_USERS]
    vectors, relevant = user_factors[users].astype(np.float32), held_out[users]
    seen = Histories.from_matrix(train.seen[users])
    requests = guest_requests(vectors, seen, range(len(users)))
    catalogue = Catalogue(train.available, train.item_groups)
    items = describe_items(item_factors, train, requests, rng)

    plain = Sampler(shelve(items, catalogue), Strength(0.0, 0.0), Ledger()).rank(requests)
    top_k = metrics.ndcg(padded(plain, COUNTED_RANKS), relevant)
    passes = min(-(-_MEASURED_LISTS // len(users)), 3)

    def measure(beta: float, start: ItemModel) -> _Point:
        progress()
        settled = settle(start, catalogue, requests, Strength(beta), rng, ROUGH_SETTLING)
        sampler = Sampler(shelve(settled, catalogue), Strength(beta), Ledger(), seed=seed)
        served = [serve(sampler.rank, requests, rng) for _ in range(passes)]
        lists = [padded(one_pass, COUNTED_RANKS) for one_pass in served]
        slots = metrics.slot_counts(lists[-1], train.n_items)[train.available]
        ndcg = np.mean([metrics.ndcg(one_pass, relevant) for one_pass in lists], axis=0)
        kept = float(np.mean([ranked.utility_kept for one_pass in served for ranked in one_pass]))
        return _Point(beta, settled, ndcg, max(1 - kept, 0.0), metrics.gini(slots), metrics.coverage(slots))

    curve = _curve(_sweep(measure, items), top_k, training_loss)
    return Calibration(curve, HeldOutSample(users, vectors, seen, Histories.from_matrix(relevant), top_k, items))


def _sweep(measure: Callable[[float, ItemModel], _Point], items: ItemModel) -> list[_Point]:
    """Rising strengths up to a loss that nobody would ask for, and weaker ones too if the first already cost much."""
    points: list[_Point] = []
    for beta in _BETAS:
        points.append(measure(beta, points[-1].settled if points else items))
        if points[-1].predicted_loss > _LARGEST_USEFUL_LOSS:
            break
    while points[1:] and points[1].predicted_loss > _SMALLEST_USEFUL_LOSS and points[1].beta > _WEAKEST_BETA:
        points.insert(1, measure(points[1].beta / 2.5, points[0].settled))
    return points


def _curve(points: list[_Point], top_k: Floats, training_loss: float) -> BudgetCurve:
    predicted = np.maximum.accumulate([point.predicted_loss for point in points])
    ndcg = np.array([point.ndcg for point in points])
    return BudgetCurve(
        betas=np.array([point.beta for point in points]),
        losses=_smoothed_losses(predicted, ndcg, top_k),
        predicted_losses=predicted,
        ndcg=ndcg.mean(axis=1),
        gini=np.array([point.gini for point in points]),
        coverage=np.array([point.coverage for point in points]),
        top_k_ndcg=float(top_k.mean()),
        training_loss=training_loss,
    )


def _smoothed_losses(predicted: Floats, ndcg: Floats, top_k: Floats) -> Floats:
    """The share of NDCG lost at each β, given (betas, users) measurements.

    Each measurement is noisy, whereas the loss that the model predicts is precise but biased. So one curve from the
    second to the first is fitted across all β.
    """
    lost = (top_k - ndcg) / top_k.mean() if top_k.any() else np.broadcast_to(predicted[:, None], ndcg.shape)
    errors = lost.std(axis=1) / np.sqrt(len(top_k)) + 1e-4
    terms = np.column_stack([predicted, predicted**2])
    weights = np.linalg.lstsq(terms / errors[:, None], lost.mean(axis=1) / errors + _MARGIN_IN_ERRORS)[0]
    fitted = np.maximum.accumulate(np.maximum(terms @ weights, _LEAST_OF_PREDICTED * predicted))
    return fitted + 1e-9 * np.arange(len(fitted))
