"""An erasure cannot be undone from what is stored."""

import gc
import hashlib
import re
import shutil
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import select, update

from multifr.errors import NotFound, Unavailable
from multifr.importing.frames import Frames, import_frames
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.artifacts import Artifacts
from multifr.store.backup import back_up, restore
from multifr.store.entities import profiles
from multifr.store.events.interactions import add_interactions
from multifr.store.rows import Interaction
from multifr.store.store import Store
from multifr.store.training.rewriting import rewrite_versions
from multifr.store.training.versions import list_versions, load_version
from multifr.store.users.erasure import erase_user
from tests import shop
from tests.servers import wait_for

DAY = 86_400


def files_with(home, *traces):
    """Of a store that is closed."""
    return [path for path in home.rglob("*") for trace in traces if path.is_file() and trace in path.read_bytes()]


def bare_hashes(user_id):
    """As c64cd46 stored them: in a tombstone, and as a stranger's number in rows, sums and chunks."""
    digest = hashlib.sha256(user_id.encode()).digest()
    number = -2 - (int.from_bytes(digest[:8]) >> 2)
    return digest[:8], *(number.to_bytes(8, order, signed=True) for order in ("big", "little")), b"%d" % number


def stored_events(store, user_id):
    with store.records.read() as records:
        try:
            return profiles.get_user(records, user_id)["interactions"]
        except NotFound:
            return None


def kept(store):
    with store.records.read() as records:
        return list_versions(records)


@pytest.mark.parametrize("way", ["import", "request"])
def test_rows_that_were_dated_ahead_stay_erased_and_a_new_one_starts_afresh(store, way):
    def send(*moments):
        if way == "import":
            import_frames(store.records, Frames(pd.DataFrame({"user_id": "u", "item_id": "i", "timestamp": moments})))
        else:
            times = [datetime.fromtimestamp(moment, UTC) for moment in moments]
            add_interactions(store.records, [Interaction(user_id="u", item_id="i", timestamp=at) for at in times])

    now = time.time()
    old = now - DAY, now + 7200.1234567, now + 400 * DAY
    send(*old)
    erase_user(store.records, "u")
    send(*old)
    assert stored_events(store, "u") is None
    send(*old, now + 3600)
    assert stored_events(store, "u") == 1


def test_a_tombstone_shares_nothing_with_the_key_or_with_another_installation(store, tmp_path):
    with Store.open(Settings(home=tmp_path / "other")) as other:
        found = []
        for each in (store, other):
            add_interactions(each.records, [Interaction(user_id=user, item_id="i") for user in "abc"])
            keys = [erase_user(each.records, user) for user in "cab"]
            with each.records.read() as records:
                assert sorted(records.execute(select(schema.erasures))) == [(key,) for key in sorted(keys)]
                found.append(set(records.scalars(select(schema.tombstones.c.pseudonym))))
    assert len(found[0] | found[1]) == 6
    assert not files_with(tmp_path / "other", *bare_hashes("a"))


@pytest.fixture
def trained(trained_home, tmp_path):
    with Store.open(Settings(home=shutil.copytree(trained_home, tmp_path / "home"))) as store:
        yield store


def held_of(store, key):
    """Whether any file of a version, current or not, is of a model that knows the user."""
    (version,) = kept(store)
    manifests = list(store.artifacts.folder.rglob("manifest.json"))
    model = version.load(store.artifacts)
    return len(manifests) > 1 or model.without_users(np.array([key])) is not model


@pytest.mark.slow
def test_versions_are_rewritten_at_once_then_daily_and_survive_a_failure_and_a_backup(trained, tmp_path, monkeypatch):
    def a_day_passes():
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + DAY)

    def fail(*_):
        raise Unavailable("down")

    first = erase_user(trained.records, "u1")
    assert held_of(trained, first)
    rewrite_versions(trained)
    assert not held_of(trained, first)

    second = erase_user(trained.records, "u2")
    rewrite_versions(trained)
    assert held_of(trained, second)
    for step in ("write", "remove_before"):
        a_day_passes()
        with monkeypatch.context() as patch:
            patch.setattr(Artifacts, step, fail)
            rewrite_versions(trained)
        assert held_of(trained, second)
    a_day_passes()
    rewrite_versions(trained)
    assert not held_of(trained, second) and held_of(trained, second + 1)

    back_up(trained, tmp_path / "backup.zip", lambda *_: None)
    with Store.open(Settings(home=tmp_path / "restored")) as restored:
        restore(restored, tmp_path / "backup.zip", lambda *_: None)
        assert not held_of(restored, second) and held_of(restored, second + 1)
        add_interactions(restored.records, [Interaction(user_id="u2", item_id="i", timestamp="2020-01-01T00:00:00Z")])
        assert stored_events(restored, "u2") is None


def test_an_erased_users_items_leave_the_files_of_similar_users(trained):
    def stored():
        (version,) = kept(trained)
        arrays = trained.artifacts.read(version.folder, version.checksum)
        offsets, items, holders = (
            arrays[f"scoring-signals-similar_users-{name}"] for name in ("offsets", "items", "holders")
        )
        assert np.bincount(holders, minlength=len(offsets) - 1).tolist() == np.diff(offsets).tolist()
        return Counter(frozenset(row.tolist()) for row in np.split(items, offsets[1:-1]) if len(row))

    before = stored()
    # Erasing renumbers the users' rows, so the second must still find their own.
    for user in ("u1", "u7"):
        erase_user(trained.records, user)
        with trained.records.write() as records:
            records.execute(update(schema.versions).values(scrubbed_at=0))
        rewrite_versions(trained)
        before -= Counter([theirs := frozenset(int(item[1:]) for item in shop.HISTORIES[user])])
        assert stored() == before and theirs not in before and len(before) > 200
    assert len(list(trained.artifacts.folder.rglob("manifest.json"))) == 1


def test_a_reader_whose_files_are_rewritten_under_it_starts_again(trained, monkeypatch):
    def read_too_late(artifacts, folder, checksum):
        monkeypatch.undo()
        rewrite_versions(trained)
        return artifacts.read(folder, checksum)

    key = erase_user(trained.records, "u1")
    monkeypatch.setattr(Artifacts, "read", read_too_late)
    model = load_version(trained.records, trained.artifacts, kept(trained)[0].version)
    assert model.without_users(np.array([key])) is model


@pytest.mark.slow
def test_a_service_with_no_trainer_rids_its_files_of_a_user_and_serves_the_others_as_before(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    before = api.listed("u2", policy="top_k", record=False)
    logged = api.get("/recommend/u1")["request_id"]
    api.get("/audit/fairness")
    on_their_way = [api.get(f"/recommend/{user}")["request_id"] for user in ("u1", "never-stored")]
    with closing(sqlite3.connect(api.home / "traffic.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM list_files").fetchall()
        api.call("DELETE", "/users/u1")
        assert api.http.delete("/users/never-stored").status_code == 404
    assert api.get("/audit/fairness")["lists"] == 0
    traces = [request_id.encode() for request_id in (logged, *on_their_way)]
    with Store.open(Settings(home=api.home), migrated=True) as store:
        wait_for(lambda: kept(store)[0].revision and not held_of(store, 1), "the version to be rewritten")
    # By a process of its own: closing a file that SQLite has open in this one would drop its locks.
    wait_for(lambda: not found_by_grep(api.home, traces), "the write-ahead log to be emptied")
    wait_for(lambda: not maps_removed_files(api.home), "the service to load the new files")
    assert api.listed("u2", policy="top_k", record=False) == before
    assert api.restart().listed("u2", policy="top_k", record=False) == before


def maps_removed_files(home):
    gc.collect()
    return re.search(f"{re.escape(str(home))}/versions/.*deleted", Path("/proc/self/maps").read_text())


def found_by_grep(home, traces):
    return subprocess.run(["grep", "-rqaF", b"\n".join(traces), home]).returncode == 0
