"""Staging an import's interactions."""

from collections.abc import Collection, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import numpy as np
import pandas as pd
from sqlalchemy import Connection, bindparam, literal, select

from multifr.data.arrays import Floats, Mask
from multifr.data.event_types import RATING
from multifr.store.changelog import visible
from multifr.store.database import one_of, upsert
from multifr.store.entities.members import ITEMS, USERS
from multifr.store.events import event_rows
from multifr.store.events.duplicates import EventRow, Reconciled, Repeat, reconcile
from multifr.store.imports import bulk
from multifr.store.imports.batch import Progress, StagedImport
from multifr.store.imports.workspace import Workspace
from multifr.store.schema import erasures, interactions, thresholds
from multifr.store.undo.copies import note_copies, with_copies
from multifr.store.undo.history import undoable_batches
from multifr.store.undo.keeping import keep_overwritten
from multifr.store.undo.key_sets import EVENTS, REPEATED, THRESHOLD
from multifr.store.undo.undo_tables import event_copies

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
    number BIGINT, batch BIGINT"""
_ERASED = select(erasures.c.user_key).where(erasures.c.user_key.between(bindparam("lowest"), bindparam("highest")))
# The fields that a file gives.
_GIVEN = EventRow._fields.index("number")


@dataclass
class StagedEvents:
    """By item key: when the first happened, and whether a new one chose the item. The others count rows."""

    earliest: Floats
    chosen: Mask
    total: int
    added: int = 0
    repeated: int = 0
    corrected: int = 0
    completed: int = 0
    of_erased_users: int = 0

    def count_repeats(self, rows: int, reconciled: Reconciled) -> None:
        amended = reconciled.amended()
        corrected = sum((old.positive, old.returned) != (new.positive, new.returned) for old, new in amended.items())
        self.repeated += rows
        self.corrected += corrected
        self.completed += len(amended) - corrected


def stage_events(batch: StagedImport, workspace: Workspace, progress: Progress) -> StagedEvents:
    total, done, items = workspace.number("SELECT count(*) FROM events"), 0, batch.end_of_keys[ITEMS.name]
    workspace.run(f"CREATE TABLE repeated_events ({_FIELDS})")
    workspace.run(f"CREATE TABLE repeating_rows ({_FIELDS}, only_amends BOOLEAN)")
    workspace.run("CREATE TABLE new_event_ids (event_id TEXT)")
    staged = StagedEvents(np.full(items, np.nan), np.zeros(items, np.bool_), total)
    if total:
        progress("Storing interactions", 0, total)
    with closing(_sorted_events(workspace)) as chunks:
        for events in chunks:
            new = _sift(batch, workspace, events, staged)
            if "event_id" in new:
                # Else each row would rewrite another page of their index.
                new = bulk.some(new, np.argsort(new["event_id"], kind="stable"))
            _add(batch, workspace, new, staged)
            np.fmin.at(staged.earliest, events["item_key"], bulk.column(events, "occurred_at"))
            staged.chosen[new["item_key"][bulk.column(new, "positive")]] = True
            done += len(events["user_key"])
            progress("Storing interactions", done, total)
    staged.added -= workspace.number("SELECT count(*) - count(DISTINCT event_id) FROM new_event_ids")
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


def _add(batch: StagedImport, workspace: Workspace, new: bulk.Columns, staged: StagedEvents) -> None:
    count = len(new["user_key"])
    added = count if batch.is_rehearsal else batch.in_turns(count, partial(_insert, new, batch.number, staged))
    staged.added += added
    if "event_id" not in new or not (batch.is_rehearsal or added < count):
        return
    # The id of another user's or item's event.
    ids = new["event_id"][new["event_id"] != ""]
    with batch.database.read() as connection:
        named = one_of(connection, interactions.c.event_id, ids.tolist())
        found = connection.execute(select(*event_rows.COLUMNS).where(named, visible(interactions)))
        stored = {event.event_id: event for event in map(EventRow._make, found)}
    is_taken = pd.Index(new["event_id"]).isin(list(stored))
    reconciled = reconcile(_as_rows(bulk.some(new, is_taken)), stored.values())
    _note(batch, workspace, reconciled)
    staged.count_repeats(int(is_taken.sum()), reconciled)
    if batch.is_rehearsal:
        staged.added -= int(is_taken.sum())
        workspace.append("new_event_ids", {"event_id": ids[~pd.Index(ids).isin(list(stored))]})


def _insert(events: bulk.Columns, batch: int, staged: StagedEvents, connection: Connection, part: slice) -> int:
    """Without the events of users who have been erased since they got their keys."""
    events = bulk.some(events, part)
    users = events["user_key"]
    if erased := connection.scalars(_ERASED, {"lowest": int(users.min()), "highest": int(users.max())}).all():
        events = bulk.some(events, ~np.isin(users, erased))
        staged.of_erased_users += len(users) - len(events["user_key"])
    return bulk.insert_events(connection, events, batch)


def _sift(batch: StagedImport, workspace: Workspace, events: bulk.Columns, staged: StagedEvents) -> bulk.Columns:
    """The events that are new. The import's own users have no others.

    What has been written since the import began is left to `Overlap`.
    """
    pairs, earlier = bulk.pairs(events), f"batch + 0 < {batch.number}"
    with batch.database.read() as connection:
        known = ~np.isin(events["user_key"], batch.hidden(connection, USERS, *events["user_key"][[0, -1]].tolist()))
        earlier = event_rows.VISIBLE if batch.is_rehearsal else earlier
        stored = event_rows.look_up(connection, pd.unique(pairs[known]).tolist(), earlier)
    if not stored:
        return events
    met = np.isin(pairs, event_rows.pairs_of(stored))
    reconciled = reconcile(_as_rows(bulk.some(events, met)), stored)
    _note(batch, workspace, reconciled)
    staged.count_repeats(len(reconciled.repeats) - sum(flag for _, _, flag in reconciled.repeats), reconciled)
    new = bulk.some(events, ~met)
    for field, others in new.items():
        cells = [getattr(event, field) for event in reconciled.new]
        cells = [cell or "" for cell in cells] if others.dtype == object else cells
        new[field] = np.concatenate([np.array(cells, others.dtype), others])
    return new


def _as_rows(events: bulk.Columns) -> list[EventRow]:
    fields = (bulk.as_stored(events, field) for field in EventRow._fields[:_GIVEN])
    return event_rows.as_event_rows(zip(*fields, repeat(0), repeat(0)))


def _note(batch: StagedImport, workspace: Workspace, reconciled: Reconciled) -> None:
    """Most repeats are exact, and then the stored event's number is all that an undo needs."""
    if batch.is_rehearsal or not reconciled.repeats:
        return
    users = [old.user_key for old, _, _ in reconciled.repeats]
    with batch.database.read() as connection:
        undoable = undoable_batches(connection)
        copied: Collection[int] = with_copies(connection, event_copies.c.user_key.between(min(users), max(users)))
    exact, others = [], []
    for each in reconciled.repeats:
        old, given, _ = each
        if old.number in copied:
            others.append(each)
        elif old[:_GIVEN] == given[:_GIVEN]:
            if old.batch in undoable:
                exact.append(old.number)
        elif old.batch in undoable or reconciled.repeated[old] != old:
            others.append(each)
    batch.touched.add(REPEATED, EVENTS, exact)
    note_repeats(workspace, others)


def note_repeats(workspace: Workspace, repeats: Sequence[Repeat]) -> None:
    if repeats:
        workspace.append_rows("repeated_events", [old for old, _, _ in repeats])
        workspace.append_rows("repeating_rows", [(*given, only_amends) for _, given, only_amends in repeats])


def remember_threshold(batch: StagedImport, connection: Connection, min_rating: float) -> None:
    """Ratings that are sent over HTTP obey it from now on."""
    before = select(thresholds.c.min_value).where(thresholds.c.event_type == RATING).scalar_subquery()
    keep_overwritten(connection, batch.number, THRESHOLD, RATING, key=literal(0), number=before)
    batch.touched.add(THRESHOLD, RATING, [0])
    write = upsert(connection, thresholds).values(event_type=RATING, min_value=min_rating)
    connection.execute(write.on_conflict_do_update(index_elements=["event_type"], set_={"min_value": min_rating}))


def amend_events(batch: StagedImport, workspace: Workspace) -> None:
    """It adds no event, so it follows the reveal."""
    width = len(EventRow._fields)
    for rows in workspace.stream("FROM repeated_events POSITIONAL JOIN repeating_rows", size=_AMENDED_PER_TURN):
        noted = [(EventRow._make(row[:width]), EventRow._make(row[width:-1]), row[-1]) for row in rows]
        with batch.paced(is_logged=True) as change:
            # A request may have amended, moved or erased some since.
            stored = event_rows.look_up(change.connection, (old.pair for old, _, _ in noted), "true")
            now = {_identity(event): event for event in stored}
            repeats = [(now[_identity(old)], given, flag) for old, given, flag in noted if _identity(old) in now]
            amended = dict[EventRow, EventRow]()
            for old, given, _ in repeats:
                amended[old] = amended.get(old, old).amended_by(given)
            amended = {old: event for old, event in amended.items() if event != old}
            note_copies(change, repeats, event_rows.amend(change.connection, amended), ())


def _identity(event: EventRow) -> object:
    return event.number if event.has_own_number else event
