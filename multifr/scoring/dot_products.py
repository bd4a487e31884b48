"""A few queries' vectors times many items'."""

import numpy as np

from multifr.data.arrays import Floats
from multifr.data.kernels import kernel

# So many rows stay in the fastest cache while all the vectors pass over them.
_TILE = 48


@kernel(fastmath=True)
def dot_products(vectors: Floats, rows: Floats) -> Floats:
    """`vectors @ rows.T`. BLAS repacks the rows for each product, which for a few vectors takes as long again.

    Three rows meet four vectors at a time, or the last one or two, since twelve sums fit the registers.
    """
    found = np.empty((len(vectors), len(rows)), np.float32)
    last_vector, last_row = np.uint64(len(vectors) - 1), np.uint64(len(rows) - 1)
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for tile in range(0, len(rows), _TILE):
        for first in range(0, len(vectors), 4):
            a = np.uint64(first)
            b, c, d = min(a + one, last_vector), min(a + two, last_vector), min(a + three, last_vector)
            for row in range(tile, min(tile + _TILE, len(rows)), 3):
                x = np.uint64(row)
                y, z = min(x + one, last_row), min(x + two, last_row)
                ax = ay = az = bx = by = bz = cx = cy = cz = dx = dy = dz = np.float32(0)
                if c == b:
                    for k in range(rows.shape[1]):
                        p, q, r = rows[x, k], rows[y, k], rows[z, k]
                        ax, ay, az = ax + vectors[a, k] * p, ay + vectors[a, k] * q, az + vectors[a, k] * r
                        bx, by, bz = bx + vectors[b, k] * p, by + vectors[b, k] * q, bz + vectors[b, k] * r
                else:
                    for k in range(rows.shape[1]):
                        p, q, r = rows[x, k], rows[y, k], rows[z, k]
                        ax, ay, az = ax + vectors[a, k] * p, ay + vectors[a, k] * q, az + vectors[a, k] * r
                        bx, by, bz = bx + vectors[b, k] * p, by + vectors[b, k] * q, bz + vectors[b, k] * r
                        cx, cy, cz = cx + vectors[c, k] * p, cy + vectors[c, k] * q, cz + vectors[c, k] * r
                        dx, dy, dz = dx + vectors[d, k] * p, dy + vectors[d, k] * q, dz + vectors[d, k] * r
                    found[c, x], found[c, y], found[c, z] = cx, cy, cz
                    found[d, x], found[d, y], found[d, z] = dx, dy, dz
                found[a, x], found[a, y], found[a, z] = ax, ay, az
                found[b, x], found[b, y], found[b, z] = bx, by, bz
    return found
