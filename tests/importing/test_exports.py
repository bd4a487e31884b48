"""Platforms' exports, and other files with the same kinds of trap. The rows in `cases/` are synthetic."""

import json
from pathlib import Path

import duckdb
import pytest

from multifr.errors import InvalidInput
from multifr.store.entities.profiles import get_user
from multifr.store.training.snapshot import take_snapshot

CASES = Path(__file__).with_name("cases")


def unavailable(found):
    return {item for item, _, available in found.members if available is False}


def labels(found, item):
    return {label for member, _, label in found.labels if member == item}


def test_a_refunded_order_is_no_return_of_another(store, load):
    load(CASES / "shopify_refund_then_reorder.csv")
    assert take_snapshot(store.records).data.liked.toarray().tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("status", ["wc-refunded", "wc-completed"]),
        ("Order Status", ["Failed", "Partially refunded"]),
        ("payment_status", ["voided", "paid"]),
        ("cancelled_at", ["2024-03-01 11:00", ""]),
        ("Date Refunded", ["31/01/2024", "0000-00-00"]),
        ("is_canceled", ["1", "0"]),
        ("cancel_reason", ["customer", "none"]),
        ("returned", ["Yes", "Not Returned"]),
        ("returned_at", ["2024-03-09", ""]),
        ("qty_refunded", ["2.0000", "1.0000"]),
    ],
)
def test_an_order_that_came_to_nothing_is_neither_liked_nor_a_return(read, column, cells):
    found = read(f"order_id,user,item,qty,price,{column}\n1,u,a,2,5,{cells[0]}\n2,u,a,2,5,{cells[1]}\n")
    assert (found.positive, found.returned, found.revenue) == ([False, True], [False, False], [None, 10])
    assert found.types == ["purchase"] * 2


def test_a_refund_beside_its_own_purchase_is_a_return(read):
    found = read("order_id,user,item,price,status\n1,u,a,5,paid\n1,u,a,5,refunded\n")
    assert (found.types, found.returned, found.revenue) == (["purchase", "return"], [False, True], [5, -5])


def test_a_loan_that_came_back_is_liked(read):
    assert read("user,item,return_date\nu,a,2024-01-31\nu,b,2024-02-01\nu,c,\n").positive == [True] * 3


def test_shopifys_cancellation_holds_for_each_line(read):
    found = read(CASES / "shopify_cancelled_at.csv")
    assert (found.positive, found.orders) == ([False, False, True], ["#1001", "#1001", "#1002"])
    assert (found.revenue, found.report.format.endswith("Shopify orders")) == ([None, None, 10], True)


def test_a_spreadsheets_apostrophe_does_not_split_an_id(load, catalogue):
    load(CASES / "shopify_apostrophe_orders.csv")
    load(CASES / "shopify_apostrophe_products.csv", "items", item_groups=["Vendor,Tags"])
    brush, _comb = catalogue().values()
    assert brush.items() >= {"item_id": "400100200300", "title": "Brush", "available": False}.items()
    assert (brush["groups"], brush["numbers"]) == ({"Vendor": "Acme", "Tags": ["grooming", "sale"]}, {"price": 10})


def test_an_apostrophe_that_belongs_to_a_name_stays(read):
    assert read("user,item\n'007,'Til Tuesday\n'-5,'80s Hits\n").events[:2] == [
        ("007", "'Til Tuesday", None, None, True, False),
        ("-5", "'80s Hits", None, None, True, False),
    ]


@pytest.mark.parametrize(
    ("name", "cells", "first"),
    [
        ("tags", ["red, sale", "blue"], {"red", "sale"}),
        ("genre", ["Action, Comedy", "Comedy", "Drama, Action"], {"Action", "Comedy"}),
        ("brand", ["Acme, Inc.", "Acme", "Fox, Inc."], {"Acme, Inc."}),
        ("author", ["Smith, Jo", "Smith, Al"], {"Smith, Jo"}),
        ("categories", ["Home, Garden|Tools", "Tools"], {"Home, Garden", "Tools"}),
        ("categories", [r"Home\, Garden, Tools"], {"Home, Garden", "Tools"}),
        ("class:token_seq", ["War Drama"], {"War", "Drama"}),
    ],
)
def test_a_column_shows_whether_commas_part_its_labels(read, name, cells, first):
    content = f"id,{name}\n" + "".join(f'{item},"{cell}"\n' for item, cell in enumerate(cells))
    assert labels(read(content, "items", item_groups=[name.partition(":")[0]]), "0") == first
    assert labels(read(content, "items", item_groups=[f"all={name}"], group_separator=""), "0") == {cells[0]}


def test_shopifys_customers_are_those_of_its_orders(store, read, load):
    assert [user for user, *_ in read(CASES / "shopify_customers.csv", "users").members][:1] == ["ann@example.com"]
    load(CASES / "shopify_cancelled_at.csv")
    stored = load(CASES / "shopify_customers.csv", "users", user_groups=["country=Default Address Country Code"])
    with store.records.read() as connection:
        countries = [get_user(connection, f"{name}@example.com")["groups"]["country"] for name in ("ann", "bob")]
    assert (countries, stored.new_users) == (["US", "CA"], 0)


def test_the_stored_ids_show_which_column_is_the_key(load, catalogue):
    load("customer_id,sku\n7000000000001,cap-2\n")
    assert load(CASES / "shopify_customers.csv", "users").new_users == 1
    load(CASES / "woo_hidden.csv", "items")
    assert {name: item["available"] for name, item in catalogue().items()} == {"cap-1": True, "cap-2": False}
    assert load("id,sku\n13,cap-3\n", "items", item_col="sku").new_items == 1


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (CASES / "shopify_inventory.csv", {"TEE-L"}),
        ("sku,available,unavailable\na,39,1\nb,0,0\n", {"b"}),
        ("sku,stock,unavailable\na,39,1\nb,5,3\nc,0,0\n", {"c"}),
        (CASES / "woo_hidden.csv", {"12"}),
        (CASES / "magento_disabled.csv", {"MAT-2", "MAT-3-S"}),
        ("sku,product_online,visibility\na,1,4\nb,1,1\n", {"b"}),
        ("source_code,sku,status,quantity\nx,a,1,5\nx,b,0,5\n", {"b"}),
        ("id,catalog_visibility\na,visible\nb,hidden\nc,search\n", {"b"}),
        (
            "Product ID,Product Visible?,Allow Purchases?,Track Inventory,Current Stock Level\n"
            "a,Y,Y,none,0\nb,N,Y,none,0\nc,Y,N,none,0\nd,Y,Y,by product,0\n",
            {"b", "c", "d"},
        ),
        ('ID,Active (0/1),"Categories (x,y,z...)",Price tax included,Visibility\na,1,,1,both\nb,1,,1,none\n', {"b"}),
        ("Title,URL handle,Published on online store,SKU\nHat,hat,false,a\n,hat,,b\nCap,cap,true,c\n", {"a", "b"}),
    ],
)
def test_which_items_an_export_takes_off_sale(read, content, expected):
    assert unavailable(read(content, "items")) == expected


def test_magentos_categories_are_a_list(read):
    found = read(CASES / "magento_disabled.csv", "items", item_groups=["categories"])
    assert labels(found, "MAT-1") == {"Shop/Gear", "Shop/Gear/Mats"}


def test_rating_events_need_a_threshold_that_other_events_do_not_obey(read):
    with pytest.raises(InvalidInput, match="--min-value"):
        read(CASES / "personalize_event_value.csv")
    content = (CASES / "personalize_event_value.csv").read_text() + "trip-a,u3,1700259200,0,CLICK\ntrip-b,u3,,,WATCH\n"
    assert read(content, min_value=7).positive == [False, True, False, True, True, True]


def test_ratings_under_an_unknown_name_are_found(read):
    marks = "".join(f"u{n % 7},i{n},{(5, 4, 4, 3, 1)[n % 5]},{n % 7}\n" for n in range(40))
    for content in ("user,item,puntos,day_of_week\n" + marks, "user,item,action,x\nu,a,rate,1\n"):
        with pytest.raises(InvalidInput, match=r"'(puntos|x)' holds ratings"):
            read(content)


def test_dates_under_an_unknown_name_are_found(read):
    assert read(CASES / "hm_t_dat.csv").times == [1580688000, 1587081600, 1590019200]
    assert read("user,item,evt_ms,phone\nu,a,1580688000000,1580688001\n").times == [1580688000]
    for name, cell in (("x", "3 Feb 2020"), ("x", "02/03/2020"), ("t_dat", 43864)):
        assert read(f"user,item,{name}\nu,a,{cell}\n", time_format="month-first").times == [1580688000]
    with pytest.raises(InvalidInput, match="line 2: 'soon' in 'x' is not a date"):
        read("user,item,x\nu,a,soon\n" + "u,a,2020-02-03\n" * 5)
    assert read("user,item,points,version\nu,a,43864,1.2.24\n").times == [None]
    joined = "user,item,x\n" + "".join(f"u{n // 2},i{n % 2},2020-01-{n // 2 + 1:02}\n" for n in range(50))
    for content in (joined, "user,item,birthday\nu,a,1990-01-31\n", "user,item,x,y\nu,a,2020-01-31,2020-02-01\n"):
        assert set(read(content).times) == {None}


def test_a_header_may_give_each_columns_type(read):
    found = read(CASES / "recbole.inter", min_value=4)
    assert (found.times[-1], found.positive) == (900300000, [True, False, True, False, False])


def test_an_event_with_an_array_of_items_is_a_row_for_each(read, tmp_path):
    duckdb.read_json(str(CASES / "ga4_items_array.jsonl")).write_parquet(str(tmp_path / "events.parquet"))
    for path in (CASES / "ga4_items_array.jsonl", tmp_path / "events.parquet"):
        found = read(path)
        assert [event[:4] for event in found.events] == [
            ("u1", "A1", 1709294400, 1),
            ("u1", "B2", 1709294400, 2),
            ("u2", "A1", 1709298000, None),
        ]
        assert (found.types, found.skipped) == (["purchase", "purchase", "view"], {"missing item id": 1})


@pytest.mark.parametrize(
    "fields",
    [
        {"event_id": "e", "order_id": 9, "revenue": 8, "item_ids": ["a", "b"]},
        {"properties": {"order_id": 9, "revenue": 7, "products": [{"id": item, "price": 4} for item in "ab"]}},
        {
            "order_number": 9,
            "line_items": [{"id": n, "product_id": "ab"[n], "price": 2, "quantity": 2} for n in (0, 1)],
        },
    ],
)
def test_an_orders_own_fields_are_not_counted_for_each_of_its_items(read, fields):
    found = read(json.dumps({"user_id": "u", **fields}))
    assert (found.items, found.orders, found.revenue) == (["a", "b"], ["9", "9"], [4, 4])


def test_an_event_that_names_one_item_keeps_it_beside_an_array(read):
    events = [{"product_id": "a", "quantity": 3, "products": [{"id": "x"}]}, {"products": [{"id": "b", "quantity": 2}]}]
    found = read("\n".join(json.dumps({"user_id": "u", **event}) for event in events))
    assert (found.items, found.values) == (["a", "b"], [3, 2])
