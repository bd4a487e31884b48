"""Between callers' ids and keys. A version's mapped files have most of them, and a process holds only the newer."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from multifr.data.arrays import GUEST, Ints
from multifr.data.ids import Digests, Directory, Names, StoredIds
from multifr.store.database import Condition, Connection
from multifr.store.entities.ids import NewIds, look_up_users, read_new_ids
from multifr.store.entities.members import ITEMS, USERS, Side

_CACHED_ITEMS = 30_000

Whole = TypeVar("Whole", int, Ints)


def stand_in_key(pseudonym: Whole) -> Whole:
    """An id that has no key yet gets a negative one, so that the ledger can cap a busy stranger too."""
    return GUEST - 1 - (pseudonym & 0x3FFFFFFF)


class Ids:
    """One side's. A key's id never changes, so those that the version lacks are the ones with later keys."""

    side: Side

    def __init__(self, digests: Digests, stored: Directory | None) -> None:
        self._digest, self._first_new = digests.of, stored.complete_to if stored else 0
        # The newest come first, because an erased user's id may have come back under a new key.
        self._keys: dict[str, int] = {}
        self._directories = [stored] if stored else []

    def read_new(self, connection: Connection, written: Condition | None = None) -> NewIds:
        """For `add`."""
        return read_new_ids(connection, self.side, self._first_new, written)

    def add(self, new: NewIds) -> None:
        if isinstance(new, dict):
            self._keys.update(new)
        else:
            self._directories.insert(0, new[0])

    def key(self, member_id: str) -> int | None:
        if (key := self._keys.get(member_id)) is None:
            digest = self._digest(member_id)
            for directory in self._directories:
                if (key := directory.find(digest)) is not None:
                    break
        return key

    def known(self, ids: Iterable[str]) -> Ints:
        """The keys of those ids that exist."""
        return np.array([key for key in map(self.key, ids) if key is not None], np.int32)


class UserIds(Ids):
    """`erased` has the keys of all erased users, whose digests a version has until it is rewritten."""

    side = USERS

    def __init__(self, digests: Digests, stored: StoredIds | None, erased: set[int]) -> None:
        super().__init__(digests, stored.users if stored else None)
        self._erased = erased
        self._ids: dict[int, str] = {}

    def look_up(self, connection: Connection, ids: Sequence[str]) -> NewIds:
        """For `add`: these few, ahead of the rest of an import's."""
        return look_up_users(connection, ids)

    def add(self, new: NewIds) -> None:
        if isinstance(new, dict):
            # An id may have been erased, and have come back, since it was read.
            new = {user_id: key for user_id, key in new.items() if key not in self._erased}
        super().add(new)
        if isinstance(new, dict):
            self._ids.update(zip(new.values(), new, strict=True))

    def remove(self, keys: Iterable[int]) -> None:
        for key in keys:
            if (user_id := self._ids.pop(key, None)) is not None and self._keys.get(user_id) == key:
                del self._keys[user_id]

    def key(self, member_id: str) -> int | None:
        key = Ids.key(self, member_id)
        if key in self._erased and self._keys.pop(member_id, None) is not None:
            # Erased while the ids were being read. An import may have brought the id back since.
            return self.key(member_id)
        return None if key in self._erased else key


class ItemIds(Ids):
    """The items that lists and requests name most are kept at hand, since there are many to each list."""

    side = ITEMS

    def __init__(self, digests: Digests, stored: StoredIds | None) -> None:
        super().__init__(digests, stored.items if stored else None)
        self._names = _Names([stored.item_names] if stored else [])
        self._found: dict[str, int] = {}

    def add(self, new: NewIds) -> None:
        super().add(new)
        if isinstance(new, dict):
            self._names.newest.update(zip(new.values(), new, strict=True))
        else:
            self._names.packed.append(new[1])

    def key(self, member_id: str) -> int | None:
        if (key := self._found.get(member_id)) is None and (key := Ids.key(self, member_id)) is not None:
            if len(self._found) >= _CACHED_ITEMS:
                self._found.clear()
            self._found[member_id] = key
        return key

    def name(self, key: int) -> str:
        return self._names[key]

    def of(self, keys: Ints) -> list[str]:
        return list(map(self._names.__getitem__, keys.tolist()))


class _Names(dict[int, str]):
    def __init__(self, packed: list[Names]) -> None:
        self.packed = packed
        self.newest: dict[int, str] = {}

    def __missing__(self, key: int) -> str:
        name = self.newest.get(key, "")
        for names in self.packed:
            name = name or names.find(key)
        if not name:
            raise KeyError(key)
        if len(self) >= _CACHED_ITEMS:
            self.clear()
        self[key] = name
        return name
