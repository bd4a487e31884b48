"""What training reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from scipy.sparse import csr_array

from multifr.data.arrays import Mask
from multifr.data.catalogue import Catalogue
from multifr.data.contents import Contents
from multifr.data.groups import Grouping


@dataclass(frozen=True)
class Dataset:
    """Rows are user keys and columns item keys, so erased users and deleted items leave empty ones.

    `liked` holds the positives, one per pair. `seen` holds those and every other pair with an interaction. Both are
    0/1 float32 with sorted indices. User groups are not yet pooled, and item groups do not include popularity.
    """

    liked: csr_array
    seen: csr_array
    available: Mask
    user_groups: Mapping[str, Grouping] = field(default_factory=dict)
    item_groups: Mapping[str, Grouping] = field(default_factory=dict)
    contents: Contents = field(default_factory=Contents)
    products: Mask | None = None

    @classmethod
    def of(cls, liked: csr_array, seen: csr_array, user_groups: Mapping[str, Grouping], catalogue: Catalogue) -> Self:
        return cls(
            liked, seen, catalogue.available, user_groups, catalogue.groups, catalogue.contents, catalogue.products
        )

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.available, self.item_groups, self.contents, products=self.products)

    @property
    def n_users(self) -> int:
        return int(self.liked.shape[0])

    @property
    def n_items(self) -> int:
        return int(self.liked.shape[1])
