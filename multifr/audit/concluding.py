"""Keeping each experiment's result as it stood at the end."""

import time
from collections.abc import Iterator
from typing import get_args

from multifr.audit.arms import result_of
from multifr.audit.log.context import Context
from multifr.audit.log.upkeep import ROWS_PER_TURN, catching_up
from multifr.audit.queries import Filters
from multifr.audit.view import View, moment
from multifr.store.changelog import position_at
from multifr.store.serving.experiments import awaiting_results, keep_result

# A serving process writes its lists out four times a second.
_ON_THEIR_WAY_SECONDS = 1
_POLICIES = get_args(Filters.model_fields["policy"].annotation)


def keeping_up(context: Context, most_rows: int = ROWS_PER_TURN) -> Iterator[None]:
    """Brings the log up to date, one turn at a time. It halts at each experiment's end, so nothing later gets in."""
    store, position = context.store, context.refresh()
    with store.records.read() as records:
        ended = [(each, each.ended_at or 0) for each in awaiting_results(records)]
        ends = [position_at(records, ended_at) for _, ended_at in ended]
    for (experiment, ended_at), end in zip(ended, ends, strict=True):
        time.sleep(_ON_THEIR_WAY_SECONDS - min(abs(time.time() - ended_at), _ON_THEIR_WAY_SECONDS))
        yield from catching_up(context, most_rows, end)
        results = {}
        for policy in _POLICIES:
            whole = {"start": moment(experiment.started_at), "end": moment(ended_at), "policy": policy}
            with store.traffic.read() as traffic:
                view = View(context, traffic, Filters.model_validate({}).model_copy(update=whole), None)
                results[policy] = result_of(view, experiment).model_dump(mode="json", by_alias=False)
        keep_result(store.records, experiment.id, results)
        yield
    yield from catching_up(context, most_rows, position)
