"""Lists are drawn on the event loop. Taking few per turn keeps it free to answer probes, and to refuse at once."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter, thread_time

# After a pause this long, what requests used to cost refuses nobody.
FORGOTTEN_AFTER_SECONDS = 5

_TURN_SECONDS = 0.05
_FEWEST_PER_TURN, _MOST_PER_TURN = 2, 64
_QUEUE_SECONDS = 0.5
_FEWEST_QUEUED = 64
_HALF_LIFE_SECONDS = 0.05
# Reading a request and writing its reply, which are not timed.
_OVERHEAD_SECONDS = 0.0001


class Pacer:
    """Both limits follow the recent cost of a list. That is CPU time, so that a stall refuses nobody."""

    def __init__(self, clock: Callable[[], float] = perf_counter) -> None:
        self._clock = clock
        self.per_turn, self._most_queued = _FEWEST_PER_TURN, _FEWEST_QUEUED
        self._seconds = self._lists = self._noted_at = 0.0
        self._started = 0
        self._queue: deque[asyncio.Future[bool]] = deque()
        self.note(0.0, 1)

    async def admit(self) -> bool:
        """False where the request would have to wait too long."""
        if self._started < self.per_turn and not self._queue:
            if not self._started:
                self._forget_after_pause()
                asyncio.get_running_loop().call_soon(self._next_turn)
            self._started += 1
            return True
        if len(self._queue) >= self._most_queued:
            return False
        self._queue.append(admitted := asyncio.get_running_loop().create_future())
        return await admitted

    @contextmanager
    def timing(self, lists: int) -> Iterator[None]:
        started = thread_time()
        yield
        self.note(thread_time() - started, lists)

    def note(self, seconds: float, lists: int) -> None:
        self._noted_at = self._clock()
        kept = 0.5 ** (seconds / _HALF_LIFE_SECONDS)
        self._seconds, self._lists = kept * self._seconds + seconds, kept * self._lists + lists
        cost = self._seconds / max(self._lists, 1) + _OVERHEAD_SECONDS
        self.per_turn = min(max(int(_TURN_SECONDS / cost), _FEWEST_PER_TURN), _MOST_PER_TURN)
        self._most_queued = max(int(_QUEUE_SECONDS / cost), _FEWEST_QUEUED)

    def _forget_after_pause(self) -> None:
        if self._clock() - self._noted_at > FORGOTTEN_AFTER_SECONDS:
            self._seconds = self._lists = 0.0
            self.note(0.0, 1)

    def _next_turn(self) -> None:
        """Due whenever a request has started in this turn."""
        self._started = min(len(self._queue), self.per_turn)
        for _ in range(self._started):
            _answer(self._queue.popleft(), True)
        # Lists may have turned out dearer than they seemed. Twice the limit leaves room for the estimate's noise.
        if len(self._queue) > 2 * self._most_queued:
            while len(self._queue) > self._most_queued:
                _answer(self._queue.pop(), False)
        if self._started:
            asyncio.get_running_loop().call_soon(self._next_turn)


def _answer(request: asyncio.Future[bool], admitted: bool) -> None:
    if not request.cancelled():
        request.set_result(admitted)
