"""A window as a caller below `admin` sees it: the steps that end in it, and one release."""

import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from itertools import pairwise
from math import ceil, inf
from typing import Any

import numpy as np

from multifr.audit.audience import Audience
from multifr.audit.privacy.release import Release, draw
from multifr.audit.privacy.steps import FEWEST_LISTS, FEWEST_USERS, FILTERS, TARGETS
from multifr.audit.queries import Filters
from multifr.audit.replies import Privacy
from multifr.audit.stretches import Stretch, most_stretches
from multifr.audit.view import MIXED, Part, View, moment, row_of
from multifr.data.arrays import GUEST, Floats
from multifr.store.audit.audit_tables import releases
from multifr.store.audit.kept import kept_once
from multifr.store.audit.steps import StepEntry, oldest_waiting, steps_ending, sum_steps
from multifr.store.clock import DAY, HOUR, ceil_to, floor_to
from multifr.store.log.reading import segments_between
from multifr.store.log.served import Segment
from multifr.store.log.sums import LISTS, Sums

# A month stands for any calendar month.
MONTH, WEEK = 28 * DAY, 7 * DAY

_IN_STEPS = f"in steps of at least {FEWEST_LISTS} lists and {FEWEST_USERS} shoppers"
_WHAT_STEPS_HOLD = (
    f"Exposure, clicks and revenue are exact for the lists counted. They move {_IN_STEPS}, so the newest lists, and "
    "clicks and sales that came after their list was counted, may be yet to come. A step names no shopper, but someone "
    "who knows an order's amount may recognise it, and learn that the buyer's list held the item."
)
_FILTERED = Release(why_none="a filter could single somebody out")
_UNFINISHED = Release(why_none="no hour with enough users has ended and had its feedback yet")


class SteppedView(View):
    """It reads no single list. A step counts whole, at the time of its last list and by the catalogue of that time."""

    exact = False
    # A sealed report has one of its own.
    release: Release | None = None

    @cached_property
    def _steps(self) -> list[tuple[StepEntry, Segment]]:
        ending = steps_ending(self.log.traffic, self.window.start, self.window.end)
        found = [
            (step, _blurred(self.segments[step.segment], step)) for step in ending if step.segment in self.segments
        ]
        return [(step, segment) for step, segment in found if self.filters.admits(segment)]

    @cached_property
    def _times(self) -> Floats:
        return np.array([step.last_at for step, _ in self._steps], np.float64)

    def _stretches(self, changes: Floats, n_items: int) -> list[Stretch]:
        firsts = np.union1d(0, self._times.searchsorted(changes))
        times = self._times[firsts[firsts < len(self._times)]].tolist() or [self.window.end]
        first, *later = times[:: ceil(len(times) / most_stretches(n_items))]
        return [Stretch(-inf, first), *(Stretch(each, each) for each in later)]

    def parts_between(self, moments: Sequence[float]) -> list[list[Part]]:
        return [self._parts(start, end) for start, end in pairwise(moments)]

    def _parts(self, start: float, end: float) -> list[Part]:
        alike = defaultdict(list)
        for step, segment in self._steps[slice(*self._times.searchsorted([start, end]))]:
            state = self.state_at(step.last_at, self.segments[step.segment])
            alike[segment, state, TARGETS not in step.mixed].append(step.id)
        return [
            Part(segment, state, sum_steps(self.log.traffic, numbers), judged)
            for (segment, state, judged), numbers in alike.items()
        ]

    def extent(self) -> tuple[float, float]:
        return (self._times[0], self._times[-1]) if self._steps else (self.window.start, self.window.start)

    def shows_feedback(self, sums: Sums) -> bool:
        """Before the first step, nought would be untrue."""
        return bool(self._steps)

    def quality(self, sums: Sums) -> dict[str, Any]:
        """A step holds its users as one, so here each visit counts once, and not each user."""
        if not sums.visitors.values[sums.visitors.keys != GUEST, LISTS].any():
            return {}
        everybody = Audience.of(sums)
        quality = row_of(everybody.means | {"lists": everybody.lists.round()}, 0)
        return quality if everybody.has_feedback else quality | {"ndcg": None}

    def quality_of_groups(self) -> Release:
        """That of the longest period that suits the window, and the latest such with lists."""
        if self.release or self.filters.of_segments:
            return self.release or _FILTERED
        found = (self._stored(*period) for period in self._periods())
        return next((release for release in found if release.has_rows), _UNFINISHED)

    def quality_of_groups_in(self, start: int, step: int, sums: Sums) -> Release:
        suits = step in (HOUR, DAY) and start + step <= self._finished_by and not self.filters.of_segments
        return self._stored(start, step) if suits and self._is_kept(start, step) else _UNFINISHED

    @property
    def _finished_by(self) -> float:
        return time.time() - self.context.store.settings.feedback_window_minutes * 60

    def _periods(self) -> Iterator[tuple[int, int]]:
        for span in (MONTH, WEEK, DAY, HOUR):
            finished = self._times[self._times < _period_at(self._finished_by, span)[0]]
            if len(finished) and span <= max(self.window.end - self.window.start, HOUR):
                start, _ = _period_at(finished[-1], span)
                yield from [(start, span)] if self._is_kept(start, span) else ()

    def _is_kept(self, start: int, span: int) -> bool:
        """An hour that has expired would widen to its day, and release that day a second time."""
        return span > HOUR or start >= self.window.expired_before

    def _stored(self, start: int, span: int) -> Release:
        def drawn() -> bytes:
            period = {"from": start, "to": _period_at(start, span)[1], "policy": self.filters.policy}
            exact = View(self.context, self.log, Filters.model_validate(period), None)
            return zlib.compress(release_of(exact).model_dump_json().encode())

        payload = kept_once(
            self.context.store.traffic, releases, drawn, start=start, span=span, policy=self.filters.policy
        )
        return Release.model_validate_json(zlib.decompress(payload))

    def scope(self, privacy: Privacy | None = None) -> dict[str, Any]:
        """The period is that of the steps: it may start before the window, and ends with their last list."""
        scope = super().scope() | {"users": None}
        summary = [_WHAT_STEPS_HOLD]
        period: dict[str, Any] = {}
        gaps: dict[str, Any] = {}
        if self._steps:
            first = min(self.window.start, *(step.first_at - 1e-6 for step, _ in self._steps))
            end = min(self._times[-1] + 1e-6, self.window.end)
            period = {"start": moment(first), "end": moment(end)}
            since, until = self._complete(first, end)
            gaps = {"complete_from": moment(since), "complete_to": moment(until)}
            if (since, until) != (first, end):
                gaps["incomplete"] = _what_lacks(since, until)
                summary.append(gaps["incomplete"])
        noisy = [privacy.summary] if privacy else []
        told = (privacy or Privacy(summary="")).model_copy(
            update=period | gaps | {"summary": " ".join([*summary, *noisy])}
        )
        return scope | period | {"privacy": told}

    def _complete(self, start: float, end: float) -> tuple[float, float]:
        """The part of this period in which the steps lack none of the lists that were asked for."""
        counted, segments = {step.id for step, _ in self._steps}, self.log.segments
        wanted = self.filters.of_segments | {"policy": self.filters.policy}
        others = [
            step
            for step in steps_ending(self.log.traffic, start, begun_before=end)
            if step.id not in counted
            and all(
                getattr(_blurred(segments[step.segment], step), name.removeprefix("model_")) in (value, MIXED)
                for name, value in wanted.items()
            )
        ]
        until = min([end, *(step.first_at for step in others if step.last_at >= self.window.start)])
        waiting = oldest_waiting(self.log.traffic, self.window.start, self.window.end, list(self.segments))
        if waiting is not None and waiting < end:
            # By the hour, since it is one list's time.
            until = min(until, floor_to(waiting, HOUR))
        return self.window.start if others or until < end else start, max(until, self.window.start)

    def withheld(self, field: str) -> list[str]:
        # By whole hours, since anything finer would date a single list.
        hours = floor_to(self.window.start, HOUR), ceil_to(self.window.end, HOUR)
        served = segments_between(self.log, *hours) & self.segments.keys()
        return sorted({getattr(self.segments[number], field) for number in served} - self.parts_by(field).keys())

    def _why_empty(self) -> str:
        if self.active is None:
            return super()._why_empty()
        return f"Nothing has been counted in this window yet. Figures come {_IN_STEPS}. Try a longer window."


def _blurred(segment: Segment, step: StepEntry) -> Segment:
    mixed: dict[str, Any] = dict.fromkeys({*step.mixed.split()} & {*FILTERS}, MIXED)
    return segment._replace(**mixed)


def _what_lacks(since: float, until: float) -> str:
    part = f"are complete from {moment(since):%Y-%m-%d %H:%M} to {moment(until):%Y-%m-%d %H:%M} UTC. Outside that they"
    return (
        f"These figures {part + ' ' if since < until else ''}may lack lists, with their clicks and sales: those of "
        "quiet placements or arms wait for a step, and may then count in another period, or only in the totals."
    )


def release_of(exact: View) -> Release:
    return draw(Audience.of(exact.sums), exact.user_groups, exact.window.start, exact.window.end)


def _period_at(seconds: float, span: int) -> tuple[int, int]:
    if span <= DAY:
        return floor_to(seconds, span), floor_to(seconds, span) + span
    day = moment(floor_to(seconds, DAY))
    start = day.replace(day=1) if span == MONTH else day - timedelta(day.weekday())
    end = (start + timedelta(31)).replace(day=1) if span == MONTH else start + timedelta(7)
    return int(start.timestamp()), int(end.timestamp())
