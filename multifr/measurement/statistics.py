"""Whether groups of users differ in a mean, and how sure that is. Each value is one user's."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from multifr.data.arrays import Floats, Ints

LEVEL = 0.05

# A small group's variance is unreliable, so each is drawn towards everybody's as if by this many more users.
_PRIOR_USERS = 10
# Fewer draws where groups are so many that each is costly.
_USUAL_DRAWS, _FEWEST_DRAWS, _DRAWN_GROUPS = 4000, 1000, 1_000_000
_SHUFFLED_VALUES = 100_000
_FEWEST_SHUFFLES = 25
_FEWEST_RUNS = 24
_VALUES_AT_ONCE = 500_000
_EXTREME_GROUPS = 100


@dataclass(frozen=True)
class Comparison:
    """Per group: its mean and the margin of its interval. `outlier` stands farthest from the rest.

    `p_uncorrected` allows for all the groups, and everything else for the other comparisons too.
    """

    means: Floats
    margins: Floats
    outlier: int
    behind: Ints
    p_uncorrected: float
    p_value: float
    gap_interval: tuple[float, float]

    @property
    def gap(self) -> float:
        return float(np.ptp(self.means))

    @property
    def differs(self) -> bool:
        return self.p_value <= LEVEL


def compare(values: Floats, codes: Ints, share: float = 1) -> Comparison:
    return compare_each([(values, codes)], share)[0]


def compare_each(samples: Sequence[tuple[Floats, Ints]], share: float = 1) -> list[Comparison]:
    """Comparisons of (values, codes) whose chance of any false alarm is at most `share` of `LEVEL`.

    By Holm's rule, one that finds a gap hands its part of that chance on to the others.
    """
    tests = [_Test(values, codes, LEVEL * share / len(samples)) for values, codes in samples]
    least = np.array([test.p_values.min() for test in tests])
    factors = (len(tests) - np.searchsorted(np.sort(least), least)) / share
    return [
        test.concluded(min(float((least * factors)[least <= p_value].max()), 1.0), LEVEL / factor)
        for test, p_value, factor in zip(tests, least, factors, strict=True)
    ]


class _Test:
    """A permutation test of the largest studentised difference between a group and the rest (Westfall and Young).

    Studentising keeps the test valid where one group's users are noisier, as users with few lists are. `codes` run
    from 0, over two or more groups of two or more. `strictest` is the lowest level at which it may be judged.
    """

    def __init__(self, values: Floats, codes: Ints, strictest: float) -> None:
        self._sizes, self._strictest = np.bincount(codes), strictest
        sizes, centred = self._sizes, values - values.mean()
        sums, squares = (np.bincount(codes, terms).astype(np.float64) for terms in (centred, centred**2))
        self._means = np.bincount(codes, values) / sizes
        self._errors = np.sqrt(_variances(sums, squares, sizes, squares.sum() / len(values)) / sizes)
        self._observed = _studentised(sums, squares, sizes, squares.sum())
        extremes = np.sort(_permuted_extremes(centred, sizes, strictest))
        as_far = len(extremes) - np.searchsorted(extremes, np.abs(self._observed) - 1e-9)
        self.p_values = (1 + as_far) / (1 + len(extremes))

    def concluded(self, p_value: float, level: float) -> Comparison:
        differs, sizes = p_value <= LEVEL, self._sizes
        low, high = _gap_interval(self._means, self._errors, sizes, self._strictest)
        return Comparison(
            means=self._means,
            margins=self._errors * stdtrit(sizes - 1, 1 - LEVEL / (2 * len(sizes))),
            outlier=int(np.abs(self._observed).argmax()),
            behind=np.flatnonzero(differs & (self.p_values <= level) & (self._observed < 0)),
            p_uncorrected=float(self.p_values.min()),
            p_value=p_value,
            gap_interval=(low if differs else 0.0, high),
        )


def compare_means(means: Floats, errors: Floats, sizes: Floats, share: float = 1) -> Comparison:
    """Where only each group's mean and its standard error are known: z tests against the rest, by Bonferroni's rule."""
    rest, tests = sizes.sum() - sizes, len(sizes) if len(sizes) > 2 else 1
    totals, variances = sizes * means, (sizes * errors) ** 2
    z = (means - (totals.sum() - totals) / rest) / np.sqrt(errors**2 + (variances.sum() - variances) / rest**2)
    p_values = np.minimum(2 * ndtr(-np.abs(z)) * tests, 1)
    p_value = min(float(p_values.min()) / share, 1.0)
    low, high = _gap_interval(means, errors, sizes.astype(np.int64), LEVEL * share)
    return Comparison(
        means=means,
        margins=errors * normal_margin(LEVEL / len(sizes)),
        outlier=int(np.abs(z).argmax()),
        behind=np.flatnonzero((p_values <= LEVEL * share) & (z < 0)),
        p_uncorrected=float(p_values.min()),
        p_value=p_value,
        gap_interval=(low if p_value <= LEVEL else 0.0, high),
    )


def normal_margin(level: float) -> float:
    """In standard errors, on either side."""
    return float(ndtri(1 - level / 2))


def margin_of_mean(values: Floats) -> float:
    return float(stdtrit(len(values) - 1, 1 - LEVEL / 2) * values.std(ddof=1) / np.sqrt(len(values)))


def _variances(sums: Floats, squares: Floats, sizes: Ints, overall: float) -> Floats:
    return (np.maximum(squares - sums**2 / sizes, 0) + _PRIOR_USERS * overall) / (sizes - 1 + _PRIOR_USERS)


def _studentised(sums: Floats, squares: Floats, sizes: Ints, all_squares: float) -> Floats:
    """Welch's t of each group against the rest, for values that sum to zero."""
    others = sizes.sum() - sizes
    overall = max(all_squares / sizes.sum(), 1e-18)
    own = _variances(sums, squares, sizes, overall) / sizes
    rest = _variances(-sums, all_squares - squares, others, overall) / others
    return (sums / sizes + sums / others) / np.sqrt(own + rest)


def _permuted_extremes(centred: Floats, sizes: Ints, level: float) -> Floats:
    """The largest |t| in each of some thousands of random assignments of the users to groups of these sizes.

    Dealing a shuffled ring of users out in runs is such an assignment, and costs one subtraction per run. So each
    shuffle serves several draws, which start anywhere on the ring and deal the groups' runs in an order of their own.
    """
    # Equal values, in any order, give equal results. A fixed seed would repeat one sampling error in every audit.
    ordered = np.sort(centred)
    n, rng = len(ordered), np.random.default_rng(zlib.crc32(np.rint(ordered * 1e6).astype(np.int64).tobytes()))
    # With fewer than 1 / level draws, no gap could ever be found.
    draws = max(min(_DRAWN_GROUPS // len(sizes), _USUAL_DRAWS), _FEWEST_DRAWS, int(2 / level))
    shuffles = min(max(_SHUFFLED_VALUES // n, _FEWEST_SHUFFLES), draws)
    runs_per_group = -(-_FEWEST_RUNS // len(sizes))
    run_lengths = np.diff(sizes[:, None] * np.arange(runs_per_group + 1) // runs_per_group).ravel()
    draws_per_shuffle = -(-draws // shuffles)
    at_once = max(_VALUES_AT_ONCE // max(n, draws_per_shuffle * len(run_lengths)), 1)
    extremes = []
    for done in range(0, shuffles, at_once):
        rings = rng.permuted(np.tile(ordered, (min(at_once, shuffles - done), 1)), axis=1)
        starts = _deal(run_lengths, len(rings) * draws_per_shuffle, rng).reshape(len(rings), -1)
        ends = starts + np.tile(run_lengths, draws_per_shuffle)
        sums, squares = (
            _sums_between(values, starts, ends).reshape(-1, len(sizes), runs_per_group).sum(axis=2)
            for values in (rings, rings**2)
        )
        extremes.append(np.abs(_studentised(sums, squares, sizes, float(ordered @ ordered))).max(axis=1))
    return np.concatenate(extremes)


def _deal(run_lengths: Ints, draws: int, rng: np.random.Generator) -> Ints:
    """(draws, runs): where on the ring each run starts."""
    n = run_lengths.sum()
    order = rng.permuted(np.tile(np.arange(len(run_lengths)), (draws, 1)), axis=1)
    lengths, starts = run_lengths[order], np.empty_like(order)
    np.put_along_axis(starts, order, np.cumsum(lengths, axis=1) - lengths + rng.integers(n, size=(draws, 1)), axis=1)
    return starts % n


def _sums_between(rings: Floats, starts: Ints, ends: Ints) -> Floats:
    n = rings.shape[1]
    before = np.cumsum(rings, axis=1) - rings
    wrapped = ends >= n
    return (
        np.take_along_axis(before, ends - n * wrapped, axis=1)
        - np.take_along_axis(before, starts, axis=1)
        + wrapped * rings.sum(axis=1, keepdims=True)
    )


def _gap_interval(means: Floats, errors: Floats, sizes: Ints, level: float) -> tuple[float, float]:
    """Intervals that hold for all pairs at once also bound the largest difference, and can include zero."""
    pairs = len(means) * (len(means) - 1) / 2
    reach = errors * stdtrit(sizes - 1, 1 - level / (2 * pairs))
    orders = [np.argsort(means + side * reach) for side in (-1, 0, 1)]
    extreme = np.unique([np.r_[order[:_EXTREME_GROUPS], order[-_EXTREME_GROUPS:]] for order in orders])
    means, reach = means[extreme], reach[extreme]
    differences, margins = means[:, None] - means, np.hypot(reach[:, None], reach)
    np.fill_diagonal(margins, 0)
    return float((differences - margins).max()), float((differences + margins).max())


def adjusted_means(values: Floats, codes: Ints, covariates: Floats) -> Floats:
    """Each group's mean, had it everybody's mean covariates: an analysis of covariance, with slopes within groups."""
    sizes = np.bincount(codes)
    means = np.bincount(codes, values) / sizes
    typical = np.column_stack([np.bincount(codes, column) / sizes for column in covariates.T])
    within = covariates - typical[codes]
    slopes = np.linalg.pinv(within.T @ within, 1e-9, hermitian=True) @ (within.T @ (values - means[codes]))
    return means - (typical - covariates.mean(axis=0)) @ slopes
