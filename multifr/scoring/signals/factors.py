"""Taste, as the dot product of a user's and an item's vector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Histories, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.kernels import kernel
from multifr.data.ranks import ALONE, Ranks
from multifr.scoring.dot_products import dot_products
from multifr.scoring.history import FADES, History
from multifr.scoring.pool import SCORED_WHOLE, Candidates, Pool, best
from multifr.scoring.signals.base import Reason, Signal
from multifr.scoring.signals.foldin import FoldIn
from multifr.scoring.signals.index import BLOCK, BlockIndex, StockedBlocks
from multifr.scoring.signals.vectors import ItemVectors, typicality

_SAMPLED_USERS = 512
_SPREAD_DEPTH = 100
_RIDGE = 0.3
_NEWEST_COLD = 256
_BEND = np.float32(0.5)
_OWN, _RECENT = 0, 1
_FEWEST_INDEXED = 8192


@dataclass
class Factors(Signal):
    """The features: the user's own vector, and vectors for the recent events alone.

    Rows are user and item keys. `spread`, the typical spread of a user's best scores, is the features' unit.
    `whitening` turns a mean of item vectors into the user vector that fits them.
    """

    kind = "factors"
    by_user = ("users",)

    users: Floats
    items: Floats
    positives: Ints
    typical: Floats
    spread: float
    fold_in: FoldIn
    whitening: Floats
    index: BlockIndex | None
    n_actions: int

    @classmethod
    def of(
        cls, users: Floats, items: Floats, liked: csr_array, n_actions: int = 0, seed: int = 0, ranks: Ranks = ALONE
    ) -> Self:
        """From a backbone that was fitted on `liked`."""
        rng = np.random.default_rng(seed)
        users, items = np.ascontiguousarray(users, np.float32), np.ascontiguousarray(items, np.float32)
        positives = ranks.total(np.bincount(liked.indices, minlength=len(items))).astype(np.int32)
        trained, weights = np.flatnonzero(positives), typicality(positives)
        active = rng.permutation(np.flatnonzero(np.diff(liked.indptr)))
        sample, largest = users[active[:_SAMPLED_USERS]], int(np.argmax(ranks.gather(len(active))))
        gram = (items.T @ items).astype(np.float64)
        ridge = _RIDGE * np.trace(gram) / len(gram) + 1e-12
        indexed = len(items) > SCORED_WHOLE and len(trained) > _FEWEST_INDEXED
        return cls(
            users,
            items,
            positives,
            weights @ items / weights.sum(),
            _spread(sample[: ranks.quota(len(active), 64)], items, ranks),
            FoldIn.fit(users, items, Histories.from_matrix(liked), rng, ranks),
            np.linalg.inv(gram + ridge * np.eye(len(gram))).astype(np.float32),
            ranks.of(largest, lambda: BlockIndex.build(items, trained, sample, rng)) if indexed else None,
            n_actions,
        )

    @property
    def prior(self) -> Sequence[float]:
        return [1.5] + [0.0] * (len(FADES) + self.n_actions)

    @property
    def rules(self) -> Mapping[str, Sequence[int]]:
        return {"matrix factorisation": [_OWN]}

    def prepare(self, catalogue: Catalogue, previous: ItemVectors | None) -> ItemVectors:
        return ItemVectors(self.items, self.positives, self.typical, catalogue, previous)

    def add_scores(self, histories: Sequence[History], candidates: Candidates, weights: Floats, scores: Floats) -> None:
        vectors = np.array([history.derived(self.kind, self._vectors) for history in histories])
        _add(dot_products(_weighed(vectors, weights), self._matrix(candidates)), weights, scores)

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        if not len(history.liked):
            return NO_ITEMS
        return best(*self.near(_heading(history.derived(self.kind, self._vectors)), pool, 2 * count), 2 * count)

    def near(self, vector: Floats, pool: Pool, wanted: int, by_angle: bool = False) -> tuple[Ints, Floats]:
        """The pool's items with their scores for a vector: all of them, or at least `wanted` likely ones."""
        if pool.small:
            return pool.keys, self._matrix(pool.whole) @ vector
        keys, scores = self._searched(vector, pool, wanted, by_angle)
        if not pool.patches:
            return keys, scores
        fresh, vectors = pool.derived("fresh", lambda: self._fresh(pool), pool.patches)
        listable = pool.mask.take(keys)
        return np.concatenate([keys[listable], fresh]), np.concatenate([scores[listable], vectors @ vector])

    def _searched(self, vector: Floats, pool: Pool, wanted: int, by_angle: bool) -> tuple[Ints, Floats]:
        index = self.index
        head, matrix = pool.derived("head", lambda: self._head(pool))
        if index is None:
            return head, vector @ matrix
        read = pool.derived("blocks", lambda: StockedBlocks(index, pool.mask)).promising(vector, wanted, by_angle)
        keys, scores = _scan(read, index.keys, index.vectors, pool.mask, np.ascontiguousarray(vector, np.float32))
        return np.concatenate([head, keys]), np.concatenate([vector @ matrix, scores])

    def reasons(self, history: History, items: Ints, pool: Pool, now: float) -> list[Reason]:
        return [
            Reason("similar to {}", int(nearest[0])) if len(nearest) else Reason("suits this user's taste")
            for nearest in pool.prepared[self.kind].nearest(items, history.liked)
        ]

    def _vectors(self, history: History) -> Floats:
        """One for each feature."""
        items, weights = history.recent(self.n_actions)
        vectors = _recent_vectors(items, weights, self.items, self.whitening)
        vectors[_OWN] = self._own(history) / self.spread
        return vectors

    def _own(self, history: History) -> Floats | float:
        """The trained vector, moved by what has changed since; or a newcomer's fold-in."""
        before = history if history.trained is None else history.trained
        if not (0 <= history.user < len(self.users) and len(before.liked)):
            return self._folded_in(history.liked)
        if before is history:
            return self.users[history.user]
        now = self._folded_in(history.liked)
        return now if isinstance(now, float) else self.users[history.user] + now - self._folded_in(before.liked)

    def _folded_in(self, liked: Ints) -> Floats | float:
        liked = liked[liked < len(self.items)]
        liked = liked[self.positives[liked] > 0]
        return self.fold_in.vector(self.items[liked]) if len(liked) else 0.0

    def _matrix(self, candidates: Candidates) -> Floats:
        return candidates.derived(self.kind, lambda: candidates.prepared[self.kind].of(candidates.keys))

    def _head(self, pool: Pool) -> tuple[Ints, Floats]:
        """The items of a large pool that are scored for everyone, and their vectors."""
        vectors: ItemVectors = pool.prepared[self.kind]
        cold = vectors.cold[pool.keys]
        trained = pool.keys[~cold] if self.index is None else pool.holds(self.index.head)
        head = np.concatenate([trained, pool.keys[cold][-_NEWEST_COLD:]])
        return head, vectors.of(head).T.copy()

    def _fresh(self, pool: Pool) -> tuple[Ints, Floats]:
        """What the head, and the choice of blocks, may lack since the pool was patched."""
        vectors: ItemVectors = pool.prepared[self.kind]
        cold = vectors.cold[pool.fresh]
        trained = pool.fresh[~cold]
        if self.index is not None:
            trained = np.union1d(trained[np.isin(trained, self.index.head)], trained[-_NEWEST_COLD:])
        fresh = np.concatenate([trained, pool.fresh[cold][-_NEWEST_COLD:]])
        return fresh, vectors.of(fresh)


def _spread(users: Floats, items: Floats, ranks: Ranks) -> float:
    depth = min(_SPREAD_DEPTH, len(items))
    spreads = ranks.joined([np.partition(items @ user, -depth)[-depth:].std() for user in users])
    return float(np.median([spread for spread in spreads if spread > 0] or [1.0]))


@kernel(fastmath=True)
def _recent_vectors(items: Ints, weights: Floats, factors: Floats, whitening: Floats) -> Floats:
    """After an empty first row, a user vector for each row of weights over the items."""
    width = factors.shape[1]
    vectors, mean = np.zeros((_RECENT + len(weights), width), np.float32), np.empty(width, np.float32)
    for row in range(len(weights)):
        mean[:] = 0
        for event, item in enumerate(items):
            weight = weights[row, event]
            for column in range(width if weight and item < len(factors) else 0):
                mean[column] += weight * factors[item, column]
        for inner in range(width):
            weight = mean[inner]
            for column in range(width):
                vectors[_RECENT + row, column] += weight * whitening[inner, column]
    return vectors


@kernel(fastmath=True)
def _heading(vectors: Floats) -> Floats:
    """Where to search: along the user's own vector, and half as far along that of their recent events."""
    own, recent, heading = vectors[_OWN], vectors[_RECENT + 1], np.empty(vectors.shape[1], np.float32)
    own_square, recent_square = 0.0, 1e-20
    for column in range(len(own)):
        own_square, recent_square = own_square + own[column] ** 2, recent_square + recent[column] ** 2
    for column in range(len(own)):
        heading[column] = own[column] + np.sqrt(own_square / recent_square) / 2 * recent[column]
    return heading


@kernel(fastmath=True)
def _weighed(vectors: Floats, weights: Floats) -> Floats:
    """Each user's own vector and then, unless they count for nobody, each user's weighted sum of the others."""
    n_users, n_features, width = vectors.shape
    rows, recent = np.zeros((2 * n_users, width), np.float32), False
    for user in range(n_users):
        for feature in range(n_features):
            row, weight = (user, np.float32(1)) if feature == _OWN else (n_users + user, weights[user, feature])
            recent |= feature != _OWN and weight != 0
            for column in range(width):
                rows[row, column] += weight * vectors[user, feature, column]
    return rows[: n_users * (1 + recent)]


@kernel("scores", fastmath=True)
def _add(found: Floats, weights: Floats, scores: Floats) -> None:
    """Factors predict a chance, and the blend adds up logarithms. So the own score is bent, much as by a root."""
    for row in range(len(scores)):
        weight = weights[row, _OWN]
        for column in range(scores.shape[1]):
            scores[row, column] += weight * found[row, column] / np.sqrt(np.abs(found[row, column]) + _BEND)
        for column in range(scores.shape[1] if len(found) > len(scores) else 0):
            scores[row, column] += found[len(scores) + row, column]


@kernel(fastmath=True)
def _scan(blocks: Ints, keys: Ints, vectors: Floats, listable: Mask, vector: Floats) -> tuple[Ints, Floats]:
    found, scores, n = np.empty(len(blocks) * BLOCK, np.int32), np.empty(len(blocks) * BLOCK, np.float32), 0
    for block in blocks:
        # Apart from the products, so that the look-ups need not wait for each other.
        first = n
        for place in range(BLOCK):
            key = keys[block, place]
            found[n], n = place, n + (0 <= key < len(listable) and listable[key])
        for at in range(first, n):
            place, score = found[at], np.float32(0)
            for column in range(len(vector)):
                score += vectors[block, place, column] * vector[column]
            found[at], scores[at] = keys[block, place], score
    return found[:n], scores[:n]
