"""Runs every method of a plan that is not saved yet."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import pandas as pd

from multifr.errors import InvalidInput
from multifr.measurement.metrics import CUTOFF
from multifr.trainer.evaluation.figures import Figures
from multifr.trainer.evaluation.methods import DEFAULT_METHODS, METHODS, PRICED
from multifr.trainer.evaluation.plan import SERVED, EvaluationPlan
from multifr.trainer.evaluation.saved import Saved
from multifr.trainer.evaluation.sources import Source
from multifr.trainer.evaluation.workbench import Workbench
from multifr.trainer.pipeline.stages import Progress


def choose_methods(names: Sequence[str], backbones: Sequence[str], replay: bool) -> tuple[str, ...]:
    """In the table's order, and always with plain lists, against which the others are measured."""
    wanted = {name.strip().casefold() for given in names for name in given.split(",") if name.strip()}
    if unknown := wanted - {*METHODS, "all"}:
        raise InvalidInput(f"--method: there is no {min(unknown)!r}. Choose all, or from: {', '.join(METHODS)}.")
    if SERVED not in backbones and (priced := wanted.intersection(PRICED)):
        raise InvalidInput(f"--method: {min(priced)} needs the chances that are served. Add --backbone {SERVED}.")
    wanted = wanted or ({"default"} if replay and SERVED in backbones else {*DEFAULT_METHODS})
    return tuple(name for name in METHODS if name in {"plain", *wanted} or "all" in wanted)


def run(source: Source, plan: EvaluationPlan, saved: Saved, progress: Progress) -> pd.DataFrame:
    """A row of figures for each backbone, k, method, strength and seed."""
    steps = [(k, name, strength) for k in plan.ks for name in plan.methods for strength in _strengths(name, plan)]
    rows: list[dict[str, object]] = []
    benches = list(product(plan.backbones, range(plan.recipe.seed, plan.recipe.seed + plan.seeds)))
    for done, (backbone, seed) in enumerate(benches):
        bench = Workbench(source, plan, backbone, seed, saved)
        for step, (k, name, strength) in enumerate(steps):
            if bench.served or name not in PRICED:
                progress((done + step / len(steps)) / len(benches), f"{backbone}, seed {seed}: {METHODS[name].title}")
                figures = saved.get(name, [bench.key, k, strength], partial(_measure, bench, k, name, strength))
                identity = {"backbone": backbone, "k": k, "method": name, "strength": strength, "seed": seed}
                rows.append(identity | {figure: float(value) for figure, value in figures.items()})
    progress(1, "done")
    return pd.DataFrame(rows)


def _strengths(name: str, plan: EvaluationPlan) -> list[float]:
    method = METHODS[name]
    return sorted(map(float, {method.usual, *(method.sweep if plan.sweep else ())}))


def _measure(bench: Workbench, k: int, name: str, strength: float) -> Figures:
    judge = bench.judge
    lists, seconds = METHODS[name].serve(bench, k, strength)
    rules = bench.simple_rules() if (name, k, bench.served) == ("plain", CUTOFF, True) else {}
    others = {"training_seconds": seconds, "users": lists.shape[1]}
    return judge.figures(lists) | others | {f"rule_ndcg:{rule}": ndcg for rule, ndcg in rules.items()}
