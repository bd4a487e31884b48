"""Users' events in the order in which they happened."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from multifr.data.arrays import GUEST, NO_ITEMS, Floats, Ints, Mask, runs
from multifr.data.events import UNDATED, settled
from multifr.data.kernels import kernel

# 2⁶⁴ over the golden ratio: its multiples spread neighbouring keys evenly.
SHUFFLE = np.uint64(0x9E3779B97F4A7C15)
_COLUMN_TYPES = np.int32, np.int32, np.float64, np.int8, np.uint8
_MOVES_PER_EVENT = 16


@dataclass(frozen=True)
class Timelines:
    """Row r's events lie from `offsets[r]` to `offsets[r + 1]`, oldest first. Undated ones come before all others.

    Events with one time form a moment, such as a basket. Their order means nothing, and is scrambled so that nothing
    can be learned from it. `effects` are settled, and `actions` tell the events' types and values apart.
    """

    offsets: Ints
    items: Ints
    times: Floats
    effects: Ints
    actions: Ints
    values: Floats

    @classmethod
    def arrange(
        cls,
        n_rows: int,
        rows: Ints,
        items: Ints,
        times: Floats,
        dated: Mask,
        effects: Ints,
        actions: Ints,
        values: Floats,
    ) -> tuple[Self, Ints]:
        """From columns in any order. Also gives the place in them of each arranged event."""
        effects = settled(rows, items, times, effects, values)
        times = np.where(dated, times, UNDATED)
        offsets, order = _order(
            n_rows, *map(np.ascontiguousarray, (rows, items, times, effects, actions), _COLUMN_TYPES)
        )
        return cls(offsets, items[order], times[order], effects[order], actions[order], values[order]), order

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def span(self, row: int) -> slice:
        """Empty for a guest, and for users who came later."""
        return slice(*self.offsets[row : row + 2].tolist()) if 0 <= row < len(self.offsets) - 1 else slice(0, 0)

    def lengths_of(self, rows: Ints) -> Ints:
        """0 for a row of -1."""
        return np.where(rows >= 0, self.offsets[rows + 1] - self.offsets[rows], 0)

    def take(self, rows: Ints) -> Self:
        """A row of -1 is an empty one."""
        lengths = self.lengths_of(rows)
        events = runs(self.offsets[rows], lengths)
        columns = (getattr(self, field.name)[events] for field in fields(self)[1:])
        return type(self)(np.append(0, lengths.cumsum()), *columns)

    @cached_property
    def n_items(self) -> int:
        return int(self.items.max(initial=-1)) + 1

    def firsts(self, fresh: Mask | None = None) -> Mask:
        """One positive for each user and item: the earliest, but a `fresh` one only if the pair has no other event."""
        fresh = np.ones(len(self.items), np.bool_) if fresh is None else fresh
        return _firsts(self.offsets, self.items, self.effects, fresh, np.empty(self.n_items, np.int8))

    @cached_property
    def since(self) -> Floats:
        """For each positive, the seconds since the user's last one on that item. Infinite for their first."""
        return _since(self.offsets, self.items, self.times, self.effects, np.empty(self.n_items))


def rows_of(users: Ints, keys: Ints | None, n_rows: int) -> Ints:
    """Each user's place among the ascending `keys`, or -1. Without keys, a user's row is their key."""
    keys = NO_ITEMS if keys is None else np.ascontiguousarray(keys, np.int32)
    return _rows_of(np.ascontiguousarray(users, np.int32), keys, n_rows)


@kernel()
def _order(n_rows: int, rows: Ints, items: Ints, times: Floats, effects: Ints, actions: Ints) -> tuple[Ints, Ints]:
    """The rows' offsets, and the events by row, then by time, then scrambled."""
    offsets, order = np.zeros(n_rows + 2, np.int64), np.empty(len(rows), np.int64)
    for row in rows:
        offsets[row + 2] += 1
    longest, offsets = offsets.max(), offsets.cumsum()
    for event, row in enumerate(rows):
        order[offsets[row + 1]], offsets[row + 1] = event, offsets[row + 1] + 1
    when, scrambled = np.empty(longest, np.float64), np.empty(longest, np.uint64)
    for row in range(n_rows):
        part, moves = order[offsets[row] : offsets[row + 1]], 0
        # Most rows are short or nearly in order, and are sorted as they are read.
        for place in range(len(part)):
            event = part[place]
            number = np.uint64((((np.int64(times[event]) & 0xFFFF) << 32) | items[event]) * 8 + actions[event])
            time, mixed, at = times[event], number * SHUFFLE + np.uint64(np.uint8(effects[event])), place
            while at and moves < _MOVES_PER_EVENT * len(part) and (when[at - 1], scrambled[at - 1]) > (time, mixed):
                part[at], when[at], scrambled[at] = part[at - 1], when[at - 1], scrambled[at - 1]
                at, moves = at - 1, moves + 1
            part[at], when[at], scrambled[at] = event, time, mixed
        if moves and moves == _MOVES_PER_EVENT * len(part):
            within = np.argsort(scrambled[: len(part)], kind="mergesort")
            part[:] = part[within[np.argsort(when[within], kind="mergesort")]]
    return offsets[:-1], order


@kernel()
def _rows_of(users: Ints, keys: Ints, n_rows: int) -> Ints:
    """Compiled because a list may ask for one user's, which would take NumPy several microseconds."""
    rows = np.full(len(users), GUEST, np.int32)
    for place, user in enumerate(users):
        row = np.searchsorted(keys, user) if len(keys) else user
        if 0 <= row < n_rows and (not len(keys) or keys[row] == user):
            rows[place] = row
    return rows


@kernel("last")
def _since(offsets: Ints, items: Ints, times: Floats, effects: Ints, last: Floats) -> Floats:
    since = np.zeros(len(items), np.float32)
    for row in range(len(offsets) - 1):
        for event in range(offsets[row], offsets[row + 1]):
            last[items[event]] = -np.inf
        for event in range(offsets[row], offsets[row + 1]):
            if effects[event] > 0:
                since[event] = times[event] - last[items[event]]
                last[items[event]] = times[event]
    return since


@kernel("states")
def _firsts(offsets: Ints, items: Ints, effects: Ints, fresh: Mask, states: Ints) -> Mask:
    new, known, counted = 0, 1, 2
    firsts = np.zeros(len(items), np.bool_)
    for row in range(len(offsets) - 1):
        for event in range(offsets[row], offsets[row + 1]):
            states[items[event]] = new
        for event in range(offsets[row], offsets[row + 1]):
            if not fresh[event]:
                states[items[event]] = known
        for event in range(offsets[row], offsets[row + 1]):
            if effects[event] > 0 and states[items[event]] == (new if fresh[event] else known):
                firsts[event], states[items[event]] = True, counted
    return firsts
