from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multifr.data.events import BROWSED, CHOSEN, Events
from multifr.data.strangers import credible
from multifr.scoring.live import EventChanges
from multifr.scoring.scorer import Scorer
from tests.pipeline.test_ranks import CUTS, on_ranks
from tests.scoring.planted import N_ITEMS, N_USERS, START, features, model_of, shop_events

DAY = 86_400
BEST, RARE = 0, N_ITEMS - 1
MODEL = model_of(shop_events())


def traffic(seed):
    """Few items and days, so that some are crowded."""
    rng, n = np.random.default_rng(seed), 900
    users = np.sort(rng.integers(N_USERS, size=n))
    effects = np.where((users % 2 == 0) & (rng.random(n) < 0.9), CHOSEN, BROWSED)
    items = np.where(effects == CHOSEN, rng.integers(3, 40, n), rng.geometric(0.3, n) % 40)
    return Events.of(users, items, START + DAY * np.where(users % 3, 0, rng.integers(4, size=n)), effects)


def kept_by_hand(events, ratio):
    rows = list(zip(*(each.tolist() for each in (events.users, events.items, events.times // DAY)), strict=True))
    buyers, days = set(events.users[events.effects == CHOSEN].tolist()), defaultdict(set)
    for user, _, day in rows:
        days[user].add(day)
    standing = {user: 1 if user in buyers else (len(each) - 1) / 10 for user, each in days.items()}
    proven = Counter(item for user, item, _ in rows if standing[user] == 1)
    by_day, visitors = Counter(day for user, _, day in rows if standing[user] < 1), defaultdict(set)
    for user, item, day in rows:
        visitors[item, day].add(user)

    def counts(user, item, day):
        vouching = sum(standing[each] for each in visitors[item, day])
        allowed = 2 * (ratio + (1 + ratio) * vouching + proven[item] / proven.total() * by_day[day])
        return (
            standing[user] == 1 or sum(each <= user and standing[each] < 1 for each in visitors[item, day]) <= allowed
        )

    return [row[:2] for row in rows if counts(*row)]


@given(st.integers(0, 5), CUTS)
def test_any_number_of_ranks_keeps_the_events_that_the_rule_does(seed, cuts):
    events = traffic(seed)

    def kept(own, users, ranks):
        left, limit, _ = credible(own, 40, ranks)
        return list(zip((left.users + users.start).tolist(), left.items.tolist(), strict=True)), limit.ratio

    by_rank = on_ranks(cuts, events, kept)
    found = [pair for pairs, _ in by_rank for pair in pairs]
    assert found == kept_by_hand(events, by_rank[0][1])
    assert len(found) < len(events)


def test_where_everyone_is_a_stranger_all_count():
    events = traffic(0)
    events = Events.of(events.users, events.items, events.times, BROWSED)
    assert credible(events, 40)[0] is events


def after_clicks(users, buyers=()):
    scorer, none = Scorer(MODEL), np.empty(0, np.int32)
    for user in users:
        effects = [BROWSED, CHOSEN if user in buyers else BROWSED]
        events = Events.of(user, [BEST, RARE], scorer.now + np.array([1, 2]), effects)
        scorer.follow(EventChanges(events, none, events[:0], none.reshape(0, 2)))
    return scorer


def lift(scorer):
    """How much the rare item's trend has risen, and its tie to what a user has chosen."""
    user = int(np.flatnonzero([BEST in scorer.histories.of(each).items for each in range(N_USERS)])[0])
    rows = ("popularity", 0), ("neighbours", 3)
    return [
        float((features(scorer, kind, user) - features(Scorer(MODEL), kind, user))[row, RARE]) for kind, row in rows
    ]


def test_made_up_guests_lift_an_item_neither_at_once_nor_after_a_recount():
    scorer = after_clicks(range(N_USERS, N_USERS + 50))
    assert lift(scorer) == pytest.approx([0, 0], abs=0.02)
    scorer.recount()
    assert lift(scorer) == pytest.approx([0, 0], abs=0.02)
    assert dict(zip(scorer.bursts.items.tolist(), scorer.bursts.uncounted.tolist(), strict=True))[RARE] == 50
    assert RARE in scorer.histories.of(N_USERS + 49).liked


def test_a_trend_rises_among_customers_and_among_guests_of_whom_some_buy():
    guests = range(N_USERS, N_USERS + 50)
    for scorer in (after_clicks(range(50)), after_clicks(guests, buyers=guests[::5])):
        scorer.recount()
        assert min(lift(scorer)) > 0.05
