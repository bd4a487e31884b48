"""Counting the events since a version afresh."""

from dataclasses import replace

import numpy as np
import pytest

from multifr.data.events import BROWSED, Events
from multifr.scoring import recount
from multifr.scoring.live import EventChanges
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals import pairs
from tests.scoring.planted import HOUR, N_ITEMS, N_USERS, features, following, model_of, shop_events

NEW = N_ITEMS + 1
WIDER = N_ITEMS + 5


def recounted(model, *batches):
    scorer = Scorer(model)
    for events in batches:
        scorer.histories.add(events)
    scorer.recount()
    return scorer


def state(scorer):
    kinds, users = ("popularity", "neighbours", "repeats"), range(0, N_USERS, 17)
    return np.concatenate([features(scorer, kind, user, WIDER) for kind in kinds for user in users])


@pytest.mark.slow
@pytest.mark.parametrize(("listed", "at_once"), [(10**6, 10**6), (0, 10**6), (0, 100)])
def test_it_counts_what_fitting_on_the_events_would(monkeypatch, listed, at_once):
    monkeypatch.setattr(pairs, "_LISTED_EVENTS", listed)
    monkeypatch.setattr(recount, "_EVENTS_AT_ONCE", at_once)
    events = shop_events(length=5).in_time_order()
    cut = len(events) * 7 // 10
    live, whole = recounted(model_of(events[:cut]), events[cut:][::-1]), Scorer(model_of(events))
    for user in range(0, N_USERS, 17):
        assert features(live, "neighbours", user) == pytest.approx(features(whole, "neighbours", user), abs=1e-4)
    ours, fitted = (features(each, "popularity", -1)[:2, np.unique(events.items)] for each in (live, whole))
    assert ours == pytest.approx(fitted, abs=0.02)


def test_a_start_after_many_events_keeps_the_trends_of_the_first(model):
    users = N_USERS + np.arange(200).repeat(2)
    pair = Events.of(users, np.tile([NEW, NEW + 1], 200), model.newest + 1 + np.arange(400))
    rest = np.arange(210_000)
    scorer = recounted(model, pair, Events.of(1000 + rest // 3, rest % N_ITEMS, model.newest + 500 + rest))
    assert np.exp(features(scorer, "popularity", -1, WIDER)[0, NEW]) == pytest.approx(200.5)
    scorer.observe(Events.of(999, [NEW], scorer.now))
    assert features(scorer, "neighbours", 999, WIDER)[0].argmax() == NEW + 1


def test_beyond_its_bound_the_newest_count_in_whatever_order_they_came(model, monkeypatch):
    monkeypatch.setattr(recount, "MOST_COUNTED", 30)
    events = Events.of(np.arange(100), np.full(100, NEW), model.newest + 1 + np.arange(100) // 20)
    one, other = recounted(model, events), recounted(model, events[::-1])
    assert np.exp(features(one, "popularity", -1, WIDER)[0, NEW]) == pytest.approx(30.5)
    assert (state(one) == state(other)).all()


def test_events_that_come_during_a_recount_are_kept(model):
    first, second = (Events.of(N_USERS + np.arange(9), np.full(9, n), model.newest + 1 + n) for n in range(2))
    scorer = following(model, first)
    with scorer.recounting() as (count, adopt):
        scorer.observe(second)
        adopt(count())
    assert scorer.needs_recount
    assert state(scorer) == pytest.approx(state(recounted(model, first, second)), abs=1e-5)


def test_a_user_who_is_rewritten_again_and_again_takes_no_more_room(model):
    scorer, events = Scorer(model), Events.of(3, np.arange(20), model.newest + np.arange(20))
    for _ in range(50):
        scorer.follow(EventChanges(events[:0], np.array([3]), events, np.empty((0, 2), np.int32)))
    assert len(scorer.histories.log.users) < 50 and scorer.histories.of(3).items.tolist() == list(range(20))


@pytest.mark.parametrize("n_robots", [1, 5])
def test_robots_move_trends_no_more_than_keen_shoppers(model, n_robots):
    def views(each):
        steps = np.arange(n_robots * each)
        return Events.of(N_USERS + steps % n_robots, WIDER + steps // n_robots, model.newest + HOUR + steps, BROWSED)

    def trend(scorer):
        return np.exp(features(scorer, "popularity", -1)[1]).sum()

    keen, robots = trend(recounted(model, views(model.keen_limit))), views(3000)
    scorer = recounted(model, robots)
    assert trend(scorer) >= keen - 1e-3 > trend(following(model, robots))
    scorer.observe(replace(robots, items=robots.items + 3000, times=robots.times + HOUR))
    assert trend(scorer) >= keen - 1e-3 and len(scorer.histories.of(N_USERS).items) == 6000
