"""The service in a thread of the test's own process, for tests in which the process is not the point."""

import asyncio
import threading
from contextlib import ExitStack, suppress
from unittest.mock import patch

import uvicorn

from multifr.cli.hosting.address import announced
from multifr.errors import Unavailable
from multifr.service.app import create_app
from multifr.service.live.follower import Live
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training import jobs
from multifr.trainer.job import attempt
from tests.servers import PATIENCE_SECONDS, Server, wait_for, while_waiting


class _LiveOnRequest(Live):
    """Takes in imports by itself, but recounts only when asked."""

    async def start(self):
        self.loop, self._settling = asyncio.get_running_loop(), asyncio.Lock()
        await super().start()

    async def settle(self, *, asked=False):
        async with self._settling:
            if asked or self._unread_imports:
                self._next_recount = 0.0
                await super().settle()


class Api(Server):
    """It listens on loopback, so commands and browsers reach it too. A job runs when `finished` or `train` asks.

    A recount changes scores, so none falls between two requests by chance: it runs only in `settle` and `wait_for`.
    """

    def start(self):
        settings = Settings(home=self.home, **self.settings)
        Store.open(settings).close()
        self._sign = ExitStack()
        self._sign.enter_context(announced(settings, self.url))
        with patch("multifr.service.runtime.Live", self._new_live):
            self.app = create_app(settings)
        # Idle connections outlast the client's patience with them, so that it never sends into a closing one.
        options = {"port": self.port, "log_config": None, "proxy_headers": False, "timeout_keep_alive": 75}
        self._uvicorn = uvicorn.Server(uvicorn.Config(self.app, **options))
        self._thread = threading.Thread(target=self._uvicorn.run, daemon=True)
        self._thread.start()
        wait_for(lambda: self._uvicorn.started or not self._thread.is_alive(), "the service to start")
        assert self._uvicorn.started
        while_waiting.add(self.settle)
        return self

    def _new_live(self, store):
        self._live = _LiveOnRequest(store)
        return self._live

    def settle(self):
        """Makes the scores those that a new process would have."""
        with suppress(Unavailable):
            asyncio.run_coroutine_threadsafe(self._live.settle(asked=True), self._live.loop).result(PATIENCE_SECONDS)

    def stop(self):
        while_waiting.discard(self.settle)
        self._uvicorn.should_exit = True
        self._thread.join(PATIENCE_SECONDS)
        self._sign.close()

    def finished(self, job_id, seconds=600):
        with Store.open(Settings(home=self.home, **self.settings), migrated=True) as store:
            while lease := jobs.claim(store.records, seconds):
                attempt(store, lease)
        return super().finished(job_id, seconds)
