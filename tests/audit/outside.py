"""The audit's figures from their definitions, in plain Python that shares no code with the product."""

from collections import Counter, defaultdict
from math import log2
from statistics import fmean


def ndcg(items, relevant):
    gained = sum(1 / log2(rank + 1) for rank, item in enumerate(items, 1) if item in relevant)
    return gained and gained / sum(1 / log2(rank + 2) for rank in range(min(len(items), len(relevant))))


def gini(amounts):
    return sum(abs(a - b) for a in amounts for b in amounts) / (2 * len(amounts) * sum(amounts))


def slots(lists, catalogue):
    counts = Counter(item for items in lists for item in items)
    return [counts[item] for item in catalogue]


def exposure(lists):
    """From (items, the tiles seen), or (items, None) where served lists count."""
    totals = Counter()
    for items, seen in lists:
        totals.update({item: 0.8**place if seen is None else item in seen for place, item in enumerate(items)})
    return totals


def exposure_shares(lists, groups_of):
    totals = Counter()
    for items in lists:
        for place, item in enumerate(items):
            for group in groups_of(item):
                totals[group] += 0.8**place / len(groups_of(item))
    return {group: total / totals.total() for group, total in totals.items()}


def user_means(scores):
    """From (user, score) pairs."""
    by_user = defaultdict(list)
    for user, score in scores:
        by_user[user].append(score)
    return {user: fmean(values) for user, values in by_user.items()}


def over_visits(lists):
    """From one user's (time, score), in order, where a list without feedback has the score None."""
    visits, last = [], 0
    for moment, score in lists:
        visits += [False] * (moment - last > 1800)
        visits[-1] |= score is not None
        last = moment
    return fmean(visits) * fmean([score for _, score in lists if score is not None] or [0])
