"""Importing an export into an empty home gives the same data."""

import csv
import random
from collections import Counter

import duckdb
import pytest

from multifr.errors import Conflict, InvalidInput
from multifr.importing.exported import read_export
from multifr.store.entities.profiles import delete_item, upsert_items, upsert_users
from multifr.store.events.interactions import add_interactions
from multifr.store.exporting import export
from multifr.store.imports.storing import store_workspace
from multifr.store.imports.workspace import open_workspace
from multifr.store.rows import Interaction, Item, User
from multifr.store.users.guests import expire_guests
from tests.importing.stored import contents, empty

KINDS = ("interactions", "items", "users")
TEXTS = ["=1+1", " @x ", "'quoted", "-1", "007", "7.0", "1E+05", "NULL", "NA", "guest", 'a,"b"\r\nc', "a|b", '["x"]']
TEXTS += ["<p>Zoë</p>", "e\u0301\xa0é", "\\N", "true", "2024-01-01", "茶"]


def fill(store, load, chance):
    def maybe(**choices):
        return {name: chance.choice(each) for name, each in choices.items() if chance.random() < 0.5}

    load("user,item,order_id,country\nann,hat,,FR\nann,hat,,FR\n,hat,9,DE\n", user_groups=["country"])
    users, items = chance.sample(TEXTS, 8), chance.sample(TEXTS, 12)
    labels = {"age": ["34"], 'say "a".b': TEXTS}
    upsert_users(store.records, [User(user_id=each, groups=maybe(**labels)) for each in users[2:]])
    for item in items[3:]:
        fields = maybe(title=TEXTS, description=TEXTS, available=[False], created_at=[1e9 + 0.123456])
        fields |= maybe(
            vector=[[0.1, -1e-7], [1 / 3, 1e15]], numbers=[{"price": 0.1 + 0.2}, {"Kg": -0.0, "price": 1e15}]
        )
        fields |= maybe(metadata=[{"url": chance.choice(TEXTS)}, {"": "", "a": [None, {"b": None}, 10**30, 0.1]}])
        groups = maybe(genre=[chance.sample(TEXTS, 3)], brand=TEXTS)
        upsert_items(store.records, [Item(item_id=item, groups=groups, **fields)])
    for number in range(40):
        user, session = chance.choice(users), chance.choice(TEXTS)
        who = chance.choice([{"user_id": user}, {"session_id": session}, {"user_id": user, "session_id": session}])
        fields = maybe(event_type=["view", "purchase", "return", "dislike", "=odd"], value=[2, 0.1], revenue=[0, 19.99])
        fields |= maybe(order_id=TEXTS, request_id=TEXTS, event_id=[f"+{number}"], positive=[False])
        fields |= maybe(timestamp=[1.7e9 + number * 1000.000001])
        add_interactions(store.records, [Interaction(item_id=chance.choice(items), **who, **fields)])
    add_interactions(store.records, [Interaction(user_id="ann", item_id="gone")])
    delete_item(store.records, "gone")


def export_all(store, folder, suffix):
    folder.mkdir()
    for kind in KINDS:
        export(store.records, kind, folder / f"{kind}{suffix}")
    return [folder / f"{kind}{suffix}" for kind in KINDS]


def import_export(store, path):
    with open_workspace() as workspace:
        assert read_export(path, path.name.partition(".")[0], workspace)
        return store_workspace(store.records, workspace)


def as_shown(store):
    """An export has no way to say that a time was not sent, or which session led to an event."""
    held = contents(store)
    del held["logins"]
    return held | {"events": Counter((*event[:9], event[10]) for event in held["events"].elements())}


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "suffix"), [(0, ".csv"), (1, ".parquet")])
def test_an_export_makes_the_same_data_in_an_empty_home(store, load, tmp_path, seed, suffix):
    chance = random.Random(seed + 2 * store.records.is_sqlite)
    fill(store, load, chance)
    before, files = as_shown(store), export_all(store, tmp_path / "[a]*", suffix)
    empty(store)
    for path in chance.sample(files, 3):
        import_export(store, path)
    assert as_shown(store) == before
    for first, second in zip(files, export_all(store, tmp_path / "again", suffix), strict=True):
        assert first.read_bytes() == second.read_bytes()


def test_an_event_that_was_sent_without_a_time_is_known_in_its_export(embedded_store, tmp_path):
    add_interactions(embedded_store.records, [Interaction(user_id="ann", item_id="hat")])
    export(embedded_store.records, "interactions", path := tmp_path / "interactions.csv.gz")
    assert import_export(embedded_store, path).repeated_interactions == 1


def test_csv_has_the_apis_names_and_no_formula_and_an_expired_guest_has_no_session(embedded_store, tmp_path):
    bought = {"item_id": "=1+1", "event_type": "purchase", "timestamp": "2024-01-01T12:00:00+02:00", "revenue": 5}
    rows = [Interaction(session_id="secret", **bought), Interaction(user_id="007", **bought | {"returned": True})]
    add_interactions(embedded_store.records, rows)
    expire_guests(embedded_store.records, -1)
    path = tmp_path / "out.csv"
    assert export(embedded_store.records, "interactions", path) == 2
    refund, purchase = csv.DictReader(path.read_text().splitlines())
    assert refund.keys() == Interaction.model_fields.keys()
    assert [refund[name] for name in ("user_id", "item_id", "revenue")] == ["007", "'=1+1", "-5.0"]
    assert (purchase["timestamp"], purchase["session_id"]) == ("2024-01-01T10:00:00.000000Z", "expired 1")
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(Conflict, match="exists already"):
        export(embedded_store.records, "items", path)
    with pytest.raises(InvalidInput, match="end the name with"):
        export(embedded_store.records, "items", tmp_path / "out.xlsx")


def test_parquet_has_lists_and_times_of_its_own(embedded_store, tmp_path):
    upsert_items(embedded_store.records, [Item(item_id="-1", vector=[0.5], groups={"genre": "War"}, created_at=1e9)])
    export(embedded_store.records, "items", path := tmp_path / "out.parquet")
    found = duckdb.execute(
        'SELECT item_id, vector, "groups.genre", epoch(created_at) FROM read_parquet(?)', [str(path)]
    )
    assert found.fetchall() == [("-1", [0.5], ["War"], 1e9)]


@pytest.mark.parametrize(
    "row",
    [
        "ann,,hat,,Add to Cart,,true,false,,,,",
        "ann,,hat,,,,,,,,,",
        "ann,,hat,1/2/2024,,,true,false,,,,",
        ",,hat,,,,true,false,,,,",
    ],
)
def test_a_file_that_no_export_could_be_is_left_to_the_other_reader(saved, row):
    with open_workspace() as workspace:
        path = saved(f"{','.join(Interaction.model_fields)}\n{row}\n")
        assert (read_export(path, "interactions", workspace), workspace.run("FROM events")) == (None, [])
