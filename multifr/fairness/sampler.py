"""From chances to lists, given a version, the catalogue, a policy and the ledgers."""

import random
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping, fold
from multifr.data.patch import Patch
from multifr.data.sharing import shared
from multifr.fairness import kernel
from multifr.fairness.budget import Strength, shared_burdens
from multifr.fairness.ledger import Ledger
from multifr.fairness.lists import ListRequest, MaxPer, RankedList
from multifr.fairness.model import BANDS, FairnessModel
from multifr.fairness.moments import JUDGED_RANKS
from multifr.fairness.policy import Policy
from multifr.fairness.prices import ItemPrices
from multifr.fairness.steering import Steering
from multifr.fairness.targets import (
    VersionOfRows,
    attribute_name,
    bound_membership,
    listable_items,
    named_groupings,
    resolve_targets,
)
from multifr.fairness.wanted import Wanted
from multifr.measurement.metrics import PATIENCE, discounts, exposure_weights

# A rank's gain is this much NDCG's discount, and the rest attention. At this mix the two lose about alike.
_DISCOUNT_IN_GAIN = 1 / 6
_UNLIMITED = kernel.NO_MEMBERSHIPS, NO_ITEMS


class Sampler:
    """Assigns items to ranks so as to maximise

        Σ gain(rank) · (chance + Gumbel noise) + attention(rank) · level · (β · (item price + offset) + group prices)

    where a list's level is the mean of its best chances. With equal prices that is a Plackett-Luce sample.

    May be built in any thread, since that leaves the ledgers alone, but must be used in only one. `consumer_groups` is
    the attribute that shares the burden, by user key. `previous` is the sampler that this one replaces.
    """

    def __init__(
        self,
        fairness: FairnessModel,
        catalogue: Catalogue,
        policy: Policy,
        ledger: Ledger,
        narrowed_ledger: Ledger,
        consumer_groups: Grouping | None = None,
        previous: "Sampler | None" = None,
        seed: int | None = None,
    ) -> None:
        self.listable: Mask = shared(listable_items(policy, catalogue, fairness))
        self.bounds = resolve_targets(policy, catalogue, fairness)
        self._ledgers, self._random = [ledger, narrowed_ledger], random.Random(seed)
        self._band_ends: list[int] = fairness.steady.band_ends.tolist()
        cold, offsets = shared(fairness.cold(len(self.listable))), fairness.tilt.offsets
        self._prices = ItemPrices(fairness.steady.exposure, offsets, self.listable, cold, ledger, narrowed_ledger)
        self._fairness, self._policy, self._cold, self.bounds_outdated = fairness, policy, cold, False
        self._steering = None
        if self.bounds:
            membership = bound_membership(self.bounds, named_groupings(policy, catalogue, fairness), len(cold))
            self._steering = Steering(self.bounds, membership, self.listable)
        self._wanted = Wanted(self._prices, self.listable & cold, self._steering, self._ledgers, seed)
        self.strengths = _strengths(fairness, policy, consumer_groups, bool(self.bounds))
        for group, learned in previous.strengths.items() if previous else ():
            for place, strength in enumerate(self.strengths.get(group, ())):
                if strength.resumes(learned[place]):
                    self.strengths[group][place] = learned[place]

    def draw(self, requests: Sequence[ListRequest]) -> list[RankedList]:
        """One list of exactly min(k, eligible) items per request. Recorded fair lists move the prices."""
        lists = []
        for request in requests:
            ranked = self._draw_fair(request) if request.fair else _draw_plain(request)
            if request.explain:
                ranked.plain_ranks = _plain_ranks(ranked.items, request)
            lists.append(ranked)
        return lists

    def patch(self, patch: Patch) -> Mask:
        """Returns which of its items are listable. Bounds stay as they were resolved, and may become outdated."""
        keys, policy, model = patch.keys, self._policy, VersionOfRows(self._fairness, patch.keys)
        listable = listable_items(policy, patch.catalogue, model)
        groupings = named_groupings(policy, patch.catalogue, model)
        if self._steering:
            rows = bound_membership(self.bounds, groupings, len(keys))
            self.bounds_outdated |= not self._steering.patch(keys, rows, listable)
        for target in policy.targets:
            name = attribute_name(target.attribute, groupings)
            if target.group is None and name in groupings:
                listed = {fold(groupings[name].labels[group]) for group in groupings[name].sizes(listable).nonzero()[0]}
                covered = listed if target.weights is None else listed & set(map(fold, target.weights))
                self.bounds_outdated |= any((name, label, target.placement) not in self._bounded for label in covered)
        self.listable[keys] = listable
        self._wanted.patch(keys, listable, self._cold[keys])
        return listable

    @cached_property
    def _bounded(self) -> set[tuple[str, str, str | None]]:
        return {(bound.attribute, fold(bound.group), bound.placement) for bound in self.bounds}

    def wanted(self) -> Ints:
        """Items that prices favour, which retrieval must add to a large catalogue's candidates. They rotate."""
        return self._wanted.items()

    def _draw_fair(self, request: ListRequest) -> RankedList:
        narrowed, prices, steering = request.narrowed, self._prices, self._steering
        ledger = self._ledgers[narrowed]
        weight = ledger.cap.weigh(request.user) if request.record else 0.0
        novelty = ledger.cap.novelty(request.user)
        strengths = self.strengths.get(request.consumer_group) or self.strengths[None]
        strength = strengths[BANDS if narrowed else bisect_left(self._band_ends, request.history_length)]
        bounds = steering.bounds(request, ledger, novelty < 1) if steering else kernel.NO_BOUNDS
        first_page = request.first_rank == 1
        per_count, per_steady = (1 / ledger.unit, 0.0) if narrowed else prices.scales()
        items, chances, utility_kept, gain_kept, exposure = kernel.draw(
            np.ascontiguousarray(request.scored.keys, np.int32),
            np.ascontiguousarray(request.scored.chances, np.float32),
            _ranks(request.k, request.first_rank),
            prices.items(narrowed),
            steering.members if steering else kernel.NO_MEMBERSHIPS,
            bounds,
            *_limits(request.max_per),
            narrowed,
            self._random.getrandbits(63) if request.seed is None else request.seed % 2**63,
            per_count,
            per_steady,
            strength.beta,
            strength.typical_level if first_page else 0.0,
            strength.temperature,
            strength.exploration if first_page else 0.0,
            weight,
            weight * novelty,
            ledger.unit,
        )
        if not len(items):
            return RankedList(items, chances, 1.0, 0.0, narrowed)
        ranked = RankedList(items, chances, utility_kept, weight, narrowed)
        if request.record:
            ledger.advance(exposure, weight, prices.half_life / novelty)
            if novelty == 1 and first_page:
                strength.observe(gain_kept, weight)
        if steering and (narrowed or request.withheld is not None):
            ranked.choices = steering.choices(request, bounds)
        return ranked


def _strengths(
    fairness: FairnessModel, policy: Policy, groups: Grouping | None, steered: bool
) -> dict[str | None, list[Strength]]:
    """By consumer group, None for the rest: a strength for each band of history, and a last for narrowed lists."""
    budget, curve, steady, held_out = fairness.budget(policy), fairness.curve, fairness.steady, fairness.held_out
    burdens: dict[str | None, float] = {None: 1.0}
    if policy.burden_sharing is not None and groups is not None:
        burdens |= shared_burdens(budget, fairness.users, held_out.ndcg, held_out.hits, groups)

    def by_band(sacrifice: float) -> list[Strength]:
        betas = steady.beta_scales * [curve.beta(sacrifice, band) for band in range(BANDS)]
        columns = (sacrifice * fairness.tilt.burdens).tolist(), betas.tolist(), steady.levels.tolist()
        narrowed = Strength(sacrifice, float(betas[BANDS // 2]), 0.0, steered)
        return [*(Strength(*row, steered) for row in zip(*columns, strict=True)), narrowed]

    return {group: by_band(burden * curve.sacrifice(budget)) for group, burden in burdens.items()}


def _draw_plain(request: ListRequest) -> RankedList:
    keys, chances = request.scored
    places = kernel.plain_order(keys, chances, request.k, *_limits(request.max_per))
    return RankedList(keys[places], chances[places], 1.0, 0.0, request.narrowed)


def _limits(max_per: MaxPer | None) -> tuple[kernel.Memberships, Ints]:
    if max_per is None:
        return _UNLIMITED
    return kernel.NO_MEMBERSHIPS._replace(starts=max_per.starts, groups=max_per.groups), max_per.limits


def _plain_ranks(items: Ints, request: ListRequest) -> Ints:
    keys, chances = request.scored
    ranked = keys[np.argsort(-chances, kind="stable")]
    found = np.flatnonzero(np.isin(ranked, items))
    by_key = found[np.argsort(ranked[found])]
    return request.first_rank + by_key[np.searchsorted(ranked[by_key], items)]


@lru_cache(maxsize=256)
def _ranks(k: int, first_rank: int) -> Floats:
    exposure, discount = exposure_weights(k, first_rank), discounts(k, first_rank)
    # Cut off where it no longer counts, since numbers near the least that a float can hold are slow.
    exposure[exposure < 1e-12] = 0
    attention = exposure * (1 - PATIENCE)
    gain = (1 - _DISCOUNT_IN_GAIN) * attention + _DISCOUNT_IN_GAIN * discount / discounts(JUDGED_RANKS).sum()
    return np.array([gain, attention, discount, exposure], np.float32)
