from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.special import expit
from scipy.stats import chisquare

from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.fairness.budget import TEMPERATURE
from multifr.fairness.ledger import Ledger
from multifr.fairness.lists import ListRequest, MaxPer, padded
from multifr.fairness.prices import _SMOOTHING
from multifr.fairness.sampler import _ranks
from multifr.fairness.simulation import serve_plain
from multifr.measurement import metrics
from multifr.scoring.scored import INELIGIBLE, Scored
from tests.fairness.market import GROUPS, KEYS, N_ITEMS, with_new_items

FLOOR = {"attribute": "seller", "group": "independent", "min_share": 0.5}


def test_with_equal_prices_a_list_is_a_plackett_luce_sample(market):
    sampler, chances = market.sampler(with_new_items(5), accuracy_budget=0.2), np.float32([1.02, 1.01, 1, 0.99, 0.97])
    sampler.strengths[None][0].exploration = 0.0
    request = ListRequest(Scored(N_ITEMS + KEYS[:5], chances), 3, record=False)
    counts = Counter(tuple(ranked.items - N_ITEMS) for ranked in sampler.draw([request] * 20_000))
    weights, orders = np.exp((chances.astype(float) - 1) / TEMPERATURE), list(permutations(range(5), 3))
    left = [weights.sum() - np.cumsum([0, *weights[list(order[:2])]]) for order in orders]
    expected = [20_000 * np.prod(weights[list(order)] / rest) for order, rest in zip(orders, left, strict=True)]
    assert chisquare([counts[order] for order in orders], expected).pvalue > 0.001


def test_a_list_is_all_but_the_best_assignment_of_items_to_ranks(market):
    sampler, exposure = market.sampler(), market.model.steady.exposure
    roots = np.sqrt(exposure / exposure.mean())
    prices = expit((roots - roots[:, None]) / _SMOOTHING).mean(axis=1)
    for strength in sampler.strengths[None]:
        strength.temperature, strength.typical_level, strength.beta = 0.0, 0.0, 1.3
    gains, attention = _ranks(20, 1)[:2]
    found = []
    for request in market.traffic(100, record=False):
        chances = request.scored.chances
        values = np.outer(gains, chances) + np.outer(attention, 1.3 * np.sort(chances)[-20:].mean() * prices)
        best = values[linear_sum_assignment(values, maximize=True)].sum()
        fair, plain = sampler.draw([request, replace(request, fair=False)])
        found.append([values[np.arange(20), ranked.items].sum() / best for ranked in (fair, plain)])
    fair, plain = 1 - np.mean(found, axis=0)
    assert fair < plain / 10


@given(seed=st.integers(0, 10**6), new_items=st.sampled_from([0, 3, 1500]), steered=st.booleans())
def test_every_list_has_exactly_the_eligible_items_it_can(market, seed, new_items, steered):
    rng, n_items = np.random.default_rng(seed), N_ITEMS + new_items
    codes = rng.integers(-1, rng.choice([2, 30, 500]), size=n_items)
    brands = Grouping.from_codes([str(n) for n in range(500)], codes)
    targets = [{"attribute": "brand", "group": "1", "min_share": 0.3}] * steered
    sampler = market.sampler(
        with_new_items(new_items, brand=brands), targets=targets, accuracy_budget=rng.choice([0, 0.3])
    )
    for _ in range(20):
        keys = rng.permutation(n_items)[: rng.choice([0, 1, 30, 65, n_items])].astype(np.int32)
        chances = (rng.integers(rng.choice([1, 3, 10**6]), size=len(keys)) / 10**6).astype(np.float32)
        chances[rng.random(len(keys)) < rng.choice([0, 0.5, 0.99])] = INELIGIBLE
        k, limit, flags = int(rng.choice([1, 5, 20, 200])), int(rng.choice([0, 1, 3])), rng.random(3) < [0.8, 0.5, 0.2]
        max_per = MaxPer.of([(brands, limit)]) if limit else None
        options = {"fair": bool(flags[0]), "narrowed": bool(flags[1]), "first_rank": 1 + 400 * int(flags[2])}
        (ranked,) = sampler.draw([ListRequest(Scored(keys, chances), k, max_per=max_per, explain=True, **options)])
        eligible = dict(zip(keys[chances >= 0].tolist(), chances[chances >= 0].tolist(), strict=True))
        sizes = np.bincount(codes[list(eligible)] + 1, minlength=2)
        assert len(set(ranked.items)) == len(ranked.items) == min(k, sizes[0] + sizes[1:].clip(0, limit or None).sum())
        assert [eligible[item] for item in ranked.items] == ranked.scores.tolist()
        assert not limit or np.bincount(codes[ranked.items] + 1, minlength=2)[1:].max() <= limit
        assert 0 <= ranked.utility_kept <= 1
        order = keys[np.argsort(-chances, kind="stable")]
        assert order[ranked.plain_ranks - options["first_rank"]].tolist() == ranked.items.tolist()
        assert flags[0] or limit or ranked.items.tolist() == order[: len(ranked.items)].tolist()


def test_limits_combine_and_an_item_counts_in_each_of_its_groups(market):
    authors = Grouping.from_pairs(list("abcdefghijklmnop"), np.tile(KEYS, 2), np.append(KEYS % 16, KEYS // 25), N_ITEMS)
    max_per = MaxPer.of([(authors, 2), (GROUPS["seller"], 5)])
    member = np.hstack([grouping.membership.toarray() > 0 for grouping in (authors, GROUPS["seller"])])
    requests = market.traffic(50, max_per=max_per)
    for request, ranked in zip(requests, market.sampler().draw(requests), strict=True):
        room = max_per.limits - member[ranked.items].sum(axis=0)
        left = np.setdiff1d(KEYS[request.scored.chances >= 0], ranked.items)
        assert room.min() == 0 and member[left][:, room == 0].any(axis=1).all()


def test_top_k_and_unrecorded_lists_move_no_price(market):
    ledger = Ledger()
    sampler = market.sampler(ledger=ledger, targets=[FLOOR])
    lists = sampler.draw(market.traffic(20, fair=False) + market.traffic(20, record=False))
    assert {ranked.weight for ranked in lists} == {0}
    assert ledger.take_delta() is None
    assert not ledger.counts.any() and not ledger.pressures((("seller", "independent"),)).any()


def test_a_seed_fixes_a_list_and_no_seed_varies_it(market):
    sampler, request = market.sampler(targets=[FLOOR]), market.request(3, record=False)
    sampler.draw(market.traffic(100))
    for seed in (-2, 0, 2**63 - 1):
        first, _, again = sampler.draw([replace(request, seed=seed), request, replace(request, seed=seed)])
        assert first.items.tolist() == again.items.tolist()
    assert len({tuple(ranked.items) for ranked in sampler.draw([request] * 10)}) >= 5


def test_utility_kept_is_predicted_dcg_over_the_plain_order(market):
    fair, plain = market.sampler(accuracy_budget=0.2).draw([market.request(5), market.request(5, fair=False)])
    assert fair.utility_kept == pytest.approx(
        fair.scores @ metrics.discounts(20) / (plain.scores @ metrics.discounts(20))
    )
    assert fair.utility_kept < 0.99


def test_prices_reach_the_first_ranks(market):
    sampler, requests = market.sampler(), market.traffic(1000)
    fair, plain = (padded(lists, 20)[:, :3] for lists in (sampler.draw(requests), serve_plain(sampler, requests)))
    assert len(np.unique(fair)) > 1.3 * len(np.unique(plain))


def test_a_new_item_is_soon_shown_to_the_users_whom_it_suits(market):
    requests = market.traffic(400, new_items=8)
    lists = padded(market.sampler(with_new_items(8)).draw(requests), 20)
    rows, slots = np.nonzero(lists >= N_ITEMS)
    assert set(lists[rows, slots]) == set(range(N_ITEMS, N_ITEMS + 8))
    assert np.mean(np.array([requests[row].user for row in rows]) % 8 == lists[rows, slots] % 8) > 0.5


def test_a_flood_of_new_items_takes_few_slots_even_at_first(market):
    lists = padded(market.sampler(with_new_items(5000)).draw(market.traffic(600, new_items=5000)), 20)
    new = lists >= N_ITEMS
    assert 0.005 < new.mean() < 0.03
    assert new[:30].mean() < 0.05
    assert len(set(lists[new])) > 0.5 * new.sum()


def test_items_back_in_stock_do_not_flood_the_lists(market):
    ledger, in_stock = Ledger(), market.model.positives > np.median(market.model.positives)
    market.sampler(Catalogue(in_stock, {}), ledger).draw(market.traffic(4000, among=in_stock, narrowed=False))
    ledger.start_weight = 0.0
    lists = market.sampler(ledger=ledger).draw(market.traffic(200))
    assert np.mean([ranked.utility_kept for ranked in lists]) > 0.87


def test_wanted_items_are_few_listable_and_rotate(market):
    n_items = N_ITEMS + 20_000
    promoted = Grouping.from_codes(("yes",), np.where(np.arange(n_items) // 1000 == 7, 0, -1))
    catalogue = Catalogue(np.arange(n_items) % 10 > 0, {"promoted": promoted})
    sampler, seen = market.sampler(catalogue, targets=[{"attribute": "promoted", "min_share": 0.1}]), set()
    for turn in range(10):
        wanted = sampler.wanted()
        assert len(wanted) <= 400 and sampler.listable[wanted].all()
        assert n_items - 1 in wanted and (promoted.codes[wanted] == 0).sum() > 100
        assert market.model.steady.exposure[wanted[wanted < N_ITEMS]].mean() < market.model.steady.exposure.mean() / 2
        seen |= set(wanted.tolist())
        sampler.draw(market.traffic(40, turn))
    assert len(seen) > 800
