"""FairBandit: the interpolated policy of Mehrotra et al., "Towards a Fair Marketplace", CIKM 2018.

Choose the set that maximises (1 - β) · relevance + β · Σ √(items in a popularity group), with both terms scaled to
[0, 1]; β is the strength. A group's gains only fall as it grows, so taking the k best marginal gains is exact.

Departures: relevance is the model's score rather than a bandit's estimate, as in the Multi-FR thesis; the set is built
from the whole catalogue rather than picked among playlists; and it is listed by score.
"""

import numpy as np

from multifr.data.arrays import Ints
from multifr.trainer.evaluation.rerankers.problem import Reranking, by_score, top_items, values_at


def rerank(problem: Reranking, strength: float, rng: np.random.Generator) -> Ints:
    k, popularity = problem.k, problem.popularity
    groups = [popularity.members(group) for group in np.flatnonzero(popularity.sizes(problem.available)).tolist()]
    most_even = np.sqrt(np.bincount(np.arange(k) % len(groups))).sum()
    fairness_gains = np.diff(np.sqrt(np.arange(k + 1))) / most_even
    items, gains = [], []
    for members in groups:
        relevance = problem.relevance.take(members, axis=1)
        best = top_items(relevance, k)
        gain = (1 - strength) * values_at(relevance, best).clip(0) / k + strength * fairness_gains
        items.append(members[best])
        gains.append(np.where(best >= 0, gain, -np.inf))
    chosen = top_items(np.hstack(gains), k)
    lists = np.where(chosen >= 0, np.take_along_axis(np.hstack(items), chosen, axis=1), -1)
    return problem.every_pass(by_score(problem.scores, lists))
