"""What Multi-FR lowers. To add a kind, write its file and add its builder to the table."""

from collections.abc import Callable

from multifr.models.objectives.accuracy import accuracy_objectives
from multifr.models.objectives.base import Objective
from multifr.models.objectives.beyond_parity import beyond_parity_objectives
from multifr.models.objectives.consumer import consumer_objectives
from multifr.models.objectives.independence import independence_objectives
from multifr.models.objectives.pairwise import pairwise_objectives
from multifr.models.objectives.producer import producer_objectives
from multifr.models.problem import Problem

# Each builder returns the objectives of its kind that the problem's recipe asks for. Accuracy comes first.
OBJECTIVES: list[Callable[[Problem], list[Objective]]] = [
    accuracy_objectives,
    consumer_objectives,
    producer_objectives,
    independence_objectives,
    beyond_parity_objectives,
    pairwise_objectives,
]


def build_objectives(problem: Problem) -> list[Objective]:
    return [objective for builder in OBJECTIVES for objective in builder(problem)]
