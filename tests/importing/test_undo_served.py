"""Imports, their history and their undo, as a running service and the command line show them."""

import csv
import json
from datetime import UTC, datetime

import pytest

from tests import shop
from tests.servers import wait_for

pytestmark = pytest.mark.slow


def upload(server, kind, content, **options):
    reply = server.http.post("/imports", content=content, params={"kind": kind, **options})
    assert reply.is_success, reply.text
    return reply.json()


def test_lists_sessions_and_the_audit_follow_an_undo(start_api, trained_home):
    server = start_api(copy_of=trained_home)

    def seen_by(**who):
        reply = server.post("/recommend", who | {"policy": "top_k", "record": False, "k": 500})
        return [(each["source"], [item["item_id"] for item in each["items"]]) for each in reply.get("results", [reply])]

    def revenue():
        return sum(
            server.get(f"/audit/groups/provider/{name}")["figures"]["revenue"] or 0 for name in ("indie", "chain")
        )

    server.send(interactions=[{"session_id": "visit", "item_id": "i1"}])
    server.settle()
    before = [seen_by(user_ids=["u1", "Zoë"]), seen_by(session_id="visit")], server.get("/totals")
    buyers = ["Zoë", *(f"buyer {number}" for number in range(11))]
    upload(server, "users", "\n".join(["user_id", *buyers]))
    rows = "user_id,session_id,item_id,timestamp,event_type,revenue,request_id\n"
    for buyer in buyers:
        served = server.get(f"/recommend/{buyer}", policy="fair", k=5)
        item, now = served["items"][0]["item_id"], datetime.now(UTC).isoformat()
        rows += f"{buyer},,{item},{now},purchase,20,{served['request_id']}\n"
    rows += f"u1,visit,i7,{now},purchase,,\nu1,,new,{now},purchase,,\n"
    stored = upload(server, "interactions", rows, name="orders.csv")
    wait_for(lambda: revenue() == 240)
    history = server.get("/imports")["imports"]
    assert (history[0]["import_id"], history[0]["report"]["stored"]) == (stored["import_id"], stored["stored"])
    assert "Zoë" not in json.dumps(history, ensure_ascii=False)
    for past in (*history, history[0]):
        assert server.call("DELETE", f"/imports/{past['import_id']}")["status"] == "undone"
    server.settle()
    assert ([seen_by(user_ids=["u1", "Zoë"]), seen_by(session_id="visit")], server.get("/totals")) == before
    assert [server.http.get(path).status_code for path in ("/users/Zoë", "/items/new")] == [404, 404]
    wait_for(lambda: not revenue())
    assert server.get("/audit/fairness")["lists"] == 12
    assert server.http.delete("/imports/none").status_code == 404
    server.send(interactions=[{"user_id": "Zoë", "item_id": item} for item in ("new", "i1")])
    assert (server.get("/items/new")["available"], server.get("/recommend/Zoë")["source"]) == (True, "fold_in")


def test_a_backup_can_be_undone_and_names_the_version_that_had_the_data(start_api, trained_home, tmp_path):
    server = start_api(copy_of=trained_home)
    (tmp_path / "night.csv").write_text("item_id\ni1\ni2\n")
    refused = server.run("import", "items", tmp_path / "night.csv", "--replace")
    assert (refused.returncode, f"of the {len(shop.ITEMS)} items off sale" in refused.stderr) == (1, True)
    import_id = upload(server, "interactions", "user_id,item_id\nZoë,i1\n")["import_id"]
    version = server.train()
    assert server.run("backup", tmp_path / "backup.zip").returncode == 0
    server.stop()
    server.home = tmp_path / "restored"
    assert server.run("restore", tmp_path / "backup.zip").returncode == 0
    assert import_id in server.run("import", "list").stdout
    assert f"Trained on its data: {version}." in server.run("import", "undo", import_id).stdout
    assert server.run("export", "users", tmp_path / "users.csv").returncode == 0
    exported = csv.DictReader((tmp_path / "users.csv").read_text().splitlines())
    assert {row["user_id"] for row in exported} == {user["user_id"] for user in shop.USERS}


def test_each_item_is_on_one_page_whatever_is_deleted_meanwhile(start_api):
    server = start_api()
    server.send(items=shop.ITEMS[:5])
    first = server.get("/items", limit=2)
    assert first["items"] == [server.get(f"/items/i{number}") for number in range(2)]
    for item in ("i0", "i2"):
        server.call("DELETE", f"/items/{item}")
    last = server.get("/items", limit=2, cursor=first["next_cursor"])
    assert ([item["item_id"] for item in last["items"]], last["next_cursor"]) == (["i3", "i4"], None)


def test_an_upload_takes_a_query_but_names_no_file_of_the_servers(start_api, saved):
    server, sql = start_api(), "select a as user_id, b as item_id from file"
    assert upload(server, "interactions", "a,b\nu,i\n", sql=sql)["stored"]["new_interactions"] == 1
    named = {"kind": "interactions", "sql": f"@{saved(sql, 'layout.sql')}"}
    refused = server.http.post("/imports", content="a,b\nu,i\n", params=named)
    assert (refused.is_client_error, "syntax error" in refused.text) == (True, True)
