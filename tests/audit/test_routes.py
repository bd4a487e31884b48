"""The audit of a real server."""

import os
import resource
import signal
import subprocess
from contextlib import ExitStack, suppress
from math import log2
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

import pytest

from tests import shop
from tests.audit import outside
from tests.audit.desk import groups
from tests.servers import wait_for


def test_the_audit_equals_a_computation_from_the_responses(shop_server):
    server, log = shop_server, []
    for number, user in enumerate([*shop.HISTORIES, "stranger"]):
        reply = server.get(f"/recommend/{user}", k=10)
        items = [item["item_id"] for item in reply["items"]]
        liked = {items[number % 10], *shop.HISTORIES.get(user, [])[:1]} if number % 5 != 1 else set()
        named = {"request_id": reply["request_id"]} if number % 2 else {"value": 1}
        log.append((user, items, liked & set(items), [{"user_id": user, "item_id": item} | named for item in liked]))
    server.get("/recommend/u0", record=False)
    server.send(interactions=[event for *_, events in log for event in events])
    audit = server.get("/audit/fairness", window="1h")

    lists = [items for _, items, _, _ in log]
    catalogue = {item["item_id"]: item["groups"] for item in shop.ITEMS}
    assert (audit["lists"], audit["users"], audit["reason"]) == (241, 241, None)
    assert audit["producer"]["gini"] == pytest.approx(outside.gini(outside.slots(lists, catalogue)))
    provider = groups(audit, "producer", "provider")
    shares = outside.exposure_shares(lists, lambda item: [catalogue[item]["provider"]])
    assert {name: row["exposure_share"] for name, row in provider.items()} == pytest.approx(shares)
    assert sum(row["merit_share"] for row in provider.values()) == pytest.approx(1)
    assert set(groups(audit, "producer", "popularity")) >= set("12345")
    labels = {user["user_id"]: user["groups"]["gender"] for user in shop.USERS}
    for name in "FM":
        expected = fmean(outside.ndcg(items, liked) for user, items, liked, _ in log if labels.get(user) == name)
        assert groups(audit, "consumer", "gender")[name]["ndcg"] == pytest.approx(expected)
    assert audit["consumer"]["overall"]["feedback_rate"] == pytest.approx(fmean(bool(row[2]) for row in log))
    assert sum(point["lists"] for point in server.get("/audit/series")["points"]) == 241

    server.call("DELETE", "/users/stranger")
    assert server.get("/audit/fairness")["users"] == 240


def in_aisle(*aisles):
    return [item["item_id"] for item in shop.ITEMS if shop.aisle(item["item_id"]) in aisles]


def narrowed(server, way, user):
    """A list of two, and the items that it could not have held."""

    def page(**parameters):
        return server.get(f"/recommend/{user}", k=2, policy="top_k", **parameters)

    if way == "filter":
        return page(filter=["Aisle:AISLE-0", "aisle:aisle-1", "provider:chain"]), [*in_aisle(2, 3), "i4", "i9"]
    if way == "popularity":
        shown = server.listed(user, k=500, filter="popularity:5", record=False)
        return page(filter="popularity:5"), set(in_aisle(0, 1, 2, 3)) - set(shown)
    if way == "exclude":
        return page(exclude=in_aisle(2)), in_aisle(2)
    if way == "cursor":
        first = page(record=False)
        return page(cursor=first["next_cursor"]), [item["item_id"] for item in first["items"]]
    body = {"user_id": user, "item_ids": in_aisle(0, 1), "exclude": in_aisle(1), "k": 2, "policy": "top_k"}
    return server.post("/rank", body), in_aisle(1, 2, 3)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "way"), list(enumerate(["filter", "popularity", "exclude", "cursor", "rank"])))
def test_feedback_outside_what_a_request_allowed_is_no_miss(shop_server, number, way):
    """Users click their first item and all that was ruled out. Half also click one that could have been listed."""
    server, events = shop_server, []
    users = [f"u{10 * number + place}" for place in range(10)]
    for place, user in enumerate(users):
        reply, ruled_out = narrowed(server, way, user)
        listed = [item["item_id"] for item in reply["items"]]
        unseen = server.listed(user, k=500, record=False)
        missed = sorted({*unseen} & {*in_aisle(0, 1, 2, 3)} - {*listed, *ruled_out})[: place % 2]
        clicked = [listed[0], *missed, *ruled_out, f"new-for-{user}"]
        events += [{"user_id": user, "item_id": item, "request_id": reply["request_id"]} for item in clicked]
    server.send(interactions=events, users=[{"user_id": user, "groups": {"way": way}} for user in users])
    gain = 1 / log2(1 + (3 if way == "cursor" else 1))
    found = groups(server.get("/audit/fairness", policy="top_k"), "consumer", "way")[way]
    assert found["ndcg"] == pytest.approx((gain + gain / (1 + 1 / log2(3))) / 2)


@pytest.mark.parametrize("path", ["fairness", "series", "arms", "groups/provider/indie"])
def test_every_route_exports_csv(shop_server, path):
    reply = shop_server.http.get(f"/audit/{path}?format=csv")
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    assert reply.content.decode("utf-8-sig").startswith('"section","attribute","group"')


def test_a_group_may_be_any_text(shop_server):
    label = "a/b/../<i>?#%\nZoë"
    shop_server.send(items=[{"item_id": "i0", "groups": {"%41 maker": label}}])
    assert shop_server.get(f"/audit/groups/%2541 maker/{quote(label, safe='')}")["figures"]["group"] == label
    assert shop_server.http.get("/audit/groups/%2541 maker/nobody").status_code == 404


def test_an_offset_may_be_typed_with_a_bare_plus(shop_server):
    audit = shop_server.get("/audit/fairness?from=2020-01-01T12:00:00.5+02:00&to=2020-01-02")
    assert (audit["from"], audit["to"], audit["lists"]) == ("2020-01-01T10:00:00.500000Z", "2020-01-02T00:00:00Z", 0)


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("window=soon", "window"),
        ("window=0h", "window"),
        ("from=yesterday", "from"),
        ("from=2026-01-02&to=2026-01-01", "before"),
        ("from=2026-01-02&window=1h", "not both"),
        ("policy=best", "policy"),
        ("attribute=height", "height"),
        ("intersect=gender", "intersect"),
        ("protected=provider:none", "protected"),
        ("windw=1h", "windw"),
    ],
)
def test_a_bad_request_names_its_cause(shop_server, query, named):
    reply = shop_server.http.get(f"/audit/fairness?{query}")
    assert reply.status_code == 422 and named in reply.json()["detail"]


def audit_process(server):
    listing = subprocess.run(["ps", "-Awwo", "ppid=,pid=,args="], capture_output=True, text=True, check=True).stdout
    for parent, pid, command in (line.split(maxsplit=2) for line in listing.splitlines()):
        if int(parent) == server.process.pid and "multifr.audit.worker" in command:
            return int(pid)
    return None


def has_ended(pid):
    with suppress(OSError):
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    return True


def test_the_audits_process_is_restarted_never_holds_up_lists_and_ends_with_its_parent(start_server, trained_home):
    server = start_server("--no-trainer", copy_of=trained_home)
    server.listed("u0")
    first = wait_for(lambda: audit_process(server), "the audit's process")
    os.kill(first, signal.SIGSTOP)
    assert len(server.listed("u1")) == 20
    os.kill(first, signal.SIGKILL)
    second = wait_for(lambda: (pid := audit_process(server)) != first and pid, "its successor")
    assert server.get("/audit/fairness")["lists"] == 2
    server.kill()
    wait_for(lambda: has_ended(second), "it to end")
    assert server.start().get("/audit/fairness")["lists"] == 2


def test_the_audits_process_starts_while_a_crowd_holds_the_low_descriptors(start_api):
    server, (soft, hard) = start_api(), resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as crowd:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        crowd.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(1024):
            crowd.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        assert server.get("/audit/fairness")["lists"] == 0


@pytest.mark.slow
def test_a_target_is_judged_on_the_open_lists_whatever_narrowed_ones_are_served(start_api, trained_home):
    server, opened, mixed = start_api(copy_of=trained_home), [], []
    server.call("PUT", "/policy", {"targets": [{"attribute": "provider", "group": "indie", "min_share": 0.35}]})
    provider = {item["item_id"]: [item["groups"]["provider"]] for item in shop.ITEMS}
    chain = [item for item, (label,) in provider.items() if label == "chain"]
    for user in range(100):
        opened.append(server.listed(f"u{user}"))
        server.listed(f"new-{user}", filter="provider:indie")
        server.post("/recommend", {"history": [], "filter": ["provider:chain"]})
        server.post("/rank", {"user_id": f"other-{user}", "item_ids": chain[user : user + 40]})
        mixed.append(server.listed(f"u{user + 100}", filter="aisle:aisle-0"))
    audit = server.get("/audit/fairness")
    (target,) = audit["targets"]
    assert (audit["lists"], target["open"]["lists"], target["narrowed"]["lists"]) == (500, 100, 100)
    assert target["newcomers"]["lists"] == 0
    for stratum, lists in (("open", opened), ("narrowed", mixed)):
        assert target[stratum]["share"] == pytest.approx(
            outside.exposure_shares(lists, provider.get)["indie"], abs=1e-6
        )
    assert target["share"] == target["open"]["share"]
