"""Group commit: the small batches of events that come during one commit share the next."""

import asyncio
from collections.abc import Sequence

from fastapi.concurrency import run_in_threadpool

from multifr.service.live.follower import Live
from multifr.store.database import Database
from multifr.store.events.interactions import add_batches
from multifr.store.rows import Interaction

# A larger batch gains little, and would keep the others waiting.
MOST_SHARING_ROWS = 20


class EventWriter:
    """Each batch stays a change of its own, and fails alone. Admission limits how many can wait."""

    def __init__(self, database: Database, live: Live) -> None:
        self._database, self._live = database, live
        self._waiting: list[Sequence[Interaction]] = []
        self._next_commit: asyncio.Task[list[Exception | None]] | None = None
        self._turn = asyncio.Lock()

    async def add(self, rows: Sequence[Interaction]) -> None:
        """Returns once they are on disk, and count in this process's lists."""
        place = len(self._waiting)
        self._waiting.append(rows)
        self._next_commit = self._next_commit or asyncio.create_task(self._commit())
        # A request that is cancelled must not take the others with it.
        if error := (await asyncio.shield(self._next_commit))[place]:
            raise error

    async def _commit(self) -> list[Exception | None]:
        async with self._turn:
            batches, self._waiting, self._next_commit = self._waiting, [], None
            errors = await run_in_threadpool(add_batches, self._database, batches)
        if None in errors:
            await self._live.catch_up_unless_importing()
        return errors
