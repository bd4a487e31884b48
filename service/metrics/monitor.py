"""Gathers a scrape's samples: this process's, the other workers', and the installation's."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from multifr.audit.queries import Filters
from multifr.audit.worker import Question
from multifr.errors import MultifrError
from multifr.service.metrics.counts import MetricSample, RequestCounts, Workers
from multifr.service.metrics.exposure import Samples, exposure_samples
from multifr.service.runtime import Runtime
from multifr.store.events.reading import last_event_at
from multifr.store.serving.alerts import count_waiting
from multifr.store.training.jobs import count_by_status, ended_jobs

_PUBLISH_EVERY_SECONDS = 1
_LONGEST_WAIT_SECONDS = 5
# A slow reading is reused for this many times as long as it took, which bounds what scrapes can cost the audit.
_REUSED_FOR = 10


class Monitor:
    """`folder` is shared by the workers of one service, where it has several."""

    def __init__(self, runtime: Runtime, folder: Path | None) -> None:
        self.requests = RequestCounts()
        self._runtime, self._workers = runtime, folder and Workers(folder)
        self._readings = [_Reading(self._read_jobs), _Reading(self._read_exposure)]

    async def gather(self) -> list[MetricSample]:
        samples = [sample for part in await asyncio.gather(*(each.get() for each in self._readings)) for sample in part]
        own = self._own()
        if self._workers:
            # Published first, so that the next scrape sees no less, whichever worker answers it.
            self._workers.publish(own)
            samples += self._workers.of_others()
        return own + samples

    async def keep_publishing(self) -> None:
        while self._workers:
            await asyncio.to_thread(self._workers.publish, self._own())
            await asyncio.sleep(_PUBLISH_EVERY_SECONDS)

    def _own(self) -> list[MetricSample]:
        runtime, live = self._runtime, self._runtime.live
        active = live.records.activations[0] if live.records.activations else None
        faults = {
            "database": live.store_fault,
            "ledger": live.ledgers.fault,
            "version": any(
                version.version in live.loader.faults for version in (*live.records.pinned, active) if version
            ),
        }
        samples = [
            MetricSample("processes", {}, 1),
            MetricSample("list_log_pending", {}, runtime.list_log.pending),
            MetricSample("list_log_dropped_total", {}, runtime.list_log.dropped),
            *(MetricSample("fault", {"part": part}, bool(fault)) for part, fault in faults.items()),
            *(
                MetricSample("lists_total", {"source": source}, count)
                for source, count in runtime.recommender.served.items()
            ),
        ]
        if live.serving:
            samples.append(MetricSample("serving", {"model_version": live.serving.version}, 1))
        for placement, stopped in live.impressions.stopped(live.records.policy).items():
            samples.append(MetricSample("impressions_stopped", {"placement": placement}, stopped))
        return samples + self.requests.samples()

    def _read_jobs(self) -> list[MetricSample]:
        activations = self._runtime.live.records.activations
        with self._runtime.store.records.read() as connection:
            counts, fed_at = count_by_status(connection), last_event_at(connection)
            last = next((job.status for job in ended_jobs(connection)), None)
        undelivered = self._runtime.store.traffic.fetch(count_waiting)
        return [
            MetricSample("webhook_pending", {}, undelivered),
            *(MetricSample("jobs", {"status": status}, counts.get(status, 0)) for status in ("queued", "running")),
            *([MetricSample("last_event_age_seconds", {}, time.time() - fed_at)] if fed_at else []),
            MetricSample("last_job_failed", {}, last == "failed"),
            *(MetricSample("version_age_seconds", {}, time.time() - version.created_at) for version in activations[:1]),
        ]

    def _read_exposure(self) -> list[MetricSample]:
        serving = self._runtime.live.serving
        if serving is None:
            return []
        question = Question(exposure_samples, Filters.model_validate({"window": "1h"}), serving.version, exact=False)
        reply = self._runtime.auditor.ask(question)
        return Samples.model_validate_json(reply).samples


class _Reading:
    """Samples from the store. A scrape never fails for them, nor waits long: it is needed most in an outage."""

    def __init__(self, read: Callable[[], list[MetricSample]]) -> None:
        self._read = read
        self._samples: list[MetricSample] = []
        self._task: asyncio.Task[None] | None = None
        self._good_until = 0.0

    async def get(self) -> list[MetricSample]:
        if self._task is None and time.monotonic() >= self._good_until:
            self._task = asyncio.create_task(self._renew())
        if self._task:
            await asyncio.wait([self._task], timeout=_LONGEST_WAIT_SECONDS)
        return self._samples

    async def _renew(self) -> None:
        started, samples = time.monotonic(), []
        try:
            with suppress(MultifrError):
                samples = await asyncio.to_thread(self._read)
        finally:
            self._samples, self._task = samples, None
            self._good_until = started + min(_REUSED_FOR * (time.monotonic() - started), 60)
