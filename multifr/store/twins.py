"""Which stored event a new one repeats, so that an event counts once however it arrives.

Twins have the same user, item and `detail`, and differ in neither type nor order where both have one. So an event that
was stored without its type is completed when it comes again with one. An undated event over HTTP is happening now, and
its retry would say the same, so it gives neither its type nor its order to an earlier event.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, update

from multifr.data.event_types import NOT_RULING_OUT, RATING
from multifr.store.changelog import note_rewritten
from multifr.store.rows import event_detail
from multifr.store.schema import interactions


class Event(NamedTuple):
    """A row of `interactions`, but for its batch. The first five fields identify it."""

    user_key: int
    item_key: int
    detail: int
    event_type: str
    order_id: str
    positive: bool
    returned: bool
    value: float | None
    revenue: float | None
    occurred_at: float | None
    dated: bool
    request_id: str | None
    event_id: str | None

    @property
    def is_live(self) -> bool:
        """Sent over HTTP with neither a time nor an id, so that only its type and order tell it from earlier ones."""
        return not self.dated and self.occurred_at is not None and not self.event_id

    def fits(self, other: "Event") -> bool:
        """Whether the `other`, which came later, may be this one again."""
        if other.is_live:
            # A rating is known by its value, and an event without a type is more than a view.
            typed_apart = self.event_type in NOT_RULING_OUT if self.event_type else other.event_type != RATING
            if (other.order_id and not self.order_id) or (self.event_type != other.event_type and typed_apart):
                return False
        return all(not ours or not theirs or ours == theirs for ours, theirs in zip(self[3:5], other[3:5], strict=True))

    def completed_by(self, other: "Event") -> "Event":
        return self._replace(
            event_type=self.event_type or other.event_type,
            order_id=self.order_id or other.order_id,
            revenue=other.revenue if self.revenue is None else self.revenue,
        )

    def judged(self, positive: bool, returned: bool, value: float | None) -> "Event":
        """The same event, had it been read otherwise."""
        timestamp = self.occurred_at if self.dated else None
        detail = event_detail(timestamp, value, positive, returned, self.request_id, self.event_id)
        return self._replace(detail=detail, positive=positive, returned=returned, value=value)


Completion = tuple[Any, ...]
"""What identifies a stored event, and then the type, order and revenue that it gets."""


class Matches(NamedTuple):
    """`repeated` pairs each stored event that came again with what it is once completed."""

    new: list[Event]
    repeated: dict[Event, Event]

    def completions(self) -> list[Completion]:
        return [(*old[:5], *new[3:5], new.revenue) for old, new in self.repeated.items() if new != old]


IDENTITY = Event._fields[:5]
SAME_EVENT = [interactions.c[field] == bindparam(f"its_{field}") for field in IDENTITY]

_COLUMNS = ", ".join(f"stored.{field}" for field in Event._fields)
# SQLite keeps to the order of a CROSS JOIN, and PostgreSQL to that of an OFFSET, so each is looked up in the index.
_LOOK_UP = {
    "sqlite": (
        "json_each(?) AS wanted CROSS JOIN interactions AS stored WHERE {}",
        "{} = json_extract(wanted.value, '$[{}]')",
    ),
    "postgresql": (
        "json_array_elements(%s::json) AS wanted, LATERAL (SELECT * FROM interactions WHERE {} OFFSET 0) AS stored",
        "{} = (wanted->>{})::bigint",
    ),
}


def look_up(connection: Connection, wanted: Iterable[Sequence[Any]], batch: str = "!= 0") -> list[Event]:
    """The events, staged ones too, that begin as one of these does: with a user, an item and perhaps a `detail`.

    `batch` is the rest of a condition on theirs.
    """
    if not (beginnings := list(dict.fromkeys(wanted))):
        return []
    source, same = _LOOK_UP[connection.dialect.name]
    where = [same.format(IDENTITY[place], place) for place in range(len(beginnings[0]))]
    query = f"SELECT {_COLUMNS} FROM {source.format(' AND '.join([*where, f'batch + 0 {batch}']))}"
    return list(map(Event._make, connection.exec_driver_sql(query, (json.dumps(beginnings),))))


def match_stored(connection: Connection, events: Sequence[Event]) -> Matches:
    return match(events, look_up(connection, (event[:3] for event in events)))


def match(events: Sequence[Event], stored: Sequence[Event]) -> Matches:
    """A cart and a purchase that were stored as one untyped row complete it and add one more."""
    alike: defaultdict[tuple[object, ...], list[int]] = defaultdict(list)
    rows = list(stored)
    for place, row in enumerate(rows):
        alike[row[:3]].append(place)
    exact, repeated = {row[:5]: place for place, row in enumerate(rows)}, set()
    for event in events:
        places = alike[event[:3]]
        twin = exact.get(event[:5])
        if twin is None or not rows[twin].fits(event):
            twin = next((place for place in places if rows[place].fits(event)), None)
        if twin is None:
            exact[event[:5]] = len(rows)
            places.append(len(rows))
            rows.append(event)
            continue
        repeated.add(twin)
        completed = rows[twin].completed_by(event)
        if exact.setdefault(completed[:5], twin) == twin:
            rows[twin] = completed
    return Matches(rows[len(stored) :], {row: rows[place] for place, row in enumerate(stored) if place in repeated})


def identities(events: Iterable[Event]) -> list[dict[str, object]]:
    """The parameters of `SAME_EVENT`."""
    return [{f"its_{field}": value for field, value in zip(IDENTITY, event, strict=False)} for event in events]


def complete(connection: Connection, completions: Sequence[Completion]) -> None:
    """In place, so that the processes that follow the log do not count these events again."""
    names = [*(f"its_{field}" for field in IDENTITY), "event_type", "order_id", "revenue"]
    if completions:
        changes = [dict(zip(names, row, strict=True)) for row in completions]
        connection.execute(update(interactions).where(*SAME_EVENT), changes)
        note_rewritten(connection, (row[0] for row in completions))


def remove(connection: Connection, events: Sequence[Event]) -> None:
    if events:
        connection.execute(delete(interactions).where(*SAME_EVENT), identities(events))
        note_rewritten(connection, (event.user_key for event in events))
