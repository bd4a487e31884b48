"""What an event's type means, and which events are the same one."""

import itertools

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from sqlalchemy import insert, select

from multifr.errors import InvalidInput
from multifr.store import schema
from multifr.store.interactions import add_interactions
from multifr.store.migrate import rebuild, upgrade
from multifr.store.rows import Interaction
from multifr.store.twins import Event, match

NOON = 1767268800


def add(store, *rows):
    add_interactions(store.records, [Interaction(**({"user_id": "u", "item_id": "i"} | row)) for row in rows])


def stored(store, *fields):
    columns = [schema.interactions.c[field] for field in fields]
    with store.records.read() as connection:
        return list(map(tuple, connection.execute(select(*columns).order_by(*columns))))


def test_each_type_has_its_meaning(store):
    words = ["View", "add_to_cart", "purchase", "dislike", "impression", "Refund", " Shared by mail "]
    for _ in range(2):
        add(store, *({"event_type": word, "timestamp": NOON, "revenue": 5} for word in words))
    assert stored(store, "event_type", "positive", "returned", "revenue") == [
        ("cart", True, False, 5),
        ("dislike", False, False, 5),
        ("impression", False, False, 5),
        ("purchase", True, False, 5),
        ("return", False, True, -5),
        ("shared by mail", True, False, 5),
        ("view", True, False, 5),
    ]


def test_an_event_that_comes_again_with_more_fields_is_completed_in_place(store):
    add(store, {"timestamp": NOON})
    add(store, {"timestamp": NOON, "event_type": "purchase"}, {"timestamp": NOON, "event_type": "cart"})
    add(store, {"timestamp": NOON, "event_type": "purchase", "order_id": 7, "revenue": 3}, {"timestamp": NOON})
    add(store, {"timestamp": NOON, "event_type": "purchase", "order_id": 8})
    assert stored(store, "batch", "event_type", "order_id", "revenue") == [
        (1, "purchase", "7", 3),
        (2, "cart", "", None),
        (4, "purchase", "8", None),
    ]


def test_an_undated_purchase_with_a_new_order_is_a_new_event_and_its_retry_is_not(store):
    bought = {"event_type": "purchase", "revenue": 5}
    for row in ({}, bought | {"order_id": 7}, bought | {"order_id": 8}) * 2:
        add(store, row)
    assert stored(store, "batch", "event_type", "order_id", "revenue") == [
        (1, "", "", None),
        (2, "purchase", "7", 5),
        (3, "purchase", "8", 5),
    ]
    assert len(set(stored(store, "occurred_at"))) == 3


@pytest.mark.parametrize(("first", "then"), [("", "purchase"), ("", "view"), ("view", "")])
def test_an_undated_event_of_another_type_is_a_new_one_and_its_retry_is_not(store, first, then):
    for row in ({"event_type": first}, {"event_type": then, "revenue": 5}) * 2:
        add(store, row)
    assert set(stored(store, "batch", "event_type", "revenue")) == {(1, first, None), (2, then, 5)}


def test_a_guests_order_stays_its_own_event_when_they_log_in(store):
    add(store, {}, {"user_id": None, "session_id": "s", "order_id": 7, "revenue": 5})
    add(store, {"session_id": "s"})
    assert stored(store, "user_key", "order_id", "revenue") == [(0, "", None), (0, "7", 5)]


def test_an_event_with_an_id_is_completed_by_its_order(store):
    add(store, {"event_id": "e"})
    add(store, {"event_id": "e", "order_id": 7})
    assert stored(store, "batch", "order_id") == [(1, "7")]


_EVENTS = st.lists(
    st.builds(
        lambda detail, kind, order, at: Event(0, 0, detail, kind, order, True, False, 1, None, at, False, None, None),
        st.integers(0, 1),
        st.sampled_from(["", "cart", "purchase"]),
        st.sampled_from(["", "7", "8"]),
        st.sampled_from([None, NOON]),
    ),
    max_size=6,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(_EVENTS, max_size=4))
def test_batches_that_come_again_add_nothing_and_no_event_is_lost(batches):
    # A file may make a cart of an untyped event, whose retry is then more than a cart.
    kinds = {(event.is_live, event.event_type) for batch in batches for event in batch}
    assume(not {(True, ""), (False, "cart")} <= kinds)
    table = []
    for again, batch in itertools.product((False, True), batches):
        new, repeated = match(batch, table)
        assert not (again and new)
        table = [repeated.get(row, row) for row in table] + new
        assert len({row[:5] for row in table}) == len(table)
        assert all(any(row.detail == event.detail and row.fits(event) for row in table) for event in batch)


def test_ratings_obey_the_stored_threshold_or_else_are_stars(store):
    add(store, {"value": 1}, {"value": 3, "positive": True, "event_type": "rating"})
    add(store, *({"event_type": "rating", "value": stars} for stars in (1, 4)))
    with pytest.raises(InvalidInput, match=r"interactions\[1\]\.value: 8 is more than 5 stars"):
        add(store, {"item_id": "other"}, {"event_type": "rating", "value": 8})
    with store.records.write() as connection:
        connection.execute(insert(schema.thresholds).values(event_type="rating", min_value=7))
    add(store, *({"event_type": "rating", "value": stars} for stars in (6, 8)))
    assert stored(store, "value", "positive") == [(1, False), (3, True), (4, True), (6, False), (8, True)]


def test_an_undated_change_of_mind_becomes_the_latest_event(store):
    for positive in (True, False, True, True):
        add(store, {"positive": positive})
    assert stored(store, "batch", "positive", "dated") == [(2, False, False), (3, True, False)]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"event_type": "x" * 65}, "event_type"),
        ({"event_type": "rating"}, "value"),
        ({"order_id": ""}, "order_id"),
        ({"revenue": -1}, "revenue"),
        ({"revenue": 1e13}, "revenue"),
    ],
)
def test_a_bad_field_is_named(fields, named):
    with pytest.raises(ValidationError, match=named):
        Interaction(user_id="u", item_id="i", **fields)


def test_the_upgrade_tells_which_stored_events_had_a_time(store):
    with store.records.write() as connection:
        rebuild(connection, "records", schema.RECORDS, "records_1")
        connection.exec_driver_sql("INSERT INTO changes VALUES (1, 1, 50.25)")
        for item, moment in enumerate(("NULL", 50.25, 40)):
            connection.exec_driver_sql(
                f"INSERT INTO interactions VALUES (0, {item}, 0, 1, true, false, NULL, {moment}, NULL, NULL)"
            )
        upgrade(connection, "records@head")
    assert stored(store, "item_key", "dated", "event_type") == [(0, False, ""), (1, False, ""), (2, True, "")]
