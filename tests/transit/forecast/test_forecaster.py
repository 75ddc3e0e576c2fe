"""The street has seven stops, 500 m apart. Buses drive it at 10 m/s, so a trip takes 300 s."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support.synthetic import NOON, build_street, make_gps_pings, merge_pings, split_batches
from unbunch.streams.engine import Engine
from unbunch.transit.network.model import TIMEPOINT, Network, PatternSchedule
from unbunch.transit.schedule.service_day import DAY_S

END_M, TRIP_S = 3000, 300
OUTBOUND, INBOUND = build_street()


def add_schedule(pattern, starts, block="", dwell_s=0, timepoints=range(7)):
    """Schedule a trip at each of `starts`, by trip id, with `dwell_s` at the fourth stop."""
    times = NOON % DAY_S + np.array(list(starts.values()))[:, None] + 50.0 * np.arange(7) + dwell_s * (np.arange(7) > 3)
    schedule = PatternSchedule(
        tuple(starts),
        times,
        np.zeros(len(starts), int),
        (np.array([int(NOON // DAY_S)]),),
        blocks=(block,) * len(starts),
        dwells_s=np.zeros_like(times) + dwell_s * (np.arange(7) == 3),
        stop_flags=np.zeros(times.shape, np.int8) + TIMEPOINT * np.isin(np.arange(7), timepoints),
    )
    return replace(pattern, schedule=schedule)


def forecast(patterns, *buses, every_fix=True):
    """Return the forecast's rows, with times in seconds from NOON."""
    engine = Engine(Network(tuple(patterns)))
    engine.control.forecasts_every_fix = every_fix
    result = engine.process_batch(*split_batches(merge_pings(*buses), []))
    etas = result.trip_etas
    fixes = result.tracking.fixes[etas.get_fix_indexes()]
    stops = [(pattern.route, stop.id) for pattern in patterns for stop in pattern.stops]
    rows = pd.DataFrame([stops[stop] for stop in etas.stop], columns=["route", "stop"])
    times = {name: fixes["time"] - NOON + getattr(etas, name) for name in ("seconds", "low", "high", "departure")}
    vehicles = result.tracking.vehicle_ids.take(fixes["vehicle"]).to_pylist()
    return rows.assign(time=fixes["time"] - NOON, vehicle=vehicles, trips_ahead=etas.trips_ahead, **times)


def select_rows(rows, time, vehicle="bus"):
    return rows[(rows.time == time) & (rows.vehicle == vehicle)].drop_duplicates("stop").set_index("stop")


def drive_outbound(start, layover_s=0, **columns):
    return make_gps_pings([(start, 0), (start + TRIP_S, END_M), (start + TRIP_S + layover_s + 1, END_M)], **columns)


def drive_round_trip(start, layover_s, **columns):
    turn = start + TRIP_S + layover_s
    return make_gps_pings([(start, 0), (start + TRIP_S, END_M), (turn, END_M), (turn + TRIP_S, 0)], **columns)


@pytest.mark.parametrize("time", [100, 500], ids=["on the previous trip", "on layover"])
def test_next_trip_of_the_block_departs_on_schedule(time):
    patterns = add_schedule(OUTBOUND, {"out": 0}, "b"), add_schedule(INBOUND, {"back": 900}, "b")
    rows = select_rows(forecast(patterns, drive_outbound(0, 300, trip="out")), time)
    next_trip = rows[rows.trips_ahead == 1]
    assert list(next_trip.index) == list("gfedcba")
    assert rows.low["g"] < rows.departure["g"] == approx(940, abs=10) and rows.high["g"] > 1000
    assert rows.seconds["a"] - rows.departure["g"] == approx(TRIP_S, abs=10) and np.isnan(rows.departure["a"])


@pytest.mark.parametrize(("start", "expected_layover_s"), [(600, 120), (300, 0)], ids=["layover", "through-running"])
def test_late_bus_departs_after_the_minimum_layover(start, expected_layover_s):
    patterns = add_schedule(OUTBOUND, {"out": 0}, "b"), add_schedule(INBOUND, {"back": start}, "b")
    rows = select_rows(forecast(patterns, drive_outbound(600, trip="out")), 700)
    assert rows.departure["g"] - rows.seconds["G"] == approx(expected_layover_s + 40, abs=15)


def test_block_is_followed_onto_another_route():
    other_route = replace(add_schedule(INBOUND, {"other": 900}, "b"), route="2")
    patterns = add_schedule(OUTBOUND, {"out": 0}, "b"), add_schedule(INBOUND, {"back": 600}), other_route
    rows = select_rows(forecast(patterns, drive_outbound(0, trip="out")), 100)
    assert rows.route["g"] == "2" and rows.seconds["d"] == approx(1090, abs=10)


def test_last_trip_of_a_block_has_no_successor():
    patterns = add_schedule(OUTBOUND, {"out": 0}, "b"), add_schedule(INBOUND, {"earlier": -900}, "b")
    rows = forecast(patterns, drive_outbound(0, 300, trip="out"))
    assert set(rows.stop) == set("ABCDEFG") and rows.time.max() < TRIP_S


def test_bus_that_never_departs_stops_being_predicted():
    patterns = add_schedule(OUTBOUND, {"out": 0}, "b"), add_schedule(INBOUND, {"back": 600}, "b")
    rows = forecast(patterns, drive_outbound(0, 3000, trip="out"))
    assert 1500 < rows.time.max() < 1900 and (rows.seconds >= rows.time).all()


def test_schedule_without_blocks_gives_the_next_departure():
    patterns = add_schedule(OUTBOUND, {"out": 0}), add_schedule(INBOUND, {"gone": 200, "next": 800, "later": 1400})
    assert select_rows(forecast(patterns, drive_outbound(0, trip="out")), 100).departure["g"] == approx(840, abs=10)


def test_unconfirmed_bus_is_located_on_the_trip_that_it_names():
    bus = make_gps_pings([(160, 1600), (161, 1610)], trip="out")
    rows = select_rows(forecast([add_schedule(OUTBOUND, {"out": 0})], bus), 160)
    assert list(rows.index) == list("EFG") and rows.seconds["G"] == approx(TRIP_S, abs=10)


@pytest.mark.parametrize("layover_s", [120, 900])
def test_layover_is_learned_without_a_schedule(layover_s):
    earlier = [drive_round_trip(-300 * index, layover_s, vehicle=f"v{index}") for index in range(6, 26)]
    rows = select_rows(forecast([OUTBOUND, INBOUND], *earlier, drive_outbound(0)), 100)
    assert rows.departure["g"] == approx(TRIP_S + layover_s, abs=15)


def test_usual_successor_is_learned_without_a_schedule():
    branch = replace(INBOUND, id="branch", stops=(*INBOUND.stops[:-1], replace(INBOUND.stops[-1], id="z")))
    earlier = [drive_round_trip(-1000 * index, 200, vehicle=f"v{index}", pattern="branch") for index in (1, 2, 3)]
    for bus in earlier:
        bus.loc[bus.time < bus.time.min() + TRIP_S + 100, "pattern"] = "out"
    patterns = [OUTBOUND, INBOUND, branch]
    assert "a" in select_rows(forecast(patterns, drive_outbound(0)), 100).index
    stops = select_rows(forecast(patterns, *earlier, drive_outbound(0)), 100).index
    assert "z" in stops and "a" not in stops


def test_no_next_trip_at_an_hour_when_buses_pulled_in_on_earlier_days():
    pull_ins = [drive_outbound(-DAY_S + 60 * index, vehicle=f"v{index}") for index in range(3)]
    turning_bus = make_gps_pings([(0, 0), (TRIP_S, END_M), (TRIP_S + 10, END_M - 90, 10), (500, END_M - 90, 10)])
    rows = forecast([OUTBOUND, INBOUND], *pull_ins, turning_bus, drive_outbound(7200))
    assert select_rows(rows, 100).trips_ahead.max() == 0 and select_rows(rows, 7300).trips_ahead.max() > 0
    assert "a" in select_rows(rows, 480).index  # it waits where the inbound pattern starts


def test_bus_that_drives_away_from_the_terminal_stops_being_predicted():
    rows = forecast([OUTBOUND, INBOUND], make_gps_pings([(0, 0), (TRIP_S, END_M), (2 * TRIP_S, END_M, 3000)]))
    assert rows.time.max() == approx(TRIP_S + 120, abs=10)


def test_early_bus_waits_for_a_scheduled_departure():
    pattern = add_schedule(OUTBOUND, {"out": 200}, dwell_s=180)
    rows = select_rows(forecast([pattern], drive_outbound(0, trip="out")), 60)
    assert rows.seconds["D"] == approx(150, abs=10)
    assert rows.departure["D"] == approx(530, abs=1) and rows.seconds["E"] == approx(580, abs=1)


@pytest.mark.parametrize(("wait_s", "expected_s"), [(0, 200), (240, 440)], ids=["drive on", "wait"])
def test_early_bus_waits_at_a_timepoint_only_if_earlier_drivers_did(wait_s, expected_s):
    # Earlier buses are on time or 240 s early in turn, and were long enough ago that no link time remains.
    starts = {f"t{index}": -15_000 - 900 * index for index in range(20, 0, -1)}
    earlier = []
    for index, (trip, start) in enumerate(starts.items()):
        arrival = start + 150 - 240 * (index % 2)
        departure = arrival + wait_s * (index % 2)
        waypoints = [(arrival - 150, 0), (arrival, 1500), (departure, 1500), (departure + 150, END_M)]
        earlier.append(make_gps_pings(waypoints, vehicle=trip, trip=trip))
    pattern = add_schedule(OUTBOUND, starts | {"out": 240}, timepoints=[3])
    rows = select_rows(forecast([pattern], *earlier, drive_outbound(0, trip="out")), 60)
    assert rows.seconds["E"] == approx(expected_s, abs=35)


def test_latest_fix_alone_gets_the_same_rows():
    buses = drive_round_trip(0, 200).query("time < 600"), drive_outbound(300, vehicle="other")
    rows, latest_rows = (forecast([OUTBOUND, INBOUND], *buses, every_fix=flag) for flag in (True, False))
    expected = rows[rows.time == rows.groupby("vehicle").time.transform("max")].reset_index(drop=True)
    assert set(expected.vehicle) == {"bus", "other"}
    pd.testing.assert_frame_equal(latest_rows, expected)
