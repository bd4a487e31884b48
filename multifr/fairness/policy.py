"""What an operator can ask of serving, without retraining."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import cached_property
from math import inf
from typing import Annotated, Any, Literal, Self

from numpy import format_float_positional
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, StringConstraints, model_validator

from multifr.data.groups import fold

MAX_TARGETS = 200
MAX_BLOCKED = 1000
MAX_WEIGHTS = 10_000
MAX_ARMS = 10
MAX_PLACEMENTS = 200
MAX_PROMOTIONS = 50
MAX_PROMOTED_IDS = 500

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
Placement = Annotated[str, StringConstraints(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f]*$")]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Ratio = Annotated[float, Field(ge=0, le=1000, strict=True)]
Budget = Annotated[float, Field(ge=0, le=0.5, strict=True)]
Temperature = Annotated[float, Field(ge=0, le=10, strict=True)]
Measure = Literal["served", "seen"]
Weight = Annotated[float, Field(ge=0, le=1e15, strict=True)]
_ItemId = Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
_Moment = Annotated[datetime, AfterValidator(lambda moment: moment.replace(tzinfo=moment.tzinfo or UTC))]
# A folded attribute, a folded group or None for all the others, and a placement or None for all.
Scope = tuple[str, str | None, str | None]


def exact_percent(share: float) -> str:
    return f"{format_float_positional(100 * share, precision=6, fractional=False, trim='-')}%"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def _optional(description: str | None = None, **constraints: Any) -> Any:
    """A field that replies leave out when it is not set, so that a policy reads back as it was written."""
    return Field(default=None, description=description, exclude_if=lambda value: value is None, **constraints)


class Target(_Strict):
    """A floor, a ceiling or both on a group's share of all exposure."""

    attribute: Label = Field(description="An item attribute, or `popularity`.")
    group: Label | None = _optional(description="Left out, the rule holds for every group of the attribute.")
    placement: Placement | None = _optional(description="Left out, the rule is about all lists together.")
    min_share: Share | None = _optional(description="The least share of exposure, from 0 to 1.")
    max_share: Share | None = _optional(description="The greatest share of exposure, from 0 to 1.")
    justification: Literal["right", "fitness", "reward", "compensation"] = Field(
        "right",
        exclude_if=lambda value: value == "right",
        description="`right` takes the given shares. The others take ratios of a reference share: of predicted "
        "relevance (`fitness`), of `weights` (`reward`) or of the catalogue (`compensation`).",
    )
    min_ratio: Ratio | None = _optional(description="The floor, as a multiple of the reference share.")
    max_ratio: Ratio | None = _optional(description="The ceiling, as a multiple of the reference share.")
    weights: dict[Label, Weight] | None = _optional(
        max_length=MAX_WEIGHTS, description="For `reward`: each group's weight. Other groups get no bound."
    )

    @property
    def limits(self) -> tuple[float | None, float | None]:
        """The floor and the ceiling: shares for a right, and otherwise ratios."""
        return (self.min_share, self.max_share) if self.justification == "right" else (self.min_ratio, self.max_ratio)

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        unit, other = ("share", "ratio") if self.justification == "right" else ("ratio", "share")
        low, high = self.limits
        if getattr(self, f"min_{other}") is not None or getattr(self, f"max_{other}") is not None:
            raise ValueError(
                f"justification '{self.justification}' takes min_{unit} and max_{unit}, not min_{other} or max_{other}"
            )
        if low is None and high is None:
            raise ValueError(f"give a floor (`min_{unit}`), a ceiling (`max_{unit}`) or both")
        if low is not None and high is not None and low > high:
            raise ValueError(
                f"the floor (`min_{unit}`) of {exact_percent(low)} is above the ceiling (`max_{unit}`) of "
                f"{exact_percent(high)}"
            )
        return self

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.justification != "reward":
            if self.weights is not None:
                raise ValueError("weights belong to justification 'reward'")
        elif not self.weights or sum(self.weights.values()) <= 0:
            raise ValueError("justification 'reward' needs weights, at least one of them above 0")
        elif self.group is not None and fold(self.group) not in map(fold, self.weights):
            raise ValueError(f"weights has no entry for group '{self.group}'")
        return self


class Blocked(_Strict):
    """A group whose items are never listed."""

    attribute: Label
    group: Label


class Promotion(_Strict):
    """Pins or boosts some items, in the lists that could hold them anyway."""

    model_config = ConfigDict(serialize_by_alias=True)

    name: Label = Field(description="Names it in `explain`, the audit and the disclosure.")
    item_ids: list[_ItemId] | None = _optional("Or give a group.", min_length=1, max_length=MAX_PROMOTED_IDS)
    attribute: Label | None = _optional("An item attribute, or `popularity`.")
    group: Label | None = _optional()
    pin: int | None = _optional(
        "A rank. `item_ids` follow each other from there, and a group gives the item that suits the user best.",
        ge=1,
        le=1000,
        strict=True,
    )
    boost: float | None = _optional("A factor on the chance. Below 1, it demotes.", ge=0.001, le=1000, strict=True)
    placement: Placement | None = _optional("Left out, it holds in all lists.")
    start: _Moment | None = _optional("In UTC unless it has an offset.", alias="from")
    end: _Moment | None = _optional("Exclusive.", alias="to")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.attribute is None) != (self.group is None) or (self.item_ids is None) == (self.group is None):
            raise ValueError("give either item_ids, or attribute and group")
        if (self.pin is None) == (self.boost is None):
            raise ValueError("give either pin or boost")
        if self.start and self.end and self.start >= self.end:
            raise ValueError("it must start (`from`) before it ends (`to`)")
        return self

    @cached_property
    def period(self) -> tuple[float, float]:
        """In Unix seconds."""
        return self.start.timestamp() if self.start else -inf, self.end.timestamp() if self.end else inf

    def in_force(self, placement: str, moment: float) -> bool:
        start, end = self.period
        return start <= moment < end and self.placement in (None, placement)


class Arm(_Strict):
    """A part of the users with its own version or settings. A setting left out follows the main policy."""

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$", description="Names the arm in replies and in the audit.")
    share: float = Field(gt=0, le=1, strict=True, description="The share of users; the rest get the main policy.")
    model_version: Label | None = _optional(description="Left out, the active version.")
    targets: list[Target] | None = _optional(max_length=MAX_TARGETS)
    accuracy_budget: Budget | None = _optional()
    temperature: Temperature | None = _optional()
    burden_sharing: Label | Literal[False] | None = _optional(description="An attribute, or false for off.")
    provider: Label | Literal[False] | None = _optional(description="An attribute, or false for none.")
    allow_repeats: bool | None = _optional()
    blocked: list[Blocked] | None = _optional(max_length=MAX_BLOCKED)
    value: Label | Literal[False] | None = _optional(description="A number of the items, or false for none.")


class Policy(_Strict):
    """How lists are drawn. Fields left out take their defaults."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"targets": [{"attribute": "provider", "group": "indie", "min_share": 0.3}]},
                {"targets": [{"attribute": "provider", "justification": "compensation", "min_ratio": 0.25}]},
                {"arms": [{"name": "bolder", "share": 0.1, "accuracy_budget": 0.1}]},
            ]
        }
    )

    targets: list[Target] = Field(default=[], max_length=MAX_TARGETS, description="They outrank the accuracy budget.")
    accuracy_budget: Budget | None = Field(
        default=None,
        description="The share of NDCG@20, and of hits by attention, that fairness may cost. Left out, the version's.",
    )
    temperature: Temperature | None = _optional(
        "How random fair lists are. At 1, fit items come in proportion to their priced chances. Left out, at most 0.02."
    )
    provider: Label | Literal[False] | None = _optional(
        "The item attribute that names sellers, between whom the lift and trial slots are shared, or false for none. "
        "Left out, one called seller, provider, vendor, publisher or brand."
    )
    burden_sharing: Label | None = Field(
        default=None,
        description="A user attribute whose better-served groups bear more of the cost. Left out, none does.",
    )
    allow_repeats: bool | None = Field(
        default=None, description="Whether items from a user's history may be listed. Left out, training finds out."
    )
    blocked: list[Blocked] = Field(default=[], max_length=MAX_BLOCKED, description="Groups that are never listed.")
    value: Label | None = _optional(
        "One of the items' `numbers`, such as price or margin. Lists then rank by that times the chance."
    )
    promotions: list[Promotion] = Field(
        default=[],
        max_length=MAX_PROMOTIONS,
        exclude_if=lambda value: not value,
        description="They hold in every arm. Targets outrank them.",
    )
    catalogue_only: bool | None = _optional(
        "Whether to leave out ids that only events name, in every arm. Left out, they are once the items that you have "
        "given cover most events."
    )
    measure: Measure | None = _optional(
        "What counts as exposure: lists `served`, or tiles `seen`. A placement may have its own. Left out, tiles seen "
        "wherever impressions are reported."
    )
    arms: list[Arm] = Field(default=[], max_length=MAX_ARMS, description="An A/B split by user.")
    placements: dict[Placement, dict[str, JsonValue]] = Field(
        default={},
        max_length=MAX_PLACEMENTS,
        exclude_if=lambda value: not value,
        description="Each placement's default list options, in every arm. What a request gives wins.",
    )

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        if len({arm.name for arm in self.arms}) < len(self.arms):
            raise ValueError("two arms have the same name")
        if (total := sum(arm.share for arm in self.arms)) > 1 + 1e-9:
            raise ValueError(f"the arms' shares add up to {exact_percent(total)}, which is more than all users")
        return self

    @model_validator(mode="after")
    def _check_promotions(self) -> Self:
        if len({promotion.name for promotion in self.promotions}) < len(self.promotions):
            raise ValueError("two promotions have the same name")
        return self

    @property
    def item_ids(self) -> set[str]:
        """Those that its promotions name."""
        return {item_id for promotion in self.promotions for item_id in promotion.item_ids or ()}

    def targets_by_scope(self) -> dict[Scope, list[Target]]:
        found: defaultdict[Scope, list[Target]] = defaultdict(list)
        for target in self.targets:
            found[fold(target.attribute), target.group and fold(target.group), target.placement].append(target)
        return dict(found)

    def measure_of(self, placement: str) -> JsonValue:
        """A `Measure`, or None where the reports decide."""
        own = self.placements.get(placement)
        return (own and own.get("measure")) or self.measure

    def for_arm(self, name: str | None) -> "Policy":
        """The policy that this arm's users get. Any other name gives the main policy."""
        changes: dict[str, object] = {"arms": []}
        for arm in self.arms:
            if arm.name == name:
                changes |= {key: value for key, value in arm if key in Policy.model_fields and value is not None}
                changes |= {key: None for key in ("burden_sharing", "value") if getattr(arm, key) is False}
        return self.model_copy(update=changes)
