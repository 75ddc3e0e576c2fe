import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

from benchmarks.datasets import DATASETS, iter_batches
from tests.support.fleets import (
    drop_next_stops,
    infer_patterns,
    join_stop_ids,
    make_stop_circle,
    make_stop_list,
    make_stop_row,
    simulate_buses,
    to_points,
)
from unbunch.streams.network_source import build_network
from unbunch.transit.errors import InputError
from unbunch.transit.network.geometry import project_onto_segments

OUTBOUND = [*make_stop_row("ABCDEF", y=-4), ("corner", 2404, -4), ("G", 2404, 500), ("H", 2404, 1000)]
INBOUND = [("h", 2396, 1000), ("g", 2396, 500), ("corner", 2396, 4), *make_stop_row("abcdef", y=4)[::-1]]
KERB_STOPS = [*make_stop_row("ABCDEF", y=-9), ("G", 2409, 500), ("H", 2409, 1000), ("h", 2391, 1000), ("g", 2391, 500)]
KERB_STOPS += make_stop_row("abcdef", y=9)[::-1]


def simulate_gps(stops, count=20, **options):
    return drop_next_stops(simulate_buses(stops, count, **{"noise": 4, "corners": ["corner"], **options}))


def simulate_both_directions(**options):
    return simulate_gps(OUTBOUND, direction="0", **options), simulate_gps(INBOUND, name="b", direction="1", **options)


def measure_error_m(pattern, stops):
    road = np.array([complex(*stop[1:]) for stop in stops])
    return np.abs(project_onto_segments(road, to_points(pattern.path))[1]).min(axis=1).max()


def join_interior_stop_ids(patterns):
    """Return each pattern's stop ids without the terminals, where the two kerbs coincide."""
    return sorted(names[1:-1] for names in join_stop_ids(patterns))


def test_the_path_turns_a_corner_that_every_journey_cuts():
    (pattern,) = infer_patterns(simulate_gps(OUTBOUND, 60, interval_s=60, direction="0"))
    assert measure_error_m(pattern, OUTBOUND) < 20 and np.abs(to_points(pattern.path) - 2404).min() < 40


@pytest.mark.parametrize(
    "columns",
    [
        {"direction": "0"},
        {"next_stop": "0"},
        {"direction": lambda fleet: np.resize(list("NNESW"), len(fleet))},
        {"trip": lambda fleet: np.arange(len(fleet)).astype(str)},
    ],
)
def test_uninformative_column_is_ignored(columns):
    fleet = simulate_gps([*OUTBOUND, *INBOUND])
    patterns = infer_patterns(fleet.assign(**columns))
    assert sorted(pattern.direction for pattern in patterns) == ["eastbound", "westbound"]
    assert join_stop_ids(patterns) == join_stop_ids(infer_patterns(fleet))


def test_with_no_stops_timing_points_are_shared_along_the_trunk():
    branch = [*make_stop_row("ABCD", y=-4), ("X", 1200, -1200)]
    main, other = infer_patterns(
        simulate_gps(OUTBOUND, 30, direction="0"), simulate_gps(branch, 15, name="b", direction="0")
    )
    assert np.diff(main.offsets) == approx(400, abs=60)
    assert main.stops[:3] == other.stops[:3] and main.stops[-1] != other.stops[-1]


def test_outliers_and_one_detour_do_not_change_the_path():
    fleet = simulate_gps(OUTBOUND, 30, direction="0").reset_index(drop=True)
    fleet.loc[::37, "lat"] += 0.002
    fleet.loc[::101, "lat"] += 0.05
    detour = simulate_gps(
        [*OUTBOUND[:2], ("corner", 400, 300), ("corner", 1200, 300), *OUTBOUND[3:]], 1, name="d", direction="0"
    )
    (pattern,) = infer_patterns(fleet, detour)
    assert measure_error_m(pattern, OUTBOUND) < 20


def test_pull_out_is_excluded_from_the_path():
    from_garage = simulate_gps([("garage", -1500, -1500), *OUTBOUND], 2, name="g", direction="0")
    (pattern,) = infer_patterns(simulate_gps(OUTBOUND, 30, direction="0"), from_garage)
    assert abs(to_points(pattern.path)[0]) < 60


def test_with_no_labels_the_route_is_cut_at_its_terminals():
    patterns = infer_patterns(simulate_gps((OUTBOUND + INBOUND) * 3, 6, dwells={"A": 200, "H": 200}))
    assert sorted(pattern.direction for pattern in patterns) == ["eastbound", "westbound"]
    assert [pattern.offsets[-1] for pattern in patterns] == approx([3400, 3400], abs=120)


@pytest.mark.parametrize("labels", [{}, {"direction": "0"}])
def test_a_ring_is_closed_and_keeps_its_stops_in_order(labels):
    ring = make_stop_circle("ABCDEFGHIJKL", 1000)
    (pattern,) = infer_patterns(simulate_gps(ring * 5, 6, **labels), stops=make_stop_list(ring[::-1]))
    assert pattern.lap_m == approx(6212, rel=0.02)
    assert len(pattern.stops) == 12 and join_stop_ids([pattern])[0] in "ABCDEFGHIJKL" * 2


def test_a_spur_that_doubles_back_is_kept_with_its_stops():
    spur = [
        *make_stop_row("AB"),
        ("corner", 804, 0),
        ("S", 804, 300),
        ("T", 800, 600),
        ("s", 796, 300),
        ("corner", 796, 0),
    ]
    spur += make_stop_row("CD", x=1200)
    stop_table = make_stop_list([stop for stop in spur if stop[0] not in ("corner", "s")], route="1")
    assert join_stop_ids(infer_patterns(simulate_gps(spur, 30, interval_s=10, direction="0"), stops=stop_table)) == [
        "ABSTCD"
    ]


def test_a_list_that_joins_both_directions_is_split_between_them():
    assert join_interior_stop_ids(
        infer_patterns(*simulate_both_directions(), stops=make_stop_list(KERB_STOPS, route="1"))
    ) == ["BCDEFG", "gfedcb"]


@pytest.mark.parametrize("order", [lambda stop: stop[0].lower(), lambda stop: hash(stop[1] * 0.37)])
@pytest.mark.parametrize("side", [1, -1])
def test_unordered_list_is_matched_by_kerb_for_either_driving_side(order, side):
    fleets = [fleet.assign(lat=fleet.lat * side) for fleet in simulate_both_directions()]
    stop_table = make_stop_list([(name, x, y * side) for name, x, y in sorted(KERB_STOPS, key=order)], route="1")
    assert join_interior_stop_ids(infer_patterns(*fleets, stops=stop_table)) == ["BCDEFG", "gfedcb"]


@pytest.mark.parametrize("y", [0, -9])
def test_a_list_with_one_entry_for_both_kerbs_serves_both_directions(y):
    stop_table = make_stop_list([*make_stop_row("ABCDEF", y=y), ("G", 2400, 500), ("H", 2400, 1000)], route="1")
    assert join_stop_ids(infer_patterns(*simulate_both_directions(), stops=stop_table)) == ["ABCDEFGH", "HGFEDCBA"]


def test_a_list_of_stops_and_junctions_by_direction_needs_hardly_any_pings():
    stop_table = pa.concat_tables(
        make_stop_list(stops, route="1", direction=name, junction=[stop[0] == "corner" for stop in stops])
        for name, stops in (("up", OUTBOUND), ("down", INBOUND))
    )
    up, down = infer_patterns(simulate_gps(OUTBOUND, 1)[:3], stops=stop_table)
    assert join_stop_ids([up, down]) == ["ABCDEFGH", "hgfedcba"] and up.offsets[-1] == approx(3408)


def test_feed_directions_are_matched_to_list_directions_by_position():
    stop_table = make_stop_list(KERB_STOPS, route="1", direction=["up"] * 8 + ["down"] * 8)
    up, down = infer_patterns(*simulate_both_directions(), stops=stop_table)
    assert (up.direction_labels, down.direction_labels) == (("up", "0"), ("down", "1"))
    assert np.abs(to_points(up.path) - 2404).min() < 30  # the corner is in the traces only


def test_patterns_in_the_direction_column_are_grouped_and_another_routes_are_ignored():
    elsewhere = [("P", 0, 0), ("Q", 0, -3000)]
    patterns = infer_patterns(
        simulate_gps(OUTBOUND, 40, direction="1_0_1A"),
        simulate_gps(OUTBOUND[:5], name="s", direction="1_0_1B"),
        simulate_gps(INBOUND, 40, name="b", direction="1_1_1A"),
        simulate_gps(elsewhere, 30, name="t", route="2", direction="2_0_2"),
        simulate_gps(elsewhere, 4, name="u", direction="2_0_2"),
    )
    directions = {pattern.labels: pattern.direction for pattern in patterns if pattern.route == "1"}
    assert directions == {("1_0_1A",): "eastbound", ("1_0_1B",): "eastbound", ("1_1_1A",): "westbound"}


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        (lambda lat, lon: (lon, lat), "swapped"),
        (lambda lat, lon: (lat + 0.002, lon + 0.005), "different datums"),
        (lambda lat, lon: (lat + 5, lon), "another city"),
    ],
)
def test_incompatible_stop_coordinates_raise_with_the_cause(move, cause):
    fleets = [fleet.assign(lat=fleet.lat + 15, lon=fleet.lon + 58) for fleet in simulate_both_directions()]
    stop_table = make_stop_list(KERB_STOPS, route="1").to_pandas()
    stop_table["lat"], stop_table["lon"] = move(stop_table.lat + 15, stop_table.lon + 58)
    with pytest.raises(InputError, match=cause):
        infer_patterns(*fleets, stops=pa.Table.from_pandas(stop_table))


def test_a_list_for_other_routes_is_refused():
    with pytest.raises(InputError, match="share no route"):
        infer_patterns(*simulate_both_directions(), stops=make_stop_list(KERB_STOPS, route="Line 1"))


def test_munis_main_patterns_have_the_stops_that_opentransit_has(data):
    muni = DATASETS["muni"]
    network = build_network(lambda: iter_batches(muni.load_pings()), muni.timezone, stops=muni.stops)
    expected = pd.read_csv(data / "muni-14" / "opentransit_arrivals.csv.gz", dtype=str).groupby("DID").SID
    actual = {pattern.id: {stop.id for stop in pattern.stops} for pattern in network.patterns}
    assert {label: actual[label] ^ set(stops) for label, stops in expected} == {
        "14___I_F00": set(),
        "14___O_F00": set(),
    }
    assert {pattern.id[5] + pattern.direction for pattern in network.patterns} == {"Inorthbound", "Osouthbound"}


def test_opposite_kerb_is_excluded_when_one_direction_is_observed():
    assert join_interior_stop_ids(
        infer_patterns(simulate_gps(OUTBOUND, direction="0"), stops=make_stop_list(KERB_STOPS, route="1"))
    ) == ["BCDEFG"]


def test_a_ring_run_both_ways_with_no_labels_is_two_rings():
    ring = make_stop_circle("ABCDEFGHIJKL", 1000)
    patterns = infer_patterns(
        simulate_gps(ring * 5, 6, dwells={"A": 90}), simulate_gps(ring[::-1] * 5, 4, name="b", dwells={"A": 90})
    )
    assert [pattern.direction for pattern in patterns] == ["anticlockwise", "clockwise"]
    assert [pattern.lap_m for pattern in patterns] == approx([6212, 6212], rel=0.02)
