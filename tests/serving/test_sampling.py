from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from multifr.fairness import sampling

DRAWS = 30_000


def plackett_luce(scores, order):
    weights, chance = np.exp(scores), 1.0
    for place, item in enumerate(order):
        chance *= weights[item] / (weights.sum() - weights[list(order[:place])].sum())
    return chance


def offer(scores, temperature, lists=1, lifts=0.0, head=0):
    scores = np.tile(scores, (lists, 1))
    return sampling.Offer(scores, np.zeros_like(scores) + lifts, np.full(lists, temperature), np.full(lists, head))


def steered_by_nothing(offer, k, rng):
    return sampling.sample_steered(offer, np.zeros_like(offer.scores), np.ones(len(offer.scores), int), k, rng)


@pytest.mark.parametrize("sample", [sampling.sample, steered_by_nothing])
def test_frequencies_match_the_exact_probabilities(sample):
    scores = np.array([1.0, 0.7, 0.65, 0.2, 0.0], np.float32)
    lifts = np.array([0, 0.5, 0, 0.3, 0.1], np.float32)
    lists = sample(offer(scores - lifts, 0.5, DRAWS, lifts), 3, np.random.default_rng(0))
    counts, orders = Counter(map(tuple, lists.tolist())), list(permutations(range(5), 3))
    expected = [DRAWS * plackett_luce(scores.astype(float) / 0.5, order) for order in orders]
    assert chisquare([counts[order] for order in orders], expected).pvalue > 0.001


def test_drawing_noise_only_for_candidates_matches_drawing_it_for_all():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal(2000).astype(np.float32)
    temperature = 0.05 * np.sort(scores)[-200:].std()
    ours = sampling.sample(offer(scores, temperature, 2000), 20, rng)
    full = np.argsort(-(scores + temperature * rng.gumbel(size=(2000, 2000))))[:, :20]
    difference = np.bincount(ours.ravel(), minlength=2000) - np.bincount(full.ravel(), minlength=2000)
    assert np.abs(difference).max() / 2000 < 0.05


def test_a_group_price_buys_the_head_of_a_list_and_not_its_foot():
    scores = np.linspace(1, 0, 200, dtype=np.float32)
    bonus = np.where(np.arange(200) >= 100, 0.6, 0).astype(np.float32)[None]
    listed = sampling.sample_steered(offer(scores, 0), bonus, np.ones(1, int), 20, np.random.default_rng(0))[0]
    assert (listed[:4] >= 100).all()
    assert (listed[10:] < 100).all()


@pytest.mark.parametrize("sample", [sampling.sample, steered_by_nothing])
def test_the_head_of_a_list_ignores_item_prices(sample):
    listed = sample(offer(np.arange(8.0, 0, -1), 0, lifts=2 * np.arange(8.0), head=2), 5, np.random.default_rng(0))
    assert listed.tolist() == [[0, 1, 7, 6, 5]]


@given(width=st.integers(1, 5000), count=st.integers(1, 30), distinct=st.sampled_from([3, 10**6]))
def test_top_columns_are_those_of_a_sort(width, count, distinct):
    values = np.random.default_rng(width).integers(distinct, size=(3, width)).astype(np.float32)
    for row, columns in zip(values, sampling.top_columns(values, count), strict=True):
        assert len(set(columns)) == len(columns)
        assert sorted(row[columns]) == sorted(row)[-count:]


@given(width=st.integers(1, 300), seen=st.integers(0, 50))
def test_worth_keeps_the_order_and_flattens_only_what_lies_below_the_fortieth_best(width, seen):
    scores = np.sort(np.random.default_rng(width).standard_normal(width))[::-1]
    row = np.append(scores, np.full(seen, -np.inf))[None]
    worth = sampling.worth(row, sampling.best_scores(row, 200))[0]
    assert worth[0] == pytest.approx(scores[0])
    assert np.diff(worth[:width]) == pytest.approx(np.diff(scores) * np.where(np.arange(1, width) < 40, 1, 0.3))
    assert (worth[width:] == -np.inf).all()


def test_spread_is_that_of_the_best_200_listable_scores():
    scores = np.random.default_rng(0).standard_normal((3, 500)).astype(np.float32)
    scores[1, 50:], scores[2] = -np.inf, -np.inf
    expected = [np.sort(scores[0])[-200:].std(), scores[1, :50].std(), 0]
    assert sampling.spreads(sampling.best_scores(scores, 300)) == pytest.approx(expected, rel=1e-4)
    assert sampling.spreads(sampling.best_scores(scores[:1], 200)) == pytest.approx(expected[:1], rel=1e-4)
