"""Real Chromium, for the tests of the dashboard and the console."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import PATIENCE_SECONDS

PATIENCE_MS = 1000 * PATIENCE_SECONDS
KEY = "a-key-for-tests"
SELLER = '<script>window.ran=1</script><a href="x">&lt;b&gt;%{x}</a>'
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
# The first draws no windows of its own, which saves a quarter of the time.
_PROGRAMS = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if not program:
        pytest.skip("Chromium is not on PATH, so the dashboard is not tested in a browser")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def opened(browser, server, key=None, address="", **options):
    """Fails on a script error or injection, a breach of the content security policy, or a request to anywhere else."""
    faults = []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: server.url in request.url or faults.append(request.url))
        page.goto(f"{server.url}/#{address}")
        if key:
            enter_key(page, key)
        yield page
        assert page.evaluate("window.ran") is None
        assert page.locator("main script, main img, svg a").count() == 0
    assert faults == []


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    press(page, "Use this key")
    expect(page.locator("#key-status progress")).to_have_count(0)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def go_to(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def visit(page, address):
    page.evaluate("address => { location.hash = address }", address)


def refresh(page):
    page.evaluate("dispatchEvent(new Event('refresh'))")


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
