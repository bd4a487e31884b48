"""From the signals' features to the chance that a user chooses an item."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.events import UNDATED
from multifr.data.kernels import kernel
from multifr.scoring.history import History
from multifr.scoring.network import Network
from multifr.scoring.scored import INELIGIBLE
from multifr.scoring.signals import Popularity, Signal

N_TRAITS = 5
NO_HISTORY = 1
# The score of an item that must not count at all. Not -inf, which fast arithmetic may mistake.
RULED_OUT = -1e30

_LEAST_LOG = -60.0
_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))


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
    A `network` is added where it does better than that alone.
    """

    weights: Floats
    sizes: Floats
    lows: Floats
    highs: Floats
    usual: Floats
    network: Network | None = None

    @classmethod
    def untrained(cls, weights: Floats) -> Self:
        none = np.zeros(N_TRAITS, np.float32)
        return cls(weights, none, none, (np.arange(N_TRAITS) <= NO_HISTORY).astype(np.float32), none)

    def bounded(self, raw: Sequence[Sequence[float]] | Floats) -> Floats:
        values = np.array(raw, np.float32)
        return np.nan_to_num(values.clip(self.lows, self.highs) - self.usual)

    def weigh(self, raw: Sequence[float]) -> Floats:
        """The features' weights for these traits."""
        return self.bounded([raw])[0] @ self.weights

    def score(self, raw: Sequence[float], features: Floats) -> tuple[Floats, float]:
        """The candidates' scores, and the log of how many items are chosen."""
        scores, size = _score(values := np.array(raw, np.float32), *self._arrays, features)
        if self.network:
            self.network.correct(values, features, scores)
        return scores, size

    def of_features(self, features: Ints) -> Self:
        """Without the others, which it must not depend on."""
        network = self.network and self.network.of_features(features)
        return replace(self, weights=np.ascontiguousarray(self.weights[:, features]), network=network)

    @cached_property
    def used(self) -> list[bool]:
        """By feature."""
        read = self.network.highs[:-1] > self.network.lows[:-1] if self.network else False
        return list(map(bool, (self.weights != 0).sum(axis=0) + read))

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        own = partial(np.array, dtype=np.float32, order="C")
        return own(self.lows), own(self.highs), own(self.usual), own(self.weights), own(self.sizes)


@kernel("traits")
def _score(
    traits: Floats, lows: Floats, highs: Floats, usual: Floats, weights: Floats, sizes: Floats, features: Floats
) -> tuple[Floats, float]:
    """It leaves the traits bounded."""
    scores, size = np.zeros(features.shape[1], np.float32), 0.0
    for trait, value in enumerate(traits):
        traits[trait] = min(max(value, lows[trait]), highs[trait]) - usual[trait] if value == value else 0
        size += traits[trait] * sizes[trait]
    for feature in range(len(features)):
        weight, values = np.float32(0), features[feature]
        for trait in range(N_TRAITS):
            weight += traits[trait] * weights[trait, feature]
        for place in range(len(scores) if weight else 0):
            scores[place] += weight * values[place]
    return scores, size


@kernel("scores", fastmath=True)
def to_chances(scores: Floats, log_size: float, mass: Floats) -> None:
    """Turns scores into chances, in place. What is `RULED_OUT` becomes `INELIGIBLE`.

    A chance's odds are those of the item's share of the softmax, times the number of items that the user chooses.
    The softmax is summed over the first candidates, each of which stands for as many items as its `mass`.
    """
    size, total = np.float32(np.exp(log_size)), np.float32(0)
    # Read as whole numbers, floats keep their order once the negative ones are flipped, and `max` is vectorised.
    bits, most = scores.view(np.int32), np.int32(-(2**31))
    for place in range(len(scores)):
        most = max(most, np.int32(bits[place] ^ ((bits[place] >> 31) & 0x7FFFFFFF)))
    highest = np.int32(most ^ ((most >> 31) & 0x7FFFFFFF)).view(np.float32)
    for place in range(len(scores)):
        # Even the least likely keep a chance above 0. A call to `exp` would not be vectorised.
        log = max(scores[place] - highest, np.float32(_LEAST_LOG))
        twos = np.floor(log * np.float32(1 / math.log(2)) + np.float32(0.5))
        rest, share = log - twos * np.float32(math.log(2)), np.float32(0)
        for term in _EXP_SERIES:
            share = share * rest + term
        share *= np.int32((np.int32(twos) + 127) << 23).view(np.float32)
        scores[place] = share if scores[place] > np.float32(RULED_OUT) else np.float32(0)
    for place in range(len(mass)):
        total += scores[place] * mass[place]
    for place in range(len(scores)):
        scaled = size * scores[place]
        others = total - scores[place] if place < len(mass) else total
        chance = scaled / (scaled + max(others, np.float32(1e-6)))
        scores[place] = chance if scores[place] > 0 else np.float32(INELIGIBLE)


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
