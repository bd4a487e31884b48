"""Routes for lists. They answer with bytes, because validating a reply costs more than drawing it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, TypeVar

import numpy as np
import orjson
from fastapi import APIRouter, Query, Request, Response

from multifr.data.groups import fold
from multifr.errors import Unavailable
from multifr.fairness.split import MAIN
from multifr.ranking.ranker import Ranker
from multifr.service.browser.guard import guard_of
from multifr.service.lists.request import ListRequest, Reply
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
from multifr.service.lists.search import Hits
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.store.database import in_chunks
from multifr.store.items.catalogue import left_out_among

_LISTS_PER_TURN = 32
_HEADERS = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]
_FOR_VISITORS = needs("recommend", browsers=True)

Asked = TypeVar("Asked", bound=ListOptions)

router = APIRouter(tags=["lists"])


class _Uncached(Response):
    def __init__(self, body: bytes) -> None:
        self.status_code, self.body, self.background = 200, body, None
        self.raw_headers = [*_HEADERS, (b"content-length", b"%d" % len(body))]


def _completed(
    options: Asked, request: Request, runtime: Runtime, user_id: str | None, session_id: str | None, place: str = ""
) -> Asked:
    """With its placement's defaults. A list that nobody has asked to see is not recorded."""
    if guard := guard_of(request, runtime):
        guard.check_visitor(user_id, session_id)
        options = guard.completed(options, place)
    else:
        options = runtime.recommender.with_defaults(options)
    scope = request.scope
    purposes = [value for name, value in scope["headers"] if name == b"sec-purpose"]
    if scope["method"] == "HEAD" or (purposes and b"prefetch" in b",".join(purposes)):
        return options.model_copy(update={"record": False})
    return options


async def _finish(lists: Sequence[tuple[Reply, Selection]], request: Request, runtime: Runtime) -> None:
    """Adds the details. A browser gets only its key's numbers, and no scores, which would tell how well items sell."""
    browser, live = request.scope["caller"].browser, runtime.live
    if entries := [entry for reply, options in lists if options.details for entry in reply["items"]]:
        found = await live.details.of((entry["item_id"] for entry in entries), may_read=live.store_fault is None)
        for entry in entries:
            title, numbers, metadata = found.get(entry["item_id"], (None, None, "null"))
            if browser and numbers:
                numbers = {name: value for name, value in numbers.items() if fold(name) in browser.numbers}
            entry.update(title=title, numbers=numbers, metadata=orjson.Fragment(metadata))
    for reply, _ in lists if browser else ():
        for entry in reply["items"]:
            del entry["score"]


async def _answer(reply: Reply, options: Selection, request: Request, runtime: Runtime) -> Response:
    if options.details or request.scope["caller"].browser:
        await _finish([(reply, options)], request, runtime)
    return _Uncached(orjson.dumps(reply))


@router.get("/recommend/{user_id:text}", response_model=Recommendations, openapi_extra=_FOR_VISITORS)
async def recommend(
    user_id: PathId, options: Annotated[ListOptions, Query()], request: Request, runtime: RuntimeDep
) -> Response:
    """A list for one user. An unknown user gets popular items."""
    # shortcut.py calls this with the same arguments.
    options = _completed(options, request, runtime, user_id, None)
    await runtime.live.read_imports_of([user_id])
    return await _answer(await runtime.recommender.one(ListRequest(user_id, options)), options, request, runtime)


@router.post("/recommend", response_model=Batch | Recommendations, openapi_extra=_FOR_VISITORS)
async def recommend_batch_or_guest(body: BatchOrGuest, request: Request, runtime: RuntimeDep) -> Response:
    """A list for each of `user_ids`, or one for a guest with the given `session_id` or `history`."""
    body = _completed(body, request, runtime, None, body.session_id)
    if body.user_ids is None:
        asked = ListRequest(None, body, history=body.history or (), session_id=body.session_id)
        return await _answer(await runtime.recommender.one(asked), body, request, runtime)
    body.check_size()
    await runtime.live.read_imports_of(body.user_ids)

    copies: dict[str, Ranker] = {}

    def drawn(user_ids: Sequence[str]) -> list[Reply]:
        return runtime.recommender.many([ListRequest(user_id, body) for user_id in user_ids], copies)

    async def encoded(replies: list[Reply]) -> list[bytes]:
        await _finish([(reply, body) for reply in replies], request, runtime)
        return list(map(orjson.dumps, replies))

    if len(body.user_ids) <= _LISTS_PER_TURN:
        with runtime.admission.pacer.timing(1):
            replies = drawn(body.user_ids)
        results = await encoded(replies)
    else:
        results = []
        async with runtime.admission.batches.turn():
            for user_ids in in_chunks(body.user_ids, _LISTS_PER_TURN):
                results += await encoded(drawn(user_ids))
                # A long batch lets other requests in between.
                await asyncio.sleep(0)
    return _Uncached(b'{"results":[%b]}' % b",".join(results))


@router.post("/page", response_model=Page, openapi_extra=_FOR_VISITORS)
async def page(body: PageRequest, request: Request, runtime: RuntimeDep) -> Response:
    """Several lists for one visitor, with no item twice. Each row is logged as a list of its own."""
    await runtime.live.read_imports_of([body.user_id])
    if guard := guard_of(request, runtime):
        guard.charge(len(body.rows))
    rows = [
        _completed(row, request, runtime, body.user_id, body.session_id, f"rows[{number}].")
        for number, row in enumerate(body.rows)
    ]
    with runtime.admission.pacer.timing(1):
        replies = runtime.recommender.page([ListRequest(body.user_id, row, session_id=body.session_id) for row in rows])
    await _finish(list(zip(replies, rows, strict=True)), request, runtime)
    return _Uncached(orjson.dumps({"rows": replies}))


@router.post("/rank", response_model=Recommendations, openapi_extra=_FOR_VISITORS)
async def rank(body: RankRequest, request: Request, runtime: RuntimeDep) -> Response:
    """The best `k` of the caller's candidates, such as search results, under the same policy."""
    await runtime.live.read_imports_of([body.user_id])
    body = _completed(body, request, runtime, body.user_id, body.session_id)
    hits = None if body.scores is None else await _hits(body.item_ids, body.scores, runtime)
    asked = ListRequest(body.user_id, body, candidates=body.item_ids, session_id=body.session_id, hits=hits)
    return await _answer(await runtime.recommender.one(asked), body, request, runtime)


async def _hits(item_ids: list[str], scores: list[float], runtime: Runtime) -> Hits:
    """Only the store can tell a hit that is sold out from one that the catalogue lacks and an event has named."""
    live, uncatalogued = runtime.live, set[str]()
    pool = live.require_serving().arms[MAIN].ranker.pool
    keys = live.items.known(item_ids)
    if len(absent := np.setdiff1d(keys, pool.holds(keys))) and live.store_fault is None:
        with suppress(Unavailable):
            uncatalogued = await runtime.read(left_out_among, live.items.of(absent))
    best: dict[str, float] = {}
    for item_id, score in zip(item_ids, scores, strict=True):
        best[item_id] = max(score, best.get(item_id, score))
    return Hits(best, uncatalogued)


@router.get("/similar/{item_id:text}", response_model=SimilarItems, openapi_extra=needs("recommend"))
async def similar(
    item_id: PathId, selection: Annotated[Selection, Query()], request: Request, runtime: RuntimeDep
) -> Response:
    """The items most like this one. They are not counted as exposure."""
    selection = runtime.recommender.with_defaults(selection)
    with runtime.admission.pacer.timing(1):
        reply = runtime.recommender.similar(item_id, selection)
    return await _answer(reply, selection, request, runtime)
