"""Who may call: without a key only this machine's own programs, with keys only a bearer of the route's scope."""

from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from math import ceil
from typing import Annotated
from urllib.parse import quote, urlsplit

from fastapi import Depends, Request, Response
from starlette.types import Scope

from multifr.service.browser.limiter import PER_MINUTE, RateLimiter, address_of
from multifr.service.live.keyring import BrowserRights, Holder, Keyring
from multifr.service.problems import problem
from multifr.service.routing import Route
from multifr.store.serving.keys import hashed

LOCAL = Holder("", "local", frozenset(["admin"]))
NOBODY = Holder("", "", frozenset())

_FORWARDING_HEADERS = frozenset(
    [b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip"]
)
_REMEDY = "Without a key, only this machine's own programs are served. Set MULTIFR_API_KEY to serve others."
_NOT_FOR_BROWSERS = "A browser key can only ask for a visitor's lists and send their events."
_FOREIGN_ORIGIN = "Origin: not among the `origins` of the browser key. `multifr keys list` shows them."
_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, X-User-Token",
    "Access-Control-Max-Age": "7200",
    "Vary": "Origin",
}


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(64)
def _names_this_machine(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host_header.decode("latin-1")).hostname or "")
    except ValueError:
        return False


class Access:
    def __init__(self, keyring: Keyring, addresses: RateLimiter) -> None:
        self._keyring, self._addresses = keyring, addresses

    def check(self, scope: Scope, headers: Mapping[bytes, bytes], route: Route) -> tuple[Holder, Response | None]:
        """Who calls, and the refusal if there is one."""
        keyring = self._keyring
        if not keyring.required:
            cause = _why_not_local(scope, headers, route)
            return (NOBODY, problem(403, f"{cause} {_REMEDY}")) if cause else (LOCAL, None)
        if route.scope is None:
            return NOBODY, None
        holder = (
            keyring.by_hash.get(hashed(secret)) if (secret := _secret(headers.get(b"authorization", b""))) else None
        )
        if holder is None:
            if not keyring.loaded:
                return NOBODY, problem(503, "The keys cannot be read while the database is unavailable. Try again.")
            detail = "The key is missing, wrong or revoked. Send the header `Authorization: Bearer KEY`."
            return NOBODY, problem(401, detail, {"WWW-Authenticate": "Bearer"})
        if holder.browser:
            return holder, self._check_browser(holder.browser, scope, headers, route)
        if holder.group:
            return holder, None if route.for_sellers else not_this_sellers(holder.group)
        if route.scope in holder.scopes or "admin" in holder.scopes:
            return holder, None
        detail = f"This route needs a key with the scope `{route.scope}`. `multifr keys create` makes one."
        return holder, problem(403, detail)

    def preflight(self, headers: Mapping[bytes, bytes], route: Route) -> Response:
        """It carries no key, so any browser key's origin passes. The request that follows is held to its own key's."""
        origin = headers.get(b"origin", b"")
        if not route.for_browsers or origin not in self._keyring.origins:
            return problem(403, _FOREIGN_ORIGIN if route.for_browsers else _NOT_FOR_BROWSERS)
        return Response(None, 204, _PREFLIGHT_HEADERS | {"Access-Control-Allow-Origin": origin.decode()})

    def _check_browser(
        self, rights: BrowserRights, scope: Scope, headers: Mapping[bytes, bytes], route: Route
    ) -> Response | None:
        """A program can send any Origin, so one that sends none is let in too."""
        if b"origin" in headers and headers[b"origin"] not in rights.origins:
            return problem(403, _FOREIGN_ORIGIN)
        if not route.for_browsers:
            return problem(403, _NOT_FOR_BROWSERS)
        address = address_of(scope)
        if (wait := self._addresses.wait(address)) > 0:
            detail = f"One address can ask for {PER_MINUTE:,} lists or events a minute with a browser key."
            return problem(429, detail, {"Retry-After": str(ceil(wait))})
        self._addresses.charge(address)
        return None


def _secret(authorization: bytes) -> bytes | None:
    """Segment's clients send it as the user name of Basic authentication."""
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return b64decode(credentials).removesuffix(b":")
    return credentials.strip() if scheme.lower() == b"bearer" else None


def cors_headers(rights: BrowserRights, origin: bytes | None) -> list[tuple[bytes, bytes]]:
    """They let the key's own sites read a reply, also a refusal."""
    allowed = [(b"access-control-allow-origin", origin or b""), (b"access-control-expose-headers", b"Retry-After")]
    return [(b"vary", b"Origin"), *(allowed if origin in rights.origins else ())]


def not_this_sellers(group: str) -> Response:
    path = "/audit/groups/" + "/".join(quote(part, safe="") for part in group.split(":", 1))
    return problem(403, f"This key opens only the report of {group}, at GET {path}.", {"Location": path})


async def _caller(request: Request) -> Holder:
    caller: Holder = request.scope["caller"]
    return caller


CallerDep = Annotated[Holder, Depends(_caller)]


def _why_not_local(scope: Scope, headers: Mapping[bytes, bytes], route: Route) -> str | None:
    host = headers.get(b"host", b"")
    if not scope.get("client") or not is_loopback(scope["client"][0]):
        return "The request came from another machine."
    if not _FORWARDING_HEADERS.isdisjoint(headers):
        return "A proxy forwarded the request."
    if not _names_this_machine(host):
        return "The Host header names another machine."
    foreign_origin = b"origin" in headers and headers[b"origin"] != b"http://" + host
    # A foreign page's <img> sends no Origin. A link from one to the dashboard is harmless.
    foreign_site = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
    if foreign_origin or (foreign_site and route.scope is not None):
        return "A foreign web page sent the request."
    return None
