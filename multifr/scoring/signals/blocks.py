"""Items' vectors as bytes, for finding candidates. A scan waits for memory, so it takes a quarter of the time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.kernels import kernel

BLOCK = 64
_MOST = 127
_BLOCKS_AT_ONCE = 256


@dataclass(frozen=True)
class Blocks:
    """`keys` is (blocks, BLOCK), padded with -1. An item's vector is about its `codes` times its scale."""

    keys: Ints
    codes: Ints
    scales: Floats

    @classmethod
    def of(cls, keys: Ints, vectors: Floats) -> Self:
        """With a vector for each key."""
        padding = -len(keys) % BLOCK
        keys = np.pad(keys.astype(np.int32), (0, padding), constant_values=-1).reshape(-1, BLOCK)
        codes, scales = np.zeros((keys.size, vectors.shape[1]), np.int8), np.zeros(keys.size, np.float32)
        for start in range(0, len(vectors), BLOCK * _BLOCKS_AT_ONCE):
            rows = slice(start, min(start + BLOCK * _BLOCKS_AT_ONCE, len(vectors)))
            scales[rows] = np.abs(vectors[rows]).max(axis=1) / _MOST + 1e-30
            codes[rows] = np.rint(vectors[rows] / scales[rows, None])
        return cls(keys, codes.reshape(*keys.shape, vectors.shape[1]), scales.reshape(keys.shape))

    def scan(self, vector: Floats, listable: Mask, blocks: Ints | None = None) -> tuple[Ints, Floats]:
        """The listable items of some blocks, or of all, and about their dot products with the vector."""
        blocks = np.arange(len(self.keys)) if blocks is None else blocks
        return _scan(blocks, self.keys, self.codes, self.scales, listable, vector)


@kernel(fastmath=True)
def _scan(blocks: Ints, keys: Ints, codes: Ints, scales: Floats, listable: Mask, vector: Floats) -> tuple[Ints, Floats]:
    found, scores, n = np.empty(len(blocks) * BLOCK, np.int32), np.empty(len(blocks) * BLOCK, np.float32), 0
    unit, whole = np.float32(1e-30), np.empty(len(vector), np.int16)
    for value in vector:
        unit = max(unit, np.float32(abs(value) / 2**12))
    for column in range(len(vector)):
        whole[column] = np.int16(vector[column] / unit)
    for block in blocks:
        # Apart from the products, so that the look-ups need not wait for each other.
        first, rows = n, codes[block]
        for place in range(BLOCK):
            key = keys[block, place]
            found[n], n = place, n + (0 <= key < len(listable) and listable[key])
        for at in range(first, n):
            own, total = np.uint32(found[at]), np.int32(0)
            for column in range(len(whole)):
                total = np.int32(total + np.int32(rows[own, column]) * np.int32(whole[column]))
            found[at], scores[at] = keys[block, own], np.float32(total) * unit * scales[block, own]
    return found[:n], scores[:n]
