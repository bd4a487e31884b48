import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from multifr.errors import InvalidInput
from multifr.recipe import Recipe
from multifr.trainer.pipeline.backbone import fit_backbone
from multifr.trainer.pipeline.multi_fr import MultiFr
from multifr.trainer.pipeline.selection import Checkpoint, least_misery, non_dominated, select
from tests.models.planted import small_problem


@pytest.fixture(scope="module")
def fit():
    return fit_backbone(small_problem())[1]


def run(fit, multi_fr, **settings):
    training = MultiFr(small_problem(multi_fr={"trains": "group_vectors"} | multi_fr, **settings))
    training.train_vectors(fit)
    return training.vectors


@given(arrays(np.int8, st.tuples(st.integers(1, 8), st.integers(1, 4)), elements=st.integers(0, 3)))
def test_the_pareto_set_matches_its_definition(values):
    expected = [not any((other <= row).all() and (other < row).any() for other in values) for row in values]
    assert non_dominated(values).tolist() == expected


def test_least_misery_ignores_the_objectives_scales():
    values = np.array([[100, 0.09], [150, 0.04], [190, 0.02], [200, 0.01]])
    assert least_misery(values, np.ones(4, bool)) == 1
    assert least_misery(values, np.array([True, False, True, True])) == 2


@pytest.mark.parametrize(("ndcg", "expected"), [(0.99, 1), (0.97, 0)])
def test_the_backbone_is_chosen_only_when_nothing_else_is_within_budget(ndcg, expected):
    points = [(1, 0.7), (ndcg, 0.6), (0.5, 0.1)]
    checkpoints = [Checkpoint(0, 0, 0, None, {"accuracy": 1 - n, "producer:popularity": d}) for n, d in points]
    assert select(checkpoints, Recipe(), 0.4).index == expected
    assert select(checkpoints, Recipe(multi_fr={"rule": "last"}), 0.4).index == 2


@pytest.mark.parametrize("budget", [0.02, 0.2])
def test_the_chosen_model_is_fairer_and_within_its_part_of_the_budget(fit, budget):
    selection = run(fit, accuracy_budget=budget, multi_fr={"steps": 16, "checkpoints": 4})
    assert selection.ndcg_lost <= 0.4 * budget
    assert selection.chosen.values["producer:popularity"] < selection.start.values["producer:popularity"]
    for checkpoint in selection.checkpoints:
        if checkpoint.alpha:
            assert checkpoint.alpha["accuracy"] >= checkpoint.floor - 1e-5
            assert sum(checkpoint.alpha.values()) == pytest.approx(1, abs=1e-4)


def test_a_round_that_leaps_past_the_budget_ends_and_finds_a_point_inside(fit):
    weights = {"producer:popularity": 1}
    selection = run(fit, multi_fr={"weights": weights, "accuracy_floors": [0], "steps": 400, "checkpoints": 20})
    assert selection.checkpoints[-1].step == 20 and not selection.within_budget[-1]
    assert selection.index > 0 and selection.within_budget[selection.index]


def test_the_thesis_rule_runs_five_unguarded_rounds(fit):
    selection = run(fit, multi_fr={"rule": "thesis", "steps": 2, "checkpoints": 1, "learning_rate": 30})
    assert [(each.round, each.floor) for each in selection.checkpoints[1:]] == [(n, 0) for n in range(5)]
    assert selection.within_budget.all() and min(each.ndcg for each in selection.checkpoints) < selection.start.ndcg


def test_fixed_weights_replace_mgda(fit):
    weights = {"accuracy": 0.6, "Producer:Seller": 0.2}
    alpha = run(fit, multi_fr={"weights": weights, "steps": 1}).checkpoints[-1].alpha
    assert {name: weight for name, weight in alpha.items() if weight} == {"accuracy": 0.75, "producer:seller": 0.25}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": {"speed": 1}}, "no objective 'speed'.*producer:popularity"),
        ({"weights": {"accuracy": 0}}, "all are 0"),
        ({"producer_targets": {"colour": "flat"}}, "'colour' is not being balanced"),
    ],
)
def test_mistaken_settings_are_refused_before_any_fit(settings, message):
    with pytest.raises(InvalidInput, match=message):
        MultiFr(small_problem(multi_fr=settings))
