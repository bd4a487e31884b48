"""Refusing a change of policy that names unknown groups or brings in a contradiction, and warning of doubtful rules."""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches

import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array, hstack, vstack

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import POPULARITY, Grouping, fold
from multifr.errors import InvalidInput
from multifr.fairness.merchandising import ItemFacts
from multifr.fairness.policy import Policy, Target, exact_percent
from multifr.fairness.targets import (
    Bound,
    Version,
    attribute_name,
    bound_membership,
    item_groupings,
    listable_items,
    named_groupings,
    resolve_targets,
)

_NAMED_IN_ERRORS = 5
_SECONDS = 10
_TOLERANCE = 1e-6
# A floor is narrow at so many times its group's share of the catalogue, if each item must have this share of exposure.
_NARROW_RATIO, _NARROW_SHARE = 10, 0.002
_SUBJECT = "attribute", "group", "placement", "justification", "weights"


def check_policy(policy: Policy, catalogue: Catalogue, model: Version | None, before: Policy) -> list[Bound]:
    """Returns the bounds that are out of reach, in any arm.

    The catalogue moves under a stored rule, so what stood in the policy `before` is never a reason to refuse.
    """
    groupings, unreachable = item_groupings(catalogue, model), []
    standing = {
        (fold(attribute), group and fold(group))
        for name in (None, *(arm.name for arm in before.arms))
        for _, attribute, group in _names(before.for_arm(name))
    }
    for name in (None, *(arm.name for arm in policy.arms)):
        own = policy.for_arm(name)
        try:
            for field, attribute, group in _names(own):
                if (fold(attribute), group and fold(group)) not in standing:
                    _require(field, attribute, group, groupings)
            if own.provider and fold(own.provider) == POPULARITY:
                raise InvalidInput("provider must be an attribute that you gave the items, such as their seller.")
            _refuse_new_conflicts(own, _kept(own, before.for_arm(name)), catalogue, model)
        except InvalidInput as error:
            raise InvalidInput(f"In arm '{name}': {error}" if name else str(error)) from None
        unreachable += [bound for bound in resolve_targets(own, catalogue, model) if not bound.reachable]
    return list(dict.fromkeys(unreachable))


def check_facts(policy: Policy, facts: ItemFacts, before: Policy) -> None:
    """Refuses an item id or a number that is unknown, unless the policy `before` had it."""
    known = {*facts.keys, *before.item_ids}
    for number, promotion in enumerate(policy.promotions):
        for item_id in (each for each in promotion.item_ids or () if each not in known):
            raise InvalidInput(
                f"promotions[{number}].item_ids: there is no item {item_id!r}. Check its spelling, or add it first."
            )
    names = facts.numbers.by_name
    known = {*names, *(fold(value) for value in (before.value, *(arm.value for arm in before.arms)) if value)}
    for field, value in [("value", policy.value), *((f"value of arm '{a.name}'", a.value) for a in policy.arms)]:
        if value and fold(value) not in known:
            remedy = f"Use one of: {', '.join(names)}" if names else "Send it in `numbers` with POST /items"
            raise InvalidInput(f"{field} names the number '{value}', which no item has. {remedy}.")


def idle_rules(policy: Policy, unreachable: list[Bound], placements: Collection[str], now: float) -> Iterator[str]:
    """What is accepted and has no effect today, in words. `placements` are those that lists have named."""
    names = list(dict.fromkeys(f"{bound.attribute} '{bound.group}'" for bound in unreachable))
    if names:
        more = f" and {len(names) - _NAMED_IN_ERRORS:,} more" if len(names) > _NAMED_IN_ERRORS else ""
        yield f"With today's items, the target cannot be met for {', '.join(names[:_NAMED_IN_ERRORS])}{more}."
    targets = [*policy.targets, *(target for arm in policy.arms for target in arm.targets or ())]
    named = [*(rule.placement for rules in (targets, policy.promotions) for rule in rules), *policy.placements]
    spellings = {fold(name): name for name in placements}
    for name in dict.fromkeys(name for name in named if name and name not in placements):
        guess = "".join(f" Did you mean '{spellings[each]}'?" for each in get_close_matches(fold(name), spellings, 1))
        yield f"No list has been asked for with the placement '{name}', so its rules have no effect yet.{guess}"
    for promotion in policy.promotions:
        if promotion.period[1] <= now:
            yield f"The promotion '{promotion.name}' has no effect, since its end has passed."
    arms = (policy.for_arm(arm.name) for arm in policy.arms)
    yield from dict.fromkeys(words for each in (policy, *arms) for words in _doubled_limits(each))


def _doubled_limits(policy: Policy) -> Iterator[str]:
    for first, *others in policy.targets_by_scope().values():
        whose = f"{first.attribute} '{first.group}'" if first.group else f"every {first.attribute}"
        where = f" in placement '{first.placement}'" if first.placement else ""
        for end, (limit, tightest) in enumerate([("floor", "highest"), ("ceiling", "lowest")]):
            # Limits of different kinds may each be the tightest for some group, or on some day.
            kinds = [(t.justification, t.weights) for t in (first, *others) if t.limits[end] is not None]
            if any(kinds.count(kind) > 1 for kind in kinds):
                case = " Case does not count in a group's name." * any(t.group != first.group for t in others)
                yield f"There is more than one {limit} for {whose}{where}, and only the {tightest} has an effect.{case}"


def narrow_floors(policy: Policy, catalogue: Catalogue, model: Version | None) -> list[str]:
    """The floors, in any arm, that only the same few items can meet, in words."""
    found = []
    for own in map(policy.for_arm, (None, *(arm.name for arm in policy.arms))):
        floors = [b for b in resolve_targets(own, catalogue, model) if (b.min_share or 0) > 0 and b.reachable]
        if not floors:
            continue
        listable = listable_items(own, catalogue, model)
        members = bound_membership(floors, named_groupings(own, catalogue, model), len(listable))
        members = members[np.flatnonzero(listable)]
        for bound, size, items in zip(floors, members.sum(axis=0), (members > 0).sum(axis=0), strict=True):
            per_item = (bound.min_share or 0) / size if items else 0
            if per_item >= _NARROW_SHARE and (ratio := per_item * members.shape[0]) >= _NARROW_RATIO:
                found.append(
                    f"The floor for {bound.attribute} '{bound.group}' is {ratio:,.0f} times its share of the "
                    f"catalogue, and it has {items:,} item{'s' * int(items > 1)}. Lists will show the same few again "
                    "and again, which may cost more than a preview says."
                )
    return list(dict.fromkeys(found))[:_NAMED_IN_ERRORS]


def _names(policy: Policy) -> Iterator[tuple[str, str, str | None]]:
    """The field, the attribute and the group, if any."""
    if policy.provider:
        yield "provider", policy.provider, None
    yield from ((f"blocked[{number}]", each.attribute, each.group) for number, each in enumerate(policy.blocked))
    yield from (
        (f"promotions[{number}]", each.attribute, each.group)
        for number, each in enumerate(policy.promotions)
        if each.attribute
    )
    for number, target in enumerate(policy.targets):
        groups = target.group, *(target.weights or ())
        yield from ((f"targets[{number}]", target.attribute, group) for group in groups)


def _require(field: str, attribute: str, group: str | None, groupings: Mapping[str, Grouping]) -> None:
    grouping = groupings.get(attribute_name(attribute, groupings))
    if grouping is None:
        known = ", ".join(sorted(groupings))
        raise InvalidInput(f"{field} names the attribute '{attribute}', which no item has. Use one of: {known}.")
    if group is not None and grouping.find(group) is None:
        labels = grouping.labels[:5000]
        known = ", ".join(get_close_matches(group, labels, _NAMED_IN_ERRORS) or labels[:_NAMED_IN_ERRORS])
        raise InvalidInput(
            f"{field} names the group '{group}', which '{attribute}' does not have. Use one such as: {known}."
        )


def _kept(policy: Policy, before: Policy) -> Policy:
    """With only the rules that ask no more than they did."""
    targets = [target for target in policy.targets if any(_asks_no_more(target, old) for old in before.targets)]
    blocked = set(before.blocked)
    return policy.model_copy(update={"targets": targets, "blocked": [b for b in policy.blocked if b in blocked]})


def _asks_no_more(target: Target, old: Target) -> bool:
    if any(getattr(target, field) != getattr(old, field) for field in _SUBJECT):
        return False
    (low, high), (old_low, old_high) = target.limits, old.limits
    return (low or 0) <= (old_low or 0) and (high is None or (old_high is not None and high >= old_high))


def _refuse_new_conflicts(policy: Policy, kept: Policy, catalogue: Catalogue, model: Version | None) -> None:
    if policy == kept:
        return
    listable, listable_before = (listable_items(each, catalogue, model) for each in (policy, kept))
    if not listable.any() and listable_before.any():
        raise InvalidInput("The blocked groups hold every available item, so all lists would be empty. Block fewer.")
    blocked = {(fold(entry.attribute), fold(entry.group)) for entry in policy.blocked}
    bounds = resolve_targets(policy, catalogue, model)
    for bound in bounds:
        if bound.min_share and (fold(bound.attribute), fold(bound.group)) in blocked:
            raise InvalidInput(f"{_described(bound)} contradicts blocking that group. Remove one of the two.")
    groupings, bounds_before = item_groupings(catalogue, model), resolve_targets(kept, catalogue, model)
    # Each placement stands alone, since the other placements' lists can make up for it in the whole.
    for placement in dict.fromkeys(target.placement for target in policy.targets):
        missed, culprits = _conflict(bounds, placement, groupings, listable)
        if culprits and missed > _conflict(bounds_before, placement, groupings, listable_before)[0] + _TOLERANCE:
            named = "; ".join(map(_described, culprits[:_NAMED_IN_ERRORS]))
            more = f" and {len(culprits) - _NAMED_IN_ERRORS} more" if len(culprits) > _NAMED_IN_ERRORS else ""
            raise InvalidInput(
                f"These targets contradict each other, since no split of exposure meets them all: {named}{more}. "
                "Lower a floor or raise a ceiling."
            )


def _conflict(
    bounds: list[Bound], placement: str | None, groupings: Mapping[str, Grouping], listable: Mask
) -> tuple[float, list[Bound]]:
    """By how much exposure one placement's bounds must be missed in all, and those that contradict each other."""
    bounds = [bound for bound in bounds if bound.placement == placement]
    if not bounds or not listable.any():
        return 0.0, []
    membership = bound_membership(bounds, groupings, len(listable))[np.flatnonzero(listable)]
    low = np.array([bound.min_share or 0.0 for bound in bounds])
    high = np.array([1.0 if bound.max_share is None else bound.max_share for bound in bounds])
    # A group with nothing to list may be restocked, so its floor is held against the others only by its size.
    empty = np.flatnonzero(membership.sum(axis=0) == 0)
    stand_ins = csr_array((np.ones(len(empty)), (empty, np.arange(len(empty)))), (len(bounds), len(empty)))
    missed, culprits = _conflicting(hstack([membership.T, stand_ins], format="csc"), low, high)
    if len(crossed := np.flatnonzero(low > high + _TOLERANCE)):
        culprits = crossed
    elif len(culprits) == 1 and not bounds[culprits[0]].reachable:
        culprits = NO_ITEMS
    return missed, [bounds[place] for place in culprits]


def _described(bound: Bound) -> str:
    limits = [("at least", bound.min_share), ("at most", bound.max_share)]
    words = " and ".join(
        f"{word} {exact_percent(float(f'{share:.4g}'))}" for word, share in limits if share is not None
    )
    where = f" in placement '{bound.placement}'" if bound.placement else ""
    return f"{bound.attribute} '{bound.group}' {words}{where}"


def _conflicting(membership: csc_array, low: Floats, high: Floats) -> tuple[float, Ints]:
    """The least total violation, and the bounds that force it. `membership` is (bounds, items).

    A linear program finds the first, and its dual prices name the second.
    """
    from scipy.optimize import linprog  # Slow to load, and needed only when a policy changes.

    # Items in the same groups are interchangeable; a random projection tells the kinds apart.
    _, kinds = np.unique(membership.T @ np.random.default_rng(0).random(len(low)), return_index=True)
    membership = membership[:, kinds]
    floors, ceilings = np.flatnonzero(low > 0), np.flatnonzero(high < 1)
    rows = np.concatenate([floors, ceilings])
    if not len(rows):
        return 0.0, NO_ITEMS
    by_bound = membership.tocsr()
    is_violation = np.arange(len(kinds) + len(rows)) >= len(kinds)
    solution = linprog(
        is_violation.astype(np.float64),
        A_ub=hstack([vstack([-by_bound[floors], by_bound[ceilings]]), -eye_array(len(rows))]),
        b_ub=np.concatenate([-low[floors], high[ceilings]]),
        A_eq=[~is_violation],
        b_eq=[1],
        options={"time_limit": _SECONDS},
    )
    if not solution.success:
        raise InvalidInput(
            f"These targets overlap in too many ways to be checked in {_SECONDS} seconds. Set rules for every group "
            "on fewer attributes."
        )
    if solution.fun < _TOLERANCE:
        return 0.0, NO_ITEMS
    return solution.fun, np.unique(rows[np.abs(solution.ineqlin.marginals) > 1e-9])
