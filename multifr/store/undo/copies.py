"""An event that came more than once, as each write gave it. Without an import's copy, the others say what it is.

Copies are kept only where an undo could need them: an import brought the event, changed it, or moved it by a login.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, select

from multifr.store.changelog import Change, take_numbers
from multifr.store.database import bulk_insert, one_of
from multifr.store.events.duplicates import EventRow, Repeat
from multifr.store.schema import interactions
from multifr.store.undo.history import undoable_batches
from multifr.store.undo.undo_tables import event_copies

NO_NUMBER = -1
_COPY = event_copies.c


class EventCopy(NamedTuple):
    """The `event` has a number if it was once stored as it is. `position` is when it was noted."""

    event: EventRow
    position: int
    only_amends: bool = False


def merged(copies: Sequence[EventCopy]) -> EventRow | None:
    """What is stored after these have come, in this order."""
    first = next((copy for copy in copies if not copy.only_amends), None)
    return first and reduce(EventRow.amended_by, (copy.event for copy in copies if copy is not first), first.event)


def read_copies(connection: Connection, numbers: Collection[int]) -> dict[int, list[EventCopy]]:
    """By the number of the stored event."""
    found = defaultdict(list)
    query = select(*_COPY["stored_number", "position", "only_amends", *EventRow._fields]).order_by(_COPY.place)
    for number, position, only_amends, *fields in connection.execute(
        query.where(one_of(connection, _COPY.stored_number, list(numbers)))
    ):
        found[number].append(EventCopy(EventRow._make(fields), position, only_amends))
    return dict(found)


def with_copies(connection: Connection, *which: ColumnElement[bool], limit: int | None = None) -> dict[int, int]:
    """The stored events that have such a copy: each one's pair, by its number."""
    return dict(connection.execute(select(_COPY.stored_number, _COPY.stored_pair).where(*which).limit(limit)).all())


def add_copies(connection: Connection, copies: Mapping[tuple[int, int], Sequence[EventCopy]]) -> None:
    """After those that each stored event, a number and a pair, has already."""
    if flat := [(number, pair, copy) for (number, pair), each in copies.items() for copy in each]:
        placed = enumerate(flat, take_numbers(connection, "copy", len(flat)))
        rows = [
            (number, place, pair, copy.position, copy.only_amends, *copy.event)
            for place, (number, pair, copy) in placed
        ]
        bulk_insert(connection, event_copies.name, event_copies.c.keys(), rows)


def drop_copies(connection: Connection, numbers: Collection[int]) -> None:
    if numbers:
        connection.execute(delete(event_copies).where(one_of(connection, _COPY.stored_number, list(numbers))))


def note_copies(
    change: Change, repeats: Sequence[Repeat], now: Mapping[EventRow, EventRow], moved: Iterable[tuple[EventRow, int]]
) -> None:
    """`now` is what became of the repeated events that changed. The `moved` ones were stored under these numbers.

    A given event that has a batch was stored before, as somebody else's.
    """
    connection, moved = change.connection, list(moved)
    if not repeats and not moved:
        return
    former = [event for event in (*(given for _, given, _ in repeats), *(event for event, _ in moved)) if event.batch]
    known = read_copies(connection, {event.number for event in (*former, *(old for old, _, _ in repeats))})
    undoable, new = undoable_batches(connection), dict[tuple[int, int], list[EventCopy]]()

    def matters(event: EventRow) -> bool:
        return bool(event.batch) and (event.batch in undoable or event.number in known)

    def as_given(event: EventRow, only_amends: bool = False) -> list[EventCopy]:
        if not event.batch:
            event = event._replace(batch=change.import_batch or change.position, number=NO_NUMBER)
        owner: dict[str, Any] = {"user_key": event.user_key, "session": event.session}
        earlier = known.get(event.number, [EventCopy(event, 0)])
        return [EventCopy(each._replace(**owner), change.position, only_amends or flag) for each, _, flag in earlier]

    for old, given, only_amends in repeats:
        stored = now.get(old, old)
        is_imports_doing = change.import_batch and (given.batch or stored != old)
        if stored.has_own_number and (matters(old) or matters(given) or is_imports_doing):
            first = [] if old.number in known else [EventCopy(old, change.position)]
            new.setdefault((stored.number, stored.pair), first).extend(as_given(given, only_amends))
    for event, number in moved:
        if matters(event) or change.import_batch:
            new[number, event.pair] = as_given(event)
    drop_copies(connection, [event.number for event in former if event.number in known])
    add_copies(connection, new)


def forget_copies(connection: Connection, users: Sequence[int]) -> None:
    """Follows the removal of some or all of these users' events."""
    event = interactions.c
    its_event = event.user_key == _COPY.user_key, event.item_key == _COPY.item_key, event.number == _COPY.stored_number
    connection.execute(
        delete(event_copies).where(one_of(connection, _COPY.user_key, users), ~exists().where(*its_event))
    )
