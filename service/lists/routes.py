"""Routes for lists. They answer with bytes, because validating a reply costs more than drawing it."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, TypeVar

import orjson
from fastapi import APIRouter, Query, Request, Response

from multifr.ranking.ranker import Ranker
from multifr.service.lists.request import ListRequest
from multifr.service.lists.schemas import (
    Batch,
    BatchOrGuest,
    ListOptions,
    Page,
    PageRequest,
    RankRequest,
    Recommendations,
    Selection,
    SimilarItems,
)
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.store.database import in_chunks

_LISTS_PER_TURN = 32
_HEADERS = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]

Asked = TypeVar("Asked", bound=ListOptions)

router = APIRouter(tags=["lists"])


class _Uncached(Response):
    def __init__(self, body: bytes) -> None:
        self.status_code, self.body, self.background = 200, body, None
        self.raw_headers = [*_HEADERS, (b"content-length", b"%d" % len(body))]


def _completed(options: Asked, request: Request, runtime: Runtime) -> Asked:
    """With its placement's defaults. A list that nobody has asked to see is not recorded."""
    options, scope = runtime.recommender.with_defaults(options), request.scope
    purposes = [value for name, value in scope["headers"] if name == b"sec-purpose"]
    if scope["method"] == "HEAD" or (purposes and b"prefetch" in b",".join(purposes)):
        return options.model_copy(update={"record": False})
    return options


@router.get("/recommend/{user_id:text}", response_model=Recommendations, openapi_extra=needs("recommend"))
async def recommend(
    user_id: PathId, options: Annotated[ListOptions, Query()], request: Request, runtime: RuntimeDep
) -> Response:
    """A list for one user. An unknown user gets popular items."""
    # shortcut.py calls this with the same arguments.
    options = _completed(options, request, runtime)
    await runtime.live.read_imports_of([user_id])
    return _Uncached(orjson.dumps(await runtime.recommender.one(ListRequest(user_id, options))))


@router.post("/recommend", response_model=Batch | Recommendations, openapi_extra=needs("recommend"))
async def recommend_batch_or_guest(body: BatchOrGuest, request: Request, runtime: RuntimeDep) -> Response:
    """A list for each of `user_ids`, or one for a guest with the given `session_id` or `history`."""
    body = _completed(body, request, runtime)
    if body.user_ids is None:
        asked = ListRequest(None, body, history=body.history or (), session_id=body.session_id)
        return _Uncached(orjson.dumps(await runtime.recommender.one(asked)))
    body.check_size()
    await runtime.live.read_imports_of(body.user_ids)

    copies: dict[str, Ranker] = {}

    def drawn(user_ids: Sequence[str]) -> list[bytes]:
        requests = [ListRequest(user_id, body) for user_id in user_ids]
        return list(map(orjson.dumps, runtime.recommender.many(requests, copies)))

    if len(body.user_ids) <= _LISTS_PER_TURN:
        with runtime.admission.pacer.timing(1):
            results = drawn(body.user_ids)
    else:
        results = []
        async with runtime.admission.batches.turn():
            for user_ids in in_chunks(body.user_ids, _LISTS_PER_TURN):
                results += drawn(user_ids)
                # A long batch lets other requests in between.
                await asyncio.sleep(0)
    return _Uncached(b'{"results":[%b]}' % b",".join(results))


@router.post("/page", response_model=Page, openapi_extra=needs("recommend"))
async def page(body: PageRequest, request: Request, runtime: RuntimeDep) -> Response:
    """Several lists for one visitor, with no item twice. Each row is logged as a list of its own."""
    await runtime.live.read_imports_of([body.user_id])
    rows = [
        ListRequest(body.user_id, _completed(row, request, runtime), session_id=body.session_id) for row in body.rows
    ]
    with runtime.admission.pacer.timing(1):
        return _Uncached(orjson.dumps({"rows": runtime.recommender.page(rows)}))


@router.post("/rank", response_model=Recommendations, openapi_extra=needs("recommend"))
async def rank(body: RankRequest, request: Request, runtime: RuntimeDep) -> Response:
    """The best `k` of the caller's candidates, such as search results, under the same policy."""
    await runtime.live.read_imports_of([body.user_id])
    asked = ListRequest(
        body.user_id, _completed(body, request, runtime), candidates=body.item_ids, session_id=body.session_id
    )
    return _Uncached(orjson.dumps(await runtime.recommender.one(asked)))


@router.get("/similar/{item_id:text}", response_model=SimilarItems, openapi_extra=needs("recommend"))
async def similar(item_id: PathId, selection: Annotated[Selection, Query()], runtime: RuntimeDep) -> Response:
    """The items most like this one. They are not counted as exposure."""
    selection = runtime.recommender.with_defaults(selection)
    with runtime.admission.pacer.timing(1):
        return _Uncached(orjson.dumps(runtime.recommender.similar(item_id, selection)))
