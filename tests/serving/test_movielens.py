import pytest

from benchmarks import policy
from benchmarks.public_data import load
from multifr.recipe import Recipe


@pytest.fixture(scope="module")
def films(test_data):
    return policy.trial(load(test_data / "ml-100k"), Recipe())


def test_the_default_budget_spreads_exposure_and_spares_light_users(films):
    figures = policy.default_policy(films)
    for name in ("first pass", "third pass"):
        assert figures[f"{name}: NDCG kept"] >= 0.94
        assert figures[f"{name}: hits kept"] >= 0.93
        assert figures[f"{name}: NDCG kept by the lightest fifth"] >= 0.9
        assert figures[f"{name}: exposure_gini"] <= 0.8
        assert figures[f"{name}: gini"] <= 0.73
        assert figures[f"{name}: coverage"] >= 0.7
    for attribute in ("popularity", "genre"):
        assert figures[f"third pass: Disparity_i by {attribute} over top_k's"] <= 0.75


def test_narrowed_lists_and_probes_leave_the_open_lists_on_target(films):
    assert max(policy.narrowed_lists(films).values()) <= 0.02


def test_a_floor_and_a_ceiling_hold_in_every_thousand_lists(films):
    misses = policy.targets_hold(films, pairs=2)
    assert len(misses) == 3
    assert max(misses.values()) <= 0.01


def test_a_floor_costs_no_more_than_reserved_slots(films):
    assert policy.against_reserved_slots(films)["NDCG over reserved slots', least"] >= 0.99


def test_dead_stock_costs_little(films):
    assert policy.dead_stock(films)["dead stock: NDCG over that without"] >= 0.975


def test_new_users_beat_popularity_and_known_ones_gain_by_a_new_positive(films):
    figures = policy.fold_in(films)
    assert figures["new users with 10 interactions, over popularity"] >= 1.15
    assert figures["known users with one more, over without"] >= 0.99
