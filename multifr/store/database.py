"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

import numpy as np
import orjson
import structlog
from sqlalchemy import (
    ARRAY,
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Executable,
    Select,
    String,
    Table,
    any_,
    bindparam,
    create_engine,
    event,
    func,
    literal_column,
    make_url,
    select,
    tuple_,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from multifr.data.arrays import Ints
from multifr.errors import InvalidInput, MultifrError, Unavailable

P = ParamSpec("P")
T = TypeVar("T")
# Other packages only hand these and a `Connection` on, and take both names from here.
Condition = ColumnElement[bool]

_WRITER_WAIT_SECONDS = 30
_RETRY_SECONDS = 5
_PARAMETERS_PER_QUERY = 10_000
_ROWS_PER_INSERT = 128
# Under steady traffic somebody is always waiting.
_GIVING_WAY_SECONDS = 0.1
# Writers mostly wait for each other, and must leave the pool's other connections to readers.
_WRITERS = 4
# A frozen or cut-off process must not hold up every other one's writes for ever.
_WRITE_LIMITS = (
    f"SET LOCAL lock_timeout = '{_WRITER_WAIT_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '60s'"
)
# They notice a dead server soon. A URL's own options come first.
_CONNECTION_DEFAULTS = {
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
}
_OLDEST_SQLITE = (3, 35)
_READ_ONLY_STANDBY, _NO_PRIVILEGE, _NO_SCHEMA, _UNTRANSLATABLE = "25006", "42501", "3F000", "22P05"
_USE_UTF8 = (
    "Make one with CREATE DATABASE … ENCODING 'UTF8' TEMPLATE template0, and move any data by backup and restore."
)


class DatabaseUnavailable(Unavailable):
    """An outage of the database itself, as against the artifact store or Redis."""


def outlasting_outages(step: Callable[[], T]) -> T:
    """Hours of training are not thrown away for a restart of the database."""
    while True:
        try:
            return step()
        except DatabaseUnavailable as error:
            structlog.get_logger().warning("job is waiting", cause=str(error))
            time.sleep(_RETRY_SECONDS)


class Database:
    """One SQL database. An outage, a full disk or a writer that never lets go is raised as `DatabaseUnavailable`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_sqlite = engine.dialect.name == "sqlite"
        self._writers = threading.BoundedSemaphore(_WRITERS)

    @classmethod
    def at_path(cls, path: Path) -> Self:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise InvalidInput(
                f"This Python has SQLite {sqlite3.sqlite_version}, and multifr needs 3.35 or newer. "
                "Use another build of Python, or set MULTIFR_DATABASE_URL to use PostgreSQL."
            )
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": _WRITER_WAIT_SECONDS, "isolation_level": None},
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(engine, "connect", _configure_sqlite)
        return cls(engine)

    @classmethod
    def at_url(cls, url: str) -> Self:
        try:
            parsed = make_url(url)
        except (ArgumentError, ValueError):
            parsed = None
        if parsed is None or parsed.get_backend_name() not in ("postgres", "postgresql"):
            raise InvalidInput(
                "MULTIFR_DATABASE_URL must look like postgresql://user:password@host/database. "
                "Leave it unset for SQLite in MULTIFR_HOME."
            )
        _check_options(parsed)
        defaults = {name: value for name, value in _CONNECTION_DEFAULTS.items() if name not in parsed.query}
        engine = create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            # Behind a pooler such as PgBouncer, the next transaction may meet another session's prepared statements.
            connect_args=defaults | {"prepare_threshold": None, "client_encoding": "utf8"},
            pool_pre_ping=True,
            pool_timeout=5,
            hide_parameters=True,
        )
        event.listen(engine, "connect", _check_encoding, insert=True)
        return cls(engine)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction in which every query sees the same state."""
        with self._transaction() as connection:
            connection.exec_driver_sql(
                "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
            )
            yield connection

    def fetch(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """One query, in a transaction of its own."""
        with self.read() as connection:
            return query(connection, *args, **kwargs)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that is on disk when the block ends."""
        if not self._writers.acquire(timeout=_WRITER_WAIT_SECONDS):
            raise _unavailable("other writes hold it")
        try:
            with self._transaction() as connection:
                if self.is_sqlite:
                    with self._queue(fcntl.LOCK_SH):
                        _take_sqlite_lock(connection)
                else:
                    connection.exec_driver_sql(_WRITE_LIMITS)
                yield connection
        finally:
            self._writers.release()

    def give_way(self) -> None:
        """Between the transactions of a long series, lets the writers that wait go first."""
        deadline = time.monotonic() + _GIVING_WAY_SECONDS
        while self.is_sqlite and time.monotonic() < deadline:
            with suppress(BlockingIOError), self._queue(fcntl.LOCK_EX | fcntl.LOCK_NB):
                return
            time.sleep(0.002)

    @contextmanager
    def _queue(self, lock: int) -> Iterator[None]:
        """SQLite has none, so its writers share a lock on its folder while they wait."""
        try:
            folder = os.open(Path(str(self.engine.url.database)).parent, os.O_RDONLY)
        except OSError as error:
            raise _unavailable(str(error.strerror)) from error
        try:
            fcntl.flock(folder, lock)
            yield
        finally:
            os.close(folder)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except PoolTimeout as error:
            raise _unavailable("all connections are busy") from error
        except DBAPIError as error:
            if explained := _explained(error):
                raise explained from error
            raise

    def take_turns(self, connection: Connection, lock: int) -> None:
        """No two writes that name one lock overlap from here on. On SQLite no writes ever do."""
        if not self.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(lock)))

    def lock_tables(self, connection: Connection, tables: Sequence[Table]) -> None:
        """Keeps other writers out of them until this write ends."""
        if not self.is_sqlite:
            connection.exec_driver_sql(f"LOCK TABLE {_quoted(connection, [table.name for table in tables])}")

    def now(self) -> ColumnElement[float]:
        """The database's clock, on which leases run, because the machines' clocks may differ."""
        return clock(self.engine)

    def close(self) -> None:
        self.engine.dispose()


def _take_sqlite_lock(connection: Connection) -> None:
    """Taking it later would fail at once, without waiting, if another writer came between.

    SQLite's pauses between tries grow to 0.1 s, for which the lock would lie idle, so they start afresh every 8 ms.
    """
    driver: Any = connection.connection.driver_connection
    deadline = time.monotonic() + _WRITER_WAIT_SECONDS
    driver.execute("PRAGMA busy_timeout = 8")
    try:
        while not driver.in_transaction:
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            except OperationalError as error:
                is_busy = getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not is_busy or time.monotonic() > deadline:
                    raise
    finally:
        if not connection.invalidated:
            driver.execute(f"PRAGMA busy_timeout = {_WRITER_WAIT_SECONDS * 1000:.0f}")


def _unavailable(cause: str) -> DatabaseUnavailable:
    return DatabaseUnavailable(f"The database is unavailable ({cause}). Try again shortly.")


def _explained(error: DBAPIError) -> MultifrError | None:
    """None for a fault of our own, such as a wrong statement."""
    state, cause = getattr(error.orig, "sqlstate", None), str(error.orig).partition("\n")[0]
    if state in (_NO_PRIVILEGE, _NO_SCHEMA):
        return DatabaseUnavailable(
            f"PostgreSQL refuses the role in MULTIFR_DATABASE_URL ({cause}). "
            "Make it the database's owner, or grant it USAGE and CREATE on the schema and all rights on the tables."
        )
    if state == _UNTRANSLATABLE:
        return InvalidInput(f"The database's encoding cannot hold some of this text. {_USE_UTF8}")
    if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:
        return None
    gone = error.connection_invalidated or state == _READ_ONLY_STANDBY
    return _unavailable(cause) if gone or isinstance(error, OperationalError | InterfaceError) else None


def _check_options(url: URL) -> None:
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict, make_conninfo, timeout_from_conninfo

    try:
        options = {name: values[-1] for name, values in url.normalized_query.items()}
        timeout_from_conninfo(conninfo_to_dict(make_conninfo(**options)))
    except ProgrammingError as error:
        raise InvalidInput(f"MULTIFR_DATABASE_URL: {str(error).strip()}. It takes libpq's options.") from None


def _check_encoding(connection: Any, _record: object) -> None:
    if connection.info.parameter_status("server_encoding") == "SQL_ASCII":
        connection.close()
        raise InvalidInput(f"MULTIFR_DATABASE_URL: the database has no encoding (SQL_ASCII). {_USE_UTF8}")


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    # Erased rows are overwritten, not just unlinked.
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute(f"PRAGMA journal_size_limit = {64 << 20}")


def clock(database: Engine | Connection) -> ColumnElement[float]:
    if database.dialect.name == "sqlite":
        return literal_column("((julianday('now') - 2440587.5) * 86400)", Double)
    return literal_column("date_part('epoch', clock_timestamp())", Double)


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT with this database's ON CONFLICT methods."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def bulk_insert(connection: Connection, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Values go to the driver as they are, so a JSON column takes text."""
    target = f"{_quoted(connection, [table])} ({_quoted(connection, columns)})"
    if connection.dialect.name == "sqlite":
        insert_cells(
            connection, f"INSERT INTO {target}", f"({','.join('?' * len(columns))})", [*chain.from_iterable(rows)]
        )
        return
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    except driver.Error as error:
        raise DBAPIError.instance(None, None, error, driver.Error) from error


def insert_cells(connection: Connection, insert: str, row: str, cells: list[Any]) -> int:
    """On SQLite, where a statement costs more than a row. The `cells` fill the ? of one `row` after another."""
    width, added = row.count("?"), 0
    even = len(cells) - len(cells) % (width * _ROWS_PER_INSERT)
    for start, end, count in ((0, even, _ROWS_PER_INSERT), (even, len(cells), 1)):
        if parameters := [tuple(cells[place : place + count * width]) for place in range(start, end, count * width)]:
            added += connection.exec_driver_sql(f"{insert} VALUES {', '.join([row] * count)}", parameters).rowcount
    return added


def _quoted(connection: Connection, names: Sequence[str]) -> str:
    return ", ".join(map(connection.dialect.identifier_preparer.quote_identifier, names))


def one_of(connection: Connection, column: ColumnElement[T], values: Sequence[T]) -> ColumnElement[bool]:
    """IN with a single parameter, which takes any number of values and far less time for each."""
    return one_of_parameter(connection.dialect.name, column, None, packed(connection, values))


def one_of_parameter(dialect: str, column: ColumnElement[T], name: str | None, values: Any = None) -> Condition:
    """For a statement that is built once, and is given its `packed` values under this name."""
    if dialect == "sqlite":
        return column.in_(select(func.json_each(bindparam(name, values, String)).table_valued("value")))
    return column == any_(bindparam(name, values, ARRAY(column.type)))


def packed(connection: Connection, values: Sequence[T]) -> Sequence[T] | str:
    return orjson.dumps(values).decode() if connection.dialect.name == "sqlite" else values


def some_rows(connection: Connection, table: Table, which: ColumnElement[bool], limit: int) -> ColumnElement[bool]:
    """A DELETE takes no LIMIT."""
    address: list[Any] = [*table.primary_key] or [
        literal_column("rowid" if connection.dialect.name == "sqlite" else "ctid")
    ]
    some = select(*address).select_from(table).where(which).limit(limit).correlate(None)
    return (address[0] if len(address) == 1 else tuple_(*address)).in_(some)


def in_chunks(values: Sequence[T], size: int = _PARAMETERS_PER_QUERY) -> Iterator[Sequence[T]]:
    """By default, as many values as one IN clause may hold."""
    for start in range(0, len(values), size):
        yield values[start : start + size]


def stream_rows(
    connection: Connection, query: Executable, size: int = 50_000, parameters: Mapping[str, object] | None = None
) -> Iterator[list[tuple[Any, ...]]]:
    """A large result in parts, with its values as the driver gives them."""
    if connection.dialect.name != "sqlite":
        with connection.execute(query, parameters, execution_options={"yield_per": size}) as result:
            yield from (list(map(tuple, rows)) for rows in result.partitions())
        return
    # Making SQLAlchemy's rows takes longer than reading them.
    with connection.execute(query, parameters) as result:
        try:
            while rows := result.cursor.fetchmany(size):
                yield cast(list[tuple[Any, ...]], rows)
        except sqlite3.Error as error:
            raise DBAPIError.instance(None, None, error, sqlite3.Error) from error


def read_integers(connection: Connection, query: Select[*tuple[Any, ...]], dtype: Any = np.int32) -> Ints:
    """A result of integers as (columns, rows), streamed so that no list of Python rows builds up."""
    cells = chain.from_iterable(chain.from_iterable(stream_rows(connection, query)))
    return np.fromiter(cells, dtype).reshape(-1, len(query.selected_columns)).T
