"""Requests for lists, and the replies."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from multifr.store.rows import MAX_ATTRIBUTE_LENGTH, MAX_BATCH, MAX_ID_LENGTH, Id, Strict

MAX_K = 500
MAX_EXCLUSIONS = 1000
MAX_FILTERS = 100
MAX_SLOTS_PER_BATCH = 500_000
MAX_EXPLAINED_SLOTS = 20_000

Filter = Annotated[
    str, StringConstraints(pattern=r"^[^:]+:[\s\S]+$", max_length=MAX_ATTRIBUTE_LENGTH + 1 + MAX_ID_LENGTH)
]
Ids = Annotated[list[Id], Field(max_length=MAX_BATCH)]


class Selection(Strict):
    k: int = Field(20, ge=1, le=MAX_K, description="The length of the list, unless fewer items are eligible.")
    exclude: list[Id] = Field([], max_length=MAX_EXCLUSIONS, description="Items to leave out.")
    filter: list[Filter] = Field(
        [],
        max_length=MAX_FILTERS,
        description="ATTRIBUTE:GROUP. Filters on one attribute are alternatives; different attributes must all hold.",
    )


class ListOptions(Selection):
    policy: Literal["fair", "top_k"] = Field("fair", description="`top_k` is the model's plain order.")
    repeats: Literal["auto", "never", "only"] = Field(
        "auto",
        description="Items that the user has bought or liked before. `auto` lists them where the policy's "
        "`allow_repeats` says so or, without that, where training found that users choose things again.",
    )
    record: bool = Field(True, description="False is a preview: not logged, and not counted as exposure.")
    seed: int | None = Field(None, ge=0, le=2**63 - 1, description="Fixes the noise.")
    cursor: str | None = Field(None, max_length=6000, description="The `next_cursor` of the page before.")
    explain: bool = Field(False, description="Adds each item's reasons.")


class BatchOrGuest(ListOptions):
    """Give `user_ids` for a batch, which is a preview unless `record` is true, or `history` for a guest."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_ids": ["7", "8"], "k": 5}, {"history": ["50"], "k": 5}]}
    )

    # Generated clients send a field's default, so one that depends on the other fields must be null.
    record: bool | None = Field(None, description="By default false for a batch, and true for a guest.")  # type: ignore[assignment]
    user_ids: Ids | None = None
    history: Ids | None = Field(None, description="The items that a guest has chosen. Unknown ones are ignored.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.user_ids is None) == (self.history is None):
            raise ValueError("give either user_ids or history")
        if self.user_ids is not None:
            most = MAX_EXPLAINED_SLOTS if self.explain else MAX_SLOTS_PER_BATCH
            if len(self.user_ids) * self.k > most:
                raise ValueError(f"user_ids times k may be at most {most:,}; send smaller batches")
            if self.cursor is not None:
                raise ValueError("a cursor belongs to one user; use GET /recommend/{user_id}")
        if self.record is None:
            self.record = self.user_ids is None
        return self


class Candidates(ListOptions):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "7", "item_ids": ["50", "51", "52"]}]})

    user_id: Id
    item_ids: Ids = Field(description="Those that are unknown, unavailable or ruled out by `repeats` are left out.")


class Reasons(BaseModel):
    signal: str = Field(description="The signal that did most for the item.", examples=["neighbours"])
    text: str = Field(description="The same in plain words. It names items by id.", examples=["often follows 12"])
    because_of: list[str] = Field(
        description="The history items that count most for this one.", examples=[["12", "31"]]
    )
    plain_rank: int = Field(description="Its rank in the model's plain order.", examples=[4])
    moved_by_fairness: int = Field(description="How many places it rose; negative if it fell.", examples=[3])


class ListedItem(BaseModel):
    item_id: str = Field(examples=["50"])
    rank: int = Field(examples=[1])
    score: float = Field(
        description="The chance that the user chooses it next, without price or noise.", examples=[0.08]
    )
    reasons: Reasons | None = Field(None, description="With `explain`.")


class Recommendations(BaseModel):
    request_id: str = Field(description="Send it back with the interactions that this list leads to.")
    user_id: str | None = Field(description="Null for a guest.", examples=["7"])
    model_version: str = Field(examples=["20260105-030012-4be1a7"])
    policy: Literal["fair", "top_k"]
    source: Literal["model", "fold_in", "popular"]
    arm: str | None = Field(description="The user's arm, during an A/B split.")
    items: list[ListedItem]
    next_cursor: str | None = Field(description="Null on the last page.")


class Batch(BaseModel):
    results: list[Recommendations]


class SimilarItems(BaseModel):
    item_id: str = Field(examples=["50"])
    model_version: str = Field(examples=["20260105-030012-4be1a7"])
    items: list[ListedItem]
