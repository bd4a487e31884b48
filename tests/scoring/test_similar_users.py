from dataclasses import replace

import numpy as np
import pytest

from multifr.data.events import REJECTED, Events
from multifr.data.flat import flatten
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals import SimilarUsers, similar_users
from tests.scoring.planted import N_ITEMS, N_USERS, catalogue, features, following, model_of, shop_events

KIND = SimilarUsers.kind
EVENTS = shop_events().in_time_order()


def naive_votes(baskets, user, latest_first, n_neighbours=N_USERS):
    """`baskets` are the users' sets of items, and `latest_first` the asking user's items, each at its own time.

    None where the last neighbour's place is tied.
    """
    baskets = {other: items for other, items in baskets.items() if len(items) > 1}
    weights, votes = {}, np.zeros(N_ITEMS)
    for age, item in enumerate(latest_first):
        holders = sum(item in items for items in baskets.values())
        weights.setdefault(item, similar_users._FADE**age / (holders + 1) ** similar_users._RARITY)
    length = np.linalg.norm(list(weights.values()))
    alike = {
        other: (sum(weights.get(item, 0) for item in items) / length) ** 2 / len(items)
        for other, items in baskets.items()
        if other != user
    }
    nearest = sorted(alike, key=alike.get, reverse=True)
    if len(nearest) > n_neighbours and np.isclose(*map(alike.get, nearest[n_neighbours - 1 : n_neighbours + 1])):
        return None
    for other in nearest[:n_neighbours]:
        votes[list(baskets[other] - weights.keys())] += alike[other]
    return votes


def baskets_of(events):
    return {user: set(events.items[events.users == user].tolist()) for user in range(N_USERS)}


def latest_of(scorer, user):
    history = scorer.histories.of(user)
    return history.items[::-1].tolist() if len(set(history.times)) == len(history.times) else None


@pytest.mark.parametrize("n_neighbours", [5, N_USERS])
def test_votes_are_those_of_comparing_the_user_with_every_other(model, monkeypatch, n_neighbours):
    monkeypatch.setattr(similar_users, "_NEIGHBOURS", n_neighbours)
    # One user is new, and another has gone on since training.
    scorer = following(model, Events.of([N_USERS, N_USERS, N_USERS, 3], [0, 4, 9, 50], model.newest + np.arange(1, 5)))
    pool, baskets = scorer.stock(catalogue(), np.arange(N_ITEMS) % 3 > 0), baskets_of(EVENTS)
    users = [user for user in (N_USERS, *range(12)) if latest_of(scorer, user)]
    votes = {user: naive_votes(baskets, user, latest_of(scorer, user), n_neighbours) for user in users}
    votes = {user: each for user, each in votes.items() if each is not None}
    assert len(votes) > 8 and 3 in votes
    for user, expected in votes.items():
        assert features(scorer, KIND, user)[0] ** 2 == pytest.approx(expected, rel=1e-3)
        proposed = scorer.signals[KIND].propose(scorer.histories.of(user), pool, 3)
        best = np.sort(expected[pool.keys][expected[pool.keys] > 0])[-3:]
        assert pool.mask[proposed].all() and np.sort(expected[proposed]) == pytest.approx(best, rel=1e-3)


def test_a_disliked_item_makes_nobody_similar(model):
    scorer = following(model, Events.of(N_USERS, [8], model.newest + 1))
    assert features(scorer, KIND, N_USERS).any()
    scorer.observe(Events.of(N_USERS, [8], model.newest + 2, REJECTED))
    assert not features(scorer, KIND, N_USERS).any()


def test_where_not_all_users_fit_the_latest_stay(monkeypatch):
    monkeypatch.setattr(similar_users, "_MOST_KEPT", 500)
    events = shop_events(repeats=0).in_time_order()
    signal, ends = model_of(events).signals[KIND], np.zeros(N_USERS)
    ends[events.users] = events.times
    kept = signal.own_rows > 0
    assert 480 < len(signal.items) <= 500 and ends[kept].min() >= ends[~kept].max()


def test_erased_users_leave_what_fitting_without_them_would():
    """In two erasures, since the first makes the others' rows differ from their keys."""
    secret, gone = N_ITEMS - 1, [5, 6, 200]
    events = EVENTS[(EVENTS.items != secret) | (EVENTS.users == 200)]
    events = replace(events, items=np.where((events.users == 200) & (events.items % 8 == 0), secret, events.items))
    model, without = model_of(events), events[~np.isin(events.users, gone)]
    erased = model.without_users(np.array(gone[:2])).without_users(np.array(gone[2:]))
    assert secret in model.signals[KIND].items and secret not in erased.signals[KIND].items
    ours, refitted = flatten(erased.signals[KIND]), flatten(model_of(without).signals[KIND])
    assert ours.keys() == {"offsets", "items", "holder_offsets", "holders", "own_rows"}
    assert ours["items"].tolist() == refitted["items"].tolist() and len(ours["own_rows"]) == N_USERS - len(gone)
    assert ours["holder_offsets"].tolist() == refitted["holder_offsets"].tolist()
    scorer, expected = Scorer(erased), Scorer(model_of(without))
    for user in (4, 7, 199, 203, 299):
        assert features(scorer, KIND, user) == pytest.approx(features(expected, KIND, user), rel=1e-4)
