"""The labels and the stock as they were at any moment since a window began: today's, with later changes undone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import Grouping, fold
from multifr.store.audit.records import arrivals_since, labels_changed_since, outages_since
from multifr.store.database import Connection
from multifr.store.entities.members import Side


class Arrivals:
    def __init__(self, records: Connection, side: Side, since: float) -> None:
        rows = arrivals_since(records, side, since)
        self._first, self._end, self.times = _columns(rows, np.int64, np.int64, np.float64)

    def absent(self, n_members: int, moment: float) -> Mask:
        """Those who were still to come."""
        later = self.times > moment
        opened, closed = (
            np.bincount(keys[later].clip(max=n_members), minlength=n_members + 1) for keys in (self._first, self._end)
        )
        return np.cumsum(opened - closed)[:n_members] > 0


class PastStock:
    def __init__(self, records: Connection, available: Mask, arrived: Arrivals, since: float) -> None:
        self._available, self._arrived = available, arrived
        rows = outages_since(records, since, len(available))
        self._items, self._gone, self._back = _columns(rows, np.int64, np.float64, np.float64)
        self.changes = np.unique(np.concatenate([self._gone, self._back, arrived.times]))

    def at(self, moment: float) -> Mask:
        available = self._available.copy()
        available[self._items[self._gone > moment]] = True
        available[self._items[(self._gone <= moment) & (moment < self._back)]] = False
        return available & ~self._arrived.absent(len(available), moment)


class PastLabels:
    """`absent` has an entry for each member, and is true for those who are to have no label at any moment."""

    def __init__(
        self, records: Connection, side: Side, today: Mapping[str, Grouping], absent: Mask, since: float
    ) -> None:
        names, former = dict[str, str](), defaultdict(list)
        for attribute, *change in labels_changed_since(records, side, since, len(absent)):
            former[names.setdefault(fold(attribute), attribute)].append(change)
        now = {names.setdefault(fold(attribute), attribute): grouping for attribute, grouping in today.items()}
        self._attributes = {name: _Attribute(now.get(name), former[name], absent) for name in sorted(names.values())}
        self.changes = np.unique(np.concatenate([[], *(each.times for each in self._attributes.values())]))

    def changed_members(self, before: float) -> Ints:
        changed = (each.members[each.times < before] for each in self._attributes.values())
        return np.unique(np.concatenate([np.empty(0, np.int64), *changed]))

    def at(self, moments: Sequence[float | Floats]) -> list[dict[str, Grouping]]:
        """A moment may be one for each member. An attribute's groupings share their labels, so that totals add up."""
        found = {name: attribute.at(moments) for name, attribute in self._attributes.items()}
        return [
            {name: groupings[place] for name, groupings in found.items() if groupings[0].labels}
            for place in range(len(moments))
        ]


class _Attribute:
    def __init__(self, today: Grouping | None, former: Sequence[Sequence[Any]], absent: Mask) -> None:
        self._today, self._absent = today or Grouping.from_codes((), np.full(len(absent), -1)), absent
        self.members, self.times, self._former = _columns(former, np.int64, np.float64, object)

    def at(self, moments: Sequence[float | Floats]) -> list[Grouping]:
        undone = [self.times > (moment if isinstance(moment, float) else moment[self.members]) for moment in moments]
        if not np.any(undone) and not self._absent.any() and self._today.membership.shape[0] == len(self._absent):
            return [self._today] * len(moments)
        spellings = [*self._former, *self._today.labels]
        folded = np.array([fold(label) for label in spellings], object)
        _, first, codes = np.unique(folded, return_index=True, return_inverse=True)
        pairs = {rows.tobytes(): self._pairs(rows, codes) for rows in undone}
        used = np.unique(np.concatenate([groups for _, groups in pairs.values()]))
        labels = [spellings[place] for place in first[used]]
        groupings = {
            key: Grouping.from_pairs(labels, members, np.searchsorted(used, groups), len(self._absent))
            for key, (members, groups) in pairs.items()
        }
        return [groupings[rows.tobytes()] for rows in undone]

    def _pairs(self, undone: Mask, codes: Ints) -> tuple[Ints, Ints]:
        """A member's first later change says what it had then. `codes` number the former labels, then today's."""
        first_change = np.full(len(self._absent), inf)
        np.minimum.at(first_change, self.members[undone], self.times[undone])
        former = np.flatnonzero(undone & (self.times == first_change[self.members]) & (self._former != ""))
        today = self._today.membership[: len(self._absent)].tocoo()
        kept = first_change[today.row] == inf
        members = np.concatenate([self.members[former], today.row[kept]])
        groups = codes[np.concatenate([former, len(self.members) + today.col[kept]])]
        return members[~self._absent[members]], groups[~self._absent[members]]


def _columns(rows: Sequence[Sequence[Any]], *types: Any) -> list[Any]:
    return [np.array([row[place] for row in rows], kind) for place, kind in enumerate(types)]
