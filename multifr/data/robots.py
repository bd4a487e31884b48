"""Keeping any one user's weight within a keen shopper's. The further beyond that a user is, the less of them counts."""

import math

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.events import UNDATED, Events
from multifr.data.ranks import ALONE, Ranks
from multifr.data.timelines import SHUFFLE

_YARDSTICK = 20
_KEENER = 2
_ALWAYS_COUNTED = 30


def keen_limit(counts: Ints, n_users: int, ranks: Ranks = ALONE) -> int:
    """Twice the events of the 20th busiest user, which a few robots cannot raise. `counts` are by user.

    The yardstick is a busier user where `n_users` is small, and a less busy one where it is very large.
    """
    place = max(min(_YARDSTICK, math.ceil(n_users / 5)), math.isqrt(n_users) // 10, 1)
    own = np.partition(counts, -place)[-place:] if len(counts) > place else counts
    busiest = np.sort(np.concatenate(ranks.gather(own)))
    return max(_KEENER * int(busiest[-place]) if len(busiest) >= place else 0, _ALWAYS_COUNTED)


def within_limit(users: Ints, items: Ints, times: Floats, limit: int) -> Mask:
    """The events that count: all of a user's up to the limit, and beyond it ever fewer of the newest."""
    # Ties are scrambled, or undated events would keep the items with the highest keys.
    order = np.lexsort((items.astype(np.uint64) * SHUFFLE, times, users))
    counts = np.unique(users, return_counts=True)[1]
    counted = np.minimum(counts, np.maximum(limit**2 // counts, _ALWAYS_COUNTED))
    kept = np.empty(len(users), np.bool_)
    kept[order] = np.arange(len(users)) >= np.repeat(counts.cumsum() - counted, counts)
    return kept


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
            times = np.where(events.dated[rows], events.times[rows], UNDATED)
            kept[rows] = within_limit(events.users[rows], events.items[rows], times, limit)
    return events if kept.all() else events[kept]
