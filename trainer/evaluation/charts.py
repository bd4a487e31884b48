"""Accuracy-fairness frontiers, as Plotly's JSON."""

from html import escape

import pandas as pd
from plotly.colors import qualitative

from multifr.trainer.evaluation.methods import METHODS
from multifr.trainer.evaluation.summary import MARGIN

SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x")
COLOURS = (*qualitative.D3, *qualitative.Dark2)


def frontier(sweeps: pd.DataFrame, column: str, title: str, loss: float) -> dict[str, object]:
    """One line for each method in `sweeps`, through its strengths, with a mark at the accuracy `loss`."""
    lines = [
        _line(position, str(method), sweep.sort_values("strength"), column)
        for position, (method, sweep) in enumerate(sweeps.groupby("method", sort=False))
    ]
    lost = sweeps["loss"].fillna(0)
    shown = [min(lost.min(), 0) - 0.005, min(max(lost.max(), loss) + 0.005, max(3 * loss, 0.15))]
    inside = sweeps.loc[lost <= shown[1], column]
    padding = 0.08 * (inside.max() - inside.min())
    mark = {"type": "line", "x0": loss, "x1": loss, "yref": "paper", "y0": 0, "y1": 1}
    layout = {
        "title": {"text": escape(title), "x": 0.02},
        "xaxis": {
            "title": {"text": "Accuracy lost: NDCG or hits by attention, whichever is more"},
            "tickformat": ".0%",
            "range": shown,
        },
        "yaxis": {"range": [inside.min() - padding, inside.max() + padding]},
        "shapes": [mark | {"line": {"color": "#888", "dash": "dot", "width": 1}}],
        "legend": {"font": {"size": 10}},
        "margin": {"l": 55, "r": 10, "t": 40, "b": 50},
        "height": 400,
    }
    return {"data": lines, "layout": layout}


def _line(position: int, method: str, sweep: pd.DataFrame, column: str) -> dict[str, object]:
    return {
        "name": METHODS[method].title,
        "x": sweep["loss"].tolist(),
        "y": sweep[column].tolist(),
        "error_y": {"array": sweep[MARGIN + column].fillna(0).tolist(), "thickness": 0.6, "width": 0},
        "text": [f"strength {strength:g}" for strength in sweep["strength"]],
        "mode": "lines+markers",
        "line": {"color": COLOURS[position % len(COLOURS)], "dash": "solid" if METHODS[method].online else "dash"},
        "marker": {"symbol": SYMBOLS[position % len(SYMBOLS)]},
    }
