"""Which interactions are a list's relevant items."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from multifr.data.rules import Rules
from multifr.importing.frames import Frames, import_frames
from multifr.store.entities import profiles
from multifr.store.log.served import Limits
from multifr.store.log.tables import feedback
from multifr.store.log.writer import ListLog
from multifr.store.rows import Item
from multifr.store.schema import outages
from tests.clocks import believe_clock


@pytest.fixture
def shop(desk):
    return desk.stock(30, 20, item_groups=lambda item: {"seller": "shady" if item == 19 else "fine"})


def relevant(desk):
    """By request id."""
    return dict(desk.lists("request_id", "relevant"))


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def test_a_request_id_names_the_list_even_days_later_and_counts_once(shop):
    first, second = shop.serve(0, [1, 2, 3]), shop.serve(0, [1, 2, 3])
    shop.catch_up()
    shop.wait(3 * 86_400)
    shop.click(0, 2, 7, request_id=first)
    shop.click(0, 2, request_id=first)
    shop.click(0, 2, request_id=first, value=3)
    assert relevant(shop) == {first: [2, 7], second: []}


def test_another_users_request_id_an_unknown_one_and_a_dislike_are_no_feedback(shop):
    mine, theirs = shop.serve(0, [1, 2, 3]), shop.serve(1, [1, 2, 3])
    shop.click(0, 1, request_id=theirs)
    shop.click(0, 2, request_id="from-another-system")
    shop.click(0, 3, request_id=mine, positive=False)
    assert relevant(shop) == {mine: [], theirs: []}


def test_without_a_request_id_it_is_the_latest_list_within_the_window_by_event_time(shop):
    first = shop.serve(0, [1, 2, 3])
    shop.wait(60)
    between = shop.clock()
    second = shop.serve(0, [1, 2, 3], policy="top_k")
    shop.wait(29 * 60)
    shop.click(0, 2)
    shop.wait(2 * 60)
    shop.click(0, 3)
    shop.click(0, 1, timestamp=at(between))
    assert relevant(shop) == {first: [1], second: [2]}


def test_feedback_waits_for_a_list_that_another_process_still_holds(shop):
    slow = ListLog(shop.store)
    early = shop.serve(0, [1, 2, 3])
    late, named = shop.serve(0, [4, 5, 6], log=slow), shop.serve(1, [4, 5, 6], log=slow)
    shop.click(0, 5)
    shop.click(1, 6, request_id=named)
    assert relevant(shop) == {early: [5]}
    slow.flush()
    assert relevant(shop) == {early: [], late: [5], named: [6]}


def test_items_that_could_not_have_been_listed_are_left_out(shop):
    shop.click(0, 10)
    shop.click(0, 11, positive=False)
    profiles.upsert_items(shop.store.records, [Item(item_id="i12", available=False)])
    shop.set_policy(blocked=[{"attribute": "Seller", "group": "SHADY"}])
    served = shop.serve(0, [1, 2, 3])
    profiles.upsert_items(shop.store.records, [Item(item_id="i500")])
    shop.click(0, 1, 9, 10, 11, 12, 13, 19, 500, 999, request_id=served)
    sold_out = [Item(item_id=item, available=False) for item in ("i1", "i13")]
    profiles.upsert_items(shop.store.records, sold_out)
    assert relevant(shop) == {served: [1, 9, 13]}


def test_a_repeat_counts_where_repeats_were_allowed(shop):
    shop.click(0, 10)
    strict = shop.serve(0, [1, 2, 3])
    shop.set_policy(allow_repeats=True)
    lenient = shop.serve(0, [1, 2, 3])
    for served in (strict, lenient):
        shop.click(0, 10, request_id=served)
    assert relevant(shop) == {strict: [], lenient: [10]}


def test_what_was_rated_low_or_sent_back_could_not_have_been_repeated(shop):
    shop.set_policy(allow_repeats=True)
    shop.click(0, 10, positive=False)
    shop.click(0, 11, 12)
    shop.click(0, 11, returned=True)
    served = shop.serve(0, [1, 2, 3])
    shop.click(0, 12, returned=True)
    shop.click(0, 10, 11, 12, request_id=served)
    assert relevant(shop) == {served: [12]}


@pytest.mark.slow
def test_stock_counts_as_it_was_when_the_list_was_served(shop):
    def stock(available, *keys):
        profiles.upsert_items(shop.store.records, [Item(item_id=f"i{key}", available=available) for key in keys])

    stock(False, 10, 11, 12)
    stock(True, 12)
    profiles.delete_item(shop.store.records, "i13")
    import_frames(shop.store.records, Frames(items=pd.DataFrame({"item_id": ["i14"], "available": [False]})))
    served = shop.serve(0, [1, 2, 3])
    stock(True, 10, 13, 14, 15)
    stock(False, 11, 12)
    shop.click(1, 20)
    stock(False, 20)
    shop.click(0, 10, 11, 12, 13, 14, 15, 20, request_id=served)
    assert relevant(shop) == {served: [12, 15]}
    for days in (402, 1):
        shop.wait(days * 86_400)
        believe_clock(shop.store)
        shop.tidy_up()
    with shop.store.records.read() as connection:
        assert sorted(connection.scalars(select(outages.c.item_key))) == [11, 12, 20]


@given(st.sets(st.integers(0, 2**31 - 1)), st.lists(st.text()).map(tuple), st.booleans())
def test_limits_come_back_as_they_were_packed(keys, groups, only):
    rules = Rules(groups, groups[1:], tuple((name, -0.1, 1e15) for name in groups), 1.5e9 if only else None)
    found = Limits.unpack(Limits(rules, np.array(list(keys), np.int32), only).pack())
    assert (found.rules, found.keys.tolist(), found.only) == (rules, sorted(keys), only)


def test_the_most_candidates_of_a_million_items_take_under_two_bytes_each():
    keys = np.random.default_rng(0).choice(1_000_000, 10_000, replace=False)
    assert len(Limits(Rules(), keys, only=True).pack()) < 15_000


def test_a_strangers_lists_become_theirs_whenever_they_arrive(shop):
    slow = ListLog(shop.store)
    logged, delayed = shop.serve("Zoë/1", [1, 2]), shop.serve("Zoë/1", [3, 4], log=slow)
    shop.serve(-1, [1, 2])
    assert shop.audit()["users"] == 1
    shop.click("Zoë/1", 2, request_id=logged)
    shop.click("Zoë/1", 3)
    shop.serve(30, [5, 6])
    shop.catch_up()
    slow.flush()
    found = relevant(shop)
    assert (found[logged], found[delayed]) == ([2], [3])
    audit = shop.audit()
    assert (audit["lists"], audit["users"]) == (4, 1)


@pytest.mark.slow
def test_an_import_gives_feedback_only_by_its_dated_rows_in_however_many_turns(shop):
    served = [shop.serve(user, [1, 2, 3]) for user in range(30)]
    shop.catch_up()
    now = shop.clock()
    rows = [
        (f"u{user}", item, moment) for user in range(30) for item, moment in (("i1", now), ("i2", None), ("i3", 1e9))
    ]
    import_frames(shop.store.records, Frames(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])))
    for user in range(10):
        shop.click(user, 4)
    shop.catch_up(most_rows=4)
    assert relevant(shop) == {request: [1, 4] if user < 10 else [1] for user, request in enumerate(served)}
    with shop.store.traffic.read() as connection:
        assert len(connection.execute(select(feedback)).all()) == 40
