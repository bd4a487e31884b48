from datetime import UTC, datetime

import pytest

from tests import shop

INDIE = {"attribute": "provider", "group": "indie", "min_share": 0.4}


def indie_share(server, passes):
    given = total = 0.0
    for _ in range(passes):
        for reply in server.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True})["results"]:
            for item in reply["items"]:
                total += 0.8 ** item["rank"]
                given += 0.8 ** item["rank"] * (int(item["item_id"][1:]) % 5 == 4)
    return given / total


@pytest.mark.slow
def test_a_target_holds_and_survives_a_restart_and_a_new_version(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    assert indie_share(server, 1) < 0.3
    server.call("PUT", "/policy", {"targets": [INDIE]})
    indie_share(server, 2)
    assert indie_share(server, 3) == pytest.approx(0.4, abs=0.01)

    # Prices that started from zero would leave this first pass more than two points short.
    server.restart()
    assert indie_share(server, 1) == pytest.approx(0.4, abs=0.02)

    version = server.train()
    server.post(f"/models/{version}/activate")
    assert indie_share(server, 4) == pytest.approx(0.4, abs=0.01)
    assert server.get("/policy")["targets"] == [INDIE]


def test_a_policy_reads_back_as_it_can_be_put_and_every_change_is_dated(shop_server):
    policy = {"targets": [INDIE], "burden_sharing": "Gender", "arms": [{"name": "b", "share": 0.5, "targets": []}]}
    started = datetime.now(UTC)
    first = shop_server.call("PUT", "/policy", policy)
    read = shop_server.get("/policy")
    assert read == policy | {"accuracy_budget": None, "allow_repeats": None, "blocked": []}
    assert len(shop_server.listed("u1")) == 20
    assert shop_server.call("PUT", "/policy", read)["revision"] == first["revision"] + 1
    shop_server.call("PUT", "/policy", {})
    newest, _, oldest = shop_server.get("/policy/history", limit=3)["revisions"]
    assert (newest["policy"]["targets"], oldest["policy"]) == ([], read)
    assert started.timestamp() - 2 <= datetime.fromisoformat(oldest["changed_at"]).timestamp()


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"targets": [INDIE | {"group": "indy"}]}, "indie"),
        ({"targets": [INDIE, INDIE | {"group": "chain", "min_share": 0.7}]}, "contradict"),
        ({"targets": [INDIE | {"min_share": 40}]}, "targets[0].min_share"),
        ({"target": []}, "target: unknown field"),
        ({"burden_sharing": "height"}, "gender"),
        ({"blocked": [{"attribute": "brand", "group": "x"}]}, "blocked[0] names the attribute 'brand'"),
        ({"arms": [{"name": "b", "share": 0.5, "model_version": "nope"}]}, "model_version"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause_and_changes_nothing(shop_server, policy, cause):
    before = shop_server.get("/policy/history")
    for method, path in (("PUT", "/policy"), ("POST", "/policy/preview")):
        reply = shop_server.http.request(method, path, json=policy)
        assert reply.status_code == 422
        assert cause in reply.json()["detail"]
    assert shop_server.get("/policy/history") == before


def test_an_unreachable_target_is_reported(shop_server):
    shop_server.send(items=[{"item_id": "i3", "groups": {"star": "yes"}}])
    policy = {"targets": [{"attribute": "star", "group": "yes", "min_share": 0.5}]}
    assert shop_server.post("/policy/preview", policy)["targets"][0]["status"] == "unreachable"
    assert [bound["group"] for bound in shop_server.call("PUT", "/policy", policy)["unreachable"]] == ["yes"]
    assert len(shop_server.listed("u1")) == 20
    shop_server.call("PUT", "/policy", {})


def test_a_preview_shows_what_a_policy_costs_and_changes_nothing(shop_server):
    before = shop_server.get("/policy/history"), shop_server.listed("u1", seed=1, record=False)
    policy = {"accuracy_budget": 0, "arms": [{"name": "b", "share": 0.5, "accuracy_budget": 0.3, "targets": [INDIE]}]}
    plain, bold = (shop_server.post(f"/policy/preview{query}", policy) for query in ("", "?arm=b"))
    assert plain["ndcg"] == pytest.approx(plain["top_k_ndcg"])
    assert bold["ndcg"] < plain["ndcg"]
    assert bold["exposure_gini"] < plain["exposure_gini"]
    assert bold["targets"][0]["status"] == "met"
    assert (shop_server.get("/policy/history"), shop_server.listed("u1", seed=1, record=False)) == before
    assert shop_server.http.post("/policy/preview?arm=c", json=policy).status_code == 422
