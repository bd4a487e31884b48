"""Measures of how lists treat a protected group of items, and of exposure against relevance.

`lists` is (lists, k) of item keys, padded with -1, and `protected` is a mask over item keys. A figure that cannot be
computed is NaN.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import rel_entr

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import Grouping
from multifr.measurement.metrics import PATIENCE, exposure_weights

PREFIX_STEP = 10
# The chance of stopping at each rank: from a reader who sees ten items on average to one who sees two.
PLAUSIBLE_STOPPING = np.linspace(0.1, 0.5, 41)

Distance = Callable[[Floats, float], Floats]


def long_tail(popularity: Grouping) -> Mask:
    """The usual protected group: every item outside the most popular fifth."""
    return popularity.codes != len(popularity.labels) - 1


def protected_slots(lists: Ints, protected: Mask) -> Mask:
    return protected[lists] & (lists >= 0)


def protected_ratio(slots: Floats | Ints, protected: Mask) -> float:
    """Burke et al. 2018: the protected items' slots over the other items'. `slots` is per item."""
    others = slots[~protected].sum()
    return float(slots[protected].sum() / others) if others > 0 else float("nan")


def prefix_shares(marked: Mask) -> Floats:
    """The protected share of each list's first 10, 20, … slots, from `protected_slots`."""
    return (marked.cumsum(axis=1) / np.arange(1, marked.shape[1] + 1))[:, PREFIX_STEP - 1 :: PREFIX_STEP]


def _odds(share: Floats) -> Floats:
    # The paper sets a ratio to 0 where its denominator is 0.
    return np.divide(share, 1 - share, out=np.zeros_like(share), where=share < 1)


PREFIX_DISTANCES: dict[str, Distance] = {
    "rnd": lambda share, overall: np.abs(share - overall),
    "rkl": lambda share, overall: rel_entr(share, overall) + rel_entr(1 - share, 1 - overall),
    "rrd": lambda share, overall: np.abs(_odds(share) - overall / (1 - overall)),
}


def prefix_divergences(shares: Floats, n_protected: int, n_items: int) -> dict[str, Floats]:
    """rND, rKL and rRD (Yang and Stoyanovich 2017) of each row of `prefix_shares`: 0 is fair, 1 the worst possible."""
    lengths = PREFIX_STEP * np.arange(1, shares.shape[1] + 1)
    if not len(lengths) or lengths[-1] > n_items or not 0 < n_protected < n_items:
        return {name: np.full(len(shares), np.nan) for name in PREFIX_DISTANCES}
    divergences = {}
    for name, distance in PREFIX_DISTANCES.items():
        worst = _worst_divergence(distance, lengths, n_protected, n_items)
        total = distance(shares, n_protected / n_items) @ (1 / np.log2(lengths))
        divergences[name] = total / worst if worst > 0 else np.zeros(len(shares))
    return divergences


def _worst_divergence(distance: Distance, lengths: Ints, n_protected: int, n_items: int) -> float:
    """Dynamic programming over each prefix's protected count, since rRD's worst list is not a one-sided one."""
    worst = np.zeros(1)
    for length in lengths:
        padded = np.pad(worst, PREFIX_STEP, constant_values=-np.inf)
        worst = np.lib.stride_tricks.sliding_window_view(padded, PREFIX_STEP + 1).max(axis=1)
        counts = np.arange(length + 1)
        worst += distance(counts / length, n_protected / n_items) / np.log2(length)
        worst[(counts > n_protected) | (length - counts > n_items - n_protected)] = -np.inf
    return float(worst.max())


def attention_gap(marked: Mask | Floats, population_share: float) -> Floats:
    """Sapiezynski et al. 2019: how near any plausible reader brings a list's protected attention to the population's.

    Attention is geometric and sums to 1 over the list. A row of `marked` is one list's `protected_slots`, or the
    protected share of each rank over many lists.
    """
    attention = (1 - PLAUSIBLE_STOPPING) ** np.arange(marked.shape[1])[:, None]
    return np.abs(marked @ (attention / attention.sum(axis=0)) - population_share).min(axis=1)


class ExpectedExposure(NamedTuple):
    disparity: Floats
    relevance: Floats
    loss: Floats


def expected_exposure(
    samples: Ints, relevant: csr_array, n_candidates: Ints, patience: float = PATIENCE
) -> ExpectedExposure:
    """Diaz et al. 2020, per user, from `samples` of shape (lists per user, users, k).

    Ideally a user's relevant items share the top ranks equally, and the rest of their `n_candidates` what is left.
    """
    n_samples, _, k = samples.shape
    weights = exposure_weights(k, patience=patience)
    sample, user, rank = np.nonzero(samples >= 0)
    exposure = csr_array((weights[rank] / n_samples, (user, samples[sample, user, rank])), shape=relevant.shape)
    n_relevant = np.diff(relevant.indptr)
    n_others = n_candidates - n_relevant
    cumulative = np.concatenate([[0], np.cumsum(weights)])
    top = cumulative[np.minimum(n_relevant, k)]
    per_relevant = top / np.maximum(n_relevant, 1)
    per_other = (cumulative[np.minimum(n_candidates, k)] - top) / np.maximum(n_others, 1)
    on_relevant = exposure.multiply(relevant).sum(axis=1)
    disparity = exposure.power(2).sum(axis=1)
    relevance = per_relevant * on_relevant + per_other * (exposure.sum(axis=1) - on_relevant)
    ideal = n_relevant * per_relevant**2 + n_others * per_other**2
    return ExpectedExposure(disparity, relevance, disparity - 2 * relevance + ideal)


def pairwise_counts(lists: Ints, clicked: Mask, protected: Mask) -> Ints:
    """Pairs of a clicked and an unclicked item of one list, which add up over lists.

    The shape is (2, 2, 2): [pairs with the clicked item first, all pairs][clicked is protected][unclicked is].
    """
    marked = protected_slots(lists, protected)
    groups = np.stack([~marked & (lists >= 0), marked])
    chosen, passed = (groups & clicked).astype(np.int64), groups & ~clicked
    n_passed = passed.sum(axis=2, keepdims=True)
    below = n_passed - passed.cumsum(axis=2)
    return np.stack([np.einsum("glr,hlr->gh", chosen, below), chosen.sum(axis=2) @ n_passed[:, :, 0].T])


def pairwise_accuracy(counts: Ints | Floats) -> dict[str, Floats]:
    """Beutel et al. 2019, from `pairwise_counts`: the chance that a clicked item outranks an unclicked one.

    Each value is (the other items', the protected items'), by the group of the clicked item.
    """
    parts = {
        "overall": counts.sum(axis=2),
        "within": counts[:, [0, 1], [0, 1]],
        "between": counts[:, [0, 1], [1, 0]],
    }
    return {
        name: np.divide(won, pairs, out=np.full(2, np.nan), where=pairs > 0) for name, (won, pairs) in parts.items()
    }
