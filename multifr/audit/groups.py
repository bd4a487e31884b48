"""One attribute's item groups in pages, and one group's own report."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from multifr.audit.audience import ratio
from multifr.audit.exposure import Exposure
from multifr.audit.producers import group_figures
from multifr.audit.queries import GroupsQuery, Paged
from multifr.audit.replies import GroupPage, GroupReport, GroupRow, ItemRow, ProducerGroup
from multifr.audit.targets import FEWEST_FOR_A_VERDICT, WORST_FIRST, JudgedTarget, Targets
from multifr.audit.view import View, find_group, row_of, spelling
from multifr.audit.words import on_measure
from multifr.data.arrays import Floats, Ints
from multifr.data.groups import Grouping, fold
from multifr.errors import NotFound
from multifr.store.audit.records import item_names


def group_page(view: View, attribute: str, query: GroupsQuery) -> GroupPage:
    exposure, scope = Exposure(view, view.parts), view.scope()
    if (name := spelling(attribute, exposure.groupings)) is None:
        if spelling(attribute, view.context.catalogue.groups) is None:
            raise NotFound(f"No item has the attribute {attribute!r}. Use one of: {', '.join(exposure.groupings)}.")
        return GroupPage(**scope, attribute=attribute, total_groups=0, next_offset=None, groups=[])
    labels, (rows, columns) = exposure.labels(name), group_figures(exposure, name)
    targets = _targets_by_group(view, name, exposure.groupings[name].completed)
    shares, severity = columns["exposure_share"], np.full(len(labels), len(WORST_FIRST))
    of_due = columns["exposure_per_due"] = ratio(shares, np.nan_to_num(columns["target_share"]))
    for group, judged in targets.items():
        if in_force := [target for target in judged if target.in_force]:
            severity[group] = WORST_FIRST.index(in_force[0].status)
            of_due[group] = min(_of_its_floor(in_force, shares[group], query), default=of_due[group])
    # Also the groups that were sold out throughout.
    labelled = np.flatnonzero(view.closing_state().groupings[name].completed.sizes()[:-1])
    rows = np.union1d(rows, np.fromiter([*targets, *labelled], np.int64))
    if query.status:
        rows = rows[severity[rows] == WORST_FIRST.index(query.status)]
    if wanted := fold(query.search):
        rows = rows[[wanted in fold(labels[row]) for row in rows.tolist()]]
    page, next_offset = query.page(len(rows))
    return GroupPage(
        **scope,
        attribute=name,
        total_groups=len(rows),
        next_offset=next_offset,
        groups=[
            GroupRow(
                group=labels[row],
                **row_of(columns, row),
                status=WORST_FIRST[severity[row]] if severity[row] < len(WORST_FIRST) else None,
                targets=[target.report() for target in targets.get(row, ())],
            )
            for row in _sorted(rows, columns, severity, query.sort)[page].tolist()
        ],
    )


def _of_its_floor(judged: list[JudgedTarget], exposure_share: float, query: GroupsQuery) -> Iterator[float]:
    """By the lists that each floor is judged on, once there are enough. One placement's or arm's is not due of all."""
    for target in judged:
        bound, (share, lists, _) = target.bound, target.deciding
        if bound.min_share and bound.placement in (None, query.placement) and target.term.arm in (None, query.arm):
            yield (exposure_share if share is None or lists < FEWEST_FOR_A_VERDICT else share) / bound.min_share


def _sorted(rows: Ints, columns: dict[str, Floats], severity: Ints, sort: str) -> Ints:
    """Rows come by label, which breaks ties. A null figure sorts last either way."""
    name, sign = sort.removeprefix("-"), -1 if sort.startswith("-") else 1
    if name == "worst":
        failing = np.minimum(severity, WORST_FIRST.index("insufficient_data"))
        keys = [-columns["merit_share"], -columns["target_share"].round(12), columns["exposure_per_due"], failing]
    else:
        keys = [np.arange(len(severity)) if name == "group" else columns[name]]
    return rows[np.lexsort([sign * key[rows] for key in keys])]


def group_report(view: View, attribute: str, label: str, query: Paged) -> GroupReport:
    exposure, scope = Exposure(view, view.parts), view.scope()
    if (found := find_group(exposure.groupings, attribute, label)) is None:
        if find_group(view.context.catalogue.groups, attribute, label) is None:
            raise NotFound(f"No item has the group {label!r} in the attribute {attribute!r}. Check both spellings.")
        scope["reason"] = "This group had no item in this window."
        return GroupReport(**scope, attribute=attribute, summary=scope["reason"])
    name, group = found
    keys, columns = exposure.items_of(name, group)
    page, next_offset = query.page(len(keys))
    shown = np.argsort(-np.nan_to_num(columns["exposure_share"]), kind="stable")[page]
    with view.context.store.records.read() as records:
        names = item_names(records, keys[shown].tolist())
    targets = _targets_by_group(view, name, exposure.groupings[name].completed, only=group)
    figures = row_of(group_figures(exposure, name)[1], group)
    return GroupReport(
        **scope,
        attribute=name,
        figures=ProducerGroup(group=exposure.labels(name)[group], **figures),
        summary=scope["reason"] or _summary(scope, len(keys), figures),
        targets=[target.report() for target in targets[group]],
        total_items=len(keys),
        next_offset=next_offset,
        items=[ItemRow(**names[keys[row]], **row_of(columns, row)) for row in shown.tolist()],
    )


def _summary(scope: dict[str, Any], n_items: int, figures: dict[str, Any]) -> str:
    def so_many(count: float, noun: str) -> str:
        return f"{count:,.0f} {noun}{'s' * (round(count) != 1)}"

    words = f"From {scope['start']:%Y-%m-%d %H:%M} to {scope['end']:%Y-%m-%d %H:%M} UTC, {so_many(n_items, 'item')} "
    words += f"{'was' if n_items == 1 else 'were'} listed {so_many(figures['impressions'], 'time')}"
    if figures["clicks"] is not None:
        words += f", drew {so_many(figures['clicks'], 'click')} and brought {figures['revenue']:,.2f} in sales"
    lacking = scope["privacy"] and scope["privacy"].incomplete
    return " ".join(filter(None, [f"{words}.", on_measure(scope["measure"], scope["reported_share"]), lacking]))


def _targets_by_group(
    view: View, attribute: str, grouping: Grouping, only: int | None = None
) -> defaultdict[int, list[JudgedTarget]]:
    """Those in force come first, and among them the worst."""
    found = defaultdict(list)
    for target in sorted(Targets(view).judged(), key=lambda target: not target.in_force):
        group = grouping.find(target.bound.group) if target.bound.attribute == attribute else None
        if group is not None and only in (None, group):
            found[group].append(target)
    return found
