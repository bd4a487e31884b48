"""What to compare."""

from dataclasses import dataclass, field

from multifr.recipe import Recipe
from multifr.trainer.evaluation.split import SplitRule


@dataclass(frozen=True)
class Plan:
    """`recipe` gives the training settings, but for the backbone and the seed.

    `protected` names items as ATTRIBUTE:GROUP. `loss` is the share of accuracy at which sweeps are compared.
    """

    methods: tuple[str, ...]
    backbones: tuple[str, ...] = ("wrmf",)
    ks: tuple[int, ...] = (20,)
    seeds: int = 3
    split: SplitRule = "random"
    sweep: bool = True
    passes: int = 2
    loss: float = 0.05
    protected: str | None = None
    recipe: Recipe = field(default_factory=Recipe)
