"""From the signals' features to the chance that a user chooses an item."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from multifr.data.arrays import Floats
from multifr.data.events import UNDATED
from multifr.data.kernels import kernel
from multifr.scoring.history import History
from multifr.scoring.signals import Popularity, Signal

N_TRAITS = 5
NO_HISTORY = 1
_LEAST_LOG = -60.0


def traits(history: History, now: float) -> tuple[float, ...]:
    """What the weights depend on: a history or none, the log and inverse of its length, and the time since its end."""
    if not len(history.liked):
        return 0.0, 1.0, math.nan, math.nan, math.nan
    away = math.nan if history.last_time == UNDATED else math.log(60 + max(now - history.last_time, 0))
    return 1.0, 0.0, math.log(len(history.liked)), 1 / len(history.liked), away


@dataclass(frozen=True)
class Blend:
    """A softmax over the candidates, linear in the features, with weights that are linear in the user's traits.

    `weights` is (traits, features). Traits are kept within `lows` and `highs`, the range that training saw, and count
    from their `usual` value; an unknown one is 0. `sizes` turns them into the log of how many items are chosen.
    """

    weights: Floats
    sizes: Floats
    lows: Floats
    highs: Floats
    usual: Floats

    @classmethod
    def untrained(cls, weights: Floats) -> Self:
        none = np.zeros(N_TRAITS, np.float32)
        return cls(weights, none, none, (np.arange(N_TRAITS) <= NO_HISTORY).astype(np.float32), none)

    def bounded(self, raw: Sequence[Sequence[float]] | Floats) -> Floats:
        values = np.array(raw, np.float32)
        return np.where(values == values, np.minimum(np.maximum(values, self.lows), self.highs) - self.usual, 0)


def to_chances(scores: Floats, sizes: Floats, mass: Floats | None = None) -> Floats:
    """Turns (queries, candidates) scores into chances, in place.

    `sizes` are the log of how many items each query's user chooses. `mass` is how many items
    each candidate stands for, where not all are scored.
    """
    scores -= scores.max(axis=1, keepdims=True, initial=-1e30)
    # Even the least likely keep a chance above 0.
    shares = np.exp(np.maximum(scores, _LEAST_LOG, out=scores), out=scores)
    _scale_odds(shares, shares.sum(axis=1) if mass is None else shares @ mass, np.exp(sizes))
    return shares


@kernel("shares", fastmath=True)
def _scale_odds(shares: Floats, totals: Floats, sizes: Floats) -> None:
    """The odds of each share of the total, times the size. For one item a moment, that leaves the share itself."""
    for row in range(len(shares)):
        total, size = totals[row], sizes[row]
        for column in range(shares.shape[1]):
            scaled = size * shares[row, column]
            shares[row, column] = scaled / (scaled + max(total - shares[row, column], np.float32(1e-6)))


def feature_spans(signals: Mapping[str, Signal]) -> dict[str, slice]:
    """Where each signal's features lie among a blend's."""
    kinds = sorted(signals)
    edges = list(accumulate((len(signals[kind].prior) for kind in kinds), initial=0))
    return dict(zip(kinds, map(slice, edges, edges[1:]), strict=True))


def prior_blend(signals: Mapping[str, Signal]) -> Blend:
    prior, spans = np.concatenate([signals[kind].prior for kind in sorted(signals)]), feature_spans(signals)
    weights = np.zeros((N_TRAITS, len(prior)), np.float32)
    weights[0], weights[NO_HISTORY, spans[Popularity.kind].start] = prior, 1
    return Blend.untrained(weights)
