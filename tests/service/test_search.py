"""POST /rank with a search engine's scores."""

import numpy as np
import pytest

from tests import shop

BOUGHT = shop.HISTORIES["u1"][0]
FRESH = [f"i{n}" for n in range(shop.N_ITEMS) if f"i{n}" not in shop.HISTORIES["u1"]]


def search(server, ids, scores=None, **options):
    scores = list(range(len(ids), 0, -1)) if scores is None else scores
    return server.post("/rank", {"user_id": "u1", "item_ids": ids, "scores": scores, "record": False, **options})


def ids_of(reply):
    return [item["item_id"] for item in reply["items"]]


def test_the_top_hit_stays_on_top_on_any_scale_and_ties_go_by_taste(shop_server):
    hits, bm25 = [FRESH[-1], *FRESH[:16]], np.array([14.0, *np.linspace(8, 2, 16)])
    scales = bm25, bm25 / 100 + 0.7, bm25 - 99
    first, *others = (ids_of(search(shop_server, hits, scores.tolist(), seed=1)) for scores in scales)
    assert others == [first, first] and first[0] == hits[0] and first != hits and sorted(first) == sorted(hits)
    by_taste = shop_server.post("/rank", {"user_id": "u1", "item_ids": hits, "policy": "top_k", "record": False})
    assert search(shop_server, hits, [0.5] * 17, policy="top_k")["items"] == by_taste["items"]


@pytest.mark.parametrize("k", [1, 2, 3, 5, 20])
def test_pages_hold_every_hit_once_and_the_unknown_keep_their_place(shop_server, k):
    hits = ["x1", "x2", BOUGHT, *FRESH[:3], "x3", *FRESH[3:6], "x4"]
    items, cursor = [], None
    while cursor or not items:
        reply = search(shop_server, [*hits, "x1"], k=k, cursor=cursor, explain=True, details=True, record=True)
        items, cursor = items + reply["items"], reply["next_cursor"]
    assert sorted(item["item_id"] for item in items) == sorted(hits)
    assert [item["rank"] for item in items] == list(range(1, 12)) and all(item["reasons"]["text"] for item in items)
    assert [item["rank"] for item in items if item["item_id"][0] == "x"] == [1, 2, 7, 11]


def test_rules_stock_and_pins_still_hold(shop_server):
    gone, pinned = FRESH[-1], FRESH[-2]
    shop_server.send(items=[{"item_id": gone, "available": False}])
    # The click gives it a key, but it is still not in the catalogue.
    shop_server.send(interactions=[{"user_id": "u9", "item_id": "clicked", "event_type": "click"}])
    hits = ["clicked", "x", gone, BOUGHT, "i0", pinned]
    assert {*hits} - {*ids_of(search(shop_server, hits))} == {gone}
    assert {*ids_of(search(shop_server, hits, exclude=["x", "i0"], repeats="never"))} == {"clicked", pinned}
    assert ids_of(search(shop_server, ["x", "i0", "i1"], filter=["aisle:aisle-0"])) == ["i0"]
    assert ids_of(search(shop_server, ["x", BOUGHT, pinned], repeats="only")) == [BOUGHT]
    assert ids_of(search(shop_server, [])) == []
    shop_server.call("PUT", "/policy", {"promotions": [{"name": "Ours", "item_ids": [FRESH[0], pinned], "pin": 1}]})
    assert ids_of(search(shop_server, ["x", BOUGHT, pinned])) == [pinned, "x", BOUGHT]
    shop_server.call("PUT", "/policy", {})
    shop_server.send(items=[{"item_id": gone, "available": True}])


@pytest.mark.parametrize("scores", ["[1]", '[1, "high"]', "[1, 1e999]", '{"i0": 1}'])
def test_bad_scores_are_refused_by_name(shop_server, scores):
    reply = shop_server.http.post("/rank", content=f'{{"user_id": "u1", "item_ids": ["i0", "i1"], "scores": {scores}}}')
    assert reply.status_code == 422 and "scores" in reply.json()["detail"]
