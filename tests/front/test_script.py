"""multifr.js in a real browser, on a shop's pages at another origin."""

import gzip
import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from multifr.settings import SANDBOX_MARKER
from tests import shop
from tests.front.browsing import PATIENCE_MS, PHONE, fits_the_screen
from tests.inprocess import Api
from tests.servers import free_port, wait_for
from tests.service.tokens import token

HOSTILE = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>' + "W" * 300
LINKS = ["javascript:window.ran=1", " Java\tScript:window.ran=1", "data:text/html,<script>opener.ran=1</script>", ["x"]]
ROW = '<multifr-row placement="home" k="8" heading="For you"></multifr-row>'


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Site:
    def __init__(self, api, folder):
        self.api, self.folder = api, folder
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.key = api.post("/keys", {"name": "site", "scopes": ["browser"], "origins": [self.url]})
        (folder / "product.html").write_text("<h1>A product</h1>")

    @contextmanager
    def page(self, browser, body, settings="", service=None, prepare=lambda page: None, **options):
        """Its clock stands still, so a test says when a second has passed. `page.calls` has the bodies by route."""
        tag = f'<script src="{service or self.api.url}/multifr.js" data-key="{self.key["key"]}" {settings} async>'
        head = (
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        )
        (self.folder / "index.html").write_text(f"{head}{tag}</script><h1>The shop</h1>{body}")
        with browser.new_context(**options) as context:
            page, faults = context.new_page(), []
            page.calls = {"page": [], "interactions": []}

            def note(request):
                if request.method == "POST":
                    page.calls[request.url.rpartition("/")[2]].append(json.loads(request.post_data))

            page.set_default_timeout(PATIENCE_MS)
            page.on("pageerror", faults.append)
            page.on("request", note)
            page.clock.install(time=0)
            page.clock.pause_at(86_400)
            prepare(page)
            page.goto(self.url)
            pass_time(page, 1)
            yield page
            assert page.evaluate("window.ran") is None
        assert faults == []


def pass_time(page, milliseconds):
    """The script has heard of all that is visible once an observer of the test's own has."""
    page.evaluate("new Promise(done => new IntersectionObserver(done).observe(document.body)).then(() => {})")
    page.clock.run_for(milliseconds)


def drawn(page, count):
    tiles = page.locator("[data-multifr-item]")
    expect(tiles).to_have_count(count)
    return [tile.get_attribute("data-multifr-item") for tile in tiles.all()]


def sent(page, event_type):
    page.evaluate("0")
    events = (event for call in page.calls["interactions"] for event in call["interactions"])
    return [event for event in events if event["event_type"] == event_type]


def seen(page, count):
    wait_for(lambda: len(sent(page, "impression")) >= count)
    return [event["item_id"] for event in sent(page, "impression")]


def tell(page, *command):
    page.evaluate("command => multifr.push(command)", list(command))


@pytest.fixture(scope="module")
def site(trained_home, tmp_path_factory):
    api = Api(shutil.copytree(trained_home, tmp_path_factory.mktemp("script") / "home"), api_key="admin").start()
    tile = {"numbers": {"price": 1234.5, "margin": 7}, "metadata": {"url": "/product.html", "brand": "<b>Kiln</b>"}}
    api.send(items=[{"item_id": item["item_id"]} | tile for item in shop.ITEMS])
    hostile = {"title": HOSTILE, "groups": {"kind": "hostile, very"}}
    metadata = ({"url": link, "image": link} for link in LINKS)
    api.send(items=[{"item_id": f'"><h{n}', "metadata": each} | hostile for n, each in enumerate(metadata)])
    api.call("PATCH", "/policy", {"placements": {"home": {"without": ["kind:hostile, very"]}}})
    site = Site(api, tmp_path_factory.mktemp("site"))
    threading.Thread(target=site.server.serve_forever, daemon=True).start()
    yield site
    site.server.shutdown()
    api.stop()


def test_the_script_is_small_public_and_cached_and_only_the_demo_has_a_storefront(site):
    script = site.api.http.get("/multifr.js", headers={"Authorization": ""})
    assert script.headers["content-encoding"] == "gzip" and len(gzip.compress(script.content)) < 6500
    assert site.api.http.get("/multifr.js", headers={"If-None-Match": script.headers["etag"]}).status_code == 304
    assert site.api.http.get("/storefront").status_code == 404


def test_rows_come_in_one_call_and_a_tile_counts_once_after_a_second_half_on_screen(site, browser):
    rows = (
        f'{ROW}<p style="height: 150vh"></p><multifr-row placement="foot" k="2" filter="aisle:aisle-1"></multifr-row>'
    )
    with site.page(browser, rows, 'data-currency="EUR"', **PHONE) as page:
        items = drawn(page, 10)
        assert len(set(items)) == 10 and len(page.calls["page"]) == 1 and fits_the_screen(page)
        expect(page.get_by_role("region", name="For you").get_by_role("link").first).to_have_text(
            f"Item {items[0][1:]}€1,234.50"
        )
        pass_time(page, 900)
        page.evaluate("scrollTo(0, 9999)")
        pass_time(page, 1400)
        assert seen(page, 2) == items[8:]
        for _ in range(2):
            page.evaluate("scrollTo(0, 0)")
            pass_time(page, 1400)
        # A third of the third tile shows.
        assert seen(page, 4) == items[8:] + items[:2]
        wait_for(lambda: {each["placement"] for each in site.api.get("/attention")["placements"]} >= {"home", "foot"})


def test_a_keyboard_reaches_every_tile_and_its_click_outlives_the_page(site, browser):
    signed = token(site.key["signing_secret"], "zoë")
    with site.page(browser, ROW, f'data-token="{signed}"', **PHONE) as page:
        items = drawn(page, 8)
        request_id = page.locator("[data-multifr-item]").first.get_attribute("data-multifr-request")
        for link in page.get_by_role("link").all():
            page.keyboard.press("Tab")
            expect(link).to_be_focused()
        expect(link).to_be_in_viewport(ratio=0.95)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading")).to_have_text("A product")
        wait_for(lambda: site.api.http.get("/users/zoë").is_success)
        clicks = [(event["user_id"], event["item_id"], event["request_id"]) for event in sent(page, "click")]
        assert clicks == [("zoë", items[-1], request_id)] and seen(page, 1) == items[-1:]


def test_hostile_items_stay_text_and_lead_nowhere_also_in_a_template(site, browser):
    rule = "filter='[\"kind:hostile, very\"]'"
    own = '<a data-field="url"><img data-field="image" alt=""><b data-field="title"></b></a>'
    own = f'<template>{own}<i data-field="metadata.brand"></i></template>'
    rows = f"""<multifr-row k="2" {rule}></multifr-row><multifr-row k="2" {rule}>{own}</multifr-row>
        <multifr-row k="1" placement="home">{own}</multifr-row>"""
    with site.page(browser, rows, **PHONE) as page:
        drawn(page, 5)
        expect(page.get_by_text(HOSTILE)).to_have_count(4)
        for title in page.get_by_text(HOSTILE).all():
            title.dispatch_event("click")
        assert page.locator("multifr-row [src], multifr-row script").count() == 0 and fits_the_screen(page)
        assert [link.get_attribute("href") for link in page.locator("[href]").all()] == [f"{site.url}/product.html"]
        expect(page.locator("i").last).to_have_text("<b>Kiln</b>")


def test_nothing_is_stored_before_consent_and_a_logout_starts_a_new_session(site, browser):
    def session_after_reload():
        page.reload()
        pass_time(page, 1)
        drawn(page, 8)
        return page.calls["page"][-1]["session_id"]

    with site.page(browser, ROW) as page:
        drawn(page, 8)
        pass_time(page, 1400)
        first, second = page.calls["page"][0]["session_id"], session_after_reload()
        assert first != second and page.evaluate("sessionStorage.length") == 0
        assert page.context.storage_state(indexed_db=True) == {"cookies": [], "origins": []}
        tell(page, "consent", True)
        assert session_after_reload() == second == page.context.cookies()[0]["value"]
        tell(page, "view", "i7")
        tell(page, "token", token(site.key["signing_secret"], "bo"))
        tell(page, "cart", "i8")
        pass_time(page, 400)
        wait_for(lambda: site.api.http.get("/users/bo").is_success)
        assert second != session_after_reload() == page.context.cookies()[0]["value"]
        tell(page, "consent", False)
        assert page.context.cookies() == []


def test_a_shops_own_tiles_are_tracked_alone(site, browser):
    reply = site.api.post("/recommend", {"session_id": "own", "k": 3})
    a, b, c = (item["item_id"] for item in reply["items"])
    tiles = f'<li data-multifr-item="{a}">a<li data-multifr-item="{b}" style="opacity: 0">b'
    early = "<script>(window.multifr ??= []).push(['view', 'i3'], ['nonsense'], ['token', 'broken'])</script>"
    with site.page(
        browser, f'<ul data-multifr-request="{reply["request_id"]}">{tiles}</ul>{early}', 'data-session="own"'
    ) as page:
        page.evaluate(f"document.querySelector('ul').insertAdjacentHTML('beforeend', '<li data-multifr-item={c}>c')")
        pass_time(page, 1400)
        assert sorted(seen(page, 2)) == sorted([a, c]) and page.calls["page"] == []
        page.get_by_text("c", exact=True).click()
        (click,) = wait_for(lambda: sent(page, "click"))
        assert (click["session_id"], click["item_id"], click["request_id"]) == ("own", c, reply["request_id"])
        assert [event["item_id"] for event in sent(page, "view")] == ["i3"]


def test_a_search_engine_gets_its_row_and_reports_nothing(site, browser):
    with site.page(browser, ROW, user_agent="Mozilla/5.0 (compatible; Googlebot/2.1)") as page:
        drawn(page, 8)
        tell(page, "view", "i1")
        pass_time(page, 1400)
        page.locator("multifr-row").evaluate("row => row.setAttribute('k', 3)")
        pass_time(page, 1)
        assert drawn(page, 3) and page.calls["interactions"] == []


def test_one_bad_row_or_an_old_token_costs_no_other_row_and_a_change_loads_again(site, browser):
    rows = f'<multifr-row filter="nil:x">Our own picks</multifr-row>{ROW}'
    with site.page(browser, rows) as page:
        drawn(page, 8)
        expect(page.get_by_text("Our own picks")).to_be_visible()
        tell(page, "token", token(site.key["signing_secret"], "u1", seconds=-9))
        page.locator("multifr-row").last.evaluate("row => row.setAttribute('k', 3)")
        pass_time(page, 1)
        drawn(page, 3)
        assert ["user_id" in call for call in page.calls["page"]] == [False, False, True, False]


@pytest.mark.parametrize("outage", ["no service", "no reply", "a proxy's page"])
def test_the_page_stays_whole_when_the_service_is_down(site, browser, outage):
    def prepare(page):
        error = {"status": 502, "body": "<h1>Bad gateway</h1>", "headers": {"Access-Control-Allow-Origin": "*"}}
        page.route("**/page", lambda route: route.abort() if outage == "no reply" else route.fulfill(**error))

    view = "<script>(window.multifr ??= []).push(['view', 'i1'])</script>"
    body = f"{ROW}<multifr-row><p>Our own picks</p></multifr-row>{view}"
    service = f"http://127.0.0.1:{free_port()}" if outage == "no service" else None
    with site.page(browser, body, service=service, prepare=prepare) as page:
        wait_for(lambda: page.evaluate("1") and (service or page.calls["page"]))
        pass_time(page, 5000)
        assert page.locator("body").inner_text() == "The shop\n\nOur own picks"
        assert page.locator("multifr-row").first.bounding_box()["height"] == 0


def test_the_demos_storefront_moves_the_audit(start_api, trained_home, browser):
    api = start_api(copy_of=trained_home)
    (api.home / SANDBOX_MARKER).touch()
    api.send(items=[{"item_id": f"i{n}", "numbers": {"price": n / 2}} for n in range(shop.N_ITEMS)])
    for shown in api.post("/recommend", {"user_ids": [f"u{n}" for n in range(20)], "record": True})["results"]:
        click = {"item_id": shown["items"][0]["item_id"], "event_type": "click"}
        api.send(interactions=[click | {name: shown[name] for name in ("user_id", "request_id")}])
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.goto(f"{api.url}/storefront")
        page.get_by_label("Remember me").check()
        first = drawn(page, 36)[0]
        page.get_by_role("listitem").first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Item {first[1:]}")
        assert first not in drawn(page, 12)
        expect(page.locator("dt:text('Rows served') + dd")).to_have_text("4")
        expect(page.locator("dt:text('Clicks') + dd")).to_have_text("21")
    assert faults == []
