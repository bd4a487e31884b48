"""The service in a thread of the test's own process, for tests in which the process is not the point."""

import threading
from contextlib import ExitStack

import uvicorn

from multifr.cli.hosting.address import announced
from multifr.service.app import create_app
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training import jobs
from multifr.trainer.job import attempt
from tests.servers import Server, wait_for


class Api(Server):
    """It listens on loopback, so commands and browsers reach it too. A job runs when `finished` or `train` asks."""

    def start(self):
        settings = Settings(home=self.home, **self.settings)
        Store.open(settings).close()
        self._sign = ExitStack()
        self._sign.enter_context(announced(settings, self.url))
        self.app = create_app(settings)
        self._uvicorn = uvicorn.Server(uvicorn.Config(self.app, port=self.port, log_config=None, proxy_headers=False))
        self._thread = threading.Thread(target=self._uvicorn.run, daemon=True)
        self._thread.start()
        wait_for(lambda: self._uvicorn.started or not self._thread.is_alive(), "the service to start")
        assert self._uvicorn.started
        return self

    def stop(self):
        self._uvicorn.should_exit = True
        self._thread.join(60)
        self._sign.close()

    def finished(self, job_id, seconds=600):
        with Store.open(Settings(home=self.home, **self.settings), migrated=True) as store:
            while lease := jobs.claim(store.records, seconds):
                attempt(store, lease)
        return super().finished(job_id, seconds)
