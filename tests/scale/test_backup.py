import json
import shutil
import zipfile

import pytest
from sqlalchemy import inspect, select

from multifr.errors import Conflict, InvalidInput, Unavailable
from multifr.settings import Settings
from multifr.store.artifacts import SNAPSHOT
from multifr.store.backup import back_up, restore, restoring
from multifr.store.backup.archive import BRANCHES, MANIFEST
from multifr.store.store import Store
from multifr.store.training import versions
from tests import shop
from tests.inprocess import Api
from tests.scale.cluster import stored_events, traffic
from tests.servers import run_multifr

pytestmark = pytest.mark.slow

ADMIN = "the-configured-key"
POLICY = {"targets": [{"attribute": "provider", "group": "indie", "min_share": 0.3}]}
AWKWARD = "Zoë \\N\t\"'\n😀"


def unwatched(_fraction, _stage):
    pass


def contents(store):
    tables = {}
    for branch, metadata in BRANCHES.items():
        with getattr(store, branch).read() as connection:
            for table in metadata.sorted_tables:
                tables[table.name] = sorted(map(repr, connection.execute(select(table))))
    return tables


def is_empty(store):
    """But for the secret that every database is made with."""
    return not any((contents(store) | {"id_secret": None}).values()) and not store.artifacts.local_versions()


@pytest.fixture(scope="module")
def source(trained_home, tmp_path_factory):
    """A shop that has been used, with one backup taken under traffic and one after it stopped."""
    folder = tmp_path_factory.mktemp("backup")
    server = Api(shutil.copytree(trained_home, folder / "home"), api_key=ADMIN).start()
    try:
        server.call("PUT", "/policy", POLICY)
        server.send(items=[{"item_id": AWKWARD, "title": ""}], users=[{"user_id": "leaver"}])
        server.call("DELETE", "/users/leaver")
        server.key = server.post("/keys", {"name": "auditor", "scopes": ["audit"]})["key"]
        for served in server.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True})["results"][:40]:
            click = {"item_id": served["items"][0]["item_id"], "value": 0.1 + 0.2}
            server.send(interactions=[click | {name: served[name] for name in ("user_id", "request_id")}])
        with traffic(server) as flowing:
            server.acknowledged = flowing.acknowledged()
            server.saved = server.run("backup", folder / "live.zip")
        server.audit = server.get("/audit/fairness")
    finally:
        server.stop()
    with Store.open(Settings(home=server.home)) as store:
        back_up(store, folder / "still.zip", unwatched)
        server.contents = contents(store)
    server.live, server.still = folder / "live.zip", folder / "still.zip"
    return server


def test_a_backup_covers_every_table_that_the_migrations_make(store):
    made = {name for database in (store.records, store.traffic) for name in inspect(database.engine).get_table_names()}
    assert made - {"alembic_version"} == {name for metadata in BRANCHES.values() for name in metadata.tables}


def test_every_row_survives_a_move_there_and_back(source, store, tmp_path):
    with store.artifacts.adding(SNAPSHOT, "of-a-lost-database.parquet") as added:
        added.path.touch()
    restore(store, source.still, unwatched)
    assert contents(store) == source.contents and not store.artifacts.stored(SNAPSHOT)
    back_up(store, tmp_path / "again.zip", unwatched)
    with Store.open(Settings(home=tmp_path / "back")) as back:
        restore(back, tmp_path / "again.zip", unwatched)
        assert contents(back) == source.contents


def test_a_backup_under_traffic_holds_every_earlier_write_and_only_its_owner_reads_it(source, store):
    assert source.saved.returncode == 0, source.saved.stderr
    assert source.live.stat().st_mode & 0o077 == 0
    restore(store, source.live, unwatched)
    assert source.acknowledged <= stored_events(store)


def test_an_embedded_installation_moves_to_postgresql_and_s3(source, start_api, database_url, artifact_url, tmp_path):
    urls = {"database_url": database_url, "artifact_url": artifact_url}
    restored = run_multifr(tmp_path / "elsewhere", "restore", source.still, **urls)
    assert restored.returncode == 0, restored.stderr
    server = start_api(api_key=ADMIN, **urls)
    audit = server.http.get("/audit/fairness", headers={"Authorization": f"Bearer {source.key}"}).json()
    assert audit["lists"] >= source.audit["lists"]
    assert server.get("/audit/fairness")["consumer"]["overall"]["ndcg"] > 0
    assert server.get("/policy")["targets"][0]["min_share"] == 0.3
    assert server.get("/recommend/u1")["model_version"] == source.audit["model_versions"][0]
    server.send(interactions=[{"user_id": "newcomer", "item_id": "i1"}])
    assert server.get("/recommend/newcomer")["source"] == "fold_in"


def test_neither_data_nor_a_file_is_overwritten(source, store):
    restore(store, source.still, unwatched)
    with pytest.raises(Conflict, match="holds data already"):
        restore(store, source.live, unwatched)
    with pytest.raises(Conflict, match="exists already"):
        back_up(store, source.live, unwatched)
    assert contents(store) == source.contents


def test_a_restore_that_fails_half_way_leaves_nothing_and_can_be_repeated(source, store, monkeypatch):
    insert = restoring.bulk_insert

    def failing(connection, table, *rest):
        insert(connection, table, *rest)
        if table == "interactions":
            raise Unavailable("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(restoring, "bulk_insert", failing)
        restore(store, source.still, unwatched)
    assert is_empty(store)
    restore(store, source.still, unwatched)
    assert contents(store) == source.contents


def rewritten(original, path, member, change):
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))


@pytest.mark.parametrize(
    ("member", "change", "cause"),
    [
        ("records/users.jsonl", lambda old: old.replace(b'"u7"', b'"u?"'), "users.jsonl does not match"),
        (MANIFEST, lambda old: json.dumps(json.loads(old) | {"format": 999}), "newer multifr"),
        (MANIFEST, lambda old: old.replace(b'"records_', b'"records_999'), "newer multifr"),
        (MANIFEST, lambda old: old.replace(b'"version": "', b'"version": "../'), "not a whole multifr backup"),
    ],
)
def test_an_altered_or_newer_backup_is_refused(source, embedded_store, tmp_path, member, change, cause):
    rewritten(source.still, tmp_path / "bad.zip", member, change)
    with pytest.raises((InvalidInput, Conflict), match=cause):
        restore(embedded_store, tmp_path / "bad.zip", unwatched)
    assert is_empty(embedded_store)


def test_a_missing_or_cut_off_file_is_refused(source, embedded_store, tmp_path):
    (tmp_path / "cut.zip").write_bytes(source.still.read_bytes()[:-100])
    for name, cause in (("cut.zip", "not a whole multifr backup"), ("missing.zip", "cannot be read: No such file")):
        with pytest.raises(InvalidInput, match=cause):
            restore(embedded_store, tmp_path / name, unwatched)


def test_a_damaged_version_does_not_keep_the_data_from_being_saved(source, embedded_store, tmp_path):
    restore(embedded_store, source.still, unwatched)
    with embedded_store.records.read() as connection:
        (version,) = versions.list_versions(connection)
    embedded_store.artifacts.remove(version.version)
    manifest = back_up(embedded_store, tmp_path / "data.zip", unwatched)
    assert version.version in manifest.left_out[0] and manifest.rows("users") == shop.N_USERS
