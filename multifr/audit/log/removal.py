"""What leaves the log: erased users at once, and everything else when it has grown old."""

import math
import time
from collections.abc import Sequence
from itertools import islice

import numpy as np
from sqlalchemy import delete, exists, func, select

from multifr.audit.log import rollups
from multifr.audit.log.rollups import DAY, DAYS_KEPT, HOUR, SPANS
from multifr.audit.log.rows import ListRow, lists_with
from multifr.audit.log.tallies import Kind
from multifr.audit.log.turn import Turn, insist, read_progress
from multifr.data.arrays import GUEST
from multifr.store.audit import list_tables as tables
from multifr.store.audit.list_tables import erased, feedback, inbox, lists, newcomers, writers
from multifr.store.database import in_chunks, read_integers, upsert
from multifr.store.entities.history import forget_history
from multifr.store.schema import tombstones
from multifr.store.store import Store
from multifr.store.users.erasure import empty_write_ahead_log, erased_keys, last_erasure

_ERASURES_PER_TURN = 100
_EXPIRED_PER_TURN = 5_000
# A serving process writes its lists out four times a second.
_ON_THEIR_WAY_SECONDS = 1
_ANY_ERASED = select(exists().select_from(erased))


def erase(store: Store, user_key: int, user_id: str) -> None:
    """Removes the user's lists, feedback and sums now. Lists that are still on their way are dropped on arrival."""
    visitors = {store.pseudonyms.of(user_id): time.time()} | ({} if user_key == GUEST else {user_key: math.inf})
    insist(store, lambda turn: _forget(turn, visitors))
    empty_write_ahead_log(store.traffic, patience=1)


def finish_erasures(store: Store, made_by: float) -> bool:
    """Whether SQLite's logs are rid of what was erased. A long read can delay that, and so can lists on their way."""
    if not store.traffic.is_sqlite:
        return True
    written_by = made_by + _ON_THEIR_WAY_SECONDS
    with store.traffic.read() as traffic:
        on_their_way = made_by <= time.time() < written_by
        waiting = on_their_way or traffic.scalar(select(exists().where(inbox.c.written_at <= written_by)))
        progress = read_progress(traffic)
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
    done = _erased_until(turn, [stone.pseudonym for stone in stones])
    for stone in stones:
        if stone.erased_at > done.get(stone.pseudonym, turn.progress.horizon):
            visitors[stone.pseudonym] = stone.erased_at
    if len(visitors) <= _ERASURES_PER_TURN:
        turn.progress.erasure_position = stones[-1].batch
    _forget(turn, dict(islice(visitors.items(), _ERASURES_PER_TURN)))
    return True


def without_erased(turn: Turn, rows: list[ListRow]) -> list[ListRow]:
    """Lists that were still in some process's buffer when their user was erased."""
    until = _erased_until(turn, list({row.visitor for row in rows})) if turn.traffic.scalar(_ANY_ERASED) else {}
    return [row for row in rows if row.served_at > until.get(row.visitor, 0)]


def _erased_until(turn: Turn, visitors: Sequence[int]) -> dict[int, float]:
    return {
        row.visitor: row.erased_at
        for chunk in in_chunks(visitors)
        for row in turn.traffic.execute(select(erased).where(erased.c.visitor.in_(chunk)))
    }


def _forget(turn: Turn, until: dict[int, float]) -> None:
    # Sums that cancel out still name who the user was before, and only the user's lists say where those lie.
    keys = [visitor for visitor in until if visitor >= 0]
    formerly = turn.traffic.scalars(select(newcomers.c.stranger).where(newcomers.c.user_key.in_(keys)))
    until = {visitor: math.inf if visitor >= 0 else time.time() for visitor in formerly} | until
    note = upsert(turn.traffic, erased)
    note = note.on_conflict_do_update(index_elements=["visitor"], set_={"erased_at": note.excluded.erased_at})
    turn.write(note, [{"visitor": visitor, "erased_at": moment} for visitor, moment in until.items()])
    rows = lists_with(turn.traffic, "visitor", list(until))
    earlier = {row.visitor for row in rows if row.served_at <= until[row.visitor]}
    # An id whose lists all came after its erasure is somebody new's.
    visitors = list(until.keys() - ({row.visitor for row in rows} - earlier))
    if not visitors:
        return
    rollups.forget(turn, [row for row in rows if row.visitor in earlier], visitors)
    turn.write(delete(lists).where(lists.c.visitor.in_(visitors)))
    turn.write(delete(feedback).where(feedback.c.visitor.in_(visitors)))
    turn.write(delete(newcomers).where(newcomers.c.stranger.in_(visitors)))


def _due_horizon(store: Store, now: float) -> float:
    """It moves by the hour, or in tenths of a retention that is shorter than ten."""
    retention = store.settings.list_retention_days * DAY
    stride = min(HOUR, retention / 10)
    return (now - retention) // stride * stride


def expire(turn: Turn) -> bool:
    """Lists, feedback and the finer sums go after the retention. Daily sums stay for `DAYS_KEPT` at least."""
    now = turn.clock.earliest
    due = _due_horizon(turn.store, now)
    if turn.progress.first_served_at is None:
        return False
    if due > turn.progress.horizon:
        # The old horizon, since this turn may yet lose to another.
        forget_history(turn.store.records, min(turn.progress.horizon, now - DAYS_KEPT * DAY) - DAY)
        turn.progress.horizon = due
        cells = tables.rollups.c
        for span in SPANS:
            before = min(due, now - DAYS_KEPT * DAY) - DAY if span == DAY else due
            old = cells.kind.in_(list(map(int, Kind))), cells.span == span, cells.start < math.ceil(before)
            turn.write(delete(tables.rollups).where(*old))
        turn.write(delete(erased).where(erased.c.erased_at < due))
        turn.write(delete(newcomers).where(newcomers.c.noted_at < due))
        turn.write(delete(tables.placements).where(tables.placements.c.used_at < due))
        turn.write(delete(writers).where(writers.c.written_at < min(due, now - 7 * DAY)))
        return True
    found = False
    for table, moment in ((lists, lists.c.served_at), (feedback, feedback.c.occurred_at)):
        oldest = turn.traffic.scalar(select(func.min(moment)))
        if oldest is not None and oldest < turn.progress.horizon:
            expired = select(table.c.id).where(moment < turn.progress.horizon).limit(_EXPIRED_PER_TURN)
            turn.write(delete(table).where(table.c.id.in_(expired)))
            found = True
    return found
