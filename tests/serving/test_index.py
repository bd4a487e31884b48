from dataclasses import replace

import numpy as np
import pytest

from benchmarks.policy import share
from benchmarks.policy_speed import index_against_exact, synthetic_trial
from multifr.data.groups import Grouping
from multifr.data.catalogue import Catalogue
from multifr.ranking.model import ServingModel
from multifr.ranking.simulation import padded
from multifr.scoring.index import BlockIndex
from tests.serving.fitting import ranker_of, traffic
from tests.serving.promises import check_lists_are_full_and_eligible

N_ITEMS = 24_000


@pytest.fixture(scope="module")
def large():
    trial = synthetic_trial(N_ITEMS, n_users=600, factors=24)
    return replace(trial, model=ServingModel.from_arrays(trial.model.to_arrays()))


def test_the_index_holds_every_item_once_and_reads_few(large):
    index = large.model.items.index
    assert sorted([*index.head, *index.keys[index.keys >= 0]]) == list(range(N_ITEMS))
    assert index.probes < len(index.keys) / 5


def test_the_head_grows_where_length_and_not_direction_makes_the_best_items():
    rng = np.random.default_rng(0)
    factors = (rng.standard_normal((60_000, 32)) * rng.lognormal(0, 0.6, (60_000, 1))).astype(np.float32)
    users = rng.standard_normal((300, 32), np.float32)
    index = BlockIndex.build(factors, np.arange(len(factors)), users[:200], rng)
    assert len(index.head) > 1024
    assert index.probes <= 32
    found, best = [], []
    for user in users[200:]:
        read = index.keys[np.argsort(-user @ index.centres)[: index.probes]]
        found.append(np.sort(factors[np.append(index.head, read[read >= 0])] @ user)[-20:])
        best.append(np.sort(factors @ user)[-20:])
    assert np.mean(found) >= 0.995 * np.mean(best)


def test_quality_is_that_of_the_exact_policy(large):
    figures = index_against_exact(large)
    assert figures["NDCG over exact"] == pytest.approx(1, abs=0.01)
    assert figures["Gini less exact"] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("seed", range(12))
def test_every_list_has_exactly_the_eligible_items_it_can(large, seed):
    check_lists_are_full_and_eligible(large, seed, new_items=seed % 2 * 1500)


def test_a_filter_finds_nearly_the_best_items_that_pass(large):
    ranker, allowed = ranker_of(large), large.data.item_groups["seller"].codes == 1
    found = []
    for request in traffic(large, 50):
        scores = np.where(allowed, large.model.item_factors @ request.vector, -np.inf)
        scores[request.excluded] = -np.inf
        (ranked,) = ranker.rank([replace(request, fair=False, allowed=allowed)])
        found.append(np.isin(ranked.items, np.argsort(-scores)[:20]).mean())
    assert np.mean(found) > 0.95


def test_a_floor_holds_for_a_few_items_that_the_index_would_not_find(large):
    obscure = np.isin(np.arange(N_ITEMS), np.argsort(np.linalg.norm(large.model.item_factors, axis=1))[:40])
    catalogue = Catalogue(large.data.available, {"maker": Grouping.from_codes(("small",), np.where(obscure, 0, -1))})
    ranker = ranker_of(large, catalogue, targets=[{"attribute": "maker", "group": "small", "min_share": 0.1}])
    lists = padded(ranker.rank(traffic(large, 2000)), 20)
    assert share(lists[1000:], obscure.astype(float)) == pytest.approx(0.1, abs=0.01)


def test_long_traffic_keeps_spending_the_budget(large):
    allowed = large.model.calibration.curve.strength(0.05).predicted_loss
    lists = ranker_of(large).rank(traffic(large, 8000))[-2000:]
    assert 1 - np.mean([ranked.utility_kept for ranked in lists]) == pytest.approx(allowed, rel=0.25)


def test_similar_items_are_those_of_a_full_scan(large):
    exact = replace(large, model=replace(large.model, items=replace(large.model.items, index=None)))
    ours, theirs = ranker_of(large), ranker_of(exact)
    assert np.mean([np.isin(ours.similar(item, 10)[0], theirs.similar(item, 10)[0]) for item in range(30)]) > 0.85
