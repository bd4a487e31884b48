"""The whole audit of a window, as `GET /audit/fairness` answers it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from multifr.audit.budget import budgets
from multifr.audit.consumers import consumer_side
from multifr.audit.exposure import Exposure
from multifr.audit.producers import producer_side
from multifr.audit.promotions import promotions
from multifr.audit.queries import FairnessQuery
from multifr.audit.replies import (
    BudgetReport,
    Consumer,
    FairnessAudit,
    Producer,
    RuleReport,
    TargetCounts,
    UnusualTraffic,
)
from multifr.audit.rules import rule_reports
from multifr.audit.sample import sample_side
from multifr.audit.targets import FEWEST_FOR_A_VERDICT, Targets
from multifr.audit.view import View, spelling
from multifr.audit.words import on_measure
from multifr.errors import InvalidInput

_TARGETS_IN_FINDINGS = 3


def fairness(view: View, query: FairnessQuery, unusual: Sequence[UnusualTraffic] = ()) -> FairnessAudit:
    exposure, source = Exposure(view, view.parts), view.quality_of_groups()
    item_attributes, user_attributes = _chosen(view, exposure, query)
    producer = producer_side(view, exposure, query, item_attributes)
    consumer = consumer_side(view, query, user_attributes, source)
    judged, scope = Targets(view).judged(), view.scope(source.privacy())
    rules, spent = rule_reports(judged), list(budgets(view))
    findings = [scope["reason"]] if scope["reason"] else _findings(producer, consumer, rules, spent, scope)
    return FairnessAudit(
        **scope,
        findings=[*findings, *_of_traffic(unusual)],
        unusual_traffic=list(unusual),
        producer=producer,
        consumer=consumer,
        targets=[target.report() for target in judged[query.page(len(judged))[0]]],
        target_counts=TargetCounts.model_validate(Counter(target.status for target in judged)),
        rules=rules,
        budgets=spent,
        promotions=promotions(view),
        sample=sample_side(view, query, exposure, producer, user_attributes),
    )


def _chosen(view: View, exposure: Exposure, query: FairnessQuery) -> tuple[list[str], list[str]]:
    """An attribute that came only after the window may be asked for, and has nothing to show."""
    of_items, of_users = exposure.groupings, view.user_groups
    known = list(dict.fromkeys([*of_items, *view.context.catalogue.groups, *of_users, *view.context.user_groups]))
    for name in query.attribute:
        if spelling(name, known) is None:
            raise InvalidInput(f"attribute: nobody has {name!r}. Use one of: {', '.join(known)}.")

    def wanted(name: str) -> bool:
        return not query.attribute or spelling(name, query.attribute) is not None

    return list(filter(wanted, of_items)), list(filter(wanted, of_users))


def _findings(
    producer: Producer,
    consumer: Consumer,
    rules: list[RuleReport],
    spent: list[BudgetReport],
    scope: dict[str, Any],
) -> list[str]:
    told = [rule for rule in rules if rule.in_force or rule.status != "insufficient_data"]
    failed = [rule for rule in told if rule.status in ("missed", "unreachable")]
    others = [rule for rule in told if rule.status not in ("missed", "unreachable")]
    findings = _of_targets(failed, "are missed or unreachable")
    findings += [each.summary for each in spent if each.status == "missed" or each.unfit_rate]
    attributes = list(consumer.attributes.values())
    findings += [found.summary for found in (*attributes, *consumer.intersections.values()) if found.verdict == "gap"]
    findings += _of_targets(others, "are met, or have too few lists to tell")
    findings += [found.summary for found in attributes if found.verdict != "gap" and found.total_groups]
    if (under := producer.under_shown).exposure_share is not None:
        shares = ("exposure", under.exposure_share), ("clicks", under.click_share), ("revenue", under.revenue_share)
        got = ", ".join(f"{share:.0%} of {name}" for name, share in shares if share is not None)
        findings.append(f"Under-shown items, which plain lists seldom showed at training, got {got}.")
    if producer.exposure_gini is not None:
        findings.append(
            f"Exposure has a Gini of {producer.exposure_gini:.2f}, where random lists would give "
            f"{producer.uniform.exposure_gini:.2f}. {producer.coverage:.0%} of {producer.items:,} items were shown."
        )
    known, new = producer.known_visitors, producer.newcomers
    if known and new and new.lists >= FEWEST_FOR_A_VERDICT and known.exposure_gini is not None:
        findings.append(
            f"Newcomers, who had never sent an event, got {new.exposure_share or 0:.0%} of exposure. Without them its "
            f"Gini is {known.exposure_gini:.2f}."
        )
    notes = on_measure(scope["measure"], scope["reported_share"]), scope["privacy"] and scope["privacy"].summary
    return [*findings, *filter(None, notes)]


def _of_traffic(unusual: Sequence[UnusualTraffic]) -> list[str]:
    return [
        f"Item {each.item_id} may have had fake clicks on {each.day}: {each.strangers_not_counted:,} or more "
        "visitors who only browsed were not counted towards other people's lists."
        for each in unusual[:_TARGETS_IN_FINDINGS]
    ]


def _of_targets(rules: list[RuleReport], state: str) -> list[str]:
    more = len(rules) - _TARGETS_IN_FINDINGS
    named = [rule.summary for rule in rules[:_TARGETS_IN_FINDINGS]]
    return [*named, f"Other targets that {state}: {more:,}."] if more > 0 else named
