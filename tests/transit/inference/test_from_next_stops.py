import string

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from benchmarks.datasets import DATASETS, downsample_pings
from benchmarks.stop_events import run_tracker
from tests.support.fleets import (
    drop_positions,
    infer_patterns,
    join_stop_ids,
    make_stop_circle,
    make_stop_list,
    make_stop_row,
    simulate_buses,
    to_points,
)
from tests.support.synthetic import NOON, run_engine
from unbunch.transit.inference.batch import infer_network
from unbunch.transit.network.model import PACE_STEP_M
from unbunch.transit.pings import build_ping_table

STOP_IDS = string.ascii_uppercase + string.ascii_lowercase[:14]
UNEVEN_STOPS = [("A", 0, 0), ("B", 300, 0), ("C", 360, 0), ("D", 900, 0), ("corner", 1200, 0), ("E", 1200, 400)]


def test_order_offsets_positions_and_path_are_inferred():
    (pattern,) = infer_patterns(simulate_buses(UNEVEN_STOPS, 30, corners=["corner"], direction="0"))
    assert join_stop_ids([pattern]) == ["ABCDE"] and pattern.direction == "0"
    assert pattern.offsets == approx([0, 300, 360, 900, 1600], abs=5)
    assert [to_points(stop) for stop in pattern.stops] == approx([0, 300, 360, 900, 1200 + 400j], abs=5)
    assert np.abs(to_points(pattern.path) - 1200).min() < 25


def test_spacing_needs_no_coordinates():
    (pattern,) = infer_patterns(drop_positions(simulate_buses(UNEVEN_STOPS, 30, corners=["corner"])))
    assert np.diff(pattern.offsets) == approx([300, 60, 540, 700], abs=45) and pattern.path is None


def test_stops_are_located_without_distance_to_stop():
    (pattern,) = infer_patterns(
        simulate_buses(UNEVEN_STOPS, 30, interval_s=6, noise=5, corners=["corner"]).drop(columns="distance_to_stop")
    )
    assert [to_points(stop) for stop in pattern.stops] == approx([0, 300, 360, 900, 1200 + 400j], abs=12)
    assert pattern.offsets[-1] == approx(1600, abs=60)


def test_names_alone_give_the_order_and_longer_links_for_longer_times():
    (pattern,) = infer_patterns(
        drop_positions(simulate_buses(UNEVEN_STOPS, 30, corners=["corner"])).drop(columns="distance_to_stop")
    )
    assert join_stop_ids([pattern]) == ["ABCDE"] and list(np.argsort(np.diff(pattern.offsets))) == [1, 0, 2, 3]


@pytest.mark.parametrize("drop_columns", [lambda fleet: fleet, drop_positions])
def test_ten_minute_polling_gives_the_order_though_no_move_joins_neighbours(drop_columns):
    assert join_stop_ids(
        infer_patterns(drop_columns(simulate_buses(make_stop_row(STOP_IDS), 400, interval_s=600, direction="0")))
    ) == [STOP_IDS]


def test_oscillating_next_stop_is_not_a_loop():
    fleet = simulate_buses(make_stop_row("ABCDE"), interval_s=10).reset_index(drop=True)
    fleet.loc[(fleet.next_stop == "D") & fleet.distance_to_stop.between(150, 250), "next_stop"] = "C"
    assert join_stop_ids(infer_patterns(drop_positions(fleet))) == ["ABCDE"]


def test_stop_reported_once_is_dropped():
    fleet = simulate_buses(make_stop_row("ABCDE"), 80).reset_index(drop=True)
    fleet.loc[5, "next_stop"] = "Z"
    assert join_stop_ids(infer_patterns(fleet)) == ["ABCDE"]


def test_a_loop_lists_its_stop_twice():
    loop = [*make_stop_row("ABC"), ("D", 800, 400), ("C", 800, 0), *make_stop_row("EF", x=1200)]
    assert join_stop_ids(infer_patterns(simulate_buses(loop, direction="0"))) == ["ABCDCEF"]


def test_stops_with_equal_names_stay_distinct_at_sparse_polling():
    names = STOP_IDS[:5] + "X" + STOP_IDS[5:20] + "X" + STOP_IDS[24:]
    assert join_stop_ids(infer_patterns(simulate_buses(make_stop_row(names), 300, interval_s=300, direction="0"))) == [
        names
    ]


def test_equal_stop_names_give_one_pattern_per_direction():
    outbound, inbound = (
        simulate_buses(make_stop_row("ABCDE"), direction="0"),
        simulate_buses(make_stop_row("ABCDE")[::-1], name="b", direction="1"),
    )
    assert join_stop_ids(infer_patterns(outbound, inbound)) == ["ABCDE", "EDCBA"]


def test_unlabelled_branches_become_patterns_with_the_busiest_first():
    main = simulate_buses(make_stop_row("ABCDEF"), 20, direction="0")
    branch = simulate_buses([*make_stop_row("ABC"), ("X", 800, 400), ("Y", 800, 800)], 8, name="b", direction="0")
    assert [join_stop_ids([pattern]) for pattern in infer_patterns(main, branch)] == [["ABCDEF"], ["ABCXY"]]


def test_a_labelled_short_turn_ends_where_its_buses_do():
    full = simulate_buses(make_stop_row("ABCDEF"), direction="0", pattern="whole")
    short = simulate_buses(make_stop_row("ABCD"), 5, name="s", direction="0", pattern="short")
    assert {p.labels: join_stop_ids([p]) for p in infer_patterns(full, short)} == {
        ("whole",): ["ABCDEF"],
        ("short",): ["ABCD"],
    }


def test_patterns_in_the_direction_column_are_grouped_by_direction():
    patterns = infer_patterns(
        simulate_buses(make_stop_row("ABCDEF"), direction="1_0_1A"),
        simulate_buses(make_stop_row("ABCD"), 6, name="s", direction="1_0_1B"),
        simulate_buses(make_stop_row("abcdef")[::-1], name="b", direction="1_1_1A"),
    )
    direction = {pattern.labels[0]: pattern.direction for pattern in patterns}
    assert direction["1_0_1A"] == direction["1_0_1B"] != direction["1_1_1A"]


@pytest.mark.parametrize(("interval_s", "count"), [(20, 4), (300, 60)])
def test_a_ring_with_no_terminal_is_one_lap(interval_s, count):
    names = STOP_IDS[:24]
    (ring,) = infer_patterns(drop_positions(simulate_buses(make_stop_circle(names) * 5, count, interval_s)))
    assert len(ring.stops) == 24 and join_stop_ids([ring])[0] in names * 2
    assert ring.lap_m == approx(2 * np.pi * 1500, rel=0.1)


def test_a_circuit_with_two_terminals_is_out_and_back():
    circuit = make_stop_row("ABCDEF") + make_stop_row("bcde", x=400)[::-1]
    patterns = infer_patterns(simulate_buses(circuit * 4, 6, dwells={"A": 600, "F": 600}))
    assert join_stop_ids(patterns) == ["ABCDEF", "FedcbA"] and patterns[0].direction != patterns[1].direction


OUTBOUND, INBOUND = make_stop_row("ABCDEFGHIJKL"), make_stop_row("bcdefghijk", x=400, y=12)[::-1]


def simulate_short_turns(start, end, count, layover_s):
    short = [stop for stop in OUTBOUND if start <= stop[0] <= end]
    short += [stop for stop in INBOUND if start < stop[0].upper() < end]
    return pd.concat(
        simulate_buses(stops * 4, count, name=name, noise=3, dwells=dict.fromkeys(ends, layover_s))
        for name, stops, count, ends in (("whole", OUTBOUND + INBOUND, 6, "AL"), ("short", short, count, start + end))
    )


def keep_only_stop_names(fleet):
    return drop_positions(fleet).assign(next_stop=fleet.next_stop.str.upper()).drop(columns="distance_to_stop")


@pytest.mark.parametrize("drop_columns", [lambda fleet: fleet, drop_positions, keep_only_stop_names])
@pytest.mark.parametrize("layover_s", [120, 600])
@pytest.mark.parametrize("turns", [("A", "H", 2), ("A", "H", 8), ("E", "L", 8), ("D", "I", 8)])
def test_an_unlabelled_line_with_short_turns_is_out_and_back(turns, layover_s, drop_columns):
    patterns = infer_patterns(drop_columns(simulate_short_turns(*turns, layover_s)))
    assert [stops.upper() for stops in join_stop_ids(patterns)] == ["ABCDEFGHIJKL", "LKJIHGFEDCBA"]
    assert not any(pattern.lap_m for pattern in patterns)


def test_stops_skipped_by_a_short_turn_have_no_arrivals():
    fleet = drop_positions(simulate_short_turns("A", "G", 3, 600)).drop(columns="distance_to_stop")
    events = run_engine(infer_patterns(fleet), fleet).stop_events
    served = set(events[events.vehicle.str.startswith("short")].stop_id)
    assert set("BCDEFedcb") <= served and served.isdisjoint("IJKLkji")


def test_positions_distinguish_a_line_from_a_ring_with_one_layover():
    assert join_stop_ids(infer_patterns(simulate_buses((OUTBOUND + INBOUND) * 4, 6, dwells={"A": 600, "L": 60}))) == [
        "ABCDEFGHIJKL",
        "LkjihgfedcbA",
    ]
    (ring,) = infer_patterns(simulate_buses(make_stop_circle(STOP_IDS[:22]) * 4, 6, dwells={"A": 600}))
    assert ring.lap_m and join_stop_ids([ring]) == [STOP_IDS[:22]]


def test_ring_assumed_without_positions_prints_a_notice(unbunch, tmp_path):
    fleet = simulate_buses((OUTBOUND + INBOUND) * 4, 6, dwells={"A": 600})
    for pings, expects_notice in ((fleet, False), (drop_positions(fleet), True)):
        pings.assign(time=pings.time + NOON).to_csv(tmp_path / "pings.csv", index=False)
        assert ("Route 1 is taken for a ring" in unbunch("network", tmp_path / "pings.csv").err) == expects_notice


def test_pace_peaks_at_a_long_dwell_at_sparse_polling():
    (pattern,) = infer_patterns(
        simulate_buses(make_stop_row(STOP_IDS[:20]), 600, interval_s=300, dwells={"J": 120}, direction="0")
    )
    assert abs(pattern.pace.argmax() * PACE_STEP_M - 3600) <= PACE_STEP_M
    assert pattern.pace.sum() == approx(19 * 50 + 18 * 20 + 100, rel=0.1)


def test_stop_list_provides_names_and_positions():
    stop_table = make_stop_list(make_stop_row("ABC", y=8), name=["Abbey", "Bridge", "Castle"])
    (pattern,) = infer_patterns(simulate_buses(make_stop_row("ABC")), stops=stop_table)
    assert [(stop.name, to_points(stop)) for stop in pattern.stops][1] == ("Bridge", approx(400 + 8j))


def test_m1_offsets_match_the_published_distances(data):
    (pattern,) = infer_network(DATASETS["m1"].load_pings(), "UTC").patterns
    rows = pd.read_csv(data / "mta-m1" / "corridor" / "M1-180406.csv")
    expected = rows.groupby("StopPointRef").CallDistanceAlongRoute.median().sort_values()
    assert [stop.id for stop in pattern.stops] == list(expected.index)
    assert pattern.offsets == approx(expected.to_numpy() - expected.iloc[0], abs=10)


@pytest.mark.parametrize("missing_columns", [(), ("lat", "lon")])
def test_m1_without_its_labels_still_ends_at_its_terminals(data, missing_columns):
    pings = DATASETS["m1-full-route"].load_pings()
    columns = {"time", "received", "route", "vehicle", "lat", "lon", "next_stop", "distance_to_stop"} - {
        *missing_columns
    }
    patterns = infer_network(build_ping_table(**{name: pings[name] for name in columns}), "UTC").patterns
    assert sorted(pattern.stops[-1].id for pattern in patterns) == ["MTA_803003", "MTA_803192"]


def test_beijing_is_a_ring_of_fifty_stops_even_at_ten_minutes(data):
    pings = DATASETS["beijing"].load_pings()
    (dense,), (sparse,) = (infer_network(p, "UTC").patterns for p in (pings, downsample_pings(pings, 600)))
    assert [stop.id for stop in dense.stops] == [str(number) for number in range(1, 51)]
    assert sparse.lap_m == approx(dense.lap_m, rel=0.02)
    assert [int(stop.id) for stop in sparse.stops[1:41]] == list(range(3, 43))


def test_nearly_every_kaggle_ping_matches_a_pattern(data):
    pings = DATASETS["kaggle"].load_pings()
    fixes, _ = run_tracker(pings, infer_network(pings, "UTC"))
    assert (fixes.pattern >= 0).mean() > 0.97
