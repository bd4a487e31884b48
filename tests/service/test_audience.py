"""An item's audience. The oracle is each user's own list."""

import pytest

from multifr.service import mail
from tests import shop


def audience(server, item_id, k):
    return {user["user_id"]: user["score"] for user in server.get(f"/audience/{item_id}", k=k)["users"]}


def test_it_holds_those_whose_own_lists_give_the_item_the_highest_chance(shop_server):
    others = [f"i{n}" for n in range(shop.N_ITEMS) if n != 21]
    lists = shop_server.post("/recommend", {"user_ids": list(shop.HISTORIES), "exclude": others})["results"]
    chances = {each["user_id"]: each["items"][0]["score"] for each in lists if each["items"]}
    found = audience(shop_server, "i21", 1000)
    assert found == pytest.approx(chances, rel=1e-3) and len(found) < shop.N_USERS
    assert list(found.values()) == sorted(found.values(), reverse=True)
    assert list(audience(shop_server, "i21", 10)) == list(found)[:10]


def test_a_shortlist_finds_most_of_them_and_those_who_came_since_training(shop_server, monkeypatch):
    shop_server.send(interactions=[{"user_id": "late", "item_id": f"i{n}"} for n in (1, 5, 9, 13, 17, 25)])
    everybody = audience(shop_server, "i21", 1000)
    monkeypatch.setattr(mail, "_SCORED_USERS", 80)
    monkeypatch.setattr(mail, "_SCORED_FOR_EACH", 0)
    found = audience(shop_server, "i21", 1000)
    assert len(found) <= 80 and "late" in found and len(found.keys() & list(everybody)[:20]) >= 16


def test_it_leaves_out_guests_the_erased_and_those_without_a_past(shop_server):
    before = audience(shop_server, "i22", 1000)
    shop_server.send(users=[{"user_id": "idle"}], interactions=[{"session_id": "s", "item_id": "i2"}])
    shop_server.http.delete(f"/users/{(first := next(iter(before)))}").raise_for_status()
    assert audience(shop_server, "i22", 1000).keys() == before.keys() - {first}
    page = shop_server.get("/users", limit=200)
    ids = page["user_ids"] + shop_server.get("/users", cursor=page["next_cursor"])["user_ids"]
    assert {*ids} - {"late"} == {*shop.HISTORIES, "idle"} - {first} and len(ids) == page["total"]


def test_a_new_item_has_one_and_a_refusal_names_its_cause(shop_server):
    shop_server.send(items=[{"item_id": "a/b", "groups": {"aisle": "aisle-3"}}, {"item_id": "i7", "available": False}])
    assert len(audience(shop_server, "a%2Fb", 5)) == 5
    for path, status, cause in [("nothing", 404, "no item"), ("i7", 409, "unavailable"), ("i1?k=0", 422, "k")]:
        reply = shop_server.http.get(f"/audience/{path}")
        assert reply.status_code == status and cause in reply.json()["detail"]
