import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from multifr.errors import Unavailable
from multifr.service.live import details
from multifr.store.entities import profiles
from multifr.store.items.details import read_details
from multifr.store.rows import Item
from tests import shop
from tests.servers import wait_for

TILE = {"url": "/p/1?a=<b>", "image": None, "sizes": [1, 2.5, {"ü\0": None}], "big": 10**30}


def described(reply):
    return {item["item_id"]: (item["title"], item["numbers"], item["metadata"]) for item in reply["items"]}


def details_of(api, item_id):
    return described(api.post("/rank", {"user_id": "new", "item_ids": [item_id], "details": True}))[item_id]


def test_every_kind_of_list_has_details_when_asked_and_only_then(shop_server):
    api, numbers = shop_server, range(shop.N_ITEMS)
    api.send(items=[{"item_id": f"i{n}", "numbers": {"Price": n}, "metadata": {"url": f"/{n}"}} for n in numbers])
    stored = {f"i{n}": (f"Item {n}", {"Price": n}, {"url": f"/{n}"}) for n in numbers}

    def lists(**asked):
        return [
            api.get("/recommend/u1", **asked),
            api.get("/similar/i1", **asked),
            api.post("/recommend", {"session_id": "s", **asked}),
            api.post("/recommend", {"history": ["i1"], **asked}),
            api.post("/rank", {"user_id": "new", "item_ids": list(stored), **asked}),
            api.post("/page", {"user_id": "u1", "rows": [{"k": 1}, asked]})["rows"][1],
            *api.post("/recommend", {"user_ids": ["u1", "u2"], **asked})["results"],
            *api.post("/recommend", {"user_ids": [f"u{n}" for n in range(40)], **asked})["results"],
        ]

    for reply in lists(k=3, details=True):
        assert len(described(reply)) == 3 and described(reply).items() <= stored.items()
    assert all(set(item) == {"item_id", "rank", "score"} for reply in lists(k=3) for item in reply["items"])
    crowd = api.http.post("/recommend", json={"user_ids": ["u1"] * 201, "k": 100, "details": True})
    assert crowd.status_code == 422 and "20,000" in crowd.text


def test_details_follow_every_write_on_every_replica(start_api, trained_home):
    api, replica = start_api(copy_of=trained_home), start_api()
    assert details_of(api, "i1") == details_of(replica, "i1") == ("Item 1", {}, {})
    api.send(items=[{"item_id": "i1", "title": "Jug", "numbers": {"price": 3}, "metadata": TILE}])
    wanted = "Jug", {"price": 3}, {name: value for name, value in TILE.items() if value is not None}
    assert details_of(api, "i1") == wanted and api.get("/items/i1")["metadata"] == wanted[2]
    wait_for(lambda: details_of(replica, "i1") == wanted)
    api.call("DELETE", "/items/i1")
    api.send(items=[{"item_id": "i1"}])
    assert details_of(api, "i1") == (None, {}, {})


@pytest.mark.slow
def test_details_follow_an_import_and_its_undo(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    before = details_of(api, "i1")
    api.http.post("/imports?kind=items", content="item_id,url\ni1,/mug\n").raise_for_status()
    wait_for(lambda: details_of(api, "i1") == ("Item 1", {}, {"url": "/mug"}))
    api.call("DELETE", f"/imports/{api.get('/imports')['imports'][0]['import_id']}")
    wait_for(lambda: details_of(api, "i1") == before)


def test_what_was_read_before_a_change_is_not_kept(start_api, trained_home, monkeypatch):
    api = start_api(copy_of=trained_home)

    def overtaken(connection, item_ids):
        found = read_details(connection, item_ids)
        monkeypatch.undo()
        api.send(items=[{"item_id": "i1", "title": "Newer"}])
        return found

    monkeypatch.setattr(details, "read_details", overtaken)
    assert [details_of(api, "i1")[0] for _ in range(2)] == ["Item 1", "Newer"]

    def down(*_):
        raise Unavailable("The database is down.")

    monkeypatch.setattr(details, "read_details", down)
    assert [details_of(api, item_id) for item_id in ("i1", "i2")] == [("Newer", {}, {}), (None, None, None)]


PATCHES = st.none() | st.dictionaries(st.sampled_from("abc"), st.sampled_from([None, 0, "", "x", [None], {"d": 1}]))


@given(st.lists(st.lists(st.fixed_dictionaries({}, optional={"metadata": PATCHES}), max_size=3), max_size=3))
def test_names_left_out_stay_and_null_removes_however_patches_are_batched(store, batches):
    profiles.upsert_items(store.records, [Item(item_id="a", description="Stays", metadata=None)])
    wanted = {}
    for batch in batches:
        profiles.upsert_items(store.records, [Item(item_id="a", **row) for row in batch])
        for row in batch:
            wanted = {} if (patch := row.get("metadata", {})) is None else wanted | patch
    item = store.records.fetch(profiles.get_item, "a")
    assert item["metadata"] == {name: value for name, value in wanted.items() if value is not None}
    assert json.loads(store.records.fetch(read_details, ["a"])["a"].metadata) == item["metadata"]
    assert item["description"] == "Stays"


@pytest.mark.parametrize(
    "metadata",
    ['"/p/1"', "[]", '{"a": NaN}', r'{"a": "\ud800"}', '{"a":' * 9 + "1" + "}" * 9, json.dumps({"a": "é" * 2100})],
)
def test_bad_metadata_is_refused_by_name(shop_server, metadata):
    reply = shop_server.http.post("/items", content=f'{{"items": [{{"item_id": "bad", "metadata": {metadata}}}]}}')
    assert reply.status_code == 422 and reply.json()["detail"].startswith("items[0].metadata")


def test_metadata_cannot_grow_past_its_limit_in_steps(shop_server):
    rows = [{"item_id": "growing", "metadata": {name: "x" * 3000}} for name in "ab"]
    first, second = (shop_server.http.post("/items", json={"items": [row]}) for row in rows)
    assert (first.status_code, second.status_code) == (200, 422) and "metadata of the item 'growing'" in second.text


def test_an_item_can_be_in_hundreds_of_stores(start_api, trained_home):
    api, stores = start_api(copy_of=trained_home), [f"s{n}" for n in range(900)]
    stocked = {"i1": stores, "i2": stores[:600], "i3": stores[600:]}
    api.send(items=[{"item_id": item_id, "groups": {"store": each}} for item_id, each in stocked.items()])
    assert sorted(api.get("/items/i1")["groups"]["store"]) == sorted(stores)
    assert sorted(api.listed("new", filter="store:s899")) == ["i1", "i3"]
    assert sorted(api.listed("new", filter=["store:s0", "store:s899"], max_per="store:1")) in (["i1"], ["i2", "i3"])
