"""Item prices, which fall with an item's recent exposure. The formula is `kernel.item_price`."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.sharing import shared
from multifr.data.splicing import KeySet
from multifr.fairness.kernel import OWED, Items, item_price, relative_exposure
from multifr.fairness.ledger import NARROWED, Ledger
from multifr.fairness.providers import Providers
from multifr.measurement.metrics import PATIENCE

_MIN_HALF_LIFE = 10_000
_HALF_LIFE_PER_ITEM = 3
# The simulated past counts as so many lists. More would go on promoting items that have since become best-sellers.
_STEADY_LISTS = 200
# Providers' trials are counted afresh from the ledger, which fades and holds other processes' lists too.
_RECOUNT_EVERY, _COLD_ITEMS_PER_LIST = 128, 32


class ItemPrices:
    """`steady` is the exposure of a simulated past, by item key. Making one leaves the `ledgers` alone.

    They are by stratum. `cold` holds the listable items that nobody had chosen at training.
    """

    def __init__(
        self,
        steady: Floats,
        offsets: Floats,
        listable: Mask,
        cold: Mask,
        providers: Providers,
        ledgers: Sequence[Ledger],
    ) -> None:
        self.ledgers, self.providers, self.cold, self._is_cold = ledgers, providers, KeySet(listable & cold), cold
        self._n_priced = max(int(np.count_nonzero(listable & ~cold)), 1)
        self.half_life = max(_MIN_HALF_LIFE, _HALF_LIFE_PER_ITEM * self._n_priced)
        self._steady_total = min(float(steady.sum()), _STEADY_LISTS / (1 - PATIENCE))
        relative, lifts = np.zeros((2, len(listable)), np.float32)
        relative[: len(steady)] = steady[: len(listable)] * (self._n_priced / max(float(steady.sum()), 1.0))
        lifts[: len(offsets)] = offsets[: len(listable)]
        # A lift for their groups could bring in all cold items at once.
        lifts[cold] = np.minimum(lifts[cold], 0)
        self._steady, self._offsets = shared(relative), shared(lifts - lifts.min(initial=0))
        self._views: list[tuple[Items, float] | None] = [None] * len(ledgers)

    def on(self, ledgers: Sequence[Ledger]) -> Self:
        """The same items under other ledgers."""
        other = copy(self)
        other.ledgers, other._views = ledgers, [None] * len(ledgers)
        return other

    def patch(self, keys: Ints, listable: Mask) -> None:
        """Comes after the providers' own."""
        self.cold.set(keys, listable & self._is_cold[keys])
        for stratum, view in enumerate(self._views):
            if view:
                tried = np.pad(view[0].tried, (0, len(self.providers) - len(view[0].tried)))
                self._views[stratum] = view[0]._replace(ceilings=self.providers.ceilings, tried=tried), view[1]

    def items(self, stratum: int) -> Items:
        """The kernel's view of the items, through one stratum's ledger."""
        ledger, view = self.ledgers[stratum], self._views[stratum]
        if view and view[0].counts is ledger.counts and ledger.lists < view[1]:
            return view[0]
        narrowed = bool(stratum & NARROWED)
        ledger.reserve(len(self._steady) * (1 + narrowed))
        providers, cold, tried = self.providers, self.cold.keys, np.zeros(len(self.providers), np.float32)
        by_key = self._steady, self._offsets, self._is_cold, providers.codes
        items, until = Items(ledger.counts, ledger.unsent, *by_key, providers.ceilings, tried), np.inf
        if providers.attribute:
            had = np.minimum(relative_exposure(cold, items, narrowed, *self.scales(stratum)), OWED)
            tried[:] = np.bincount(providers.codes[cold], had, len(tried))
            until = ledger.lists + _RECOUNT_EVERY + len(cold) / _COLD_ITEMS_PER_LIST
        self._views[stratum] = items, until
        return items

    def scales(self, stratum: int) -> tuple[float, float]:
        """What an item's count, and its steady state, add to its relative exposure."""
        ledger = self.ledgers[stratum]
        if stratum & NARROWED:
            return 1 / ledger.unit, 0.0
        start = ledger.start_weight * self._steady_total
        total = max(ledger.total + start, 1.0)
        # A steady state that has all but faded would be slow to multiply by.
        return self._n_priced / total, start / total if start > 1e-9 * total else 0.0

    def exposure(self, keys: Ints, stratum: int = 0) -> Floats:
        """Recent exposure over the mean item's."""
        return relative_exposure(keys, self.items(stratum), bool(stratum & NARROWED), *self.scales(stratum))

    def of(self, keys: Ints) -> Floats:
        """The prices in stratum 0, without offsets."""
        providers = self.providers
        return item_price(self.exposure(keys), providers.ceilings[2 * providers.codes[keys] + self._is_cold[keys]])
