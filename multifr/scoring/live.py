"""Users' histories: what a version stored, and the events that came after it."""

from collections import OrderedDict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multifr.data.arrays import Ints, Mask, grown
from multifr.data.events import UNDATED, Events
from multifr.data.kernels import kernel
from multifr.data.timelines import Timelines
from multifr.scoring.actions import Actions
from multifr.scoring.history import History

_CACHED_HISTORIES = 8192
# Among this many users, those who ask again soon are the few in the middle of a visit.
_MANY_USERS, _CACHED_AMONG_MANY = 100_000, 2048
_COLUMNS = (np.int32, np.float64, np.bool_, np.int8, np.uint8, np.float32)


class LiveHistories:
    """Later events lie in one log, in which each points to its user's event before. Row 0 stands for none."""

    def __init__(self, stored: Timelines, actions: Actions) -> None:
        self._stored, self._actions = stored, actions
        self._log: list[NDArray[Any]] = [np.zeros(1, dtype) for dtype in _COLUMNS]
        self._length = 1
        self._before: Ints = np.zeros(1, np.int32)
        self._latest: Ints = np.zeros(1, np.int32)
        self._cache: OrderedDict[int, History] = OrderedDict()
        self._most_cached = _CACHED_HISTORIES if len(stored) < _MANY_USERS else _CACHED_AMONG_MANY

    def add(self, events: Events) -> slice:
        """Gives the rows of the log that they took."""
        rows = slice(self._length, self._length + len(events))
        columns = events.items, events.times, events.dated, events.effects, self._actions.of(events), events.values
        self._log = [grown(column, rows.stop) for column in self._log]
        for column, values in zip(self._log, columns, strict=True):
            column[rows] = values
        self._before, self._latest = grown(self._before, rows.stop), grown(self._latest, int(events.users.max()) + 1)
        link(events.users, rows.start, self._before, self._latest)
        self._length = rows.stop
        if len(events) > len(self._cache):
            self._cache.clear()
        for user in events.users.tolist() if self._cache else ():
            self._cache.pop(user, None)
        return rows

    def of(self, user: int) -> History:
        if (history := self._cache.get(user)) is None:
            history = History(user, self._stored, self._stored.span(user))
            if 0 <= user < len(self._latest) and self._latest[user]:
                history = History(user, self.timelines(np.array([user], np.int32))[0], slice(None), history)
            if len(self._cache) >= self._most_cached:
                self._cache.popitem(last=False)
            self._cache[user] = history
        return history

    def timelines(self, users: Ints, fresh_from: int = 0, most: int = 2**62) -> tuple[Timelines, Mask]:
        """A row for each user, and which of the events lie in the log from `fresh_from` on.

        Of the others, a row has only the latest `most` that were stored, and as many of the log's.
        """
        stored = self._stored
        owners, old, new = _rows_of(users, stored.offsets, self._before, self._latest, fresh_from, most)
        times = stored.times[old]
        kept = stored.items[old], times, times > UNDATED, stored.effects[old], stored.actions[old], stored.values[old]
        columns: list[Any] = [np.concatenate([part, log[new]]) for part, log in zip(kept, self._log, strict=True)]
        timelines, order = Timelines.arrange(len(users), owners, *columns)
        return timelines, np.concatenate([np.zeros(len(old), np.bool_), new >= fresh_from])[order]


@kernel("before", "latest")
def link(owners: Ints, first_row: int, before: Ints, latest: Ints) -> None:
    """Points each new row of a log to its owner's row before."""
    for place in range(len(owners)):
        before[first_row + place], latest[owners[place]] = latest[owners[place]], first_row + place


@kernel()
def _rows_of(
    users: Ints, offsets: Ints, before: Ints, latest: Ints, fresh_from: int, most: int
) -> tuple[Ints, Ints, Ints]:
    """The users' rows in the stored timelines and in the log, after the place in `users` of each of those."""
    counts = np.zeros((2, len(users)), np.int64)
    for place, user in enumerate(users):
        counts[0, place] = min(offsets[user + 1] - offsets[user], most) if user < len(offsets) - 1 else 0
        row, older = latest[user], 0
        while row and older < most:
            counts[1, place], older, row = counts[1, place] + 1, older + (row < fresh_from), before[row]
    n_old = counts[0].sum()
    owners, rows = np.empty(counts.sum(), np.int32), np.empty(counts.sum(), np.int64)
    old, new = 0, n_old
    for place, user in enumerate(users):
        for back in range(counts[0, place]):
            owners[old], rows[old], old = place, offsets[user + 1] - 1 - back, old + 1
        row = latest[user]
        for _ in range(counts[1, place]):
            owners[new], rows[new], new, row = place, row, new + 1, before[row]
    return owners, rows[:n_old], rows[n_old:]
