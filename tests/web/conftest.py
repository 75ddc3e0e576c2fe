import pytest
from playwright.sync_api import expect

from tests.support.browser import launch_chromium

expect.set_options(timeout=60_000)  # only a failing test waits this long


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium
