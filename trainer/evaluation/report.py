"""The comparison as tables, as CSV files and as one HTML page."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader
from plotly.offline import get_plotlyjs

from multifr.trainer.evaluation.charts import frontier
from multifr.trainer.evaluation.methods import METHODS
from multifr.trainer.evaluation.plan import SERVED, EvaluationPlan
from multifr.trainer.evaluation.sources import Source
from multifr.trainer.evaluation.summary import MARGIN, METHOD, at_loss, over_seeds
from multifr.trainer.pipeline.holdout import chooses_again

# By figure: its heading, and what it means.
GLOSSARY = {
    "strength": ("Strength", "The method's own knob"),
    "ndcg": ("NDCG ↑", "Ranking accuracy on the test items"),
    "ndcg_loss": ("NDCG lost ↓", "The share of the plain lists' NDCG that is given up"),
    "hits_loss": ("Hits lost ↓", "The same for hits weighted by attention, 0.8^(rank − 1)"),
    "hits": ("Hits ↑", "A list's test items, weighted by attention"),
    "under_shown_hits": ("Under-shown hits ↑", "The same for the items that share a tenth of plain lists' exposure"),
    "light_ndcg": ("Light users' NDCG ↑", "For the fifth of lists with the least history"),
    "recall": ("Recall ↑", "The share of a user's test items that their list holds"),
    "exposure_gini": ("Gini of exposure ↓", "Inequality of attention over all available items"),
    "gini": ("Gini of slots ↓", "The same with every rank counted alike"),
    "coverage": ("Coverage ↑", "The share of available items that some list holds"),
    "light_tenth_kept": ("Light users keep ↑", "NDCG over the plain lists', for the tenth of users with least history"),
    "worst_tenth_kept": ("Worst tenth keeps ↑", "Predicted DCG over the plain lists', for the tenth who lose most"),
    "disparity_i": ("Disparity_i ↓", "Squared distance of item groups' exposure shares from their catalogue shares"),
    "disparity_u": ("Disparity_u ↓", "Mean squared distance between two user groups' NDCG curves"),
    "popularity_rate": ("Popularity rate ↓", "The most popular fifth's share of slots"),
    "diversity": ("Diversity ↑", "Simpson's index over the popularity fifths"),
    "rnd": ("rND ↓", "How far the protected share of each list's first 10, 20, … is from the catalogue's"),
    "rkl": ("rKL ↓", "The same by Kullback-Leibler divergence"),
    "attention_gap": ("Attention gap ↓", "How far the protected share of a reader's attention is from the catalogue's"),
    "protected_ratio": ("Protected ratio", "The protected items' slots over the other items'"),
    "expected_exposure_loss": ("Exposure loss ↓", "Squared distance of a user's mean exposure from the ideal"),
    "pairwise_overall_protected": ("Pairwise, protected ↑", "How often a protected test item outranks an unchosen one"),
    "pairwise_overall_other": ("Pairwise, other ↑", "The same for the other test items"),
}
HEADLINE = (
    "ndcg",
    "ndcg_loss",
    "hits_loss",
    "under_shown_hits",
    "exposure_gini",
    "gini",
    "coverage",
    "light_tenth_kept",
)
CHARTED = ("exposure_gini", "gini", "light_tenth_kept", "worst_tenth_kept", "disparity_i", "disparity_u")


@dataclass(frozen=True)
class ReportTable:
    title: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Report:
    """`runs` has a row for each backbone, k, method, strength and seed."""

    source: Source
    plan: EvaluationPlan
    runs: pd.DataFrame

    @property
    def subject(self) -> str:
        data, scored = self.source.data, int(self.runs["users"].mean())
        moments = "users"
        if self.plan.split == "replay":
            repeats = chooses_again(self.source.events) and not self.plan.discovery
            moments = f"later baskets or clicks, {'with' if repeats else 'without'} repeats,"
        return (
            f"Evaluated on {self.source.name}: {data.liked.nnz:,} positives and {data.available.sum():,} available "
            f"items; the lists of {scored:,} {moments} are scored."
        )

    @cached_property
    def sweeps(self) -> pd.DataFrame:
        return over_seeds(self.runs, [*METHOD, "strength"])

    @cached_property
    def usual(self) -> pd.DataFrame:
        return self.sweeps[self.sweeps["strength"] == self.sweeps["method"].map(lambda name: METHODS[name].usual)]

    @cached_property
    def equal(self) -> pd.DataFrame:
        own_models = {name for name, method in METHODS.items() if method.own_model}
        return over_seeds(at_loss(self.runs, self.plan.loss, own_models), METHOD)

    def sections(self) -> list[tuple[str, int]]:
        return [(backbone, k) for backbone in self.plan.backbones for k in self.plan.ks]

    def tables(self, backbone: str, k: int, figures: Sequence[str] = HEADLINE) -> list[ReportTable]:
        frames = {"each method at its usual strength": self.usual}
        if self.plan.sweep:
            frames[f"at {self.plan.loss * 100:g}% of NDCG or hits lost, or as near as a method gets"] = self.equal
        subject = f"{'What is served' if backbone == SERVED else backbone.upper()}, lists of {k}"
        columns, tables = self._columns(figures), []
        for title, frame in frames.items():
            rows = [
                [METHODS[row["method"]].title, *(_cell(row, column) for column in columns)]
                for _, row in _section(frame, backbone, k).iterrows()
            ]
            tables.append(ReportTable(f"{subject}: {title}", ["Method", *map(heading, columns)], rows))
        plain = _section(self.usual, backbone, k).iloc[0]
        rules = plain[self._columns(["rule_ndcg"])].dropna().sort_values(ascending=False).index
        if rows := [[rule.partition(":")[2], _cell(plain, rule)] for rule in rules]:
            tables.insert(0, ReportTable(f"Simple rules, lists of {k}, each at its best", ["Rule", "NDCG ↑"], rows))
        return tables

    def write(self, folder: Path) -> Path:
        """Returns the page's path."""
        # A user's text only ever follows a figure's name, inside quotes, so no cell can be a formula.
        for name, frame in {"runs": self.runs, "sweeps": self.sweeps, "equal-accuracy": self.equal}.items():
            frame.to_csv(folder / f"{name}.csv", index=False, quoting=csv.QUOTE_NONNUMERIC, encoding="utf-8-sig")
        sections = [
            {"tables": self.tables(*section, list(GLOSSARY)), "charts": self._charts(*section)}
            for section in self.sections()
        ]
        template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("report.html")
        page = folder / "report.html"
        page.write_text(
            template.render(report=self, sections=sections, glossary=GLOSSARY.values(), plotly=get_plotlyjs()), "utf-8"
        )
        return page

    def _charts(self, backbone: str, k: int) -> list[dict[str, object]]:
        sweeps = _section(self.sweeps, backbone, k)
        return [frontier(sweeps, column, heading(column), self.plan.loss) for column in self._columns(CHARTED)]

    def _columns(self, figures: Sequence[str]) -> list[str]:
        return [column for figure in figures for column in self.runs.columns if column.partition(":")[0] == figure]


def heading(column: str) -> str:
    figure, _, attribute = column.partition(":")
    return f"{GLOSSARY[figure][0]} ({attribute})" if attribute else GLOSSARY[figure][0]


def _section(frame: pd.DataFrame, backbone: str, k: int) -> pd.DataFrame:
    return frame[(frame["backbone"] == backbone) & (frame["k"] == k)]


def _cell(row: pd.Series, column: str) -> str:
    value, margin = row[column], row.get(MARGIN + column, float("nan"))
    if pd.isna(value):
        return "–"
    digits = 4 if column.startswith("disparity") else 3
    return f"{value:z.{digits}f}" + (f" ±{margin:.{digits}f}" if margin > 0 else "")
