"""Steps: the stored sums of at least 50 lists and 10 users, from which every reply below `admin` is added up.

A step names nobody, and is never split or corrected. So any two such replies differ by whole steps, whenever and
however they are asked. Feedback that comes after its list was counted goes into a later step.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from math import inf
from operator import attrgetter

from multifr.data.arrays import GUEST
from multifr.store.audit import steps as stored
from multifr.store.audit.steps import StepEntry, Uncounted
from multifr.store.clock import DAY, HOUR, floor_to
from multifr.store.log.files import LogEngine
from multifr.store.log.served import Segment
from multifr.store.log.sums import Sums
from multifr.store.log.turn import Turn, take_turn

FEWEST_LISTS, FEWEST_USERS = 50, 10
# What a step's lists may differ in. One that is mixed in a field is left out wherever that field is asked for.
FILTERS, TARGETS = ("version", "arm", "placement", "newcomer"), "targets"

# Lists without any id may all be one person's, so it takes this many of them to stand for a user.
_ANONYMOUS_LISTS_PER_USER = 100
# Lists that are too few for a step of their own are pooled once they have waited so long, or are so many.
_LONGEST_WAIT, _MOST_POOLED = DAY, 1_000
# More can wait only where fewer than ten users get all the lists, as in a load test.
_MOST_WAITING = 10_000
_LISTS_PER_TURN = 100_000
# Another replica's clock may be this far ahead.
_SKEW_SECONDS = 5

_STRATUM = attrgetter("revision", "narrowed", "newcomer")

Step = list[Uncounted]
Segments = Mapping[int, Segment]


def publish(
    engine: LogEngine, edges: Collection[float] = (), closing: float | None = None, pool: bool = False
) -> Iterator[None]:
    """Makes steps of what waits, a turn at a time. They end at `edges` if they can, and at `closing` if any may.

    With `pool`, whole totals matter more than each placement's and arm's own figures.
    """
    goal = engine.read(lambda log: log.progress.last_list)
    while take_turn(engine, partial(_publish, edges=edges, closing=closing, pool=pool)):
        yield
        # It ends even while new lists keep coming.
        if engine.read(lambda log: log.progress.counted_list) > goal:
            return


def keep_up(engine: LogEngine) -> Iterator[None]:
    """Nothing is counted early unless somebody asks, so most feedback lands in the step of its list."""
    if (oldest := engine.read(stored.oldest_unread)) is not None and abs(time.time() - oldest) > HOUR:
        yield from publish(engine)
    while take_turn(engine, stored.tidy_steps):
        yield


def _publish(turn: Turn, edges: Collection[float], closing: float | None, pool: bool) -> bool:
    after, segments = turn.progress.counted_list, turn.segments
    read, until = stored.read_uncounted(turn, _LISTS_PER_TURN), time.time() + _SKEW_SECONDS
    if turn.progress.counted_list < turn.progress.last_list:
        # Time has come only as far as the lists that were read.
        until = min(until, max((each.at for each in read if each.id > after), default=0))
    hours = {floor_to(each.at, HOUR) + HOUR for each in read}
    made, waiting, coming = list[Step](), list[Uncounted](), read[::-1]
    for mark in sorted(each for each in {*hours, *edges, closing or until, until} if each <= until):
        while coming and coming[-1].at < mark:
            waiting.append(coming.pop())
        more, waiting = _divided(waiting, segments, mark if mark == closing else mark - _LONGEST_WAIT)
        made += more
    if pool and turn.progress.counted_list == turn.progress.last_list:
        spare = _spare_segments(turn, segments, made)
        more, rest = _divided([each for each in waiting if each.segment in spare], segments, inf)
        made += more
        waiting = sorted([*rest, *(each for each in waiting if each.segment not in spare)], key=lambda each: each.at)
    stored.leave_waiting(turn, read, (waiting + coming[::-1])[-_MOST_WAITING:], after)
    entries = zip([_entry(step, segments) for step in made], stored.sums_of(turn, made), strict=True)
    stored.add_steps(turn, [*(() if after else _of_expired_days(turn)), *entries])
    return bool(made) or turn.progress.counted_list > after


def _spare_segments(turn: Turn, segments: Segments, made: Sequence[Step]) -> Collection[int]:
    """Those whose lists may be pooled early. After one pool each first gets a step of its own, however often we ask."""
    recent = stored.steps_ending(turn.traffic, time.time() - _LONGEST_WAIT)
    if (last_pool := max((step.id for step in recent if step.mixed), default=None)) is None:
        return segments.keys()
    since = (step.segment for step in recent if step.id > last_pool)
    return {*since, *(step[-1].segment for step in made)}


def _divided(waiting: Step, segments: Segments, overdue_before: float) -> tuple[list[Step], Step]:
    """Into steps, and what must wait on. Lists that every filter and target treats alike get a step of their own."""
    made, rest = [], []
    for alike in _grouped(waiting, lambda each: (each.segment, each.targets)):
        late = [each for each in alike if not each.is_new]
        step = alike if _is_enough(alike) else late if _is_enough(late) else []
        made += [step] if step else []
        rest += [each for each in alike if not step or (each.is_new and step is late)]
    for fields in (("policy", "arm", "placement", "newcomer"), ("policy",)):

        def key(each: Uncounted, fields: Sequence[str] = fields) -> Hashable:
            return tuple(getattr(segments[each.segment], name) for name in fields)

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
    visitors = [each.visitor for each in moving]
    users = len({*visitors} - {GUEST}) + visitors.count(GUEST) // _ANONYMOUS_LISTS_PER_USER
    return len(moving) >= FEWEST_LISTS and users >= FEWEST_USERS


def _entry(step: Step, segments: Segments) -> StepEntry:
    new = [each for each in step if each.is_new] or step
    served = {segments[each.segment] for each in step}
    mixed = [name for name in FILTERS if len({getattr(segment, name) for segment in served}) > 1]
    # An arm's name may mean another experiment under another revision.
    if "arm" not in mixed and len({segment.revision for segment in served}) > 1:
        mixed.append("arm")
    # A late impression moves exposure too.
    moving = [*new, *(each for each in step if segments[each.segment].measure == "seen")]
    judged = {(*_STRATUM(segments[each.segment]), each.targets) for each in moving}
    last = max(new, key=lambda each: each.at)
    mixed += [TARGETS] * (len(judged) > 1)
    return StepEntry(0, min(each.at for each in new), last.at, last.segment, " ".join(mixed))


def _of_expired_days(turn: Turn) -> Iterator[tuple[StepEntry, Sums]]:
    """Lists that expired before the first step live on in daily sums, whose choices may be those of a few lists."""
    for day, segment, sums in stored.expired_days(turn):
        if sums.lists >= FEWEST_LISTS and sums.users >= FEWEST_USERS:
            last_at, mixed = min(day + DAY, turn.progress.horizon) - 1, TARGETS * bool(len(sums.choices.keys))
            yield StepEntry(0, day, last_at, segment, mixed), sums
