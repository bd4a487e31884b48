"""The model card's held-out figures, as plain JSON."""

import math
from typing import Any

import numpy as np

from multifr.data.arrays import Mask
from multifr.fairness.simulation import spread
from multifr.trainer.pipeline.blending import Blended
from multifr.trainer.pipeline.multi_fr import MultiFr
from multifr.trainer.pipeline.scoring import Judged, Scoring, ndcg


def held_out_metrics(judged: Judged, blended: Blended, available: Mask, fair: dict[str, float]) -> dict[str, Any]:
    pairs = list(zip(judged.lists, judged.relevant, strict=True))
    each = np.array([ndcg(listed, relevant) for listed, relevant in pairs])
    return {
        "ndcg": each.mean(),
        "ndcg_standard_error": each.std() / math.sqrt(len(each)),
        "recall": np.mean([np.isin(relevant, listed).mean() for listed, relevant in pairs]),
        "candidate_recall": judged.candidate_recall,
        "hits_over_expected": sum(np.isin(relevant, listed).sum() for listed, relevant in pairs) / judged.expected_hits,
        **spread(judged.lists, available),
        "backbone_ndcg": blended.rules.get("matrix factorisation"),
        "popularity_ndcg": blended.rules.get("most popular"),
        "best_rule_ndcg": max(blended.rules.values(), default=None),
        **{f"fair_{name}": fair[name] for name in ("ndcg", "under_shown_hits", "exposure_gini", "gini", "coverage")},
    }


def scoring_sections(scoring: Scoring) -> dict[str, Any]:
    blended, model = scoring.everything, scoring.model
    return {
        "repeats": model.repeats,
        "ranker": {"name": "network" if blended.blend.network else "linear", "adds_ndcg": blended.network_gain},
        "rules": [
            {"name": name, "ndcg": figure} for name, figure in sorted(blended.rules.items(), key=lambda r: -r[1])
        ],
        "signals": [
            {"name": kind, "used": kind not in blended.dropped, "ndcg_alone": blended.alone[kind], "adds_ndcg": gain}
            for kind, gain in blended.gains.items()
        ],
    }


def multi_fr_sections(multi_fr: MultiFr) -> dict[str, Any]:
    """Where both the vectors and the prices were trained, accuracy and the checkpoints are those of the prices."""
    *_, selection = selections = [each for each in (multi_fr.vectors, multi_fr.prices) if each]
    trained_in = {name: each for each in selections for name in each.chosen.values}
    return {
        "objectives": [
            {
                "name": objective.name,
                "kind": objective.kind,
                "attribute": objective.attribute,
                "backbone": trained_in[objective.name].start.values[objective.name],
                "chosen": trained_in[objective.name].chosen.values[objective.name],
            }
            for objective in multi_fr.objectives
            if objective.name in trained_in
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
