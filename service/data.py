"""Routes for interactions, users and items."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from multifr.data.arrays import GUEST
from multifr.service.browser.guard import guard_of
from multifr.service.event_writer import MOST_SHARING_ROWS
from multifr.service.impressions import is_login, report_tiles
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.store.database import Database
from multifr.store.entities import profiles
from multifr.store.entities.listing import read_items
from multifr.store.events.interactions import add_interactions
from multifr.store.log import removal
from multifr.store.rows import MAX_BATCH, Interaction, Item, Strict, User
from multifr.store.schema import items
from multifr.store.users.erasure import erase_guest, erase_user
from multifr.store.users.guests import guest_id

router = APIRouter(tags=["data"])


class Interactions(Strict):
    interactions: Annotated[
        list[Interaction], Field(max_length=MAX_BATCH, examples=[[{"user_id": "7", "item_id": "50"}]])
    ]


class Users(Strict):
    users: Annotated[list[User], Field(max_length=MAX_BATCH, examples=[[{"user_id": "7", "groups": {"gender": "F"}}]])]


class Items(Strict):
    items: Annotated[
        list[Item],
        Field(max_length=MAX_BATCH, examples=[[{"item_id": "50", "title": "Teapot", "groups": {"provider": "indie"}}]]),
    ]


class Accepted(BaseModel):
    accepted: int = Field(description="The rows of the batch, including any that were stored already.", examples=[1])


class Deleted(BaseModel):
    deleted: str = Field(description="The id.", examples=["7"])


class StoredUser(BaseModel):
    user_id: str = Field(examples=["7"])
    groups: dict[str, str] = Field(examples=[{"gender": "F"}])
    interactions: int = Field(description="How many are stored.", examples=[12])
    personalise: bool = Field(description="False if they get lists without profiling.")


class StoredItem(BaseModel):
    item_id: str = Field(examples=["50"])
    title: str | None = Field(examples=["Teapot"])
    description: str | None = Field(examples=["Stoneware, for six cups."])
    created_at: datetime | None
    first_seen: datetime = Field(description="When it was first stored, or its earliest event if that is earlier.")
    vector: list[float] | None = Field(examples=[[0.1, -0.7]])
    numbers: dict[str, float] = Field(examples=[{"price": 12.5}])
    metadata: dict[str, Any] = Field(examples=[{"url": "/teapot", "image": "/teapot.jpg"}])
    available: bool = Field(examples=[True])
    groups: dict[str, str | list[str]] = Field(examples=[{"provider": "indie", "colour": ["blue", "white"]}])


class ItemPage(BaseModel):
    items: list[StoredItem]
    next_cursor: str | None = Field(description="Null on the last page.", examples=["100"])


@router.post("/interactions", openapi_extra=needs("write", browsers=True))
async def post_interactions(body: Interactions, request: Request, runtime: RuntimeDep) -> Accepted:
    """Stores all of a batch or none of it. An event that is sent twice counts once."""
    rows, tiles, logins = list(body.interactions), [], set()
    if guard := guard_of(request, runtime):
        guard.check_events(rows)
    for place, row in enumerate(rows):
        if row.request_id and row.is_seen_tile:
            tiles.append((row.request_id, row.item_id))
            if (ids := (row.user_id, row.session_id)) not in logins and is_login(runtime, *ids):
                logins.add(ids)
                rows[place] = row.model_copy(update={"request_id": None})
    stored = [row for row in rows if not row.is_seen_tile]
    if guard and stored:
        rows = stored = await guard.storable(stored)
    if len(stored) > MOST_SHARING_ROWS:
        await runtime.write_rows(add_interactions, rows)
    elif stored:
        await runtime.event_writer.add(rows)
    report_tiles(runtime, tiles)
    return Accepted(accepted=len(body.interactions))


@router.post("/users", openapi_extra=needs("write"))
async def post_users(body: Users, runtime: RuntimeDep) -> Accepted:
    """Creates or updates users. Attributes left out stay as they are, and null removes one."""
    await runtime.write_rows(profiles.upsert_users, body.users)
    return Accepted(accepted=len(body.users))


@router.post("/items", openapi_extra=needs("write"))
async def post_items(body: Items, runtime: RuntimeDep) -> Accepted:
    """Creates or updates items. Fields and attributes left out stay as they are, and null removes one."""
    await runtime.write_rows(profiles.upsert_items, body.items)
    return Accepted(accepted=len(body.items))


@router.get("/users/{user_id:text}", openapi_extra=needs("admin"))
async def get_user(user_id: PathId, runtime: RuntimeDep) -> StoredUser:
    """A user's groups, as stored."""
    return StoredUser(**await runtime.read(profiles.get_user, user_id))


@router.delete("/users/{user_id:text}", openapi_extra=needs("write"))
async def delete_user(user_id: PathId, runtime: RuntimeDep) -> Deleted:
    """Erases a user's interactions, attributes and lists, and ends all use of their vector in every version."""
    await _erase(runtime, erase_user, user_id)
    return Deleted(deleted=user_id)


@router.delete("/sessions/{session_id:text}", openapi_extra=needs("write"))
async def delete_session(session_id: PathId, runtime: RuntimeDep) -> Deleted:
    """Erases a guest as DELETE /users does a user. A session that has joined a user gets 409: erase the user."""
    await _erase(runtime, erase_guest, guest_id(session_id))
    return Deleted(deleted=session_id)


async def _erase(runtime: Runtime, erase: Callable[[Database, str], int], user_id: str) -> None:
    key = GUEST
    try:
        key = await runtime.write(erase, user_id)
    finally:
        # An id that was never stored may still have been served lists.
        await run_in_threadpool(removal.erase, runtime.store, key, user_id)
        runtime.has_erased.set()


@router.get("/items", openapi_extra=needs("audit"))
async def list_items(
    runtime: RuntimeDep,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str, Query(pattern="^[0-9]{1,9}$", description="The `next_cursor` of the page before.")] = "0",
) -> ItemPage:
    """The stored items, oldest first. One that is there throughout is on exactly one page."""
    found = await runtime.read(read_items, items.c.key >= int(cursor), limit + 1)
    following = str(found.popitem()[0]) if len(found) > limit else None
    return ItemPage(items=[StoredItem(**item) for item in found.values()], next_cursor=following)


@router.get("/items/{item_id:text}", openapi_extra=needs("audit"))
async def get_item(item_id: PathId, runtime: RuntimeDep) -> StoredItem:
    """An item, as stored."""
    return StoredItem(**await runtime.read(profiles.get_item, item_id))


@router.delete("/items/{item_id:text}", openapi_extra=needs("write"))
async def delete_item(item_id: PathId, runtime: RuntimeDep) -> Deleted:
    """Takes an item out of the catalogue. Only POST /items, or an import of items, brings it back."""
    await runtime.write(profiles.delete_item, item_id)
    return Deleted(deleted=item_id)
