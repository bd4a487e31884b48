"""One user's past, as signals read it."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from multifr.data.arrays import GUEST, Floats, Ints
from multifr.data.events import BROWSED, CHOSEN, REJECTED, UNDATED, Events
from multifr.data.kernels import kernel
from multifr.data.timelines import Timelines

T = TypeVar("T")

RECENT_EVENTS = 50
# How much an event counts against the one after it.
FADES = np.array([0.4, 0.85, 0.98])
_ACTION_FADE = 1


class History:
    """Events, oldest first. It never changes: a new event makes a new one.

    `user` is their row in the version, if they have one. `trained` is what the version has of them, or None where that
    is all of it. `liked` are the items with a positive, sorted. `chosen` are those that the user is done with, unless
    they choose things again, and `done` holds both those and the `rejected`.
    """

    def __init__(self, user: int, timelines: Timelines, span: slice, trained: "History | None" = None) -> None:
        self.user, self.trained = user, trained
        self._timelines, self._span = timelines, span
        self.items: Ints = timelines.items[span]
        self.times: Floats = timelines.times[span]
        self.effects: Ints = timelines.effects[span]
        self.actions: Ints = timelines.actions[span]
        self.last_time: float = self.times.item(-1) if len(self.times) else UNDATED
        self.liked, self.done, n_chosen = _by_effect(self.items, self.effects, self.items.argsort())
        self.chosen, self.rejected = self.done[:n_chosen], self.done[n_chosen:]
        self._derived: dict[str, Any] = {}

    @classmethod
    def of_events(cls, events: Events) -> Self:
        """Of someone whom no version knows."""
        rows, actions = np.zeros(len(events), np.int32), np.zeros(len(events), np.uint8)
        columns = events.items, events.times, events.dated, events.effects, actions, events.values
        return cls(GUEST, Timelines.arrange(1, rows, *columns)[0], slice(None))

    @classmethod
    def of_guest(cls, items: Ints, time: float) -> Self:
        """Items that were all chosen at one moment."""
        return cls.of_events(Events.of(GUEST, items, time))

    def latest(self, count: int) -> "History":
        """The last few events, as if they were all of a guest's."""
        rows = range(len(self._timelines.items))[self._span]
        return History(GUEST, self._timelines, slice(max(rows.stop - count, rows.start), rows.stop))

    def before(self, time: float) -> "History":
        start = range(len(self._timelines.items))[self._span].start
        return History(GUEST, self._timelines, slice(start, start + int(self.times.searchsorted(time))))

    def derived(self, name: str, make: Callable[["History"], T]) -> T:
        """Keeps what a signal works out from this history for the user's next request."""
        if name not in self._derived:
            self._derived[name] = make(self)
        return self._derived[name]

    def recent(self, n_actions: int) -> tuple[Ints, Floats]:
        """The latest events' items, and rows of weights for them that each add up to at most 1.

        There is one row for each of `FADES`, over the positives, and then one for each action.
        """
        return self.derived(
            f"recent {n_actions}",
            lambda _: _recent(self.items, self.times, self.effects, self.actions, FADES, n_actions),
        )


@kernel()
def _by_effect(items: Ints, effects: Ints, order: Ints) -> tuple[Ints, Ints, int]:
    """The liked items, the chosen and then the rejected, and how many are chosen. `order` sorts the items."""
    liked, done = np.empty(len(items), np.int32), np.empty(len(items), np.int32)
    n_liked = n_done = n_chosen = 0
    for event in order:
        if effects[event] >= BROWSED and not (n_liked and liked[n_liked - 1] == items[event]):
            liked[n_liked], n_liked = items[event], n_liked + 1
    for effect in (CHOSEN, REJECTED):
        n_chosen = n_done
        for event in range(len(items)):
            if effects[event] == effect:
                done[n_done], n_done = items[event], n_done + 1
    return liked[:n_liked], done[:n_done], n_chosen


@kernel()
def _recent(
    items: Ints, times: Floats, effects: Ints, actions: Ints, fades: Floats, n_actions: int
) -> tuple[Ints, Floats]:
    first = max(len(items) - RECENT_EVENTS, 0)
    weights = np.zeros((len(fades) + n_actions, len(items) - first), np.float32)
    for row in range(len(fades)):
        weight, end = 1 - fades[row], len(items)
        while end > first:
            # The events of one moment share their weight evenly.
            start, positives, shared = end, 0, 0.0
            while start > first and times[start - 1] == times[end - 1]:
                start -= 1
                if effects[start] > 0:
                    positives, shared, weight = positives + 1, shared + weight, weight * fades[row]
            for event in range(start, end):
                each = shared / positives if positives else weight
                if effects[event] > 0:
                    weights[row, event - first] = each
                if row == _ACTION_FADE and 0 < actions[event] <= n_actions and effects[event] != 0:
                    weights[len(fades) + actions[event] - 1, event - first] = each
            end = start
    return items[first:].copy(), weights
