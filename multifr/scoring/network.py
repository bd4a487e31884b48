"""A small network that corrects the blend's scores. `models/network.py` trains it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.kernels import kernel


@dataclass(frozen=True)
class Network:
    """Two layers of rectifiers. Its inputs are the features and then the linear score.

    They are kept within `lows` and `highs`, so it says nothing new of what training never saw. Each layer's matrix is
    (outputs, inputs), with outputs in fours. The first one's bias is linear in the user's traits.
    """

    lows: Floats
    highs: Floats
    first: Floats
    by_trait: Floats
    second: Floats
    second_bias: Floats
    last: Floats

    def correct(self, traits: Floats, features: Floats, scores: Floats) -> None:
        arrays = self.lows, self.highs, self.first, self.by_trait, self.second, self.second_bias, self.last
        _correct(traits, features, *arrays, scores)

    def of_features(self, features: Ints) -> Self:
        """Without the others, which it must not depend on."""
        inputs = np.append(features, -1)
        first = np.ascontiguousarray(self.first[:, inputs])
        return replace(self, lows=self.lows[inputs], highs=self.highs[inputs], first=first)


_LANES = 64


@kernel("scores", fastmath=True)
def _correct(
    traits: Floats,
    features: Floats,
    lows: Floats,
    highs: Floats,
    first: Floats,
    by_trait: Floats,
    second: Floats,
    second_bias: Floats,
    last: Floats,
    scores: Floats,
) -> None:
    """A few candidates at a time, side by side, so that all stays in the fastest cache."""

    def layer(matrix: Floats, bias: Floats, inputs: Floats, outputs: Floats) -> None:
        for row in range(len(matrix)):
            for lane in range(_LANES):
                outputs[row * _LANES + lane] = bias[row]
        # Four by four, since a load or a store costs as much as a product.
        for row in range(0, len(matrix), 4):
            out = outputs[row * _LANES : (row + 4) * _LANES]
            for column in range(0, matrix.shape[1], 4):
                of, w = inputs[column * _LANES : (column + 4) * _LANES], matrix[row : row + 4, column : column + 4]
                a, b = (w[0, 0], w[0, 1], w[0, 2], w[0, 3]), (w[1, 0], w[1, 1], w[1, 2], w[1, 3])
                c, d = (w[2, 0], w[2, 1], w[2, 2], w[2, 3]), (w[3, 0], w[3, 1], w[3, 2], w[3, 3])
                for lane in range(_LANES):
                    p, q, r, s = of[lane], of[_LANES + lane], of[2 * _LANES + lane], of[3 * _LANES + lane]
                    out[lane] += a[0] * p + a[1] * q + a[2] * r + a[3] * s
                    out[_LANES + lane] += b[0] * p + b[1] * q + b[2] * r + b[3] * s
                    out[2 * _LANES + lane] += c[0] * p + c[1] * q + c[2] * r + c[3] * s
                    out[3 * _LANES + lane] += d[0] * p + d[1] * q + d[2] * r + d[3] * s
        for place in range(len(outputs)):
            outputs[place] = max(outputs[place], np.float32(0))

    read = np.flatnonzero(highs > lows)
    matrix, bias = np.zeros((len(first), -(-len(read) // 4) * 4), np.float32), np.zeros(len(first), np.float32)
    for row in range(len(first)):
        for column in range(len(read)):
            matrix[row, column] = first[row, read[column]]
        for trait in range(len(traits)):
            bias[row] += traits[trait] * by_trait[trait, row]
    inputs = np.zeros(matrix.shape[1] * _LANES, np.float32)
    hidden, top = np.empty(len(first) * _LANES, np.float32), np.empty(len(second) * _LANES, np.float32)
    for start in range(0, len(scores), _LANES):
        own = scores[start : start + _LANES]
        for column, feature in enumerate(read):
            values = features[feature, start : start + _LANES] if feature < len(features) else own
            low, high, into = lows[feature], highs[feature], inputs[column * _LANES :]
            for lane in range(len(values)):
                into[lane] = min(max(values[lane], low), high)
        layer(matrix, bias, inputs, hidden)
        layer(second, second_bias, hidden, top)
        for row in range(len(last)):
            weight, units = last[row], top[row * _LANES :]
            for lane in range(len(own)):
                own[lane] += weight * units[lane]
