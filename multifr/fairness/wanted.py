"""The items that trial slots and targets may need, which a search by relevance would not find."""

import numpy as np

from multifr.data.arrays import NO_ITEMS, Ints, Mask
from multifr.fairness.kernel import OWED
from multifr.fairness.prices import ItemPrices
from multifr.fairness.steering import Steering

_ROTATE_EVERY = 32
_LOOKED_AT = 1024
_LIFTED = 96
_COLD = 64
# New favourites cost time in step with the catalogue, so a larger one waits for more lists.
_ITEMS_PER_LIST = 200


class Wanted:
    def __init__(self, prices: ItemPrices, steering: Steering | None, seed: int | None) -> None:
        self._prices, self._steering = prices, steering
        self._rng = np.random.default_rng(seed)
        self._items, self._chosen_at = NO_ITEMS, -np.inf
        self._favoured: Mask | None = None
        self._favoured_at = -np.inf
        self._stratum, self._lists_at_turn = 0, [0.0] * len(prices.ledgers)

    def now(self) -> tuple[Ints, Mask | None]:
        ledgers = self._prices.ledgers
        lists = sum([ledger.lists for ledger in ledgers])
        if lists - self._chosen_at >= _ROTATE_EVERY:
            lifted = self._steering.lifted(ledgers, _LIFTED, self._rng) if self._steering else NO_ITEMS
            self._items, self._chosen_at = np.union1d(self._owed(self._next_stratum()), lifted).astype(np.int32), lists
            if self._steering and lists - self._favoured_at >= self._steering.n_items / _ITEMS_PER_LIST:
                self._favoured, self._favoured_at = self._steering.favoured(ledgers), lists
        return self._items, self._favoured

    def _next_stratum(self) -> int:
        """Those with new lists take turns, so that trials in a busy one do not stand in for the others'."""
        ledgers = self._prices.ledgers
        later = [(self._stratum + step) % len(ledgers) for step in range(1, len(ledgers) + 1)]
        self._stratum = next((each for each in later if ledgers[each].lists > self._lists_at_turn[each]), self._stratum)
        self._lists_at_turn[self._stratum] = ledgers[self._stratum].lists
        return self._stratum

    def outdate(self) -> None:
        self._chosen_at = -np.inf

    def _owed(self, stratum: int) -> Ints:
        """The least shown cold item of each provider, then the next of each, and so on."""
        # Newest first, so that today's arrival does not queue behind old dead stock.
        keys, older = np.split(self._prices.cold.keys[::-1], [_LOOKED_AT])
        keys = np.append(keys, older if len(older) <= _LOOKED_AT else self._rng.choice(older, _LOOKED_AT))
        exposure = self._prices.exposure(keys, stratum)
        keys, exposure = keys[exposure < OWED], exposure[exposure < OWED]
        providers = self._prices.providers.codes[keys]
        order = np.lexsort((exposure, providers))
        turns = np.empty(len(keys), np.intp)
        turns[order] = np.arange(len(keys)) - providers[order].searchsorted(providers[order])
        return keys[np.lexsort((self._prices.items(stratum).tried[providers], turns))[:_COLD]]
