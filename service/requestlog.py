"""A line for each request that failed or changed something. It holds no path, query, body or key."""

from collections import Counter

import orjson
import structlog

from multifr.service.routing import Route

_LINES_PER_SECOND = 10

log = structlog.get_logger()


class RequestLog:
    """Unless `everything` is wanted, each route and status has a few lines a second, so no flood fills the disk."""

    def __init__(self, everything: bool) -> None:
        self.everything = everything
        self._second = 0
        self._lines: Counter[tuple[str, int]] = Counter()

    def write(self, route: Route, status: int, now: float, seconds: float, key_id: str | None, body: bytes) -> None:
        changes = route.scope in ("write", "admin") and not route.name.startswith("GET")
        if not self.everything and not ((status >= 400 or changes) and self._has_room(route, status, now)):
            return
        fields = {"route": route.name, "status": status, "ms": round(seconds * 1000, 1), "key_id": key_id}
        # Only a 503's detail is kept, because other refusals may quote what the caller sent.
        if status == 503 and body:
            fields["cause"] = orjson.loads(body)["detail"]
        (log.info if status < 500 else log.error)("request", **fields)

    def _has_room(self, route: Route, status: int, now: float) -> bool:
        if int(now) != self._second:
            self._second = int(now)
            self._lines.clear()
        self._lines[route.name, status] += 1
        return self._lines[route.name, status] <= _LINES_PER_SECOND
