"""The page shows the route, direction and stop that its URL names."""

import pytest
from playwright.sync_api import expect

from tests.support import synthetic
from tests.support.browser import open_page
from tests.support.read_models import create_read_model, run_engine
from unbunch.transit.network.model import Network
from unbunch.web.server import serve_http


@pytest.fixture(scope="module")
def url():
    """Routes 59, 90 and 9, in descending severity. All buses are outbound, and route 9's is at 700 m."""
    bus_counts = {"59": 3, "90": 2, "9": 1}
    patterns = [
        pattern
        for route in bus_counts
        for pattern in synthetic.build_street([f"{name}{route}" for name in "ABCDEFG"], route=route, operator="city")
    ]
    buses = [
        synthetic.make_gps_pings(
            [(0, 0), (70, 700 + 100 * index)], vehicle=f"{route}-{index}", route=route, operator="city"
        )
        for route, bus_count in bus_counts.items()
        for index in range(bus_count)
    ]
    with serve_http(create_read_model(run_engine(synthetic.merge_pings(*buses), Network(tuple(patterns))))) as address:
        yield address


def expect_arrivals(page, stop_name, arrival_time):
    expect(page.locator("#arrivals time").first).to_have_text(arrival_time)
    expect(page.locator("#stop option:checked")).to_have_text(stop_name)


def test_back_restores_both_the_stop_and_its_arrivals(browser, url):
    with open_page(browser, f"{url}/#route=9&operator=city&stop=C9") as page:
        expect_arrivals(page, "C9", "12:01")
        page.locator("#stop").select_option("F9")
        expect_arrivals(page, "F9", "12:04")
        page.go_back()
        expect_arrivals(page, "C9", "12:01")


def test_enter_opens_the_route_whose_name_was_typed(browser, url):
    with open_page(browser, url) as page:
        expect(page.locator("h2")).to_have_text("Route 59")
        page.locator("#filter").fill("9")
        expect(page.locator("#routes .route-name")).to_have_text(["9", "90", "59"])
        page.keyboard.press("Enter")
        expect(page.locator("h2")).to_have_text("Route 9")


def test_a_bookmark_keeps_its_direction(browser, url):
    with open_page(browser, f"{url}/#route=9&operator=city&direction=back") as page:
        expect(page.locator(".tabs [aria-current] b")).to_have_text("To a9")
        expect(page.locator(".buses")).to_contain_text("No bus is running in this direction")
        assert page.url.endswith("direction=back")
        page.goto(f"{url}/#route=9&direction=north")
        expect(page.locator("main")).to_contain_text("Route 9 has no direction north")


def test_route_selected_offline_opens_after_reconnection(browser, url):
    with open_page(browser, url) as page:
        expect(page.locator("h2")).to_have_text("Route 59")
        page.context.set_offline(True)
        page.locator("#routes a").last.click()
        expect(page.locator("main")).to_contain_text("Route 9 cannot be loaded")
        page.context.set_offline(False)
        expect(page.locator("h2")).to_have_text("Route 9")


def test_an_unknown_stop_or_path_is_a_json_404(browser, url):
    with open_page(browser, url) as page:
        script = (
            "async (path) => { const response = await fetch(path); return [response.status, await response.json()]; }"
        )
        for path in ("api/v1/arrivals?stop=Z9", "api/v1/stops", "gtfs-rt/alerts.pb"):
            status, body = page.evaluate(script, path)
            assert (status, list(body)) == (404, ["error"])
        status, body = page.evaluate(script, "api/v1/arrivals?stop=G9")
        assert (status, body["arrivals"]) == (200, [])
