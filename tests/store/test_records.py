from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, insert, select, text

from multifr.errors import Conflict, InvalidInput, NotFound
from multifr.store import schema
from multifr.store.changelog import exclusive, head
from multifr.store.entities import members, profiles
from multifr.store.events.interactions import add_interactions
from multifr.store.migrate import migrate
from multifr.store.rows import MAX_ATTRIBUTES, Interaction, Item, User
from multifr.store.training.snapshot import take_snapshot
from multifr.store.users.erasure import erase_user


def add(store, *rows):
    add_interactions(store.records, [Interaction(**({"user_id": "u", "item_id": "i"} | row)) for row in rows])


def count(store, table):
    with store.records.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def read(store, getter, member_id):
    with store.records.read() as connection:
        return getter(connection, member_id)


def test_the_migrations_build_the_schema_that_the_code_uses(store):
    for database, metadata in ((store.records, schema.RECORDS), (store.traffic, schema.TRAFFIC)):
        with database.read() as connection:
            ours = {"include_name": lambda name, kind, _, tables=metadata.tables: kind != "table" or name in tables}
            assert compare_metadata(MigrationContext.configure(connection, opts=ours), metadata) == []


def test_a_database_from_a_newer_release_is_refused(store):
    with store.records.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = 'future' WHERE version_num LIKE 'records%'"))
    with pytest.raises(Conflict, match="newer multifr"):
        migrate(store.records, "records")


@pytest.mark.parametrize(
    ("first", "second", "stored"),
    [
        ({}, {}, 1),
        ({}, {"positive": True}, 1),
        ({"value": 4}, {"value": 4.0}, 1),
        ({"timestamp": "2026-01-01T12:00:00Z"}, {"timestamp": "2026-01-01T13:00:00+01:00"}, 1),
        ({"timestamp": "2026-01-01T12:00:00"}, {"timestamp": 1767268800}, 1),
        ({"timestamp": 1767268800}, {"timestamp": 1767268800000}, 1),
        ({"event_id": "e"}, {"event_id": "e", "item_id": "other", "value": 2}, 1),
        ({"event_id": "e"}, {"event_id": "f"}, 2),
        ({"timestamp": 1767268800}, {"timestamp": 1767268801}, 2),
        ({"request_id": "r"}, {"request_id": "s"}, 2),
        ({}, {"positive": False}, 2),
    ],
)
def test_which_interactions_are_the_same_event(store, first, second, stored):
    add(store, first, first)
    add(store, second, first)
    assert count(store, schema.interactions) == stored


@pytest.mark.parametrize(
    ("rows", "liked"),
    [
        ([{"positive": False}], 0),
        ([{}, {"positive": False}], 0),
        ([{"positive": False}, {}], 1),
        ([{}, {"returned": True}], 0),
        ([{"value": 3}, {"returned": True, "value": -1}], 1),
        ([{"value": 3}, {"returned": True, "value": 3}], 0),
        ([{"event_id": "a"}, {"returned": True}, {"event_id": "b"}], 1),
    ],
)
def test_what_counts_as_liked(store, rows, liked):
    for row in rows:
        add(store, row)
    data = take_snapshot(store.records).data
    assert (data.liked.toarray().tolist(), data.seen.toarray().tolist()) == ([[liked]], [[1]])


def test_an_upsert_changes_only_what_it_names(store):
    def upsert(**fields):
        profiles.upsert_items(store.records, [Item(item_id="i", **fields)])
        return read(store, profiles.get_item, "i")

    upsert(title="Teapot", available=False, groups={"colour": ["Blue", "red"], "maker": "Fox"})
    item = upsert(groups={"Colour": " BLUE ", "size": 3})
    assert (item["title"], item["available"]) == ("Teapot", False)
    assert item["groups"] == {"colour": "Blue", "maker": "Fox", "size": "3"}
    assert upsert(title=None, groups={"maker": None}).items() >= {"title": None, "available": False}.items()
    assert upsert()["groups"] == {"colour": "Blue", "size": "3"}
    assert upsert(groups=None)["groups"] == {}


def test_labels_ignore_case_and_outer_spaces(store):
    rows = [User(user_id=n, groups={"tier": label}) for n, label in enumerate(["Gold", " gold ", "GOLD", "", "tin"])]
    profiles.upsert_users(store.records, rows)
    tiers = take_snapshot(store.records).data.user_groups["tier"]
    assert (tiers.labels, tiers.codes.tolist()) == (("Gold", "tin"), [0, 0, 0, -1, 1])


def test_a_batch_that_passes_a_limit_changes_nothing(store):
    rows = [User(user_id=n, groups={f"attribute {n}": "x"}) for n in range(MAX_ATTRIBUTES + 1)]
    with pytest.raises(InvalidInput, match=f"more than {MAX_ATTRIBUTES} attributes"):
        profiles.upsert_users(store.records, rows)
    assert count(store, schema.users) == count(store, schema.labels) == count(store, schema.changes) == 0


def test_an_erased_user_leaves_no_row_and_old_events_do_not_bring_them_back(store):
    old = {"timestamp": "2020-01-01T00:00:00Z"}
    add(store, old)
    profiles.upsert_users(store.records, [User(user_id="u", groups={"town": "Tiny"})])
    old_key = erase_user(store.records, "u")
    add(store, old)
    assert [count(store, t) for t in (schema.users, schema.interactions, schema.user_groups, schema.labels)] == [0] * 4

    add(store, {"item_id": "new"})
    assert take_snapshot(store.records).data.liked.nonzero()[0].tolist() == [old_key + 1]


def test_a_user_whom_an_import_has_only_staged_can_be_erased(store):
    with exclusive(store.records) as change:
        change.connection.execute(insert(schema.imports).values(batch=change.position, lease_until=0))
        members.ensure_keys(change.connection, members.USERS, ["u"], change.position)
    erase_user(store.records, "u")
    assert (count(store, schema.users), count(store, schema.erasures)) == (0, 1)


def test_only_an_upsert_brings_a_deleted_item_back(store):
    add(store, {})
    profiles.delete_item(store.records, "i")
    add(store, {"user_id": "late"})
    assert take_snapshot(store.records).data.available.tolist() == [False]
    with pytest.raises(NotFound):
        read(store, profiles.get_item, "i")
    profiles.upsert_items(store.records, [Item(item_id="i")])
    assert take_snapshot(store.records).data.available.tolist() == [True]


def test_members_that_an_import_has_only_staged_are_hidden_until_a_write_needs_them(store):
    with exclusive(store.records) as change:
        change.connection.execute(insert(schema.imports).values(batch=change.position, lease_until=0))
        members.ensure_keys(change.connection, members.ITEMS, ["i", "other"], change.position)
    assert take_snapshot(store.records).data.available.tolist() == [False, False]
    add(store, {})
    assert take_snapshot(store.records).data.available.tolist() == [True, False]


def test_concurrent_writers_get_dense_keys_and_positions(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: add(store, {"user_id": n % 10, "item_id": n}), range(40)))
    data = take_snapshot(store.records).data
    with store.records.read() as connection:
        assert (data.liked.shape, data.liked.nnz, head(connection)) == ((10, 40), 40, 40)
