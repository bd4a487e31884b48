"""Looks for changes worth a call, and makes the calls, by the Standard Webhooks convention."""

import asyncio
import hmac
import random
import time
from base64 import b64encode
from contextlib import suppress
from functools import partial

import httpx
import structlog

from multifr.audit.queries import Filters
from multifr.audit.worker import Question
from multifr.errors import Unavailable
from multifr.service.runtime import Runtime
from multifr.service.webhook import findings
from multifr.store.serving.alerts import Message, Watch, WatchLost

POLL_SECONDS = 1.0
PAUSE_SECONDS = 3.0
# About three days in all.
RETRY_SECONDS = (5, 30, 120, 600, 1800, 2 * 3600, 6 * 3600, 12 * 3600, 24 * 3600, 24 * 3600)

# A slow audit is left alone for this many times as long as it took.
_RESTED_FOR, _LONGEST_PAUSE_SECONDS = 10, 300
_TIMEOUT_SECONDS = 15

log = structlog.get_logger()


class Watcher:
    """Every API process runs one, and they take turns."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.store.settings

    async def run(self) -> None:
        if self._settings.webhook_url is None:
            return
        async with await asyncio.to_thread(httpx.AsyncClient, timeout=None) as client:
            while True:
                try:
                    await self._watch_once(client, self._settings.webhook_url.get_secret_value())
                except (Unavailable, WatchLost):
                    pass
                except Exception:
                    log.exception("the webhook's watch failed")
                await asyncio.sleep(POLL_SECONDS)

    async def _watch_once(self, client: httpx.AsyncClient, url: str) -> None:
        watch = await asyncio.to_thread(Watch.take, self._runtime.store.traffic)
        if watch is None:
            return
        started, pause = time.monotonic(), PAUSE_SECONDS
        try:
            await asyncio.to_thread(self._look, watch)
            pause = min(max(pause, _RESTED_FOR * (time.monotonic() - started)), _LONGEST_PAUSE_SECONDS)
            while message := await asyncio.to_thread(watch.next_message):
                if fault := await self._send(client, url, message):
                    return await asyncio.to_thread(_put_off, watch, message, fault)
                await asyncio.to_thread(watch.settle, message, None)
        finally:
            with suppress(Unavailable):
                await asyncio.to_thread(watch.end, pause)

    def _look(self, watch: Watch) -> None:
        runtime = self._runtime
        found, jobs_until = runtime.store.records.fetch(findings.of_jobs, watch.jobs_until)
        if serving := runtime.live.serving:
            found += findings.of_impressions(runtime.live.impressions.stopped(serving.policy), watch.open_keys())
            # A busy audit must not hold back the rest.
            with suppress(Unavailable):
                runtime.list_log.flush()
                report = partial(findings.of_audit, open_keys=watch.open_keys())
                question = Question(report, Filters.model_validate({}), serving.version, exact=False)
                audit = findings.Findings.model_validate_json(runtime.auditor.ask(question))
                found += audit.findings + findings.of_traffic(audit.last_list_at, self._settings.webhook_quiet_minutes)
        watch.record(found, jobs_until)

    async def _send(self, client: httpx.AsyncClient, url: str, message: Message) -> str | None:
        """Why it failed, if it did. A redirect is a failure, and the reply's body is never read."""
        now = str(int(time.time()))
        signed = f"{message.message_id}.{now}.{message.body}".encode()
        headers = {
            "content-type": "application/json",
            "webhook-id": message.message_id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{b64encode(hmac.digest(self._settings.webhook_key, signed, 'sha256')).decode()}",
        }
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                client.stream("POST", url, content=message.body, headers=headers) as reply,
            ):
                return None if reply.is_success else f"status {reply.status_code}"
        except (httpx.HTTPError, TimeoutError) as error:
            return f"{type(error).__name__} {error}".strip()


def _put_off(watch: Watch, message: Message, fault: str) -> None:
    if message.attempts < len(RETRY_SECONDS):
        log.warning("the webhook failed, and will be tried again", cause=fault, message_id=message.message_id)
        watch.settle(message, RETRY_SECONDS[message.attempts] * random.uniform(1, 1.2))
    else:
        log.error("the webhook failed for the last time", cause=fault, message_id=message.message_id)
        watch.settle(message, None)
