"""Errors as RFC 9457 problem documents."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from multifr.errors import Conflict, InvalidInput, MultifrError, NotFound, Unavailable

MEDIA_TYPE = "application/problem+json"
CRASHED = "The service failed on this request. Its log has the cause, under the id in X-Request-Id."
# The cause may name the database's address, which is not for the public.
_NOT_READY = "The service cannot do this now. A request with a secret key gets the cause."
_STATUSES: dict[type[Exception], int] = {InvalidInput: 422, NotFound: 404, Conflict: 409, Unavailable: 503}
_FAULTS_NAMED = 5
_RETRY_AFTER_SECONDS = 2
# Pydantic puts the name of a union's member, and a mark for a dictionary's key, into a field's path.
_NOT_A_FIELD = re.compile(r"(function-\w+|list)\[.*\]|\[key\]")


class ProblemDetails(BaseModel):
    type: str = Field(examples=["about:blank"])
    title: str = Field(examples=["Unprocessable Entity"])
    status: int = Field(examples=[422])
    detail: str = Field(
        description="The cause and the remedy.", examples=["k: Input should be less than or equal to 500"]
    )


_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request was refused, and changed nothing.", "content": _CONTENT},
    503: {"description": "No model is active, the store is down, or the service is overloaded.", "content": _CONTENT},
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    # A detail may quote the caller's text, in which a lone surrogate would stop the encoder.
    detail = detail.encode(errors="replace").decode()
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    retry = {"Retry-After": str(_RETRY_AFTER_SECONDS)} if status == 503 else {}
    return Response(orjson.dumps(body), status, {**retry, **(headers or {})}, MEDIA_TYPE)


def problem_for(error: MultifrError) -> Response:
    return problem(next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500), str(error))


def _describe(fault: Mapping[str, Any]) -> str:
    if fault["type"] == "json_invalid":
        return f"body: not valid JSON ({fault['ctx']['error']}, at character {fault['loc'][-1]})"
    place: Sequence[str | int] = fault["loc"][1:] or fault["loc"]
    place = [step for step in place if not _NOT_A_FIELD.fullmatch(str(step))]
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in place).removeprefix(".")
    if fault["type"] == "extra_forbidden":
        return f"{field}: unknown field; remove it, or see /docs for the right name"
    return f"{field}: {fault['msg'].removeprefix('Value error, ')}"


def answer_errors_with_problems(app: FastAPI) -> None:
    @app.exception_handler(MultifrError)
    async def ours(request: Request, error: MultifrError) -> Response:
        if isinstance(error, Unavailable) and request.scope["caller"].browser:
            return problem(503, _NOT_READY)
        return problem_for(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_request: Request, error: RequestValidationError) -> Response:
        faults = error.errors()
        more = f"; and {len(faults) - _FAULTS_NAMED} more" if len(faults) > _FAULTS_NAMED else ""
        return problem(422, "; ".join(_describe(fault) for fault in faults[:_FAULTS_NAMED]) + more)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"]
        unrouted = f"There is no route {request.method} {path[:200]}."
        if error.status_code == 405:
            allowed = ", ".join(app.state.routes.methods(path))
            return problem(405, f"{unrouted} That path takes {allowed}.", {"Allow": allowed})
        detail = f"{unrouted} See /docs." if error.status_code == 404 else error.detail
        return problem(error.status_code, detail, error.headers)

    @app.exception_handler(Exception)
    async def crashed(_request: Request, _error: Exception) -> Response:
        return problem(500, CRASHED)
