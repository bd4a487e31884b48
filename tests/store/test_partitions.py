"""The Parquet snapshot must hold what SQL holds, however it came about."""

import random
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import duckdb
import obstore
import pytest
from sqlalchemy import update

from multifr.data.ranks import ALONE
from multifr.errors import NotFound, Unavailable
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.artifacts import SNAPSHOT, Artifacts
from multifr.store.changelog import visible
from multifr.store.events import reading as stored_events
from multifr.store.events.interactions import add_interactions
from multifr.store.rows import Interaction
from multifr.store.schema import interactions
from multifr.store.store import Store
from multifr.store.training import jobs, partitioning
from multifr.store.training.partitioning import tidy_snapshot, update_snapshot
from multifr.store.training.partitions import read_users
from multifr.store.users.erasure import erase_user
from multifr.store.users.guests import expire_guests
from multifr.trainer.reading import read_share
from tests.importing.conftest import load, saved  # noqa: F401

NOON = 1767268800


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(partitioning, "USERS_PER_PARTITION", 4)
    monkeypatch.setattr(partitioning, "_MOST_FILES", 3)
    monkeypatch.setattr(stored_events, "_ROWS_AT_ONCE", 7)


def add(store, *rows):
    add_interactions(store.records, [Interaction(**row) for row in rows])


def shop(store, users=10, items="abc"):
    add(
        store, *({"user_id": f"u{user}", "item_id": item, "timestamp": NOON} for user in range(users) for item in items)
    )


def as_tuples(events, first=0):
    names = [events.type_names[code] for code in events.types]
    columns = events.users + first, events.items, events.times, events.dated, events.effects, events.positions
    return list(zip(*(column.tolist() for column in columns), names, map(str, events.values), strict=True))


def in_sql(store):
    with store.records.read() as connection:
        return sorted(as_tuples(stored_events.read_events(connection, visible(interactions))))


def in_files(store, snapshot, size=1):
    shares = [snapshot.manifest.share(snapshot.n_users, rank, size) for rank in range(size)]
    assert [key for share in shares for key in share] == list(range(snapshot.n_users))
    parts = (as_tuples(read_users(store.artifacts, snapshot.manifest, share), share.start) for share in shares)
    return sorted(row for part in parts for row in part)


def users_on_disk(store):
    pattern = str(store.artifacts.folder / SNAPSHOT / "*")
    return {key for (key,) in duckdb.execute("SELECT user_key FROM read_parquet(?)", [pattern]).fetchall()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_writes_it_holds_what_sql_holds(store, load, seed):  # noqa: F811
    rng = random.Random(seed)

    def event():
        who = rng.choice([{"user_id"}] * 4 + [{"session_id"}, {"user_id", "session_id"}])
        typed = {"event_type": rng.choice(["view", "purchase", "like", "dislike", "impression"])}
        kind = rng.choice([{}, typed, {"event_type": "rating", "value": 3, "positive": rng.random() < 0.5}])
        when = rng.choice([{}, {"timestamp": NOON}])
        return {field: f"x{rng.randrange(8)}" for field in who} | {"item_id": rng.choice("ab")} | kind | when

    def ratings():
        rows = "".join(f"x{user},a,2024-01-02,{user % 5 + 1}\n" for user in range(10))
        load(f"user,item,date,rating\n{rows}", min_value=rng.choice([2, 4]))

    def erase():
        with suppress(NotFound):
            erase_user(store.records, f"x{rng.randrange(8)}")

    steps = [lambda: add(store, *(event() for _ in range(rng.choice([1, 9]))))] * 8
    steps += [ratings, erase, lambda: expire_guests(store.records, 0), lambda: tidy_snapshot(store)]
    for _ in range(10):
        for step in rng.choices(steps, k=4):
            step()
        assert in_files(store, update_snapshot(store), rng.choice([1, 3])) == in_sql(store)


def test_a_later_job_reads_only_what_is_new_or_changed(store):
    shop(store)
    first = update_snapshot(store)
    assert (first.rows_read, update_snapshot(store).rows_read) == (30, 0)
    add(store, {"user_id": "u0", "item_id": "d"}, {"user_id": "new", "item_id": "a"})
    second = update_snapshot(store)
    assert second.rows_read == 2 and all(file in second.manifest.files for file in first.manifest.files)
    add(store, {"user_id": "u5", "item_id": "a", "timestamp": NOON, "event_type": "view"})
    third = update_snapshot(store)
    assert third.rows_read == 3 and in_files(store, third) == in_sql(store)


def test_a_loaded_past_stays_undated_although_it_is_read_in_parts(store):
    add(store, *({"user_id": f"u{row % 10}", "item_id": f"i{row}"} for row in range(120)))
    add(store, {"user_id": "u0", "item_id": "live"})
    assert [row[3] for row in in_files(store, update_snapshot(store))].count(True) == 1


@pytest.mark.slow
def test_ranks_get_about_equal_work_although_early_users_are_busier(embedded_store):
    shop(embedded_store, 20, [f"i{item}" for item in range(200)])
    shop(embedded_store, 200)
    snapshot = update_snapshot(embedded_store)
    shares = [snapshot.manifest.share(200, rank, 4) for rank in range(4)]
    work = [len(read_users(embedded_store.artifacts, snapshot.manifest, share)) + 16 * len(share) for share in shares]
    assert max(work) < 1.3 * min(work) and all(ours.stop == next_.start for ours, next_ in pairwise(shares))


def test_an_erasure_reaches_the_files_without_a_job_but_waits_for_one_that_is_reading(store):
    shop(store)
    update_snapshot(store)
    jobs.enqueue(store.records, {})
    lease, key = jobs.claim(store.records, 60), erase_user(store.records, "u5")
    tidy_snapshot(store)
    assert key in users_on_disk(store)
    jobs.report_progress(store.records, lease, 0.1, "backbone")
    tidy_snapshot(store)
    assert users_on_disk(store) == set(range(10)) - {key}
    snapshot = update_snapshot(store)
    assert snapshot.rows_read == 0 and in_files(store, snapshot) == in_sql(store)


def test_an_erasure_that_cannot_reach_the_files_is_logged_and_tried_again_later(embedded_store, monkeypatch, caplog):
    def refused(*_):
        raise Unavailable("Access denied")

    shop(store := embedded_store)
    update_snapshot(store)
    key = erase_user(store.records, "u5")
    with monkeypatch.context() as patch:
        patch.setattr(Artifacts, "delete", refused)
        tidy_snapshot(store)
        tidy_snapshot(store)
    assert caplog.text.count("may still hold erased users") == 1 and "Access denied" in caplog.text
    with store.records.write() as connection:
        connection.execute(update(schema.snapshot).values(tidying_until=0))
    tidy_snapshot(store)
    assert key not in users_on_disk(store)


@pytest.mark.slow
@pytest.mark.parametrize("then", ["nothing", "erasure", "tidying"])
@pytest.mark.parametrize("fault", ["lost", "damaged"])
def test_a_lost_or_damaged_file_is_read_again(embedded_store, fault, then):
    store = embedded_store
    shop(store)
    path = store.artifacts.folder / SNAPSHOT / update_snapshot(store).manifest.files[0].name
    path.unlink() if fault == "lost" else path.write_bytes(b"damaged")
    if then != "nothing":
        erase_user(store.records, "u1")
    if then == "tidying":
        tidy_snapshot(store)
    share = read_share(store, ALONE)
    assert sorted(as_tuples(replace(share.events, users=share.users[share.events.users]))) == in_sql(store)


def test_a_folder_may_have_any_name(tmp_path):
    with Store.open(Settings(home=tmp_path / "it's [a] user_key=1 *?")) as store:
        shop(store)
        assert in_files(store, update_snapshot(store)) == in_sql(store)


def test_with_s3_no_machine_keeps_a_copy_and_erasure_reaches_the_bucket(embedded_store, artifact_url, tmp_path):
    trainer, replica = (
        replace(embedded_store, artifacts=Artifacts.open(Settings(home=tmp_path / name, artifact_url=artifact_url)))
        for name in ("trainer", "replica")
    )
    shop(trainer)
    update_snapshot(trainer)
    key = erase_user(replica.records, "u5")
    tidy_snapshot(replica)
    assert in_files(replica, update_snapshot(trainer), 2) == in_sql(trainer)
    assert not list(tmp_path.rglob("*.parquet"))
    (folder := trainer.artifacts.folder / SNAPSHOT).mkdir(exist_ok=True)
    for file in obstore.list(trainer.artifacts.remote).collect():
        (folder / file["path"].rpartition("/")[2]).write_bytes(
            obstore.get(trainer.artifacts.remote, file["path"]).bytes()
        )
    assert users_on_disk(trainer) == set(range(10)) - {key}
