"""The log's Parquet files, and SQL over them as they stood at one moment.

Files never change. Each list has one row in the `lists` files. When impressions, feedback or a login change it, the
whole row is written again to a `revisions` file, and the one of the latest turn holds.
"""

import hashlib
import re
import secrets
import weakref
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import orjson
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from multifr.errors import Conflict, Unavailable
from multifr.store.artifacts import LOG
from multifr.store.log import tables
from multifr.store.log.served import Segment
from multifr.store.scratch import scratch_folder
from multifr.store.store import Store

T = TypeVar("T")
FileKind = Literal["lists", "revisions", "expired", "summary"]

# A list's row. The manual describes each column.
AS_SERVED = """id BIGINT, sampled BOOLEAN, request_id VARCHAR, served_at DOUBLE, visitor BIGINT, segment INTEGER,
    version VARCHAR, policy VARCHAR, revision INTEGER, arm VARCHAR, placement VARCHAR, narrowed BOOLEAN,
    measure VARCHAR, newcomer BOOLEAN, first_rank INTEGER, first_page VARCHAR, items INTEGER[], fallback BOOLEAN,
    utility_kept DOUBLE, weight DOUBLE, known_items INTEGER, limits BLOB,
    choices STRUCT(target BIGINT, share FLOAT)[], unfit BOOLEAN"""
COLUMNS = f"""{AS_SERVED}, turn BIGINT, seen BOOLEAN[], seen_in BIGINT, active_since DOUBLE, later_list BOOLEAN,
    later_list_in_placement BOOLEAN, relevant INTEGER[], ruled_out INTEGER[],
    hits STRUCT(item INTEGER, rank INTEGER, revenue DOUBLE)[], ndcg DOUBLE, ideal_hits INTEGER, answered BOOLEAN,
    later_answer BOOLEAN, later_answer_in_placement BOOLEAN"""
NO_LISTS = f"(SELECT unnest(NULL::STRUCT({COLUMNS})) FROM range(0))"

# One list in so many is `sampled`. They lie together in a file, so that a sample of a large log need not read the rest.
SAMPLED_EVERY = 17

# Beyond its memory DuckDB spills to the private folder.
_DUCKDB: dict[str, Any] = {"threads": 2, "memory_limit": "1GB", "enable_external_file_cache": False}
# Small row groups let a search for a few visitors skip most of a file.
_PARQUET = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE 16384, DICTIONARY_SIZE_LIMIT 2000"
_ROWS_READ_WHOLE = 50_000
_ATTEMPTS = 5


class Replaced(Unavailable):
    """Another process has rewritten a file since the register was read."""


@dataclass
class LogProgress:
    """Lists and events are numbered as they arrive. `turn` counts changes of content, and `generation` rewrites.

    The positions are places in the change log, and `next_user` one inside the next change where that is very large.
    Lists served before `horizon` have expired. Those up to `counted_list` are in a step, or noted as waiting for one.
    """

    turn: int = 0
    last_list: int = 0
    last_feedback: int = 0
    position: int = 0
    next_user: int = 0
    erasure_position: int = 0
    first_served_at: float | None = None
    horizon: float = 0
    counted_list: int = 0
    generation: int = 0


def read_progress(traffic: Connection) -> LogProgress:
    row = traffic.execute(select(*(tables.progress.c[field.name] for field in fields(LogProgress)))).first()
    return LogProgress(*row) if row else LogProgress()


class LogFile(NamedTuple):
    """With the ranges of its rows' times, ids and request ids. It was written from the log as of `turn`."""

    name: str
    kind: FileKind
    checksum: str
    n_rows: int
    first_at: float
    last_at: float
    first_id: int
    last_id: int
    first_request: str
    last_request: str
    turn: int
    summary_of: str | None
    is_stored: bool


def read_files(traffic: Connection) -> list[LogFile]:
    *columns, payload = tables.files.c
    return list(map(LogFile._make, traffic.execute(select(*columns, payload.is_(None)).order_by(columns[0]))))


class LogEngine:
    """One thread's DuckDB, and its private folder of links to the files that it has read, or of copies."""

    def __init__(self, store: Store) -> None:
        self.store, self._held = store, ExitStack()
        weakref.finalize(self, self._held.close)
        # See `tidying`.
        self.swept: set[str] | None = None
        self.store_down_until = -inf

    def close(self) -> None:
        self._held.close()

    @cached_property
    def folder(self) -> Path:
        return self._held.enter_context(scratch_folder(self.store.settings.home))

    @cached_property
    def duckdb(self) -> Any:
        # Imported here, because a serving process must not load it.
        import duckdb

        return self._held.enter_context(duckdb.connect(config=_DUCKDB | {"temp_directory": str(self.folder / "spill")}))

    def read(self, work: Callable[["LogReader"], T]) -> T:
        """Starts again if files are replaced under it."""
        for _ in range(_ATTEMPTS - 1):
            try:
                with self.reader() as log:
                    return work(log)
            except Replaced:
                continue
        with self.reader() as log:
            return work(log)

    @contextmanager
    def reader(self) -> Iterator["LogReader"]:
        with self.store.traffic.read() as traffic, closing(LogReader(self, traffic)) as log:
            yield log


class LogReader:
    """Methods that return text return a subquery."""

    def __init__(self, engine: LogEngine, traffic: Connection) -> None:
        self.engine, self.store, self.traffic = engine, engine.store, traffic
        self.progress = read_progress(traffic)

    @cached_property
    def _session(self) -> Any:
        return self.engine.duckdb.cursor()

    def close(self) -> None:
        if "_session" in vars(self):
            self._session.close()

    @cached_property
    def files(self) -> list[LogFile]:
        return read_files(self.traffic)

    @cached_property
    def segments(self) -> dict[int, Segment]:
        return {row.id: Segment(*row[1:]) for row in self.traffic.execute(select(tables.segments))}

    @cached_property
    def erasing(self) -> bool:
        """Whether files may still hold erased visitors. If so, the table `erased` has them."""
        pending = self.traffic.execute(select(tables.erased).where(tables.erased.c.pending)).mappings().all()
        if pending:
            self.load("erased", "visitor BIGINT, erased_at DOUBLE", [dict(row) for row in pending])
        return bool(pending)

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        with _failing():
            return list(self._session.execute(sql, parameters).fetchall())

    def arrays(self, sql: str) -> dict[str, NDArray[Any]]:
        with _failing():
            return dict(self._session.execute(sql).fetchnumpy())

    def keep(self, name: str, query: str, *parameters: object) -> int:
        """As a table, for as long as this reader lasts. Returns the number of rows."""
        return int(self.rows(f"CREATE OR REPLACE TEMP TABLE {name} AS {query}", *parameters)[0][0])

    def load(self, name: str, columns: str, rows: Iterable[object]) -> None:
        """Keeps dicts as a table. A missing or infinite value becomes null."""
        self.keep(name, f"FROM {unpacked(columns)}", orjson.dumps(list(rows), option=orjson.OPT_NON_STR_KEYS).decode())

    def between(self, start: float = -inf, end: float = inf, kind: FileKind = "lists") -> list[LogFile]:
        return [file for file in self.files if file.kind == kind and file.last_at >= start and file.first_at < end]

    def holding(self, request_ids: Iterable[str]) -> list[LogFile]:
        ids = sorted(request_ids)
        following = ((file, bisect_left(ids, file.first_request)) for file in self.between(self.progress.horizon))
        return [file for file, place in following if place < len(ids) and ids[place] <= file.last_request]

    def revisions_of(self, files: Collection[LogFile]) -> list[LogFile]:
        first, last = min((file.first_id for file in files), default=0), max((f.last_id for f in files), default=-1)
        return [file for file in self.between(kind="revisions") if file.last_id >= first and file.first_id <= last]

    def scan(self, files: Collection[LogFile]) -> str:
        """Their rows as they are, outdated and erased ones too."""
        # DuckDB takes a path for a pattern.
        paths = ("".join(f"[{c}]" if c in "*?[" else c for c in str(self.path(file))) for file in files)
        return f"read_parquet([{', '.join(map(quoted, paths))}], hive_partitioning = false)" if files else NO_LISTS

    def scan_named(self, files: Collection[LogFile]) -> str:
        """With each row's file in the column `name`."""
        return f"(SELECT *, parse_filename(filename) AS name FROM {self.scan(files)})"

    def latest(self, rows: str, revisions: Collection[LogFile]) -> str:
        """Those of the rows that none of these files outdates."""
        later = "later.id = own.id AND later.turn > own.turn"
        return f"(FROM {rows} own ANTI JOIN {self.scan(revisions)} later ON {later})" if revisions else rows

    def without_erased(self, rows: str) -> str:
        return f"(FROM {rows} own ANTI JOIN erased ON {IS_ERASED})" if self.erasing else rows

    def lists(self, files: Collection[LogFile]) -> str:
        """These files' lists as they are now, and maybe others whose revisions lie beside theirs."""
        revisions = self.revisions_of(files)
        return self.without_erased(self.latest(self.scan([*files, *revisions]), revisions))

    def own_lists(self, files: Collection[LogFile]) -> str:
        """Without any others."""
        return f"(FROM {self.lists(files)} SEMI JOIN {self.scan(files)} other USING (id))"

    def served(self, start: float, end: float, segments: Iterable[int] | None = None) -> str:
        return f"(FROM {self.lists(self.between(start, end))} WHERE {within(start, end, segments)})"

    def search(self, files: Collection[LogFile], join: str) -> str:
        """The few lists, not yet expired, that a join picks. Of large files, only their visitors' parts are read."""
        large = {file.name: file for file in files if file.n_rows > _ROWS_READ_WHOLE}
        revisions = self.revisions_of(files)
        parts = [f"FROM {self.scan([*(file for file in files if file.n_rows <= _ROWS_READ_WHOLE), *revisions])}"]
        if large:
            found = f"SELECT name, list(DISTINCT visitor) FROM {self.scan_named(large.values())} own {join} GROUP BY 1"
            parts += [f"FROM {self.scan([large[name]])} WHERE visitor IN {keys}" for name, keys in self.rows(found)]
        rows = self.without_erased(self.latest(f"({' UNION ALL '.join(parts)})", revisions))
        return f"(FROM {rows} own {join} WHERE own.served_at >= {double(self.progress.horizon)})"

    def path(self, file: LogFile) -> Path:
        with _failing():
            path = self.engine.folder / file.name
            if not path.exists():
                partial = path.with_suffix(".partial")
                self._fetch(file, partial)
                partial.replace(path)
        return path

    def _fetch(self, file: LogFile, path: Path) -> None:
        path.unlink(missing_ok=True)
        if not file.is_stored:
            path.write_bytes(
                self.traffic.execute(select(tables.files.c.payload).filter_by(name=file.name)).scalar_one()
            )
        elif not self.store.artifacts.fetch(LOG, file.name, file.checksum, path):
            with self.store.traffic.read() as traffic:
                if file not in read_files(traffic):
                    raise Replaced("The list log is being rewritten. Try again shortly.")
            raise Conflict(
                f"{LOG}/{file.name} is missing or damaged in the artifact store. Put it back from a backup or, to give "
                "its lists up, delete its row from the table list_files."
            )

    def write(self, kind: FileKind, query: str) -> list[LogFile]:
        """Into the private folder, sorted by visitor. No rows make no file."""
        name = f"{kind}-{self.progress.generation + 1:010}-{secrets.token_hex(6)}.parquet"
        with _failing():
            path, is_sums = self.engine.folder / name, kind in ("expired", "summary")
            order = "segment, item" if kind == "summary" else "visitor" if is_sums else "sampled, visitor, served_at"
            if not self.rows(f"COPY (FROM ({query}) ORDER BY {order}) TO {quoted(str(path))} ({_PARQUET})")[0][0]:
                path.unlink()
                return []
            checksum = hashlib.sha256(path.read_bytes()).hexdigest()
        file = LogFile(name, kind, checksum, 0, 0, 0, 0, 0, "", "", self.progress.turn, None, False)
        ranges = "0, 0, '', ''" if is_sums else "min(id), max(id), min(request_id), max(request_id)"
        (found,) = self.rows(f"SELECT count(*), min(served_at), max(served_at), {ranges} FROM {self.scan([file])}")
        return [LogFile._make((*file[:3], *found, *file[10:]))]

    def entry(self, file: LogFile) -> Mapping[str, object]:
        """Its row in the register."""
        payload = None if file.is_stored else self.path(file).read_bytes()
        return dict(zip(tables.files.c.keys(), (*file[:-1], payload), strict=True))


IS_ERASED = "erased.visitor = own.visitor AND own.served_at <= coalesce(erased.erased_at, 'infinity')"


def unpacked(columns: str) -> str:
    """The rows of a parameter that is a JSON array of objects."""
    types = orjson.dumps([dict(re.findall(r"(\w+) (STRUCT\(.*?\)\[]|[^,]+)", columns))]).decode()
    return f"(SELECT unnest(row) FROM (SELECT unnest(from_json(?, '{types}')) AS row))"


def within(start: float, end: float, segments: Iterable[int] | None = None) -> str:
    which: Sequence[str] = () if segments is None else [f"segment IN {[-1, *segments]}"]
    return " AND ".join([f"served_at >= {double(start)}", f"served_at < {double(end)}", *which])


def double(value: float) -> str:
    """A bare literal would be read as a decimal, and may come out another double."""
    return f"'{float(value)!r}'::DOUBLE"


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def _failing() -> Iterator[None]:
    import duckdb

    try:
        yield
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        cause = str(error).partition("\n")[0]
        raise Unavailable(f"The list log could not be read or written: {cause}. Check MULTIFR_HOME's disk.") from error
