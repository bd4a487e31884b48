"""On both databases. An import's progress callback runs between its transactions, where other writers come in."""

import threading
import time

import pytest
from sqlalchemy import event, func, select, update

from multifr.errors import Conflict, InvalidInput, NotFound, Unavailable
from multifr.store import schema
from multifr.store.changelog import head, numbers_taken
from multifr.store.entities import members
from multifr.store.entities.profiles import delete_item, get_item, get_user, upsert_items, upsert_users
from multifr.store.events.interactions import add_interactions
from multifr.store.imports import batch, events, profiles
from multifr.store.imports.import_tables import STAGING_TABLES
from multifr.store.rows import Interaction, Item, User
from multifr.store.training.snapshot import take_snapshot
from multifr.store.users.erasure import erase_user

ORDERS = "user,item,date,gender\nann,a,2024-01-01,F\nann,b,2024-01-02,F\nbo,a,2024-01-03,M\n"


@pytest.fixture(autouse=True)
def _several_turns(monkeypatch):
    monkeypatch.setattr(batch, "ROWS_PER_TURN", 2)
    monkeypatch.setattr(events, "_ROWS_AT_ONCE", 2)
    for module in (batch, profiles):
        monkeypatch.setattr(module, "MEMBERS_PER_TURN", 2)


def rows(store, table):
    with store.records.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def user(store, user_id):
    with store.records.read() as connection:
        return get_user(connection, user_id)


def item(store, item_id):
    with store.records.read() as connection:
        return get_item(connection, item_id)


def liked(store):
    with store.records.read() as connection:
        users, items = (dict(connection.execute(select(t.c.key, t.c.id)).all()) for t in (schema.users, schema.items))
    return {(users[u], items[i]) for u, i in zip(*take_snapshot(store.records).data.liked.nonzero(), strict=True)}


def once(stage, action, after=0):
    pending = [action]
    return lambda now, done, _total: now == stage and done >= after and pending and pending.pop()()


def fail():
    raise KeyboardInterrupt


def test_importing_twice_adds_nothing(store, load):
    first, second = (load(ORDERS + "bo,a,2024-01-03,M\n", user_groups=["gender"]) for _ in range(2))
    assert (first.new_interactions, first.new_users, first.new_items) == (4, 2, 2)
    assert (second.new_interactions, second.new_users, second.changed_users) == (0, 0, 0)
    assert liked(store) == {("ann", "a"), ("ann", "b"), ("bo", "a")}


def test_a_row_is_the_same_event_as_over_http(store, load):
    sent = [
        {"timestamp": "2024-01-31T17:04:05.123+02:00", "value": 5},
        {"value": 2, "positive": False},
        {"value": 5, "request_id": "r1"},
        {"event_id": "e1", "value": 4},
    ]
    add_interactions(store.records, [Interaction(user_id=7, item_id="a", **fields) for fields in sent])
    content = "user,item,ts,rating,request_id,event_id\n7,a,1706713445123,5,,\n7,a,,2,,\n7,a,,5,r1,\n7,a,,4,,e1\n"
    assert load(content, min_value=4).new_interactions == 0
    assert rows(store, schema.interactions) == 4


def test_undated_rows_have_no_time(store, load):
    load("user,item\nann,a\n")
    with store.records.read() as connection:
        assert connection.scalars(select(schema.interactions.c.occurred_at)).all() == [None]


def test_returns_cancel_purchases_also_of_an_earlier_file(store, load):
    load("user,item,quantity\nann,a,1\nann,b,3\nann,c,1\nann,a,-1\n")
    load("user,item,quantity\nann,b,-1\nann,c,-1\n")
    assert liked(store) == {("ann", "b")}
    assert take_snapshot(store.records).data.seen.nnz == 3


@pytest.mark.slow
@pytest.mark.parametrize("event_ids", [False, True])
def test_a_corrected_threshold_corrects_what_is_stored(store, load, event_ids):
    ratings = "user,item,rating,event_id\n" + "".join(f"ann,i{n},{n},{n if event_ids else ''}\n" for n in range(1, 6))
    load("user,item,rating\nann,other,2\n", min_value=1)
    load(ratings, min_value=2)
    stored = load(ratings, min_value=4)
    assert (stored.new_interactions, stored.corrected_interactions) == (0, 2)
    assert liked(store) == {("ann", "i4"), ("ann", "i5"), ("ann", "other")}
    assert load(ratings, min_value=3).corrected_interactions == 1
    assert (len(liked(store)), rows(store, schema.interactions)) == (4, 6)


def test_the_commonest_value_wins_and_a_blank_order_line_says_nothing(store, load):
    upsert_users(store.records, [User(user_id="bo", groups={"Country": "FR"})])
    load("user,item,country\nann,a,AT\nann,b,DE\nann,c,de\nann,d,\nann,e,\nann,f,\nbo,a,\n", user_groups=["country"])
    assert [user(store, name)["groups"] for name in ("ann", "bo")] == [{"Country": "DE"}, {"Country": "FR"}]


def test_a_catalogue_replaces_the_named_attributes_and_keeps_the_rest(store, load):
    old = {"title": "Old", "groups": {"genre": "Gone", "brand": "Fox"}}
    upsert_items(store.records, [Item(item_id=item, **old) for item in "ab"])
    catalogue = "id,title,stock,genre\na,New,0,War|Drama\na,,4,war|Noir\nb,,0,\nc,Third,1,War\n"
    stored = load(catalogue, "items", item_groups=["genre"])
    assert (stored.new_items, stored.changed_items, stored.unchosen_items, stored.available_items) == (1, 2, 2, 2)
    a, b = (item(store, name) for name in "ab")
    assert (a["title"], a["available"], a["groups"]) == (
        "New",
        True,
        {"brand": "Fox", "genre": ["Drama", "Noir", "War"]},
    )
    assert (b["title"], b["available"], b["groups"]) == ("Old", False, {"brand": "Fox"})
    assert rows(store, schema.labels) == 4
    assert load(catalogue, "items", item_groups=["genre"]).changed_items == 0


def test_only_known_adds_no_item(store, load):
    load(ORDERS)
    stored = load("id,title\na,Hat\nz,Dead stock\n", "items", only_known=True)
    assert (stored.new_items, stored.changed_items, stored.available_items, stored.left_out_items) == (0, 1, 1, 1)


def test_only_a_file_of_items_brings_a_deleted_item_back(store, load):
    load(ORDERS)
    delete_item(store.records, "a")
    load("user,item,name,brand\ncy,a,Hat,Fox\n", title_col="name", item_groups=["brand"])
    with pytest.raises(NotFound):
        item(store, "a")
    load("id\na\n", "items")
    assert item(store, "a").items() >= {"title": None, "available": True}.items()
    assert item(store, "a")["groups"] == {}


def test_nothing_shows_until_the_end(store, load):
    upsert_users(store.records, [User(user_id="ann", groups={"gender": "X"})])

    def look(*_progress):
        data = take_snapshot(store.records).data
        assert (data.seen.nnz, data.available.sum(), data.user_groups["gender"].labels) == (0, 0, ("X",))

    load(ORDERS, user_groups=["gender"], progress=look)
    assert user(store, "ann") == {"user_id": "ann", "groups": {"gender": "F"}, "personalise": True, "interactions": 2}


def test_an_interrupted_import_leaves_only_what_was_sent_meanwhile(store, load):
    def send_then_fail():
        add_interactions(store.records, [Interaction(user_id="bo", item_id="a", timestamp="2024-01-03T00:00:00Z")])
        fail()

    with pytest.raises(KeyboardInterrupt):
        load(ORDERS, user_groups=["gender"], progress=once("Finishing", send_then_fail))
    assert liked(store) == {("bo", "a")}
    assert [rows(store, table) for table in (schema.users, schema.items, schema.interactions)] == [1, 1, 1]
    assert not any(rows(store, table) for table in (schema.imports, schema.labels, *STAGING_TABLES))


@pytest.mark.parametrize("stage", ["Storing users", "Storing interactions", "Finishing"])
@pytest.mark.parametrize("event_id", ["", "e"])
def test_an_event_that_is_sent_in_mid_import_counts_once(store, load, stage, event_id):
    sent = Interaction(user_id="ann", item_id="a", timestamp="2024-01-01", event_id=event_id or None)
    content = f"user,item,date,event_id\nann,a,2024-01-01,{event_id}\nann,a,2024-01-02,\nbo,a,2024-01-01,\n"
    load(content, progress=once(stage, lambda: add_interactions(store.records, [sent])))
    assert [user(store, name)["interactions"] for name in ("ann", "bo")] == [2, 1]


def test_a_user_who_shows_in_mid_import_gets_its_labels_only_at_its_end(store, load):
    def send():
        add_interactions(store.records, [Interaction(user_id="bo", item_id="a")])
        assert user(store, "bo")["groups"] == {}

    load(ORDERS, user_groups=["gender"], progress=once("Finishing", send))
    assert [user(store, name)["groups"] for name in ("ann", "bo")] == [{"gender": "F"}, {"gender": "M"}]


def test_a_limit_that_only_the_store_shows_undoes_the_import(store, load, monkeypatch):
    monkeypatch.setattr(members, "MAX_GROUPS_PER_ATTRIBUTE", 2)
    upsert_users(store.records, [User(user_id="cy", groups={"gender": "X"})])
    with pytest.raises(InvalidInput, match="more than 2 groups"):
        load(ORDERS, user_groups=["gender"])
    with store.records.read() as connection:
        assert head(connection) == 1
    assert (rows(store, schema.users), rows(store, schema.interactions)) == (1, 0)


def test_a_stalled_import_is_discarded_by_the_next_and_cannot_go_on(store, load, monkeypatch):
    monkeypatch.setattr(batch, "LEASE_SECONDS", 3600)

    def overtake():
        with store.records.write() as connection:
            connection.execute(update(schema.imports).values(lease_until=1))
        load("user,item\nann,z\n")

    with pytest.raises(Conflict, match="another took its place"):
        load(ORDERS, user_groups=["gender"], progress=once("Finishing", overtake))
    assert liked(store) == {("ann", "z")}
    assert (rows(store, schema.interactions), rows(store, schema.users), rows(store, schema.labels)) == (1, 1, 0)


def test_a_second_import_waits_for_the_first(store, load):
    waiting = threading.Event()
    second = threading.Thread(
        target=load, args=["user,item\ncy,a\n"], kwargs={"progress": once("Waiting for another import", waiting.set)}
    )

    def start_second():
        second.start()
        assert waiting.wait(60)

    load(ORDERS, progress=once("Finishing", start_second))
    second.join()
    assert len(liked(store)) == 4


def test_old_exports_do_not_bring_an_erased_user_back(store, load):
    load(ORDERS, user_groups=["gender"])
    erase_user(store.records, "ann")
    assert load(ORDERS + "ann,c,,F\n", user_groups=["gender"]).rows_of_erased_users == 3
    assert load("id,gender\nann,F\n", "users", user_groups=["gender"]).rows_of_erased_users == 1
    with pytest.raises(NotFound):
        user(store, "ann")
    load(ORDERS + f"ann,new,{time.time() + 5:.0f},X\n", user_groups=["gender"])
    assert user(store, "ann") == {"user_id": "ann", "groups": {"gender": "X"}, "personalise": True, "interactions": 1}


def test_a_file_of_users_that_was_dated_ahead_does_not_bring_one_back(store, load):
    def load_ann(ahead):
        content = f"id,gender,updated\nann,F,{now + ahead:.0f}\n"
        return load(content, "users", user_groups=["gender"], time_col="updated")

    now = time.time()
    load_ann(7200)
    erase_user(store.records, "ann")
    assert (load_ann(7200).rows_of_erased_users, rows(store, schema.dates_ahead)) == (1, 0)
    assert load_ann(3600).new_users == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "after"),
    [("Storing users", 0), ("Storing interactions", 0), ("Storing interactions", 2), ("Finishing", 0)],
)
def test_a_user_who_is_erased_in_mid_import_stays_erased(store, load, stage, after):
    upsert_users(store.records, [User(user_id="ann")])
    erase = once(stage, lambda: erase_user(store.records, "ann"), after)
    load(ORDERS + "ann,c,2024-01-04,F\n", user_groups=["gender"], progress=erase)
    assert liked(store) == {("bo", "a")}
    assert [rows(store, table) for table in (schema.users, schema.interactions, schema.user_groups, schema.labels)] == [
        1
    ] * 4


def test_a_writer_who_waits_goes_before_the_imports_next_turn(embedded_store, monkeypatch):
    monkeypatch.setattr("multifr.store.database._GIVING_WAY_SECONDS", 60)
    records, begun = embedded_store.records, threading.Event()
    writer = threading.Thread(target=upsert_users, args=(records, [User(user_id="ann")]))
    with batch.open_batch(records, fail) as staged:
        with staged.turn():
            event.listen(records.engine, "before_cursor_execute", lambda *_: begun.set())
            writer.start()
            assert begun.wait(60)
        with staged.turn() as connection:
            assert connection.scalars(select(schema.users.c.id)).all() == ["ann"]
    writer.join()


def test_a_turn_ends_when_its_time_is_up(store, monkeypatch):
    monkeypatch.setattr(batch, "_ROWS_PER_STEP", 2)

    def write(connection, part):
        turns.setdefault(numbers_taken(connection, "position"), []).extend(range(5)[part])
        return len(range(5)[part])

    with batch.open_batch(store.records, fail) as staged:
        for seconds, expected in ((0, [[0, 1], [2, 3], [4]]), (60, [[0, 1, 2, 3, 4]])):
            monkeypatch.setattr(batch, "TURN_SECONDS", seconds)
            turns = {}
            assert (staged.in_turns(5, write), list(turns.values())) == (5, expected)


def test_a_writer_who_waits_too_long_is_refused_and_holds_nothing(embedded_store, monkeypatch):
    monkeypatch.setattr("multifr.store.database._WRITER_WAIT_SECONDS", 0.05)
    with embedded_store.records.write(), pytest.raises(Unavailable, match="locked"):
        upsert_users(embedded_store.records, [User(user_id="ann")])
    monkeypatch.setattr("multifr.store.database._GIVING_WAY_SECONDS", 3600)
    embedded_store.records.give_way()
    upsert_users(embedded_store.records, [User(user_id="bo")])
    assert rows(embedded_store, schema.users) == 1
