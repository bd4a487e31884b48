"""Which fixed period stands for a window, and keeping each period's one release."""

import time
import zlib
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import func, select

from multifr.audit.log.rollups import DAY, HOUR
from multifr.audit.log.windows import floor_to, served_between
from multifr.audit.privacy.noise import draw
from multifr.audit.privacy.release import Release
from multifr.audit.queries import Filters
from multifr.audit.replies import Privacy
from multifr.audit.view import View, moment
from multifr.store.audit_tables import releases
from multifr.store.database import upsert
from multifr.store.list_tables import lists

# A month stands for any calendar month.
MONTH, WEEK = 28 * DAY, 7 * DAY

_FILTERED = Release(
    why_none="Figures of users, feedback and single items are withheld, since a filter could single somebody out. "
    "Leave the filter out, or use an admin key. Exposure by group is exact."
)
_UNFINISHED = Release(
    why_none="Figures of users, feedback and single items follow once an hour with enough users has ended and its "
    "feedback is in, so that they single nobody out. An admin key reads them at once. Exposure by group is exact."
)
SERIES_NOTE = Privacy(
    summary="Figures of users, feedback and single items are given for whole hours and days that have ended, "
    "without filters, and hold random noise, so that they single nobody out. Exposure by group is exact."
)


class Period(NamedTuple):
    start: int
    end: int
    span: int


class ViewWithOwnRelease(View):
    """For a sealed report: an exact view's window as a key below `admin` may see it, with a release drawn for it."""

    def __init__(self, exact: View) -> None:
        super().__init__(exact.context, exact.traffic, exact.filters, exact.active, exact=False)
        self.release = draw(exact)


def release_for(view: View) -> Release | None:
    """None for an exact view. Else that of the longest period that suits the window, and the latest such with lists."""
    if view.exact:
        return None
    if isinstance(view, ViewWithOwnRelease):
        return view.release
    if view.filters.of_segments:
        return _FILTERED
    found = (_stored(view, period) for period in _periods(view))
    return next((release for release in found if release.rows("overall", "")), _UNFINISHED)


def release_of_step(view: View, start: int, step: int) -> Release:
    """For a step that has lists."""
    period = _period_at(start, step)
    suits = step in (HOUR, DAY) and period.end <= _finished_by(view) and not view.filters.of_segments
    return _stored(view, period) if suits and _is_kept(view, period) else _UNFINISHED


def _periods(view: View) -> Iterator[Period]:
    window = view.window
    latest = select(func.max(lists.c.served_at)).where((lists.c.segment + 0).in_(list(view.segments)))
    for span in (MONTH, WEEK, DAY, HOUR) if view.parts else ():
        end = min(window.end, _period_at(_finished_by(view), span).start)
        if span > max(window.end - window.start, HOUR) or end <= window.start:
            continue
        last = view.traffic.scalar(latest.where(served_between(window.start, end)))
        if last is None and window.start < window.expired_before:
            last = min(end, window.expired_before) - 1
        if last is not None and _is_kept(view, period := _period_at(last, span)):
            yield period


def _period_at(seconds: float, span: int) -> Period:
    if span <= DAY:
        return Period(floor_to(seconds, span), floor_to(seconds, span) + span, span)
    day = moment(floor_to(seconds, DAY))
    start = day.replace(day=1) if span == MONTH else day - timedelta(day.weekday())
    end = (start + timedelta(31)).replace(day=1) if span == MONTH else start + timedelta(7)
    return Period(int(start.timestamp()), int(end.timestamp()), span)


def _finished_by(view: View) -> float:
    return time.time() - view.context.store.settings.feedback_window_minutes * 60


def _is_kept(view: View, period: Period) -> bool:
    """An hour that has expired would widen to its day, and release that day a second time."""
    return period.span > HOUR or period.start >= view.window.expired_before


def _stored(view: View, period: Period) -> Release:
    key = {"start": period.start, "span": period.span, "policy": view.filters.policy}
    query = select(releases.c.payload).filter_by(**key)
    payload = view.traffic.scalar(query)
    if payload is None:
        filters = Filters.model_validate({"from": period.start, "to": period.end, "policy": view.filters.policy})
        drawn = zlib.compress(draw(View(view.context, view.traffic, filters, None, True)).model_dump_json().encode())
        with view.context.store.traffic.write() as traffic:
            # Another process may have drawn one meanwhile. Only the first is ever shown.
            traffic.execute(upsert(traffic, releases).values(payload=drawn, **key).on_conflict_do_nothing())
            payload = traffic.execute(query).scalar_one()
    return Release.model_validate_json(zlib.decompress(payload))
