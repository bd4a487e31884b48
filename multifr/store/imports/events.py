"""Staging an import's interactions."""

from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import numpy as np
import pandas as pd
from sqlalchemy import Connection, bindparam, select

from multifr.data.arrays import Floats, Mask
from multifr.data.event_types import RATING
from multifr.store.changelog import numbers_taken
from multifr.store.database import upsert
from multifr.store.entities.members import ITEMS, USERS
from multifr.store.events import event_rows
from multifr.store.events.duplicates import EventRow, reconcile
from multifr.store.imports import bulk
from multifr.store.imports.batch import Progress, StagedImport
from multifr.store.imports.workspace import Workspace
from multifr.store.schema import erasures, thresholds

_ROWS_AT_ONCE = 65_536
_AMENDED_PER_TURN = 5000

_EVENTS = "(SELECT *, rowid AS place, timestamp AS occurred_at, guest AS session FROM events)"
# Apart from the sorting, since DuckDB can spill either but runs out of memory with both at once.
_KEYED = f"""
    CREATE TABLE keyed AS SELECT u.key AS user_key, i.key AS item_key, place {{}} FROM {_EVENTS}
    JOIN keys u ON u.side = 'user' AND u.id = user_id
    JOIN keys i ON i.side = 'item' AND i.id = item_id"""
# In the order of the index, which then grows at one place.
_SORTED = "SELECT * EXCLUDE (place) FROM keyed ORDER BY user_key, item_key, place"
_FIELDS = """
    user_key INTEGER, item_key INTEGER, event_type TEXT, order_id TEXT, positive BOOLEAN, returned BOOLEAN,
    value DOUBLE, revenue DOUBLE, occurred_at DOUBLE, dated BOOLEAN, request_id TEXT, event_id TEXT, session TEXT,
    number BIGINT"""
_ERASED = select(erasures.c.user_key).where(erasures.c.user_key.between(bindparam("lowest"), bindparam("highest")))


@dataclass
class StagedEvents:
    """How many were not stored yet. By item key: when the first happened, and whether a new one chose the item."""

    added: int
    earliest: Floats
    chosen: Mask


def stage_events(batch: StagedImport, workspace: Workspace, progress: Progress) -> StagedEvents:
    total, done = workspace.number("SELECT count(*) FROM events"), 0
    for table in ("before", "after"):
        workspace.run(f"CREATE TABLE amended_{table} ({_FIELDS})")
    items = batch.database.fetch(numbers_taken, ITEMS.name)
    staged = StagedEvents(0, np.full(items, np.nan), np.zeros(items, np.bool_))
    if total:
        progress("Storing interactions", 0, total)
    with closing(_sorted_events(workspace)) as chunks:
        for events in chunks:
            new, amended = _sift(batch, events)
            note_amended(workspace, amended)
            if "event_id" in new:
                # Else each row would rewrite another page of their index.
                new = bulk.some(new, np.argsort(new["event_id"], kind="stable"))
            staged.added += batch.in_turns(len(new["user_key"]), partial(_insert, new, batch.number))
            np.fmin.at(staged.earliest, events["item_key"], bulk.column(events, "occurred_at"))
            staged.chosen[new["item_key"][bulk.column(new, "positive")]] = True
            done += len(events["user_key"])
            progress("Storing interactions", done, total)
    return staged


def _sorted_events(workspace: Workspace) -> Generator[bulk.Columns, None, None]:
    """Each chunk is made ready while the one before it is written."""
    fields = _fields_in_use(workspace)
    # Each chunk passes once over the index of event ids.
    size = _ROWS_AT_ONCE * (4 if "event_id" in fields else 1)
    workspace.run(_KEYED.format(fields))
    chunks = bulk.by_whole_pairs(workspace.stream_columns(_SORTED, size=size), size)

    # The first waits for the sorting, which a signal can interrupt only on this thread.
    events = next(chunks, {})
    with ThreadPoolExecutor(1, "import-ahead") as ahead:
        while events:
            coming = ahead.submit(lambda: next(chunks, {}))
            yield events
            events = coming.result()
    workspace.run("DROP TABLE keyed")


def _fields_in_use(workspace: Workspace) -> str:
    """Most files fill few of them, and the others would only weigh on the sorting."""
    selected = ""
    for field, usual in bulk.USUAL.items():
        differs = f"{field} IS NOT NULL" if isinstance(usual, float) else f"{field} != {usual!r}"
        if workspace.run(f"SELECT 1 FROM {_EVENTS} WHERE {differs} LIMIT 1"):
            selected += f", coalesce({field}, '') AS {field}" if usual == "" else f", {field}"
    return selected


def _insert(events: bulk.Columns, batch: int, connection: Connection, part: slice) -> int:
    """Without the events of users who have been erased since they got their keys."""
    events = bulk.some(events, part)
    users = events["user_key"]
    if erased := connection.scalars(_ERASED, {"lowest": int(users.min()), "highest": int(users.max())}).all():
        events = bulk.some(events, ~np.isin(users, erased))
    return bulk.insert_events(connection, events, batch)


def _sift(batch: StagedImport, events: bulk.Columns) -> tuple[bulk.Columns, dict[EventRow, EventRow]]:
    """The events that are new, and what becomes of the stored ones. The import's own users have none of those.

    What has been written since the import began is left to `Overlap`.
    """
    pairs = bulk.pairs(events)
    with batch.database.read() as connection:
        known = ~np.isin(events["user_key"], batch.hidden(connection, USERS, *events["user_key"][[0, -1]].tolist()))
        stored = event_rows.look_up(connection, pd.unique(pairs[known]).tolist(), f"batch + 0 < {batch.number}")
    if not stored:
        return events, {}
    met = np.isin(pairs, event_rows.pairs_of(stored))
    old = bulk.some(events, met)
    rows = zip(*(bulk.as_stored(old, field) for field in EventRow._fields[:-1]), repeat(0))
    reconciled = reconcile(list(map(EventRow._make, rows)), stored)
    new = bulk.some(events, ~met)
    for field, others in new.items():
        cells = [getattr(event, field) for event in reconciled.new]
        cells = [cell or "" for cell in cells] if others.dtype == object else cells
        new[field] = np.concatenate([np.array(cells, others.dtype), others])
    return new, reconciled.amended()


def note_amended(workspace: Workspace, amended: Mapping[EventRow, EventRow]) -> None:
    if amended:
        workspace.append_rows("amended_before", list(amended))
        workspace.append_rows("amended_after", list(amended.values()))


def remember_threshold(connection: Connection, min_rating: float) -> None:
    """Ratings that are sent over HTTP obey it from now on."""
    write = upsert(connection, thresholds).values(event_type=RATING, min_value=min_rating)
    connection.execute(write.on_conflict_do_update(index_elements=["event_type"], set_={"min_value": min_rating}))


def amend_events(batch: StagedImport, workspace: Workspace) -> tuple[int, int]:
    """It adds no event, so it follows the reveal. Returns how many were judged anew, and how many only completed."""
    corrected = done = 0
    width = len(EventRow._fields)
    for rows in workspace.stream("FROM amended_before POSITIONAL JOIN amended_after", size=_AMENDED_PER_TURN):
        amended = {EventRow._make(row[:width]): EventRow._make(row[width:]) for row in rows}
        with batch.paced(is_logged=True) as change:
            event_rows.amend(change.connection, amended)
        corrected += sum((old.positive, old.returned) != (new.positive, new.returned) for old, new in amended.items())
        done += len(rows)
    return corrected, done - corrected
