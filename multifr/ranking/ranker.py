"""One version, one catalogue and one policy, ready to rank: the scorer's chances go to the fair sampler."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.data.patch import Patch
from multifr.fairness.ledger import Ledger
from multifr.fairness.lists import ListQuery, MaxPer, RankedList
from multifr.fairness.merchandising import NO_FACTS, ItemFacts
from multifr.fairness.model import FairnessModel
from multifr.fairness.policy import Policy
from multifr.fairness.sampler import Sampler
from multifr.ranking.reserve import Reserves
from multifr.scoring.pool import Pool, best
from multifr.scoring.query import ruled_out
from multifr.scoring.scored import Scored
from multifr.scoring.scorer import PROPOSED, Scorer
from multifr.scoring.signals import Factors, Text

# Of a cold item's similarity. Its factors, which are only its groups', settle what text leaves open.
_TEXT_SHARE = 0.95
# Of a trained item's, so that the rest of its series comes before what is merely chosen by the same people.
_TRAINED_TEXT_SHARE = 0.35
_TEXT_CANDIDATES = 2500


class Ranker:
    """May be built in any thread, since that leaves the scorer and the ledgers alone, but must be used in only one.

    `previous` is the ranker that this one replaces, whose slow parts are reused. See `Sampler` for the rest.
    """

    def __init__(
        self,
        scorer: Scorer,
        fairness: FairnessModel,
        catalogue: Catalogue,
        policy: Policy,
        ledgers: Sequence[Ledger] | None = None,
        consumer_groups: Grouping | None = None,
        previous: "Ranker | None" = None,
        seed: int | None = None,
        facts: ItemFacts = NO_FACTS,
    ) -> None:
        self.scorer, self.repeats = scorer, fairness.allows_repeats(policy)
        replaced = previous.sampler if previous else None
        self.sampler: Sampler = Sampler(fairness, catalogue, policy, ledgers, consumer_groups, replaced, seed, facts)
        stocked = previous.pool if previous and previous.scorer is scorer else None
        self.pool: Pool = scorer.stock(catalogue, self.sampler.listable, stocked)
        self._reserves = Reserves(fairness.merit, len(catalogue.available))

    def rank(self, queries: Sequence[ListQuery]) -> list[RankedList]:
        """One list of exactly min(k, eligible) items per query. Recorded fair lists move the prices."""
        sampler = self.sampler
        for query in queries:
            wanted, favoured = sampler.wanted() if query.fair else (NO_ITEMS, None)
            if sampler.is_merchandised:
                wanted = np.concatenate([wanted, sampler.merchandising.wanted(query)])
            scored = self.scorer.score(query, self.pool, wanted, favoured)
            if query.max_per and query.candidates is None and len(scored.keys) < len(self.pool.keys):
                scored = self._widened(query, query.max_per, scored, wanted, favoured)
            if query.hit_ranks is not None and query.candidates is not None:
                scored = _of_hits(scored, query.candidates)
            query.scored, history = scored, query.history
            query.history_length, query.newcomer = len(history.liked), not len(history.items)
        return sampler.draw(queries)

    def on_copies(self, earlier: "Ranker | None") -> Self:
        """For one part of an unrecorded batch, whose lists move a copy of the prices. See `Sampler.on_copies`."""
        other = copy(self)
        other.sampler = self.sampler.on_copies(earlier.sampler if earlier else None)
        return other

    def patch(self, patch: Patch) -> None:
        """Its keys must lie within the catalogue, and the masks and limits that queries bring must have it already."""
        for prepared in filter(None, self.pool.prepared.values()):
            prepared.patch(patch)
        self.pool.patch(patch.keys, self.sampler.patch(patch))

    def similar(
        self, item: int, k: int, excluded: Ints = NO_ITEMS, allowed: Mask | None = None, max_per: MaxPer | None = None
    ) -> tuple[Ints, Floats]:
        """The listable items most like this one, with their similarity: by behaviour and by text."""
        if item >= len(self.pool.mask):
            return NO_ITEMS, np.zeros(0, np.float32)
        pool = self.pool if allowed is None else self.pool.narrowed(allowed)
        factors, vectors, asked = self.scorer.model.factors, pool.prepared[Factors.kind], np.array([item])
        wanted = k + len(excluded) + 1 + (4 * PROPOSED if max_per else 0)
        keys = factors.near(vectors.of(asked)[0], pool, wanted, by_angle=True)[0]
        likeness = pool.prepared.get(Text.kind)
        if likeness is not None and not likeness.described[item]:
            likeness = None
        if likeness:
            by_text = wanted + (_TEXT_CANDIDATES if likeness.cold[item] else 4 * PROPOSED)
            keys = np.union1d(keys, likeness.near(asked, np.ones(1, np.float32), pool, by_text))
        barred = np.append(excluded, item)
        if max_per:
            keys = np.union1d(keys, self._reserves.of(pool, max_per).fitting(max_per, barred, 2 * k, pool.fresh))
        keys = pool.distinct(keys[~np.isin(keys, barred)])
        if not len(keys):
            return NO_ITEMS, np.zeros(0, np.float32)
        similarity = vectors.similarity(asked, keys)[0]
        if likeness and not likeness.cold[item]:
            similarity += _TRAINED_TEXT_SHARE * (likeness.cosines(item, keys) - similarity)
        elif likeness:
            cosines = likeness.cosines(item, keys)
            similarity = _TEXT_SHARE * cosines + (1 - _TEXT_SHARE) * max(cosines.max(), 1e-3) * similarity
        if max_per:
            # Raised, since a value below 0 would stand for an ineligible item.
            places = max_per.best(keys.astype(np.int32), similarity + np.float32(2), k)
        else:
            places = best(np.arange(len(keys)), similarity, k)
            places = places[np.argsort(-similarity[places])]
        return keys[places], similarity[places]

    def _widened(
        self, query: ListQuery, max_per: MaxPer, scored: Scored, wanted: Ints, favoured: Mask | None
    ) -> Scored:
        """With more candidates, where the limits pass over so many that the list would be short or end in poor ones."""
        pool = self.pool if query.allowed is None else self.pool.narrowed(query.allowed)
        barred = np.concatenate([ruled_out(query.history, query.repeats), query.excluded, query.context])
        deeper, first = replace(query, k=query.k + PROPOSED), True
        while True:
            keys, chances = scored
            places = max_per.best(keys, chances, query.k)
            if first and len(places) and np.count_nonzero(chances > chances[places[-1]]) > PROPOSED + query.k:
                room, taken = max_per, barred
            elif len(places) < query.k:
                room, taken = max_per.after(keys[places]), np.concatenate([barred, keys])
            else:
                return scored
            spare = self._reserves.of(pool, max_per).fitting(room, taken, 2 * query.k, pool.fresh)
            if not len(spare):
                return scored
            wanted, first = np.concatenate([wanted, spare]), False
            scored = self.scorer.score(deeper, self.pool, wanted, favoured)

    def because_of(self, items: Ints, history: Ints) -> list[Ints]:
        """For each item, up to three items of the history that are most like it."""
        return self.pool.prepared[Factors.kind].nearest(items, history)


def _of_hits(scored: Scored, hits: Ints) -> Scored:
    """Somebody who searches for what their past rules out still gets it, at no chance."""
    order = np.argsort(scored.keys)
    return Scored(hits, np.maximum(scored.chances[order[scored.keys.searchsorted(hits, sorter=order)]], 0))
