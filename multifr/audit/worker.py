"""The audit's own process. It keeps the list log current, and answers the questions of a service's workers.

It ends when its standard input does, which is also when its parent dies.
"""

import gc
import logging
import os
import pickle
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from multiprocessing.connection import wait

import orjson

from multifr.audit.context import Context
from multifr.audit.privacy.steps import keep_up, publish
from multifr.audit.privacy.view import SteppedView
from multifr.audit.queries import Filters
from multifr.audit.replies import Reply
from multifr.audit.sealing import seal_what_is_due
from multifr.audit.seen_tiles import SeenTilesQuestion
from multifr.audit.sheets import to_csv
from multifr.audit.upkeep import catch_up, keeping_up, tidying_up
from multifr.audit.versions import summarise_served_versions
from multifr.audit.view import View
from multifr.errors import MultifrError
from multifr.logs import configure_logs
from multifr.processes import return_freed_memory
from multifr.store.store import Store

logger = logging.getLogger("multifr.audit.worker")

# Each round has a fixed cost, and a question never waits for one: it brings the log up to date itself.
_UPKEEP_EVERY_SECONDS = 4
_CHORES_EVERY_SECONDS = 10
_STEPS_EVERY_SECONDS = 60
_REPLIES_KEPT = 8
# Enough to give way to serving, and not so much that it starves while it holds SQLite's writer.
_NICENESS = 5


@dataclass(frozen=True)
class Question:
    report: Callable[[View], Reply]
    filters: Filters
    version: str | None
    exact: bool
    # A seller wants all their sales, and has no use for placements and arms unless they filter by one.
    for_seller: bool = False

    def fill(self, context: Context) -> bytes:
        """From the log as it is."""
        pool = self.for_seller and not self.filters.of_segments
        for _ in () if self.exact else publish(context.engine, self.filters.bounds(time.time()), pool=pool):
            pass
        source = View if self.exact else SteppedView
        reply = context.engine.read(lambda log: self.report(source(context, log, self.filters, self.version)))
        return to_csv(reply.plain()) if self.filters.format == "csv" else orjson.dumps(reply.plain())


class _Answers:
    """Remembers recent replies while nothing is served or written, so that an open dashboard costs nothing then."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._state: object = None
        self._replies: dict[object, bytes] = {}

    def to(self, question: Question | SeenTilesQuestion) -> bytes | Exception:
        try:
            return self._recalled(question)
        except MultifrError as error:
            return error
        except Exception:
            return RuntimeError(f"The audit failed in its own process:\n{traceback.format_exc()}")

    def _recalled(self, question: Question | SeenTilesQuestion) -> bytes:
        context = self._context
        catch_up(context)
        if isinstance(question, SeenTilesQuestion):
            return question.fill(context)
        # Time alone closes a window and finishes a period.
        with context.engine.reader() as log:
            state = log.progress.turn, context.refresh(), time.time() // 60
        if state != self._state or len(self._replies) >= _REPLIES_KEPT:
            self._state, self._replies = state, {}
        key = pickle.dumps(question), question.filters.bounds(time.time())
        if key not in self._replies:
            self._replies[key] = question.fill(context)
        return self._replies[key]


def _ready(listener: socket.socket, seconds: float) -> bool:
    # Not `select`: the listener keeps the number that it had in a busy worker, which may be past 1,023.
    ready = wait([listener.fileno(), sys.stdin.fileno()], seconds)
    if sys.stdin.fileno() in ready:
        os._exit(0)
    return bool(ready)


@lru_cache(1)
def _chores(context: Context, _round: float) -> None:
    """Once in each round."""
    summarise_served_versions(context.store)
    seal_what_is_due(context)


@lru_cache(1)
def _stepping(context: Context, _round: float) -> Iterator[None]:
    """Once in each round. After a question it goes on where it was."""
    return keep_up(context.engine)


def _keep_up(context: Context, listener: socket.socket) -> str | None:
    """Until a question waits. Returns what went wrong, if anything."""
    try:
        for _ in chain(
            keeping_up(context), _stepping(context, time.time() // _STEPS_EVERY_SECONDS), tidying_up(context)
        ):
            if _ready(listener, 0):
                break
        else:
            _chores(context, time.time() // _CHORES_EVERY_SECONDS)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def spare_the_collector() -> None:
    """Rows come by the thousand and hold no cycles, so looking for some is wasted time."""
    gc.freeze()
    gc.set_threshold(100_000)


def serve(listener: socket.socket) -> None:
    configure_logs()
    os.nice(_NICENESS)
    spare_the_collector()
    context = Context(Store.open(pickle.load(sys.stdin.buffer), migrated=True))
    answers, fault, due = _Answers(context), None, 0.0
    while True:
        if _ready(listener, max(due - time.monotonic(), 0)):
            # The worker that asks may die meanwhile.
            gone = EOFError, OSError, pickle.UnpicklingError
            with suppress(*gone), listener.accept()[0] as line, line.makefile("rb") as question:
                line.sendall(pickle.dumps(answers.to(pickle.load(question))))
            return_freed_memory()
        if time.monotonic() < due:
            continue
        known, fault = fault, _keep_up(context, listener)
        # One that a question has cut short goes on right after it.
        due = 0 if _ready(listener, 0) else time.monotonic() + _UPKEEP_EVERY_SECONDS
        if fault and not known:
            logger.warning("The audit's upkeep is waiting. %s", fault)


if __name__ == "__main__":
    with suppress(EOFError):
        serve(socket.socket(fileno=int(sys.argv[1])))
