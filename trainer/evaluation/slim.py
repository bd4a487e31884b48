"""Balanced Neighborhood SLIM: Burke, Sonboli and Ordoñez-Gauger, FAT* 2018.

Minimise ½‖R - WR‖² + λ₁‖W‖₁ + ½λ₂‖W‖² + ½λ₃ Σ_i (Σ_k p_k w_ik)² over W ≥ 0 with a zero diagonal, where p_k is 1 for a
protected neighbour and -1 for another. R's rows are users to balance consumers, and items to balance providers.

Departure: a row's neighbours are its most similar rows of each group, as in SLIM with feature selection. That leaves
one small problem per row, and coordinate descent solves many of them at once.
"""

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.errors import InvalidInput

NEIGHBOURS_PER_GROUP = 50
MOST_ROWS = 20_000
ROWS_AT_ONCE = 256
MOST_SWEEPS = 300
TOLERANCE = 1e-5


def fit(liked: csr_array, signs: Floats, lasso: float, ridge: float, balance: float) -> csr_array:
    """W, so that `W @ liked` gives the scores. `signs` is p, with 0 for a row whose group is unknown."""
    n = liked.shape[0]
    if n > MOST_ROWS:
        raise InvalidInput(f"SLIM takes at most {MOST_ROWS:,} users or items, not {n:,}; leave it out of --method.")
    gram = np.empty((n, n), np.float32)
    blocks = np.array_split(np.arange(n), -(-n // ROWS_AT_ONCE))
    for rows in blocks:
        gram[rows] = (liked[rows] @ liked.T).toarray()
    neighbours = np.vstack([_neighbours(gram, rows, signs) for rows in blocks])
    weights = np.empty(neighbours.shape, np.float32)
    for rows in blocks:
        near = neighbours[rows].T
        curvature = gram[near[:, None], near[None]] + balance * signs[near][:, None] * signs[near][None]
        curvature += ridge * np.eye(len(near))[:, :, None]
        weights[rows] = _descend(curvature.astype(np.float32), gram[rows, near] - lasso, near != rows).T
    offsets = np.arange(n + 1) * neighbours.shape[1]
    return csr_array((weights.ravel(), neighbours.ravel(), offsets), shape=(n, n))


def _neighbours(gram: Floats, rows: Ints, signs: Floats) -> Ints:
    similarity = gram[rows] / np.sqrt(np.maximum(gram.diagonal(), 1))
    groups = (np.flatnonzero(signs == sign) for sign in np.unique(signs))
    return np.hstack([group[np.argsort(-similarity[:, group], axis=1)[:, :NEIGHBOURS_PER_GROUP]] for group in groups])


def _descend(curvature: Floats, pull: Floats, free: Mask) -> Floats:
    """Minimises ½wᵀHw - bᵀw over w ≥ 0 for each problem along the last axis, moving only the `free` weights."""
    weights = np.zeros_like(pull)
    steps = free / curvature.diagonal().T
    for _ in range(MOST_SWEEPS):
        before = weights.copy()
        for j, row in enumerate(curvature):
            weights[j] = np.maximum(weights[j] + steps[j] * (pull[j] - np.einsum("kp,kp->p", row, weights)), 0)
        if np.abs(weights - before).max() < TOLERANCE:
            break
    return weights
