from dataclasses import replace

import numpy as np
import pytest

from benchmarks.public_data import load, split
from benchmarks.quality import figures
from multifr.models.factors import TopItems
from multifr.models.runtime import TorchRuntime
from multifr.recipe import Recipe
from multifr.trainer.pipeline.backbone import fit_backbone, hold_out_pairs, make_problem
from multifr.trainer.pipeline.multi_fr import MultiFr
from tests.models.planted import DEVICE, train_briefly


@pytest.fixture(scope="module")
def ml_100k(test_data):
    return load(test_data / "ml-100k")


def test_multi_fr_lowers_the_refitted_models_popularity_disparity_on_unseen_data(ml_100k):
    seed = 0
    liked, test = split(ml_100k.liked, seed)
    data, recipe, runtime = (
        replace(ml_100k, liked=liked, seen=liked),
        Recipe(multi_fr={"trains": "group_vectors"}),
        TorchRuntime.create(DEVICE, seed),
    )
    problem = make_problem(*hold_out_pairs(data, seed), recipe, runtime)
    (backbone, fit), multi_fr = fit_backbone(problem), MultiFr(problem)
    multi_fr.train_vectors(fit)
    refit, top_items = backbone.refit(liked, runtime), TopItems(np.arange(data.n_users), liked, data.available, runtime)
    lists = [top_items(factors, 20).cpu().numpy() for factors in (refit, multi_fr.adjusted(refit, liked))]
    plain, fair = (figures(each, each, data, test) for each in lists)
    assert fair["Di popularity"] < 0.98 * plain["Di popularity"]
    assert fair["ndcg"] > 0.97 * plain["ndcg"]


def test_lists_get_the_hits_that_their_chances_promise(ml_100k):
    """Some users choose a hundred items at once, of which many are not proposed, and others only a few."""
    recipe = Recipe(wrmf={"factors": 16, "regularisation": 5, "confidence": 3}, multi_fr={"enabled": False})
    figures = train_briefly(ml_100k, recipe).card["metrics"]
    assert figures["hits_over_expected"] == pytest.approx(1, abs=0.1)
