"""The six steps of training, in order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from multifr.data.dataset import Dataset
from multifr.models.backbones import BACKBONES
from multifr.models.backbones.base import Backbone, Fit
from multifr.models.problem import Problem
from multifr.models.runtime import Runtime
from multifr.ranking.building import build_model
from multifr.ranking.calibration import calibrate
from multifr.ranking.model import ServingModel
from multifr.recipe import Recipe
from multifr.trainer.pipeline.card import held_out_metrics, multi_fr_sections, plain
from multifr.trainer.pipeline.multi_fr import MultiFr
from multifr.trainer.pipeline.options import RunOptions
from multifr.trainer.pipeline.selection import select
from multifr.trainer.pipeline.split import hold_out, pose
from multifr.trainer.pipeline.stages import Stages


@dataclass(frozen=True)
class Trained:
    model: ServingModel
    card: dict[str, Any]


def fit_backbone(problem: Problem) -> tuple[Backbone, Fit]:
    """Step 2: fit for accuracy alone, choosing the open settings by held-out NDCG."""
    backbone = BACKBONES[problem.recipe.backbone](problem.recipe)
    return backbone, backbone.fit(problem.train.liked, lambda factors: problem.judge(factors).ndcg, problem.runtime)


def train(data: Dataset, recipe: Recipe, options: RunOptions) -> Trained:
    """Where torch.distributed is initialised, every process must call this with the same data and recipe."""
    stage = Stages(options.progress)
    runtime = replace(Runtime.create(options.device, recipe.seed), tick=stage.tick)
    with stage("split"):
        training_part, held_out = hold_out(data, recipe.seed)
        problem = pose(training_part, held_out, recipe, runtime)
        multi_fr = MultiFr(problem)
    with stage("backbone"):
        backbone, fit = fit_backbone(problem)
    with stage("multi_fr"):
        checkpoints = multi_fr.run(fit)
    with stage("select"):
        selection = select(checkpoints, recipe)
        chosen = multi_fr.factors(selection.chosen)
        figures = held_out_metrics(problem, problem.judge(fit.factors), problem.judge(chosen))
    with stage("refit"):
        served = multi_fr.carry_over(selection.chosen, backbone.refit(data.liked, runtime), data)
        served.require_finite()
    with stage("calibrate"):
        calibration = calibrate(
            *chosen.to_numpy(), training_part, held_out, selection.ndcg_lost, recipe.seed, stage.tick
        )
        stage.tick(0.7)
        model = build_model(*served.to_numpy(), data, calibration, recipe.accuracy_budget, recipe.seed)
    fair = calibration.figures(recipe.accuracy_budget)
    card = {
        "recipe": recipe.model_dump(mode="json"),
        "data": _sizes(data, problem),
        "backbone": {"name": recipe.backbone, **fit.settings},
        "metrics": {**figures, **{f"fair_{name}": fair[name] for name in ("ndcg", "gini", "coverage")}},
        **multi_fr_sections(multi_fr.objectives, selection),
        "calibration": fair,
        "seconds": stage.seconds,
        "device": runtime.device.type,
        "processes": runtime.processes,
    }
    return Trained(model, plain(card))


def _sizes(data: Dataset, problem: Problem) -> dict[str, int]:
    return {
        "users": int(np.count_nonzero(np.diff(data.liked.indptr))),
        "items": int(np.count_nonzero(np.bincount(data.liked.indices))),
        "positives": data.liked.nnz,
        "held_out": problem.held_out.nnz,
        "judged_users": len(problem.users),
    }
