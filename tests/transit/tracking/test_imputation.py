from dataclasses import replace

import numpy as np
from pytest import approx

from tests.support.synthetic import build_pattern, build_street, make_gps_pings, make_siri_pings, run_engine


def test_a_bus_arrives_and_departs_25_m_either_side_of_a_stop():
    outputs = run_engine(build_street(), make_gps_pings([(0, 0), (100, 1000), (130, 1000), (330, 3000)], interval_s=2))
    visit = outputs.stop_events.set_index("stop_id").loc["C"]
    assert (visit.arrival, visit.departure, visit.dwell_s) == approx((97.5, 132.5, 35))
    assert (visit.travel_s, visit.link_s, visit.method) == (approx(45), approx(50), "observed")
    assert "".join(outputs.stop_events.stop_id) == "ABCDEFG"


def test_an_arrival_is_known_only_at_the_ping_after_it():
    visit = (
        run_engine(build_street(), make_gps_pings([(0, 0), (300, 3000)], interval_s=30))
        .stop_events.set_index("stop_id")
        .loc["C"]
    )
    assert (visit.last_before, visit.arrival, visit.first_after) == approx((90, 97.5, 120))
    assert visit.arrival_known_at == visit.known_at == 120


def test_dwell_that_polling_cannot_resolve_is_left_unknown():
    events = run_engine(build_street(), make_gps_pings([(0, 0), (300, 3000)], interval_s=30)).stop_events
    assert events.dwell_s.isna().all() and events.travel_s.isna().all()
    assert list(events.link_s[2:]) == approx([50] * 5)


def test_stops_that_the_next_stop_jumped_over_get_arrivals():
    events = run_engine(build_street(), make_siri_pings([(0, "B", 300), (600, "F", 300)])).stop_events
    assert list(events.stop_id) == ["B", "C", "D", "E"]
    assert list(events.arrival) == approx([82.5, 232.5, 382.5, 532.5])
    assert set(events.method) == {"imputed"}


def test_polling_gap_is_divided_in_proportion_to_usual_times():
    out, _ = build_street()
    slow = replace(out, pace=np.where(np.arange(len(out.pace)) < 50, 6.0, 2.0))
    events = run_engine([slow], make_siri_pings([(0, "B", 0), (250, "E", 0)])).stop_events.set_index("stop_id")
    assert events.arrival["C"] == approx(142.5)


def test_a_next_stop_that_flips_back_gives_no_second_arrival():
    calls = [(0, "B", 300), (30, "C", 480), (60, "C", 200), (90, "B", 400), (120, "D", 300), (150, "E", 400)]
    assert "".join(run_engine(build_street(), make_siri_pings(calls)).stop_events.stop_id) == "BCD"


def test_a_next_stop_that_runs_ahead_gives_no_second_arrival():
    calls = [(0, "B", 300), (30, "C", 480), (60, "D", 100), (90, "C", 300), (120, "C", 100), (180, "E", 400)]
    assert "".join(run_engine(build_street(), make_siri_pings(calls)).stop_events.stop_id) == "BCD"


def test_the_next_stop_alone_gives_arrivals_inside_their_brackets():
    names = "BBBCCCDDDEEE"
    events = run_engine(
        build_street(), make_siri_pings([(30 * index, name, np.nan) for index, name in enumerate(names)])
    ).stop_events
    assert "".join(events.stop_id) == "BCD"
    assert list(events.last_before) == [60, 150, 240] and list(events.first_after) == [90, 180, 270]


def test_stops_with_equal_names_or_positions_get_separate_arrivals():
    line = build_pattern([(0, 0), (2000, 0)], [("A", 0), ("B", 500), ("B", 900), ("C", 900), ("D", 2000)])
    events = run_engine(
        [line], make_siri_pings([(0, "B", 300), (20, "B", 100), (50, "B", 200), (90, "D", 900)])
    ).stop_events
    assert list(zip(events.stop_id, events.arrival, strict=True)) == [("B", 27.5), ("B", 67.5), ("C", 67.5)]


def test_polling_gap_across_terminal_ends_journey_and_starts_next():
    calls = [(0, "B", 300), (200, "F", 300), (500, "e", 300), (600, "c", 300)]
    events = run_engine(build_street(), make_siri_pings(calls)).stop_events
    assert "".join(events.stop_id) == "BCDEFGgfed"
    assert list(events.method[4:8]) == ["extrapolated", "extrapolated", "origin", "extrapolated"]
    assert events.arrival.is_monotonic_increasing


def test_nothing_is_interpolated_across_vehicles():
    first = make_siri_pings([(0, "B", 300), (30, "B", 100)], "one", trip="t")
    second = make_siri_pings([(60, "E", 400), (90, "E", 100)], "two", trip="t")
    assert run_engine(build_street(), first, second).stop_events.empty
