"""The consumer side of a reply."""

from collections.abc import Collection
from itertools import combinations
from typing import Any

import numpy as np

from multifr.audit.audience import Audience
from multifr.audit.privacy import Release, UserTable, usual_pairs
from multifr.audit.queries import FairnessQuery
from multifr.audit.replies import Consumer, ConsumerAttribute, ConsumerGroup, Interval, Quality
from multifr.audit.suppression import Breakdown, Breakdowns, crossed_name
from multifr.audit.view import View, row_of, spelling
from multifr.data.arrays import NO_ITEMS, Floats, Ints
from multifr.data.groups import POOLED, SMALLEST_NAMED_GROUP, UNKNOWN
from multifr.errors import InvalidInput
from multifr.measurement.metrics import consumer_disparity
from multifr.measurement.statistics import Comparison, adjusted_means, compare, compare_each, margin_of_mean

# Intersections get this part of the chance of a false alarm, so that they cost the attributes little power.
_INTERSECTIONS_PART = 0.1
_NAMED_IN_SUMMARY = 3
_TOO_FEW = f"Fewer than {SMALLEST_NAMED_GROUP} of its users were served."
_TOO_FEW_GROUPS = "fewer than two groups had enough users served to be shown, so none can be compared."
_WITHHELD = "Withheld, since subtracting it could reveal a smaller group."
_LEFT_OUT = "Leaves out {} of its users, so that no subtraction reveals a smaller group."
_NO_FEEDBACK = "No list has drawn feedback. Send clicks or purchases to POST /interactions, with the list's request_id."


def consumer_side(view: View, query: FairnessQuery, attributes: Collection[str]) -> Consumer:
    audience, breakdowns = view.audience, view.breakdowns
    usual = usual_pairs({name: len(breakdown.compared) for name, breakdown in breakdowns.attributes.items()})
    pairs = _asked_pairs(view, query) if query.intersect else [pair for pair in usual if {*pair} <= {*attributes}]
    crossed = {crossed_name(a, b): breakdowns.crossed(a, b) for a, b in pairs}
    alone: dict[str, Comparison] = {}
    together: dict[str, Comparison] = {}
    if audience.has_feedback:
        alone = compare_attributes(audience.means["ndcg"], breakdowns)
        together = compare_intersections(audience.means["ndcg"], crossed, len({*usual, *pairs}))
    version = view.closing_state().version
    history = version.history_lengths if version else NO_ITEMS
    judge = _Judge(audience, audience.activity(history) if len(audience) else np.empty((0, 0)), query)
    return Consumer(
        overall=Quality(**overall_quality(audience, breakdowns.overall)),
        attributes={name: judge.attribute(name, breakdowns.attributes[name], alone.get(name)) for name in attributes},
        intersections={
            name: judge.attribute(name, breakdown, together.get(name)) for name, breakdown in crossed.items()
        },
    )


def released_consumer_side(view: View, query: FairnessQuery, attributes: Collection[str], release: Release) -> Consumer:
    """The same for a caller below `admin`. Only the usual intersections are released."""
    named = [crossed_name(*pair) for pair in _asked_pairs(view, query)]
    possible = (crossed_name(*pair) for pair in combinations(attributes, 2))
    crossed = named or [name for name in possible if name in release.tables("intersection")]
    return Consumer(
        overall=Quality(**release.quality()),
        attributes={name: _released(release, "attribute", name, query) for name in attributes},
        intersections={name: _released(release, "intersection", name, query) for name in crossed},
    )


def _released(release: Release, kind: UserTable, name: str, query: FairnessQuery) -> ConsumerAttribute:
    rows = release.rows(kind, name)
    compared, behind = [label for label in rows if label != UNKNOWN], set()
    if not release.rows("overall", ""):
        verdict = _no_verdict("insufficient_data", f"{name}: figures of users are withheld; `privacy` says why.")
    elif len(compared) < 2:
        verdict = _no_verdict("insufficient_data", f"{name}: {_TOO_FEW_GROUPS}")
    elif not release.has_feedback:
        verdict = _no_verdict("no_feedback", f"{name}: too little feedback came to show through the noise.")
    else:
        share = _INTERSECTIONS_PART if kind == "intersection" else 1 - _INTERSECTIONS_PART
        found = release.compare([rows[label] for label in compared], share / len(release.tables(kind)))
        verdict, behind = _verdict(name, compared, found), {compared[group] for group in found.behind}
    groups = [
        ConsumerGroup(
            group=label, compared=label != UNKNOWN, under_served=label in behind, **release.quality(kind, name, label)
        )
        for label in rows
    ]
    if query.is_paged(len(groups)):
        groups.sort(key=lambda group: group.ndcg or 0)
    page, next_offset = query.page(len(groups))
    paging: dict[str, Any] = {"total_groups": len(groups), "next_offset": next_offset, "groups": groups[page]}
    return ConsumerAttribute(**verdict, **paging, unknown_users=release.quality(kind, name, UNKNOWN).get("users"))


def compare_attributes(ndcg: Floats, breakdowns: Breakdowns) -> dict[str, Comparison]:
    """All of them, whichever are shown, so that narrowing an audit moves no verdict."""
    samples = _samples(ndcg, breakdowns.attributes)
    # A lone attribute has no intersections to leave a part for.
    share = 1 - _INTERSECTIONS_PART if len(samples) > 1 else 1
    return dict(zip(samples, compare_each(list(samples.values()), share), strict=True))


def compare_intersections(ndcg: Floats, crossed: dict[str, Breakdown], among: int) -> dict[str, Comparison]:
    return {name: compare(*sample, _INTERSECTIONS_PART / among) for name, sample in _samples(ndcg, crossed).items()}


def _samples(ndcg: Floats, breakdowns: dict[str, Breakdown]) -> dict[str, tuple[Floats, Ints]]:
    coded = {
        name: breakdown.codes_among_compared() for name, breakdown in breakdowns.items() if len(breakdown.compared) >= 2
    }
    return {name: (ndcg[codes >= 0], codes[codes >= 0]) for name, codes in coded.items()}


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


def overall_quality(audience: Audience, overall: Breakdown) -> dict[str, Any]:
    quality = row_of(audience.qualities(overall), 0) | {"users": len(audience)}
    if quality["ndcg"] is not None:
        quality["ndcg_interval"] = _around(quality["ndcg"], margin_of_mean(audience.means["ndcg"][overall.counted]))
    return quality


def _around(mean: float, margin: float) -> Interval:
    return max(mean - margin, 0.0), min(mean + margin, 1.0)


def bounded(interval: Interval) -> Interval:
    return interval[0], min(interval[1], 1.0)


class _Judge:
    def __init__(self, audience: Audience, activity: Floats, query: FairnessQuery) -> None:
        self._audience, self._activity, self._query = audience, activity, query

    def attribute(self, name: str, breakdown: Breakdown, found: Comparison | None) -> ConsumerAttribute:
        columns = self._audience.qualities(breakdown)
        columns |= {extra: np.full(len(breakdown.sizes), np.nan) for extra in ("adjusted_ndcg", "margin")}
        compared, behind = breakdown.compared, NO_ITEMS
        verdict: dict[str, Any]
        if len(compared) < 2:
            verdict = _no_verdict("insufficient_data", f"{name}: {_TOO_FEW_GROUPS}")
        elif found is None:
            verdict = _no_verdict("no_feedback", f"{name}: {_NO_FEEDBACK}")
        else:
            codes = breakdown.codes_among_compared()
            inside = codes >= 0
            values = self._audience.means["ndcg"][inside]
            adjusted = adjusted_means(values, codes[inside], self._activity[inside]).clip(0, 1)
            columns["adjusted_ndcg"][compared], columns["margin"][compared] = adjusted, found.margins
            behind = compared[found.behind]
            verdict = _verdict(name, [breakdown.labels[group] for group in compared], found) | {
                "disparity": consumer_disparity(self._audience.group_curves(codes)),
                "adjusted_gap": float(np.ptp(adjusted)),
            }
        return ConsumerAttribute.model_validate(verdict | self._groups(breakdown, columns, set(behind.tolist())))

    def _groups(self, breakdown: Breakdown, columns: dict[str, Floats], behind: set[int]) -> dict[str, Any]:
        labels, sizes, counts = (*breakdown.labels, UNKNOWN), breakdown.sizes.tolist(), breakdown.counts.tolist()
        rows = np.arange(len(breakdown.labels) + bool(sizes[-1]))
        if self._query.is_paged(len(rows)):
            rows = np.argsort(columns["ndcg"][rows], kind="stable")
        page, next_offset = self._query.page(len(rows))
        groups = []
        for row in rows[page].tolist():
            quality = row_of(columns, row)
            margin = quality.pop("margin")
            # Among very few users, even a count of nought would tell who is in which group.
            sized = sizes[row] >= SMALLEST_NAMED_GROUP or labels[row] in (POOLED, UNKNOWN)
            sized |= sizes[row] == 0 and len(self._audience) >= SMALLEST_NAMED_GROUP
            groups.append(
                ConsumerGroup(
                    group=labels[row],
                    users=sizes[row] if sized else None,
                    compared=row < len(breakdown.labels) and counts[row] > 0,
                    ndcg_interval=None if margin is None else _around(quality["ndcg"], margin),
                    under_served=row in behind,
                    reason=self._reason(sizes[row], counts[row]),
                    **quality,
                )
            )
        return {"unknown_users": sizes[-1], "total_groups": len(rows), "next_offset": next_offset, "groups": groups}

    def _reason(self, size: int, counted: int) -> str | None:
        if not counted:
            return _TOO_FEW if size < SMALLEST_NAMED_GROUP else _WITHHELD
        if not self._audience.has_feedback:
            return _NO_FEEDBACK
        return _LEFT_OUT.format(size - counted) if counted < size else None


def _no_verdict(status: str, summary: str) -> dict[str, Any]:
    return {"status": status, "verdict": "unknown", "summary": summary}


def _verdict(name: str, labels: list[str], found: Comparison) -> dict[str, Any]:
    worst, *_, best = np.argsort(found.means, kind="stable").tolist()
    low, high = bounded(found.gap_interval)
    span = f"NDCG runs from {found.means[worst]:.3f} ({labels[worst]}) to {found.means[best]:.3f} ({labels[best]})"
    if len(found.behind):
        behind = [labels[group] for group in found.behind[np.argsort(found.means[found.behind])]]
        more = f" and {len(behind) - _NAMED_IN_SUMMARY} more" if len(behind) > _NAMED_IN_SUMMARY else ""
        finding = f"users in {', '.join(behind[:_NAMED_IN_SUMMARY])}{more} are served worse than the rest"
    elif found.differs:
        finding = f"users in {labels[found.outlier]} are served better than the rest"
    else:
        finding = f"no group is clearly served worse, though a gap of up to {high:.3f} is possible"
    chance = "which chance hardly explains" if found.differs else "which chance could explain"
    return {
        "status": "ok",
        "verdict": "gap" if found.differs else "no_clear_gap",
        "summary": f"{name}: {finding}. {span}, {chance} (p = {found.p_value:.2g}).",
        "gap": found.gap,
        "gap_interval": (low, high),
        "p_value": found.p_value,
        "p_uncorrected": found.p_uncorrected,
        "best_group": labels[best],
        "worst_group": labels[worst],
    }
