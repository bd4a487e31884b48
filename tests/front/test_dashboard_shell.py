"""Keys, focus and buttons that write, in real Chromium. The tests share one page."""

import shutil

import pytest
from playwright.sync_api import expect

from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training import jobs
from tests.front.browsing import KEY, enter_key, go_to, opened, press, refresh, visit
from tests.inprocess import Api

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(trained_home, tmp_path_factory):
    server = Api(shutil.copytree(trained_home, tmp_path_factory.mktemp("shell") / "home"), api_key=KEY).start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def page(browser, server):
    with opened(browser, server, KEY, "page=models") as page:
        expect(page.get_by_role("heading", name="Models")).to_be_focused()
        yield page


def new_key(server, *scopes):
    return server.post("/keys", {"name": "test", "scopes": scopes})


def test_a_double_click_queues_one_job_whose_stage_is_in_words_and_cancel_keeps_the_focus(page, server):
    go_to(page, "Models")
    before, newest = len(server.get("/train")["jobs"]), page.locator("#versions li").first
    train = page.get_by_role("button", name="Train a new version")
    train.dblclick()
    expect(newest).to_contain_text("Waiting for a trainer")
    train.press("Enter")
    with Store.open(Settings(home=server.home), migrated=True) as store:
        lease = jobs.claim(store.records, 600)
        for stage, words in (("backbone", "Learning users’ tastes"), ("a_new_stage", "A new stage")):
            jobs.report_progress(store.records, lease, 0.1, stage)
            refresh(page)
            expect(newest).to_contain_text(f"10% · {words}")
    page.get_by_role("button", name="Cancel").press("Enter")
    expect(newest).to_contain_text("Cancelled")
    expect(newest.locator(":focus")).to_have_text("It made no version.")
    assert len(server.get("/train")["jobs"]) == before + 1


def test_the_second_click_of_a_double_click_is_dropped_although_the_first_has_been_answered(page, server):
    go_to(page, "Models")
    press(page, "Train a new version")
    cancel = page.get_by_role("button", name="Cancel")
    expect(cancel).to_be_visible()
    expect(page.locator("#versions .status").first).to_be_empty()
    cancel.hover()
    # The browser counts clicks by time, so this one is told that it is the second.
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert page.locator("#versions .status").first.inner_text() != "Cancelling…"
    assert server.get("/train")["jobs"][0]["status"] == "queued"
    cancel.click()
    expect(cancel).to_have_count(0)


def test_a_key_is_offered_what_it_allows_and_outlives_a_typo(page, server):
    tabs, form = page.get_by_role("navigation", name="Pages").get_by_role("link"), page.locator("#key-form")
    job, auditor = server.post("/train"), new_key(server, "audit", "write")
    press(page, "Forget key")
    expect(form).to_contain_text("This service needs a key")
    expect(page.get_by_role("button")).to_have_text(["Use this key"])
    enter_key(page, auditor["key"])
    expect(tabs).to_have_text(["Audit", "Sellers", "Reports", "Policy", "Models"])
    go_to(page, "Models")
    expect(page.locator("#versions")).to_contain_text("Waiting for a trainer")
    expect(page.locator("#versions").get_by_role("button")).to_have_text(["Save the page"])
    with page.expect_download() as download:
        press(page, "Save the page")
    assert "How our recommendations are ranked" in download.value.path().read_text()
    expect(page.locator("#versions").get_by_role("link")).to_have_text([server.get("/models")["models"][0]["version"]])
    for words in ("What users with the same items also chose", "weighted sum"):
        expect(page.locator("#accuracy")).to_contain_text(words)
    offered = """scope => {
        const probe = document.body.appendChild(document.createElement("hr"));
        probe.dataset.needs = scope;
        return [probe.checkVisibility(), probe.remove()][0];
    }"""
    scopes = ["recommend", "write", "audit", "admin"]
    assert [page.evaluate(offered, scope) for scope in scopes] == [False, True, True, False]

    visit(page, "page=data")
    expect(form).to_contain_text("This needs an admin key")
    for wrong, words in (("a-typo", "did not accept"), (new_key(server, "write")["key"], "cannot open the console")):
        enter_key(page, wrong)
        expect(form).to_contain_text(words)
        expect(page.get_by_label("API key")).to_be_focused()
    press(page, "Keep my key")
    expect(page.locator("#summary h1")).to_be_focused()

    server.call("DELETE", f"/keys/{auditor['key_id']}")
    refresh(page)
    expect(form).to_contain_text("Your key is no longer accepted")
    enter_key(page, KEY)
    expect(page.locator("#summary h1")).to_be_focused()
    assert all(page.evaluate(offered, scope) for scope in scopes)
    server.call("DELETE", f"/train/{job['job_id']}")


def test_messages_lose_their_routes_and_options_but_not_the_users_text(page):
    reworded = page.evaluate("""async () => {
        const { withoutRoutes } = await import("./dashboard/static/lib/api.js");
        const { withLabels } = await import("./dashboard/static/data/labels.js");
        return [
            "There is no item 'POST /x'. Check the id, or add it with POST /items.",
            "There is no item 'POST /x'.",
            "Mend it. Pass --timezone UTC, or pass --no-quotes if so, or name it with --time-col.",
            "a--sql.csv and --help.csv",
        ].map((message) => withLabels(withoutRoutes(message)));
    }""")
    assert reworded == [
        "There is no item 'POST /x'.",
        "There is no item 'POST /x'.",
        "Mend it. Set “Time zone” to UTC, or tick “Quotes are plain text” if so, or name it with “Time”.",
        "a--sql.csv and --help.csv",
    ]
