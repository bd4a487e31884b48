"""Editing the policy, and reading what it did, in real Chromium. One service and one page serve every test."""

import re

import pytest
from playwright.sync_api import expect

from tests import shop
from tests.clocks import next_second
from tests.front.browsing import PHONE, fits_the_screen, go_to, opened, press, refresh, visit

pytestmark = pytest.mark.slow

INDIE = {"attribute": "provider", "group": "indie"}
FLOOR, CHAIN = INDIE | {"min_share": 0.32}, {"attribute": "provider", "group": "chain", "min_share": 0.1}
EVERY_SELLER = {"attribute": "seller", "justification": "compensation", "min_ratio": 0.1}
PIN = {"name": "Spring", "item_ids": ["i1", "i2"], "pin": 1}
PROGRAMMERS_WORDS = r"NDCG|Gini|\(pooled\)|(GET|POST) /|\w_\w|NaN|null|undefined"


@pytest.fixture(scope="module")
def desktop(browser, shop_server):
    shop_server.send(items=[{"item_id": f"i{n}", "groups": {"seller": f"s{n % 50}"}} for n in range(shop.N_ITEMS)])
    shop_server.listed("u1", placement="home")
    with opened(browser, shop_server, timezone_id="UTC") as page:
        yield page


@pytest.fixture
def page(desktop, shop_server):
    shop_server.call("PUT", "/policy", {"targets": [FLOOR]})
    visit(desktop, "page=policy")
    refresh(desktop)
    revision = shop_server.get("/policy/history")["revisions"][0]["revision"]
    expect(desktop.locator("#policy .lead")).to_contain_text(f"revision {revision}.")
    return desktop


def test_edits_merge_field_by_field_and_clashes_are_named(desktop):
    def targets(*some):
        return {"targets": list(some)}

    def arm(*some, **fields):
        return {"arms": [{"name": "b", "share": 0.1, "targets": list(some)} | fields]}

    def promotion(**fields):
        return {"promotions": [PIN | fields]}

    raised, capped, ceiling = FLOOR | {"min_share": 0.35}, FLOOR | {"max_share": 0.5}, INDIE | {"max_share": 0.6}
    both, home, name = raised | {"max_share": 0.5}, {"placement": "home"}, "Target “provider: indie”"
    typo = {"placement": "Home"}
    # The base, mine, theirs, the result and the clashes.
    cases = [
        (targets(FLOOR), targets(capped), targets(CHAIN, raised), targets(CHAIN, both), []),
        (targets(FLOOR, CHAIN), targets(CHAIN), targets(raised, CHAIN), targets(CHAIN), [f"{name}, which you removed"]),
        (targets(FLOOR), targets(capped), targets(), targets(capped), [f"{name}, which they removed"]),
        (targets(FLOOR, CHAIN), targets(FLOOR), targets(CHAIN), targets(), []),
        (targets(), targets(capped), targets(raised), targets(capped), [f"{name}, “At least”"]),
        (targets(FLOOR), targets(FLOOR | home), targets(raised), targets(raised | home), []),
        (targets(FLOOR | typo), targets(raised | typo), targets(FLOOR | home), targets(raised | home), []),
        (targets(FLOOR, ceiling), targets(raised, ceiling), targets(FLOOR), targets(raised), []),
        (arm(FLOOR), arm(capped), arm(raised, share=0.2), arm(both, share=0.2), []),
        (
            promotion(),
            promotion(item_ids=["i2", "i3"]),
            promotion(item_ids=["i1", "i2", "i4"], pin=2),
            promotion(item_ids=["i2", "i4", "i3"], pin=2),
            [],
        ),
        ({}, {"accuracy_budget": 0.1}, {"accuracy_budget": 0.2}, {"accuracy_budget": 0.1}, ["“Accuracy budget”"]),
    ]
    merging = """async cases => {
        const { merge } = await import("./dashboard/static/policy/merge.js");
        return cases.map((sides) => merge(...sides));
    }"""
    merged = desktop.evaluate(merging, [list(case[:3]) for case in cases])
    assert merged == [{"policy": policy, "clashes": clashes} for *_, policy, clashes in cases]


def test_a_draft_outlives_another_editor_going_back_a_slow_save_and_a_lost_reply(page, shop_server):
    status, ceiling = page.locator(".review .status"), page.get_by_label("At most, %")
    ceiling.fill("50")
    page.once("dialog", lambda question: question.dismiss())
    press(page, "Go back to revision 0")
    expect(ceiling).to_have_value("50")
    shop_server.call("PUT", "/policy", {"targets": [FLOOR | {"min_share": 0.35}]})
    press(page, "Save")
    expect(status).to_contain_text("somebody else has changed")
    page.route("**/policy/preview?*", lambda route: route.abort())
    press(page, "Add my changes to it")
    expect(status).to_contain_text("does not answer")

    held = []
    page.route("**/policy?*", lambda route: held.append(route))
    with page.expect_request("**/policy?*"):
        press(page, "Save")
    ceiling.fill("60")
    held.pop().continue_()
    expect(status).to_contain_text("What you have changed since is not saved yet")
    assert shop_server.get("/policy")["targets"] == [INDIE | {"min_share": 0.35, "max_share": 0.5}]
    expect(ceiling).to_have_value("60")

    page.get_by_label("Group", exact=True).fill("indie ")
    page.route("**/policy?*", lambda route: route.fetch() and route.abort())
    press(page, "Save")
    expect(status).to_have_text(re.compile(r"Saved as revision \d+\. It applies"))
    expect(page.locator(".review .warning, .review .badge")).to_have_count(0)
    assert shop_server.get("/policy")["targets"][0]["max_share"] == 0.6
    page.unroute_all()


def test_refusals_use_the_forms_words_and_idle_rules_are_not_called_good(page, shop_server):
    review = page.locator(".review")
    page.get_by_label("At most, %").fill("30")
    press(page, "Save")
    expect(review).to_contain_text("Target “provider: indie”: the floor of 32% is above the ceiling of 30%.")
    rules = {"targets": [EVERY_SELLER], "promotions": [PIN | {"to": "2020-01-01"}]}
    assert shop_server.call("PUT", "/policy", rules)["warnings"] == [
        "The promotion 'Spring' has no effect, since its end has passed."
    ]
    press(page, "Discard")
    refresh(page)
    expect(page.locator("#policy")).to_contain_text("Its end has passed")
    press(page, "Add target")
    target = page.get_by_role("group", name="target 2")
    target.get_by_label("Attribute").select_option("provider")
    for label, text in (("Group", "indie"), ("At least, %", "25"), ("In placement", "Home")):
        target.get_by_label(label, exact=True).fill(text)
    press(page, "Preview")
    new, every = (review.locator(".findings > li").nth(place) for place in range(2))
    expect(new).to_contain_text("provider: indie, in HomeNo effect yet")
    expect(every).to_contain_text("at least 10% of its share of the catalogue. Of 50 groups")
    expect(review).to_contain_text("Did you mean 'home'?")
    assert not re.search(PROGRAMMERS_WORDS, review.inner_text())
    press(page, "Discard")


def test_the_audit_leads_with_what_is_in_force_and_tells_crawlers_apart(desktop, shop_server):
    page, aisles = desktop, [{"attribute": "aisle", "group": f"aisle-{n}", "min_share": 0.05} for n in range(4)]
    for targets in ([CHAIN | {"placement": "nowhere"}], [FLOOR | {"placement": "nowhere"}], [EVERY_SELLER, FLOOR]):
        shop_server.call("PUT", "/policy", {"targets": targets})
    for _ in range(3):
        shop_server.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True})
        next_second()
    for crawler in range(2):
        shop_server.listed(f"crawler {crawler}")
    visit(page, "window=24h")
    summary = page.locator("#summary")
    expect(summary.locator(".lead")).to_contain_text(f"went to {shop.N_USERS} known visitors")
    expect(summary.locator("h1")).to_contain_text(re.compile("Both targets hold|1 of 2 targets"))
    card = summary.locator(".card", has_text="Do the targets hold?")
    assert sorted(card.locator("li strong").all_inner_texts()) == ["Every seller", "provider: indie"]
    assert "newcomers" not in card.inner_text()
    expect(page.locator("#trend-shares .legend")).to_have_text("provider: indie")
    expect(page.locator("#trend-rules .legend")).to_have_text("Every seller")
    assert not re.search(PROGRAMMERS_WORDS, page.locator("#audit").inner_text())

    more = [each | {"placement": "home"} for each in aisles[:3]]
    shop_server.call("PUT", "/policy", {"targets": [FLOOR, *aisles, *more]})
    shop_server.listed("u1", placement="home")
    refresh(page)
    expect(page.locator("#trend-shares")).to_contain_text("6 of 8 targets are drawn")
    expect(card).to_contain_text("1 earlier target, since changed or removed")

    shop_server.call("PUT", "/policy", {"targets": [FLOOR | {"placement": "Home"}]})
    shop_server.listed("u1", placement="home")
    refresh(page)
    expect(summary.locator("h1")).to_contain_text("The target has no effect yet.")
    expect(summary.locator(".warning", has_text="Home")).to_contain_text("Did you mean “home”?")

    page.get_by_label("Visitors").select_option(label="Newcomers")
    expect(summary.locator(".lead")).to_contain_text("From 2 lists")
    page.get_by_label("Window").select_option(label="From, to")
    page.locator("input[name=from]").fill("2020-01-01")
    expect(page.locator("input[name=to]")).to_have_attribute("min", "2020-01-01")
    with page.expect_request(re.compile("audit/fairness.*from=2020-01-01T00.*to=2020-02-01T00")):
        page.locator("input[name=to]").fill("2020-01-31")
    expect(summary.locator("h1")).to_have_text("No lists to audit in this window")
    page.set_viewport_size(PHONE["viewport"])
    assert fits_the_screen(page)


def test_a_missed_rule_for_small_groups_says_that_it_may_be_settling(desktop):
    drawn = """async (lists) => {
        const { ruleItem } = await import("./dashboard/static/audit/targets.js");
        const worst = [{ group: "s1", share: 0.00002, min_share: 0.00007, lists, in_force: true }];
        return ruleItem({ attribute: "seller", counts: { missed: 9 }, status: "missed", worst }, {}).textContent;
    }"""
    early, late = (desktop.evaluate(drawn, lists) for lists in (102_000, 1_000_000))
    assert "Missed" in early and "may still be settling. That group needs about 71,000 lists" in early
    assert "Missed" in late and "settling" not in late


def test_a_printout_has_every_item(desktop, shop_server):
    visit(desktop, "attribute=provider&group=chain")
    rows = desktop.get_by_role("region", name="Items").locator("tbody tr:visible")
    expect(rows).to_have_count(100)
    desktop.emulate_media(media="print")
    expect(rows).to_have_count(160)
    desktop.emulate_media(media="screen")
    press(desktop, "Show all 160 items")
    expect(rows).to_have_count(160)


def test_an_empty_period_is_not_sealed_unasked(desktop, shop_server):
    go_to(desktop, "Reports")
    desktop.get_by_label("From, UTC").fill("2020-01-01T00:00")
    desktop.get_by_label("Until, UTC").fill("2020-02-01T00:00")
    desktop.get_by_role("button", name="Check this period").dblclick()
    expect(desktop.locator("#sealed .warning")).to_contain_text("has no fair list. Its report would have no figures")
    desktop.get_by_label("From, UTC").fill("2020-01-02T00:00")
    expect(desktop.locator("#sealed .warning")).to_have_count(0)
    assert shop_server.get("/reports")["reports"] == []
