"""Whether a list had a choice on a bound. Only such lists steer a target, and only they are judged by it."""

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.fairness.lists import MaxPer
from multifr.measurement.metrics import PATIENCE

_ROUNDING = 1e-9


def share_range(inside: Ints, outside: Ints, k: int | Ints) -> tuple[Floats, Floats]:
    """The least and the greatest share of a list's exposure that a group can get.

    `inside` and `outside` count the list's eligible items in the group and not in it. Exposure falls geometrically,
    so the range is the same for a later page as for the first.
    """
    whole = np.maximum(1 - PATIENCE ** np.minimum(inside + outside, k), _ROUNDING)
    return 1 - (1 - PATIENCE ** np.minimum(outside, k)) / whole, (1 - PATIENCE ** np.minimum(inside, k)) / whole


def room_under(max_per: MaxPer, eligible: Ints, membership: csr_array) -> tuple[Ints, Ints]:
    """How many items inside each bound's group, and how many outside it, the limits let one list hold at most."""
    rows, n_bounds = membership[eligible], membership.shape[1]
    items = np.repeat(eligible, np.diff(rows.indptr))
    limits, found = np.append(max_per.limits, len(eligible)), []
    for firsts in max_per.firsts:
        sizes = np.bincount(firsts[eligible], minlength=len(limits))
        room = np.minimum(sizes, limits)
        pairs, shared = np.unique(rows.indices.astype(np.int64) * len(limits) + firsts[items], return_counts=True)
        bounds, groups = np.divmod(pairs, len(limits))
        lost = room[groups] - np.minimum(sizes[groups] - shared, limits[groups])
        inside = np.bincount(bounds, np.minimum(shared, limits[groups]), n_bounds)
        found.append([inside, room.sum() - np.bincount(bounds, lost, n_bounds)])
    inside, outside = np.min(found, axis=0).astype(np.int64)
    return inside, outside


def had_choice(inside: Ints, outside: Ints, k: int | Ints, low: Floats, high: Floats) -> Mask:
    """For each bound, whether the list could both meet and miss it. No floor is a `low` of 0, no ceiling a `high` of 1.

    The arguments broadcast, so one call may cover many lists too.
    """
    least, most = share_range(inside, outside, k)
    low, high = low - _ROUNDING, high + _ROUNDING
    return (most >= low) & (least <= high) & ((least < low) | (most > high)) & (inside > 0) & (outside > 0)
