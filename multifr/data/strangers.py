"""Bounding what strangers can do for one item. Anybody can make up visitors who click, but not ones who buy."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.events import BROWSED, UNDATED, Events, pair_numbers
from multifr.data.ranks import ALONE, Ranks
from multifr.data.timelines import Timelines

_DAY = 86_400
_RETURNS_TO_FULL_STANDING = 10
# Strangers may be this many times as many as is usual.
_LEEWAY = 2
_RECENT = 0.1
_FEWEST_IN_A_BURST = 10


@dataclass(frozen=True)
class Bursts:
    """Items that had far more strangers on one day than counted. `days` are their midnights in UTC."""

    items: Ints
    days: Floats
    uncounted: Ints


NO_BURSTS = Bursts(np.empty(0, np.int32), np.empty(0), np.empty(0, np.int64))


def standing_of(events: Events) -> Floats:
    """By event, its visitor's: 1 for all who did more than browse, and for a stranger a tenth for each later day."""
    proven = np.zeros(int(events.users.max(initial=0)) + 1, np.bool_)
    proven[events.users[(events.effects != BROWSED) | ~events.dated]] = True
    standing, rows = np.ones(len(events), np.float32), np.flatnonzero(~proven[events.users])
    visits = np.unique(pair_numbers(events.users[rows], _days(events.times[rows])))
    days = np.bincount(visits >> 32, minlength=len(proven))
    standing[rows] = np.minimum((days[events.users[rows]] - 1) / _RETURNS_TO_FULL_STANDING, 1)
    return standing


def as_events(timelines: Timelines) -> Events:
    """Each row is a user."""
    rows = np.arange(len(timelines)).repeat(np.diff(timelines.offsets))
    return Events.of(rows, timelines.items, timelines.times, timelines.effects, dated=timelines.times > UNDATED)


@dataclass(frozen=True)
class StrangerLimit:
    """`ratio` is the shop's usual number of strangers' events to one other, and `shares` the items' of those others.

    So where nearly everyone is a stranger, it binds nowhere.
    """

    ratio: float
    shares: Floats

    @classmethod
    def fit(cls, events: Events, standing: Floats, n_items: int, ranks: Ranks = ALONE) -> Self:
        times, positive = ranks.sample(events.times[events.dated]), events.effects > 0
        recent = events.dated & (events.times >= (np.quantile(times, 1 - _RECENT) if len(times) else 0))
        ratio = ranks.count(recent & (standing < 1)) / (ranks.count(recent & (standing == 1)) + 1)
        # The last entry stays 0, for newer items.
        counts = ranks.total(np.bincount(events.items[positive & (standing == 1)], minlength=n_items + 1))
        return cls(ratio, (counts / max(counts.sum(), 1)).astype(np.float32))

    @property
    def least(self) -> float:
        """The strangers who count for any item in a day."""
        return _LEEWAY * self.ratio

    def excess(self, events: Events, standing: Floats, ranks: Ranks = ALONE) -> tuple[Mask, Bursts]:
        """The events that must not move other users' lists. Of an item's strangers on a day, the older keys count."""
        excess, strange = np.zeros(len(events), np.bool_), standing < 1
        strangers_days = _days(events.times[strange])
        cells, counts = np.unique(pair_numbers(strangers_days, events.items[strange]), return_counts=True)
        crowded = np.unique(np.concatenate(ranks.gather(cells[counts * ranks.size > self.least])))
        if not len(crowded):
            return excess, NO_BURSTS
        days, items = crowded >> 32, (crowded & 0xFFFFFFFF).astype(np.int32)
        rows = np.flatnonzero(events.dated & (events.effects > 0) & np.isin(events.items, items))
        cells = pair_numbers(_days(events.times[rows]), events.items[rows])
        inside = np.isin(cells, crowded)
        rows, cells = rows[inside], crowded.searchsorted(cells[inside])
        visits, first, visit_of = np.unique(
            pair_numbers(cells, events.users[rows]), return_index=True, return_inverse=True
        )
        cells, is_stranger = visits >> 32, strange[rows[first]]
        vouching = ranks.total(np.bincount(cells, standing[rows[first]], len(crowded)).astype(np.float64))
        all_day = ranks.total(np.bincount(strangers_days, minlength=days[-1] + 1)[days])
        usual = self.ratio + (1 + self.ratio) * vouching + self.shares.take(items, mode="clip") * all_day
        allowed = _LEEWAY * usual
        own = np.bincount(cells[is_stranger], minlength=len(crowded))
        by_rank = np.array(ranks.gather(own))
        places = is_stranger.cumsum() + (by_rank[: ranks.rank].sum(axis=0) - own.cumsum() + own)[cells]
        excess[rows] = (is_stranger & (places > allowed[cells]))[visit_of]
        uncounted = by_rank.sum(axis=0) - allowed.astype(np.int64)
        named = uncounted >= _FEWEST_IN_A_BURST
        return excess, Bursts(items[named], days[named] * float(_DAY), uncounted[named])


def credible(events: Events, n_items: int, ranks: Ranks = ALONE) -> tuple[Events, StrangerLimit, Bursts]:
    """What training may learn from. These very events if no rank leaves any out."""
    standing = standing_of(events)
    limit = StrangerLimit.fit(events, standing, n_items, ranks)
    excess, bursts = limit.excess(events, standing, ranks)
    return events[~excess] if ranks.count(excess) else events, limit, bursts


def _days(times: Floats) -> Ints:
    return np.maximum(times // _DAY, 0).astype(np.int64)
