"""A guest's way through the API, on two replicas."""

import pytest

from tests.servers import wait_for
from tests.shop import HISTORIES, aisle

CLICKED = ["i2", "i6", "i10", "i14"]


def for_session(api, session, **options):
    return api.post("/recommend", {"session_id": session, "k": 10, "policy": "top_k", "record": False} | options)


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


@pytest.mark.slow
def test_a_guest_gets_personal_lists_joins_a_user_on_every_replica_and_is_erased_with_them(start_api, trained_home):
    first, second = start_api(copy_of=trained_home), start_api()
    # A session is not the user of the same name.
    shown = for_session(first, "u1", record=True)
    assert (shown["source"], shown["user_id"]) == ("popular", None)
    click = {"session_id": "u1", "item_id": ids(shown)[0], "request_id": shown["request_id"]}
    events = [click, *({"session_id": "u1", "item_id": item} for item in CLICKED if item != click["item_id"])]
    events = [event | {"timestamp": "2024-05-01T10:00:00Z"} for event in events]
    first.send(interactions=events)
    wait_for(lambda: for_session(second, "u1")["source"] == "fold_in", "the replica to know the guest")
    as_guest = ids(for_session(second, "u1"))
    assert sum(aisle(item) == 2 for item in as_guest) >= 7 and not {*as_guest} & {*CLICKED}
    assert first.get("/users/u1")["interactions"] == len(HISTORIES["u1"])

    first.send(interactions=[{"session_id": "u1", "user_id": "ann", "item_id": as_guest[0]}, *events])
    assert first.get("/users/ann")["interactions"] == len(events) + 1
    for api in (first, second):
        wait_for(lambda api=api: api.get("/recommend/ann", record=False)["source"] == "fold_in", "the join")
        assert not {*api.listed("ann", k=500, record=False)} & {*CLICKED, as_guest[0]}
        joined = for_session(api, "u1")
        assert (ids(joined), joined["user_id"]) == (api.listed("ann", k=10, policy="top_k", record=False), None)
    audit = first.get("/audit/fairness", policy="top_k")
    assert (audit["lists"], audit["users"]) == (1, 1)

    first.call("DELETE", "/users/ann")
    first.send(interactions=events)
    for api in (first, second):
        wait_for(lambda api=api: for_session(api, "u1")["source"] == "popular", "the erasure")
    assert first.get("/audit/fairness", policy="top_k")["lists"] == 0


@pytest.mark.slow
def test_guests_clicks_are_feedback_and_train_the_model(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    for session in range(12):
        shown = for_session(api, session, record=True)
        api.send(interactions=[{"session_id": session, "item_id": ids(shown)[0]}])
    assert api.get("/audit/fairness", policy="top_k")["consumer"]["overall"]["ndcg"] == 1
    api.send(items=[{"item_id": "only-guests"}])
    api.send(interactions=[{"session_id": session, "item_id": "only-guests"} for session in range(12)])
    api.post(f"/models/{api.train()}/activate")
    assert for_session(api, 0)["source"] == "model"
    assert "only-guests" not in api.listed("u0", k=500, filter="popularity:0")
    assert "only-guests" in api.listed("u0", k=500)


@pytest.mark.slow
def test_a_guest_who_never_logged_in_is_erased_by_their_session(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    events = [{"session_id": "u1", "item_id": item, "timestamp": "2024-05-01T10:00:00Z"} for item in CLICKED]
    api.send(interactions=[*events, {"session_id": "a/b", "user_id": "ann", "item_id": "i2"}])
    assert for_session(api, "u1", record=True)["source"] == "fold_in"
    for_session(api, "only-looked", record=True)
    assert api.get("/audit/fairness", policy="top_k")["lists"] == 2

    assert api.call("DELETE", "/sessions/u1") == {"deleted": "u1"}
    api.send(interactions=events)
    assert for_session(api, "u1")["source"] == "popular"
    statuses = [api.http.delete(f"/sessions/{session}").status_code for session in ("u1", "only-looked", "a%2Fb")]
    assert statuses == [404, 404, 409]
    assert api.get("/audit/fairness", policy="top_k")["lists"] == 0
    assert [api.get(f"/users/{user}")["interactions"] for user in ("u1", "ann")] == [len(HISTORIES["u1"]), 1]
