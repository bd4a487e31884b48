"""What to train: the body of `POST /train`. Every field has a default that suits data of any kind."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Attribute = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
Share = Annotated[float, Field(ge=0, le=1)]
Factors = Annotated[int, Field(ge=1, le=512, description="The length of each user's and item's vector.")]
LearningRate = Annotated[float, Field(gt=0, le=1e30, description="Adam's step size.")]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class WrmfSettings(Settings):
    """Weighted matrix factorisation, by alternating least squares."""

    factors: Factors = 128
    regularisation: float | None = Field(
        default=None,
        ge=1e-3,
        le=1e6,
        description="The weight of the vectors' squared length. Null: chosen on held-out data.",
    )
    confidence: float | None = Field(
        default=None,
        ge=1,
        le=1e4,
        description="A positive pair's weight against any other's 1. Null: chosen on held-out data.",
    )
    iterations: int = Field(default=8, ge=1, le=200, description="Passes over the users and the items in one fit.")


class SoftmaxSettings(Settings):
    """Vectors of unit length, fitted by a sampled softmax on their cosines."""

    factors: Factors = 128
    epochs: int | None = Field(
        default=None, ge=1, le=10_000, description="Passes over the data. Null: 20, or fewer for large data."
    )


class BprmfSettings(Settings):
    """Matrix factorisation with Bayesian personalised ranking."""

    factors: Factors = 64
    regularisation: float | None = Field(
        default=None,
        ge=0,
        le=100,
        description="The weight of the vectors' squared length. Null: chosen on held-out data.",
    )
    learning_rate: LearningRate = 0.02
    epochs: int = Field(
        default=40, ge=1, le=10_000, description="At most this many; training stops when it no longer gains."
    )
    batch_size: int | None = Field(
        default=None, ge=16, le=2**22, description="Pairs per step. Null: a 12th of the data."
    )


class NgcfSettings(BprmfSettings):
    """Neural graph collaborative filtering. A served vector has factors × (layers + 1) numbers."""

    layers: int = Field(default=2, ge=1, le=4, description="Rounds of message passing.")


class MultiFrSettings(Settings):
    """The multi-objective training that follows the backbone's fit."""

    enabled: bool = Field(default=True, description="False leaves prices alone.")
    rule: Literal["guarded", "thesis", "last"] = Field(
        default="guarded",
        description="`thesis`: five rounds with no accuracy floor, flat targets, and selection at any cost. "
        "`last`: the last checkpoint is taken, whatever its values.",
    )
    trains: Literal["groups", "group_vectors", "groups_and_burden", "vectors"] = Field(
        default="groups",
        description="What the groups' objectives move. A price for each item group, in fair lists; a shift of its "
        "vectors; that shift with a strength for each consumer group, which treats users differently by their "
        "attributes; or every own vector, as in the thesis.",
    )
    accuracy_floors: list[Share] = Field(
        default=[0.5, 0.3], min_length=1, max_length=20, description="One round for each: the least weight of accuracy."
    )
    weights: dict[Attribute, Share] | None = Field(
        default=None,
        min_length=1,
        max_length=100,
        description="Fixed weights in place of MGDA's, by objective: `accuracy`, `consumer:age`, `producer:genre`.",
    )
    producer_targets: dict[Attribute, Literal["catalogue", "flat", "merit"] | dict[Attribute, Share]] = Field(
        default={},
        max_length=20,
        description="By attribute, its groups' due exposure: as their share of the catalogue (the default), equal, "
        "as their share of the positives, or given by label, the other groups sharing the rest by size.",
    )
    steps: int = Field(default=40, ge=1, le=100_000, description="At most this many gradient steps in each round.")
    checkpoints: int = Field(default=8, ge=1, le=50, description="How often in each round the model is judged.")
    learning_rate: float = Field(
        default=0.3, gt=0, le=1e30, description="A step's length, in spreads of the users' scores."
    )


ExtraKind = Literal[
    "mean_matching",
    "bhattacharyya",
    "mutual_information",
    "value_unfairness",
    "absolute_unfairness",
    "underestimation",
    "overestimation",
    "pairwise",
]


class ExtraObjective(Settings):
    """An objective from the literature, which compares one protected group with the attribute's other groups."""

    kind: ExtraKind
    attribute: Attribute
    group: Attribute | None = Field(
        default=None, description="Null protects all but the group with the most positives."
    )


class Recipe(Settings):
    backbone: Literal["auto", "wrmf", "softmax", "bprmf", "ngcf"] = Field(
        default="auto",
        description="The model that is fitted for accuracy. `auto` takes `softmax` for sparse data, and `wrmf` for "
        "dense data or where its settings are given.",
    )
    goal_events: list[Annotated[str, StringConstraints(max_length=64)]] | None = Field(
        default=None,
        min_length=1,
        max_length=20,
        description="The event types to predict. Null: purchases where there are 500, or else every positive event.",
    )
    sequence: Literal["auto", "always", "never"] = Field(
        default="auto",
        description="The sequence model. `auto` tries it on a GPU, and briefly on a CPU where that is quick. "
        "`always` trains it in full and keeps it, which takes a CPU many minutes.",
    )
    consumer_groups: list[Attribute] | None = Field(
        default=None, max_length=20, description="User attributes to balance. Null: each one with 2 to 50 groups."
    )
    producer_groups: list[Attribute] | None = Field(
        default=None,
        max_length=20,
        description="Item attributes to balance. Null: popularity, and each with 2 to 50 groups.",
    )
    extra_objectives: list[ExtraObjective] = Field(
        default=[], max_length=20, description="More objectives for MGDA to weigh. They move the backbone's vectors."
    )
    accuracy_budget: float = Field(
        default=0.05, ge=0, le=0.9, description="The share of the plain lists' accuracy that fairness may cost in all."
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Fixes the held-out split, the start and the sampling.")
    activate: bool = Field(default=True, description="Whether the new version goes live.")
    wrmf: WrmfSettings = WrmfSettings()
    softmax: SoftmaxSettings = SoftmaxSettings()
    bprmf: BprmfSettings = BprmfSettings()
    ngcf: NgcfSettings = NgcfSettings()
    multi_fr: MultiFrSettings = MultiFrSettings()
