"""Which items a caller lets a list hold. Serving asks it of the whole catalogue, and the audit of single items."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from multifr.data.arrays import Floats, Mask
from multifr.data.groups import Grouping, fold
from multifr.data.numbers import ItemNumbers

# A number's folded name, its least value and its greatest.
Range = tuple[str, float, float]


class Rules(NamedTuple):
    """`filters` and `without` hold ATTRIBUTE:GROUP. Filters on one attribute are alternatives; all else must hold.

    `since` is the earliest date, in seconds since 1970.
    """

    filters: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    ranges: tuple[Range, ...] = ()
    since: float | None = None

    @property
    def attributes(self) -> set[str]:
        return set(by_attribute((*self.filters, *self.without)))

    def mask(self, groupings: Mapping[str, Grouping], numbers: ItemNumbers, n_items: int) -> Mask:
        """By item key. `groupings` has all of `attributes`, by folded name. Items beyond `numbers` do not exist yet."""
        allowed = np.pad(self.within(numbers), (0, n_items - len(numbers.dates)))
        for attribute, labels in by_attribute(self.filters).items():
            allowed &= _members(groupings[attribute], labels)
        for attribute, labels in by_attribute(self.without).items():
            allowed &= ~_members(groupings[attribute], labels)
        return allowed

    def within(self, numbers: ItemNumbers) -> Mask:
        """The items whose numbers and dates pass. One that lacks a number fails its range."""
        allowed = np.ones(len(numbers.dates), np.bool_) if self.since is None else numbers.dates >= self.since
        for name, low, high in self.ranges:
            values: Floats | float = numbers.by_name.get(name, np.nan)
            allowed &= values >= low
            allowed &= values <= high
        return allowed

    def admit_labels(self, labels: Mapping[str, Collection[str]]) -> bool:
        """`labels` are one item's by attribute, all folded."""
        passed = (wanted.intersection(labels.get(name, ())) for name, wanted in by_attribute(self.filters).items())
        barred = (unwanted.intersection(labels.get(name, ())) for name, unwanted in by_attribute(self.without).items())
        return all(passed) and not any(barred)


NO_RULES = Rules()


def by_attribute(groups: Iterable[str]) -> dict[str, set[str]]:
    """The labels of these ATTRIBUTE:GROUP, all folded."""
    found: dict[str, set[str]] = {}
    for attribute, _, label in (each.partition(":") for each in groups):
        found.setdefault(fold(attribute), set()).add(fold(label))
    return found


def _members(grouping: Grouping, labels: Iterable[str]) -> Mask:
    members = np.zeros(grouping.membership.shape[0], np.bool_)
    for label in labels:
        # A group without items, such as an emptied category, matches nothing.
        if (group := grouping.find(label)) is not None:
            members[grouping.members(group)] = True
    return members
