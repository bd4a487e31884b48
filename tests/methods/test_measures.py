from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

from multifr.data.groups import popularity_groups
from multifr.measurement import measures


def divergences(counts, n_protected, n_items):
    """Of lists given by their protected items in each block of ten."""
    marked = np.array([[slot < count for count in blocks for slot in range(10)] for blocks in counts])
    return measures.prefix_divergences(measures.prefix_shares(marked), n_protected, n_items)


def test_prefix_divergences_by_hand():
    found = divergences([(1, 5)], 30, 100)
    first, second = 1 / np.log2(10), 1 / np.log2(20)
    assert found["rnd"] == pytest.approx(0.2 * first / (0.7 * (first + second)))
    kl = 0.1 * np.log(0.1 / 0.3) + 0.9 * np.log(0.9 / 0.7)
    assert found["rkl"] == pytest.approx(kl * first / (np.log(1 / 0.3) * (first + second)))
    assert found["rrd"] == pytest.approx((3 / 7 - 1 / 9) * first / ((9 - 3 / 7) * first + (19 - 3 / 7) * second))


@given(st.integers(1, 40), st.integers(1, 40))
def test_the_worst_possible_list_scores_one(n_protected, n_others):
    n_others = max(n_others, 21 - n_protected)
    counts = [pair for pair in product(range(11), repeat=2) if 20 - n_others <= sum(pair) <= n_protected]
    for values in divergences(counts, n_protected, n_protected + n_others).values():
        assert values.max() == pytest.approx(1)
        assert values.min() >= -1e-12


def test_prefix_divergences_need_ten_slots_and_two_groups():
    short = measures.prefix_divergences(measures.prefix_shares(np.ones((1, 9), bool)), 5, 20)
    assert np.isnan([*short.values(), *divergences([(0,)], 0, 50).values()]).all()


def test_attention_gap_takes_the_kindest_plausible_reader():
    # The first of two ranks gets 1/(2 - λ), from 1/1.9 to 1/1.5.
    first = np.array([[True, False]])
    assert measures.attention_gap(first, 0.5) == pytest.approx(1 / 1.9 - 0.5)
    assert measures.attention_gap(first, 0.625) == pytest.approx(0)
    assert measures.attention_gap(first, 0.9) == pytest.approx(0.9 - 1 / 1.5)


def test_protected_ratio_of_the_long_tail():
    protected = measures.long_tail(popularity_groups(np.array([0, 1, 2, 3, 4, 5])))
    assert measures.protected_ratio(np.array([1, 0, 0, 0, 2, 12]), protected) == 0.25
    assert np.isnan(measures.protected_ratio(np.array([1, 0, 0, 0, 2, 0]), protected))


def test_expected_exposure_by_hand():
    relevant, candidates = csr_array([[1.0, 1, 0]]), np.array([3])
    fixed = measures.expected_exposure(np.array([[[0, 1, 2]]]), relevant, candidates, 0.5)
    assert np.ravel(fixed) == pytest.approx([1.3125, 1.1875, 0.125])
    alternating = measures.expected_exposure(np.array([[[0, 1, 2]], [[1, 0, 2]]]), relevant, candidates, 0.5)
    assert alternating.loss == pytest.approx(0)


@given(st.integers(0, 1000))
def test_pairwise_accuracy_is_the_auc_of_the_ranks(seed):
    rng = np.random.default_rng(seed)
    items = rng.permutation(12)
    protected, clicked = np.arange(13) % 2 == 0, items < 5
    counts = measures.pairwise_counts(np.append(items, -1)[None], np.append(clicked, False)[None], protected)
    found = measures.pairwise_accuracy(counts)
    for group in (0, 1):
        own = protected[items] == group
        for name, rivals in {"overall": True, "within": own, "between": ~own}.items():
            kept = np.flatnonzero(np.where(clicked, own, rivals))
            assert found[name][group] == pytest.approx(roc_auc_score(clicked[kept], -kept))
