"""Renewing a lease during work that takes longer than it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from multifr.errors import MultifrError

_BEATS_PER_LEASE = 5


@contextmanager
def heartbeat(renew: Callable[[], object], lease_seconds: float) -> Iterator[None]:
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(lease_seconds / _BEATS_PER_LEASE):
            with suppress(MultifrError):
                renew()

    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
