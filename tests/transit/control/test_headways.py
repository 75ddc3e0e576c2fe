import numpy as np
import pytest
from pytest import approx

from tests.support.read_models import run_engine as results_of
from tests.support.synthetic import (
    NOON,
    build_pattern,
    build_street,
    collect_outputs,
    make_gps_pings,
    make_path_pings,
    merge_pings,
    run_engine,
)
from unbunch.transit.control.regularity import compute_regularity, compute_regularity_terms
from unbunch.transit.network.model import Network
from unbunch.transit.settings import HeadwaySettings


def make_service_pings(departures, end=3000, seconds=900, **columns):
    return [
        make_gps_pings([(start_s, 0), (start_s + seconds, end)], vehicle=f"at {start_s}", **columns)
        for start_s in departures
    ]


def get_stop_headways(outputs, stop):
    return outputs.headways[outputs.headways.stop_id == stop].sort_values("time")


def test_nominal_is_the_mean_headway_and_is_unknown_at_first():
    headways = get_stop_headways(
        run_engine(build_street(), *make_service_pings([0, 60, 600, 660, 1200, 1260, 1800, 1860, 2400])), "A"
    )
    assert list(headways.headway_s) == approx([60, 540] * 4)
    assert np.isnan(headways.nominal_s.iloc[0])
    assert headways.nominal_s.iloc[-1] == approx(300, rel=0.15)


def test_overtaking_swaps_leader_and_follower():
    outputs = run_engine(
        build_street(),
        make_gps_pings([(0, 0), (600, 3000)], vehicle="slow"),
        make_gps_pings([(120, 0), (420, 3000)], vehicle="fast"),
    )
    assert (outputs.headways.headway_s > 0).all()
    assert list(outputs.headways.sort_values("stop_id").vehicle) == ["fast"] * 3 + ["slow"] * 4


def test_headway_stays_pending_until_possible_leader_reports():
    sparse_bus = make_gps_pings([(100, 0), (400, 3000)], interval_s=100, vehicle="rarely")
    outputs = run_engine(
        build_street(),
        make_gps_pings([(0, 0), (300, 3000)]),
        sparse_bus,
        make_gps_pings([(110, 0), (410, 3000)], vehicle="often"),
    )
    headways = get_stop_headways(outputs, "D")
    assert list(headways.vehicle) == ["rarely", "often"]
    assert list(headways.headway_s) == approx([100, 10])
    assert list(headways.known_at) == [300, 300]


def test_overnight_break_is_not_a_headway_even_if_parked_buses_report():
    parked = make_gps_pings([(0, 0, 900), (30_000, 0, 900)], interval_s=60, vehicle="parked")
    outputs = run_engine(build_street(), parked, *make_service_pings([0, 300, 29_000, 29_300]))
    assert list(get_stop_headways(outputs, "C").headway_s) == approx([300, 300])


def test_an_outage_of_the_feed_is_not_a_gap_in_service():
    buses = [bus[~bus.time.between(2000, 5000)] for bus in make_service_pings(range(0, 7000, 300))]
    headways = run_engine(build_street(), *buses).headways
    assert headways.time.min() < 2000 < 5000 < headways.time.max()
    assert headways.headway_s.max() < 320


def test_branch_has_separate_nominal_headway():
    short = build_pattern([(0, 0), (1500, 0)], [("A", 0), ("B", 500), ("C", 1000), ("D", 1500)], id="short")
    buses = make_service_pings(range(0, 20_000, 600), pattern="out")
    buses += make_service_pings(range(300, 20_000, 600), 1500, 450, pattern="short")
    outputs = run_engine([*build_street(), short], *buses)
    assert get_stop_headways(outputs, "B").nominal_s.iloc[-1] == approx(300, rel=0.15)
    assert get_stop_headways(outputs, "F").nominal_s.iloc[-1] == approx(600, rel=0.15)


def test_regularity_of_alternating_headways():
    headway, nominal = np.array([60.0, 540, 60, 540, 900]), np.array([300.0] * 4 + [np.nan])
    figures = compute_regularity(compute_regularity_terms(headway, nominal, HeadwaySettings()).sum(axis=0))
    assert figures == approx((5, 420, 0.8, 0.5, 0.5, 96))


@pytest.mark.parametrize("layover_s", [40, 700])
def test_a_bus_that_changes_pattern_at_a_stop_is_counted_there_once(layover_s):
    first = build_pattern([(0, 0), (2000, 0)], [("A", 0), ("B", 1000), ("C", 2000)], id="first")
    second = build_pattern([(2000, 0), (4000, 0)], [("C", 0), ("D", 1000), ("E", 2000)], id="second")
    buses = [
        make_gps_pings(
            [(start_s, 0), (start_s + 200, 2000), (start_s + 200 + layover_s, 2000), (start_s + 400 + layover_s, 4000)],
            10,
            str(start_s),
        )
        for start_s in range(0, 4500, 900)
    ]
    outputs = run_engine([first, second], *buses)
    assert list(outputs.stop_events[outputs.stop_events.stop_id == "C"].pattern) == ["first", "second"] * 5
    assert list(get_stop_headways(outputs, "C").headway_s) == approx([900] * 4)


@pytest.mark.parametrize("return_y", [300, 10], ids=["off the route", "as a trip in the other direction"])
def test_bus_that_repeats_its_last_stops_does_not_lead_itself(return_y):
    line = build_street("ABCDEFGHIJKLMNOPQ")
    loop = [(8000, 0), (8000, return_y), (6800, return_y), (6800, 0), (8000, 0)]
    buses = [make_path_pings([(0, 0), *loop], start_s, vehicle=str(start_s)) for start_s in range(0, 9000, 1500)]
    results = results_of(merge_pings(*buses), Network(line))
    outputs = collect_outputs(results, NOON)
    assert len(outputs.stop_events[outputs.stop_events.stop_id == "P"]) == 2 * len(buses)
    assert list(outputs.headways.headway_s) == approx([1500] * len(outputs.headways), abs=1)
    assert len(get_stop_headways(outputs, "P")) == len(buses) - 1
    assert np.nanmin(results[0].control.situations["gap_ahead_s"]) == approx(1500, rel=0.25)


def test_the_only_bus_of_a_route_has_its_cycle_time_as_headway():
    outputs = run_engine(build_street(), make_path_pings([(0, 0), (3000, 0), (3000, 10), (0, 10)] * 4))
    assert list(get_stop_headways(outputs, "D").headway_s) == approx([602] * 3, abs=1)
