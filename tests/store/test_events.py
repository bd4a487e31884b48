"""What an event's type means, and which events are the same one."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from sqlalchemy import insert, select

from multifr.errors import InvalidInput
from multifr.store import schema
from multifr.store.events.duplicates import EventRow, reconcile
from multifr.store.events.interactions import add_interactions
from multifr.store.migrate import rebuild, upgrade
from multifr.store.rows import Interaction
from multifr.store.users.guests import guest_id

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


def test_equal_events_of_one_batch_all_count_as_lines_of_an_order_or_if_dated_by_day(store):
    line, click = {"order_id": 7, "revenue": 20}, {"item_id": "j", "event_type": "click", "timestamp": "2024-01-31"}
    for _ in range(2):
        add(store, line, line, *[click] * 5, *[{"item_id": "k", "timestamp": NOON}] * 2, *[{"item_id": "l"}] * 2)
    add(store, line, click)
    assert stored(store, "item_key", "revenue") == [(0, 20)] * 2 + [(1, None)] * 5 + [(2, None), (3, None)]


def test_a_completion_is_in_the_log_and_a_retry_is_no_rewrite(store):
    for row in ({}, {"revenue": 5}, {"revenue": 5}, {}):
        add(store, row | {"timestamp": NOON})
    with store.records.read() as connection:
        assert connection.execute(select(schema.rewritten_users)).all() == [(0, 2)]


def _event(kind, order, value, when):
    return EventRow(0, 0, kind, order, True, False, value, None, *when, None, None)


_KINDS, _ORDERS = st.sampled_from(["", "purchase", "like"]), st.sampled_from(["", "7", "8"])
_TIMES = st.sampled_from([(None, False), (NOON, False), (NOON, True), (NOON + 1, True)])
_EVENTS = st.lists(st.builds(_event, _KINDS, _ORDERS, st.sampled_from([None, 1]), _TIMES), max_size=5)


@settings(max_examples=200)
@given(_EVENTS, _EVENTS)
def test_a_batch_that_comes_again_adds_nothing_and_no_event_is_lost(earlier, batch):
    table, numbers = [], itertools.count()
    for again, events in ((False, earlier), (False, batch), (True, batch)):
        new, repeated, _ = reconcile(events, table)
        assert len(new) + len(repeated) == len(events) and not (again and new)
        table = [repeated.get(row, row) for row in table] + [each._replace(number=next(numbers)) for each in new]
        assert all(any(map(event.repeats, table)) for event in events)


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


def test_the_upgrade_knows_whose_a_shared_session_is_and_the_events_that_were_stored(store):
    session = f"'{guest_id('s')}'"
    with store.records.write() as connection:
        rebuild(connection, "records", schema.RECORDS, "records_10")
        for table, rows in {
            "counters": "('position', 2), ('user', 2), ('item', 1)",
            "changes": f"(1, 1, {NOON}), (2, 2, {NOON + 60})",
            "users": "(0, 'ann', 1), (1, 'bo', 2)",
            "items (key, id, batch)": "(0, 'i', 1)",
            "joined_sessions": f"({session}, 1, 0, NULL, NULL), ({session}, 2, 1, NULL, 2)",
            "interactions (user_key, item_key, detail, batch, positive, returned, occurred_at, dated)": (
                f"(0, 0, -7185808375, 1, true, false, {NOON}, false), (0, 0, 9, 1, true, false, {NOON + 5}, true)"
            ),
        }.items():
            connection.exec_driver_sql(f"INSERT INTO {table} VALUES {rows}")
        upgrade(connection, "records@head")
    guest = {"user_id": None, "session_id": "s"}
    add(store, {"user_id": "ann", "session_id": "s"}, guest | {"timestamp": NOON + 5})
    add(store, guest | {"timestamp": NOON + 30}, guest | {"event_type": "view"})
    assert stored(store, "user_key", "event_type") == [(0, "")] * 3 + [(1, "view")]


def test_an_event_stored_before_its_word_was_known_is_not_stored_again():
    old = EventRow(1, 2, "cart viewed", "", True, False, None, None, 5.0, True, None, None)
    assert reconcile([old._replace(event_type="cart")], [old]).new == []
