"""Interactions as columns, and what a later dislike or a return does to earlier likes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask, indicator
from multifr.data.kernels import kernel

# An event's effect. Those above zero are positives.
BROWSED = 1
CHOSEN = 2
VOID = 0
REJECTED = -1
RETURNED = -2

# Earlier than any real time, and finite so that it can be subtracted from itself.
UNDATED = -1e12


@dataclass(frozen=True)
class Events:
    """One entry per event, in any order.

    `times` are seconds; where an event is not `dated`, that is when it was received. `types` are places in
    `type_names`. `values` are NaN where none was given. `positions` are in the change log.
    """

    users: Ints
    items: Ints
    times: Floats
    dated: Mask
    effects: Ints
    types: Ints
    values: Floats
    positions: Ints
    type_names: tuple[str, ...] = ("",)

    @classmethod
    def of(cls, users: Any, items: Any, times: Any = None, effects: Any = CHOSEN, **others: Any) -> Self:
        """From arrays, or single values for all events. Without `times` they are undated."""

        def column(values: Any, dtype: type) -> Any:
            return np.ascontiguousarray(np.broadcast_to(np.asarray(values, dtype), len(items)))

        return cls(
            column(users, np.int32),
            column(items, np.int32),
            column(UNDATED if times is None else times, np.float64),
            column(others.get("dated", times is not None), np.bool_),
            column(effects, np.int8),
            column(others.get("types", 0), np.int16),
            column(others.get("values", np.nan), np.float32),
            column(others.get("positions", 0), np.int64),
            tuple(others.get("type_names", ("",))),
        )

    @classmethod
    def of_columns(cls, columns: Iterable[Any], type_names: Sequence[str]) -> Self:
        values: list[Any] = [*columns, tuple(type_names)]
        return cls(*values)

    @classmethod
    def from_matrices(cls, liked: csr_array, seen: csr_array) -> Self:
        pairs = (seen + liked).tocoo()
        return cls.of(pairs.row, pairs.col, effects=np.where(pairs.data > 1, CHOSEN, REJECTED))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Ints | Mask | slice) -> Self:
        return self.of_columns((column[rows] for column in self.columns), self.type_names)

    @property
    def columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)[:-1]]

    def in_time_order(self) -> Self:
        """The undated ones first."""
        times = np.where(self.dated, self.times, UNDATED)
        return self if (times[1:] >= times[:-1]).all() else self[np.argsort(times, kind="stable")]

    def of_types(self, names: Sequence[str]) -> Mask:
        return np.isin(self.type_names, names)[self.types]

    def matrices(self, shape: tuple[int, int]) -> tuple[csr_array, csr_array]:
        """The pairs that are liked, and those with any event."""
        positive = settled(self.users, self.items, self.times, self.effects, self.values) > 0
        liked = indicator(self.users[positive], self.items[positive], shape)
        return liked, liked if positive.all() else indicator(self.users, self.items, shape)


def pair_numbers(users: Ints, items: Ints) -> Ints:
    return users.astype(np.int64) << 32 | items


def settled(users: Ints, items: Ints, times: Floats, effects: Ints, values: Floats) -> Ints:
    """The effects, once each user's last word on each item has voided what it contradicts.

    A dislike stands until the item is chosen again, and so do returns that add up to all that the user had of it.
    Settling a result again, with or without later events, gives what settling all events at once would.
    """
    negative = effects < 0
    if not negative.any():
        return effects
    pairs = pair_numbers(users, items)
    contested = np.unique(pairs[negative])
    rows = np.flatnonzero(contested.take(contested.searchsorted(pairs), mode="clip") == pairs)
    # Within one moment, what takes back comes after what gives, and the order of arrival decides nothing.
    rows = rows[np.lexsort((values[rows], -effects[rows], times[rows], pairs[rows]))]
    effects = effects.copy()
    _settle(rows, pairs, np.abs(np.nan_to_num(values[rows], nan=1.0)), effects)
    return effects


@kernel("effects")
def _settle(rows: Ints, pairs: Ints, units: Floats, effects: Ints) -> None:
    """`rows` are in order of pair and time."""
    start, kept, rejected = 0, 0.0, False
    for place, row in enumerate(rows):
        if pairs[row] != pairs[rows[start]]:
            start, kept, rejected = place, 0.0, False
        effect = effects[row]
        kept += units[place] if effect == CHOSEN else -units[place] if effect == RETURNED else 0.0
        rejects = effect == REJECTED or (effect == RETURNED and kept <= 0)
        if rejects or (rejected and effect == CHOSEN):
            for earlier in rows[start:place]:
                effects[earlier] = VOID
            start, rejected = place, rejects
        if rejects:
            effects[row], kept = REJECTED, 0.0
        elif rejected:
            effects[row] = VOID
