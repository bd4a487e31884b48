"""How a job is run, as opposed to what it trains."""

from collections.abc import Callable
from dataclasses import dataclass

from multifr.data.ranks import ALONE, Ranks

Progress = Callable[[float, str], None]


def _unwatched(fraction: float, stage: str) -> None:
    pass


@dataclass(frozen=True)
class RunOptions:
    """`device` is a torch device; None takes CUDA where there is one.

    `progress` gets the fraction done and the stage's name, many times a second. Whatever it raises ends the job.
    """

    device: str | None = None
    progress: Progress = _unwatched
    ranks: Ranks = ALONE
