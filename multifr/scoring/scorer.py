"""Which items are scored for a request, and their scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.fairness.sampling import SPREAD_DEPTH, top_columns
from multifr.ranking.lists import ListRequest
from multifr.scoring.vectors import ItemVectors

_COLD_ON_SHELF = 1024
_POPULAR_ON_SHELF = 512


@dataclass(slots=True)
class Scored:
    """`scores` is (requests, columns), -inf where an item cannot be listed. `keys` has that shape, or is one row.

    `baselines` are the average item's scores, from which gains are counted. Where `keys` has a row for each request,
    all of them begin with `shared`.
    """

    keys: Ints
    scores: Floats
    baselines: Floats
    shared: Ints | None = None

    def by_column(self, of_items: Callable[[Ints], Floats]) -> Floats:
        """Some value of each scored item, looked up only once for the items that all requests share."""
        if self.shared is None:
            return of_items(self.keys)
        values, split = np.empty(self.keys.shape, np.float32), len(self.shared)
        values[:, :split], values[:, split:] = of_items(self.shared), of_items(self.keys[:, split:])
        return values


class Shelf:
    """The items that one matrix product scores for everyone: all of a small catalogue, or the head of a large one.

    Requests without a vector get popularity, scaled to the spread of a typical user's scores.
    """

    def __init__(self, vectors: ItemVectors, listable: Mask) -> None:
        self.vectors, self.listable = vectors, listable
        items = vectors.items
        self._positives = items.positives
        trained = np.flatnonzero(listable & ~vectors.cold)
        positives = items.positives[trained]
        popular = top_columns(positives[None], _POPULAR_ON_SHELF)[0]
        best = np.sort(positives[popular])[-SPREAD_DEPTH:] if len(trained) else np.zeros(1)
        self._popularity_scale = np.float32(items.spread / max(best.std(), 1.0))
        self._popularity_baseline = self._popularity_scale * positives.sum() / max(len(trained), 1)
        if items.index is not None:
            head = items.index.head[items.index.head < len(listable)]
            trained = np.union1d(head[listable[head]], trained[popular])
        self.keys: Ints = np.concatenate([trained, np.flatnonzero(listable & vectors.cold)[-_COLD_ON_SHELF:]])
        self.complete = len(self.keys) == np.count_nonzero(listable)
        # One more column holds the average item, and takes the exclusions of items that are not on the shelf.
        self._matrix = np.vstack([vectors.of(self.keys), items.mean_vector]).T.copy()
        self._columns = np.full(len(listable) + 1, len(self.keys), np.int32)
        self._columns[self.keys] = np.arange(len(self.keys))
        self._popularity = np.append(self.popularity(self.keys), self._popularity_baseline).astype(np.float32)
        self._nobody = np.zeros(len(items.mean_vector), np.float32)

    def user_vectors(self, requests: Sequence[ListRequest]) -> Floats:
        return np.array([self._nobody if ask.vector is None else ask.vector for ask in requests], np.float32)

    def popularity(self, keys: Ints) -> Floats:
        positives = self._positives.take(keys, mode="clip").astype(np.float32)
        return positives * self._popularity_scale * ~self.vectors.cold[keys]

    def score(self, requests: Sequence[ListRequest], users: Floats) -> Scored:
        # BLAS repacks the matrix for each product, which pays only from about five rows.
        scores = users @ self._matrix if len(users) > 4 else (users[:, None] @ self._matrix)[:, 0]
        baselines = scores[:, -1].copy()
        for place, request in enumerate(requests):
            row = scores[place]
            if request.vector is None:
                row[:], baselines[place] = self._popularity, self._popularity_baseline
            row.put(self._columns.take(request.excluded, mode="clip"), -np.inf)
        return Scored(self.keys, scores[:, :-1], baselines)

    def score_items(self, request: ListRequest, keys: Ints) -> Scored:
        """One request's scores of the given listable items."""
        keys = keys[~np.isin(keys, request.excluded)]
        if request.vector is None:
            return Scored(keys, self.popularity(keys)[None], np.array([self._popularity_baseline], np.float32))
        user = self.user_vectors([request])
        return Scored(keys, user @ self.vectors.of(keys).T, user @ self.vectors.items.mean_vector)
