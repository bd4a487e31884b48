"""The events as Parquet files in the artifact store, by ranges of user keys, so that a rank reads only its own users.

They are a copy of what SQL holds, so a file that is lost costs only the time to read it again.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from multifr.data.arrays import Ints
from multifr.data.events import Events
from multifr.errors import Unavailable
from multifr.store.artifacts import SNAPSHOT, Artifacts

USERS_PER_PARTITION = 16_384
# In the order of the fields of `Events`.
ROW = np.dtype(
    [
        *(("user_key", "i4"), ("item_key", "i4"), ("time", "f8"), ("dated", "?")),
        *(("effect", "i1"), ("type", "i2"), ("value", "f4"), ("position", "i8")),
    ]
)
Rows = NDArray[np.void]

_COLUMNS: Sequence[str] = ROW.names or ()
_MARKS = 17
# A user's vectors take as much memory and time as about so many events.
_EVENTS_PER_USER = 16


class File(BaseModel):
    """Its rows are in order of user. `marks` are the keys at even steps from the first row to the last."""

    name: str
    checksum: str
    rows: int
    marks: list[int]


class Partition(BaseModel):
    """`erased` is how many of its users had been erased when it was last rewritten."""

    files: list[File] = []
    erased: int = 0


class SnapshotManifest(BaseModel):
    """Every event up to a `position` in the change log."""

    position: int = 0
    type_names: list[str] = []
    partitions: dict[int, Partition] = {}

    @property
    def files(self) -> list[File]:
        return [file for _, partition in sorted(self.partitions.items()) for file in partition.files]

    def share(self, n_users: int, rank: int, size: int) -> range:
        """One of `size` ranges of keys that take about equal work."""
        keys = np.concatenate([[0, n_users], *(np.add(file.marks, 1) for file in self.files)])
        steps = np.append(0, np.full(_MARKS - 1, 1 / (_MARKS - 1)))
        events = np.concatenate([[0, 0], *(file.rows * steps for file in self.files)])
        order = np.argsort(keys, kind="stable")
        work = events[order].cumsum() + _EVENTS_PER_USER * keys[order]
        return range(*np.interp([rank / size, (rank + 1) / size], work / max(work[-1], 1), keys[order]).astype(int))


def as_rows(events: Events) -> Rows:
    return np.rec.fromarrays(events.columns, dtype=ROW)


def write_file(artifacts: Artifacts, partition: int, rows: Rows) -> list[File]:
    """None for no rows."""
    if not len(rows):
        return []
    name, order = f"{partition:06}-{secrets.token_hex(6)}.parquet", np.argsort(rows["user_key"], kind="stable")
    columns = {column: rows[column][order] for column in _COLUMNS}
    with artifacts.adding(SNAPSHOT, name) as added, _duckdb() as connection:
        connection.register("events", columns)
        connection.table("events").write_parquet(str(added.path), compression="zstd")
    marks = np.quantile(columns["user_key"], np.linspace(0, 1, _MARKS), method="lower")
    return [File(name=name, checksum=added.checksum, rows=len(rows), marks=marks.tolist())]


def read_rows(artifacts: Artifacts, files: Sequence[File]) -> Rows:
    parts = [np.rec.fromarrays(columns, dtype=ROW) for columns in _read(artifacts, files, range(2**31 - 1))]
    return np.concatenate([np.empty(0, ROW), *parts])


def read_users(artifacts: Artifacts, manifest: SnapshotManifest, users: range) -> Events:
    """These users' events, with the first of them as user 0."""
    files = [file for file in manifest.files if file.marks[0] < users.stop and file.marks[-1] >= users.start]
    # Pages that are never written take no memory.
    columns, length = [np.empty(sum(file.rows for file in files), ROW[name]) for name in _COLUMNS], 0
    for parts in _read(artifacts, files, users):
        for column, part in zip(columns, parts, strict=True):
            column[length : length + len(part)] = part
        length += len(parts[0])
    keys: Ints = columns[0][:length]
    keys -= users.start
    return Events.of_columns((column[:length] for column in columns), manifest.type_names or [""])


def _read(artifacts: Artifacts, files: Sequence[File], users: range) -> Iterator[list[NDArray[Any]]]:
    query = "SELECT * REPLACE (coalesce(value, 'nan') AS value) FROM read_parquet(?, hive_partitioning = false)"
    with _duckdb() as connection:
        for file in files:
            with artifacts.borrowed(SNAPSHOT, file.name, file.checksum) as path:
                # DuckDB takes a path for a pattern.
                literal = "".join(f"[{letter}]" if letter in "*?[" else letter for letter in str(path))
                found = connection.execute(
                    f"{query} WHERE user_key >= ? AND user_key < ?", [literal, users.start, users.stop]
                ).fetchnumpy()
            yield [found[name] for name in _COLUMNS]


@contextmanager
def _duckdb() -> Iterator[Any]:
    # Imported here, because a serving process needs it only after an erasure.
    import duckdb

    try:
        with closing(duckdb.connect(config={"threads": 1, "temp_directory": ""})) as connection:
            yield connection
    except duckdb.IOException as error:
        raise Unavailable(f"The snapshot could not be read or written: {error}. Check the disk.") from error
