"""Reading a file of `multifr export`. Nothing in it is a guess: "NULL", " 7" and "7.0" are texts like any other."""

import csv
import gzip
import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb

from multifr.data.event_types import stored_type
from multifr.data.groups import fold
from multifr.importing.options import Kind
from multifr.importing.report import Reading
from multifr.store.exporting import COLUMNS, CSV_TIME, LABELS, TEXT, TIME, VECTOR, quoted
from multifr.store.imports.workspace import Workspace
from multifr.store.items.contents import packed
from multifr.store.items.details import merged_metadata
from multifr.store.rows import GUEST_PREFIX, MAX_EVENT_TYPE_LENGTH, MAX_ID_LENGTH, MAX_REVENUE, Item, User
from multifr.store.undo.key_sets import GROUPS, NUMBERS

_FURTHER = {
    "interactions": {"item_deleted": "BOOLEAN"},
    "items": {"catalogued": "BOOLEAN", "metadata": TEXT, GROUPS: LABELS, NUMBERS: "DOUBLE"},
    "users": {"personalise": "BOOLEAN", GROUPS: TEXT},
}
_LONGEST_HEADER = 20_000
_MEMBERS_AT_ONCE = 2000
_FIRST_TIME, _LAST_TIME = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1900, 2201))

_IDS = ("user_id", "session_id", "item_id", "order_id", "request_id", "event_id")
# An order's guest has a longer session, which names the order.
_ARE_IDS = " AND ".join(
    f"coalesce(length({name}) BETWEEN 1 AND {MAX_ID_LENGTH + 6 * (name == 'session_id')} "
    f"AND NOT contains({name}, chr(0)), true)"
    for name in _IDS
)
_FAULTY_EVENT = f"""
    SELECT 1 FROM exported WHERE NOT coalesce(
        {_ARE_IDS} AND item_id IS NOT NULL AND NOT starts_with(coalesce(user_id, session_id), '{GUEST_PREFIX}')
        AND positive IS NOT NULL AND returned IS NOT NULL AND NOT (positive AND returned)
        AND coalesce(isfinite(value), true) AND coalesce(timestamp BETWEEN {_FIRST_TIME} AND {_LAST_TIME}, true)
        AND coalesce(if(returned, -revenue, revenue) BETWEEN 0 AND {MAX_REVENUE}, true), false) LIMIT 1"""
_ADD_EVENTS = f"""
    INSERT INTO events BY NAME
    SELECT rowid + 2 AS line, coalesce(user_id, '{GUEST_PREFIX}' || session_id) AS user_id, session_id, item_id,
        timestamp, coalesce(event_type, '') AS event_type, value, positive, returned,
        coalesce(order_id, '') AS order_id, revenue, request_id, event_id
    FROM exported"""
_ADD_DELETED = """
    INSERT INTO members (side, id, listed, deleted) SELECT DISTINCT 'item', item_id, false, true
    FROM exported WHERE item_deleted"""
_TOTALS = """
    SELECT count(DISTINCT user_id), count(DISTINCT item_id), count(DISTINCT session_id) FILTER (user_id IS NULL),
        count(*) FILTER (user_id IS NULL), count(*) FILTER (positive), count(*) FILTER (returned),
        count(DISTINCT order_id), round(sum(revenue), 6), min(timestamp), max(timestamp) FROM exported"""
_MEMBER_FIELDS = ("side", "id", "title", "description", "vector", "created_at", "in_stock", "offered", "listed")


def read_export(path: Path, kind: Kind, workspace: Workspace) -> Reading | None:
    """None unless the file has an export's columns, and only what an export could have written in them."""
    try:
        if not (path.is_file() and (found := _open(path, kind, workspace))):
            return None
        form, columns = found
        reading = Reading(path.name, f"{form}, as multifr exports it", columns={name: name for name in columns})
        reading.rows = reading.file_rows = workspace.number("SELECT count(*) FROM exported")
        if kind == "interactions":
            _add_events(workspace, columns, reading)
        else:
            _add_members(workspace, kind, columns, reading)
        return reading
    except (ValueError, TypeError, OSError, EOFError, csv.Error, duckdb.DataError, duckdb.ProgrammingError):
        workspace.run("; ".join(f"DELETE FROM {table}" for table in ("events", "members", "numbers", "labels")))
        return None
    finally:
        with suppress(duckdb.Error):
            workspace.run("DROP TABLE IF EXISTS exported")


def _open(path: Path, kind: Kind, workspace: Workspace) -> tuple[str, list[str]] | None:
    """Makes the table `exported`, with times in seconds. Returns the format and the columns."""
    with path.open("rb") as file:
        start = file.read(4)
    # DuckDB takes a path for a pattern.
    literal = "".join(f"[{letter}]" if letter in "*?[" else letter for letter in str(path.absolute()))
    if start == b"PAR1":
        form, source, given = "Parquet", "read_parquet($1, hive_partitioning = false)", list[object]([literal])
        described = {name: its_type for name, its_type, *_ in workspace.run(f"DESCRIBE FROM {source}", literal)}
        if not (types := _types(kind, list(described))) or types != described:
            return None
    else:
        compression = "gzip" if start[:2] == b"\x1f\x8b" else "none"
        with (gzip.open if compression == "gzip" else open)(path, "rb") as file:
            head = file.read(_LONGEST_HEADER).decode(errors="replace")
        if not (types := _types(kind, next(csv.reader(head.splitlines(keepends=True)), []))):
            return None
        form, given = "CSV", [literal, dict.fromkeys(types, TEXT)]
        source = rf"""read_csv($1, columns = $2, header = true, auto_detect = false, quote = '"', escape = '"',
            new_line = '\n', allow_quoted_nulls = false, hive_partitioning = false, compression = '{compression}')"""
    cells = ", ".join(_cell(quoted(name), its_type, form == "CSV") for name, its_type in types.items())
    workspace.run(f"CREATE TABLE exported AS SELECT {cells} FROM {source}", *given)
    return form, list(types)


def _types(kind: Kind, names: Sequence[str]) -> dict[str, str] | None:
    first, further = COLUMNS[kind], _FURTHER[kind]
    rest = {name: further.get("".join(name.partition(".")[:2]), "") for name in names[len(first) :]}
    is_export = list(names[: len(first)]) == list(first) and all(rest.values()) and len(first | rest) == len(names)
    return first | rest if is_export else None


def _cell(column: str, its_type: str, is_csv: bool) -> str:
    cell = column
    if its_type == TIME:
        moment = f"strptime({column}, '{CSV_TIME}')" if is_csv else column
        cell = f"epoch_us({moment}) / 1e6"
    elif is_csv and its_type == TEXT:
        cell = f"if(starts_with({column}, ''''), {column}[2:], {column})"
    elif is_csv and its_type not in (LABELS, VECTOR):
        cell = f"{column}::{its_type}"
    return f"{cell} AS {column}"


def _add_events(workspace: Workspace, columns: Sequence[str], reading: Reading) -> None:
    types = "SELECT event_type, count(*) FROM exported WHERE event_type IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1"
    counts = dict(workspace.run(types))
    if any(name != stored_type(name) or len(name) > MAX_EVENT_TYPE_LENGTH or "\0" in name for name in counts):
        raise ValueError
    if workspace.run(_FAULTY_EVENT):
        raise ValueError
    workspace.run(_ADD_EVENTS)
    if "item_deleted" in columns:
        workspace.run(_ADD_DELETED)
    *totals, first, last = workspace.run(_TOTALS)[0]
    for name, total in zip(
        ("users", "items", "guests", "guests_rows", "positive", "returned", "orders", "revenue"), totals, strict=True
    ):
        setattr(reading, name, total)
    reading.first_time, reading.last_time = (
        None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")
        for moment in (first, last)
    )


def _add_members(workspace: Workspace, kind: Kind, columns: Sequence[str], reading: Reading) -> None:
    side = kind.removesuffix("s")
    for rows in workspace.stream("FROM exported", size=_MEMBERS_AT_ONCE):
        tables: dict[str, list[tuple[Any, ...]]] = {"members": [], "labels": [], "numbers": []}
        for row in rows:
            (_add_item if kind == "items" else _add_user)(dict(zip(columns, row, strict=True)), tables)
        members = zip(*tables.pop("members"), strict=True)
        workspace.append(
            "members", dict(zip((*_MEMBER_FIELDS, "first_seen", "metadata"), map(list, members), strict=False))
        )
        for table, its_rows in tables.items():
            if its_rows:
                workspace.append_rows(table, its_rows)
    if "personalise" in columns:
        workspace.run("UPDATE members SET personalise = said.personalise FROM exported said WHERE id = user_id")
    setattr(reading, kind, workspace.number("SELECT count(DISTINCT id) FROM members"))
    if counts := workspace.run("SELECT attribute, count(DISTINCT folded) FROM labels GROUP BY 1 ORDER BY 1"):
        reading.groups[side] = dict(counts)


def _nested(row: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): cell for name, cell in row.items() if name.startswith(prefix)}


def _listed(cell: Any) -> Any:
    return json.loads(cell) if isinstance(cell, str) else cell


def _labels(side: str, its_id: str, name: str, labels: Any) -> list[tuple[Any, ...]]:
    texts = [text.strip() for text in ([labels] if isinstance(labels, str) else labels or []) if text.strip()]
    return [(side, name, its_id, None, text, text and fold(text)) for text in texts or [None]]


def _add_item(row: dict[str, Any], tables: dict[str, list[tuple[Any, ...]]]) -> None:
    times = {name: row[name] and datetime.fromtimestamp(row[name], UTC) for name in ("created_at", "first_seen")}
    item = Item(
        **{name: row[name] for name in ("item_id", "title", "description", "available")},
        created_at=times["created_at"],
        vector=_listed(row["vector"]),
        groups={name: _listed(cell) for name, cell in _nested(row, GROUPS).items()},
        numbers=_nested(row, NUMBERS),
        metadata=_listed(row.get("metadata")),
    )
    own = item.title, item.description, item.vector and packed(item.vector).hex(), row["created_at"]
    state = item.available, item.available or None, row.get("catalogued") is not False, row["first_seen"]
    tables["members"].append(("item", item.item_id, *own, *state, merged_metadata(item.item_id, None, item.metadata)))
    tables["numbers"] += [(item.item_id, *pair) for pair in (item.numbers or {}).items() if pair[1] is not None]
    for name, labels in (item.groups or {}).items():
        tables["labels"] += _labels("item", item.item_id, name, labels)


def _add_user(row: dict[str, Any], tables: dict[str, list[tuple[Any, ...]]]) -> None:
    if (row["user_id"] is None) == (row["session_id"] is None):
        raise ValueError
    user = User(user_id=row["user_id"] or row["session_id"], groups=_nested(row, GROUPS))
    its_id = user.user_id if row["user_id"] else GUEST_PREFIX + user.user_id
    tables["members"].append(("user", its_id))
    for name, label in (user.groups or {}).items():
        tables["labels"] += _labels("user", its_id, name, label)
