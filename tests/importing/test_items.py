"""Items' stock, descriptions, dates, vectors and numbers, from files and from the API's rows."""

import json
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from multifr.errors import InvalidInput
from multifr.store.entities.profiles import delete_item, upsert_items
from multifr.store.events.interactions import add_interactions
from multifr.store.migrate import rebuild, upgrade
from multifr.store.rows import MAX_NUMBERS, Interaction, Item
from multifr.store.schema import RECORDS

FIELDS = {"description": "For six", "created_at": "2024-01-31T00:00:00Z", "vector": [0.1, -2], "numbers": {"kg": 1.5}}
STORED = FIELDS | {"created_at": datetime(2024, 1, 31, tzinfo=UTC)}


def put(store, item_id="a", **fields):
    upsert_items(store.records, [Item(item_id=item_id, **fields)])


def test_a_status_says_nothing_of_stock_nor_stock_of_the_status(store, load, catalogue):
    def on_sale(content):
        load(content, "items")
        return {name for name, item in catalogue().items() if item["available"]}

    put(store, "a", available=False)
    assert on_sale("id,status,stock\nb,active,0\nc,draft,5\n") == set()
    assert on_sale("id,stock\nc,9\n") == set()
    assert on_sale("id,status,discontinued,published\na,active,no,1\nb,active,no,1\nc,active,no,1\n") == {"c"}
    delete_item(store.records, "a")
    assert on_sale("id,title\na,Hat\n") == {"c"}
    assert on_sale("id,status\na,in stock\nc,sold out\n") == {"a"}
    assert on_sale("id,available\nb,yes\nc,yes\n") == {"a", "b", "c"}


def test_a_draft_stays_unlisted_whatever_the_stock_of_its_sizes(load, catalogue):
    load("id,status,stock\nhat,draft,3\nhat,,4\ncap,active,0\ncap,,4\nbag,active,0\nbag,draft,4\n", "items")
    assert {name for name, item in catalogue().items() if item["available"]} == {"cap"}


def test_an_upsert_keeps_the_fields_that_it_leaves_out(store, catalogue):
    put(store, **FIELDS)
    put(store, title="Teapot")
    assert catalogue()["a"].items() >= {"title": "Teapot"}.items()
    assert {field: catalogue()["a"][field] for field in FIELDS} == STORED
    put(store, numbers={"KG": 2, "price": 3}, vector=None)
    assert [catalogue()["a"][field] for field in ("numbers", "vector")] == [{"kg": 2, "price": 3}, None]
    put(store, numbers={"kg": None})
    assert catalogue()["a"]["numbers"] == {"price": 3}
    delete_item(store.records, "a")
    put(store)
    assert not any(catalogue()["a"][field] for field in FIELDS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (json.dumps({"item_id": "a", **FIELDS}), {}),
        (
            "id,Body (HTML),Date added,embedding,Weight\n"
            'a,<p>For <b>s</b>ix</p><style>p{}</style>,31/01/2024,[0.1 -2],"1,5"',
            {"numbers": ["kg=Weight"]},
        ),
    ],
)
def test_a_file_gives_the_same_fields(load, catalogue, content, options):
    load(content, "items", **options)
    assert load(content, "items", **options).changed_items == 0
    load("id,description,vector,price\na,,,\n", "items")
    assert {field: catalogue()["a"][field] for field in FIELDS} == STORED


def test_an_items_price_is_the_lowest_that_it_has(load, catalogue):
    load("ID,Sale price,Regular price\na,8,10\nb,,12\nb,,11\n", "items")
    assert load("ID,price\na,7\nb,11\n", "items").changed_items == 1
    assert [item["numbers"] for item in catalogue().values()] == [{"price": 7}, {"price": 11}]


@pytest.mark.parametrize(
    "fields",
    [
        {"description": "x" * 20_001},
        {"created_at": "soon"},
        {"vector": [1.0] * 4097},
        {"vector": [0, 0]},
        {"vector": [1e39]},
        {"vector": ["x"]},
        {"numbers": {"price": "cheap"}},
        {"numbers": {"price": float("inf")}},
    ],
    ids=lambda fields: str(fields)[:24],
)
def test_a_bad_field_is_named(read, fields):
    (name,) = fields
    with pytest.raises(ValidationError, match=name):
        Item(item_id="a", **fields)
    with pytest.raises(InvalidInput, match=f"line 1: .* in '{name}"):
        read(json.dumps({"item_id": "a", **fields}), "items")


def test_limits_that_only_the_store_shows_leave_it_as_it_was(store, load, catalogue):
    put(store, vector=[1, 2], numbers={f"n{number}": 1 for number in range(MAX_NUMBERS)})
    before = catalogue()
    for fields, message in (({"vector": [1, 2, 3]}, "vector: .* 2 .* 3"), ({"numbers": {"x": 1}}, "numbers: .* 32")):
        with pytest.raises(InvalidInput, match=message):
            put(store, "b", **fields)
        with pytest.raises(InvalidInput, match=message):
            load(json.dumps({"item_id": "b", **fields}), "items")
    assert catalogue() == before
    load("id,vector\na,1 2 3\n", "items")
    assert catalogue()["a"]["vector"] == [1, 2, 3]


def test_an_item_was_first_seen_when_it_was_stored_or_at_its_earliest_event(store, load, catalogue):
    started = datetime.now(UTC)
    for item in "abc":
        put(store, item)
    sent = (("a", "2020-01-01"), ("a", "2021-01-01"), ("c", "2100-01-01"))
    add_interactions(store.records, [Interaction(user_id=1, item_id=item, timestamp=day) for item, day in sent])
    load("user,item,date\n1,a,2022-01-01\n1,b,2022-01-01\n1,d,2023-01-01\n")
    seen = {name: item["first_seen"] for name, item in catalogue().items()}
    assert started <= seen.pop("c") <= datetime.now(UTC)
    assert {name: moment.year for name, moment in seen.items()} == {"a": 2020, "b": 2022, "d": 2023}


def test_the_upgrade_dates_items_and_takes_the_unavailable_for_sold_out(store, load, catalogue):
    with store.records.write() as connection:
        rebuild(connection, "records", RECORDS, "records_1")
        for statement in (
            "counters VALUES ('position', 1), ('item', 2)",
            "changes VALUES (1, 1, 500)",
            "items VALUES (0, 'a', 1, NULL, false, false), (1, 'b', 1, NULL, true, false)",
            "interactions VALUES (0, 1, 0, 1, true, false, NULL, 40, NULL, NULL)",
        ):
            connection.exec_driver_sql(f"INSERT INTO {statement}")
        upgrade(connection, "records@head")
    load("id,status\na,active\nb,active\n", "items")
    found = {name: (item["available"], item["first_seen"].timestamp()) for name, item in catalogue().items()}
    assert found == {"a": (False, 500), "b": (True, 40)}
