"""Where an import waits, checked but not yet stored: a DuckDB database that spills to a temporary folder."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from multifr.errors import Unavailable
from multifr.store.scratch import scratch_folder

_MOST_PENDING = 4
# DuckDB spills what does not fit, but that holds up the commits on the same disk, and joins and groups must partly fit.
_LEAST_MEMORY, _MEMORY_PER_ROW, _MEMORY_PER_MEMBER = 900_000_000, 90, 500
_MOST_OF_ALL_MEMORY = 0.5

# `guest` is whose an event was before it was given to a customer.
# `members` are `listed` by a file of users or items, or only described beside an interaction.
# An item that is `deleted` is stored so if it is new.
# A `vector` is in hexadecimal. A null in `labels` takes the member out of its groups.
_TABLES = """
    CREATE TABLE events (
        line BIGINT, user_id TEXT, item_id TEXT, timestamp DOUBLE, value DOUBLE,
        positive BOOLEAN DEFAULT true, returned BOOLEAN DEFAULT false, request_id TEXT, event_id TEXT,
        event_type TEXT DEFAULT '', order_id TEXT DEFAULT '', revenue DOUBLE, undone BOOLEAN, session_id TEXT,
        guest TEXT);
    CREATE TABLE members (
        side TEXT, id TEXT, timestamp DOUBLE, title TEXT, description TEXT, vector TEXT, created_at DOUBLE,
        offered BOOLEAN, in_stock BOOLEAN, listed BOOLEAN DEFAULT true, first_seen DOUBLE, deleted BOOLEAN,
        metadata TEXT, personalise BOOLEAN);
    CREATE TABLE numbers (id TEXT, name TEXT, value DOUBLE);
    CREATE TABLE labels (side TEXT, attribute TEXT, id TEXT, timestamp DOUBLE, label TEXT, folded TEXT);
"""


class Workspace:
    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self._connection = connection
        self.folder = folder
        self._writer = ThreadPoolExecutor(1, "import-workspace")
        self._pending: deque[Future[None]] = deque()
        connection.execute(_TABLES)
        # DuckDB's own limit is 80% of what the machine, or the container, has.
        self._most_memory = _MOST_OF_ALL_MEMORY * self.number(
            "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
        )
        self._memory = 0
        self._allow(_LEAST_MEMORY)

    def _allow(self, more_bytes: int) -> None:
        self._memory += more_bytes
        limit = max(min(self._memory, self._most_memory), _LEAST_MEMORY)
        self._connection.execute(f"SET memory_limit = '{limit:.0f}B'")

    def make_room_for(self, members: int = 0, rows: int = 0) -> None:
        self._wait(0)
        self._allow(_MEMORY_PER_MEMBER * members + _MEMORY_PER_ROW * rows)

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """Once all that was handed over has been written."""
        self._wait(0)
        return self._connection

    def _wait(self, pending: int) -> None:
        while len(self._pending) > pending:
            self._pending[0].result()
            self._pending.popleft()

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)

    def append(self, table: str, columns: Mapping[str, Any] | pd.DataFrame) -> None:
        self.run_on(columns, f"INSERT INTO {table} BY NAME FROM given")

    def run_on(self, columns: Mapping[str, Any] | pd.DataFrame, query: str, *parameters: object) -> None:
        """The query knows the columns as the table `given`. One value may stand for all rows of a column.

        It runs while the caller reads on, who must leave the columns as they are.
        """
        frame = columns
        if not isinstance(frame, pd.DataFrame):
            rows = pd.RangeIndex(next(len(cells) for cells in frame.values() if isinstance(cells, list | np.ndarray)))
            # Left to pandas, objects would be searched for a narrower type, and None would become NaN.
            series = {
                name: pd.Series(cells, rows, getattr(cells, "dtype", object), copy=False)
                for name, cells in frame.items()
            }
            frame = pd.DataFrame(series, copy=False)
        self._wait(_MOST_PENDING - 1)
        self._pending.append(self._writer.submit(self._run_on, frame, query, parameters))

    def _run_on(self, frame: pd.DataFrame, query: str, parameters: Sequence[object]) -> None:
        self._allow(_MEMORY_PER_ROW * len(frame))
        self._connection.register("given", frame).execute(query, parameters).unregister("given")

    def append_rows(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        self.connection.append(table, pd.DataFrame(rows, dtype=object))

    def run(self, query: str, *parameters: object) -> list[Any]:
        return self.connection.execute(query, parameters).fetchall()

    def number(self, query: str, *parameters: object) -> int:
        return int(self.run(query, *parameters)[0][0])

    def stream(self, query: str, *parameters: object, size: int) -> Iterator[Sequence[Any]]:
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(query, parameters)
            while rows := cursor.fetchmany(size):
                yield rows

    def stream_columns(self, query: str, *, size: int) -> Iterator[pd.DataFrame]:
        """At least `size` rows at a time."""
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(query)
            while len(frame := cursor.fetch_df_chunk(-(-size // duckdb.__standard_vector_size__))):
                yield frame


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    with scratch_folder() as folder:
        config: dict[str, Any] = {
            # The other cores are the service's.
            "threads": 2,
            "temp_directory": str(folder),
            # A checkpoint compresses the tables, which takes longer than spilling them.
            "checkpoint_threshold": "1TB",
            "autoinstall_known_extensions": False,
            # Objects arrive as text, which the tables' types convert. Searching them for a type takes longer.
            "pandas_analyze_sample": 0,
        }
        try:
            with closing(duckdb.connect(config=config)) as connection:
                connection.execute("SET enable_progress_bar = false")
                with closing(Workspace(connection, folder)) as workspace:
                    yield workspace
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause = str(error).partition("\n")[0]
            if isinstance(error, duckdb.IOException) or "offload" in cause:
                raise Unavailable(f"The import ran out of room ({cause}). Point TMPDIR at a larger disk.") from error
            raise Unavailable(
                f"The import ran out of memory ({cause}). Split the file, or import it on a machine with more."
            ) from error
        except RuntimeError as error:
            # DuckDB replaces whatever a signal's handler raises during a query.
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise
