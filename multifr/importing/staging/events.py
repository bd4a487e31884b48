"""Staging an import's interactions."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, select, tuple_, update

from multifr.data.event_types import RATING
from multifr.importing.files.workspace import Workspace
from multifr.importing.staging.batch import ROWS_PER_TURN, Progress, StagedImport
from multifr.importing.staging.repeats import plan
from multifr.store import twins
from multifr.store.database import in_chunks, upsert
from multifr.store.erasure import erased_keys
from multifr.store.import_tables import staged_corrections
from multifr.store.rows import event_detail
from multifr.store.schema import interactions, thresholds, users
from multifr.store.twins import Event

# In the order of the index, which then grows at one place.
_SORTED = """
    SELECT u.key, i.key, event_type, order_id, positive, returned, value, revenue, timestamp, timestamp IS NOT NULL,
        request_id, event_id
    FROM events
    JOIN keys u ON u.side = 'user' AND u.id = user_id
    JOIN keys i ON i.side = 'item' AND i.id = item_id
    ORDER BY u.key, i.key, line"""


def stage_events(batch: StagedImport, workspace: Workspace, has_threshold: bool, progress: Progress) -> int:
    """Returns how many were not stored yet."""
    total, done, added = workspace.number("SELECT count(*) FROM events"), 0, 0
    workspace.run(
        "CREATE TABLE completions (user_key INTEGER, item_key INTEGER, detail BIGINT, event_type TEXT, order_id TEXT, "
        "new_type TEXT, new_order TEXT, revenue DOUBLE)"
    )
    if total:
        progress("Storing interactions", 0, total)
    for events in _whole_pairs(workspace):
        new, corrections = _sift(batch, workspace, events, has_threshold)
        with batch.turn() as connection:
            if erased := set(erased_keys(connection, after=batch.number).tolist()):
                new = [event for event in new if event[0] not in erased]
            added += _insert(connection, new, batch.number)
            if corrections:
                connection.execute(upsert(connection, staged_corrections).on_conflict_do_nothing(), corrections)
        done += len(events)
        progress("Storing interactions", done, total)
    return added


def _whole_pairs(workspace: Workspace) -> Iterator[list[tuple[Any, ...]]]:
    """Rows with the fields of an `Event`, in chunks that do not part the events of one user and item."""
    held: list[tuple[Any, ...]] = []
    for chunk in workspace.stream(_SORTED, size=ROWS_PER_TURN):
        rows = [(*row[:2], event_detail(row[8], row[6], row[4], row[5], row[10], row[11]), *row[2:]) for row in chunk]
        parted = next((place for place, row in enumerate(rows) if not held or row[:2] != held[-1][:2]), len(rows))
        held += rows[:parted]
        if parted < len(rows):
            if held:
                yield held
            held = rows[parted:]
    if held:
        yield held


def _sift(
    batch: StagedImport, workspace: Workspace, events: list[tuple[Any, ...]], has_threshold: bool
) -> tuple[Sequence[tuple[Any, ...]], list[dict[str, Any]]]:
    """The events that are new, and the corrections of stored ones."""
    older = select(users.c.key).where(users.c.batch + 0 != batch.number)
    with batch.database.read() as connection:
        keys = list({event[0] for event in events})
        known = {key for chunk in in_chunks(keys) for key in connection.scalars(older.where(users.c.key.in_(chunk)))}
        stored = twins.look_up(connection, (event[:2] for event in events if event[0] in known), batch.number)
    if not stored:
        return events, []
    planned = plan(list(map(Event._make, events)), stored, has_threshold)
    if planned.completed:
        workspace.append_rows("completions", planned.completed)
    return planned.new, [
        dict(zip(twins.IDENTITY, old, strict=False), positive=positive) for old, positive in planned.corrected.items()
    ]


def _insert(connection: Connection, rows: Sequence[tuple[Any, ...]], batch: int) -> int:
    """Goes straight to the driver, which is slow to bind None and bools: the other writers are waiting."""
    if not rows:
        return 0
    kinds = {field: interactions.c[field].type.compile(connection.dialect) for field in Event._fields}
    columns = {
        name: list(map(int, values)) if kind == "BOOLEAN" and connection.dialect.name == "sqlite" else list(values)
        for (name, kind), values in zip(kinds.items(), zip(*rows, strict=True), strict=True)
        if values.count(None) < len(values)
    }
    into = f"INSERT INTO interactions ({', '.join(columns)}, batch)"
    if connection.dialect.name == "sqlite":
        statement = f"{into} VALUES ({'?, ' * len(columns)}{batch}) ON CONFLICT DO NOTHING"
        return connection.exec_driver_sql(statement, list(zip(*columns.values(), strict=True))).rowcount
    arrays = ", ".join(f"%s::{kinds[name]}[]" for name in columns)
    statement = f"{into} SELECT *, {batch} FROM unnest({arrays}) ON CONFLICT DO NOTHING"
    return connection.exec_driver_sql(statement, tuple(columns.values())).rowcount


def apply_corrections(connection: Connection) -> tuple[int, int]:
    """How many stored rows gave way to a staged one, and how many, known by their event id, changed in place."""
    identity = tuple_(*interactions.c[twins.IDENTITY])

    def marked(positive: bool | None) -> ColumnElement[bool]:
        staged = staged_corrections.c
        return identity.in_(select(*staged[twins.IDENTITY]).where(staged.positive.is_(positive)))

    replaced = connection.execute(delete(interactions).where(marked(None))).rowcount
    judged = (update(interactions).where(marked(flag)).values(positive=flag, returned=False) for flag in (True, False))
    return replaced, sum(connection.execute(change).rowcount for change in judged)


def remember_threshold(connection: Connection, min_rating: float) -> None:
    """Ratings that are sent over HTTP obey it from now on."""
    write = upsert(connection, thresholds).values(event_type=RATING, min_value=min_rating)
    connection.execute(write.on_conflict_do_update(index_elements=["event_type"], set_={"min_value": min_rating}))


def complete_events(batch: StagedImport, workspace: Workspace) -> int:
    """Gives stored events the type, order and revenue that they lacked. It adds no event, so it follows the reveal."""
    done = 0
    for rows in workspace.stream("FROM completions", size=ROWS_PER_TURN):
        with batch.paced() as connection:
            twins.complete(connection, rows)
        done += len(rows)
    return done
