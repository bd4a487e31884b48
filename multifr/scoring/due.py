"""What somebody has just bought waits until it is due."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.event_types import OPINIONS, UNTYPED
from multifr.data.events import CHOSEN, UNDATED, pair_numbers
from multifr.data.kernels import kernel
from multifr.data.timelines import Timelines
from multifr.scoring.actions import Actions
from multifr.scoring.blend import RULED_OUT
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates

# An item is due once this share of the shop's repeat purchases would have come.
_SOONEST_SHARE = 0.05
_FEWEST_REPEATS = 20
_EVENTS_READ, _OWN_EVENTS_READ = 200_000, 2000
_RETRY_SECONDS = 60
# An item's odds are multiplied by the share of the wait that has passed, and at least by this.
_AT_PURCHASE = 0.001


@dataclass(frozen=True)
class RepurchaseWait:
    """A rule and no signal, since the blend would learn from split orders that people buy again at once.

    `buys` is by action: a like or a rating starts no wait.
    """

    seconds: float
    buys: Mask

    @classmethod
    def of(cls, timelines: Timelines, actions: Actions) -> Self:
        buys = np.append(True, ~np.isin(actions.types, OPINIONS) | (actions.types == UNTYPED))
        rows = np.flatnonzero(_bought(timelines, buys, slice(_EVENTS_READ)))
        pairs = pair_numbers(timelines.offsets.searchsorted(rows, "right"), timelines.items[rows])
        _, gaps = _repeats(pairs, timelines.times[rows])
        if len(gaps) < _FEWEST_REPEATS:
            return cls(0.0, buys)
        # Rounded, so that erasing a user from the version hardly ever moves it.
        return cls(2 ** (np.floor(4 * np.log2(np.quantile(gaps, _SOONEST_SHARE))).item() / 4), buys)

    def hold_back(self, history: History, now: float, candidates: Candidates, scores: Floats) -> None:
        if not self.seconds or now - history.last_time >= self.seconds:
            return
        read = slice(-_OWN_EVENTS_READ, None)
        events = history.items[read], history.times[read], history.effects[read], history.actions[read]
        _hold_back(*events, self.buys, self.seconds, now, candidates.columns, scores)

    def staples(self, history: History) -> Ints:
        """An item for each time that the user has bought it again."""
        read = slice(-_OWN_EVENTS_READ, None)
        bought = _bought(history, self.buys, read)
        return _repeats(history.items[read][bought], history.times[read][bought])[0]


@kernel("scores")
def _hold_back(
    items: Ints,
    times: Floats,
    effects: Ints,
    actions: Ints,
    buys: Mask,
    seconds: float,
    now: float,
    columns: Ints,
    scores: Floats,
) -> None:
    """The rule holds less each time that the user has not waited."""
    bought = np.flatnonzero((effects == CHOSEN) & buys[actions] & (times > UNDATED))
    passed, early = np.ones(len(scores)), 0
    for place, event in enumerate(bought):
        if items[event] < len(columns) and columns[items[event]] >= 0:
            passed[columns[items[event]]] = (now - times[event]) / seconds
        while place and times[event] - times[bought[place - 1]] < seconds and items[bought[place - 1]] != items[event]:
            place -= 1
        if place and items[bought[place - 1]] == items[event]:
            early += _RETRY_SECONDS <= times[event] - times[bought[place - 1]] < seconds
    best = RULED_OUT
    for place in range(len(scores)):
        best = max(best, scores[place] if passed[place] >= 1 else RULED_OUT)
    for waiting in np.flatnonzero(passed < 1):
        # A view, a cart and a purchase within minutes can look like any lead at all, which no factor would undo.
        lead = max(scores[waiting] - best, 0) if best > RULED_OUT / 2 else 0
        scores[waiting] += (np.log(max(passed[waiting], _AT_PURCHASE)) - lead) / (1 + early)


def _bought(events: Timelines | History, buys: Mask, read: slice) -> Mask:
    return (events.effects[read] == CHOSEN) & buys[events.actions[read]] & (events.times[read] > UNDATED)


def _repeats(owners: Ints, times: Floats) -> tuple[Ints, Floats]:
    """The gaps between each owner's times, which ascend: whose each is, and its length."""
    order = np.argsort(owners, kind="stable")
    gaps = np.diff(times[order])
    again = (np.diff(owners[order]) == 0) & (gaps >= _RETRY_SECONDS)
    return owners[order[1:][again]], gaps[again]
