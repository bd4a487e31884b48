"""Recorded moments, served again and again until prices settle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.errors import TrainingFailed
from multifr.fairness.budget import BudgetCurve
from multifr.fairness.kernel import LEVEL_DEPTH, relative_weight
from multifr.fairness.ledger import Ledger
from multifr.fairness.lists import ListRequest, RankedList, padded
from multifr.fairness.model import BANDS, LIGHT_BANDS, FairnessModel, HeldOut, SteadyState, Tilt
from multifr.fairness.moments import JUDGED_RANKS, Moments, Recorder
from multifr.fairness.policy import Policy
from multifr.fairness.sampler import Sampler
from multifr.fairness.simulation import serve, serve_plain
from multifr.measurement import metrics

FIRST_BETA = 0.7
_SETTLING_ROUNDS = (1000, 1000, 2000)
# Few users need few lists to settle, and more would only fit the prices to them.
_MOST_PASSES = 4
# The users with the least history give up a little less than the others.
_BURDENS = np.where(np.arange(BANDS) < LIGHT_BANDS, 0.9, 1.0)

Passes = list[list[RankedList]]


@dataclass(frozen=True)
class Point:
    """Where prices settled at one sacrifice: β by band, and exposure by item."""

    betas: Floats
    exposure: Floats


def draft_model(held_out: Recorder, traffic: Recorder, accuracy_budget: float) -> FairnessModel:
    """A model that has its bands of history, and nothing measured yet."""
    if not len(held_out) or not len(traffic):
        raise TrainingFailed("No user has enough positives to hold one out for calibration. Add more interactions.")
    moments = held_out.moments()
    band_ends = _band_ends(moments.history_lengths)
    steady, nothing = SteadyState(np.zeros(0), band_ends, np.zeros(BANDS), np.ones(BANDS)), np.zeros(len(moments))
    return FairnessModel(
        traffic.positives,
        traffic.merit(),
        traffic.repeats,
        accuracy_budget,
        no_tilt(len(traffic.positives)),
        _flat_curve(0.0, np.zeros(BANDS)),
        steady,
        HeldOut(moments, nothing, nothing, steady),
        np.zeros(len(traffic.positives), np.bool_),
    )


def no_tilt(n_items: int) -> Tilt:
    return Tilt(np.zeros(n_items, np.float32), _BURDENS)


class Market:
    """`plain` holds each moment's plain list, and `own_levels` its level."""

    def __init__(self, model: FairnessModel, moments: Moments, catalogue: Catalogue, seed: int) -> None:
        self.model, self.catalogue, self.rng = model, catalogue, np.random.default_rng(seed)
        self.requests = moments.requests(catalogue.available, model.repeats)
        self._band_ends = _band_ends(moments.history_lengths)
        self.bands: Ints = np.searchsorted(self._band_ends, moments.history_lengths)
        self._known = np.bincount(self.bands, minlength=BANDS) > 0
        self.plain = serve_plain(self._sampler(model), self.requests)
        self.start = Point(np.full(BANDS, FIRST_BETA), self._exposure(self.plain))
        self.own_levels = np.maximum(chances_of(self.plain)[:, :LEVEL_DEPTH].mean(axis=1), 1e-12)
        medians = [np.median(self.own_levels[self.bands == band]) if self._known[band] else 0 for band in range(BANDS)]
        self._levels = _filled(np.array(medians), self._known)

    def settle(self, sacrifice: float, point: Point, rounds: Sequence[int] = _SETTLING_ROUNDS) -> Point:
        """Serve rounds of so many lists, each from the last one's prices."""
        for count in rounds:
            places = np.resize(self.rng.permutation(len(self.requests)), min(count, _MOST_PASSES * len(self.requests)))
            point, _ = self._round(sacrifice, point, [self.requests[place] for place in places], 1)
        return point

    def serve(self, sacrifice: float, point: Point, lists: int) -> tuple[Point, Passes]:
        """Serve every moment, in as many passes as so many `lists` need."""
        return self._round(sacrifice, point, self.requests, min(-(-lists // len(self.requests)), _MOST_PASSES))

    def steady_state(self, exposure: Floats) -> SteadyState:
        return SteadyState(exposure, self._band_ends, self._levels, np.ones(BANDS))

    def prices(self, point: Point) -> tuple[Floats, Floats]:
        """Each item's price, without its offset, and how much prices weigh in each moment's list."""
        prices = self._sampler(replace(self.model, steady=self.steady_state(point.exposure))).prices
        weights = point.betas[self.bands] * relative_weight(self.own_levels, self._levels[self.bands])
        return prices.of(np.arange(len(self.catalogue.available))), weights

    def _round(
        self, sacrifice: float, start: Point, requests: Sequence[ListRequest], passes: int
    ) -> tuple[Point, Passes]:
        # The first lists would overcorrect for having no history, so the last round stands in for some.
        seeded = start.exposure * (passes * len(requests) / 2 / (1 - metrics.PATIENCE) / max(start.exposure.sum(), 1))
        model = replace(self.model, curve=_flat_curve(sacrifice, start.betas), steady=self.steady_state(seeded))
        sampler = self._sampler(model)
        served = [serve(sampler, requests, self.rng) for _ in range(passes)]
        betas = start.betas * [sampler.corrections[None, band, False].factor for band in range(BANDS)]
        exposure = seeded + sum(self._exposure(lists) for lists in served)
        return Point(_filled(betas, self._known), exposure.astype(np.float32)), served

    def _sampler(self, model: FairnessModel) -> Sampler:
        return Sampler(model, self.catalogue, Policy(), Ledger(), Ledger(), seed=int(self.rng.integers(2**63)))

    def _exposure(self, lists: Sequence[RankedList]) -> Floats:
        return metrics.item_exposure(padded(lists, JUDGED_RANKS), self.model.n_items).astype(np.float32)


def chances_of(lists: Sequence[RankedList]) -> Floats:
    """Each slot's chance, padded with 0."""
    chances = np.zeros((len(lists), JUDGED_RANKS))
    filled = np.arange(JUDGED_RANKS) < np.array([len(ranked.scores) for ranked in lists])[:, None]
    chances[filled] = np.concatenate([ranked.scores for ranked in lists])
    return chances


def _flat_curve(sacrifice: float, betas: Floats) -> BudgetCurve:
    """Gives this sacrifice and these β for any budget."""
    return BudgetCurve(np.array([sacrifice]), betas[None], *np.zeros((7, 1)))


def _band_ends(lengths: Ints) -> Ints:
    fifths = np.quantile(lengths[lengths > 0], np.arange(1, 5) / 5, method="lower") if lengths.any() else np.ones(4)
    return np.append(0, fifths).astype(np.int32)


def _filled(by_band: Floats, known: Mask) -> Floats:
    """A band without users takes after its neighbours."""
    return np.interp(np.arange(BANDS), np.flatnonzero(known), by_band[known])
