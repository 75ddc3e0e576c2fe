"""Browser test helpers, using headless Chromium from PATH."""

import shutil
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from tests.support.prometheus import skip_outside_ci

DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1440, "height": 900}, {"width": 390, "height": 844}


@contextmanager
def launch_chromium():
    paths = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    path = next(paths, None) or skip_outside_ci("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def open_page(browser, url, viewport=DESKTOP_VIEWPORT, **options):
    """Yield a page at `url`. Fail on a script error, a dialog, or a request to another site."""
    errors = []
    with browser.new_context(viewport=viewport, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(url.split("#")[0]) or errors.append(request.url))
        page.goto(url)
        yield page
    assert not errors


def has_horizontal_overflow(page):
    return page.evaluate("() => document.documentElement.scrollWidth > document.documentElement.clientWidth")


def find_accessibility_violations(page):
    """Return the violations of axe-core's rules, including contrast."""
    violations = Axe().run(page).response["violations"]
    return [(violation["id"], violation["nodes"][0]["html"]) for violation in violations]
