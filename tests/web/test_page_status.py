"""The page distinguishes a frozen, rejected or unreachable feed from a healthy one."""

import pytest
from playwright.sync_api import expect

from tests.support import synthetic
from tests.support.browser import open_page
from tests.support.read_models import create_poll_results, create_read_model, fetch_response
from unbunch.transit.network.model import Network
from unbunch.web.server import serve_http

NETWORK = Network(synthetic.build_street())


@pytest.fixture(autouse=True)
def disabled_response_cache(monkeypatch):
    monkeypatch.setattr("unbunch.web.api.responses.CACHE_TTL_S", 0.0)


def refresh_page(page):
    page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")


def create_frozen_feed():
    """Return polls every 30 s until 1800 s, of two buses whose last pings are at 60 s and 90 s."""
    buses = [
        synthetic.make_gps_pings([(0, 0), (end, end_m)], vehicle=f"until {end}")
        for end, end_m in ((60, 400), (90, 900))
    ]
    return create_poll_results(buses, NETWORK, end_s=1800)


def test_a_restart_on_a_frozen_feed_is_never_live(browser):
    polls = create_poll_results([synthetic.make_siri_pings([(0, "C", 200)])], NETWORK, end_s=150)
    read_model = create_read_model(polls[:2])
    with serve_http(read_model) as url, open_page(browser, url) as page:
        expect(page.locator(".clock")).to_contain_text("12:00:30")
        assert page.locator(".state").text_content() == "○ Waiting"
        expect(page.locator("#warning")).to_contain_text("not current")
        read_model.write_result(polls[-1])
        refresh_page(page)
        expect(page.locator(".state")).to_have_text("▲ Stale")


def test_first_response_is_live_if_wall_clock_agrees(monkeypatch):
    monkeypatch.setattr("unbunch.web.api.status.time", lambda: synthetic.NOON + 20)
    with serve_http(create_read_model(create_frozen_feed()[:1])) as url:
        assert fetch_response(url, "/api/v1/status")[1]["status"]["state"] == "live"


def test_buses_remain_visible_when_feed_freezes(browser):
    polls = create_frozen_feed()
    read_model = create_read_model(polls[:4])
    with serve_http(read_model) as url, open_page(browser, url) as page:
        steps = (
            (polls[4:8], "12:03:30", "Live", 2),
            (polls[8:11], "12:05:00", "Stale", 0),
            (polls[11:], "12:30:00", "Stale", 0),  # the tracker has released both vehicles
        )
        for step_polls, expected_time, expected_state, arrival_count in steps:
            for poll in step_polls:
                read_model.write_result(poll)
            refresh_page(page)
            expect(page.locator(".clock")).to_contain_text(expected_time)
            assert expected_state in page.locator(".state").text_content()
            assert page.locator(".ladder .vehicle").all_text_contents() == ["until 60", "until 90"]
            assert page.locator("#arrivals tbody tr").count() == arrival_count
            assert "2 buses on 1 route" in page.locator(".totals").text_content()


def test_stale_bus_is_removed_while_another_replica_receives_pings():
    active_bus = synthetic.make_gps_pings([(0, 0), (300, 2000)], route="2")
    read_model = create_read_model(create_frozen_feed()[:11])
    peer = create_read_model(create_poll_results([active_bus], Network(synthetic.build_street(route="2"))))
    with serve_http(read_model) as url, serve_http(peer) as peer_url:
        read_model.peer_urls, peer.peer_urls = [peer_url], [url]
        for address in (url, peer_url):
            routes = fetch_response(address, "/api/v1/routes")[1]["routes"]
            assert {route["route"]: route["buses"] for route in routes} == {"1": 0, "2": 1}


@pytest.mark.parametrize(
    ("path", "status", "selector", "expected"),
    [
        ("arrivals", 502, "#arrivals .empty", "Arrivals cannot be loaded: the server answered 502."),
        ("route", 503, "main .empty", "Route 1 cannot be loaded: the server answered 503. All routes"),
        ("shape", 503, "#map .empty", "The map cannot be loaded: the server answered 503."),
    ],
)
def test_server_error_is_not_displayed_as_empty_result(browser, path, status, selector, expected):
    with serve_http(create_read_model(create_frozen_feed()[:4])) as url, open_page(browser, f"{url}/#route=1") as page:
        page.route(f"**/api/v1/{path}?*", lambda request: request.fulfill(status=status, body="Bad Gateway"))
        page.reload()
        expect(page.locator(selector)).to_have_text(expected)


def test_mass_rejection_shows_on_the_page_in_the_status_and_in_the_metrics(browser):
    buses = [synthetic.make_gps_pings([(0, 0), (300, 3000)], vehicle=str(index)) for index in range(4)]
    for bus in buses[1:]:
        bus["lat"] = 0.1 * bus.index  # kilometres between fixes
    with serve_http(create_read_model(create_poll_results(buses, NETWORK))) as url, open_page(browser, url) as page:
        expect(page.locator("#warning")).to_contain_text("Most pings are being rejected as jump")
        rejection = fetch_response(url, "/api/v1/status")[1]["status"]["mass_rejection"]
        assert (rejection["reason"], rejection["ratio"]) == ("jump", 0.75)
        assert b'unbunch_mass_rejection_ratio{reason="jump"} 0.75' in fetch_response(url, "/metrics")[1]
    with serve_http(create_read_model(create_poll_results(buses[:1], NETWORK))) as url:
        assert fetch_response(url, "/api/v1/status")[1]["status"]["mass_rejection"] is None
        assert b"unbunch_mass_rejection_ratio{" not in fetch_response(url, "/metrics")[1]
