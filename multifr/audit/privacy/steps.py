"""Steps: the stored sums of at least 50 lists and 10 users, from which every reply below `admin` is added up.

A step names nobody, and is never split or corrected. So any two such replies differ by whole steps, whenever and
however they are asked. Feedback that comes after its list was counted goes into a later step.
"""

import io
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from math import inf
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, update

from multifr.audit.log.rollups import DAY, DAYS_KEPT, HOUR
from multifr.audit.log.rows import Segment, read_segments
from multifr.audit.log.tallies import Kind, Sums, Tally
from multifr.audit.log.turn import Turn, take_turn
from multifr.audit.log.uncounted import Uncounted, expired_days, oldest_unread, read_uncounted, settle, sums_of
from multifr.audit.log.upkeep import progress_of
from multifr.audit.log.windows import floor_to
from multifr.data.arrays import GUEST
from multifr.store.audit.audit_tables import steps
from multifr.store.store import Store

FEWEST_LISTS, FEWEST_USERS = 50, 10
# What a step's lists may differ in. One that is mixed in a field is left out wherever that field is asked for.
FILTERS, TARGETS = ("version", "arm", "placement"), "targets"

# Lists without any id may all be one person's, so it takes this many of them to stand for a user.
_ANONYMOUS_LISTS_PER_USER = 100
# Lists that are too few for a step of their own are pooled once they have waited so long, or are so many.
_LONGEST_WAIT, _MOST_POOLED = DAY, 1_000
# More can wait only where fewer than ten users get all the lists, as in a load test.
_MOST_WAITING = 10_000
_LISTS_PER_TURN, _STEPS_SUMMED_AT_ONCE = 5_000, 20
# Another replica's clock may be this far ahead.
_SKEW_SECONDS = 5

Step = list[Uncounted]
Segments = Mapping[int, Segment]


def publish(
    store: Store, edges: Collection[float] = (), closing: float | None = None, pool: bool = False
) -> Iterator[None]:
    """Makes steps of what waits, a turn at a time. They end at `edges` if they can, and at `closing` if any may.

    With `pool`, whole totals matter more than each placement's and arm's own figures.
    """
    goal, turn = progress_of(store).last_list, partial(_publish, edges=edges, closing=closing, pool=pool)
    while take_turn(store, turn):
        yield
        # It ends even while new lists keep coming.
        if progress_of(store).counted_list > goal:
            return


def keep_up(store: Store) -> Iterator[None]:
    """Nothing is counted early unless somebody asks, so most feedback lands in the step of its list."""
    with store.traffic.read() as traffic:
        oldest = oldest_unread(Turn(store, traffic))
    if oldest is not None and abs(time.time() - oldest) > HOUR:
        yield from publish(store)
    while take_turn(store, _take_back) or take_turn(store, _merge):
        yield


def _publish(turn: Turn, edges: Collection[float], closing: float | None, pool: bool) -> bool:
    after, segments = turn.progress.counted_list, read_segments(turn.traffic)
    read, until = read_uncounted(turn, _LISTS_PER_TURN), time.time() + _SKEW_SECONDS
    if turn.progress.counted_list < turn.progress.last_list:
        # Time has come only as far as the lists that were read.
        until = min(until, max((each.at for each in read if each.row.id > after), default=0))
    hours = {floor_to(each.at, HOUR) + HOUR for each in read}
    made, waiting, coming = list[Step](), list[Uncounted](), read[::-1]
    for mark in sorted(each for each in {*hours, *edges, closing or until, until} if each <= until):
        while coming and coming[-1].at < mark:
            waiting.append(coming.pop())
        more, waiting = _divided(waiting, segments, mark if mark == closing else mark - _LONGEST_WAIT)
        made += more
    if pool and turn.progress.counted_list == turn.progress.last_list:
        spare = _spare_segments(turn, segments, made)
        more, rest = _divided([each for each in waiting if each.row.segment in spare], segments, inf)
        made += more
        waiting = sorted(
            [*rest, *(each for each in waiting if each.row.segment not in spare)], key=lambda each: each.at
        )
    settle(turn, read, (waiting + coming[::-1])[-_MOST_WAITING:], after)
    rows = [*(() if after else _of_expired_days(turn)), *(_stored(step, segments) for step in made)]
    first = (turn.traffic.scalar(select(func.max(steps.c.id))) or 0) + 1
    turn.write(insert(steps), [row | {"id": number} for number, row in enumerate(rows, first)])
    return bool(made) or turn.progress.counted_list > after


def _spare_segments(turn: Turn, segments: Segments, made: Sequence[Step]) -> Collection[int]:
    """Those whose lists may be pooled early. After one pool each first gets a step of its own, however often we ask."""
    recent = steps.c.last_at > time.time() - _LONGEST_WAIT
    last_pool = turn.traffic.scalar(select(func.max(steps.c.id)).where(recent, steps.c.mixed != ""))
    if last_pool is None:
        return segments.keys()
    since = turn.traffic.scalars(select(steps.c.segment).where(steps.c.id > last_pool))
    return {*since, *(step[-1].row.segment for step in made)}


def _divided(waiting: Step, segments: Segments, overdue_before: float) -> tuple[list[Step], Step]:
    """Into steps, and what must wait on. Lists that every filter and target treats alike get a step of their own."""
    made, rest = [], []
    for alike in _grouped(waiting, lambda each: (each.row.segment, each.targets)):
        late = [each for each in alike if not each.is_new]
        step = alike if _is_enough(alike) else late if _is_enough(late) else []
        made += [step] if step else []
        rest += [each for each in alike if not step or (each.is_new and step is late)]
    for fields in (("policy", "arm", "placement"), ("policy",)):

        def key(each: Uncounted, fields: Sequence[str] = fields) -> Hashable:
            return tuple(getattr(segments[each.row.segment], name) for name in fields)

        pools, rest = _grouped(rest, key), []
        for pool in pools:
            due = len(pool) >= _MOST_POOLED or min(each.at for each in pool) < overdue_before
            donor = next((step for step in made if key(step[0]) == key(pool[0])), None)
            if due and _is_enough(pool):
                made.append(pool)
            elif due and donor and _is_enough(pool + donor):
                taken = next((n for n in range(len(donor) // 2) if _is_enough(pool + donor[:n])), len(donor))
                if _is_enough(donor[taken:]):
                    made.append(pool + donor[:taken])
                    del donor[:taken]
                else:
                    donor[:0] = pool
            else:
                rest += pool
    return made, sorted(rest, key=lambda each: each.at)


def _grouped(some: Step, key: Callable[[Uncounted], Hashable]) -> list[Step]:
    found = defaultdict(list)
    for each in some:
        found[key(each)].append(each)
    return list(found.values())


def _is_enough(step: Step) -> bool:
    """Exposure moves only by new lists, so late feedback cannot make up their number."""
    moving = [each for each in step if each.is_new] or [each for each in step if each.has_new_feedback]
    visitors = [each.row.visitor for each in moving]
    users = len({*visitors} - {GUEST}) + visitors.count(GUEST) // _ANONYMOUS_LISTS_PER_USER
    return len(moving) >= FEWEST_LISTS and users >= FEWEST_USERS


def _stored(step: Step, segments: Segments) -> dict[str, Any]:
    new = [each for each in step if each.is_new] or step
    served = {segments[each.row.segment] for each in step}
    mixed = [name for name in FILTERS if len({getattr(segment, name) for segment in served}) > 1]
    # An arm's name may mean another experiment under another revision.
    if "arm" not in mixed and len({segment.revision for segment in served}) > 1:
        mixed.append("arm")
    judged = {(segments[each.row.segment].revision, segments[each.row.segment].narrowed, each.targets) for each in new}
    last = max(new, key=lambda each: each.at)
    return {
        "first_at": min(each.at for each in new),
        "last_at": last.at,
        "segment": last.row.segment,
        "mixed": " ".join([*mixed, TARGETS] if len(judged) > 1 else mixed),
        "payload": _packed(sums_of(step)),
    }


def _of_expired_days(turn: Turn) -> Iterator[dict[str, Any]]:
    """Lists that expired before the first step live on in daily sums, whose choices may be those of a few lists."""
    for day, segment, sums in expired_days(turn):
        if sums.lists >= FEWEST_LISTS and sums.users >= FEWEST_USERS:
            times = {"first_at": day, "last_at": min(day + DAY, turn.progress.horizon) - 1}
            yield times | {
                "segment": segment,
                "mixed": TARGETS * bool(len(sums.choices.keys)),
                "payload": _packed(sums),
            }


def _packed(sums: Sums) -> bytes:
    """All users become one, which leaves their totals and names none."""
    everybody, file = Tally(np.where(sums.visitors.keys == GUEST, GUEST, 0), sums.visitors.values), io.BytesIO()
    for tally in (sums.items, everybody.summed(), Tally.joined([], Kind.CURVES), sums.choices):
        np.save(file, tally.keys)
        np.save(file, np.asfortranarray(tally.values))
    return zlib.compress(file.getvalue(), 1)


def _unpacked(payload: bytes) -> Sums:
    """A kind may have gained columns since."""
    file = io.BytesIO(zlib.decompress(payload))
    stored = [(kind, np.load(file), np.load(file)) for kind in Kind]
    return Sums(*(Tally(keys, np.pad(rows, [(0, 0), (0, kind.width - rows.shape[1])])) for kind, keys, rows in stored))


def ending_between(start: float, end: float) -> ColumnElement[bool]:
    return (steps.c.last_at >= start) & (steps.c.last_at < end)


def list_steps(traffic: Connection, which: ColumnElement[bool]) -> Sequence[Row[Any]]:
    """The oldest first, without their sums."""
    query = select(*steps.c["id", "first_at", "last_at", "segment", "mixed"]).where(which)
    return traffic.execute(query.order_by(steps.c.last_at, steps.c.id)).all()


def sum_steps(traffic: Connection, numbers: Iterable[int]) -> Sums:
    total, left = list[Sums](), iter(numbers)
    while some := list(islice(left, _STEPS_SUMMED_AT_ONCE)):
        payloads = traffic.scalars(select(steps.c.payload).where(steps.c.id.in_(some)).order_by(steps.c.id))
        total = [Sums.total([*total, *map(_unpacked, payloads)])]
    return Sums.total(total)


def _take_back(turn: Turn) -> bool:
    """Steps that were made while the clock was far ahead follow their lists."""
    clock, at = turn.clock, steps.c
    if clock.misdated_after is None:
        return False
    misdated = list_steps(turn.traffic, at.last_at > clock.misdated_after)
    for step in misdated:
        last = min(step.last_at - clock.fell_by, clock.now)
        turn.write(update(steps).where(at.id == step.id).values(first_at=min(step.first_at, last), last_at=last))
    return bool(misdated)


def _merge(turn: Turn) -> bool:
    """Older steps are joined, so that their number follows time and not traffic. The oldest go with the daily sums."""
    now, horizon, at = time.time(), turn.progress.horizon, steps.c
    expired = at.last_at < min(horizon, turn.clock.earliest - DAYS_KEPT * DAY) - DAY
    if turn.traffic.scalar(select(at.id).where(expired).limit(1)) is not None:
        turn.write(delete(steps).where(expired))
        return True
    for span, before in ((DAY, horizon), (HOUR, now - 2 * HOUR), (300, now - 300)):
        bucket = func.floor(at.last_at / span).label("bucket")
        crowded = select(bucket, at.segment, at.mixed).where(at.last_at < floor_to(before, span))
        crowded = crowded.group_by("bucket", at.segment, at.mixed).having(func.count() > 1)
        if found := turn.traffic.execute(crowded.limit(1)).first():
            alike = {"segment": found.segment, "mixed": found.mixed}
            which = ending_between(found.bucket * span, (found.bucket + 1) * span)
            which &= (at.segment == found.segment) & (at.mixed == found.mixed)
            some = list_steps(turn.traffic, which)
            times = {"first_at": min(step.first_at for step in some), "last_at": some[-1].last_at}
            payload = _packed(sum_steps(turn.traffic, (step.id for step in some)))
            turn.write(delete(steps).where(which))
            turn.write(insert(steps).values(id=some[0].id, payload=payload, **alike, **times))
            return True
    return False
