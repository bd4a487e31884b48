"""Takes jobs from the queue and runs each in a child process. It holds the lease, and loads no torch itself."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import structlog

from multifr.errors import Unavailable
from multifr.logs import configure_logs
from multifr.processes import end_with_parent
from multifr.settings import Settings
from multifr.store import jobs, publishing
from multifr.store.forgetting import forgetting
from multifr.store.jobs import Lease
from multifr.store.store import Store
from multifr.trainer import distributed
from multifr.trainer.schedule import queue_if_due

_POLL_SECONDS = 0.25
_CHORES_EVERY_SECONDS = 5
_EMBEDDED_NICENESS = 10

log = structlog.get_logger()


class Worker:
    """A job runs in `processes` processes. The `heartbeat` file is touched whenever the queue has been reached."""

    def __init__(self, store: Store, processes: int = 1, heartbeat: Path | None = None) -> None:
        self.store, self._processes, self._heartbeat = store, processes, heartbeat
        # Not an Event, whose lock the signal's handler could find held by the thread that it has interrupted.
        self._stopping = False
        self._next_chores = 0.0

    def run(self) -> None:
        """Until SIGTERM or Ctrl-C, which put a running job back in the queue."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        with forgetting(self.store):
            self._work()

    def _work(self) -> None:
        while not self._stopping:
            try:
                lease = jobs.claim(self.store.records, self.store.settings.job_lease_seconds)
                self._beat()
                if lease:
                    self._attend(lease)
                    self._next_chores = 0
                self._do_chores()
                self._pause(_POLL_SECONDS)
            except Unavailable as error:
                log.warning("worker is waiting", cause=str(error))
                self._pause(_CHORES_EVERY_SECONDS)

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._stopping and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)

    def _attend(self, lease: Lease) -> None:
        log.info("job started", job_id=lease.job_id, attempt=lease.attempt)
        with distributed.running("multifr.trainer.job", [lease.job_id, str(lease.attempt)], self._processes) as child:
            while child.poll() is None and not self._stopping and self._still_held(lease):
                with suppress(subprocess.TimeoutExpired):
                    child.wait(min(1, self.store.settings.job_lease_seconds / 4))
        # This does nothing where the job has ended or moved on.
        jobs.release(self.store.records, lease, count_attempt=not self._stopping)
        log.info("job left", job_id=lease.job_id, attempt=lease.attempt)

    def _still_held(self, lease: Lease) -> bool:
        try:
            held = jobs.renew(self.store.records, lease, self.store.settings.job_lease_seconds)
        except Unavailable:
            # Publishing checks the lease again, so training on in doubt is safe.
            return True
        self._beat()
        return held

    def _beat(self) -> None:
        if self._heartbeat:
            self._heartbeat.touch()

    def _do_chores(self) -> None:
        if time.monotonic() < self._next_chores:
            return
        self._next_chores = time.monotonic() + _CHORES_EVERY_SECONDS
        if schedule := self.store.settings.train_schedule:
            queue_if_due(self.store, schedule, datetime.now(UTC))
        publishing.remove_unfinished(self.store)
        publishing.prune(self.store)
        publishing.prune_cache(self.store)


def run_embedded() -> None:
    """As the child of `multifr serve`, whose requests come first."""
    end_with_parent()
    configure_logs()
    os.nice(_EMBEDDED_NICENESS)
    with Store.open(Settings.load(), migrated=True) as store:
        Worker(store).run()


if __name__ == "__main__":
    run_embedded()
