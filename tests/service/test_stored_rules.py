"""A stored rule outlives what it names, and the catalogue's changes never lock the policy."""

from collections import Counter

import pytest

from multifr.fairness.policy import MAX_PLACEMENTS
from tests import shop

SALE = {"attribute": "promo", "group": "sale"}
POP_UP = {"attribute": "provider", "group": "pop-up"}
NAMING_ALL = {
    "targets": [
        SALE | {"min_share": 0.05},
        {"attribute": "promo", "justification": "compensation", "min_ratio": 0.5, "placement": "home"},
        {"attribute": "provider", "justification": "reward", "weights": {"pop-up": 1, "chain": 9}, "min_ratio": 0.5},
    ],
    "blocked": [{"attribute": "brand", "group": "fake"}],
    "burden_sharing": "tier",
    "placements": {
        "home": {"without": ["promo:sale"]},
        "sale": {"filter": ["Promo:sale"]},
        "varied": {"max_per": ["promo:1"]},
        "cheap": {"range": ["price:..5"]},
    },
    "arms": [{"name": "b", "share": 0.5, "targets": [POP_UP | {"max_share": 0.1}], "burden_sharing": "tier"}],
}


@pytest.fixture
def api(start_api, trained_home):
    return start_api(copy_of=trained_home)


@pytest.mark.slow
def test_lists_and_edits_go_on_when_all_that_the_policy_names_has_gone(api):
    labels = {"promo": "sale", "provider": "pop-up"}
    items = [
        {"item_id": "i1", "groups": labels, "numbers": {"price": 3}},
        {"item_id": "i2", "groups": {"brand": "fake"}},
    ]
    api.send(items=items, users=[{"user_id": "u1", "groups": {"tier": "gold"}}])
    api.call("PUT", "/policy", NAMING_ALL)
    api.send(items=[{"item_id": "i1", "groups": None, "numbers": None}], users=[{"user_id": "u1", "groups": None}])
    api.call("DELETE", "/items/i2")

    lengths = {"home": 5, "varied": 5, "sale": 0, "cheap": 0}
    for user in ("u1", "u2", "u3", "stranger"):
        assert {name: len(api.listed(user, placement=name, k=5)) for name in lengths} == lengths
    assert len(api.get("/similar/i5", placement="varied", k=5)["items"]) == 5
    assert len(api.listed("u1", placement="home", without=["promo:sale", "aisle:aisle-0"], k=5)) == 5
    assert api.get("/audit/fairness")["targets"]

    patched = api.call("PATCH", "/policy", {"accuracy_budget": 0.1, "placements": {"home": {"k": 3}}})
    assert [bound["group"] for bound in patched["unreachable"]] == ["sale"]
    for arm in ({}, {"arm": "b"}):
        assert api.call("POST", "/policy/preview", api.get("/policy"), **arm)["changes"] == []
    api.call("PUT", "/policy", NAMING_ALL)
    for new in (
        {"placements": {"home": {"without": ["promos:sale"]}}},
        {"placements": {"cheap": {"range": ["cost:..5"]}}},
        {"blocked": [POP_UP | {"group": "popup"}]},
        {"burden_sharing": "tiers"},
    ):
        assert api.http.patch("/policy", json=new).status_code == 422

    api.send(items=items)
    assert api.listed("stranger", placement="sale") == api.listed("stranger", placement="cheap") == ["i1"]
    assert not {"i1", "i2"} & set(api.listed("stranger", placement="home", k=500))


def test_floors_that_new_sellers_take_past_the_whole_give_way_alike(api):
    def sell(n_sellers):
        # By popularity, so that the last sellers have only what few people want.
        groups = ({"seller": number * n_sellers // shop.N_ITEMS} for number in range(shop.N_ITEMS))
        api.send(
            items=[{"item_id": item["item_id"], "groups": each} for item, each in zip(shop.ITEMS, groups, strict=True)]
        )

    sell(4)
    api.call("PUT", "/policy", {"targets": [{"attribute": "seller", "min_share": 0.2}]})
    sell(8)
    unreachable = api.call("PATCH", "/policy", {"accuracy_budget": 0.02})["unreachable"]
    assert [(bound["min_share"], bound["reachable"]) for bound in unreachable] == [(0.2, False)] * 8

    for _ in range(4):
        lists = api.post("/recommend", {"user_ids": list(shop.HISTORIES), "k": 10, "record": True})["results"]
    exposure, suited = Counter(), 0
    for drawn in lists:
        for item in drawn["items"]:
            exposure[int(item["item_id"][1:]) * 8 // shop.N_ITEMS] += 0.8 ** (item["rank"] - 1)
            suited += shop.aisle(item["item_id"]) == shop.aisle(drawn["user_id"])
    assert min(exposure[seller] for seller in range(8)) / exposure.total() > 0.1
    assert suited / (10 * len(lists)) > 0.9


def test_stray_placements_do_not_lock_out_the_policys_own(api):
    for first in range(0, MAX_PLACEMENTS, 20):
        api.post("/page", {"user_id": "u1", "rows": [{"placement": f"p{first + n}", "k": 1} for n in range(20)]})
    assert api.http.get("/recommend/u1?placement=home").status_code == 422
    target = {"attribute": "provider", "group": "indie", "min_share": 0.3, "placement": "basket"}
    api.call("PUT", "/policy", {"placements": {"home": {"k": 3}}, "targets": [target]})
    assert [len(api.listed("u1", placement=name)) for name in ("home", "basket", "p7")] == [3, 20, 20]
    assert api.http.get("/recommend/u1?placement=stray").status_code == 422
