"""Recorded moments, served again and again until prices settle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.errors import TrainingFailed
from multifr.fairness.budget import BudgetCurve
from multifr.fairness.kernel import relative_weight
from multifr.fairness.lists import ListQuery, RankedList, padded
from multifr.fairness.model import BANDS, LIGHT_BANDS, FairnessModel, HeldOut, SteadyState, Tilt
from multifr.fairness.moments import Moments, Recorder
from multifr.fairness.policy import Policy
from multifr.fairness.sampler import Sampler
from multifr.fairness.simulation import serve, serve_plain
from multifr.measurement import metrics
from multifr.measurement.metrics import CUTOFF

FIRST_BETA = 0.7
_SETTLING_ROUNDS = (1000, 1000, 2000)
# Few users need few lists to settle, and more would only fit the prices to them.
_MOST_PASSES = 4
# The users with the least history give up a little less than the others.
_BURDENS = np.where(np.arange(BANDS) < LIGHT_BANDS, 0.9, 1.0)

Passes = list[list[RankedList]]


@dataclass(frozen=True)
class Equilibrium:
    """Where prices settled at one sacrifice: β by band, and exposure by item."""

    betas: Floats
    exposure: Floats


def uncalibrated_model(held_out: Recorder, traffic: Recorder, accuracy_budget: float) -> FairnessModel:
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


class PriceSimulation:
    """`plain` holds each moment's plain list, and `own_levels` its level."""

    def __init__(self, model: FairnessModel, moments: Moments, catalogue: Catalogue, seed: int) -> None:
        self.model, self.catalogue, self.rng = model, catalogue, np.random.default_rng(seed)
        self.queries = moments.queries(catalogue.available, model.repeats)
        self._band_ends = _band_ends(moments.history_lengths)
        self.bands: Ints = np.searchsorted(self._band_ends, moments.history_lengths)
        self._known = np.bincount(self.bands, minlength=BANDS) > 0
        self.plain = serve_plain(self._sampler(model), self.queries)
        self.start = Equilibrium(np.full(BANDS, FIRST_BETA), self._exposure(self.plain))
        self.own_levels = np.maximum(chances_of(self.plain).mean(axis=1), 1e-12)
        medians = [np.median(self.own_levels[self.bands == band]) if self._known[band] else 0 for band in range(BANDS)]
        self._levels = _filled(np.array(medians), self._known)

    def settle(self, sacrifice: float, point: Equilibrium, rounds: Sequence[int] = _SETTLING_ROUNDS) -> Equilibrium:
        """Serve rounds of so many lists, each from the last one's prices."""
        for count in rounds:
            places = np.resize(self.rng.permutation(len(self.queries)), min(count, _MOST_PASSES * len(self.queries)))
            point, _ = self._round(sacrifice, point, [self.queries[place] for place in places], 1)
        return point

    def serve(self, sacrifice: float, point: Equilibrium, lists: int) -> tuple[Equilibrium, Passes]:
        """Serve every moment, in as many passes as so many `lists` need."""
        return self._round(sacrifice, point, self.queries, min(-(-lists // len(self.queries)), _MOST_PASSES))

    def steady_state(self, exposure: Floats) -> SteadyState:
        return SteadyState(exposure, self._band_ends, self._levels, np.ones(BANDS))

    def prices(self, point: Equilibrium) -> tuple[Floats, Floats]:
        """Each item's price, without its offset, and how much prices weigh in each moment's list."""
        prices = self._sampler(replace(self.model, steady=self.steady_state(point.exposure))).prices
        weights = point.betas[self.bands] * relative_weight(self.own_levels, self._levels[self.bands])
        return prices.of(np.arange(len(self.catalogue.available))), weights

    def _round(
        self, sacrifice: float, start: Equilibrium, queries: Sequence[ListQuery], passes: int
    ) -> tuple[Equilibrium, Passes]:
        # The first lists would overcorrect for having no history, so the last round stands in for some.
        seeded = start.exposure * (passes * len(queries) / 2 / (1 - metrics.PATIENCE) / max(start.exposure.sum(), 1))
        model = replace(self.model, curve=_flat_curve(sacrifice, start.betas), steady=self.steady_state(seeded))
        sampler = self._sampler(model)
        served = [serve(sampler, queries, self.rng) for _ in range(passes)]
        betas = start.betas * [sampler.corrections[None, band, 0].factor for band in range(BANDS)]
        exposure = seeded + sum(self._exposure(lists) for lists in served)
        return Equilibrium(_filled(betas, self._known), exposure.astype(np.float32)), served

    def _sampler(self, model: FairnessModel) -> Sampler:
        return Sampler(model, self.catalogue, Policy(), seed=int(self.rng.integers(2**63)))

    def _exposure(self, lists: Sequence[RankedList]) -> Floats:
        return metrics.item_exposure(padded(lists, CUTOFF), self.model.n_items).astype(np.float32)


def chances_of(lists: Sequence[RankedList]) -> Floats:
    """Each slot's chance, padded with 0."""
    chances = np.zeros((len(lists), CUTOFF))
    filled = np.arange(CUTOFF) < np.array([len(ranked.scores) for ranked in lists])[:, None]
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
