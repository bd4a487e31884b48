"""From a request's rules to what the ranker takes. Many requests have the same ones, so the results are kept."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from math import ceil
from typing import TypeVar

import numpy as np

from multifr.audit.queries import seconds
from multifr.data.arrays import Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import POPULARITY, POPULARITY_LABELS, Grouping, fold
from multifr.data.numbers import ItemNumbers
from multifr.data.patch import Patch, PatchedItem
from multifr.data.rules import NO_RULES, Rules
from multifr.errors import InvalidInput
from multifr.fairness.lists import MaxPer
from multifr.fairness.policy import Policy
from multifr.fairness.targets import Version, popularity_of
from multifr.service.lists.schemas import RuleOptions, read_max_per, read_range

K = TypeVar("K")
V = TypeVar("V")
Labels = tuple[str, ...]

_SPARE_GROUPS = 16
_CACHED_MASKS = 32
_CACHED_LIMITS = 8
# The start of `newer_than` moves in steps, so that its mask can be kept: this part of the period, or a minute at most.
_STEP, _LONGEST_STEP = 0.001, 60


class UnknownName(InvalidInput):
    """`fault` is the message without the names that items do have."""

    def __init__(self, fault: str, remedy: str) -> None:
        super().__init__(f"{fault} {remedy}")
        self.fault = fault


def rules_of(options: RuleOptions) -> Rules:
    if not (options.filter or options.without or options.range or options.newer_than):
        return NO_RULES
    since = None
    if options.newer_than:
        period = seconds(options.newer_than)
        step = min(period * _STEP, _LONGEST_STEP)
        since = ceil((time.time() - period) / step) * step
    return Rules(tuple(options.filter), tuple(options.without), tuple(map(read_range, options.range)), since)


class RuleBook:
    """For one inventory and its patches. It refuses a name that no item has, which is nearly always a misspelling.

    A name in the `policy`'s placements was checked when it was saved. It stays good, and may match nothing.
    """

    def __init__(self, catalogue: Catalogue, numbers: ItemNumbers, model: Version | None, policy: Policy) -> None:
        self._catalogue, self._numbers, self._model = catalogue, numbers, model
        self._attributes = {fold(name): name for name in (*catalogue.groups, POPULARITY)}
        self._stored_attributes = _names_in(policy, "filter", "without", "max_per")
        self._stored_numbers = _names_in(policy, "range")
        self._masks: dict[Rules, Mask] = {}
        self._limits: dict[tuple[str, ...], tuple[MaxPer, list[Labels]]] = {}
        self._patched: dict[int, PatchedItem] = {}
        # By attribute, the numbers of the groups that only patched items have.
        self._new_groups: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def allowed(self, rules: Rules) -> Mask | None:
        return None if rules is NO_RULES else _kept(self._masks, rules, self._mask, _CACHED_MASKS)

    def max_per(self, options: RuleOptions) -> MaxPer | None:
        if not options.max_per:
            return None
        return _kept(self._limits, tuple(options.max_per), self._max_per, _CACHED_LIMITS)[0]

    def patch(self, patch: Patch) -> None:
        """The masks change in place."""
        self._patched |= patch.rows
        for name, rows in patch.catalogue.groups.items():
            known, new = self._catalogue.groups[name], self._new_groups[name]
            for label in rows.labels:
                if known.find(label) is None:
                    new.setdefault(fold(label), len(known.labels) + len(new))
        for rules, mask in self._masks.items():
            mask[patch.keys] = self._rows_mask(rules, patch)
        for limits, (max_per, columns) in list(self._limits.items()):
            if all(self._n_groups(each) <= len(labels) for each, labels in zip(limits, columns, strict=True)):
                self._limits[limits] = self._with_rows(max_per, limits, columns, patch), columns
            else:
                del self._limits[limits]

    def check(self, options: RuleOptions) -> None:
        self._check(rules_of(options))
        for each in options.max_per:
            self._attribute("max_per", each)

    def _check(self, rules: Rules) -> None:
        for option, groups in (("filter", rules.filters), ("without", rules.without)):
            for each in groups:
                self._attribute(option, each)
        for name, _, _ in rules.ranges:
            if name not in self._numbers.by_name and name not in self._stored_numbers:
                known = ", ".join(self._numbers.by_name)
                remedy = f"They have: {known}" if known else "Send it in `numbers` with POST /items"
                raise UnknownName(f"range: items have no number {name!r}.", f"{remedy}.")

    def _attribute(self, option: str, value: str) -> str:
        """As it is stored."""
        attribute = value.partition(":")[0]
        if fold(attribute) not in self._attributes and fold(attribute) not in self._stored_attributes:
            known = ", ".join(self._attributes)
            raise UnknownName(f"{option}: items have no attribute {attribute!r}.", f"They have: {known}.")
        return self._attributes.get(fold(attribute), attribute)

    def _grouping(self, name: str) -> Grouping:
        return self._popularity if name == POPULARITY else _grouping_in(self._catalogue, name)

    def _rows_grouping(self, name: str, patch: Patch) -> Grouping:
        if name == POPULARITY:
            return Grouping.from_codes(POPULARITY_LABELS, self._popularity.codes[patch.keys])
        return _grouping_in(patch.catalogue, name)

    @cached_property
    def _popularity(self) -> Grouping:
        return popularity_of(self._model, len(self._catalogue.available))

    def _all_patched(self) -> Patch:
        return Patch(self._patched, self._catalogue.groups, self._numbers.by_name)

    def _mask(self, rules: Rules) -> Mask:
        self._check(rules)
        groupings = {name: self._grouping(self._attributes.get(name, name)) for name in rules.attributes}
        mask = rules.mask(groupings, self._numbers, len(self._catalogue.available))
        if self._patched:
            patch = self._all_patched()
            mask[patch.keys] = self._rows_mask(rules, patch)
        return mask

    def _rows_mask(self, rules: Rules, patch: Patch) -> Mask:
        groupings = {name: self._rows_grouping(self._attributes.get(name, name), patch) for name in rules.attributes}
        return rules.mask(groupings, patch.numbers, len(patch.keys))

    def _max_per(self, limits: tuple[str, ...]) -> tuple[MaxPer, list[Labels]]:
        """Also the labels of its groups by attribute, with the spare ones that new labels take."""
        names = [self._attribute("max_per", each) for each in limits]
        groupings = [self._grouping(name).widened(2 * len(self._new_groups[name]) + _SPARE_GROUPS) for name in names]
        max_per = MaxPer.of(list(zip(groupings, map(read_max_per, limits), strict=True)))
        columns = [grouping.labels for grouping in groupings]
        return self._with_rows(max_per, limits, columns, self._all_patched()) if self._patched else max_per, columns

    def _with_rows(self, max_per: MaxPer, limits: tuple[str, ...], columns: list[Labels], patch: Patch) -> MaxPer:
        rows = []
        for limit, labels in zip(limits, columns, strict=True):
            name = self._attribute("max_per", limit)
            own, known, new = self._rows_grouping(name, patch), self._grouping(name), self._new_groups[name]
            numbers = np.array([new.get(fold(label), known.find(label)) for label in own.labels], np.int32)
            members, groups = own.membership.nonzero()
            rows.append((Grouping.from_pairs(labels, members, numbers[groups], len(patch.keys)), 1))
        return max_per.replacing(patch.keys, MaxPer.of(rows))

    def _n_groups(self, limit: str) -> int:
        name = self._attribute("max_per", limit)
        return len(self._grouping(name).labels) + len(self._new_groups[name])


def _names_in(policy: Policy, *options: str) -> set[str]:
    lists = (defaults.get(option) for defaults in policy.placements.values() for option in options)
    return {fold(str(rule).partition(":")[0]) for rules in lists if isinstance(rules, list) for rule in rules}


def _grouping_in(catalogue: Catalogue, name: str) -> Grouping:
    return catalogue.groups.get(name) or Grouping.from_codes((), np.full(len(catalogue.available), -1))


def _kept(kept: dict[K, V], key: K, make: Callable[[K], V], most: int) -> V:
    """The one that was asked for longest ago gives way."""
    value = kept[key] = kept.pop(key) if key in kept else make(key)
    if len(kept) > most:
        del kept[next(iter(kept))]
    return value
