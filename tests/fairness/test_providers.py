"""Promotion and trial slots go to providers first, however many items each has listed."""

import numpy as np
import pytest

from multifr.data.groups import Grouping
from multifr.fairness.lists import padded
from multifr.fairness.policy import Policy
from multifr.fairness.providers import Providers, provider_attribute
from tests.fairness.market import GROUPS, KEYS, N_ITEMS, with_new_items

# The market's own items have twenty sellers. Of the new ones, seller 20 has 20 and seller 21 has 500.
SELLERS = np.concatenate([KEYS % 20, np.full(20, 20), np.full(500, 21)])


def grouping(codes):
    return Grouping.from_codes([f"s{n}" for n in range(codes.max() + 1)], codes)


def slots(market, name, lists, advantage=30, narrowed=False, **policy):
    sampler, served = market.sampler(with_new_items(520, **{name: grouping(SELLERS)}), **policy), []
    for seed in range(lists // 500):
        requests = market.traffic(500, seed, new_items=520, narrowed=narrowed)
        for request in requests:
            request.scored.chances[N_ITEMS + 20 :] *= advantage
        served += sampler.draw(requests)
    return np.bincount(SELLERS[padded(served, 20)].ravel(), minlength=22)[20:]


@pytest.mark.parametrize(("lists", "narrowed"), [(500, False), (8000, False), (3000, True)])
def test_a_seller_of_500_new_items_gets_at_most_three_times_the_slots_of_one_with_20(market, lists, narrowed):
    few, many = slots(market, "Vendor", lists, advantage=5, narrowed=narrowed)
    assert few > 0.1 * lists and few / 2 < many <= 3 * few


def test_the_policy_names_the_attribute_or_none(market):
    few, many = slots(market, "shop", 500, advantage=5, provider="Shop")
    assert many <= 3 * few
    for name, policy in (("shop", {}), ("seller", {"provider": False})):
        few, many = slots(market, name, 500, advantage=5, **policy)
        assert many > 10 * few


def test_the_usual_names_are_tried_in_order_and_one_label_tells_no_providers_apart():
    alone = Grouping.from_codes(("us",), 0 * KEYS)
    assert provider_attribute(Policy(), {"brand": GROUPS["seller"], "Publisher": GROUPS["seller"]}) == "Publisher"
    assert provider_attribute(Policy(), {"brand": GROUPS["seller"], "seller": alone}) == "brand"
    assert provider_attribute(Policy(), {"category": GROUPS["category"]}) is None


def test_a_seller_of_many_listings_has_less_promotion_for_each(market):
    codes = np.where(KEYS % 4 > 0, 0, 1 + KEYS // 8)
    prices = [
        market.sampler(with_new_items(0, seller=grouping(codes)), provider=p).prices.of(KEYS) for p in (None, False)
    ]
    assert prices[0][codes == 0].max() == pytest.approx((20 / 300) ** 0.5) and prices[1][codes == 0].max() > 0.9
    assert (prices[0][codes > 0] == prices[1][codes > 0]).all()


def test_patches_leave_the_providers_as_a_fresh_build_would():
    rng, cold = np.random.default_rng(0), np.arange(900) >= 100
    codes, listable = np.where(cold, -1, np.arange(900) % 50), ~cold
    patched = Providers(Policy(), {"seller": grouping(codes)}, listable, cold)
    for _ in range(30):
        keys = np.unique(rng.integers(100, 900, size=40))
        was, codes[keys], listable[keys] = (
            listable[keys],
            rng.choice([-1, 3, 60, 61], len(keys)),
            rng.random(len(keys)) < 0.8,
        )
        patched.patch(keys, {"seller": grouping(codes[keys])}, was, listable[keys])
    fresh = Providers(Policy(), {"seller": grouping(codes)}, listable, cold)
    ceilings = [each.ceilings[2 * each.codes + cold] for each in (patched, fresh)]
    assert ceilings[0].tolist() == ceilings[1].tolist() and ceilings[0].min() < 0.5
