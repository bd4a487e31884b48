"""The scope that each route needs. A route that is not listed here is the admin's alone."""

import re
from dataclasses import dataclass

from multifr.store.keys import KeyScope

# `recommend` and `write` are a storefront's scopes: no route of theirs may answer with anyone's groups.
_BY_SCOPE: dict[KeyScope | None, list[str]] = {
    "recommend": ["GET /recommend/{user_id}", "POST /recommend", "POST /rank", "GET /similar/{item_id}"],
    "write": ["POST /interactions", "POST /users", "POST /items", "DELETE /users/{user_id}", "DELETE /items/{item_id}"],
    "audit": [
        *("GET /audit/fairness", "GET /audit/series", "GET /audit/arms", "GET /audit/groups/{attribute}/{group}"),
        *("GET /policy", "GET /policy/history", "POST /policy/preview"),
        *("GET /models", "GET /models/{version}", "GET /train", "GET /train/{job_id}"),
        *("GET /items/{item_id}", "GET /metrics"),
    ],
    "admin": [
        *("GET /users/{user_id}", "PUT /policy", "POST /train", "DELETE /train/{job_id}"),
        *("POST /models/{version}/activate", "GET /keys", "POST /keys", "DELETE /keys/{key_id}"),
    ],
    # These hold no data, and need no key.
    None: [
        *("GET /healthz", "GET /readyz", "GET /", "GET /dashboard", "GET /dashboard/static/{name}"),
        *("GET /docs", "GET /docs/static/{name}", "GET /openapi.json"),
    ],
}


@dataclass(frozen=True, slots=True)
class Route:
    """`name` stands for the request in logs and metrics, since it holds no id."""

    name: str
    scope: KeyScope | None


UNLISTED = Route("other", "admin")
ROUTES = [Route(name, scope) for scope, names in _BY_SCOPE.items() for name in names]


def _pattern(name: str) -> str:
    # Only a last parameter may hold slashes.
    pattern = re.sub(r"{\w+}$", ".+", name.replace(".", r"\.").replace("GET", "(?:GET|HEAD)"))
    return re.sub(r"{\w+}", "[^/]+", pattern)


_ANY_ROUTE = re.compile("|".join(f"({_pattern(route.name)})" for route in ROUTES), re.DOTALL)


def find_route(method: str, path: str) -> Route:
    found = _ANY_ROUTE.fullmatch(f"{method} {path}")
    return ROUTES[found.lastindex - 1] if found and found.lastindex else UNLISTED
