"""Whether a list had a choice on a bound. Only such lists steer a target, and only they are judged by it."""

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.measurement.metrics import PATIENCE

_ROUNDING = 1e-9


def share_range(inside: Ints, outside: Ints, k: int | Ints) -> tuple[Floats, Floats]:
    """The least and the greatest share of a list's exposure that a group can get.

    `inside` and `outside` count the list's eligible items in the group and not in it. Exposure falls geometrically,
    so the range is the same for a later page as for the first.
    """
    whole = np.maximum(1 - PATIENCE ** np.minimum(inside + outside, k), _ROUNDING)
    return 1 - (1 - PATIENCE ** np.minimum(outside, k)) / whole, (1 - PATIENCE ** np.minimum(inside, k)) / whole


def had_choice(inside: Ints, outside: Ints, k: int | Ints, low: Floats, high: Floats) -> Mask:
    """For each bound, whether the list could both meet and miss it. No floor is a `low` of 0, no ceiling a `high` of 1.

    The arguments broadcast, so one call may cover many lists too.
    """
    least, most = share_range(inside, outside, k)
    low, high = low - _ROUNDING, high + _ROUNDING
    return (most >= low) & (least <= high) & ((least < low) | (most > high)) & (inside > 0) & (outside > 0)
