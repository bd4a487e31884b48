"""The simulated rounds, as a table and as one chart."""

from pathlib import Path

import pandas as pd
from plotly.graph_objects import Scatter
from plotly.subplots import make_subplots

from multifr.cli.terminal import heading, print_table

_TITLE = "A simulation: fair against top_k in a synthetic marketplace, retrained after each round"
_COLOURS = {"fair": "#0b7a75", "top_k": "#8a8f98"}


def _figures(n_buried: int) -> dict[str, tuple[str, str]]:
    """By column: its title, and the format of its values."""
    return {
        "purchases_per_list": ("Expected purchases per list", ".2f"),
        "buried_items_found": (f"Good but buried items that have sold ten times, of {n_buried}", ".0f"),
        "independents_share": ("Independent sellers' share of purchases", ".0%"),
        "exposure_gini": ("Inequality of exposure (Gini)", ".2f"),
    }


def show_rounds(rounds: pd.DataFrame, n_buried: int) -> None:
    heading(_TITLE)
    ends = rounds[rounds["round"].isin([1, rounds["round"].max()])].sort_values("round", kind="stable")
    headings = [f"{policy}, round {number}" for policy, number in zip(ends["policy"], ends["round"], strict=True)]
    rows = [[title, *(format(each, form) for each in ends[name])] for name, (title, form) in _figures(n_buried).items()]
    print_table(["", *headings], rows)


def draw_rounds(rounds: pd.DataFrame, n_buried: int, page: Path) -> None:
    figures = _figures(n_buried)
    chart = make_subplots(2, 2, subplot_titles=[title for title, _ in figures.values()], x_title="Round")
    for place, (name, (_, form)) in enumerate(figures.items()):
        row, column = place // 2 + 1, place % 2 + 1
        for policy, own in rounds.groupby("policy", sort=False):
            style = {
                "name": policy,
                "legendgroup": policy,
                "showlegend": not place,
                "line_color": _COLOURS[str(policy)],
            }
            chart.add_trace(Scatter(x=own["round"], y=own[name], mode="lines+markers", **style), row, column)
        chart.update_yaxes(tickformat=form, rangemode="tozero", row=row, col=column)
    chart.update_layout(title=_TITLE, template="plotly_white").write_html(page, config={"displaylogo": False})
