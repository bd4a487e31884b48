"""The Import page in real Chromium, on a phone."""

import pytest
from playwright.sync_api import expect

from tests.front.browsing import PHONE, SELLER, fits_the_screen, opened, press

pytestmark = pytest.mark.slow

ORDERS = "who,sku,date,Country/Region,event_id\n" + "".join(
    f"u{row % 6},i{row % 4},2024-01-{row + 1:02},{'DE' if row % 2 else 'FR'},e{row}\n" for row in range(12)
)


def lose_the_reply(route):
    route.fetch(timeout=0)
    route.abort()


def test_a_file_is_corrected_mended_stored_without_a_reply_and_undone(browser, start_api, tmp_path):
    server, path = start_api(), tmp_path / "orders.csv"
    path.write_text(ORDERS)
    with opened(browser, server, address="page=data", timezone_id="America/Los_Angeles", **PHONE) as page:
        data, fault = page.locator("#data"), page.locator("#data .status.bad-text")
        page.get_by_label("File", exact=True).set_input_files(path)
        expect(fault).to_contain_text("“Customer”")
        expect(fault).to_be_in_viewport()
        expect(page.get_by_role("region", name="The file’s first rows")).to_contain_text("2024-01-02")
        expect(page.get_by_role("combobox", name="Item", exact=True)).to_have_value("sku")
        page.get_by_label("Customer").select_option("who")

        path.write_text(ORDERS + ORDERS.splitlines()[1] + "\n")
        press(page, "Read it again")
        expect(fault).to_contain_text("The file has changed")
        page.get_by_label("File", exact=True).set_input_files(path)
        expect(data).to_contain_text("This will store 12 new interactions, 6 new users, 4 new items.")
        expect(data).to_contain_text("1 row will be left out: an earlier row of the file has the same event id.")
        expect(data).to_contain_text("Times run from Jan 1, 2024 to Jan 12, 2024.")
        page.get_by_role("group", name="groups of users").get_by_label("Country/Region").check()
        press(page, "Read it again")
        expect(data).to_contain_text("Users fall into 2 groups")

        page.route("**/imports?*name=*", lose_the_reply)
        press(page, "Import")
        expect(page.locator(".next")).to_contain_text("Stored 12 new interactions")
        expect(fault).to_have_count(0)
        assert fits_the_screen(page)
        page.reload()
        expect(page.locator(".imports .badge")).to_have_text("Stored")
        expect(data).to_contain_text("12 interactions, 6 users and 4 items")
        page.get_by_role("button", name="Undo: orders.csv").click()
        press(page, "Undo this import")
        expect(page.locator(".imports")).to_contain_text("Removed 12 interactions, 6 users, 4 items.")
        expect(data).to_contain_text("0 interactions, 0 users and 0 items")


def test_a_catalogue_is_recognised_and_retires_most_items_only_once_that_is_confirmed(browser, start_api):
    server, name = start_api(), "<img src=x onerror=window.ran=1>.csv"
    server.send(items=[{"item_id": item} for item in "abc"])
    content = 'sku,title,price,"<b>"\na,"{}",5,x\n'.format(SELLER.replace('"', '""')).encode()
    with opened(browser, server, address="page=data", **PHONE) as page:
        page.get_by_label("File", exact=True).set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})
        expect(page.locator(".next")).to_contain_text("0 of the 3 items on sale will go off sale")
        expect(page.get_by_label("The file holds")).to_have_value("items")
        page.get_by_label("This is my whole catalogue").check()
        press(page, "Read it again")
        press(page, "Import")
        expect(page.locator("#data .status.bad-text")).to_contain_text("Tick the box")
        page.get_by_label("Yes, take 2 items off sale").check()
        press(page, "Import")
        expect(page.locator(".imports")).to_contain_text(name)
        assert fits_the_screen(page)
    assert [item["available"] for item in server.get("/items")["items"]] == [True, False, False]
