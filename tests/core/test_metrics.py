from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.metrics import ndcg_score

from multifr.data.groups import popularity_groups
from multifr.measurement import metrics

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 12))
def test_ndcg_agrees_with_scikit_learn(seed, k):
    rng = np.random.default_rng(seed)
    scores, truth = rng.random((6, 15)), rng.random((6, 15)) < 0.3
    ours = metrics.ndcg(np.argsort(-scores)[:, :k], csr_array(truth))
    assert ours.mean() == pytest.approx(ndcg_score(truth, scores, k=k))


def test_padding_is_neither_a_hit_nor_exposure():
    lists, relevant = np.array([[0, -1]]), csr_array([[1, 0, 1]])
    assert metrics.recall(lists, relevant).tolist() == [0.5]
    assert metrics.slot_counts(lists, 3).tolist() == [1, 0, 0]
    assert metrics.item_exposure(np.array([[2, 0, -1]]), 3).tolist() == [0.8, 0, 1]


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30).filter(any))
def test_gini_is_the_mean_absolute_difference_over_twice_the_mean(counts):
    counts = np.array(counts)
    expected = np.abs(counts[:, None] - counts).mean() / (2 * counts.mean())
    assert metrics.gini(counts) == pytest.approx(expected)


@given(seeds, st.integers(2, 6))
def test_consumer_disparity_is_the_mean_over_pairs(seed, n_groups):
    curves = np.random.default_rng(seed).random((n_groups, 5))
    expected = np.mean([np.square(one - other).sum() for one, other in combinations(curves, 2)])
    assert metrics.consumer_disparity(curves) == pytest.approx(expected)


def test_diversity_is_the_chance_that_two_slots_differ_in_popularity():
    popularity, slots = popularity_groups(np.arange(1, 6)), np.array([1, 0, 2, 0, 3])
    pairs = list(combinations(np.repeat(np.arange(5), slots), 2))
    assert metrics.diversity(slots, popularity) == pytest.approx(np.mean([one != other for one, other in pairs]))
    assert metrics.popularity_rate(slots, popularity) == 0.5


def test_figures_without_data_are_not_zero():
    assert np.isnan([metrics.gini(np.zeros(4)), metrics.consumer_disparity(np.ones((1, 3)))]).all()
