"""Impressions that name their list. They go to the list log and to prices, and touch no records."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Literal, NotRequired

import orjson
from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, with_config
from typing_extensions import TypedDict

from multifr.fairness.policy import Measure
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.store.rows import MAX_BATCH, REQUEST_ID, Id, Moment, UserId

router = APIRouter(tags=["audit"])


@with_config(ConfigDict(extra="forbid"))
class _Tile(TypedDict):
    """The usual fields of such an `Interaction`, which take a fifth of the time to check."""

    event_type: Literal["impression"]
    request_id: Annotated[str, StringConstraints(pattern=REQUEST_ID.pattern)]
    item_id: Id
    user_id: NotRequired[UserId | None]
    session_id: NotRequired[Id | None]
    timestamp: NotRequired[Moment | None]
    event_id: NotRequired[Id | None]


@with_config(ConfigDict(extra="forbid"))
class _Tiles(TypedDict):
    interactions: Annotated[list[_Tile], Field(max_length=MAX_BATCH, fail_fast=True)]


_read_tiles = TypeAdapter(_Tiles).validator.validate_python


def report_if_only_tiles(runtime: Runtime, body: bytes) -> int | None:
    """How many the body of a `POST /interactions` held. None, and nothing is done, where it has anything to store."""
    if b'"impression"' not in body:
        return None
    try:
        tiles = _read_tiles(orjson.loads(body))["interactions"]
    except ValueError:
        return None
    visitors = {(tile.get("user_id"), tile["session_id"]) for tile in tiles if "session_id" in tile}
    if any(is_login(runtime, *ids) for ids in visitors):
        return None
    report_tiles(runtime, [(tile["request_id"], tile["item_id"]) for tile in tiles])
    return len(tiles)


def is_login(runtime: Runtime, user_id: str | None, session_id: str | None) -> bool:
    """Any event with both ids gives the session to the user, and must be stored for that."""
    return bool(user_id and session_id and runtime.live.sessions.owner(session_id)[0] != user_id)


def report_tiles(runtime: Runtime, tiles: Iterable[tuple[str, str]]) -> None:
    """Pairs of a request id and an item id. Whose list it was is known from the list."""
    live = runtime.live
    # A process that serves no version yet knows no item's key.
    if live.serving is None:
        return
    by_list, key_of = defaultdict(list), live.items.key
    for request_id, item_id in tiles:
        if (key := key_of(item_id)) is not None:
            by_list[request_id].append(key)
    for request_id, items in by_list.items():
        runtime.list_log.append_impressions(request_id, items)
        live.impressions.report(request_id, items)


class PlacementAttention(BaseModel):
    placement: str | None = Field(description="Null for lists without one.", examples=["home"])
    measure: Measure = Field(description="What counts as exposure now: tiles `seen`, or lists `served`.")
    set_by_policy: bool = Field(description="Whether the policy says so, and not the reports.")
    reports_stopped: bool
    reported_lists: int = Field(description="The recent ones that the curve rests on.", examples=[2400])
    reported_share: float = Field(description="Of recent lists, those with at least one tile seen.", examples=[0.62])
    attention: list[float] = Field(
        description="From rank 1, the chance that a tile of a reported list is seen.", examples=[[1, 0.98, 0.41]]
    )


class AttentionCurves(BaseModel):
    placements: list[PlacementAttention]


@router.get("/attention", openapi_extra=needs("audit"))
async def attention(runtime: RuntimeDep) -> AttentionCurves:
    """What each placement's impressions say of attention. One that reports none is assumed to have 0.8^(rank − 1)."""
    impressions, policy = runtime.live.impressions, runtime.live.records.policy
    return AttentionCurves(
        placements=[
            PlacementAttention(
                placement=name or None,
                measure="seen" if impressions.in_force(name, policy) else "served",
                set_by_policy=policy.measure_of(name) is not None,
                reports_stopped=learnt.stopped,
                reported_lists=round(learnt.reports),
                reported_share=learnt.reported_share(),
                attention=learnt.curve()[: learnt.depth].round(4).tolist(),
            )
            for name, learnt in sorted(impressions.attention.items())
        ]
    )
