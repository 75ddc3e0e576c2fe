"""Each defect is named after its notice in MobilityData's GTFS validator, where it has one."""

import numpy as np
import pytest
from pytest import approx

from tests.support.feeds import EIGHT_AM
from tests.support.gtfs_feeds import (
    FIRST_DEPARTURE_S,
    HEADWAY_S,
    LINK_S,
    SPACING_DEG,
    STOP_COUNT,
    TRIP_COUNT,
    build_feed,
    write_feed,
)
from unbunch.replay.gtfs.feeds import read_gtfs
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.schedule.index import ScheduleIndex
from unbunch.transit.schedule.trips import get_trip_index

BEND_M = 2 * np.hypot(250, 200)  # the length of each link


@pytest.fixture
def tables():
    """Route 5, whose shape bends 200 m east between stops."""
    tables = build_feed([("A", "r", "5", 20.0)])
    east_deg = 200 / 111_195 / np.cos(np.radians(10))
    tables["shapes"] = [
        {
            "shape_id": "r",
            "shape_pt_lat": 10 + index * SPACING_DEG / 2,
            "shape_pt_lon": 20 + index % 2 * east_deg,
            "shape_pt_sequence": 10 * index,
        }
        for index in range(2 * STOP_COUNT - 1)
    ]
    return tables


def set_time(tables, stop_index, time):
    """Set the time of one stop of the second trip."""
    tables["stop_times"][STOP_COUNT + stop_index] |= {"arrival_time": time, "departure_time": time}


def add_shape_point(tables, lat, lon, sequence=45):
    tables["shapes"].append({"shape_id": "r", "shape_pt_lat": lat, "shape_pt_lon": lon, "shape_pt_sequence": sequence})


def reverse_shape(tables):
    for row in tables["shapes"]:
        row["shape_pt_sequence"] = 1000 - row["shape_pt_sequence"]


def compute_headways(network):
    nodes = np.arange(len(network.patterns[0].stops))
    return ScheduleIndex(NetworkIndex(network)).compute_headways(nodes, EIGHT_AM + 900.0 + LINK_S * nodes).tolist()


REPAIRABLE_DEFECTS = {
    "invalid_time": lambda tables: set_time(tables, 2, "8.13"),
    "missing_trip_edge first": lambda tables: set_time(tables, 0, ""),
    "missing_trip_edge last": lambda tables: set_time(tables, STOP_COUNT - 1, ""),
    "arrival_before_previous_departure early": lambda tables: set_time(tables, 1, "7:11:40"),
    "arrival_before_previous_departure late": lambda tables: set_time(tables, 2, "18:13:20"),
    "late enough to pass for midnight": lambda tables: set_time(tables, 2, "23:13:20"),
    "mistyped last time": lambda tables: set_time(tables, STOP_COUNT - 1, "18:18:20"),
    "mistyped first time": lambda tables: set_time(tables, 0, "0:10:00"),
    "duplicate_key in stop_times": lambda tables: tables["stop_times"].extend(tables["stop_times"][:8]),
    "duplicate_key in shapes": lambda tables: add_shape_point(tables, 10.011, 20.005, sequence=50),
    "invalid_row_length": lambda tables: tables["stop_times"].append(dict(enumerate("abcdefg"))),
    "missing_required_field": lambda tables: tables["stop_times"].append(
        tables["stop_times"][0] | {"stop_sequence": ""}
    ),
    "invalid_date": lambda tables: tables["calendar"].append(
        tables["calendar"][0] | {"service_id": "x", "end_date": "soon"}
    ),
    "invalid frequency": lambda tables: tables.update(
        frequencies=[{"trip_id": "rt0", "start_time": "8:00:00", "end_time": "9:00:00", "headway_secs": 0}]
    ),
    "point_near_origin in shapes": lambda tables: add_shape_point(tables, 0, 0),
    "number_out_of_range in shapes": lambda tables: add_shape_point(tables, 100, 20),
    "outlier shape point": lambda tables: add_shape_point(tables, 10.01, 20.05),
    "reversed shape": reverse_shape,
    "stop_too_far_from_shape": lambda tables: tables["stops"][2].update(stop_lon=19.99),
}


@pytest.mark.parametrize("defect", REPAIRABLE_DEFECTS)
def test_a_repairable_defect_gives_the_clean_feeds_pattern(tmp_path, tables, defect):
    REPAIRABLE_DEFECTS[defect](tables)
    (pattern,) = read_gtfs([write_feed(tmp_path / "feed", tables)]).patterns
    assert pattern.offsets == approx(BEND_M * np.arange(STOP_COUNT), abs=2)
    departures = FIRST_DEPARTURE_S + HEADWAY_S * np.arange(TRIP_COUNT)
    assert pattern.schedule.times == approx(departures[:, None] + LINK_S * np.arange(STOP_COUNT), abs=1)


@pytest.mark.parametrize("stop_index", [0, 2, STOP_COUNT - 1])
@pytest.mark.parametrize(
    "change",
    [{"stop_id": "other"}, {"stop_lat": ""}, {"stop_lat": 0, "stop_lon": 0}, {"stop_lon": 20.3}],
    ids=["foreign_key_violation", "stop_without_location", "point_near_origin", "fast_travel_between_stops"],
)
def test_stop_with_implausible_position_is_omitted(tmp_path, tables, caplog, stop_index, change):
    tables["stops"][stop_index] |= change
    network = read_gtfs([write_feed(tmp_path / "feed", tables)])
    retained = np.delete(np.arange(STOP_COUNT), stop_index)
    (pattern,) = network.patterns
    assert [stop.id for stop in pattern.stops] == [f"20.0s{index}" for index in retained]
    assert pattern.offsets == approx(BEND_M * (retained - retained[0]), abs=2)
    assert pattern.schedule.times[0] == approx(FIRST_DEPARTURE_S + LINK_S * retained, abs=0.1)
    assert f"stop_times.txt, line {stop_index + 2} (and 3 more)" in caplog.text


@pytest.mark.parametrize(
    ("retained_points", "expected_links"),
    [
        (slice(None, -4), [BEND_M] * 3 + [500] * 2),
        (slice(2, None), [500] + [BEND_M] * 4),
        (slice(None, -1), [BEND_M] * 5),
        (slice(1), [500] * 5),
    ],
    ids=["no end", "no start", "ends between stops", "single_shape_point"],
)
def test_a_short_shape_is_used_as_far_as_it_goes(tmp_path, tables, retained_points, expected_links):
    tables["shapes"] = tables["shapes"][retained_points]
    (pattern,) = read_gtfs([write_feed(tmp_path / "feed", tables)]).patterns
    assert np.diff(pattern.offsets) == approx(expected_links, abs=2)


@pytest.mark.parametrize("shape_id", ["r", ""])
def test_trips_listed_under_two_services_count_once_and_match_by_either_id(tmp_path, tables, shape_id):
    tables["calendar"].append(tables["calendar"][0] | {"service_id": "copy"})
    for name, changes in (("trips", {"service_id": "copy", "shape_id": shape_id}), ("stop_times", {})):
        tables[name] += [row | changes | {"trip_id": "copy" + row["trip_id"]} for row in tables[name]]
    network = read_gtfs([write_feed(tmp_path / "feed", tables)])
    assert compute_headways(network) == [HEADWAY_S] * STOP_COUNT
    trip_index = get_trip_index(NetworkIndex(network))
    trips = [trip_index.get_trips_by_id(0)[trip_id] for trip_id in ("rt1", "copyrt1")]
    assert trip_index.arrays.trips["start_s"][trips].tolist() == [FIRST_DEPARTURE_S + HEADWAY_S] * 2


def test_a_far_terminal_with_too_early_a_time_is_kept(tmp_path):
    tables = build_feed([("A", "r", "5", 20.0)])
    for index, stop in enumerate(tables["stops"]):
        stop["stop_lat"] = 10 + 8 * index * SPACING_DEG
    tables["stop_times"][STOP_COUNT - 1] |= {"arrival_time": "8:06:40", "departure_time": "8:06:40"}
    (pattern,) = read_gtfs([write_feed(tmp_path / "feed", tables)]).patterns
    assert pattern.offsets == approx(4000 * np.arange(STOP_COUNT), abs=2)


def test_a_trip_id_under_two_services_runs_on_the_days_of_both(tmp_path, tables):
    tables["calendar"].append(tables["calendar"][0] | {"service_id": "later", "start_date": 20241201})
    tables["trips"] += [row | {"service_id": "later"} for row in tables["trips"]]
    assert compute_headways(read_gtfs([write_feed(tmp_path / "feed", tables)])) == [HEADWAY_S] * STOP_COUNT


def test_overlapping_frequencies_do_not_add_up(tmp_path, tables):
    tables["trips"] = tables["trips"][:1]
    tables["frequencies"] = [
        {"trip_id": "rt0", "start_time": start, "end_time": end, "headway_secs": headway_s}
        for start, end, headway_s in (("7:00:00", "9:00:00", 420), ("6:00:00", "12:00:00", 900))
    ]
    assert compute_headways(read_gtfs([write_feed(tmp_path / "feed", tables)])) == [420] * STOP_COUNT
