"""Promotions, value and search scores in the sampler, on the synthetic market."""

import numpy as np
import pytest

from multifr.data.numbers import ItemNumbers
from multifr.fairness.lists import MaxPer
from multifr.fairness.merchandising import ItemFacts
from multifr.fairness.policy import Policy
from multifr.fairness.sampler import Sampler
from multifr.fairness.search import hit_ranks
from multifr.measurement.metrics import discounts
from multifr.scoring.scored import Scored
from tests.fairness.market import CATALOGUE, CATEGORY, GROUPS, INDEPENDENT, KEYS, N_ITEMS, share

PRICES = np.random.default_rng(0).lognormal(2, 1, N_ITEMS)
FLOOR = {"attribute": "seller", "group": "independent", "min_share": 0.5}
BIG = {"attribute": "seller", "group": "big"}


def sampler(market, *promotions, prices=PRICES, **policy):
    named = [{"name": str(number)} | each for number, each in enumerate(promotions)]
    facts = ItemFacts({str(key): key for key in range(N_ITEMS)}, ItemNumbers({"price": prices}))
    return Sampler(market.model, CATALOGUE, Policy(promotions=named, **policy), seed=0, facts=facts)


@pytest.mark.parametrize("fair", [False, True])
def test_pins_obey_every_rule_on_every_page(market, fair):
    rng = np.random.default_rng(0)
    for user in range(60):
        ids, rank, k = rng.choice(N_ITEMS, 3, replace=False), int(rng.integers(1, 9)), int(rng.integers(1, 7))
        drawing = sampler(market, {"item_ids": ids.tolist(), "pin": rank}, BIG | {"pin": int(rng.integers(1, 9))})
        among, limit = rng.random(N_ITEMS) < rng.choice([0.02, 0.7, 1]), rng.choice([1, 2, 99])
        eligible, shown = among & ~market.history[user], np.zeros(0, np.int32)
        for _ in range(3):
            room = MaxPer.of([(GROUPS["category"], limit)]).after(shown)
            left = among & ~np.isin(KEYS, shown)
            query = market.request(user, left, k=k, fair=fair, max_per=room, first_rank=len(shown) + 1, explain=True)
            (ranked,) = drawing.draw([query])
            assert ranked.scores.tolist() == market.chances[user, ranked.items].tolist()
            shown = np.append(shown, ranked.items)
        assert len(set(shown)) == len(shown) == min(3 * k, np.bincount(CATEGORY[eligible]).clip(max=limit).sum())
        assert eligible[shown].all() and np.bincount(CATEGORY[shown]).max(initial=0) <= limit
        if limit == 99 and rank <= len(shown) == 3 * k and eligible[ids].any():
            first = ids[eligible[ids]][0]
            assert shown[rank - 1] == first or first in shown[: (rank - 1) // k * k]


def test_a_group_pins_what_suits_the_user_and_a_taken_rank_passes_to_the_next(market):
    drawing = sampler(market, {"item_ids": [7, 3], "pin": 2}, {"attribute": "category", "group": "c5", "pin": 3})
    for user in np.flatnonzero(~market.history[:, [3, 7]].any(axis=1))[:20]:
        (ranked,) = drawing.draw([market.request(user, k=6)])
        assert ranked.items[1:4].tolist() == [
            7,
            3,
            (market.chances[user] * (CATEGORY == 5) * ~market.history[user]).argmax(),
        ]


@pytest.mark.parametrize("act", [{"pin": 1}, {"boost": 30}])
def test_the_other_ranks_make_up_for_a_promotion(market, act):
    lists = sampler(market, BIG | act, targets=[FLOOR]).draw(market.traffic(2000))[600:]
    assert share(lists, INDEPENDENT) == pytest.approx(0.5, abs=0.01)
    assert "boost" in act or not any(INDEPENDENT[ranked.items[0]] for ranked in lists)


@pytest.mark.parametrize("limit", [BIG | {"max_share": 0.1}, FLOOR | {"min_share": 0.9}])
def test_a_pin_gives_way_only_as_far_as_a_target_needs(market, limit):
    """Rank 1 has a fifth of the exposure, so half the lists can have the pin."""
    lists = sampler(market, BIG | {"pin": 1}, targets=[limit]).draw(market.traffic(1600))[600:]
    assert share(lists, INDEPENDENT) == pytest.approx(0.9, abs=0.01)
    assert np.mean([bool(ranked.promotions) for ranked in lists]) == pytest.approx(0.5, abs=0.06)


def test_plain_lists_go_by_chance_times_value_times_boosts(market):
    prices = np.select([KEYS % 7 == 0, KEYS % 7 == 1, KEYS % 7 == 2], [np.nan, -PRICES, 0], PRICES)
    boosts = BIG | {"boost": 0.5}, {"attribute": "category", "group": "c1", "boost": 4}
    drawing = sampler(market, *boosts, prices=prices, value="Price")
    values = np.where(np.isnan(prices), np.median(prices[prices > 0]), prices)
    for user in range(10):
        (ranked,) = drawing.draw([market.request(user, k=N_ITEMS, fair=False)])
        worth = market.chances[user] * np.where(INDEPENDENT, 1, 0.5) * np.where(CATEGORY == 1, 4, 1)
        worth = np.where(values > 0, worth * values, worth - 100)
        assert ranked.items.tolist() == [key for key in np.argsort(-worth) if not market.history[user, key]]


def test_the_budget_then_bounds_the_loss_of_expected_value_in_any_currency(market):
    traffic = market.traffic(1200)
    lists = sampler(market, value="price").draw(traffic)
    worth = [np.maximum(query.scored.chances, 0) * PRICES for query in traffic]
    kept = [
        w[r.items] @ discounts(20) / (np.sort(w)[::-1][:20] @ discounts(20)) for w, r in zip(worth, lists, strict=True)
    ]
    assert 0.95 <= np.mean(kept[400:]) < 0.99
    in_cents = sampler(market, value="price", prices=128 * PRICES).draw(traffic[:50])
    assert [each.items.tolist() for each in in_cents] == [each.items.tolist() for each in lists[:50]]


def test_the_ranks_of_hits_do_not_depend_on_the_scale_of_scores():
    scores = np.array([9.0, 4, 4, 1, 3])
    for same in (scores, scores / 1e300, scores - 50, (scores - 5) * 4e307):
        assert hit_ranks(same) == pytest.approx([1, 2.75, 2.75, 5, 4])
    assert hit_ranks(np.zeros(3)).tolist() == [1, 1, 1] and not len(hit_ranks(np.zeros(0)))


def test_no_hit_passes_one_of_a_third_its_rank_and_yet_taste_counts(market):
    drawing, rng, moved = sampler(market, accuracy_budget=0.5, temperature=5), np.random.default_rng(0), 0
    for user in range(100):
        hits = rng.choice(KEYS, 30, replace=False)
        query = market.request(user, k=30, narrowed=True, candidates=hits, hit_ranks=hit_ranks(-np.arange(30.0)))
        query.scored = Scored(hits, market.chances[user, hits])
        (ranked,) = drawing.draw([query])
        ranks = 1 + np.array([hits.tolist().index(item) for item in ranked.items])
        assert (np.maximum.accumulate(ranks) <= 3 * ranks).all()
        moved += (np.diff(ranks) < 0).any()
    assert moved == 100
