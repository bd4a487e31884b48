"""Routes for mailings: who wants an item, and who there is to write to."""

import asyncio
import time
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from multifr.data.arrays import Floats, Ints
from multifr.errors import Conflict
from multifr.fairness.split import MAIN
from multifr.scoring.audience import shortlist
from multifr.scoring.query import Query as ScoringQuery
from multifr.scoring.scored import INELIGIBLE
from multifr.service.live.follower import Live
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.entities import profiles
from multifr.store.entities.members import ITEMS
from multifr.store.rows import MAX_BATCH
from multifr.store.users import audience

_SCORED_USERS, _SCORED_FOR_EACH = 10_000, 4
_ALIKE = 50
# Lists wait for one turn at most.
_USERS_PER_TURN = 8

router = APIRouter(tags=["lists"])


class AudienceMember(BaseModel):
    user_id: str = Field(examples=["7"])
    rank: int = Field(examples=[1])
    score: float = Field(description="The chance that they choose the item next.", examples=[0.21])


class ItemAudience(BaseModel):
    item_id: str = Field(examples=["50"])
    model_version: str = Field(examples=["20260105-030012-4be1a7"])
    users: list[AudienceMember]


class UserPage(BaseModel):
    user_ids: list[str] = Field(examples=[["7", "8"]])
    total: int | None = Field(description="On the first page only.", examples=[943])
    next_cursor: str | None = Field(description="Null on the last page.")


@router.get("/audience/{item_id:text}", openapi_extra=needs("admin"))
async def get_audience(
    item_id: PathId, runtime: RuntimeDep, k: Annotated[int, Query(ge=1, le=MAX_BATCH)] = 100
) -> ItemAudience:
    """The users who are most likely to choose this item, among those whose lists could hold it. Nothing is logged."""
    live = runtime.live
    live.require_serving()
    item = (await runtime.read(profiles.find, ITEMS, item_id)).key
    async with runtime.admission.audiences.turn():
        users = await runtime.read(audience.audience_keys)
        await live.catch_up()
        arm = live.require_serving().arms[MAIN]
        if not len(arm.ranker.pool.holds(np.array([item]))):
            raise Conflict(
                f"item_id: no list can hold {item_id!r}. It is unavailable, blocked or not in the catalogue."
            )
        alike, scorer = np.append(item, arm.ranker.similar(item, _ALIKE)[0]), arm.ranker.scorer
        count = max(_SCORED_USERS, _SCORED_FOR_EACH * k)
        users = await run_in_threadpool(shortlist, scorer.model, scorer.histories.frozen(), alike, users, count)
        chances, at_once = np.empty(len(users), np.float32), _USERS_PER_TURN
        for start in range(0, len(users), at_once):
            chances[start : start + at_once] = _chances(live, users[start : start + at_once], item)
            await asyncio.sleep(0)
    # With some to spare, for those who were erased meanwhile.
    order = np.argsort(-chances, kind="stable")[: min(2 * k, np.count_nonzero(chances >= 0))]
    ids = await runtime.read(audience.audience_ids, users[order])
    found = [pair for pair in zip(users[order].tolist(), chances[order].tolist(), strict=True) if pair[0] in ids]
    members = [AudienceMember(user_id=ids[user], rank=n, score=chance) for n, (user, chance) in enumerate(found[:k], 1)]
    return ItemAudience(item_id=item_id, model_version=arm.version, users=members)


def _chances(live: Live, users: Ints, item: int) -> Floats:
    """As in their own lists. Somebody who has shown no interest in anything has none."""
    ranker, now, only = live.require_serving().arms[MAIN].ranker, time.time(), np.array([item], np.int32)
    queries = [
        ScoringQuery(ranker.scorer.histories.of(user), 1, ranker.repeats, candidates=only, seen=live.seen.of(user, now))
        for user in users.tolist()
    ]
    chances = [ranker.scorer.score(query, ranker.pool).chances.max(initial=INELIGIBLE) for query in queries]
    return np.where([len(query.history.liked) > 0 for query in queries], chances, INELIGIBLE)


@router.get("/users", tags=["data"], openapi_extra=needs("admin"))
async def list_users(
    runtime: RuntimeDep,
    cursor: Annotated[str, Query(pattern="^[0-9]{1,9}$", description="The `next_cursor` of the page before.")] = "0",
    limit: Annotated[int, Query(ge=1, le=MAX_BATCH)] = 1000,
) -> UserPage:
    """Every user's id, oldest first, without guests."""
    found = await runtime.read(audience.user_ids_from, int(cursor), limit + 1)
    following = str(found.popitem()[0]) if len(found) > limit else None
    total = None if int(cursor) else await runtime.read(audience.count_users)
    return UserPage(user_ids=list(found.values()), total=total, next_cursor=following)
