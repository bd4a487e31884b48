from dataclasses import replace

import numpy as np
import pytest

from multifr.data.events import BROWSED, REJECTED, Events
from multifr.scoring.actions import Actions
from multifr.scoring.query import Query
from multifr.scoring.scorer import Scorer
from tests.scoring.planted import HOUR, N_ITEMS, N_USERS, catalogue, chances, features, following, model_of, shop_events

NEW = N_ITEMS + 1
WIDER = N_ITEMS + 5


def counts(scorer, item):
    return np.exp(features(scorer, "popularity", -1, WIDER)[:-1, item]) - 0.5


def test_faded_counts_are_those_of_a_plain_sum():
    events = shop_events(repeats=0).in_time_order()
    model = model_of(events)
    ages = np.arange(len(events))[::-1]
    for column, half_life in enumerate(model.signals["popularity"].half_lives):
        expected = np.bincount(events.items, 0.5 ** (ages / half_life), N_ITEMS)
        assert model.signals["popularity"].counts[:N_ITEMS, column] == pytest.approx(expected, rel=0.02, abs=1e-3)


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "backwards"])
@pytest.mark.parametrize("gap", [0.001, HOUR / 10, 1000 * HOUR])
def test_one_busy_user_counts_once(model, gap, order):
    times = (model.newest + gap * np.arange(1, 301))[::order]
    scorer = following(model, *(Events.of(4, np.full(10, NEW), part) for part in times.reshape(-1, 10)))
    assert counts(scorer, NEW).max() < 1.3


def test_many_users_make_a_new_item_trend(model):
    scorer = following(model, Events.of(np.arange(40), np.full(40, NEW), model.newest + np.arange(40)))
    assert counts(scorer, NEW)[1] == counts(scorer, slice(None))[1].max() > 30
    pool = scorer.stock(catalogue(WIDER), np.ones(WIDER, bool))
    (reason,) = scorer.signals["popularity"].reasons(scorer.histories.of(-1), np.array([NEW]), pool, scorer.now)
    assert reason.words == "trending"


def test_years_of_silence_fade_nothing_and_an_old_file_makes_no_trend(model):
    before = counts(Scorer(model), slice(N_ITEMS))
    late = following(model, Events.of(1, [NEW], model.newest + 10**5 * HOUR))
    assert counts(late, slice(N_ITEMS)) == pytest.approx(before, rel=0.01, abs=1e-3)
    old = following(model, Events.of(np.arange(40), np.full(40, NEW), model.newest - 10**4 * HOUR))
    assert counts(old, NEW)[:2] == pytest.approx([40, 0], abs=0.01)


def test_following_events_live_counts_what_fitting_on_them_would():
    events = shop_events(length=5).in_time_order()
    whole, cut = model_of(events), len(events) * 9 // 10
    live = following(model_of(events[:cut]), *(events[at : at + 7] for at in range(cut, len(events), 7)))
    for user in range(0, N_USERS, 17):
        assert features(live, "neighbours", user) == pytest.approx(
            features(Scorer(whole), "neighbours", user), abs=1e-4
        )
    assert counts(live, slice(N_ITEMS))[0] == pytest.approx(counts(Scorer(whole), slice(N_ITEMS))[0])


def test_neighbours_know_the_order_also_of_new_items(model):
    users = N_USERS + np.arange(20)
    pairs = [Events.of(users, np.full(20, item), model.newest + step) for step, item in enumerate((NEW, NEW + 1), 1)]
    scorer = following(model, *pairs, Events.of([N_USERS + 30, N_USERS + 31], [NEW, NEW + 1], model.newest + 5))
    assert features(scorer, "neighbours", N_USERS + 30, WIDER)[0].argmax() == NEW + 1
    assert features(scorer, "neighbours", N_USERS + 31, WIDER)[0, NEW] == 0
    query = Query(scorer.histories.of(N_USERS + 30))
    pool = scorer.stock(catalogue(WIDER), np.ones(WIDER, bool))
    ((kind, reason),) = scorer.reasons(query, pool, np.array([NEW + 1]))
    assert (kind, reason.words, reason.item) == ("neighbours", "often follows {}", NEW)


def test_the_order_of_rows_within_a_moment_means_nothing():
    events = shop_events()
    by_day = replace(events, times=events.times // (100 * HOUR))
    one, other = Scorer(model_of(by_day)), Scorer(model_of(by_day[np.arange(len(events))[::-1]]))
    for kind in ("neighbours", "popularity", "repeats"):
        assert features(one, kind, 3) == pytest.approx(features(other, kind, 3), abs=1e-5)


def test_a_repeat_is_explained_by_its_age(model):
    scorer = following(model, Events.of([2, 3], [NEW, 0], model.newest + np.array([0, 12.5 * 24 * HOUR])))
    pool = scorer.stock(catalogue(WIDER), np.ones(WIDER, bool))
    (reason,) = scorer.signals["repeats"].reasons(scorer.histories.of(2), np.array([NEW]), pool, scorer.now)
    assert reason.words == "bought 12 days ago"


def test_a_dislike_withdraws_a_like_from_every_signal_at_once(model):
    user, item = N_USERS + 1, 8
    scorer = following(model, Events.of(user, [1, item], model.newest + np.arange(2)))
    assert chances(scorer, user, repeats=True)[item] > 0
    scorer.observe(Events.of(user, [item], model.newest + 5, REJECTED))
    assert chances(scorer, user, repeats=True)[item] < 0
    only_the_other = following(model, Events.of(user, [1], model.newest))
    for kind in ("factors", "repeats"):
        assert features(scorer, kind, user)[0] == pytest.approx(features(only_the_other, kind, user)[0], abs=1e-5)


def test_a_view_rules_nothing_out_and_a_purchase_does(model):
    scorer = following(model, Events.of(N_USERS, [1, 2], model.newest, [BROWSED, 2]))
    assert (chances(scorer, N_USERS)[[1, 2]] > 0).tolist() == [True, False]


def test_a_chance_does_not_depend_on_what_the_caller_leaves_out(model):
    scorer, allowed = Scorer(model), np.arange(N_ITEMS) % 3 == 0
    everything = chances(scorer, 9, repeats=True)
    narrowed = chances(
        scorer, 9, repeats=True, allowed=allowed, excluded=np.array([0, 10**6]), candidates=np.arange(60)
    )
    kept = allowed & (np.arange(N_ITEMS) > 0) & (np.arange(N_ITEMS) < 60)
    assert (narrowed == np.where(kept, everything, -1)).all()


def test_actions_tell_types_and_values_apart():
    types = np.repeat([0, 1, 1, 2], [900, 300, 200, 10])
    values = np.where(np.arange(len(types)) < 1200, 4, 5)
    events = Events.of(0, np.zeros(len(types)), types=types, values=values, type_names=("view", "rating", "rare"))
    actions = Actions.fit(events)
    assert actions.types.tolist() == ["rating", "rating"]
    assert actions.of(events)[[0, 900, 1200, 1400]].tolist() == [0, 1, 2, 0]
    assert actions.of(Events.of(0, [0], values=5, type_names=("rating",))).tolist() == [2]
