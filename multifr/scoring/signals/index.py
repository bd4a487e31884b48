"""An inverted-file index for large catalogues, in plain arrays so that workers share it by memory mapping."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.scoring.pool import best
from multifr.scoring.signals.blocks import BLOCK, Blocks

_BLOCKS_PER_CLUSTER = 6
_ROUNDS = 6
_FIRST_CENTRES = 2048
_TRAINING_ITEMS_PER_CLUSTER = 40
_PROBE_CHOICES = (8, 12, 16, 24, 32, 48, 64)
_HEAD_CHOICES = (256, 1024, 2048, 4096, 8192)
# The head's vectors stay in the processor's cache, and a block's come from memory.
_PROBED_ITEM_COST = 2
_JUDGED_USERS = 200
_JUDGED_DEPTH = 300
# What the 20 best of those found may lack of a full scan's, in their lead over the mean item.
_GAIN_ERROR = 0.01
# An item's likes are listed as they are found, where a user's candidates come from other signals too.
_DEEPER_BY_ANGLE = 4


@dataclass(frozen=True)
class BlockIndex:
    """The items with the longest vectors (`head`) are scored for everyone. The rest lie in blocks of equal size.

    A block's items point the same way and are about equally long, so its centre predicts their scores. `centres`
    is (factors, blocks). A user's best `probes` blocks are read.
    """

    head: Ints
    blocks: Blocks
    centres: Floats
    probes: int

    @cached_property
    def by_length(self) -> tuple[Ints, Floats, Floats]:
        """The blocks, their centres and the lengths of those, the longest first."""
        lengths = np.linalg.norm(self.centres, axis=0) + 1e-20
        order = np.argsort(-lengths)
        return order, self.centres.take(order, axis=1), lengths[order]

    @classmethod
    def build(cls, factors: Floats, items: Ints, users: Floats, rng: np.random.Generator) -> Self:
        """Index `items`, with as long a head and as many probes as the sample of user vectors shows to be needed."""
        # In this basis, distance between items is the typical difference of their scores.
        values, axes = np.linalg.eigh(users.T.astype(np.float64) @ users / len(users))
        basis = (axes * np.sqrt(np.maximum(values, 0))).astype(np.float32)
        points = (factors @ basis)[items]
        points -= np.median(points[:: max(len(points) // 10_000, 1)], axis=0)
        lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
        by_length = np.argsort(-lengths)
        points /= np.maximum(lengths, 1e-20)[:, None]
        clusters = _cluster(points, max(len(items) // (BLOCK * _BLOCKS_PER_CLUSTER), 1), rng)[by_length]
        head, probes = _cheapest(_FullScan(factors, items, users[:_JUDGED_USERS]), items[by_length], clusters)
        return cls.of(factors, items[by_length[:head]], _blocks(items[by_length[head:]], clusters[head:]), probes)

    @classmethod
    def of(cls, factors: Floats, head: Ints, keys: Ints, probes: int) -> Self:
        """`keys` is (blocks, BLOCK), padded with -1."""
        blocks, centres = (
            Blocks.of(keys.ravel(), factors[keys.ravel()]),
            np.ascontiguousarray(_centres(factors, keys).T),
        )
        return cls(np.sort(head).astype(np.int32), blocks, centres, min(probes, len(keys)))


class StockedBlocks:
    """Those that hold some of a pool's items."""

    def __init__(self, index: BlockIndex, listable: Mask) -> None:
        self._blocks, self._centres, self._lengths = index.by_length
        keys = index.blocks.keys
        sizes = (listable.take(keys, mode="clip") & (keys >= 0)).sum(axis=1)[self._blocks]
        if not sizes.all():
            self._blocks, self._centres, self._lengths = (each.compress(sizes, axis=-1) for each in index.by_length)
        self._probed, self._per_block = index.probes * BLOCK, max(sizes.sum(), 1) / max(len(self._blocks), 1)

    def promising(self, vector: Floats, wanted: int, by_angle: bool) -> Ints:
        """The blocks to read for `wanted` items. A filter thins them out, so more of them are read."""
        count = int((self._probed + wanted) / self._per_block)
        if by_angle:
            return best(self._blocks, vector @ self._centres / self._lengths, _DEEPER_BY_ANGLE * count)
        first = max(_FIRST_CENTRES, count)
        promise = vector @ self._centres[:, :first]
        if first < len(self._blocks):
            # A centre scores at most its length times the vector's, so the short ones cannot get among the best.
            least = np.partition(promise, -count)[-count] / np.sqrt(vector @ vector + 1e-20)
            promise = np.append(promise, vector @ self._centres[:, first : np.count_nonzero(self._lengths > least)])
        return best(self._blocks[: len(promise)], promise, count)


def _cluster(directions: Floats, n_clusters: int, rng: np.random.Generator) -> Ints:
    """Spherical k-means, fitted on a sample."""
    sample = directions[rng.permutation(len(directions))[: n_clusters * _TRAINING_ITEMS_PER_CLUSTER]]
    centres = sample[:n_clusters]
    for _ in range(_ROUNDS):
        assigned = (_nearest(sample, centres), np.arange(len(sample)))
        sums = csr_array((np.ones(len(sample), np.float32), assigned), (n_clusters, len(sample))) @ sample
        centres = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-20)
    return _nearest(directions, centres)


def _nearest(points: Floats, centres: Floats) -> Ints:
    return np.concatenate([(points[at : at + 512] @ centres.T).argmax(axis=1) for at in range(0, len(points), 512)])


def _blocks(items: Ints, clusters: Ints) -> Ints:
    """Cut each cluster's items, in the order given, into padded blocks."""
    order = np.argsort(clusters, kind="stable")
    sizes = np.bincount(clusters)
    padded = -(-sizes // BLOCK) * BLOCK
    padding_before = np.cumsum(padded - sizes) - (padded - sizes)
    keys = np.full(padded.sum(), -1, np.int32)
    keys[np.arange(len(items)) + padding_before[clusters[order]]] = items[order]
    return keys.reshape(-1, BLOCK)


def _centres(factors: Floats, keys: Ints) -> Floats:
    sizes = (keys >= 0).sum(axis=1)
    shares = np.repeat(1 / sizes, sizes).astype(np.float32)
    return csr_array((shares, keys[keys >= 0], np.append(0, sizes.cumsum())), (len(keys), len(factors))) @ factors


class _FullScan:
    """Some users' truly best items, against which a layout is judged."""

    def __init__(self, factors: Floats, items: Ints, users: Floats) -> None:
        self._factors, self._users = factors, users
        found, totals = [], 0.0
        for at in range(0, len(users), 20):
            scores = (users[at : at + 20] @ factors.T)[:, items]
            found.append(items[scores.argpartition(-_JUDGED_DEPTH)[:, -_JUDGED_DEPTH:]])
            totals += float(scores.sum())
        keys = np.vstack(found)
        self._keys, self._scores = keys, np.einsum("uif,uf->ui", factors[keys], users)
        self._mean_score = totals / len(items) / len(users)
        self._gain = self._gain_of(self._scores)

    def shortfalls(self, keys: Ints) -> Floats:
        """For each choice of probes, how far the scores that it finds are from the scan's. Up to 1 is near enough.

        Items that are in none of the blocks `keys` count as found.
        """
        blocks = np.full(len(self._factors), len(keys))
        blocks[keys[keys >= 0]] = np.nonzero(keys >= 0)[0]
        places = np.argsort(np.argsort(-(self._users @ _centres(self._factors, keys).T)))
        places = np.take_along_axis(np.pad(places, ((0, 0), (0, 1))), blocks[self._keys], axis=1)
        least = self._scores.min(axis=1, keepdims=True)
        gains = np.array([self._gain_of(np.where(places < probes, self._scores, least)) for probes in _PROBE_CHOICES])
        return (self._gain - gains) / (_GAIN_ERROR * self._gain + 1e-20)

    def _gain_of(self, scores: Floats) -> float:
        return float(np.sort(scores)[:, -20:].mean()) - self._mean_score


def _cheapest(scan: _FullScan, by_length: Ints, clusters: Ints) -> tuple[int, int]:
    """The head and the probes that come near enough to the scan for the least work, or else nearest for their work."""
    options = [
        (max(shortfall, 1) * (head + _PROBED_ITEM_COST * probes * BLOCK), head, probes)
        for head in _HEAD_CHOICES
        if head <= len(by_length) // 4
        for probes, shortfall in zip(
            _PROBE_CHOICES, scan.shortfalls(_blocks(by_length[head:], clusters[head:])).tolist(), strict=True
        )
    ]
    return min(options)[1:]
