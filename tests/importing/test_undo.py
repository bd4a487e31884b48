"""What `test_undo_model.py` leaves out: erasure, expiry, deleted items, thresholds, kills and the running service."""

import time

import pytest
from sqlalchemy import func, select

from multifr.errors import Conflict, NotFound
from multifr.store import schema
from multifr.store.clock import DAY
from multifr.store.entities.profiles import delete_item, upsert_items, upsert_users
from multifr.store.events.interactions import add_interactions
from multifr.store.imports.storing import silently
from multifr.store.rows import Interaction, Item, User
from multifr.store.training.partitioning import update_snapshot
from multifr.store.undo import events, undo_tables
from multifr.store.undo.expiry import expire_imports
from multifr.store.undo.history import UNDO_DAYS, get_import, list_imports
from multifr.store.undo.undoing import resume_undo, undo_import
from multifr.store.users.erasure import erase_user, erased_keys
from multifr.store.users.guests import expire_guests
from tests.importing.stored import contents

ORDERS = "user,item,timestamp,order_id,revenue\nann,a,2024-01-01,1,{}\nbo,b,2024-01-02,2,5\n"
KEPT = (undo_tables.key_sets, undo_tables.overwritten, undo_tables.sent_fields, undo_tables.event_copies)


def undo(store, stored):
    return undo_import(store.records, stored.import_id, silently)


def send(store, **fields):
    add_interactions(store.records, [Interaction(**fields)])


def revenue(store):
    return sorted((event[0], event[8]) for event in contents(store)["events"].elements())


def everything(store):
    with store.records.read() as connection:
        return str([connection.execute(select(table)).all() for table in schema.RECORDS.sorted_tables])


def grow_old(store, stored, days=UNDO_DAYS + 1):
    history = undo_tables.import_history
    with store.records.write() as connection:
        connection.execute(
            history.update().where(history.c.id == stored.import_id).values(imported_at=time.time() - days * DAY)
        )
    expire_imports(store.records)


def test_a_corrected_file_takes_over_from_a_wrong_one_that_is_undone(store, load):
    before, wrong, right = contents(store), load(ORDERS.format(20)), load(ORDERS.format(10))
    assert undo(store, wrong).undo_outcome[1].startswith("Kept 2 interactions, 2 users, 2 items,")
    assert revenue(store) == [("ann", 10), ("bo", 5)]
    done = undo(store, right)
    assert done.undo_outcome == ["Removed 2 interactions, 2 users, 2 items."]
    assert (contents(store), undo(store, right)) == (before, done)
    again = load(ORDERS.format(10))
    assert (again.new_interactions, again.new_users, again.new_items, again.available_items) == (2, 2, 2, 2)


def test_a_row_whose_id_a_wrong_file_had_taken_is_stored_once_that_is_undone(store, load):
    wrong, right = (load(f"user,item,event_id\n{user},a,e1\n") for user in ("Berlin", "ann"))
    assert (right.new_interactions, right.repeated_interactions) == (0, 1)
    undo(store, wrong)
    assert (revenue(store), list(contents(store)["users"])) == ([("ann", None)], ["ann"])


def test_thresholds_verdicts_and_the_length_of_vectors_come_back(store, load):
    ratings = "user,item,rating\nann,a,3\nann,b,5\n"
    load(ratings, min_value=4)
    upsert_items(store.records, [Item(item_id=item, vector=[1, 2]) for item in "ab"])
    before, wrong = (
        contents(store),
        [load(ratings, min_value=2), load("id,vector\na,1 2 3\nb,1 2 4\nc,1 2 5\n", "items")],
    )
    for stored in wrong:
        undo(store, stored)
    assert contents(store) == before


def test_an_item_that_the_import_brought_back_is_deleted_again_and_one_deleted_since_stays_so(store, load):
    upsert_items(store.records, [Item(item_id=item, title="Old", groups={"brand": "Fox"}) for item in "ab"])
    delete_item(store.records, "a")
    before, stored = (
        contents(store)["items"],
        load("id,title,brand\na,New,Elk\nb,New,Elk\n", "items", item_groups=["brand"]),
    )
    delete_item(store.records, "b")
    undo(store, stored)
    a, b = map(contents(store)["items"].get, "ab")
    assert (a, b["deleted"], b["title"], b["groups"]) == (before["a"], True, None, {})


def test_erasure_reaches_what_is_kept_and_no_undo_brings_the_user_back(store, load, saved):
    upsert_users(store.records, [User(user_id="ann@example.com", groups={"town": "Aberdeen"})])
    send(store, session_id="her-visit", item_id="a", timestamp="2024-01-01", order_id="her-order")
    rows = "user,session_id,item,timestamp,order_id,revenue,town\n"
    rows += "ann@example.com,her-visit,a,2024-01-01,her-order,5,Bath\n"
    stored = load(rows, user_groups=["town"], report={"file": "orders-ann@example.com.csv"})
    secrets = ("ann@", "her-visit", "her-order", "Aberdeen", "Bath")
    assert all(secret in everything(store) for secret in secrets)
    erase_user(store.records, "ann@example.com")
    assert not any(secret in everything(store) for secret in secrets)
    undo(store, stored)
    assert (contents(store)["users"], revenue(store)) == ({}, [])


def test_erasing_an_id_reaches_the_key_that_an_undo_took_from_it(store, load):
    undo(store, load("user,item\nann,a\nbo,a\n"))
    assert not len(store.records.fetch(erased_keys))
    with pytest.raises(NotFound):
        erase_user(store.records, "ann")
    assert store.records.fetch(erased_keys).tolist() == [1]


def test_an_expired_guests_views_go_from_what_is_kept_and_their_purchase_outlasts_the_undo(store, load):
    stored = load("session_id,item,timestamp,event_type\ns,a,2024-01-01,view\ns,b,2024-01-01,purchase\n")
    for item, event_type in (("a", "view"), ("b", "purchase")):
        send(store, session_id="s", item_id=item, timestamp="2024-01-01", event_type=event_type)
    expire_guests(store.records, -1)
    assert "view" not in everything(store)
    undo(store, stored)
    with store.records.read() as connection:
        assert connection.scalars(select(schema.interactions.c.event_type)).all() == ["purchase"]


def test_a_shared_session_goes_back_to_its_earlier_user(store, load):
    send(store, user_id="ann", session_id="s", item_id="a", timestamp="2024-01-01")
    send(store, session_id="s", item_id="b", timestamp="2024-01-03")
    before, stored = contents(store), load("user,session_id,item,timestamp\nbo,s,c,2024-01-02\n")
    assert [user for user, _ in revenue(store)] == ["ann", "bo", "bo"]
    undo(store, stored)
    assert contents(store) == before


@pytest.mark.parametrize("next_comes", ["the service", "an import"])
@pytest.mark.every_case_on_postgresql
def test_a_killed_undo_is_finished_by_whoever_comes_next(store, load, monkeypatch, next_comes):
    monkeypatch.setattr(events, "_REMOVED_PER_TURN", 1)
    stored, turns = load(ORDERS.format(10)), iter([False, True])

    def kill(*_progress):
        if next(turns):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        undo_import(store.records, stored.import_id, kill)
    assert (store.records.fetch(get_import, stored.import_id).status, len(revenue(store))) == ("undoing", 1)
    if next_comes == "an import":
        assert load(ORDERS.format(10)).new_interactions == 2
    else:
        resume_undo(store.records, lambda: False)
    assert store.records.fetch(get_import, stored.import_id).undone["removed_users"] == 2


def test_what_is_kept_goes_in_time_and_a_younger_import_can_still_be_undone(store, load):
    def kept():
        with store.records.read() as connection:
            return [connection.scalar(select(func.count()).select_from(table)) for table in KEPT]

    first = load("user,item,timestamp\nann,a,2024-01-01\n")
    send(store, user_id="ann", item_id="a", timestamp="2024-01-01", value=3)
    upsert_items(store.records, [Item(item_id="a", title="Hat")])
    before, second, third = contents(store), load(ORDERS.format(10)), load("id,title\na,Cap\n", "items")
    assert all(kept())
    grow_old(store, first)
    with pytest.raises(Conflict, match="more than 7 days old"):
        undo(store, first)
    undo(store, second)
    assert contents(store)["events"] == before["events"]
    with store.records.write() as connection:
        connection.execute(
            undo_tables.import_history.update().where(undo_tables.import_history.c.undone_at > 0).values(undone_at=1)
        )
    grow_old(store, third)
    assert not any(kept())
    grow_old(store, first, days=91)
    assert [past.import_id for past in store.records.fetch(list_imports, 9)] == [third.import_id, second.import_id]


def test_the_snapshot_follows(store, load):
    send(store, user_id="ann", item_id="c")
    stored, rows = load(ORDERS.format(10)), []
    for _ in range(2):
        rows.append(sum(file.rows for file in update_snapshot(store).manifest.files))
        undo(store, stored)
    assert rows == [3, 1]
