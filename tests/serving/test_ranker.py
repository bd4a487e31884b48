from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from multifr.ranking.lists import Catalogue, ListRequest
from multifr.ranking.simulation import describe_items, padded, shelve

from multifr.data.arrays import NO_ITEMS
from multifr.fairness.budget import Strength
from multifr.fairness.ledger import Ledger
from multifr.fairness.sampler import Sampler
from multifr.measurement import metrics
from tests.serving.fitting import ranker_of, traffic, with_copies
from tests.serving.promises import check_lists_are_full_and_eligible

FLOOR = {"attribute": "seller", "group": "independent", "min_share": 0.5}


@given(seed=st.integers(0, 10**6), new_items=st.sampled_from([0, 3, 1500]))
def test_every_list_has_exactly_the_eligible_items_it_can(shop, seed, new_items):
    check_lists_are_full_and_eligible(shop, seed, new_items)


def test_top_k_is_the_plain_order_and_moves_no_price(shop):
    ledger = Ledger()
    requests = [replace(request, fair=False, explain=True) for request in traffic(shop, 40)]
    ranker = ranker_of(shop, Catalogue(shop.model.positives > 0, shop.data.item_groups), ledger, targets=[FLOOR])
    for request, ranked in zip(requests, ranker.rank(requests), strict=True):
        scores = shop.model.item_factors @ request.vector
        scores[request.excluded] = scores[shop.model.positives == 0] = -np.inf
        assert ranked.scores == pytest.approx(np.sort(scores)[::-1][:20], abs=1e-5)
        assert ranked.scores == pytest.approx(scores[ranked.items], abs=1e-5)
        assert ranked.plain_ranks.tolist() == list(range(1, 21))
        assert ranked.utility_kept == pytest.approx(1)
    assert ledger.take_delta() is None


def test_the_fallback_is_popularity_and_holds_targets_too(shop):
    ranker, guest = ranker_of(shop, targets=[FLOOR | {"min_share": 0.75}]), ListRequest(-1, None, 20, NO_ITEMS)
    (plain,) = ranker.rank([replace(guest, fair=False)])
    assert shop.model.positives[plain.items].tolist() == sorted(shop.model.positives, reverse=True)[:20]
    exposure = metrics.item_exposure(padded(ranker.rank([guest] * 1500), 20)[500:], shop.data.n_items)
    assert metrics.group_shares(exposure, shop.data.item_groups["seller"])[1] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("targets", [[], [FLOOR]])
def test_a_seed_fixes_a_list_whatever_its_batch_and_no_seed_varies_it(shop, targets):
    ranker = ranker_of(shop, with_copies(shop.catalogue, [1, 2]), targets=targets)
    ranker.rank(traffic(shop, 100))
    request = replace(shop.request(3), record=False)
    others = [replace(other, record=False, k=50) for other in traffic(shop, 9)]
    for seed in range(-2, 8):
        seeded = replace(request, seed=seed)
        assert ranker.rank([seeded])[0].items.tolist() == ranker.rank([*others, seeded])[-1].items.tolist()
    assert len({tuple(ranked.items) for ranked in ranker.rank([request] * 10)}) >= 8


@pytest.mark.parametrize(("shift", "scale"), [(3, 1), (0, 100), (-2, 0.5)])
def test_shifting_or_scaling_all_scores_changes_nothing(shop, shift, scale):
    def lists(shift, scale):
        users = np.c_[shop.model.user_factors, np.ones(shop.data.n_users)]
        factors = np.c_[scale * shop.model.item_factors, np.full(shop.data.n_items, shift)]
        requests = [replace(ask, vector=users[ask.user], record=False) for ask in traffic(shop, 100)]
        items = describe_items(factors, shop.data, requests, np.random.default_rng(0))
        shelf = shelve(replace(items, steady_slots=shop.model.items.steady_slots), shop.catalogue)
        return padded(Sampler(shelf, Strength(1.0, temperature=0.0), Ledger(), seed=0).rank(requests), 20)

    # Rounding may swap two items that all but tie.
    assert (lists(shift, scale) == lists(0, 1)).mean() > 0.99


def test_utility_kept_is_predicted_dcg_over_the_plain_order(shop):
    request = shop.request(5)
    ranker = ranker_of(shop, accuracy_budget=0.2)
    fair, plain = ranker.rank([request, replace(request, fair=False)])
    average = (shop.model.item_factors[shop.model.positives > 0] @ request.vector).mean()
    dcg = [np.maximum(ranked.scores - average, 0) @ metrics.discounts(20) for ranked in (fair, plain)]
    assert fair.utility_kept == pytest.approx(dcg[0] / dcg[1], abs=1e-4)
    assert fair.utility_kept < 0.99


def test_a_larger_budget_buys_a_lower_gini_and_none_buys_top_k(shop):
    requests = traffic(shop, 1500)
    lists = [padded(ranker_of(shop, accuracy_budget=budget).rank(requests), 20) for budget in (0, 0.03, 0.15)]
    assert shop.gini(lists[0]) > shop.gini(lists[1]) + 0.02 > shop.gini(lists[2]) + 0.04
    plain = ranker_of(shop).rank([replace(request, fair=False) for request in requests])
    assert (lists[0] == padded(plain, 20)).all()


def test_a_new_item_is_soon_shown_to_users_who_like_its_groups(shop):
    n_items, categories = shop.data.n_items, shop.data.item_groups["category"]
    catalogue = with_copies(shop.catalogue, [categories.members(group)[0] for group in range(8)])
    requests = traffic(shop, 400)
    lists = padded(ranker_of(shop, catalogue).rank(requests), 20)
    rows, slots = np.nonzero(lists >= n_items)
    assert set(lists[rows, slots]) == set(range(n_items, n_items + 8))
    liked = (shop.data.liked @ categories.membership).toarray()
    taste = liked / np.maximum(liked.sum(axis=1, keepdims=True), 1)
    assert taste[[requests[row].user for row in rows], lists[rows, slots] - n_items].mean() > 2 / 8


def test_a_flood_of_new_items_takes_few_slots_even_at_first(shop):
    catalogue = with_copies(shop.catalogue, np.arange(5000) % shop.data.n_items)
    lists = padded(ranker_of(shop, catalogue).rank(traffic(shop, 600)), 20)
    new = lists >= shop.data.n_items
    assert 0.005 < new.mean() < 0.03
    assert new[:30].mean() < 0.05
    assert len(set(lists[new])) > 0.5 * new.sum()


def test_items_back_in_stock_do_not_flood_the_lists(shop, monkeypatch):
    ledger, requests = Ledger(), traffic(shop, 200)
    in_stock = shop.model.positives > np.median(shop.model.positives)
    ranker_of(shop, Catalogue(in_stock, {}), ledger).rank(traffic(shop, 4000))
    ledger.start_weight = 0.0

    def loss():
        lists = ranker_of(shop, ledger=Ledger.from_bytes(ledger.to_bytes())).rank(requests)
        return 1 - np.mean([ranked.utility_kept for ranked in lists])

    guarded = loss()
    monkeypatch.setattr("multifr.fairness.prices._LEAST_OF_STEADY", 0.0)
    assert guarded < min(0.1, loss() / 2)


def test_similar_items_and_reasons_come_from_the_same_category(shop):
    ranker, category = ranker_of(shop), shop.data.item_groups["category"].codes
    popular = np.argsort(-shop.model.positives)[:30]
    for item in popular:
        items, scores = ranker.similar(item, 5, popular[:2])
        assert len(items) == 5
        assert not {item, *popular[:2]} & set(items)
        assert (np.diff(scores) <= 0).all()
    assert np.mean([category[ranker.similar(item, 5)[0]] == category[item] for item in popular]) > 0.8
    assert set(category[ranker.similar(popular[0], 500, NO_ITEMS, category == 3)[0]]) == {3}

    history = np.argsort(-shop.model.positives)[30:90]
    reasons = ranker.reasons(popular, history)
    assert all(set(behind) <= set(history) and len(behind) <= 3 for behind in reasons)
    assert np.mean([category[behind[0]] == category[item] for item, behind in zip(popular, reasons, strict=True)]) > 0.8
    assert [len(behind) for behind in ranker.reasons(popular[:2], NO_ITEMS)] == [0, 0]
