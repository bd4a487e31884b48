from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_1samp
from sklearn.metrics import ndcg_score

from benchmarks.synthetic import generate
from multifr.data.arrays import indicator
from multifr.data.groups import popularity_groups
from multifr.recipe import Recipe
from multifr.trainer.evaluation import sources
from multifr.trainer.evaluation.figures import table_disparity
from multifr.trainer.evaluation.methods import METHODS
from multifr.trainer.evaluation.plan import EvaluationPlan
from multifr.trainer.evaluation.saved import Saved
from multifr.trainer.evaluation.split import Source, split
from multifr.trainer.evaluation.summary import at_loss, over_seeds
from multifr.trainer.evaluation.trial import Trial

QUICK = Recipe(wrmf={"factors": 8, "iterations": 3, "regularisation": 5, "confidence": 3}, multi_fr={"steps": 2})


def shop(seed=0):
    """With some pairs that are seen but not liked, an unavailable item, and some undated positives."""
    data, rng = generate(80, 60, 1500, seed, clusters=3), np.random.default_rng(seed)
    seen = (data.liked + indicator(np.arange(80), rng.integers(60, size=80), (80, 60))).sign()
    times = np.where(rng.random(data.liked.nnz) < 0.1, np.nan, rng.random(data.liked.nnz))
    return Source("a shop", replace(data, seen=seen, available=np.arange(60) != 7), times)


@given(st.integers(0, 100), st.sampled_from(["random", "temporal"]))
def test_the_parts_share_out_the_positives_and_hide_the_held_out_ones(seed, rule):
    source = shop(seed)
    parts, listable = split(source, rule, seed), source.data.available
    train, validation, test = (part.toarray() for part in (parts.train.liked, parts.validation, parts.test))
    assert ((train + validation + test) == source.data.liked.toarray())[:, listable].all()
    assert ((parts.train.seen + validation + test) == source.data.seen.toarray())[:, listable].all()
    assert ((parts.known.seen + test) == source.data.seen.toarray())[:, listable].all()
    assert np.abs(test.sum(axis=1) - 0.2 * source.data.liked.sum(axis=1)).max() <= 1.5
    assert train[parts.judged_users()].any(axis=1).all()


def test_a_temporal_split_tests_on_each_users_newest():
    source = shop()
    parts, times = split(source, "temporal", 0), np.zeros((80, 60))
    times[source.data.liked.nonzero()] = np.nan_to_num(source.times)
    for earlier, later in ((parts.train.liked, parts.validation), (parts.validation, parts.test)):
        assert ((times * earlier.toarray()).max(axis=1) <= np.where(later.toarray(), times, 1).min(axis=1)).all()


def test_movielens_is_read_as_in_the_thesis(test_data):
    source = sources.movielens(test_data / "ml-100k")
    assert (source.data.liked.nnz, source.data.n_items) == (55_375, 1447)
    ratings = pd.read_csv(test_data / "ml-100k" / "u.data", sep="\t", names=["user", "item", "rating", "time"])
    assert (source.times == ratings.query("rating >= 4").sort_values(["user", "item"])["time"]).all()
    liked = source.filtered().data.liked
    assert np.diff(liked.indptr)[np.diff(liked.indptr) > 0].min() == 10


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    return Trial(shop(), EvaluationPlan(methods=(), recipe=QUICK), "wrmf", 0, Saved(tmp_path_factory.mktemp("saved")))


@pytest.mark.parametrize("name", METHODS)
def test_every_method_lists_only_what_it_may(trial, name):
    lists = METHODS[name].serve(trial, 10, METHODS[name].usual).lists
    assert lists.shape == (2, len(trial.users), 10)
    for user, items in zip(trial.users, lists[-1], strict=True):
        assert len(set(items) - {-1, 7, *trial.split.known.seen[[user]].indices}) == 10


def test_figures_equal_an_outside_computation(trial):
    lists = METHODS["plain"].serve(trial, 10, 0).lists
    figures, truth = trial.judge(10).figures(lists), trial.split.test[trial.users].toarray()
    assert figures["ndcg"] == pytest.approx(ndcg_score(truth, trial.scores(trial.backbone).clip(-1e9), k=10))
    slots = np.delete(np.bincount(lists[-1].ravel(), minlength=60), 7)
    for name, counts in {"gini": slots, "table_gini": slots[slots > 0]}.items():
        assert figures[name] == pytest.approx(np.abs(counts[:, None] - counts).mean() / (2 * counts.mean()))
    assert (figures["ndcg_loss"], figures["light_tenth_kept"], figures["worst_tenth_kept"]) == (0, 1, 1)


def test_the_loss_is_the_larger_of_ndcgs_and_of_hits_weighted_by_attention(trial):
    plain, truth = METHODS["plain"].serve(trial, 10, 0).lists, trial.split.test[trial.users].toarray()
    figures = trial.judge(10).figures(plain[:, :, ::-1])
    found = np.take_along_axis(truth, plain[-1], axis=1).sum(axis=0)
    assert figures["hits_loss"] == pytest.approx(
        1 - found[::-1] @ 0.8 ** np.arange(10) / (found @ 0.8 ** np.arange(10))
    )
    assert figures["loss"] == figures["hits_loss"] > figures["ndcg_loss"] > 0


def test_without_a_budget_prices_give_the_backbones_own_order(trial):
    assert (METHODS["prices"].serve(trial, 10, 0).lists == METHODS["plain"].serve(trial, 10, 0).lists).all()


def test_the_tables_disparity_has_its_known_ceiling():
    assert table_disparity(np.array([[4]]), popularity_groups(np.arange(1, 6))) == pytest.approx(1.317, abs=5e-4)


def test_large_data_is_judged_on_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("multifr.trainer.evaluation.trial.MOST_SCORES", 60 * 30)
    monkeypatch.setattr("multifr.trainer.evaluation.trial.FEWEST_SAMPLED_USERS", 10)
    sampled = Trial(shop(), EvaluationPlan(methods=(), recipe=QUICK), "wrmf", 0, Saved(tmp_path))
    assert sampled.judge(5).figures(METHODS["prices"].serve(sampled, 5, 0.05).lists)["ndcg"] > 0
    assert len(sampled.users) == 30


def test_sweeps_are_read_at_equal_accuracy():
    rows = [("plain", 0, 0, 0.9), ("a", 2, 0.08, 0.4), ("a", 1, 0.04, 0.8), ("b", 1, 0.1, 0.5), ("c", 1, 0.02, 0.7)]
    runs = pd.DataFrame([*rows, ("own", 1, 0.2, 0.1)], columns=["method", "strength", "loss", "gini"])
    equal = at_loss(runs.assign(backbone="wrmf", k=20, seed=0), 0.05, {"own"})
    assert list(equal["gini"]) == pytest.approx([0.9, 0.7, 0.7, 0.7, 0.1])
    assert list(equal["loss"]) == pytest.approx([0, 0.05, 0.05, 0.02, 0.2])


def test_intervals_are_students():
    values = [0.3, 0.34, 0.29, 0.33]
    summary = over_seeds(pd.DataFrame({"method": "a", "seed": range(4), "ndcg": values}), ["method"]).iloc[0]
    assert summary["ndcg"] + summary["margin_of_ndcg"] == pytest.approx(ttest_1samp(values, 0).confidence_interval()[1])
