"""No user weighs more than a keen shopper in training."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

from multifr.data.events import BROWSED, CHOSEN, Events
from multifr.data.robots import thinned
from multifr.trainer.pipeline.holdout import chooses_again, goal_types, hold_out
from tests.pipeline.test_future import SHAPE, joined, trained_on
from tests.pipeline.test_ranks import on_ranks
from tests.scoring.planted import HOUR, N_ITEMS, N_USERS, START, shop_events

ROBOTS = np.array([7, 150, 151, 298, 299])
_ALL = replace(shop_events(repeats=0), type_names=("click", "view", "purchase"))
SHOPPERS = _ALL[~np.isin(_ALL.users, ROBOTS)]
SPANS = {"newest": (1001, 1002), "oldest": (-2, -1), "spread out": (0, 1000), "at once": (1001, 1001)}


def with_robots(n_robots, when, kind, each=3000):
    rng, code = np.random.default_rng(0), SHOPPERS.type_names.index(kind)
    users = ROBOTS[:n_robots].repeat(each)
    times = START + HOUR * rng.uniform(*SPANS[when], len(users))
    effect = CHOSEN if kind == "purchase" else BROWSED
    return joined(SHOPPERS, Events.of(users, rng.integers(N_ITEMS, size=len(users)), times, effect, types=code))


@pytest.mark.parametrize("kind", SHOPPERS.type_names)
@pytest.mark.parametrize("when", SPANS)
@pytest.mark.parametrize("n_robots", [1, 5])
def test_robots_leave_the_goal_and_the_holdout_to_the_shoppers(n_robots, when, kind):
    events = thinned(with_robots(n_robots, when, kind))
    robotic = np.isin(events.users, ROBOTS)
    assert np.count_nonzero(~robotic) == len(SHOPPERS) and np.count_nonzero(robotic) == 30 * n_robots
    goals = goal_types(events, None)
    holdout = hold_out(events, goals, np.ones(N_ITEMS, bool), repeats=False)
    assert "click" in goals and holdout.future
    assert np.mean([moment.user in ROBOTS for moment in holdout.moments]) < 0.1 * n_robots
    assert not chooses_again(events)


def test_shoppers_lose_nothing_however_much_they_differ_and_however_many_guests_come():
    counts = np.concatenate([np.linspace(100, 1000, 200).astype(int), np.ones(100_000, int)])
    events = Events.of(np.arange(len(counts)).repeat(counts), np.zeros(counts.sum()))
    assert thinned(events) is events


@pytest.mark.parametrize("cuts", [[150, 152], [0, 100, N_USERS]])
def test_ranks_keep_what_one_process_keeps(cuts):
    def kept(events, users, ranks):
        left = thinned(events, ranks)
        return list(zip((left.users + users.start).tolist(), left.times.tolist(), strict=True))

    events = joined(with_robots(5, "newest", "click"), SHOPPERS, SHOPPERS, with_robots(2, "oldest", "view"))
    alone = thinned(events)
    assert sorted(chain(*on_ranks(cuts, events, kept))) == sorted(zip(alone.users, alone.times, strict=True))


@pytest.mark.slow
def test_a_robot_counts_for_little_in_a_version_and_keeps_its_own_history():
    trained = trained_on(with_robots(1, "newest", "view"))
    scoring, shoppers = trained.model.scoring, SHOPPERS.matrices(SHAPE)[0].sum(axis=0)
    assert trained.card["judged_on"] == "future" and trained.card["metrics"]["ndcg"] > 0.3
    for users in (
        scoring.factors.positives,
        scoring.signals["popularity"].counts[:-1, 0],
        trained.model.fairness.positives,
    ):
        assert 0 < (users - shoppers).sum() <= 30
    assert np.diff(scoring.timelines.offsets)[ROBOTS[0]] == 3000
