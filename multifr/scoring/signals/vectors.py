"""Item vectors, also for items that nobody had chosen when the model was trained."""

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.data.kernels import kernel
from multifr.data.patch import DenseOverrides, Patch
from multifr.data.sharing import shared

# A group counts as if it had this many typical items too, so that one hit does not vouch for a seller's next item.
_TYPICAL_ITEMS = 2
_REASONS = 3


def typicality(positives: Ints) -> Floats:
    """1 for the less popular half of the chosen items, falling with popularity, and 0 for the unchosen."""
    chosen = positives > 0
    return (chosen * np.minimum(np.median(positives[chosen]) / np.maximum(positives, 1), 1)).astype(np.float32)


class ItemVectors:
    """A cold item (new, or never chosen) is taken for a typical item, moved towards the trained items of its groups.

    Bestsellers count for little in both, or an unproven item would score like one and displace proven ones.
    """

    def __init__(
        self, factors: Floats, positives: Ints, typical: Floats, catalogue: Catalogue, previous: "ItemVectors | None"
    ) -> None:
        self._factors, self._positives, self._typical = factors, positives, typical
        self.cold: Mask = np.ones(len(catalogue.available), np.bool_)
        self.cold[: len(positives)] = positives == 0
        self.cold = shared(self.cold)
        self._patched = DenseOverrides(len(self.cold), len(typical))
        known = previous._offsets if previous is not None else {}
        self._offsets: dict[str, tuple[Grouping, tuple[Ints, Ints, Floats, Floats]]] = {}
        for name, grouping in catalogue.groups.items() if self.cold.any() else ():
            unchanged = name in known and known[name][0] is grouping
            self._offsets[name] = known[name] if unchanged else (grouping, self._group_offsets(grouping))

    def cold_among(self, keys: Ints) -> Ints:
        return self.cold.take(keys).nonzero()[0]

    def of(self, keys: Ints) -> Floats:
        keys = np.ascontiguousarray(keys, np.int32)
        vectors = self._factors.take(keys, axis=0, mode="clip")
        cold = self.cold_among(keys)
        vectors[cold] = self._typical
        for _, offsets in self._offsets.values() if len(cold) else ():
            _move(vectors, cold, keys, *offsets, 1 / len(self._offsets))
        return self._patched.applied(keys, vectors)

    def patch(self, patch: Patch) -> None:
        """The groups' offsets stay, though a trained item has changed its groups."""
        vectors = np.tile(self._typical, (len(patch.keys), 1))
        for name, (grouping, (*_, offsets)) in self._offsets.items():
            rows = patch.catalogue.groups[name]
            known = [
                (place, group) for place, text in enumerate(rows.labels) if (group := grouping.find(text)) is not None
            ]
            theirs = np.zeros((len(rows.labels), offsets.shape[1]), np.float32)
            theirs[[place for place, _ in known]] = offsets[[group for _, group in known]]
            vectors += rows.membership @ theirs / len(self._offsets)
        cold = self.cold[patch.keys]
        self._patched.set(patch.keys[cold], vectors[cold])

    def similarity(self, keys: Ints, others: Ints) -> Floats:
        """(keys, others): cosines, damped for very short vectors, whose direction is mostly noise."""
        left, right = self.of(keys), self.of(others)
        lengths = np.sqrt(np.einsum("ij,ij->i", right, right))
        lengths += 0.25 * lengths.mean() + 1e-12
        return left @ right.T / lengths / (np.linalg.norm(left, axis=1, keepdims=True) + 1e-12)

    def nearest(self, items: Ints, history: Ints) -> list[Ints]:
        """For each item, up to three items of the history that are most like it."""
        history = history[history < len(self.cold)]
        if not len(history):
            return [history for _ in items]
        similarity = self.similarity(items, history)
        similarity[items[:, None] == history] = 0
        nearest = np.argsort(-similarity, axis=1)[:, :_REASONS]
        return [history[best[row[best] > 0]] for best, row in zip(nearest, similarity, strict=True)]

    def _group_offsets(self, grouping: Grouping) -> tuple[Ints, Ints, Floats, Floats]:
        """The items' groups as the three arrays of a sparse matrix, and each group's offset."""
        trained = grouping.membership[: len(self._factors)].astype(np.float32)
        trained.data *= np.repeat(typicality(self._positives), np.diff(trained.indptr))
        sizes = trained.sum(axis=0)[:, None]
        offsets = (trained.T @ self._factors - sizes * self._typical) / (sizes + _TYPICAL_ITEMS)
        groups = grouping.membership
        sparse = (
            np.asarray(groups.indptr, np.int32),
            np.asarray(groups.indices, np.int32),
            np.asarray(groups.data, np.float64),
        )
        return *sparse, np.ascontiguousarray(offsets, np.float32)


@kernel("vectors", fastmath=True)
def _move(
    vectors: Floats, rows: Ints, keys: Ints, starts: Ints, groups: Ints, parts: Floats, offsets: Floats, share: float
) -> None:
    for row in rows:
        # An item may be newer than the grouping.
        for entry in range(starts[min(keys[row], len(starts) - 1)], starts[min(keys[row] + 1, len(starts) - 1)]):
            weight, group = np.float32(share * parts[entry]), groups[entry]
            for column in range(vectors.shape[1]):
                vectors[row, column] += weight * offsets[group, column]
