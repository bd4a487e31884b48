from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.fairness.ledger import Ledger
from multifr.fairness.lists import ListQuery, MaxPer, padded
from multifr.fairness.simulation import serve_plain
from multifr.measurement import metrics
from multifr.scoring.scored import INELIGIBLE, Scored
from tests.fairness.market import GROUPS, INDEPENDENT, KEYS, N_ITEMS, share, with_new_items

FLOOR = {"attribute": "seller", "group": "independent", "min_share": 0.5}


def plackett_luce_p_value(lists, items, weights):
    counts, orders = Counter(tuple(ranked.items) for ranked in lists), list(permutations(range(len(items)), 2))
    expected = [weights[a] / weights.sum() * weights[b] / (weights.sum() - weights[a]) for a, b in orders]
    return chisquare([counts[items[a], items[b]] for a, b in orders], len(lists) * np.array(expected)).pvalue


def test_at_a_temperature_of_one_and_no_budget_fit_items_come_in_proportion_to_their_chances(market):
    chances = np.float32([0.4, 0.2, 0.1, 0.05, 0.039, 0.001])
    request = ListQuery(scored=Scored(KEYS[:6], chances), k=2, record=False)
    lists = market.sampler(accuracy_budget=0, temperature=1).draw([request] * 20_000)
    assert plackett_luce_p_value(lists, KEYS[:4], chances[:4].astype(float)) > 0.001


@pytest.mark.parametrize("temperature", [0.3, 4])
def test_a_list_is_a_plackett_luce_sample_with_priced_weights(market, temperature):
    sampler, exposure = market.sampler(temperature=temperature), market.model.steady.exposure
    items, chances = np.argsort(exposure)[[0, 200, 300, 350, 399]].astype(np.int32), np.float32([2, 3, 3, 4, 5]) / 10
    strength = sampler.strengths[None][0]
    strength.beta, strength.typical_level, strength.exploration = 1.1, 0.0, 0.0
    prices = 1 / (1 + exposure[items] / exposure.mean())
    lists = sampler.draw([ListQuery(scored=Scored(items, chances), k=2, record=False)] * 20_000)
    assert (
        plackett_luce_p_value(lists, items, (chances * np.exp(1.1 * prices.astype(float))) ** (1 / temperature)) > 0.001
    )


@given(seed=st.integers(0, 10**6), budget=st.sampled_from([0.05, 0.5]), temperature=st.sampled_from([None, 1, 10]))
def test_no_list_holds_an_unfit_item(market, seed, budget, temperature):
    sampler, rng = market.sampler(accuracy_budget=budget, temperature=temperature), np.random.default_rng(seed)
    limits = [MaxPer.of([(GROUPS["category"], 2)]), MaxPer.of([(GROUPS["category"], 3), (GROUPS["seller"], 9)]), None]
    for _ in range(20):
        among = True if rng.random() < 0.5 else rng.random(N_ITEMS) < 0.3
        options = {"k": int(rng.choice([1, 2, 6, 20, 100])), "first_rank": int(rng.choice([1, 21]))}
        request = market.request(rng.integers(1000), among, max_per=limits[rng.integers(3)], **options)
        fair, plain = sampler.draw([request, replace(request, fair=False)])
        assert len(fair.items) >= len(plain.items) and fair.scores.min() >= plain.scores[-1] / 5 and not fair.unfit


def test_a_target_brings_in_unfit_items_only_where_it_must_and_then_the_least_bad(market):
    def served(scale):
        requests = market.traffic(1500)
        for request in requests:
            request.scored.chances[INDEPENDENT & (request.scored.chances > 0)] *= scale
        sampler = market.sampler(targets=[FLOOR | {"min_share": 0.4}])
        return requests[500:], sampler.draw(requests)[500:], serve_plain(sampler, requests)[500:]

    assert not any(ranked.unfit for ranked in served(1)[1])
    requests, lists, plain = served(0.003)
    assert share(lists, INDEPENDENT) == pytest.approx(0.4, abs=0.01)
    assert [each.unfit for each in lists] == [
        a.scores.min() < b.scores[-1] / 5 for a, b in zip(lists, plain, strict=True)
    ]
    for request, ranked in zip(requests, lists, strict=True):
        brought = ranked.scores[INDEPENDENT[ranked.items]]
        assert (brought >= 0.8 * np.sort(request.scored.chances[INDEPENDENT])[::-1][: len(brought)]).all()


def test_a_list_under_two_limits_is_as_long_as_the_plain_one(market):
    """Item 0 is the best, and the only one that leaves room for a second: a draw that starts with 1 would be short."""
    colours, brands = (Grouping.from_codes("ab", np.pad(codes, (0, N_ITEMS - 3))) for codes in ([0, 0, 1], [0, 1, 1]))
    scored, max_per = Scored(KEYS[:3], np.float32([0.3, 0.29, 0.2])), MaxPer.of([(colours, 1), (brands, 1)])
    lists = market.sampler(temperature=1).draw([ListQuery(scored=scored, k=2, narrowed=True, max_per=max_per)] * 100)
    assert {tuple(sorted(ranked.items)) for ranked in lists} == {(0, 2)}


def test_a_batch_moves_a_copy_of_the_prices(market):
    ledger, requests = Ledger(), [replace(market.request(3, record=False), user=user) for user in range(600)]
    sampler, copy, lists = market.sampler(ledger=ledger, targets=[FLOOR]), None, []
    for start in range(0, 600, 30):
        copy = sampler.on_copies(copy)
        lists += copy.draw(requests[start : start + 30])
    recorded = market.sampler(targets=[FLOOR]).draw([replace(request, record=True) for request in requests])
    assert (padded(lists, 20) == padded(recorded, 20)).all()
    assert share(lists[200:], INDEPENDENT) == pytest.approx(0.5, abs=0.015)
    assert ledger.take_delta() is None and not ledger.counts.any()
    assert not ledger.pressures((("seller", "independent"),)).any()
    assert not sampler.corrections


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
        (ranked,) = sampler.draw(
            [ListQuery(scored=Scored(keys, chances), k=k, max_per=max_per, explain=True, **options)]
        )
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
        wanted, _ = sampler.wanted()
        assert len(wanted) <= 400 and sampler.listable[wanted].all()
        assert n_items - 1 in wanted and (promoted.codes[wanted] == 0).sum() > 50
        seen |= set(wanted.tolist())
        sampler.draw(market.traffic(40, turn))
    assert len(seen) > 600
