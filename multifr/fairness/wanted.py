"""The items that trial slots and targets may need, which a search by relevance in a large catalogue would not find."""

import numpy as np

from multifr.data.arrays import NO_ITEMS, Ints
from multifr.fairness.kernel import OWED
from multifr.fairness.prices import ItemPrices
from multifr.fairness.steering import Steering

_ROTATE_EVERY = 32
_LOOKED_AT = 1024
_LIFTED = 192
_COLD = 64


class Wanted:
    def __init__(self, prices: ItemPrices, steering: Steering | None, seed: int | None) -> None:
        self._prices, self._steering = prices, steering
        self._rng = np.random.default_rng(seed)
        self._items, self._chosen_at = NO_ITEMS, -np.inf

    def items(self) -> Ints:
        ledgers = self._prices.ledgers
        lists = ledgers[0].lists + ledgers[1].lists
        if lists - self._chosen_at >= _ROTATE_EVERY:
            lifted = self._steering.lifted(ledgers, _LIFTED, self._rng) if self._steering else NO_ITEMS
            cold = self._owed(narrowed=ledgers[1].lists > ledgers[0].lists)
            self._items, self._chosen_at = np.union1d(cold, lifted).astype(np.int32), lists
        return self._items

    def outdate(self) -> None:
        self._chosen_at = -np.inf

    def _owed(self, narrowed: bool) -> Ints:
        """The least shown cold item of each provider, then the next of each, and so on."""
        # Newest first, so that today's arrival does not queue behind old dead stock.
        keys, older = np.split(self._prices.cold.keys[::-1], [_LOOKED_AT])
        keys = np.append(keys, older if len(older) <= _LOOKED_AT else self._rng.choice(older, _LOOKED_AT))
        exposure = self._prices.exposure(keys, narrowed)
        keys, exposure = keys[exposure < OWED], exposure[exposure < OWED]
        providers = self._prices.providers.codes[keys]
        order = np.lexsort((exposure, providers))
        turns = np.empty(len(keys), np.intp)
        turns[order] = np.arange(len(keys)) - providers[order].searchsorted(providers[order])
        return keys[np.lexsort((self._prices.items(narrowed).tried[providers], turns))[:_COLD]]
