"""From a policy's rules to a floor and a ceiling per group."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import POPULARITY, POPULARITY_LABELS, Grouping, fold
from multifr.fairness.policy import Policy, Target
from multifr.measurement.metrics import CUTOFF, PATIENCE

# Limits that have outgrown the exposure are eased until this much is free, or prices would rise without end.
_SLACK = 0.1


class Version(Protocol):
    """What targets read of a version. `merit` is each item's mean chance."""

    @property
    def n_items(self) -> int: ...
    @property
    def popularity(self) -> Grouping: ...
    @property
    def merit(self) -> Floats: ...


@dataclass(frozen=True, slots=True)
class Bound:
    """One group's limits, as shares of all exposure or of one placement's.

    It is not `reachable` if too few items could meet it, or if its attribute's limits cannot all hold any more.
    """

    attribute: str
    group: str
    min_share: float | None
    max_share: float | None
    reachable: bool = True
    placement: str | None = None
    eased: Annotated[tuple[float, float] | None, Field(exclude=True)] = None

    @property
    def aims(self) -> tuple[float, float]:
        """The floor and the ceiling that lists are steered for."""
        return self.eased or (self.min_share or 0.0, 1.0 if self.max_share is None else self.max_share)

    def status(self, share: float) -> str:
        if is_met(share, self.min_share or 0.0, 1.0 if self.max_share is None else self.max_share):
            return "met"
        return "missed" if self.reachable else "unreachable"

    def shortfall(self, share: float) -> float:
        """How far the share lies outside its limits, as a part of the larger figure. Below 0, there is room."""
        under = 1 - share / self.min_share if self.min_share else -inf
        return max(under, 1 - self.max_share / share if self.max_share is not None and share else -inf)


def is_met(share: Floats | float, low: Floats | float, high: Floats | float) -> Mask | bool:
    """A target is met within 0.01, or a tenth of it if that is less."""
    return (share >= low - 0.01) & (share >= 0.9 * low) & (share <= high + 0.01) & (share <= 1.1 * high)


def item_groupings(catalogue: Catalogue, model: Version | None) -> dict[str, Grouping]:
    """The catalogue's attributes and popularity."""
    return {**catalogue.groups, POPULARITY: popularity_of(model, len(catalogue.available))}


def named_groupings(policy: Policy, catalogue: Catalogue, model: Version | None) -> Mapping[str, Grouping]:
    """With popularity only where the policy has a rule on it, since that takes time and memory."""
    named = {
        fold(rule.attribute or "") for rules in (policy.targets, policy.blocked, policy.promotions) for rule in rules
    }
    return item_groupings(catalogue, model) if POPULARITY in named else catalogue.groups


def popularity_of(model: Version | None, n_items: int) -> Grouping:
    """Items newer than the model are "0"."""
    if model is not None and model.n_items == n_items:
        return model.popularity
    codes = np.zeros(n_items, np.int32)
    if model is not None:
        codes[: model.n_items] = model.popularity.codes[:n_items]
    return Grouping.from_codes(POPULARITY_LABELS, codes)


class VersionOfRows:
    """A version as it is to a patch's catalogue, whose rows are those of `keys`."""

    def __init__(self, model: Version, keys: Ints) -> None:
        self._model, self._keys, self.n_items = model, keys, len(keys)

    @cached_property
    def popularity(self) -> Grouping:
        codes = self._model.popularity.codes.take(self._keys, mode="clip") * (self._keys < self._model.n_items)
        return Grouping.from_codes(POPULARITY_LABELS, codes)

    @property
    def merit(self) -> Floats:
        return self._model.merit.take(self._keys, mode="clip")


def listable_items(policy: Policy, catalogue: Catalogue, model: Version | None) -> Mask:
    """Available, and in no blocked group."""
    listable = catalogue.available.copy()
    groupings = named_groupings(policy, catalogue, model) if policy.blocked else {}
    for blocked in policy.blocked:
        grouping = groupings.get(attribute_name(blocked.attribute, groupings))
        if grouping is not None and (group := grouping.find(blocked.group)) is not None:
            listable[grouping.members(group)] = False
    return listable


def resolve_targets(policy: Policy, catalogue: Catalogue, model: Version | None) -> list[Bound]:
    """One bound per group and placement, the tightest of its rules. A vanished group is kept, as unreachable."""
    if not policy.targets:
        return []
    groupings = named_groupings(policy, catalogue, model)
    listable = listable_items(policy, catalogue, model)
    nothing = Grouping.from_codes((), np.full(len(listable), -1))
    used: dict[tuple[str, str | None], _Attribute] = {}
    for target in policy.targets:
        name = attribute_name(target.attribute, groupings)
        scope = name, target.placement
        if scope not in used:
            used[scope] = _Attribute(*scope, groupings.get(name, nothing), listable, model)
        used[scope].add(target)
    return [bound for attribute in used.values() for bound in attribute.bounds()]


def bound_membership(bounds: list[Bound], groupings: Mapping[str, Grouping], n_items: int) -> csr_array:
    """(items, bounds): the part of an item's exposure that counts towards each bound."""
    columns: dict[str, list[tuple[int, int]]] = {}
    for column, bound in enumerate(bounds):
        grouping = groupings.get(bound.attribute)
        if grouping is not None and (group := grouping.find(bound.group)) is not None:
            columns.setdefault(bound.attribute, []).append((group, column))
    membership = csr_array((n_items, len(bounds)), dtype=np.float32)
    for attribute, pairs in columns.items():
        grouping = groupings[attribute]
        chosen = csr_array((np.ones(len(pairs)), np.array(pairs, np.int32).T), (len(grouping.labels), len(bounds)))
        membership += (grouping.membership @ chosen).astype(np.float32)
    return membership


class _Attribute:
    """Collects the rules on one attribute in one placement, or in all."""

    def __init__(
        self, name: str, placement: str | None, grouping: Grouping, listable: Mask, model: Version | None
    ) -> None:
        self._name, self._placement = name, placement
        self._grouping, self._listable, self._model = grouping, listable, model
        self._sizes = grouping.sizes(listable)
        self._low = np.full(len(grouping.labels), np.nan)
        self._high = self._low.copy()
        self._vanished: list[Bound] = []

    def add(self, target: Target) -> None:
        applies = self._sizes > 0
        if target.group is not None:
            group = self._grouping.find(target.group)
            if group is None:
                low, high = target.min_share, target.max_share
                self._vanished.append(Bound(self._name, target.group, low, high, not low, self._placement))
                return
            applies = np.arange(len(applies)) == group
        reference = np.where(applies, self._reference(target), np.nan)
        low, high = target.limits
        if low is not None:
            self._low = np.fmax(self._low, low * reference)
        if high is not None:
            self._high = np.fmin(self._high, np.minimum(high * reference, 1.0))

    def bounds(self) -> list[Bound]:
        # At best a group's items head every list, and at worst all other items do.
        by_group = self._grouping.membership[np.flatnonzero(self._listable)]
        largest_part = np.zeros(len(self._sizes))
        np.maximum.at(largest_part, by_group.indices, by_group.data)
        whole = np.bincount(by_group.indices[by_group.data == 1], minlength=len(self._sizes))
        n_listable = by_group.shape[0]
        everything = max(1 - PATIENCE ** min(n_listable, CUTOFF), 1e-9)
        most = largest_part * np.minimum((1 - PATIENCE**self._sizes) / everything, 1)
        least = 1 - np.minimum((1 - PATIENCE ** (n_listable - whole)) / everything, 1)
        reachable = ~((self._low > most + 1e-9) | (self._high < least - 1e-9))
        groups = np.flatnonzero(~(np.isnan(self._low) & np.isnan(self._high)))
        eased = self._eased(reachable, bool(np.diff(by_group.indptr).all()))
        columns = (groups, self._low[groups], self._high[groups], reachable[groups])
        return self._vanished + [
            Bound(
                self._name,
                self._grouping.labels[group],
                _optional(low),
                _optional(high),
                possible and group not in eased,
                self._placement,
                eased.get(group),
            )
            for group, low, high, possible in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _eased(self, reachable: Mask, all_labelled: bool) -> dict[int, tuple[float, float]]:
        """By group. Where sellers have come or gone until the limits cannot all hold, each gives way in proportion."""
        stated = np.nan_to_num(self._low), np.nan_to_num(self._high, nan=1.0)
        floors, ceilings = np.minimum(*stated), stated[1]
        if (owed := floors[reachable].sum()) > 1 + 1e-9:
            floors = floors * (1 - _SLACK) / owed
        if all_labelled and 0 < (room := ceilings[self._sizes > 0].sum()) < 1 - 1e-9:
            ceilings = np.minimum(ceilings * (1 + _SLACK) / room, 1)
        changed = np.flatnonzero(reachable & ((floors < stated[0] - 1e-9) | (ceilings > stated[1])))
        return {group: (floors.item(group), ceilings.item(group)) for group in changed.tolist()}

    def _reference(self, target: Target) -> Floats | float:
        if target.justification == "right":
            return 1.0
        if target.weights is not None:
            shares = np.full(len(self._sizes), np.nan)
            for label, weight in target.weights.items():
                if (group := self._grouping.find(label)) is not None and self._sizes[group]:
                    shares[group] = weight
            return shares / max(np.nansum(shares), 1e-300)
        amounts = self._listable.astype(np.float64)
        if target.justification == "fitness" and self._model is not None:
            # An item that the model has not met is taken to be a typical one.
            merit = self._model.merit[: len(amounts)]
            amounts *= np.pad(merit, (0, len(amounts) - len(merit)), constant_values=np.median(merit))
        return self._grouping.totals(amounts) / max(amounts.sum(), 1e-300)


def attribute_name(name: str, groupings: Mapping[str, Grouping]) -> str:
    """The catalogue's own spelling, if it has the attribute."""
    return next((known for known in groupings if fold(known) == fold(name)), name)


def _optional(share: float) -> float | None:
    return None if share != share else share
