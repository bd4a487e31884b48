"""What the users with the most items in common chose. Unlike pairs of items, it can tell that several go together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Ints, runs
from multifr.data.events import UNDATED
from multifr.data.kernels import kernel
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates, Pool, best, highest
from multifr.scoring.signals.base import Past, Reason, Signal

# The latest items of the latest users are kept, up to so many in all.
_ITEMS_OF_A_USER, _MOST_KEPT = 128, 3_000_000
_EVENTS_READ, _USERS_OF_AN_ITEM = 100, 300
_FADE, _LEAST_WEIGHT = 0.85, 0.02
_RARITY = 0.3
_NEIGHBOURS, _VOTED_FOR = 200, 400
_TYPICAL_USERS = 50
_FEATURES = 5


@dataclass
class SimilarUsers(Signal):
    """Row r of `offsets` and `items` is one user's, the most recently active first. `holders` is its transpose.

    A user is as similar as the items in common are rare and recent, over the root of their own number of items, and
    their vote counts by the square of that. `own_rows` has each user's row plus 1, or 0, and is all that names them.
    """

    kind = "similar_users"
    by_user = ("own_rows",)

    offsets: Ints
    items: Ints
    holder_offsets: Ints
    holders: Ints
    own_rows: Ints

    def __post_init__(self) -> None:
        self._by_row = np.zeros(len(self.offsets), np.float32)
        self._by_item = np.zeros((len(self.holder_offsets), 2), np.float32)

    @classmethod
    def fit(cls, past: Past) -> Self | None:
        timelines, ranks, first = past.timelines, past.ranks, past.timelines.firsts()
        offsets = np.append(0, first.cumsum())[timelines.offsets]
        users = np.flatnonzero(np.diff(offsets) > 1)
        ends, lengths = offsets[users + 1], np.minimum(np.diff(offsets)[users], _ITEMS_OF_A_USER)
        times = timelines.times[first][ends - 1]
        latest = np.argsort(-times, kind="stable")
        latest = latest[lengths[latest].cumsum() <= ranks.quota(int(lengths.sum()), _MOST_KEPT)]
        users, lengths, times = users[latest], lengths[latest], times[latest]
        own = timelines.items[first][runs(ends[latest] - lengths, lengths)]
        start = ranks.before(len(users))
        items, lengths, times = map(np.concatenate, zip(*ranks.gather((own, lengths, times)), strict=True))
        if not len(items):
            return None
        order, own_rows = np.argsort(-times, kind="stable"), np.zeros(len(timelines), np.int32)
        own_rows[users] = np.argsort(order)[start : start + len(users)] + 1
        items = items[runs((lengths.cumsum() - lengths)[order], lengths[order])]
        return cls._of(lengths[order], items, past.n_items, own_rows)

    @classmethod
    def _of(cls, lengths: Ints, items: Ints, n_items: int, own_rows: Ints) -> Self:
        offsets = np.append(0, lengths.cumsum()).astype(np.int32)
        by_item = csr_array((np.ones(len(items), np.bool_), items, offsets), (len(lengths), n_items)).tocsc()
        return cls(offsets, items, by_item.indptr.astype(np.int32), by_item.indices.astype(np.int32), own_rows)

    def forgetting(self, rows: Ints) -> Self:
        lengths = np.diff(self.offsets)
        gone = np.isin(np.arange(len(lengths)), self.own_rows[rows] - 1)
        return self._of(lengths * ~gone, self.items[~gone.repeat(lengths)], len(self.holder_offsets) - 1, self.own_rows)

    @property
    def prior(self) -> Sequence[float]:
        return [1.0] + [0.0] * (_FEATURES - 1)

    @property
    def rules(self) -> Mapping[str, Sequence[int]]:
        return {"similar users": [0]}

    def describe(self, history: History, candidates: Candidates, used: Sequence[bool], features: Floats) -> None:
        _describe(*history.derived(self.kind, self._votes), self.holder_offsets, candidates.columns, features)

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        items, votes, _ = history.derived(self.kind, self._votes)
        listable = pool.mask.take(items)
        return best(items[listable], votes[listable], count) if len(items) else NO_ITEMS

    def reasons(self, history: History, items: Ints, pool: Pool, now: float) -> list[Reason]:
        return [Reason("chosen by users with similar choices")] * len(items)

    def _votes(self, history: History) -> tuple[Ints, Floats, Floats]:
        """The items that are new to this user and got most votes: their share of those, and their number of voters."""
        own = self.own_rows.item(history.user) - 1 if 0 <= history.user < len(self.own_rows) else -1
        events = history.items, history.times, history.effects
        rows, alike = _alike(*events, own, self.offsets, self.holder_offsets, self.holders, self._by_row)
        voters = highest(alike, _NEIGHBOURS)
        items, votes, counts = _vote(voters, rows, alike, history.liked, self.offsets, self.items, self._by_item)
        kept = highest(votes, _VOTED_FOR)
        return items.take(kept), votes.take(kept), counts.take(kept)


@kernel("sums", fastmath=True)
def _alike(
    items: Ints,
    times: Floats,
    effects: Ints,
    own: int,
    offsets: Ints,
    holder_offsets: Ints,
    holders: Ints,
    sums: Floats,
) -> tuple[Ints, Floats]:
    """The rows that share an item with these events, and how alike each is. `sums` is zeros before and after."""
    read = min(len(items), _EVENTS_READ)
    rows, n, fade, total = np.empty(read * _USERS_OF_AN_ITEM + 1, np.int32), np.uint64(0), 1.0, 1e-20
    for event in range(len(items) - 1, len(items) - 1 - read, -1):
        if event + 1 < len(items) and UNDATED < times[event + 1] != times[event]:
            fade *= _FADE
        if fade < _LEAST_WEIGHT:
            break
        item = items[event]
        if effects[event] <= 0 or item + 1 >= len(holder_offsets) or item in items[event + 1 :]:
            continue
        first, end = holder_offsets[item], holder_offsets[item + 1]
        weight = np.float32(fade * (end - first + 1) ** -_RARITY)
        total += float(weight) ** 2
        for row in holders[first : min(end, first + _USERS_OF_AN_ITEM)]:
            rows[n], n = row, n + np.uint64(sums[np.uint32(row)] == 0)
            sums[np.uint32(row)] += weight
    alike, scale = np.empty(n, np.float32), np.float32(1 / total)
    for place in range(len(alike)):
        row = np.uint32(rows[place])
        alike[place] = scale * sums[row] ** 2 / np.float32(offsets[row + 1] - offsets[row]) if row != own else 0
        sums[row] = 0
    return rows[:n], alike


@kernel("sums", fastmath=True)
def _vote(
    voters: Ints, rows: Ints, alike: Floats, liked: Ints, offsets: Ints, items: Ints, sums: Floats
) -> tuple[Ints, Floats, Floats]:
    """`sums` is zeros before and after."""
    found, n = np.empty(len(voters) * _ITEMS_OF_A_USER + 1, np.int32), np.uint64(0)
    for item in liked:
        sums[min(item, len(sums) - 1), 1] = 1
    for voter in voters:
        row, weight = rows[voter], alike[voter]
        for item in items[offsets[row] : offsets[row + 1] if weight else 0]:
            found[n], n = item, n + np.uint64(sums[np.uint32(item), 1] == 0)
            sums[np.uint32(item), 0] += weight
            sums[np.uint32(item), 1] += np.float32(1)
    votes, counts = np.empty(n, np.float32), np.empty(n, np.float32)
    for place in range(len(votes)):
        item = np.uint32(found[place])
        votes[place], counts[place], sums[item, 0], sums[item, 1] = sums[item, 0], sums[item, 1], 0, 0
    for item in liked:
        sums[min(item, len(sums) - 1), 0] = sums[min(item, len(sums) - 1), 1] = 0
    return found[:n], votes, counts


@kernel("features", fastmath=True)
def _describe(
    items: Ints, votes: Floats, counts: Floats, holder_offsets: Ints, columns: Ints, features: Floats
) -> None:
    most = np.float32(1e-20)
    for vote in votes:
        most = max(most, vote)
    for place, item in enumerate(items):
        column = columns[item] if item < len(columns) else -1
        if column >= 0:
            root, users = np.sqrt(votes[place]), np.float32(holder_offsets[item + 1] - holder_offsets[item] + 1)
            features[0, column], features[1, column] = root, np.sqrt(root)
            features[2, column] = np.sqrt(votes[place] / most)
            features[3, column] = np.sqrt(root * np.sqrt(np.float32(_TYPICAL_USERS) / users))
            features[4, column] = np.sqrt(counts[place] / users)
