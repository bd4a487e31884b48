"""A difference of two means that may be looked at as often as one likes while its users keep coming.

The interval is the normal-mixture confidence sequence of Robbins (1970), with an estimated variance (Waudby-Smith,
Arbour, Sinha, Kennedy and Ramdas, "Time-uniform central limit theory and asymptotic confidence sequences").
"""

from collections.abc import Sequence
from itertools import combinations
from math import ceil, exp, log, sqrt
from typing import Literal, NamedTuple, Self

from multifr.data.arrays import Floats
from multifr.measurement.statistics import LEVEL

# Differences within this share of the baseline are not worth waiting for.
NEGLIGIBLE = 0.02

# The interval is tightest, at about three standard errors, with some sixteen times as many users in each group. With
# far fewer it is wide, which is when a mean of heavy-tailed values is least normal.
_MIXTURE_USERS = 100
_MOST_GROWTH = 1e9
# Where all values are the same, the means can still differ in their last digits.
_LEAST_ERROR = 1e-9

Verdict = Literal["higher", "lower", "equal", "open"]


class Moments(NamedTuple):
    users: float
    mean: float
    variance: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        return cls(len(values), float(values.mean()), float(values.var(ddof=1)))


class Difference(NamedTuple):
    """`users_needed` are how many more of both groups would close an open verdict, if the estimates held."""

    estimate: float
    interval: tuple[float, float]
    verdict: Verdict
    users_needed: int | None


class Gap(NamedTuple):
    """The highest of several means less the lowest."""

    estimate: float
    interval: tuple[float, float]
    p_value: float


def _error_and_information(group: Moments, baseline: Moments) -> tuple[float, float]:
    both, users = (group, baseline), group.users + baseline.users
    # A small group that has not yet met its big spenders looks both poor and sure of it.
    pooled = sum(each.users * each.variance for each in both) / users
    error = sqrt(sum(max(each.variance, pooled) / each.users for each in both))
    return max(error, _LEAST_ERROR), group.users * baseline.users / users / _MIXTURE_USERS


def _margin(error: float, information: float, level: float) -> float:
    return error * sqrt((1 + 1 / information) * log((1 + information) / level**2))


def gap(groups: Sequence[Moments]) -> Gap:
    """Over all pairs at once. Among equal groups, the chance that the p-value ever falls to p is about p at most."""
    pairs = [(abs(a.mean - b.mean), *_error_and_information(a, b)) for a, b in combinations(groups, 2)]
    low, high, p_value = 0.0, 0.0, 1.0
    for size, error, information in pairs:
        margin = _margin(error, information, LEVEL / len(pairs))
        low, high = max(low, size - margin), max(high, size + margin)
        # The level at which the margin equals the size.
        level = sqrt(1 + information) * exp(-((size / error) ** 2) / (2 + 2 / information))
        p_value = min(p_value, level * len(pairs))
    return Gap(max(size for size, *_ in pairs), (low, high), p_value)


def difference(group: Moments, baseline: Moments, level: float = LEVEL) -> Difference:
    """The chance that the interval ever misses the true difference is about `level` at most."""
    users, estimate = group.users + baseline.users, group.mean - baseline.mean
    error, information = _error_and_information(group, baseline)

    def margin(growth: float) -> float:
        return _margin(error / sqrt(growth), growth * information, level)

    size, negligible = abs(estimate), NEGLIGIBLE * abs(baseline.mean)
    interval = estimate - margin(1), estimate + margin(1)
    if margin(1) < size:
        return Difference(estimate, interval, "higher" if estimate > 0 else "lower", None)
    if margin(1) <= negligible - size:
        return Difference(estimate, interval, "equal", None)
    enough = max(size, negligible - size)
    if margin(_MOST_GROWTH) >= enough:
        return Difference(estimate, interval, "open", None)
    from scipy.optimize import brentq  # Slow to load, and needed only while a test is open.

    growth = brentq(lambda growth: margin(growth) - enough, 1, _MOST_GROWTH)
    return Difference(estimate, interval, "open", ceil(users * (growth - 1)))
