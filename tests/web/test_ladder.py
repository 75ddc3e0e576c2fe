"""The ladder's bus order, highlighted segments and gaps all derive from the same leader."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from tests.support import synthetic
from tests.support.browser import open_page
from tests.support.read_models import create_read_model, run_engine, simulate_city
from unbunch.transit.network.model import Network
from unbunch.web.api.route import build_route_detail
from unbunch.web.server import serve_http

LINEAR_NETWORK = Network(synthetic.build_street(spacing=1500))
RING_POINTS = [(0, 0), (3000, 0), (3000, 1500), (0, 1500), (0, 0)]
RING_STOPS = [(name, 1500 * index) for index, name in enumerate("ABCDEF")]
RING_NETWORK = Network((synthetic.build_pattern(RING_POINTS, RING_STOPS, ring=True),))


def create_bunch_read_model(network, points, front, back, end_s):
    """Return a read model at `end_s`, with buses every 300 s until 1500 s and then `front` and `back`."""
    regular_buses = [
        synthetic.make_path_pings(points, start_s, vehicle=str(start_s)) for start_s in range(0, 1501, 300)
    ]
    pings = synthetic.merge_pings(*(bus[bus.time <= end_s] for bus in (*regular_buses, front, back)))
    return create_read_model(run_engine(pings, network))


def create_bunch(case):
    """Return a read model in which `front` is 540 s behind bus 1500, with `back` close behind it."""
    front = synthetic.make_gps_pings([(2040, 0), (2240, 2000)], vehicle="front")
    if case == "older fix":  # `back` has reported from beyond the latest fix of `front`
        back = synthetic.make_gps_pings([(2045, 0), (2265, 2200)], vehicle="back")
    else:  # `front` has overtaken since the latest fix of `back`
        front = synthetic.make_gps_pings([(2035, 0), (2235, 2000)], vehicle="front")
        back = synthetic.make_gps_pings([(2000, 0), (2190, 1930), (2230, 1930)], vehicle="back")
    return create_bunch_read_model(LINEAR_NETWORK, [(0, 0), (9000, 0)], front, back, 2265)


@pytest.mark.parametrize("case", ["older fix", "overtaking"])
def test_ladder_highlights_bunch_and_gap_ahead(browser, case):
    with serve_http(create_bunch(case)) as url, open_page(browser, url) as page:
        expect(page.locator(".ladder .vehicle")).to_have_text(["back", "front", "1500"])
        labels = page.locator(".ladder .gap").all_text_contents()
        assert [label.split()[0] for label in labels[:2]] == ["bunched", "gap"]
        y_ranges = {}
        for spacing_class in ("bunched", "gapped"):
            path = page.locator(f".ladder .segment.{spacing_class}").get_attribute("d")
            y_ranges[spacing_class] = tuple(map(float, re.fullmatch(r"M.+,(.+)V(.+)", path).groups()))
        assert 0 <= y_ranges["bunched"][1] - y_ranges["bunched"][0] < 10
        assert y_ranges["gapped"][0] == y_ranges["bunched"][1] and y_ranges["gapped"][1] > y_ranges["gapped"][0] + 300


def test_leader_on_ring_wraps_around(browser):
    laps = [*RING_POINTS, *RING_POINTS[1:]]
    buses = [synthetic.make_path_pings(laps, start_s, vehicle=str(start_s)) for start_s in (0, 30, 300, 600)]
    read_model = create_read_model(
        run_engine(synthetic.merge_pings(*(bus[bus.time <= 1810] for bus in buses[1:]), buses[0]), RING_NETWORK)
    )
    with serve_http(read_model) as url, open_page(browser, url) as page:
        buses = build_route_detail(read_model.get_snapshot(), "1")["directions"][0]["buses"]
        assert {bus["vehicle"]: bus["leader"] for bus in buses} == {"0": "600", "30": "0", "300": "30", "600": "300"}
        assert {bus["vehicle"]: bus["gap_ahead_s"] for bus in buses} == pytest.approx(
            {"0": 300, "30": 30, "300": 270, "600": 300}, abs=5
        )
        expect(page.locator(".ladder .segment.bunched")).to_have_attribute("d", re.compile("M.+V.+M.+V.+"))


def test_leader_is_always_next_bus_on_ladder():
    read_model, bunch_count = create_read_model([]), 0
    for result in run_engine(simulate_city().pings[:14_000], simulate_city().network, size=200):
        read_model.write_result(result)
        for direction in (build_route_detail(read_model.get_snapshot(), "SIM1") or {"directions": []})["directions"]:
            running = [bus for bus in direction["buses"] if bus["phase"] == "running"]
            for bus, next_bus in pairwise(running):
                assert bus["leader"] in (next_bus["vehicle"], None)
                bunch_count += bus["leader"] is not None and (bus["spacing"] or 1) < 0.25
    assert bunch_count > 50
