"""How commands take Ctrl-C and SIGTERM. They exit with 128 plus the signal's number."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec

P = ParamSpec("P")


class Stop:
    """The signal that has been held back, if any."""

    def __init__(self) -> None:
        self.asked_by: int | None = None

    def if_asked(self) -> None:
        if self.asked_by:
            sys.exit(128 + self.asked_by)

    def before(self, progress: Callable[P, None]) -> Callable[P, None]:
        def step(*args: P.args, **kwargs: P.kwargs) -> None:
            self.if_asked()
            progress(*args, **kwargs)

        return step


@contextmanager
def holding_signals() -> Iterator[Stop]:
    """The block stops only where it chooses to. A second signal ends the process at once.

    Raised just anywhere, a signal's exception can leave a lock held, get lost in a finaliser, or start the undoing of
    what has just been committed.
    """
    stop = Stop()

    def hold(number: int, _frame: object) -> None:
        stop.asked_by = number
        for either in (signal.SIGINT, signal.SIGTERM):
            signal.signal(either, signal.SIG_DFL)

    with _handled(signal.SIGINT, hold), _handled(signal.SIGTERM, hold):
        yield stop


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """As on Ctrl-C, so that temporary copies of the data go."""
    with _handled(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number)):
        yield


@contextmanager
def _handled(number: int, handler: Callable[[int, object], None]) -> Iterator[None]:
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)
