"""The offline optimum of a welfare of slots, which shows how low the Gini of slots can go.

With e an item's slots and ē their mean, maximise the listed items' worth plus β·Σ ē·log(0.1 + e/ē) over all users at
once; β is the strength. Worth is the score, flattened below a user's 40th best, where the chance of a hit levels
off. Each set is listed by score.

This is block-coordinate Frank-Wolfe with full steps: one user at a time takes the best list given everyone else's, so
the result is real lists rather than a mixture. The welfare rises at every step, and ends within a small gap of the
linear program's.
"""

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.trainer.evaluation.rerankers.problem import Reranking, best_of, by_score, top_items, values_at

PRICE_OFFSET = 0.1
KNEE_RANK, SLOPE_BELOW_KNEE = 40, 0.3
MOST_SWEEPS = 12
SETTLED_SHARE = 0.005


def slot_values(problem: Reranking, strength: float) -> Floats:
    """What an item's first, second, … slot adds to the welfare."""
    mean = problem.mean_slots
    return strength * np.diff(mean * np.log(PRICE_OFFSET + np.arange(problem.n_users + 2) / mean))


def rerank(problem: Reranking, strength: float, rng: np.random.Generator) -> Ints:
    next_slot = slot_values(problem, strength).astype(np.float32)
    lists = top_items(problem.scores, problem.k)
    slots = np.bincount(lists[lists >= 0], minlength=len(problem.available))
    prices, units = next_slot[slots], np.minimum(problem.spreads, problem.spread).astype(np.float32)
    knees = np.nan_to_num(values_at(problem.scores, top_items(problem.scores, KNEE_RANK)[:, -1:]), neginf=-1e30)
    values = np.maximum(problem.scores, SLOPE_BELOW_KNEE * problem.scores + (1 - SLOPE_BELOW_KNEE) * knees)
    for _ in range(MOST_SWEEPS):
        before = lists.copy()
        for user in rng.permutation(problem.n_users):
            held = lists[user][lists[user] >= 0]
            slots[held] -= 1
            prices[held] = next_slot[slots[held]]
            chosen = best_of(values[user] + units[user] * prices, problem.k)
            slots[chosen] += 1
            prices[chosen] = next_slot[slots[chosen]]
            lists[user, : len(chosen)] = chosen
        if (before[:, :, None] == lists[:, None, :]).any(axis=2).mean() >= 1 - SETTLED_SHARE:
            break
    return problem.every_pass(by_score(problem.scores, lists))
