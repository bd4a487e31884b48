"""An import's events on their way into the scorers. That takes seconds a million, so users who ask go first."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from multifr.data.events import Events
from multifr.errors import Unavailable
from multifr.scoring.scorer import Scorer
from multifr.store.database import Database
from multifr.store.events import read_imported
from multifr.store.updates import Span

_EVENTS_PER_STEP = 200_000
# A list is served without the import sooner than late.
_PATIENCE_SECONDS = 0.25
_READS_AT_ONCE = 4


class UnreadImport:
    """Each event is observed once: early with the rest of its user's, or else in its turn."""

    def __init__(self, database: Database, span: Span, scorers: Sequence[Scorer]) -> None:
        self._database, self._span, self._scorers = database, span, scorers
        self._early: set[int] = set()
        self._waiting: Events | None = None
        self._reads: set[asyncio.Task[None]] = set()

    async def observe(self) -> None:
        waiting = self._waiting = await asyncio.to_thread(self._read)
        while len(waiting):
            # The newest come last and together, as they are the ones that move trends.
            size = (len(waiting) - 1) % _EVENTS_PER_STEP + 1
            step, waiting = waiting[:size], waiting[size:]
            step, self._waiting = step[~np.isin(step.users, list(self._early))], waiting
            for scorer in self._scorers if len(step) else ():
                if len(waiting):
                    scorer.histories.add(step)
                else:
                    for _ in scorer.observing(step):
                        await asyncio.sleep(0)
            await asyncio.sleep(0)

    async def observe_early(self, users: Sequence[int]) -> None:
        if not self._early.issuperset(users) and len(self._reads) < _READS_AT_ONCE:
            read = asyncio.create_task(self._observe_early(users))
            self._reads.add(read)
            read.add_done_callback(self._reads.discard)
            await asyncio.wait([read], timeout=_PATIENCE_SECONDS)

    async def _observe_early(self, users: Sequence[int]) -> None:
        with suppress(Unavailable):
            events = await asyncio.to_thread(self._read, users) if self._waiting is None else self._waiting
            # The whole may have been read meanwhile, and observed in part.
            events = events if self._waiting is None else self._waiting
            events = events[np.flatnonzero(np.isin(events.users, list(set(users) - self._early)))]
            self._early.update(users)
            for scorer in self._scorers:
                scorer.observe(events)

    def _read(self, users: Sequence[int] | None = None) -> Events:
        span = self._span
        with self._database.read() as connection:
            if users is None:
                return span.events(connection, imported=True).in_time_order()
            return read_imported(connection, span.after, span.upto, users).in_time_order()
