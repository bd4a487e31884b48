"""Looking at one user or guest: what they did, and what they would be shown."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from multifr.errors import InvalidInput, NotFound
from multifr.service.console.items import Titles
from multifr.service.data import StoredUser
from multifr.service.lists.request import ListRequest
from multifr.service.lists.schemas import ListOptions, Recommendations
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.entities import profiles
from multifr.store.rows import Id
from multifr.store.users.guests import guest_id

_EVENTS_SHOWN = 30
_OPTIONS = [
    ListOptions.model_validate({"k": 10, "policy": policy, "record": False, "explain": True})
    for policy in ("fair", "top_k")
]

router = APIRouter(tags=["console"])


class Event(BaseModel):
    item_id: str = Field(examples=["50"])
    event_type: str = Field(description="Empty where none was given.", examples=["purchase"])
    positive: bool
    returned: bool
    value: float | None
    occurred_at: datetime | None


class UserLookup(StoredUser):
    user_id: str | None = Field(description="Null for a guest.", examples=["7"])  # type: ignore[assignment]
    session_id: str | None = Field(description="Of a guest.", examples=[None])
    events: list[Event] = Field(description=f"The newest {_EVENTS_SHOWN}.")
    fair: Recommendations | None = Field(description="Null while no version is active, as is `plain`.")
    plain: Recommendations | None
    titles: Titles


@router.get("/lookup/user", openapi_extra=needs("admin"))
async def look_up_user(
    runtime: RuntimeDep,
    user_id: Annotated[Id | None, Query(examples=["7"])] = None,
    session_id: Annotated[Id | None, Query(description="A guest's, in place of `user_id`.")] = None,
) -> UserLookup:
    """A user's recent events, and their fair list beside the plain one, with reasons. No exposure is logged."""
    if (user_id is None) == (session_id is None):
        raise InvalidInput("user_id: give either it or session_id.")
    stored_id = user_id or guest_id(session_id or "")
    try:
        user = await runtime.read(profiles.get_user, stored_id)
    except NotFound:
        if user_id:
            raise
        raise NotFound(f"There is no guest {session_id!r}. They may have logged in, or expired.") from None
    user["events"], item_ids = await runtime.read(profiles.events_of, stored_id, _EVENTS_SHOWN)
    named = {event["item_id"] for event in user["events"]}
    await runtime.live.read_imports_of([user_id])
    requests = [ListRequest(user_id, each, session_id=session_id) for each in _OPTIONS]
    lists = runtime.recommender.many(requests) if runtime.live.serving else []
    listed = [item for each in lists for item in each["items"]]
    # A reason that names an item ends with its id.
    sources = [_source(item["reasons"]["text"], item_ids) for item in listed]
    titles = await runtime.read(
        profiles.titles_of, {*named, *(item["item_id"] for item in listed), *filter(None, sources)}
    )
    for item, source in zip(listed, sources, strict=True):
        if source in titles:
            item["reasons"]["text"] = f"{item['reasons']['text'].removesuffix(source)}“{titles[source]}”"
    fair, plain = lists or (None, None)
    user |= {"user_id": user_id, "session_id": session_id}
    return UserLookup.model_validate(user | {"fair": fair, "plain": plain, "titles": titles})


def _source(reason: str, item_ids: set[str]) -> str:
    endings = (reason[place + 1 :] for place, letter in enumerate(reason) if letter == " ")
    return next((ending for ending in endings if ending in item_ids), "")
