"""FairCo: Morik et al., "Controlling Fairness and Bias in Dynamic Learning-to-Rank", SIGIR 2020.

Add to each score λ times the gap between the best-served group's cumulative exposure per merit and that of the item's
own group. Exposure is 1/log₂(1 + rank), and merit the mean relevance over the users met so far.

Departures: every item is its own group, so that it competes on the item Gini; relevance is the model's, not estimated
from clicks; and λ is the strength in units of the scores' spread per fair share of one pass.
"""

import numpy as np

from multifr.data.arrays import Ints
from multifr.measurement.metrics import discounts
from multifr.trainer.evaluation.rerankers.problem import Reranking, best_of

LEAST_MERIT = 0.01


def rerank(problem: Reranking, strength: float, rng: np.random.Generator) -> Ints:
    lists, attention = problem.empty_lists(), discounts(problem.k)
    gain = strength * problem.spread / (problem.mean_slots * attention.mean())
    exposure, relevance = np.zeros((2, len(problem.available)))
    for met, (turn, user) in enumerate(problem.arrivals(rng), 1):
        relevance += problem.relevance[user].clip(0)
        per_merit = exposure / np.maximum(relevance / met, LEAST_MERIT)
        # The best-served group's term is the same for every item, so it changes no ranking.
        chosen = best_of(problem.scores[user] - gain * per_merit, problem.k)
        exposure[chosen] += attention[: len(chosen)]
        lists[turn, user, : len(chosen)] = chosen
    return lists
