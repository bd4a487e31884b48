"""Users' histories: what a version stored, and what the store has had since."""

from collections import OrderedDict
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from multifr.data.arrays import GUEST, Floats, Ints, Mask, grown, runs
from multifr.data.events import UNDATED, Events, pair_numbers
from multifr.data.kernels import kernel
from multifr.data.timelines import Timelines, rows_of
from multifr.scoring.actions import Actions
from multifr.scoring.history import History

_CACHED_HISTORIES = 8192
# Among this many users, those who ask again soon are the few in the middle of a visit.
_MANY_USERS, _CACHED_AMONG_MANY = 100_000, 2048
_NOBODY = -1


@dataclass(frozen=True)
class EventChanges:
    """What became of the stored events between two positions.

    `current` are all the events of the `rewritten` users, who have lost some or had some changed, and `added` are the
    new ones of the others. Each row of `joins` has a user's key, and that of a guest whose events have become theirs.
    """

    added: Events
    rewritten: Ints
    current: Events
    joins: Ints


class LiveEvents(NamedTuple):
    users: Ints
    items: Ints
    times: Floats
    dated: Mask
    effects: Ints
    actions: Ints
    values: Floats


class LiveHistories:
    """Later events lie in one `log`, in which each points to its user's event before. Row 0 stands for none.

    `keys` are those of the `stored` timelines' users. A rewritten user's events all lie in the log.
    """

    def __init__(self, stored: Timelines, actions: Actions, keys: Ints | None = None) -> None:
        self.stored, self._actions, self._keys = stored, actions, keys
        self._outdated: Mask = np.zeros(len(stored), np.bool_)
        # Users, each with a stored row that has counted events which now lie in the log as theirs.
        self._counted_as: Ints = np.empty((0, 2), np.int32)
        self._cache: OrderedDict[int, History] = OrderedDict()
        self._most_cached = _CACHED_HISTORIES if len(stored) < _MANY_USERS else _CACHED_AMONG_MANY
        self.revision = 0
        self._empty_log()

    def _empty_log(self) -> None:
        types = np.int32, np.int32, np.float64, np.bool_, np.int8, np.uint8, np.float32
        self._log: list[NDArray[Any]] = [np.zeros(1, dtype) for dtype in types]
        self._log[0][0], self._length, self._dropped = _NOBODY, 1, 0
        self._before: Ints = np.zeros(1, np.int32)
        self._latest: Ints = np.zeros(1, np.int32)

    @property
    def log(self) -> LiveEvents:
        return LiveEvents._make(column[: self._length] for column in self._log)

    def add(self, events: Events) -> int:
        """Gives the first row of the log that they took."""
        first = self._length
        if len(events):
            actions = self._actions.of(events)
            self._append(
                LiveEvents(
                    events.users, events.items, events.times, events.dated, events.effects, actions, events.values
                )
            )
            self._changed(events.users)
        return first

    def apply(self, changes: EventChanges) -> None:
        if len(users := changes.rewritten.astype(np.int32)):
            self._drop(users)
            rows = self._rows(users)
            outdated = rows >= 0
            outdated[outdated] = ~self._outdated[rows[outdated]]
            self._outdated[rows[outdated]] = True
            heirs = np.concatenate([users[outdated], changes.joins[:, 0]])
            pairs = np.column_stack([heirs, np.concatenate([rows[outdated], self._rows(changes.joins[:, 1])])])
            self._counted_as = np.concatenate([self._counted_as, pairs[pairs[:, 1] >= 0]])
            self._changed(users)
        self.add(changes.current)
        self.add(changes.added)

    def _append(self, new: LiveEvents) -> None:
        rows = slice(self._length, self._length + len(new.users))
        self._log = [grown(column, rows.stop) for column in self._log]
        for column, values in zip(self._log, new, strict=True):
            column[rows] = values
        self._before = grown(self._before, rows.stop)
        self._latest = grown(self._latest, int(new.users.max(initial=0)) + 1)
        link(self._log[0][rows], rows.start, self._before, self._latest)
        self._length = rows.stop

    def _drop(self, users: Ints) -> None:
        none = np.full(len(users), GUEST, np.int32)
        _, rows, _ = _places(users, none, self._outdated, self.stored.offsets, self._before, self._latest, 0, 1)
        self._log[0][rows], self._dropped = _NOBODY, self._dropped + len(rows)
        self._latest[users[users < len(self._latest)]] = 0
        if 2 * self._dropped > self._length:
            self.compact()

    def compact(self) -> None:
        """Into arrays of its own, without the rows that were dropped."""
        log = self.log
        # Copied first, since the histories that these were `frozen` from may drop more meanwhile.
        log = log._replace(users=log.users.copy())
        kept = log.users != _NOBODY
        self._empty_log()
        self._append(LiveEvents._make(column[kept] for column in log))

    def frozen(self) -> Self:
        """A copy that is made at once, and that another thread can read after it has called `compact`."""
        return copy(self)

    def _changed(self, users: Ints) -> None:
        self.revision += 1
        if len(users) > len(self._cache):
            self._cache.clear()
        for user in users.tolist() if self._cache else ():
            self._cache.pop(user, None)

    def _rows(self, users: Ints) -> Ints:
        return rows_of(users, self._keys, len(self.stored))

    def of(self, user: int) -> History:
        if (history := self._cache.get(user)) is None:
            users = np.array([user], np.int32)
            row = self._rows(users).item()
            history = History(row, self.stored, self.stored.span(row))
            if (0 <= user < len(self._latest) and self._latest[user]) or (row != GUEST and self._outdated[row]):
                history = History(row, self.timelines(users)[0], slice(None), history)
            if len(self._cache) >= self._most_cached:
                self._cache.popitem(last=False)
            self._cache[user] = history
        return history

    def stored_lengths(self, users: Ints) -> Ints:
        return self.stored.lengths_of(self._rows(users))

    def timelines(self, users: Ints, all_from: int = 0, most: int = 2**62) -> tuple[Timelines, Ints]:
        """A timeline for each user, and each event's row in the log, or 0.

        It has the log's events from row `all_from` on, the latest `most` of those before, and as many stored ones.
        """
        stored, log = self.stored, self._log
        rows = self._rows(users)
        owners, places, n_old = _places(
            users, rows, self._outdated, stored.offsets, self._before, self._latest, all_from, most
        )
        columns = stored.items, stored.times, stored.effects, stored.actions, stored.values
        timelines, order = Timelines.arrange(len(users), owners, *_events(places, n_old, *columns, *log[1:]))
        places[:n_old] = 0
        return timelines, places.take(order)

    def uncounted(self, newest: float) -> Mask:
        """The rows of the log that are news to the version, whose `newest` event had this time."""
        log, (heirs, rows) = self.log, self._counted_as.T
        lengths = self.stored.lengths_of(rows)
        known = pair_numbers(heirs.repeat(lengths), self.stored.items[runs(self.stored.offsets[rows], lengths)])
        old = np.flatnonzero(np.isin(log.users, heirs) & ~(log.dated & (log.times > newest)))
        news = log.users != _NOBODY
        news[old] = ~np.isin(pair_numbers(log.users[old], log.items[old]), known)
        return news


@kernel("before", "latest")
def link(owners: Ints, first_row: int, before: Ints, latest: Ints) -> None:
    """Points each new row of a log to its owner's row before."""
    for place in range(len(owners)):
        before[first_row + place], latest[owners[place]] = latest[owners[place]], first_row + place


@kernel()
def _places(
    users: Ints, stored_rows: Ints, outdated: Mask, offsets: Ints, before: Ints, latest: Ints, all_from: int, most: int
) -> tuple[Ints, Ints, int]:
    """For each of the users' events, its user's place in `users` and where it lies; and how many are stored ones.

    Those come first, and the others lie in the log.
    """
    counts = np.zeros((2, len(users)), np.int64)
    for place, user in enumerate(users):
        stored = stored_rows[place]
        counts[0, place] = (
            min(offsets[stored + 1] - offsets[stored], most) if stored >= 0 and not outdated[stored] else 0
        )
        row, older = latest[user] if user < len(latest) else 0, 0
        while row and older < most:
            counts[1, place], older, row = counts[1, place] + 1, older + (row < all_from), before[row]
    n_old = counts[0].sum()
    owners, rows = np.empty(counts.sum(), np.int32), np.empty(counts.sum(), np.int64)
    old, new = 0, n_old
    for place, user in enumerate(users):
        for back in range(counts[0, place], 0, -1):
            owners[old], rows[old], old = place, offsets[stored_rows[place] + 1] - back, old + 1
        row, new = latest[user] if counts[1, place] else 0, new + counts[1, place]
        for back in range(1, counts[1, place] + 1):
            owners[new - back], rows[new - back], row = place, row, before[row]
    return owners, rows, n_old


@kernel()
def _events(
    places: Ints,
    n_old: int,
    items: Ints,
    times: Floats,
    effects: Ints,
    actions: Ints,
    values: Floats,
    new_items: Ints,
    new_times: Floats,
    new_dated: Mask,
    new_effects: Ints,
    new_actions: Ints,
    new_values: Floats,
) -> tuple[Ints, Floats, Mask, Ints, Ints, Floats]:
    """Compiled because a list after an event asks for one user's, and each call of NumPy costs as much as all this."""

    def both(stored: NDArray[Any], logged: NDArray[Any]) -> NDArray[Any]:
        found = np.empty(len(places), logged.dtype)
        for at, place in enumerate(places):
            found[at] = stored[place] if at < n_old else logged[place]
        return found

    when, dated = both(times, new_times), np.empty(len(places), np.bool_)
    for at, place in enumerate(places):
        dated[at] = when[at] > UNDATED if at < n_old else new_dated[place]
    kinds = both(effects, new_effects), both(actions, new_actions)
    return both(items, new_items), when, dated, kinds[0], kinds[1], both(values, new_values)
