"""What leaves the log: erased users at once, and everything else when it has grown old."""

import math
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, func, select

from multifr.audit.figures.tallies import Kind
from multifr.audit.log import rollups
from multifr.audit.log.rollups import DAY, DAYS_KEPT, HOUR, SPANS
from multifr.audit.log.rows import lists_with
from multifr.audit.log.served import stranger_number
from multifr.audit.log.turn import Turn, insist
from multifr.data.arrays import GUEST
from multifr.store import list_tables as tables
from multifr.store.changelog import head
from multifr.store.erasure import id_hash
from multifr.store.history import forget_history
from multifr.store.list_tables import feedback, lists, newcomers, writers
from multifr.store.schema import erasures
from multifr.store.store import Store

_ERASURES_PER_TURN = 100
_EXPIRED_PER_TURN = 5_000


def erase(store: Store, user_key: int, user_id: str) -> None:
    """Removes the user's lists, feedback and sums now. Lists that are still on their way meet the tombstone."""
    visitors = [stranger_number(id_hash(user_id)), user_key]
    insist(store, lambda turn: _forget(turn, [visitor for visitor in visitors if visitor != GUEST]))


def erasures_between(records: Connection, after: int, upto: int, since: float = 0) -> Sequence[Row[Any]]:
    """Oldest first. An erasure's batch is its position."""
    which = erasures.c.batch > after, erasures.c.batch <= upto, erasures.c.erased_at >= since
    return records.execute(select(erasures).where(*which).order_by(erasures.c.batch)).all()


def follow_erasures(turn: Turn) -> bool:
    with turn.store.records.read() as records:
        tombstones = erasures_between(records, turn.progress.erasure_position, head(records))[:_ERASURES_PER_TURN]
    if not tombstones:
        return False
    _forget(turn, [visitor for row in tombstones for visitor in (row.user_key, stranger_number(row.id_hash))])
    turn.progress.erasure_position = tombstones[-1].batch
    return True


def _forget(turn: Turn, visitors: list[int]) -> None:
    rollups.forget(turn, lists_with(turn.traffic, "visitor", visitors), visitors)
    turn.write(delete(lists).where(lists.c.visitor.in_(visitors)))
    turn.write(delete(feedback).where(feedback.c.visitor.in_(visitors)))
    turn.write(delete(newcomers).where(newcomers.c.stranger.in_(visitors)))


def due_horizon(store: Store) -> float:
    """It moves by the hour, or in tenths of a retention that is shorter than ten."""
    retention = store.settings.list_retention_days * DAY
    stride = min(HOUR, retention / 10)
    return (time.time() - retention) // stride * stride


def expire(turn: Turn) -> bool:
    """Lists, feedback and the finer sums go after the retention. Daily sums stay for `DAYS_KEPT` at least."""
    due = due_horizon(turn.store)
    if turn.progress.first_served_at is None:
        return False
    if due > turn.progress.horizon:
        # The old horizon, since this turn may yet lose to another.
        forget_history(turn.store.records, min(turn.progress.horizon, time.time() - DAYS_KEPT * DAY) - DAY)
        turn.progress.horizon = due
        cells = tables.rollups.c
        for span in SPANS:
            before = min(due, time.time() - DAYS_KEPT * DAY) - DAY if span == DAY else due
            old = cells.kind.in_(list(map(int, Kind))), cells.span == span, cells.start < math.ceil(before)
            turn.write(delete(tables.rollups).where(*old))
        turn.write(delete(newcomers).where(newcomers.c.noted_at < due))
        turn.write(delete(tables.placements).where(tables.placements.c.used_at < due))
        turn.write(delete(writers).where(writers.c.written_at < min(due, time.time() - 7 * DAY)))
        return True
    found = False
    for table, moment in ((lists, lists.c.served_at), (feedback, feedback.c.occurred_at)):
        oldest = turn.traffic.scalar(select(func.min(moment)))
        if oldest is not None and oldest < turn.progress.horizon:
            expired = select(table.c.id).where(moment < turn.progress.horizon).limit(_EXPIRED_PER_TURN)
            turn.write(delete(table).where(table.c.id.in_(expired)))
            found = True
    return found
