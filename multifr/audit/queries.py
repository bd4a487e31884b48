"""What an audit can be asked."""

import re
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from multifr.audit.replies import GroupRow, Status
from multifr.store.clock import DAY, HOUR, floor_to
from multifr.store.log.served import Segment
from multifr.store.rows import MAX_ATTRIBUTES, MAX_ID_LENGTH, NO_NUL

PAGE = 100
_UNITS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_LONGEST = 3650 * DAY


def seconds(duration: str) -> float:
    return float(duration[:-1]) * _UNITS[duration[-1]]


def _duration(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,6})?[smhdw]", text) or not 1 <= seconds(text) <= _LONGEST:
        raise ValueError("give a number and a unit, from 1s to 3650d, such as 15m, 24h or 7d")
    return text


def _with_plus(value: object) -> object:
    """An offset's + that was not escaped in the URL arrives as a space."""
    return re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)", r"\1+", value) if isinstance(value, str) else value


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 2200:
        raise ValueError("the year must lie between 1970 and 2200")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _sort_key(text: str) -> str:
    keys = ["worst", *(name for name in GroupRow.model_fields if name not in ("status", "targets"))]
    if text.removeprefix("-") not in keys:
        raise ValueError(f"give one of {', '.join(keys)}, with a - before it for falling order")
    return text


Duration = Annotated[str, AfterValidator(_duration)]
Moment = Annotated[datetime, BeforeValidator(_with_plus), AfterValidator(_in_utc)]
Text = Annotated[str, StringConstraints(max_length=2 * MAX_ID_LENGTH, pattern=NO_NUL)]


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)
    # The fields of a segment whose values a route puts side by side.
    COMPARED: ClassVar = ("arm", "placement")

    window: Duration | None = Field(None, examples=["24h"])
    """How far back from now, or from `to`: a number and s, m, h, d or w. By default 24h."""
    start: Moment | None = Field(None, alias="from")
    """ISO 8601, in UTC unless it has an offset."""
    end: Moment | None = Field(None, alias="to")
    """Exclusive. By default now."""
    policy: Literal["fair", "top_k"] = "fair"
    model_version: Text | None = None
    """Only the lists of this version."""
    arm: Text | None = None
    """Only the lists of this arm. Empty for the users who are in none."""
    placement: Text | None = None
    """Only the lists of this placement. Empty for those that named none."""
    newcomer: bool | None = None
    """Only the lists of visitors who had never sent an event, or with false only the others'."""
    format: Literal["json", "csv"] = "json"

    @model_validator(mode="after")
    def _one_window(self) -> Self:
        if self.start and self.window:
            raise ValueError("give window or from, not both")
        if self.start and self.end and self.start >= self.end:
            raise ValueError("from must lie before to")
        return self

    @property
    def of_segments(self) -> dict[str, str | bool]:
        """The filters that were given, apart from time and policy."""
        return self.model_dump(include={"model_version", "newcomer", *self.COMPARED}, exclude_none=True)

    def admits(self, segment: Segment) -> bool:
        wanted = self.of_segments | {"policy": self.policy}
        return all(getattr(segment, name.removeprefix("model_")) == value for name, value in wanted.items())

    def bounds(self, now: float) -> tuple[float, float]:
        """Bounds that follow the clock move in steps, so that equal requests get equal replies."""
        length = seconds(self.window or "24h")
        stride = HOUR if length >= 6 * HOUR else 60 if length >= 600 else 1
        end = self.end.timestamp() if self.end else floor_to(now, stride) + stride
        if self.start:
            return self.start.timestamp(), max(end, self.start.timestamp())
        return end - length if self.end else floor_to(now - length, stride), end


class Paged(Filters):
    offset: int = Field(0, ge=0, le=10_000_000)
    """Rows to skip in each list of groups, targets or items."""
    limit: int | None = Field(None, ge=1, le=10_000)
    """Rows in each such list: by default 100, and in CSV all."""

    def page(self, total: int) -> tuple[slice, int | None]:
        """The rows to show, and the next page's offset."""
        end = self.offset + (self.limit or (total if self.format == "csv" else PAGE))
        return slice(self.offset, end), end if end < total else None

    def is_paged(self, total: int) -> bool:
        return total > (self.limit or PAGE)


class FairnessQuery(Paged):
    attribute: list[Text] = Field([], max_length=2 * MAX_ATTRIBUTES + 1)
    """Only these user and item attributes. Repeatable."""
    intersect: list[Text] = Field([], max_length=10, examples=[["age,gender"]])
    """Two user attributes to cross. Repeatable. By default up to three pairs of small attributes."""
    protected: Text | None = Field(None, examples=["provider:indie"])
    """The item group of `sample.measures`. By default the long tail: all but the most popular fifth."""


class GroupsQuery(Paged):
    search: Text = ""
    """Only groups whose label holds this text, in any case."""
    status: Status | None = None
    """Only groups whose worst target has this status."""
    sort: Annotated[str, AfterValidator(_sort_key)] = Field("worst", examples=["-exposure_share"])
    """`worst`, `group` or a figure, rising; with a leading `-`, falling."""


class ArmsQuery(Filters):
    experiment: int | None = Field(None, ge=1, lt=2**31)
    """An `experiment_id` from GET /audit/experiments. By default the latest that ran in the window."""

    def bounds(self, now: float) -> tuple[float, float]:
        """Without a window there is nothing to read yet: the experiment's own start takes its place."""
        start, end = super().bounds(now)
        return start if self.start or self.window else end, end


class SeriesQuery(Filters):
    step: Duration | None = Field(None, examples=["1h"])
    """The least time per point. It is raised where the points would be too many, or finer than what is kept."""
