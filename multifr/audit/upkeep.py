"""Bringing the list log up to date, and keeping each experiment's result as it stood at the end.

Any number of processes may do so at once. The generators yield after each turn.
"""

import time
from collections.abc import Iterator
from functools import partial
from typing import get_args

from multifr.audit.arms import result_of
from multifr.audit.context import Context
from multifr.audit.queries import Filters
from multifr.audit.relevance import could_list
from multifr.audit.view import View, moment
from multifr.store.changelog import position_at
from multifr.store.log.files import LogReader
from multifr.store.log.following import EventFollower
from multifr.store.log.intake import take_in
from multifr.store.log.removal import ON_THEIR_WAY_SECONDS, expire, follow_erasures, take_back_horizon
from multifr.store.log.settling import settle
from multifr.store.log.tidying import tidy
from multifr.store.log.turn import take_turn
from multifr.store.serving.experiments import Experiment, awaiting_results, keep_result
from multifr.store.timekeeping import watch_clock

# Few enough that a turn holds SQLite's writer for some tens of milliseconds. Lists come packed, ten times as many.
ROWS_PER_TURN = 2_000

_POLICIES = get_args(Filters.model_fields["policy"].annotation)


def catch_up(context: Context, most_rows: int = ROWS_PER_TURN) -> None:
    """Returns when the log holds every list and interaction that was stored before the call."""
    for _ in keeping_up(context, most_rows):
        pass


def keeping_up(context: Context, most_rows: int = ROWS_PER_TURN) -> Iterator[None]:
    """It halts at each experiment's end, so that nothing later gets into its result."""
    store, position = context.store, context.refresh()
    with store.records.read() as records:
        ended = [(each, each.ended_at or 0) for each in awaiting_results(records)]
        ends = [position_at(records, ended_at) for _, ended_at in ended]
    for (experiment, ended_at), end in zip(ended, ends, strict=True):
        time.sleep(ON_THEIR_WAY_SECONDS - min(abs(time.time() - ended_at), ON_THEIR_WAY_SECONDS))
        yield from _catching_up(context, most_rows, end)
        keep_result(store.records, experiment.id, context.engine.read(partial(_results, context, experiment)))
        yield
    yield from _catching_up(context, most_rows, position)


def _results(context: Context, experiment: Experiment, log: LogReader) -> dict[str, object]:
    whole = {"start": moment(experiment.started_at), "end": moment(experiment.ended_at or 0)}
    asked = {policy: Filters.model_validate({"policy": policy}).model_copy(update=whole) for policy in _POLICIES}
    found = {policy: result_of(View(context, log, filters, None), experiment) for policy, filters in asked.items()}
    return {policy: result.model_dump(mode="json", by_alias=False) for policy, result in found.items()}


def _catching_up(context: Context, most_rows: int, position: int) -> Iterator[None]:
    """Up to that position in the change log. It ends even while new lists keep coming."""
    engine, started = context.engine, time.time()
    watch_clock(context.store)
    while take_turn(engine, take_back_horizon) or take_turn(engine, follow_erasures):
        yield
    while take_turn(engine, partial(take_in, most_lists=10 * most_rows, written_by=started)):
        # Files must not pile up, however often the audit is asked.
        tidy(engine)
        yield
    while tidy(engine, only_dates=True):
        yield
    following = EventFollower(most_rows, position).step
    while take_turn(engine, following):
        yield
    with engine.reader() as log:
        last_turn = log.progress.turn
    settling = partial(settle, could_list=partial(could_list, context), most_visitors=most_rows, noted_by=last_turn)
    while take_turn(engine, settling):
        tidy(engine)
        yield


def tidying_up(context: Context) -> Iterator[None]:
    """What no figure waits for."""
    while take_turn(context.engine, expire) or tidy(context.engine):
        yield
