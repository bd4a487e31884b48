"""A job's stages: their share of the progress bar, and the time that each took."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from multifr.trainer.pipeline.options import Progress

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
