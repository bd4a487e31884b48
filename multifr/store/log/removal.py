"""What leaves the log: erased users at once, and everything else when it has grown old.

It leaves every query here, and then the files in `tidying`.
"""

import math
import time
from collections.abc import Sequence
from itertools import islice

import numpy as np
from sqlalchemy import delete, exists, select

from multifr.data.arrays import GUEST
from multifr.store.clock import DAY, HOUR
from multifr.store.database import one_of, read_integers
from multifr.store.entities.history import forget_history
from multifr.store.log import tables
from multifr.store.log.files import LogEngine, read_progress
from multifr.store.log.tables import erased, feedback, inbox, newcomers, uncounted, unsettled
from multifr.store.log.turn import Turn, insist
from multifr.store.schema import tombstones
from multifr.store.store import Store
from multifr.store.users.erasure import empty_write_ahead_log, erased_keys, last_erasure

# Of daily sums.
DAYS_KEPT = 400

_ERASURES_PER_TURN = 1_000
_EXPIRED_PER_TURN = 5_000
# A serving process writes its lists out four times a second.
ON_THEIR_WAY_SECONDS = 1


def erase(store: Store, user_key: int, user_id: str) -> None:
    """No query finds the user's lists, feedback or sums after this. Lists on their way are dropped on arrival."""
    visitors = {store.pseudonyms.of(user_id): time.time()} | ({} if user_key == GUEST else {user_key: math.inf})
    insist(LogEngine(store), lambda turn: _forget(turn, visitors))
    empty_write_ahead_log(store.traffic, patience=1)


def finish_erasures(store: Store, made_by: float) -> bool:
    """Whether SQLite's logs are rid of what was erased. A long read can delay that, and so can lists on their way."""
    if not store.traffic.is_sqlite:
        return True
    written_by = made_by + ON_THEIR_WAY_SECONDS
    with store.traffic.read() as traffic:
        held = exists().where(inbox.c.written_at <= written_by) | exists().where(erased.c.pending)
        waiting, progress = made_by <= time.time() < written_by or traffic.scalar(select(held)), read_progress(traffic)
    with store.records.read() as records:
        waiting = waiting or (progress.last_list and progress.erasure_position < last_erasure(records))
    return all([empty_write_ahead_log(store.records), empty_write_ahead_log(store.traffic), not waiting])


def follow_erasures(turn: Turn) -> bool:
    """Reaches the guests who had joined a user, and makes up for an `erase` that never ran, as after a crash."""
    position = turn.progress.erasure_position
    with turn.store.records.read() as records:
        since = select(tombstones).where(tombstones.c.batch > position).order_by(tombstones.c.batch)
        stones, keys = records.execute(since).all(), erased_keys(records, after=position)
    if not stones:
        return False
    noted = read_integers(turn.traffic, select(erased.c.visitor).where(erased.c.visitor >= 0))[0]
    visitors = dict.fromkeys(np.setdiff1d(keys, noted).tolist(), math.inf)
    done = erased_until(turn, [stone.pseudonym for stone in stones])
    for stone in stones:
        if stone.erased_at > done.get(stone.pseudonym, turn.progress.horizon):
            visitors[stone.pseudonym] = stone.erased_at
    if len(visitors) <= _ERASURES_PER_TURN:
        turn.progress.erasure_position = stones[-1].batch
    _forget(turn, dict(islice(visitors.items(), _ERASURES_PER_TURN)))
    return True


def erased_until(turn: Turn, visitors: Sequence[int]) -> dict[int, float]:
    theirs = select(*erased.c["visitor", "erased_at"]).where(one_of(turn.traffic, erased.c.visitor, visitors))
    return dict(turn.traffic.execute(theirs).all())


def _forget(turn: Turn, until: dict[int, float]) -> None:
    # Outdated rows still name who the user was before.
    keys = [visitor for visitor in until if visitor >= 0]
    formerly = turn.traffic.scalars(select(newcomers.c.stranger).where(newcomers.c.user_key.in_(keys)))
    until = {visitor: math.inf if visitor >= 0 else time.time() for visitor in formerly} | until
    rows = [{"visitor": visitor, "erased_at": moment} for visitor, moment in until.items()]
    turn.put(erased, rows, pending=turn.progress.last_list > 0)
    for column in (feedback.c.visitor, unsettled.c.visitor, uncounted.c.visitor, newcomers.c.stranger):
        turn.execute(delete(column.table).where(one_of(turn.traffic, column, list(until))))


def expire(turn: Turn) -> bool:
    """Moves the horizon by the hour, or in tenths of a retention that is shorter than ten."""
    now, retention = turn.clock.earliest, turn.store.settings.list_retention_days * DAY
    stride = min(HOUR, retention / 10)
    due = (now - retention) // stride * stride
    if turn.progress.first_served_at is None:
        return False
    if due > turn.progress.horizon:
        # The old horizon, since this turn may yet lose to another.
        forget_history(turn.store.records, min(turn.progress.horizon, now - DAYS_KEPT * DAY) - DAY)
        turn.progress.horizon = due
        turn.execute(delete(erased).where(erased.c.erased_at < due, ~erased.c.pending))
        for column, before in (
            (newcomers.c.noted_at, due),
            (uncounted.c.since, due),
            (tables.placements.c.used_at, due),
            (tables.early_impressions.c.received_at, now - DAY),
            (tables.writers.c.written_at, min(due, now - 7 * DAY)),
        ):
            turn.execute(delete(column.table).where(column < before))
        return True
    expired = select(feedback.c.id).where(feedback.c.occurred_at < turn.progress.horizon).limit(_EXPIRED_PER_TURN)
    turn.execute(delete(feedback).where(feedback.c.id.in_(expired)))
    return turn.traffic.scalar(expired.limit(1)) is not None


def take_back_horizon(turn: Turn) -> bool:
    """One that a wrong clock left in the future would expire every new list, and a first list there all feedback."""
    progress, clock = turn.progress, turn.clock
    if progress.horizon > clock.latest:
        progress.horizon = clock.latest - 60
    elif (first := progress.first_served_at) and first > (clock.misdated_after or math.inf):
        progress.first_served_at = min(first - clock.fell_by, clock.now)
    else:
        return False
    return True
