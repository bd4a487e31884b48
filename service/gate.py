"""What every request passes first. It is plain ASGI, because it runs on the hot path."""

import asyncio
import itertools
import re
import secrets
from collections.abc import Awaitable
from time import perf_counter

import structlog
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from multifr.errors import Unavailable
from multifr.logs import REQUEST_ID
from multifr.service.access import Access, cors_headers
from multifr.service.admission import OVERLOADED, Admission, Lane
from multifr.service.metrics.counts import RequestCounts
from multifr.service.paths import routed_path
from multifr.service.problems import CRASHED, problem, problem_for
from multifr.service.requestlog import RequestLog
from multifr.service.routing import PREFLIGHT, RouteTable

_SMALL_BODY_BYTES = 16 << 10
# As much as a browser sends while it leaves a page. It takes no turn, so that strangers cannot hold up the shop's.
_BROWSERS_BODY_BYTES = 64 << 10
_STALLED_BODY_SECONDS = 20
_NEVER_SHED = frozenset(["GET /healthz", "GET /readyz", "GET /metrics"])
_CALLERS_ID = re.compile(rb"[\w.:=-]{1,80}")

log = structlog.get_logger()


class _Reply:
    """Adds `headers` to the reply, and notes what the log needs of it."""

    __slots__ = ("_send", "body", "headers", "status")

    def __init__(self, send: Send, request_id: bytes) -> None:
        self._send, self.headers = send, [(b"x-request-id", request_id)]
        self.status, self.body = 0, b""

    def send(self, message: Message) -> Awaitable[None]:
        if self.status:
            self.body = message.get("body", b"")
        else:
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self.headers]
        return self._send(message)


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        routes: RouteTable,
        access: Access,
        admission: Admission,
        counts: RequestCounts,
        request_log: RequestLog,
    ) -> None:
        self._app, self._access, self._counts, self._log = app, access, counts, request_log
        self._find_route = routes.find
        self._admission, self._overloaded = admission, problem(503, OVERLOADED)
        self._lanes: dict[str | None, Lane] = {"recommend": admission.lists, "write": admission.writes}
        self._browsers_lanes = {"recommend": admission.browsers_lists, "write": admission.browsers_writes}
        self._id_pattern, self._numbers = secrets.token_hex(6).encode() + b"-%x", itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, headers = perf_counter(), dict(scope["headers"])
        if b"%" in scope["raw_path"]:
            scope["path"] = routed_path(scope["raw_path"])
        route = self._find_route(scope["method"], scope["path"])
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _CALLERS_ID.fullmatch(request_id):
            request_id = self._id_pattern % next(self._numbers)
        REQUEST_ID.set(request_id.decode())
        reply = _Reply(send, request_id)
        caller, refusal = self._access.check(scope, headers, route)
        if scope["method"] == "OPTIONS" and (method := headers.get(b"access-control-request-method")):
            # It is no refusal, but is answered here as one is.
            refusal = self._access.preflight(headers, self._find_route(method.decode("latin-1"), scope["path"]))
            route = PREFLIGHT
        scope["caller"] = caller
        lane, limit = self._lanes.get(route.scope, self._admission.others), route.max_body_bytes
        if caller.browser:
            lane, limit = self._browsers_lanes.get(route.scope or "", lane), _BROWSERS_BODY_BYTES
            reply.headers += cors_headers(caller.browser, headers.get(b"origin"))
        entered = refusal is None and lane.enter()
        if refusal is None and not entered and route.name not in _NEVER_SHED:
            refusal = self._overloaded
        try:
            if entered and route.scope == "recommend" and not await self._admission.pacer.admit():
                refusal = self._overloaded
            if refusal is not None:
                await refusal(scope, receive, reply.send)
            elif scope["method"] == "GET":
                await self._app(scope, receive, reply.send)
            else:
                await self._with_body(scope, headers, limit, receive, reply.send)
        except Exception:
            log.exception("the request crashed", route=route.name)
            if not reply.status:
                await problem(500, CRASHED)(scope, receive, reply.send)
        finally:
            now = perf_counter()
            if entered:
                lane.leave()
            if reply.status == 503 and reply.body == self._overloaded.body:
                self._counts.shed += 1
            self._counts.add(route.name, reply.status, now - started)
            if reply.status != 200 or route.scope != "recommend" or self._log.everything:
                self._log.write(route, reply.status, now, now - started, caller.key_id or None, reply.body)

    async def _with_body(
        self, scope: Scope, headers: dict[bytes, bytes], limit: int, receive: Receive, send: Send
    ) -> None:
        length = int(headers.get(b"content-length", 0))
        if length > limit:
            return await problem(413, _too_large(limit))(scope, receive, send)
        # Every body is JSON, so `curl -d` needs no header. Access has already turned away foreign forms.
        others = (line for line in scope["headers"] if line[0] != b"content-type")
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        if limit <= _BROWSERS_BODY_BYTES or (length <= _SMALL_BODY_BYTES and b"transfer-encoding" not in headers):
            return await self._app(scope, _limited(receive, limit), send)
        try:
            async with self._admission.turn_for_large_body():
                await self._app(scope, _limited(receive, limit), send)
        except Unavailable as error:
            await problem_for(error)(scope, receive, send)


def _too_large(limit: int) -> str:
    if limit <= _BROWSERS_BODY_BYTES:
        return f"body: larger than {limit >> 10} KiB. Send smaller batches."
    return f"body: larger than {limit >> 20} MiB. Send smaller batches, or use `multifr import`."


def _limited(receive: Receive, limit: int) -> Receive:
    """A chunked body does not announce its length, and one that stalls would keep its turn for ever."""
    received = 0

    async def counting() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout(_STALLED_BODY_SECONDS):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"body: nothing came for {_STALLED_BODY_SECONDS} s. Send it again.") from None
        received += len(message.get("body", b""))
        if received > limit:
            raise HTTPException(413, _too_large(limit))
        return message

    return counting
