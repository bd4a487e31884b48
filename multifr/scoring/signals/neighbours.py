"""What other users chose soon after, or around the time of, this user's recent items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask, grown
from multifr.data.kernels import kernel
from multifr.data.timelines import Timelines
from multifr.scoring.history import FADES, History
from multifr.scoring.pool import Candidates, Pool, best
from multifr.scoring.signals.base import Past, Reason, Signal, Tally
from multifr.scoring.signals.pairs import AFTER, AROUND, NEIGHBOURS, SHRINKAGE, fresh_pairs, tabulate

LIVE_NEIGHBOURS = 32
_TYPICAL_USERS = 50
_SUMS = 4
_FEATURES = 3 * _SUMS
# For each item that is asked for, about so many pairs are read.
_PAIRS_READ = 12
# Live pairs are recent ones, and so lead to what is chosen now.
_LIVE_PROMISE = 4


@dataclass
class Neighbours(Signal):
    """Item i's best neighbours are `targets[offsets[i]:offsets[i + 1]]`, so size grows in step with the catalogue.

    `counts` has two columns for each: how often it came soon after, and how often within 30 events either way.
    Only a user's first event on an item counts. `users` are each item's, by which counts are scaled as in a cosine.
    """

    kind = "neighbours"

    offsets: Ints
    targets: Ints
    counts: Floats
    users: Floats
    n_actions: int

    def __post_init__(self) -> None:
        # Live pairs have a table of their own, with a row only for the items that have some. Row 0 stays empty.
        self._users, self._scales = self.users, (self.users + SHRINKAGE) ** -0.5
        self._rows, self._n_rows = np.zeros(len(self.users), np.int32), 1
        self._live_targets = np.zeros((1, LIVE_NEIGHBOURS), np.int32)
        self._live_counts = np.zeros((1, LIVE_NEIGHBOURS, 2), np.float32)

    @classmethod
    def fit(cls, past: Past) -> Self:
        return cls(*tabulate(past.timelines, past.n_items, past.ranks), past.n_actions)

    @property
    def prior(self) -> Sequence[float]:
        return [3.0] * _SUMS + [0.0] * (_FEATURES - _SUMS + self.n_actions)

    @property
    def rules(self) -> Mapping[str, Sequence[int]]:
        return {"neighbours of recent events": range(_SUMS)}

    def describe(self, history: History, candidates: Candidates, used: Sequence[bool], features: Floats) -> None:
        items, recency = history.recent(self.n_actions)
        _describe(items, recency, *self._tables, candidates.keys, candidates.columns, features)

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        items, recency = history.recent(self.n_actions)
        return best(*_gather(items, recency, *self._tables, pool.mask, pool.scratch, count), 2 * count)

    @property
    def _tables(self) -> tuple[Ints, Ints, Floats, Ints, Ints, Floats, Floats]:
        return self.offsets, self.targets, self.counts, self._rows, self._live_targets, self._live_counts, self._scales

    def tally(self, timelines: Timelines, fresh: Mask) -> Tally:
        return fresh_pairs(timelines, fresh, LIVE_NEIGHBOURS)

    def absorb(self, tally: Tally) -> None:
        items, sources, targets, amounts = tally
        n_items = int(max(items.max(initial=0), sources.max(initial=0))) + 1
        self._users, self._rows = grown(self._users, n_items), grown(self._rows, n_items)
        self._scales = grown(self._scales, n_items, SHRINKAGE**-0.5)
        np.add.at(self._users, items, 1)
        self._scales[items] = (self._users[items] + SHRINKAGE) ** -0.5
        most_rows = self._n_rows + len(np.unique(sources[self._rows[sources] == 0]))
        self._live_targets = grown(self._live_targets, most_rows)
        self._live_counts = grown(self._live_counts, most_rows)
        self._n_rows = _follow(
            sources, targets, amounts, self._rows, self._live_targets, self._live_counts, self._n_rows
        )

    def reasons(self, history: History, items: Ints, pool: Pool, now: float) -> list[Reason]:
        sources, weights = history.recent(self.n_actions)
        reasons = [Reason("like what this user chose")] * len(items)
        if not len(sources):
            return reasons
        links = np.array([self._links(source, items) for source in sources.tolist()]) * weights[1, :, None, None]
        for place, strongest in enumerate(links.sum(axis=2).argmax(axis=0).tolist()):
            after, around = links[strongest, place].tolist()
            if after or around:
                words = "often follows {}" if after > around / 4 else "often chosen with {}"
                reasons[place] = Reason(words, int(sources[strongest]))
        return reasons

    def _links(self, source: int, items: Ints) -> Floats:
        """Its scaled counts with each of the items."""
        if source >= len(self._rows):
            return np.zeros((len(items), 2), np.float32)
        fitted = slice(*self.offsets[source : source + 2]) if source < len(self.offsets) - 1 else slice(0)
        row = self._rows[source]
        targets = np.concatenate([self.targets[fitted], self._live_targets[row]])
        counts = np.concatenate([self.counts[fitted], self._live_counts[row]])
        return (items[:, None] == targets).astype(np.float32) @ counts * self._scales[source]


@kernel("rows", "targets", "counts")
def _follow(
    sources: Ints, others: Ints, amounts: Floats, rows: Ints, targets: Ints, counts: Floats, n_rows: int
) -> int:
    """Adds pairs to the live table. In a full row the rarest pair gives way."""
    for pair in range(len(sources)):
        source, target = sources[pair], others[pair]
        if not rows[source]:
            rows[source], n_rows = n_rows, n_rows + 1
        row, place = rows[source], 0
        for slot in range(LIVE_NEIGHBOURS):
            if targets[row, slot] == target:
                place = slot
                break
            if counts[row, slot, AROUND] < counts[row, place, AROUND]:
                place = slot
        if targets[row, place] != target:
            targets[row, place], counts[row, place, AFTER], counts[row, place, AROUND] = target, 0, 0
        counts[row, place, AFTER] += amounts[pair, AFTER]
        counts[row, place, AROUND] += amounts[pair, AROUND]
    return n_rows


@kernel("features", fastmath=True)
def _describe(
    items: Ints,
    recency: Floats,
    offsets: Ints,
    targets: Ints,
    counts: Floats,
    rows: Ints,
    live_targets: Ints,
    live_counts: Floats,
    scales: Floats,
    keys: Ints,
    columns: Ints,
    features: Floats,
) -> None:
    """Each of four faded sums gives three features: its root, itself, and its root by the candidate's rarity.

    One more sum for each action follows them.
    """
    # By a candidate's column plus 1, so that the other items add to the first entry and need no branch.
    sums = np.zeros(_SUMS * (len(keys) + 1), np.float32)
    for event in range(len(items)):
        source = items[event]
        if source >= len(rows):
            continue
        scale, by_action, action = scales[source], np.float32(0), 0
        for each in range(len(features) - _FEATURES):
            if recency[len(FADES) + each, event]:
                by_action, action = scale * recency[len(FADES) + each, event], _FEATURES + each
        last, lately, long = scale * recency[0, event], scale * recency[1, event], scale * recency[2, event]
        first, end = offsets[min(source, len(offsets) - 1)], offsets[min(source + 1, len(offsets) - 1)]
        row = rows[source]
        for live in range(1 + (row > 0)):
            others, pairs = (live_targets[row], live_counts[row]) if live else (targets[first:end], counts[first:end])
            for place in range(len(others)):
                # Unsigned indices spare the check for negative ones, which would cost as much as the sums.
                column = np.uint32(columns[np.uint32(others[place])] + 1 if others[place] < len(columns) else 0)
                at, after, around = _SUMS * column, pairs[place, AFTER], pairs[place, AROUND]
                sums[at] += last * after
                sums[at + 1] += lately * after
                sums[at + 2] += lately * around
                sums[at + 3] += long * around
                if by_action and column:
                    features[action, column - 1] += by_action * around
    for place, key in enumerate(keys):
        own = sums[_SUMS * (place + 1) :]
        if not (own[3] or len(features) > _FEATURES):
            continue
        scale = scales[min(key, len(scales) - 1)]
        rarity = np.log(scale * np.float32(_TYPICAL_USERS**0.5))
        for each in range(_SUMS):
            root = np.sqrt(own[each] * scale)
            features[each, place], features[_SUMS + each, place] = root, root * root
            features[2 * _SUMS + each, place] = root * rarity
        for action in range(_FEATURES, len(features)):
            features[action, place] *= scale


@kernel("places")
def _gather(
    items: Ints,
    recency: Floats,
    offsets: Ints,
    targets: Ints,
    counts: Floats,
    rows: Ints,
    live_targets: Ints,
    live_counts: Floats,
    scales: Floats,
    listable: Mask,
    places: Ints,
    count: int,
) -> tuple[Ints, Floats]:
    """The best listable neighbours of some items, and the promise of each. `places` are -1 before and after."""
    room, n, whole = len(items) * (NEIGHBOURS + LIVE_NEIGHBOURS), 0, recency[: len(FADES)].sum()
    keys, promise = np.empty(room, np.int32), np.zeros(room, np.float32)
    for event in range(len(items)):
        source, share = items[event], recency[0, event] + recency[1, event] + recency[2, event]
        if source >= len(rows) or not share:
            continue
        first, end = offsets[min(source, len(offsets) - 1)], offsets[min(source + 1, len(offsets) - 1)]
        row, weight = rows[source], share * scales[source]
        for live in range(1 + (row > 0)):
            others, pairs = (live_targets[row], live_counts[row]) if live else (targets[first:end], counts[first:end])
            # Fitted pairs have the best first.
            left = LIVE_NEIGHBOURS if live else int(_PAIRS_READ * count * share / whole) + 1
            worth = np.float32(weight * _LIVE_PROMISE if live else weight)
            for place in range(len(others)):
                target, around = np.uint32(others[place]), pairs[place, AROUND]
                if around and target < len(listable) and listable[target]:
                    # Without a branch on whether it is new, which nothing could foresee.
                    new = places[target] < 0
                    at = np.uint32(n if new else places[target])
                    keys[at], places[target], n = target, at, n + new
                    promise[at] += worth * (np.float32(3) * pairs[place, AFTER] + around)
                    left -= 1
                    if not left:
                        break
    for place in range(n):
        promise[place] *= np.sqrt(scales[keys[place]])
        places[keys[place]] = -1
    return keys[:n], promise[:n]
