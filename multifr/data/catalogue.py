"""The items as they are now."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from multifr.data.arrays import Mask
from multifr.data.contents import Contents
from multifr.data.groups import Grouping


@dataclass(frozen=True)
class Catalogue:
    """The items as they are now, indexed by item key. It may hold items that are newer than the model.

    `available` is false for deleted items too. `groups` does not include popularity, which the model knows.
    """

    available: Mask
    groups: Mapping[str, Grouping]
    contents: Contents = field(default_factory=Contents)
