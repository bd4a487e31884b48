import numpy as np
import pytest

from multifr.data.arrays import GUEST
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.fairness.lists import padded
from multifr.measurement import metrics
from tests.fairness.market import CATEGORY, GROUPS, INDEPENDENT, KEYS, N_ITEMS, N_USERS, share, with_new_items

FLOOR = {"attribute": "seller", "group": "independent", "min_share": 0.45}
CEILING = {"attribute": "seller", "group": "independent", "max_share": 0.12}
FILTERS = {
    "the group": INDEPENDENT,
    "the others": ~INDEPENDENT,
    "40 candidates outside it": ~INDEPENDENT & (KEYS < 54),
    "one of the group": ~INDEPENDENT | (KEYS == 0),
    "mostly the group": INDEPENDENT | (KEYS % 40 == 1),
    "mostly the others": ~INDEPENDENT | (KEYS % 40 == 0),
}


def limit(target):
    return target.get("min_share") or target["max_share"]


@pytest.mark.parametrize("target", [FLOOR, CEILING])
@pytest.mark.parametrize("among", FILTERS)
def test_narrowed_lists_leave_the_open_ones_on_target(market, target, among):
    narrowed = market.traffic(1000, 1, among=FILTERS[among])
    for number, request in enumerate(narrowed):
        request.user = (request.user, GUEST, -2 - number)[number % 3]
    lists = market.sampler(targets=[target]).draw([*sum(zip(market.traffic(1000), narrowed, strict=True), ())])
    assert share(lists[400::2], INDEPENDENT) == pytest.approx(limit(target), abs=0.01)
    assert not any(ranked.narrowed or ranked.choices for ranked in lists[::2])


@pytest.mark.parametrize(("target", "among"), [(FLOOR, "mostly the others"), (CEILING, "mostly the group")])
def test_narrowed_lists_hold_a_target_where_they_have_a_choice_and_only_there(market, target, among):
    sampler = market.sampler(targets=[target])
    free, forced = market.traffic(1000, among=FILTERS[among]), market.traffic(1000, 1, among=INDEPENDENT)
    lists = sampler.draw([*sum(zip(free, forced, strict=True), ())])[600:]
    chosen = [ranked for ranked in lists[::2] if ranked.choices]
    assert len(chosen) > 400 and not any(ranked.choices for ranked in lists[1::2])
    assert share(chosen, INDEPENDENT) == pytest.approx(limit(target), abs=0.015)
    assert chosen[0].choices == pytest.approx({sampler.bounds[0]: share(chosen[:1], INDEPENDENT)})


def test_category_pages_starve_that_category_nowhere(market):
    pages, half = market.traffic(5000, 1, among=CATEGORY == 2), KEYS % 2 == 0
    for later, tolerance in ((market.traffic(1500), 0.002), (market.traffic(1500, among=half), 0.03)):
        quiet, busy = market.sampler(), market.sampler()
        busy.draw(pages)
        assert share(busy.draw(later), CATEGORY == 2) == pytest.approx(
            share(quiet.draw(later), CATEGORY == 2), abs=tolerance
        )


def test_category_pages_spread_their_own_exposure_within_the_budget(market):
    def gini(lists):
        return metrics.gini(metrics.item_exposure(padded(lists, 20), N_ITEMS)[CATEGORY == 2])

    sampler = market.sampler()
    fair, plain = (sampler.draw(market.traffic(3000, among=CATEGORY == 2, fair=fair))[500:] for fair in (True, False))
    assert gini(fair) < gini(plain) - 0.05
    assert np.mean([ranked.utility_kept for ranked in fair]) > 0.94


@pytest.mark.slow
@pytest.mark.parametrize("day", [0, 1500])
@pytest.mark.parametrize("probes", [1, 2, 5])
def test_a_night_of_probes_winds_nothing_up(market, day, probes):
    sampler = market.sampler(targets=[FLOOR])
    sampler.draw(market.traffic(day))
    averse = np.argsort(market.chances[:, INDEPENDENT].max(axis=1) / market.chances.max(axis=1))[:probes]
    requests = [market.request(user) for user in averse]
    for request in requests:
        request.scored.chances[INDEPENDENT & (request.scored.chances > 0)] *= 0.01
    night = sampler.draw(requests * (10_000 // probes))
    morning = sampler.draw(market.traffic(800, 1))
    assert share(morning, INDEPENDENT) == pytest.approx(0.45, abs=0.02 if day else 0.04)
    assert np.mean([ranked.utility_kept for ranked in morning]) > 0.88
    assert share(night[-1000:], INDEPENDENT) == pytest.approx(0.45, abs=0.02) or not night[-1].weight


@pytest.mark.parametrize("users", [1, 3, 40, 120, N_USERS])
def test_a_floor_holds_however_many_users_there_are(market, users):
    requests = [market.request(user) for user in np.random.default_rng(0).integers(users, size=2000)]
    lists = market.sampler(targets=[FLOOR | {"min_share": 0.75}]).draw(requests)
    assert share(lists[1000:], INDEPENDENT) == pytest.approx(0.75, abs=0.015)


def test_vanished_and_unreachable_targets_leave_lists_sensible(market):
    star = Grouping.from_codes(("yes",), np.where(KEYS == 7, 0, -1))
    names = ("gone", "x"), ("seller", "gone"), ("star", "yes")
    targets = [{"attribute": attribute, "group": group, "min_share": 0.5} for attribute, group in names]
    sampler = market.sampler(Catalogue(np.ones(N_ITEMS, bool), {**GROUPS, "star": star}), targets=targets)
    assert [bound.reachable for bound in sampler.bounds] == [False] * 3
    assert np.mean([ranked.utility_kept for ranked in sampler.draw(market.traffic(1000))[500:]]) > 0.85


def test_a_floor_holds_for_a_label_on_new_items_only(market):
    promoted = np.arange(N_ITEMS + 3000) // 30 == 14
    catalogue = with_new_items(3000, promoted=Grouping.from_codes(("yes",), np.where(promoted, 0, -1)))
    sampler = market.sampler(catalogue, targets=[{"attribute": "promoted", "min_share": 0.15}])
    assert share(sampler.draw(market.traffic(1500, new_items=3000))[500:], promoted) == pytest.approx(0.15, abs=0.01)


def test_one_rule_holds_for_hundreds_of_providers(market):
    providers = Grouping.from_codes([f"p{n}" for n in range(200)], KEYS // 2)
    rule = {"attribute": "provider", "justification": "compensation", "min_ratio": 0.5, "max_ratio": 3}
    sampler = market.sampler(with_new_items(0, provider=providers), targets=[rule])
    lists = padded(sampler.draw(market.traffic(9000)), 20)[3000:]
    shares = metrics.group_shares(metrics.item_exposure(lists, N_ITEMS), providers)
    assert [bound.status(got) for bound, got in zip(sampler.bounds, shares, strict=True)] == ["met"] * 200
