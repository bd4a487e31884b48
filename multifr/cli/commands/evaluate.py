"""`multifr evaluate`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from multifr.cli.terminal import heading, progress_bar
from multifr.errors import InvalidInput

if TYPE_CHECKING:
    from multifr.recipe import Recipe


class BackboneName(StrEnum):
    served = "served"
    wrmf = "wrmf"
    bprmf = "bprmf"
    ngcf = "ngcf"


def evaluate(
    movielens: Annotated[
        Path | None, typer.Argument(help="A MovieLens folder or zip. Left out: the stored data.", show_default=False)
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            help="Names, with commas between, or `all`. Left out: ours and the re-rankers; in a replay, ours."
        ),
    ] = None,
    backbone: Annotated[
        list[BackboneName] | None,
        typer.Option(case_sensitive=False, help="Compare on a bare backbone's scores. Repeatable. Left out: served."),
    ] = None,
    k: Annotated[list[int] | None, typer.Option(min=1, max=100, help="List length. Repeatable. Left out: 20.")] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=100, help="Splits and fits to average over. Left out: 3; in a replay, 1.")
    ] = None,
    split: Annotated[
        Literal["random", "temporal", "replay"],
        typer.Option(help="What is tested: a fifth of each user's positives, their newest fifth, or the future."),
    ] = "random",
    filtered: Annotated[
        bool, typer.Option("--filtered", help="Keep only items with 5 positives and users with 10.")
    ] = False,
    sweep: Annotated[bool, typer.Option(help="Run each method over a range of strengths.")] = True,
    loss: Annotated[float, typer.Option(min=0, max=0.9, help="The share of accuracy lost at which to compare.")] = 0.05,
    passes: Annotated[
        int | None,
        typer.Option(min=1, max=100, help="Lists per user; the last is scored. Left out: 2; in a replay, 1."),
    ] = None,
    protected: Annotated[
        str | None, typer.Option(metavar="ATTRIBUTE:GROUP", help="The items to protect. Left out: the long tail.")
    ] = None,
    recipe: Annotated[str, typer.Option(metavar="JSON", help="Training settings, as for POST /train.")] = "{}",
    out: Annotated[Path, typer.Option(help="The folder for the report and for saved results.")] = Path("evaluation"),
) -> None:
    """Compare fairness methods on held-out data, at equal accuracy. Run it again to resume."""
    from multifr.cli.views.training import show_evaluation
    from multifr.measurement.metrics import CUTOFF
    from multifr.trainer.evaluation import sources
    from multifr.trainer.evaluation.plan import EvaluationPlan
    from multifr.trainer.evaluation.report import Report
    from multifr.trainer.evaluation.run import choose_methods, run
    from multifr.trainer.evaluation.saved import Saved

    backbones, replay = tuple(dict.fromkeys(map(str, backbone or [BackboneName.served]))), split == "replay"
    plan = EvaluationPlan(
        methods=choose_methods(method or [], backbones, replay),
        backbones=backbones,
        ks=tuple(sorted(set(k or [CUTOFF]))),
        seeds=seeds or (1 if replay else 3),
        split=split,
        sweep=sweep,
        passes=passes or (1 if replay else 2),
        loss=loss,
        protected=protected,
        recipe=_read_recipe(recipe),
    )
    source = sources.movielens(movielens, dislikes=replay) if movielens else sources.stored()
    source = source.filtered() if filtered else source
    try:
        out.mkdir(parents=True, exist_ok=True)
        with progress_bar("Evaluating") as progress:
            report = Report(source, plan, run(source, plan, Saved(out / "saved"), progress))
        page = report.write(out)
    except OSError as error:
        raise InvalidInput(f"--out: {out} cannot be written: {error.strerror}. Name another folder.") from error
    show_evaluation(report)
    heading(f"Frontiers and all figures: {page}, with the CSV files beside it.")


def _read_recipe(text: str) -> "Recipe":
    from pydantic import ValidationError

    from multifr.recipe import Recipe

    try:
        return Recipe.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"--recipe {'.'.join(map(str, first['loc']))}".strip() + f": {first['msg']}.") from error
