"""From a request's rules to what the ranker takes. Many requests have the same ones, so the results are kept."""

import time
from collections.abc import Mapping
from functools import lru_cache
from math import ceil

from multifr.audit.queries import seconds
from multifr.data.arrays import Mask
from multifr.data.groups import Grouping, fold
from multifr.data.numbers import ItemNumbers
from multifr.data.rules import NO_RULES, Rules
from multifr.errors import InvalidInput
from multifr.fairness.lists import MaxPer
from multifr.service.lists.schemas import RuleOptions, read_max_per, read_range

_CACHED_MASKS = 32
_CACHED_LIMITS = 8
# The start of `newer_than` moves in steps, so that its mask can be kept: this part of the period, or a minute at most.
_STEP, _LONGEST_STEP = 0.001, 60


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
    """For one state of the items. It refuses a name that no item has, since that is nearly always a misspelling."""

    def __init__(self, groupings: Mapping[str, Grouping], numbers: ItemNumbers) -> None:
        self._groupings, self.numbers = {fold(name): grouping for name, grouping in groupings.items()}, numbers
        self._masks, self._limits = lru_cache(_CACHED_MASKS)(self._mask), lru_cache(_CACHED_LIMITS)(self._max_per)

    def allowed(self, rules: Rules) -> Mask | None:
        return None if rules is NO_RULES else self._masks(rules)

    def max_per(self, options: RuleOptions) -> MaxPer | None:
        return self._limits(tuple(options.max_per)) if options.max_per else None

    def check(self, options: RuleOptions) -> None:
        self._check(rules_of(options))
        for each in options.max_per:
            self._grouping("max_per", each)

    def _check(self, rules: Rules) -> None:
        for option, groups in (("filter", rules.filters), ("without", rules.without)):
            for each in groups:
                self._grouping(option, each)
        for name, _, _ in rules.ranges:
            if name not in self.numbers.by_name:
                known = ", ".join(self.numbers.by_name)
                remedy = f"They have: {known}" if known else "Send it in `numbers` with POST /items"
                raise InvalidInput(f"range: items have no number {name!r}. {remedy}.")

    def _mask(self, rules: Rules) -> Mask:
        self._check(rules)
        return rules.mask(self._groupings, self.numbers)

    def _max_per(self, limits: tuple[str, ...]) -> MaxPer:
        return MaxPer.of([(self._grouping("max_per", each), read_max_per(each)) for each in limits])

    def _grouping(self, option: str, value: str) -> Grouping:
        attribute = value.partition(":")[0]
        grouping = self._groupings.get(fold(attribute))
        if grouping is None:
            raise InvalidInput(
                f"{option}: items have no attribute {attribute!r}. They have: {', '.join(self._groupings)}."
            )
        return grouping
