from dataclasses import replace

import numpy as np
import pytest

from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.errors import Conflict, TrainingFailed
from multifr.fairness.budget import shared_burdens
from multifr.fairness.calibration import fit_fairness, recalibrated
from multifr.fairness.ledger import Ledger
from multifr.fairness.lists import ListQuery, group_label, padded
from multifr.fairness.moments import Recorder
from multifr.fairness.policy import Policy
from multifr.fairness.preview import preview
from multifr.fairness.sampler import Sampler
from multifr.fairness.simulation import serve, serve_plain, spread
from multifr.measurement import metrics
from multifr.scoring.scored import Scored
from tests.fairness.market import CATALOGUE, KEYS, N_ITEMS, N_USERS, plant, with_new_items

EVERYONE = np.ones(N_USERS, bool)


def expected(market, lists):
    """Each user's NDCG and attention-weighted hits, by the true chances."""
    found = np.take_along_axis(market.chances, padded(lists, 20), axis=1)
    relevant = (market.chances * ~market.history).sum(axis=1)
    ideal = np.interp(relevant, np.arange(1, 21), np.cumsum(metrics.discounts(20)))
    return np.array([found @ metrics.discounts(20) / ideal, found @ metrics.exposure_weights(20)])


def third_pass(market, groups=None, inflation=1.0, **policy):
    sampler, rng = market.sampler(groups=groups, **policy), np.random.default_rng(0)
    requests = [market.request(user, consumer_group=group_label(groups, user)) for user in range(N_USERS)]
    for keys, chances in (request.scored for request in requests):
        chances[keys[chances > 0]] **= inflation
    return [serve(sampler, requests, rng) for _ in range(3)][-1], serve_plain(sampler, requests)


def kept(market, fair, plain, users=slice(None)):
    return expected(market, fair)[:, users].sum(axis=1) / expected(market, plain)[:, users].sum(axis=1)


def exposure_gini(lists):
    return spread(padded(lists, 20), CATALOGUE.available)["exposure_gini"]


def test_lists_with_a_context_keep_the_budget_by_themselves(market):
    sampler, home = market.sampler(), market.traffic(1200)
    beside = market.traffic(400, seed=1, context=KEYS[:1])
    for _, chances in (request.scored for request in beside):
        chances[chances > 0] *= 0.05
    mixed = [each for place, last in enumerate(beside) for each in (*home[3 * place : 3 * place + 3], last)]
    losses = 1 - np.array([sampler.draw([each])[0].utility_kept for each in mixed]).reshape(-1, 4)[200:]
    assert 0.025 < losses[:, :3].mean() < 0.055 and losses[:, 3].mean() < 0.055


@pytest.mark.slow
@pytest.mark.parametrize("budget", [0.02, 0.05, 0.15])
def test_the_budget_bounds_both_measures_and_is_spent(market, budget):
    fair, plain = third_pass(market, accuracy_budget=budget)
    assert 1 - np.mean([ranked.utility_kept for ranked in fair]) < budget
    assert 0.6 * budget < 1 - kept(market, fair, plain).min() < 1.1 * budget
    light = np.argsort(market.history.sum(axis=1))[: N_USERS // 5]
    assert 1 - kept(market, fair, plain, light)[0] < 1.2 * budget
    assert exposure_gini(fair) < exposure_gini(plain) - 1.2 * budget


@pytest.mark.slow
def test_held_out_hits_correct_chances_that_are_too_flat():
    market = plant(inflation=0.5)
    assert kept(market, *third_pass(market, inflation=0.5)).min() > 0.935


def test_no_budget_buys_the_plain_order(market):
    fair, plain = third_pass(market, accuracy_budget=0)
    assert (padded(fair, 20) == padded(plain, 20)).all()


def test_live_traffic_corrects_a_wrong_beta_and_a_rebuilt_sampler_remembers(market):
    steady = replace(market.model.steady, beta_scales=2 * market.model.steady.beta_scales)
    wrong, ledger = replace(market, model=replace(market.model, steady=steady)), Ledger()
    sampler = wrong.sampler(ledger=ledger)
    first = sampler.draw(market.traffic(2000))[:20]
    later = wrong.sampler(ledger=ledger, previous=sampler).draw(market.traffic(100, 1))
    assert np.mean([ranked.utility_kept for ranked in first]) < 0.88
    assert np.mean([ranked.utility_kept for ranked in later]) > 0.93


def loss(lists):
    return 1 - np.mean([ranked.utility_kept for ranked in lists])


@pytest.mark.parametrize("users", [3, N_USERS])
@pytest.mark.parametrize("options", [{}, {"k": 3}, {"k": 100}, {"first_rank": 21}, {"among": KEYS % 3 == 0}])
def test_predicted_loss_stays_in_the_budget_on_traffic_that_calibration_never_met(market, users, options):
    requests = [market.request(user % users, **options) for user in range(2500)]
    for request in requests:
        # The most shown items are now little better than the rest, so every price finds something to move.
        request.scored.chances[request.scored.chances > 0] **= 0.4
    assert 0.03 < loss(market.sampler().draw(requests)[1000:]) < 0.051


def test_a_target_is_paid_for_out_of_the_budget_and_a_preview_says_when_it_cannot_be(market):
    def under(floor):
        policy = {"targets": [{"attribute": "seller", "group": "independent", "min_share": floor}]}
        foretold = preview(market.model, CATALOGUE, Policy(**policy), None, EVERYONE)
        return loss(third_pass(market, **policy)[0]), foretold

    (cheap, foretold), (dear, warned) = under(0.4), under(0.95)
    assert 0.035 < cheap < 0.051 and not foretold.over_budget and foretold.unfit_rate == 0
    assert dear == pytest.approx(1 - warned.utility_kept, abs=0.02) and warned.over_budget


def test_under_shown_items_get_more_hits_and_the_card_and_the_preview_say_how_many(market):
    fair, plain = (padded(lists, 20) for lists in third_pass(market))
    exposure = np.sort(by_item := metrics.item_exposure(plain, N_ITEMS))[::-1]
    under = by_item < exposure[np.cumsum(exposure) <= 0.9 * exposure.sum()].min()
    ours, theirs = (
        ((np.take_along_axis(market.chances, lists, 1) * under[lists]) @ 0.8 ** np.arange(20)).sum()
        for lists in (fair, plain)
    )
    assert ours / theirs > 1.5
    assert market.model.figures()["under_shown_hits"] == pytest.approx(ours / theirs, rel=0.2)
    assert preview(market.model, CATALOGUE, Policy(), None, EVERYONE).under_shown_hits == pytest.approx(
        ours / theirs, rel=0.2
    )
    assert np.mean(market.model.head == ~under) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("erased", [False, True])
def test_a_model_of_an_earlier_rule_is_calibrated_again(market, erased):
    curve = replace(market.model.curve, betas=9 * market.model.curve.betas, losses=market.model.curve.losses / 3)
    old = replace(market.model, curve=curve, head=None).without_users(market.model.users[: erased * N_USERS])
    sampler = replace(market, model=recalibrated(old)).sampler()
    assert 0.02 < loss(sampler.draw(market.traffic(500, record=False))) < 0.06


def test_burden_sharing_narrows_the_gap_inside_the_budget(market):
    quality = expected(market, third_pass(market)[1])[0]
    better = quality > np.median(quality)
    fair, plain = third_pass(market, Grouping.from_codes("ab", better.astype(int)), burden_sharing="x")
    assert kept(market, fair, plain).min() > 0.947
    assert kept(market, fair, plain, ~better)[0] > 0.995 and kept(market, fair, plain, better)[0] < 0.96


def burdens(means, sizes):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    ndcg = np.array(means)[codes] + np.resize([-0.2, 0.2], len(codes))
    return shared_burdens(0.05, np.arange(len(codes)), ndcg, ndcg, Grouping.from_codes("ABC", codes))


def test_the_better_served_group_bears_the_burden_down_to_a_common_level():
    assert burdens([0.4, 0.2, 0.9], [3000, 1000, 4]) == pytest.approx({"a": 1400 / 1200, "b": 0}, abs=0.01)
    close = burdens([0.31, 0.3], [90_000, 90_000])
    assert 0.31 * (1 - close["a"] / 20) == pytest.approx(0.3 * (1 - close["b"] / 20), abs=0.001)


def test_a_gap_that_could_be_noise_shifts_no_burden():
    assert burdens([0.32, 0.3], [50, 50]) == pytest.approx({"a": 1, "b": 1})


def test_a_preview_foretells_live_traffic(market):
    policy = {"targets": [{"attribute": "seller", "group": "independent", "min_share": 0.5}]}
    foretold = preview(market.model, CATALOGUE, Policy(**policy), None, EVERYONE)
    fair, plain = third_pass(market, **policy)
    assert [foretold.ndcg_kept, foretold.hits_kept] == pytest.approx(kept(market, fair, plain), abs=0.03)
    assert foretold.exposure_gini == pytest.approx(exposure_gini(fair), abs=0.02)
    assert foretold.top_k_exposure_gini == pytest.approx(exposure_gini(plain), abs=0.01)
    assert [(target.status, round(target.share, 1)) for target in foretold.targets] == [("met", 0.5)]
    assert sum(group.share for group in foretold.shares["category"]) == pytest.approx(1)


def test_a_preview_knows_repeats_and_items_newer_than_the_version(market):
    catalogue = with_new_items(30, new=Grouping.from_codes(("yes",), np.where(np.arange(430) >= N_ITEMS, 0, -1)))
    policy = Policy(targets=[{"attribute": "new", "min_share": 0.1}])
    fresh, repeating = (
        preview(market.model, catalogue, policy.model_copy(update={"allow_repeats": allow}), None, EVERYONE)
        for allow in (None, True)
    )
    assert fresh.targets[0].status == "met"
    # This market's users never choose an item twice.
    assert repeating.top_k_ndcg < 0.9 * fresh.top_k_ndcg


def test_a_preview_meets_a_rare_groups_floor_as_live_lists_do(market):
    # Each of the three is in five groups, so a price lifts it by only a fifth.
    rare = np.argsort(market.model.merit)[40:43]
    genre = Grouping.from_pairs("abcde", np.repeat(rare, 5), np.tile(np.arange(5), 3), N_ITEMS)
    catalogue = replace(CATALOGUE, groups=CATALOGUE.groups | {"genre": genre})
    targets = [
        {"attribute": "genre", "group": "a", "min_share": 0.02},
        {"attribute": "seller", "group": "big", "min_share": 0.1},
    ]
    foretold = preview(market.model, catalogue, Policy(targets=targets), None, EVERYONE)
    live = market.sampler(catalogue, targets=targets).draw(market.traffic(4000))[2000:]
    assert [target.status for target in foretold.targets] == ["met", "met"]
    assert foretold.unfit_rate == pytest.approx(np.mean([ranked.unfit for ranked in live]), abs=0.1)


def test_erased_users_leave_the_model_and_its_previews(market):
    model, live = market.model, np.arange(N_USERS) < 100
    left = model.without_users(np.flatnonzero(~live))
    assert left.users.max() < 100 and left.without_users(np.array([500])) is left
    assert len(left.held_out.moments.chances) == model.held_out.moments.candidates.offsets[len(left.users)]
    assert preview(left, CATALOGUE, Policy(), None, EVERYONE) == preview(model, CATALOGUE, Policy(), None, live)
    with pytest.raises(Conflict, match="erased"):
        preview(model.without_users(model.users), CATALOGUE, Policy(), None, EVERYONE)


def test_a_trimmed_moment_keeps_every_fit_item():
    keys = np.arange(5000, dtype=np.int32)
    chances, recorder = (np.random.default_rng(0).random(5000) ** 30).astype(np.float32), Recorder(keys, repeats=False)
    recorder.add(7, 100, Scored(keys, chances), keys[-100:])
    ((kept_keys, kept_chances),) = (request.scored for request in recorder.moments().queries(keys >= 0, False))
    fit = np.flatnonzero(chances[:-100] >= np.sort(chances[:-100])[-20] / 5)
    assert len(set(kept_keys)) == len(kept_keys) < len(fit) + 100
    assert set(fit) <= set(kept_keys[kept_chances >= 0]) <= set(keys[:-100])


@pytest.mark.parametrize("chance", [0, 0.5])
def test_tiny_data_and_flat_chances_calibrate_and_serve(chance):
    scored, recorder = Scored(KEYS[:3], np.full(3, chance, np.float32)), Recorder(np.array([1, 1, 0]), repeats=False)
    catalogue = Catalogue(np.ones(3, bool), {})
    with pytest.raises(TrainingFailed, match="Add more"):
        fit_fairness(recorder, recorder, catalogue, 0.05)
    for user in range(2):
        recorder.add(user, 1, scored, KEYS[user : user + 1], KEYS[user + 1 : user + 2])
    model = fit_fairness(recorder, recorder, catalogue, 0.05)
    (ranked,) = Sampler(model, catalogue, Policy()).draw([ListQuery(scored=scored, k=5)])
    assert sorted(ranked.items) == [0, 1, 2]
    assert np.isfinite([figure for name, figure in model.figures().items() if name != "under_shown_hits"]).all()
