"""From one row of figures per run to means over seeds, and to a comparison at equal accuracy."""

import numpy as np
import pandas as pd
from scipy.stats import t

from multifr.data.arrays import Floats

METHOD = ["backbone", "k", "method"]
MARGIN = "margin_of_"


def over_seeds(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Each figure's mean, and under `MARGIN` + its name half of its 95% interval, which needs two seeds."""
    groups = runs.drop(columns="seed").groupby(keys, sort=False)
    margins = groups.sem() * t.ppf(0.975, groups.count() - 1)
    return groups.mean().join(margins.add_prefix(MARGIN)).reset_index()


def at_loss(runs: pd.DataFrame, loss: float, own_models: set[str]) -> pd.DataFrame:
    """For each seed, each method's figures where its sweep first gives up `loss` on either measure of accuracy.

    They are interpolated between two strengths. A sweep starts from the plain lists, unless the method is one of
    `own_models`. One that never crosses `loss` gives its nearer end, as its own `loss` then shows.
    """
    plain = runs[runs["method"] == "plain"].set_index(["backbone", "k", "seed"])
    figures = runs.columns.difference([*METHOD, "seed"], sort=False)
    rows = []
    for (backbone, k, method, seed), sweep in runs.groupby([*METHOD, "seed"], sort=False):
        curve = sweep.sort_values("strength")[figures].to_numpy(float)
        if method not in own_models:
            curve = np.vstack([plain[figures].loc[[(backbone, k, seed)]].to_numpy(float), curve])
        rows.append([backbone, k, method, seed, *_crossing(curve, curve[:, figures.get_loc("loss")], loss)])
    return pd.DataFrame(rows, columns=[*METHOD, "seed", *figures])


def _crossing(curve: Floats, losses: Floats, loss: float) -> Floats:
    beyond = np.flatnonzero(losses >= loss)
    if not len(beyond) or beyond[0] == 0:
        return curve[0 if len(beyond) else -1]
    after = beyond[0]
    part = (loss - losses[after - 1]) / (losses[after] - losses[after - 1])
    return (1 - part) * curve[after - 1] + part * curve[after]
