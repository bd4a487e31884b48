"""What Multi-FR lowers. To add an extra objective, write its file and add its class to the table."""

from collections.abc import Callable

from multifr.models.objectives.accuracy import BprAccuracy, ServedAccuracy, WrmfAccuracy
from multifr.models.objectives.base import Objective
from multifr.models.objectives.beyond_parity import PARTS, BeyondParity
from multifr.models.objectives.consumer import ConsumerFairness, ServedConsumerFairness, judged_groups
from multifr.models.objectives.independence import PENALTIES, Independence
from multifr.models.objectives.pairwise import PairwiseFairness
from multifr.models.objectives.producer import producer_objectives
from multifr.models.problem import Problem
from multifr.recipe import ExtraObjective

EXTRA_OBJECTIVES: dict[str, Callable[[ExtraObjective, Problem], Objective]] = {
    **dict.fromkeys(PENALTIES, Independence),
    **dict.fromkeys(PARTS, BeyondParity),
    "pairwise": PairwiseFairness,
}


def build_objectives(problem: Problem) -> list[Objective]:
    """All that the recipe asks for, on the backbone's scores. Accuracy comes first."""
    return [
        WrmfAccuracy(problem) if problem.recipe.backbone == "wrmf" else BprAccuracy(),
        *(ConsumerFairness(attribute, problem) for attribute in problem.consumer_groups),
        *producer_objectives(problem),
        *(EXTRA_OBJECTIVES[wanted.kind](wanted, problem) for wanted in problem.recipe.extra_objectives),
    ]


def served_objectives(problem: Problem) -> list[Objective]:
    """Accuracy and the groups' fairness, on fair lists. The held-out moments may lack some groups of users."""
    groupings = problem.consumer_groups.items()
    consumers = [name for name, each in groupings if len(judged_groups(problem.codes(each))) > 1]
    fairness = [*(ServedConsumerFairness(name, problem) for name in consumers), *producer_objectives(problem)]
    return [ServedAccuracy(), *fairness]
