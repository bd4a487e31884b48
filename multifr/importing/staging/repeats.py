"""What an import does with the events that are stored already."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from multifr.data.event_types import PURCHASE, UNTYPED, meaning
from multifr.store import twins
from multifr.store.twins import Event


@dataclass
class Plan:
    """`corrected` gives each stored event its new `positive`, or None where it gives way to one of the `new`."""

    new: list[Event]
    completed: list[twins.Completion]
    corrected: dict[Event, bool | None] = field(default_factory=dict)


def plan(events: Sequence[Event], stored: Sequence[Event], has_threshold: bool) -> Plan:
    """Both hold all their events of each pair of user and item."""
    new, repeated = matches = twins.match(events, stored)
    result = Plan(new, matches.completions())
    named = {old.event_id: old for old in stored if old.event_id}
    paid, unclaimed = defaultdict(list), defaultdict(list)
    for old in (old for old in stored if old not in repeated):
        if old.order_id and old.positive and old.event_type in (UNTYPED, PURCHASE):
            paid[*old[:2], old.order_id].append(old)
        if not old.event_id:
            unclaimed[*old[:2], old.request_id, old.occurred_at if old.dated else None].append(old)
    for event in events if named or paid or unclaimed else ():
        if _is_cancelled(event):
            result.corrected |= dict.fromkeys(paid.get((*event[:2], event.order_id), ()))
        if (same := named.get(event.event_id or "")) and _judges_anew(event, same, has_threshold):
            result.corrected[same] = event.positive
        for moment in {event.occurred_at, None} if not event.event_id else ():
            candidates = unclaimed.get((*event[:2], event.request_id, moment), ())
            result.corrected |= dict.fromkeys(old for old in candidates if _replaces(event, old, has_threshold))
    return result


def _is_cancelled(event: Event) -> bool:
    return event.event_type == PURCHASE and not event.positive and not event.returned


def _judges_anew(event: Event, old: Event, has_threshold: bool) -> bool:
    """A refunded order was once stored as a return, without a type."""
    if _is_cancelled(event):
        return bool(old.positive or (old.returned and not old.event_type and not old.order_id))
    by_value = has_threshold and meaning(event.event_type).positive and not event.returned and not old.returned
    return by_value and old.positive != event.positive


def _replaces(event: Event, old: Event, has_threshold: bool) -> bool:
    """Whether it is the same row, once read by another threshold or status, or without its time or value."""
    alike = (old.positive, old.returned) == (event.positive, event.returned)
    if not old.fits(event) or not (alike or _judges_anew(event, old, has_threshold)):
        return False
    if event.dated and not old.dated:
        return old.occurred_at is None and old.value == event.value
    return not alike if old.value == event.value else event.dated and old.value is None and not old.event_type
