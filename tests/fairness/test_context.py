"""Lists with a context, whose chances are much flatter than those of the home page's lists."""

import numpy as np

from tests.fairness.market import INDEPENDENT, KEYS, share

FLOOR = {"attribute": "seller", "group": "independent"}


def beside_a_product(market, count):
    queries = market.traffic(count, seed=1, context=KEYS[:1])
    for _, chances in (query.scored for query in queries):
        chances[chances > 0] **= 0.2
    return queries


def mixed_traffic(market, count):
    """Every fifth list is beside a product."""
    home, product = market.traffic(4 * count), beside_a_product(market, count)
    return [query for n, last in enumerate(product) for query in (*home[4 * n : 4 * n + 4], last)]


def loss(lists):
    return 1 - np.mean([ranked.utility_kept for ranked in lists])


def test_the_first_lists_keep_the_budget(market):
    assert loss(market.sampler().draw(beside_a_product(market, 30))) < 0.05


def test_they_share_a_target_with_other_lists_and_keep_the_budget(market):
    lists = market.sampler(targets=[FLOOR | {"min_share": 0.45}]).draw(mixed_traffic(market, 400))
    assert share(lists, INDEPENDENT) > 0.445
    assert 0.035 < loss(lists) < 0.05 and loss(lists[4::5]) < 0.055


def test_a_floor_that_others_cannot_carry_wins_over_the_budget(market):
    mixed = mixed_traffic(market, 200)
    for _, chances in (query.scored for query in mixed):
        chances[INDEPENDENT & (chances > 0)] = 0
    lists = market.sampler(targets=[FLOOR | {"min_share": 0.97}]).draw(mixed)
    assert share(lists[500:], INDEPENDENT) > 0.965
