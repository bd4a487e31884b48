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
REFIT_SHARE = 0.15
# Above this share of repeats among the events, items that a user has chosen stay candidates in the softmax.
RARE_REPEATS = 0.02


class _Size(NamedTuple):
    shape: Shape
    negatives: int
    largest_batch: int
    dropout: float
    learning_rate: float
    least_passes: int


# The first that the work can take over the data `least_passes` times is used, or else the last.
SIZES = (
    _Size(Shape(64, 2, 4, 200), 4096, 16384, 0.2, 0.003, 30),
    _Size(Shape(64, 2, 4, 48), 1024, 2048, 0.2, 0.005, 15),
    _Size(Shape(32, 1, 2, 32), 256, 1024, 0.1, 0.01, 2),
)


@dataclass(frozen=True)
class Plan:
    shape: Shape
    rows: int
    """Windows in one step."""
    steps: int
    """At most this many; training stops when it no longer gains."""
    steps_per_check: int
    negatives: int
    """A catalogue with more items gets a sampled softmax."""
    dropout: float
    learning_rate: float
    hide_seen: bool
    """Whether the softmax leaves out what the user has chosen before."""
    sufficient: bool = True
    """False where the work allows too few passes over the data for the model to be of use."""
    weight_decay: float = 0.1

    @classmethod
    def choose(cls, sequences: Sequences, work: float = FULL_WORK) -> Self | None:
        """The best plan whose fit and refit stay within `work`. None if no user has two moments."""
        owners, items = sequences.owners[sequences.usable], sequences.items[sequences.usable]
        ranks, known = sequences.ranks, int(np.count_nonzero(sequences.counts))
        if not (events := int(sequences.counts.sum())):
            return None
        usual_length = max(int(np.quantile(ranks.sample(np.diff(sequences.offsets)[owners]), 0.75)), 8)
        pairs = np.sort(owners * sequences.n_items + items)
        hide_seen = ranks.count(pairs[1:] == pairs[:-1]) < RARE_REPEATS * events
        for size in SIZES:
            shape = replace(size.shape, window=min(size.shape.window, usual_length))
            rows = math.ceil(min(max(events / 64, 512), size.largest_batch) / shape.window)
            negatives, per_pass = min(size.negatives, known), events / (rows * shape.window)
            affordable = work / (1 + REFIT_SHARE) / step_work(shape, rows, negatives, sequences.n_items)
            if sufficient := affordable >= size.least_passes * per_pass:
                break
        steps = math.ceil(min(affordable, MOST_PASSES * per_pass, MOST_STEPS))
        check = int(np.clip(2 * per_pass, 25, 500))
        return cls(shape, rows, steps, check, negatives, size.dropout, size.learning_rate, hide_seen, sufficient)


def step_work(shape: Shape, rows: int, negatives: int, n_items: int) -> float:
    """The matrix products forwards and backwards, and the rest as measured on a CPU."""
    width, window = shape.width, shape.window
    softmax = negatives * (6 * width + 2 * window + 250)
    block = width * (60 * width + 12 * window + 1500) + 200 * shape.heads * window
    return rows * window * (softmax + shape.blocks * block + 1500 * width) + 70 * n_items * width + 8e7
