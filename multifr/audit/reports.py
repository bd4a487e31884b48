"""Whole replies, put together in the audit's own process."""

from collections import Counter

from multifr.audit.consumers import consumer_side
from multifr.audit.producers import producer_side
from multifr.audit.queries import FairnessQuery
from multifr.audit.replies import (
    Consumer,
    FairnessAudit,
    GroupReport,
    Producer,
    ProducerGroup,
    TargetCounts,
)
from multifr.audit.sample import sample_side
from multifr.audit.scope import View, row_of, spelling
from multifr.audit.targets import Judged, Targets
from multifr.data.groups import fold
from multifr.errors import InvalidInput, NotFound

_TARGETS_IN_FINDINGS = 3


def fairness(view: View, query: FairnessQuery) -> FairnessAudit:
    item_attributes, user_attributes = _chosen_attributes(view, query)
    producer = producer_side(view, query, item_attributes)
    consumer = consumer_side(view, query, user_attributes)
    judged, scope = Targets(view).judged(), view.scope()
    return FairnessAudit(
        **scope,
        findings=[scope["reason"]] if scope["reason"] else _findings(producer, consumer, judged),
        producer=producer,
        consumer=consumer,
        targets=[target.report() for target in judged[query.page(len(judged))[0]]],
        target_counts=TargetCounts.model_validate(Counter(target.status for target in judged)),
        sample=sample_side(view, query, producer, user_attributes),
    )


def group_report(view: View, attribute: str, label: str) -> GroupReport:
    name = spelling(attribute, view.item_groups)
    if name is None or (group := view.item_groups[name].completed.find(label)) is None:
        raise NotFound(f"No item has the group {label!r} in the attribute {attribute!r}. Check both spellings.")
    grouping = view.item_groups[name]
    label = grouping.completed.labels[group]
    judged = Targets(view).judged()
    own = [target for target in judged if (target.bound.attribute, fold(target.bound.group)) == (name, fold(label))]
    return GroupReport(
        **view.scope(),
        attribute=name,
        figures=ProducerGroup(group=label, **row_of(view.item_totals(view.sums).groups(grouping, view.merit), group)),
        targets=[target.report() for target in own],
    )


def _chosen_attributes(view: View, query: FairnessQuery) -> tuple[list[str], list[str]]:
    items, users = list(view.item_groups), list(view.context.consumer_groups)
    for name in query.attribute:
        if spelling(name, items + users) is None:
            raise InvalidInput(f"attribute: nobody has {name!r}. Use one of: {', '.join(items + users)}.")

    def wanted(name: str) -> bool:
        return not query.attribute or spelling(name, query.attribute) is not None

    return list(filter(wanted, items)), list(filter(wanted, users))


def _findings(producer: Producer, consumer: Consumer, judged: list[Judged]) -> list[str]:
    failed = [target for target in judged if target.status in ("missed", "unreachable")]
    others = judged[len(failed) :]
    findings = _of_targets(failed, "are missed or unreachable")
    attributes = list(consumer.attributes.values())
    findings += [found.summary for found in (*attributes, *consumer.intersections.values()) if found.verdict == "gap"]
    findings += _of_targets(others, "are met, or have too few lists to tell")
    findings += [found.summary for found in attributes if found.verdict != "gap"]
    if producer.gini is not None:
        findings.append(
            f"{producer.coverage:.0%} of {producer.items:,} items were shown. Their slots have a Gini of "
            f"{producer.gini:.2f}, where random lists would give {producer.uniform.gini:.2f}."
        )
    return findings


def _of_targets(judged: list[Judged], state: str) -> list[str]:
    more = len(judged) - _TARGETS_IN_FINDINGS
    named = [target.report().summary for target in judged[:_TARGETS_IN_FINDINGS]]
    return [*named, f"Other targets that {state}: {more:,}."] if more > 0 else named
