import csv
import io
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import unicodedata
from functools import partial
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from multifr.cli import following
from multifr.cli.hosting.address import announced, listen, running_services, url_of
from multifr.cli.terminal import inert
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training import jobs
from tests import shop
from tests.servers import MULTIFR, environment, run_multifr, wait_for


@pytest.fixture
def command(multifr, shop_server):
    return partial(multifr, url=shop_server.url)


def test_help_loads_no_heavy_library():
    code = "import sys, multifr.cli; print({'numpy', 'torch', 'httpx', 'sqlalchemy', 'fastapi'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_version(multifr):
    assert multifr("--version").out == f"multifr {version('multifr')}\n"


def test_recommend_passes_its_options_and_shows_titles(command, shop_server):
    best = shop_server.listed("u1", policy="top_k", k=4, filter="aisle:aisle-2")
    options = "recommend", "u1", "-k", 3, "--policy", "top_k", "--filter", "aisle:aisle-2", "--exclude", best[0]
    assert [item["item_id"] for item in json.loads(command(*options, "--json").out)["items"]] == best[1:]
    table = command(*options, "--explain").out
    assert "Because of" in table
    explained = json.loads(command(*options, "--explain", "--json").out)["items"]
    assert all(item["reasons"]["text"] in table for item in explained)
    assert all(f"Item {item_id[1:]}" in table for item_id in best[1:])


def test_recommend_all_writes_every_users_list(command, shop_server, tmp_path, monkeypatch):
    monkeypatch.setattr("multifr.cli.mailing._MOST_USERS", 100)
    shop_server.send(users=[{"user_id": "=1+1"}])
    served, options = shop_server.get("/audit/fairness", policy="top_k")["lists"], ("-k", 3, "--policy", "top_k")
    assert "200 done" in command("recommend", "--all", *options, "--out", tmp_path / "a.csv").err
    command("recommend", "--all", *options, "--out", tmp_path / "a.jsonl")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text())))
    lists = {
        each["user_id"]: each["items"] for each in map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    }
    assert lists.keys() >= {*shop.HISTORIES, "=1+1"} and len(rows) == 3 * len(lists) and rows[-1]["user_id"] == "'=1+1"
    own = shop_server.listed("u7", k=3, policy="top_k", record=False)
    assert (
        [row["item_id"] for row in rows if row["user_id"] == "u7"] == [item["item_id"] for item in lists["u7"]] == own
    )
    assert shop_server.get("/audit/fairness", policy="top_k")["lists"] == served
    whole = (tmp_path / "a.csv").read_bytes()
    assert "colour" in command("recommend", "--all", "--filter", "colour:red", "-o", tmp_path / "a.csv").err
    assert (tmp_path / "a.csv").read_bytes() == whole and not list(tmp_path.glob("*.partial"))
    shop_server.http.delete("/users/=1+1").raise_for_status()


def test_recommend_takes_rules_and_leaves_a_placements_defaults_alone(command, shop_server):
    shop_server.send(
        items=[{"item_id": f"i{n}", "numbers": {"price": n}, "created_at": time.time()} for n in range(40)]
    )
    shop_server.call("PUT", "/policy", {"placements": {"basket": {"k": 3, "policy": "top_k"}}})
    options = {"placement": "basket", "context": "i1", "range": "price:10..", "max_per": "aisle:1", "newer_than": "9d"}
    options |= {"without": "provider:indie", "repeats": "never"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    items = json.loads(command("recommend", "u1", *flags, "--no-record", "--json").out)["items"]
    assert [item["item_id"] for item in items] == shop_server.listed("u1", record=False, **options) and len(items) == 3
    shop_server.call("PUT", "/policy", {})


@pytest.mark.parametrize("user_id", ["a/b", "..", "007", "Zoë?#%20"])
def test_any_id_reaches_the_service(command, user_id):
    assert json.loads(command("recommend", user_id, "--json", "--no-record").out)["user_id"] == user_id


def test_users_text_stays_text(command, shop_server):
    title = "[/b][red]:smile:\x1b[2J\x9b"
    shop_server.send(items=[{"item_id": "i199", "title": title, "groups": {"shelf": "[/x]\x1b]0;"}}])
    table = command("recommend", "nobody", "--filter", "shelf:[/x]\x1b]0;")
    assert r"[/b][red]:smile:\x1b[2J\x9b" in table.out
    audit = command("audit")
    assert r"[/x]\x1b]0;" in audit.out
    assert not set("\x1b\x9b") & set(table.out + audit.out + command("audit", "--json").out)


@given(st.text())
def test_inert_text_has_no_control_characters(text):
    assert not any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in inert(text))
    assert inert(text) == text or not text.isprintable()


def test_a_refusal_names_the_field(command):
    outcome = command("recommend", "u1", "-k", 0)
    assert (outcome.code, outcome.out) == (1, "")
    assert outcome.err.startswith("Error: k:")
    assert "cannot be sent" in command("train", "--accuracy-budget", "nan").err


@pytest.mark.slow
def test_check_fails_only_on_a_target_that_does_not_hold(command, shop_server):
    lists = {"user_ids": list(shop.HISTORIES), "record": True, "k": 5}
    shop_server.post("/recommend", lists)
    assert command("audit", "--check").code == 0
    shop_server.call("PUT", "/policy", {"targets": [{"attribute": "provider", "group": "indie", "min_share": 0.5}]})
    # The caller's filter leaves the policy nothing to promote, so these lists are not held against it.
    for _ in range(3):
        shop_server.post("/recommend", lists | {"filter": ["provider:chain"]})
    assert command("audit", "--check").code == 0
    indie = [item["item_id"] for item in shop.ITEMS if item["groups"]["provider"] == "indie"]
    shop_server.send(items=[{"item_id": item, "available": False} for item in indie])
    for _ in range(3):
        shop_server.post("/recommend", lists)
    shop_server.send(items=[{"item_id": item, "available": True} for item in indie])
    outcome = command("audit", "--check")
    assert (outcome.code, outcome.err) == (3, "Targets: 1 unreachable.\n")
    assert command("audit").code == 0
    seller = command("audit", "--group", "provider:indie", "--check")
    assert seller.code == 3
    assert "chain" not in seller.out
    assert any("indie" in row for row in csv.reader(io.StringIO(command("audit", "--csv").out)))
    shop_server.call("PUT", "/policy", {})


def test_a_job_that_nobody_takes_is_cancelled(command, shop_server):
    outcome = command("train", "--patience", 0.2)
    assert outcome.code == 1
    assert "multifr worker" in outcome.err
    assert shop_server.get("/train")["jobs"][0]["status"] == "cancelled"


def test_a_job_whose_only_trainer_dies_ends_with_that_cause(command, shop_server, monkeypatch):
    def take_and_die(_seconds):
        with Store.open(Settings(home=shop_server.home), migrated=True) as store:
            assert jobs.claim(store.records, lease_seconds=-1)
        monkeypatch.setattr(
            following, "time", SimpleNamespace(sleep=lambda _: pytest.fail("It waits on."), monotonic=lambda: 61)
        )

    monkeypatch.setattr(following, "time", SimpleNamespace(sleep=take_and_die, monotonic=lambda: 0))
    outcome = command("train")
    assert outcome.code == 1
    assert "trainer died" in outcome.err and "multifr worker" in outcome.err
    assert shop_server.get("/train")["jobs"][0]["status"] == "cancelled"


def test_a_failed_job_gives_its_cause(command, shop_server):
    recipes = []

    def take_and_fail():
        with Store.open(Settings(home=shop_server.home)) as store:
            lease = wait_for(lambda: jobs.claim(store.records, 60))
            with store.records.read() as connection:
                recipes.append(jobs.get_job(connection, lease.job_id).recipe)
            jobs.fail(store.records, lease, "The fit diverged.")

    trainer = threading.Thread(target=take_and_fail)
    trainer.start()
    outcome = command("train", "--consumer-groups", "age, gender", "--no-activate", "--recipe", '{"seed": 4}')
    trainer.join()
    assert outcome.code == 1
    assert "The fit diverged." in outcome.err
    assert [recipes[0][name] for name in ("consumer_groups", "activate", "seed")] == [["age", "gender"], False, 4]


@pytest.mark.slow
def test_ctrl_c_cancels_the_job(shop_server):
    variables = environment(shop_server.home)
    with subprocess.Popen([*MULTIFR, "train"], env=variables, stderr=subprocess.PIPE, text=True) as process:
        assert "waiting for a trainer" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "is cancelled" in process.stderr.read()
    assert process.returncode == 130
    assert shop_server.get("/train")["jobs"][0]["status"] == "cancelled"


def test_no_service_at_the_address(multifr):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        outcome = multifr("audit", url=url_of(reserved))
    assert outcome.code == 1
    assert "No service answers" in outcome.err
    assert "MULTIFR_URL must be" in multifr("audit", url="localhost:8000").err


def test_an_empty_folder_says_what_to_do_and_stays_empty(multifr, tmp_path):
    outcome = multifr("recommend", 7)
    assert outcome.code == 1
    assert "multifr import" in outcome.err
    assert not any(tmp_path.iterdir())


def test_a_command_finds_the_service_of_its_own_folder(multifr, shop_server):
    assert json.loads(multifr("recommend", "u1", "--json", home=shop_server.home).out)["source"] == "model"
    assert not (shop_server.home / "last-command.log").exists()


@pytest.mark.slow
def test_a_copied_folder_does_not_reach_the_original_service(multifr, shop_server, trained_home, tmp_path):
    copy = shutil.copytree(trained_home, tmp_path / "copy")
    shutil.copytree(shop_server.home / "addresses", copy / "addresses", dirs_exist_ok=True)
    before = shop_server.get("/audit/fairness")["lists"]
    assert "Item " in multifr("recommend", "u1", home=copy).out
    assert shop_server.get("/audit/fairness")["lists"] == before


def test_an_address_counts_only_while_it_is_held_and_for_its_own_database(tmp_path):
    settings = Settings(home=tmp_path)
    with listen("127.0.0.1", 0) as listener, announced(settings, url_of(listener)):
        assert running_services(settings) == [url_of(listener)]
        assert running_services(Settings(home=tmp_path, database_url="postgresql:///other")) == []
    assert running_services(settings) == []


@pytest.mark.slow
def test_serve_names_a_port_that_is_taken(tmp_path):
    """In a process of its own, since `serve` takes over the logging."""
    with listen("127.0.0.1", 0) as taken:
        result = run_multifr(tmp_path, "serve", "--port", taken.getsockname()[1])
    assert result.returncode == 1
    assert "already in use" in result.stderr
    assert not (tmp_path / "addresses").exists()
