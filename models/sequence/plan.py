"""The sequence model's settings for some data, within a limit on work that no clock or machine affects."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from multifr.models.sequence.network import Shape
from multifr.models.sequence.stream import Sequences

# A unit of work takes as long as a floating-point operation inside a matrix product. A CPU core does about this many
# in a second.
CORE_SECOND = 4e10
FULL_WORK = 2e15
MOST_PASSES = 200
MOST_STEPS = 30_000
# Targets in one step.
BATCHES = (1024, 2048, 4096, 8192, 16384)
REFIT_SHARE = 0.15
# Above this share of repeats among the events, items that a user has chosen stay candidates in the softmax.
RARE_REPEATS = 0.02
_SAMPLED_EVENTS = 2_000_000


class _Size(NamedTuple):
    shape: Shape
    negatives: int
    least_passes: int


# The first that the work can take over the data `least_passes` times is used, or else the last.
SIZES = (_Size(Shape(64, 2, 2, 64), 512, 3), _Size(Shape(32, 1, 2, 32), 256, 2))


@dataclass(frozen=True)
class SequencePlan:
    shape: Shape
    rows: int
    """Windows in one step."""
    steps: int
    """At most this many; training stops when it no longer gains."""
    steps_per_check: int
    negatives: int
    """A catalogue with more items gets a sampled softmax."""
    hide_seen: bool
    """Whether the softmax leaves out what the user has chosen before."""
    sufficient: bool = True
    """False where the work allows too few passes over the data for the model to be of use."""
    dropout: float = 0.1
    learning_rate: float = 0.01
    weight_decay: float = 0.1

    @classmethod
    def choose(cls, sequences: Sequences, work: float = FULL_WORK) -> Self | None:
        """The best plan whose fit and refit stay within `work`. None if no user has two moments."""
        events, known = int(sequences.counts.sum()), int(np.count_nonzero(sequences.counts))
        if not events:
            return None
        usual_length, hide_seen = _habits(sequences, events // _SAMPLED_EVENTS + 1)
        for size in SIZES:
            shape = replace(size.shape, window=min(size.shape.window, usual_length))
            # Small batches learn most for their work, so they grow only where the steps would be too many.
            for batch in BATCHES:
                rows, negatives = math.ceil(batch / shape.targets), min(max(size.negatives, batch // 4), known)
                per_pass = events / (rows * shape.targets)
                affordable = work / (1 + REFIT_SHARE) / step_work(shape, rows, negatives, sequences.n_items)
                if (steps := math.ceil(min(affordable, MOST_PASSES * per_pass))) <= MOST_STEPS:
                    break
            if sufficient := affordable >= size.least_passes * per_pass:
                break
        check = int(np.clip(2 * per_pass, 25, 500))
        return cls(shape, rows, min(steps, MOST_STEPS), check, negatives, hide_seen, sufficient)


def _habits(sequences: Sequences, stride: int) -> tuple[int, bool]:
    """The length of a long history, and whether repeats are rare, from one user in `stride`."""
    ranks, lengths = sequences.ranks, np.diff(sequences.offsets)
    users = np.flatnonzero(lengths)
    sampled = np.zeros(len(lengths), np.bool_)
    sampled[users[sequences.usable[sequences.offsets[users]]][::stride]] = True
    kept = sampled.repeat(lengths)
    owners = sequences.owners[kept]
    pairs = np.sort(owners * sequences.n_items + sequences.items[kept])
    rare = ranks.count(pairs[1:] == pairs[:-1]) < RARE_REPEATS * ranks.total(len(pairs))
    return max(int(np.quantile(ranks.sample(lengths[owners]), 0.75)), 8), rare


def step_work(shape: Shape, rows: int, negatives: int, n_items: int) -> float:
    """The matrix products forwards and backwards, and the rest as measured on a CPU."""
    width, window = shape.width, shape.window
    softmax = negatives * (6 * width + 100)
    block = width * (48 * width + 12 * window + 500) + 200 * shape.heads * window
    row = shape.targets * (softmax + shape.blocks * block + 1500 * width) + window * shape.blocks * 12 * width**2
    optimisers = 70 * n_items * width + 270 * shape.blocks * width**3
    return rows * row + optimisers + 1.2e8
