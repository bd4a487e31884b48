"""The dashboard in real Chromium, against real services."""

import csv
import re
import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from tests import shop
from tests.clocks import next_second
from tests.front.browsing import KEY, PHONE, SELLER, enter_key, fits_the_screen, go_to, opened, press, refresh, visit
from tests.scale.cluster import frozen
from tests.servers import PATIENCE_SECONDS, Server, wait_for

pytestmark = pytest.mark.slow

SEGMENT = "<img src=x onerror=window.ran=1>"
MAKERS = [".", "..", *(f"maker {n}" for n in range(2, shop.N_ITEMS))]


@pytest.fixture(scope="module")
def busy_shop(trained_home, tmp_path_factory):
    """Users of SEGMENT click low in their lists and the others at the top. SELLER has a floor, and there is an arm.

    One club is served better than the rest, and no club worse.
    """
    home = shutil.copytree(trained_home, tmp_path_factory.mktemp("dashboard") / "home")
    server = Server(home, "--no-trainer", api_key=KEY).start()
    try:
        segments = dict(zip(shop.HISTORIES, np.resize([SEGMENT, "=1+1"], shop.N_USERS).tolist(), strict=True))
        server.send(
            users=[{"user_id": user, "groups": {"segment": segment}} for user, segment in segments.items()],
            items=[{"item_id": item["item_id"], "groups": {"provider": SELLER}} for item in shop.ITEMS[::3]],
        )
        clubs = ["ahead" if n % 2 and n < 40 else f"club {n // 2 % 10}" for n in range(shop.N_USERS)]
        server.send(
            users=[{"user_id": f"u{n}", "groups": {"club": club}} for n, club in enumerate(clubs)],
            items=[{"item_id": f"i{n}", "groups": {"maker": maker}} for n, maker in enumerate(MAKERS)],
        )
        target = {"attribute": "provider", "group": SELLER, "min_share": 0.2}
        server.call("PUT", "/policy", {"targets": [target], "arms": [{"name": "bolder", "share": 0.3}]})
        for _ in range(3):
            lists = server.post("/recommend", {"user_ids": list(segments), "record": True, "k": 10})["results"]
            clicks = [
                {key: each[key] for key in ("user_id", "request_id")}
                | {"item_id": each["items"][8 if segments[each["user_id"]] == SEGMENT else 0]["item_id"]}
                | {"event_type": "purchase", "revenue": 10 + int(each["user_id"][1:]) % 7}
                for each in lists
            ]
            server.send(interactions=clicks)
            # A trend needs lists from several seconds.
            next_second()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="module")
def desktop(browser, busy_shop):
    with opened(browser, busy_shop, KEY, viewport={"width": 1280, "height": 800}) as page:
        yield page


@pytest.fixture
def page(desktop):
    visit(desktop, "window=24h")
    expect(desktop.locator("#summary h1")).to_be_visible()
    expect(desktop.locator("#summary h1")).to_contain_text("under-served")
    return desktop


def test_the_shell_needs_no_key_and_holds_no_data(busy_shop):
    with httpx.Client(base_url=busy_shop.url, follow_redirects=True, trust_env=False, timeout=PATIENCE_SECONDS) as http:
        shell = http.get("/")
        assert shell.url.path == "/dashboard"
        assert "default-src 'none'" in shell.headers["content-security-policy"]
        assert "unsafe" not in shell.headers["content-security-policy"]
        assert "bolder" not in shell.text
        assert http.get("/dashboard", headers={"If-None-Match": shell.headers["etag"]}).status_code == 304
        assert http.get("/dashboard/static/routes.py").status_code == 404


def test_the_first_screen_says_who_is_under_served_and_whether_targets_hold(page, busy_shop):
    expect(page.locator("#summary h1")).to_have_text(
        f"The target holds. Users in the group “{SEGMENT}” are under-served."
    )
    audit = busy_shop.get("/audit/fairness")
    for words in ("Very sure", f"Gets {audit['targets'][0]['share']:.1%} of exposure", SELLER):
        expect(page.locator("#summary").get_by_text(words).first).to_be_in_viewport()


def test_a_group_that_is_ahead_makes_no_other_under_served(page):
    expect(page.locator("#summary li", has_text="club")).to_contain_text("Users in ahead are served better than")


def test_a_long_table_names_its_attribute(page):
    page.locator("#exposure").get_by_role("link", name="maker", exact=True).click()
    expect(page.locator("#exposure thead th").first).to_have_text("By maker")


def test_each_placements_attention_is_drawn(browser, start_api, trained_home):
    api = start_api(copy_of=trained_home)
    for placement, k, seen in ((SELLER, 12, 4), ("grid", 8, 8)):
        asked = {"user_ids": list(shop.HISTORIES)[: 10 * k], "record": True, "placement": placement, "k": k}
        lists = api.post("/recommend", asked)["results"]
        api.send(interactions=[tile for reply in lists for tile in shop.tiles(reply, seen)])
    with opened(browser, api, **PHONE) as page:
        expect(page.locator("#attention tr", has_text=SELLER)).to_contain_text("Tiles seen")
        expect(page.locator("#attention-curves .trace")).to_have_count(3)
        drawn = page.locator("#attention-curves .plot").evaluate("plot => plot.data[0].y")
        assert drawn == pytest.approx([1] * 4 + [0] * 8, abs=0.02) and fits_the_screen(page)


def test_every_chart_is_drawn(page, busy_shop):
    for chart in ("lorenz", "trend-shares", "trend-quality", "trend-gini", "trend-lists"):
        expect(page.locator(f"#{chart} .trace").first).to_be_attached()
    drawn = page.locator("#lorenz .plot").evaluate("plot => plot.data[0].y")
    assert drawn == busy_shop.get("/audit/fairness")["producer"]["lorenz"]["exposure"]
    gini = busy_shop.get("/audit/fairness")["producer"]["exposure_gini"]
    expect(page.locator("#summary .tiles .card", has_text="Inequality").locator(".big")).to_have_text(f"{gini:.2f}")
    go_to(page, "Models")
    card = busy_shop.get(f"/models/{busy_shop.get('/models')['models'][0]['version']}")
    for rule in card["rules"]:
        expect(page.locator("#accuracy tr", has_text=rule["name"]).first).to_contain_text(f"{rule['ndcg']:.3f}")
    expect(page.get_by_role("region", name="Signal").locator("tbody tr")).to_have_count(len(card["signals"]))
    expect(page.locator("#alpha .trace").first).to_be_attached()
    expect(page.locator("#pareto .legend")).to_contain_text("Chosen")
    expect(page.locator("#versions")).to_contain_text("Succeeded")


def test_names_stay_text_in_legends_and_hovers(page):
    chart = page.locator("#trend-shares")
    expect(chart.locator(".legend")).to_have_text(f"provider: {SELLER}")
    expect(chart.locator(".trace").first).to_be_attached()
    # In one step, since a refresh takes the label away.
    hover = """plot => {
        Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 1}]);
        return plot.querySelector(".hovertext")?.textContent;
    }"""
    assert f"provider: {SELLER}: " in wait_for(lambda: chart.locator(".plot").evaluate(hover), "the label")
    assert page.locator("svg a").count() == 0


def test_choosers_narrow_the_audit(page, busy_shop):
    for arm, asked in (("bolder", "bolder"), ("(main)", "")):
        page.get_by_label("A/B arm").select_option(arm)
        lists = busy_shop.get("/audit/fairness", arm=asked)["lists"]
        expect(page.locator("#summary .lead")).to_contain_text(f"From {lists} lists")
    page.locator("select[name=policy]").select_option("top_k")
    expect(page.locator("#summary h1")).to_have_text("No lists to audit in this window")


def test_a_sellers_report_names_no_other_and_downloads_with_the_key(page, busy_shop):
    page.locator("#exposure").get_by_role("link", name=SELLER).click()
    expect(page.locator("#report h1")).to_contain_text(SELLER)
    assert not re.search("chain|indie", page.locator("main").inner_text())
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    cells = {cell for row in csv.reader(Path(download.value.path()).read_text().splitlines()) for cell in row}
    assert SELLER in cells
    assert "chain" not in cells
    assert download.value.suggested_filename.startswith("multifr-Report-for-provider-script-window.ran")
    assert page.title() == f"Report for provider {SELLER} · multifr"
    version = busy_shop.get("/models")["models"][0]["version"]
    expect(page.locator("#report")).to_contain_text(f"Fair lists; policy revision 1; version {version}; the main")


@pytest.mark.parametrize("maker", [".", ".."])
def test_a_group_named_by_dots_has_a_report(page, maker):
    visit(page, f"attribute=maker&group={maker}")
    expect(page.locator("#report h1")).to_have_text(f"Report for maker “{maker}”")
    expect(page.locator("#report .tiles")).to_be_visible()


def test_all_sellers_can_be_paged_sorted_and_searched(page, busy_shop):
    page.locator("#exposure").get_by_role("link", name="maker", exact=True).click()
    page.get_by_role("link", name=f"all {len(MAKERS)} groups").click()
    names = page.locator("#sellers tbody th")

    def labels(**query):
        return [row["group"] for row in busy_shop.get("/audit/groups/maker", limit=25, **query)["groups"]]

    expect(names).to_have_text(labels(sort="worst"))
    page.get_by_role("link", name="Next").press("Enter")
    expect(names).to_have_text(labels(sort="worst", offset=25))
    expect(page.locator("#sellers nav")).to_contain_text(f"26 to 50 of {len(MAKERS)}")
    expect(page.get_by_role("link", name="Next")).to_be_focused()
    page.locator("#sellers").get_by_role("link", name="Exposure").click()
    expect(names).to_have_text(labels(sort="-exposure_share"))
    page.get_by_label("Name contains").fill("KER 199")
    page.keyboard.press("Enter")
    expect(names).to_have_text(["maker 199"])


def test_a_sellers_key_leads_to_its_report_and_an_audit_key_says_what_it_withholds(browser, busy_shop):
    seller = busy_shop.post("/keys", {"name": "seller", "group": f"provider:{SELLER}"})["key"]
    with opened(browser, busy_shop, seller) as page:
        expect(page.locator("#report h1")).to_contain_text(SELLER)
        expect(page.get_by_role("region", name="Items").locator("tbody tr")).to_have_count(len(shop.ITEMS[::3]))
        headings = page.get_by_role("region", name="Items").locator("thead th")
        expect(headings).to_have_text(["Item", "Times listed", "Clicks", "Revenue"])
        assert "–" not in page.get_by_role("region", name="Items").inner_text()
        expect(page.locator("#pages")).to_be_hidden()
        press(page, "Forget key")
        enter_key(page, busy_shop.post("/keys", {"name": "auditor", "scopes": ["audit"]})["key"])
        go_to(page, "Audit")
        expect(page.locator("#summary .lead")).to_contain_text("in steps of at least 50 lists")
        assert not re.search("NaN|null|undefined", page.locator("main").inner_text())


def test_each_target_is_shown_with_its_own_period_arm_and_floor(browser, start_api, trained_home):
    server = start_api(copy_of=trained_home)

    def floor(share):
        return {"targets": [{"attribute": "provider", "group": "indie", "min_share": share}]}

    for policy in (floor(0.2), floor(0.4) | {"arms": [{"name": "bolder", "share": 0.5} | floor(0.6)]}):
        server.call("PUT", "/policy", policy)
        next_second()
        server.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True})
        next_second()
    with opened(browser, server, address="page=models") as page:
        # Left to itself, the step grows with the time that the requests took, and one might hold both policies.
        page.route("**/audit/series?*", lambda route: route.continue_(url=f"{route.request.url}&step=1s"))
        go_to(page, "Audit")
        expect(page.locator("#trend-shares .trace").first).to_be_attached()
        drawn = page.locator("#trend-shares .plot").evaluate("plot => plot.data.map(({y}) => [y[0], y.at(-1)])")
        lines = sorted(zip(drawn[::2], drawn[1::2], strict=True), key=lambda pair: pair[1][1])
        assert [floors for _, floors in lines] == [pytest.approx([0.2, 0.4]), [None, pytest.approx(0.6)]]
        last = server.get("/audit/series", step="1s")["points"][-1]
        of_arms = {each["arm"]: each["share"] for each in last["target_shares"]}
        assert [shares[1] for shares, _ in lines] == [of_arms[None], of_arms["bolder"]]
        page.locator("#exposure").get_by_role("link", name="indie").click()
        expect(page.locator("#report")).to_contain_text("of the exposure in all lists")
        past = page.locator("#report li", has_text="The target was at least 20%")
        expect(past).to_contain_text(f"Judged on the {shop.N_USERS} lists served while it was set")


def test_a_period_is_sealed_opened_and_saved(page, busy_shop):
    go_to(page, "Reports")
    page.get_by_label("From, UTC").fill("2020-01-01T00:00")
    page.get_by_label("Until, UTC").fill("2020-02-01T00:00")
    press(page, "Check this period")
    press(page, "Seal an empty report")
    expect(page.locator("#sealed li")).to_contain_text("2020-01-01 to 2020-02-01 UTC")
    [entry] = busy_shop.get("/reports")["reports"]
    with page.expect_popup() as popup:
        press(page, f"Open: {entry['report_id']}")
    expect(popup.value.locator("#digest")).to_have_text(entry["digest"])
    expect(popup.value.locator("dl").first).to_have_css("display", "grid")
    popup.value.close()
    for button, form in (("Save page", "html"), ("Save JSON", "json")):
        with page.expect_download() as download:
            press(page, f"{button}: {entry['report_id']}")
        sealed = busy_shop.http.get(f"/reports/{entry['report_id']}", params={"format": form})
        assert Path(download.value.path()).read_bytes() == sealed.content


def test_each_arm_shows_its_revenue(page, busy_shop):
    [arm] = [each for each in busy_shop.get("/audit/arms")["arms"] if each["arm"] == "bolder"]
    row = page.get_by_role("region", name="Revenue").locator("tr", has_text="bolder")
    expect(row.locator("td").first).to_have_text(f"{arm['revenue_per_user']:.2f}")
    expect(row.locator("td").last).to_have_text(f"{arm['revenue']:,.2f}")
    expect(page.locator("#arms")).to_contain_text(arm["revenue_test"]["summary"])


def test_a_small_share_keeps_its_digits(page):
    shown = page.evaluate("""async () => {
        const { percent } = await import("./dashboard/static/lib/format.js");
        return [0, 0.000347, 0.00999, 0.217, null].map(percent);
    }""")
    assert shown == ["0%", "0.0347%", "0.999%", "21.7%", "–"]


def test_going_back_restores_the_scroll_position_and_the_focus(page):
    link = page.locator("#exposure").get_by_role("link", name="Middle fifth")
    link.focus()
    top = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(page.locator("#report h1")).to_be_focused()
    assert page.evaluate("scrollY") == 0 < top
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top


def test_it_refreshes_itself_and_keeps_the_readers_place(page, busy_shop):
    fold = page.locator("#quality summary").first
    fold.click()
    place = fold.bounding_box()["y"]
    busy_shop.get("/recommend/u1")
    expect(page.locator("#summary .lead")).to_contain_text(f"From {busy_shop.get('/audit/fairness')['lists']} lists")
    expect(fold).to_be_focused()
    assert fold.evaluate("summary => summary.parentElement.open")
    assert fold.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_a_phone_is_asked_for_the_right_key_and_needs_no_sideways_scrolling(browser, busy_shop):
    storefront = busy_shop.post("/keys", {"name": "site", "scopes": ["recommend"]})["key"]
    with opened(browser, busy_shop, "wrong", **PHONE) as page:
        expect(page.get_by_text("did not accept that key")).to_be_visible()
        enter_key(page, storefront)
        expect(page.locator("#key-form")).to_contain_text("cannot open the console")
        enter_key(page, KEY)
        expect(page.locator("#trend-lists .trace").first).to_be_attached()
        expect(page.locator("#updated")).to_be_visible()
        for name in page.locator("#pages a").all_inner_texts():
            go_to(page, name)
            assert fits_the_screen(page), name
        assert KEY not in page.url


def test_a_hung_service_is_shown_and_the_page_resumes_its_pace(browser, busy_shop):
    with opened(browser, busy_shop) as page:
        page.clock.install()
        enter_key(page, KEY)
        expect(page.locator("#updated")).to_contain_text("Updated")
        with frozen(busy_shop.process):
            page.get_by_label("Window").select_option("7d")
            expect(page.locator("#updated")).to_have_text("Loading…")
            expect(page.locator("#audit")).to_have_css("opacity", "0.4")
            page.clock.fast_forward(75_000)
            expect(page.locator("#fault")).to_contain_text("has not answered")
        expect(page.locator("#fault")).to_be_hidden()
        with page.expect_request(lambda request: "audit/fairness" in request.url):
            # The clock stops there, so a longer rest would never end.
            page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)


def test_a_part_that_fails_gives_its_own_cause(page):
    page.route("**/audit/series?*", lambda route: route.fulfill(status=503, json={"detail": "It is overloaded."}))
    refresh(page)
    expect(page.locator("#trend-gini")).to_contain_text("It is overloaded.")
    page.unroute_all()
    refresh(page)
    expect(page.locator("#trend-gini .plot")).to_be_visible()


def test_an_experiment_shows_from_its_start_and_ended_ones_can_be_chosen(browser, start_api, trained_home):
    server = start_api(copy_of=trained_home)
    server.call("PUT", "/policy", {"arms": [{"name": "bolder", "share": 0.3, "accuracy_budget": 0.1}]})
    with opened(browser, server) as page:
        card = page.locator("#arms")
        expect(card.get_by_role("heading", name="A/B experiment 1 is running")).to_be_visible()
        expect(card.locator("tr", has_text="bolder")).to_contain_text("Accuracy budget: 10%")
        lists = server.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True})["results"]
        buyers = [each["user_id"] for each in lists if each["arm"]]
        server.send(interactions=[{"user_id": user, "item_id": "i0", "revenue": 10} for user in buyers])
        server.call("PUT", "/policy", {"arms": [{"name": "bolder", "share": 0.5, "accuracy_budget": 0.1}]})
        refresh(page)
        expect(card).to_contain_text("It started afresh after a change (arm bolder, share of users: 50%, was 30%)")
        card.get_by_role("link", name="experiment 1").click()
        expect(card.locator("h2")).to_have_text("A/B experiment 1 has ended")
        expect(card.locator(".badge")).to_have_text("Earns more")
        card.get_by_label("Experiment").select_option("2")
        expect(card).to_contain_text("Figures follow once its arms have served lists.")


def test_plain_lists_get_no_verdict_an_ended_split_says_so_and_an_outage_is_shown(browser, start_api, trained_home):
    server = start_api(copy_of=trained_home)
    floor = {"attribute": "provider", "group": "indie", "min_share": 0.6}
    server.call("PUT", "/policy", {"targets": [floor], "arms": [{"name": "bolder", "share": 0.5}]})
    for policy in ("fair", "top_k"):
        server.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True, "policy": policy})
    server.call("PATCH", "/policy", {"arms": None})
    with opened(browser, server) as page:
        expect(page.locator("#arms h2")).to_have_text("A/B experiment 1 has ended")
        expect(page.get_by_label("A/B arm")).to_contain_text("bolder (ended)")
        page.locator("select[name=policy]").select_option("top_k")
        expect(page.locator("#summary h1")).to_contain_text("Plain top-k lists, which no target steers.")
        assert not re.search("not hold|Missed", page.locator("#summary").inner_text())
        server.stop()
        press(page, "Pause")
        press(page, "Resume")
        expect(page.locator("#fault")).to_have_text(
            "The service does not answer. These figures are from the last update."
        )
