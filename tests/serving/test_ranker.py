from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.policy import answers
from multifr.data.arrays import NO_ITEMS
from multifr.measurement import metrics
from tests.serving.fitting import ranker_of, traffic, with_copies
from tests.serving.promises import check_lists_are_full_and_eligible

FLOOR = {"attribute": "seller", "group": "independent", "min_share": 0.5}


@given(seed=st.integers(0, 10**6), new_items=st.sampled_from([0, 3, 1500]))
def test_every_list_has_exactly_the_eligible_items_it_can(shop, seed, new_items):
    check_lists_are_full_and_eligible(shop, seed, new_items)


def test_guests_without_a_history_hold_targets_too(shop):
    lists = answers(ranker_of(shop, targets=[FLOOR | {"min_share": 0.75}]), [shop.query(-1)] * 1500)
    exposure = metrics.item_exposure(lists[500:], shop.data.n_items)
    assert metrics.group_shares(exposure, shop.data.item_groups["seller"])[1] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("targets", [[], [FLOOR]])
def test_a_seed_fixes_a_list_whatever_its_batch_and_no_seed_varies_it(shop, targets):
    ranker = ranker_of(shop, with_copies(shop.catalogue, [1, 2]), targets=targets)
    ranker.rank(traffic(shop, 100))
    request = replace(shop.query(3), record=False)
    others = [replace(other, record=False, k=50) for other in traffic(shop, 9)]
    for seed in range(-2, 8):
        seeded = replace(request, seed=seed)
        assert ranker.rank([seeded])[0].items.tolist() == ranker.rank([*others, seeded])[-1].items.tolist()
    assert len({tuple(ranked.items) for ranked in ranker.rank([request] * 10)}) >= 5


def test_a_new_item_is_soon_shown_to_users_who_like_its_groups(shop):
    n_items, categories = shop.data.n_items, shop.data.item_groups["category"]
    catalogue = with_copies(shop.catalogue, [categories.members(group)[0] for group in range(8)])
    requests = traffic(shop, 400)
    lists = answers(ranker_of(shop, catalogue), requests)
    rows, slots = np.nonzero(lists >= n_items)
    assert set(lists[rows, slots]) == set(range(n_items, n_items + 8))
    liked = (shop.data.liked @ categories.membership).toarray()
    taste = liked / np.maximum(liked.sum(axis=1, keepdims=True), 1)
    assert taste[[requests[row].user for row in rows], lists[rows, slots] - n_items].mean() > 2 / 8


def test_a_flood_of_new_items_takes_few_slots_even_at_first(shop):
    catalogue = with_copies(shop.catalogue, np.arange(5000) % shop.data.n_items)
    lists = answers(ranker_of(shop, catalogue), traffic(shop, 600))
    new = lists >= shop.data.n_items
    assert 0.005 < new.mean() < 0.03
    assert new[:30].mean() < 0.05
    assert len(set(lists[new])) > 0.5 * new.sum()


def test_similar_items_and_reasons_come_from_the_same_category(shop):
    ranker, category = ranker_of(shop), shop.data.item_groups["category"].codes
    popular = np.argsort(-shop.model.fairness.positives)[:30]
    for item in popular:
        items, scores = ranker.similar(item, 5, popular[:2])
        assert len(items) == 5
        assert not {item, *popular[:2]} & set(items)
        assert (np.diff(scores) <= 0).all()
    assert np.mean([category[ranker.similar(item, 5)[0]] == category[item] for item in popular]) > 0.8
    assert set(category[ranker.similar(popular[0], 500, NO_ITEMS, category == 3)[0]]) == {3}

    history = np.argsort(-shop.model.fairness.positives)[30:90]
    reasons = ranker.because_of(popular, history)
    assert all(set(behind) <= set(history) and len(behind) <= 3 for behind in reasons)
    assert np.mean([category[behind[0]] == category[item] for item, behind in zip(popular, reasons, strict=True)]) > 0.8
    assert [len(behind) for behind in ranker.because_of(popular[:2], NO_ITEMS)] == [0, 0]
