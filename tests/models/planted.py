"""Small synthetic problems for the tests of training. MULTIFR_TEST_DEVICE=cuda runs them on a GPU."""

import os
from unittest.mock import patch

from benchmarks.synthetic import generate
from multifr.models.runtime import TorchRuntime
from multifr.recipe import Recipe
from multifr.trainer.pipeline import RunOptions, train
from multifr.trainer.pipeline.backbone import hold_out_pairs, make_problem

DEVICE = os.environ.get("MULTIFR_TEST_DEVICE", "cpu")
SMALL_BACKBONES = {
    "wrmf": {"factors": 16},
    "softmax": {"factors": 16, "epochs": 6},
    "bprmf": {"factors": 16, "epochs": 12},
    "ngcf": {"factors": 8, "epochs": 12},
}


def small_data():
    return generate(400, 240, 9000, clusters=6)


def small_recipe(**settings):
    return Recipe(**{**SMALL_BACKBONES, **settings})


def small_problem(data=None, **settings):
    return make_problem(*hold_out_pairs(data or small_data()), small_recipe(**settings), TorchRuntime.create(DEVICE))


def train_briefly(data, recipe, events=None, **options):
    """A whole job, but for prices settling on fewer lists. For tests that do not judge how well they have."""
    with patch("multifr.fairness.equilibrium._MOST_PASSES", 1):
        return train(data, recipe, RunOptions(**{"device": DEVICE} | options), events)
