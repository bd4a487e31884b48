"""Runs every method of a plan that is not saved yet."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import pandas as pd

from multifr.errors import InvalidInput
from multifr.trainer.evaluation.figures import Figures
from multifr.trainer.evaluation.methods import DEFAULT_METHODS, METHODS
from multifr.trainer.evaluation.plan import EvaluationPlan
from multifr.trainer.evaluation.rerankers import RERANKERS
from multifr.trainer.evaluation.saved import Saved
from multifr.trainer.evaluation.split import Source
from multifr.trainer.evaluation.trial import Trial
from multifr.trainer.pipeline.options import Progress


def choose_methods(names: Sequence[str]) -> tuple[str, ...]:
    """In the table's order, and always with the plain backbone, against which the others are measured."""
    wanted = {name.strip().casefold() for given in names for name in given.split(",") if name.strip()}
    if unknown := wanted - {*METHODS, "all"}:
        raise InvalidInput(f"--method: there is no {min(unknown)!r}. Choose all, or from: {', '.join(METHODS)}.")
    return tuple(name for name in METHODS if name in {"plain", *(wanted or DEFAULT_METHODS)} or "all" in wanted)


def run(source: Source, plan: EvaluationPlan, saved: Saved, progress: Progress) -> pd.DataFrame:
    """A row of figures for each backbone, k, method, strength and seed."""
    steps = [(k, name, strength) for k in plan.ks for name in plan.methods for strength in _strengths(name, plan)]
    rows: list[dict[str, object]] = []
    for backbone, seed in product(plan.backbones, range(plan.seeds)):
        trial = Trial(source, plan, backbone, seed, saved)
        for k, name, strength in steps:
            label = f"{backbone.upper()}, seed {seed}: {METHODS[name].title}"
            progress(len(rows) / (len(steps) * len(plan.backbones) * plan.seeds), label)
            recipe = None if name in RERANKERS else trial.recipe.model_dump()
            key = [trial.key, recipe, plan.passes, plan.protected, k, strength]
            figures = saved.get(name, key, partial(_measure, trial, k, name, strength))
            identity = {"backbone": backbone, "k": k, "method": name, "strength": strength, "seed": seed}
            rows.append(identity | {figure: float(value) for figure, value in figures.items()})
    progress(1, "done")
    return pd.DataFrame(rows)


def _strengths(name: str, plan: EvaluationPlan) -> list[float]:
    method = METHODS[name]
    return sorted(map(float, {method.usual, *(method.sweep if plan.sweep else ())}))


def _measure(trial: Trial, k: int, name: str, strength: float) -> Figures:
    judge = trial.judge(k)
    served = METHODS[name].serve(trial, k, strength)
    return judge.figures(served.lists) | {"training_seconds": served.training_seconds, "users": len(trial.users)}
