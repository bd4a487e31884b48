"""What fills a list under `max_per` when all the candidates that the scorer proposed belong to full groups."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask, runs
from multifr.data.sharing import shared
from multifr.fairness.lists import MaxPer
from multifr.scoring.pool import Pool

_FIRST_DEPTH, _GROWTH = 32, 8
_CACHED = 8


class Reserve:
    """A pool's items by group, the most wanted first, so that full groups cost nothing to pass over.

    `by_merit` has every item's key in that order. The groups are those of the attribute that leaves least room.
    """

    def __init__(self, by_merit: Ints, pool: Mask, max_per: MaxPer) -> None:
        self._keys, self._pool = shared(by_merit[pool[by_merit]]), pool
        # Items without a label make up a last group, which is never full.
        n_groups, room = len(max_per.limits) + 1, np.append(max_per.limits, len(self._keys))
        tightest = min(
            (firsts[self._keys] for firsts in max_per.firsts),
            key=lambda groups: np.minimum(np.bincount(groups, minlength=n_groups), room).sum(),
        )
        places = np.arange(len(self._keys), dtype=np.int32)
        by_group = csr_array((np.ones(len(places), np.bool_), (tightest, places)), (n_groups, len(places)))
        self._places, self._starts, self._sizes = shared(by_group.indices), by_group.indptr, np.diff(by_group.indptr)
        held = np.flatnonzero(self._sizes)
        self._groups = held[np.argsort(self._places[self._starts[held]])]

    def fitting(self, max_per: MaxPer, barred: Ints, count: int, fresh: Ints = NO_ITEMS) -> Ints:
        """So many items that fit `max_per` together and are not `barred`, or as many as there are.

        `fresh` are the items that have come into the pool, or changed, since this was made.
        """
        groups, depth, found = self._groups, _FIRST_DEPTH, NO_ITEMS
        while len(groups := groups[np.append(max_per.limits, 1)[groups] > 0]):
            first, others = groups[:depth], groups[depth:]
            places = self._places[runs(self._starts[first], np.minimum(self._sizes[first], depth))]
            places = places[self._pool[self._keys[places]] & ~np.isin(self._keys[places], np.append(barred, found))]
            merits: Floats = (len(self._keys) - places).astype(np.float32)
            more = self._keys[places[max_per.best(self._keys[places], merits, count - len(found))]]
            found = np.append(found, more)
            if len(found) == count:
                break
            groups = np.append(first[self._sizes[first] > depth], others)
            max_per, depth = max_per.after(more), depth * _GROWTH
        if len(found) < count and len(fresh := fresh[~np.isin(fresh, np.append(barred, found))]):
            found = np.append(found, fresh[max_per.best(fresh, np.ones(len(fresh), np.float32), count - len(found))])
        return found


class Reserves:
    """Each is made when a list first needs it."""

    def __init__(self, merit: Floats, n_items: int) -> None:
        self._merit, self._n_items = merit, n_items
        self._kept: dict[tuple[Pool, int], tuple[MaxPer, Reserve]] = {}

    def of(self, pool: Pool, max_per: MaxPer) -> Reserve:
        # The entry holds on to the groups, so that no others can take their id.
        key = pool, id(max_per.groups)
        kept = self._kept.pop(key) if key in self._kept else (max_per, Reserve(self._by_merit, pool.mask, max_per))
        self._kept[key] = kept
        if len(self._kept) > _CACHED:
            del self._kept[next(iter(self._kept))]
        return kept[1]

    @cached_property
    def _by_merit(self) -> Ints:
        """Items that the version has not met come last."""
        known = np.argsort(-self._merit[: self._n_items])
        return shared(np.concatenate([known, np.arange(len(known), self._n_items)]).astype(np.int32))
