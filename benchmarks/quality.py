"""The default job's accuracy and fairness beside `implicit`'s ALS, and what Multi-FR and prices each contribute.

    python -m benchmarks.quality FOLDER [--seeds 3] [--recipe JSON]

A random fifth of each user's positives is kept out of training, and one list of 20 per user is scored on it.
"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from benchmarks.als_peer import fit_peer, peer_lists
from benchmarks.passes import serve_passes
from benchmarks.public_data import load, split
from multifr.data.arrays import Ints
from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.groups import popularity_groups
from multifr.fairness.policy import Policy
from multifr.measurement import metrics
from multifr.recipe import Recipe
from multifr.trainer.pipeline import RunOptions, train

PEER_REGULARISATIONS = (10, 20, 40, 80)
PEER_ALPHAS = (2, 4, 8)


def best_peer(data: Dataset, test: csr_array) -> Ints:
    """The peer's lists at the settings that do best on the test part itself."""
    grid = itertools.product(PEER_REGULARISATIONS, PEER_ALPHAS)
    every = (peer_lists(fit_peer(data.liked, *settings), data.liked) for settings in grid)
    return max(every, key=lambda lists: metrics.ndcg(lists, test).mean())


def our_lists(data: Dataset, recipe: Recipe) -> dict[str, Ints]:
    model = train(data, recipe, RunOptions()).model
    arguments = (model, Catalogue(data.available, data.item_groups), Policy(), np.arange(data.n_users))
    first, _, third = serve_passes(*arguments, passes=3, seed=recipe.seed)
    return {"": serve_passes(*arguments, fair=False)[0], " + prices": first, " + prices, third pass": third}


def figures(lists: Ints, plain: Ints, data: Dataset, test: csr_array) -> dict[str, float]:
    """`plain` is the same model's top-k, against which the fifth of users with the least history is compared."""
    curves = metrics.ndcg_curve(metrics.hits(lists, test), np.diff(test.indptr))
    slots, exposure = metrics.slot_counts(lists, data.n_items), metrics.item_exposure(lists, data.n_items)
    light = np.argsort(np.diff(data.liked.indptr), kind="stable")[: data.n_users // 5]

    def attended(served: Ints) -> float:
        return (metrics.hits(served, test) @ metrics.exposure_weights(served.shape[1])).sum()

    head = metrics.well_shown(metrics.item_exposure(plain, data.n_items))
    under_shown = [metrics.under_shown_hits(each, metrics.hits(each, test), head) for each in (lists, plain)]
    row = {
        "ndcg": curves[:, -1].mean(),
        "hits kept": attended(lists) / attended(plain),
        "under-shown hits": np.divide(*under_shown),
        "exposure_gini": metrics.gini(exposure),
        "gini": metrics.gini(slots),
        "coverage": metrics.coverage(slots),
        "light users": curves[light, -1].mean() / metrics.ndcg(plain, test)[light].mean(),
    }
    popularity = popularity_groups(np.bincount(data.liked.indices, minlength=data.n_items))
    for name, items in {"popularity": popularity, **data.item_groups}.items():
        shares = metrics.group_shares(exposure, items), metrics.group_shares(popularity.codes > 0, items)
        row[f"Di {name}"] = metrics.producer_disparity(*shares)
    for name, users in data.user_groups.items():
        codes = users.pooled().codes
        row[f"Du {name}"] = metrics.consumer_disparity(pd.DataFrame(curves).groupby(codes).mean().loc[0:].to_numpy())
    return row


def one_split(everything: Dataset, recipe: Recipe, peer: bool) -> pd.DataFrame:
    kept, test = split(everything.liked, recipe.seed)
    data = replace(everything, liked=kept, seen=kept)
    alone = recipe.model_copy(update={"multi_fr": recipe.multi_fr.model_copy(update={"enabled": False})})
    models = {"implicit": {"": best_peer(data, test)}} if peer else {}
    models |= {"blend": our_lists(data, alone), "blend, Multi-FR": our_lists(data, recipe)}
    rows = {
        model + policy: figures(lists, by_policy[""], data, test)
        for model, by_policy in models.items()
        for policy, lists in by_policy.items()
    }
    table = pd.DataFrame(rows).T
    table.insert(1, f"/ {table.index[0]}", table["ndcg"] / table["ndcg"].iloc[0])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="ML-100K, ML-1M or the Last.fm extract")
    parser.add_argument("--seeds", type=int, default=3, help="how many splits")
    parser.add_argument("--recipe", type=Recipe.model_validate_json, default=Recipe(), help="a body of POST /train")
    parser.add_argument("--no-peer", action="store_true", help="leave out the peer's search, which takes the longest")
    arguments = parser.parse_args()
    data, tables = load(arguments.folder), []
    for seed in range(arguments.seeds):
        tables.append(one_split(data, arguments.recipe.model_copy(update={"seed": seed}), not arguments.no_peer))
        print(f"Split {seed}\n{tables[-1].round(4).to_string()}\n", flush=True)
    print(f"Mean\n{pd.concat(tables).groupby(level=0, sort=False).mean().round(4).to_string()}")


if __name__ == "__main__":
    main()
