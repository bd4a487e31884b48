"""Requests for lists, and the replies."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from multifr.audit.queries import Duration
from multifr.data.groups import fold
from multifr.data.rules import Range
from multifr.errors import InvalidInput
from multifr.fairness.policy import Measure, Placement
from multifr.measurement.metrics import CUTOFF
from multifr.store.rows import MAX_ATTRIBUTE_LENGTH, MAX_BATCH, MAX_ID_LENGTH, MAX_MAGNITUDE, MAX_NUMBERS, Id, Strict

MAX_K = 500
MAX_EXCLUSIONS = 1000
MAX_FILTERS = 100
MAX_GROUP_LIMITS = 4
MAX_CONTEXT = 100
MAX_ROWS = 20
MAX_SLOTS_PER_BATCH = 500_000
MAX_EXPLAINED_SLOTS = 20_000

_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_RANGE = re.compile(rf"([^:]+):({_NUMBER})?\.\.({_NUMBER})?")
_MAX_PER = re.compile(r"[^:]+:([0-9]+)")


def read_range(text: str) -> Range:
    match = _RANGE.fullmatch(text)
    if not match or not (match[2] or match[3]):
        raise ValueError("write it as price:10..19, price:10.. or price:..19")
    low, high = float(match[2] or -MAX_MAGNITUDE), float(match[3] or MAX_MAGNITUDE)
    if max(abs(low), abs(high)) > MAX_MAGNITUDE:
        raise ValueError(f"its ends must lie within ±{MAX_MAGNITUDE:g}")
    if low > high:
        raise ValueError(f"{match[2]} is above {match[3]}; put the lower end first")
    return fold(match[1]), low, high


def read_max_per(text: str) -> int:
    match = _MAX_PER.fullmatch(text)
    if not match or not 1 <= int(match[1]) <= MAX_K:
        raise ValueError(f"write it as author:2, with a number from 1 to {MAX_K}")
    return int(match[1])


def _readable_by(read: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        read(text)
        return text

    return AfterValidator(check)


_Rule = Annotated[str, StringConstraints(max_length=MAX_ATTRIBUTE_LENGTH + 1 + MAX_ID_LENGTH)]
Filter = Annotated[_Rule, StringConstraints(pattern=r"^[^:]+:[\s\S]+$")]
Ids = Annotated[list[Id], Field(max_length=MAX_BATCH)]


def _default(value: object, **field: Any) -> Any:
    """The schema does not state it: a generated client would send it, and so overrule the placement's."""
    return Field(default_factory=lambda: value, **field)


class RuleOptions(Strict):
    k: int = _default(CUTOFF, ge=1, le=MAX_K, description="The length, unless fewer items are eligible. By default 20.")
    exclude: list[Id] = Field(default_factory=list, max_length=MAX_EXCLUSIONS, description="Items to leave out.")
    filter: list[Filter] = Field(
        default_factory=list,
        max_length=MAX_FILTERS,
        description="ATTRIBUTE:GROUP. Filters on one attribute are alternatives; different attributes must all hold.",
    )
    without: list[Filter] = Field(
        default_factory=list, max_length=MAX_FILTERS, description="ATTRIBUTE:GROUP. Leaves the group out."
    )
    range: list[Annotated[_Rule, _readable_by(read_range)]] = Field(
        default_factory=list,
        max_length=MAX_NUMBERS,
        description="NUMBER:LOW..HIGH, such as price:10..19. Both ends count, and either may be left out.",
    )
    max_per: list[Annotated[_Rule, _readable_by(read_max_per)]] = Field(
        default_factory=list,
        max_length=MAX_GROUP_LIMITS,
        description="ATTRIBUTE:N, such as author:2. At most so many items of one group, over all the list's pages.",
    )
    newer_than: Duration | None = Field(
        default=None, description="Such as 30d or 12h. By `created_at`, or else by when the item was first seen."
    )


class Selection(RuleOptions):
    placement: Placement | None = Field(
        default=None,
        description="Where the list is shown. The policy may hold its default options, and targets for it.",
    )
    details: bool = Field(default=False, description="Adds each item's `title`, `numbers` and `metadata`.")


class PlacementDefaults(RuleOptions):
    policy: Literal["fair", "top_k"] = _default("fair", description="By default `fair`. `top_k` is the plain order.")
    repeats: Literal["auto", "never", "only"] = _default(
        "auto",
        description="Items that the user has bought or liked before. `auto`, the default, lists them where the "
        "policy's `allow_repeats` says so or, without that, where training found that users choose things again.",
    )
    explain: bool = _default(False, description="Adds each item's reasons.")


class PlacementSettings(PlacementDefaults):
    """What the policy may hold for a placement."""

    measure: Measure | None = None


class ListOptions(Selection, PlacementDefaults):
    context: list[Id] = Field(
        default=[],
        max_length=MAX_CONTEXT,
        description="The item of a product page, or those in a basket. The list goes with them, and leaves them out.",
    )
    personalise: bool = Field(
        default=True, description="False uses nothing that is known of the visitor. So does a user's own `personalise`."
    )
    record: bool = Field(default=True, description="False is a preview: not logged, and not counted as exposure.")
    seed: int | None = Field(default=None, ge=0, le=2**63 - 1, description="Fixes the noise.")
    cursor: str | None = Field(default=None, max_length=6000, description="The `next_cursor` of the page before.")


class BatchOrGuest(ListOptions):
    """Give `user_ids` for a batch, a preview unless `record` is true, or a guest's `session_id` or `history`."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_ids": ["7", "8"], "k": 5}, {"history": ["50"], "k": 5}]}
    )

    # Generated clients send a field's default, so one that depends on the other fields must be null.
    record: bool | None = Field(default=None, description="By default false for a batch, and true for a guest.")  # type: ignore[assignment]
    user_ids: Ids | None = None
    session_id: Id | None = Field(default=None, description="The one that the guest's events carry.")
    history: Ids | None = Field(
        default=None, description="The items that a guest has chosen. Unknown ones are ignored."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.user_ids, self.session_id, self.history].count(None) != 2:
            raise ValueError("give either user_ids or history or session_id")
        if self.user_ids is not None and self.cursor is not None:
            raise ValueError("a cursor belongs to one user; use GET /recommend/{user_id}")
        if self.record is None:
            self.record = self.user_ids is None
        return self

    def check_size(self) -> None:
        """Not a validator, since `k` may come from the placement."""
        most = MAX_EXPLAINED_SLOTS if self.explain or self.details else MAX_SLOTS_PER_BATCH
        if len(self.user_ids or ()) * self.k > most:
            raise InvalidInput(f"body: user_ids times k may be at most {most:,}; send smaller batches")


class _Visitor(Strict):
    user_id: Id | None = None
    session_id: Id | None = Field(default=None, description="For a guest. Beside a `user_id` it is ignored.")

    @model_validator(mode="after")
    def _is_someone(self) -> Self:
        if self.user_id is None and self.session_id is None:
            raise ValueError("give user_id or session_id")
        return self


class PageRequest(_Visitor):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"user_id": "7", "rows": [{"placement": "new", "newer_than": "30d"}, {"placement": "home"}]}]
        }
    )

    rows: list[ListOptions] = Field(
        min_length=1, max_length=MAX_ROWS, description="They are filled in order, so put the narrowest first."
    )


class RankRequest(ListOptions, _Visitor):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "7", "item_ids": ["50", "51", "52"]}]})

    item_ids: Ids = Field(description="Those that are unknown, unavailable or ruled out by `repeats` are left out.")
    scores: list[float] | None = Field(
        default=None,
        max_length=MAX_BATCH,
        description="Your search engine's, one for each id, on any scale where higher is better. The order then keeps "
        "their relevance, and no id is left out for being unknown or bought before.",
    )

    @model_validator(mode="after")
    def _one_score_each(self) -> Self:
        if self.scores is not None and len(self.scores) != len(self.item_ids):
            raise ValueError(f"scores has {len(self.scores)} numbers for {len(self.item_ids)} item_ids; give one each")
        return self


class Reasons(BaseModel):
    signal: str = Field(description="The signal that did most for the item.", examples=["neighbours"])
    text: str = Field(description="The same in plain words. It names items by id.", examples=["often follows 12"])
    because_of: list[str] = Field(
        description="The history items that count most for this one.", examples=[["12", "31"]]
    )
    plain_rank: int = Field(description="Its rank in the model's plain order.", examples=[4])
    moved_by_fairness: int = Field(description="How many places it rose; negative if it fell.", examples=[3])
    promotions: list[str] | None = Field(default=None, description="Those that acted on it.", examples=[["Spring"]])


class ListedItem(BaseModel):
    item_id: str = Field(examples=["50"])
    rank: int = Field(examples=[1])
    score: float = Field(
        description="The chance that the user chooses it next, without price or noise. A browser key does not get it.",
        examples=[0.08],
    )
    reasons: Reasons | None = Field(default=None, description="With `explain`.")
    title: str | None = Field(default=None, description="With `details`.", examples=["Teapot"])
    numbers: dict[str, float] | None = Field(
        default=None, description="With `details`. Null only if an outage hid them.", examples=[{"price": 12.5}]
    )
    metadata: dict[str, Any] | None = Field(default=None, description="Likewise.", examples=[{"url": "/teapot"}])


class Recommendations(BaseModel):
    request_id: str = Field(description="Send it back with the interactions that this list leads to.")
    user_id: str | None = Field(description="Null for a guest.", examples=["7"])
    model_version: str = Field(examples=["20260105-030012-4be1a7"])
    policy: Literal["fair", "top_k"]
    source: Literal["model", "fold_in", "popular"]
    arm: str | None = Field(description="The user's arm, during an A/B split.")
    placement: str | None = Field(examples=["home"])
    items: list[ListedItem]
    next_cursor: str | None = Field(description="Null on the last page.")


class Batch(BaseModel):
    results: list[Recommendations]


class Page(BaseModel):
    rows: list[Recommendations]


class SimilarItems(BaseModel):
    item_id: str = Field(examples=["50"])
    model_version: str = Field(examples=["20260105-030012-4be1a7"])
    items: list[ListedItem]
