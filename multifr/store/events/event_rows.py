"""The rows of `interactions`: storing events once, and finding, amending and removing them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import orjson
from sqlalchemy import Connection, Executable, bindparam, delete, exists, func, insert, select, text, update

from multifr.data.event_types import OPINIONS
from multifr.store.changelog import Change, note_rewritten, take_numbers, visible
from multifr.store.database import one_of_parameter, packed, stream_rows
from multifr.store.events.duplicates import EventRow, reconcile
from multifr.store.schema import imports, interactions, items
from multifr.store.undo.copies import note_copies

_ROW, _ITEM = interactions.c, items.c
_IS_DISLIKE = ~_ROW.positive & ~_ROW.returned & _ROW.event_type.in_(OPINIONS)
COLUMNS = _ROW[EventRow._fields]
# Adding zero keeps the planner off the index of batches, where a whole import would match.
VISIBLE = "batch + 0 NOT IN (SELECT batch FROM imports)"

# Numbers from releases up to 0.2.0 are unique only with the type and the order.
_KEY = ("user_key", "item_key", "number", "event_type", "order_id")
_IS_THE_ROW = [_ROW[field] == bindparam(f"its_{field}") for field in _KEY]
_STORED = ", ".join(f"stored.{field}" for field in EventRow._fields)
# SQLite keeps to the order of a CROSS JOIN, and PostgreSQL to that of an OFFSET, so each is looked up in the index.
_OF_PAIRS = {
    "sqlite": """json_each(:pairs) AS pair CROSS JOIN interactions AS stored
        WHERE user_key = pair.value >> 32 AND item_key = pair.value & 4294967295 AND {}""",
    "postgresql": """json_array_elements_text(CAST(:pairs AS json)) AS pair, LATERAL (
        SELECT * FROM interactions
        WHERE user_key = pair::bigint >> 32 AND item_key = pair::bigint & 4294967295 AND {} OFFSET 0) AS stored""",
}
_INSERT = insert(interactions)
_BACKDATE = (
    update(items)
    .where(_ITEM.key == bindparam("item"), _ITEM.first_seen > bindparam("moment"))
    .values(first_seen=bindparam("moment"), batch=bindparam("position"))
)
_IS_NAMED = {dialect: one_of_parameter(dialect, _ROW.event_id, "ids") for dialect in _OF_PAIRS}
_NAMED = {dialect: select(*COLUMNS).where(named, text(VISIBLE)) for dialect, named in _IS_NAMED.items()}
_DROP_STAGED = {
    dialect: delete(interactions).where(named, (_ROW.batch + 0).in_(select(imports.c.batch)))
    for dialect, named in _IS_NAMED.items()
}


def store_events(change: Change, events: Sequence[EventRow]) -> None:
    connection = change.connection
    new, repeated, repeats = reconciled = reconcile(events, look_up_alike(connection, events))
    renewed = {old: event for old, event in repeated.items() if _was_taken_back(change, event)}
    remove(connection, list(renewed))
    note_rewritten(connection, (event.user_key for event in renewed))
    amended = amend(connection, {old: event for old, event in reconciled.amended().items() if old not in renewed})
    new += [event._replace(occurred_at=change.received_at, batch=0) for event in renewed.values()]
    numbered = enumerate(new, _add(change, new) if new else 0)
    moved = [(event, number) for number, event in numbered if event.batch]
    note_copies(change, [repeat for repeat in repeats if repeat[0] not in renewed], amended, moved)
    _backdate_items(change, [*new, *reconciled.amended().values()])


def _backdate_items(change: Change, events: Sequence[EventRow]) -> None:
    """A shop that sends its history has had those items since then."""
    earliest: dict[int, float] = {}
    for event in events:
        if event.dated and event.occurred_at is not None:
            earliest[event.item_key] = min(event.occurred_at, earliest.get(event.item_key, event.occurred_at))
    if earliest:
        rows = [{"item": key, "moment": moment, "position": change.position} for key, moment in earliest.items()]
        change.connection.execute(_BACKDATE, rows)


def _was_taken_back(change: Change, event: EventRow) -> bool:
    """An undated like that comes again after a dislike is a change of mind, not a retry. So is the reverse."""
    if event.dated or event.event_id or event.returned or event.event_type not in OPINIONS:
        return False
    later = _ROW.occurred_at > (event.occurred_at or 0), _IS_DISLIKE if event.positive else _ROW.positive
    pair = _ROW.user_key == event.user_key, _ROW.item_key == event.item_key
    not_ahead = _ROW.occurred_at <= change.received_at
    return bool(change.connection.scalar(select(exists().where(*pair, *later, not_ahead, visible(interactions)))))


def look_up(connection: Connection, pairs: Iterable[int], condition: str, **parameters: object) -> list[EventRow]:
    """The events of these pairs, each `user << 32 | item`, that meet a condition in SQL."""
    if not (wanted := list(dict.fromkeys(pairs))):
        return []
    query = _of_pairs(connection.dialect.name, condition)
    parameters["pairs"] = orjson.dumps(wanted).decode()
    if connection.dialect.name != "sqlite":
        return as_event_rows(connection.execute(query, parameters))
    return as_event_rows(chain.from_iterable(stream_rows(connection, query, parameters=parameters)))


@lru_cache
def _of_pairs(dialect: str, condition: str) -> Executable:
    return text(f"SELECT {_STORED} FROM {_OF_PAIRS[dialect].format(condition)}")


def as_event_rows(rows: Iterable[Iterable[Any]]) -> list[EventRow]:
    """In half the time of `EventRow._make`, which tells on a file that was imported before."""
    return list(map(tuple.__new__, repeat(EventRow), rows))


def pairs_of(events: Iterable[EventRow]) -> list[int]:
    return [event[0] << 32 | event[1] for event in events]


def look_up_alike(connection: Connection, events: Sequence[EventRow]) -> list[EventRow]:
    """Every visible event that one of these may repeat. A song's thousand earlier plays are left in the database."""
    since = min((-math.inf if event.occurred_at is None else event.occurred_at for event in events), default=0)
    near = "order_id != '' OR CASE WHEN dated THEN occurred_at >= :since ELSE event_id IS NULL END"
    alike = look_up(connection, pairs_of(events), f"{VISIBLE} AND ({near})", since=since)
    if ids := [event.event_id for event in events if event.event_id]:
        named = connection.execute(_NAMED[connection.dialect.name], {"ids": packed(connection, ids)})
        alike += map(EventRow._make, named)
    return list(dict.fromkeys(alike))


def _add(change: Change, events: Sequence[EventRow]) -> int:
    """Returns the number of the first."""
    connection = change.connection
    if ids := [event.event_id for event in events if event.event_id]:
        # An acknowledged event must not rest on its copy in an import that may yet be abandoned.
        connection.execute(_DROP_STAGED[connection.dialect.name], {"ids": packed(connection, ids)})
    first = take_event_numbers(connection, len(events))
    rows = [
        event._asdict() | {"number": number, "batch": change.position} for number, event in enumerate(events, first)
    ]
    connection.execute(_INSERT, rows)
    return first


def take_event_numbers(connection: Connection, count: int) -> int:
    return take_numbers(connection, "event", count)


def amend(connection: Connection, amended: Mapping[EventRow, EventRow]) -> dict[EventRow, EventRow]:
    """In place and under their old batch, so that those who follow the log do not count these events again.

    Returns them with the numbers that they now have.
    """
    if not amended:
        return {}
    other = interactions.alias("other")
    its_id = bindparam("new_event_id", type_=_ROW.event_id.type)
    if_free = select(its_id).where(~exists().where(other.c.event_id == its_id)).scalar_subquery()
    fields: dict[str, Any] = {field: bindparam(f"new_{field}") for field in EventRow._fields[2:-1]}
    write = (
        update(interactions).where(*_IS_THE_ROW).values(fields | {"event_id": func.coalesce(_ROW.event_id, if_free)})
    )
    numbered = enumerate(amended.items(), take_event_numbers(connection, len(amended)))
    now = {old: event if old.has_own_number else event._replace(number=number) for number, (old, event) in numbered}
    rows = [_key_of(old) | {f"new_{field}": getattr(event, field) for field in fields} for old, event in now.items()]
    connection.execute(write, rows)
    note_rewritten(connection, (event.user_key for event in amended))
    return now


def remove(connection: Connection, events: Sequence[EventRow]) -> None:
    """Those that were visible need `note_rewritten`."""
    if events:
        connection.execute(delete(interactions).where(*_IS_THE_ROW), list(map(_key_of, events)))


def _key_of(event: EventRow) -> dict[str, object]:
    return {f"its_{field}": getattr(event, field) for field in _KEY}
