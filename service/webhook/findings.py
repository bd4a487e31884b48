"""What is wrong, and what is right again. Where the evidence says neither, there is no finding and nothing changes."""

import hashlib
import time
from collections.abc import Collection, Iterator, Mapping

from multifr.audit.budget import budgets
from multifr.audit.consumers import consumer_side
from multifr.audit.queries import FairnessQuery
from multifr.audit.replies import Reply, Share
from multifr.audit.targets import Targets
from multifr.audit.view import View, moment
from multifr.store.clock import DAY
from multifr.store.database import Connection
from multifr.store.events.reading import last_event_at
from multifr.store.log.reading import count_known_visitors_lists, last_served_at
from multifr.store.serving.alerts import Finding, Kind
from multifr.store.training.jobs import ended_jobs

MOST_OPEN_TARGETS = 100
LISTS_WITHOUT_AN_EVENT = 100
# The audit is read all day long, so its own 5% would soon raise a false alarm.
CONFIRMED_AT = 0.001

_FIGURES_OF_A_TARGET = {"min_share", "max_share", "share"}
_OF_A_GAP = {"worst_group", "best_group", "gap", "p_value"}


class Findings(Reply):
    findings: list[Finding]
    last_list_at: float | None


def of_audit(view: View, open_keys: Collection[str]) -> Findings:
    last_list_at = last_served_at(view.log)
    findings = [each for of in (_of_targets, _of_budgets, _of_gaps) for each in of(view, open_keys)]
    findings += _of_events(view, last_list_at or 0)
    return Findings(findings=findings, last_list_at=last_list_at)


def _of_targets(view: View, open_keys: Collection[str]) -> Iterator[Finding]:
    gone = _of_kind("target", open_keys)
    room = MOST_OPEN_TARGETS - len(gone)
    for judged in Targets(view).judged():
        is_wrong = judged.status in ("missed", "unreachable")
        if not judged.in_force or not (gone or (is_wrong and room > 0)):
            continue
        target = judged.report()
        data = target.model_dump(include={*Share.model_fields, "status"})
        key = _key("target", *(data[name] for name in Share.model_fields if name not in _FIGURES_OF_A_TARGET))
        if key in gone:
            gone.remove(key)
            if judged.status == "met":
                yield Finding("target", key, False, target.summary, data)
        elif is_wrong and room > 0:
            room -= 1
            yield Finding("target", key, True, target.summary, data)
    for key in gone:
        yield Finding("target", key, False, "The target is no longer set.", None)


def _of_budgets(view: View, open_keys: Collection[str]) -> Iterator[Finding]:
    for spent in budgets(view):
        if spent.status != "insufficient_data":
            data = spent.model_dump(include={"arm", "accuracy_budget", "predicted_loss"})
            yield Finding("budget", _key("budget", spent.arm), spent.status == "missed", spent.summary, data)
    arms = None, *(arm.name for arm in view.context.policy(view.revisions[-1].revision, None).arms)
    for key in _of_kind("budget", open_keys) - {_key("budget", arm) for arm in arms}:
        yield Finding("budget", key, False, "The arm has ended.", None)


def _of_gaps(view: View, open_keys: Collection[str]) -> Iterator[Finding]:
    gone = _of_kind("consumer_gap", open_keys)
    consumer = consumer_side(
        view, FairnessQuery.model_validate({"limit": 1}), view.user_groups, view.quality_of_groups()
    )
    for name, found in (consumer.attributes | consumer.intersections).items():
        gone.discard(key := _key("consumer_gap", name))
        confirmed = found.verdict == "gap" and (found.p_uncorrected or 0) <= CONFIRMED_AT
        if confirmed or found.verdict == "no_clear_gap":
            data = {"attribute": name, **found.model_dump(include=_OF_A_GAP)}
            yield Finding("consumer_gap", key, confirmed, found.summary, data)
    # A window without users crosses no attributes, which says nothing of them.
    for key in (
        gone if any(found.status == "ok" for found in consumer.attributes.values()) or not view.user_groups else ()
    ):
        yield Finding("consumer_gap", key, False, "The audit no longer compares these groups.", None)


def _of_events(view: View, last_list_at: float) -> Iterator[Finding]:
    """A quiet night, or one of crawlers, is no broken feed."""
    store, now = view.context.store, time.time()
    if (last := store.records.fetch(last_event_at)) is None:
        return
    minutes, data = store.settings.webhook_quiet_minutes, {"last_event_at": moment(last)}
    if now - last < 60 * minutes:
        yield Finding("events", "events", False, "Events arrive again.", data)
    elif (
        now - last_list_at < 60 * minutes
        and count_known_visitors_lists(view.log, max(last, now - DAY)) >= LISTS_WITHOUT_AN_EVENT
    ):
        yield Finding("events", "events", True, f"Lists are served, but no event came for {minutes:g} minutes.", data)


def of_traffic(last_list_at: float | None, quiet_minutes: float) -> list[Finding]:
    """Traffic that never began has not stopped."""
    if last_list_at is None:
        return []
    stopped = time.time() - last_list_at > 60 * quiet_minutes
    summary = f"No list has been served for {quiet_minutes:g} minutes." if stopped else "Lists are served again."
    return [Finding("traffic", "traffic", stopped, summary, {"last_list_at": moment(last_list_at)})]


def of_impressions(stopped: Mapping[str, bool], open_keys: Collection[str]) -> list[Finding]:
    """`stopped` is by placement."""
    findings, gone = [], _of_kind("impressions", open_keys)
    for placement, is_wrong in stopped.items():
        gone.discard(key := _key("impressions", placement))
        where = f"placement {placement}" if placement else "lists without a placement"
        summary = f"Impressions have stopped for {where}." if is_wrong else f"No impressions are missing for {where}."
        findings.append(Finding("impressions", key, is_wrong, summary, {"placement": placement or None}))
    return findings + [Finding("impressions", key, False, "Impressions are no longer expected.", None) for key in gone]


def of_jobs(connection: Connection, since: float | None) -> tuple[list[Finding], float | None]:
    """Of the jobs that ended after `since`, or else of the last one; and when that ended."""
    rows = ended_jobs(connection, since)
    findings = [
        Finding(
            "job",
            "job",
            row.status == "failed",
            f"Training failed. {row.error}" if row.status == "failed" else "Training succeeded again.",
            {"job_id": row.id},
        )
        for row in reversed(rows)
    ]
    return findings, rows[0].finished_at if rows else since


def _key(kind: Kind, *names: object) -> str:
    return f"{kind}:{hashlib.sha256(repr(names).encode()).hexdigest()}"


def _of_kind(kind: Kind, keys: Collection[str]) -> set[str]:
    return {key for key in keys if key.startswith(f"{kind}:")}
