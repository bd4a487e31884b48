"""Taste, as the dot product of a user's and an item's vector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Histories, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.kernels import kernel
from multifr.scoring.history import FADES, History
from multifr.scoring.pool import SCORED_WHOLE, Candidates, Pool, best
from multifr.scoring.signals.base import Reason, Signal
from multifr.scoring.signals.foldin import FoldIn
from multifr.scoring.signals.index import BLOCK, BlockIndex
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
    def of(cls, users: Floats, items: Floats, liked: csr_array, n_actions: int = 0, seed: int = 0) -> Self:
        """From a backbone that was fitted on `liked`."""
        rng = np.random.default_rng(seed)
        users, items = np.ascontiguousarray(users, np.float32), np.ascontiguousarray(items, np.float32)
        positives = np.bincount(liked.indices, minlength=len(items)).astype(np.int32)
        trained, weights = np.flatnonzero(positives), typicality(positives)
        sample = users[rng.permutation(np.flatnonzero(np.diff(liked.indptr)))[:_SAMPLED_USERS]]
        gram = (items.T @ items).astype(np.float64)
        ridge = _RIDGE * np.trace(gram) / len(gram) + 1e-12
        indexed = len(items) > SCORED_WHOLE and len(trained) > _FEWEST_INDEXED
        return cls(
            users,
            items,
            positives,
            weights @ items / weights.sum(),
            _spread(sample[:64], items),
            FoldIn.fit(users, items, Histories.from_matrix(liked), rng),
            np.linalg.inv(gram + ridge * np.eye(len(gram))).astype(np.float32),
            BlockIndex.build(items, trained, sample, rng) if indexed else None,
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
        vectors = [history.derived(self.kind, self._vectors) for history in histories]
        matrix = candidates.derived(self.kind, lambda: self._matrix(candidates))
        n, recent = len(vectors), weights[:, _RECENT:].any()
        rows = [each[_OWN] for each in vectors]
        rows += [weight @ each[_RECENT:] for weight, each in zip(weights[:, _RECENT:], vectors, strict=True) if recent]
        # BLAS repacks the matrix for each product, which pays only from about five rows.
        products = np.array(rows) @ matrix if len(rows) > 4 else (np.array(rows)[:, None] @ matrix)[:, 0]
        _add(products[:n], products[n:], weights, scores)

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        if not len(history.liked):
            return NO_ITEMS
        vectors = history.derived(self.kind, self._vectors)
        own, recent = vectors[_OWN], vectors[_RECENT + 1]
        both = own + np.float32(np.sqrt(own @ own / (recent @ recent + 1e-20)) / 2) * recent
        return best(*self.near(both, pool, 2 * count), 2 * count)

    def near(self, vector: Floats, pool: Pool, wanted: int, by_angle: bool = False) -> tuple[Ints, Floats]:
        """The pool's items with their scores for a vector: all of them, or at least `wanted` likely ones."""
        index = self.index
        if pool.small:
            return pool.keys, vector @ pool.whole.derived(self.kind, lambda: self._matrix(pool.whole))
        head, matrix = pool.whole.derived("head", lambda: self._head(pool))
        if index is None:
            return head, vector @ matrix
        blocks, centres, per_block = pool.whole.derived("blocks", lambda: _stocked_blocks(index, pool))
        promise = vector @ centres / index.centre_lengths[blocks] if by_angle else vector @ centres
        # A filter thins the blocks out, so more of them are read.
        read = best(blocks, promise, int((index.probes * BLOCK + wanted) / per_block))
        keys, scores = _scan(read, index.keys, index.vectors, pool.mask, np.ascontiguousarray(vector, np.float32))
        return np.concatenate([head, keys]), np.concatenate([vector @ matrix, scores])

    def reason(self, history: History, item: int, pool: Pool, now: float) -> Reason:
        (nearest,) = pool.prepared[self.kind].nearest(np.array([item]), history.liked)
        return Reason("similar to {}", int(nearest[0])) if len(nearest) else Reason("suits this user's taste")

    def without_users(self, users: Ints) -> Self:
        vectors = self.users.copy()
        vectors[users[users < len(vectors)]] = 0
        return replace(self, users=vectors)

    def _vectors(self, history: History) -> Floats:
        """One for each feature."""
        items, weights = history.recent(self.n_actions)
        trained = items < len(self.items)
        vectors = np.zeros((_RECENT + len(weights), self.items.shape[1]), np.float32)
        vectors[_OWN] = self._own(history) / self.spread
        vectors[_RECENT:] = weights[:, trained] @ self.items[items[trained]] @ self.whitening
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
        matrix: Floats = candidates.prepared[self.kind].of(candidates.keys).T
        return matrix.copy() if candidates.shared else matrix

    def _head(self, pool: Pool) -> tuple[Ints, Floats]:
        """The items of a large pool that are scored for everyone, and their vectors."""
        vectors: ItemVectors = pool.prepared[self.kind]
        cold = vectors.cold[pool.keys]
        trained = pool.keys[~cold] if self.index is None else pool.holds(self.index.head)
        head = np.concatenate([trained, pool.keys[cold][-_NEWEST_COLD:]])
        return head, vectors.of(head).T.copy()


def _stocked_blocks(index: BlockIndex, pool: Pool) -> tuple[Ints, Floats, float]:
    """The blocks that have items of the pool, their centres, and how many they have on average."""
    sizes = (pool.mask.take(index.keys, mode="clip") & (index.keys >= 0)).sum(axis=1)
    blocks = np.flatnonzero(sizes)
    centres = index.centres if sizes.all() else np.ascontiguousarray(index.centres[:, blocks])
    return blocks, centres, max(sizes.sum(), 1) / max(len(blocks), 1)


def _spread(users: Floats, items: Floats) -> float:
    depth = min(_SPREAD_DEPTH, len(items))
    spreads = [np.partition(items @ user, -depth)[-depth:].std() for user in users]
    return float(np.median([spread for spread in spreads if spread > 0] or [1.0]))


@kernel("scores", fastmath=True)
def _add(own: Floats, recent: Floats, weights: Floats, scores: Floats) -> None:
    """Factors predict a chance, and the blend adds up logarithms. So the own score is bent, much as by a root."""
    for row in range(len(scores)):
        weight = weights[row, _OWN]
        for column in range(scores.shape[1]):
            scores[row, column] += weight * own[row, column] / np.sqrt(np.abs(own[row, column]) + _BEND)
        for column in range(scores.shape[1] if len(recent) else 0):
            scores[row, column] += recent[row, column]


@kernel(fastmath=True)
def _scan(blocks: Ints, keys: Ints, vectors: Floats, listable: Mask, vector: Floats) -> tuple[Ints, Floats]:
    found, scores, n = np.empty(len(blocks) * BLOCK, np.int32), np.empty(len(blocks) * BLOCK, np.float32), 0
    for block in blocks:
        for place in range(BLOCK):
            if 0 <= keys[block, place] < len(listable) and listable[keys[block, place]]:
                score = np.float32(0)
                for column in range(len(vector)):
                    score += vectors[block, place, column] * vector[column]
                found[n], scores[n], n = keys[block, place], score, n + 1
    return found[:n], scores[:n]
