"""Staging an import's interactions."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, select, tuple_, update

from multifr.importing.files.workspace import Workspace
from multifr.importing.staging.batch import ROWS_PER_TURN, Progress, StagedImport
from multifr.store.database import upsert
from multifr.store.import_tables import staged_corrections
from multifr.store.rows import event_detail
from multifr.store.schema import erasures, interactions

# In the order of the index, which then grows at one place.
_SORTED = """
    SELECT u.key, i.key, timestamp IS NOT NULL, timestamp, value, positive, returned, request_id, event_id FROM events
    JOIN keys u ON u.side = 'user' AND u.id = user_id
    JOIN keys i ON i.side = 'item' AND i.id = item_id
    ORDER BY u.key, i.key, line"""
_COLUMNS = {
    "user_key": "integer",
    "item_key": "integer",
    "dated": "boolean",
    "occurred_at": "float8",
    "value": "float8",
    "positive": "boolean",
    "returned": "boolean",
    "request_id": "text",
    "event_id": "text",
    "detail": "bigint",
}


def stage_events(batch: StagedImport, workspace: Workspace, min_value: float | None, progress: Progress) -> int:
    """Returns how many were not stored yet."""
    total, done, added = workspace.number("SELECT count(*) FROM events"), 0, 0
    erased_meanwhile = select(erasures.c.user_key).where(erasures.c.batch > batch.number)
    if total:
        progress("Storing interactions", 0, total)
    for chunk in workspace.stream(_SORTED, size=ROWS_PER_TURN):
        rows = [(*row, event_detail(*row[3:])) for row in chunk]
        misjudged = [] if min_value is None else _misjudged(batch, rows, min_value)
        with batch.turn() as connection:
            if erased := set(connection.scalars(erased_meanwhile)):
                rows = [row for row in rows if row[0] not in erased]
            added += _insert(connection, rows, batch.number)
            if misjudged:
                connection.execute(upsert(connection, staged_corrections).on_conflict_do_nothing(), misjudged)
        done += len(chunk)
        progress("Storing interactions", done, total)
    return added


def _insert(connection: Connection, rows: Sequence[tuple[Any, ...]], batch: int) -> int:
    """Goes straight to the driver, which is slow to bind None and bools: the other writers are waiting."""
    if not rows:
        return 0
    columns = {
        name: list(map(int, values) if kind == "boolean" and connection.dialect.name == "sqlite" else values)
        for (name, kind), values in zip(_COLUMNS.items(), zip(*rows, strict=True), strict=True)
        if values.count(None) < len(values)
    }
    into = f"INSERT INTO interactions ({', '.join(columns)}, batch)"
    if connection.dialect.name == "sqlite":
        statement = f"{into} VALUES ({'?, ' * len(columns)}{batch}) ON CONFLICT DO NOTHING"
        return connection.exec_driver_sql(statement, list(zip(*columns.values(), strict=True))).rowcount
    arrays = ", ".join(f"%s::{_COLUMNS[name]}[]" for name in columns)
    statement = f"{into} SELECT *, {batch} FROM unnest({arrays}) ON CONFLICT DO NOTHING"
    return connection.exec_driver_sql(statement, tuple(columns.values())).rowcount


def _misjudged(batch: StagedImport, rows: Sequence[tuple[Any, ...]], min_value: float) -> list[dict[str, int]]:
    """Stored copies of these rows that were imported under another threshold."""
    stored = interactions.c
    suspects = select(interactions).where(
        stored.user_key.in_({row[0] for row in rows}),
        stored.batch != batch.number,
        ~stored.returned,
        stored.positive != (stored.value >= min_value),
    )
    with batch.database.read() as connection:
        found = connection.execute(suspects).all()
    wanted = {(row[0], row[1], row[-1], row[5]) for row in rows} if found else set()
    misjudged = []
    for old in found:
        detail = event_detail(old.occurred_at, old.value, not old.positive, False, old.request_id, old.event_id)
        pair = old.user_key, old.item_key
        if (*pair, detail, not old.positive) in wanted and (*pair, old.detail, old.positive) not in wanted:
            misjudged.append({"user_key": old.user_key, "item_key": old.item_key, "detail": old.detail})
    return misjudged


def apply_corrections(connection: Connection) -> tuple[int, int]:
    """How many stored rows gave way to a staged one, and how many, known by their event id, changed in place."""
    stored = interactions.c
    misjudged = tuple_(stored.user_key, stored.item_key, stored.detail).in_(select(staged_corrections))
    replaced = connection.execute(delete(interactions).where(misjudged, stored.event_id.is_(None))).rowcount
    return replaced, connection.execute(
        update(interactions).where(misjudged).values(positive=~stored.positive)
    ).rowcount
