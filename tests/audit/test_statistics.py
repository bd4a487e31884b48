from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from multifr.measurement.statistics import adjusted_means, compare, compare_each


def heavy_users(rng, n_users):
    """Each user's mean of their lists' scores, where a few users make most requests and most lists score nothing."""
    lists = np.minimum(rng.pareto(0.8, n_users).astype(int) + 1, 20_000)
    return lists, rng.binomial(lists, rng.beta(2, 5, n_users)) / lists


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(60, 240), (12, 20, 40, 80, 148)])
@pytest.mark.parametrize("busy_users_in_one_group", [False, True])
def test_false_alarms_stay_rare_when_a_few_users_make_most_requests(sizes, busy_users_in_one_group):
    rng, codes = np.random.default_rng(1), np.repeat(np.arange(len(sizes)), sizes)
    alarms = 0
    for _ in range(200):
        lists, means = heavy_users(rng, len(codes))
        alarms += compare(means[np.argsort(-lists)] if busy_users_in_one_group else means, codes).differs
    assert alarms <= 16


def test_the_p_value_is_that_of_all_permutations():
    values = np.array([0.1, 0.0, 0.3, 0.25, 0.6, 0.2, 0.5, 0.9, 0.45, 0.4, 0.7, 0.35])
    # With equal sizes the studentised difference orders the assignments as the plain one does.
    differences = [abs(values[list(half)].mean() - values.mean()) for half in combinations(range(12), 6)]
    exact = np.mean(np.array(differences) >= differences[0] - 1e-12)
    assert compare(values, np.repeat([0, 1], 6)).p_value == pytest.approx(exact, abs=0.01)


def test_among_many_users_it_agrees_with_welch():
    rng, codes = np.random.default_rng(0), np.repeat([0, 1], [10_000, 30_000])
    noise = rng.beta(1, 3, len(codes))
    noise -= (np.bincount(codes, noise) / np.bincount(codes))[codes]
    values = noise + 0.0042 * codes
    welch = stats.ttest_ind(values[codes == 1], values[codes == 0], equal_var=False)
    found = compare(values, codes)
    assert found.p_value == pytest.approx(welch.pvalue, abs=0.015)
    assert found.gap_interval[1] == pytest.approx(welch.confidence_interval().high, rel=0.01)


@given(st.integers(0, 1000), st.lists(st.integers(10, 30), min_size=2, max_size=6), st.floats(0, 0.5))
def test_the_interval_holds_the_gap_and_agrees_with_the_verdict(seed, sizes, planted):
    rng, codes = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    values = rng.beta(0.5, 2, len(codes)) + planted * (codes > 0)
    found, order = compare(values, codes), rng.permutation(len(codes))
    assert 0 <= found.gap_interval[0] <= found.gap <= found.gap_interval[1]
    assert found.differs == (found.p_value <= 0.05) and (found.differs or found.gap_interval[0] == 0)
    assert compare(values[order], codes[order]).p_value == found.p_value


def test_a_comparison_that_finds_a_gap_hands_its_share_on_by_holms_rule():
    rng, codes = np.random.default_rng(0), np.arange(400) % 2
    noise = rng.normal(0, 0.2, 400)
    noise -= (np.bincount(codes, noise) / 200)[codes]
    noise *= 0.2 / noise.std()
    slight, large, none = ((noise + gap * codes, codes) for gap in (0.042, 0.2, 0))
    beside_none, beside_large = (compare_each([slight, other, other])[0] for other in (none, large))
    assert beside_none.p_value == pytest.approx(3 * beside_none.p_uncorrected) and not len(beside_none.behind)
    assert beside_large.p_value == beside_large.p_uncorrected and beside_large.behind.tolist() == [0]
    assert [each.differs for each in compare_each([slight, slight, large])] == [False, False, True]


def test_a_plain_gap_is_found_however_small_its_share_of_the_level():
    codes = np.arange(200) % 2
    assert compare(codes + np.linspace(0, 0.1, 200), codes, share=0.001).differs


def test_equal_values_are_no_gap():
    found = compare(np.full(40, 0.3), np.arange(40) % 2)
    assert (found.p_value, found.gap) == (1, 0)


def test_adjusting_removes_a_gap_that_activity_explains_and_keeps_one_that_it_does_not():
    rng, codes = np.random.default_rng(0), np.arange(4000) % 2
    activity = rng.normal(codes, 1)
    values = 0.1 * activity + rng.normal(0, 0.1, 4000)
    for planted in (0, 0.05):
        means = adjusted_means(values + planted * codes, codes, activity[:, None])
        assert means[1] - means[0] == pytest.approx(planted, abs=0.01)
