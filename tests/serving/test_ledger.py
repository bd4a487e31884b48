from dataclasses import replace

import numpy as np
import pytest

from benchmarks.policy import share
from multifr.data.arrays import NO_ITEMS
from multifr.errors import Conflict
from multifr.fairness.ledger import Ledger
from multifr.ranking.lists import ListRequest
from multifr.ranking.simulation import padded
from tests.serving.fitting import ranker_of, traffic

FLOOR = {"attribute": "seller", "group": "independent", "min_share": 0.5}
PRICE = (("seller", "independent"),)


def record(ledger, item, lists, half_life=100):
    ledger.slots(10)
    for _ in range(lists):
        ledger.record(np.array([item]), np.ones(1, np.float32), 1, half_life)


def sync(ledgers):
    for sender, delta in [(ledger, ledger.take_delta()) for ledger in ledgers]:
        for ledger in ledgers:
            if delta and ledger is not sender:
                ledger.merge(delta)


def independent(shop):
    return (shop.data.item_groups["seller"].codes == 1).astype(float)


def test_counts_halve_every_half_life_also_across_rescaling():
    ledger = Ledger()
    record(ledger, 0, 1550)
    for item in (1, 2, 3):
        record(ledger, item, 100)
    slots = ledger.slots(10)
    assert slots[1:4] / slots[3] == pytest.approx([0.25, 0.5, 1], rel=1e-3)
    assert ledger.total == pytest.approx(slots.sum(), rel=1e-3)


def test_only_the_first_twenty_ranks_of_recorded_lists_count(shop):
    ledger, request = Ledger(), shop.request(1)
    requests = [replace(request, k=200), replace(request, first_rank=16), replace(request, record=False)]
    long, later, unrecorded = ranker_of(shop, ledger=ledger).rank(requests)
    assert set(np.flatnonzero(ledger.slots(0))) == {*long.items[:20], *later.items[:5]}
    assert (long.weight, unrecorded.weight) == (1, 0)


def test_a_checkpoint_and_later_deltas_give_the_same_ledger(shop):
    original = Ledger()
    ranker = ranker_of(shop, ledger=original, targets=[FLOOR])
    ranker.rank(traffic(shop, 300))
    original.take_delta()
    copy = Ledger.from_bytes(original.to_bytes())
    assert copy.group_prices(PRICE) == original.group_prices(PRICE) > 0
    ranker.rank(traffic(shop, 100, seed=1))
    copy.merge(original.take_delta())
    assert copy.slots(400)[:400] / copy.total == pytest.approx(original.slots(400)[:400] / original.total, rel=0.01)
    assert copy.start_weight / copy.total == pytest.approx(original.start_weight / original.total, rel=0.01)
    assert copy.group_prices(PRICE) == original.group_prices(PRICE)
    assert original.take_delta() is None


def test_a_newer_format_is_refused():
    with pytest.raises(Conflict, match="Upgrade"):
        Ledger.from_bytes(Ledger().to_bytes().replace(b'"format":1', b'"format":2'))


def test_a_forgotten_user_is_in_no_later_delta_or_checkpoint(shop):
    ledger = Ledger()
    ranker_of(shop, ledger=ledger).rank([replace(shop.request(1), user=987654321)])
    assert b"987654321" in ledger.to_bytes()
    ledger.forget(987654321)
    assert b"987654321" not in ledger.to_bytes() + ledger.take_delta()


@pytest.mark.parametrize("users", [1, 3, 40])
def test_equally_active_users_all_count_however_few(users):
    ledger = Ledger()
    assert np.mean([ledger.weigh(user) for user in np.random.default_rng(0).integers(users, size=3000)]) > 0.97


def test_a_busy_client_without_a_key_is_capped_but_guests_are_not(shop):
    guest = ListRequest(-1, None, 20, NO_ITEMS)
    lists = ranker_of(shop).rank([guest, replace(guest, user=-77)] * 500)
    assert sum(ranked.weight for ranked in lists[::2]) == 500
    assert sum(ranked.weight for ranked in lists[1::2]) < 10


@pytest.mark.parametrize("loads", [(500, 10), (20, 1, 1), (100, 100, 100, 100)])
def test_a_floor_holds_across_unevenly_loaded_processes_with_different_users(shop, loads):
    ledgers, rng = [Ledger() for _ in loads], np.random.default_rng(0)
    rankers = [ranker_of(shop, ledger=ledger, targets=[FLOOR]) for ledger in ledgers]
    regions = np.array_split(shop.users[np.argsort((shop.data.liked @ independent(shop))[shop.users])], len(loads))
    lists = []
    while len(lists) < 4000:
        for ranker, load, users in zip(rankers, loads, regions, strict=True):
            lists += ranker.rank([shop.request(user) for user in rng.choice(users, load).tolist()])
        sync(ledgers)
    for start in (2000, 3000):
        assert share(padded(lists[start : start + 1000], 20), independent(shop)) == pytest.approx(0.5, abs=0.01)


def test_a_busy_user_stays_capped_on_a_process_of_their_own(shop):
    ledgers = [Ledger(), Ledger()]
    everyone, alone = (ranker_of(shop, ledger=ledger) for ledger in ledgers)
    weights = []
    for turn in range(12):
        others, busy = everyone.rank(traffic(shop, 200, turn)), alone.rank([shop.request(7)] * 200)
        weights.append([sum(ranked.weight for ranked in lists) for lists in (others, busy)])
        sync(ledgers)
    others, busy = np.sum(weights[1:], axis=0)
    assert others > 0.95 * 2200
    assert busy < 0.01 * others


@pytest.mark.parametrize("n_items", [5, 5000])
def test_a_delta_holds_each_items_weighted_slots(n_items):
    rng, sender, receiver, expected = np.random.default_rng(0), Ledger(), Ledger(), np.zeros(n_items)
    sender.slots(n_items)
    for _ in range(10):
        items, weights = rng.integers(n_items, size=20), rng.choice(np.float32([0, 0.5, 1]), 20)
        sender.record(items, weights, 1, half_life=np.inf)
        np.add.at(expected, items, weights)
    receiver.merge(sender.take_delta())
    assert receiver.slots(n_items)[:n_items] == pytest.approx(expected)
