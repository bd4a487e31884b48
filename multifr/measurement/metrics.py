"""The one definition of each metric, shared by training reports, offline evaluation and the live audit.

`lists` is (lists, k) of item keys, padded with -1. A figure that cannot be computed is NaN.
"""

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import Grouping

PATIENCE = 0.8
# The length of a list by default, and the one at which models, budgets and previews are judged.
CUTOFF = 20


def discounts(k: int, first_rank: int = 1) -> Floats:
    return 1 / np.log2(np.arange(first_rank, first_rank + k) + 1)


def exposure_weights(k: int, first_rank: int = 1, patience: float = PATIENCE) -> Floats:
    return patience ** np.arange(first_rank - 1, first_rank - 1 + k)


def hits(lists: Ints, relevant: csr_array) -> Mask:
    """Which slots hold an item of the same row of `relevant`."""
    found = np.zeros(lists.shape, np.bool_)
    rows, slots = np.nonzero(lists >= 0)
    if len(rows):
        found[rows, slots] = relevant[rows, lists[rows, slots]] != 0
    return found


def ndcg_curve(found: Mask, n_relevant: Ints) -> Floats:
    """NDCG@1 … NDCG@k of each list, over an ideal of min(k, relevant items) hits; 0 where nothing is relevant."""
    k = found.shape[1]
    ideal = np.cumsum(discounts(k))[np.clip(n_relevant[:, None], 1, np.arange(1, k + 1)) - 1]
    return np.cumsum(found * discounts(k), axis=1) / ideal


def ndcg(lists: Ints, relevant: csr_array) -> Floats:
    return ndcg_curve(hits(lists, relevant), np.diff(relevant.indptr))[:, -1]


def recall(lists: Ints, relevant: csr_array) -> Floats:
    return hits(lists, relevant).sum(axis=1) / np.maximum(np.diff(relevant.indptr), 1)


def slot_counts(lists: Ints, n_items: int) -> Ints:
    return np.bincount(lists[lists >= 0], minlength=n_items)


def item_exposure(lists: Ints, n_items: int, patience: float = PATIENCE) -> Floats:
    weights = np.broadcast_to(exposure_weights(lists.shape[1], patience=patience), lists.shape)
    return np.bincount(lists[lists >= 0], weights[lists >= 0], n_items).astype(np.float64, copy=False)


def well_shown(exposure: Floats) -> Mask:
    """The most shown items, which take nine tenths of this exposure. By plain lists', all others are *under-shown*."""
    order, head = np.argsort(-exposure, kind="stable"), np.zeros(len(exposure), np.bool_)
    head[order[np.cumsum(exposure[order]) <= 0.9 * exposure.sum()]] = exposure.any()
    return head


def under_shown_hits(lists: Ints, found: Mask, head: Mask) -> float:
    """The hits of items outside the `head`, weighted by attention, per list."""
    return float(((found & ~head[lists]) @ exposure_weights(lists.shape[1])).mean())


def gini(amounts: Floats | Ints) -> float:
    """Eq. 5.1. Pass every available item, shown or not."""
    total, n = float(amounts.sum()), len(amounts)
    if total <= 0:
        return float("nan")
    return float((2 * np.arange(1, n + 1) - n - 1) @ np.sort(amounts).astype(np.float64) / (n * total))


def coverage(slots: Floats | Ints) -> float:
    return float(np.mean(slots > 0)) if len(slots) else float("nan")


def group_shares(amounts: Floats | Ints | Mask, grouping: Grouping) -> Floats:
    """Each group's share of what the attribute's labelled items received."""
    totals = grouping.totals(amounts)
    return totals / totals.sum() if totals.sum() > 0 else np.full(len(totals), np.nan)


def popularity_rate(slots: Floats | Ints, popularity: Grouping) -> float:
    return float(group_shares(slots, popularity)[-1])


def diversity(slots: Floats | Ints, popularity: Grouping) -> float:
    """Eq. 5.2, Simpson's index, on the slot counts of the five popularity groups."""
    counts = popularity.totals(slots)[1:]
    total = counts.sum()
    return float(1 - (counts * (counts - 1)).sum() / (total * (total - 1))) if total > 1 else float("nan")


def producer_disparity(shares: Floats, target: Floats) -> float:
    """Disparity_i, Eq. 4.4: the squared distance of the groups' exposure shares from their targets."""
    return float(np.square(shares - target).sum())


def consumer_disparity(group_curves: Floats) -> float:
    """Disparity_u, Eq. 4.2: the mean squared distance between two groups' mean NDCG curves, given as (groups, k)."""
    if len(group_curves) < 2:
        return float("nan")
    # The mean over pairs equals twice the sample variance, which needs no loop over pairs.
    return float(2 * group_curves.var(axis=0, ddof=1).sum())
