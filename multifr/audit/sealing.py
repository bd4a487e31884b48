"""Sealing a period's audit as evidence, on request or on a schedule."""

import secrets
import sys
import time
from collections import Counter
from datetime import datetime
from functools import partial
from importlib.metadata import version
from itertools import islice, pairwise
from typing import Any, Self

from cronsim import CronSim
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import Field

from multifr.audit import digests
from multifr.audit.arms import compare_placements, each_experiment
from multifr.audit.context import Context
from multifr.audit.disclosure import Disclosure, disclose
from multifr.audit.fairness import fairness
from multifr.audit.privacy.steps import publish
from multifr.audit.privacy.view import SteppedView, release_of
from multifr.audit.queries import FairnessQuery, Filters
from multifr.audit.replies import ArmComparison, FairnessAudit, PlacementComparison, PlacementResult, Reply
from multifr.audit.view import View, moment
from multifr.audit.words import percent, user_group
from multifr.errors import InvalidInput
from multifr.fairness.changes import describe_changes
from multifr.fairness.policy import Policy
from multifr.store.audit.records import activated_before
from multifr.store.audit.reports import Seal, add_report, find_seal
from multifr.store.clock import read_clock
from multifr.store.serving.policies import pinned_versions
from multifr.store.training.versions import list_versions

_MOST_MADE_UP = 100
_METHOD = [
    "Lists. Fair lists are counted in steps of at least 50 lists and 10 users. The figures cover the steps that end "
    "in the period, each read against the labels, stock, model version and targets of its time. The period's last "
    "few lists may be too few for a step, and then count in the next period.",
    "Exposure. Where a placement reports impressions, each tile seen gives 1, and a list without a report nothing. "
    "Elsewhere rank r gives 0.8^(r − 1). An item in n groups gives each 1/n. The Gini runs over the items that any of "
    "the lists could have held: 0 is equal, and near 1 one item has all. Exposure is exact.",
    "Targets. A target is judged on the lists served while it was set, on their tiles seen or else their first 20 "
    "ranks, with each user's weight capped. It is met within 0.01 of its bound, or a tenth of the bound if that is "
    "less. Narrowed lists are judged apart, and only where they could both meet and miss it. So are the lists of "
    "newcomers, who had never sent an event. Either can fail a target, and neither can make up for the others. Under "
    "50 lists, or a shortfall that chance or a new target's settling explains, give no verdict.",
    "Users. NDCG comes from the feedback that had been counted when the report was sealed. In a group each user counts "
    "once, and overall each visit. A gap is reported where a group differs from the rest by a z test, with at most a "
    "5% chance of any false alarm in the report. It describes outcomes, not their cause.",
    "Privacy. Clicks and revenue are exact within the steps. Figures by users' attributes hold Gaussian noise that "
    "makes them differentially private (ε = 4.4 at δ = 0.00001 for each user), and groups too small to show through "
    "it are left out.",
    "Digest. It is the SHA-256 of the JSON form without `digest`, with sorted keys, no spaces and ASCII escapes. "
    "`multifr reports verify FILE --digest DIGEST` checks either form against a digest that was noted at the time.",
]


class ReportEntry(Reply):
    report_id: str = Field(examples=["20270101-20270201-5be1c07d"])
    start: datetime = Field(serialization_alias="from")
    end: datetime = Field(serialization_alias="to")
    sealed_at: datetime
    digest: str = Field(examples=["9f86d081884c7d65…"])
    """SHA-256, in hexadecimal. File it apart from the report."""

    @classmethod
    def of(cls, seal: Seal) -> Self:
        times = {"start": moment(seal.start_at), "end": moment(seal.end_at), "sealed_at": moment(seal.sealed_at)}
        return cls(report_id=seal.report_id, digest=seal.digest, **times)


class VersionInForce(Reply):
    model_version: str = Field(examples=["20270105-031500-9f2c1a"])
    lists: int = Field(examples=[1886])
    """Fair and plain."""
    checksum: str | None = Field(examples=["60303ae22b998861…"])
    """Of its manifest, unless it had been pruned."""


class PolicyChange(Reply):
    revision: int = Field(examples=[3])
    changed_at: datetime
    key_name: str | None = Field(examples=["ana"])
    reason: str | None = Field(examples=[None])
    changes: list[str] = Field(examples=[["provider indie: at least 30%, was 18%"]])
    settings: dict[str, Any] = Field(examples=[{"accuracy_budget": 0.05}])
    """The whole policy from then on."""


class SealedReport(FairnessAudit, ReportEntry):
    """A period's audit with every group and target, as a key below `admin` may read it."""

    multifr_version: str = Field(examples=["0.1.0"])
    top_k_lists: int = Field(examples=[0])
    """Plain lists that were served too. No other figure covers them."""
    versions: list[VersionInForce]
    policy_at_start: dict[str, Any] = Field(examples=[{}])
    policy_changes: list[PolicyChange]
    by_arm: ArmComparison | None
    """The period's last experiment."""
    earlier_experiments: list[ArmComparison] = Field(default=[])
    by_placement: list[PlacementResult]
    withheld_placements: list[str] = Field(default=[])
    """Those with too few lists for a step of their own. `findings` names them too, and withheld arms."""
    disclosure: Disclosure | None = None
    """How lists were ranked at the period's end."""
    method: list[str] = Field(examples=[_METHOD[:1]])
    page_sha256: str = Field(examples=["2c26b46b68ffc68f…"])


def seal(view: View) -> ReportEntry:
    """Of an exact view. A period is sealed once, since each new draw of the noise would tell a little more."""
    store, now = view.context.store, time.time()
    # As asked for: the window's own bounds may widen once its lists have expired.
    start, end = view.filters.bounds(now)
    if view.is_open:
        raise InvalidInput(f"to: the period ends at {moment(view.window.end):%Y-%m-%dT%H:%M:%SZ}. Seal it after that.")
    with store.records.read() as records:
        if sealed := find_seal(records, start, end):
            return ReportEntry.of(sealed)
    name = f"{moment(start):%Y%m%d}-{moment(end):%Y%m%d}-{secrets.token_hex(4)}"
    for _ in publish(view.context.engine, [view.window.start], closing=view.window.end):
        pass
    with view.context.engine.reader() as log:
        stepped = SteppedView(view.context, log, view.filters, view.active)
        stepped.release = release_of(view)
        content = _report(stepped, name, now).plain()
    del content["digest"]
    digest, document, page = digests.seal(content, _page(content))
    return ReportEntry.of(add_report(store.records, Seal(name, start, end, now, digest), document, page))


def _report(view: View, report_id: str, now: float) -> SealedReport:
    plain = view.with_filters(policy="top_k")
    experiments, placements = each_experiment(view), compare_placements(view)
    period: dict[str, Any] = {"start": moment(view.window.start), "end": moment(view.window.end)}
    audit = fairness(view, FairnessQuery.model_validate({}).model_copy(update={"limit": sys.maxsize}))
    has_placements = bool(placements.placements) or any(placements.withheld)
    compared: list[ArmComparison | PlacementComparison] = [*experiments, *[placements] * has_placements]
    audit.findings += dict.fromkeys(each.reason for each in compared if each.withheld and each.reason)
    return SealedReport(
        **dict(audit) | period,
        report_id=report_id,
        sealed_at=moment(now),
        digest="",
        page_sha256="",
        multifr_version=version("multifr"),
        top_k_lists=plain.sums.lists,
        versions=_versions(view, plain),
        policy_at_start=view.revisions[0].policy,
        policy_changes=[
            PolicyChange(
                revision=after.revision,
                changed_at=moment(after.changed_at or 0),
                key_name=after.key_name,
                reason=after.reason,
                changes=describe_changes(Policy.model_validate(before.policy), Policy.model_validate(after.policy)),
                settings=after.policy,
            )
            for before, after in pairwise(view.revisions)
        ],
        by_arm=next(iter(experiments), None),
        earlier_experiments=experiments[1:],
        by_placement=placements.results if has_placements else [],
        withheld_placements=placements.withheld if has_placements else [],
        disclosure=_disclosure(view),
        method=_METHOD,
    )


def _versions(view: View, plain: View) -> list[VersionInForce]:
    """Also those that stood ready, active or named by an arm, and served no list."""
    lists = Counter[str]()
    for part in (*view.parts, *plain.parts):
        lists[part.state.version_name or ""] += part.sums.lists
    with view.context.store.records.read() as records:
        kept = {each.version: each.checksum for each in list_versions(records)}
        active = activated_before(records, view.window.end)
    first = max(sum(at <= view.window.start for _, at in active) - 1, 0)
    names = {*lists, *(name for name, _ in active[first:])}.union(
        *(pinned_versions(each.policy) for each in view.revisions)
    )
    return [VersionInForce(model_version=name, lists=lists[name], checksum=kept.get(name)) for name in sorted(names)]


def _disclosure(view: View) -> Disclosure:
    last, records = view.revisions[-1], view.context.store.records
    active = [name for name, _ in records.fetch(activated_before, view.window.end)]
    return records.fetch(
        disclose, active[-1] if active else None, Policy.model_validate(last.policy), last.revision, view.window.end
    )


def _figure(value: float | None, form: str = ".3f") -> str:
    return "–" if value is None else format(value, form)


def _worst_served_first(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """By exposure over the share of the catalogue. Of two that got nothing, the larger is served worse."""
    due = [group for group in groups if group["target_share"]]
    return sorted(due, key=lambda each: ((each["exposure_share"] or 0) / each["target_share"], -each["target_share"]))


def _page(content: dict[str, Any]) -> bytes:
    loader = PackageLoader("multifr.audit", "")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters |= {
        "percent": lambda share: "–" if share is None else percent(share),
        "figure": _figure,
        "user_group": user_group,
        "worst_served_first": _worst_served_first,
        "most_exposed_first": partial(sorted, key=lambda group: -(group["exposure_share"] or 0)),
        "lowest_quality_first": partial(sorted, key=lambda group: (not group["under_served"], group["ndcg"] or 0)),
        "time": lambda text: f"{datetime.fromisoformat(text):%Y-%m-%d %H:%M:%S}".removesuffix(":00"),
    }
    rules = describe_changes(Policy.model_validate({}), Policy.model_validate(content["policy_at_start"]))
    return pages.get_template("report.html").render(report=content, rules_at_start=rules).encode()


def seal_what_is_due(context: Context) -> None:
    """Seals the time between the schedule's last two moments, once its feedback is in.

    Periods that passed while no service ran are made up for, back to the last one that was sealed.
    """
    store = context.store
    if not store.settings.report_schedule:
        return
    with store.records.read() as records:
        # A report cannot be taken back, so a leap of the clock must not end a period.
        answered_by = moment(read_clock(records).earliest - store.settings.feedback_window_minutes * 60)
    moments = (each.timestamp() for each in CronSim(store.settings.report_schedule, answered_by, reverse=True))
    periods = [(start, end) for end, start in islice(pairwise(moments), _MOST_MADE_UP)]
    with store.records.read() as records:
        missing = next((place for place, period in enumerate(periods) if find_seal(records, *period)), 1)
    with context.engine.reader() as log:
        first_list = log.progress.first_served_at
    for start, end in reversed(periods[:missing]):
        if first_list is not None and end > first_list:
            with context.engine.reader() as log:
                seal(View(context, log, Filters.model_validate({"from": start, "to": end}), None))
