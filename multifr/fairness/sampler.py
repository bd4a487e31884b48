"""From chances to lists, given a version, the catalogue, a policy and the ledgers."""

import random
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping, fold
from multifr.data.patch import Patch
from multifr.data.sharing import shared
from multifr.fairness import kernel
from multifr.fairness.attention import assumed_weights
from multifr.fairness.budget import CONTEXT_FACTOR, Correction, Strength, shared_burdens
from multifr.fairness.ledger import NARROWED, NEWCOMERS, REGULARS, Ledger, new_ledgers
from multifr.fairness.lists import Booking, ListQuery, RankedList, limits_of
from multifr.fairness.merchandising import NO_FACTS, ItemFacts, Merchandising
from multifr.fairness.model import BANDS, FairnessModel
from multifr.fairness.pins import Pin, choose_pins, draw_around, rest_of, with_pins
from multifr.fairness.policy import Policy
from multifr.fairness.prices import ItemPrices
from multifr.fairness.providers import Providers
from multifr.fairness.search import restrained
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

_BOOKING_BYTES = 300


class Sampler:
    """Draws a Plackett-Luce sample of the fit items, with the weights

        (chance · exp(β · (item price + offset) + group prices)) ^ (1 / temperature)

    May be built in any thread, since that leaves the ledgers alone, but must be used in only one. `consumer_groups` is
    the attribute that shares the burden, by user key. `previous` is the sampler that this one replaces. Without
    `ledgers` it starts new ones.
    """

    def __init__(
        self,
        fairness: FairnessModel,
        catalogue: Catalogue,
        policy: Policy,
        ledgers: Sequence[Ledger] | None = None,
        consumer_groups: Grouping | None = None,
        previous: "Sampler | None" = None,
        seed: int | None = None,
        facts: ItemFacts = NO_FACTS,
    ) -> None:
        self.listable: Mask = shared(listable_items(policy, catalogue, fairness))
        self.bounds = resolve_targets(policy, catalogue, fairness)
        ledgers, self._random = ledgers or new_ledgers(), random.Random(seed)
        self._band_ends: list[int] = fairness.steady.band_ends.tolist()
        cold, offsets = shared(fairness.cold(len(self.listable))), fairness.tilt.offsets
        self.providers = Providers(policy, catalogue.groups, self.listable, cold)
        self.prices = ItemPrices(fairness.steady.exposure, offsets, self.listable, cold, self.providers, ledgers)
        self._fairness, self._policy, self.bounds_outdated = fairness, policy, False
        self._steering: Steering | None = None
        if self.bounds:
            membership = bound_membership(self.bounds, named_groupings(policy, catalogue, fairness), len(cold))
            self._steering = Steering(self.bounds, membership, self.listable)
            # Bookings name their groups by this object.
            if previous and previous._steering and previous._steering.keys == self._steering.keys:
                self._steering.keys = previous._steering.keys
        self._wanted = Wanted(self.prices, self._steering, seed)
        self.merchandising = Merchandising(policy, catalogue, fairness, self.listable, facts)
        self.is_merchandised = bool(policy.promotions or policy.value)
        self.strengths = _strengths(fairness, policy, consumer_groups)
        self.corrections: defaultdict[tuple[object, ...], Correction] = defaultdict(Correction)
        if previous and previous._aims == self._aims:
            self.corrections = previous.corrections
        self._is_copy = False

    @property
    def _aims(self) -> tuple[object, ...]:
        """What one sampler has learned holds for another with the same."""
        return self.strengths, self._policy.temperature, self._policy.targets, self._policy.value

    def on_copies(self, earlier: "Sampler | None") -> Self:
        """A sampler for one part of a batch. Every fair list moves its prices, and none moves this one's.

        It goes on from the sampler of the `earlier` part, since this one may change between parts.
        """
        other = copy(self)
        ledgers = earlier.prices.ledgers if earlier else [ledger.copy() for ledger in self.prices.ledgers]
        other.corrections = earlier.corrections if earlier else deepcopy(self.corrections)
        other.prices, other._is_copy = self.prices.on(ledgers), True
        other._wanted = Wanted(other.prices, self._steering, int(sum(ledger.lists for ledger in ledgers)))
        return other

    def draw(self, queries: Sequence[ListQuery]) -> list[RankedList]:
        """One list of exactly min(k, eligible) items per query. Recorded fair lists move the prices."""
        lists = []
        for query in queries:
            if self.is_merchandised or query.hit_ranks is not None:
                ranked = self._draw_by_worth(query)
            else:
                ranked = self._draw_fair(query) if query.fair else _draw_plain(query)
                if query.explain:
                    ranked.plain_ranks = _plain_ranks(ranked.items, query)
            lists.append(ranked)
        return lists

    def _draw_by_worth(self, query: ListQuery) -> RankedList:
        (keys, chances), running = query.scored, self.merchandising.running(query.placement)
        query = replace(query, scored=self.merchandising.worth(query, running))
        pins = choose_pins(query, running)
        ranked = self._draw_fair(query, pins) if query.fair else _draw_plain(rest_of(query, pins))
        if not query.fair:
            ranked.items = with_pins(ranked.items, pins)
        promotions = {pin.item: [pin.promotion] for pin in pins}
        for each in running:
            for item in ranked.items[each.members[ranked.items]].tolist() if each.promotion.boost else ():
                promotions.setdefault(item, []).append(each.promotion)
        ranked.scores, ranked.promotions = chances[_places(ranked.items, keys)], promotions
        if query.explain:
            ranked.plain_ranks = _plain_ranks(ranked.items, query, pins)
        return ranked

    def rebook(self, booking: Booking, items: Ints, changes: Floats) -> None:
        """Changes the exposure, rank by rank, of a list that this sampler or an earlier one drew."""
        ledger, steering, stratum = self.prices.ledgers[booking.stratum], self._steering, booking.stratum
        members, steered = kernel.NO_MEMBERSHIPS, kernel.NO_BOUNDS.active
        # Under other targets, what the list did for the old ones no longer matters.
        if steering and booking.groups is steering.keys:
            members, steered = steering.members, booking.steered
            ledger.pressures(steering.keys)
        counted = kernel.rebook(
            np.ascontiguousarray(items, np.int32),
            np.ascontiguousarray(changes, np.float32),
            booking.weight,
            self.prices.items(stratum),
            bool(stratum & NARROWED),
            ledger.unit,
            members,
            steered,
            ledger.recent,
        )
        ledger.advance(counted, 0.0, self.prices.half_life)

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
        self.merchandising.patch(patch, groupings)
        self.providers.patch(keys, patch.catalogue.groups, self.listable[keys], listable)
        self.listable[keys] = listable
        self.prices.patch(keys, listable)
        self._wanted.outdate()
        return listable

    @cached_property
    def _bounded(self) -> set[tuple[str, str, str | None]]:
        return {(bound.attribute, fold(bound.group), bound.placement) for bound in self.bounds}

    def wanted(self) -> tuple[Ints, Mask | None]:
        """Candidates for targets and trial slots, and the items of which targets want each user's best."""
        return self._wanted.now()

    def _draw_fair(self, query: ListQuery, pins: list[Pin] | None = None) -> RankedList:
        narrowed, prices, steering = query.narrowed, self.prices, self._steering
        recorded, first_page = query.record or self._is_copy, query.first_rank == 1
        stratum = NARROWED * narrowed + NEWCOMERS * query.newcomer
        cap = prices.ledgers[stratum].cap
        weight = cap.weigh(query.user) if recorded else 0.0
        stratum += REGULARS * cap.is_regular(query.user)
        ledger, attention = prices.ledgers[stratum], query.attention
        if attention:
            ranks = attention.weights(query.k, query.first_rank, query.newcomer)
        else:
            ranks = assumed_weights(query.k, query.first_rank)
        group = query.consumer_group if query.consumer_group in self.strengths else None
        band = bisect_left(self._band_ends, query.history_length) if first_page and not narrowed else BANDS
        strength = self.strengths[group][band]
        # Targets cost some bands more than their part of the budget, so the others must make up for it.
        # Lists with a context have chances of another shape, so that one strength would cost them far more.
        kind = "context" if len(query.context) else band == BANDS if steering else band
        if kind == "context":
            self.corrections.setdefault((group, kind, stratum), Correction(CONTEXT_FACTOR))
        correction = self.corrections[group, kind, stratum]
        bounds = steering.bounds(query, ledger, ranks.cumulative) if steering else kernel.NO_BOUNDS
        temperature, members = self._policy.temperature, steering.members if steering else kernel.NO_MEMBERSHIPS
        if query.hit_ranks is not None:
            strength, correction, temperature = restrained(strength), Correction(), None
        elif steering and kind == "context":
            # Or the price that other lists need would fill these with one group, whatever that costs.
            bounds = steering.discounted(bounds, correction.discount(self.corrections[group, narrowed, stratum]))
        state = ranks.by_rank, prices.items(stratum), members, bounds
        terms = kernel.Terms(
            self._random.getrandbits(63) if query.seed is None else query.seed % 2**63,
            narrowed,
            *prices.scales(stratum),
            ranks.trial_rank,
            strength.beta * correction.factor,
            strength.typical_level,
            strength.temperature if temperature is None else temperature,
            strength.exploration * ranks.noticed if first_page else 0.0,
            weight,
            ledger.unit,
        )
        if pins:
            drawn = draw_around(pins, query, *state, terms)
        else:
            keys, chances = query.scored
            keys, chances = np.ascontiguousarray(keys, np.int32), np.ascontiguousarray(chances, np.float32)
            drawn = kernel.draw(keys, chances, *state, *limits_of(query.max_per), terms)
        items, chances, kept, kept_first, unfit, trial, exposure = drawn
        if not len(items):
            return RankedList(items, chances, 1.0, 0.0, narrowed)
        ranked = RankedList(items, chances, kept, weight, narrowed, unfit=unfit, trial=trial)
        if recorded:
            ledger.advance(exposure, weight, prices.half_life)
            if strength.sacrifice:
                correction.observe(1 - (1 - min(kept, kept_first)) / strength.sacrifice, weight, strength.most_factor)
        restricted = narrowed or query.withheld is not None
        if steering and restricted:
            ranked.choices = steering.choices(query, bounds)
        if attention and weight:
            groups, size = steering.keys if steering else (), _BOOKING_BYTES + restricted * len(bounds.active)
            ranked.booking = Booking(stratum, weight, ranks.by_rank[1], groups, bounds.active, size)
        return ranked


def _strengths(fairness: FairnessModel, policy: Policy, groups: Grouping | None) -> dict[str | None, list[Strength]]:
    """By consumer group, None for the rest: a strength for each band of history, and a last for all other lists."""
    budget, curve, steady, held_out = fairness.budget(policy), fairness.curve, fairness.steady, fairness.held_out
    burdens: dict[str | None, float] = {None: 1.0}
    if policy.burden_sharing is not None and groups is not None:
        burdens |= shared_burdens(budget, fairness.users, held_out.ndcg, held_out.hits, groups)

    def by_band(burden: float) -> list[Strength]:
        sacrifice = burden * curve.sacrifice(budget)
        betas = steady.beta_scales * [curve.beta(sacrifice, band) for band in range(BANDS)]
        # No band gives up more than the budget allows, so no mixture of them does.
        sacrifices = sacrifice * np.minimum(fairness.tilt.burdens, 1)
        columns = sacrifices.tolist(), betas.tolist(), steady.levels.tolist()
        return [*map(Strength.of, *columns), Strength.of(sacrifice, float(betas[BANDS // 2]), 0.0)]

    return {group: by_band(burden) for group, burden in burdens.items()}


def _draw_plain(query: ListQuery) -> RankedList:
    keys, chances = query.scored
    places = kernel.plain_order(keys, chances, query.k, *limits_of(query.max_per))
    return RankedList(keys[places], chances[places], 1.0, 0.0, query.narrowed)


def _plain_ranks(items: Ints, query: ListQuery, pins: Sequence[Pin] = ()) -> Ints:
    keys, chances = query.scored
    ranked = keys[np.argsort(-chances, kind="stable")][: np.count_nonzero(chances >= 0)]
    if pins:
        ranked = with_pins(ranked[~np.isin(ranked, [pin.item for pin in pins])], pins)
    return query.first_rank + _places(items, ranked)


def _places(items: Ints, keys: Ints) -> Ints:
    """Where each item is among the distinct keys."""
    found = np.flatnonzero(np.isin(keys, items))
    by_key = found[np.argsort(keys[found])]
    return by_key[np.searchsorted(keys[by_key], items)]
