"""Who sells each item, so that promotion and trial slots go to providers first, and not to whoever lists the most."""

from collections.abc import Mapping

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask, grown
from multifr.data.groups import Grouping, fold
from multifr.data.sharing import shared
from multifr.fairness.policy import Policy
from multifr.fairness.targets import attribute_name

_USUAL_NAMES = ("seller", "provider", "vendor", "publisher", "brand")
# Up to so many listings, or twice the median provider's, each may have the full price.
_FEW_LISTINGS = 20


def provider_attribute(policy: Policy, groups: Mapping[str, Grouping]) -> str | None:
    """The catalogue's own spelling of the one that the policy names or, by default, of the first usual one."""
    names = _USUAL_NAMES if policy.provider is None else [policy.provider] if policy.provider else []
    spelled = (attribute_name(name, groups) for name in names)
    # One label for the whole catalogue tells no providers apart.
    return next((name for name in spelled if name in groups and len(groups[name].labels) > 1), None)


class Providers:
    """`codes` is by item key, and 0 for an item without a provider. `ceilings` is as in `kernel.Items`."""

    def __init__(self, policy: Policy, groups: Mapping[str, Grouping], listable: Mask, cold: Mask) -> None:
        self.attribute, self._cold = provider_attribute(policy, groups), cold
        self.codes: Ints = np.zeros(len(listable), np.int32)
        self._places: dict[str, int] = {}
        self._listings: Ints = np.zeros(2, np.int64)
        if self.attribute:
            self.codes = shared(self._coded(groups[self.attribute]))
            self._listings = np.bincount(self._pairs(np.flatnonzero(listable)), minlength=2 * len(self))
        sizes = self._listings[2::2][self._listings[2::2] > 0]
        self._few = np.array([max(_FEW_LISTINGS, 2 * np.median(sizes) if len(sizes) else 0), _FEW_LISTINGS])
        self.ceilings = self._ceilings()

    def __len__(self) -> int:
        return len(self._places) + 1

    def patch(self, keys: Ints, groups: Mapping[str, Grouping], was_listable: Mask, listable: Mask) -> None:
        """`groups` has a row for each of the keys."""
        if self.attribute:
            np.subtract.at(self._listings, self._pairs(keys[was_listable]), 1)
            self.codes[keys] = self._coded(groups[self.attribute])
            self._listings = grown(self._listings, 2 * len(self))
            np.add.at(self._listings, self._pairs(keys[listable]), 1)
            self.ceilings = self._ceilings()

    def _coded(self, grouping: Grouping) -> Ints:
        codes = [self._places.setdefault(fold(label), len(self)) for label in grouping.labels]
        return np.array([*codes, 0], np.int32)[grouping.codes]

    def _pairs(self, keys: Ints) -> Ints:
        return 2 * self.codes[keys] + self._cold[keys]

    def _ceilings(self) -> Floats:
        ceilings = np.sqrt(self._few / np.maximum(self._listings[: 2 * len(self)].reshape(-1, 2), self._few))
        ceilings[0] = 1
        return ceilings.astype(np.float32).ravel()
