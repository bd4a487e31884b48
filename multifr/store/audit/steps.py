"""How steps are stored, and what none has counted yet: new lists, and what reached a list after it was counted."""

import io
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from math import ceil, inf
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from multifr.data.arrays import GUEST
from multifr.store.audit.audit_tables import steps
from multifr.store.clock import DAY, HOUR, floor_to
from multifr.store.database import one_of, upsert
from multifr.store.log.files import COLUMNS, LogReader, double, unpacked
from multifr.store.log.removal import DAYS_KEPT
from multifr.store.log.sums import Sums, Tally, TallyKind, read_sums, sums_by_segment
from multifr.store.log.tables import uncounted
from multifr.store.log.turn import Turn

_STEPS_SUMMED_AT_ONCE = 20
_STEP = steps.c


class StepEntry(NamedTuple):
    """`segment` is that of its last list, and `mixed` names the fields in which its lists differ."""

    id: int
    first_at: float
    last_at: float
    segment: int
    mixed: str


class Uncounted(NamedTuple):
    """A list that has waited since `at`. `targets` is equal for two of a segment if the same are judged on both."""

    at: float
    id: int
    visitor: int
    segment: int
    targets: int
    is_new: bool
    has_new_feedback: bool


def oldest_unread(log: LogReader) -> float | None:
    """When the first list was served that `read_uncounted` has not met."""
    oldest: float | None = log.rows(f"SELECT min(served_at) FROM {_after(log, log.progress.counted_list, inf)}")[0][0]
    return oldest


def _after(log: LogReader, after: int, upto: float) -> str:
    lists = log.lists([file for file in log.between() if file.last_id > after and file.first_id <= upto])
    return f"(FROM {lists} WHERE id > {after} AND id <= {double(upto)} AND served_at >= {double(log.progress.horizon)})"


def oldest_waiting(traffic: Connection, start: float, end: float, segments: Collection[int]) -> float | None:
    """When the first of this time's lists was served that is still too few for a step."""
    note = uncounted.c
    which = note.counted.is_(None), note.segment.in_(segments), note.since >= start, note.since < end
    return traffic.scalar(select(func.min(note.since)).where(*which))


def read_uncounted(turn: Turn, most_new: int) -> list[Uncounted]:
    """The oldest first. The caller must say with `leave_waiting` which of them are to wait on."""
    progress, notes = turn.progress, turn.traffic.execute(select(uncounted)).all()
    after, progress.counted_list = progress.counted_list, min(progress.counted_list + most_new, progress.last_list)
    if not notes and after == progress.counted_list:
        return []
    latest, counted = (f"[{','.join(filter(None, (note[place] for note in notes)))}]" for place in (-2, -1))
    new = _after(turn, after, progress.counted_list)
    turn.keep("latest", f"SELECT * EXCLUDE limits FROM (FROM {new} UNION ALL FROM {unpacked(COLUMNS)})", latest)
    turn.keep("counted", f"FROM {unpacked(COLUMNS)}", counted)
    rows = turn.rows("""
        SELECT own.served_at, id, own.visitor, own.segment,
            hash(list_sort([choice.target FOR choice IN coalesce(own.choices, [])])),
            was.turn IS NULL, (own.relevant, own.hits, own.seen) IS DISTINCT FROM (was.relevant, was.hits, was.seen)
        FROM latest own LEFT JOIN counted was USING (id)""")
    # A clock that was ahead may have dated a note.
    since = {note.id: min(note.since, time.time()) if note.counted else note.since for note in notes}
    return sorted(Uncounted(since.get(row[1], row[0]), *row[1:]) for row in rows)


def leave_waiting(turn: Turn, read: Sequence[Uncounted], waiting: Sequence[Uncounted], after: int) -> None:
    """`after` is the last list that had been read before this turn."""
    kept = {each.id for each in waiting}
    done = [each.id for each in read if each.id <= after and each.id not in kept]
    turn.execute(delete(uncounted).where(one_of(turn.traffic, uncounted.c.id, done)))
    if new := [{"id": number} for number in kept if number > after]:
        turn.load("kept", "id BIGINT", new)
        rows = turn.rows(
            "SELECT id, served_at, visitor, segment, to_json(own) FROM latest own SEMI JOIN kept USING (id)"
        )
        notes = [dict(zip(uncounted.c.keys(), row, strict=False)) for row in rows]
        turn.execute(upsert(turn.traffic, uncounted).on_conflict_do_nothing(), notes)


def sums_of(turn: Turn, made: Sequence[Sequence[Uncounted]]) -> list[Sums]:
    """What each group of the lists that were read adds to all that was counted before."""
    if not made:
        return []
    turn.load(
        "made",
        "step INT, ids BIGINT[]",
        ({"step": n, "ids": [each.id for each in some]} for n, some in enumerate(made)),
    )
    numbered = "(SELECT * REPLACE (step AS segment) FROM {} JOIN (SELECT step, unnest(ids) AS id FROM made) USING (id))"
    added, any_late = sums_by_segment(turn, numbered.format("latest")), any(not e.is_new for some in made for e in some)
    for step, had in sums_by_segment(turn, numbered.format("counted")).items() if any_late else ():
        less = (Tally(each.keys, -each.values) for each in (had.items, had.visitors, had.curves, had.choices))
        added[step] = Sums.total([added[step], Sums(*less)])
    return list(added.values())


def expired_days(log: LogReader) -> Iterator[tuple[int, int, Sums]]:
    """Each day's and segment's sums of the lists that have expired."""
    horizon = log.progress.horizon
    first = max(log.progress.first_served_at or horizon, horizon - DAYS_KEPT * DAY)
    for day in range(floor_to(first, DAY), ceil(horizon), DAY) if first < horizon else ():
        for (_, segment), sums in read_sums(log, [day, min(day + DAY, horizon)], log.segments).items():
            yield day, segment, sums


def add_steps(turn: Turn, made: Iterable[tuple[StepEntry, Sums]]) -> None:
    """They get their ids here."""
    first = (turn.traffic.scalar(select(func.max(_STEP.id))) or 0) + 1
    rows = [entry._asdict() | {"id": n, "payload": _packed(sums)} for n, (entry, sums) in enumerate(made, first)]
    turn.execute(insert(steps), rows)


def _packed(sums: Sums) -> bytes:
    """All users become one, which leaves their totals and names none."""
    everybody, file = Tally(np.where(sums.visitors.keys == GUEST, GUEST, 0), sums.visitors.values), io.BytesIO()
    for tally in (sums.items, everybody.summed(), Tally.joined([], TallyKind.CURVES), sums.choices):
        np.save(file, tally.keys)
        np.save(file, np.asfortranarray(tally.values))
    return zlib.compress(file.getvalue(), 1)


def _unpacked(payload: bytes) -> Sums:
    file = io.BytesIO(zlib.decompress(payload))
    return Sums(*(Tally(np.load(file), np.load(file)) for _ in TallyKind))


def steps_ending(traffic: Connection, start: float, end: float = inf, begun_before: float = inf) -> list[StepEntry]:
    """The oldest first."""
    return _entries(traffic, _STEP.last_at >= start, _STEP.last_at < end, _STEP.first_at < begun_before)


def _entries(traffic: Connection, *which: ColumnElement[bool]) -> list[StepEntry]:
    query = select(*_STEP[StepEntry._fields]).where(*which).order_by(_STEP.last_at, _STEP.id)
    return list(map(StepEntry._make, traffic.execute(query)))


def sum_steps(traffic: Connection, numbers: Iterable[int]) -> Sums:
    total, left = list[Sums](), iter(numbers)
    while some := list(islice(left, _STEPS_SUMMED_AT_ONCE)):
        payloads = traffic.scalars(select(_STEP.payload).where(_STEP.id.in_(some)).order_by(_STEP.id))
        total = [Sums.total([*total, *map(_unpacked, payloads)])]
    return Sums.total(total)


def tidy_steps(turn: Turn) -> bool:
    """Older steps are joined, so that their number follows time and not traffic. The oldest go with the daily sums.

    Those that were made while the clock was far ahead follow their lists back.
    """
    clock, now, horizon = turn.clock, time.time(), turn.progress.horizon
    misdated = steps_ending(turn.traffic, clock.misdated_after or inf)
    for step in misdated:
        last = min(step.last_at - clock.fell_by, clock.now)
        turn.execute(update(steps).filter_by(id=step.id).values(first_at=min(step.first_at, last), last_at=last))
    expired = _STEP.last_at < min(horizon, clock.earliest - DAYS_KEPT * DAY) - DAY
    if misdated or _entries(turn.traffic, expired):
        turn.execute(delete(steps).where(expired))
        return True
    for span, before in ((DAY, horizon), (HOUR, now - 2 * HOUR), (300, now - 300)):
        bucket = func.floor(_STEP.last_at / span).label("bucket")
        crowded = select(bucket, _STEP.segment, _STEP.mixed).where(_STEP.last_at < floor_to(before, span))
        crowded = crowded.group_by("bucket", _STEP.segment, _STEP.mixed).having(func.count() > 1)
        if found := turn.traffic.execute(crowded.limit(1)).first():
            inside = steps_ending(turn.traffic, found.bucket * span, (found.bucket + 1) * span)
            some = [step for step in inside if (step.segment, step.mixed) == found[1:]]
            joined = some[-1]._replace(id=some[0].id, first_at=min(step.first_at for step in some))
            payload = _packed(sum_steps(turn.traffic, (step.id for step in some)))
            turn.execute(delete(steps).where(one_of(turn.traffic, _STEP.id, [step.id for step in some])))
            turn.execute(insert(steps).values(payload=payload, **joined._asdict()))
            return True
    return False
