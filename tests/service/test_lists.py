from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.shop import HISTORIES, ITEMS, N_ITEMS, aisle

ALL_ITEMS = {item["item_id"] for item in ITEMS}
INDIE = {item["item_id"] for item in ITEMS if item["groups"]["provider"] == "indie"}


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def share_of_aisle(items, number):
    return sum(aisle(item) == number for item in items) / len(items)


def buy(server, user_id, items, **fields):
    server.send(interactions=[{"user_id": user_id, "item_id": item, **fields} for item in items])


def test_a_list_follows_the_users_taste_and_leaves_out_their_history(shop_server):
    response = shop_server.http.get("/recommend/u1")
    reply = response.json()
    assert response.headers["cache-control"] == "no-store"
    assert (reply["user_id"], reply["policy"], reply["source"]) == ("u1", "fair", "model")
    assert reply["model_version"] == shop_server.get("/models")["models"][0]["version"]
    assert [item["rank"] for item in reply["items"]] == list(range(1, 21))
    assert share_of_aisle(ids(reply), 1) >= 0.6
    assert not set(ids(reply)) & set(HISTORIES["u1"])


def test_fair_lists_are_sampled_unless_a_seed_fixes_them(shop_server):
    assert shop_server.listed("u2") != shop_server.listed("u2")
    assert len({tuple(shop_server.listed("u2", seed=5, record=False)) for _ in range(3)}) == 1


def test_top_k_is_the_plain_order_and_scores_carry_no_price_or_noise(shop_server):
    plain = {
        item["item_id"]: item["score"] for item in shop_server.get("/recommend/u3", policy="top_k", k=500)["items"]
    }
    assert list(plain.values()) == sorted(plain.values(), reverse=True)
    fair = {item["item_id"]: item["score"] for item in shop_server.get("/recommend/u3")["items"]}
    assert fair == pytest.approx({item: plain[item] for item in fair}, abs=1e-5)


def test_an_unknown_user_gets_a_labelled_fallback(shop_server):
    reply = shop_server.get("/recommend/nobody", policy="top_k")
    assert (reply["source"], len(reply["items"]), bool(reply["model_version"])) == ("popular", 20, True)
    assert sum(int(item[1:]) < 40 for item in ids(reply)) >= 18
    assert shop_server.http.get("/users/nobody").status_code == 404


def test_an_interaction_takes_its_item_out_of_the_next_list(shop_server):
    liked, disliked = shop_server.listed("u4", policy="top_k", k=2)
    buy(shop_server, "u4", [liked])
    buy(shop_server, "u4", [disliked], positive=False)
    assert ALL_ITEMS - set(shop_server.listed("u4", k=500)) == {*HISTORIES["u4"], liked, disliked}


def test_new_interactions_move_a_known_user(shop_server):
    before = share_of_aisle(shop_server.listed("u8", policy="top_k"), 3)
    buy(shop_server, "u8", [f"i{n}" for n in range(3, 100, 4)])
    assert share_of_aisle(shop_server.listed("u8", policy="top_k"), 3) > before


def test_three_interactions_give_a_new_user_or_a_guest_a_personal_list(shop_server):
    history = ["i2", "i6", "i10"]
    buy(shop_server, "newcomer", history)
    newcomer = shop_server.get("/recommend/newcomer", policy="top_k")
    guest = shop_server.post("/recommend", {"history": [*history, "no such item"], "policy": "top_k"})
    assert (newcomer["source"], guest["source"], guest["user_id"]) == ("fold_in", "fold_in", None)
    assert ids(newcomer) == ids(guest)
    assert share_of_aisle(ids(guest), 2) >= 0.6
    assert not set(history) & set(ids(guest))


def test_an_unavailable_item_is_gone_from_every_source_and_lists_stay_full(shop_server):
    def every_source(k):
        options = {"k": k, "policy": "top_k"}
        return [
            shop_server.listed("nobody", **options),
            shop_server.listed("u5", **options),
            shop_server.listed("u5", k=k),
            ids(shop_server.post("/recommend", {"history": ["i1"], **options})),
            ids(shop_server.post("/rank", {"user_id": "u5", "item_ids": sorted(ALL_ITEMS), **options})),
            ids(shop_server.get("/similar/i1", k=k)),
        ]

    gone = {items[0] for items in every_source(1)}
    shop_server.send(items=[{"item_id": item, "available": False} for item in gone])
    lists = every_source(150)
    shop_server.send(items=[{"item_id": item, "available": True} for item in gone])
    assert all(len(items) == 150 and not gone & set(items) for items in lists)
    assert gone <= set(shop_server.listed("nobody", k=500))


def test_a_new_item_is_recommended_from_its_groups_until_it_is_deleted(shop_server):
    shop_server.send(items=[{"item_id": "fresh", "groups": {"aisle": "aisle-2", "provider": "indie"}}])
    in_aisle, elsewhere = (shop_server.listed(user, policy="top_k", k=500).index("fresh") for user in ("u6", "u7"))
    shown = shop_server.post("/recommend", {"user_ids": list(HISTORIES) * 2, "record": True})["results"]
    shop_server.call("DELETE", "/items/fresh")
    assert in_aisle < elsewhere
    assert any("fresh" in ids(reply) for reply in shown)
    assert "fresh" not in shop_server.listed("u6", k=500)


def test_pages_never_repeat_and_their_ranks_continue(shop_server):
    pages = [shop_server.get("/recommend/u9", k=50)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(shop_server.get("/recommend/u9", k=50, cursor=cursor))
    items = [item for page in pages for item in page["items"]]
    assert sorted(item["item_id"] for item in items) == sorted(ALL_ITEMS - set(HISTORIES["u9"]))
    assert [item["rank"] for item in items] == list(range(1, len(items) + 1))
    assert shop_server.http.get("/recommend/u10", params={"cursor": pages[0]["next_cursor"]}).status_code == 422


@pytest.mark.parametrize("policy", ["fair", "top_k"])
def test_filters_and_exclusions_leave_exactly_the_eligible_items(shop_server, policy):
    filters = ["aisle:aisle-0", "Aisle: AISLE-1", "provider:indie"]
    listed = shop_server.listed("u11", policy=policy, k=100, filter=filters, exclude=["i4", "i9", "no such item"])
    assert sorted(listed) == sorted({item for item in INDIE if aisle(item) < 2} - {"i4", "i9", *HISTORIES["u11"]})
    assert shop_server.listed("u11", policy=policy, filter="aisle:emptied") == []


def test_a_user_who_has_seen_everything_gets_an_empty_list_and_the_batch_goes_on(shop_server):
    buy(shop_server, "collector", ALL_ITEMS)
    results = shop_server.post("/recommend", {"user_ids": ["u12", "collector", "nobody"], "k": 5})["results"]
    assert [(reply["user_id"], len(reply["items"])) for reply in results] == [
        ("u12", 5),
        ("collector", 0),
        ("nobody", 5),
    ]


def test_rank_orders_the_callers_candidates(shop_server):
    candidates = [f"i{n}" for n in range(100, 130)]
    body = {"user_id": "u13", "item_ids": [*candidates, candidates[0], "no such item"], "k": 100}
    plain = [item for item in shop_server.listed("u13", policy="top_k", k=N_ITEMS) if item in candidates]
    assert ids(shop_server.post("/rank", body | {"policy": "top_k"})) == plain
    assert sorted(ids(shop_server.post("/rank", body | {"filter": ["provider:indie"]}))) == sorted(INDIE & set(plain))


def test_similar_items_share_the_aisle(shop_server):
    similar = ids(shop_server.get("/similar/i3", k=10))
    assert "i3" not in similar
    assert share_of_aisle(similar, 3) >= 0.8


def test_an_explanation_names_history_items_and_the_move(start_api, trained_home):
    # A shop of its own: after the other tests' events, a recount may fall between the two requests.
    server = start_api(copy_of=trained_home)
    plain = server.listed("u14", policy="top_k", k=500)
    for item in server.get("/recommend/u14", explain=True)["items"]:
        reasons = item["reasons"]
        assert set() < set(reasons["because_of"]) <= set(HISTORIES["u14"])
        assert reasons["plain_rank"] == plain.index(item["item_id"]) + 1 == item["rank"] + reasons["moved_by_fairness"]


def test_only_shown_lists_are_logged(shop_server):
    def logged():
        return shop_server.get("/audit/fairness")["lists"]

    before = logged()
    shop_server.get("/recommend/u15", record=False)
    shop_server.post("/recommend", {"user_ids": ["u15", "u16"]})
    shop_server.get("/similar/i1")
    assert logged() == before
    shop_server.get("/recommend/u15")
    shop_server.post("/recommend", {"user_ids": ["u15", "u16"], "record": True})
    shop_server.post("/recommend", {"history": ["i1"]})
    assert logged() == before + 4


def test_requests_that_are_drawn_together_each_get_their_own_answer(shop_server):
    def ask(n):
        params = {"policy": "top_k", "k": n - 99} | ({"cursor": "broken"} if n % 5 == 0 else {})
        response = shop_server.http.get(f"/recommend/u{n}", params=params)
        return set(ids(response.json())) if response.is_success else response.status_code

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, range(100, 148))) == [ask(n) for n in range(100, 148)]


def test_awkward_ids_are_each_their_own_and_round_trip(shop_server):
    awkward = ["a/b", "007", "7", "NA", "Zoë", "50%", "a b?c#d", "two\nlines", "'; DROP TABLE users; --", "x" * 256]
    awkward += ["a%2Fb", "007/export"]
    shop_server.send(items=[{"item_id": text} for text in awkward])
    shop_server.send(interactions=[{"user_id": text, "item_id": text} for text in awkward])
    for text in awkward:
        path = quote(text, safe="")
        stored = shop_server.get(f"/users/{path}")
        assert stored == {"user_id": text, "groups": {}, "personalise": True, "interactions": 1}
        reply = shop_server.get(f"/recommend/{path}", k=500)
        assert (reply["user_id"], set(ids(reply)) - ALL_ITEMS) == (text, set(awkward) - {text})
    for path, text in {"a/b": "a/b", "007/export": "007", "007%2Fexport/export": "007/export"}.items():
        assert shop_server.get(f"/users/{path}")["user_id"] == text
    shop_server.send(interactions=[{"user_id": 7, "item_id": 7}])
    assert shop_server.get("/users/7")["interactions"] == 1
    for text in awkward:
        assert shop_server.call("DELETE", f"/items/{quote(text, safe='')}") == {"deleted": text}
