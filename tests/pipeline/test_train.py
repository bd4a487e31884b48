import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from benchmarks.passes import serve_passes
from benchmarks.synthetic import generate
from multifr.data.arrays import indicator
from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.groups import Grouping
from multifr.data.robots import thinned
from multifr.errors import TrainingFailed
from multifr.fairness.policy import Policy
from multifr.measurement import metrics
from multifr.models.backbones import BACKBONES
from multifr.recipe import Recipe
from multifr.trainer.pipeline import RunOptions, train
from multifr.trainer.pipeline.backbone import fit_backbone
from tests.models.planted import DEVICE, small_data, small_problem, small_recipe, train_briefly

pytestmark = pytest.mark.slow

BRIEF = {"steps": 4, "checkpoints": 2}


def lists_for(model, data, fair=True):
    catalogue = Catalogue(data.available, data.item_groups)
    return serve_passes(model, catalogue, Policy(), np.arange(data.n_users), fair=fair)[0]


def dataset(pairs, shape):
    liked = indicator(*np.array(pairs, np.int32).reshape(-1, 2).T, shape)
    return Dataset(liked, liked, np.ones(shape[1], bool))


@pytest.fixture(scope="module")
def job():
    reports = []
    trained = train_briefly(small_data(), small_recipe(multi_fr=BRIEF), progress=lambda *report: reports.append(report))
    return trained, reports


def test_the_card_is_plain_json_and_describes_the_choice(job):
    card = job[0].card
    assert json.loads(json.dumps(card, allow_nan=False)) == card
    assert Recipe(**card["recipe"]) == small_recipe(multi_fr=BRIEF)
    (chosen,) = [point for point in card["pareto"] if point["chosen"]]
    figures = card["metrics"]
    assert chosen["non_dominated"] and chosen["within_budget"]
    assert {objective["name"]: objective["chosen"] for objective in card["objectives"]} == chosen["objectives"]
    assert card["pareto"][0]["ndcg"] == pytest.approx(0.95 * figures["ndcg"], rel=0.01)
    assert figures["ndcg"] > figures["popularity_ndcg"] + 2 * figures["ndcg_standard_error"]
    assert card["calibration"]["top_k_ndcg"] == pytest.approx(figures["ndcg"], abs=1e-3)
    assert figures["fair_exposure_gini"] < figures["exposure_gini"]


def test_the_candidates_hold_the_best_items_where_only_popularity_and_text_are_weighed():
    recipe = small_recipe(wrmf={"factors": 16, "regularisation": 5, "confidence": 3}, multi_fr={"enabled": False})
    card = train_briefly(generate(500, 1500, 30_000, clusters=6), recipe).card
    assert {signal["name"] for signal in card["signals"] if signal["used"]} == {"popularity", "text"}
    assert 0.95 < card["metrics"]["candidate_recall"] <= 1


def test_the_served_model_has_seen_everything(job):
    data = small_data()
    # All but what the very busiest users did beyond a keen shopper.
    counted, _ = thinned(Events.from_matrices(data.liked, data.seen)).matrices(data.liked.shape)
    assert (job[0].model.scoring.factors.positives == counted.sum(axis=0)).all() and counted.nnz > 0.97 * data.liked.nnz
    assert (np.diff(job[0].model.scoring.timelines.offsets) == np.diff(data.seen.indptr)).all()


def test_multi_fr_moves_fair_lists_towards_its_targets_and_leaves_top_k_alone():
    data, wanted = small_data(), {"producer_targets": {"seller": {"independent": 0.9}}, "checkpoints": 4}
    models = [
        train_briefly(data, small_recipe(accuracy_budget=0.15, multi_fr=settings)).model
        for settings in ({"enabled": False}, wanted)
    ]
    assert np.mean(lists_for(models[0], data, fair=False) == lists_for(models[1], data, fair=False)) > 0.95
    alone, tilted = (metrics.item_exposure(lists_for(model, data), data.n_items) for model in models)
    shares = [metrics.group_shares(exposure, data.item_groups["seller"])[1] for exposure in (alone, tilted)]
    assert shares[1] > shares[0] + 0.02
    assert metrics.gini(tilted) < metrics.gini(alone) + 0.015


def test_what_multi_fr_spends_on_the_vectors_comes_out_of_the_budget():
    settings = {"trains": "vectors", "rule": "thesis", "steps": 2, "checkpoints": 1, "learning_rate": 30}
    trained = train_briefly(small_data(), small_recipe(accuracy_budget=0.01, multi_fr=settings))
    (chosen,) = [point for point in trained.card["pareto"] if point["chosen"]]
    lost = 1 - chosen["ndcg"] / trained.card["pareto"][0]["ndcg"]
    assert trained.model.fairness.curve.losses[0] == pytest.approx(lost) and lost > 0.01
    assert trained.card["calibration"]["beta"] == 0


def test_moved_vectors_reach_the_plain_lists_and_the_blend_does_not_undo_them():
    data = replace(generate(200, 120, 5000, clusters=4), item_groups={})
    moving = BRIEF | {"trains": "group_vectors", "weights": {"producer:popularity": 1}, "rule": "last"}
    models = [
        train_briefly(data, small_recipe(accuracy_budget=0.5, multi_fr=moving | {"enabled": enabled})).model
        for enabled in (False, True)
    ]
    slots = [metrics.slot_counts(lists_for(model, data, fair=False), data.n_items) for model in models]
    before, after = (metrics.popularity_rate(each, models[0].popularity) for each in slots)
    assert after < before - 0.05
    np.testing.assert_array_equal(*(model.scoring.discovery.weights for model in models))


def test_an_extra_objective_moves_the_vectors_and_leaves_the_groups_to_the_prices(job):
    extra = [{"kind": "pairwise", "attribute": "seller"}]
    trained = train_briefly(small_data(), small_recipe(multi_fr=BRIEF, extra_objectives=extra))
    *groups, pairwise = trained.card["objectives"]
    assert pairwise["name"] == "pairwise:seller" and pairwise["chosen"] < pairwise["backbone"]
    assert [each["name"] for each in groups] == list(trained.card["pareto"][0]["objectives"])
    assert list(trained.card["pareto"][0]["objectives"]) == list(job[0].card["pareto"][0]["objectives"])
    assert trained.model.fairness.tilt.offsets.any()


def test_progress_only_rises_and_ends_at_one(job):
    fractions, stages = zip(*job[1], strict=True)
    assert list(fractions) == sorted(fractions) and fractions[-1] == 1
    assert list(dict.fromkeys(stages)) == list(job[0].card["seconds"])


@pytest.mark.skipif(DEVICE != "cpu", reason="CUDA adds in no fixed order")
def test_a_seed_fixes_the_result(job):
    again = train_briefly(small_data(), small_recipe(multi_fr=BRIEF))
    assert again.card["pareto"] == job[0].card["pareto"]
    np.testing.assert_array_equal(again.model.scoring.factors.users, job[0].model.scoring.factors.users)


@pytest.mark.parametrize("stage", ["backbone", "multi_fr", "calibrate"])
def test_the_progress_callback_cancels_in_the_middle_of_a_stage(stage):
    stages = []

    def progress(fraction, current):
        stages.append(current)
        if stages.count(stage) == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train_briefly(generate(100, 60, 1500, clusters=3), small_recipe(multi_fr=BRIEF), progress=progress)
    assert stages[-1] == stage


@pytest.mark.parametrize(
    ("pairs", "shape", "message"),
    [
        ([], (0, 0), "no positive interactions"),
        ([], (3, 3), "no positive interactions"),
        ([(0, 0), (1, 0), (2, 1)], (3, 3), "no user has two positive interactions"),
    ],
)
def test_too_little_data_is_refused_with_the_cause(pairs, shape, message):
    with pytest.raises(TrainingFailed, match=message):
        train(dataset(pairs, shape), Recipe(), RunOptions(DEVICE))


@pytest.mark.parametrize("name", ["bprmf", "ngcf"])
def test_divergence_fails_with_the_cause(name):
    with pytest.raises(TrainingFailed, match=r"diverged.*learning rate"):
        train(small_data(), Recipe(backbone=name, **{name: {"learning_rate": 1e30}}), RunOptions(DEVICE))


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6)), max_size=25),
    st.lists(st.booleans(), min_size=7, max_size=7),
    st.sampled_from(list(BACKBONES)),
)
def test_tiny_data_trains_and_serves(pairs, available, backbone):
    data = dataset([(0, 0), (0, 1), *pairs], (6, 8))
    sparse_labels = Grouping.from_codes(["a", "b", "unused"], np.array([0, 1, -1, -1, 0, 1, -1, 0]))
    data = replace(data, available=np.array([True, *available]), item_groups={"kind": sparse_labels})
    brief = {"epochs": 1, "factors": 4}
    trained = train_briefly(
        data, Recipe(backbone=backbone, wrmf={"factors": 4}, bprmf=brief, ngcf=brief, multi_fr=BRIEF)
    )
    json.dumps(trained.card, allow_nan=False)
    eligible = (data.seen.toarray() == 0) & data.available
    for user, items in enumerate(lists_for(trained.model, data)):
        assert sorted(items[items >= 0]) == np.flatnonzero(eligible[user]).tolist()


def test_empty_rows_unavailable_items_and_no_attributes():
    whole = small_data().liked.tocoo()
    liked = indicator(2 * whole.row, 2 * whole.col, (2 * whole.shape[0], 2 * whole.shape[1]))
    data = Dataset(liked, liked, np.arange(liked.shape[1]) % 4 == 0)
    trained = train_briefly(data, small_recipe(multi_fr=BRIEF))
    assert [objective["name"] for objective in trained.card["objectives"]] == ["accuracy", "producer:popularity"]
    lists = lists_for(trained.model, data)
    assert (lists[:, 0] >= 0).all() and data.available[lists[lists >= 0]].all()


@pytest.mark.parametrize(
    "body",
    [
        {"backbone": "svd"},
        {"epochs": 3},
        {"wrmf": {"factors": 10**6}},
        {"accuracy_budget": float("nan")},
        {"multi_fr": {"accuracy_floors": []}},
        {"consumer_groups": [" "]},
    ],
)
def test_a_bad_recipe_names_its_field(body):
    with pytest.raises(ValidationError) as error:
        Recipe(**body)
    assert error.value.errors()[0]["loc"][0] == next(iter(body))


def test_with_many_positives_the_search_runs_on_a_sample_and_every_user_gets_a_vector(monkeypatch):
    problem = small_problem()
    problem = replace(problem, users=problem.users[::5], held_out=problem.held_out[::5])
    whole = problem.judge(fit_backbone(problem)[1].factors).ndcg
    monkeypatch.setattr("multifr.trainer.pipeline.backbone.MOST_SEARCHED", problem.train.liked.nnz / 5)
    factors = fit_backbone(problem)[1].factors
    assert factors.users.any(1).tolist() == (np.diff(problem.train.liked.indptr) > 0).tolist()
    assert problem.judge(factors).ndcg > 0.9 * whole
