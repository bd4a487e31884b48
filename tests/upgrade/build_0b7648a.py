"""Makes a synthetic shop's home and backup with 0b7648a, and records what that release answered.

    faketime -f -600d python -m tests.upgrade.build_0b7648a CHECKOUT

CHECKOUT holds that release's source. The clock is set back, so that a test that depends on the files' age fails.
"""

import os
import sys
import time
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness.servers import FAST_RECIPE, Server
from tests.upgrade.build import ADMIN_KEY, save

FILES = Path(__file__).with_name("0b7648a")
N_USERS, N_ITEMS = 120, 80
ERASED, ERASED_GUEST, JOINED_GUEST, JOINED_USER = "u13", "guest-1", "guest-2", "u7"
GUESTS = [f"guest-{number}" for number in range(12)]
KINDS = ["teapot", "lantern", "notebook", "blanket"]
USERS = [{"user_id": f"u{user}", "groups": {"gender": "FM"[user % 3 > 0]}} for user in range(N_USERS)]
ITEMS = [
    {
        "item_id": f"i{item}",
        "title": f"{['Blue', 'Red', 'Small', 'Large', 'Old'][item % 5]} {KINDS[item % 4]} {item}",
        "description": f"A {KINDS[item % 4]} for every day.",
        "vector": [float(item % 4 == kind) + item / 256 for kind in range(4)],
        "numbers": {"price": 5 + item % 7},
        "groups": {"aisle": KINDS[item % 4], "provider": "indie" if item % 5 == 4 else "chain"},
    }
    for item in range(N_ITEMS)
]
# Order 903 has no customer, and so makes a guest.
ORDERS = """user_id,item_id,timestamp,event_type,quantity,order_id,revenue
u1,i41,2024-03-01T10:00:00Z,purchase,2,901,22.00
u1,i45,2024-03-01T10:00:00Z,purchase,1,901,8.00
imported,i3,2024-03-03T12:00:00Z,purchase,4,902,32.00
,i6,2024-03-03T13:00:00Z,purchase,1,903,11.00
u13,i49,2024-03-04T09:00:00Z,purchase,1,904,5.00
"""
POLICY = {
    "targets": [
        {"attribute": "provider", "group": "indie", "min_share": 0.3},
        {"attribute": "aisle", "justification": "compensation", "min_ratio": 0.5, "placement": "home"},
    ],
    "placements": {"basket": {"k": 4, "range": ["price:..9"]}},
}


def past():
    """Five visits of each user, mostly to aisle n % 4."""
    rng, items = np.random.default_rng(0), np.arange(N_ITEMS)
    for user in range(N_USERS):
        appeal = np.where(items % 4 == user % 4, 20, 1) / (items + 8)
        for visit, hour in enumerate(np.sort(rng.choice(24 * 50, 5, replace=False)).tolist()):
            start = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=hour, seconds=user)
            seen, *bought = rng.choice(N_ITEMS, 3, replace=False, p=appeal / appeal.sum()).tolist()
            event = {"user_id": f"u{user}", "timestamp": start.isoformat()}
            kind = {"event_type": "dislike"} if (user + visit) % 25 == 0 else {"event_type": "view"}
            yield event | kind | {"item_id": f"i{seen}"}
            event |= {"timestamp": (start + timedelta(minutes=5)).isoformat(), "order_id": f"{user}-{visit}"}
            for item in bought:
                yield event | {"item_id": f"i{item}", "event_type": "purchase", "revenue": 5 + item % 7}


def fill(server, folder):
    server.send(users=USERS, items=ITEMS, interactions=list(past()))
    (folder / "orders.csv").write_text(ORDERS)
    server.run("import", "interactions", folder / "orders.csv").check_returncode()
    server.send(items=[{"item_id": "i8", "available": False}])
    server.call("DELETE", "/items/i12")
    arms = [
        {"name": "bold", "share": 0.3, "accuracy_budget": 0.1},
        {"name": "previous", "share": 0.25, "model_version": server.train()},
    ]
    server.call("PUT", "/policy", POLICY, reason="Promised to the indie sellers")
    server.call("PATCH", "/policy", {"arms": arms})
    rights = {
        "storefront": {"scopes": ["recommend", "write"]},
        "auditor": {"scopes": ["audit"]},
        "seller": {"group": "provider:indie"},
        "revoked": {"scopes": ["recommend"]},
    }
    keys = {name: server.post("/keys", {"name": name, **right}) for name, right in rights.items()}
    server.call("DELETE", f"/keys/{keys['revoked']['key_id']}")
    return {name: key["key"] for name, key in keys.items()}


def browse(server):
    """Returns the events that it sent, and the lists of a few users who have not answered."""
    sent, unanswered = [], {}

    def send(**event):
        sent.append(event | {"timestamp": datetime.now(UTC).isoformat()})
        server.send(interactions=sent[-1:])

    for number in range(N_USERS):
        user = f"u{number}"
        shown = server.get(f"/recommend/{user}", k=5, placement="home")
        if number % 8 == 0:
            shown = server.get(f"/recommend/{user}", k=5, placement="home", cursor=shown["next_cursor"])
        item = shown["items"][number % 5]["item_id"]
        about = {"user_id": user, "item_id": item} | ({"request_id": shown["request_id"]} if number % 2 else {})
        if number % 3 == 0:
            send(**about, event_type="click")
        elif number % 3 == 1:
            send(**about, event_type="purchase", order_id=f"web-{number}", revenue=10 + number / 4)
            server.get(f"/recommend/{user}", placement="basket", context=item)
            if number % 30 == 4:
                send(user_id=user, item_id=item, event_type="return", order_id=f"web-{number}", revenue=10 + number / 4)
        elif number < 30:
            unanswered[user] = shown
    for number, guest in enumerate(GUESTS):
        send(session_id=guest, item_id=f"i{20 + number}", event_type="view")
        shown = server.post("/recommend", {"session_id": guest, "k": 5, "placement": "home"})
        about = {"session_id": guest, "item_id": shown["items"][0]["item_id"], "request_id": shown["request_id"]}
        send(**about, **({"event_type": "click"} if number % 2 else {"event_type": "purchase", "revenue": 9.5}))
    send(session_id=JOINED_GUEST, user_id=JOINED_USER, item_id="i31", event_type="view")
    server.post("/page", {"user_id": "u3", "rows": [{"placement": "home", "k": 3}, {"placement": "basket"}]})
    return sent, unanswered


def top_k(server, visitor):
    who = {"session_id": visitor} if visitor in GUESTS else {"user_id": visitor}
    (row,) = server.post("/page", who | {"rows": [{"k": 10, "policy": "top_k", "record": False}]})["rows"]
    return {"arm": row["arm"], "model_version": row["model_version"], "items": [i["item_id"] for i in row["items"]]}


def report_hashes(server, report_id):
    replies = {form: server.http.get(f"/reports/{report_id}", params={"format": form}) for form in ("json", "html")}
    return {form: sha256(reply.raise_for_status().content).hexdigest() for form, reply in replies.items()}


def answers(server, window):
    users = [user["user_id"] for user in USERS if user["user_id"] != ERASED]
    items = [item["item_id"] for item in ITEMS[:20] if item["item_id"] != "i12"]
    report = server.post("/reports", window)
    routes = ["/policy", "/policy/history", "/keys", "/models", "/train", "/reports"]
    audits = ["/audit/fairness", "/audit/arms", "/audit/placements", "/audit/groups/provider/indie"]
    return {
        "users": {user: server.get(f"/users/{user}") for user in [*users[:20], "imported"]},
        "items": {item: server.get(f"/items/{item}") for item in items},
        "top_k": {visitor: top_k(server, visitor) for visitor in [*users[:60], *GUESTS[2:], "stranger"]},
        "routes": {path: server.get(path) for path in routes},
        "audits": {path: server.get(path, **window) for path in audits},
        "report": report | {"sha256": report_hashes(server, report["report_id"])},
    }


def build(scratch):
    server = Server(scratch / "home", api_key=ADMIN_KEY).start()
    try:
        keys = fill(server, scratch)
        start = datetime.now(UTC)
        sent, unanswered = browse(server)
        server.call("DELETE", f"/users/{ERASED}")
        server.call("DELETE", f"/sessions/{ERASED_GUEST}")
        window = {"from": start.isoformat(), "to": datetime.now(UTC).isoformat()}
        # The active version has every event, so its lists follow from its files alone. The arm's has live ones.
        server.post(f"/models/{server.train(FAST_RECIPE | {'sequence': 'always'})}/activate")
        # What a process makes of the stored events is what a later release can be held to.
        server.restart()
        expected = answers(server, window)
        time.sleep(0.5)
        # The service stops before it has rolled these up, so they stay in the form in which they travelled.
        late = [server.get(f"/recommend/{user}", k=5) for user in ("u100", "u101", "late-stranger")]
    finally:
        server.stop()
    expected |= {"window": window, "keys": keys, "sent": sent, "unanswered": unanswered, "late": late}
    save(server, expected, FILES)


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(sys.argv[1]).resolve())
    FILES.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        build(Path(scratch))
