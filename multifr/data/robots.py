"""Keeping any one user's weight within a keen shopper's. The further beyond that a user is, the less of them counts."""

import math

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Ints, Mask
from multifr.data.events import Events
from multifr.data.ranks import ALONE, Ranks

_YARDSTICK = 20
_KEENER = 2
_ALWAYS_COUNTED = 30


def keen_limit(counts: Ints, n_users: int, ranks: Ranks = ALONE) -> int:
    """Twice the events of the 20th busiest user, which a few robots cannot raise. `counts` are by user.

    The yardstick is a busier user where `n_users` is small, and a less busy one where it is very large.
    """
    place = max(min(_YARDSTICK, math.ceil(n_users / 5)), math.isqrt(n_users) // 10, 1)
    busiest = np.sort(np.concatenate(ranks.gather(np.sort(counts)[-place:])))
    return max(_KEENER * int(busiest[-place]) if len(busiest) >= place else 0, _ALWAYS_COUNTED)


def counted(counts: Ints, limit: int) -> Ints:
    """How many of so many events count: all up to the limit, and then ever fewer."""
    return np.minimum(counts, np.maximum(limit**2 // np.maximum(counts, 1).astype(np.int64), _ALWAYS_COUNTED))


def thinned(events: Events, ranks: Ranks = ALONE) -> Events:
    """Where a user has too many events of a type, only the newest stay. These very events if nobody has."""
    shape = len(events.type_names), int(events.users.max(initial=0)) + 1
    by_type = csr_array((np.ones(len(events), np.int32), (events.types, events.users)), shape)
    n_users, kept = ranks.count(np.bincount(by_type.indices)), np.ones(len(events), np.bool_)
    for code in np.flatnonzero(ranks.total(by_type.sum(axis=1)) > _ALWAYS_COUNTED).tolist():
        own = slice(*by_type.indptr[code : code + 2])
        limit = keen_limit(by_type.data[own], n_users, ranks)
        if len(busy := by_type.indices[own][by_type.data[own] > limit]):
            rows = np.flatnonzero((events.types == code) & np.isin(events.users, busy))
            kept[rows] = _newest(events[rows], limit)
    return events if kept.all() else events[kept]


def _newest(events: Events, limit: int) -> Mask:
    # Ties are scrambled, or undated events would keep the items with the highest keys.
    scrambled = events.items.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    order = np.lexsort((scrambled, events.times, events.dated, events.users))
    counts = np.unique(events.users, return_counts=True)[1]
    kept = np.empty(len(events), np.bool_)
    kept[order] = np.arange(len(events)) >= np.repeat(counts.cumsum() - counted(counts, limit), counts)
    return kept
