"""GET /disclosure."""

import time
from typing import Literal

from fastapi import APIRouter, Request, Response

from multifr.audit.disclosure import Disclosure, as_page, disclose
from multifr.service.reports import OR_PAGE, PAGE_HEADERS
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep

router = APIRouter(tags=["audit"])


@router.get("/disclosure", response_model=Disclosure, responses=OR_PAGE, openapi_extra=needs("audit"))
async def get_disclosure(
    request: Request, runtime: RuntimeDep, format: Literal["json", "html"] | None = None
) -> Response:
    """How lists are ranked now, in plain words. A browser, or `format=html`, gets a page that you can publish."""
    serving = runtime.live.require_serving()
    disclosure = await runtime.read(disclose, serving.version, serving.policy, serving.revision, time.time())
    if format == "html" or (format is None and "text/html" in request.headers.get("accept", "")):
        return Response(as_page(disclosure), headers=PAGE_HEADERS, media_type="text/html")
    return Response(disclosure.model_dump_json(), headers=PAGE_HEADERS, media_type="application/json")
