"""Small synthetic problems for the tests of training. MULTIFR_TEST_DEVICE=cuda runs them on a GPU."""

import os

from benchmarks.synthetic import generate
from multifr.models.runtime import TorchRuntime
from multifr.recipe import Recipe
from multifr.trainer.pipeline.backbone import hold_out_pairs, make_problem

DEVICE = os.environ.get("MULTIFR_TEST_DEVICE", "cpu")
SMALL_BACKBONES = {
    "wrmf": {"factors": 16},
    "bprmf": {"factors": 16, "epochs": 12},
    "ngcf": {"factors": 8, "epochs": 12},
}


def small_data():
    return generate(400, 240, 9000, clusters=6)


def small_recipe(**settings):
    return Recipe(**{**SMALL_BACKBONES, **settings})


def small_problem(data=None, **settings):
    return make_problem(*hold_out_pairs(data or small_data()), small_recipe(**settings), TorchRuntime.create(DEVICE))
