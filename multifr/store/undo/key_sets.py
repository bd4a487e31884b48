"""What a batch has touched, as packed sets of integers. They cost an import no work for each row, and name nobody.

A set of members' keys is named `ADDED`, `LISTED`, or after a field that the batch gave them, changed or not.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from sqlalchemy import ColumnElement, Connection, insert, select

from multifr.data.arrays import Ints
from multifr.store.undo.undo_tables import key_sets

ADDED, LISTED = "added", "listed"
# The side of the events and logins that a batch has given again, while an import that brought them could be undone.
REPEATED, EVENTS, LOGINS = "repeated", "events", "logins"
GROUPS, NUMBERS = "groups.", "numbers."
# The side whose only member, 0, has the lowest rating that is liked.
THRESHOLD = "threshold"

_TYPE = np.dtype("<i8")
_SET = key_sets.c


class KeySets:
    """One batch's, until they are saved."""

    def __init__(self) -> None:
        self._parts: defaultdict[tuple[str, str], list[bytes]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, side: str, name: str, keys: ArrayLike) -> None:
        if len(ascending := np.sort(np.asarray(keys, _TYPE))):
            self._parts[side, name].append(zlib.compress(np.diff(ascending, prepend=0).astype(_TYPE).tobytes(), 1))

    def get(self, side: str, name: str) -> Ints:
        return _unpacked(self._parts.get((side, name), ()))

    def save(self, connection: Connection, batch: int) -> None:
        rows = [
            {"batch": batch, "side": side, "name": name, "packed": packed}
            for (side, name), parts in self._parts.items()
            for packed in parts
        ]
        if rows:
            connection.execute(insert(key_sets), rows)


def _unpacked(parts: Iterable[bytes]) -> Ints:
    steps = (np.frombuffer(zlib.decompress(part), _TYPE) for part in parts)
    return np.unique(np.concatenate([np.empty(0, _TYPE), *map(np.cumsum, steps)]))


def read_keys(connection: Connection, side: str, name: str, which: ColumnElement[bool]) -> Ints:
    """The union of those batches' sets, ascending."""
    return _unpacked(connection.scalars(select(_SET.packed).where(_SET.side == side, _SET.name == name, which)))


def given_fields(connection: Connection, batch: int) -> list[tuple[str, str]]:
    """Each with its side."""
    fields = select(_SET.side, _SET.name).where(_SET.side != REPEATED, _SET.name.not_in((ADDED, LISTED)))
    return sorted(map(tuple, connection.execute(fields.where(_SET.batch == batch).distinct())))


class Heirs:
    """For each key, the first batch after a given one that has it in a set. What the undone batch gave passes to it."""

    def __init__(self, side: str, name: str, after: int) -> None:
        self._side, self._name, self._read_to = side, name, after
        self._keys, self._batches = np.empty(0, _TYPE), np.empty(0, _TYPE)

    def catch_up(self, connection: Connection) -> None:
        later = select(_SET.batch).where(_SET.batch > self._read_to, _SET.side == self._side, _SET.name == self._name)
        for batch in sorted(connection.scalars(later.distinct())):
            keys = read_keys(connection, self._side, self._name, _SET.batch == batch)
            self._keys, first = np.unique(np.concatenate([self._keys, keys]), return_index=True)
            self._batches, self._read_to = np.concatenate([self._batches, np.full(len(keys), batch)])[first], batch

    def of(self, keys: ArrayLike) -> list[int]:
        """Zero for none."""
        wanted = np.asarray(keys, _TYPE)
        if not len(self._keys):
            return [0] * len(wanted)
        places = self._keys.searchsorted(wanted).clip(max=len(self._keys) - 1)
        return list(np.where(self._keys[places] == wanted, self._batches[places], 0).tolist())
