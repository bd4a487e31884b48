"""What differs between two policies, in words."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from multifr.data.groups import fold
from multifr.fairness.policy import Arm, Policy, Promotion, Target, exact_percent

_REFERENCES = {"fitness": "predicted relevance", "reward": "the weights", "compensation": "the catalogue"}
# A setting's name in a sentence, and what the main policy does without it.
_SETTINGS = {
    "accuracy_budget": ("accuracy budget", "the version's own"),
    "provider": ("sellers' attribute", "automatic"),
    "burden_sharing": ("burden sharing", "off"),
    "allow_repeats": ("repeats", "automatic"),
    "catalogue_only": ("listing only the catalogue", "automatic"),
    "measure": ("measure of exposure", "automatic"),
    "value": ("value of an item", "none"),
    "model_version": ("version", "the active one"),
    "share": ("share of users", ""),
}
_DESCRIBED_APART = {"targets", "blocked", "arms", "placements", "promotions", "name"}
_IDS_NAMED = 5


def describe_changes(before: Policy, after: Policy) -> list[str]:
    """One line for each change, such as "provider independent: at least 30%, was 18%"."""
    parts = _of_rules, _of_promotions, _of_settings, _of_placements, _of_arms
    return [line for describe in parts for line in describe(before, after)]


def describe_promotion(promotion: Promotion) -> str:
    """Such as "item P050 pinned at rank 1 in home, until 2027-01-08 00:00 UTC"."""
    ids, pin = promotion.item_ids or [], promotion.pin
    what = f"{'an item of ' if pin else ''}{promotion.attribute} {promotion.group}"
    if ids:
        what = f"item{'s' * (len(ids) > 1)} {_some(ids)}"
    how = (
        f"pinned {'from' if len(ids) > 1 else 'at'} rank {pin}"
        if pin
        else f"boosted by a factor of {promotion.boost:g}"
    )
    where = f" in {promotion.placement}" if promotion.placement else ""
    ends = ("from", promotion.start), ("until", promotion.end)
    return f"{what} {how}{where}" + "".join(f", {word} {_time(moment)}" for word, moment in ends if moment)


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:_IDS_NAMED]) + (f" and {len(ids) - _IDS_NAMED} more" if len(ids) > _IDS_NAMED else "")


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M{':%S' if moment.second else ''} %Z}"


def _of_promotions(before: Policy, after: Policy) -> Iterator[str]:
    were, are = ({each.name: each for each in policy.promotions} for policy in (before, after))
    for name in were | are:
        if were.get(name) != are.get(name):
            old, new = (describe_promotion(side[name]) if name in side else None for side in (were, are))
            yield _changed(f"promotion {name}", old, new) if old != new else f"promotion {name}: other items"
    if were.keys() == are.keys() and list(were) != list(are):
        yield _changed("order of the promotions", ", ".join(were), ", ".join(are))


def describe_target(target: Target) -> str:
    return f"{_subject(target)}: {_demand(target)}"


def describe_demands(targets: Iterable[Target]) -> str:
    """Such as "at least 25% of its share of the catalogue"."""
    return " and ".join(sorted(map(_demand, targets)))


def _changed(subject: str, old: str | None, new: str | None) -> str:
    return f"{subject}: {new or 'removed'}, was {old}" if old else f"{subject}: {new} (new)"


def _subject(target: Target) -> str:
    whose = f"{target.attribute} {target.group}" if target.group else f"every {target.attribute}"
    return f"{whose} in {target.placement}" if target.placement else whose


def _demand(target: Target) -> str:
    named = zip(("at least", "at most"), target.limits, strict=True)
    limits = " and ".join(f"{words} {exact_percent(limit)}" for words, limit in named if limit is not None)
    return (
        limits if target.justification == "right" else f"{limits} of its share of {_REFERENCES[target.justification]}"
    )


def _of_rules(before: Policy, after: Policy) -> Iterator[str]:
    were, are = before.targets_by_scope(), after.targets_by_scope()
    for key, rules in (were | are).items():
        old, new = (describe_demands(side.get(key, [])) for side in (were, are))
        if old != new:
            # Where only the number differs, "at least 30%, was 18%" says it.
            (old_words, _, number), new_words = old.rpartition(" "), new.rpartition(" ")[0]
            yield _changed(_subject(rules[0]), number if old_words == new_words and "%" not in old_words else old, new)
        elif [rule.weights for rule in were[key] if rule.weights] != [rule.weights for rule in rules if rule.weights]:
            yield f"{_subject(rules[0])}: other weights"
    was_blocked, is_blocked = (
        {fold(name): name for name in (f"{each.attribute} {each.group}" for each in policy.blocked)}
        for policy in (before, after)
    )
    yield from (f"{name}: blocked" for key, name in is_blocked.items() if key not in was_blocked)
    yield from (f"{name}: no longer blocked" for key, name in was_blocked.items() if key not in is_blocked)


def _value(field: str, value: Any, unset: str) -> str:
    if value is None:
        return unset
    if isinstance(value, bool):
        return ("not allowed", "allowed")[value] if field == "allow_repeats" else ("off", "on")[value]
    if field in ("accuracy_budget", "share"):
        return exact_percent(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _of_settings(before: Policy | Arm, after: Policy | Arm) -> Iterator[str]:
    was = before.model_dump(mode="json", exclude=_DESCRIBED_APART)
    now = after.model_dump(mode="json", exclude=_DESCRIBED_APART)
    for field in was | now:
        name, unset = _SETTINGS.get(field, (field.replace("_", " "), "the default"))
        if isinstance(after, Arm) and field in Policy.model_fields:
            unset = "as in the main policy"
        if was.get(field) != now.get(field):
            yield _changed(name, *(_value(field, side.get(field), unset) for side in (was, now)))


def _of_placements(before: Policy, after: Policy) -> Iterator[str]:
    for name in before.placements | after.placements:
        was, now = before.placements.get(name, {}), after.placements.get(name, {})
        for option in was | now:
            if was.get(option) != now.get(option):
                old, new = (_option(side.get(option)) for side in (was, now))
                yield _changed(f"placement {name}, {option}", old, new)


def _option(value: Any) -> str:
    return (" and ".join(map(str, value)) or "none") if isinstance(value, list) else _value("", value, "")


def _of_arms(before: Policy, after: Policy) -> Iterator[str]:
    """A new arm is described by how it differs from the main policy."""
    were = {arm.name: arm for arm in before.arms}
    for arm in after.arms:
        old = were.pop(arm.name, None)
        if old is None:
            yield f"arm {arm.name}: started, with {exact_percent(arm.share)} of users"
        lines = list(_of_settings(old or Arm(name=arm.name, share=arm.share), arm))
        if any(each and (each.targets, each.blocked) != (None, None) for each in (old, arm)):
            lines += _of_rules(before.for_arm(arm.name) if old else after, after.for_arm(arm.name))
        yield from (f"arm {arm.name}, {line}" for line in lines)
    yield from (f"arm {name}: ended" for name in were)
    old_order, new_order = ([arm.name for arm in policy.arms] for policy in (before, after))
    if sorted(old_order) == sorted(new_order) and old_order != new_order:
        yield _changed("order of the arms", ", ".join(old_order), ", ".join(new_order))
