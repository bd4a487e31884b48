"""Writing interactions."""

import time
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, delete, exists, select, update

from multifr.data.event_types import DEFAULT_MIN_RATING, MAX_STARS, OPINIONS, RATING, UNTYPED
from multifr.errors import InvalidInput
from multifr.store import twins
from multifr.store.changelog import Change, logged, visible
from multifr.store.database import Database, upsert
from multifr.store.erasure import erased_times
from multifr.store.guests import owners_of, sender
from multifr.store.members import ITEMS, ensure_keys
from multifr.store.rows import Interaction, event_detail
from multifr.store.schema import imports, interactions, thresholds
from multifr.store.stock import note_gone
from multifr.store.twins import Event

_ROW, _ITEM = interactions.c, ITEMS.members.c
IS_DISLIKE = ~_ROW.positive & ~_ROW.returned & _ROW.event_type.in_(OPINIONS)


def add_interactions(database: Database, rows: Sequence[Interaction]) -> None:
    """Events that are already stored, or that predate their user's erasure, add nothing."""
    with logged(database) as change:
        connection = change.connection
        liked_from = _min_rating(connection, rows)
        erased = erased_times(connection, set(map(sender, rows)))
        rows = [
            row
            for row in rows
            if sender(row) not in erased
            or row.timestamp is None
            or not erased[sender(row)].cover(row.timestamp.timestamp())
        ]
        if not rows:
            return
        users, guests_past = owners_of(change, rows)
        items = ensure_keys(connection, ITEMS, (row.item_id for row in rows), change.position)
        note_gone(connection, _ITEM.batch == change.position, change.received_at)
        events = [
            _event(row, user, items[row.item_id], change.received_at, liked_from)
            for row, user in zip(rows, users, strict=True)
        ]
        store_events(change, guests_past + events)


def _min_rating(connection: Connection, rows: Sequence[Interaction]) -> float:
    ratings = [(place, row.value or 0) for place, row in enumerate(rows) if row.positive is None]
    given = select(thresholds.c.min_value).where(thresholds.c.event_type == RATING)
    if ratings and (threshold := connection.scalar(given)) is not None:
        return float(threshold)
    for place, value in ratings:
        if value > MAX_STARS:
            raise InvalidInput(
                f"interactions[{place}].value: {value:g} is more than {MAX_STARS:g} stars, and no import has said "
                "which ratings are liked. Send `positive` with each rating, or import some with --min-value."
            )
    return DEFAULT_MIN_RATING


def _event(row: Interaction, user: int, item: int, received_at: float, min_rating: float) -> Event:
    timestamp = row.timestamp.timestamp() if row.timestamp else None
    positive = (row.value or 0) >= min_rating if row.positive is None else row.positive
    return Event(
        user_key=user,
        item_key=item,
        detail=event_detail(timestamp, row.value, positive, row.returned, row.request_id, row.event_id),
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
    )


def store_events(change: Change, events: Sequence[Event]) -> None:
    connection = change.connection
    _displace_staged(connection, events)
    # A rating replaces its copy that was judged by another threshold, or by none.
    rejudged = [
        event.judged(not event.positive, False, event.value)
        for event in events
        if event.event_type == RATING and event.event_id is None
    ]
    twins.remove(connection, list(twins.match_stored(connection, rejudged).repeated))
    new, repeated = matches = twins.match_stored(connection, events)
    twins.complete(connection, matches.completions())
    renewed = [event for event in repeated.values() if _was_taken_back(connection, event)]
    twins.remove(connection, renewed)
    new += [event._replace(occurred_at=change.received_at) for event in renewed]
    if new:
        rows = [event._asdict() | {"batch": change.position} for event in new]
        connection.execute(upsert(connection, interactions).on_conflict_do_nothing(), rows)
        _backdate_items(change, new)


def _backdate_items(change: Change, events: Sequence[Event]) -> None:
    """A shop that sends its history has had those items since then."""
    earliest: dict[int, float] = {}
    for event in events:
        if event.dated and event.occurred_at is not None:
            earliest[event.item_key] = min(event.occurred_at, earliest.get(event.item_key, event.occurred_at))
    if earliest:
        later = update(ITEMS.members).where(_ITEM.key == bindparam("item"), _ITEM.first_seen > bindparam("moment"))
        change.connection.execute(
            later.values(first_seen=bindparam("moment"), batch=change.position),
            [{"item": key, "moment": moment} for key, moment in earliest.items()],
        )


def _was_taken_back(connection: Connection, event: Event) -> bool:
    """An undated like that comes again after a dislike is a change of mind, not a retry. So is the reverse."""
    if event.dated or event.event_id or event.returned or event.event_type not in OPINIONS:
        return False
    later = _ROW.occurred_at > (event.occurred_at or 0), IS_DISLIKE if event.positive else _ROW.positive
    pair = _ROW.user_key == event.user_key, _ROW.item_key == event.item_key
    not_ahead = _ROW.occurred_at <= time.time()
    return bool(connection.scalar(select(exists().where(*pair, *later, not_ahead, visible(interactions)))))


def _displace_staged(connection: Connection, events: Sequence[Event]) -> None:
    """An acknowledged event must not rest on its twin in an import that may yet be abandoned."""
    for batch in connection.scalars(select(imports.c.batch)).all():
        alike = defaultdict(list)
        for row in twins.look_up(connection, (event[:3] for event in events), f"= {batch}"):
            alike[row[:3]].append(row)
        # Adding zero keeps the planner off the index of batches, where the whole import would match.
        staged = delete(interactions).where(_ROW.batch + 0 == batch)
        if displaced := {row for event in events for row in alike[event[:3]] if row.fits(event)}:
            connection.execute(staged.where(*twins.SAME_EVENT), twins.identities(displaced))
        if named := [{"its_id": event.event_id} for event in events if event.event_id]:
            connection.execute(staged.where(_ROW.event_id == bindparam("its_id")), named)
