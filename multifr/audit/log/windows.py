"""Which rollups, and which single lists at its edges, make up a window of time."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from multifr.audit.log.rollups import DAY, HOUR, SPANS
from multifr.audit.log.turn import read_progress
from multifr.store.audit.list_tables import lists

MOST_LISTS_AT_AN_EDGE = 25_000


class Piece(NamedTuple):
    """The buckets of one span from `start` to `end`; with no span, the single lists."""

    span: int | None
    start: float
    end: float


@dataclass(frozen=True)
class Window:
    """`start` and `end` are the true bounds. The pieces cover `reach`, which is wider only by time without lists.

    `expired_before` is 0 while no list has expired.
    """

    start: float
    end: float
    reach: tuple[float, float]
    expired_before: float

    def pieces(self, start: float = -math.inf, end: float = math.inf) -> list[Piece]:
        return list(_cover(max(start, self.reach[0]), min(end, self.reach[1]), SPANS))


def _cover(start: float, end: float, spans: Sequence[int]) -> Iterator[Piece]:
    if start >= end:
        return
    if not spans:
        yield Piece(None, start, end)
        return
    first, last = ceil_to(start, spans[-1]), floor_to(end, spans[-1])
    if first >= last:
        yield from _cover(start, end, spans[:-1])
        return
    yield from _cover(start, first, spans[:-1])
    yield Piece(spans[-1], first, last)
    yield from _cover(last, end, spans[:-1])


def floor_to(moment: float, span: int) -> int:
    return math.floor(moment / span) * span


def ceil_to(moment: float, span: int) -> int:
    return math.ceil(moment / span) * span


def served_between(start: float, end: float) -> ColumnElement[bool]:
    return (lists.c.served_at >= start) & (lists.c.served_at < end)


def more_lists_than(connection: Connection, count: int, start: float, end: float) -> bool:
    beyond = select(lists.c.served_at).where(served_between(start, end)).offset(count).limit(1)
    return connection.scalar(beyond) is not None


def settle_window(connection: Connection, start: float, end: float) -> Window:
    """An edge stays where it is if few lists must be read for that, and else widens to the hour.

    Where lists have expired, it widens to the day.
    """
    progress = read_progress(connection)
    expired_before = progress.horizon if (progress.first_served_at or math.inf) < progress.horizon else 0
    if start < expired_before:
        start = floor_to(start, DAY)
        if floor_to(end, DAY) < expired_before:
            end = ceil_to(end, DAY)

    def crowded(first: float, last: float) -> bool:
        return more_lists_than(connection, MOST_LISTS_AT_AN_EDGE, first, last)

    def whole(span: int, first: float, last: float) -> bool:
        """Whether a bucket can stand for its part, the rest being empty."""
        return (span == DAY or floor_to(first, span) >= progress.horizon) and (
            first >= expired_before and not more_lists_than(connection, 0, first, last)
        )

    first = next((floor_to(start, s) for s in SPANS[::-1] if whole(s, floor_to(start, s), start)), start)
    last = next((ceil_to(end, s) for s in SPANS[::-1] if whole(s, end, ceil_to(end, s))), end)
    if floor_to(first, HOUR) >= progress.horizon and crowded(first, min(ceil_to(first, HOUR), last)):
        start = first = floor_to(first, HOUR)
    if floor_to(last, HOUR) >= max(first, progress.horizon) and crowded(floor_to(last, HOUR), last):
        end = last = ceil_to(last, HOUR)
    return Window(start, end, (first, last), expired_before)


def extent(connection: Connection, window: Window) -> tuple[float, float]:
    """The part of the window in which there may be lists."""
    inside = served_between(window.start, window.end)
    first, last = (connection.scalar(select(end(lists.c.served_at)).where(inside)) for end in (func.min, func.max))
    if window.start < window.expired_before:
        first = max(window.start, read_progress(connection).first_served_at or 0)
        return first, last or min(window.end, time.time())
    return first or window.start, last or window.start
