"""A dry run: the steps of an import, on one unchanging view of the store, with nothing written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from sqlalchemy import Connection, Table, select

from multifr.data.arrays import Ints
from multifr.store.changelog import Change, numbers_taken, visible
from multifr.store.database import Database, one_of
from multifr.store.entities.members import Side
from multifr.store.imports.batch import StagedImport


class Rehearsal(StagedImport):
    """New members get the keys that would be next."""

    is_rehearsal = True

    def __init__(self, database: Database, connection: Connection) -> None:
        super().__init__(
            _OneView(database, connection), Change(connection, numbers_taken(connection, "position") + 1, 0)
        )

    @contextmanager
    def turn(self) -> Iterator[Connection]:
        with self.database.read() as connection:
            yield connection

    def give_keys(self, connection: Connection, side: Side, ids: Sequence[str]) -> dict[str, int]:
        table = side.members
        stored = select(table.c.id, table.c.key).where(one_of(connection, table.c.id, ids), visible(table))
        keys, first = dict(connection.execute(stored).all()), self.end_of_keys[side.name]
        new = [each for each in ids if each not in keys]
        self.end_of_keys[side.name] += len(new)
        self.note_added(side, new, range(first, first + len(new)))
        return keys | dict(zip(new, range(first, first + len(new)), strict=True))

    def hidden(self, connection: Connection, side: Side, lowest: int, highest: int) -> Ints:
        return np.arange(max(lowest, self._first_keys[side.name]), highest + 1)

    def stage(self, connection: Connection, table: Table, rows: Sequence[Sequence[object]]) -> None:
        pass


class _OneView(Database):
    def __init__(self, database: Database, connection: Connection) -> None:
        super().__init__(database.engine)
        self._connection = connection

    @contextmanager
    def read(self) -> Iterator[Connection]:
        yield self._connection
