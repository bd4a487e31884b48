"""Staging an import's interactions."""

import numpy as np
from sqlalchemy import ColumnElement, Connection, delete, select, tuple_, update

from multifr.data.event_types import RATING
from multifr.importing.files.workspace import Workspace
from multifr.importing.staging import bulk
from multifr.importing.staging.batch import ROWS_PER_TURN, Progress, StagedImport
from multifr.importing.staging.repeats import Plan, plan
from multifr.store import twins
from multifr.store.database import bulk_insert, upsert
from multifr.store.erasure import erased_keys
from multifr.store.import_tables import staged_corrections
from multifr.store.members import USERS
from multifr.store.schema import interactions, thresholds
from multifr.store.twins import Event

# In the order of the index, which then grows at one place.
_SORTED = """
    SELECT u.key AS user_key, i.key AS item_key, event_type, order_id, positive, returned, value, revenue,
        timestamp AS occurred_at, timestamp IS NOT NULL AS dated,
        coalesce(request_id, '') AS request_id, coalesce(event_id, '') AS event_id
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
    for events in bulk.by_whole_pairs(workspace.stream_columns(_SORTED, size=ROWS_PER_TURN), ROWS_PER_TURN):
        events["detail"] = bulk.details(events)
        new, planned = _sift(batch, events, has_threshold)
        if planned.completed:
            workspace.append_rows("completions", planned.completed)
        if len(new["detail"]) or planned.corrected:
            with batch.turn() as connection:
                if len(erased := erased_keys(connection, after=batch.number)):
                    new = bulk.some(new, ~np.isin(new["user_key"], erased))
                added += bulk.insert_events(connection, new, batch.number)
                if corrections := [(*old[:5], positive) for old, positive in planned.corrected.items()]:
                    bulk_insert(connection, staged_corrections.name, staged_corrections.c.keys(), corrections)
        done += len(events["detail"])
        progress("Storing interactions", done, total)
    return added


def _sift(batch: StagedImport, events: bulk.Columns, has_threshold: bool) -> tuple[bulk.Columns, Plan]:
    """The events that are new, and what becomes of the stored ones. The import's own users have none of those."""
    with batch.database.read() as connection:
        known = ~np.isin(events["user_key"], batch.hidden(connection, USERS, *events["user_key"][[0, -1]].tolist()))
        old = bulk.some(events, known)
        pairs = zip(old["user_key"].tolist(), old["item_key"].tolist(), strict=True)
        stored = twins.look_up(connection, pairs, batch.number)
    if not stored:
        return events, Plan([], [])
    rows = list(zip(*(bulk.as_stored(old, field) for field in Event._fields), strict=True))
    # A full export is mostly what was imported last time.
    differing = {row[:2] for row in set(rows).symmetric_difference(stored)}
    planned = plan(
        [Event._make(row) for row in rows if row[:2] in differing],
        [row for row in stored if row[:2] in differing],
        has_threshold,
    )
    new = bulk.some(events, ~known)
    for field, values in zip(Event._fields, zip(*planned.new, strict=True), strict=False):
        cells = [cell or "" for cell in values] if new[field].dtype == object else values
        new[field] = np.concatenate([np.array(cells, new[field].dtype), new[field]])
    return new, planned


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
        with batch.paced() as change:
            twins.complete(change.connection, rows)
        done += len(rows)
    return done
