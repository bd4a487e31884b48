"""Equity of attention: Biega, Gummadi and Weikum, "Equity of Attention", SIGIR 2018.

Each list assigns items to ranks so as to minimise Σ |cumulative attention - cumulative relevance|, while it keeps
1 - strength of the plain list's predicted DCG. The candidates are the user's best items and those owed most attention.

Departure: the integer program is solved by pricing its DCG floor, as a few assignment problems. The floor always holds,
and no list of as high a DCG is fairer; but one that lies nearer the floor may be.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from multifr.data.arrays import Floats, Ints
from multifr.measurement.metrics import discounts, exposure_weights
from multifr.trainer.evaluation.rerankers.problem import Reranking, best_of

PRICE_STEPS = 6


def assign(unfairness: Floats, dcg: Floats, floor: float) -> Ints:
    """A candidate for each rank. Both matrices are (ranks, candidates), and the plain list is their diagonal."""
    ranks = np.arange(len(dcg))

    def with_totals(chosen: Ints) -> tuple[Ints, float, float]:
        return chosen, unfairness[ranks, chosen].sum(), dcg[ranks, chosen].sum()

    safe, fair = with_totals(ranks), with_totals(linear_sum_assignment(unfairness)[1])
    if fair[2] >= floor:
        return fair[0]
    for _ in range(PRICE_STEPS):
        # At this price the two lists tie, so whichever beats them lies between them on the convex hull.
        price = (safe[1] - fair[1]) / max(safe[2] - fair[2], 1e-12)
        found = with_totals(linear_sum_assignment(unfairness - price * dcg)[1])
        if found[1] - price * found[2] >= safe[1] - price * safe[2] - 1e-12:
            break
        safe, fair = (found, fair) if found[2] >= floor else (safe, found)
    return safe[0]


def rerank(problem: Reranking, strength: float, rng: np.random.Generator) -> Ints:
    lists = problem.empty_lists()
    attention, discount = exposure_weights(problem.k), discounts(problem.k)
    attention /= attention.sum()
    owed = np.zeros(len(problem.available))
    for turn, user in problem.arrivals(rng):
        gain = problem.relevance[user].clip(0)
        owed += gain / (gain.sum() or 1)
        best = best_of(problem.relevance[user], problem.k)
        claims = np.where(problem.relevance[user] >= 0, owed, -np.inf)
        claims[best] = -np.inf
        candidates, k = np.concatenate([best, best_of(claims, problem.k)]), len(best)
        unfairness = np.abs(attention[:k, None] - owed[candidates]) - np.abs(owed[candidates])
        dcg = np.outer(discount[:k], gain[candidates])
        chosen = candidates[assign(unfairness, dcg, (1 - strength) * dcg.trace())]
        owed[chosen] -= attention[:k]
        lists[turn, user, :k] = chosen
    return lists
