"""Fills Numba's cache, so that the first job and the first start need not: `python -m multifr.trainer.precompile`."""

from dataclasses import replace

import numpy as np

from multifr.data.dataset import Dataset
from multifr.data.events import CHOSEN, REJECTED, Events
from multifr.data.groups import Grouping
from multifr.ranking.warming import warm_up
from multifr.recipe import Recipe
from multifr.scoring.blend import N_TRAITS, Blend
from multifr.scoring.network import Network
from multifr.trainer.pipeline import RunOptions, train

_USERS, _ITEMS, _EVENTS = 100, 60, 3000
_BRIEF = {
    "wrmf": {"factors": 4, "iterations": 1, "regularisation": 5, "confidence": 3},
    "multi_fr": {"steps": 1},
    "sequence": "always",
}


def precompile() -> None:
    """By training on random events, and serving a list."""
    rng = np.random.default_rng(0)
    times = 1.6e9 + 3600 * np.arange(_EVENTS)
    effects = np.where(rng.random(_EVENTS) < 0.05, REJECTED, CHOSEN)
    events = Events.of(rng.integers(_USERS, size=_EVENTS), rng.zipf(1.2, _EVENTS) % _ITEMS, times, effects)
    groups = {"aisle": Grouping.from_codes(("left", "right"), np.arange(_ITEMS) % 2)}
    data = Dataset(*events.matrices((_USERS, _ITEMS)), np.ones(_ITEMS, np.bool_), item_groups=groups)
    model = train(data, Recipe.model_validate(_BRIEF), RunOptions("cpu"), events).model
    warm_up(replace(model, scoring=replace(model.scoring, discovery=_with_network(model.scoring.discovery))))


def _with_network(blend: Blend) -> Blend:
    """One of zeros, since random events earn none."""
    inputs = blend.weights.shape[1] + 1
    shapes = inputs, inputs, (4, inputs), (N_TRAITS, 4), (4, 4), 4, 4
    return replace(blend, network=Network(*(np.zeros(shape, np.float32) for shape in shapes)))


if __name__ == "__main__":
    precompile()
