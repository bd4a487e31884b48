"""Item prices: the gradient of the welfare Σ log(0.1 + e/ē), so an item is worth more the less it was shown."""

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.fairness.ledger import Ledger
from multifr.ranking.model import ItemModel

COUNTED_RANKS = 20

PRICE_OFFSET = 0.1
# An item that is back in stock has no recent slots. Pricing it nearly as in the steady state keeps it from flooding
# the lists while it catches up.
_LEAST_OF_STEADY = 0.7
_TAIL_EXPOSURE = 0.25
_MIN_HALF_LIFE = 10_000
_HALF_LIFE_PER_ITEM = 3
_REFRESH_EVERY = 16
# Cold items get their chance through a slot of their own; a faint price only rotates them where a filter or a
# target calls for them. At the full price, a large import would flood every list.
_COLD_DISCOUNT = 0.9


class ItemPrices:
    def __init__(self, items: ItemModel, ledger: Ledger, listable: Mask, cold: Mask, shelf: Ints) -> None:
        self._ledger, self._steady, self._shelf = ledger, items.steady_slots, shelf
        self._n_items = len(listable)
        self._cold = cold if (cold & listable).any() else None
        self._n_priced = max(int(np.count_nonzero(listable & ~cold)), 1)
        self._steady_total = float(self._steady.sum())
        self._shelf_prices: Floats = np.zeros(0, np.float32)
        self._refreshed_at = -np.inf
        self.half_life = max(_MIN_HALF_LIFE, _HALF_LIFE_PER_ITEM * self._n_priced)
        self.settles_slowly = self.half_life > 2 * _MIN_HALF_LIFE

    def relative_exposure(self, keys: Ints) -> Floats:
        """Recent slots over the mean item's."""
        return self._exposure(keys)[0]

    def of(self, keys: Ints) -> Floats:
        if keys is not self._shelf:
            return self._compute(keys)
        if self._ledger.lists - self._refreshed_at >= _REFRESH_EVERY:
            self._shelf_prices, self._refreshed_at = self._compute(keys), self._ledger.lists
        return self._shelf_prices

    def _compute(self, keys: Ints) -> Floats:
        exposure, steady = self._exposure(keys)
        steady *= _LEAST_OF_STEADY * self._n_priced / max(self._steady_total, 1.0)
        least = np.minimum(steady, _LEAST_OF_STEADY * _TAIL_EXPOSURE, out=steady)
        prices = 1 / (np.maximum(exposure, least, out=exposure) + PRICE_OFFSET)
        if self._cold is not None:
            prices *= 1 - np.float32(_COLD_DISCOUNT) * self._cold.take(keys)
        return prices

    def _exposure(self, keys: Ints) -> tuple[Floats, Floats]:
        """Relative exposure, and the steady state's slots."""
        ledger = self._ledger
        # The steady state ends with a zero, which is what newer keys are clipped to.
        slots, steady = ledger.slots(self._n_items).take(keys), self._steady.take(keys, mode="clip")
        if ledger.start_weight > 1e-4:
            slots += ledger.start_weight * steady
        slots *= self._n_priced / max(ledger.total + ledger.start_weight * self._steady_total, 1.0)
        return slots, steady
