"""A file may hold any of the optional fields, and leave any of their cells empty. It stores what the API would."""

import csv
import io
import json

import pytest

from multifr.store.entities.profiles import get_item, get_user, upsert_items, upsert_users
from multifr.store.rows import Item, User

DAY = "2024-01-31T00:00:00Z"
ITEM = {"title": "Pot", "description": "For six", "created_at": DAY, "vector": [0.5, -2], "available": False}
ITEM |= {"price": 12.5, "brand": "Fox"}
USER = {"gender": "F", "town": "Ulm", "timestamp": DAY}


def files(fields):
    """Each field alone, and then all. In each file one row is full, one has every other cell, and one has none."""
    for number, names in enumerate([*([name] for name in fields), list(fields)]):
        yield number, names, [{name: fields[name] for name in chosen} for chosen in (names, names[1::2], [])]


def as_text(rows, number):
    columns = list(rows[0])
    if number % 2:
        return "".join(json.dumps(dict.fromkeys(columns) | row) + "\n" for row in rows)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("content", "description"),
    [
        ("product_id,title,description\nP1,Blue teapot,A round pot for four cups\n", "A round pot for four cups"),
        ("Handle,Title,Body (HTML),Variant SKU,Variant Price\nmug,Mug,<p>Holds tea</p>,P1,9\n", "Holds tea"),
    ],
)
def test_an_item_may_have_a_description_and_no_vector(load, catalogue, content, description):
    load(content, "items")
    assert catalogue()["P1"].items() >= {"description": description, "vector": None}.items()


@pytest.mark.slow
def test_any_fields_of_items(store, load):
    for number, names, rows in files(ITEM):
        rows = [{"item_id": f"{number}-{place}"} | row for place, row in enumerate(rows)]
        load(as_text(rows, number), "items", item_groups=["brand"] * ("brand" in names))
        for row in rows:
            nested = {"numbers": {"price": row.pop("price", None)}, "groups": {"brand": row.pop("brand", None)}}
            upsert_items(store.records, [Item(**row | nested | {"item_id": f"sent {row['item_id']}"})])
            with store.records.read() as records:
                imported, sent = (get_item(records, each + row["item_id"]) for each in ("", "sent "))
            assert imported | {"item_id": 0, "first_seen": 0} == sent | {"item_id": 0, "first_seen": 0}, names


@pytest.mark.slow
def test_any_fields_of_users(store, load):
    for number, names, rows in files(USER):
        rows = [{"user_id": f"{number}-{place}"} | row for place, row in enumerate(rows)]
        groups = [name for name in names if name != "timestamp"]
        load(
            as_text(rows, number),
            "users",
            user_groups=groups,
            time_col="timestamp" if len(groups) < len(names) else None,
        )
        for row in rows:
            upsert_users(
                store.records, [User(user_id="sent", groups={name: row.get(name) for name in ("gender", "town")})]
            )
            with store.records.read() as records:
                assert get_user(records, row["user_id"])["groups"] == get_user(records, "sent")["groups"], names
