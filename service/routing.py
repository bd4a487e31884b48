"""Each route declares the scope that a key needs for it. The gate finds the route before FastAPI reads any body."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute

from multifr.store.serving.keys import KeyScope

MAX_BODY_BYTES = 16 << 20


def needs(
    scope: KeyScope | None, max_body_bytes: int | None = None, *, sellers: bool = False, browsers: bool = False
) -> dict[str, Any]:
    """A route's `openapi_extra`. None is for a route that holds no data, and needs no key.

    `recommend` and `write` are a storefront's scopes: no route of theirs may answer with anyone's groups.
    A route for `sellers` also admits keys that have a group, and must itself check which one.
    A route for `browsers` also admits their public keys, and must itself ask the `BrowserGuard`.
    """
    marks = {"x-max-body-bytes": max_body_bytes, "x-sellers": sellers, "x-browsers": browsers}
    return {"security": [{"key": [scope]}, {}] if scope else []} | {name: mark for name, mark in marks.items() if mark}


@dataclass(frozen=True, slots=True)
class Route:
    """`name` stands for the request in logs and metrics, since it holds no id."""

    name: str
    scope: KeyScope | None
    max_body_bytes: int = MAX_BODY_BYTES
    for_sellers: bool = False
    for_browsers: bool = False


UNKNOWN = Route("other", "admin")
PREFLIGHT = Route("OPTIONS", None)


class RouteTable:
    """Matches with the routes' own patterns and in their order, so that it finds the route that FastAPI will run."""

    def __init__(self, public: Sequence[BaseRoute], declared: Sequence[BaseRoute]) -> None:
        """`public` are the framework's own pages. Of the others, one that declares no scope is the admin's alone."""
        by_method: defaultdict[str, list[tuple[str, Route]]] = defaultdict(list)
        for routes, default in ((public, None), (declared, UNKNOWN.scope)):
            for route in iter_route_contexts(routes):
                extra = needs(default) | (getattr(route, "openapi_extra", None) or {})
                scope = extra["security"][0]["key"][0] if extra["security"] else None
                limit = extra.get("x-max-body-bytes", MAX_BODY_BYTES)
                pattern = re.sub(r"\(\?P<\w+>", "(?:", route.path_regex.pattern)
                for method in route.methods or ["GET"]:
                    name = f"{method} {route.path_format}"
                    found = Route(name, scope, limit, "x-sellers" in extra, "x-browsers" in extra)
                    by_method[method].append((f"({pattern})", found))
        by_method["HEAD"] += by_method["GET"]
        self._by_method = {
            method: (re.compile("|".join(pattern for pattern, _ in pairs)), [route for _, route in pairs])
            for method, pairs in by_method.items()
        }

    def find(self, method: str, path: str) -> Route:
        if method not in self._by_method:
            return UNKNOWN
        pattern, routes = self._by_method[method]
        found = pattern.match(path)
        return routes[found.lastindex - 1] if found and found.lastindex else UNKNOWN

    def methods(self, path: str) -> list[str]:
        """All that the path has routes for. The framework's own `Allow` names only those of the first route."""
        return sorted(method for method, (pattern, _) in self._by_method.items() if pattern.match(path))
