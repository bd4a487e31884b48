"""Routes that give a person all that is held on them."""

from datetime import datetime
from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from multifr.audit.queries import Filters
from multifr.audit.visitor import ShownList, ShownLists, shown_lists
from multifr.audit.worker import Question
from multifr.errors import NotFound
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.store.rows import GUEST_PREFIX
from multifr.store.users.guests import guest_id
from multifr.store.users.personal_data import personal_data

router = APIRouter(tags=["data"])


class FormerGroup(BaseModel):
    attribute: str
    group: str
    until: datetime | None = Field(description="Null where it is only kept so that an import can be undone.")


class SessionLogin(BaseModel):
    session_id: str
    at: datetime | None


class PersonalData(BaseModel):
    user_id: str | None = Field(default=None, examples=["7"])
    session_id: str | None = Field(default=None, examples=[None])
    personalise: bool = True
    groups: dict[str, str] = Field(default={}, examples=[{"gender": "F"}])
    former_groups: list[FormerGroup] = []
    logins: list[SessionLogin] = []
    interactions: list[dict[str, Any]] = Field(default=[], description="All of them, oldest first, as they are sent.")
    lists: list[ShownList] = Field(description="Those that the log still keeps, oldest first.")
    vector: list[float] | None = Field(default=None, description="Their tastes, as the active version learned them.")


@router.get("/users/{user_id:text}/export", openapi_extra=needs("admin"))
def export_user(user_id: PathId, runtime: RuntimeDep, response: Response) -> PersonalData:
    """All that is held on a user, with what they did as a guest before they logged in."""
    if user_id.startswith(GUEST_PREFIX):
        raise NotFound("That id is a guest's. Use GET /sessions/{session_id}/export.")
    return _export(runtime, response, user_id, user_id=user_id)


@router.get("/sessions/{session_id:text}/export", openapi_extra=needs("admin"))
def export_session(session_id: PathId, runtime: RuntimeDep, response: Response) -> PersonalData:
    """The same for a guest. A session that has joined a user gets 409: export the user."""
    return _export(runtime, response, guest_id(session_id), session_id=session_id)


def _export(runtime: Runtime, response: Response, stored_id: str, **name: str) -> PersonalData:
    key, stored = runtime.store.records.fetch(personal_data, stored_id)
    # Lists can be served to an id that has no key.
    visitors = [each for each in (key, runtime.store.pseudonyms.of(stored_id)) if each is not None]
    runtime.list_log.flush()
    question = Question(partial(shown_lists, visitors=visitors), Filters.model_validate({}), None, exact=True)
    lists = ShownLists.model_validate_json(runtime.auditor.ask(question)).lists
    if key is None and not lists:
        raise NotFound(f"Nothing is held on {next(iter(name.values()))!r}. Check the id.")
    if (serving := runtime.live.serving) and key is not None:
        scoring = serving.model.scoring
        stored["vector"] = next((row.tolist() for row in scoring.factors.users[scoring.users == key]), None)
    response.headers["Cache-Control"] = "no-store"
    return PersonalData.model_validate(name | stored | {"lists": lists})
