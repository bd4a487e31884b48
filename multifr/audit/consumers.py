"""The consumer side of a reply."""

from collections.abc import Collection
from typing import Any

import numpy as np

from multifr.audit.audience import around
from multifr.audit.breakdowns import crossed_name
from multifr.audit.quality import GroupTable, QualitySource
from multifr.audit.queries import FairnessQuery
from multifr.audit.replies import Consumer, ConsumerAttribute, ConsumerGroup, Interval, Quality
from multifr.audit.view import View, figure, row_of, spelling, total
from multifr.audit.words import user_group
from multifr.data.groups import SMALLEST_NAMED_GROUP
from multifr.errors import InvalidInput
from multifr.measurement.statistics import Comparison

_NAMED_IN_SUMMARY = 3
_TOO_FEW = f"Fewer than {SMALLEST_NAMED_GROUP} of its users were served."
_TOO_FEW_GROUPS = "fewer than two groups had enough users served to be shown, so none can be compared."
_NO_FEEDBACK = "Too few lists have drawn a click or a purchase. Check that your site reports them."
_UNDER_THE_NOISE = (
    "Quality is withheld, since there is too little feedback to show through the noise that protects users."
)


def consumer_side(view: View, query: FairnessQuery, attributes: Collection[str], source: QualitySource) -> Consumer:
    usual = source.usual_pairs()
    pairs = _asked_pairs(view, query) if query.intersect else [pair for pair in usual if {*pair} <= {*attributes}]
    crossed = {crossed_name(*pair): source.by_intersection(pair, len({*usual, *pairs})) for pair in pairs}
    by_visitor, unmeasured = view.parts_by("newcomer"), _NO_FEEDBACK if view.exact else _UNDER_THE_NOISE
    return Consumer(
        overall=Quality(**view.quality(view.sums)),
        known_visitors=Quality(**view.quality(total(by_visitor[False]))) if len(by_visitor) > 1 else None,
        attributes={name: _attribute(name, source.by_attribute(name), query, unmeasured) for name in attributes},
        intersections={name: _attribute(name, table, query, unmeasured) for name, table in crossed.items()},
    )


def _asked_pairs(view: View, query: FairnessQuery) -> list[tuple[str, str]]:
    """Without those of an attribute that came only after the window."""
    pairs = [_pair(text, view.user_groups | view.context.user_groups) for text in query.intersect]
    return [pair for pair in pairs if {*pair} <= view.user_groups.keys()]


def _pair(text: str, known: Collection[str]) -> tuple[str, str]:
    # A name may itself hold a comma.
    for comma in (place for place, character in enumerate(text) if character == ","):
        a, b = spelling(text[:comma], known), spelling(text[comma + 1 :], known)
        if a and b and a != b:
            return min(a, b), max(a, b)
    raise InvalidInput(f"intersect: give two user attributes with a comma between. Users have: {', '.join(known)}.")


def bounded(interval: Interval) -> Interval:
    return interval[0], min(interval[1], 1.0)


def _attribute(name: str, table: GroupTable, query: FairnessQuery, unmeasured: str) -> ConsumerAttribute:
    labels, columns, compared, found = table.labels, table.columns, table.compared.tolist(), table.found
    margins, behind = dict[int, float](), set[int]()
    if not labels:
        verdict = _no_verdict("insufficient_data", f"{name}: the figures of its groups are withheld, to protect users.")
    elif len(compared) < 2:
        verdict = _no_verdict("insufficient_data", f"{name}: {_TOO_FEW_GROUPS}")
    elif found is None:
        verdict = _no_verdict("no_feedback", f"{name}: {unmeasured}")
    else:
        verdict = _verdict(name, [labels[row] for row in compared], found) | {"disparity": table.disparity}
        margins, behind = dict(zip(compared, found.margins, strict=True)), {compared[each] for each in found.behind}
        if "adjusted_ndcg" in columns:
            verdict["adjusted_gap"] = figure(np.ptp(columns["adjusted_ndcg"][compared]))
    rows = np.arange(len(labels))
    if query.is_paged(len(rows)):
        rows = np.argsort(columns["ndcg"][rows], kind="stable")
    page, next_offset = query.page(len(rows))
    groups = []
    for row in rows[page].tolist():
        quality = row_of(columns, row)
        groups.append(
            ConsumerGroup(
                group=labels[row],
                compared=row in table.compared,
                ndcg_interval=around(quality["ndcg"], margins[row]) if row in margins else None,
                under_served=row in behind,
                reason=_TOO_FEW
                if quality["feedback_rate"] is None
                else unmeasured
                if quality["ndcg"] is None
                else None,
                **quality,
            )
        )
    paging = {"total_groups": len(rows), "next_offset": next_offset, "groups": groups}
    return ConsumerAttribute.model_validate(verdict | paging | {"unknown_users": table.unknown_users})


def _no_verdict(status: str, summary: str) -> dict[str, Any]:
    return {"status": status, "verdict": "unknown", "summary": summary}


def _verdict(name: str, labels: list[str], found: Comparison) -> dict[str, Any]:
    worst, *_, best = np.argsort(found.means, kind="stable").tolist()
    low, high = bounded(found.gap_interval)
    names, top = list(map(user_group, labels)), found.means[best] or 1
    span = f"Lists score {found.gap / top:.0%} lower for {names[worst]} than for {names[best]}"
    if len(found.behind):
        behind = [names[group] for group in found.behind[np.argsort(found.means[found.behind])]]
        more = f" and {len(behind) - _NAMED_IN_SUMMARY} more" if len(behind) > _NAMED_IN_SUMMARY else ""
        finding = f"users in {', '.join(behind[:_NAMED_IN_SUMMARY])}{more} are served worse than the rest"
    elif found.differs:
        finding = f"users in {names[found.outlier]} are served better than the rest"
    else:
        finding = f"no group is clearly served worse, though a gap of up to {min(high / top, 1):.0%} is possible"
    chance = "which chance hardly explains" if found.differs else "which chance could explain"
    return {
        "status": "ok",
        "verdict": "gap" if found.differs else "no_clear_gap",
        "summary": f"{name}: {finding}. {span}, {chance}.",
        "gap": found.gap,
        "gap_interval": (low, high),
        "p_value": found.p_value,
        "p_uncorrected": found.p_uncorrected,
        "best_group": labels[best],
        "worst_group": labels[worst],
    }
