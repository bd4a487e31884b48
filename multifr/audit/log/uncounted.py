"""What no step below `admin` has counted yet: new lists, and feedback that came after its list was counted.

This is all that `privacy.steps` knows of how the log is stored.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, delete, func, select

from multifr.audit.log.choices import CHOICE, UNFIT
from multifr.audit.log.reading import read_sums
from multifr.audit.log.rollups import DAY, DAYS_KEPT, HOUR
from multifr.audit.log.rows import ListRow, as_columns, lists_with, read_lists, read_segments
from multifr.audit.log.tallies import Kind, Sums, Tally
from multifr.audit.log.turn import Turn
from multifr.audit.log.windows import Piece, Window, floor_to, served_between
from multifr.store.audit.list_tables import FEEDBACK_COLUMNS, lists, rollups, uncounted
from multifr.store.database import in_chunks, upsert


class Uncounted(NamedTuple):
    """A list that has waited since `at`. If it was counted before, `counted` is the list as it was then."""

    at: float
    row: ListRow
    counted: ListRow | None = None

    @property
    def is_new(self) -> bool:
        return self.counted is None

    @property
    def has_new_feedback(self) -> bool:
        was = self.counted
        return was is not None and (was.relevant, was.revenue) != (self.row.relevant, self.row.revenue)

    @property
    def targets(self) -> bytes:
        """Equal for two lists of a segment if the same targets are judged on both."""
        if not self.row.choices:
            return b""
        keys = np.frombuffer(self.row.choices, CHOICE)["key"]
        return np.sort(keys[keys != UNFIT]).tobytes()


def oldest_unread(turn: Turn) -> float | None:
    """When the first list was served that `read_uncounted` has not met."""
    unread = select(lists.c.served_at).where(lists.c.id > turn.progress.counted_list)
    return turn.traffic.scalar(unread.order_by(lists.c.id).limit(1))


def oldest_waiting(traffic: Connection, window: Window, segments: Collection[int]) -> float | None:
    """When the first of the window's lists was served that is still too few for a step."""
    waiting = select(uncounted.c.list).where(uncounted.c.relevant.is_(None))
    which = lists.c.id.in_(waiting), lists.c.segment.in_(segments), served_between(window.start, window.end)
    return traffic.scalar(select(func.min(lists.c.served_at)).where(*which))


def segments_around(traffic: Connection, window: Window) -> set[int]:
    """Those with lists in the window's hours, counted or not. Anything finer would date a single list."""
    span, at = DAY if window.start < window.expired_before else HOUR, rollups.c
    which = at.kind == Kind.ITEMS, at.span == span, at.start >= floor_to(window.start, span), at.start < window.end
    return set(traffic.scalars(select(at.segment).where(*which).distinct()))


def read_uncounted(turn: Turn, most_new: int) -> list[Uncounted]:
    """The oldest first. The caller must say with `settle` which of them are to wait on."""
    progress, waiting = turn.progress, {row.list: row for row in turn.traffic.execute(select(uncounted))}
    after, progress.counted_list = progress.counted_list, min(progress.counted_list + most_new, progress.last_list)
    new = read_lists(
        turn.traffic, lists.c.id.between(after + 1, progress.counted_list), lists.c.served_at >= progress.horizon
    )
    found = [Uncounted(row.served_at, row) for row in new]
    for row in lists_with(turn.traffic, "id", list(waiting)):
        note = waiting.pop(row.id)
        counted = row._replace(**{name: getattr(note, name) for name in FEEDBACK_COLUMNS})
        # A clock that was ahead may have dated the note.
        found.append(
            Uncounted(row.served_at, row)
            if note.relevant is None
            else Uncounted(min(note.since, time.time()), row, counted)
        )
    # The rest were erased, or have expired.
    _drop(turn, list(waiting))
    return sorted(found, key=lambda each: (each.at, each.row.id))


def expired_days(turn: Turn) -> Iterator[tuple[int, int, Sums]]:
    """Each day's and segment's sums of the lists that have expired."""
    horizon, segments = turn.progress.horizon, read_segments(turn.traffic)
    first = max(turn.progress.first_served_at or horizon, horizon - DAYS_KEPT * DAY)
    for day in range(floor_to(first, DAY), ceil(horizon), DAY) if first < horizon else ():
        kept = read_sums(turn.traffic, [Piece(HOUR, horizon, day + DAY)], segments)
        for segment, sums in read_sums(turn.traffic, [Piece(DAY, day, day + DAY)], segments).items():
            yield day, segment, Sums.total([sums, _negated(kept[segment])]) if segment in kept else sums


def _negated(sums: Sums) -> Sums:
    return Sums(*(Tally(each.keys, -each.values) for each in (sums.items, sums.visitors, sums.curves, sums.choices)))


def settle(turn: Turn, read: Sequence[Uncounted], waiting: Sequence[Uncounted], after: int) -> None:
    """`after` is the last list that had been read before this turn."""
    kept = {each.row.id for each in waiting}
    _drop(turn, [each.row.id for each in read if each.row.id <= after and each.row.id not in kept])
    notes = [{"list": each.row.id, "since": each.at} for each in waiting if each.row.id > after]
    turn.write(upsert(turn.traffic, uncounted).on_conflict_do_nothing(), notes)


def _drop(turn: Turn, numbers: Sequence[int]) -> None:
    for chunk in in_chunks(numbers):
        turn.write(delete(uncounted).where(uncounted.c.list.in_(chunk)))


def sums_of(some: Sequence[Uncounted]) -> Sums:
    """What they add to all that was counted before."""
    now, before = as_columns([each.row for each in some]), as_columns([each.counted for each in some if each.counted])
    added, counted = (Sums(*(each.entries(kind)[1] for kind in Kind)) for each in (now, before))
    return Sums.total([added, _negated(counted)])
