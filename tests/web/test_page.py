from contextlib import ExitStack
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE_VIEWPORT, find_accessibility_violations, has_horizontal_overflow, open_page
from tests.support.read_models import (
    UNSAFE_NAME,
    FakeClock,
    create_read_model,
    fetch_response,
    get_morning_results,
    get_unsafe_name_results,
)
from tests.support.timetabled_street import build_block, drive_outbound, run_buses
from unbunch.web.server import serve_http


@pytest.fixture(scope="module")
def url():
    with serve_http(create_read_model(get_morning_results())) as address:
        yield address


def count_irregular_buses(buses):
    return sum(bus["spacing"] is not None and not 0.25 <= bus["spacing"] <= 1.5 for bus in buses)


def test_page_opens_on_worst_route_with_all_panels(browser, url):
    with open_page(browser, url) as page:
        expect(page.locator("h2")).to_have_text("Route SIM1")
        directions = fetch_response(url, "/api/v1/route", route="SIM1")[1]["directions"]
        buses = max((item["buses"] for item in directions), key=lambda item: (count_irregular_buses(item), len(item)))
        expect(page.locator(".ladder .vehicle")).to_have_text([bus["vehicle"] for bus in buses])
        expect(page.locator(".chart .band:not(.next-trip)")).to_have_count(len(buses))
        expect(page.locator(".map > .marker")).to_have_count(len(buses))
        advice = fetch_response(url, "/api/v1/routes")[1]["advice"]
        assert sorted(page.locator(".advice-reason").all_text_contents()) == sorted(item["reason"] for item in advice)

        stop = page.locator(".stop:has(text)").nth(-2)  # a board omits buses that end at its stop
        stop.locator("text").click()
        expect(page.locator("#stop option:checked")).to_have_text(stop.locator("title").text_content())
        first_arrival = fetch_response(url, "/api/v1/arrivals", stop=page.locator("#stop").input_value())[1][
            "arrivals"
        ][0]
        expect(page.locator("#arrivals tbody tr").first).to_contain_text(first_arrival["vehicle"])
        assert find_accessibility_violations(page) == []


def test_a_bus_on_layover_is_on_the_board_and_the_chart_of_its_next_trip(browser):
    outbound, inbound = build_block()
    inbound = replace(inbound, schedule=replace(inbound.schedule, headsigns=(UNSAFE_NAME,)))
    with (
        serve_http(run_buses([outbound, inbound], drive_outbound(0, 850, trip="out"))) as url,
        open_page(browser, f"{url}/#route=1&direction=back&stop=g") as page,
    ):
        expect(page.locator("#arrivals td").first).to_have_text(
            f"{UNSAFE_NAME}Bus bus, on layover12:15, scheduled 12:15"
        )
        expect(page.locator(".buses .caption")).to_contain_text("On layover: bus (leaves 12:15 for")
        expect(page.locator(".chart .forecast")).to_have_count(1)
        page.locator(".tabs a").first.click()
        expect(page.locator(".chart .forecast")).to_have_count(0)


def test_keyboard_selects_route_direction_and_stop(browser, url):
    with open_page(browser, url, color_scheme="dark") as page:
        expect(page.locator("h2")).to_have_text("Route SIM1")
        for key in ("/", "m", "4", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("h2")).to_have_text("Route SIM4")
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator(".tabs a").last).to_have_attribute("aria-current", "true")
        expect(page.locator(".tabs a").last).to_be_focused()
        page.locator("#stop").press("End")
        expect(page.locator(".stop").last).to_have_class("stop selected")
        assert find_accessibility_violations(page) == []


def test_names_are_escaped_and_fit_phone_viewport(browser):
    with (
        serve_http(create_read_model(get_unsafe_name_results())) as url,
        open_page(browser, url, PHONE_VIEWPORT) as page,
    ):
        expect(page.locator("#routes .route-name").first).to_have_text(UNSAFE_NAME)
        expect(page.locator("main")).to_be_hidden()
        assert not has_horizontal_overflow(page)
        page.locator("#routes a").first.click()
        expect(page.locator("h2")).to_have_text(f"Route {UNSAFE_NAME}")
        expect(page.locator("#stop option").first).to_contain_text(UNSAFE_NAME)
        assert page.locator("body script, img[src=x]").count() == 0 and not has_horizontal_overflow(page)
        page.get_by_text("All routes").click()
        expect(page.locator("nav")).to_be_visible()


def test_advice_is_hidden_when_feed_is_stale_or_server_is_offline(browser):
    wall_clock = FakeClock()
    with ExitStack() as server:
        url = server.enter_context(serve_http(create_read_model(get_morning_results(), wall_clock)))
        with open_page(browser, url) as page:
            expect(page.locator("#advice li").first).to_be_visible()
            wall_clock.seconds = 400
            expect(page.locator("#warning")).to_contain_text("No bus has reported for 6 min")
            expect(page.locator(".chip")).to_have_count(0)
            expect(page.locator("#arrivals")).to_contain_text("no live data")
            wall_clock.seconds = 0
            expect(page.locator("#advice li").first).to_be_visible()
            server.close()
            expect(page.locator(".state")).to_contain_text("Offline")
            expect(page.locator(".chip")).to_have_count(0)
