"""A search engine's hits. Those that the catalogue lacks cannot be drawn or logged, so they keep the engine's place."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from multifr.data.arrays import NO_ITEMS, Ints
from multifr.fairness.lists import ListQuery, RankedList
from multifr.fairness.search import hit_ranks
from multifr.scoring.pool import Pool
from multifr.service.lists.schemas import ListOptions
from multifr.service.live.ids import ItemIds

# Stands in a cursor for a hit without a key.
UNKNOWN_HIT = -1
_UNKNOWN_WORDS = "not in the catalogue, so it keeps its place among the hits"


class Hits:
    """`scores` are by item id. `uncatalogued` are the ids that have a key only because an event named them."""

    def __init__(self, scores: Mapping[str, float], uncatalogued: Collection[str] = ()) -> None:
        self._scores, self._uncatalogued = scores, uncatalogued
        self._unknown: list[tuple[int, str]] = []
        self._shown_before = 0

    def narrow(self, query: ListQuery, options: ListOptions, ids: ItemIds, pool: Pool, shown_before: int) -> None:
        """To the known hits that may be listed, and the ranks that unknown ones leave them.

        Earlier pages have `shown_before` of the unknown ones.
        """
        ordered = sorted(self._scores, key=self._scores.__getitem__, reverse=True)
        found = (None if each in self._uncatalogued else ids.key(each) for each in ordered)
        keys = np.array([UNKNOWN_HIT if key is None else key for key in found], np.int32)
        barred = [query.excluded, query.context, query.history.done if options.repeats == "never" else NO_ITEMS]
        eligible = pool.holds(keys[keys >= 0] if query.candidates is None else query.candidates)
        eligible = eligible if query.allowed is None else eligible[query.allowed[eligible]]
        kept = np.isin(keys, np.setdiff1d(eligible, np.concatenate(barred)))
        # An unknown hit has no label and no number, and was never bought.
        if not (options.filter or options.range or options.newer_than or options.repeats == "only"):
            named = {*options.exclude, *options.context}
            kept[[n for n in np.flatnonzero(keys < 0).tolist() if ordered[n] not in named][shown_before:]] = True
        ordered, keys = [ordered[n] for n in np.flatnonzero(kept).tolist()], keys[kept]
        self._unknown = [(place, ordered[place]) for place in np.flatnonzero(keys < 0)[: options.k].tolist()]
        self._shown_before, self._k = shown_before, options.k
        room = options.k - sum(place < options.k for place, _ in self._unknown)
        drawn = (keys >= 0) & (room > 0)
        query.k, query.candidates = max(room, 1), keys[drawn]
        query.hit_ranks = hit_ranks(np.array([self._scores[each] for each in ordered], np.float64))[drawn]

    def complete(self, entries: list[dict[str, Any]], ranked: RankedList, query: ListQuery) -> Ints:
        """Puts the unknown hits among the entries. Gives one `UNKNOWN_HIT` for each on this page and those before."""
        is_pinned = [any(each.pin for each in ranked.promotions.get(item, ())) for item in ranked.items.tolist()]
        pinned = [(place, entry) for place, entry in enumerate(entries) if is_pinned[place]]
        others = [entry for place, entry in enumerate(entries) if not is_pinned[place]]
        unknown = self._unknown[: self._k - len(entries)]
        for place, item_id in unknown:
            others.insert(place, {"item_id": item_id, "rank": 0, "score": 0.0})
        for place, entry in pinned:
            others.insert(place, entry)
        for rank, entry in enumerate(others, query.first_rank + self._shown_before):
            if query.explain:
                reasons = {"signal": "search", "text": _UNKNOWN_WORDS, "because_of": [], "moved_by_fairness": 0}
                entry["reasons"] = reasons = entry.get("reasons", reasons)
                reasons["plain_rank"] = rank + reasons["moved_by_fairness"]
            entry["rank"] = rank
        entries[:] = others
        return np.full(self._shown_before + len(unknown), UNKNOWN_HIT, np.int32)
