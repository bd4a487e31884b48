from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_1samp
from sklearn.metrics import ndcg_score

from benchmarks.synthetic import generate
from multifr.data.events import CHOSEN, REJECTED, Events
from multifr.data.groups import popularity_groups
from multifr.errors import InvalidInput
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.policy import Policy
from multifr.ranking.ranker import Ranker
from multifr.recipe import Recipe
from multifr.scoring.scorer import Scorer
from multifr.trainer.evaluation import sources
from multifr.trainer.evaluation.figures import table_disparity
from multifr.trainer.evaluation.methods import METHODS, PRICED
from multifr.trainer.evaluation.plan import SERVED, EvaluationPlan
from multifr.trainer.evaluation.rerankers import RERANKERS
from multifr.trainer.evaluation.saved import Saved
from multifr.trainer.evaluation.sources import Source
from multifr.trainer.evaluation.split import split_by_user
from multifr.trainer.evaluation.summary import at_loss, over_seeds
from multifr.trainer.evaluation.workbench import Workbench
from multifr.trainer.pipeline.backbone import with_events
from multifr.trainer.pipeline.replay import replay

QUICK = Recipe(
    wrmf={"factors": 8, "iterations": 3, "regularisation": 5, "confidence": 3},
    multi_fr={"steps": 2, "accuracy_floors": [0.5]},
)


def shop(seed=0):
    """With some dislikes, some pairs that have two events, an unavailable item, and some undated events."""
    data, rng = generate(80, 60, 1500, seed, clusters=3), np.random.default_rng(seed)
    users, items = np.hstack([data.liked.nonzero(), [np.arange(160) // 2, rng.integers(60, size=160)]])
    effects = np.where(np.arange(len(users)) < len(users) - 80, CHOSEN, REJECTED)
    events = Events.of(users, items, 1e6 * rng.random(len(users)), effects, dated=rng.random(len(users)) > 0.1)
    return Source("a shop", with_events(replace(data, available=np.arange(60) != 7), events), events)


@given(st.integers(0, 100), st.booleans())
def test_the_parts_share_out_the_positives_and_hide_the_held_out_ones(seed, temporal):
    source = shop(seed)
    split, listable, test = split_by_user(source, temporal, seed, 80), source.data.available, np.zeros((80, 60))
    (train, validation), test[split.users] = split.parts, split.test.toarray()
    for part in ("liked", "seen"):
        assert (getattr(train, part) + validation + test == getattr(source.data, part).toarray())[:, listable].all()
        assert (getattr(split.known, part) + test == getattr(source.data, part).toarray())[:, listable].all()
    assert not test[split.holdout.past.users, split.holdout.past.items].any()
    assert np.abs(test.sum(axis=1) - 0.2 * source.data.liked.sum(axis=1)).max() <= 1.5
    assert train.liked[split.users].sum(axis=1).all()


def test_a_temporal_split_tests_on_each_users_newest():
    source, times = shop(), np.full((80, 60), np.nan)
    split, liked = split_by_user(source, True, 0, 80), source.events[source.events.dated & (source.events.effects > 0)]
    np.fmin.at(times, (liked.users, liked.items), liked.times)
    times, (train, validation) = np.nan_to_num(times)[split.users], split.parts
    for earlier, later in ((train.liked[split.users], validation[split.users]), (validation[split.users], split.test)):
        assert ((times * earlier.toarray()).max(axis=1) <= np.where(later.toarray(), times, 1e6).min(axis=1)).all()


def test_movielens_is_read_as_in_the_thesis(test_data):
    source = sources.movielens(test_data / "ml-100k")
    assert (source.data.liked.nnz, source.data.n_items) == (55_375, 1447)
    ratings = pd.read_csv(test_data / "ml-100k" / "u.data", sep="\t", names=["user", "item", "rating", "time"])
    assert (source.events.times == ratings.query("rating >= 4")["time"]).all()
    liked = source.filtered().data.liked
    assert np.diff(liked.indptr)[np.diff(liked.indptr) > 0].min() == 10


@pytest.fixture(scope="module")
def bench_for(tmp_path_factory):
    saved = Saved(tmp_path_factory.mktemp("saved"))

    @cache
    def bench(backbone, split="random"):
        return Workbench(shop(), EvaluationPlan(tuple(METHODS), split=split, recipe=QUICK), backbone, 0, saved)

    return bench


@pytest.fixture
def bench(bench_for):
    return bench_for("wrmf")


@pytest.mark.parametrize(
    ("backbone", "split", "name"),
    [
        *(("wrmf", "random", name) for name in METHODS if name not in PRICED),
        *((SERVED, "random", name) for name in ("plain", *PRICED, "mgda", "slim-users", *RERANKERS)),
        *((SERVED, "replay", name) for name in ("plain", "default", "slim-items", "p-mmf")),
        ("wrmf", "replay", "multi-fr"),
    ],
)
def test_every_method_lists_only_what_it_may(bench_for, backbone, split, name):
    bench, events = bench_for(backbone, split), shop().events
    lists, moments = METHODS[name].serve(bench, 5, METHODS[name].usual).lists, bench.split.holdout.moments
    assert lists.shape == (2, len(moments), 5)
    for moment, items in zip(moments, lists[-1], strict=True):
        own = events[events.users == moment.user]
        if split == "replay":
            # What is sold out today could be had at the time.
            barred = set(own.items[(own.times < moment.time) & (own.effects < 0)]) - set(own.items[own.effects > 0])
        else:
            barred = {7, *own.items} - set(moment.relevant)
        assert len(set(items) - {-1, *barred}) == 5


@pytest.mark.parametrize("name", ["plain", "default"])
def test_a_replay_judges_the_very_lists_that_the_services_ranker_gives(bench_for, name):
    bench = bench_for(SERVED, "replay")
    split, model = bench.split, bench.version(bench.recipe)[0]
    scorer = Scorer(model.scoring)
    ranker, served = Ranker(scorer, model.fairness, split.catalogue, Policy(), seed=0), []
    for moment, _ in replay(scorer, split.holdout):
        history = scorer.histories.of(moment.user)
        served += ranker.rank([ListQuery(history, 5, split.repeats, user=moment.user, fair=name == "default")])
    assert (METHODS[name].serve(bench, 5, METHODS[name].usual).lists[0] == padded(served, 5)).all()
    assert model.scoring.newest < split.holdout.moments[0].time


def test_figures_equal_an_outside_computation(bench):
    lists = METHODS["plain"].serve(bench, 10, 0).lists
    figures, truth = bench.judge.figures(lists), bench.split.test.toarray()
    assert figures["ndcg"] == pytest.approx(ndcg_score(truth, bench.reranking(10).scores.clip(-1e9), k=10))
    slots = np.delete(np.bincount(lists[-1].ravel(), minlength=60), 7)
    for name, counts in {"gini": slots, "table_gini": slots[slots > 0]}.items():
        assert figures[name] == pytest.approx(np.abs(counts[:, None] - counts).mean() / (2 * counts.mean()))
    assert (figures["ndcg_loss"], figures["light_tenth_kept"], figures["worst_tenth_kept"]) == (0, 1, 1)


def test_the_loss_is_the_larger_of_ndcgs_and_of_hits_weighted_by_attention(bench):
    plain, truth = METHODS["plain"].serve(bench, 10, 0).lists, bench.split.test.toarray()
    figures, attention = bench.judge.figures(plain[:, :, ::-1]), 0.8 ** np.arange(10)
    found = np.take_along_axis(truth, plain[-1], axis=1).sum(axis=0)
    assert figures["hits_loss"] == pytest.approx(1 - found[::-1] @ attention / (found @ attention))
    assert figures["loss"] == figures["hits_loss"] > figures["ndcg_loss"] > 0


def test_without_a_budget_prices_give_the_plain_order(bench_for):
    bench = bench_for(SERVED)
    assert (METHODS["prices"].serve(bench, 10, 0).lists == METHODS["plain"].serve(bench, 10, 0).lists).all()


def test_the_tables_disparity_has_its_known_ceiling():
    assert table_disparity(np.array([[4]]), popularity_groups(np.arange(1, 6))) == pytest.approx(1.317, abs=5e-4)


@pytest.mark.parametrize("split", ["random", "replay"])
def test_large_data_is_judged_on_a_sample_only_where_a_method_reads_whole_rows(tmp_path, monkeypatch, split):
    monkeypatch.setattr("multifr.trainer.evaluation.plan.MOST_SCORES", 60 * 30)
    monkeypatch.setattr("multifr.trainer.evaluation.plan.FEWEST_SAMPLED", 10)
    sampled, whole = (
        Workbench(shop(), EvaluationPlan((name,), split=split), SERVED, 0, Saved(tmp_path)).split.users
        for name in ("fairrec", "default")
    )
    assert 20 < len(sampled) <= 30 and len(whole) > 60
    with pytest.raises(InvalidInput, match="at most 180 items, not 200"):
        EvaluationPlan(("fairrec",)).most_moments(200)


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
