"""The model card's held-out figures, as plain JSON."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from multifr.data.arrays import Mask
from multifr.measurement import metrics
from multifr.models.objectives import Objective
from multifr.trainer.pipeline.blending import Blended
from multifr.trainer.pipeline.scoring import Judged, Scoring, ndcg
from multifr.trainer.pipeline.selection import ParetoSelection


def held_out_metrics(judged: Judged, blended: Blended, available: Mask) -> dict[str, Any]:
    pairs = list(zip(judged.lists, judged.relevant, strict=True))
    each = np.array([ndcg(listed, relevant) for listed, relevant in pairs])
    slots = metrics.slot_counts(judged.lists, len(available))[available]
    return {
        "ndcg": each.mean(),
        "ndcg_standard_error": each.std() / math.sqrt(len(each)),
        "recall": np.mean([np.isin(relevant, listed).mean() for listed, relevant in pairs]),
        "exposure_gini": metrics.gini(metrics.item_exposure(judged.lists, len(available))[available]),
        "gini": metrics.gini(slots),
        "coverage": metrics.coverage(slots),
        "backbone_ndcg": blended.rules.get("matrix factorisation"),
        "popularity_ndcg": blended.rules.get("most popular"),
        "best_rule_ndcg": max(blended.rules.values(), default=None),
    }


def scoring_sections(scoring: Scoring) -> dict[str, Any]:
    blended, model = scoring.everything, scoring.model
    return {
        "repeats": model.repeats,
        "rules": [
            {"name": name, "ndcg": figure} for name, figure in sorted(blended.rules.items(), key=lambda r: -r[1])
        ],
        "signals": [
            {"name": kind, "used": kind not in blended.dropped, "adds_ndcg": gain}
            for kind, gain in blended.gains.items()
        ],
    }


def multi_fr_sections(objectives: Sequence[Objective], selection: ParetoSelection) -> dict[str, Any]:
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
            if objective.name in selection.chosen.values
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


def as_json(value: Any) -> Any:
    """With Python's own scalars, and null for a figure that could not be computed."""
    if isinstance(value, dict):
        return {key: as_json(part) for key, part in value.items()}
    if isinstance(value, list):
        return [as_json(part) for part in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
