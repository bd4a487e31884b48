import json
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import Engine, event, func, select
from typer.testing import CliRunner

from multifr.cli.app import app
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.entities.profiles import get_item
from multifr.store.store import Store
from tests.servers import environment, run_multifr, wait_for

DOCS = Path(__file__).parents[2] / "docs/guides/import.md"


@pytest.fixture
def multifr_import(tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, ["import", *map(str, arguments)], env={"MULTIFR_HOME": str(tmp_path / "home")})
        assert result.exit_code == 0, result.exception
        return result.stdout

    return run


@pytest.mark.slow
def test_a_later_file_needs_no_option_for_stored_attributes_and_numbers(multifr_import, saved, tmp_path):
    first = saved("sku,seller,margin,colour\na,Ann,1,red\n")
    multifr_import("items", first, "--item-groups", "seller", "--numbers", "margin")
    multifr_import("items", saved("sku,Seller,margin,colour\na,Bo,2,red\nb,Ann,3,blue\n"), "--replace")
    with Store.open(Settings(home=tmp_path / "home")) as store:
        found = [store.records.fetch(get_item, each) for each in "ab"]
    expected = [({"seller": "Bo"}, {"margin": 2}), ({"seller": "Ann"}, {"margin": 3})]
    assert [(item["groups"], item["numbers"]) for item in found] == expected


def test_a_dry_run_shows_the_reading_and_stores_nothing(multifr_import, saved, tmp_path):
    orders = saved("Customer;SKU;Date\n[red]x;\x1b[2Ja;31/01/2024\n;b;01/02/2024\n")
    shown = multifr_import("interactions", orders, "--dry-run")
    for expected in (
        "Date: timestamp (day-first)",
        "missing user id (first at line 3)",
        "[red]x",
        "\\x1b[2Ja",
        "2024-01-31",
    ):
        assert expected in shown
    assert not (tmp_path / "home").exists()


def test_the_report_counts_what_is_new_and_what_nobody_chose(multifr_import, saved):
    orders = saved("1,a\n1,b\n")
    for new in (2, 0):
        report = json.loads(multifr_import("interactions", orders, "--columns", "user,item", "--json"))
        assert (report["rows"], report["stored"]["new_interactions"]) == (2, new)
    shown = multifr_import("items", saved("id,sku\n101,a\n102,b\n103,c\n"), "--item-col", "id")
    assert "Nobody has chosen 3 of the 5 available items" in shown
    assert "Check that the id column" in shown


def test_a_fault_is_a_message_and_changes_nothing(saved, tmp_path):
    result = run_multifr(tmp_path / "home", "import", "interactions", saved("user,item\n1,a\n2,b,c\n"))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1].startswith("Error: file.csv, line 3:")
    assert not (tmp_path / "home").exists()


def import_as_documented(multifr_import, test_data, name):
    """Returns the numbers of users and items."""
    commands = re.findall(rf"^multifr import (\w+ \$DATA/{name}.*)$", DOCS.read_text(), re.MULTILINE)
    reports = [
        json.loads(multifr_import(*(word.replace("$DATA", str(test_data)) for word in shlex.split(command)), "--json"))
        for command in commands
    ]
    return tuple(sum(report["stored"][f"new_{side}"] for report in reports) for side in ("users", "items"))


@pytest.mark.parametrize(("name", "counts"), [("ml-100k", (943, 1682)), ("lastfm-15k", (15_000, 1004))])
def test_the_documented_commands_import_the_public_sets(multifr_import, test_data, name, counts):
    assert import_as_documented(multifr_import, test_data, name) == counts


def test_the_restaurants_import_train_and_serve(multifr_import, test_data, start_api):
    assert import_as_documented(multifr_import, test_data, "uci-restaurants") == (138, 130)
    server = start_api()
    server.train()
    assert server.get("/users/U1001")["groups"].keys() == {"age", "budget"}
    listed = server.listed("U1001", k=5, filter="cuisine:mexican")
    assert len(listed) == 5
    assert all("Mexican" in server.get(f"/items/{item}")["groups"]["cuisine"] for item in listed)


def test_a_running_service_follows_an_import(start_server, trained_home, multifr_import, saved):
    server = start_server("--no-trainer", copy_of=trained_home)
    first, *chosen = server.listed("stranger", k=4, policy="top_k")
    multifr_import("interactions", saved("user,item\n" + "".join(f"Zoë/1,{item}\n" for item in chosen)))
    multifr_import("items", saved(f"id,available\n{first},no\n"))
    wait_for(lambda: server.get("/recommend/Zoë%2F1")["source"] == "fold_in")
    wait_for(lambda: not {first, *chosen} & set(server.listed("Zoë%2F1", k=500)))


# The signal comes in the second transaction, so the import can neither have staged nothing nor have ended.
SIGNALLED_IMPORT = """
import signal, sys
from multifr.cli.app import main
from multifr.store.imports import events

number, insert, turns = int(sys.argv.pop()), events.bulk.insert_events, iter(range(100))

def insert_and_signal(*arguments):
    if next(turns) == 1:
        signal.raise_signal(number)
    return insert(*arguments)

events.bulk.insert_events, events._ROWS_AT_ONCE = insert_and_signal, 10
main()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_import_leaves_nothing_once_the_next_has_run(
    embedded_store, multifr_import, saved, tmp_path, monkeypatch, number
):
    def stored():
        with embedded_store.records.read() as connection:
            return connection.scalar(select(func.count()).select_from(schema.interactions))

    scratch = tmp_path / "scratch"
    scratch.mkdir()
    orders = saved("user,item\n" + "".join(f"{n},{n}\n" for n in range(50)))
    command = [sys.executable, "-P", "-c", SIGNALLED_IMPORT, "import", "interactions", orders, str(int(number))]
    ended = subprocess.run(command, env=environment(embedded_store.settings.home) | {"TMPDIR": str(scratch)})
    if number == signal.SIGKILL:
        assert (ended.returncode, stored()) == (-number, 10)
        wait_for(lambda: not any(scratch.iterdir()), "its workspace to go")
        with embedded_store.records.write() as connection:
            connection.execute(schema.imports.update().values(lease_until=1))
    else:
        assert (ended.returncode, stored(), list(scratch.iterdir())) == (128 + number, 0, [])
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    multifr_import("interactions", saved("user,item\n1,a\n"))
    assert (stored(), list(scratch.iterdir())) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("moment", ["checkout", "after_cursor_execute", "commit", "checkin"])
def test_a_signal_inside_a_transaction_stops_the_import_after_it(embedded_store, saved, monkeypatch, number, moment):
    monkeypatch.setattr("multifr.store.imports.events._ROWS_AT_ONCE", 10)
    monkeypatch.setenv("MULTIFR_HOME", str(embedded_store.settings.home))
    outcomes = []

    def stored():
        with closing(sqlite3.connect(embedded_store.records.engine.url.database)) as connection:
            return connection.execute("SELECT count(*) FROM interactions").fetchone()[0]

    def send_once(*_):
        if not outcomes and threading.current_thread() is threading.main_thread() and stored():
            outcomes.append("sent")
            signal.raise_signal(number)
            outcomes.append("held back")

    orders = saved("user,item\n" + "".join(f"{n},{n}\n" for n in range(50)))
    event.listen(Engine, moment, send_once)
    try:
        result = CliRunner().invoke(app, ["import", "interactions", str(orders)])
    finally:
        event.remove(Engine, moment, send_once)
    assert (result.exit_code, stored(), outcomes) == (128 + number, 0, ["sent", "held back"])
