import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multifr.fairness import attention
from multifr.service.lists import shortcut
from multifr.store.changelog import head
from tests import shop
from tests.servers import wait_for
from tests.shop import tiles

FLOOR = {"attribute": "provider", "group": "indie", "min_share": 0.45}


def learnt(api, placement=None):
    return next((each for each in api.get("/attention")["placements"] if each["placement"] == placement), None)


def runtime(api):
    return api.app._app._runtime


def logged(api, monkeypatch, method):
    """The arguments of each call that the list log gets from now on."""
    calls, original = [], getattr(runtime(api).list_log, method)
    monkeypatch.setattr(runtime(api).list_log, method, lambda *given: (calls.append(given), original(*given)))
    return calls


def position(api):
    return runtime(api).store.records.fetch(head)


@pytest.mark.parametrize("ids", [{}, {"user_id": "u1"}, {"session_id": "s1", "timestamp": 1.7e9}, {"value": 1}])
def test_a_tile_needs_no_visitor_counts_once_and_writes_no_record(shop_server, monkeypatch, ids):
    api, placement, heard = shop_server, f"grid {ids}", []
    monkeypatch.setattr(runtime(api).live.impressions, "listeners", [lambda _, items, __: heard.extend(items)])
    before, calls = position(api), logged(api, monkeypatch, "append_impressions")
    reply = api.get("/recommend/u1", k=4, placement=placement)
    strays = [tiles(reply, **ids)[0] | {"item_id": item} for item in ("no such item", shop.HISTORIES["u1"][0])]
    for _ in range(2):
        assert api.post("/interactions", {"interactions": tiles(reply, 2, **ids) + strays}) == {"accepted": 4}
    assert runtime(api).live.items.of(np.array(heard)) == [item["item_id"] for item in reply["items"][:2]]
    assert [request_id for request_id, _ in calls] == [reply["request_id"]] * 2 and position(api) == before
    assert learnt(api, placement)["attention"] == pytest.approx([1, 0.9, 0.32, 0.256])


def test_other_impressions_are_stored_and_a_login_by_one_still_joins(shop_server):
    api = shop_server
    api.send(interactions=[{"session_id": "visit", "item_id": "i1", "event_type": "view"}])
    reply = api.post("/recommend", {"session_id": "visit", "k": 5})
    for _ in range(2):
        api.send(interactions=tiles(reply, user_id="ann", session_id="visit"))
    assert api.get("/users/ann")["interactions"] == 2
    own = [{"user_id": "ann", "item_id": f"i{n}", "event_type": "impression"} for n in range(2)]
    api.send(interactions=[*tiles(reply, user_id="ann"), own[0], own[1] | {"request_id": "the shop's own"}])
    assert api.get("/users/ann")["interactions"] == 4


def test_a_refused_batch_reports_nothing_and_names_its_row(shop_server):
    reply = shop_server.get("/recommend/u1", k=2, placement="refused")
    for row, words in [
        ({"user_id": "u1", "item_id": "i1", "event_type": "rating", "value": 80}, "interactions[2].value"),
        (tiles(reply)[0] | {"request_id": "cut short"}, "interactions[2]: give the list's `request_id`"),
        (tiles(reply)[0] | {"event_type": "click"}, "interactions[2]: give a `user_id`"),
    ]:
        refusal = shop_server.http.post("/interactions", json={"interactions": [*tiles(reply), row]})
        assert refusal.status_code == 422 and words in refusal.json()["detail"]
    assert learnt(shop_server, "refused") is None


FIELDS = {
    "item_id": ["i1", 7, "", None, True, 1.5, "\0"],
    "request_id": ["0" * 32, "0" * 32 + "\n", "A" * 32, 10**31, None],
    "event_type": ["impression", "Impression", "view_item_list"],
    "user_id": ["u1", 7, None, "", "\x1fguest:s"],
    "timestamp": ["2026-01-01", 20260101, "soon", None],
    "returned": [False, "no"],
    "rank": [1],
}


@given(st.lists(st.sampled_from([(name, value) for name, values in FIELDS.items() for value in values]), max_size=2))
def test_the_shortcut_takes_tiles_as_fastapi_does(shop_server, monkeypatch, changes):
    row = {"item_id": "i1", "request_id": "0" * 32, "event_type": "impression"} | dict(changes)

    def send(patch):
        calls = logged(shop_server, patch, "append_impressions")
        reply = shop_server.http.post("/interactions", json={"interactions": [row]})
        return reply.status_code, reply.headers["content-type"], reply.json(), list(calls)

    with monkeypatch.context() as patch:
        direct = send(patch)
        patch.setattr(shortcut, "report_if_only_tiles", lambda *_: None)
        assert send(patch) == direct


def test_an_erased_users_tiles_bring_nothing_back(shop_server):
    reply = shop_server.get("/recommend/u9", placement="erased")
    shop_server.call("DELETE", "/users/u9")
    shop_server.send(interactions=tiles(reply, user_id="u9"))
    assert shop_server.http.get("/users/u9").status_code == 404 and learnt(shop_server, "erased") is None


def test_lists_say_their_measure_and_whether_the_visitor_is_a_newcomer(shop_server, monkeypatch):
    api, calls = shop_server, logged(shop_server, monkeypatch, "append")
    api.send(interactions=tiles(api.get("/recommend/u1", placement="home")))
    for body in ({"user_ids": ["u1", "nobody"], "record": True}, {"session_id": "new"}, {"history": ["i1"]}):
        api.post("/recommend", body | {"placement": "home"})
    api.call("PUT", "/policy", {"measure": "seen", "placements": {"home": {"measure": "served"}}})
    for placement in ("home", "footer"):
        api.get("/recommend/u1", placement=placement)
    assert learnt(api, "home").items() >= {"measure": "served", "set_by_policy": True}.items()
    api.call("PUT", "/policy", {})
    assert [served.measure for (served,) in calls] == ["served", *["seen"] * 4, "served", "seen"]
    assert [served.newcomer for (served,) in calls] == [False, False, True, True, False, False, False]
    refusal = api.http.put("/policy", json={"placements": {"home": {"measure": "clicked"}}})
    assert refusal.status_code == 422 and "placements.home.measure" in refusal.json()["detail"]


@pytest.mark.parametrize("purpose", ["prefetch", "prefetch;prerender"])
def test_a_prefetched_list_is_not_logged(shop_server, monkeypatch, purpose):
    calls = logged(shop_server, monkeypatch, "append")
    for headers in ({"Sec-Purpose": purpose}, {}):
        assert not calls and shop_server.http.get("/recommend/u1", headers=headers).json()["items"]
        for path, body in [
            ("/recommend", {"session_id": "s"}),
            ("/page", {"user_id": "u1", "rows": [{}]}),
            ("/rank", {"user_id": "u1", "item_ids": ["i1", "i2"]}),
        ]:
            assert shop_server.http.post(path, json=body, headers=headers).is_success
    assert len(calls) == 4


@pytest.mark.slow
def test_a_floor_holds_on_tiles_that_another_replica_hears_of_until_reports_stop(start_api, trained_home, monkeypatch):
    replicas, rng, seen = [start_api(copy_of=trained_home)], np.random.default_rng(0), []
    replicas[0].call("PUT", "/policy", {"targets": [FLOOR]})
    replicas.append(start_api())

    def serve(api, count):
        users = [f"u{user}" for user in rng.integers(shop.N_USERS, size=count)]
        return api.post("/recommend", {"user_ids": users, "k": 12, "record": True})["results"]

    for turn in range(30):
        serving, hearing = replicas[turn % 2], replicas[1 - turn % 2]
        seen.append([tile for reply in serve(serving, 60) if rng.random() > 0.2 for tile in tiles(reply, 8)])
        hearing.send(interactions=seen[-1])
        if turn < 2:
            wait_for(lambda: all(map(learnt, replicas)), "the reports to be passed on")
    indie = [int(tile["item_id"][1:]) % 5 == 4 for batch in seen[10:] for tile in batch]
    assert np.mean(indie) == pytest.approx(0.45, abs=0.02)
    assert learnt(replicas[0])["attention"] == pytest.approx([1] * 8 + [0] * 4, abs=0.03)

    def stopped():
        serve(replicas[0], 50)
        return all(learnt(api)["measure"] == "served" for api in replicas)

    monkeypatch.setattr(attention, "SILENCE_SECONDS", 0)
    wait_for(stopped, "the fall back")
    replicas[1].stop()
    restarted = start_api()
    assert learnt(restarted)["reports_stopped"]
    assert 'multifr_impressions_stopped{placement=""} 1.0' in restarted.http.get("/metrics").text
