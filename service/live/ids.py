"""Between callers' ids and keys."""

from collections.abc import Iterable

import numpy as np

from multifr.data.arrays import Ints


class Ids:
    def __init__(self) -> None:
        self.keys: dict[str, int] = {}
        self.by_key: list[str | None] = []

    def add(self, keys: dict[str, int]) -> None:
        self.by_key.extend([None] * (max(keys.values(), default=-1) + 1 - len(self.by_key)))
        for member_id, key in keys.items():
            self.by_key[key] = member_id
        self.keys.update(keys)

    def remove(self, key: int) -> None:
        if key < len(self.by_key) and (member_id := self.by_key[key]) is not None:
            self.by_key[key] = None
            del self.keys[member_id]

    def known(self, ids: Iterable[str]) -> Ints:
        """The keys of those ids that exist."""
        return np.array([self.keys[member_id] for member_id in ids if member_id in self.keys], np.int32)
