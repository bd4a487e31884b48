"""Group prices, which rise while a group is short of its floor and fall while it is over its ceiling."""

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.groups import fold
from multifr.fairness.ledger import Ledger
from multifr.fairness.targets import Bound
from multifr.measurement.metrics import PATIENCE
from multifr.scoring.vectors import entries

_STEP = 0.1
_SMALL_SHARE = 0.1
_MAX_SCALE = 25
_LIMIT = 12.0
_UNREACHABLE_LIMIT = 2.0
_MARGIN = 0.004
_LIFTED_GROUPS = 16
_LIFTED_ITEMS = 256


class Steering:
    """Dual ascent on the bounds. Prices are in units of σ, and live in the ledger."""

    def __init__(self, bounds: list[Bound], membership: csr_array, listable: Mask, ledger: Ledger, shelf: Ints) -> None:
        self._ledger, self._membership, self._shelf = ledger, membership, shelf
        self._on_shelf = membership[shelf]
        self._keys = tuple((fold(bound.attribute), fold(bound.group)) for bound in bounds)
        low = np.array([bound.min_share or 0.0 for bound in bounds])
        high = np.array([1.0 if bound.max_share is None else bound.max_share for bound in bounds])
        limit = np.array([_LIMIT if bound.reachable else _UNREACHABLE_LIMIT for bound in bounds])
        self._most, self._least = limit * (low > 0), -limit * (high < 1)
        # Aim a little inside the bounds, so that a share which wavers stays on the right side.
        room = np.clip((high - low) / 2, 0, _MARGIN)
        self._low = np.minimum(low + np.minimum(room, low / 20), high)
        self._high = high - np.minimum(room, high / 20)
        # A small share is made of rare events, so its price must move further on each.
        size = np.where(low > 0, low, high)
        self._scales = np.clip(_SMALL_SHARE / np.maximum(size, 1e-9), 1, _MAX_SCALE)
        self._members = membership.multiply(listable[:, None]).T.tocsr()
        self._members.eliminate_zeros()

    def bonus(self, keys: Ints) -> Floats:
        """The sum of each item's group prices."""
        prices = self._prices().astype(np.float32)
        if keys is self._shelf:
            return self._on_shelf @ prices
        matrix = self._membership
        owners, places = entries(matrix, np.maximum(keys.ravel(), 0))
        sums = np.bincount(owners, matrix.data[places] * prices[matrix.indices[places]], keys.size)
        return sums.astype(np.float32).reshape(keys.shape)

    def lifted(self, rng: np.random.Generator) -> Ints:
        """Some items of the dearest groups, which a search by relevance alone might never come across."""
        prices, members = self._prices(), self._members
        wanted = np.flatnonzero((prices > 0) & (members.indptr[1:] > members.indptr[:-1]))
        if not len(wanted):
            return NO_ITEMS
        if len(wanted) > _LIFTED_GROUPS:
            wanted = rng.choice(wanted, _LIFTED_GROUPS, p=prices[wanted] ** 2 / (prices[wanted] ** 2).sum())
        places = rng.integers(
            members.indptr[wanted], members.indptr[wanted + 1], (_LIFTED_ITEMS // len(wanted), len(wanted))
        )
        return np.unique(members.indices[places])

    def step(self, items: Ints, exposure: Floats) -> None:
        """Move the prices by what some lists gave, each slot's exposure weighted by its list's weight."""
        matrix, prices = self._membership, self._prices()
        owners, places = entries(matrix, items)
        # In these units, one whole list has an exposure of 1.
        exposure = exposure * (1 - PATIENCE)
        given = np.bincount(matrix.indices[places], matrix.data[places] * exposure[owners], len(prices))
        total = exposure.sum()
        # Shares respond less and less as prices grow, so steps are taken on a logarithmic scale.
        level = np.sign(prices) * np.log1p(np.abs(prices) / self._scales)
        rise = np.maximum(level + _STEP * (self._low * total - given), 0)
        fall = np.minimum(level + _STEP * (self._high * total - given), 0)
        prices[:] = self._scales * ((self._most > 0) * np.expm1(rise) - (self._least < 0) * np.expm1(-fall))

    def _prices(self) -> Floats:
        prices = self._ledger.group_prices(self._keys)
        # Limited when read, since a price may also date from a policy in which this group's floor was a ceiling.
        return np.minimum(np.maximum(prices, self._least, out=prices), self._most, out=prices)
