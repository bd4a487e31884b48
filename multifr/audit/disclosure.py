"""How lists are ranked, in words for shoppers and sellers, from a version's card and a policy."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import Field

from multifr.audit.replies import Reply
from multifr.audit.words import percent
from multifr.errors import NotFound
from multifr.fairness.changes import describe_changes, describe_promotion, describe_target
from multifr.fairness.policy import Policy
from multifr.store.database import Connection
from multifr.store.training.versions import get_card

_SIGNALS = {
    "factors": "What people with tastes like yours have chosen",
    "neighbours": "What other people chose after, or together with, the items that you looked at or chose lately",
    "popularity": "How many people have chosen the item, both ever and lately",
    "repeats": "Whether you have looked at or chosen the item before, and how long ago",
    "sequence": "The order of what you did lately",
    "similar_users": "What else was chosen by the people who have chosen the same items as you",
    "text": "How like your earlier choices the item's title, description and labels are",
}
_MOST_NAMED = 50


class SignalInUse(Reply):
    name: str = Field(examples=["neighbours"])
    description: str
    importance: float | None = Field(examples=[0.42])
    """The accuracy of this signal alone, where the best signal's is 1. Null if that was not measured."""


class DisclosureSection(Reply):
    title: str = Field(examples=["Promotions"])
    statements: list[str] = Field(examples=[["No item is promoted."]])


class Disclosure(Reply):
    as_of: datetime
    model_version: str | None
    policy_revision: int
    signals: list[SignalInUse]
    """The most important first, where that was measured."""
    sections: list[DisclosureSection]


def disclose(connection: Connection, version: str | None, policy: Policy, revision: int, now: float) -> Disclosure:
    card: dict[str, Any] = {}
    with suppress(NotFound):
        card = get_card(connection, version or "")
    signals, main = _signals(card), policy.for_arm(None)
    sections = {
        "What decides the order": _of_signals(signals, card),
        "Fair exposure": _of_fairness(main, card),
        "Payment and the shop's own interest": _of_payment(policy),
        "Promotions": _of_promotions(policy, now),
        "Tests": _of_arms(policy),
        "Your choices": _of_choices(),
    }
    return Disclosure(
        as_of=datetime.fromtimestamp(now, UTC),
        model_version=version,
        policy_revision=revision,
        signals=signals,
        sections=[DisclosureSection(title=title, statements=list(each)) for title, each in sections.items()],
    )


def as_page(disclosure: Disclosure) -> str:
    pages = Environment(loader=PackageLoader("multifr.audit", ""), autoescape=True, undefined=StrictUndefined)
    signals = tuple(signal.description for signal in disclosure.signals)
    return pages.get_template("disclosure.html").render(disclosure=disclosure, signals=signals)


def _signals(card: dict[str, Any]) -> list[SignalInUse]:
    # The oldest cards name no signals, and their versions had only these.
    used = [each for each in card.get("signals", [{"name": "factors", "used": bool(card)}]) if each["used"]]
    # What is lost without a signal would mislead: two that say the same thing would both seem to count for nothing.
    alone = {each["name"]: each.get("ndcg_alone") or 0 for each in used}
    best = max(alone.values(), default=0)
    return [
        SignalInUse(name=name, description=_SIGNALS.get(name, name), importance=figure / best if best else None)
        for name, figure in sorted(alone.items(), key=lambda pair: -pair[1])
    ]


def _of_signals(signals: list[SignalInUse], card: dict[str, Any]) -> Iterator[str]:
    yield "We estimate the chance that you will choose each item. Likelier ones come first, except as said below."
    ranked = any(signal.importance for signal in signals)
    if signals:
        yield f"The estimate rests on these signals, {'the most important first' if ranked else 'in no set order'}:"
    yield from (f"{signal.description}." for signal in signals)
    if ranked:
        yield (
            "That order is by how well each signal alone foretold what people went on to choose. Signals overlap, and "
            "their weights differ from person to person, so no fixed share can be given for each."
        )
    if "ranker" in card:
        how = "a weighted sum and a small neural network" if card["ranker"]["name"] == "network" else "a weighted sum"
        yield f"The signals are combined by {how}, learned from what people really chose."
    if (recall := card.get("metrics", {}).get("candidate_recall")) is not None and recall < 1:
        yield (
            "To save time, the estimate is made only for a shortlist that the signals propose. In our test, that held "
            f"{percent(recall)} of the items that would have been listed otherwise."
        )
    yield "An item that you keep seeing and passing falls back for a while. Items that are not available are left out."
    yield "On a product's page or in a basket, the items there count too. In a search, so does the match."


def _of_fairness(policy: Policy, card: dict[str, Any]) -> Iterator[str]:
    budget = card.get("recipe", {}).get("accuracy_budget") if policy.accuracy_budget is None else policy.accuracy_budget
    if budget != 0:
        limit = "" if budget is None else f" It is meant to cost at most {percent(budget)} of the lists' accuracy."
        yield (
            "Among the items that suit you, those that have been shown little are moved up, new ones are tried out, "
            f"and the order is slightly random.{limit} Some lists may be shown without this or any set share."
        )
    targets = [target for target in policy.targets if target.justification != "reward"]
    yield from _named([f"Share of exposure for {describe_target(each)}." for each in targets], "targets")
    if not policy.targets:
        yield "No seller or group of items is given a set share of exposure."
    yield from _named([f"Never listed: {each.attribute} {each.group}." for each in policy.blocked], "blocked groups")
    if policy.burden_sharing:
        yield f"Your {policy.burden_sharing} decides how much of that cost you bear: better-served groups bear more."
    if compared := sorted({each["attribute"] for each in card.get("objectives", ()) if each["kind"] == "consumer"}):
        yield f"Training has compared how well shoppers are served, in groups by {', '.join(compared)}."


def _of_payment(policy: Policy) -> Iterator[str]:
    policies = [policy.for_arm(name) for name in (None, *(arm.name for arm in policy.arms))]
    rules, values = [rule for each in policies for rule in each.targets], {each.value for each in policies} - {None}
    weighted = dict.fromkeys(describe_target(each) for each in rules if each.justification == "reward")
    for rule in weighted:
        yield f"Share of exposure for {rule}. The shop sets these weights, and they may reflect what sellers pay."
    for value in sorted(map(str, values)):
        whose = "Each item's" if value == policy.value else "In a test, each item's"
        yield f"{whose} chance is multiplied by its {value}, so items that bring the shop more rank higher."
    if not weighted and not values:
        yield "No paid weights are set, and an item's price or margin does not move it up."


def _of_promotions(policy: Policy, now: float) -> Iterator[str]:
    running = [each for each in policy.promotions if each.in_force(each.placement or "", now)]
    yield from _named([_sentence(describe_promotion(each)) for each in running], "promotions")
    yield "The shop chooses promotions, and may be paid for them." if running else "No item is promoted."


def _of_arms(policy: Policy) -> Iterator[str]:
    if not policy.arms:
        yield "No test of other settings is running."
        return
    yield "Some visitors, chosen at random, get other settings so that we can compare them."
    changes = describe_changes(policy.model_copy(update={"arms": []}), policy)
    yield from _named([_of_difference(line) for line in changes], "differences")


def _of_difference(change: str) -> str:
    """An arm is described as a change of the main policy, though here nothing has changed."""
    words = change.removeprefix("arm ").removesuffix(" (new)").replace(": started, with ", ": ", 1)
    return f"Test group {', in place of '.join(words.rsplit(', was ', 1))}."


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."


def _of_choices() -> Iterator[str]:
    yield (
        "You can ask the shop for recommendations that are not based on profiling. They then use nothing that you did "
        "and nothing that is known about you, and you are left out of audiences for mailings."
    )
    yield "You can ask the shop for a copy of all that the recommender holds on you, and to have it erased."


def _named(statements: list[str], things: str) -> Iterator[str]:
    yield from statements[:_MOST_NAMED]
    if len(statements) > _MOST_NAMED:
        yield f"There are {len(statements) - _MOST_NAMED:,} more {things}."
