"""A trained sequence model as plain arrays, and its forward pass for one user. `models/sequence/` trains it."""

from dataclasses import dataclass

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.kernels import kernel

NORM_FLOOR = 1e-6


@dataclass(frozen=True)
class Transformer:
    """An item's score is `encode(history) @ items[item]`. Items that training did not see have a vector of zeros."""

    items: Floats
    """(items, width)"""
    attention: Floats
    """(blocks, 4, width, width): the maps of queries, keys, values and output, each as (outputs, inputs)."""
    recency: Floats
    """(blocks, heads, 2): what log(age) and 1 / age add to an attention logit. The last moment has age 1."""
    feed_forward: Floats
    """(blocks, 3, hidden, width): the gate, the expansion and the contraction."""
    head: Floats
    """(2, width): the gain and the offset of the query vector."""
    window: int
    """How many of the latest items are read."""

    def encode(self, history: Ints, moments: Ints | Floats | None = None) -> Floats:
        """The query vector after these items, oldest first; zeros if training saw none of them.

        Neighbours with equal `moments` are one basket, whose order does not count.
        """
        history = history[-self.window :].astype(np.int32)
        moments = (np.arange(len(history)) if moments is None else moments[-self.window :]).astype(np.float64)
        return _encode(history, moments, self.items, self.attention, self.recency, self.feed_forward, self.head)


@kernel(fastmath=True)
def _encode(
    history: Ints,
    moments: Floats,
    items: Floats,
    attention: Floats,
    recency: Floats,
    feed_forward: Floats,
    head: Floats,
) -> Floats:
    # At these sizes a call into BLAS costs more than the product.
    def times(matrix: Floats, vector: Floats, out: Floats) -> None:
        for row in range(matrix.shape[0]):
            total = np.float32(0)
            for column in range(matrix.shape[1]):
                total += matrix[row, column] * vector[column]
            out[row] = total

    def add_rows(matrix: Floats, weights: Floats, out: Floats) -> None:
        for row in range(matrix.shape[0]):
            weight = weights[row]
            for column in range(matrix.shape[1]):
                out[column] += weight * matrix[row, column]

    def normalise(vector: Floats, out: Floats) -> bool:
        total = np.float32(0)
        for i in range(len(vector)):
            total += vector[i] * vector[i]
        scale = np.float32(1 / np.sqrt(total / len(vector) + NORM_FLOOR))
        for i in range(len(vector)):
            out[i] = vector[i] * scale
        return bool(total > 0)

    width, heads, hidden = items.shape[1], recency.shape[1], feed_forward.shape[2]
    vectors, inner = np.zeros((5, width), np.float32), np.empty((2, hidden), np.float32)
    state, normal, query, probe, values = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    memory, per_item = np.empty((len(history), width), np.float32), np.empty((3, len(history)), np.float32)
    log_ages, inverse_ages, weights = per_item[0], per_item[1], per_item[2]

    # The known items, newest first. The state starts as the mean of the last moment's.
    size, latest, age, moment = 0, 0, 0, 0.0
    for i in range(len(history) - 1, -1, -1):
        if 0 <= history[i] < len(items) and normalise(items[history[i]], memory[size]):
            if not size or moments[i] != moment:
                age, moment = age + 1, moments[i]
            log_ages[size], inverse_ages[size] = np.log(np.float32(age)), 1 / age
            size, latest = size + 1, latest + (age == 1)
    if not size:
        return state
    memory = memory[:size]
    weights[:latest] = 1 / latest
    add_rows(memory[:latest], weights, state)

    span = width // heads
    scale = np.float32(1 / np.sqrt(span))
    for block in range(len(attention)):
        normalise(state, normal)
        times(attention[block, 0], normal, query)
        # With one query, the key map can be applied to it, and the value map to the mixture: to no item of `memory`.
        for part in range(heads):
            first, last, highest, total = part * span, (part + 1) * span, np.float32(-1e30), np.float32(0)
            probe[:] = 0
            add_rows(attention[block, 1][first:last], query[first:last], probe)
            times(memory, probe, weights)
            for i in range(size):
                bias = recency[block, part, 0] * log_ages[i] + recency[block, part, 1] * inverse_ages[i]
                weights[i] = weights[i] * scale + bias
                highest = max(highest, weights[i])
            for i in range(size):
                weights[i] = np.exp(weights[i] - highest)
                total += weights[i]
            for i in range(size):
                weights[i] /= total
            probe[:] = 0
            add_rows(memory, weights, probe)
            times(attention[block, 2][first:last], probe, values[first:last])
        times(attention[block, 3], values, query)
        for i in range(width):
            state[i] += query[i]
        normalise(state, normal)
        times(feed_forward[block, 0], normal, inner[0])
        times(feed_forward[block, 1], normal, inner[1])
        for i in range(hidden):
            inner[1, i] *= max(inner[0, i], np.float32(0))
        add_rows(feed_forward[block, 2], inner[1], state)
    normalise(state, normal)
    for i in range(width):
        state[i] = normal[i] * head[0, i] + head[1, i]
    return state
