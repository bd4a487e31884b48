"""What the shop wants of a list, beside what the user does: its promotions, and the value of each item.

Lists are drawn by *worth*, which is chance × value × boosts. It takes the chance's place in the order, in what is fit,
and in the accuracy budget.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping, fold
from multifr.data.numbers import ItemNumbers
from multifr.data.patch import Patch
from multifr.data.sharing import shared
from multifr.fairness.lists import ListQuery
from multifr.fairness.policy import Policy, Promotion
from multifr.fairness.search import blended
from multifr.fairness.targets import Version, attribute_name, named_groupings
from multifr.scoring.pool import best
from multifr.scoring.query import ruled_out
from multifr.scoring.scored import INELIGIBLE, Scored

# Of a large catalogue, so many of a promoted group and of the most valuable items are candidates for every list.
_WANTED = 64
_DEEPER = 16
# Values lie within this factor of the typical one. So an item that earns nothing comes last, but is still listed.
_VALUE_RANGE = 1e9


@dataclass(frozen=True)
class ItemFacts:
    """What a policy names beyond the catalogue: the `keys` of its promotions' item ids, and the items' `numbers`."""

    keys: Mapping[str, int] = field(default_factory=dict)
    numbers: ItemNumbers = field(default_factory=ItemNumbers)


NO_FACTS = ItemFacts()


@dataclass(eq=False)
class Promoted:
    """A promotion's items: by key, and as `ordered` keys. Those are as given, or a group's by falling merit."""

    promotion: Promotion
    members: Mask
    ordered: Ints


def promoted_keys(promotion: Promotion, keys: Mapping[str, int], groupings: Mapping[str, Grouping]) -> Ints:
    """An id or a group that has gone matches nothing."""
    if promotion.item_ids is not None:
        return np.array([keys[each] for each in dict.fromkeys(promotion.item_ids) if each in keys], np.int32)
    grouping = groupings.get(attribute_name(promotion.attribute or "", groupings))
    group = grouping.find(promotion.group or "") if grouping else None
    return NO_ITEMS if grouping is None or group is None else grouping.members(group)


class Merchandising:
    """`listable` is the sampler's, which patches it."""

    def __init__(self, policy: Policy, catalogue: Catalogue, model: Version, listable: Mask, facts: ItemFacts) -> None:
        self._listable, self._value, self.promoted = listable, fold(policy.value or ""), list[Promoted]()
        self.values: Floats | None = None
        self._valuable = NO_ITEMS
        if not (policy.promotions or policy.value):
            return
        merit, groupings = np.zeros(len(listable), np.float32), named_groupings(policy, catalogue, model)
        merit[: model.n_items] = model.merit[: len(merit)]
        for promotion in policy.promotions:
            keys, members = promoted_keys(promotion, facts.keys, groupings), np.zeros(len(listable), np.bool_)
            keys = keys[keys < len(members)]
            members[keys] = True
            ordered = keys if promotion.item_ids else keys[np.argsort(-merit[keys], kind="stable")]
            self.promoted.append(Promoted(promotion, members, ordered))
        if (numbers := facts.numbers.by_name.get(self._value)) is not None:
            numbers = numbers[: len(listable)]
            earning = numbers[(numbers > 0) & listable[: len(numbers)]]
            self._typical = float(np.median(earning)) if len(earning) else 1.0
            self.values = shared(np.pad(self._relative(numbers), (0, len(listable) - len(numbers)), constant_values=1))
            self._valuable = best(np.flatnonzero(listable), (merit * self.values)[listable], _WANTED)

    def _relative(self, numbers: Floats) -> Floats:
        """An item without the number counts as a typical one."""
        bounded = np.clip(numbers, self._typical / _VALUE_RANGE, self._typical * _VALUE_RANGE)
        return np.nan_to_num(bounded / self._typical, nan=1.0).astype(np.float32)

    def patch(self, patch: Patch, groupings: Mapping[str, Grouping]) -> None:
        """`groupings` are of the patch's rows."""
        for each in self.promoted:
            if not each.promotion.item_ids:
                inside = patch.keys[promoted_keys(each.promotion, {}, groupings)]
                if len(joining := inside[~each.members[inside]]):
                    each.ordered = np.concatenate([joining, each.ordered])
                each.members[patch.keys] = np.isin(patch.keys, inside)
        if self.values is not None:
            self.values[patch.keys] = self._relative(patch.numbers.by_name[self._value])

    def running(self, placement: str) -> list[Promoted]:
        now = time.time()
        return [each for each in self.promoted if each.promotion.in_force(placement, now)]

    def wanted(self, query: ListQuery) -> Ints:
        """Items that must be among this query's candidates."""
        found = [self._valuable]
        for each in self.running(query.placement):
            if each.promotion.pin or (each.promotion.boost or 0) > 1:
                found.append(each.ordered if each.promotion.item_ids else self._first_eligible(each, query))
        return np.concatenate(found)

    def _first_eligible(self, promoted: Promoted, query: ListQuery) -> Ints:
        barred, depth = np.concatenate([ruled_out(query.history, query.repeats), query.excluded]), 2 * _WANTED
        while True:
            keys = promoted.ordered[:depth]
            eligible = promoted.members[keys] & self._listable[keys] & ~np.isin(keys, barred)
            keys = keys[eligible if query.allowed is None else eligible & query.allowed[keys]]
            if len(keys) >= _WANTED or depth >= len(promoted.ordered):
                return keys[:_WANTED]
            depth *= _DEEPER

    def worth(self, query: ListQuery, running: Sequence[Promoted]) -> Scored:
        """On the scale of the chances, since the strength of prices depends on how high those are."""
        keys, chances = query.scored
        boosts = [(each.members, each.promotion.boost) for each in running if each.promotion.boost]
        if self.values is None and query.hit_ranks is None and not boosts:
            return query.scored
        worth = np.maximum(chances, 0, dtype=np.float64)
        if self.values is not None:
            worth *= self.values.take(keys)
        if query.hit_ranks is not None:
            worth = blended(query.hit_ranks, worth)
        for members, boost in boosts:
            np.multiply(worth, boost, out=worth, where=members.take(keys))
        if (most := worth.max(initial=0)) > 0:
            worth *= (float(chances.max()) or 1.0) / most
        return Scored(keys, np.where(chances < 0, np.float32(INELIGIBLE), worth.astype(np.float32)))
