"""What a request with a browser key may say. Anybody can copy that key, so whatever is not listed here is refused."""

import hashlib
import time
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel

from multifr.data.event_types import IMPRESSION
from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.fairness.policy import MAX_PLACEMENTS
from multifr.service.browser.limiter import address_of
from multifr.service.browser.tokens import user_of
from multifr.service.lists.rules import UnknownName
from multifr.service.lists.schemas import ListOptions
from multifr.service.live.keyring import BrowserRights
from multifr.service.runtime import Runtime
from multifr.store.entities.profiles import existing_items
from multifr.store.rows import Interaction
from multifr.store.users.guests import guest_id, sender
from multifr.store.users.logins import current_holders

Asked = TypeVar("Asked", bound=ListOptions)

_LIST_OPTIONS = {
    *("user_id", "session_id", "item_ids", "placement", "k", "context", "repeats", "cursor", "record"),
    *("exclude", "filter", "without", "range", "max_per", "newer_than", "details", "personalise"),
}
_EVENT_FIELDS = {"user_id", "session_id", "item_id", "event_type", "request_id", "event_id", "timestamp", "positive"}
_EVENT_TYPES = ("view", "click", "cart", IMPRESSION)
_MOST_ITEMS = _MOST_EVENTS = 100
_CLOCK_ERROR_SECONDS = 300
_FROM_SERVER = "Send it from your server, with a secret key."
# multifr.js knows it by its first word.
_JOINED = "session_id: it belongs to a user. Send their token in X-User-Token, or start a new session."


class BrowserGuard:
    """For one request."""

    def __init__(self, rights: BrowserRights, request: Request, runtime: Runtime) -> None:
        self._rights, self._request, self._runtime = rights, request, runtime

    def check_visitor(self, user_id: str | None, session_id: str | None) -> None:
        """Of a list. A session that has joined a user gets that user's lists."""
        if user_id is not None:
            self._check_user(user_id, "user_id")
        elif session_id is not None:
            owner = self._runtime.live.sessions.owner(session_id)[0]
            if owner != guest_id(session_id) and owner != self._signed_user():
                raise HTTPException(403, _JOINED)

    def completed(self, options: Asked, place: str = "") -> Asked:
        """With the placement's defaults, which are the shop's own, and so may use what a browser cannot name."""
        for name in _given(options, _LIST_OPTIONS):
            raise HTTPException(403, f"{place}{name}: a browser key cannot use this. {_FROM_SERVER}")
        if options.k > _MOST_ITEMS:
            raise InvalidInput(f"{place}k: a browser key can ask for {_MOST_ITEMS} items at most.")
        self._check_names(options, place, "numbers", "range")
        self._check_names(options, place, "attributes", "filter", "without", "max_per")
        recommender = self._runtime.recommender
        completed = recommender.with_defaults(options).model_copy(update={"explain": False})
        try:
            self._runtime.live.require_serving().rule_book.check(options)
            if options.record:
                # The other half stays free for the shop's server.
                recommender.admit_placement(options.placement or "", MAX_PLACEMENTS // 2)
        except InvalidInput as error:
            raise InvalidInput(place + (error.fault if isinstance(error, UnknownName) else str(error))) from None
        return completed

    def check_events(self, rows: Sequence[Interaction]) -> None:
        if len(rows) > _MOST_EVENTS:
            raise InvalidInput(f"interactions: a browser key can send {_MOST_EVENTS} at once.")
        for number, row in enumerate(rows):
            for fault in _faults_of(row):
                raise HTTPException(403, f"interactions[{number}].{fault}. {_FROM_SERVER}")
        for user_id, number in {row.user_id: number for number, row in enumerate(rows) if row.user_id}.items():
            self._check_user(user_id, f"interactions[{number}].user_id")

    async def storable(self, rows: Sequence[Interaction]) -> list[Interaction]:
        """Without those that would create an item. Memory forgets idle sessions, so the store is asked."""
        self.charge(len(rows))
        sessions = {guest_id(row.session_id) for row in rows if row.session_id}
        holders, known = await self._runtime.read(
            lambda connection: (
                current_holders(connection, sessions),
                existing_items(connection, {row.item_id for row in rows}),
            )
        )
        if holders and holders != {self._signed_user()}:
            raise HTTPException(403, _JOINED)
        return [_with_own_event_id(row) for row in rows if row.item_id in known]

    def charge(self, count: int) -> None:
        """For so many lists or stored events, of which the request itself has paid for one."""
        if count > 1:
            self._runtime.admission.addresses.charge(address_of(self._request.scope), count - 1)

    def _check_names(self, options: ListOptions, place: str, kind: str, *fields: str) -> None:
        """The refusal is the same whether or not items have the name."""
        public = getattr(self._rights, kind)
        for field in fields if public is not None else ():
            for name in (rule.partition(":")[0] for rule in getattr(options, field)):
                if fold(name) not in public:
                    raise HTTPException(403, f"{place}{field}: {name!r} is not among this key's `{kind}`.")

    def _check_user(self, user_id: str, field: str) -> None:
        signed = self._signed_user()
        if signed is None:
            raise _unauthorised(f"{field}: a browser key acts for a user only with their token in X-User-Token.")
        if signed != user_id:
            raise HTTPException(403, f"{field}: the token in X-User-Token is another user's.")

    def _signed_user(self) -> str | None:
        if not (token := self._request.headers.get("x-user-token")):
            return None
        try:
            return user_of(token, self._rights.signing_secret, time.time())
        except ValueError as error:
            raise _unauthorised(f"X-User-Token: {error}.") from None


def guard_of(request: Request, runtime: Runtime) -> BrowserGuard | None:
    """None unless the key is a browser's."""
    rights = request.scope["caller"].browser
    return BrowserGuard(rights, request, runtime) if rights else None


def _unauthorised(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _given(model: BaseModel, but: Collection[str]) -> Iterator[str]:
    """Generated clients send defaults, which say nothing."""
    for name in sorted(model.model_fields_set.difference(but)):
        if getattr(model, name) != type(model).model_fields[name].get_default(call_default_factory=True):
            yield name


def _faults_of(row: Interaction) -> Iterator[str]:
    if row.event_type not in _EVENT_TYPES:
        yield f"event_type: a browser key can send only {', '.join(_EVENT_TYPES)}"
    yield from (f"{name}: a browser key cannot send this" for name in _given(row, _EVENT_FIELDS))
    if row.positive != (row.event_type != IMPRESSION):
        yield "positive: a browser key cannot send this"
    if row.timestamp and abs(row.timestamp.timestamp() - time.time()) > _CLOCK_ERROR_SECONDS:
        yield "timestamp: a browser key can send only what happened within five minutes"


def _with_own_event_id(row: Interaction) -> Interaction:
    """Or a stranger could take the id of a purchase to come, which would then pass for a retry."""
    if row.event_id is None:
        return row
    digest = hashlib.sha256(f"{sender(row)}\0{row.event_id}".encode()).hexdigest()
    return row.model_copy(update={"event_id": f"browser-{digest[:32]}"})
