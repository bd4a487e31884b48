"""A difference of two means that may be looked at as often as one likes while its users keep coming.

The interval is the normal-mixture confidence sequence of Robbins (1970), with an estimated variance (Waudby-Smith,
Arbour, Sinha, Kennedy and Ramdas, "Time-uniform central limit theory and asymptotic confidence sequences").
"""

from math import ceil, log, sqrt
from typing import Literal, NamedTuple, Self

from multifr.data.arrays import Floats
from multifr.measurement.statistics import LEVEL

# Differences within this share of the baseline are not worth waiting for.
NEGLIGIBLE = 0.02

# The interval is tightest, at about three standard errors, with some sixteen times as many users in each group. With
# far fewer it is wide, which is when a mean of heavy-tailed values is least normal.
_MIXTURE_USERS = 100
_MOST_GROWTH = 1e9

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


def difference(group: Moments, baseline: Moments, level: float = LEVEL) -> Difference:
    """The chance that the interval ever misses the true difference is about `level` at most."""
    both = group, baseline
    users, estimate = group.users + baseline.users, group.mean - baseline.mean
    # A small group that has not yet met its big spenders looks both poor and sure of it.
    pooled = sum(each.users * each.variance for each in both) / users
    error = sqrt(sum(max(each.variance, pooled) / each.users for each in both))

    def margin(growth: float) -> float:
        information = growth * group.users * baseline.users / users / _MIXTURE_USERS
        return error * sqrt((1 + 1 / information) * log((1 + information) / level**2) / growth)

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
