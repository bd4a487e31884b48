"""The items as they are now."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from multifr.data.arrays import Mask
from multifr.data.contents import Contents
from multifr.data.groups import Grouping
from multifr.data.sharing import shared


@dataclass(frozen=True)
class Catalogue:
    """The items as they are now, indexed by item key. It may hold items that are newer than the model.

    `available` is false for deleted items too. `groups` does not include popularity, which the model knows.
    `stored_at` is its position in the change log if a version stores it, and otherwise 0. Training is also told
    the `products`: false for ids that no list may hold, in stock or not. None stands for all.
    """

    available: Mask
    groups: Mapping[str, Grouping]
    contents: Contents = field(default_factory=Contents)
    stored_at: int = 0
    products: Mask | None = None

    def restocked(self) -> "Catalogue":
        """As a replay of the past sees it: what is sold out today could be had at the time."""
        return replace(self, available=np.ones_like(self.available) if self.products is None else self.products)

    def padded(self, n_items: int) -> "Catalogue":
        """With rows for items to come, which are unavailable and in no group."""
        groups = {name: grouping.padded(n_items) for name, grouping in self.groups.items()}
        return replace(
            self, available=shared(np.pad(self.available, (0, n_items - len(self.available)))), groups=groups
        )
