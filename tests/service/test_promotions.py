"""Promotions and value over HTTP, in a small catalogue and in one that passes for a large one."""

import time
from datetime import UTC, datetime

import pytest

from multifr.scoring import pool, scorer
from tests import shop

UNPOPULAR = "i198"
PIN = {"name": "Spring", "item_ids": [UNPOPULAR], "pin": 2}
USERS = [user for user, items in shop.HISTORIES.items() if UNPOPULAR not in items][:30]


@pytest.fixture
def server(shop_server):
    yield shop_server
    shop_server.call("PUT", "/policy", {})


def promote(server, *promotions, **policy):
    return server.call("PUT", "/policy", {"promotions": list(promotions), **policy})


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@pytest.mark.parametrize("policy", ["fair", "top_k"])
def test_a_pin_is_explained_and_keeps_its_chance(server, policy):
    asked = {"user_id": "u1", "item_ids": [UNPOPULAR], "record": False}
    (before,) = server.post("/rank", asked)["items"]
    indies = sum(int(item_id[1:]) % 5 == 4 for item_id in server.listed("u1", policy="top_k", record=False))
    promote(server, PIN, {"name": "Indies", "attribute": "provider", "group": "indie", "boost": 20})
    items = server.get("/recommend/u1", policy=policy, explain=True, record=False)["items"]
    assert (items[1]["item_id"], items[1]["score"]) == (UNPOPULAR, pytest.approx(before["score"], rel=1e-4))
    assert items[1]["reasons"]["text"].startswith("pinned by the promotion “Spring”; ")
    assert items[1]["reasons"]["moved_by_fairness"] == 0
    expected = [["Indies"] if int(item["item_id"][1:]) % 5 == 4 else None for item in items]
    assert [item["reasons"].get("promotions") for item in items] == [expected[0], ["Spring"], *expected[2:]]
    assert sum(map(bool, expected)) > indies
    worth = [item["score"] * (20 if boosted else 1) for item, boosted in zip(items, expected, strict=True)]
    assert policy == "fair" or [worth[0], *worth[2:]] == sorted([worth[0], *worth[2:]], reverse=True)
    assert policy == "fair" or not any(item["reasons"]["moved_by_fairness"] for item in items)


def test_a_pin_obeys_stock_rules_its_placement_and_its_time(server):
    def pinned(user="u1", **options):
        return UNPOPULAR in server.listed(user, k=3, record=False, **options)

    promote(server, PIN)
    assert pinned() and pinned("stranger") and pinned(filter="aisle:aisle-2")
    assert not (pinned(exclude=UNPOPULAR) or pinned(filter="aisle:aisle-1") or pinned(context=UNPOPULAR))
    assert not pinned(next(user for user, items in shop.HISTORIES.items() if UNPOPULAR in items), repeats="never")
    rows = server.post("/page", {"user_id": "u1", "rows": [{"k": 3, "record": False}] * 3})["rows"]
    assert [item["item_id"] for row in rows for item in row["items"]].count(UNPOPULAR) == 1
    for available in (False, True):
        server.send(items=[{"item_id": UNPOPULAR, "available": available}])
        assert pinned() == available
    promote(server, PIN, blocked=[{"attribute": "aisle", "group": "aisle-2"}])
    assert not pinned()
    promote(server, PIN | {"placement": "home", "from": "2020-01-01", "to": "2999-01-01T00:00+02:00"})
    assert pinned(placement="home") and not pinned(placement="mail") and not pinned()
    for period in ({"from": "2999-01-01"}, {"to": "2020-01-01"}):
        promote(server, PIN | period)
        assert not pinned()


def test_the_history_describes_them_and_a_policy_reads_back(server):
    server.send(items=[{"item_id": "i0", "numbers": {"margin": 1}}])
    promote(server, PIN | {"to": "2999-01-08"}, value="margin")
    assert server.call("PUT", "/policy", server.get("/policy"))["promotions"] == [PIN | {"to": "2999-01-08T00:00:00Z"}]
    server.call(
        "PATCH", "/policy", {"promotions": [{"name": "Spring", "attribute": "aisle", "group": "aisle-1", "boost": 1.5}]}
    )
    old = f"item {UNPOPULAR} pinned at rank 2, until 2999-01-08 00:00 UTC"
    assert [each["changes"] for each in server.get("/policy/history", limit=3)["revisions"]] == [
        [f"promotion Spring: aisle aisle-1 boosted by a factor of 1.5, was {old}"],
        [],
        [f"promotion Spring: {old} (new)", "value of an item: margin, was none"],
    ]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"boost": 2}, "either pin or boost"),
        ({"pin": None}, "either pin or boost"),
        ({"pin": 0}, "pin"),
        ({"pin": None, "boost": 0}, "boost"),
        ({"attribute": "aisle"}, "either item_ids"),
        ({"item_ids": []}, "item_ids"),
        ({"item_ids": ["nothing"]}, "promotions[0].item_ids: there is no item 'nothing'"),
        ({"item_ids": None, "attribute": "aisle", "group": "isle-1"}, "promotions[0] names the group 'isle-1'"),
        ({"from": "2027-02-01", "to": "2027-01-01"}, "promotions[0]: it must start (`from`) before"),
        ({"to": "soon"}, "promotions[0].to"),
        ({"promotions": [PIN, PIN]}, "same name"),
        ({"value": "prize"}, "value names the number 'prize'"),
        ({"arms": [{"name": "b", "share": 0.5, "value": "prize"}]}, "value of arm 'b'"),
    ],
)
def test_a_refusal_names_the_field(shop_server, change, named):
    body = change if {*change} & {"promotions", "value", "arms"} else {"promotions": [PIN | change]}
    reply = shop_server.http.put("/policy", json=body)
    assert reply.status_code == 422 and named in reply.json()["detail"]


@pytest.mark.slow
@pytest.mark.parametrize("large", [False, True])
def test_lists_follow_new_prices_and_labels_whether_or_not_a_signal_proposes_the_item(
    start_api, trained_home, monkeypatch, large
):
    if large:
        for module, name, value in [(scorer, "FEW_ITEMS", 20), (pool, "_PROBES", 1), (scorer, "PROPOSED", 8)]:
            monkeypatch.setattr(module, name, value)
        monkeypatch.setattr(scorer, "_FEW_NARROWED", 0)
    server = start_api(copy_of=trained_home)

    def firsts(rank=1, **options):
        lists = server.post("/recommend", {"user_ids": USERS, "k": 3, **options})["results"]
        return {each["items"][rank - 1]["item_id"] for each in lists}

    server.send(items=[{"item_id": f"i{n}", "numbers": {"price": 2}} for n in range(100)])
    server.send(items=[{"item_id": UNPOPULAR, "numbers": {"price": 1e7}, "groups": {"sale": "on"}}])
    assert UNPOPULAR not in firsts(policy="top_k")
    promote(server, value="price", arms=[{"name": "b", "share": 1, "value": False}])
    assert UNPOPULAR not in firsts(policy="top_k")
    promote(server, value="price")
    assert firsts() == firsts(policy="top_k") == {UNPOPULAR}
    server.send(items=[{"item_id": UNPOPULAR, "numbers": {"price": -1}}])
    assert UNPOPULAR not in firsts()
    for promotion in (PIN, {"name": "Sale", "attribute": "sale", "group": "on", "pin": 2}):
        promote(server, promotion)
        assert firsts(2) == firsts(2, policy="top_k", max_per=["aisle:1"]) == {UNPOPULAR}
    server.send(items=[{"item_id": "new", "groups": {"sale": "on"}}, {"item_id": UNPOPULAR, "groups": {"sale": None}}])
    assert firsts(2) == {"new"}


@pytest.mark.slow
def test_the_audit_counts_a_promotion_where_and_while_it_ran(start_api, trained_home):
    server, lists = start_api(copy_of=trained_home), []

    def serve(placement, covered):
        asked = {"user_ids": USERS, "k": 5, "placement": placement, "record": True}
        lists.extend((covered, each["items"]) for each in server.post("/recommend", asked)["results"])

    group = {"name": "Aisle", "attribute": "aisle", "group": "aisle-1", "boost": 3, "placement": "home"}
    serve("home", False)
    promote(server, group, PIN | {"from": at(time.time() + 600)})
    serve("home", True)
    serve("mail", False)
    promote(server, group | {"to": at(time.time())})
    serve("home", False)
    own = [(item["item_id"], 0.8 ** (item["rank"] - 1)) for covered, items in lists if covered for item in items]
    taken = sum(exposure for item_id, exposure in own if shop.aisle(item_id) == 1) / sum(each for _, each in own)
    report = next(each for each in server.get("/audit/fairness")["promotions"] if each["name"] == "Aisle")
    assert (report["lists"], report["impressions"]) == (30, sum(shop.aisle(item_id) == 1 for item_id, _ in own))
    assert (report["share_in_its_lists"], report["exposure_share"]) == pytest.approx((taken, taken / 4))


@pytest.mark.slow
def test_a_key_below_admin_reads_a_promotions_exposure_from_steps(start_api, trained_home):
    server = start_api(copy_of=trained_home, api_key="a-key-for-this-test-only")
    promote(server, PIN | {"from": at(time.time())})
    server.post("/recommend", {"user_ids": [f"stranger{n}" for n in range(60)], "k": 2, "record": True})
    key = server.post("/keys", {"name": "auditor", "scopes": ["audit"]})["key"]
    (report,) = server.http.get("/audit/fairness", headers={"Authorization": f"Bearer {key}"}).json()["promotions"]
    assert (report["lists"], report["exposure_share"]) == (60, pytest.approx(0.8 / 1.8))
