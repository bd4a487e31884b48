"""What every re-ranker is given, and the steps that they share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import Grouping

SPREAD_DEPTH = 200


@dataclass(frozen=True)
class Reranking:
    """`scores` is (users, items), and -inf where an item may not be listed for a user.

    Every user is served `passes` times, so that online methods can settle and random ones can be averaged. They come
    `in_order` where the rows are moments in time, and otherwise at random.
    """

    scores: Floats
    k: int
    available: Mask
    popularity: Grouping
    protected: Mask
    passes: int = 2
    in_order: bool = False

    @property
    def n_users(self) -> int:
        return len(self.scores)

    @property
    def mean_slots(self) -> float:
        """What each item would get in one pass, if all got the same."""
        return self.n_users * self.k / int(self.available.sum())

    @cached_property
    def relevance(self) -> Floats:
        """Each user's scores scaled to [0, 1], for the methods that need a gain; -inf stays."""
        allowed = np.isfinite(self.scores)
        lowest = self.scores.min(axis=1, keepdims=True, where=allowed, initial=np.finfo(np.float32).max)
        gain = np.subtract(self.scores, lowest, out=self.scores.copy(), where=allowed)
        highest = gain.max(axis=1, keepdims=True)
        return gain / np.where(highest > 0, highest, 1)

    @cached_property
    def spreads(self) -> Floats:
        """The standard deviation of each user's best scores."""
        best = np.ma.masked_invalid(values_at(self.scores, top_items(self.scores, SPREAD_DEPTH)))
        return best.std(axis=1).filled(0)

    @property
    def spread(self) -> float:
        """The unit in which a strength means the same for every model."""
        return float(np.median(self.spreads)) or 1.0

    def arrivals(self, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        """(pass, user) in the order in which an online method meets them."""
        order = np.arange if self.in_order else rng.permutation
        return ((turn, user) for turn in range(self.passes) for user in order(self.n_users).tolist())

    def empty_lists(self) -> Ints:
        return np.full((self.passes, self.n_users, self.k), -1, np.int32)

    def every_pass(self, lists: Ints) -> Ints:
        return np.broadcast_to(lists, (self.passes, *lists.shape))


# From a problem, a strength and a source of randomness to lists of shape (passes, users, k), padded with -1.
Rerank = Callable[[Reranking, float, np.random.Generator], Ints]


def best_of(values: Floats, k: int) -> Ints:
    """The positions of one user's k highest finite values, highest first."""
    best = np.argpartition(values, -k)[-k:] if k < len(values) else np.arange(len(values))
    best = best[np.argsort(-values[best], kind="stable")]
    return best[values[best] > -np.inf]


def top_items(values: Floats | Sequence[Floats], k: int) -> Ints:
    """`best_of` each row, padded with -1."""
    lists = np.full((len(values), k), -1, np.int32)
    for row, user_values in zip(lists, values, strict=True):
        best = best_of(user_values, k)
        row[: len(best)] = best
    return lists


def values_at(values: Floats, lists: Ints) -> Floats:
    """Each listed item's value, and -inf for padding."""
    return np.where(lists >= 0, np.take_along_axis(values, lists, axis=1), -np.inf)


def by_score(scores: Floats, lists: Ints) -> Ints:
    """Orders the lists of a method that only chooses sets."""
    return np.take_along_axis(lists, np.argsort(-values_at(scores, lists), axis=1, kind="stable"), axis=1)
