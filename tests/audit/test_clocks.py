"""A shop's clock that differs from the server's, and a server's clock that is wrong for a while."""

import asyncio
from datetime import UTC, datetime
from functools import partial

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import insert, select, update

from multifr.audit.groups import group_report
from multifr.audit.queries import Paged
from multifr.audit.sealing import seal_what_is_due
from multifr.importing.frames import Frames, import_frames
from multifr.service.live.follower import Live
from multifr.store import schema
from multifr.store.audit.audit_tables import reports
from multifr.store.clock import HOUR, Clock, last_reading
from multifr.store.log import tables as list_tables
from multifr.store.log.tidying import tidy
from multifr.store.timekeeping import watch_clock
from multifr.store.training.publishing import prune
from multifr.store.users.guests import expire_guests, guest_id
from multifr.store.users.logins import holders_of
from tests.audit.test_log import stored_visitors

DAY = 86_400


def stocked(desk):
    return desk.stock(20, 5, item_groups=lambda item: {"seller": "ann"})


def revenue(desk):
    """All that lists have been credited with."""
    return sum(hit["revenue"] for (hits,) in desk.lists("hits") for hit in hits)


def purchase(user, moment):
    return user, 1, {"event_type": "purchase", "revenue": 1, "timestamp": datetime.fromtimestamp(moment, UTC)}


@pytest.mark.slow
@pytest.mark.parametrize(("skew", "at_once"), [(-60, False), (-240, True), (HOUR, True)])
def test_purchases_are_credited_although_the_shops_clock_is_off(embedded_desk, skew, at_once):
    shop, waiting = stocked(embedded_desk), []
    for user in range(12):
        shop.serve(user, [0, 1])
        shop.wait(1)
        waiting.append(purchase(user, shop.clock() + skew))
        if not at_once:
            shop.send([waiting.pop()])
            shop.catch_up()
    if waiting:
        shop.send(waiting)
    report = shop.ask(partial(group_report, attribute="seller", label="ann", query=Paged()), Paged())
    assert report["figures"]["revenue"] == 12


@pytest.mark.slow
@pytest.mark.parametrize(("skew", "stamp"), [(-1, float), (-3, int), (-8, float), (-10, int), (-20, float), (2, float)])
def test_a_clock_that_goes_off_by_seconds_loses_no_purchase_not_even_its_first(embedded_desk, skew, stamp):
    shop = stocked(embedded_desk)
    for user in range(8):
        shop.serve(user, [0, 1])
        shop.send([purchase(user, stamp(shop.clock() + skew) if user > 1 else shop.clock())])
        shop.catch_up()
        shop.wait(0.7)
    assert revenue(shop) == 8


@pytest.mark.slow
def test_slow_deliveries_from_a_right_clock_credit_no_list_that_came_after_the_purchase(embedded_desk):
    shop = stocked(embedded_desk)
    for user, delay in enumerate([3, 0.2, 0.5, 0.9, 8, 3, 0.1, 2, 5]):
        bought = purchase(user, shop.clock())
        shop.serve(user, [0, 1])
        shop.wait(delay)
        shop.send([bought])
        assert not revenue(shop)


@pytest.mark.slow
@pytest.mark.parametrize("skew", [-60, -3, 0, HOUR])
def test_a_purchase_that_came_before_the_list_is_not_credited_however_late_it_is_sent(embedded_desk, skew):
    shop, users = stocked(embedded_desk), iter(range(20))
    for delay in (3, 40, 200, 600, 2 * HOUR, 3 * DAY):
        for user in (next(users), next(users)):
            shop.serve(user, [0, 1])
            shop.send([purchase(user, shop.clock() + skew)])
        user = next(users)
        shop.serve(user, [0, 1])
        shop.send([purchase(user, shop.clock() + skew - delay)])
        shop.catch_up()
    assert revenue(shop) == 12


def test_a_backlog_and_a_file_keep_their_dates_unless_these_lie_ahead(embedded_desk):
    shop = stocked(embedded_desk)
    for user in range(20):
        shop.serve(user, [0, 1])
    for user in range(10):
        shop.send([purchase(user, shop.clock() - 600)])

    def import_orders(moments):
        orders = {"user_id": list(moments), "item_id": "i1", "timestamp": list(moments.values()), "revenue": 1.0}
        import_frames(shop.store.records, Frames(pd.DataFrame(orders)))

    import_orders({"u10": shop.clock() - 60, "u11": shop.clock() - DAY})
    assert not revenue(shop)
    import_orders({"u12": shop.clock() + HOUR, "u13": shop.clock() + HOUR - 600})
    assert revenue(shop) == 1


def run_chores(desk, seconds=0):
    """What a service does by itself, for so long."""
    for step in [0] + [seconds / 2] * (2 if seconds else 0):
        desk.clock.now += step
        desk.catch_up()
        desk.tidy_up()
        expire_guests(desk.store.records, 30)
        prune(desk.store)
        seal_what_is_due(desk.context)


def stored(desk, column):
    with desk.store.records.read() as records:
        return set(records.scalars(select(column)))


def busy_shop(desk):
    shop = stocked(desk)
    version = {"position": 1, "checksum": "", "metrics": {}, "card": {}, "created_at": shop.clock()}
    with shop.store.records.write() as records:
        records.execute(insert(schema.versions), version | {"version": "spare"})
    shop.click(None, 1, session_id="before")
    shop.click(0, 1, revenue=1, request_id=shop.serve(0, [0, 1]))
    run_chores(shop, 60)
    return shop


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store", "leap"), [("postgresql", 3 * HOUR), ("sqlite", 500 * DAY), ("sqlite", -90 * DAY)], indirect=["store"]
)
def test_a_short_leap_of_the_servers_clock_loses_nothing(desk, leap):
    shop = busy_shop(desk)
    shop.store.settings.report_schedule = "0 0 * * *"
    shop.clock.now += leap
    run_chores(shop)
    shop.serve(1, [0, 1])
    shop.click(1, 1, revenue=1)
    shop.click(None, 2, session_id="during")
    shop.click(3, 2, session_id="shared")
    shop.erase("u5")
    run_chores(shop, 20)
    shop.serve(2, [0, 1])
    shop.log.flush()
    shop.clock.now -= leap
    run_chores(shop, 20)
    shop.serve("u5", [0, 1])
    shop.click("u5", 1, revenue=1, timestamp=datetime.fromtimestamp(shop.clock(), UTC))
    shop.click(4, 2, session_id="shared", timestamp=datetime.fromtimestamp(shop.clock(), UTC))
    with shop.store.records.read() as records:
        assert holders_of(records, [guest_id("shared")])[guest_id("shared")].current == 4
    run_chores(shop, 1.5 * HOUR)
    assert (shop.audit()["lists"], revenue(shop)) == (4, 3)
    assert len(stored(shop, schema.users.c.id)) == 22 and stored(shop, schema.versions.c.version) == {"spare"}
    assert all(abs(moment - shop.clock()) < 3 * HOUR for moment in stored(shop, schema.interactions.c.occurred_at))
    assert all(end < shop.clock() for end in stored(shop, reports.c.end_at))
    shop.erase("u1")
    assert 1 not in stored_visitors(shop)


@pytest.mark.slow
@pytest.mark.parametrize("by_the_minute", [False, True])
def test_what_has_expired_in_a_downtime_goes_after_an_hour_or_after_some_short_runs(embedded_desk, by_the_minute):
    shop = busy_shop(embedded_desk)
    shop.clock.now += 40 * DAY
    shop.serve(1, [0, 1])
    run_chores(shop, 600)
    assert (shop.audit()["lists"], len(shop.lists("id"))) == (1, 2)
    for _ in range(5 if by_the_minute else 0):
        shop.clock.now += DAY
        run_chores(shop)
    run_chores(shop, 4 if by_the_minute else HOUR)
    assert len(shop.lists("id")) == 1
    assert len(stored(shop, schema.users.c.id)) == 20 and not stored(shop, schema.versions.c.version)


def test_processes_know_their_guests_after_a_leap_even_if_they_started_in_it(embedded_desk):
    shop = busy_shop(embedded_desk)
    running = Live(shop.store)
    asyncio.run(running.catch_up())
    shop.clock.now += 90 * DAY
    shop.click(None, 1, session_id="during")
    processes = running, Live(shop.store)
    for live in processes:
        asyncio.run(live.catch_up())
        live.sessions.owner("before")
    shop.clock.now -= 90 * DAY
    assert [live.sessions.owner(name)[1] for live in processes for name in ("before", "during")] == [20, 21] * 2


def test_a_home_that_an_earlier_release_left_in_the_future_recovers(embedded_desk):
    shop = busy_shop(embedded_desk)
    shop.erase("u5")
    future = shop.clock() + 90 * DAY
    with shop.store.traffic.write() as traffic:
        traffic.execute(update(list_tables.progress).values(horizon=future - 30 * DAY))
        traffic.execute(update(list_tables.erased).where(list_tables.erased.c.visitor < 0).values(erased_at=future))
    with shop.store.records.write() as records:
        records.execute(update(schema.tombstones).values(erased_at=future))
        records.execute(last_reading.delete())
    assert tidy(shop.context.engine)
    watch_clock(shop.store)
    for user in ("u1", "u5"):
        shop.serve(user if user == "u5" else 1, [0, 1])
        shop.click(user, 1, revenue=1, timestamp=datetime.fromtimestamp(shop.clock(), UTC))
    run_chores(shop, 20)
    assert (shop.audit()["lists"], len(shop.lists("id")), revenue(shop)) == (3, 2, 2)


@given(st.lists(st.tuples(st.sampled_from([5, 600, 3 * HOUR, 40 * DAY]), st.integers(-9000, 9000), st.integers(1, 10))))
def test_nothing_expires_early_through_any_downtimes_and_short_leaps(story):
    true = 1.8e9
    clock = Clock(true)
    for pause, days_off, readings in story:
        true += pause
        for off in [days_off * DAY] * readings + [0]:
            true += 60
            clock = clock.at(true + off)
            assert clock.earliest <= true + 1
    for _ in range(130):
        true += 60
        clock = clock.at(true)
    assert (clock.earliest, clock.latest) == pytest.approx((true, true), abs=1)
