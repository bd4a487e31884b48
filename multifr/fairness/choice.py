"""Whether a list had a choice on a bound. Only such lists steer a target, and only they are judged by it."""

import numpy as np
from numba import njit, types
from numba.extending import register_jitable

from multifr.data.arrays import Floats, Ints, Mask
from multifr.fairness.kernel import CHANCES, KEYS, MEMBERSHIPS, Memberships, count_eligible, read_only
from multifr.fairness.lists import MaxPer
from multifr.kernel_cache import fingerprinted
from multifr.scoring.scored import Scored

_ROUNDING = 1e-9
_COUNTS, _SHARES = read_only(types.int64), read_only(types.float64)


@register_jitable
def share_range(inside: int, outside: int, cumulative: Floats) -> tuple[float, float]:
    """The least and the greatest share of a list's exposure that a group can get, from the last ranks or the first.

    `inside` and `outside` count the list's eligible items in the group and not in it. `cumulative[n]` is the exposure
    of the first n ranks, up to the list's length.
    """
    k = len(cumulative) - 1
    whole = max(cumulative[min(inside + outside, k)], _ROUNDING)
    return 1 - cumulative[min(outside, k)] / whole, cumulative[min(inside, k)] / whole


@njit((_COUNTS, _COUNTS, _SHARES, _SHARES, _SHARES), cache=True)
@fingerprinted
def had_choice(inside: Ints, outside: Ints, cumulative: Floats, low: Floats, high: Floats) -> Mask:
    """By bound, whether the list could both meet and miss it. No floor is a `low` of 0, no ceiling a `high` of 1."""
    found = np.empty(len(inside), np.bool_)
    for bound in range(len(found)):
        least, most = share_range(inside[bound], outside[bound], cumulative)
        floor, ceiling = low[bound] - _ROUNDING, high[bound] + _ROUNDING
        could_meet, could_miss = most >= floor and least <= ceiling, least < floor or most > ceiling
        found[bound] = could_meet and could_miss and inside[bound] > 0 and outside[bound] > 0
    return found


def room(scored: Scored, max_per: MaxPer | None, members: Memberships, n_bounds: int) -> tuple[Ints, Ints]:
    """How many items inside each bound's group, and how many outside it, one list could hold at most."""
    if max_per is None:
        inside, eligible = count_eligible(*scored, members, n_bounds)
        return inside, eligible - inside
    inside, outside = _room_under(*scored, max_per.firsts[0], max_per.limits, members, n_bounds)
    for firsts in max_per.firsts[1:]:
        others = _room_under(*scored, firsts, max_per.limits, members, n_bounds)
        inside, outside = np.minimum(inside, others[0]), np.minimum(outside, others[1])
    return inside, outside


@njit((KEYS, CHANCES, KEYS, KEYS, MEMBERSHIPS, types.int64), cache=True)
@fingerprinted
def _room_under(
    keys: Ints, chances: Floats, firsts: Ints, limits: Ints, members: Memberships, n_bounds: int
) -> tuple[Ints, Ints]:
    """Under one attribute's limits. Each of its groups is a chain of candidates, from the `latest` back."""
    starts, bounds = members.starts, members.groups
    latest, before = np.zeros(len(limits) + 1, np.uint32), np.empty(len(keys) + 1, np.uint32)
    groups, n_groups = np.empty(len(keys), np.uint32), 0
    for place in range(len(keys)):
        if chances[place] >= 0:
            groups[n_groups] = group = np.uint32(firsts[keys[place]])
            n_groups += latest[group] == 0
            before[place + 1], latest[group] = latest[group], place + 1
    inside, outside, shared = np.zeros(n_bounds, np.int64), np.zeros(n_bounds, np.int64), np.zeros(n_bounds, np.int64)
    met, total = np.empty(n_bounds + 1, np.int32), 0
    for group in groups[:n_groups]:
        link, size, n_met = latest[group], 0, 0
        while link:
            key = keys[link - 1]
            for entry in range(starts[key], starts[key + 1]):
                met[n_met] = bound = bounds[entry]
                n_met += shared[bound] == 0
                shared[bound] += 1
            link, size = before[link], size + 1
        limit = limits[group] if group < len(limits) else size
        total += min(size, limit)
        for at in range(n_met):
            bound = met[at]
            inside[bound] += min(shared[bound], limit)
            outside[bound] += min(size - shared[bound], limit) - min(size, limit)
            shared[bound] = 0
    for bound in range(n_bounds):
        outside[bound] += total
    return inside, outside
