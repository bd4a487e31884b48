"""How likely each rank is to be seen: assumed, or learnt from a placement's impressions."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.measurement.metrics import discounts, exposure_weights

# Deeper ranks share the last one's attention.
RANKS = 100

_HALF_LIFE_REPORTS = 2000
_TRIAL_RANK = 11
# Of the best rank's attention, which is what the assumed curve gives rank 11.
_LEAST_FOR_TRIAL = 0.1
# Reports have stopped once this many that were to be expected are missing, and none has come for so long.
_MISSING_REPORTS, SILENCE_SECONDS = 100, 15.0
_TELLING_SHARE = 0.1
# Where hardly any list is reported, pressures would otherwise stand still, wherever they happened to be.
_LEAST_BOOKED = 0.1
_CACHED = 256


class RankWeights(NamedTuple):
    """For one list. `by_rank` is (2, k): each rank's worth to the user, and its exposure.

    `cumulative[n]` is in proportion to the first n ranks' exposure. A trial slot goes to `trial_rank`, or is the last
    of a shorter list, and `noticed` scales how often there is one.
    """

    by_rank: Floats
    cumulative: Floats
    trial_rank: int = _TRIAL_RANK
    noticed: float = 1.0


@lru_cache(_CACHED)
def assumed_weights(k: int, first_rank: int) -> RankWeights:
    exposure = exposure_weights(k, first_rank)
    # Cut off where it no longer counts, since numbers near the least that a float can hold are slow.
    exposure[exposure < 1e-12] = 0
    return RankWeights(np.array([discounts(k, first_rank), exposure], np.float32), _sums(exposure_weights(k)))


class ReportCounts:
    """Some of a placement's lists. By rank, the reported lists that had a tile there, and the tiles that were seen.

    `reported` and `unreported` count lists: of visitors who had sent an event, and of newcomers.
    """

    def __init__(self) -> None:
        self.reported, self.unreported = [0, 0], [0, 0]
        self.spans: Counter[tuple[int, int]] = Counter()
        self.seen_ranks: list[int] = []

    def to_array(self) -> Floats:
        """The form in which they add up: the two counts of lists, then offered and seen by rank."""
        offered = np.zeros(RANKS)
        for (first_rank, length), lists in self.spans.items():
            offered += lists * np.bincount(_places(length, first_rank), minlength=RANKS)
        seen = np.bincount(np.minimum(np.array(self.seen_ranks, np.intp), RANKS) - 1, minlength=RANKS)
        return np.concatenate([self.reported, self.unreported, offered, seen])


class Attention:
    """What one placement's recent reports say. It starts at the assumed curve, which counts as one list.

    Unreported lists since the last report are kept apart, so that an outage does not pass for a lack of interest.
    """

    def __init__(self) -> None:
        self.stopped, self.heard_at = False, 0.0
        self._counts: Floats = np.zeros(4 + 2 * RANKS)
        self._silent: Floats = np.zeros(2)
        self._weights: dict[tuple[int, int, bool], RankWeights] = {}

    @property
    def reports(self) -> float:
        """The recent lists that were reported."""
        return float(self._counts[:2].sum())

    @property
    def depth(self) -> int:
        """The deepest rank that a reported list has had."""
        return int(np.flatnonzero(self._counts[4 : 4 + RANKS] > 0.5).max(initial=-1)) + 1

    def curve(self) -> Floats:
        """By rank, the chance that a tile of a reported list is seen."""
        offered, seen = self._counts[4:].reshape(2, RANKS)
        return np.minimum((seen + exposure_weights(RANKS)) / (offered + 1), 1)

    def reported_shares(self) -> Floats:
        """Of the lists of visitors who had sent an event, and of newcomers', among whom the crawlers are."""
        reported, unreported = self._counts[:4].reshape(2, 2)
        return (reported + 1) / (reported + np.maximum(unreported, 0) + 1)

    def reported_share(self) -> float:
        return self.reports / max(float(self._counts[:4].sum() + self._silent.sum()), self.reports, 1e-9)

    def weights(self, k: int, first_rank: int, newcomer: bool) -> RankWeights:
        """A rank is worth as much as it is seen, and its exposure is the chance that its tile is reported."""
        if (weights := self._weights.get(key := (k, first_rank, newcomer))) is None:
            if len(self._weights) >= _CACHED:
                self._weights.clear()
            curve = np.maximum(self.curve()[_places(k, first_rank)], 1e-6)
            noticed = curve >= _LEAST_FOR_TRIAL * curve.max()
            trial_rank = int(np.flatnonzero(noticed[:_TRIAL_RANK]).max(initial=0)) + 1
            reported = max(self.reported_shares()[int(newcomer)], _LEAST_BOOKED)
            by_rank = np.array([curve, curve * reported], np.float32)
            share = float(noticed.mean()) if trial_rank > 1 else 0.0
            weights = self._weights[key] = RankWeights(by_rank, _sums(curve), trial_rank, share)
        return weights

    def add(self, counts: Floats, now: float) -> None:
        """`counts` are `ReportCounts`, of this process or another."""
        if not counts[:2].any() and not counts[4:].any():
            self._silent += counts[2:4]
            return
        if not self.stopped:
            self._counts[2:4] += self._silent
        self._counts = self._counts * 0.5 ** (counts[:2].sum() / _HALF_LIFE_REPORTS) + counts
        self._silent, self.stopped, self.heard_at = np.zeros(2), False, now
        self._weights.clear()

    def check_silence(self, now: float) -> None:
        """Only the others' lists tell, unless hardly any but newcomers report: a night of crawlers is no outage."""
        telling = int(self._counts[0] < _TELLING_SHARE * self.reports)
        missing = self._silent[telling] * self.reported_shares()[telling]
        self.stopped |= bool(missing >= _MISSING_REPORTS and abs(now - self.heard_at) >= SILENCE_SECONDS)

    def to_list(self) -> list[float]:
        return [self.stopped, self.heard_at, *self._silent.tolist(), *self._counts.round(3).tolist()]

    @classmethod
    def from_list(cls, stored: list[float]) -> Self:
        attention = cls()
        attention.stopped, attention.heard_at = bool(stored[0]), stored[1]
        attention._silent[:], attention._counts[:] = stored[2:4], stored[4:]
        return attention


def _places(k: int, first_rank: int) -> Ints:
    return np.minimum(np.arange(first_rank, first_rank + k), RANKS) - 1


def _sums(exposure: Floats) -> Floats:
    return np.append(0.0, exposure.cumsum())
