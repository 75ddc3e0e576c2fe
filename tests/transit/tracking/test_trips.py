"""Tracking of sparse feeds that have trip ids and no direction."""

import pandas as pd

from benchmarks.stop_events import run_tracker
from tests.support.synthetic import build_pattern, build_street, make_gps_pings, merge_pings, run_engine
from unbunch.transit.network.model import Network
from unbunch.transit.tracking.records import PHASE_NAMES

STOPS = "ABCDEFGHIJKLM"
POLL_S = 180


def build_pings(positions, trips, poll_s=POLL_S):
    """Return a ping every `poll_s` at each of `positions`, which are x or (x, y)."""
    waypoints = [(poll_s * i, *(p if isinstance(p, tuple) else (p, 0))) for i, p in enumerate(positions)]
    return make_gps_pings(waypoints, interval_s=poll_s, trip=trips)


def list_journeys(outputs):
    return ["".join(events.stop_id) for _, events in outputs.stop_events.groupby("journey", sort=False)]


def test_fixes_nearer_the_opposite_path_keep_the_trips_direction():
    pings = build_pings([(3400, 12), (4400, 12), (5400, 12), (6000, 12)], "t1")
    assert list_journeys(run_engine(build_street(STOPS), pings)) == ["HIJKLM"]


def test_a_detour_onto_the_opposite_directions_street_does_not_turn_the_trip_round():
    outbound = build_street(STOPS)[0]
    inbound = build_pattern([(6000, 120), (0, 120)], [(n.lower(), 500 * i) for i, n in enumerate(STOPS[::-1])], "back")
    pings = build_pings([0, 1500, 3000, 4300, (4700, 120), 5400, 6000], "t1", poll_s=240)
    assert list_journeys(run_engine([outbound, inbound], pings)) == [STOPS]


def test_a_trip_that_runs_past_the_end_of_a_short_pattern_stays_one_journey():
    short = build_pattern([(0, 0), (3000, 0)], [(name, 500 * i) for i, name in enumerate(STOPS[:7])], id="short")
    pings = build_pings([0, 1000, 2000, 3000, 3900, 5000, 6000], "t1")
    assert list_journeys(run_engine([short, *build_street(STOPS)], pings)) == [STOPS]


def test_a_new_trip_shows_a_turn_round_between_two_fixes():
    pings = build_pings([0, 1800, 3600, 5300, (4800, 10), (3000, 10), (1200, 10), (0, 10)], [*"aaaabbbb"])
    stops = [(name, 500 * index) for index, name in enumerate(STOPS)]
    outbound = build_pattern([(offset, 0) for offset in range(0, 6001, 200)], stops)
    assert list_journeys(run_engine([outbound, build_street(STOPS)[1]], pings)) == [STOPS, STOPS[::-1].lower()]


def test_layover_with_new_trip_id_ends_short_turn_mid_route():
    """The next trip leaves by way of stop H, which the first trip did not serve."""
    back = build_pattern([(3100, 0), (3600, 0), (3600, 300), (0, 300)], [("x", 0), ("y", 2400), ("z", 4400)], "back")
    positions = [0, 1500, 3100, 3100, 3100, 3550, (2500, 300), (1000, 300), (0, 300)]
    outputs = run_engine([build_street(STOPS)[0], back], build_pings(positions, [*"aaabbbbbb"]))
    assert list_journeys(outputs) == ["ABCDEFG", "xyz"]


def test_unchanged_trip_id_does_not_suppress_return_journey():
    positions = [0, 1500, 3200, (2400, 10), (1400, 10), (600, 10), (0, 10)]
    assert list_journeys(run_engine(build_street(STOPS), build_pings(positions, "block 7")))[-1] == "gfedcba"


def test_a_trip_id_that_changes_late_does_not_split_the_journey():
    pings = build_pings([0, 1500, 3000, 4500, 6000], [*"aabbb"])
    assert list_journeys(run_engine(build_street(STOPS), pings)) == [STOPS]


def test_a_first_ping_on_the_path_is_not_off_route():
    on_path, off_path = (
        make_gps_pings([(0, 1200), (30, 1500)]),
        make_gps_pings([(0, 1200, 400), (10, 1200, 400)], vehicle="depot"),
    )
    fixes, _ = run_tracker(merge_pings(pd.concat([on_path, off_path])), Network(build_street()))
    phases = {vehicle: [PHASE_NAMES[code] for code in rows.phase] for vehicle, rows in fixes.groupby("vehicle")}
    assert phases == {"bus": ["unconfirmed", "unconfirmed", "running", "running"], "depot": ["off_route"] * 2}
