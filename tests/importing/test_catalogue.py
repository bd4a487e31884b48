"""When the items that a shop has given count as its catalogue, whatever the order and the way in which they came."""

import random

import pytest
from sqlalchemy import select

from multifr.store.entities.profiles import delete_item, upsert_items
from multifr.store.events.interactions import add_interactions
from multifr.store.items.catalogue import review_catalogue
from multifr.store.migrate import rebuild, upgrade
from multifr.store.rows import Interaction, Item
from multifr.store.schema import RECORDS, items, outages
from multifr.store.training.snapshot import read_available

IDS = [f"i{number}" for number in range(10)]


def listable(store):
    with store.records.read() as connection:
        available, ids = read_available(connection), dict(connection.execute(select(items.c.key, items.c.id)).all())
        gone = set(connection.scalars(select(outages.c.item_key).where(outages.c.back_at.is_(None))))
    assert gone == {key for key in ids if not available[key]}, "the audit's history must agree"
    return {ids[key] for key in ids.keys() - gone}


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_files_and_requests_ends_alike(store, load, seed):
    rng, given = random.Random(seed), IDS[: (2, 8)[seed % 2]]

    def send_events(users, ids):
        if rng.random() < 0.5:
            load("user,item,title\n" + "".join(f"{user},{item},On the order\n" for user in users for item in ids))
        else:
            add_interactions(store.records, [Interaction(user_id=user, item_id=item) for user in users for item in ids])

    def send_items(ids):
        if rng.random() < 0.5:
            load("id\n" + "\n".join(ids), "items")
        else:
            upsert_items(store.records, [Item(item_id=item) for item in ids])

    steps = [
        lambda: send_events("a", given),
        lambda: send_events("bcdef", IDS),
        lambda: send_events("g", ["null"]),
        lambda: send_items(given[:1]),
        lambda: send_items(given[1:]),
    ]
    for step in rng.sample(steps, len(steps)):
        step()
        listable(store)
    review_catalogue(store.records)
    assert listable(store) == (set(given) if len(given) > 5 else {*IDS, "null"})


def test_neither_a_robot_nor_what_has_sold_out_decides_it(store, load):
    load("user,item\n" + "".join(f"{user},{item}\n" for user in range(30) for item in IDS))
    load("id,stock\n" + "".join(f"{item},0\n" for item in IDS[2:]), "items")
    assert listable(store) == set(IDS[:2])
    load("id,stock\n" + "".join(f"{item},1\n" for item in IDS), "items")
    stored = load("user,item\n" + "".join(f"robot,stray{number}\n" for number in range(2000)))
    assert (listable(store), stored.available_items, stored.left_out_items) == (set(IDS), 10, 2000)


def test_a_file_brings_a_deleted_item_back_with_its_groups(store, load, catalogue):
    upsert_items(store.records, [Item(item_id=item, groups={"seller": "fake", "tags": ["x", "y"]}) for item in "ab"])
    for item in "ab":
        delete_item(store.records, item)
    load("user,item,seller\n1,a,other\n", item_groups=["seller"])
    load("id,stock\na,3\n", "items")
    load("id,seller\nb,honest\n", "items", item_groups=["seller"])
    assert [item["groups"] for item in catalogue().values()] == [
        {"seller": seller, "tags": ["x", "y"]} for seller in ("fake", "honest")
    ]


def test_an_earlier_releases_home_gets_the_same_rules(store, catalogue):
    with store.records.write() as connection:
        rebuild(connection, "records", RECORDS, "records_10")
        for statement in (
            "counters VALUES ('position', 1), ('item', 4), ('user', 3)",
            "changes VALUES (1, 1, 500)",
            "items (key, id, batch, title, deleted) VALUES (0, 'titled', 1, 'Hat', false), (1, 'null', 1, NULL, false),"
            " (2, 'bare', 1, NULL, false), (3, 'deleted', 1, NULL, true)",
            "outages VALUES (3, 400, NULL)",
            "former_labels VALUES ('item', 3, 'promo', 'sale', 100), ('item', 3, 'seller', 'fake', 400)",
            "interactions (user_key, item_key, detail, batch, positive, returned) VALUES"
            " (0, 0, 0, 1, true, false), (1, 0, 0, 1, true, false), (2, 1, 0, 1, true, false)",
        ):
            connection.exec_driver_sql(f"INSERT INTO {statement}")
        connection.exec_driver_sql("UPDATE items SET first_seen = 50")
        upgrade(connection, "records@head")
    with store.open(store.settings):
        assert listable(store) == {"titled", "bare"}
    upsert_items(store.records, [Item(item_id="deleted", available=True)])
    assert catalogue()["deleted"]["groups"] == {"seller": "fake"}
