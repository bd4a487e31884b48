"""What to compare."""

from dataclasses import dataclass, field

from multifr.measurement.metrics import CUTOFF
from multifr.recipe import Recipe
from multifr.trainer.evaluation.split import SplitRule


@dataclass(frozen=True)
class EvaluationPlan:
    """`recipe` gives the training settings, but for the backbone and the seed.

    `protected` names items as ATTRIBUTE:GROUP. `loss` is the share of accuracy at which sweeps are compared.
    """

    methods: tuple[str, ...]
    backbones: tuple[str, ...] = ("wrmf",)
    ks: tuple[int, ...] = (CUTOFF,)
    seeds: int = 3
    split: SplitRule = "random"
    sweep: bool = True
    passes: int = 2
    loss: float = 0.05
    protected: str | None = None
    recipe: Recipe = field(default_factory=Recipe)
