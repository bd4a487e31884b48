"""Writing the stored interactions, items or users to a file, from which an import makes the same data.

Rows pass through a DuckDB file beside it, so memory stays bounded. A list is JSON there, and in CSV.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from sqlalchemy import Connection, case, exists, func, null, select

from multifr.errors import Conflict, InvalidInput, Unavailable
from multifr.store.artifacts import flush
from multifr.store.changelog import visible
from multifr.store.database import Database, one_of, stream_rows
from multifr.store.entities.listing import STORED_ITEMS, groups_by_member, read_items
from multifr.store.entities.members import ITEMS, USERS, stored_attributes
from multifr.store.items.contents import stored_numbers
from multifr.store.rows import GUEST_PREFIX
from multifr.store.schema import interactions, item_contents, items, loads, logins, users
from multifr.store.scratch import scratch_folder
from multifr.store.undo.key_sets import GROUPS, NUMBERS
from multifr.store.users.preferences import read_unprofiled

TEXT, TIME, LABELS, VECTOR = "VARCHAR", "TIMESTAMP WITH TIME ZONE", "VARCHAR[]", "FLOAT[]"
COLUMNS = {
    "interactions": {
        **dict.fromkeys(("user_id", "session_id", "item_id"), TEXT),
        **{"timestamp": TIME, "event_type": TEXT, "value": "DOUBLE", "positive": "BOOLEAN", "returned": "BOOLEAN"},
        **{"order_id": TEXT, "revenue": "DOUBLE", "request_id": TEXT, "event_id": TEXT},
    },
    "items": {
        **dict.fromkeys(("item_id", "title", "description"), TEXT),
        **{"created_at": TIME, "first_seen": TIME, "available": "BOOLEAN", "vector": VECTOR},
    },
    "users": {"user_id": TEXT, "session_id": TEXT},
}
"""Those that every export of a kind begins with."""

CSV_TIME = "%Y-%m-%dT%H:%M:%S.%fZ"
# What a spreadsheet would run as a formula gets an apostrophe, and so does an apostrophe.
_NEEDS_APOSTROPHE = r"^[\s]*[=+\-@]|^[\t\r'']"
_FORMATS = {
    ".parquet": "FORMAT parquet, COMPRESSION zstd",
    ".csv": "FORMAT csv",
    ".csv.gz": "FORMAT csv, COMPRESSION gzip",
}
_EVENTS_AT_ONCE, _MEMBERS_AT_ONCE = 50_000, 1000

# A user's last login in a session lends its session to their events of that time.
_EVENTS = f"""
    SELECT if(is_guest, NULL, id) AS user_id,
        substr(if(is_guest, coalesce(id, '{GUEST_PREFIX}expired ' || user_key), session), {len(GUEST_PREFIX) + 1})
            AS session_id,
        nullif(event_type, '') AS event_type, nullif(order_id, '') AS order_id,
        stored.* EXCLUDE (event_type, order_id)
    FROM (SELECT *, coalesce(starts_with(id, '{GUEST_PREFIX}'), true) AS is_guest FROM events) AS stored
    LEFT JOIN (SELECT key, moment, min(session) AS session FROM logins GROUP BY ALL)
        ON key = user_key AND moment = coalesce(occurred_at, 0)"""


def export(database: Database, kind: str, path: Path) -> int:
    """The file appears only once it is whole, and only its owner may read it. Returns its number of rows."""
    suffix = next(filter(path.name.lower().endswith, _FORMATS), None)
    if suffix is None:
        raise InvalidInput(f"{path.name}: end the name with {', '.join(_FORMATS)}, to choose the format.")
    if path.exists():
        raise Conflict(f"{path} exists already. Name a new file.")
    try:
        with scratch_folder(path.parent) as folder:
            settings: dict[str, Any] = {"threads": 2, "memory_limit": "900MB", "pandas_analyze_sample": 0}
            with closing(duckdb.connect(folder / "rows.duckdb", config=settings)) as copy:
                copy.execute("SET enable_progress_bar = false")
                with database.read() as connection:
                    stage = _stage_events if kind == "interactions" else _stage_members
                    columns, source = stage(connection, copy, kind)
                cells = ", ".join(_cell(name, its_type, suffix != ".parquet") for name, its_type in columns.items())
                write = f"COPY (SELECT {cells} FROM ({source})) TO ? ({_FORMATS[suffix]})"
                ((rows,),) = copy.execute(write, [str(folder / "partial")]).fetchall()
            (folder / "partial").chmod(0o600)
            flush(folder / "partial")
            (folder / "partial").replace(path)
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise Unavailable(f"{path} could not be written: {cause}. Check the folder and its disk.") from error
    return int(rows)


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _cell(name: str, its_type: str, is_csv: bool) -> str:
    column = cell = quoted(name)
    if its_type == TIME:
        micros = f"round({column}::DOUBLE * 1e6)::BIGINT"
        cell = f"strftime(make_timestamp({micros}), '{CSV_TIME}')" if is_csv else f"make_timestamptz({micros})"
    elif its_type in (LABELS, VECTOR):
        cell = column if is_csv else f"{column}::JSON::{its_type}"
    elif its_type == TEXT and is_csv:
        cell = f"if(regexp_matches({column}, '{_NEEDS_APOSTROPHE}'), '''' || {column}, {column})"
    return f"{cell} AS {column}"


def _append(copy: duckdb.DuckDBPyConnection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    copy.append(table, pd.DataFrame(rows, dtype=object))


def _stage_events(connection: Connection, copy: duckdb.DuckDBPyConnection, kind: str) -> tuple[dict[str, str], str]:
    """One that came without a time has that of its receipt. An expired guest's purchases get a made-up session."""
    event = interactions.c
    is_loaded = ~event.dated & event.batch.in_(select(loads.c.batch))
    fields = {
        "id TEXT": users.c.id,
        "item_id TEXT": items.c.id,
        "item_deleted BOOLEAN": items.c.deleted,
        "timestamp DOUBLE": case((is_loaded, null()), else_=event.occurred_at),
    } | {
        f"{column.name} {column.type.compile()}": column
        for column in event
        if column.name not in ("item_key", "dated", "session")
    }
    copy.execute(
        f"CREATE TABLE events ({', '.join(fields)}); CREATE TABLE logins (session TEXT, key INTEGER, moment DOUBLE)"
    )
    stored = select(*fields.values()).join_from(interactions, items, items.c.key == event.item_key)
    stored = stored.outerjoin(users, users.c.key == event.user_key).where(visible(interactions))
    for rows in stream_rows(connection, stored, _EVENTS_AT_ONCE):
        _append(copy, "events", rows)
    last = select(logins.c.session, logins.c.user_key, func.max(logins.c.at))
    for rows in stream_rows(connection, last.group_by(logins.c.session, logins.c.user_key), _EVENTS_AT_ONCE):
        _append(copy, "logins", rows)
    any_deleted = copy.execute("SELECT 1 FROM events WHERE item_deleted LIMIT 1").fetchall()
    order = "ORDER BY timestamp NULLS FIRST, user_id, session_id, item_id, batch, number"
    return COLUMNS[kind] | ({"item_deleted": "BOOLEAN"} if any_deleted else {}), f"FROM ({_EVENTS}) {order}"


def _stage_members(connection: Connection, copy: duckdb.DuckDBPyConnection, kind: str) -> tuple[dict[str, str], str]:
    side, columns = ITEMS if kind == "items" else USERS, COLUMNS[kind].copy()
    if side is ITEMS and connection.scalar(select(exists().where(STORED_ITEMS, ~items.c.catalogued))):
        columns["catalogued"] = "BOOLEAN"
    if side is ITEMS and connection.scalar(select(exists().where(item_contents.c["metadata"].is_not(None)))):
        columns["metadata"] = TEXT
    if side is USERS and read_unprofiled(connection, 0, frozenset()):
        columns["personalise"] = "BOOLEAN"
    for name in sorted(stored_attributes(connection, side).values()):
        columns[GROUPS + name] = LABELS if side is ITEMS else TEXT
    for name in sorted(stored_numbers(connection).values()) if side is ITEMS else ():
        columns[NUMBERS + name] = "DOUBLE"
    staged_as = {TIME: "DOUBLE", LABELS: TEXT, VECTOR: TEXT}
    fields = (f"{quoted(name)} {staged_as.get(its_type, its_type)}" for name, its_type in columns.items())
    copy.execute(f"CREATE TABLE members ({', '.join(fields)})")
    for page in _items(connection) if side is ITEMS else _users(connection):
        if page:
            _append(copy, "members", [[_plain(member.get(name)) for name in columns] for member in page])
    return columns, "FROM members ORDER BY 1, 2"


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.timestamp()
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _items(connection: Connection) -> Iterator[list[dict[str, Any]]]:
    last = -1
    while page := read_items(connection, items.c.key > last, _MEMBERS_AT_ONCE):
        listed = select(items.c.key).where(one_of(connection, items.c.key, list(page)), items.c.catalogued)
        catalogued, last = set(connection.scalars(listed)), max(page)
        yield [
            item
            | {"catalogued": key in catalogued, "metadata": item["metadata"] or None}
            | {GROUPS + name: [each] if isinstance(each, str) else each for name, each in item["groups"].items()}
            | {NUMBERS + name: value for name, value in item["numbers"].items()}
            for key, item in page.items()
        ]


def _users(connection: Connection) -> Iterator[list[dict[str, Any]]]:
    """And the guests who have groups."""
    unprofiled = read_unprofiled(connection, 0, frozenset())
    last, stored = -1, select(users.c.key, users.c.id).where(visible(users)).order_by(users.c.key)
    while ids := dict(connection.execute(stored.where(users.c.key > last).limit(_MEMBERS_AT_ONCE)).all()):
        groups, last = groups_by_member(connection, USERS, list(ids)), max(ids)
        yield [
            ({"session_id": its_id.removeprefix(GUEST_PREFIX)} if is_guest else {"user_id": its_id})
            | {"personalise": False if key in unprofiled else None}
            | {GROUPS + name: labels[0] for name, labels in groups[key].items()}
            for key, its_id in ids.items()
            if not (is_guest := its_id.startswith(GUEST_PREFIX)) or groups[key]
        ]
