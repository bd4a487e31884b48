"""Ranks that hold different users must find what one process finds. Here they are threads."""

import pickle
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from threading import Barrier

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multifr.data.events import BROWSED, CHOSEN, REJECTED
from multifr.data.flat import flatten
from multifr.data.ranks import ALONE, Ranks
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals import SIGNALS, SimilarUsers, pairs
from multifr.trainer.pipeline import replay as replaying
from multifr.trainer.pipeline.holdout import chooses_again, goal_types, hold_out
from multifr.trainer.pipeline.scoring import past_of
from tests.scoring.planted import HOUR, N_ITEMS, N_USERS, all_features, catalogue, features, model_of, shop_events


class ThreadRanks(Ranks):
    def __init__(self, rank, board, barrier):
        self.rank, self.size, self._board, self._barrier = rank, len(board), board, barrier

    def gather(self, own):
        self._board[self.rank] = pickle.dumps(own)
        self._barrier.wait()
        gathered = list(map(pickle.loads, self._board))
        self._barrier.wait()
        return gathered

    def total(self, own):
        return sum(self.gather(own))

    def gather_at(self, rank, own):
        return self.gather(own) * (rank == self.rank)

    def of(self, rank, make):
        return self.gather(make() if rank == self.rank else None)[rank]


def on_ranks(cuts, events, work):
    """`work(events, users, ranks)` for the users between each two cuts."""
    edges = [0, *sorted(cuts), N_USERS]
    board, barrier = [None] * (len(cuts) + 1), Barrier(len(cuts) + 1, timeout=300)

    def run(rank):
        users = range(edges[rank], edges[rank + 1])
        own = events[(events.users >= users.start) & (events.users < users.stop)]
        return work(replace(own, users=own.users - users.start), users, ThreadRanks(rank, board, barrier))

    with ThreadPool(len(board)) as pool:
        return pool.map(run, range(len(board)), 1)


def typed_events():
    events, rng = shop_events(), np.random.default_rng(0)
    types = rng.choice(3, len(events), p=[0.6, 0.35, 0.05]).astype(np.int16)
    effects = np.array([CHOSEN, BROWSED, REJECTED], np.int8)[types]
    times = events.times // (5 * HOUR)
    return replace(events, times=times, types=types, effects=effects, type_names=("purchase", "view", "dislike"))


EVENTS = typed_events()
CUTS = st.lists(st.sampled_from([0, 1, 100, 170, N_USERS]), min_size=1, max_size=3)


def neighbours_of(signal):
    sources = np.arange(N_ITEMS).repeat(np.diff(signal.offsets))
    dense = np.zeros((N_ITEMS, N_ITEMS, 2))
    dense[sources, signal.targets] = signal.counts
    return dense


@pytest.mark.slow
@settings(max_examples=6)
@given(CUTS)
def test_every_signal_counts_all_ranks_users(monkeypatch, cuts):
    monkeypatch.setattr(pairs, "_PAIRS_AT_ONCE", 2000)

    def fit(events, users, ranks):
        past, actions = past_of(events, len(users), catalogue(), None, ranks)
        signals = {kind: signal for kind, each in SIGNALS.items() if (signal := each.fit(past))}
        fitted = flatten({"actions": actions, **signals}) | {"pairs": neighbours_of(signals["neighbours"])}
        # The first are in another order where they tie, and the last is fitted on a sample.
        for name in ("neighbours-targets", "neighbours-counts", "text-strengths"):
            del fitted[name]
        return fitted, goal_types(events, None, ranks), chooses_again(events, ranks)

    expected, *facts = fit(EVENTS, range(N_USERS), ALONE)
    assert len(expected["actions-types"]) == 2 and expected["popularity-counts"].shape[1] > 1
    by_rank = on_ranks(cuts, EVENTS, fit)
    for name in (f"{kind}-{field}" for kind, signal in SIGNALS.items() for field in signal.by_user):
        if name in expected:
            # A version joins the ranks' rows in this way.
            joined = np.concatenate([fitted.pop(name) for fitted, *_ in by_rank])
            np.testing.assert_array_equal(joined, expected.pop(name), name)
    for fitted, *theirs in by_rank:
        assert theirs == facts and fitted.keys() == expected.keys()
        assert fitted.pop("actions-types").tolist() == expected["actions-types"].tolist()
        # A weakest pair that ties with another may give way to it.
        assert np.isclose(fitted.pop("pairs"), expected["pairs"], rtol=1e-4).mean() > 0.995
        for name, array in fitted.items():
            np.testing.assert_allclose(array, expected[name], rtol=0.01, atol=1e-4, err_msg=name)


def test_every_rank_knows_which_of_the_similar_users_are_its_own():
    model = model_of(EVENTS)

    def votes(events, users, ranks):
        signal = SimilarUsers.fit(past_of(events, len(users), catalogue(), None, ranks)[0])
        own = model.of_users(np.array(users, int))
        scorer = Scorer(replace(own, signals={**own.signals, signal.kind: signal}))
        rows = (slice(*signal.offsets[row - 1 : row + 1]) if row else slice(0) for row in signal.own_rows)
        for user, row in enumerate(rows):
            assert sorted(signal.items[row]) in ([], scorer.histories.of(user).liked.tolist())
        return [features(scorer, signal.kind, user - users.start) for user in users if user % 20 == 0]

    found = [each for own in on_ranks([0, 130, 131], EVENTS, votes) for each in own]
    expected = [features(Scorer(model), SimilarUsers.kind, user) for user in range(0, N_USERS, 20)]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("cuts", [[130], [0, 200, 200]])
def test_a_rank_meets_its_moments_knowing_what_all_ranks_users_did_before(monkeypatch, cuts):
    monkeypatch.setattr(replaying, "_STEPS_AHEAD", 7)
    events = EVENTS[EVENTS.items < 30]
    cut = hold_out(events, ["purchase"], np.ones(N_ITEMS, bool), True).later.times[0]
    model = model_of(events[events.times < cut - 10])

    def described(events, users, ranks):
        holdout = hold_out(events, ["purchase"], np.ones(N_ITEMS, bool), True, 0, ranks)
        scorer, missed = Scorer(model.of_users(np.array(users))), holdout.past[holdout.past.times >= cut - 10]
        pool, found = scorer.stock(catalogue(), np.ones(N_ITEMS, bool)), {}
        for moment, known in replaying.replay(scorer, holdout, lambda done: None, missed):
            own = all_features(scorer, moment.user, pool)
            found[users[moment.user], moment.time] = np.concatenate([own.ravel(), known, [scorer.now]])
        return found

    expected = described(events, range(N_USERS), ALONE)
    found = {moment: each for own in on_ranks(cuts, events, described) for moment, each in own.items()}
    assert len(expected) > 50 and found.keys() == expected.keys()
    for moment, each in found.items():
        np.testing.assert_allclose(each, expected[moment], rtol=1e-3, atol=1e-3)
