"""Taste, as the dot product of a user's and an item's vector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Histories, Ints
from multifr.data.catalogue import Catalogue
from multifr.data.kernels import kernel
from multifr.data.ranks import ALONE, Ranks
from multifr.scoring.history import FADES, History
from multifr.scoring.pool import Candidates, Pool, best
from multifr.scoring.signals.base import Reason, Signal
from multifr.scoring.signals.blocks import Blocks
from multifr.scoring.signals.foldin import FoldIn
from multifr.scoring.signals.index import BlockIndex, StockedBlocks
from multifr.scoring.signals.vectors import ItemVectors, typicality

_SAMPLED_USERS = 512
_SPREAD_DEPTH = 100
_RIDGE = 0.3
_NEWEST_COLD = 256
_BEND = np.float32(0.5)
_OWN, _RECENT = 0, 1
_MOST_SCANNED = 8192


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
        indexed = len(trained) > _MOST_SCANNED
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

    def describe(self, history: History, candidates: Candidates, used: Sequence[bool], features: Floats) -> None:
        vectors = history.derived(self.kind, self._vectors)
        _describe(vectors, self.items, candidates.keys, features)
        if len(cold := candidates.prepared[self.kind].cold_among(candidates.keys)):
            rows = candidates.prepared[self.kind].of(candidates.keys[cold])
            _describe(vectors, rows, np.arange(len(cold), dtype=np.int32), theirs := features.take(cold, axis=1))
            features[:, cold] = theirs

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        if not len(history.liked):
            return NO_ITEMS
        return best(*self.near(_heading(history.derived(self.kind, self._vectors)), pool, count), count)

    def near(self, vector: Floats, pool: Pool, wanted: int, by_angle: bool = False) -> tuple[Ints, Floats]:
        """The pool's items with about their scores for a vector: all of them, or at least `wanted` likely ones."""
        found, index = [pool.derived("head", lambda: self._head(pool)).scan(vector, pool.mask)], self.index
        if index is not None:
            read = pool.derived("blocks", lambda: StockedBlocks(index, pool.mask)).promising(vector, wanted, by_angle)
            found.append(index.blocks.scan(vector, pool.mask, read))
        if pool.patches:
            found.append(pool.derived("fresh", lambda: self._fresh(pool), pool.patches).scan(vector, pool.mask))
        return found[0] if len(found) == 1 else tuple(map(np.concatenate, zip(*found, strict=True)))  # type: ignore[return-value]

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
        trained = 0 <= history.user < len(self.users) and len(before.liked)
        if trained and before is history:
            return self.users[history.user]
        now = self.fold_in.vector(history.liked, self.items, self.positives)
        if not (trained and len(now)):
            return now if len(now) else 0.0
        then = self.fold_in.vector(before.liked, self.items, self.positives)
        return self.users[history.user] + (now - then if len(then) else now)

    def _head(self, pool: Pool) -> Blocks:
        """The items that are scanned for everyone."""
        vectors: ItemVectors = pool.prepared[self.kind]
        cold = vectors.cold[pool.keys]
        trained = pool.keys[~cold] if self.index is None else pool.holds(self.index.head)
        head = np.concatenate([trained, pool.keys[cold][-max(_NEWEST_COLD, _MOST_SCANNED - len(self.items)) :]])
        return Blocks.of(head, vectors.of(head))

    def _fresh(self, pool: Pool) -> Blocks:
        """What the head, and the choice of blocks, may lack since the pool was patched."""
        vectors: ItemVectors = pool.prepared[self.kind]
        cold = vectors.cold[pool.fresh]
        trained = pool.fresh[~cold]
        if self.index is not None:
            trained = np.union1d(trained[np.isin(trained, self.index.head)], trained[-_NEWEST_COLD:])
        fresh = np.concatenate([trained, pool.fresh[cold][-_NEWEST_COLD:]])
        return Blocks.of(fresh, vectors.of(fresh))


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


@kernel("features", fastmath=True)
def _describe(vectors: Floats, items: Floats, keys: Ints, features: Floats) -> None:
    """Four vectors at a time, so that an item's is read once for them."""
    last = len(vectors) - 1
    for first in range(0, len(vectors), 4):
        a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        p, q, r, s = vectors[a], vectors[b], vectors[c], vectors[d]
        for place, key in enumerate(keys):
            row = np.uint32(min(key, len(items) - 1))
            w = x = y = z = np.float32(0)
            for column in range(items.shape[1]):
                value = items[row, column]
                w, x, y, z = w + p[column] * value, x + q[column] * value, y + r[column] * value, z + s[column] * value
            features[a, place], features[b, place], features[c, place], features[d, place] = w, x, y, z
    # Factors predict a chance, and the blend adds up logarithms. So the own score is bent, much as by a root.
    for place in range(len(keys)):
        features[_OWN, place] /= np.sqrt(np.abs(features[_OWN, place]) + _BEND)
