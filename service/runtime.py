"""What the routes of one process share."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from threadpoolctl import threadpool_limits

from multifr.audit.auditor import Auditor
from multifr.errors import Unavailable
from multifr.service.admission import Admission
from multifr.service.event_writer import EventWriter
from multifr.service.lists.recommender import Recommender
from multifr.service.live.follower import Live
from multifr.service.live.keyring import Keyring
from multifr.store.database import Connection, Database
from multifr.store.log.removal import finish_erasures
from multifr.store.log.writer import ListLog
from multifr.store.store import Store
from multifr.store.users.forgetting import forgetting

P = ParamSpec("P")
T = TypeVar("T")


class Runtime:
    def __init__(self, store: Store, folder: Path | None = None) -> None:
        """`folder` is shared by the workers of one service, where it has several."""
        self.store = store
        self.admission = Admission()
        self.keyring = Keyring(store)
        self.live = Live(store)
        self.event_writer = EventWriter(store.records, self.live)
        self.list_log = ListLog(store)
        self.auditor = Auditor(store, folder)
        self.recommender = Recommender(self.live, self.list_log, self.admission.pacer)
        self.has_erased = asyncio.Event()

    @asynccontextmanager
    async def running(self, *loops: Callable[[], Coroutine[None, None, None]]) -> AsyncIterator[None]:
        """`loops` run in the background for as long."""
        async with AsyncExitStack() as stack:
            stack.callback(self.store.close)
            # Requests come in small batches, on which BLAS's threads only get in each other's way.
            stack.enter_context(threadpool_limits(1))
            # A full collection would otherwise walk every imported module, and hold up the requests meanwhile.
            gc.freeze()
            # At the default of 700, every batch of lists would set one off.
            gc.set_threshold(10_000)
            self.auditor.start()
            stack.callback(self.auditor.close)
            self.list_log.start()
            stack.callback(self.list_log.close)
            stack.enter_context(forgetting(self.store))
            await self.live.start()
            stack.push_async_callback(self.live.close)
            await self.keyring.refresh()
            if self.live.impressions.attention:
                stack.callback(asyncio.create_task(self.live.seen.read_back(self.auditor)).cancel)
            for loop in (self.keyring.follow, self._finish_erasures, *loops):
                stack.callback(asyncio.create_task(loop()).cancel)
            yield

    async def _finish_erasures(self) -> None:
        while await self.has_erased.wait():
            self.has_erased.clear()
            made_by, finished = time.time(), False
            while not finished:
                await asyncio.sleep(1)
                with suppress(Unavailable):
                    finished = await asyncio.to_thread(finish_erasures, self.store, made_by)

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_in_threadpool(lambda: self.store.records.fetch(query, *args, **kwargs))

    async def write(self, change: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Commits a change, and applies it to this process before the caller hears of it."""
        result = await run_in_threadpool(change, self.store.records, *args, **kwargs)
        await self.live.catch_up()
        return result

    async def write_rows(self, change: Callable[[Database, T], None], rows: T) -> None:
        """Like `write`, except that it does not wait for this process to take in a large import."""
        await run_in_threadpool(change, self.store.records, rows)
        await self.live.catch_up_unless_importing()


async def _runtime(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


RuntimeDep = Annotated[Runtime, Depends(_runtime)]
