import asyncio
import json
import selectors
import shutil
import socket
import statistics
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness.processes import resident_bytes
from multifr.service.admission import Lane
from multifr.service.pacing import Pacer
from tests import shop
from tests.scale.cluster import frozen, metric
from tests.servers import PATIENCE_SECONDS, Server

HEALTHY = 64
CROWD = 900
BURSTS = 3
COSTLY = {
    "lists": ("GET", "/recommend/u1?k=500&explain=true&record=false"),
    "similar": ("GET", "/similar/i1?k=500"),
    "batches": ("POST", "/recommend", {"user_ids": list(shop.HISTORIES)[:64]}),
}
# Each drawing of lists seems to take a fifth of a second, whatever this machine's speed.
SLOW_MACHINE = """
import itertools, unittest.mock
unittest.mock.patch("multifr.service.pacing.thread_time", itertools.count(0, 0.2).__next__).start()
"""


@contextmanager
def connections(server, count):
    with ExitStack() as stack:
        opened = [HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_SECONDS) for _ in range(count)]
        for connection in opened:
            stack.callback(connection.close)
            connection.request("GET", "/healthz")
        for connection in opened:
            connection.getresponse().read()
        yield opened


def burst(server, opened, method="GET", path="/recommend/u1", body=None):
    """The service is held meanwhile, so that every request arrives at once however slow this client is."""
    with frozen(server.process):
        for connection in opened:
            connection.request(method, path, body and json.dumps(body).encode())
    replies = [connection.getresponse() for connection in opened]
    for reply in replies:
        overloaded = b"overloaded" in reply.read()
        assert (reply.status == 503) == overloaded == ("Retry-After" in reply.headers)
    return Counter(reply.status for reply in replies)


@pytest.fixture(scope="module")
def shop_process(trained_home, tmp_path_factory):
    server = Server(shutil.copytree(trained_home, tmp_path_factory.mktemp("overload") / "home"), "--no-trainer")
    yield server.altered_by(SLOW_MACHINE).start()
    server.stop()


@pytest.mark.parametrize(("kind", "least_served"), [("lists", HEALTHY), ("similar", HEALTHY), ("batches", 8)])
def test_overload_is_shed_in_bounded_memory_and_the_service_recovers(shop_process, kind, least_served):
    shed, logged = metric(shop_process, "shed_requests_total"), shop_process.log_path.read_text().count("overloaded")
    with connections(shop_process, CROWD) as opened:
        statuses = burst(shop_process, opened, *COSTLY[kind])
        resident = resident_bytes(shop_process.process)
        for _ in range(BURSTS - 1):
            statuses += burst(shop_process, opened, *COSTLY[kind])
        assert statuses.keys() == {200, 503} and statuses[200] >= BURSTS * least_served
        assert resident_bytes(shop_process.process) < resident + (30 << 20)
        assert burst(shop_process, opened[:8], *COSTLY[kind]) == {200: 8}
        assert burst(shop_process, opened[:HEALTHY]) == {200: HEALTHY}
    assert metric(shop_process, "shed_requests_total") - shed == statuses[503]
    assert shop_process.log_path.read_text().count("overloaded") - logged < statuses[503] / 2


def test_a_busy_service_sheds_nothing(shop_process):
    with connections(shop_process, HEALTHY + 1) as (long_batch, *opened):
        long_batch.request("POST", "/recommend", json.dumps({"user_ids": list(shop.HISTORIES) * 4, "k": 100}))
        for _ in range(10):
            assert burst(shop_process, opened) == {200: HEALTHY}
        assert long_batch.getresponse().status == 200
        large = {"users": [{"user_id": "u1" + "x" * 200}] * 100}
        assert burst(shop_process, opened, "POST", "/users", large) == {200: HEALTHY}


def test_writes_that_wait_crowd_out_neither_lists_nor_probes(shop_process):
    with ExitStack() as stack, selectors.DefaultSelector() as answered:
        for _ in range(300):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", shop_process.port)))
            stalled.sendall(b"POST /users HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
            answered.register(stalled, selectors.EVENT_READ)
        # They are not read in the order of their arrival.
        assert b"HTTP/1.1 503" in {key.fileobj.recv(12) for key, _ in answered.select(PATIENCE_SECONDS)}
        for path in ("/recommend/u1", "/healthz", "/readyz", "/metrics"):
            assert shop_process.http.get(path).status_code == 200


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from([0.001, 10.0])), max_size=20))
def test_a_lane_admits_what_it_can_finish_soon_between_its_least_and_its_most(rounds):
    now = [0.0]
    lane = Lane(least=4, most=16, clock=lambda: now[0])

    def offer(arrivals, seconds_each):
        admitted = sum(lane.enter() for _ in range(arrivals))
        assert min(arrivals, 4) <= admitted <= 16
        for _ in range(admitted):
            now[0] += seconds_each
            lane.leave()
        return admitted

    for each in rounds:
        offer(*each)
    assert [[offer(40, seconds) for _ in range(30)][-1] for seconds in (10.0, 0.21, 0.001)] == [4, 10, 16]


@pytest.mark.parametrize(("pause", "all_admitted"), [(1, False), (60, True)])
def test_old_costs_refuse_nobody_after_a_pause(pause, all_admitted):
    now = 0.0
    lane, pacer = Lane(4, 200, lambda: now), Pacer(lambda: now)
    lane.enter()
    now += 3
    lane.leave()
    pacer.note(3, 1)
    now += pause

    async def ask_together():
        return await asyncio.gather(*(pacer.admit() for _ in range(200)))

    assert all(lane.enter() for _ in range(200)) == all(asyncio.run(ask_together())) == all_admitted


@pytest.mark.parametrize("cost", [0.002, 0.007])
def test_at_ten_times_the_load_waits_are_short_and_no_capacity_is_lost(cost):
    """Open-loop, on a clock that only the work moves, after cheap traffic has set the wrong expectations."""
    now, waits = 0.0, {True: [], False: []}
    pacer = Pacer(lambda: now)
    pacer.note(0.1, 1000)

    async def ask(due):
        nonlocal now
        if admitted := await pacer.admit():
            now += cost
            pacer.note(cost, 1)
        waits[admitted].append(now - due)

    async def offer():
        nonlocal now
        async with asyncio.TaskGroup() as asking:
            for due in (number * cost / 10 for number in range(round(40 / cost))):
                for _ in range(3):
                    if now < due:
                        await asyncio.sleep(0)
                now = max(now, due)
                asking.create_task(ask(due))

    asyncio.run(offer())
    assert len(waits[True]) * cost > 0.95 * now and now < 5
    assert max(waits[True]) < 1.5 and statistics.median(waits[False]) < 0.15
