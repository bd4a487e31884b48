"""From requests to lists, given the items, the strength of prices, and the ledger."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints
from multifr.data.groups import Grouping
from multifr.fairness import sampling
from multifr.fairness.budget import Boost, Strength
from multifr.fairness.exploration import FULL_AT_BETA, SLOT_SHARE, Newcomers
from multifr.fairness.ledger import Ledger
from multifr.fairness.prices import COUNTED_RANKS, ItemPrices
from multifr.fairness.steering import Steering
from multifr.fairness.targets import Bound, bound_membership
from multifr.measurement.metrics import discounts, exposure_weights
from multifr.ranking.lists import ListRequest, RankedList
from multifr.scoring.scorer import Scored, Shelf
from multifr.scoring.search import Search

# Prices stand still within a batch, and group prices overshoot if that is long.
_BATCH = 32
_STEERED_BATCH = 16

_discounts = lru_cache(maxsize=256)(discounts)
_exposure_weights = lru_cache(maxsize=256)(exposure_weights)


class Sampler:
    """For user u, a list is the top k of

        worth(score) + min(σ, σ_u)·β·item price + σ·group prices + T·σ_u·Gumbel noise

    where σ_u is the spread of the user's best scores and σ its median over users. The first quarter of a list, at
    most five ranks, is filled without item prices.
    """

    def __init__(
        self,
        shelf: Shelf,
        strength: Strength,
        ledger: Ledger,
        bounds: Sequence[Bound] = (),
        groupings: Mapping[str, Grouping] | None = None,
        previous: "Sampler | None" = None,
        seed: int | None = None,
    ) -> None:
        self.shelf, self.strength, self._ledger = shelf, strength, ledger
        self._spread = shelf.vectors.items.spread
        self._rng = np.random.default_rng(seed)
        self.prices = ItemPrices(shelf.vectors.items, ledger, shelf.listable, shelf.vectors.cold, shelf.keys)
        self.search: Search = Search(shelf, self.prices, previous.search if previous else None)
        self._newcomers = Newcomers(shelf.vectors, shelf.listable, self.prices, ledger)
        self._boost: Boost = Boost(strength, bool(bounds), previous._boost if previous else None)
        self._steering = None
        if bounds:
            membership = bound_membership(list(bounds), groupings or {}, len(shelf.listable))
            self._steering = Steering(list(bounds), membership, shelf.listable, ledger, shelf.keys)

    def rank(self, requests: Sequence[ListRequest]) -> list[RankedList]:
        size = _STEERED_BATCH if self._steering else _BATCH
        lists: list[RankedList] = []
        for start in range(0, len(requests), size):
            batch = requests[start : start + size]
            together = [ask for ask in batch if not _is_special(ask)]
            drawn = iter(self._draw_open(together, self._rng) if together else ())
            served = [self._draw_special(ask) if _is_special(ask) else next(drawn) for ask in batch]
            self._record(batch, served)
            lists += served
        return lists

    def _draw_special(self, request: ListRequest) -> RankedList:
        """A seeded list is drawn alone, since even rounding must not depend on its neighbours in a batch."""
        rng = self._rng if request.seed is None else np.random.default_rng(request.seed % 2**64)
        listable = self.shelf.listable
        if request.candidates is not None:
            keys = np.unique(request.candidates[request.candidates < len(listable)])
            return self._draw_among(request, keys[listable[keys]], rng)
        if request.allowed is None:
            return self._draw_open([request], rng)[0]
        keys = self.search.within(request.allowed, request.vector, request.k + len(request.excluded))
        if self._steering and request.fair and not self.shelf.complete:
            lifted = self._steering.lifted(rng)
            keys = np.union1d(keys, lifted[request.allowed[lifted]])
        return self._draw_among(request, keys, rng)

    def _draw_among(self, request: ListRequest, keys: Ints, rng: np.random.Generator) -> RankedList:
        return self._draw([request], self.shelf.score_items(request, keys), rng)[0]

    def _draw_open(self, requests: Sequence[ListRequest], rng: np.random.Generator) -> list[RankedList]:
        users = self.shelf.user_vectors(requests)
        scored = self.shelf.score(requests, users)
        if self.shelf.complete:
            return self._draw(requests, scored, rng)
        extra = self._steering.lifted(rng) if self._steering else NO_ITEMS
        scored = self.search.widen(scored, requests, users, self._betas(requests) * self._spread, extra)
        lists = self._draw(requests, scored, rng)
        for row, request in enumerate(requests):
            if len(lists[row].items) < request.k:
                keys = self.search.within(self.shelf.listable, request.vector, request.k + len(request.excluded))
                lists[row] = self._draw_among(request, keys, rng)
        return lists

    def _betas(self, requests: Sequence[ListRequest]) -> Floats:
        beta, by_group = self.strength.beta, self.strength.group_betas
        boost = self._boost.factor
        return np.array([boost * by_group.get(ask.consumer_group, beta) * ask.fair for ask in requests], np.float32)

    def _draw(self, requests: Sequence[ListRequest], scored: Scored, rng: np.random.Generator) -> list[RankedList]:
        if not scored.scores.size:
            return [
                RankedList(NO_ITEMS, np.zeros(0, np.float32), 1.0, 0.0, NO_ITEMS if ask.explain else None)
                for ask in requests
            ]
        k = max(request.k for request in requests)
        best = sampling.best_scores(scored.scores, max(k, sampling.SPREAD_DEPTH))
        columns = self._choose(requests, scored, best, k, rng)
        rows = np.arange(len(requests))[:, None]
        items = scored.keys[columns] if scored.keys.ndim == 1 else scored.keys[rows, columns]
        scores = scored.scores[rows, columns]
        lengths = [
            min(ask.k, found) for ask, found in zip(requests, (scores > -np.inf).sum(axis=1).tolist(), strict=True)
        ]
        if len(self._newcomers.items):
            self._admit_newcomers(requests, items, scores, lengths, rng)
        kept = _utility_kept(scores, best, scored.baselines, lengths)
        lists = [RankedList(items[row, :n], scores[row, :n], kept[row], 0.0) for row, n in enumerate(lengths)]
        for row, request in enumerate(requests):
            if request.explain:
                lists[row].plain_ranks = _plain_ranks(lists[row].scores, scored.scores[row], request.first_rank)
        return lists

    def _choose(
        self, requests: Sequence[ListRequest], scored: Scored, best: Floats, k: int, rng: np.random.Generator
    ) -> Ints:
        fair = np.array([request.fair for request in requests], np.float32)
        # Where scores tie, prices and noise must still decide.
        spreads = np.maximum(sampling.spreads(best), 1e-3 * self._spread)
        weights = self._betas(requests) * np.minimum(spreads, self._spread)
        offer = sampling.Offer(
            sampling.worth(scored.scores, best),
            weights[:, None] * scored.by_column(self.prices.of),
            self.strength.temperature * spreads * fair,
            np.array([sampling.head_length(request.k, request.first_rank) for request in requests]),
        )
        if self._steering is None:
            return sampling.sample(offer, k, rng)
        bonus = (self._spread * fair)[:, None] * scored.by_column(self._steering.bonus)
        return sampling.sample_steered(offer, bonus, np.array([request.first_rank for request in requests]), k, rng)

    def _admit_newcomers(
        self, requests: Sequence[ListRequest], items: Ints, scores: Floats, lengths: list[int], rng: np.random.Generator
    ) -> None:
        """Now and then a cold item enters a list halfway down, and the last item leaves."""
        pool = self._newcomers.pool()
        if not len(pool):
            return
        chances = SLOT_SHARE * np.minimum(self._betas(requests) / FULL_AT_BETA, 1) * lengths
        for row in np.flatnonzero(rng.random(len(requests)) < chances).tolist():
            welcome = self._steering.bonus(pool) >= 0 if self._steering else True
            end = lengths[row]
            if picked := self._newcomers.pick(requests[row], items[row, :end], welcome):
                place = min(end, COUNTED_RANKS) // 2
                for values, value in zip((items[row], scores[row]), picked, strict=True):
                    values[place + 1 : end] = values[place : end - 1]
                    values[place] = value

    def _record(self, requests: Sequence[ListRequest], lists: list[RankedList]) -> None:
        ledger, counted, weights, recorded = self._ledger, [], [], []
        for request, ranked in zip(requests, lists, strict=True):
            if request.record and request.fair and len(ranked.items):
                ranked.weight = ledger.weigh(request.user)
                counted.append(ranked.items[: max(COUNTED_RANKS + 1 - request.first_rank, 0)])
                weights.append(ranked.weight)
                recorded.append((request, ranked))
                if self.prices.settles_slowly and _is_typical(request):
                    self._boost.observe(ranked.utility_kept, ranked.weight)
        if not recorded:
            return
        slot_weights = np.array(weights, np.float32).repeat([len(items) for items in counted])
        ledger.slots(len(self.shelf.listable))
        ledger.record(np.concatenate(counted), slot_weights, sum(weights), self.prices.half_life)
        self.search.reprice(len(recorded))
        if self._steering:
            exposure = [
                ranked.weight * _exposure_weights(len(ranked.items), ask.first_rank) for ask, ranked in recorded
            ]
            self._steering.step(np.concatenate([ranked.items for _, ranked in recorded]), np.concatenate(exposure))


def _is_special(request: ListRequest) -> bool:
    return request.seed is not None or request.allowed is not None or request.candidates is not None


def _is_typical(request: ListRequest) -> bool:
    """Whether calibration measured lists like this one."""
    return request.vector is not None and request.first_rank == 1 and not _is_special(request)


def _utility_kept(scores: Floats, best: Floats, baselines: Floats, lengths: list[int]) -> list[float]:
    """Predicted DCG over the plain top-k's. An item's gain is what it scores above the average item."""
    k = scores.shape[1]
    gains = np.maximum(np.array([scores, best[:, :k]]) - baselines[:, None], 0)
    if min(lengths) < k:
        gains *= np.arange(k) < np.array(lengths)[:, None]
    served, plain = (gains @ _discounts(k)).tolist()
    return [min(got / most, 1.0) if most > 0 else 1.0 for got, most in zip(served, plain, strict=True)]


def _plain_ranks(listed: Floats, scores: Floats, first_rank: int) -> Ints:
    return first_rank + len(scores) - np.searchsorted(np.sort(scores), listed, side="right")
