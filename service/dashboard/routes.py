"""Routes for the dashboard's files. They need no key."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from multifr.errors import NotFound
from multifr.service.conditions import matches
from multifr.service.routing import needs

_FOLDER = Path(__file__).parent
_STATIC = _FOLDER / "static"
_FILES = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*.*")} | {
    "plotly.min.js": Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
}
_MAP_STYLE = re.compile(rb"textContent=`(\.maplibregl-[^`]*)`")

router = APIRouter(include_in_schema=False)


@cache
def _headers() -> dict[str, str]:
    # Plotly adds empty <style> elements, which it fills through the CSSOM, and one for its maps.
    styles = [b"", *_MAP_STYLE.findall(_FILES["plotly.min.js"].read_bytes())]
    hashes = " ".join(f"'sha256-{b64encode(sha256(style).digest()).decode()}'" for style in styles)
    return {
        "Content-Security-Policy": f"default-src 'none'; script-src 'self'; style-src 'self' {hashes}; "
        "connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }


def _file(path: Path, request: Request) -> Response:
    reply = FileResponse(path, headers=_headers(), stat_result=path.stat())
    if matches(request, "if-none-match", reply.headers["etag"]):
        return Response(status_code=304, headers=_headers() | {"ETag": reply.headers["etag"]})
    return reply


@router.get("/", openapi_extra=needs(None))
async def home() -> Response:
    return RedirectResponse("/dashboard")


@router.get("/dashboard", openapi_extra=needs(None))
def dashboard(request: Request) -> Response:
    return _file(_FOLDER / "index.html", request)


@router.get("/dashboard/static/{name:path}", openapi_extra=needs(None))
def dashboard_file(name: str, request: Request) -> Response:
    if name not in _FILES:
        raise NotFound("The dashboard has no such file. Reload /dashboard.")
    return _file(_FILES[name], request)
