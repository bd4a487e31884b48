"""Refusing a policy that names unknown groups or contradicts itself."""

from collections.abc import Mapping
from difflib import get_close_matches

import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array, hstack, vstack

from multifr.data.arrays import NO_ITEMS, Floats, Ints
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping, fold
from multifr.errors import InvalidInput
from multifr.fairness.policy import Policy
from multifr.fairness.targets import (
    Bound,
    Version,
    attribute_name,
    bound_membership,
    item_groupings,
    listable_items,
    resolve_targets,
)

_NAMED_IN_ERRORS = 5
_SECONDS = 10


def check_policy(policy: Policy, catalogue: Catalogue, model: Version | None) -> list[Bound]:
    """Refuse unknown groups and contradictions, in every arm too, and return the bounds that are out of reach."""
    unreachable = _check_one(policy, catalogue, model)
    for arm in policy.arms:
        try:
            found = _check_one(policy.for_arm(arm.name), catalogue, model)
        except InvalidInput as error:
            raise InvalidInput(f"In arm '{arm.name}': {error}") from None
        unreachable = list(dict.fromkeys(unreachable + found))
    return unreachable


def _check_one(policy: Policy, catalogue: Catalogue, model: Version | None) -> list[Bound]:
    groupings = item_groupings(catalogue, model)
    for blocked in policy.blocked:
        _require("blocked", blocked.attribute, [blocked.group], groupings)
    for target in policy.targets:
        named = [target.group] if target.group else []
        _require("targets", target.attribute, [*named, *(target.weights or ())], groupings)
    listable = listable_items(policy, catalogue, model)
    if policy.blocked and catalogue.available.any() and not listable.any():
        raise InvalidInput("blocked covers every available item, so all lists would be empty. Block fewer groups.")
    bounds = resolve_targets(policy, catalogue, model)
    if not bounds:
        return []
    membership = bound_membership(bounds, groupings, len(listable))[np.flatnonzero(listable)]
    # Each placement stands alone, since the other placements' lists can make up for it in the whole.
    for placement in dict.fromkeys(bound.placement for bound in bounds):
        places = [place for place, bound in enumerate(bounds) if bound.placement == placement]
        _refuse_contradictions([bounds[place] for place in places], membership[:, places], policy)
    return [bound for bound in bounds if not bound.reachable]


def _refuse_contradictions(bounds: list[Bound], membership: csr_array, policy: Policy) -> None:
    low = np.array([bound.min_share or 0.0 for bound in bounds])
    high = np.array([1.0 if bound.max_share is None else bound.max_share for bound in bounds])
    blocked = {(fold(entry.attribute), fold(entry.group)) for entry in policy.blocked}
    for bound in bounds:
        if bound.min_share and (fold(bound.attribute), fold(bound.group)) in blocked:
            raise InvalidInput(f"{_described(bound)} contradicts blocking that group. Remove one of the two.")
    # A group with nothing to list may be restocked, so its floor is held against the others only by its size.
    empty = np.flatnonzero(membership.sum(axis=0) == 0)
    stand_ins = csr_array((np.ones(len(empty)), (empty, np.arange(len(empty)))), (len(bounds), len(empty)))
    culprits: Ints = np.flatnonzero(low > high + 1e-9)
    if not len(culprits) and membership.shape[0]:
        culprits = _conflicting(hstack([membership.T, stand_ins], format="csc"), low, high)
    if len(culprits) > 1 or any(low[culprits] > high[culprits]) or any(bounds[i].reachable for i in culprits):
        named = "; ".join(_described(bounds[i]) for i in culprits[:_NAMED_IN_ERRORS])
        more = f" and {len(culprits) - _NAMED_IN_ERRORS} more" if len(culprits) > _NAMED_IN_ERRORS else ""
        raise InvalidInput(
            f"These targets contradict each other, since no split of exposure meets them all: {named}{more}. "
            "Lower a floor or raise a ceiling."
        )


def _require(field: str, attribute: str, groups: list[str], groupings: Mapping[str, Grouping]) -> None:
    grouping = groupings.get(attribute_name(attribute, groupings))
    if grouping is None:
        known = ", ".join(sorted(groupings))
        raise InvalidInput(f"{field} names the attribute '{attribute}', which no item has. Use one of: {known}.")
    for group in groups:
        if grouping.find(group) is None:
            labels = grouping.labels[:5000]
            known = ", ".join(get_close_matches(group, labels, _NAMED_IN_ERRORS) or labels[:_NAMED_IN_ERRORS])
            raise InvalidInput(
                f"{field} names the group '{group}', which '{attribute}' does not have. Use one such as: {known}."
            )


def _described(bound: Bound) -> str:
    limits = [("at least", bound.min_share), ("at most", bound.max_share)]
    words = " and ".join(f"{word} {share:.4g}" for word, share in limits if share is not None)
    where = f" in placement '{bound.placement}'" if bound.placement else ""
    return f"{bound.attribute} '{bound.group}' {words}{where}"


def _conflicting(membership: csc_array, low: Floats, high: Floats) -> Ints:
    """The bounds that cannot hold together, or none. `membership` is (bounds, items).

    A linear program finds the least total violation, and its dual prices name the bounds that force it.
    """
    from scipy.optimize import linprog  # Slow to load, and needed only when a policy changes.

    # Items in the same groups are interchangeable; a random projection tells the kinds apart.
    _, kinds = np.unique(membership.T @ np.random.default_rng(0).random(len(low)), return_index=True)
    membership = membership[:, kinds]
    floors, ceilings = np.flatnonzero(low > 0), np.flatnonzero(high < 1)
    rows = np.concatenate([floors, ceilings])
    if not len(rows):
        return NO_ITEMS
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
    if solution.fun < 1e-6:
        return NO_ITEMS
    return np.unique(rows[np.abs(solution.ineqlin.marginals) > 1e-9])
