"""Takes jobs from the queue and runs each in a child process. It holds the lease, and loads no torch itself."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import structlog

from multifr.errors import Unavailable
from multifr.logs import configure_logs
from multifr.processes import end_with_parent
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training import jobs, publishing
from multifr.store.training.jobs import Lease
from multifr.store.users.forgetting import forgetting
from multifr.trainer.distributed import ONE_PROCESS, JobLayout, running
from multifr.trainer.schedule import queue_if_due

_POLL_SECONDS = 0.25
_CHORES_EVERY_SECONDS = 5
_EMBEDDED_NICENESS = 10

log = structlog.get_logger()


@dataclass(frozen=True)
class _Place:
    """This worker's part in an attempt."""

    lease: Lease
    node: int
    rendezvous: str | None


class Worker:
    """The `heartbeat` file is touched whenever the queue has been reached.

    With several nodes, the worker that claims a job holds its lease and is node 0. Any others that are idle join it.
    """

    def __init__(self, store: Store, layout: JobLayout = ONE_PROCESS, heartbeat: Path | None = None) -> None:
        self.store, self._layout, self._heartbeat = store, layout, heartbeat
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
                place = self._take_place()
                self._beat()
                if place:
                    self._attend(place)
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

    def _take_place(self) -> _Place | None:
        records, nodes = self.store.records, self._layout.nodes
        if nodes > 1 and (job := jobs.join(records, nodes)):
            return _Place(Lease(job.id, job.attempt), job.joined - 1, job.rendezvous)
        rendezvous = self._layout.new_rendezvous()
        lease = jobs.claim(records, self.store.settings.job_lease_seconds, nodes, rendezvous)
        return _Place(lease, 0, rendezvous) if lease else None

    def _attend(self, place: _Place) -> None:
        lease = place.lease
        log.info("job started", job_id=lease.job_id, attempt=lease.attempt, node=place.node)
        while (lacking := self._machines_lacking(place)) and not self._stopping:
            time.sleep(_POLL_SECONDS)
        if lacking == 0:
            arguments = [lease.job_id, str(lease.attempt)]
            with running("multifr.trainer.job", arguments, self._layout, place.node, place.rendezvous) as child:
                while child.poll() is None and not self._stopping and self._machines_lacking(place) is not None:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(min(1, self.store.settings.job_lease_seconds / 4))
        if place.node == 0:
            # This does nothing where the job has ended or moved on.
            jobs.release(self.store.records, lease, count_attempt=not self._stopping)
        log.info("job left", job_id=lease.job_id, attempt=lease.attempt)

    def _machines_lacking(self, place: _Place) -> int | None:
        """None once the attempt is over. Node 0 renews the lease with this."""
        records, lease = self.store.records, place.lease
        try:
            if place.node == 0 and not jobs.renew(records, lease, self.store.settings.job_lease_seconds):
                return None
            lacking = records.fetch(jobs.machines_lacking, lease, place.rendezvous)
        except Unavailable:
            # In doubt it waits on or trains on. Publishing checks the lease again.
            return self._layout.nodes - 1
        self._beat()
        return lacking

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
