"""Makes a synthetic shop's home and backup with an old release, and records what that release answered.

    python -m tests.upgrade.build CHECKOUT tests/upgrade/c64cd46

CHECKOUT holds the old release's source. The files are committed, since they stand for what users have on their disks.
They were made with the clock set back by 600 days, so that a test that depends on their age fails at once.
"""

import json
import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.servers import FAST_RECIPE, Server
from tests import shop

ADMIN_KEY = "the-upgrade-tests-admin-key"
ERASED, STRANGER = "u13", "visitor-without-events"
TARGET = {"attribute": "provider", "group": "indie", "min_share": 0.3}
ORDERS = """user_id,item_id,timestamp,quantity
u1,i101,2024-03-01T10:00:00Z,2
u2,i102,2024-03-02T11:30:00Z,1
imported,i3,2024-03-03T12:00:00Z,4
u13,i105,2024-03-04T09:00:00Z,1
"""
UNDATED = "user_id,item_id\nu3,i103\nimported,i7\n"
# One for each field that is part of an event's identity.
EVENTS = [
    {"user_id": "u0", "item_id": "i196", "timestamp": "2024-02-01T08:00:00Z"},
    {"user_id": "u0", "item_id": "i196", "timestamp": "2024-02-02T08:00:00.25Z", "value": 3},
    {"user_id": "u0", "item_id": "i192", "event_id": "order-1"},
    {"user_id": "u4", "item_id": "i199", "positive": False, "value": 1},
    {"user_id": "u5", "item_id": "i197", "timestamp": "2024-02-03T08:00:00Z", "value": 1},
    {"user_id": "u5", "item_id": "i197", "timestamp": "2024-02-09T08:00:00Z", "value": 1, "returned": True},
    {"user_id": "Zoë/007", "item_id": "i1"},
    {"user_id": ERASED, "item_id": "i193", "timestamp": "2024-02-04T08:00:00Z"},
]


def fill(server, folder):
    server.send(**shop.ROWS | {"interactions": shop.UNDATED})
    server.send(interactions=EVENTS, items=[{"item_id": "i9", "groups": {"colour": ["Blue", "white"]}}])
    for name, text in (("orders.csv", ORDERS), ("undated.csv", UNDATED)):
        (folder / name).write_text(text)
        server.run("import", "interactions", folder / name).check_returncode()
    server.send(items=[{"item_id": "i8", "available": False}])
    server.call("DELETE", "/items/i12")
    versions = [server.train(), server.train(FAST_RECIPE | {"seed": 1})]
    server.post(f"/models/{versions[1]}/activate")
    server.call("PUT", "/policy", {"targets": [TARGET]})
    server.call(
        "PUT", "/policy", {"targets": [TARGET], "arms": [{"name": "bold", "share": 0.3, "accuracy_budget": 0.1}]}
    )
    keys = [server.post("/keys", {"name": name, "scopes": ["recommend"]}) for name in ("storefront", "revoked")]
    server.call("DELETE", f"/keys/{keys[1]['key_id']}")
    return {key["name"]: key["key"] for key in keys}


def browse(server):
    """Returns the clicks, and the lists of a few users who have not clicked."""
    clicks, unanswered = [], {}
    for number in range(120):
        user = f"u{number}"
        shown = server.get(f"/recommend/{user}", k=5, **({"filter": "aisle:aisle-1"} if number % 10 == 9 else {}))
        if number % 8 == 0:
            shown = server.get(f"/recommend/{user}", k=5, cursor=shown["next_cursor"])
        if number % 3 < 2:
            click = {"user_id": user, "item_id": shown["items"][number % 5]["item_id"]}
            clicks.append(click | ({"request_id": shown["request_id"]} if number % 2 else {}))
            server.send(interactions=clicks[-1:])
        elif number < 30:
            unanswered[user] = shown
    unanswered[STRANGER] = server.get(f"/recommend/{STRANGER}", k=5)
    server.post("/recommend", {"history": ["i0", "i4"], "k": 5})
    return clicks, unanswered


def answers(server, window):
    users = [user["user_id"] for user in shop.USERS if user["user_id"] != ERASED] + ["imported", "Zoë%2F007"]
    items = [item["item_id"] for item in shop.ITEMS if item["item_id"] != "i12"]
    return {
        "users": {user: server.get(f"/users/{user}") for user in users[:40] + users[-2:]},
        "items": {item: server.get(f"/items/{item}") for item in items[:20]},
        "top_k": {user: server.listed(user, k=10, policy="top_k", record=False) for user in [*users[::4], STRANGER]},
        "routes": {path: server.get(path) for path in ("/policy", "/policy/history", "/keys", "/models", "/train")},
        "audit": server.get("/audit/fairness", **window),
        "arms": server.get("/audit/arms", **window),
    }


def count(database, table):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def build(scratch, target):
    server = Server(scratch / "home", api_key=ADMIN_KEY).start()
    try:
        keys = fill(server, scratch)
        start = datetime.now(UTC) - timedelta(seconds=1)
        clicks, unanswered = browse(server)
        server.call("DELETE", f"/users/{ERASED}")
        end = datetime.now(UTC)
        window = {"from": start.isoformat(), "to": end.isoformat()}
        expected = answers(server, window)
        time.sleep(0.5)
        # The service stops before it has rolled these up, so they stay in the form in which they travelled.
        late = [server.get(f"/recommend/{user}", k=5, exclude="i2") for user in ("u200", "u201", "late-stranger")]
    finally:
        server.stop()
    expected |= {"window": window, "keys": keys, "sent": EVENTS + clicks, "unanswered": unanswered, "late": late}
    save(server, expected, target)


def save(server, expected, target):
    assert count(server.home / "traffic.db", "list_inbox"), "The last lists were rolled up after all. Run this again."
    expected["rows"] = {table: count(server.home / "records.db", table) for table in ("users", "items", "interactions")}
    (target / "backup.zip").unlink(missing_ok=True)
    server.run("backup", target / "backup.zip").check_returncode()
    (target / "backup.zip").chmod(0o644)
    shutil.make_archive(target / "home", "xztar", server.home, owner="root", group="root")
    (target / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(sys.argv[1]).resolve())
    with TemporaryDirectory() as scratch:
        build(Path(scratch), Path(sys.argv[2]).resolve())
