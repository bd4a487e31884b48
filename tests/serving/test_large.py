"""Fairness where only some hundreds of a catalogue's items are scored for a list."""

import numpy as np
import pytest

from benchmarks.policy import answers, share
from benchmarks.policy_speed import retrieval_against_whole, synthetic_trial
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.scoring.query import Query
from tests.serving.fitting import ranker_of, traffic
from tests.serving.promises import check_lists_are_full_and_eligible

pytestmark = pytest.mark.slow

N_ITEMS = 24_000


@pytest.fixture(scope="module")
def large():
    return synthetic_trial(N_ITEMS, n_users=600, factors=24)


def test_lists_are_as_good_and_as_fair_as_from_scoring_every_item(large):
    figures = retrieval_against_whole(large)
    assert figures["NDCG over whole"] == pytest.approx(1, abs=0.02)
    assert figures["Gini of exposure less whole"] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("seed", range(8))
def test_every_list_has_exactly_the_eligible_items_it_can(large, seed):
    check_lists_are_full_and_eligible(large, seed, new_items=seed % 2 * 1500)


def test_a_floor_holds_for_a_few_items_that_retrieval_would_not_find(large):
    obscure = np.isin(np.arange(N_ITEMS), np.argsort(np.linalg.norm(large.model.scoring.factors.items, axis=1))[:40])
    catalogue = Catalogue(large.data.available, {"maker": Grouping.from_codes(("small",), np.where(obscure, 0, -1))})
    ranker = ranker_of(large, catalogue, targets=[{"attribute": "maker", "group": "small", "min_share": 0.1}])
    assert share(answers(ranker, traffic(large, 1500))[500:], obscure) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    "target", [{"group": "small", "min_share": 0.5}, {"group": "large", "max_share": 0.5}], ids=["floor", "ceiling"]
)
def test_a_rare_group_gets_its_share_with_each_users_best_items_of_it(large, target):
    small = np.arange(N_ITEMS) % 30 == 0
    catalogue = Catalogue(large.data.available, {"maker": Grouping.from_codes(("large", "small"), small.astype(int))})
    ranker = ranker_of(large, catalogue, accuracy_budget=0, targets=[{"attribute": "maker", **target}])
    queries, members, hits = traffic(large, 1000), np.flatnonzero(small), []
    lists = answers(ranker, queries)
    assert share(lists[500:], small) == pytest.approx(0.5, abs=0.02)
    for query, listed in zip(queries[-100:], lists[-100:], strict=True):
        keys, chances = large.scorer.score(Query(query.history), ranker.pool, members)
        best = keys[np.argsort(-chances * small[keys])[: np.count_nonzero(small[listed])]]
        hits += np.isin(listed[small[listed]], best).tolist()
    assert np.mean(hits) > 0.95


def test_long_traffic_keeps_spending_the_budget(large):
    ranker, queries = ranker_of(large), traffic(large, 4000)
    kept = [ranked.utility_kept for start in range(0, 4000, 50) for ranked in ranker.rank(queries[start : start + 50])]
    assert 1 - np.mean(kept[-1500:]) == pytest.approx(1 - np.mean(kept[:1500]), rel=0.3)
    assert np.mean(kept[-1500:]) < 0.99
