"""Guests whom a file identifies, and what erasure then reaches."""

import csv
import time
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from multifr.errors import NotFound
from multifr.store import schema
from multifr.store.events.interactions import add_interactions
from multifr.store.imports import storing
from multifr.store.rows import GUEST_PREFIX, Interaction
from multifr.store.users.erasure import erase_guest, erase_user
from multifr.store.users.guests import guest_id


def visits(*rows):
    """Each row is `user,session,item`, and its item's number is the day."""
    return "user_id,session_id,item_id,timestamp\n" + "".join(f"{row},2024-05-0{row[-1]}T10:00:00Z\n" for row in rows)


def send(store, **fields):
    add_interactions(store.records, [Interaction(**fields)])


def pasts(store):
    """Each owner's items. A guest's id begins with ~, and events without an owner are None's."""
    users, items, events = schema.users, schema.items, schema.interactions
    rows = select(users.c.id, items.c.id).join_from(events, items, items.c.key == events.c.item_key)
    found = {}
    with store.records.read() as connection:
        for user, item in connection.execute(rows.outerjoin(users, users.c.key == events.c.user_key)):
            found.setdefault(user and user.replace(GUEST_PREFIX, "~"), []).append(item)
    return {user: " ".join(sorted(theirs)) for user, theirs in found.items()}


@pytest.mark.slow
def test_a_file_joins_guests_from_anywhere_and_they_are_erased_with_their_users_for_good(store, load):
    files = visits(",V5,i1", ",V5,i2", ",V6,i2", ",V1,i1"), visits("dora,V5,i3", "emil,V7,i3", ",V1,i1", "ann,V1,i2")
    send(store, session_id="V7", item_id="i9")
    for _ in range(2):
        for file in files:
            load(file)
        assert pasts(store) == {"dora": "i1 i2 i3", "emil": "i3 i9", "ann": "i1 i2", "~V6": "i2"}
    send(store, session_id="V5", item_id="i4")
    assert pasts(store)["dora"] == "i1 i2 i3 i4"
    for user in ("dora", "emil", "ann"):
        erase_user(store.records, user)
    assert pasts(store) == {"~V6": "i2"}
    assert [load(file).rows_of_erased_users for file in files] == [3, 4]
    assert pasts(store) == {"~V6": "i2"}


def test_a_shared_sessions_past_is_the_first_users_and_an_old_file_does_not_take_it_back(store, load):
    send(store, session_id="s", item_id="i0")
    file = visits(",s,i5", "bo,s,i4", ",s,i3", "cy,s,i2", ",s,i1")
    load(file)
    send(store, session_id="s", item_id="i6")
    send(store, session_id="s", user_id="di", item_id="i7")
    assert load(file).new_interactions == 0
    send(store, session_id="s", item_id="i8")
    assert pasts(store) == {"cy": "i1 i2 i3", "bo": "i0 i4 i5 i6", "di": "i7 i8"}


@pytest.mark.slow
@pytest.mark.parametrize("ann_is_first", [False, True])
@pytest.mark.parametrize("file", [visits(",s,i1"), "session_id,item_id\ns,i1\n"], ids=["dated", "undated"])
def test_a_guests_file_that_comes_again_gives_nothing_to_the_sessions_next_user(store, load, file, ann_is_first):
    if not ann_is_first:
        load(file)
    send(store, session_id="s", user_id="ann", item_id="i2")
    load(file)
    send(store, session_id="s", user_id="bo", item_id="i3")
    assert load(file).new_interactions == 0
    assert pasts(store) == {"ann": "i1 i2", "bo": "i3"}


def test_a_guests_row_is_that_of_whoever_had_the_session_then(store, load):
    send(store, session_id="s", user_id="ann", item_id="i1")
    send(store, session_id="s", user_id="bo", item_id="i2")
    send(store, session_id="s", item_id="late", timestamp=1_700_000_000)
    between = time.time()
    send(store, session_id="s", user_id="cy", item_id="i3")
    times = {"old": 1_600_000_000, "late": 1_700_000_000, "between": between, "new": time.time()}
    file = "session_id,item_id,timestamp,country\n" + "".join(f"s,{item},{at},DE\n" for item, at in times.items())
    assert [load(file, user_groups=["country"]).new_interactions for _ in range(2)] == [3, 0]
    assert pasts(store) == {"ann": "i1 late old", "bo": "between i2", "cy": "i3 new"}
    with store.records.read() as connection:
        assert connection.scalars(select(schema.user_groups.c.member)).all() == []


def test_a_file_that_names_only_the_sessions_next_user_gives_them_nothing_of_the_firsts(store, load):
    load(visits(",s,i1"))
    send(store, session_id="s", user_id="ann", item_id="i2", timestamp="2024-05-02")
    for _ in range(2):
        load(visits(",s,i1", "bo,s,i3", ",s,i4"))
        assert pasts(store) == {"ann": "i1 i2", "bo": "i3 i4"}


def test_an_erased_guests_rows_come_back_neither_as_theirs_nor_as_a_customers(store, load):
    load(visits(",s,i1"))
    erase_guest(store.records, guest_id("s"))
    assert [load(file).rows_of_erased_users for file in (visits(",s,i1"), visits(",s,i1", "ann,s,i2"))] == [1, 1]
    assert pasts(store) == {"ann": "i2"}


def test_a_user_who_is_erased_before_the_join_gets_no_past(store, load, monkeypatch):
    load(visits(",s,i1"))
    monkeypatch.setattr(storing, "amend_events", lambda *_: (erase_user(store.records, "ann"), 0))
    load(visits("ann,s,i2"))
    assert pasts(store) == {"~s": "i1"}


@pytest.mark.parametrize("known_by", [{"timestamp": "2024-05-01T10:00:00Z"}, {"event_id": "e"}, {}])
@pytest.mark.parametrize("user", ["ann", None])
def test_a_retry_does_not_take_a_session_back_or_give_an_event_to_its_next_user(store, known_by, user):
    send(store, session_id="s", user_id="ann", item_id="i0", timestamp="2024-04-30T10:00:00Z")
    for _ in range(2):
        send(store, session_id="s", user_id=user, item_id="i1", **known_by)
        send(store, session_id="s", user_id="bo", item_id="i2", event_id="login")
    send(store, session_id="s", user_id=user, item_id="i1", **known_by)
    send(store, session_id="s", item_id="i3")
    assert pasts(store) == {"ann": "i0 i1", "bo": "i2 i3"}
    erase_user(store.records, "bo")
    assert pasts(store) == {"ann": "i0 i1"}


def test_yesterdays_file_does_not_take_a_session_and_a_late_login_gets_what_followed_it(store, load):
    send(store, session_id="s", user_id="bo", item_id="i8")
    send(store, session_id="s", item_id="i5", timestamp="2024-05-05T10:00:00Z")
    load(visits("ann,s,i4"))
    send(store, session_id="s", item_id="i9")
    assert pasts(store) == {"ann": "i4 i5", "bo": "i8 i9"}


def test_what_follows_an_erasure_in_the_same_session_is_a_guests(store, load):
    load(visits("ann,s,i1"))
    erase_user(store.records, "ann")
    load(visits("ann,s,i1") + f",s,i2,{datetime.fromtimestamp(time.time() + 5, UTC).isoformat()}\n")
    assert pasts(store) == {"~s": "i2"}


@pytest.mark.slow
@pytest.mark.parametrize("by_file", [True, False])
@pytest.mark.parametrize(
    ("known", "later", "expected"),
    [
        (["ann,s,i1"], ["ann,s,i1", ",s,i2", "bo,s,i3", ",s,i4"], "i3 i4"),
        (["ann,,i1"], ["ann,s,i1", ",s,i2", "bo,s,i3", ",s,i4"], "i3 i4"),
        (["ann,s,i1", "bo,s,i3"], [",s,i2", ",s,i4"], "i3 i4"),
        (["ann,s,i1", "ann,s,i4", ",s,i5"], ["bo,s,i3", ",s,i5"], "i3"),
        (["ann,s,i1"], ["bo,s,i3", "ann,s,i4", ",s,i5"], "i3"),
    ],
)
def test_what_follows_anothers_login_is_not_the_erased_users(store, load, by_file, known, later, expected):
    load(visits(*known))
    erase_user(store.records, "ann")
    if by_file:
        load(visits(*later))
    else:
        rows = csv.DictReader(visits(*later).splitlines())
        add_interactions(store.records, [Interaction(**{k: v for k, v in row.items() if v}) for row in rows])
    assert pasts(store) == {"bo": expected}


def test_an_id_that_is_erased_before_it_is_stored_stays_out_with_its_visits(store, load):
    for erase, name in ((erase_user, "ann"), (erase_guest, guest_id("t"))):
        with pytest.raises(NotFound):
            erase(store.records, name)
    assert load(visits(",s,i1", "ann,s,i2", ",t,i3", "bo,,i4")).rows_of_erased_users == 3
    send(store, user_id="ann", item_id="i5", timestamp="2024-05-05")
    assert pasts(store) == {"bo": "i4"}


@pytest.mark.parametrize("known_by", ["event_id", "order_id", "request_id"])
@pytest.mark.parametrize("sender", [{"user_id": "ann"}, {"session_id": "s"}])
def test_an_undated_event_that_is_sent_again_does_not_bring_an_erased_user_back(store, sender, known_by):
    send(store, user_id="ann", session_id="s", item_id="i0")
    send(store, item_id="i1", **sender, **{known_by: "old"})
    erase_user(store.records, "ann")
    send(store, item_id="i1", **sender, **{known_by: "old"})
    assert pasts(store) == {}
    send(store, item_id="i2", **sender, **{known_by: "new"})
    assert list(pasts(store).values()) == ["i2"]


def test_a_guest_who_logs_in_while_their_rows_are_imported_gets_them(store, load):
    def log_in(stage, *_):
        if stage == "Finishing":
            send(store, user_id="ann", session_id="s", item_id="i2")

    load(visits(",s,i1"), progress=log_in)
    assert pasts(store) == {"ann": "i1 i2"}
