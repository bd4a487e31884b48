"""Looking at one user and one item, in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests import shop
from tests.front.browsing import PHONE, SELLER, fits_the_screen, opened, press, visit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def page(browser, shop_server):
    shop_server.send(
        users=[{"user_id": "silent "}],
        items=[
            {"item_id": "a/b?c", "title": SELLER},
            {"item_id": "i9", "available": False},
            {"item_id": "u2", "title": "Großer KÄSE, 100%"},
        ],
        interactions=[
            {"user_id": "u1", "item_id": "a/b?c", "event_type": "cart"},
            {"session_id": "order 1001", "item_id": "i3", "timestamp": "2025-03-01"},
            {"session_id": "logged in", "user_id": "u5", "item_id": "i3"},
        ],
    )
    with opened(browser, shop_server, address="page=lookup", timezone_id="America/Los_Angeles", **PHONE) as page:
        yield page


def find(page, text):
    page.get_by_role("searchbox").fill(text)
    press(page, "Find")


def test_the_console_says_how_many_ids_are_left_out_and_can_let_them_in(browser, start_api, trained_home):
    api = start_api(copy_of=trained_home)
    api.send(interactions=[{"user_id": "u1", "item_id": stray} for stray in ("null", SELLER)])
    with opened(browser, api, address="page=data", **PHONE) as page:
        expect(page.locator("#data")).to_contain_text("2 ids that only events name are left out")
        visit(page, "page=policy")
        expect(page.locator("#policy")).to_contain_text(f"are left out: {SELLER}, null.")
        assert fits_the_screen(page)
        page.get_by_label("Lists may hold").select_option(label="Any id")
        press(page, "Save")
        expect(page.locator("#policy")).to_contain_text("Any id that an event names can be listed.")
    assert "null" in api.listed("stranger", k=500)


def test_a_users_lists_have_titles_and_reasons_and_log_nothing(page, shop_server):
    before = [shop_server.get("/audit/fairness", policy=policy)["lists"] for policy in ("fair", "top_k")]
    find(page, "nobody")
    expect(page.locator("#finders .status")).to_have_text("No user, guest or item matches “nobody”.")
    find(page, "u1 ")
    plain = shop_server.get("/recommend/u1", policy="top_k", k=10, record=False, explain=True)["items"]
    fair_list, plain_list = page.locator("#user .ranked").first, page.locator("#user .ranked").last
    expect(plain_list.get_by_role("link")).to_have_text([f"Item {item['item_id'][1:]}" for item in plain])
    expect(fair_list.get_by_role("link")).to_have_count(10)
    expect(plain_list).to_contain_text("“Item ")
    expect(page.get_by_role("region", name="Recent events").locator("tbody tr").first).to_contain_text(f"{SELLER}cart")
    assert fits_the_screen(page)
    assert [shop_server.get("/audit/fairness", policy=policy)["lists"] for policy in ("fair", "top_k")] == before
    page.get_by_role("link", name=SELLER).last.click()
    expect(page.locator("#item-why")).to_contain_text("newer than the active version")


def test_guests_titles_and_ids_with_spaces_are_found(page, shop_server):
    find(page, "1001")
    expect(page.locator("#user h2")).to_have_text("Guest “order 1001”")
    expect(page.get_by_role("region", name="Recent events").locator("td").last).to_have_text("Mar 1, 2025")
    find(page, "logged in")
    expect(page.locator("#user h2")).to_have_text("User “u5”")
    find(page, "silent")
    expect(page.locator("#user .lead")).to_contain_text("0 events. Nothing is known of their taste")
    assert "this user" not in page.locator("#user").inner_text()
    find(page, "u2")
    expect(page.get_by_role("list", name="Matches").get_by_role("link")).to_have_text(
        ["User “u2”", "Großer KÄSE, 100%"]
    )
    find(page, "käse GROßER")
    expect(page.locator("#item-head h2")).to_have_text("Großer KÄSE, 100%")
    many = shop_server.get("/lookup", search="item 1")
    assert (many["items"][0]["title"], len(many["items"]), many["more_items"]) == ("Item 1", 20, True)


def test_a_draft_is_told_from_a_sold_out_and_a_deleted_item(page, shop_server):
    rows = "item_id,status,stock\ni11,draft,5\ni12,active,0\n"
    assert shop_server.http.post("/imports", params={"kind": "items"}, content=rows).is_success
    shop_server.call("DELETE", "/items/i13")
    for item, words in (("i11", "It is not offered: a draft"), ("i12", "It is sold out")):
        visit(page, f"page=lookup&item={item}")
        expect(page.locator("#item-why li").first).to_contain_text(words)
    visit(page, "page=lookup&item=i13")
    expect(page.locator("#finders .status")).to_contain_text("has been deleted")


def test_an_items_exposure_is_that_of_the_lists_that_were_served(page, shop_server):
    served = shop_server.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True})["results"]
    item = served[0]["items"][0]["item_id"]
    listed = sum(each["item_id"] == item for result in served for each in result["items"])
    exposure = sum(
        0.8 ** (each["rank"] - 1) for result in served for each in result["items"] if each["item_id"] == item
    )
    [point] = shop_server.get("/audit/item", item_id=item, step="3650d")["points"]
    assert point["exposure_share"] == pytest.approx(exposure / len(served) / sum(0.8**n for n in range(20)), rel=1e-4)
    visit(page, f"page=lookup&item={item}")
    expect(page.locator("#item-total")).to_contain_text(f"In {listed} list")
    expect(page.locator("#item-exposure .trace")).to_be_attached()
    expect(page.locator("#item-why")).to_contain_text("drawn just now for 200 users")
    similar = shop_server.get(f"/similar/{item}", k=10)["items"]
    titles = shop_server.get("/lookup/item", item_id=item)["titles"]
    expect(page.locator("#item-similar a")).to_have_text([titles[each["item_id"]] for each in similar])
    assert fits_the_screen(page)


def test_an_item_says_what_keeps_it_out_of_lists(page, shop_server):
    policy = {
        "blocked": [{"attribute": "aisle", "group": "AISLE-1"}],
        "targets": [{"attribute": "provider", "group": "indie", "min_share": 0.3}],
        "promotions": [{"name": "Spring", "item_ids": ["i9"], "boost": 2}],
        "arms": [{"name": "open", "share": 0.1, "blocked": []}],
    }
    shop_server.call("PUT", "/policy", policy)
    try:
        visit(page, "page=lookup&item=i9")
        expect(page.locator("#item-why li")).to_contain_text(
            ["marked unavailable", "The policy blocks its group, aisle AISLE-1", "promotes its group, provider indie"]
        )
        expect(page.locator("#item-why")).to_contain_text("It is in the promotion “Spring”")
        expect(page.locator("#item-why .badge")).to_have_text("Not listed")
        assert shop_server.get("/lookup/item", item_id="i2")["listable"]
    finally:
        shop_server.call("PUT", "/policy", {})
