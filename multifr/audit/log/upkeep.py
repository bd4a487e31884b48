"""Bringing the rollups up to date. Any number of processes may do so at once."""

import time
from collections.abc import Iterator
from functools import partial

from sqlalchemy import exists, select

from multifr.audit.log.amending import Amendments
from multifr.audit.log.attribution import attribute
from multifr.audit.log.context import Context
from multifr.audit.log.dating import take_back_horizon, take_back_lists
from multifr.audit.log.following import Follower
from multifr.audit.log.intake import take_in
from multifr.audit.log.removal import expire, follow_erasures
from multifr.audit.log.turn import Progress, read_progress, take_turn
from multifr.store.audit.list_tables import inbox
from multifr.store.store import Store
from multifr.store.timekeeping import watch_clock

# Few enough that a turn holds SQLite's writer for some tens of milliseconds.
ROWS_PER_TURN = 2_000


def has_lists(store: Store) -> bool:
    """Whether any list was ever logged. Until then there is nothing to keep up."""
    with store.traffic.read() as traffic:
        return bool(read_progress(traffic).last_list or traffic.scalar(select(exists().select_from(inbox))))


def catch_up(context: Context, most_rows: int = ROWS_PER_TURN) -> None:
    """Returns when the rollups hold every list and interaction that was stored before the call."""
    for _ in catching_up(context, most_rows, context.refresh()):
        pass


def catching_up(context: Context, most_rows: int, position: int) -> Iterator[None]:
    """One turn at a time, up to that position in the change log. It ends even while new lists keep coming."""
    store, started = context.store, time.time()
    watch_clock(store)
    for step in (
        take_back_horizon,
        follow_erasures,
        partial(take_in, most_lists=most_rows, written_by=started),
        take_back_lists,
        Amendments(context, position).step,
        Follower(most_rows, position).step,
    ):
        while take_turn(store, step):
            yield
    goal = now = progress_of(store)
    while now.matched_list < goal.last_list or now.matched_feedback < goal.last_feedback:
        take_turn(store, partial(attribute, context=context, most_rows=most_rows))
        now = progress_of(store)
        yield


def expiring(store: Store) -> Iterator[None]:
    while take_turn(store, expire):
        yield


def progress_of(store: Store) -> Progress:
    with store.traffic.read() as traffic:
        return read_progress(traffic)
