"""Measuring on held-out moments what prices cost, so that a budget can be turned into their strength."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from multifr.data.arrays import Floats
from multifr.data.catalogue import Catalogue
from multifr.fairness.budget import AIM, BudgetCurve
from multifr.fairness.equilibrium import (
    FIRST_BETA,
    Equilibrium,
    Passes,
    PriceSimulation,
    chances_of,
    no_tilt,
    uncalibrated_model,
)
from multifr.fairness.lists import padded
from multifr.fairness.model import BANDS, FairnessModel, HeldOut, Tilt
from multifr.fairness.moments import Moments, Recorder
from multifr.fairness.simulation import spread
from multifr.measurement import metrics
from multifr.measurement.metrics import CUTOFF

_SACRIFICES = (0.015, 0.035, 0.05, 0.1, 0.25)
# β grows with about this power of the sacrifice.
_GROWTH = 0.55
_STEADY_LISTS = 8000
_MEASURED_LISTS = 2000
_MARGIN_IN_ERRORS = 1.0
# How far the true loss is expected to be from the one that the chances predict, as a share of it.
_PRIOR_ERROR = 0.25
# Held-out choices that came from fair lists make prices look cheaper than they are.
_LEAST_OF_PREDICTED = 0.6
# The users with the least history may lose this much of the budget.
_LIGHT_ALLOWANCE = 1.05


def fit_fairness(
    held_out: Recorder,
    traffic: Recorder,
    catalogue: Catalogue,
    accuracy_budget: float,
    seed: int = 0,
    tick: Callable[[float], None] = lambda _: None,
    tilt: Tilt | None = None,
    spent: float = 0.0,
) -> FairnessModel:
    """`held_out` was scored by a model that had not seen its relevant items, and `traffic` by the one to be served.

    `spent` is the share of NDCG that training has given up already, which comes out of any budget.
    """
    bare = uncalibrated_model(held_out, traffic, accuracy_budget)
    return _calibrated(replace(bare, tilt=tilt or bare.tilt), traffic.moments(), catalogue, seed, tick, spent)


def recalibrated(model: FairnessModel) -> FairnessModel:
    """A model whose prices were made for an earlier rule, measured again on the moments that it holds."""
    bare, everything = replace(model, tilt=no_tilt(model.n_items)), Catalogue(np.ones(model.n_items, np.bool_), {})
    if len(model.users):
        return _calibrated(bare, model.held_out.moments, everything, 0, lambda _: None, float(model.curve.losses[0]))
    # With all of their users erased, live lists must find the strength.
    sacrifices = np.array([0, *_SACRIFICES])
    betas = np.outer((sacrifices / _SACRIFICES[0]) ** _GROWTH, np.full(BANDS, FIRST_BETA))
    curve = BudgetCurve(sacrifices, betas, sacrifices / AIM, *np.full((6, len(sacrifices)), np.nan))
    return replace(bare, curve=curve, head=metrics.well_shown(model.merit))


def _calibrated(
    bare: FairnessModel, traffic: Moments, catalogue: Catalogue, seed: int, tick: Callable[[float], None], spent: float
) -> FairnessModel:
    moments, accuracy_budget = bare.held_out.moments, bare.accuracy_budget
    past, live = (PriceSimulation(bare, each, catalogue, seed) for each in (moments, traffic))
    judge, point, points = _Judge(moments, past), past.start, [replace(past.start, betas=np.zeros(BANDS))]
    for number, sacrifice in enumerate(_SACRIFICES):
        tick(number / (len(_SACRIFICES) + 2))
        guess = point.betas * (sacrifice / _SACRIFICES[max(number - 1, 0)]) ** _GROWTH
        point, passes = past.serve(sacrifice, past.settle(sacrifice, replace(point, betas=guess)), _MEASURED_LISTS)
        points.append(point)
        judge.add(passes)
    curve = judge.curve(np.array([0, *_SACRIFICES]), np.array([point.betas for point in points]))
    # A gain in training is not spent: it was measured on the data that chose the checkpoint.
    curve = replace(curve, losses=1 - (1 - curve.losses) * (1 - min(max(spent, 0.0), 0.99)))

    tick(len(_SACRIFICES) / (len(_SACRIFICES) + 2))
    sacrifice = curve.sacrifice(accuracy_budget)
    betas = np.array([curve.beta(sacrifice, band) for band in range(BANDS)])
    nearest = points[int(np.abs(curve.sacrifices - sacrifice).argmin())].exposure
    settled, _ = live.serve(sacrifice, live.settle(sacrifice, Equilibrium(betas, nearest)), _STEADY_LISTS)
    scales = np.divide(settled.betas, betas, out=np.ones(BANDS), where=betas > 0)
    ndcg, hits = judge.measured[0]
    plain = HeldOut(moments, ndcg, hits, past.steady_state(nearest))
    steady = replace(live.steady_state(settled.exposure), beta_scales=scales)
    return replace(bare, curve=curve, steady=steady, held_out=plain, head=metrics.well_shown(live.start.exposure))


class _Judge:
    """Collects each moment's NDCG and attention-weighted hits, measured and predicted, from the plain order on."""

    def __init__(self, moments: Moments, simulation: PriceSimulation) -> None:
        self._listable, self._light = simulation.catalogue.available, simulation.bands <= max(simulation.bands.min(), 1)
        self._relevant = moments.relevance(len(self._listable))
        self._ideal, self._head = moments.ideal_dcg(), metrics.well_shown(simulation.start.exposure)
        self._under_shown: list[float] = []
        self.measured: list[Floats] = []
        self._predicted: list[Floats] = []
        self._spreads: list[dict[str, float]] = []
        self.add([simulation.plain])

    def add(self, passes: Passes) -> None:
        lists = [padded(each, CUTOFF) for each in passes]
        found = [metrics.hits(each, self._relevant) for each in lists]
        self.measured.append(self._scores(np.mean(found, axis=0)))
        self._under_shown.append(metrics.under_shown_hits(np.vstack(lists), np.vstack(found), self._head))
        self._predicted.append(self._scores(np.mean([chances_of(each) for each in passes], axis=0)))
        self._spreads.append(spread(lists[-1], self._listable))

    def curve(self, sacrifices: Floats, betas: Floats) -> BudgetCurve:
        measured, predicted = np.stack(self.measured, axis=1), np.stack(self._predicted, axis=1)
        (ndcg, ndcg_error), (hits, hits_error) = (_loss(*pair) for pair in zip(measured, predicted, strict=True))
        light, _ = _loss(measured[0][:, self._light], predicted[0][:, self._light], ndcg / _lost(predicted[0]))
        margins = ndcg + _MARGIN_IN_ERRORS * ndcg_error, hits + _MARGIN_IN_ERRORS * hits_error
        losses = np.max([*margins, light / _LIGHT_ALLOWANCE, sacrifices / AIM], axis=0)
        losses = np.maximum.accumulate(np.append(0, losses[1:])) + 1e-9 * np.arange(len(losses))
        spreads = np.nan_to_num([list(each.values()) for each in self._spreads]).T
        under_shown = np.array(self._under_shown) / (self._under_shown[0] or np.nan)
        return BudgetCurve(sacrifices, betas, losses, 1 - ndcg, 1 - hits, under_shown, *np.ascontiguousarray(spreads))

    def _scores(self, found: Floats) -> Floats:
        ndcg = found @ metrics.discounts(CUTOFF) / self._ideal
        return np.array([ndcg, found @ metrics.exposure_weights(CUTOFF)], np.float32)


def _lost(scores: Floats) -> Floats:
    """Of (sacrifices, moments): the share of the first row's sum that each lacks, kept above 0 to divide by."""
    return np.maximum((scores[0] - scores).sum(axis=1) / max(scores[0].sum(), 1e-12), 1e-9)


def _loss(measured: Floats, predicted: Floats, prior: Floats | float = 1.0) -> tuple[Floats, Floats]:
    """The share lost at each sacrifice, and its standard error, from (sacrifices, moments) scores.

    A measured loss is noisy, whereas the predicted one is precise but biased. So the ratio of the two is pooled over
    neighbouring sacrifices, and drawn towards `prior` as far as it could be noise.
    """
    expected = _lost(predicted)
    if not measured[0].any():
        return prior * expected, _PRIOR_ERROR * expected
    steps = np.arange(len(expected))
    pooling = 0.4 ** np.abs(steps[:, None] - steps) * (steps > 0)
    pooled = pooling @ (measured[0] - measured) / (pooling @ expected)[:, None]
    ratios = pooled.mean(axis=1) / measured[0].mean()
    variances = (pooled - ratios[:, None] * measured[0]).var(axis=1) / measured[0].mean() ** 2 / measured.shape[1]
    # A handful of hits that all stayed put is no proof that nothing is lost.
    variances += 1 / np.count_nonzero(measured[0])
    trust = _PRIOR_ERROR**2 / (_PRIOR_ERROR**2 + variances)
    ratios = np.maximum(prior + trust * (ratios - prior), _LEAST_OF_PREDICTED)
    return ratios * expected, np.sqrt(trust * variances) * expected
