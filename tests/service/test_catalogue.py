"""Once the shop has given its catalogue, ids that only events name are in no list and no denominator."""

import time

import numpy as np
import pytest

from multifr.data.events import Events
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training.snapshot import take_snapshot
from multifr.trainer.pipeline.holdout import hold_out
from tests import shop

STRAYS = {"null", "POSTAGE"}
ORDERS = [{"user_id": f"u{user}", "item_id": stray} for user in range(60, 120) for stray in sorted(STRAYS)]


def strays_by_kind_of_list(api):
    lists = [
        api.get("/recommend/u1", k=500),
        api.get("/recommend/u1", k=500, policy="top_k", context="i1"),
        api.get("/recommend/u60", k=500, repeats="only"),
        api.get("/similar/i1", k=500),
        api.post("/recommend", {"history": ["i1"], "k": 500}),
        api.post("/recommend", {"user_ids": ["u2"], "k": 500})["results"][0],
        api.post("/rank", {"user_id": "u1", "item_ids": [*STRAYS, "i1"]}),
        api.post("/page", {"session_id": "s", "rows": [{"k": 500}]})["rows"][0],
    ]
    return {frozenset(STRAYS & {item["item_id"] for item in each["items"]}) for each in lists}


@pytest.mark.slow
def test_strays_are_left_out_until_they_are_given_or_the_policy_lets_them_in(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    api.send(interactions=ORDERS)
    assert strays_by_kind_of_list(api) == {frozenset()}
    state = {"catalogue_only": True, "catalogued": shop.N_ITEMS, "left_out": 2, "examples": ["null", "POSTAGE"]}
    assert state.items() <= api.get("/catalogue").items()
    assert "Only events name it" in api.get("/lookup/item", item_id="null")["findings"][0]
    moment = time.time()
    assert api.get("/audit/fairness")["producer"]["items"] == shop.N_ITEMS

    api.call("PATCH", "/policy", {"catalogue_only": False})
    assert strays_by_kind_of_list(api) == {frozenset(STRAYS)}
    assert api.get("/audit/fairness", **{"from": moment})["producer"]["items"] == shop.N_ITEMS + 2
    assert api.get("/audit/fairness", to=moment)["producer"]["items"] == shop.N_ITEMS

    api.call("PATCH", "/policy", {"catalogue_only": None})
    api.send(items=[{"item_id": "POSTAGE"}])
    assert strays_by_kind_of_list(api) == strays_by_kind_of_list(api.restart()) == {frozenset({"POSTAGE"})}


@pytest.mark.slow
def test_a_shop_that_sends_events_and_labels_a_few_items_lists_all_unless_the_policy_says_no(start_api):
    api = start_api()
    api.send(interactions=shop.INTERACTIONS)
    assert "every list would be empty" in api.http.patch("/policy", json={"catalogue_only": True}).json()["detail"]
    api.send(items=shop.ITEMS[:10])
    api.train()
    everything = api.listed("stranger", k=500)
    assert len(everything) == len({event["item_id"] for event in shop.INTERACTIONS})

    floor = {"catalogue_only": True, "targets": [{"attribute": "provider", "group": "chain", "max_share": 0.2}]}
    assert [bound["group"] for bound in api.post("/policy/preview", floor)["unreachable"]] == ["chain"]
    api.call("PATCH", "/policy", {"catalogue_only": True})
    assert set(api.listed("stranger", k=500)) == {item["item_id"] for item in shop.ITEMS[:10]}
    api.call("PUT", "/policy", {})
    assert len(api.listed("stranger", k=500)) == len(everything)

    api.send(items=shop.ITEMS[:150])
    assert set(api.listed("stranger", k=500)) == {item["item_id"] for item in shop.ITEMS[:150]}
    with Store.open(Settings(home=api.home), migrated=True) as store:
        data = take_snapshot(store.records).data
    assert data.available.sum() == data.products.sum() == 150


@pytest.mark.parametrize("dated", [True, False])
def test_training_is_judged_only_on_what_can_be_listed(dated):
    rng, products = np.random.default_rng(0), np.arange(50) >= 5
    events = Events.of(rng.integers(0, 200, 4000), rng.integers(0, 50, 4000), np.arange(4000.0) if dated else None)
    holdout = hold_out(events, [""], products, True, products=products)
    assert holdout.future == dated
    assert products[np.concatenate([moment.relevant for moment in holdout.moments])].all()


def test_a_blocked_sellers_deleted_item_stays_blocked_when_it_comes_back(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    api.call("PUT", "/policy", {"blocked": [{"attribute": "provider", "group": "indie"}]})
    for item in ("i4", "i9", "i5"):
        api.call("DELETE", f"/items/{item}")
    api.send(items=[{"item_id": item, "available": True} for item in ("i4", "i5")])
    api.send(items=[{"item_id": "i9", "groups": {"provider": "chain"}}])
    assert {"i4", "i9", "i5"} & set(api.listed("stranger", k=500)) == {"i9", "i5"}
