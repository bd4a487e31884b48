"""How many users chose each item: ever, and lately."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask, grown
from multifr.data.events import UNDATED
from multifr.data.kernels import kernel
from multifr.data.ranks import Ranks
from multifr.data.timelines import Timelines
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates, Pool, best
from multifr.scoring.signals.base import Past, Reason, Signal, Tally

_SHORTEST_HALF_LIFE = 100
_HALF_LIFE_STEP = 6
_SMOOTHING = np.float32(0.5)
_LITTLE_KNOWN = 0.1
_RESCALE_AFTER = 90
_FORGOTTEN_AFTER = 30
_TRENDING_LIFT = 1.5
_REPROPOSE_EVERY = 50
_LEAST_PROPOSED = 2000
# Another rank tells the ages of its events to within this share.
_AGE_ERROR = 0.002


@dataclass
class Popularity(Signal):
    """The log of each item's faded count of users, at several half-lives. The first never fades.
    One more feature says that an item's first event came after training.

    Half-lives are counted in events, not in seconds. So they suit a news feed and a grocer alike, nothing fades
    overnight or between an old export and the first live event, and a wrong date moves the clock by one event.
    Only a user's first event on an item counts, so nobody can make one trend alone.
    """

    kind = "popularity"

    counts: Floats
    half_lives: Floats
    newest: float
    events_per_second: float

    def __post_init__(self) -> None:
        # Counts are kept as of an earlier reading of the clock, so that an event changes only its own item's.
        self._counts, self._clock, self._newest, self._observed = self.counts, 0.0, self.newest, 0
        # What is derived from the counts must not outlast a recount.
        self._start = object()

    @classmethod
    def fit(cls, past: Past) -> Self:
        dated = past.ranks.count(past.timelines.times > UNDATED)
        steps = np.log(max(dated / 2 / _SHORTEST_HALF_LIFE, 0.5)) // np.log(_HALF_LIFE_STEP) + 1
        return cls._counted(past, np.append(np.inf, _SHORTEST_HALF_LIFE * _HALF_LIFE_STEP ** np.arange(steps)))

    def refit(self, past: Past) -> Self:
        return self._counted(past, self.half_lives)

    @classmethod
    def _counted(cls, past: Past, half_lives: Floats) -> Self:
        timelines, ranks, size = past.timelines, past.ranks, past.n_items + 1
        dated, first = timelines.times > UNDATED, timelines.firsts()
        all_times = ranks.sample(timelines.times[dated])
        later = np.sort(all_times)[len(all_times) // 2 :]
        rate = (
            len(later) * (ranks.count(dated) / len(all_times)) / max(later[-1] - later[0], 1.0) if len(later) else 1.0
        )
        order = np.argsort(times := timelines.times[first & dated])
        items, times = timelines.items[first & dated][order], times[order]
        ages, counts = _ages(times, ranks), np.zeros((size, len(half_lives)))
        counts[:, 0] = np.bincount(timelines.items[first], minlength=size)
        for column, half_life in enumerate(half_lives[1:], 1):
            recent = slice(len(ages) - np.count_nonzero(ages < _FORGOTTEN_AFTER * half_life), None)
            counts[:, column] = np.bincount(items[recent], np.exp2(-ages[recent] / half_life), size)
        newest = max(ranks.gather(float(times.max(initial=UNDATED))))
        return cls(ranks.total(counts).astype(np.float32), half_lives, newest, float(rate))

    @property
    def prior(self) -> Sequence[float]:
        return [0.3] + [0.0] * len(self.half_lives)

    @property
    def rules(self) -> Mapping[str, Sequence[int]]:
        return {"most popular": [0], "trending": range(1, len(self.half_lives))}

    def describe(self, history: History, candidates: Candidates, used: Sequence[bool], features: Floats) -> None:
        _fade(candidates.keys, self._counts, self.counts, self.half_lives, self._clock, self._little_known, features)
        np.log(logs := features[:-1], out=logs)

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        each, deepest = count // 3 if len(history.liked) else count, max(count, _LEAST_PROPOSED)

        def leaders(among: Ints) -> Ints:
            found = [best(among, row, deepest) for row in self._counts.take(among, 0, mode="clip").T]
            orders = (np.argsort(-self._counts.take(keys, 0, mode="clip")[:, at]) for at, keys in enumerate(found))
            return np.array([keys[order] for keys, order in zip(found, orders, strict=True)])

        # Reading a large catalogue's counts is worth it only after many events.
        stamp = deepest, self._stamp(max(_REPROPOSE_EVERY, len(pool.keys) // 200))
        found = known = pool.derived("leaders", lambda: leaders(pool.keys), stamp)
        if pool.patches:
            found = pool.derived(
                "leaders now", lambda: leaders(pool.distinct(*known, pool.fresh)), (stamp, pool.patches)
            )
        return found[:, : max(each, count // len(found))].ravel()

    def tally(self, timelines: Timelines, fresh: Mask) -> Tally:
        counted = fresh & timelines.firsts(fresh)
        return timelines.items[counted], timelines.times[counted]

    def absorb(self, tally: Tally) -> None:
        items, times = tally
        order = np.argsort(times, kind="stable")
        # The last row stays zero, for the items beyond it.
        self._counts = grown(self._counts, int(items.max(initial=0)) + 2)
        self._clock, self._newest = _count(
            self._counts, self.half_lives, items[order], times[order], self.events_per_second, self._clock, self._newest
        )
        self._observed += len(items)

    def reasons(self, history: History, items: Ints, pool: Pool, now: float) -> list[Reason]:
        totals = pool.derived("totals", lambda: self._counts.sum(axis=0) + 1e-20, self._stamp(1000))
        own = self._counts.take(items, 0, mode="clip")
        rising = (own / totals > _TRENDING_LIFT * own[:, :1] / totals[0]) & (own * self._fading >= 2)
        return [Reason("trending" if rises else "popular") for rises in rising.any(axis=1).tolist()]

    def _stamp(self, every: int) -> object:
        """It changes after so many events."""
        return self._start, self._observed // every

    @property
    def _fading(self) -> Floats:
        return np.exp2(-self._clock / self.half_lives).astype(np.float32)

    @cached_property
    def _little_known(self) -> float:
        users = self.counts[:, 0]
        return float(np.quantile(users[users > 0], _LITTLE_KNOWN, method="lower")) if users.any() else 0.0


@kernel("features")
def _fade(
    keys: Ints, counts: Floats, trained: Floats, half_lives: Floats, clock: float, little_known: float, features: Floats
) -> None:
    """The features, before their logs are taken."""
    for column in range(len(half_lives)):
        fading = np.float32(2 ** (-clock / half_lives[column]))
        for place in range(len(keys)):
            features[column, place] = counts[min(keys[place], len(counts) - 1), column] * fading + _SMOOTHING
    for place in range(len(keys)):
        chosen = counts[min(keys[place], len(counts) - 1), 0] > 0
        # The blend never meets an item without events, and where few events mean a hot new item it would take none
        # for hotter still. So such an item passes for a little-known one that nobody has chosen lately.
        features[0, place] = features[0, place] if chosen else np.float32(little_known) + _SMOOTHING
        features[-1, place] = chosen & (trained[min(keys[place], len(trained) - 1), 0] == 0)


def _ages(times: Floats, ranks: Ranks) -> Ints:
    """For each of the sorted times, how many of all ranks' are later."""
    ages = len(times) - times.searchsorted(times, "right")
    back = np.unique(np.geomspace(1, len(times) + 1, int(np.log1p(len(times)) / _AGE_ERROR) + 1).astype(int))
    places = len(times) - back[back <= len(times)][::-1]
    for rank, (marks, later, whole) in enumerate(ranks.gather((times[places], ages[places], len(times)))):
        if rank != ranks.rank:
            ages += np.append(whole, later)[marks.searchsorted(times, "right")]
    return ages


@kernel("counts")
def _count(
    counts: Floats, half_lives: Floats, items: Ints, times: Floats, rate: float, clock: float, newest: float
) -> tuple[float, float]:
    """Adds events in time order. The clock stands still within a moment, and a late event arrives faded by its age."""
    start = 0
    while start < len(items):
        end = start
        while end < len(items) and times[end] == times[start]:
            end += 1
        age = max(newest - times[start], 0.0) * rate
        if times[start] > UNDATED:
            clock += (end - start) * 0.5 ** (age / _SHORTEST_HALF_LIFE)
            newest = max(newest, times[start])
        if clock > _RESCALE_AFTER * _SHORTEST_HALF_LIFE:
            for column in range(1, len(half_lives)):
                fading = np.float32(0.5 ** (clock / half_lives[column]))
                for item in range(len(counts)):
                    counts[item, column] = counts[item, column] * fading if counts[item, column] > 1e-6 else 0
            clock = 0.0
        for column in range(len(half_lives) if times[start] > UNDATED else 1):
            weight = 2.0 ** ((clock - age) / half_lives[column])
            for event in range(start, end):
                counts[items[event], column] += weight
        start = end
    return clock, newest
