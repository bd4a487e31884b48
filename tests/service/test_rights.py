"""What a person may ask for: lists without profiling, a copy of their data, and how lists are ranked."""

import time

import pytest

from tests.shop import CLOSING, HISTORIES, OPENING


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def test_without_profiling_every_route_lists_what_it_would_for_anybody(start_api, trained_home):
    server, plain = start_api(copy_of=trained_home), {"policy": "top_k", "k": 8}
    server.send(interactions=[{"user_id": "u1", "session_id": "theirs", "item_id": "i5", "event_type": "view"}])
    server.settle()

    def every_route(user, session, **options):
        options |= plain
        return [
            server.get(f"/recommend/{user}", **options),
            server.get(f"/recommend/{user}", context="i2", **options),
            server.post("/recommend", {"session_id": session, **options}),
            server.post("/recommend", {"user_ids": [user], **options})["results"][0],
            server.post("/rank", {"user_id": user, "item_ids": [f"i{n}" for n in range(40)], **options}),
            server.post("/page", {"user_id": user, "rows": [options]})["rows"][0],
        ]

    def outcome(replies):
        return [(reply["source"], ids(reply)) for reply in replies]

    anybodys, own = outcome(every_route("nobody", "new")), outcome(every_route("u1", "theirs"))
    assert all(source == "popular" for source, _ in anybodys) and all(source == "model" for source, _ in own)
    assert outcome(every_route("u1", "theirs", personalise=False)) == anybodys
    assert ids(server.post("/recommend", {"history": ["i1"], "personalise": False, **plain})) == anybodys[0][1]

    server.send(users=[{"user_id": "u1", "personalise": False}])
    server.send(users=[{"user_id": "u1", "groups": {"age": "old"}}])
    server.restart()
    assert server.get("/users/u1")["personalise"] is False
    assert outcome(every_route("u1", "theirs", personalise=True)) == anybodys
    assert "u1" not in str(server.get("/audience/i101", k=1000)["users"]).replace('"', "'").split("'")
    server.send(users=[{"user_id": "u1", "personalise": True}])
    assert outcome(every_route("u1", "theirs")) == own


@pytest.mark.slow
def test_an_objection_comes_from_a_file_survives_an_export_and_is_withdrawn_by_no_file(start_api, tmp_path):
    first, second = start_api(), start_api(home=tmp_path / "second")
    first.send(users=[{"user_id": "c", "personalise": False}])
    (tmp_path / "users.csv").write_text("user_id,Personalize\na,no\nb,\nc,yes\n")
    steps = [(first, "import", "users.csv"), (first, "export", "out.csv"), (second, "import", "out.csv")]
    for server, command, name in steps:
        done = server.run(command, "users", tmp_path / name)
        assert done.returncode == 0, done.stderr
    for server in (first, second):
        assert [server.get(f"/users/{user}")["personalise"] for user in "abc"] == [False, True, False]


def test_an_export_has_all_of_one_person_and_nothing_of_another(shop_server):
    server = shop_server
    server.send(interactions=[{"session_id": "s1", "item_id": "i190", "event_type": "view"}])
    as_guest = server.post("/recommend", {"session_id": "s1", "k": 3})
    guest = server.get("/sessions/s1/export")
    assert ([event["item_id"] for event in guest["interactions"]], guest["user_id"]) == (["i190"], None)
    assert [each["request_id"] for each in guest["lists"]] == [as_guest["request_id"]]

    order = {"item_id": "i191", "event_type": "purchase", "order_id": "o1", "revenue": 9.5, "value": 2, "event_id": "e"}
    server.send(interactions=[{"user_id": "u7", "session_id": "s1", **order}])
    server.send(users=[{"user_id": "u7", "groups": {"gender": "X"}}])
    shown, _ = (server.get(f"/recommend/{user}", k=3, placement="home") for user in ("u7", "u8"))
    seen = {"event_type": "impression", "request_id": shown["request_id"], "item_id": ids(shown)[1]}
    server.send(interactions=[seen])
    held = server.get("/users/u7/export")
    assert sorted(event["item_id"] for event in held["interactions"]) == sorted([*HISTORIES["u7"], "i190", "i191"])
    assert order.items() <= held["interactions"][-1].items()
    assert (held["groups"]["gender"], [each["group"] for each in held["former_groups"]]) == ("X", ["M"])
    assert [each["session_id"] for each in held["logins"]] == ["s1"] and any(held["vector"])
    assert [each["request_id"] for each in held["lists"]] == [as_guest["request_id"], shown["request_id"]]
    tiles = [(item["item_id"], item["seen"]) for item in held["lists"][1]["items"]]
    assert tiles == list(zip(ids(shown), [False, True, False], strict=True))
    assert server.http.get("/sessions/s1/export").status_code == 409

    server.get("/recommend/never stored")
    assert len(server.get("/users/never stored/export")["lists"]) == 1
    server.call("DELETE", "/users/u7")
    assert server.http.get("/users/u7/export").status_code == 404


@pytest.mark.slow
def test_the_disclosure_follows_the_policy_and_is_sealed_with_a_report(start_api, trained_home):
    server, started = start_api(copy_of=trained_home), time.time()

    def words(disclosure):
        return "\n".join(line for section in disclosure["sections"] for line in section["statements"])

    before = server.get("/disclosure")
    card = server.get(f"/models/{before['model_version']}")
    assert {each["name"] for each in before["signals"]} == {each["name"] for each in card["signals"] if each["used"]}
    alone = {each["name"]: each["ndcg_alone"] for each in card["signals"]}
    figures = [alone[each["name"]] for each in before["signals"]]
    assert figures == sorted(figures, reverse=True) and figures[0] > figures[-1]
    assert alone["similar_users"] == next(each["ndcg"] for each in card["rules"] if each["name"] == "similar users")
    order = before["sections"][0]["statements"]
    assert order[2 : 2 + len(figures)] == [f"{each['description']}." for each in before["signals"]]
    assert not any("%" in line or "_" in line for line in order) and "a weighted sum" in words(before)
    assert "No item is promoted" in words(before) and "No paid weights" in words(before)

    server.send(items=[{"item_id": "<b>i</b>", "numbers": {"margin": 2}}])
    paid = {"attribute": "aisle", "justification": "reward", "weights": {"aisle-0": 2, "aisle-1": 1}, "min_ratio": 0.2}
    policy = {
        "targets": [{"attribute": "provider", "group": "indie", "min_share": 0.3}, paid],
        "promotions": [
            {"name": "now", "item_ids": ["<b>i</b>"], "pin": 1},
            {"name": "over", "item_ids": ["i77"], "boost": 2, "from": OPENING, "to": CLOSING},
        ],
        "value": "margin",
        "arms": [{"name": "bold", "share": 0.1, "accuracy_budget": 0.2}],
    }
    server.call("PUT", "/policy", policy)
    after = server.get("/disclosure")
    for said in (
        "provider indie: at least 30%",
        "what sellers pay",
        "by its margin",
        "pinned at rank 1",
        "10% of users",
    ):
        assert said in words(after)
    assert not any(said in words(after) for said in ("i77", "No item is promoted", "No paid weights"))
    page = server.http.get("/disclosure", headers={"Accept": "text/html"}).text
    assert "&lt;b&gt;i&lt;/b&gt; pinned" in page and "<b>" not in page

    report = "/reports/" + server.post("/reports", {"from": started, "to": time.time()})["report_id"]
    assert server.get(report)["disclosure"]["sections"] == after["sections"]
    assert "what sellers pay" in server.http.get(report, params={"format": "html"}).text
