"""What has just been bought waits until it is due, and a product's page is not the customer's home page."""

from dataclasses import replace

import numpy as np
import pytest

from multifr.data.events import BROWSED, CHOSEN, Events
from multifr.scoring.due import RepurchaseWait
from multifr.scoring.model import arrange
from multifr.scoring.signals import Factors
from tests.scoring.planted import HOUR, N_ITEMS, N_USERS, chances, following, shop_events

DAY, GUEST, ITEM = 24 * HOUR, N_USERS + 5, 8


def rank_of(item, scorer, user, **options):
    found = chances(scorer, user, repeats=True, **options)
    return int((found > found[item]).sum()) + 1


@pytest.mark.parametrize("user", [GUEST, 4])
@pytest.mark.parametrize("options", [{}, {"context": np.array([4])}], ids=["home", "product page"])
def test_a_purchase_waits_and_then_comes_back(model, user, options):
    time = model.newest + DAY
    purchase, later = Events.of([user], [ITEM], [time]), Events.of([GUEST + 1], [1], [time + model.due.seconds])
    scorer, no_wait = following(model, purchase), replace(model)
    vars(no_wait)["due"] = replace(model.due, seconds=0.0)
    assert rank_of(ITEM, scorer, user, **options) > 20
    scorer.observe(later)
    unheld = rank_of(ITEM, following(no_wait, purchase, later), user, **options)
    assert rank_of(ITEM, scorer, user, **options) == unheld <= 10


def test_a_purchase_waits_however_far_its_views_have_put_it_ahead(model):
    weights = model.everything.weights.copy()
    weights[0, model.spans["repeats"]] += 3
    times, effects = model.newest + DAY + np.arange(3), [BROWSED, BROWSED, CHOSEN]
    keen = replace(model, everything=replace(model.everything, weights=weights))
    assert rank_of(ITEM, following(keen, Events.of([GUEST] * 2, [ITEM] * 2, times[:2], BROWSED)), GUEST) == 1
    assert rank_of(ITEM, following(keen, Events.of([GUEST] * 3, [ITEM] * 3, times, effects)), GUEST) > 20


def test_one_who_often_buys_again_sooner_hardly_waits(model):
    times = model.newest + np.arange(1, 9) * model.due.seconds / 4
    scorer = following(model, Events.of([GUEST] * 8, [ITEM] * 8, times))
    waiting = chances(scorer, GUEST, repeats=True)[ITEM]
    scorer.now += model.due.seconds
    assert 1 / 3 < waiting / chances(scorer, GUEST, repeats=True)[ITEM] < 1


def test_the_wait_is_the_shops_own_and_neither_views_likes_nor_retries_count():
    rng, kinds = np.random.default_rng(0), ("purchase", "view", "like")
    users, months = np.repeat(np.arange(60), 4), np.tile(np.arange(4), 60) * 30 * DAY + rng.random(240) * DAY
    offsets, types = [0, 2, -600, -300], [0, 0, 1, 2]
    times = 1.6e9 + np.concatenate([months + offset for offset in offsets])
    events = Events.of(np.tile(users, 4), np.zeros(960, int), times, np.repeat([CHOSEN, CHOSEN, BROWSED, CHOSEN], 240))
    events = replace(events, types=np.repeat(types, 240), type_names=kinds)
    assert 24 * DAY < RepurchaseWait.of(*arrange(events, 60)).seconds < 30 * DAY


def test_the_page_of_a_product_from_another_aisle_has_little_of_the_home_list(model):
    scorer, shared = following(model), []
    for user in range(40):
        home, page = (
            np.argsort(-chances(scorer, user, repeats=True, **options))[:6]
            for options in ({}, {"context": np.array([user + 1])})
        )
        shared.append(np.isin(page, home).sum())
    assert np.mean(shared) < 0.5


def test_versions_of_different_sizes_both_serve_product_pages(model):
    rng, liked = np.random.default_rng(0), shop_events().matrices((N_USERS, N_ITEMS))[0]
    factors = Factors.of(rng.random((N_USERS, 3)), rng.random((N_ITEMS, 3)), liked, len(model.actions))
    narrow = replace(model, signals={**model.signals, "factors": factors})
    for each in (model, narrow):
        assert chances(following(each), 0, context=np.array([4]))[8] > 0
