"""Writing interactions."""

from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from multifr.data.arrays import GUEST
from multifr.data.event_types import DEFAULT_MIN_RATING, MAX_STARS, RATING, UNTYPED
from multifr.errors import InvalidInput
from multifr.store.changelog import Change, logged, logged_within
from multifr.store.clock import DAY
from multifr.store.database import Database, DatabaseUnavailable
from multifr.store.entities.members import ITEMS, USERS, ensure_keys
from multifr.store.events.duplicates import EventRow
from multifr.store.events.event_rows import store_events
from multifr.store.events.reading import note_load
from multifr.store.items.stock import note_gone
from multifr.store.rows import Interaction
from multifr.store.schema import thresholds
from multifr.store.users.erasure import without_erased
from multifr.store.users.guests import guest_id
from multifr.store.users.owners import with_owners

_MIN_RATING = select(thresholds.c.min_value).where(thresholds.c.event_type == RATING)
_LAST_ITEM_WRITE = select(func.max(ITEMS.members.c.batch))


def add_interactions(database: Database, rows: Sequence[Interaction]) -> None:
    """Events that are already stored, or that predate their user's erasure, add nothing. Nor do seen tiles."""
    with logged(database) as change:
        _add(change, rows)


def add_batches(database: Database, batches: Sequence[Sequence[Interaction]]) -> list[Exception | None]:
    """As `add_interactions` of each in turn, but with one commit. Returns each one's error, or None."""
    try:
        with database.write() as connection:
            for rows in batches:
                with logged_within(connection) as change:
                    _add(change, rows)
    except Exception as error:
        # After an outage the commit may or may not have been made, so only the senders can try again.
        if len(batches) == 1 or isinstance(error, DatabaseUnavailable):
            return [error] * len(batches)
        half = len(batches) // 2
        return add_batches(database, batches[:half]) + add_batches(database, batches[half:])
    return [None] * len(batches)


def _add(change: Change, rows: Sequence[Interaction]) -> None:
    connection = change.connection
    liked_from = _min_rating(connection, rows)
    rows = without_erased(connection, [row for row in rows if not row.is_seen_tile])
    users = ensure_keys(connection, USERS, (row.user_id for row in rows if row.user_id), change.position)
    items = ensure_keys(connection, ITEMS, (row.item_id for row in rows), change.position)
    if connection.scalar(_LAST_ITEM_WRITE) == change.position:
        note_gone(connection, ITEMS.members.c.batch == change.position, change.received_at)
    events = [
        _event(row, users.get(row.user_id or "", GUEST), items[row.item_id], change.received_at, liked_from)
        for row in rows
    ]
    store_events(change, _without_retries(with_owners(change, events)))
    note_load(connection, change.position, len(rows))


def _min_rating(connection: Connection, rows: Sequence[Interaction]) -> float:
    ratings = [(place, row.value or 0) for place, row in enumerate(rows) if row.positive is None]
    if ratings and (threshold := connection.scalar(_MIN_RATING)) is not None:
        return float(threshold)
    for place, value in ratings:
        if value > MAX_STARS:
            raise InvalidInput(
                f"interactions[{place}].value: {value:g} is more than {MAX_STARS:g} stars, and no import has said "
                "which ratings are liked. Send `positive` with each rating, or import some with --min-value."
            )
    return DEFAULT_MIN_RATING


def _event(row: Interaction, user: int, item: int, received_at: float, min_rating: float) -> EventRow:
    timestamp = row.timestamp.timestamp() if row.timestamp else None
    positive = (row.value or 0) >= min_rating if row.positive is None else row.positive
    return EventRow(
        user_key=user,
        item_key=item,
        event_type=row.event_type or UNTYPED,
        order_id=row.order_id or "",
        positive=positive,
        returned=row.returned,
        value=row.value,
        revenue=row.revenue,
        occurred_at=received_at if timestamp is None else timestamp,
        dated=timestamp is not None,
        request_id=row.request_id,
        event_id=row.event_id,
        session=row.session_id and guest_id(row.session_id),
    )


def _without_retries(events: Sequence[EventRow]) -> list[EventRow]:
    """Equal events in one batch all count only as lines of an order, or where a day is all that dates them."""
    first: dict[object, EventRow] = {}
    for line, event in enumerate(events):
        may_recur = event.order_id or (event.dated and (event.occurred_at or 0) % DAY == 0)
        first.setdefault(line if may_recur else event._replace(session=None), event)
    return list(first.values())
