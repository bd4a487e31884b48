"""Item prices: the gradient of the Gini of exposure, so an item's price is the share of items that were shown more."""

import numpy as np
from scipy.special import expit

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.sharing import shared
from multifr.data.splicing import KeySet
from multifr.fairness.kernel import PRICE_ENTRIES, PRICE_RESOLUTION, Items
from multifr.fairness.ledger import Ledger

_MIN_HALF_LIFE = 10_000
_HALF_LIFE_PER_ITEM = 3
_REFRESH_EVERY = 256
_COMPARED_ITEMS = 2048
# An item that is back in stock has no recent exposure. Pricing it nearly as in the steady state keeps it from flooding
# the lists while it catches up.
_LEAST_OF_STEADY = 0.7
_TAIL_EXPOSURE = 0.25
# Cold items get their chance through a slot of their own, and are priced as if they had the mean exposure at least.
# At the full price, a large import would flood every list.
_COLD_EXPOSURE = 1.0
# In √(relative exposure). Unsmoothed, the price would jump wherever many items have had the same exposure.
_SMOOTHING = 0.07
_SHOWN_MORE = expit(np.arange(PRICE_ENTRIES - 1, -PRICE_ENTRIES, -1) / (PRICE_RESOLUTION * _SMOOTHING))


class ItemPrices:
    """`steady` is the exposure of a simulated past, by item key. Making one leaves the ledgers alone."""

    def __init__(
        self, steady: Floats, offsets: Floats, listable: Mask, cold: Mask, ledger: Ledger, narrowed_ledger: Ledger
    ) -> None:
        self._ledger, self._narrowed_ledger, self._cold = ledger, narrowed_ledger, cold
        self.priced = KeySet(listable & ~cold)
        self._n_priced = max(len(priced := self.priced.keys), 1)
        self.half_life = max(_MIN_HALF_LIFE, _HALF_LIFE_PER_ITEM * self._n_priced)
        self._steady_total = float(steady.sum())
        self._steady = np.zeros(len(listable), np.float32)
        self._steady[: len(steady)] = steady[: len(listable)] * (self._n_priced / max(self._steady_total, 1.0))
        self._offsets = np.zeros(len(listable), np.float32)
        self._offsets[: len(offsets)] = offsets[: len(listable)]
        # A lift for their groups could bring in all cold items at once.
        self._offsets[cold] = np.minimum(self._offsets[cold], 0)
        self._least = _LEAST_OF_STEADY * np.minimum(self._steady, _TAIL_EXPOSURE)
        self._least[cold] = _COLD_EXPOSURE
        self._steady, self._offsets, self._least = shared(self._steady), shared(self._offsets), shared(self._least)
        self._compared = np.random.default_rng(0).choice(priced, min(len(priced), _COMPARED_ITEMS), False)
        self._table = np.zeros(PRICE_ENTRIES, np.float32)
        self._refreshed_at = -np.inf
        self._items: list[Items | None] = [None, None]

    def items(self, narrowed: bool) -> Items:
        """The kernel's view of the items, through the open or the narrowed lists' ledger."""
        if self._ledger.lists - self._refreshed_at >= _REFRESH_EVERY:
            self._refresh()
        ledger, items = self._narrowed_ledger if narrowed else self._ledger, self._items[narrowed]
        if items is None or items.counts is not ledger.counts:
            ledger.reserve(len(self._steady) * (1 + narrowed))
            items = Items(
                ledger.counts, ledger.unsent, self._steady, self._least, self._offsets, self._cold, self._table
            )
            self._items[narrowed] = items
        return items

    def scales(self) -> tuple[float, float]:
        """What an item's count in the open ledger, and its steady state, add to its relative exposure."""
        start = self._ledger.start_weight * self._steady_total
        total = max(self._ledger.total + start, 1.0)
        # A steady state that has all but faded would be slow to multiply by.
        return self._n_priced / total, start / total if start > 1e-9 * total else 0.0

    def relative_exposure(self, keys: Ints) -> Floats:
        """Recent exposure in open lists, over the mean item's."""
        self._ledger.reserve(len(self._steady))
        per_count, per_steady = self.scales()
        return self._ledger.counts[keys] * per_count + self._steady[keys] * per_steady

    def of(self, keys: Ints) -> Floats:
        """The prices in open lists, without offsets."""
        return self.items(narrowed=False).price_table[self._entries(keys)]

    def _entries(self, keys: Ints) -> Ints:
        exposure = np.maximum(self.relative_exposure(keys), self._least[keys])
        return np.minimum(np.sqrt(exposure) * PRICE_RESOLUTION, PRICE_ENTRIES - 1).astype(np.intp)

    def _refresh(self) -> None:
        self._refreshed_at, entries = self._ledger.lists, self._entries(self._compared)
        shares = np.bincount(entries, minlength=PRICE_ENTRIES) / max(len(entries), 1)
        self._table[:] = np.convolve(shares, _SHOWN_MORE, "valid").round(6)
