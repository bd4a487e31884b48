"""What callers may write, and its limits."""

import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StringConstraints,
    field_validator,
    model_validator,
)

from multifr.data.event_types import IMPRESSION, RATING, RETURN, UNTYPED, meaning, stored_type
from multifr.data.groups import POOLED, POPULARITY, fold

MAX_ID_LENGTH = 256
MAX_TITLE_LENGTH = 1000
MAX_DESCRIPTION_LENGTH = 20_000
MAX_METADATA_BYTES = 4096
MAX_METADATA_DEPTH = 8
MAX_DIMENSIONS = 4096
MAX_NUMBERS = 32
MAX_MAGNITUDE = 1e15
MAX_ATTRIBUTE_LENGTH = 64
MAX_EVENT_TYPE_LENGTH = 64
MAX_REVENUE = 1e12
MAX_BATCH = 10_000
MAX_ATTRIBUTES = 32
MAX_GROUPS_PER_ITEM = 10_000
MAX_GROUPS_PER_ATTRIBUTE = 100_000

# PostgreSQL cannot store NUL in text.
NO_NUL = r"^[^\x00]*$"
# A guest is stored as the user whose id is this and the session's id.
GUEST_PREFIX = "\x1fguest:"
# As the service makes them.
REQUEST_ID = re.compile(r"^[0-9a-f]{32}$")


def _digits(value: object) -> object:
    return str(value) if type(value) is int else value


def _not_a_guest(user_id: str) -> str:
    if user_id.startswith(GUEST_PREFIX):
        raise ValueError(f"ids that begin with {GUEST_PREFIX!r} are kept for guests; send a `session_id` instead")
    return user_id


def _label_text(value: object) -> object:
    return str(value).lower() if isinstance(value, int) else value


def attribute_name(name: str) -> str:
    if not name.strip() or len(name) > MAX_ATTRIBUTE_LENGTH or set(name) & set(":/\0"):
        raise ValueError(f"an attribute's name has 1 to {MAX_ATTRIBUTE_LENGTH} characters, and no ':' or '/'")
    return name.strip()


def _not_a_compact_date(value: object) -> object:
    if isinstance(value, str | int) and re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", str(value)):
        raise ValueError(f"{value} may be a date or seconds since 1970; write a date as YYYY-MM-DD")
    return value


def _in_utc(moment: datetime) -> datetime:
    if not 1900 <= moment.year <= 2200:
        raise ValueError("the year must lie between 1900 and 2200")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _has_a_direction(vector: list[float]) -> list[float]:
    if not any(vector):
        raise ValueError("a vector of zeros says nothing; leave it out")
    return vector


def _is_deeper(value: object, most: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    return not most or any(
        _is_deeper(each, most - 1) for each in (value.values() if isinstance(value, dict) else value)
    )


def metadata_text(metadata: dict[str, Any]) -> str:
    """As it is stored."""
    if _is_deeper(metadata, MAX_METADATA_DEPTH):
        raise ValueError(f"it can be nested {MAX_METADATA_DEPTH} deep at most")
    try:
        text = json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=True)
        size = len(text.encode())
    except ValueError:
        raise ValueError("its numbers must be finite, and its text valid Unicode") from None
    if size > MAX_METADATA_BYTES:
        raise ValueError(f"it would have {size:,} bytes as JSON, and the limit is {MAX_METADATA_BYTES:,}")
    return text


def _storable(metadata: dict[str, Any]) -> dict[str, Any]:
    metadata_text(metadata)
    return metadata


_IdText = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=NO_NUL)]
_LabelText = Annotated[str, StringConstraints(max_length=MAX_ID_LENGTH, pattern=NO_NUL)]
Id = Annotated[_IdText, BeforeValidator(_digits, json_schema_input_type=_IdText | int)]
UserId = Annotated[Id, AfterValidator(_not_a_guest)]
Label = Annotated[_LabelText, BeforeValidator(_label_text, json_schema_input_type=_LabelText | int | bool)]
Attribute = Annotated[str, StringConstraints(max_length=MAX_ATTRIBUTE_LENGTH), AfterValidator(attribute_name)]
EventType = Annotated[
    str, StringConstraints(max_length=MAX_EVENT_TYPE_LENGTH, pattern=NO_NUL), AfterValidator(stored_type)
]
Moment = Annotated[datetime, BeforeValidator(_not_a_compact_date), AfterValidator(_in_utc)]
Number = Annotated[float, Field(strict=True, ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Vector = Annotated[
    list[Number], Field(min_length=1, max_length=MAX_DIMENSIONS, fail_fast=True), AfterValidator(_has_a_direction)
]
Labels = Annotated[list[Label], Field(max_length=MAX_GROUPS_PER_ITEM, fail_fast=True)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Interaction(Strict):
    user_id: UserId | None = None
    session_id: Id | None = Field(
        None, description="A guest's, in place of `user_id`. An event with both joins the guest's past to the user."
    )
    item_id: Id
    timestamp: Moment | None = Field(
        None, description="ISO 8601, in UTC unless it has an offset, or seconds or milliseconds since 1970."
    )
    event_type: EventType | None = Field(
        None,
        description="Any text. view, click, cart, purchase, like, rating, dislike, return and impression are known.",
    )
    value: float | None = Field(None, description="A rating or a quantity.")
    positive: StrictBool | None = Field(
        None, description="Whether the user liked the item. By default the type says so, or a rating's value."
    )
    returned: StrictBool = Field(False, description="Cancels `value` units, or one, of the user's purchases of it.")
    order_id: Id | None = Field(None, description="The order or basket that the event belongs to.")
    revenue: float | None = Field(
        None, ge=-MAX_REVENUE, le=MAX_REVENUE, description="What all its units brought in. A return's is taken off."
    )
    request_id: Id | None = Field(
        None, description="The list that led to it. An `impression` with one says that this tile was seen."
    )
    event_id: Id | None = Field(None, description="Interactions that share it are the same one.")

    @property
    def is_seen_tile(self) -> bool:
        """Such an impression belongs to its list, and not to the user's events."""
        return self.event_type == IMPRESSION and not self.returned and bool(REQUEST_ID.fullmatch(self.request_id or ""))

    @model_validator(mode="after")
    def _by_somebody(self) -> Self:
        if self.user_id is None and self.session_id is None and not self.is_seen_tile:
            if self.event_type == IMPRESSION:
                raise ValueError("give the list's `request_id` unchanged, or else a `user_id` or a `session_id`")
            raise ValueError("give a `user_id`, or a guest's `session_id`")
        return self

    @model_validator(mode="after")
    def _as_its_type_says(self) -> Self:
        """Leaves `positive` open only for a rating, whose threshold is in the store."""
        self.returned = self.returned or self.event_type == RETURN
        if self.returned or not meaning(self.event_type or UNTYPED).positive:
            self.positive = False
        elif self.positive is None and self.event_type != RATING:
            self.positive = True
        elif self.positive is None and self.value is None:
            raise ValueError("a rating needs its `value`")
        if self.revenue and self.returned:
            self.revenue = -abs(self.revenue)
        elif self.revenue and self.revenue < 0:
            raise ValueError("only a return's `revenue` may be negative")
        return self


class Profile(Strict):
    @field_validator("groups", "numbers", check_fields=False)
    @classmethod
    def _each_attribute_once(cls, groups: dict[str, Any] | None) -> dict[str, Any] | None:
        if groups and len({fold(name) for name in groups}) < len(groups):
            raise ValueError("two names differ only in letter case")
        return groups


class User(Profile):
    user_id: UserId
    groups: Annotated[dict[Attribute, Label | None], Field(max_length=MAX_ATTRIBUTES)] | None = Field(
        default_factory=dict, description="One label per attribute. Those left out stay; null removes one, or all."
    )
    personalise: StrictBool | None = Field(
        default=None, description="False gives them lists without profiling, and keeps them out of audiences."
    )

    @field_validator("groups")
    @classmethod
    def _not_reserved(cls, groups: dict[str, str | None] | None) -> dict[str, str | None] | None:
        if any(label and fold(label) == POOLED for label in (groups or {}).values()):
            raise ValueError(f"the label {POOLED} is kept for small groups; choose another")
        return groups


class Item(Profile):
    item_id: Id
    title: Annotated[str, StringConstraints(max_length=MAX_TITLE_LENGTH, pattern=NO_NUL)] | None = None
    description: Annotated[str, StringConstraints(max_length=MAX_DESCRIPTION_LENGTH, pattern=NO_NUL)] | None = None
    created_at: Moment | None = Field(None, description="When it came into the shop. Written as `timestamp` is.")
    vector: Vector | None = Field(None, description="The shop's own embedding. All items' have one length.")
    numbers: Annotated[dict[Attribute, Number | None], Field(max_length=MAX_NUMBERS)] | None = Field(
        default_factory=dict, description="Such as the price. Those left out stay; null removes one, or all."
    )
    metadata: Annotated[dict[str, Any], AfterValidator(_storable)] | None = Field(
        default_factory=dict,
        description="What a tile shows, such as `url` and `image`. Names left out stay; null removes one, or all.",
    )
    available: StrictBool | None = Field(
        None, description="An unavailable item is in no list. New items are available."
    )
    groups: Annotated[dict[Attribute, Label | Labels | None], Field(max_length=MAX_ATTRIBUTES)] | None = Field(
        default_factory=dict, description="Labels per attribute. Those left out stay; null removes one, or all."
    )

    @field_validator("groups")
    @classmethod
    def _not_reserved(cls, groups: dict[str, Any] | None) -> dict[str, Any] | None:
        if any(fold(name) == POPULARITY for name in groups or ()):
            raise ValueError(f"the attribute {POPULARITY} is computed from the interactions; choose another name")
        return groups
