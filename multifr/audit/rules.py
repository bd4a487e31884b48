"""Targets as the policy states them, so that a rule for 700 sellers is one finding."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from multifr.audit.replies import RuleReport, TargetCounts
from multifr.audit.targets import WORST_FIRST, JudgedTarget, Term

_WORST_SHOWN = 10
_COUNTED = {
    "missed": "missed",
    "unreachable": "unreachable",
    "insufficient_data": "with too few lists to tell",
    "met": "met",
}


def rule_reports(judged: Iterable[JudgedTarget]) -> list[RuleReport]:
    """Those in force first, and among them the worst."""
    by_term = defaultdict[Term, list[JudgedTarget]](list)
    for target in sorted(judged, key=_rank):
        by_term[target.term].append(target)
    return sorted(map(_report, by_term.values()), key=lambda rule: not rule.in_force)


def _rank(target: JudgedTarget) -> tuple[int, float, float]:
    """The worst sorts first. Of two groups that got nothing, that is the one that was due more."""
    share, _, status = target.deciding
    shortfall = 0 if share is None else round(target.bound.shortfall(share), 9)
    return WORST_FIRST.index(status), -shortfall, -round(target.bound.min_share or 0, 12)


def _report(groups: list[JudgedTarget]) -> RuleReport:
    worst, counts = [target.report() for target in groups[:_WORST_SHOWN]], Counter(each.status for each in groups)
    first, term = worst[0], groups[0].term
    summary = first.summary
    if term.every_group:
        found = ", ".join(f"{counts[status]:,} {_COUNTED[status]}" for status in WORST_FIRST if counts[status])
        summary = groups[0].sentence(f"every {first.attribute} should have {term.demand}: {found}.")
        summary = summary[0].upper() + summary[1:]
        if first.status in ("missed", "unreachable"):
            summary += f" Furthest from it is {first.group}."
    return RuleReport(
        attribute=first.attribute,
        group=None if term.every_group else first.group,
        arm=first.arm,
        placement=first.placement,
        demand=term.demand,
        in_force=first.in_force,
        status=first.status,
        counts=TargetCounts.model_validate(counts),
        summary=summary,
        worst=worst,
    )
