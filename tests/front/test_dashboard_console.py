"""Running a service from real Chromium. The module's installation is itself set up through the browser."""

import gzip
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from playwright.sync_api import expect

from multifr.service.console.imports import MAX_UPLOAD_BYTES
from tests import shop
from tests.front.browsing import KEY, PHONE, SELLER, enter_key, fits_the_screen, go_to, opened, press, refresh
from tests.inprocess import Api

pytestmark = pytest.mark.slow

INDIE = {"attribute": "provider", "group": "indie"}
ORDERS = "who;product_id;provider\n" + "".join(
    f"{user};{item};{shop.ITEMS[int(item[1:])]['groups']['provider']}\n"
    for user, items in shop.HISTORIES.items()
    for item in items
)


def choose_file(page, name, content):
    page.get_by_label("File", exact=True).set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})
    press(page, "Read it")


def start_from_nothing(page, finish_job):
    """Returns the version that the browser has trained."""
    page.get_by_role("link", name="Import your orders").click()
    choose_file(page, "--help <b>.csv.gz", gzip.compress(ORDERS.encode()))
    expect(page.locator("#data .status")).to_contain_text("“Customer”")
    page.get_by_label("Customer").select_option("who")
    press(page, "Read it")
    expect(page.locator("#data")).to_contain_text(f"{len(shop.INTERACTIONS):,} rows of {shop.N_USERS} users")
    expect(page.locator("#data")).to_contain_text("--help <b>.csv.gz")
    page.get_by_label("provider", exact=True).check()
    press(page, "Read it again")
    press(page, "Import")
    expect(page.locator("#data")).to_contain_text(f"Stored {len(shop.INTERACTIONS):,} new interactions")
    page.get_by_role("link", name="Train a model").click()
    press(page, "Train a new version")
    expect(page.locator("#versions")).to_contain_text("Cancel")
    version = finish_job()
    expect(page.locator("#versions tr", has_text=version)).to_contain_text("Serving")
    page.get_by_role("link", name="See what your users are shown").click()
    page.get_by_role("list", name="Matches").get_by_role("link").first.click()
    expect(page.locator("#user .ranked").first.get_by_role("link")).to_have_count(10)
    return version


def finish_newest_job(server):
    job = server.finished(server.get("/train")["jobs"][0]["job_id"])
    return job["model_version"] or job["error"]


def add_target(page, group, percent):
    press(page, "Add target")
    page.get_by_label("Attribute").last.select_option("provider")
    page.get_by_label("Group", exact=True).last.fill(group)
    page.get_by_label("At least, %").last.fill(percent)


def two_editors_keep_both_changes(first, second, server):
    for page in (first, second):
        go_to(page, "Policy")
        press(page, "Pause")
    add_target(first, "indie", "30")
    add_target(second, "chain", "40")
    second.get_by_label("Accuracy budget, %").fill("7")
    press(first, "Save")
    expect(first.locator("#policy .status")).to_contain_text("Saved as revision")
    press(second, "Save")
    expect(second.locator("#policy .status")).to_contain_text("Nothing was saved")
    expect(second.locator(".warning")).to_contain_text("provider indie: at least 30% (new)")
    assert server.get("/policy")["targets"] == [INDIE | {"min_share": 0.3}]
    press(second, "Add my changes to it")
    expect(second.locator(".review")).to_contain_text("With your changes")
    press(second, "Save")
    expect(second.locator("#policy .status")).to_contain_text("Saved as revision")
    saved = server.get("/policy")
    assert [(target["group"], target["min_share"]) for target in saved["targets"]] == [("indie", 0.3), ("chain", 0.4)]
    assert saved["accuracy_budget"] == 0.07


@pytest.fixture(scope="module")
def installed(browser, tmp_path_factory):
    server = Api(tmp_path_factory.mktemp("console") / "home", api_key=KEY).start()
    try:
        with opened(browser, server, KEY) as page:
            go_to(page, "Models")
            press(page, "Train a new version")
            expect(page.locator("#versions")).to_contain_text("Waiting for a trainer")
            server.first_error = finish_newest_job(server)
            go_to(page, "Audit")
            expect(page.locator("#summary h1")).to_have_text("The first training job failed")
            server.first_screen = page.locator("#summary").inner_text()
            server.version = start_from_nothing(page, partial(finish_newest_job, server))
        yield server
    finally:
        server.stop()


@pytest.fixture
def server(installed):
    installed.call("PUT", "/policy", {})
    return installed


@pytest.fixture
def page(browser, server):
    with opened(browser, server, KEY, "page=policy") as page:
        yield page


def test_an_export_becomes_lists_with_only_the_browser(server):
    assert server.first_error in server.first_screen
    assert server.get("/items/i4")["groups"] == {"provider": "indie"}
    assert server.get("/recommend/u1", record=False)["model_version"] == server.version


def test_a_reading_stores_nothing_and_an_option_cannot_become_another(server):
    options = {"kind": "users", "user_col": "--dry-run", "user_groups": ["a", "b"]}
    upload = partial(server.http.post, "/imports", content="--dry-run,a,b\nnew,1,2\n")
    assert upload(params=options | {"dry_run": True}).json()["stored"] is None
    assert server.http.get("/users/new").status_code == 404
    assert upload(params=options).json()["stored"]["new_users"] == 1
    assert server.get("/users/new")["groups"] == {"a": "1", "b": "2"}
    for name in ("..", "../x"):
        assert upload(params=options | {"name": name}).status_code == 422


def test_a_file_past_the_limit_is_refused_before_it_is_sent(page, tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(MAX_UPLOAD_BYTES + 1)
    go_to(page, "Import")
    expect(page.locator("#data .lead")).to_contain_text("up to 100 MiB")
    page.get_by_label("File", exact=True).set_input_files(tmp_path / "large.csv")
    press(page, "Read it")
    expect(page.locator("#data .status")).to_contain_text("larger than 100 MiB")


def test_a_version_is_rolled_back_and_activated_again_and_the_page_follows_what_serves(page, server):
    newer = server.train()
    server.post(f"/models/{newer}/activate")
    go_to(page, "Models")
    for verb, version in (("Roll back", server.version), ("Activate", newer), ("Roll back", server.version)):
        press(page, f"{verb}: {version}")
        expect(page.locator("#versions tr", has_text=version)).to_contain_text("Serving")
        assert server.get("/recommend/u1", record=False)["model_version"] == version
    server.post(f"/models/{newer}/activate")
    server.call("PUT", "/policy", {"arms": [{"name": "older", "share": 0.5, "model_version": server.version}]})
    page.get_by_role("link", name=server.version).click()
    expect(page.get_by_role("heading", name=f"About version {server.version}")).to_be_focused()
    expect(page.locator("#versions")).to_contain_text(f"Version {newer} is serving.")
    expect(page.locator("#versions tr", has_text=server.version)).to_contain_text("Serving arm older")
    go_to(page, "Audit")
    expect(page.locator("select[name=model_version]")).to_have_value("")
    server.post(f"/models/{server.version}/activate")


def test_a_target_is_previewed_saved_and_taken_back_by_keyboard(page, server):
    server.call("PATCH", "/policy", {"targets": [INDIE | {"min_share": 0.18}], "allow_repeats": True})
    before, revision = server.get("/policy"), server.get("/policy/history")["revisions"][0]["revision"]
    refresh(page)
    expect(page.get_by_label("At least, %")).to_have_value("18")
    page.get_by_label("Group", exact=True).focus()
    page.keyboard.press("Tab")
    page.keyboard.type("30.5\n")
    expect(page.locator(".review")).to_contain_text("provider indie: at least 30.5%, was 18%")
    expect(page.locator(".review")).to_contain_text("Would get 3")
    assert server.get("/policy") == before
    page.get_by_label("Why").fill(SELLER)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#policy section li").first).to_contain_text(f"By the key “MULTIFR_API_KEY”: “{SELLER}”")
    assert server.get("/policy") == before | {"targets": [INDIE | {"min_share": 0.305}]}
    press(page, f"Go back to revision {revision}")
    expect(page.locator(".review")).to_contain_text("at least 18%, was 30.5%")
    press(page, "Save")
    expect(page.locator("#policy section li").first).to_contain_text(f"Back to revision {revision}")
    assert server.get("/policy") == before


def test_promotions_and_value_are_set_on_a_phone_and_reach_the_audit(browser, server):
    server.send(items=[{"item_id": "i4", "numbers": {"price": 3}}])
    with opened(browser, server, KEY, "page=policy", timezone_id="Europe/Berlin", **PHONE) as page:
        press(page, "Add promotion")
        page.get_by_label("Promotion’s name").fill(SELLER)
        page.get_by_label("Item ids").fill("i198\ni4")
        page.get_by_label("At rank").fill("2")
        page.get_by_label("Until").fill("2099-01-08T09:30")
        press(page, "Add promotion")
        page.get_by_label("Promotion’s name").last.fill("Indies")
        page.get_by_label("Promotes").last.select_option("group")
        page.get_by_label("Attribute").last.select_option("provider")
        page.get_by_label("Group", exact=True).fill("indie")
        page.get_by_label("How").last.select_option("boost")
        page.get_by_label("By a factor of").fill("1.5")
        page.get_by_label("Rank by").select_option(label="Chance × price")
        press(page, "Save")
        expect(page.locator("#policy .findings")).to_contain_text("provider indie boosted by a factor of 1.5 (new)")
        expect(page.get_by_label("Until").first).to_have_value("2099-01-08T09:30")
        assert fits_the_screen(page)
        policy = server.get("/policy")
        assert policy["value"] == "price" and policy["promotions"] == [
            {"name": SELLER, "item_ids": ["i198", "i4"], "pin": 2, "to": "2099-01-08T08:30:00Z"},
            {"name": "Indies", "attribute": "provider", "group": "indie", "boost": 1.5},
        ]
        server.get("/recommend/u1")
        go_to(page, "Audit")
        expect(page.locator("#promotions tr", has_text=SELLER)).to_contain_text("pinned from rank 2")


def test_a_split_is_set_on_a_phone(browser, server):
    with opened(browser, server, KEY, "page=policy", **PHONE) as page:
        press(page, "Add arm")
        page.keyboard.type("bolder")
        page.get_by_label("Has its own targets").check()
        arm = page.get_by_role("group", name="arm 1")
        add_target(arm, "indi", "35")
        expect(page.locator("#groups option")).to_have_text(["indie"])
        press(page, "Preview")
        expect(page.locator("#policy .status")).to_contain_text("indi")
        arm.get_by_label("Group", exact=True).fill("indie")
        press(page, "Preview")
        expect(page.locator(".review")).to_contain_text("provider: indie, in arm bolder")
        assert fits_the_screen(page)
        press(page, "Save")
        expect(page.locator("#policy .status")).to_contain_text("Saved")
    assert server.get("/policy")["arms"] == [{"name": "bolder", "share": 0.1, "targets": [INDIE | {"min_share": 0.35}]}]


def test_a_placement_gets_defaults_and_a_target_and_is_compared_with_another(page, server):
    page.get_by_label("New placement’s name").fill(SELLER)
    press(page, "Add placement")
    page.keyboard.type("4")
    page.get_by_label("Only these groups").fill("provider:indie\n\nprovider:chain")
    add_target(page, "indie", "50")
    page.get_by_label("In placement").fill(SELLER)
    press(page, "Preview")
    expect(page.locator(".review")).to_contain_text(f"provider: indie, in {SELLER}")
    press(page, "Save")
    expect(page.locator("#policy .status")).to_contain_text("Saved")
    assert server.get("/policy")["placements"] == {SELLER: {"k": 4, "filter": ["provider:indie", "provider:chain"]}}
    assert len(server.listed("u1", placement=SELLER)) == 4
    for user in ("u2", "u3"):
        server.listed(user, placement="basket")
    go_to(page, "Audit")
    page.locator("#placements").get_by_role("link", name="basket").click()
    expect(page.locator("#summary .lead")).to_contain_text("From 2 lists")
    page.locator("select[name=placement]").select_option(SELLER)
    expect(page.locator("#summary .lead")).to_contain_text("From 1 list ")


def test_two_editors_cannot_overwrite_each_other(page, browser, server):
    with opened(browser, server, KEY) as other:
        two_editors_keep_both_changes(page, other, server)


def test_a_change_needs_admin_and_the_draft_outlives_the_change_of_key(browser, server):
    reader = server.post("/keys", {"name": "reader", "scopes": ["audit"]})["key"]
    with opened(browser, server, reader, "page=policy") as page:
        expect(page.locator("#policy .lead")).to_contain_text("in a preview, but cannot save them")
        add_target(page, "indie", "25")
        press(page, "Preview")
        expect(page.locator(".review")).to_contain_text("they need an admin key")
        expect(page.locator(".review")).to_contain_text("provider indie: at least 25%")
        press(page, "Change key")
        assert server.get("/policy")["targets"] == []
        enter_key(page, KEY)
        press(page, "Save")
        expect(page.locator("#policy .status")).to_contain_text("Saved")


def test_no_foreign_page_changes_a_service_without_keys(browser, shop_server, tmp_path):
    (tmp_path / "index.html").write_text("<form method=post enctype=text/plain></form>")
    site = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=site.serve_forever, daemon=True).start()
    before = [shop_server.get(path) for path in ("/train", "/policy/history")]
    attempts = """async url => {
        const body = "user_id,item_id\\nforeign,i1\\n";
        for (const path of ["train", "imports?kind=interactions"])
            await fetch(`${url}/${path}`, {method: "POST", mode: "no-cors", body: path === "train" ? "{}" : body});
        for (const method of ["PUT", "PATCH"])
            await fetch(`${url}/policy`, {method, body: '{"accuracy_budget": 0.5}'}).catch(() => {});
    }"""
    try:
        with browser.new_context() as context:
            page = context.new_page()
            page.goto(f"http://127.0.0.1:{site.server_port}")
            page.evaluate(attempts, shop_server.url)
            page.evaluate("action => Object.assign(document.forms[0], {action}).submit()", f"{shop_server.url}/train")
            expect(page.locator("body")).to_contain_text("A foreign web page sent the request")
    finally:
        site.shutdown()
    assert [shop_server.get(path) for path in ("/train", "/policy/history")] == before
    assert shop_server.http.get("/users/foreign").status_code == 404
    with opened(browser, shop_server, address="page=policy") as page:
        add_target(page, "indie", "25")
        press(page, "Save")
        expect(page.locator("#policy section li").first).to_contain_text("From this machine, with no key")


def test_two_replicas_on_postgresql(browser, start_api, database_url, redis_server):
    one, two = (start_api(database_url=database_url, redis_url=redis_server.url, api_key=KEY) for _ in range(2))
    with opened(browser, one, KEY) as first, opened(browser, two, KEY) as second:
        version = start_from_nothing(first, partial(finish_newest_job, two))
        two_editors_keep_both_changes(first, second, one)
        for replica in (one, two):
            replica.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True})
        one.get("/audit/fairness")
        go_to(second, "Audit")
        expect(second.locator("#summary .lead")).to_contain_text(f"From {2 * shop.N_USERS} lists")
        expect(second.locator("#choosers")).to_contain_text(f"{version} (serving)")
