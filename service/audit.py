"""Routes for the audit."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response

from multifr.audit import reports
from multifr.audit.arms import compare_arms
from multifr.audit.queries import FairnessQuery, Filters, SeriesQuery
from multifr.audit.replies import ArmComparison, FairnessAudit, GroupReport, Reply, Series
from multifr.audit.scope import View
from multifr.audit.series import series
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.store.rows import MAX_ATTRIBUTE_LENGTH

_OR_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}

router = APIRouter(prefix="/audit", tags=["audit"], responses=_OR_CSV)


def _answer(runtime: Runtime, report: Callable[[View], Reply], filters: Filters, name: str) -> Response:
    runtime.list_log.flush()
    serving = runtime.live.serving
    body = runtime.auditor.ask(report, filters, serving.version if serving else None)
    headers = {"Cache-Control": "no-store"}
    if filters.format == "json":
        return Response(body, headers=headers, media_type="application/json")
    headers["Content-Disposition"] = f'attachment; filename="audit-{name}.csv"'
    return Response(body, headers=headers, media_type="text/csv")


@router.get("/fairness", response_model=FairnessAudit, openapi_extra=needs("audit"))
def audit_fairness(query: Annotated[FairnessQuery, Query()], runtime: RuntimeDep) -> Response:
    """Who got exposure, who got good lists, and whether each target holds, from the lists that were served."""
    return _answer(runtime, partial(reports.fairness, query=query), query, "fairness")


@router.get("/series", response_model=Series, openapi_extra=needs("audit"))
def audit_series(query: Annotated[SeriesQuery, Query()], runtime: RuntimeDep) -> Response:
    """The main figures over time."""
    return _answer(runtime, partial(series, query=query), query, "series")


@router.get("/arms", response_model=ArmComparison, openapi_extra=needs("audit"))
def audit_arms(query: Annotated[Filters, Query()], runtime: RuntimeDep) -> Response:
    """The arms of an A/B split side by side, with a test of their NDCG. The arm "" is the main policy."""
    return _answer(runtime, compare_arms, query, "arms")


@router.get("/groups/{attribute}/{group:text}", response_model=GroupReport, openapi_extra=needs("audit"))
def audit_group(
    attribute: Annotated[str, Path(max_length=MAX_ATTRIBUTE_LENGTH, examples=["provider"])],
    group: PathId,
    query: Annotated[Filters, Query()],
    runtime: RuntimeDep,
) -> Response:
    """One seller's exposure, clicks and merit, naming no other."""
    return _answer(runtime, partial(reports.group_report, attribute=attribute, label=group), query, "group")
