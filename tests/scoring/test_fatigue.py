"""Ignored items make way."""

from dataclasses import replace

import numpy as np
import pytest

from multifr.data.events import BROWSED, CHOSEN, Events
from multifr.data.flat import flatten, restore
from multifr.scoring.fatigue import DAY, MOST_TILES, OLDEST_TILE, Fatigue, SeenTiles
from multifr.scoring.model import ScoringModel, arrange
from multifr.scoring.query import Query
from multifr.scoring.seen import SeenByVisitor
from multifr.scoring.signals import SIGNALS
from multifr.trainer.fatigue import fit_fatigue
from tests.scoring.planted import N_ITEMS, N_USERS, catalogue, chances, following

NOW, NEWCOMER = 1.7e9, N_USERS + 1


def seen_at(items, times, now=NOW):
    return SeenTiles(np.column_stack(np.broadcast_arrays(items, times)).astype(float), now)


def remembered(memory, visitor):
    seen = memory.of(visitor, NOW)
    return [(int(item), time) for item, time in seen.tiles.tolist()] if seen else []


def report(memory, visitor, items, time):
    memory.add(np.full(len(items), visitor), np.array(items, np.int32), np.full(len(items), float(time)))


@pytest.mark.parametrize("seed", range(6))
def test_chances_fall_as_the_rule_says_whatever_the_order_of_tiles_and_events(model, seed):
    rng = np.random.default_rng(seed)
    tiles = list(zip(rng.integers(N_ITEMS + 9, size=300), NOW - 40 * DAY * rng.random(300) ** 4, strict=True))
    events = [(rng.integers(30), NOW - rng.uniform(0, 40 * DAY), rng.choice([BROWSED, CHOSEN])) for _ in range(40)]
    fatigue = Fatigue(rng.uniform(0.5, 0.9), rng.uniform(1, 14) * DAY)
    scorer = following(replace(model, learned_fatigue=fatigue), Events.of(NEWCOMER, *zip(*events, strict=True)))
    options = {"repeats": bool(seed % 2), "excluded": np.array([40, 41]), "context": np.array([50])[: seed % 3]}
    expected = chances(scorer, NEWCOMER, **options).astype(float)
    for item in np.flatnonzero(expected > 0):
        own = [(time, effect) for each, time, effect in events if each == item]
        since = max([NOW - OLDEST_TILE, *(time for time, _ in own)])
        bought = sum(effect == CHOSEN for _, effect in own)
        half_life, weight = (1200, 1 / bought) if bought > 1 else (fatigue.half_life, 1)
        passes = sum(0.5 ** ((NOW - time) / half_life) for each, time in tiles if each == item and time > since)
        odds = expected[item] / (1 - expected[item]) * fatigue.kept ** (weight * passes)
        expected[item] = odds / (1 + odds)
    found = chances(scorer, NEWCOMER, seen=seen_at(*zip(*tiles, strict=True)), **options)
    assert found == pytest.approx(expected, rel=1e-4)


def test_an_item_that_was_passed_without_end_can_still_be_listed_and_its_reason_says_so(model):
    scorer, seen = following(model), seen_at([7] * (MOST_TILES - 1) + [8], NOW)
    assert 0 < chances(scorer, NEWCOMER, seen=seen)[7] < 1e-6
    pool = scorer.stock(catalogue(), np.ones(N_ITEMS, bool))
    reasons = scorer.reasons(Query(scorer.histories.of(NEWCOMER), seen=seen), pool, np.array([9, 8, 7]))
    assert [reason.words.partition("; ")[2] for _, reason in reasons] == [
        "",
        "ignored lately, so its odds are 20% lower",
        "ignored lately, so its odds are 99% lower",
    ]


def test_a_click_that_is_stamped_in_whole_seconds_is_no_pass(model):
    scorer = following(model, Events.of(NEWCOMER, [7], NOW - 9, BROWSED))
    assert chances(scorer, NEWCOMER, seen=seen_at([7], NOW - 8.2))[7] == chances(scorer, NEWCOMER)[7]


def test_a_version_keeps_what_it_learned_and_an_older_one_has_the_prior(model):
    for learned in (Fatigue(0.6, DAY), None):
        stored = flatten(replace(model, learned_fatigue=learned))
        assert restore(ScoringModel, stored, kinds=SIGNALS).fatigue == (learned or Fatigue())


def test_tiles_follow_a_visitor_and_go_with_them_however_late_they_are_reported():
    memory, stranger, guest, user = SeenByVisitor(), -7, 3, 4
    report(memory, user, [9], NOW - 50)
    report(memory, stranger, [1], NOW - 60)
    memory.hand_over(stranger, guest, NOW - 40)
    report(memory, guest, [2], NOW - 30)
    memory.hand_over(guest, user, NOW - 20)
    report(memory, stranger, [5], NOW - 60)
    assert remembered(memory, user) == [(1, NOW - 60), (9, NOW - 50), (2, NOW - 30), (5, NOW - 60)]
    memory.forget(user, NOW - 10)
    for visitor in (stranger, guest, user):
        report(memory, visitor, [6], NOW - 60)
    assert [remembered(memory, each) for each in (stranger, guest, user, -1)] == [[]] * 4
    report(memory, stranger, [7], NOW)
    assert remembered(memory, stranger) == [(7, NOW)]
    memory.expire(NOW + OLDEST_TILE)
    assert not remembered(memory, stranger)


def test_memory_is_bounded_and_a_busy_visitor_takes_little_of_it():
    memory = SeenByVisitor(most_bytes=50_000)
    for visitor in range(1, 1000):
        report(memory, visitor, range(8), NOW)
        report(memory, 0, range(8), NOW + visitor)
    kept = [visitor for visitor in range(1, 1000) if remembered(memory, visitor)]
    assert kept == list(range(kept[0], 1000)) and 50 < len(kept) < 200
    assert len(busy := remembered(memory, 0)) == MOST_TILES and busy[-1] == (7, NOW + 999)


def logged_visits(served, true, n_users=500, visits=12, k=10):
    """Lists that are ranked with the `served` discount, for users who tire by the `true` one and differ in keenness."""
    rng, users, ranks = np.random.default_rng(0), np.arange(n_users)[:, None], np.arange(k)
    logits = -1 - np.log(np.arange(N_ITEMS) + 2.0) / 2 + rng.normal(0, 0.2, (n_users, N_ITEMS))
    keenness, times, rows = rng.normal(0, 1, (n_users, 1)), np.full((n_users, 1), NOW), []
    counted, felt = np.zeros((2, n_users, N_ITEMS))
    for visit in range(visits):
        times = times + (gaps := rng.exponential(2 * DAY, times.shape) * rng.choice([0.01, 1], times.shape))
        counted, felt = counted * 0.5 ** (gaps / served.half_life), felt * 0.5 ** (gaps / true.half_life)
        items = np.argsort(-logits - np.log(served.kept) * counted, axis=1)[:, :k]
        odds = np.exp(logits + keenness + np.log(true.kept) * felt)[users, items] * 0.9**ranks
        seen = ranks < 4 * rng.geometric(0.5, times.shape)
        clicked = seen & (rng.random(items.shape) < odds / (1 + odds))
        counted[users, items] += seen
        felt[users, items] += seen
        logits[users, items] -= 99 * clicked
        rows.append(np.broadcast_arrays(users, times, users * visits + visit, items, ranks + 1, seen, clicked))
    columns = (np.stack(column, axis=1).ravel() for column in zip(*rows, strict=True))
    slots = dict(zip(("user", "served_at", "list", "item", "rank", "seen", "clicked"), columns, strict=True))
    return {name: column[slots["seen"]] for name, column in slots.items()}


def fitted(model, slots, served, served_since=0):
    clicks = [slots[name][slots["clicked"]] for name in ("user", "item", "served_at")]
    timelines, actions = arrange(Events.of(clicks[0], clicks[1], clicks[2] + 5), 500)
    return fit_fatigue(slots, replace(model, timelines=timelines, actions=actions), served, served_since)


@pytest.mark.parametrize(("served", "true"), [(0.8, 0.6), (0.65, 0.85), (0.8, 1.0)])
def test_the_log_tells_how_fast_people_tire_whatever_discount_drew_their_lists(model, served, true):
    found, lists = fitted(model, logged_visits(Fatigue(served), Fatigue(true)), Fatigue(served))
    assert lists > 200 and found.kept == pytest.approx(min(true, 0.9), abs=0.08)


def test_the_log_tells_that_people_recover_soon(model):
    assert fitted(model, logged_visits(Fatigue(), Fatigue(0.5, DAY / 4)), Fatigue())[0].half_life < 2 * DAY


def test_with_too_little_to_learn_from_nothing_changes(model):
    served = Fatigue(0.7, DAY)
    slots = logged_visits(served, Fatigue(1.0), n_users=20)
    none = {name: column[:0] for name, column in slots.items()}
    assert fitted(model, slots, served) == fitted(model, none, served) == (served, 0)
    assert fitted(model, logged_visits(served, Fatigue(1.0)), served, served_since=2 * NOW) == (served, 0)
