"""Whether a list could have held an item that it did not, by what serving went by when it drew the list."""

from collections.abc import Sequence
from functools import cache

from multifr.audit.context import Context
from multifr.data.groups import POPULARITY
from multifr.scoring.query import ruled_out
from multifr.store.audit.records import history_before, item_labels
from multifr.store.items.numbers import numbers_of
from multifr.store.items.stock import outages_of
from multifr.store.log.served import Limits
from multifr.store.log.settling import Miss


def could_list(context: Context, misses: Sequence[Miss]) -> list[bool]:
    limits_of = cache(Limits.unpack)

    def could(miss: Miss) -> bool:
        item, segment, limits = miss.item, miss.segment, limits_of(miss.limits)
        policy = context.policy(segment.revision, segment.arm)
        if item >= miss.known_items or any(gone <= miss.served_at < back for gone, back in outages[item]):
            return False
        if policy.blocked and context.blocked(policy, segment.version)[item : item + 1].any():
            return False
        repeats = bool(policy.allow_repeats) if limits.repeats is None else limits.repeats
        if miss.seen_since < miss.served_at and len(
            ruled_out(history_before(records, miss.visitor, item, miss.served_at), repeats)
        ):
            return False
        rules, its_labels = limits.rules, labels[item]
        if (rules.ranges or rules.since is not None) and not rules.within(numbers_of(records, item))[0]:
            return False
        if POPULARITY in rules.attributes:
            its_labels = its_labels | {POPULARITY: {context.popularity_of(item, segment.version)}}
        return (item in limits.keys) == limits.only and rules.admit_labels(its_labels)

    with context.store.records.read() as records:
        outages = outages_of(records, list({miss.item for miss in misses}))
        labels = item_labels(records, list({miss.item for miss in misses if limits_of(miss.limits).rules.attributes}))
        return list(map(could, misses))
