"""Which stored event a new one repeats, so that an event counts once however it arrives.

Twins have the same user, item and `detail`, and differ in neither type nor order where both have one. So an event that
was stored without its type is completed when it comes again with one.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, update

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

    def fits(self, other: "Event") -> bool:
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


class Matches(NamedTuple):
    """`repeated` pairs each stored event that came again with what it is once completed."""

    new: list[Event]
    repeated: dict[Event, Event]


IDENTITY = Event._fields[:5]
SAME_EVENT = [interactions.c[field] == bindparam(f"its_{field}") for field in IDENTITY]

_COLUMNS = ", ".join(f"stored.{field}" for field in Event._fields)
# SQLite keeps to the order of a CROSS JOIN, and so looks each one up in the index.
_ALIKE = {
    "sqlite": f"""
        SELECT {_COLUMNS} FROM json_each(?) AS wanted CROSS JOIN interactions AS stored
        WHERE user_key = json_extract(wanted.value, '$[0]') AND item_key = json_extract(wanted.value, '$[1]')
            AND detail = json_extract(wanted.value, '$[2]')""",
    "postgresql": f"""
        SELECT {_COLUMNS} FROM json_array_elements(%s::json) AS wanted, LATERAL (
            SELECT * FROM interactions WHERE user_key = (wanted->>0)::integer AND item_key = (wanted->>1)::integer
                AND detail = (wanted->>2)::bigint OFFSET 0) AS stored""",
}


def stored_alike(connection: Connection, events: Iterable[Event]) -> list[Event]:
    """The stored events, staged ones too, that have the user, item and `detail` of any of these."""
    wanted = list({event[:3] for event in events})
    found = connection.exec_driver_sql(_ALIKE[connection.dialect.name], (json.dumps(wanted),)) if wanted else ()
    return list(map(Event._make, found))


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


def complete(connection: Connection, repeated: Iterable[tuple[Event, Event]]) -> None:
    """In place, so that the processes that follow the log do not count these events again."""
    changes = [
        identities([old])[0] | {"event_type": new.event_type, "order_id": new.order_id, "revenue": new.revenue}
        for old, new in repeated
        if new != old
    ]
    if changes:
        connection.execute(update(interactions).where(*SAME_EVENT), changes)


def remove(connection: Connection, events: Sequence[Event]) -> None:
    if events:
        connection.execute(delete(interactions).where(*SAME_EVENT), identities(events))
