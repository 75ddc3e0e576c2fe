import numpy as np
from pytest import approx

from tests.support.synthetic import (
    build_pattern,
    build_street,
    make_gps_pings,
    make_path_pings,
    make_siri_pings,
    run_engine,
)

SQUARE = [(0, 0), (1000, 0), (1000, 1000), (0, 1000), (0, 0)]


def join_stop_ids(outputs):
    return "".join(outputs.stop_events.stop_id)


def test_direction_is_inferred_when_feed_has_none():
    outputs = run_engine(build_street(), make_gps_pings([(0, 0), (300, 3000), (600, 3000), (900, 0)]))
    assert join_stop_ids(outputs) == "ABCDEFGgfedcba"
    assert outputs.stop_events.groupby("direction").journey.nunique().to_dict() == {"back": 1, "out": 1}


def test_lagging_direction_label_does_not_suppress_journey():
    assert (
        join_stop_ids(run_engine(build_street(), make_gps_pings([(0, 3000), (300, 0)], direction="out"))) == "gfedcba"
    )


def test_a_loop_visits_a_stop_twice():
    outputs = run_engine(
        [build_pattern(SQUARE, [("A", 0), ("B", 500), ("C", 1500), ("A", 4000)])], make_path_pings(SQUARE)
    )
    assert join_stop_ids(outputs) == "ABCA"
    twice = build_pattern([*SQUARE, (1000, 0)], [("A", 0), ("B", 500), ("C", 1500), ("B", 4500), ("D", 5000)])
    outputs = run_engine([twice], make_path_pings([*SQUARE, (1000, 0)]))
    assert join_stop_ids(outputs) == "ABCBD"
    assert list(outputs.etas[outputs.etas.time == 30].stop_id) == ["B", "C", "B", "D"]


def test_passing_near_a_later_stop_is_no_arrival_there():
    hairpin = [(0, 0), (1000, 0), (1000, 15), (0, 15)]
    line = build_pattern(hairpin, [("A", 0), ("B", 900), ("C", 1515), ("D", 2015)])
    outputs = run_engine([line], make_path_pings([(0, 12), (1000, 12), (1000, 15), (0, 15)]))
    assert outputs.stop_events.set_index("stop_id").arrival["C"] == approx(148, abs=1)


def test_ring_laps_are_numbered_and_etas_extend_into_next_lap():
    ring = build_pattern(SQUARE, [("A", 0), ("B", 1000), ("C", 2000), ("D", 3000)], ring=True)
    outputs = run_engine([ring], make_path_pings(SQUARE + SQUARE[1:]))
    assert join_stop_ids(outputs) == "ABCDABCDA"
    assert list(outputs.stop_events.lap) == [0, 0, 0, 0, 1, 1, 1, 1, 2]
    ahead = outputs.etas[outputs.etas.time == 350]
    assert list(ahead.stop_id) == ["A", "B", "C", "D"]
    assert list(ahead.eta) == approx([397.5, 497.5, 597.5, 697.5], abs=3)


def test_shortcut_across_ring_gives_no_arrivals_at_skipped_stops():
    large_square = [(3 * x, 3 * y) for x, y in SQUARE]
    ring = build_pattern(large_square, [(name, 1000 * index) for index, name in enumerate("ABCDEFGHIJKL")], ring=True)
    ring.pace[:] *= 2
    before, after = [(0, "B", 500), (60, "C", 900), (120, "C", 300)], [(360, "K", 500), (420, "L", 900)]
    assert join_stop_ids(run_engine([ring], make_siri_pings(before + after))) == "BK"
    delayed = [(time + 500, stop, distance) for time, stop, distance in after]
    assert join_stop_ids(run_engine([ring], make_siri_pings(before + delayed))) == "BCDEFGHIJK"


def test_a_short_turn_has_no_eta_past_its_end_and_counts_on_the_trunk():
    short = build_pattern([(0, 0), (1500, 0)], [("A", 0), ("B", 500), ("C", 1000), ("D", 1500)], id="short")
    long = make_gps_pings([(0, 0), (300, 3000)], vehicle="long", pattern="out")
    outputs = run_engine([*build_street(), short], long, make_gps_pings([(200, 0), (350, 1500)], pattern="short"))
    assert set(outputs.etas.query("vehicle == 'bus' and trips_ahead == 0").stop_id) == {"B", "C", "D"}
    assert list(outputs.headways.stop_id) == list("ABCD") and list(outputs.headways.headway_s) == approx([200] * 4)


def test_unlabelled_bus_keeps_its_journey_on_a_branch():
    fork = [(0, 0), (1200, 0), (1200, 1300)]
    branch = build_pattern(fork, [("A", 0), ("B", 500), ("C", 1000), ("X", 1800), ("Y", 2500)], id="branch")
    outputs = run_engine([*build_street(), branch], make_path_pings(fork))
    assert join_stop_ids(outputs) == "ABCXY" and outputs.stop_events.journey.nunique() == 1


def test_manoeuvring_at_terminal_gives_one_departure():
    waypoints = [(0, 0), (60, 0), (80, 90), (200, 90), (220, 0), (600, 0), (900, 3000)]
    outputs = run_engine(build_street(), make_gps_pings(waypoints))
    assert join_stop_ids(outputs) == "ABCDEFG"
    assert outputs.stop_events.departure[0] == approx(602.5)
    assert outputs.etas.query("trips_ahead == 0").time.min() > 600


def test_buses_on_layover_produce_no_headways():
    parked_buses = [make_gps_pings([(0, 0), (900, 0)], vehicle=name) for name in "xyz"]
    outputs = run_engine(build_street(), *parked_buses)
    assert outputs.headways.empty and outputs.stop_events.empty and outputs.advice.empty


def test_layover_just_before_last_stop_counts_as_arrival():
    last = run_engine(build_street(), make_gps_pings([(0, 0), (290, 2900), (600, 2900)])).stop_events.iloc[-1]
    assert (last.stop_id, last.arrival, last.method) == ("G", 290, "extrapolated")


def test_stationary_bus_keeps_its_journey_and_etas_move_later():
    outputs = run_engine(build_street(), make_gps_pings([(0, 0), (120, 1200), (720, 1200), (900, 3000)]))
    assert join_stop_ids(outputs) == "ABCDEFG" and outputs.stop_events.journey.nunique() == 1
    etas = outputs.etas.query("stop_id == 'D' and trips_ahead == 0 and 120 <= time <= 720")
    assert list(etas.eta - etas.time) == approx([27.5] * 61, abs=1)


def test_parked_or_off_duty_bus_produces_no_output():
    off_route = make_gps_pings([(0, 1000, 400), (900, 1000, 400)], vehicle="depot")
    on_route = make_gps_pings([(0, 1200), (900, 1200)], vehicle="kerb")
    deadhead = make_gps_pings([(0, 0), (300, 3000)], vehicle="deadhead", status=2)
    outputs = run_engine(build_street(), off_route, on_route, deadhead)
    assert outputs.etas.empty and outputs.stop_events.empty and outputs.advice.empty
    assert set(outputs.rejected.reason) == {"unassigned"}


def test_a_detour_misses_its_stop_and_rejoins():
    outputs = run_engine(
        build_street(), make_path_pings([(0, 0), (1200, 0), (1200, 400), (1800, 400), (1800, 0), (3000, 0)])
    )
    assert join_stop_ids(outputs) == "ABCEFG" and outputs.stop_events.journey.nunique() == 1
    assert np.isnan(outputs.stop_events.set_index("stop_id").link_s["E"])
    detour_etas = outputs.etas.query("stop_id == 'G' and trips_ahead == 0 and 150 <= time <= 230")
    assert list(detour_etas.eta) == approx([297.5] * 9, abs=5)  # as if it were making its usual progress


def test_a_bus_that_turns_back_early_gets_no_arrivals_beyond():
    assert join_stop_ids(run_engine(build_street(), make_gps_pings([(0, 0), (170, 1700), (340, 0)]))) == "ABCDdcba"


def test_journey_without_pings_ends_at_timeout():
    outputs = run_engine(build_street(), make_siri_pings([(0, "B", 300), (30, "B", 0), (4000, "F", 100)]))
    [visit] = outputs.stop_events.itertuples()
    assert (visit.stop_id, visit.known_at) == ("B", 1530) and np.isnan(visit.departure)


def test_transient_route_label_change_keeps_journey():
    pings = make_gps_pings([(0, 0), (300, 3000)])
    pings.loc[10, "route"] = "2"
    outputs = run_engine([*build_street(), *build_street(route="2")], pings)
    assert join_stop_ids(outputs) == "ABCDEFG" and set(outputs.stop_events.route) == {"1"}


def test_same_route_name_is_separate_for_each_operator():
    network = [*build_street(operator="red"), *build_street(operator="blue")]
    trip = [(0, 0), (300, 3000)]
    outputs = run_engine(network, make_gps_pings(trip, operator="red"), make_gps_pings(trip, operator="blue"))
    assert outputs.stop_events.operator.value_counts().to_dict() == {"red": 7, "blue": 7}
    assert outputs.headways.empty


def test_long_standstill_near_terminal_is_layover():
    outputs = run_engine(build_street(), make_gps_pings([(0, 0), (25, 250), (900, 250), (1180, 3000)]))
    assert join_stop_ids(outputs) == "ABCDEFG"
    layover_etas = outputs.etas.query("stop_id == 'B' and trips_ahead == 0 and 220 <= time <= 600")
    assert (layover_etas.eta - layover_etas.time).min() > 120  # not the 23 s of a bus that is about to move


def test_movement_before_trip_start_creates_no_journey():
    waiting = make_gps_pings([(0, 0), (60, 600), (600, 600), (660, 0)], pattern="out", next_stop="A")
    outputs = run_engine(build_street(), waiting, make_gps_pings([(670, 0), (970, 3000)], pattern="out"))
    assert join_stop_ids(outputs) == "ABCDEFG" and outputs.stop_events.departure[0] == approx(672.5)


def test_unlabelled_pull_in_creates_no_journey():
    outputs = run_engine(
        build_street(),
        make_gps_pings([(0, 0), (300, 3000)], direction="out"),
        make_gps_pings([(310, 3000, 10), (610, 0, 10)]),
    )
    assert join_stop_ids(outputs) == "ABCDEFG"


def test_stop_ids_with_agency_prefix_match_timetable_stops():
    calls = [(0, "MTA_B", 400), (30, "MTA_B", 100), (60, "MTA_C", 300), (90, "MTA_D", 490)]
    assert join_stop_ids(run_engine(build_street(), make_siri_pings(calls))).endswith("BC")


def test_a_next_stop_that_only_another_route_has_changes_nothing():
    bus = make_gps_pings([(0, 0), (300, 3000)], next_stop="X", distance_to_stop=50.0)
    alone, beside = (
        run_engine(patterns, bus) for patterns in (build_street(), [*build_street(), *build_street("XYZ", route="2")])
    )
    assert len(alone.stop_events) >= 6 and alone.stop_events.equals(beside.stop_events)
