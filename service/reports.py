"""Routes for sealed reports."""

import time
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Query, Response
from pydantic import Field, model_validator

from multifr.audit.queries import PAGE, Filters, Moment
from multifr.audit.replies import Reply
from multifr.audit.sealing import ReportEntry, SealedReport, seal
from multifr.audit.worker import Question
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.audit import reports
from multifr.store.rows import Strict

router = APIRouter(prefix="/reports", tags=["audit"])

# Other processes' lists are stored within this time.
_LOGGED_WITHIN_SECONDS = 1
OR_PAGE: dict[int | str, dict[str, Any]] = {200: {"content": {"text/html": {"schema": {"type": "string"}}}}}
PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class ReportPeriod(Strict):
    start: Moment = Field(alias="from", description="ISO 8601, in UTC unless it has an offset.")
    end: Moment = Field(alias="to", description="Exclusive, and not later than now.")

    @model_validator(mode="after")
    def _has_ended(self) -> Self:
        if self.start >= self.end:
            raise ValueError("from must lie before to")
        if self.end.timestamp() > time.time() + _LOGGED_WITHIN_SECONDS:
            raise ValueError("to must not lie in the future, since only a period that has ended can be sealed")
        return self


class Reports(Reply):
    reports: list[ReportEntry]
    next_offset: int | None = Field(examples=[None])


@router.post("", status_code=201, response_model=ReportEntry, openapi_extra=needs("admin"))
def seal_report(period: ReportPeriod, runtime: RuntimeDep) -> Response:
    """Seals a period that has ended. Sealing it again answers with the same report."""
    time.sleep(max(period.end.timestamp() + _LOGGED_WITHIN_SECONDS - time.time(), 0))
    runtime.list_log.flush()
    filters, serving = Filters.model_validate(period.model_dump(by_alias=True)), runtime.live.serving
    entry = runtime.auditor.ask(Question(seal, filters, serving.version if serving else None, exact=True))
    return Response(entry, 201, media_type="application/json")


@router.get("", openapi_extra=needs("audit"))
async def list_reports(
    runtime: RuntimeDep,
    offset: Annotated[int, Query(ge=0, le=10_000_000)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = PAGE,
) -> Reports:
    """The latest period first."""
    seals = await runtime.read(reports.list_seals, offset, limit + 1)
    next_offset = offset + limit if len(seals) > limit else None
    return Reports(reports=list(map(ReportEntry.of, seals[:limit])), next_offset=next_offset)


@router.get("/{report_id}", response_model=SealedReport, responses=OR_PAGE, openapi_extra=needs("audit"))
async def get_report(report_id: PathId, runtime: RuntimeDep, format: Literal["json", "html"] = "json") -> Response:
    """The same bytes for good. `format=html` gives a page that needs nothing else, and prints."""
    body = await runtime.read(reports.read_report, report_id, format == "html")
    return Response(body, headers=PAGE_HEADERS, media_type="text/html" if format == "html" else "application/json")
