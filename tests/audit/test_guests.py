"""Guests' events and lists: before a join, after it, and after an erasure or expiry."""

import asyncio
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError
from sqlalchemy import select

from multifr.audit.arms import compare_arms
from multifr.audit.queries import Filters
from multifr.service.live.follower import Live
from multifr.store import schema
from multifr.store.log import tables as list_tables
from multifr.store.log.writer import ListLog
from multifr.store.rows import Interaction, User
from multifr.store.users.erasure import erased_keys
from multifr.store.users.guests import expire_guests, guest_id, sessions_between
from tests.audit.desk import groups
from tests.audit.test_log import rows, stored_visitors
from tests.audit.test_visits import means
from tests.clocks import believe_clock

DAY = 86_400
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def shop(desk):
    return desk.stock(12, 20, item_groups=lambda item: {"seller": "ann"})


def histories(store):
    """Item ids by owner. A guest's has a ~, and one that has no id is None."""
    events, users, items = schema.interactions, schema.users, schema.items
    query = select(users.c.id, items.c.id).select_from(events).join(items, items.c.key == events.c.item_key)
    found = {}
    with store.records.read() as records:
        for user, item in sorted(records.execute(query.outerjoin(users, users.c.key == events.c.user_key)), key=str):
            found.setdefault(user and user.replace(guest_id(""), "~"), []).append(item)
    return found


def sessions(desk, since=0):
    with desk.store.records.read() as records:
        return {each.id.removeprefix(guest_id("")): each.key for each in sessions_between(records, 0, 2**60, since)}


def test_an_event_needs_a_sender_and_no_user_can_pass_for_a_guest():
    for make, message in (
        (lambda: Interaction(item_id="i"), "session_id"),
        (lambda: Interaction(user_id=guest_id("s"), item_id="i"), "kept for guests"),
        (lambda: User(user_id=guest_id("s")), "kept for guests"),
    ):
        with pytest.raises(ValidationError, match=message):
            make()


@pytest.mark.slow
@pytest.mark.parametrize("step_by_step", [True, False])
def test_a_guests_lists_clicks_and_revenue_become_the_users_and_count_once(shop, step_by_step):
    def step():
        return shop.catch_up() if step_by_step else None

    for user in range(1, 12):
        shop.serve(user, [9])
    slow, first = ListLog(shop.store), shop.serve(guest_id("s"), [1, 2])
    step()
    shop.click(None, 1, session_id="s", request_id=first, revenue=5)
    step()
    shop.serve(sessions(shop)["s"], [3, 4])
    late = shop.serve(sessions(shop)["s"], [5, 6], log=slow)
    shop.click(None, 3, session_id="s")
    if step_by_step:
        assert means(shop)[12]["ndcg"] == 1
    shop.click(0, 19, session_id="s", timestamp=LONG_AGO)
    step()
    shop.click(None, 1, session_id="s", request_id=first, revenue=5)
    shop.click(None, 5, session_id="s", request_id=late)
    step()
    slow.flush()
    assert histories(shop.store) == {"u0": ["i1", "i19", "i3", "i5"]} and sessions(shop) == {"s": 0}
    audit = shop.audit()
    seller = groups(audit, "producer", "seller")["ann"]
    assert (audit["lists"], audit["users"], seller["clicks"], seller["revenue"]) == (14, 12, 3, 5)
    assert means(shop)[0]["ndcg"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("followed", [True, False])
def test_erasure_reaches_the_guests_who_joined_the_user(shop, followed):
    shop.serve(guest_id("s"), [1, 2])
    for session in ("s", "other"):
        shop.click(None, 1, session_id=session, timestamp=LONG_AGO)
    shop.serve(12, [3, 4])
    shop.catch_up()
    shop.click(0, 2, session_id="s")
    if followed:
        shop.catch_up()
    shop.erase("u0")
    shop.click(None, 1, session_id="s", timestamp=LONG_AGO)
    assert shop.audit()["lists"] == 0 and not stored_visitors(shop)
    assert not {0, 12} & {row.user_key for row in rows(shop, list_tables.newcomers)}
    assert (histories(shop.store), sessions(shop)) == ({"~other": ["i1"]}, {"other": 13})
    with shop.store.records.read() as records:
        assert sorted(erased_keys(records)) == [0, 12]


def test_an_idle_guest_expires_and_leaves_only_purchases_without_an_id(shop):
    for session in ("idle", "busy", "joined"):
        shop.click(None, 1, session_id=session)
    shop.click(None, 2, session_id="idle", event_type="purchase")
    shop.click(0, 3, session_id="joined")
    shop.wait(20 * DAY)
    shop.click(None, 4, session_id="busy")
    believe_clock(shop.store)
    after = expire_guests(shop.store.records, 30)
    assert len(sessions(shop)) == 3
    shop.wait(11 * DAY)
    believe_clock(shop.store)
    after = expire_guests(shop.store.records, 30, after)
    assert histories(shop.store) == {None: ["i2"], "u0": ["i1", "i3"], "~busy": ["i1", "i4"]}
    assert list(sessions(shop, shop.clock() - 30 * DAY)) == ["busy"]
    shop.wait(20 * DAY)
    believe_clock(shop.store)
    expire_guests(shop.store.records, 30, after)
    assert histories(shop.store) == {None: ["i2"], "u0": ["i1", "i3"]}


def test_guests_who_change_arms_when_they_log_in_favour_neither(embedded_desk):
    shop = embedded_desk.stock(40, 5)
    shop.set_policy(arms=[{"name": "bold", "share": 0.5}])
    for user in range(40):
        shop.serve(guest_id(f"s{user}"), [0], arm="bold")
        shop.serve(user, [1], arm="")
        shop.click(user, 2, session_id=f"s{user}", revenue=10)
    found = shop.ask(compare_arms, Filters())["arms"]
    assert sum(arm["users"] for arm in found) == 40 and all(18 <= arm["users"] <= 22 for arm in found)
    assert [(arm["revenue"], arm["revenue_per_user"]) for arm in found] == [(10 * arm["users"], 10) for arm in found]


def test_a_serving_process_knows_sessions_until_they_are_idle_or_their_user_is_erased(shop):
    live = Live(shop.store)

    def known():
        asyncio.run(live.catch_up())
        return {name: key for name in "abc" if (key := live.sessions.owner(name)[1]) is not None}

    shop.send([(None, 1, {"session_id": name}) for name in "abc"])
    assert known() == {"a": 12, "b": 13, "c": 14}
    shop.wait(20 * DAY)
    shop.send([(0, 2, {"session_id": "a"}), (1, 2, {"session_id": "b"})])
    assert known() == {"a": 0, "b": 1, "c": 14}
    shop.wait(11 * DAY)
    shop.erase("u1")
    assert known() == {"a": 0} and live.sessions.owner("a")[0] == "u0"
    live = Live(shop.store)
    assert known() == {"a": 0} and live.sessions.owner("a")[0] == "u0"


def test_a_guest_with_a_session_is_a_user_and_one_with_only_a_history_is_exposure(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    for asker, counted in (({"history": ["i1"]}, (1, 0)), ({"session_id": "s"}, (2, 1))):
        server.post("/recommend", asker)
        audit = server.get("/audit/fairness")
        assert (audit["lists"], audit["users"]) == counted
