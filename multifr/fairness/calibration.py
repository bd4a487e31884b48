"""Measuring on held-out moments what prices cost, so that a budget can be turned into their strength."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.errors import TrainingFailed
from multifr.fairness.budget import BudgetCurve
from multifr.fairness.kernel import LEVEL_DEPTH
from multifr.fairness.ledger import Ledger
from multifr.fairness.lists import ListRequest, RankedList, padded
from multifr.fairness.model import BANDS, FairnessModel, HeldOut, SteadyState
from multifr.fairness.moments import JUDGED_RANKS, Moments, Recorder
from multifr.fairness.policy import Policy
from multifr.fairness.sampler import Sampler
from multifr.fairness.simulation import serve, serve_plain, spread
from multifr.measurement import metrics

_SACRIFICES = (0.015, 0.04, 0.075, 0.14, 0.4)
_FIRST_BETA = 0.4
_SETTLING_ROUNDS = (1000, 1000, 2000)
_STEADY_LISTS = 8000
_MEASURED_LISTS = 2000
# Few users need few lists to settle, and more would only fit the prices to them.
_MOST_PASSES = 4
# The margins: for the measurement's own error, and for what differs between held-out and live traffic.
_MARGIN_IN_ERRORS = 1.0
_SPENT = 0.97
# How far the true loss is expected to be from the one that the chances predict, as a share of it.
_PRIOR_ERROR = 0.25
_LEAST_OF_PREDICTED = 0.4
# The users with the least history may lose this much of the budget.
_LIGHT_ALLOWANCE = 1.05
# Their sacrifice is at most this much of the others'.
_LIGHT_BURDEN = 0.8


@dataclass(frozen=True)
class _Point:
    """Where prices settled at one sacrifice: β by band, and exposure by item."""

    betas: Floats
    exposure: Floats


def fit_fairness(
    held_out: Recorder,
    traffic: Recorder,
    catalogue: Catalogue,
    accuracy_budget: float,
    seed: int = 0,
    tick: Callable[[float], None] = lambda _: None,
) -> FairnessModel:
    """`held_out` was scored by a model that had not seen its relevant items, and `traffic` by the one to be served."""
    if not len(held_out) or not len(traffic):
        raise TrainingFailed("No user has enough positives to hold one out for calibration. Add more interactions.")
    rng, moments = np.random.default_rng(seed), held_out.moments()
    draft = _draft(moments, traffic, accuracy_budget)
    past, live = (_Market(draft, each, catalogue, rng) for each in (moments, traffic.moments()))
    judge = _Judge(moments, past)
    past.model = live.model = draft = replace(draft, burdens=_burdens(judge.ideal, past.bands))

    points = [_Point(np.zeros(BANDS), past.plain_exposure)]
    for number, sacrifice in enumerate(_SACRIFICES):
        tick(number / (len(_SACRIFICES) + 2))
        start = (
            points[-1].betas * (sacrifice / _SACRIFICES[number - 1]) ** 0.4 if number else np.full(BANDS, _FIRST_BETA)
        )
        point, served = past.settle(sacrifice, _Point(start, points[-1].exposure), _MEASURED_LISTS)
        points.append(point)
        judge.add(served)
    curve = judge.curve(np.array([0, *_SACRIFICES]), np.array([point.betas for point in points]))

    tick(len(_SACRIFICES) / (len(_SACRIFICES) + 2))
    sacrifice = curve.sacrifice(accuracy_budget)
    betas = np.array([curve.beta(sacrifice, band) for band in range(BANDS)])
    nearest = points[int(np.abs(curve.sacrifices - sacrifice).argmin())].exposure
    settled, _ = live.settle(sacrifice, _Point(betas, nearest), _STEADY_LISTS)
    scales = np.divide(settled.betas, betas, out=np.ones(BANDS), where=betas > 0)
    ndcg, hits = judge.measured[0]
    plain = HeldOut(moments, ndcg, hits, SteadyState(nearest, past.levels, np.ones(BANDS)))
    return replace(draft, curve=curve, steady=SteadyState(settled.exposure, live.levels, scales), held_out=plain)


def _draft(moments: Moments, traffic: Recorder, accuracy_budget: float) -> FairnessModel:
    """A model that has its bands of history, and nothing measured yet."""
    lengths = moments.history_lengths[moments.history_lengths > 0]
    fifths = np.quantile(lengths, np.arange(1, 5) / 5, method="lower") if len(lengths) else np.ones(4)
    steady, nothing = SteadyState(np.zeros(0), np.zeros(BANDS), np.ones(BANDS)), np.zeros(len(moments))
    return FairnessModel(
        traffic.positives,
        traffic.merit(),
        traffic.repeats,
        accuracy_budget,
        np.append(0, fifths).astype(np.int32),
        np.ones(BANDS),
        _flat_curve(0.0, np.zeros(BANDS)),
        steady,
        HeldOut(moments, nothing, nothing, steady),
    )


def _flat_curve(sacrifice: float, betas: Floats) -> BudgetCurve:
    """Gives this sacrifice and these β for any budget."""
    return BudgetCurve(np.array([sacrifice]), betas[None], *np.zeros((6, 1)))


def _burdens(ideal: Floats, bands: Ints) -> Floats:
    """A band whose users choose many items holds more of all hits than of NDCG, so its sacrifice is dearer."""
    sizes = np.bincount(bands, minlength=BANDS)
    burdens = 1 / _filled(np.bincount(bands, ideal, BANDS) / np.maximum(sizes, 1), sizes > 0)
    burdens[:2] = np.minimum(burdens[:2], _LIGHT_BURDEN * np.average(burdens[2:], weights=sizes[2:] + 1e-9))
    return burdens / np.average(burdens, weights=sizes)


def _filled(by_band: Floats, known: Mask) -> Floats:
    """A band without users takes after its neighbours."""
    return np.interp(np.arange(BANDS), np.flatnonzero(known), by_band[known])


class _Market:
    """Some moments, to be served again and again."""

    def __init__(self, model: FairnessModel, moments: Moments, catalogue: Catalogue, rng: np.random.Generator) -> None:
        self.model, self.catalogue, self._rng = model, catalogue, rng
        self._requests = moments.requests(catalogue.available, model.repeats)
        self.bands: Ints = np.searchsorted(model.band_ends, moments.history_lengths)
        self._known = np.bincount(self.bands, minlength=BANDS) > 0
        self.plain = serve_plain(Sampler(model, catalogue, Policy(), Ledger(), Ledger()), self._requests)
        self.plain_exposure = self._exposure(self.plain)
        levels = _chances(self.plain)[:, :LEVEL_DEPTH].mean(axis=1)
        medians = [np.median(levels[self.bands == band]) if known else 0.0 for band, known in enumerate(self._known)]
        self.levels = _filled(np.array(medians), self._known)

    def settle(self, sacrifice: float, point: _Point, lists: int) -> tuple[_Point, list[list[RankedList]]]:
        """Serve in rounds, each from the last one's prices, and then in whole passes of at least so many `lists`."""
        requests, most = self._requests, _MOST_PASSES * len(self._requests)
        for count in _SETTLING_ROUNDS:
            some = [requests[place] for place in np.resize(self._rng.permutation(len(requests)), min(count, most))]
            point, _ = self._round(sacrifice, point, some, 1)
        return self._round(sacrifice, point, requests, min(-(-lists // len(requests)), _MOST_PASSES))

    def _round(
        self, sacrifice: float, start: _Point, requests: Sequence[ListRequest], passes: int
    ) -> tuple[_Point, list[list[RankedList]]]:
        # The first lists would overcorrect for having no history, so the last round stands in for some.
        seeded = start.exposure * (passes * len(requests) / 2 / (1 - metrics.PATIENCE) / max(start.exposure.sum(), 1))
        steady = SteadyState(seeded, self.levels, np.ones(BANDS))
        model = replace(self.model, curve=_flat_curve(sacrifice, start.betas), steady=steady)
        sampler = Sampler(model, self.catalogue, Policy(), Ledger(), Ledger(), seed=int(self._rng.integers(2**63)))
        served = [serve(sampler, requests, self._rng) for _ in range(passes)]
        betas = np.array([strength.beta for strength in sampler.strengths[None][:BANDS]])
        exposure = seeded + sum(self._exposure(lists) for lists in served)
        return _Point(_filled(betas, self._known), exposure.astype(np.float32)), served

    def _exposure(self, lists: Sequence[RankedList]) -> Floats:
        return metrics.item_exposure(padded(lists, JUDGED_RANKS), self.model.n_items).astype(np.float32)


class _Judge:
    """Collects each moment's NDCG and attention-weighted hits, measured and predicted, from the plain order on."""

    def __init__(self, moments: Moments, market: _Market) -> None:
        self._listable, self._light = market.catalogue.available, market.bands <= max(market.bands.min(), 1)
        self._relevant = moments.relevance(len(self._listable))
        n_relevant = np.clip(np.diff(moments.relevant.offsets), 1, JUDGED_RANKS)
        self.ideal: Floats = np.cumsum(metrics.discounts(JUDGED_RANKS))[n_relevant - 1]
        self.measured: list[Floats] = []
        self._predicted: list[Floats] = []
        self._spreads: list[dict[str, float]] = []
        self.add([market.plain])

    def add(self, passes: list[list[RankedList]]) -> None:
        lists = [padded(each, JUDGED_RANKS) for each in passes]
        self.measured.append(self._scores(np.mean([metrics.hits(each, self._relevant) for each in lists], axis=0)))
        self._predicted.append(self._scores(np.mean([_chances(each) for each in passes], axis=0)))
        self._spreads.append(spread(lists[-1], self._listable))

    def curve(self, sacrifices: Floats, betas: Floats) -> BudgetCurve:
        measured, predicted = np.stack(self.measured, axis=1), np.stack(self._predicted, axis=1)
        (ndcg, ndcg_error), (hits, hits_error) = (_loss(*pair) for pair in zip(measured, predicted, strict=True))
        light, _ = _loss(measured[0][:, self._light], predicted[0][:, self._light], ndcg / _lost(predicted[0]))
        margins = ndcg + _MARGIN_IN_ERRORS * ndcg_error, hits + _MARGIN_IN_ERRORS * hits_error
        losses = np.max([*margins, light / _LIGHT_ALLOWANCE], axis=0)
        losses = np.maximum.accumulate(np.append(0, losses[1:] / _SPENT)) + 1e-9 * np.arange(len(losses))
        spreads = np.nan_to_num([list(each.values()) for each in self._spreads]).T
        return BudgetCurve(sacrifices, betas, losses, 1 - ndcg, 1 - hits, *np.ascontiguousarray(spreads))

    def _scores(self, found: Floats) -> Floats:
        ndcg = found @ metrics.discounts(JUDGED_RANKS) / self.ideal
        return np.array([ndcg, found @ metrics.exposure_weights(JUDGED_RANKS)], np.float32)


def _chances(lists: Sequence[RankedList]) -> Floats:
    chances = np.zeros((len(lists), JUDGED_RANKS))
    for row, ranked in zip(chances, lists, strict=True):
        row[: len(ranked.scores)] = ranked.scores
    return chances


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
