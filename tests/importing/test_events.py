"""Types, orders and revenue in files, and what importing again does to the stored events."""

import json

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sqlalchemy import select

from multifr.errors import InvalidInput
from multifr.importing.staging import batch, bulk, events
from multifr.store import schema
from multifr.store.guests import guest_id
from multifr.store.interactions import add_interactions
from multifr.store.rows import Interaction, event_detail

DAY = "2024-01-31T00:00:00Z"


def send(store, *rows):
    add_interactions(store.records, [Interaction(**({"user_id": "u", "item_id": "a"} | row)) for row in rows])


def stored(store, *fields):
    columns = [schema.interactions.c[field] for field in fields]
    with store.records.read() as connection:
        return list(map(tuple, connection.execute(select(*columns).order_by(*columns))))


def test_platforms_words_become_the_known_types(read):
    words = ["pv", "addtocart", "Order Completed", "favourite", "view_item_list", "Shared", ""]
    found = read("user,item,event\n" + "".join(f"u,a,{word}\n" for word in words))
    assert found.types == ["view", "cart", "purchase", "like", "impression", "shared", ""]
    assert read("user,item,type\nu,a,paperback\n").types == [""]
    assert read("user,item,behavior_type\nu,a,4\n").types == ["4"]
    assert read("user,item,status\nu,a,viewed\nu,a,returned\n").types == ["view", "return"]
    with pytest.raises(InvalidInput, match=r"line 2: .*'event_type' is longer than 64"):
        read("user,item,event_type\nu,a," + "x" * 65)


@pytest.mark.parametrize(
    ("header", "rows", "revenue"),
    [
        ("revenue,price,qty", ["1,7,9,2", "2,7,9,-1"], [7, -7]),
        ("Quantity,UnitPrice", ["1,6,2.55", "2,-1,2.55", "3,,$4"], [15.3, -2.55, 4]),
        ("qty,price,total", ["1,2,5,9", "1,1,3,3"], [9, 3]),
        ("qty,price,total", ["1,2,5,13", "1,1,3,13"], [10, 3]),
        ("order_total", ["1,12", "1,", "2,5"], [6, 6, 5]),
        ("event_type,price", ["1,view,5", "1,purchase,5"], [None, 5]),
    ],
)
def test_revenue_is_a_lines_total_or_its_price_times_its_quantity(read, header, rows, revenue):
    content = f"user,item,InvoiceNo,{header}\n" + "".join(f"u,i{n},{row}\n" for n, row in enumerate(rows))
    assert read(content).revenue == revenue


def test_only_a_named_column_stops_the_import_with_a_bad_cell(read):
    found = read("user,item,price\nu,a,free\nu,b,2\n")
    assert (found.revenue, "'price' that cannot be read" in found.report.notes[-1]) == ([None, 2], True)
    for name, options in (("revenue", {}), ("price", {"revenue_col": "price"})):
        with pytest.raises(InvalidInput, match=f"line 2: 'free' in '{name}' is not a number"):
            read(f"user,item,{name}\nu,a,free\n", **options)


@pytest.mark.parametrize("rows_per_turn", [1, 100])
def test_a_file_that_was_stored_without_its_types_counts_once(store, load, monkeypatch, rows_per_turn):
    monkeypatch.setattr(events, "_ROWS_AT_ONCE", rows_per_turn)
    content = f"user,item,date,action,order_id,price\nu,a,{DAY},cart,,5\nu,a,{DAY},purchase,7,5\nu,b,{DAY},view,,5\n"
    assert load(content, ignore_col=["action", "order_id", "price"]).new_interactions == 2
    counts = [(again.new_interactions, again.completed_interactions) for again in (load(content), load(content))]
    assert counts == [(1, 2), (0, 0)]
    send(store, {"timestamp": DAY}, {"timestamp": DAY, "event_type": "purchase"})
    assert stored(store, "event_type", "order_id", "revenue") == [
        ("cart", "", None),
        ("purchase", "7", 5),
        ("view", "", None),
    ]


@pytest.mark.parametrize(
    "before",
    [
        {"timestamp": DAY, "value": 2},
        {"timestamp": DAY, "value": 2, "returned": True},
        {"timestamp": DAY},
        {"value": 2, "event_type": "purchase", "order_id": 7, "event_id": "checkout"},
    ],
    ids=["as paid", "as a return", "without its quantity", "at the checkout"],
)
def test_an_order_that_has_been_refunded_since_it_was_stored_is_corrected(store, load, before):
    send(store, before, {"timestamp": "2024-01-01", "order_id": 6})
    assert load(f"order_id,user,item,date,qty,status\n7,u,a,{DAY},2,refunded\n").corrected_interactions == 1
    assert stored(store, "order_id", "positive", "returned") == [("6", True, False), ("7", False, False)]


def test_rows_that_were_stored_undated_give_way_to_their_dated_selves(store, load):
    content = f"user,item,date\nu,a,{DAY}\n"
    load(content, ignore_col=["date"])
    load(content)
    assert stored(store, "dated") == [(True,)]


def test_ratings_over_http_obey_the_last_imports_threshold(store, load):
    load("user,item,rating\nu,a,9\n", min_value=7)
    load("user,item,plays\nu,b,3\n", min_value=2)
    send(store, *({"event_type": "rating", "value": value} for value in (6, 7, 9)))
    assert stored(store, "value", "positive") == [(3, True), (6, False), (7, True), (9, True)]


def test_rows_without_a_customer_are_those_of_their_visits_or_orders_guest(read):
    rows = ["ann,s1,", ",s1,", ",s2,7", "guest,,8", ",,8", "bo,,9", ",,9", ",,"]
    found = read("user,visit_id,order_id,item\n" + "".join(f"{row},a\n" for row in rows))
    assert found.users == ["ann", "ann", guest_id("s2"), guest_id("order 8"), guest_id("order 8"), "bo", "bo"]
    assert (found.report.users, found.report.guests, found.skipped) == (2, 2, {"missing user id": 1})
    assert (
        read("session_id,item\n1,a\n").users
        == read("invoice,sku\n1,a\n", session_col="invoice").users
        == [guest_id("1")]
    )
    counted = "user,visit_number,item\n" + "".join(f"{user},1,a\n" for user in "abcd") + ",1,a\n"
    assert read(counted).skipped == {"missing user id": 1}
    with pytest.raises(InvalidInput, match="mark a guest"):
        read(json.dumps({"user": f"x{guest_id('1')}", "item": "a"}))


def test_a_guest_who_has_been_joined_over_http_is_that_user_in_a_file_too(store, load):
    send(store, {"session_id": "s1", "timestamp": DAY})
    for new in (2, 0):
        done = load(f"session_id,item,date\ns1,a,{DAY}\ns1,b,{DAY}\ns2,b,{DAY}\n")
        assert (done.new_interactions, done.new_users) == (new, 0)
    assert stored(store, "user_key") == [(0,), (0,), (1,)]


NUMBERS = st.none() | st.floats(allow_nan=False, allow_infinity=False).map(lambda number: number + 0.0)
NAMES = st.sampled_from([None, None, "é'"])
TIMES = NUMBERS | st.builds(lambda count, places: count / 10**places, st.integers(0, 10**16), st.integers(0, 6))


@given(st.lists(st.tuples(TIMES, NUMBERS, st.booleans(), st.booleans(), NAMES, NAMES), min_size=1, max_size=8))
@example([(1e9 / 7**n // 1 / 10 ** (n % 7), -1.2345678901234567e-300, False, False, None, None) for n in range(12)])
@example([((1_700_000_000_000_000 + 125 * n**3) / 10**6, n % 3 / 2, n % 2 > 0, False, None, None) for n in range(130)])
def test_events_are_told_apart_in_bulk_as_they_are_one_by_one(rows):
    times, values, positive, returned, requests, ids = zip(*rows, strict=True)
    columns = {"occurred_at": np.array(times, float), "value": np.array(values, float), "user_key": np.zeros(len(rows))}
    columns |= {"positive": np.array(positive), "returned": np.array(returned)}
    for field, texts in (("request_id", requests), ("event_id", ids)):
        if any(texts):
            columns[field] = np.array([text or "" for text in texts], object)
    for compiled in (False, True):
        assert bulk.details(columns, compiled).tolist() == [event_detail(*row) for row in rows]


@pytest.mark.parametrize("rows_per_step", [3, 1000])
def test_repeated_rows_count_once_wherever_a_step_ends(store, load, monkeypatch, rows_per_step):
    monkeypatch.setattr(batch, "_ROWS_PER_STEP", rows_per_step)
    rows = [f"u{n % 3},i{n % 2},{1700000000 + n % 5}.25,{n % 5 or ''}\n" for n in range(70)]
    assert load("user,item,timestamp,qty\n" + "".join(rows[:12] * 2)).new_interactions == 12
    assert load("user,item,timestamp,qty\n" + "".join(rows)).new_interactions == 18
    expected = [(1700000000.25 + n, n or None) for n in range(5) for _ in range(6)]
    assert stored(store, "occurred_at", "value") == expected


def test_every_field_arrives_whether_rows_share_it_or_not(store, load):
    rows = [(n, 1 + n % 2, f"r{n}" if n % 3 else None, n % 5 > 0) for n in range(205)]
    lines = "".join(f"u,a,{1700000000 + n},{units},{request or ''},{liked}\n" for n, units, request, liked in rows)
    load("user,item,timestamp,qty,request_id,positive\n" + lines + "u,a,,,,\n")
    found = stored(store, "dated", "occurred_at", "value", "request_id", "positive", "revenue", "order_id")
    assert found == [(False, None, None, None, True, None, "")] + [
        (True, 1700000000 + n, *rest, None, "") for n, *rest in rows
    ]


def test_the_four_types_of_a_public_set(read, test_data):
    report = read(test_data / "tmall" / "events.csv.gz", item_col="brand_id").report
    assert report.event_types == {"click": 174_539, "purchase": 6984, "like": 1204, "cart": 153}
