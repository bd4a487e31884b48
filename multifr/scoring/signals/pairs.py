"""Counting which items users chose near each other in time. Only a user's first positive on an item counts."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.kernels import kernel
from multifr.data.ranks import ALONE, Ranks
from multifr.data.timelines import Timelines

NEIGHBOURS = 100
WINDOW = 30
SHRINKAGE = 1
# A pair's two counts: how often its target came soon after its source, and how often near it either way.
AFTER, AROUND = 0, 1

_AFTER_FADE = 0.6
_AROUND_HALF = 8
_PAIRS_AT_ONCE = 2**20
_LISTED_EVENTS = 2000

# Some sources' pairs: where each source's begin, their targets, and their counts.
Table = tuple[Ints, Ints, Floats]


def tabulate(
    timelines: Timelines, n_items: int, ranks: Ranks = ALONE, fresh: Mask | None = None, most: int = NEIGHBOURS
) -> tuple[Ints, Ints, Floats, Floats]:
    """Each item's `most` strongest pairs over all ranks' users, and its number of users. A pair needs a `fresh` event.

    It takes a block of sources at a time. One rank adds up all ranks' counts for it, so none is cut off too early.
    """
    offsets, items, starts, sizes, first = _firsts(timelines, fresh)
    firsts = offsets, items, starts, sizes, np.ones(len(items), np.bool_) if fresh is None else fresh[first]
    rows = np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
    by_item = csr_array((rows, items, np.arange(len(items) + 1)), (len(items), n_items)).tocsc()
    item_offsets, events = by_item.indptr.astype(np.int64), by_item.indices.astype(np.int64)
    users = ranks.total(np.diff(item_offsets))
    scales, sums = ((users + SHRINKAGE) ** -0.5).astype(np.float32), np.zeros((n_items, 2), np.float32)
    room = np.append(0, np.minimum(users * 2 * WINDOW, n_items).cumsum())
    edges = np.append(np.unique(room[:-1] // _PAIRS_AT_ONCE, return_index=True)[1], n_items)
    own = {}
    for number, (start, end) in enumerate(pairwise(edges.tolist())):
        block = item_offsets[start : end + 1], events, by_item.data, int(room[end] - room[start])
        if parts := ranks.gather_at(number % ranks.size, _count(*firsts, *block, _WEIGHTS, sums)):
            own[number] = _strongest(*_summed(parts, n_items), scales, most)
    kept = [table for _, table in sorted(ranks.joined(list(own.items())))]
    lengths, targets, counts = map(np.concatenate, zip(*kept, strict=True))
    return np.append(0, lengths.cumsum()), targets, counts, users.astype(np.float32)


def fresh_pairs(timelines: Timelines, fresh: Mask, most: int) -> tuple[Ints, Ints, Ints, Floats]:
    """The items of the fresh events that count; and the sources, targets and counts of the pairs that have one.

    Many events' pairs are added up, and each source keeps only its `most` strongest.
    """
    offsets, items, starts, sizes, first = _firsts(timelines, fresh)
    counted = fresh[first]
    if np.count_nonzero(counted) <= _LISTED_EVENTS:
        return items[counted], *_with_fresh(offsets, items, starts, sizes, counted, _WEIGHTS)
    ends, targets, counts, _ = tabulate(timelines, timelines.n_items, ALONE, fresh, most)
    return items[counted], np.arange(timelines.n_items, dtype=np.int32).repeat(np.diff(ends)), targets, counts


def _pair_weights() -> Floats:
    """By twice the distance between two events: what their pair adds to each of the two counts."""
    distances = np.arange(4 * WINDOW) / 2
    after = _AFTER_FADE ** np.maximum(distances - 1, 0)
    return np.column_stack([after, 1 / (1 + distances / _AROUND_HALF)]).astype(np.float32)


_WEIGHTS = _pair_weights()


def _firsts(timelines: Timelines, fresh: Mask | None = None) -> tuple[Ints, Ints, Ints, Ints, Mask]:
    """Each user's first positive on each item: offsets, items, where each one's moment starts, and its size."""
    first = timelines.firsts(fresh)
    offsets = np.append(0, first.cumsum())[timelines.offsets]
    times = timelines.times[first]
    starts = np.ones(len(times) + 1, np.bool_)
    starts[1:-1] = times[1:] != times[:-1]
    starts[offsets] = True
    edges = np.flatnonzero(starts)
    sizes = np.diff(edges)
    return offsets, timelines.items[first], edges[:-1].repeat(sizes), sizes.repeat(sizes), first


def _summed(tables: Sequence[Table], n_items: int) -> Table:
    if len(tables) == 1:
        return tables[0]
    # SciPy adds both counts at once if they pass for a complex number.
    parts = (
        csr_array((counts.view(np.complex64)[:, 0], targets, offsets), (len(offsets) - 1, n_items))
        for offsets, targets, counts in tables
    )
    whole = reduce(add, parts)
    return whole.indptr.astype(np.int64), whole.indices.astype(np.int32), whole.data.view(np.float32).reshape(-1, 2)


@kernel("sums")
def _count(
    offsets: Ints,
    items: Ints,
    starts: Ints,
    sizes: Ints,
    fresh: Mask,
    item_offsets: Ints,
    events: Ints,
    rows: Ints,
    room: int,
    weights: Floats,
    sums: Floats,
) -> Table:
    """All pairs of the sources whose `events`, in these `rows`, lie between `item_offsets`. `sums` is left at zero."""
    found, n = np.zeros(len(item_offsets), np.int64), 0
    targets, counts = np.empty(room, np.int32), np.empty((room, 2), np.float32)
    for source in range(len(item_offsets) - 1):
        for entry in range(item_offsets[source], item_offsets[source + 1]):
            event, row = events[entry], rows[entry]
            for other in range(max(event - WINDOW, offsets[row]), min(event + WINDOW + 1, offsets[row + 1])):
                if other == event or not (fresh[event] or fresh[other]):
                    continue
                # Twice the distance between the two moments' middles; within a moment, twice the mean distance.
                apart = 2 * (starts[other] - starts[event]) + sizes[other] - sizes[event]
                step = min(abs(apart) if apart else 2 * (sizes[event] + 1) // 3, len(weights) - 1)
                target = items[other]
                if not sums[target, AROUND]:
                    targets[n], n = target, n + 1
                sums[target, AFTER] += weights[step, AFTER] * (1.0 if apart > 0 else 0.0 if apart else 0.5)
                sums[target, AROUND] += weights[step, AROUND]
        for place in range(found[source], n):
            counts[place, AFTER], counts[place, AROUND] = sums[targets[place], AFTER], sums[targets[place], AROUND]
            sums[targets[place], AFTER] = sums[targets[place], AROUND] = 0
        found[source + 1] = n
    return found, targets[:n], counts[:n]


@kernel()
def _strongest(offsets: Ints, targets: Ints, counts: Floats, scales: Floats, most: int) -> tuple[Ints, Ints, Floats]:
    """How many pairs each source keeps, and those, the best first."""
    lengths, room = np.zeros(len(offsets) - 1, np.int64), 0
    for source in range(len(lengths)):
        lengths[source] = min(offsets[source + 1] - offsets[source], most)
        room += lengths[source]
    kept_targets, kept_counts, n = np.empty(room, np.int32), np.empty((room, 2), np.float32), 0
    promise, chosen = np.empty(most, np.float32), np.empty(most, np.int64)
    for source in range(len(lengths)):
        kept = 0
        for pair in range(offsets[source], offsets[source + 1]):
            value = (3 * counts[pair, AFTER] + counts[pair, AROUND]) * scales[targets[pair]]
            if kept < most or value > promise[kept - 1]:
                kept = min(kept + 1, most)
                place = kept - 1
                while place and promise[place - 1] < value:
                    promise[place], chosen[place] = promise[place - 1], chosen[place - 1]
                    place -= 1
                promise[place], chosen[place] = value, pair
        for pair in chosen[:kept]:
            kept_counts[n, AFTER], kept_counts[n, AROUND] = counts[pair, AFTER], counts[pair, AROUND]
            kept_targets[n], n = targets[pair], n + 1
    return lengths, kept_targets, kept_counts


@kernel()
def _with_fresh(
    offsets: Ints, items: Ints, starts: Ints, sizes: Ints, fresh: Mask, weights: Floats
) -> tuple[Ints, Ints, Floats]:
    """Weighed as by `_count`."""
    room, n = 0, 0
    for event in range(len(items)):
        room += 4 * WINDOW * fresh[event]
    sources, targets, counts = np.empty(room, np.int32), np.empty(room, np.int32), np.empty((room, 2), np.float32)
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            if not fresh[event]:
                continue
            for other in range(max(event - WINDOW, offsets[user]), min(event + WINDOW + 1, offsets[user + 1])):
                for turn in range(0 if other == event else 1 if fresh[other] else 2):
                    source, target = (other, event) if turn else (event, other)
                    apart = 2 * (starts[target] - starts[source]) + sizes[target] - sizes[source]
                    step = min(abs(apart) if apart else 2 * (sizes[source] + 1) // 3, len(weights) - 1)
                    counts[n, AFTER] = weights[step, AFTER] * (1.0 if apart > 0 else 0.0 if apart else 0.5)
                    sources[n], targets[n], counts[n, AROUND] = items[source], items[target], weights[step, AROUND]
                    n += 1
    return sources[:n].copy(), targets[:n].copy(), counts[:n].copy()
