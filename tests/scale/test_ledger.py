"""One contract for the ledger's three journals."""

import asyncio
import time
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import delete

from multifr.errors import InvalidInput, Unavailable
from multifr.service.live.impressions import Impressions
from multifr.service.live.ledgers import Ledgers
from multifr.settings import Settings
from multifr.store.ledger import checkpoints
from multifr.store.ledger.bundles import Bundle
from multifr.store.ledger.journal import PAGE, open_journal
from multifr.store.ledger.tables import ledger_checkpoint, ledger_deltas
from multifr.store.store import Store

N_ITEMS = 8
NO_DECAY = 1e12


@pytest.fixture(params=["sqlite", "postgresql", "redis"])
def shared(request, tmp_path):
    urls = {}
    if request.param == "postgresql":
        urls["database_url"] = request.getfixturevalue("database_url")
    if request.param == "redis":
        urls["redis_url"] = request.getfixturevalue("redis_server").url
    with Store.open(Settings(home=tmp_path, **urls)) as store:
        yield store


async def joined(store):
    ledgers = Ledgers(store, Impressions(set(), Mock()))
    await ledgers.sync()
    return ledgers


def serve(ledgers, item, arm=""):
    ledger = ledgers.of(arm)
    ledger.reserve(N_ITEMS)
    ledger.counts[item] += 1
    ledger.unsent[item] += 1
    ledger.advance(1, 1, NO_DECAY)


def counts(ledgers, arm=""):
    ledgers.of(arm).reserve(N_ITEMS)
    return ledgers.of(arm).counts[:N_ITEMS].round(3).tolist()


def slots_of(*items):
    return np.bincount(np.array(items, int), minlength=N_ITEMS).tolist()


def test_every_reader_gets_every_bundle_once_and_in_order(shared):
    writer, reader = open_journal(shared), open_journal(shared)
    bundles = [b"\0\xff%d" % number for number in range(PAGE + 2)]
    writer.append(bundles[:1])
    writer.append(bundles[1:])
    for journal in (writer, reader):
        assert [journal.read() for _ in range(3)] == [bundles[:PAGE], bundles[PAGE:], []]


def test_the_journal_drops_old_bundles_and_readers_go_on(shared):
    journal = open_journal(shared, retention_seconds=0.05)
    journal.append([b"old"])
    assert journal.read() == [b"old"]
    time.sleep(0.1)
    journal.append([b"new"])
    assert journal.read() == open_journal(shared).read() == [b"new"]


def test_processes_that_write_at_once_lose_nothing(shared):
    async def process(item):
        ledgers = await joined(shared)
        for _ in range(15):
            serve(ledgers, item)
            await ledgers.sync()
        return ledgers

    async def run():
        for ledgers in await asyncio.gather(*map(process, range(4))):
            await ledgers.sync()
            assert counts(ledgers) == slots_of(*[0, 1, 2, 3] * 15)

    asyncio.run(run())


def test_each_arm_keeps_its_counts_and_group_prices_over_a_restart(shared):
    async def run():
        before = await joined(shared)
        serve(before, 1)
        serve(before, 2, arm="b")
        before.of("b").pressures((("provider", "indie"),))[:] = 1.5
        await before.close()
        after = await joined(shared)
        assert (counts(after), counts(after, "b")) == (slots_of(1), slots_of(2))
        assert after.of("b").pressures((("provider", "indie"),)).tolist() == [1.5]

    asyncio.run(run())


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["serve", "serve", "sync", "restart"])), max_size=25))
def test_any_order_of_serving_syncing_and_restarting_counts_each_list_once(embedded_store, steps):
    with embedded_store.traffic.write() as connection:
        for table in (ledger_deltas, ledger_checkpoint):
            connection.execute(delete(table))

    async def run():
        processes = [await joined(embedded_store) for _ in range(3)]
        for number, step in steps:
            if step == "serve":
                serve(processes[number], number)
            elif step == "sync":
                await processes[number].sync()
            else:
                await processes[number].close()
                processes[number] = await joined(embedded_store)
        for ledgers in processes * 2:
            await ledgers.sync()
        for ledgers in [*processes, await joined(embedded_store)]:
            assert counts(ledgers) == slots_of(*(number for number, step in steps if step == "serve"))

    asyncio.run(run())


def test_a_delta_that_arrives_twice_counts_once(shared):
    async def run():
        sender, receiver = await joined(shared), await joined(shared)
        serve(sender, 3)
        await sender.sync()
        journal = open_journal(shared)
        journal.append(journal.read())
        await receiver.sync()
        assert counts(receiver) == slots_of(3)

    asyncio.run(run())


def test_the_ledger_is_whole_again_after_redis_comes_back_empty(tmp_path, redis_server):
    async def run(store):
        first, second = await joined(store), await joined(store)
        for item in (0, 1):
            serve(first, item)
            await first.sync()
        await second.sync()
        redis_server.stop()
        for _ in range(3):
            for item, ledgers in ((2, first), (3, second)):
                serve(ledgers, item)
                await ledgers.sync()
        assert "Redis is unavailable" in first.fault
        redis_server.start()
        for ledgers in [first, second] * 3:
            await ledgers.sync()
        for ledgers in (first, second, await joined(store)):
            assert (ledgers.fault, counts(ledgers)) == (None, slots_of(0, 1, *[2, 3] * 3))

    with Store.open(Settings(home=tmp_path, redis_url=redis_server.url)) as store:
        asyncio.run(run(store))


def test_no_ranker_is_built_on_a_ledger_that_is_still_to_be_loaded(embedded_store):
    with pytest.raises(Unavailable):
        Ledgers(embedded_store, Impressions(set(), Mock())).of("")


@pytest.mark.parametrize("stored", [b"damaged", b'{"format": 999}\n', Bundle({"x": 1}, {"": b"damaged"}).to_bytes()])
def test_an_unreadable_ledger_stops_nothing(embedded_store, stored):
    checkpoints.save(embedded_store.traffic, stored)
    open_journal(embedded_store).append([stored])
    assert counts(asyncio.run(joined(embedded_store))) == slots_of()


def test_a_malformed_redis_url_is_refused_without_repeating_it(tmp_path):
    with Store.open(Settings(home=tmp_path, redis_url="secret@127.0.0.1")) as store:
        with pytest.raises(InvalidInput, match="MULTIFR_REDIS_URL") as refusal:
            open_journal(store)
        assert "secret" not in str(refusal.value)
