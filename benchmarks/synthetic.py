"""Synthetic interactions with a shop's shape: skewed activity and popularity, and clusters of taste."""

import numpy as np

from multifr.data.arrays import Floats, Ints, indicator
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.groups import Grouping

CHUNK = 4_000_000
TASTES_PER_USER = 3
OFF_TASTE_SHARE = 0.2
START, YEAR = 1.6e9, 365 * 86_400


def generate(n_users: int, n_items: int, n_interactions: int, seed: int = 0, clusters: int = 40) -> Dataset:
    """About `n_interactions` positives: fewer where pairs repeat, which is common only in dense data.

    Users have a `segment`, whose smaller group is the less active. Items have a `category` and a `seller` size.
    """
    rng = np.random.default_rng(seed)
    clusters = min(clusters, n_items)
    segment = (rng.random(n_users) < 0.3).astype(np.int32)
    activity = rng.lognormal(0, 1, n_users) * np.where(segment, 0.6, 1)
    users = np.repeat(np.arange(n_users, dtype=np.int32), rng.multinomial(n_interactions, activity / activity.sum()))
    tastes = rng.integers(clusters, size=(n_users, TASTES_PER_USER), dtype=np.int32)
    appeal = rng.lognormal(0, 1.3, n_items)
    item_cluster = rng.permutation(n_items) % clusters
    shelves = _Shelves(item_cluster, appeal)
    items = np.empty(n_interactions, np.int32)
    for start in range(0, n_interactions, CHUNK):
        chunk = users[start : start + CHUNK]
        cluster = tastes[chunk, np.minimum(rng.geometric(0.55, len(chunk)), TASTES_PER_USER) - 1]
        off_taste = rng.random(len(chunk)) < OFF_TASTE_SHARE
        cluster[off_taste] = rng.integers(clusters, size=off_taste.sum())
        items[start : start + CHUNK] = shelves.draw(cluster, rng)
    liked = indicator(users, items, (n_users, n_items))
    independent = (rng.random(n_items) < np.where(appeal < 1, 0.6, 0.25)).astype(np.int32)
    categories = min(clusters, 8)
    return Dataset(
        liked,
        liked,
        np.ones(n_items, np.bool_),
        {"segment": Grouping.from_codes(("regular", "occasional"), segment)},
        {
            "category": Grouping.from_codes([f"c{n}" for n in range(categories)], item_cluster % categories),
            "seller": Grouping.from_codes(("large", "independent"), independent),
        },
    )


def with_times(data: Dataset, repeats: float = 0.0, seed: int = 0) -> Events:
    """The positives as events over a year. Each item has its season, and `repeats` of the events happen again."""
    rng = np.random.default_rng(seed)
    users, items = data.liked.nonzero()
    times = (rng.random(data.n_items)[items] + rng.laplace(0, 0.1, len(items))) % 1
    again = np.flatnonzero(rng.random(len(items)) < repeats)
    times = np.append(times, (times[again] + rng.exponential(0.05, len(again))) % 1)
    return Events.of(np.append(users, users[again]), np.append(items, items[again]), START + np.round(YEAR * times))


class _Shelves:
    """Draws items by appeal within a cluster: cluster c owns the stretch from c to c + 1 of one cumulative scale."""

    def __init__(self, item_cluster: Ints, appeal: Floats) -> None:
        self.order = np.argsort(item_cluster, kind="stable")
        self.ends = np.cumsum((appeal / np.bincount(item_cluster, appeal)[item_cluster])[self.order])

    def draw(self, cluster: Ints, rng: np.random.Generator) -> Ints:
        places = np.searchsorted(self.ends, cluster + rng.random(len(cluster)))
        return self.order[np.minimum(places, len(self.order) - 1)]
