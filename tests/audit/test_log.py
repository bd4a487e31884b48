"""Every list counts exactly once, and leaves when it should."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import duckdb
import numpy as np
import pytest
from sqlalchemy import select

from multifr.audit.context import Context
from multifr.audit.upkeep import catch_up
from multifr.errors import Unavailable
from multifr.store.clock import DAY
from multifr.store.log import tables
from multifr.store.log.served import new_request_id
from multifr.store.log.writer import ListLog
from multifr.store.users.erasure import erase_user
from tests.audit.desk import MIDNIGHT
from tests.clocks import believe_clock


class Flaky:
    """A database that fails before it commits, or commits and then fails to say so."""

    def __init__(self, database):
        self.database, self.fault = database, None

    @contextmanager
    def write(self):
        if self.fault == "down":
            raise Unavailable("down")
        with self.database.write() as connection:
            yield connection
        if self.fault == "lost reply":
            raise Unavailable("lost reply")


def rows(desk, table):
    with desk.store.traffic.read() as connection:
        return connection.execute(select(table)).all()


def stored_visitors(desk):
    """In any table or file, listed or not, once the upkeep has run."""
    desk.catch_up()
    desk.tidy_up()
    named = {
        row.visitor for table in (tables.feedback, tables.uncounted, tables.unsettled) for row in rows(desk, table)
    }
    with desk.context.engine.reader() as log:
        list(map(log.path, log.files))
    for path in desk.store.settings.home.rglob("*.parquet"):
        if not path.name.startswith("summary") and path.parent.name != "snapshot":
            named.update(visitor for (visitor,) in duckdb.sql(f"SELECT visitor FROM '{path}'").fetchall())
    return named - {None}


def test_request_ids_are_unique():
    assert len({new_request_id() for _ in range(20_000)}) == 20_000


def test_lists_outlast_an_outage_and_a_lost_acknowledgement_exactly_once(desk):
    desk.stock(5, 5)
    flaky = Flaky(desk.store.traffic)
    log = ListLog(replace(desk.store, traffic=flaky))
    for flaky.fault in ("down", "lost reply", "lost reply"):
        desk.serve(0, [1, 2], log=log)
        with pytest.raises(Unavailable):
            log.flush()
        desk.catch_up()
    assert log.pending == 3
    flaky.fault = None
    log.close()
    assert (log.pending, log.dropped, desk.audit()["lists"]) == (0, 0, 3)


def test_memory_is_bounded_in_an_outage_and_the_loss_is_counted(embedded_desk):
    desk = embedded_desk.stock(5, 5)
    flaky = Flaky(desk.store.traffic)
    flaky.fault = "down"
    log = ListLog(replace(desk.store, traffic=flaky), most_waiting_bytes=50_000)
    for _ in range(2000):
        desk.serve(0, [1, 2], log=log)
    with pytest.raises(Unavailable):
        log.flush()
    kept = log.pending
    assert 0 < kept < 1000 and kept + log.dropped == 2000
    flaky.fault = None
    log.flush()
    assert desk.audit()["lists"] == kept


@pytest.mark.slow
def test_processes_that_roll_up_at_once_count_everything_once(desk):
    desk.stock(20, 10)
    for turn in range(60):
        served = desk.serve(turn % 20, [turn // 20, 9])
        desk.log.flush()
        desk.click(turn % 20, turn // 20, request_id=served)
    rollers = [threading.Thread(target=catch_up, args=(Context(desk.store), 3)) for _ in range(3)]
    for roller in rollers:
        roller.start()
    for roller in rollers:
        roller.join()
    assert not rows(desk, tables.inbox)
    audit = desk.audit()
    assert (audit["lists"], audit["producer"]["slots"]) == (60, 120)
    assert audit["consumer"]["overall"]["ndcg"] == pytest.approx(1)


@pytest.mark.slow
def test_erasure_leaves_no_trace_of_a_user_and_keeps_everybody_else(desk):
    desk.stock(12, 10)
    desk.serve("new", [5, 6])
    desk.catch_up()
    desk.click("new", 5)
    for user in range(13):
        desk.click(user if user < 12 else "new", 1, request_id=desk.serve(user, [1, 2]))
    assert desk.audit()["lists"] == 14
    desk.erase("new")
    assert stored_visitors(desk) == set(range(12))
    assert desk.store.pseudonyms.of("new") not in [row.stranger for row in rows(desk, tables.newcomers)]
    audit = desk.audit()
    assert (audit["lists"], audit["users"], audit["producer"]["slots"]) == (12, 12, 24)


def test_the_tombstone_covers_buffered_lists_and_a_crash_but_not_whoever_has_the_id_next(desk):
    desk.stock(3, 10)
    slow = ListLog(desk.store)
    for user in (0, 1, "u1"):
        desk.serve(user, [1, 2])
        desk.serve(user, [1, 2], log=slow)
    desk.catch_up()
    erase_user(desk.store.records, "u1")
    desk.catch_up()
    slow.flush()
    desk.catch_up()
    assert stored_visitors(desk) == {0}
    desk.serve("u1", [3])
    assert desk.audit()["lists"] == 3


@pytest.mark.slow
def test_old_lists_expire_and_their_days_stay_in_the_audit_until_an_erasure(desk):
    desk.stock(12, 10)
    for user in range(12):
        desk.click(user, 1, request_id=desk.serve(user, [1, 2]))
    before = desk.audit()
    desk.wait(32 * DAY)
    desk.serve(0, [3, 4])
    desk.catch_up()
    believe_clock(desk.store)
    desk.tidy_up()
    assert (len(desk.lists("id")), len(rows(desk, tables.feedback))) == (1, 0)
    old = desk.audit(**{"from": MIDNIGHT + 3600, "to": MIDNIGHT + 7200})
    assert (old["from"], old["to"]) == ("2027-01-16T00:00:00Z", "2027-01-17T00:00:00Z")
    assert (old["producer"], old["consumer"], old["sample"]["lists"]) == (before["producer"], before["consumer"], 0)
    desk.erase("u3")
    assert 3 not in stored_visitors(desk)
    assert desk.audit(window="40d")["users"] == 11


@pytest.mark.slow
def test_files_never_pile_up(embedded_desk):
    desk = embedded_desk.stock(5, 5)
    for turn in range(20):
        desk.serve(turn % 5, np.arange(turn % 3 + 1))
        desk.catch_up()
    assert len(rows(desk, tables.files)) <= 8
    assert desk.audit()["producer"]["slots"] == 39
