"""Routes for the script, and for the demo's storefront that uses it. They need no key."""

import gzip
from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from multifr.errors import NotFound
from multifr.service.conditions import matches
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep

_FOLDER = Path(__file__).parent
_STOREFRONT = {"": "index.html", "/storefront.css": "storefront.css", "/storefront.js": "storefront.js"}
_STOREFRONT_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@cache
def _script(compressed: bool) -> tuple[bytes, dict[str, str]]:
    text = (_FOLDER / "multifr.js").read_bytes()
    body = gzip.compress(text, mtime=0) if compressed else text
    headers = {
        "ETag": f'"{sha256(body).hexdigest()[:16]}"',
        "Cache-Control": "public, max-age=3600",
        "Vary": "Accept-Encoding",
        "Cross-Origin-Resource-Policy": "cross-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return body, headers | ({"Content-Encoding": "gzip"} if compressed else {})


@router.get("/multifr.js", openapi_extra=needs(None))
async def script(request: Request) -> Response:
    body, headers = _script("gzip" in request.headers.get("accept-encoding", ""))
    if matches(request, "if-none-match", headers["ETag"]):
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type="text/javascript")


@router.get("/storefront", openapi_extra=needs(None))
@router.get("/storefront/{name}", openapi_extra=needs(None))
def storefront(request: Request, runtime: RuntimeDep) -> Response:
    """Only on invented data, since every click on it is stored."""
    name = _STOREFRONT.get(request.scope["path"].removeprefix("/storefront"))
    if not (name and runtime.store.settings.is_sandbox):
        raise NotFound("Only `multifr demo` has a storefront, at /storefront.")
    return FileResponse(_FOLDER / "storefront" / name, headers=_STOREFRONT_HEADERS)
