"""Serves a list, and takes its impressions, without FastAPI, whose routing and validation cost more than either."""

from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, unquote

from fastapi import Request, Response
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from multifr.errors import MultifrError
from multifr.service.impressions import report_if_only_tiles
from multifr.service.lists.routes import recommend
from multifr.service.lists.schemas import ListOptions
from multifr.service.paths import PathId
from multifr.service.problems import problem, problem_for
from multifr.service.runtime import Runtime

_PREFIX = "/recommend/"
_REPEATABLE = {
    name
    for name, schema in ListOptions.model_json_schema()["properties"].items()
    if any(choice.get("type") == "array" for choice in schema.get("anyOf", [schema]))
}
_user_id = TypeAdapter(PathId).validator.validate_python


@lru_cache(128)
def _options(query: bytes) -> ListOptions:
    """Requests with the same query share the result, so nothing may change it."""
    fields: dict[str, Any] = {}
    for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name in _REPEATABLE:
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    return ListOptions.model_validate(fields)


class Shortcut:
    """A request that fails validation goes on to FastAPI, which words the refusal. So does every browser's."""

    def __init__(self, app: ASGIApp, runtime: Runtime) -> None:
        self._app, self._runtime = app, runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["caller"].browser:
            return await self._app(scope, receive, send)
        if scope["method"] == "POST" and scope["path"] == "/interactions":
            return await self._interactions(scope, receive, send)
        if scope["method"] not in ("GET", "HEAD") or not scope["path"].startswith(_PREFIX):
            return await self._app(scope, receive, send)
        try:
            user_id, options = _user_id(unquote(scope["path"][len(_PREFIX) :])), _options(scope["query_string"])
        except ValidationError:
            return await self._app(scope, receive, send)
        try:
            reply = await recommend(user_id, options, Request(scope), self._runtime)
        except MultifrError as error:
            reply = problem_for(error)
        await reply(scope, receive, send)

    async def _interactions(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            first = await receive()
        except HTTPException as error:
            return await problem(error.status_code, error.detail)(scope, receive, send)
        unread = [first]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        # A body that comes in parts is a large one, to which FastAPI adds little.
        accepted = None if first.get("more_body") else report_if_only_tiles(self._runtime, first.get("body", b""))
        if accepted is None:
            return await self._app(scope, replay, send)
        await Response(b'{"accepted":%d}' % accepted, media_type="application/json")(scope, receive, send)
