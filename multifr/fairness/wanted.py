"""The items that prices favour, which a search by relevance in a large catalogue would seldom find."""

import numpy as np

from multifr.data.arrays import NO_ITEMS, Ints, Mask
from multifr.data.splicing import KeySet
from multifr.fairness.kernel import OWED
from multifr.fairness.ledger import Ledger
from multifr.fairness.prices import ItemPrices
from multifr.fairness.steering import Steering

_ROTATE_EVERY = 32
_LOOKED_AT = 1024
_UNDEREXPOSED = 128
_LIFTED = 192
_COLD = 64


class Wanted:
    def __init__(
        self, prices: ItemPrices, cold: Mask, steering: Steering | None, ledgers: list[Ledger], seed: int | None
    ) -> None:
        self._prices, self._steering, self._ledgers = prices, steering, ledgers
        self._cold = KeySet(cold)
        self._rng = np.random.default_rng(seed)
        self._items, self._chosen_at = NO_ITEMS, -np.inf

    def items(self) -> Ints:
        lists = self._ledgers[0].lists + self._ledgers[1].lists
        if lists - self._chosen_at >= _ROTATE_EVERY:
            # Newest first, so that today's arrival does not queue behind old dead stock.
            newest = self._cold.keys[::-1]
            cold = newest[:_LOOKED_AT], self._some(newest[_LOOKED_AT:])
            parts = [
                self._least_shown(self._some(self._prices.priced.keys), _UNDEREXPOSED, 1.0),
                self._least_shown(np.concatenate(cold), _COLD, OWED),
                self._steering.lifted(self._ledgers, _LIFTED, self._rng) if self._steering else NO_ITEMS,
            ]
            self._items, self._chosen_at = np.unique(np.concatenate(parts)).astype(np.int32), lists
        return self._items

    def patch(self, keys: Ints, listable: Mask, cold: Mask) -> None:
        self._prices.priced.set(keys, listable & ~cold)
        self._cold.set(keys, listable & cold)
        self._chosen_at = -np.inf

    def _some(self, keys: Ints) -> Ints:
        return keys if len(keys) <= _LOOKED_AT else keys[self._rng.integers(len(keys), size=_LOOKED_AT)]

    def _least_shown(self, keys: Ints, count: int, below: float) -> Ints:
        exposure = self._prices.relative_exposure(keys)
        least = np.argsort(exposure, kind="stable")[:count]
        return keys[least[exposure[least] < below]]
