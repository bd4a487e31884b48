"""FA*IR: Zehlike et al., "FA*IR: A Fair Top-k Ranking Algorithm", CIKM 2017.

Every prefix i holds at least the α-quantile of Binomial(i, p) protected items; p is the strength. Since k prefixes are
tested, α is lowered to where a list drawn at random with share p fails most nearly one time in ten.

Departure: where one group runs out, the other fills the list.
"""

import numpy as np
from scipy.stats import binom

from multifr.data.arrays import Ints
from multifr.trainer.evaluation.rerankers.problem import Reranking, top_items, values_at

SIGNIFICANCE = 0.1


def minimum_counts(k: int, share: float, alpha: float) -> Ints:
    return binom.ppf(alpha, np.arange(1, k + 1), share).astype(np.int64)


def failure_probability(minimums: Ints, share: float) -> float:
    """The chance that a list whose slots are protected independently falls below some minimum."""
    passing = np.ones(1)
    for minimum in minimums:
        passing = np.convolve(passing, [1 - share, share])
        passing[:minimum] = 0
    return float(1 - passing.sum())


def adjusted_minimums(k: int, share: float) -> Ints:
    # α/k is safe by the union bound.
    low, high = SIGNIFICANCE / k, SIGNIFICANCE
    for _ in range(30):
        middle = (low + high) / 2
        if failure_probability(minimum_counts(k, share, middle), share) <= SIGNIFICANCE:
            low = middle
        else:
            high = middle
    tables = (minimum_counts(k, share, alpha) for alpha in (low, high))
    return min(tables, key=lambda minimums: abs(failure_probability(minimums, share) - SIGNIFICANCE))


def rerank(problem: Reranking, strength: float, rng: np.random.Generator) -> Ints:
    protected, others = (
        top_items(np.where(group, problem.scores, -np.inf), problem.k)
        for group in (problem.protected, ~problem.protected)
    )
    users, taken = np.arange(problem.n_users), np.zeros(problem.n_users, np.int64)
    lists = np.empty_like(others)
    for rank, minimum in enumerate(adjusted_minimums(problem.k, strength)):
        heads = np.column_stack([protected[users, taken], others[users, rank - taken]])
        protected_score, other_score = values_at(problem.scores, heads).T
        take_protected = (heads[:, 0] >= 0) & ((taken < minimum) | (protected_score >= other_score))
        lists[:, rank] = np.where(take_protected, heads[:, 0], heads[:, 1])
        taken += take_protected
    return problem.every_pass(lists)
