"""P-MMF: Xu et al., "P-MMF: Provider Max-min Fairness Re-ranking in Recommender System", WWW 2023.

Maximise relevance plus λ times the worst-off provider's exposure. Each list is the top k of score less a dual price,
listed by score. The prices follow a gradient with momentum on each provider's remaining budget, and are projected so
that their subsidies average at most λ, which is the strength in units of the scores' spread.

Departures: every item is its own provider, so that it competes on the item Gini, with a budget of one slot in every
list; the horizon is one pass; and prices carry over from pass to pass.
"""

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.trainer.evaluation.rerankers.problem import Reranking, best_of

MOMENTUM = 0.1
STEP = 1.0


def project(prices: Floats, total_subsidy: float) -> Floats:
    """The nearest prices whose negative parts sum to no less than -`total_subsidy`."""
    subsidies = np.sort(np.maximum(-prices, 0))[::-1]
    cut = ((subsidies.cumsum() - total_subsidy) / np.arange(1, len(prices) + 1)).max()
    return prices + np.clip(-prices, 0, max(cut, 0))


def rerank(problem: Reranking, strength: float, rng: np.random.Generator) -> Ints:
    lists, items = problem.empty_lists(), np.flatnonzero(problem.available)
    scores, subsidy = problem.scores.take(items, axis=1), strength * problem.spread
    step = STEP * subsidy / problem.mean_slots
    prices: Floats = np.zeros(len(items))
    velocity = np.zeros(len(items))
    budgets = np.ones((problem.passes, len(items)))
    for turn, user in problem.arrivals(rng):
        chosen = best_of(scores[user] - prices, problem.k)
        chosen = chosen[np.argsort(-scores[user, chosen], kind="stable")]
        lists[turn, user, : len(chosen)] = items[chosen]
        budgets[turn, chosen] -= 1 / problem.n_users
        velocity += MOMENTUM * (budgets[turn] - velocity)
        velocity[chosen] -= MOMENTUM
        prices = project(prices - step * velocity, subsidy * len(items))
    return lists
