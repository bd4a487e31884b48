"""How much work a process takes on at once. The rest is refused before it costs memory or time."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import perf_counter

from multifr.errors import Unavailable
from multifr.service.browser.limiter import RateLimiter
from multifr.service.pacing import FORGOTTEN_AFTER_SECONDS, Pacer

OVERLOADED = "The service is overloaded. Try again shortly, and add workers or replicas if this lasts."

_PATIENCE_SECONDS = 2
_NEWEST_WEIGHT = 0.1
_PARSED_AT_ONCE = 8
_LONGEST_WAIT_SECONDS = 30


class Lane:
    """Admits as many requests as it has lately finished in two seconds, between `least` and `most`."""

    def __init__(self, least: int, most: int, clock: Callable[[], float] = perf_counter) -> None:
        self._least, self._most, self._clock = least, most, clock
        self._in_progress = self._finished = 0
        self._seconds_each = self._busy_since = 0.0

    def enter(self) -> bool:
        if not self._in_progress:
            now = self._clock()
            if now - self._busy_since > FORGOTTEN_AFTER_SECONDS:
                self._finished, self._seconds_each = 0, 0.0
            self._busy_since = now
        crowded = self._in_progress >= self._most or self._in_progress * self._seconds_each >= _PATIENCE_SECONDS
        if crowded and self._in_progress >= self._least:
            return False
        self._in_progress += 1
        return True

    def leave(self) -> None:
        self._in_progress -= 1
        self._finished += 1
        now, weight = self._clock(), max(_NEWEST_WEIGHT, 1 / self._finished)
        self._seconds_each += weight * (now - self._busy_since - self._seconds_each)
        self._busy_since = now


class LongTasks:
    """A lane for work that is all CPU: side by side, more would only finish later and hold more memory."""

    def __init__(self, at_once: int, least: int) -> None:
        self._lane, self._running = Lane(least, most=64), asyncio.Semaphore(at_once)

    @property
    def is_full(self) -> bool:
        return self._running.locked()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if not self._lane.enter():
            raise Unavailable(OVERLOADED)
        try:
            async with self._running:
                yield
        finally:
            self._lane.leave()


class Admission:
    """Each kind of request has its own limit, so that none crowds out another."""

    def __init__(self) -> None:
        self.pacer = Pacer()
        self.lists, self.writes, self.others = Lane(2048, 2048), Lane(64, 256), Lane(64, 256)
        self.browsers_lists, self.browsers_writes, self.addresses = Lane(2048, 2048), Lane(64, 256), RateLimiter()
        self.batches, self.previews = LongTasks(at_once=2, least=8), LongTasks(at_once=1, least=4)
        self.imports, self.audiences = LongTasks(at_once=1, least=2), LongTasks(at_once=1, least=8)
        self._large_bodies = asyncio.Semaphore(_PARSED_AT_ONCE)

    @asynccontextmanager
    async def turn_for_large_body(self) -> AsyncIterator[None]:
        """A parsed body takes many times its size, so most wait unread in their sockets."""
        try:
            await asyncio.wait_for(self._large_bodies.acquire(), _LONGEST_WAIT_SECONDS)
        except TimeoutError:
            raise Unavailable(OVERLOADED) from None
        try:
            yield
        finally:
            self._large_bodies.release()
