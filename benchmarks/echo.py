"""Does correcting for logged exposure help, where lists make their own training data? On synthetic shoppers.

python -m benchmarks.echo [--seeds 2] [--rounds 6] [--visits 3000] [--policy fair]
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

from multifr.cli.simulation.rounds import SHOPPERS, World, play_rounds, retrain
from multifr.scoring.scorer import Scorer

_PRIOR_PURCHASES = 10


def _from_lists(world, events):
    return np.bincount(events.items[len(world.past) :], minlength=len(world.independent))


def _weights(tiles):
    """Inverse propensities by item, under a root and at most 1, as is usual against their variance."""
    return np.sqrt(np.minimum(max(tiles.mean(), 1) / np.maximum(tiles, 1), 1))


class _Shifted(Scorer):
    def __init__(self, model, shifts):
        super().__init__(model)
        self._shifts = shifts.astype(np.float32)

    def _scores(self, histories, candidates, repeats):
        scores, sizes = super()._scores(histories, candidates, repeats)
        return scores + self._shifts[candidates.keys], sizes


def thinned(world, events, tiles, seed):
    """Training keeps a purchase from a list with the chance of its item's weight."""
    kept = np.random.default_rng(seed).random(len(events)) < _weights(tiles)[events.items]
    kept[: len(world.past)] = True
    scorer, fairness = retrain(world, events[kept], tiles, seed)
    scorer.histories.add(events[~kept])
    return scorer, fairness


def weighed_popularity(world, events, tiles, seed):
    """An item's odds fall as its count of users would with those weights."""
    scorer, fairness = retrain(world, events, tiles, seed)
    counts = np.bincount(events.items, minlength=len(tiles)) + 0.5
    weighed = counts - _from_lists(world, events) * (1 - _weights(tiles))
    return _Shifted(scorer.model, 0.3 * np.log(weighed / counts)), fairness


def by_click_rate(world, events, tiles, seed, most=np.inf):
    """An item's odds are multiplied by its purchases per tile seen, over the average, but by no more than `most`."""
    scorer, fairness = retrain(world, events, tiles, seed)
    bought = _from_lists(world, events)
    expected = tiles * bought.sum() / max(tiles.sum(), 1)
    factors = np.minimum((bought + _PRIOR_PURCHASES) / (expected + _PRIOR_PURCHASES), most)
    return _Shifted(scorer.model, np.log(factors)), fairness


LEARNERS = {
    "none": retrain,
    "training thinned": thinned,
    "popularity weighed": weighed_popularity,
    "lowered by click rate": partial(by_click_rate, most=1),
    "lowered and raised": by_click_rate,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seeds": 2, "rounds": 6, "visits": 3000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--policy", choices=["fair", "top_k"], default="fair")
    arguments, rows = parser.parse_args(), []
    for seed in range(arguments.seeds):
        world = World.generate(SHOPPERS, seed)
        for name, learn in LEARNERS.items():
            found = list(
                play_rounds(world, arguments.policy == "fair", arguments.rounds, arguments.visits, 20, seed, learn)
            )
            later = np.mean([each["purchases_per_list"] for each in found[1:]])
            rows.append({"correction": name, "seed": seed, **found[-1], "purchases_per_list": later})
    print(pd.DataFrame(rows).groupby("correction", sort=False).mean().drop(columns="seed").round(3).to_string())


if __name__ == "__main__":
    main()
