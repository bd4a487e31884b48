"""Types, orders and revenue in files, and what importing again does to the stored events."""

import json

import pytest
from sqlalchemy import select

from multifr.errors import InvalidInput
from multifr.store import schema
from multifr.store.events.interactions import add_interactions
from multifr.store.imports import batch, events
from multifr.store.rows import Interaction
from multifr.store.users.guests import guest_id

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


def test_an_unused_column_that_may_hold_titles_gets_a_hint(read):
    content = "CustomerID,StockCode,Description\nu,a,Teapot\n"
    assert [note for note in read(content).report.notes if "'Description'" in note and "--title-col" in note]
    assert "--title-col" not in str(read(content, title_col="Description").report.notes)


def test_only_a_named_column_stops_the_import_with_a_bad_cell(read):
    found = read("user,item,price\nu,a,free\nu,b,2\n")
    assert (found.revenue, "left out: 'free'" in str(found.report.notes)) == ([None, 2], True)
    for name, options in (("revenue", {}), ("price", {"revenue_col": "price"})):
        with pytest.raises(InvalidInput, match=f"line 2: 'free' in '{name}' is not a number"):
            read(f"user,item,{name}\nu,a,free\n", **options)


@pytest.mark.parametrize("rows_per_turn", [1, 100])
def test_a_file_that_was_stored_without_its_types_counts_once(store, load, monkeypatch, rows_per_turn):
    monkeypatch.setattr(events, "_ROWS_AT_ONCE", rows_per_turn)
    content = f"user,item,date,action,order_id,price\nu,a,{DAY},cart,,5\nu,a,{DAY},purchase,7,5\nu,b,{DAY},view,,5\n"
    assert load(content, ignore_col=["action", "order_id", "price"]).new_interactions == 3
    counts = [(again.new_interactions, again.completed_interactions) for again in (load(content), load(content))]
    assert counts == [(0, 3), (0, 0)]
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


def test_an_older_file_or_a_retry_does_not_undo_a_refund_but_a_failed_order_may_yet_be_paid(store, load):
    def orders(*statuses):
        load("order_id,user,item,date,status\n" + "".join(f"{n},u,a,{DAY},{word}\n" for n, word in enumerate(statuses)))

    checkout = {"order_id": 0, "event_type": "purchase", "revenue": 5}
    send(store, checkout)
    for statuses in (("paid", "failed"), ("refunded", "paid"), ("paid", "paid")):
        orders(*statuses)
        send(store, checkout)
    assert stored(store, "order_id", "positive") == [("0", False), ("1", True)]


def test_an_order_from_the_checkout_is_the_same_in_the_days_export(store, load):
    send(store, {"order_id": 7, "event_type": "purchase", "event_id": "checkout"})
    assert load(f"order_id,user,item,date,qty,revenue\n7,u,a,{DAY},2,30\n").completed_interactions == 1
    assert stored(store, "value", "revenue") == [(2, 30)]


def test_each_unit_of_an_order_has_its_revenue(store, load):
    units = "order_id,order_item_id,product_id,price\naa01,1,p1,58.90\naa01,2,p1,58.90\naa01,3,p1,58.90\naa02,1,p2,20\n"
    assert [load(units, session_col="order_id").new_interactions for _ in range(2)] == [4, 0]
    assert stored(store, "revenue") == [(20,), (58.9,), (58.9,), (58.9,)]


def test_rows_that_were_stored_undated_get_their_times(store, load):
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


@pytest.mark.slow
@pytest.mark.parametrize("rows_per_step", [3, 1000])
def test_equal_rows_all_count_and_only_once_wherever_a_step_ends(store, load, monkeypatch, rows_per_step):
    monkeypatch.setattr(batch, "_ROWS_PER_STEP", rows_per_step)
    rows = [f"u{n % 3},i{n % 2},{1700000000 + n % 5}.25,{n % 5 or ''}\n" for n in range(70)]
    assert load("user,item,timestamp,qty\n" + "".join(rows[:12] * 2)).new_interactions == 24
    assert load("user,item,timestamp,qty\n" + "".join(rows)).new_interactions == 46
    assert load("user,item,timestamp,qty\n" + "".join(rows[::-1])).new_interactions == 0
    expected = [(1700000000.25 + n, n or None) for n in range(5) for _ in range(14)]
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
