"""When events happened by our clock, which dates the lists. The shop's clock may differ.

A request's lag is the time from its newest event to its receipt. A lag that neighbouring requests share is put down to
the shop's clock, and one that they do not share to a delay.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import median_low
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, func, select

from multifr.store.changelog import IS_IMPORT, written_between
from multifr.store.schema import changes, interactions

# A shorter lag is prompt delivery or a time without its fraction, and with a longer one the events are old.
_LEAST_BEHIND_SECONDS, MOST_BEHIND_SECONDS = 1, 300
# Delivery may well take this long now and then, so a shorter lag must be steady.
_SLOW_DELIVERY_SECONDS = 10
_REQUESTS_COMPARED = 3
_NEARBY_CHANGES, _NEARBY_SECONDS = 100, 3600
_EVENT = interactions.c


class _Request(NamedTuple):
    """Its events of one type. Types may come from different machines."""

    batch: int
    event_type: str
    lag: float


def true_times(
    records: Connection, events: Sequence[Row[*tuple[Any, ...]]], received: Mapping[int, float]
) -> list[float]:
    """`received` has the time of each event's batch. No event can have happened after that."""
    lags: dict[tuple[int, str], float] = {}
    for event in events:
        if event.dated and event.request_id is None:
            lag, key = received[event.batch] - event.occurred_at, (event.batch, event.event_type)
            lags[key] = min(lag, lags.get(key, lag))
    doubtful = sorted(batch for (batch, _), lag in lags.items() if not 0 <= lag < _LEAST_BEHIND_SECONDS)
    found: set[_Request] = set()
    while doubtful:
        near = bisect_left(doubtful, doubtful[0] + 10 * _NEARBY_CHANGES)
        found.update(_requests(records, doubtful[0], doubtful[near - 1], received[doubtful[0]]))
        del doubtful[:near]
    requests = sorted(found)
    sent = {request[:2]: request.lag for request in requests}

    @cache
    def peers(event_type: str) -> list[_Request]:
        alike = [request for request in requests if request.event_type == event_type]
        return alike if len(alike) >= _REQUESTS_COMPARED else requests

    def true_time(event: Row[*tuple[Any, ...]]) -> float:
        key, moment, receipt = (event.batch, event.event_type), event.occurred_at, received[event.batch]
        # A file is always late, so it can only show that a clock is ahead.
        shared = _shared_lag(peers(event.event_type), key) if key in sent else min(lags[key], 0)
        if moment > receipt:
            return float(min(moment + shared, receipt))
        own = sent.get(key, 0)
        behind = min(shared, own)
        if 0 < behind < _SLOW_DELIVERY_SECONDS:
            behind = _steady_lag(peers(event.event_type), key)
        if not _LEAST_BEHIND_SECONDS <= behind < MOST_BEHIND_SECONDS:
            return float(moment)
        return float(moment + (own if own - behind < _LEAST_BEHIND_SECONDS else behind))

    return [true_time(event) if event.dated and event.request_id is None else event.occurred_at for event in events]


def batches_before(records: Connection, batch: int, received_at: float) -> set[int]:
    """The lagging requests that were judged before this one, and with which it is compared."""
    earlier = sorted(each for each in _requests(records, batch, batch, received_at) if each.batch < batch)
    by_type = ([each for each in earlier if each.event_type == kind] for kind in {each.event_type for each in earlier})
    last = (each for alike in by_type for each in alike[1 - _REQUESTS_COMPARED :])
    return {each.batch for each in last if each.lag >= _LEAST_BEHIND_SECONDS}


def _requests(records: Connection, first: int, last: int, first_at: float) -> list[_Request]:
    """With dated events, around these batches."""
    nearby = ~IS_IMPORT, changes.c.received_at >= first_at - _NEARBY_SECONDS
    written = written_between(interactions, first - _NEARBY_CHANGES, last + _NEARBY_CHANGES, *nearby)
    newest = select(_EVENT.batch, _EVENT.event_type, func.max(_EVENT.occurred_at).label("at"))
    found = newest.where(written, _EVENT.dated).group_by(_EVENT.batch, _EVENT.event_type).subquery()
    lags = select(found.c.batch, found.c.event_type, changes.c.received_at - found.c.at)
    return list(map(_Request._make, records.execute(lags.join(changes, changes.c.position == found.c.batch))))


def _shared_lag(requests: Sequence[_Request], key: tuple[int, str]) -> float:
    start = max(min(bisect_left(requests, key) - 1, len(requests) - _REQUESTS_COMPARED), 0)
    return median_low(request.lag for request in requests[start : start + _REQUESTS_COMPARED])


def _steady_lag(requests: Sequence[_Request], key: tuple[int, str]) -> float:
    """The longest that all of some requests in a row have, this one among them."""
    place = bisect_left(requests, key)
    runs = (
        requests[max(end - _REQUESTS_COMPARED, 0) : end] for end in range(place + 1, place + 1 + _REQUESTS_COMPARED)
    )
    whole = (run for run in runs if len({each.batch for each in run}) == _REQUESTS_COMPARED)
    return max((min(each.lag for each in run) for run in whole), default=0)
