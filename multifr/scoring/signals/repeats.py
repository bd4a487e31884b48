"""The user's own past with each item: what they buy again, and what they looked at before buying."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, distinct
from multifr.data.events import CHOSEN, UNDATED
from multifr.data.kernels import kernel
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates, Pool, best
from multifr.scoring.signals.base import Past, Reason, Signal

_EVENTS_READ = 2000
_PRIOR_USERS = 10
# The features' rows. Counts fade by the user's own moments, so that a weekly and a yearly shopper look alike.
_KNOWN, _CHOSEN, _COUNT, _LONG_COUNT, _SHORT_COUNT, _TIMED_COUNT, _MOMENTS_AGO, _AGE = range(8)
_SHARE, _SHARE_SINCE_FIRST, _LOYALTY, _REPEAT_RATE, _ACTIONS = range(8, 13)
_HALF_LIFE_IN_GAPS = 2
_LONG_FADE, _SHORT_FADE = 0.9, 0.6
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


@dataclass
class Repeats(Signal):
    """`rates` are the log of how often each item's users came back to it, over the average; the last is 0.

    `usual_gap` is the median of the seconds between a user's events on one item.
    """

    kind = "repeats"

    rates: Floats
    usual_gap: float
    n_actions: int

    @classmethod
    def fit(cls, past: Past) -> Self | None:
        timelines, ranks = past.timelines, past.ranks
        first = np.isinf(timelines.since)
        again = (timelines.since > 0) & (timelines.since < -UNDATED / 2)
        if not ranks.count((timelines.effects > 0) & ~first):
            return None
        users, returns = (
            ranks.total(np.bincount(timelines.items[which], minlength=past.n_items + 1)) for which in (first, again)
        )
        average = max(returns.sum(), 1) / users.sum()
        rates = np.log((returns / average + _PRIOR_USERS) / (users + _PRIOR_USERS))
        gap = float(np.median(ranks.sample(timelines.since[again]))) if returns.any() else 1.0
        return cls(rates.astype(np.float32), gap, past.n_actions)

    @property
    def prior(self) -> Sequence[float]:
        return [float(row in (_KNOWN, _LONG_COUNT)) for row in range(_ACTIONS + self.n_actions)]

    @property
    def rules(self) -> Mapping[str, Sequence[int]]:
        return {"own favourites": range(_COUNT, _TIMED_COUNT + 1)}

    def describe(self, history: History, candidates: Candidates, used: Sequence[bool], features: Floats) -> None:
        _place(*history.derived(self.kind, self._features), candidates.columns, features)

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        items, features = history.derived(self.kind, self._features)
        if len(items) <= count:
            return items
        listable = pool.mask.take(items, mode="clip")
        return best(items[listable], features[listable, _LONG_COUNT], count)

    def reasons(self, history: History, items: Ints, pool: Pool, now: float) -> list[Reason]:
        return [self._reason(history, item, now) for item in items.tolist()]

    def _reason(self, history: History, item: int, now: float) -> Reason:
        own = np.flatnonzero((history.items == item) & (history.effects > 0))
        if not len(own):
            return Reason("new to this user")
        chosen = own[history.effects[own] == CHOSEN]
        verb, time = ("bought", history.times[chosen[-1]]) if len(chosen) else ("viewed", history.times[own[-1]])
        if time == UNDATED:
            return Reason(f"{verb} before")
        for unit, seconds in _UNITS:
            if (count := int((now - time) // seconds)) > 0:
                return Reason(f"{verb} {count} {unit}{'s' * (count > 1)} ago")
        return Reason(f"{verb} just now")

    def _features(self, history: History) -> tuple[Ints, Floats]:
        """The items of the history, and (items, features)."""
        read = slice(-_EVENTS_READ, None)
        items = history.liked if len(history.items) <= _EVENTS_READ else distinct(history.items[read])
        places = items.searchsorted(history.items[read])
        features = np.zeros((len(items), _ACTIONS + self.n_actions), np.float32)
        _describe(places, history.times[read], history.effects[read], history.actions[read], self.usual_gap, features)
        features[:, _REPEAT_RATE] = features[:, _KNOWN] * self.rates.take(items, mode="clip")
        return items, features


@kernel("features")
def _describe(places: Ints, times: Floats, effects: Ints, actions: Ints, usual_gap: float, features: Floats) -> None:
    moment, counted, counted_at = -1, 0, np.full(len(features), -1)
    long, short = 1 / _LONG_FADE, 1 / _SHORT_FADE
    for event in range(len(places) - 1, -1, -1):
        if event == len(places) - 1 or times[event] != times[event + 1]:
            moment, long, short = moment + 1, long * _LONG_FADE, short * _SHORT_FADE
        if effects[event] <= 0:
            continue
        item = features[places[event]]
        if not item[_KNOWN]:
            item[_KNOWN], item[_MOMENTS_AGO] = 1, np.log1p(moment)
            item[_AGE] = np.log1p(min((times[-1] - times[event]) / usual_gap, 100))
        if effects[event] == CHOSEN:
            item[_CHOSEN] = 1
        if 0 < actions[event] <= len(item) - _ACTIONS:
            item[_ACTIONS + actions[event] - 1] += long
        if counted_at[places[event]] != moment:
            counted_at[places[event]] = moment
            item[_COUNT] += 1
            item[_LONG_COUNT] += long
            item[_SHORT_COUNT] += short
            item[_TIMED_COUNT] += 0.5 ** ((times[-1] - times[event]) / usual_gap / _HALF_LIFE_IN_GAPS)
            item[_SHARE_SINCE_FIRST] = np.log(item[_COUNT] / (moment + 2))
            counted += 1
    loyalty = np.log((counted - features[:, _KNOWN].sum() + 2) / (counted + 8))
    for item in features:
        item[_LOYALTY] = item[_KNOWN] * loyalty
        item[_SHARE] = item[_COUNT] / (moment + 2)
        for row in range(len(item)):
            if row >= _ACTIONS or _COUNT <= row <= _TIMED_COUNT:
                item[row] = np.log1p(item[row])


@kernel("features")
def _place(items: Ints, by_item: Floats, columns: Ints, features: Floats) -> None:
    for place, item in enumerate(items):
        column = columns[item] if item < len(columns) else -1
        if column >= 0:
            for row in range(len(features)):
                features[row, column] = by_item[place, row]
