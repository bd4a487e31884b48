"""How a job is run, and its stages: their share of the progress bar, and the time that each took."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from multifr.data.ranks import ALONE, Ranks

Progress = Callable[[float, str], None]

_SPANS = {
    "split": (0.0, 0.02),
    "backbone": (0.02, 0.2),
    "sequence": (0.2, 0.35),
    "blend": (0.35, 0.55),
    "judge": (0.55, 0.63),
    "multi_fr": (0.63, 0.78),
    "refit": (0.78, 0.85),
    "calibrate": (0.85, 1.0),
}


@dataclass(frozen=True)
class RunOptions:
    """`device` is a torch device; None takes CUDA where there is one.

    `progress` gets the fraction done and the stage's name, many times a second. Whatever it raises ends the job.
    """

    device: str | None = None
    progress: Progress = lambda fraction, stage: None
    ranks: Ranks = ALONE


class Stages:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._name, self._done = "split", 0.0
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        self._name, self._done, started = name, 0.0, time.perf_counter()
        self.tick()
        yield
        self.seconds[name] = time.perf_counter() - started
        self.tick(1)

    def tick(self, fraction: float = 0) -> None:
        """`fraction` is of the current stage. Progress never goes back, so 0 only shows that the job is alive."""
        self._done = max(self._done, fraction)
        start, end = _SPANS[self._name]
        self._progress(min(start + self._done * (end - start), end), self._name)
