"""Databases, poolers and stores as operators set them up."""

import socket
import sqlite3
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sqlalchemy.exc import OperationalError

from benchmarks.harness.daemons import PgBouncer
from multifr.errors import InvalidInput, MultifrError, Unavailable
from multifr.settings import Settings
from multifr.store.backup import restore
from multifr.store.database import Database, bulk_insert
from multifr.store.ledger.redis_journal import RedisJournal
from multifr.store.store import Store
from tests import shop


def open_store(folder, url=None):
    return Store.open(Settings(home=folder, database_url=url))


def test_everything_works_through_pgbouncer_in_transaction_mode(postgresql, start_api, tmp_path):
    with PgBouncer(postgresql) as pooler:
        api = start_api(database_url=pooler.url(postgresql.new_database(migrated=False).rpartition("/")[2]))
        api.send(users=shop.USERS, items=shop.ITEMS)
        orders = tmp_path / "orders.csv"
        orders.write_text("user,item\n" + "".join(f"{row['user_id']},{row['item_id']}\n" for row in shop.INTERACTIONS))
        imported = api.run("import", "interactions", orders)
        assert imported.returncode == 0, imported.stderr
        api.train()
        for user in list(shop.HISTORIES)[:20]:
            api.send(interactions=[{"user_id": user, "item_id": api.listed(user)[0]}])
        assert api.get("/audit/fairness")["lists"] == 20
        api.call("DELETE", "/users/u1")
        assert api.run("backup", tmp_path / "backup.zip").returncode == 0
        api.stop()


def test_a_urls_own_timeout_holds(monkeypatch):
    asked = {}

    def connect(*_arguments, **options):
        asked.update(options)
        raise TimeoutError

    database = Database.at_url("postgresql://127.0.0.1/multifr?connect_timeout=25")
    monkeypatch.setattr(database.engine.dialect, "connect", connect)
    with pytest.raises(socket.timeout), database.read():
        pass
    assert (asked["connect_timeout"], asked["keepalives_idle"]) == ("25", 5)


@pytest.mark.parametrize("option", ["pgbouncer=true", "autocommit=false", "connect_timeout=soon"])
def test_an_option_that_libpq_does_not_take_is_named(tmp_path, option):
    with pytest.raises(InvalidInput, match=f"MULTIFR_DATABASE_URL: .*{option.partition('=')[0]}") as refused:
        open_store(tmp_path, f"postgresql://me:a-password@127.0.0.1/multifr?{option}")
    assert "a-password" not in str(refused.value)


def test_a_role_that_may_not_create_tables_is_told_so(postgresql, tmp_path):
    postgresql.execute("CREATE ROLE guest LOGIN")
    with pytest.raises(MultifrError, match="grant it USAGE and CREATE"):
        open_store(tmp_path, postgresql.new_database(migrated=False).replace("multifr@", "guest@"))


def test_a_database_without_an_encoding_is_refused(postgresql, tmp_path):
    postgresql.execute("CREATE DATABASE bytes ENCODING 'SQL_ASCII' TEMPLATE template0")
    with pytest.raises(InvalidInput, match=r"SQL_ASCII.*UTF8"):
        open_store(tmp_path, postgresql.url("bytes"))


def test_a_latin_database_takes_the_text_that_it_can_hold(postgresql, start_api):
    postgresql.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    api = start_api(database_url=postgresql.url("latin"))
    api.send(items=[{"item_id": "café"}])
    refused = api.http.post("/items", json={"items": [{"item_id": "茶"}]})
    assert refused.status_code == 422 and "encoding" in refused.text
    with open_store(api.home, postgresql.url("latin")) as store, pytest.raises(InvalidInput, match="encoding"):  # noqa: SIM117
        with store.records.write() as connection:
            bulk_insert(connection, "alembic_version", ["version_num"], [["茶"]])


@pytest.mark.parametrize("url", ["redis://127.0.0.1/0?ssl=false", "redis://127.0.0.1/0?ssl_cert_reqs=none"])
def test_an_unknown_redis_option_is_named(url):
    with pytest.raises(InvalidInput, match=r"MULTIFR_REDIS_URL has an unknown option \('ssl"):
        RedisJournal(url, 1, 1)


def test_an_old_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(InvalidInput, match=r"needs 3\.35"):
        open_store(tmp_path)


def test_a_wrong_statement_is_no_outage(embedded_store):
    with pytest.raises(OperationalError, match="syntax error"), embedded_store.records.read() as connection:
        connection.exec_driver_sql("SELEC 1")


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "records.db").write_text("not a database" * 100)
    with pytest.raises(Unavailable, match=r"records\.db cannot be opened"):
        open_store(tmp_path)


def test_a_backup_that_cannot_be_read_is_not_called_damaged(embedded_store, tmp_path):
    with pytest.raises(InvalidInput, match="cannot be read: Is a directory"):
        restore(embedded_store, tmp_path, lambda *_: None)


@pytest.mark.slow
def test_a_finished_job_outlasts_seconds_of_refusals_from_s3(start_api, monkeypatch):
    requests, files = [], {}

    class SlowDown(BaseHTTPRequestHandler):
        def do_PUT(self):
            files[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            if "/snapshot/" not in self.path:
                requests.append(time.monotonic())
            self.answer(503 if requests and requests[-1] < requests[0] + 2 else 200)

        def do_GET(self):
            self.answer(200, files.get(self.path, b"<ListBucketResult/>"))

        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), SlowDown) as s3:
        threading.Thread(target=s3.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3.server_port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
            monkeypatch.setenv(name, "test")
        api = start_api(artifact_url="s3://multifr/versions")
        api.send(**shop.ROWS)
        assert api.train() == api.get("/recommend/u1")["model_version"]
        s3.shutdown()
    assert requests[-1] > requests[0] + 2
