"""Staging an import's interactions."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, tuple_, update

from multifr.data.arrays import Floats, Mask
from multifr.data.event_types import RATING
from multifr.importing.files.workspace import Workspace
from multifr.importing.staging import bulk
from multifr.importing.staging.batch import ROWS_PER_TURN, Progress, StagedImport
from multifr.importing.staging.repeats import Plan, plan
from multifr.store import twins
from multifr.store.changelog import note_rewritten, numbers_taken
from multifr.store.database import bulk_insert, upsert
from multifr.store.import_tables import staged_corrections
from multifr.store.members import ITEMS, USERS
from multifr.store.schema import erasures, interactions, thresholds
from multifr.store.twins import Event

_ROWS_AT_ONCE = 65_536
_COMPILED_FROM = 400_000

_EVENTS = "(SELECT *, rowid AS place, timestamp AS occurred_at FROM events)"
# Apart from the sorting, since DuckDB can spill either but runs out of memory with both at once.
_KEYED = f"""
    CREATE TABLE keyed AS SELECT u.key AS user_key, i.key AS item_key, place {{}} FROM {_EVENTS}
    JOIN keys u ON u.side = 'user' AND u.id = user_id
    JOIN keys i ON i.side = 'item' AND i.id = item_id"""
# In the order of the index, which then grows at one place.
_SORTED = "SELECT * EXCLUDE (place) FROM keyed ORDER BY user_key, item_key, place"
_ERASED = select(erasures.c.user_key).where(erasures.c.user_key.between(bindparam("lowest"), bindparam("highest")))


@dataclass
class StagedEvents:
    """How many were not stored yet. By item key: when the first happened, and whether a new one chose the item."""

    added: int
    earliest: Floats
    chosen: Mask


def stage_events(batch: StagedImport, workspace: Workspace, has_threshold: bool, progress: Progress) -> StagedEvents:
    total, done = workspace.number("SELECT count(*) FROM events"), 0
    workspace.run(
        "CREATE TABLE completions (user_key INTEGER, item_key INTEGER, detail BIGINT, event_type TEXT, order_id TEXT, "
        "new_type TEXT, new_order TEXT, revenue DOUBLE)"
    )
    with batch.database.read() as connection:
        items = numbers_taken(connection, ITEMS.name)
    staged = StagedEvents(0, np.full(items, np.nan), np.zeros(items, np.bool_))
    if total:
        progress("Storing interactions", 0, total)
    with closing(_sorted_events(workspace, compiled=total >= _COMPILED_FROM)) as chunks:
        for events in chunks:
            new, planned = _sift(batch, events, has_threshold)
            if planned.completed:
                workspace.append_rows("completions", planned.completed)
            if "event_id" in new:
                # Else each row would rewrite another page of their index.
                new = bulk.some(new, np.argsort(new["event_id"], kind="stable"))
            staged.added += batch.in_turns(len(new["detail"]), partial(_insert, new, batch.number))
            if corrections := [(*old[:5], positive) for old, positive in planned.corrected.items()]:
                with batch.turn() as connection:
                    bulk_insert(connection, staged_corrections.name, staged_corrections.c.keys(), corrections)
            np.fmin.at(staged.earliest, events["item_key"], bulk.column(events, "occurred_at"))
            staged.chosen[new["item_key"][bulk.column(new, "positive")]] = True
            done += len(events["detail"])
            progress("Storing interactions", done, total)
    return staged


def _sorted_events(workspace: Workspace, compiled: bool) -> Generator[bulk.Columns, None, None]:
    """Each chunk is made ready while the one before it is written."""
    fields = _fields_in_use(workspace)
    # Each chunk passes once over the index of event ids.
    size = _ROWS_AT_ONCE * (4 if "event_id" in fields else 1)
    workspace.run(_KEYED.format(fields))
    chunks = bulk.by_whole_pairs(workspace.stream_columns(_SORTED, size=size), size)

    def following() -> bulk.Columns:
        events = next(chunks, {})
        return events and events | {"detail": bulk.details(events, compiled)}

    # The first waits for the sorting, which a signal can interrupt only on this thread.
    events = following()
    with ThreadPoolExecutor(1, "import-ahead") as ahead:
        while events:
            coming = ahead.submit(following)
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


def _sift(batch: StagedImport, events: bulk.Columns, has_threshold: bool) -> tuple[bulk.Columns, Plan]:
    """The events that are new, and what becomes of the stored ones. The import's own users have none of those."""
    pairs = bulk.pairs(events)
    with batch.database.read() as connection:
        known = ~np.isin(events["user_key"], batch.hidden(connection, USERS, *events["user_key"][[0, -1]].tolist()))
        users, items = np.divmod(pd.unique(pairs[known]), 1 << 32)
        stored = twins.look_up(connection, zip(users.tolist(), items.tolist(), strict=True), f"!= {batch.number}")
    if not stored:
        return events, Plan([], [])
    met = np.isin(pairs, [row.user_key << 32 | row.item_key for row in stored])
    old = bulk.some(events, met)
    rows = list(zip(*(bulk.as_stored(old, field) for field in Event._fields), strict=True))
    # A full export is mostly what was imported last time.
    differing = {row[:2] for row in set(rows).symmetric_difference(stored)}
    planned = plan(
        [Event._make(row) for row in rows if row[:2] in differing],
        [row for row in stored if row[:2] in differing],
        has_threshold,
    )
    new = bulk.some(events, ~met)
    for field, others in new.items():
        cells = [getattr(event, field) for event in planned.new]
        cells = [cell or "" for cell in cells] if others.dtype == object else cells
        new[field] = np.concatenate([np.array(cells, others.dtype), others])
    return new, planned


def apply_corrections(connection: Connection) -> tuple[int, int]:
    """How many stored rows gave way to a staged one, and how many, known by their event id, changed in place."""
    identity = tuple_(*interactions.c[twins.IDENTITY])

    def marked(positive: bool | None) -> ColumnElement[bool]:
        staged = staged_corrections.c
        return identity.in_(select(*staged[twins.IDENTITY]).where(staged.positive.is_(positive)))

    note_rewritten(connection, connection.scalars(select(staged_corrections.c.user_key).distinct()))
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
