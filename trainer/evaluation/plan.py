"""What to compare."""

from dataclasses import dataclass, field

from multifr.errors import InvalidInput
from multifr.measurement.metrics import CUTOFF
from multifr.recipe import Recipe
from multifr.trainer.evaluation.split import SplitRule
from multifr.trainer.pipeline.holdout import JUDGED_MOMENTS

SERVED = "served"
# A method that reads whole rows of scores, as the re-rankers do, can be judged only on a sample of large data.
MOST_SCORES = 40_000_000
FEWEST_SAMPLED = 100
_ON_CANDIDATES = {"plain", "default", "prices"}


@dataclass(frozen=True)
class EvaluationPlan:
    """`recipe` gives the training settings and the first seed.

    `protected` names items as ATTRIBUTE:GROUP. `loss` is the share of accuracy at which sweeps are compared.
    """

    methods: tuple[str, ...]
    backbones: tuple[str, ...] = (SERVED,)
    ks: tuple[int, ...] = (CUTOFF,)
    seeds: int = 3
    split: SplitRule = "random"
    sweep: bool = True
    passes: int = 2
    loss: float = 0.05
    protected: str | None = None
    recipe: Recipe = field(default_factory=Recipe)
    discovery: bool = False

    def most_moments(self, n_items: int) -> int:
        most = MOST_SCORES // max(n_items, 1)
        if self.backbones == (SERVED,) and _ON_CANDIDATES.issuperset(self.methods):
            return max(most, JUDGED_MOMENTS)
        if most < FEWEST_SAMPLED:
            raise InvalidInput(
                f"These methods take at most {MOST_SCORES // FEWEST_SAMPLED:,} items, not {n_items:,}. Import a part "
                "of the data, or give --method default,prices."
            )
        return most
