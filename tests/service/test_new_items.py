"""Items that come after training, known only by what the shop says of them."""

from collections import Counter

import pytest

from tests import shop
from tests.inprocess import Api
from tests.shop import N_AISLES, aisle

pytestmark = pytest.mark.slow

WARES = ["scented candle", "greeting card", "garden spade", "tea cup"]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    items = [
        {
            "item_id": f"i{item}",
            "title": f"{WARES[item % N_AISLES]} no. {item}",
            "description": f"<p>From workshop{item % N_AISLES}.</p>",
            "vector": [3 + (place == item % N_AISLES) for place in range(N_AISLES)],
        }
        for item in range(shop.N_ITEMS)
    ]
    api = Api(tmp_path_factory.mktemp("text") / "home").start()
    api.send(items=items, interactions=shop.INTERACTIONS)
    api.train()
    yield api
    api.stop()


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


FIELDS = {
    "title": lambda number: f"Fine {WARES[number]}s",
    "description": lambda number: f"Made at WORKSHOP{number}",
    "vector": lambda number: [6 + 2 * (place == number) for place in range(N_AISLES)],
}


@pytest.mark.parametrize("field", FIELDS)
def test_a_new_item_finds_its_users_and_its_like_at_once(api, field):
    new = [f"{field}-{number}" for number in range(N_AISLES)]
    api.send(items=[{"item_id": name, field: FIELDS[field](number)} for number, name in enumerate(new)])
    for number, name in enumerate(new):
        similar = [item for item in ids(api.get(f"/similar/{name}", k=10)) if item.startswith("i")]
        assert len(similar) > 5 and {aisle(item) for item in similar} == {number}
        assert ids(api.post("/rank", {"user_id": f"u{number}", "item_ids": new, "policy": "top_k"}))[0] == name


def test_a_product_s_page_and_its_like_lead_with_the_rest_of_its_series(api):
    def places():
        lists = api.get("/recommend/stranger", context="i8", k=500, policy="top_k"), api.get("/similar/i8", k=500)
        return [ids(each).index("i100") for each in lists]

    before = places()
    api.send(items=[{"item_id": item, "title": "The Winter Moor Saga"} for item in ("i8", "i100")])
    page, like = places()
    assert 3 * page < before[0] and 3 * like < before[1]
    api.send(items=[{"item_id": f"i{item}", "title": f"{WARES[0]} no. {item}"} for item in (8, 100)])


def test_a_changed_title_counts_at_once(api):
    for number in (0, 2):
        api.send(items=[{"item_id": "renamed", "title": WARES[number]}])
        similar = [item for item in ids(api.get("/similar/renamed", k=20)) if item.startswith("i")]
        assert {aisle(item) for item in similar} == {number}


def test_a_new_item_is_explained_by_its_text(api):
    api.send(items=[{"item_id": "explained", "title": WARES[1]}])
    (item,) = api.post("/rank", {"user_id": "u1", "item_ids": ["explained"], "explain": True})["items"]
    assert (
        item["reasons"]["signal"] == "text" and aisle(item["reasons"]["text"].removeprefix("described much like ")) == 1
    )


def test_new_items_are_first_shown_to_the_users_whom_their_text_suits(api):
    api.send(items=[{"item_id": f"x{item}", "title": WARES[item % N_AISLES]} for item in range(24)])
    shown = Counter()
    for user in range(shop.N_USERS):
        shown.update(aisle(item) == user % N_AISLES for item in api.listed(f"u{user}", k=10) if item.startswith("x"))
    assert shown[True] >= 10 and shown[True] > 3 * shown[False]
