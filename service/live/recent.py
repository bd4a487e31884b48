"""Interactions that came after the served versions' snapshots."""

from array import array
from collections import defaultdict

import numpy as np

from multifr.data.arrays import NO_ITEMS, Histories, Ints, indicator
from multifr.store.interactions import Pairs


class RecentItems:
    """Single writes go into small arrays per user; large reads go into one compact table."""

    def __init__(self) -> None:
        self._bulk = Histories(np.zeros(1, np.int64), NO_ITEMS)
        self._single: defaultdict[int, array[int]] = defaultdict(lambda: array("i"))

    def add(self, users: Ints, items: Ints) -> None:
        for user, item in zip(users.tolist(), items.tolist(), strict=True):
            self._single[user].append(item)

    def add_bulk(self, users: Ints, items: Ints) -> None:
        users = np.concatenate(
            [np.repeat(np.arange(len(self._bulk), dtype=np.int32), np.diff(self._bulk.offsets)), users]
        )
        items = np.concatenate([self._bulk.items, items])
        if len(users):
            self._bulk = Histories.from_matrix(indicator(users, items, (int(users.max()) + 1, int(items.max()) + 1)))

    def of(self, user: int) -> Ints:
        """Sorted, each item once."""
        single = self._single.get(user)
        return self._bulk.of(user) if single is None else np.union1d(self._bulk.of(user), single)


class RecentHistories:
    """`add` belongs on the event loop. `add_bulk` may run in a thread, one call at a time."""

    def __init__(self) -> None:
        self.seen, self.liked = RecentItems(), RecentItems()

    def add(self, pairs: Pairs) -> None:
        self.seen.add(pairs.users, pairs.items)
        self.liked.add(pairs.users[pairs.liked], pairs.items[pairs.liked])

    def add_bulk(self, pairs: Pairs) -> None:
        self.seen.add_bulk(pairs.users, pairs.items)
        self.liked.add_bulk(pairs.users[pairs.liked], pairs.items[pairs.liked])
