from dataclasses import replace

import numpy as np
import pytest

from multifr.errors import Conflict
from multifr.fairness.ledger import Ledger
from multifr.measurement.metrics import exposure_weights
from tests.fairness.market import INDEPENDENT, N_ITEMS, share

FLOOR = {"attribute": "seller", "group": "independent", "min_share": 0.5}
PRICE = (("seller", "independent"),)


def record(ledger, item, lists, half_life=100):
    ledger.reserve(10)
    for _ in range(lists):
        ledger.counts[item] += ledger.unit
        ledger.advance(1, 1, half_life)


def sync(ledgers):
    for sender, delta in [(ledger, ledger.take_delta()) for ledger in ledgers]:
        for ledger in ledgers:
            if delta and ledger is not sender:
                ledger.merge(delta)


def test_counts_halve_every_half_life_also_across_rescaling():
    ledger = Ledger()
    record(ledger, 0, 1550)
    for item in (1, 2, 3):
        record(ledger, item, 100)
    counts = ledger.counts
    assert counts[1:4] / counts[3] == pytest.approx([0.25, 0.5, 1], rel=1e-3)
    assert ledger.total == pytest.approx(counts.sum(), rel=1e-3)


def test_a_delta_holds_the_exposure_of_recorded_lists_at_their_ranks(market):
    sender, receiver, expected = Ledger(), Ledger(), np.zeros(N_ITEMS)
    requests = [market.request(1, k=200), market.request(2, first_rank=16), market.request(3, record=False)]
    for request, ranked in zip(requests[:2], market.sampler(ledger=sender).draw(requests), strict=False):
        expected[ranked.items] += exposure_weights(request.k, request.first_rank)
    receiver.merge(sender.take_delta())
    for ledger in (sender, receiver):
        ledger.reserve(N_ITEMS)
        assert ledger.counts[:N_ITEMS] == pytest.approx(expected, rel=1e-3, abs=1e-6)


def test_a_checkpoint_and_later_deltas_give_the_same_ledger(market):
    original = Ledger()
    sampler = market.sampler(ledger=original, targets=[FLOOR])
    sampler.draw(market.traffic(300))
    original.take_delta()
    copy = Ledger.from_bytes(original.to_bytes())
    assert copy.pressures(PRICE) == original.pressures(PRICE) > 0
    sampler.draw(market.traffic(100, seed=1))
    copy.merge(original.take_delta())
    assert copy.counts[:400] / copy.total == pytest.approx(original.counts[:400] / original.total, rel=0.01)
    assert copy.start_weight / copy.total == pytest.approx(original.start_weight / original.total, rel=0.01)
    assert copy.pressures(PRICE) == original.pressures(PRICE)
    assert original.take_delta() is None


def test_a_newer_format_is_refused():
    with pytest.raises(Conflict, match="Upgrade"):
        Ledger.from_bytes(Ledger().to_bytes().replace(b'"format":2', b'"format":3'))


def test_a_forgotten_user_is_in_no_later_delta_or_checkpoint(market):
    ledger = Ledger()
    market.sampler(ledger=ledger).draw([replace(market.request(1), user=987654321)])
    assert b"987654321" in ledger.to_bytes()
    ledger.forget(987654321)
    assert b"987654321" not in ledger.to_bytes() + ledger.take_delta()


@pytest.mark.parametrize("users", [1, 3, 40])
def test_equally_active_users_all_count_however_few(users):
    ledger = Ledger()
    assert np.mean([ledger.cap.weigh(user) for user in np.random.default_rng(0).integers(users, size=3000)]) > 0.97


def test_a_busy_client_without_a_key_is_capped_but_guests_are_not(market):
    guest = replace(market.request(0), user=-1)
    lists = market.sampler().draw([guest, replace(guest, user=-77)] * 500)
    assert sum(ranked.weight for ranked in lists[::2]) == 500
    assert sum(ranked.weight for ranked in lists[1::2]) < 10


@pytest.mark.parametrize("loads", [(500, 10), (20, 1, 1), (100, 100, 100, 100)])
def test_a_floor_holds_across_unevenly_loaded_processes_with_different_users(market, loads):
    ledgers, rng = [Ledger() for _ in loads], np.random.default_rng(0)
    samplers = [market.sampler(ledger=ledger, targets=[FLOOR]) for ledger in ledgers]
    regions = np.array_split(np.argsort(market.chances @ INDEPENDENT / market.chances.sum(axis=1)), len(loads))
    lists = []
    while len(lists) < 4000:
        for sampler, load, users in zip(samplers, loads, regions, strict=True):
            lists += sampler.draw([market.request(user) for user in rng.choice(users, load).tolist()])
        sync(ledgers)
    for start in (2000, 3000):
        assert share(lists[start : start + 1000], INDEPENDENT) == pytest.approx(0.5, abs=0.01)


def test_a_busy_user_stays_capped_on_a_process_of_their_own(market):
    ledgers = [Ledger(), Ledger()]
    everyone, alone = (market.sampler(ledger=ledger) for ledger in ledgers)
    weights = []
    for turn in range(12):
        others, busy = everyone.draw(market.traffic(200, turn)), alone.draw([market.request(7)] * 200)
        weights.append([sum(ranked.weight for ranked in lists) for lists in (others, busy)])
        sync(ledgers)
    others, busy = np.sum(weights[1:], axis=0)
    assert others > 0.95 * 2200
    assert busy < 0.01 * others


def test_format_1_opens_with_its_slots_as_exposure():
    header = b'{"format":1,"lists":3,"start_weight":0.5,"cap":{"turns":3,"users":[4],"counts":[3]},'
    body = np.array([2, 5], "<i4").tobytes() + np.array([20, 40], "<f4").tobytes()
    ledger = Ledger.from_bytes(header + b'"prices":[["seller","independent",-1.5]]}\n' + body)
    assert ledger.counts[[2, 5]] == pytest.approx(exposure_weights(20).sum() * np.array([1, 2]))
    assert (ledger.lists, ledger.start_weight) == (3, 0.5)
    assert -1.5 < ledger.pressures(PRICE)[0] < 0
