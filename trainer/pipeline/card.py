"""The model card's held-out figures, as plain JSON."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from multifr.measurement import metrics
from multifr.models.factors import Factors
from multifr.models.objectives import Objective
from multifr.models.problem import Outcome, Problem
from multifr.trainer.pipeline.selection import Selection


def held_out_metrics(problem: Problem, backbone: Outcome, chosen: Outcome) -> dict[str, float]:
    positives = problem.runtime.tensor(problem.positives[:, None], torch.float32)
    popularity = Factors(positives.new_ones(problem.train.n_users, 1), positives)
    return {
        **_list_metrics(problem, chosen),
        **{f"backbone_{name}": value for name, value in _list_metrics(problem, backbone).items()},
        "popularity_ndcg": problem.judge(popularity).ndcg,
        "ndcg_standard_error": float(chosen.ndcg_curves[:, -1].std() / math.sqrt(len(problem.users))),
    }


def _list_metrics(problem: Problem, outcome: Outcome) -> dict[str, float]:
    slots = metrics.slot_counts(outcome.lists, problem.train.n_items)[problem.train.available]
    return {
        "ndcg": outcome.ndcg,
        "recall": float(metrics.recall(outcome.lists, outcome.held_out).mean()),
        "gini": metrics.gini(slots),
        "coverage": metrics.coverage(slots),
    }


def multi_fr_sections(objectives: Sequence[Objective], selection: Selection) -> dict[str, Any]:
    return {
        "objectives": [
            {
                "name": objective.name,
                "kind": objective.kind,
                "attribute": objective.attribute,
                "backbone": selection.backbone.values[objective.name],
                "chosen": selection.chosen.values[objective.name],
            }
            for objective in objectives
        ],
        "pareto": [
            {
                "round": checkpoint.round,
                "step": checkpoint.step,
                "floor": checkpoint.floor,
                "ndcg": checkpoint.ndcg,
                "objectives": checkpoint.values,
                "within_budget": selection.within_budget[place],
                "non_dominated": selection.non_dominated[place],
                "chosen": place == selection.index,
            }
            for place, checkpoint in enumerate(selection.checkpoints)
        ],
        "alpha_history": [
            {"round": checkpoint.round, "step": checkpoint.step, "alpha": checkpoint.alpha}
            for checkpoint in selection.checkpoints
            if checkpoint.alpha
        ],
    }


def plain(value: Any) -> Any:
    """With Python's own scalars, and null for a figure that could not be computed."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list):
        return [plain(part) for part in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
