"""Finding the user, guest or item to look at."""

from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.database import Connection
from multifr.store.entities.search import find_items, find_visitors, newest_visitors
from multifr.store.rows import GUEST_PREFIX, NO_NUL

_ITEMS_SHOWN, _VISITORS_SUGGESTED = 20, 5
_LONGEST_TEXT = 1000

router = APIRouter(tags=["console"])


class Visitor(BaseModel):
    user_id: str | None = Field(description="Null for a guest.", examples=["7"])
    session_id: str | None = Field(description="Of a guest.", examples=[None])

    @classmethod
    def of(cls, stored_id: str) -> Self:
        if stored_id.startswith(GUEST_PREFIX):
            return cls(user_id=None, session_id=stored_id.removeprefix(GUEST_PREFIX))
        return cls(user_id=stored_id, session_id=None)


class FoundItem(BaseModel):
    item_id: str = Field(examples=["50"])
    title: str | None = Field(examples=["Teapot"])
    available: bool


class Matches(BaseModel):
    visitors: list[Visitor] = Field(description="A session that has joined a user gives that user.")
    items: list[FoundItem] = Field(description=f"Up to {_ITEMS_SHOWN}, the closest first.")
    more_items: bool = Field(description="Whether others match too.")


@router.get("/lookup", openapi_extra=needs("admin"))
async def look_up(
    runtime: RuntimeDep, search: Annotated[str, Query(max_length=_LONGEST_TEXT, pattern=NO_NUL)] = ""
) -> Matches:
    """Finds users and guests by id, and items by id or title. An empty search gives the newest users."""
    return await runtime.read(_matches, search)


def _matches(connection: Connection, search: str) -> Matches:
    if search.strip():
        visitors, items = find_visitors(connection, search), find_items(connection, search, _ITEMS_SHOWN + 1)
    else:
        visitors, items = newest_visitors(connection, _VISITORS_SUGGESTED), []
    return Matches(
        visitors=[Visitor.of(stored_id) for stored_id in visitors],
        items=[FoundItem(**item) for item in items[:_ITEMS_SHOWN]],
        more_items=len(items) > _ITEMS_SHOWN,
    )
