"""Taking back an import's events, and what it changed in older ones."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, delete, select

from multifr.store.changelog import Change, note_rewritten
from multifr.store.database import bulk_insert, one_of, some_rows
from multifr.store.events import event_rows
from multifr.store.events.duplicates import EventRow
from multifr.store.imports.batch import Progress, StagedImport
from multifr.store.schema import interactions
from multifr.store.undo.copies import NO_NUMBER, EventCopy, add_copies, drop_copies, merged, read_copies, with_copies
from multifr.store.undo.history import count_undone
from multifr.store.undo.key_sets import EVENTS, REPEATED, Heirs
from multifr.store.undo.undo_tables import event_copies

_REBUILT_PER_TURN = 2000
_REMOVED_PER_TURN = 15_000


def take_back_events(batch: StagedImport, undone: int, progress: Progress) -> None:
    heirs = Heirs(REPEATED, EVENTS, undone)
    batch.database.fetch(heirs.catch_up)
    while True:
        progress("Removing interactions", 0, None)
        with batch.paced(is_logged=True) as change:
            # Copies come first in every turn, since a request may repeat one of its events at any time.
            if not _without_its_copies(change, undone, heirs) and not _remove_some(change, undone, heirs):
                return


def _without_its_copies(change: Change, undone: int, heirs: Heirs) -> bool:
    connection = change.connection
    if not (pairs := with_copies(connection, event_copies.c.batch == undone, limit=_REBUILT_PER_TURN)):
        return False
    copies, left, brought = read_copies(connection, pairs), {}, []
    for stored in stored_events(connection, pairs):
        each = copies[stored.number]
        left[stored] = [
            copy._replace(event=copy.event._replace(batch=heir)) if copy.event.batch == undone else copy
            for copy, heir in zip(each, heirs.of([copy.event.number for copy in each]), strict=True)
            if copy.event.batch != undone or heir
        ]
        brought += [stored] * (each[0].event.batch == undone)
    drop_copies(connection, pairs)
    rebuild_events(change, left)
    kept = sum(merged(left[stored]) is not None for stored in brought)
    counts = {"removed_interactions": len(brought) - kept, "kept_interactions": kept}
    count_undone(connection, undone, **counts, restored_interactions=len(left) - len(brought))
    return True


def _remove_some(change: Change, undone: int, heirs: Heirs) -> bool:
    connection = change.connection
    some = delete(interactions).where(
        some_rows(connection, interactions, interactions.c.batch == undone, _REMOVED_PER_TURN)
    )
    gone = connection.execute(some.returning(*event_rows.COLUMNS)).all()
    kept = [(*row[:-1], heir) for row, heir in zip(gone, heirs.of([row[-2] for row in gone]), strict=True) if heir]
    if kept:
        bulk_insert(connection, interactions.name, EventRow._fields, kept)
    note_rewritten(connection, (row[0] for row in gone))
    count_undone(connection, undone, removed_interactions=len(gone) - len(kept), kept_interactions=len(kept))
    return bool(gone)


def stored_events(connection: Connection, pairs: Mapping[int, int]) -> list[EventRow]:
    """From their pairs by their numbers. Those that have been erased, or have expired, stay away."""
    return [event for event in event_rows.look_up(connection, pairs.values(), "true") if event.number in pairs]


def rebuild_events(change: Change, copies: Mapping[EventRow, Sequence[EventCopy]]) -> None:
    """Replaces each stored event by what these copies make: none, one, or one for each user whose they now are."""
    connection, rebuilt = change.connection, list[tuple[EventRow, list[EventCopy]]]()
    event_rows.remove(connection, list(copies))
    for stored, each in copies.items():
        for place, theirs in enumerate(_by_user(each)):
            if event := merged(theirs):
                number = stored.number if stored.has_own_number and not place else NO_NUMBER
                rebuilt.append((event._replace(number=number), theirs))
    ids = [event.event_id for event, _ in rebuilt if event.event_id]
    taken = set(
        connection.scalars(select(interactions.c.event_id).where(one_of(connection, interactions.c.event_id, ids)))
    )
    rows, kept = [], {}
    for number, (event, theirs) in enumerate(rebuilt, event_rows.take_event_numbers(connection, len(rebuilt))):
        event = event._replace(
            number=number if event.number == NO_NUMBER else event.number,
            event_id=None if event.event_id in taken else event.event_id,
        )
        taken.add(event.event_id)
        rows.append(event)
        # A later import knows the event that it repeated by the number that it had then.
        if len(theirs) > 1 or theirs[0].event.number not in (NO_NUMBER, event.number):
            kept[event.number, event.pair] = theirs
    if rows:
        bulk_insert(connection, interactions.name, EventRow._fields, rows)
    add_copies(connection, kept)
    note_rewritten(connection, (event.user_key for event in (*copies, *rows)))


def _by_user(copies: Sequence[EventCopy]) -> list[list[EventCopy]]:
    """Those that share an id stay together."""
    groups, named = dict[int, list[EventCopy]](), dict[str, int]()
    for copy in copies:
        user, event_id = copy.event.user_key, copy.event.event_id
        groups.setdefault(named.setdefault(event_id, user) if event_id else user, []).append(copy)
    return list(groups.values())
