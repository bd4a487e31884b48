"""A chance for cold items, which the model cannot judge until somebody has seen them."""

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.fairness.ledger import Ledger
from multifr.fairness.prices import ItemPrices
from multifr.ranking.lists import ListRequest
from multifr.scoring.vectors import ItemVectors

# The most that cold items get, and the β below which a small accuracy budget leaves them less.
SLOT_SHARE = 0.02
FULL_AT_BETA = 0.4

# A cold item is owed this much of the mean item's exposure, about what the trained tail gets.
_OWED = 0.25
_POOL = 64
_LOOKED_AT = 4096
_REFILL_EVERY = 64


class Newcomers:
    """Picks, from a pool of the least-shown cold items, the one that suits a user best."""

    def __init__(self, vectors: ItemVectors, listable: Mask, prices: ItemPrices, ledger: Ledger) -> None:
        self._vectors, self._prices, self._ledger = vectors, prices, ledger
        # Newest first, so that today's arrival does not queue behind old dead stock.
        self.items: Ints = np.flatnonzero(listable & vectors.cold)[::-1].astype(np.int32)
        self._pool, self._pool_vectors = NO_ITEMS, np.zeros((0, 0), np.float32)
        self._filled_at = -np.inf

    def pool(self) -> Ints:
        lists = self._ledger.lists
        if lists - self._filled_at >= _REFILL_EVERY:
            self._filled_at, items = lists, self.items
            if len(items) > _LOOKED_AT:
                turn = int(lists) // _REFILL_EVERY * (_LOOKED_AT // 2) + np.arange(_LOOKED_AT // 2)
                items = np.append(items[: _LOOKED_AT // 2], items[_LOOKED_AT // 2 :].take(turn, mode="wrap"))
            exposure = self._prices.relative_exposure(items)
            least = np.argsort(exposure, kind="stable")[:_POOL]
            pool = items[least[exposure[least] < _OWED]]
            if not np.array_equal(pool, self._pool):
                self._pool, self._pool_vectors = pool, self._vectors.of(pool)
        return self._pool

    def pick(self, request: ListRequest, listed: Ints, welcome: Mask | bool) -> tuple[int, float] | None:
        """An item of the pool and its score. `welcome` rules out those whose groups are over a ceiling."""
        pool = self._pool
        exposure = self._prices.relative_exposure(pool)
        eligible = (exposure < _OWED) & welcome
        if request.allowed is not None:
            eligible &= request.allowed[pool]
        if request.candidates is not None:
            eligible &= np.isin(pool, request.candidates)
        if not eligible.any():
            return None
        scores: Floats = np.zeros(len(pool)) if request.vector is None else self._pool_vectors @ request.vector
        # Fit decides among items shown about equally often.
        merit = (scores - scores.mean()) / (scores.std() + 1e-12) - 4 * exposure / (exposure.mean() + 1e-12)
        for place in np.argsort(-merit, kind="stable").tolist():
            if eligible[place] and pool[place] not in listed and pool[place] not in request.excluded:
                return int(pool[place]), float(scores[place])
        return None
