"""A trained sequence model as plain arrays, and its forward pass for one user. `models/sequence.py` trains it."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from multifr.data.arrays import Floats, Ints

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

    def encode(self, history: Ints, moments: Ints | None = None) -> Floats:
        """The query vector after these items, oldest first; zeros if training saw none of them.

        Neighbours with equal `moments` are one basket, whose order does not count.
        """
        history = history[-self.window :].astype(np.int64)
        moments = np.arange(len(history)) if moments is None else moments[-self.window :].astype(np.int64)
        return _encode(history, moments, self.items, self.attention, self.recency, self.feed_forward, self.head)


@njit(cache=True, fastmath=True, inline="always")
def _times(matrix: Floats, vector: Floats, out: Floats) -> None:
    """out = matrix @ vector. At these sizes a call into BLAS costs more than the product."""
    for row in range(matrix.shape[0]):
        total = np.float32(0)
        for column in range(matrix.shape[1]):
            total += matrix[row, column] * vector[column]
        out[row] = total


@njit(cache=True, fastmath=True, inline="always")
def _add_rows(matrix: Floats, weights: Floats, out: Floats) -> None:
    """out += weights @ matrix"""
    for row in range(matrix.shape[0]):
        weight = weights[row]
        for column in range(matrix.shape[1]):
            out[column] += weight * matrix[row, column]


@njit(cache=True, fastmath=True, inline="always")
def _normalise(vector: Floats, out: Floats) -> bool:
    """Scales to a root mean square of 1, and says whether there was anything to scale."""
    total = np.float32(0)
    for i in range(len(vector)):
        total += vector[i] * vector[i]
    scale = np.float32(1 / np.sqrt(total / len(vector) + NORM_FLOOR))
    for i in range(len(vector)):
        out[i] = vector[i] * scale
    return bool(total > 0)


@njit(cache=True, fastmath=True)
def _recall(history: Ints, moments: Ints, items: Floats) -> tuple[Floats, Floats]:
    """The normalised vectors of the known items, newest first, and their ages."""
    memory, ages = np.empty((len(history), items.shape[1]), np.float32), np.empty(len(history), np.float32)
    size, age, moment = 0, 0, 0
    for i in range(len(history) - 1, -1, -1):
        if 0 <= history[i] < len(items) and _normalise(items[history[i]], memory[size]):
            if not size or moments[i] != moment:
                age, moment = age + 1, moments[i]
            ages[size] = age
            size += 1
    return memory[:size], ages[:size]


@njit(cache=True, fastmath=True)
def _attend(state: Floats, memory: Floats, ages: Floats, log_ages: Floats, maps: Floats, recency: Floats) -> None:
    """With one query, the key map can be applied to it, and the value map to the mixture: to no item of `memory`."""
    width = len(state)
    size = width // len(recency)
    scale = np.float32(size**-0.5)
    scratch = np.empty((4, width), np.float32)
    normal, query, probe, values = scratch[0], scratch[1], scratch[2], scratch[3]
    weights = np.empty(len(memory), np.float32)
    _normalise(state, normal)
    _times(maps[0], normal, query)
    for head in range(len(recency)):
        first, last = head * size, (head + 1) * size
        probe[:] = 0
        _add_rows(maps[1][first:last], query[first:last], probe)
        _times(memory, probe, weights)
        for i in range(len(weights)):
            weights[i] = weights[i] * scale + recency[head, 0] * log_ages[i] + recency[head, 1] / ages[i]
        highest, total = weights.max(), np.float32(0)
        for i in range(len(weights)):
            weights[i] = np.exp(weights[i] - highest)
            total += weights[i]
        probe[:] = 0
        _add_rows(memory, weights, probe)
        probe /= total
        _times(maps[2][first:last], probe, values[first:last])
    _times(maps[3], values, query)
    state += query


@njit(cache=True, fastmath=True)
def _feed_forward(state: Floats, maps: Floats) -> None:
    normal = np.empty_like(state)
    gates, hidden = np.empty(maps.shape[1], np.float32), np.empty(maps.shape[1], np.float32)
    _normalise(state, normal)
    _times(maps[0], normal, gates)
    _times(maps[1], normal, hidden)
    for i in range(len(hidden)):
        hidden[i] *= max(gates[i], np.float32(0))
    _add_rows(maps[2], hidden, state)


@njit(cache=True, fastmath=True)
def _encode(
    history: Ints, moments: Ints, items: Floats, attention: Floats, recency: Floats, feed_forward: Floats, head: Floats
) -> Floats:
    memory, ages = _recall(history, moments, items)
    state = np.zeros(items.shape[1], np.float32)
    if not len(memory):
        return state
    latest = np.count_nonzero(ages == 1)
    _add_rows(memory[:latest], np.full(latest, 1 / latest, np.float32), state)
    log_ages = np.log(ages)
    for block in range(len(attention)):
        _attend(state, memory, ages, log_ages, attention[block], recency[block])
        _feed_forward(state, feed_forward[block])
    _normalise(state, state)
    return state * head[0] + head[1]
