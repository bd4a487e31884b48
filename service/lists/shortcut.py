"""Answers a well-formed GET /recommend/{user_id} ahead of FastAPI, whose routing costs more than the list does."""

from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

import orjson
from pydantic import ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from multifr.errors import MultifrError
from multifr.service.lists.recommender import Order, Recommender
from multifr.service.lists.schemas import ListOptions
from multifr.service.problems import problem_for
from multifr.store.rows import MAX_ID_LENGTH

_PREFIX = "/recommend/"
_HEADERS = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]


@lru_cache(128)
def _options(query: bytes) -> ListOptions | None:
    fields: dict[str, Any] = {"exclude": [], "filter": []}
    for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name in ("exclude", "filter"):
            fields[name].append(value)
        else:
            fields[name] = value
    try:
        return ListOptions.model_validate(fields)
    except ValidationError:
        return None


class Shortcut:
    """Anything malformed goes on to the documented route, which explains the fault."""

    def __init__(self, app: ASGIApp, recommender: Recommender) -> None:
        self._app, self._recommender = app, recommender

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "GET" and scope["path"].startswith(_PREFIX):
            user_id, options = scope["path"][len(_PREFIX) :], _options(scope["query_string"])
            if options is not None and 0 < len(user_id) <= MAX_ID_LENGTH and "\0" not in user_id:
                try:
                    body = orjson.dumps(await self._recommender.one(Order(user_id, options)))
                except MultifrError as error:
                    return await problem_for(error)(scope, receive, send)
                headers = [*_HEADERS, (b"content-length", b"%d" % len(body))]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                return await send({"type": "http.response.body", "body": body})
        await self._app(scope, receive, send)
