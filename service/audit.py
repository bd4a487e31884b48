"""Routes for the audit."""

import re
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Response

from multifr.audit.arms import compare_arms, compare_placements
from multifr.audit.experiments import all_experiments
from multifr.audit.fairness import fairness
from multifr.audit.groups import group_page, group_report
from multifr.audit.item import ItemQuery, ItemSeries, item_series
from multifr.audit.queries import ArmsQuery, FairnessQuery, Filters, GroupsQuery, Paged, SeriesQuery
from multifr.audit.replies import (
    ArmComparison,
    Experiments,
    FairnessAudit,
    GroupPage,
    GroupReport,
    PlacementComparison,
    Reply,
    Series,
    UnusualTraffic,
)
from multifr.audit.series import series
from multifr.audit.view import View
from multifr.audit.worker import Question
from multifr.data.groups import fold
from multifr.service.access import CallerDep, not_this_sellers
from multifr.service.live.follower import Live
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.clock import DAY
from multifr.store.entities import profiles
from multifr.store.entities.members import ITEMS
from multifr.store.rows import MAX_ATTRIBUTE_LENGTH

_OR_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
_MOST_UNUSUAL = 100

router = APIRouter(prefix="/audit", tags=["audit"], responses=_OR_CSV)


class _Audit:
    """Only a caller who could read the users anyway gets figures of single lists and users."""

    def __init__(self, runtime: RuntimeDep, caller: CallerDep) -> None:
        self._runtime, self._exact = runtime, "admin" in caller.scopes

    def answer(
        self, report: Callable[[View], Reply], filters: Filters, name: str, for_seller: bool = False
    ) -> Response:
        runtime, serving = self._runtime, self._runtime.live.serving
        runtime.list_log.flush()
        version = serving.version if serving else None
        body = runtime.auditor.ask(Question(report, filters, version, self._exact, for_seller))
        headers = {"Cache-Control": "no-store"}
        if filters.format == "json":
            return Response(body, headers=headers, media_type="application/json")
        plain = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:100]
        headers["Content-Disposition"] = f'attachment; filename="audit-{plain}.csv"'
        return Response(body, headers=headers, media_type="text/csv")


Audit = Annotated[_Audit, Depends()]
Attribute = Annotated[str, Path(max_length=MAX_ATTRIBUTE_LENGTH, examples=["provider"])]


@router.get("/fairness", response_model=FairnessAudit, openapi_extra=needs("audit"))
def audit_fairness(query: Annotated[FairnessQuery, Query()], audit: Audit, runtime: RuntimeDep) -> Response:
    """Who got exposure, who got good lists, and whether each target holds, from the lists that were served."""
    return audit.answer(
        partial(fairness, query=query, unusual=_unusual_traffic(runtime.live, query)), query, "fairness"
    )


def _unusual_traffic(live: Live, filters: Filters) -> list[UnusualTraffic]:
    """What the serving version's training left out, and what this process has left out since."""
    if not (serving := live.serving):
        return []
    scorer, (start, end) = serving.scorers[serving.version], filters.bounds(time.time())
    found = Counter[tuple[int, float]]()
    for bursts in filter(None, [scorer.model.bursts, scorer.bursts]):
        for item, day, count in zip(
            bursts.items.tolist(), bursts.days.tolist(), bursts.uncounted.tolist(), strict=True
        ):
            found[item, day] += count if start - DAY < day < end else 0
    return [
        UnusualTraffic(
            item_id=live.items.name(item),
            day=datetime.fromtimestamp(day, UTC).date(),
            strangers_not_counted=count // 10 * 10,
        )
        for (item, day), count in (+found).most_common(_MOST_UNUSUAL)
    ]


@router.get("/series", response_model=Series, openapi_extra=needs("audit"))
def audit_series(query: Annotated[SeriesQuery, Query()], audit: Audit) -> Response:
    """The main figures over time."""
    return audit.answer(partial(series, query=query), query, "series")


@router.get("/arms", response_model=ArmComparison, openapi_extra=needs("audit"))
def audit_arms(query: Annotated[ArmsQuery, Query()], audit: Audit) -> Response:
    """One experiment's arms side by side, with tests of their NDCG and revenue. The arm "" is the main policy.

    By default it is the whole of the latest experiment, running or ended. A change to the split starts a new one.
    """
    return audit.answer(partial(compare_arms, number=query.experiment), query, "arms")


@router.get("/experiments", responses={200: {}}, openapi_extra=needs("audit"))
async def audit_experiments(
    runtime: RuntimeDep,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[int | None, Query(ge=1, lt=2**31, description="Only the experiments before this one.")] = None,
) -> Experiments:
    """What each A/B experiment compared and when, newest first. GET /audit/arms has their results."""
    return await runtime.read(all_experiments, limit, before)


@router.get("/placements", response_model=PlacementComparison, openapi_extra=needs("audit"))
def audit_placements(query: Annotated[Filters, Query()], audit: Audit) -> Response:
    """The placements side by side. The placement "" holds the lists that named none."""
    return audit.answer(compare_placements, query, "placements")


@router.get("/groups/{attribute:segment}", response_model=GroupPage, openapi_extra=needs("audit"))
def audit_groups(attribute: Attribute, query: Annotated[GroupsQuery, Query()], audit: Audit) -> Response:
    """Search, sort and page through all the sellers, or any other item attribute's groups. The worst served lead."""
    return audit.answer(partial(group_page, attribute=attribute, query=query), query, attribute)


@router.get(
    "/groups/{attribute:segment}/{group:text}", response_model=GroupReport, openapi_extra=needs("audit", sellers=True)
)
def audit_group(
    attribute: Attribute, group: PathId, query: Annotated[Paged, Query()], audit: Audit, caller: CallerDep
) -> Response:
    """One seller's exposure, clicks, merit, targets and items, naming no other. That seller's key opens it too."""
    if caller.group and [*map(fold, caller.group.split(":", 1))] != [fold(attribute), fold(group)]:
        return not_this_sellers(caller.group)
    report = partial(group_report, attribute=attribute, label=group, query=query)
    return audit.answer(report, query, f"{attribute}-{group}", for_seller=True)


@router.get("/item", response_model=ItemSeries, openapi_extra=needs("audit"))
def audit_item(query: Annotated[ItemQuery, Query()], audit: Audit, runtime: RuntimeDep) -> Response:
    """One item's exposure over time."""
    with runtime.store.records.read() as records:
        key = profiles.find(records, ITEMS, query.item_id).key
    return audit.answer(partial(item_series, key=key, query=query), query, query.item_id)
