"""FairRec: Patro et al., "FairRec: Two-Sided Fairness for Personalized Recommendations", WWW 2020.

Each of n items gets ⌊αmk/n⌋ copies, for m users; α is the strength. Users take turns to pick their best item that has
a copy left, until somebody has no pick. Each list is then filled with its user's best remaining items.

Departures: users cannot pick from their own history, their order is random, and each set is listed by score.
"""

from itertools import product

import numpy as np

from multifr.data.arrays import Ints
from multifr.trainer.evaluation.rerankers.problem import Reranking, by_score, top_items


def rerank(problem: Reranking, strength: float, rng: np.random.Generator) -> Ints:
    copies = np.full(len(problem.available), int(strength * problem.mean_slots))
    on_offer = np.where(copies > 0, problem.scores, -np.inf)
    picked_first = problem.scores.copy()
    for _, user in product(range(problem.k), rng.permutation(problem.n_users).tolist()):
        item = on_offer[user].argmax()
        if on_offer[user, item] == -np.inf:
            break
        on_offer[user, item], picked_first[user, item] = -np.inf, np.inf
        copies[item] -= 1
        if not copies[item]:
            on_offer[:, item] = -np.inf
    return problem.every_pass(by_score(problem.scores, top_items(picked_first, problem.k)))
