"""Trip assignment on a 6 km street, where a trip takes 600 s. Times are seconds from NOON, on 15 November 2023."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from tests.support.synthetic import NOON, build_pattern, build_street, make_gps_pings, merge_pings, split_batches
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.transit.network.model import Network, PatternSchedule
from unbunch.transit.schedule.service_day import DAY_S
from unbunch.transit.schedule.trips import END_OF_BLOCK, TRIP_INDEX_BITS, TRIP_INDEX_MASK, get_trip_index
from unbunch.transit.settings import EngineSettings

STOPS, END_M, TODAY = "ABCDEFGHIJKLM", 6000, int(NOON // DAY_S)
OUTBOUND, INBOUND = build_street(STOPS)


def add_schedule(pattern, starts_s, trip_ids, blocks="", days=(TODAY,), **fields):
    """Return `pattern` with a trip at 10 m/s from each of `starts_s`. `trip_ids` and `blocks` are split at spaces."""
    times = DAY_S / 2 + np.array(starts_s, float)[:, None] + pattern.offsets / 10
    services, blocks = np.zeros(len(times), int), tuple(blocks.split())
    schedule = PatternSchedule(tuple(trip_ids.split()), times, services, (np.array(days),), blocks=blocks, **fields)
    return replace(pattern, schedule=schedule)


# Block x runs out1, back1 and out4. Block y runs out2 and back2.
NETWORK = Network(
    (
        add_schedule(OUTBOUND, [0, 600, 1200, 1800], "out1 out2 out3 out4", "x y z x"),
        add_schedule(INBOUND, [900, 1500], "back1 back2", "x y"),
    )
)


def drive_outbound(start_s, from_m=0, to_m=END_M, **columns):
    return make_gps_pings([(start_s, from_m), (start_s + (to_m - from_m) / 10, to_m)], **columns)


def drive_inbound(start_s, from_m=END_M, **columns):
    return make_gps_pings([(start_s, from_m, 10), (start_s + from_m / 10, 0, 10)], **columns)


def wait_at(x, start_s, end_s, **columns):
    return make_gps_pings([(start_s + 10, x, 10), (end_s - 10, x, 10)], **columns)


def assign_trips(network, *buses, revision=None):
    """Return the fixes and stop events, with trip ids. `revision` is (seconds, network)."""
    pings, engine = merge_pings(*buses), Engine(network)
    batches = split_batches(pings, [int((pd.concat(buses).time < revision[0]).sum())] if revision else [])
    batches[1:] = [replace(batch, network=revision[1]) for batch in batches[1:]]
    fixes, events = [], []
    for batch in [*batches, END_OF_FEED]:
        tracking = engine.pipeline.process_batch(batch)[0]
        fixes.append(describe_rows(tracking, tracking.fixes, "time", "trip", "next_trip"))
        events.append(describe_rows(tracking, tracking.stop_events, "stop", "trip"))
    fixes = pd.concat(fixes)
    return fixes.assign(time=fixes.time - NOON), pd.concat(events)


def describe_rows(tracking, rows, other_field, *trip_fields):
    trip_index = get_trip_index(tracking.network_index)
    table = pd.DataFrame({name: rows[name] for name in ("journey", other_field)})
    table["vehicle"] = tracking.vehicle_ids.take(rows["vehicle"]).to_pylist()
    for name in trip_fields:
        labels = {END_OF_BLOCK: "pull-in"}
        table[name] = [
            trip_index.trip_ids[trip & TRIP_INDEX_MASK] if trip >= 0 else labels.get(trip, "none")
            for trip in rows[name]
        ]
    table["day"] = rows["trip"] >> TRIP_INDEX_BITS
    table["start_s"] = trip_index.arrays.trips["start_s"][rows["trip"].clip(0) & TRIP_INDEX_MASK] - DAY_S / 2
    return table


def list_trips(network, *buses, revision=None):
    """Return each vehicle's trips by journey. A journey whose trip changes has its ids joined by ">"."""
    events = assign_trips(network, *buses, revision=revision)[1]
    journeys = events.groupby(["vehicle", "journey"], sort=False).trip.agg(lambda ids: ">".join(ids.unique()))
    return journeys.groupby("vehicle").agg(list).to_dict()


def test_named_trip_wins_over_the_nearest_in_time():
    assert list_trips(NETWORK, drive_outbound(550, trip="out1")) == {"bus": ["out1"]}
    assert list_trips(NETWORK, drive_outbound(550, trip="AGENCY_out1")) == {"bus": ["out1"]}
    assert list_trips(NETWORK, drive_outbound(550)) == {"bus": ["out2"]}


def test_journey_keeps_its_trip_when_the_id_changes_before_the_last_stop():
    pings = drive_outbound(300)
    assert list_trips(NETWORK, pings.assign(trip=np.where(pings.time < 700, "out1", "out2"))) == {"bus": ["out1"]}


def test_named_trip_replaces_a_guess():
    pings = drive_outbound(550)
    assert list_trips(NETWORK, pings.assign(trip=np.where(pings.time < 800, None, "out1"))) == {"bus": ["out2>out1"]}


def test_stale_id_on_layover_gives_way_to_the_blocks_next_trip():
    pings = pd.concat([drive_outbound(0), wait_at(END_M, 600, 900), drive_inbound(900)])
    fixes, events = assign_trips(NETWORK, pings.assign(trip=np.where(pings.time < 960, "out1", "back1")))
    assert set(fixes.query("100 < time < 900").next_trip) == {"back1"}
    assert set(fixes.query("1000 < time < 1450").next_trip) == {"out4"}
    assert list(events.trip) == ["out1"] * len(STOPS) + ["back1"] * len(STOPS)


def test_stale_id_is_not_assigned_again_on_a_second_run_of_the_pattern():
    pings = drive_outbound(0, trip="out1"), drive_outbound(1200, trip="out1")
    assert list_trips(NETWORK, *pings) == {"bus": ["out1", "out3"]}


def test_bus_first_seen_late_in_its_named_trip_has_it_as_next_trip():
    fixes = assign_trips(NETWORK, drive_outbound(500, from_m=4700, trip="out1"))[0]
    assert fixes[["trip", "next_trip"]].to_numpy().tolist()[0] == ["none", "out1"]


def test_last_trip_of_a_block_is_followed_by_a_pull_in():
    assert set(assign_trips(NETWORK, drive_outbound(1800, trip="out4"))[0].query("time > 1900").next_trip) == {
        "pull-in"
    }


def test_wrong_id_is_replaced_by_a_guess():
    assert list_trips(NETWORK, drive_outbound(0, trip="out4")) == {"bus": ["out1"]}


def test_second_bus_with_the_same_id_never_gets_that_trip():
    network = Network((add_schedule(OUTBOUND, [0], "out1"),))
    first = drive_outbound(0, trip="out1", vehicle="first")
    second = make_gps_pings([(120, 0), (1500, END_M)], trip="out1", vehicle="second")
    assert list_trips(network, first, second) == {"first": ["out1"], "second": ["none"]}


def test_replacement_bus_finishes_an_abandoned_trip():
    broken = drive_outbound(0, to_m=2600, trip="out1", vehicle="broken")
    replacement = drive_outbound(900, from_m=2600, trip="out1", vehicle="replacement")
    assert list_trips(NETWORK, broken, replacement) == {"broken": ["out1"], "replacement": ["out1"]}


def test_named_bus_displaces_a_guess():
    unnamed, named = drive_outbound(0, vehicle="unnamed"), drive_outbound(200, trip="out1", vehicle="named")
    trips = list_trips(Network((add_schedule(OUTBOUND, [0], "out1"),)), unnamed, named)
    assert trips == {"unnamed": ["out1>none"], "named": ["out1"]}


def test_added_trip_takes_no_scheduled_trip():
    added, scheduled = drive_outbound(0, trip="extra", vehicle="added"), drive_outbound(100, vehicle="scheduled")
    assert list_trips(NETWORK, added, scheduled) == {"added": ["none"], "scheduled": ["out1"]}


def test_ids_of_another_scheme_are_ignored_after_three_journeys():
    buses = [drive_outbound(600 * index, trip=f"run{index}", vehicle=f"bus{index}") for index in range(4)]
    assert list(list_trips(NETWORK, *buses).values()) == [["none"], ["none"], ["none"], ["out4"]]


@pytest.mark.parametrize("trip_ids", [("out1", "back1"), (None, None)])
def test_short_turn_joins_the_next_trip_mid_route(trip_ids):
    outbound, inbound = drive_outbound(0, to_m=3200, trip=trip_ids[0]), drive_inbound(1180, 3200, trip=trip_ids[1])
    assert list_trips(NETWORK, outbound, inbound) == {"bus": ["out1", "back1"]}


def test_bus_without_ids_keeps_its_trip_as_it_falls_behind():
    assert list_trips(NETWORK, make_gps_pings([(0, 0), (1400, END_M)])) == {"bus": ["out1"]}


def test_bunched_buses_without_ids_get_trips_in_order_of_departure():
    first, second = drive_outbound(30, vehicle="first"), drive_outbound(330, vehicle="second")
    assert list_trips(NETWORK, first, second) == {"first": ["out1"], "second": ["out2"]}


def test_late_bus_without_ids_follows_its_block():
    late_trip = make_gps_pings([(0, 0), (1300, END_M)])
    assert list_trips(NETWORK, late_trip, drive_inbound(1450)) == {"bus": ["out1", "back1"]}
    assert list_trips(NETWORK, drive_inbound(1450)) == {"bus": ["back2"]}


def test_bus_without_ids_resumes_its_trip_after_a_timeout():
    network = Network((set_running_time(add_schedule(OUTBOUND, [0], "out1"), 3000),))
    before, after = drive_outbound(0, to_m=1200), drive_outbound(2000, from_m=3800)
    assert list_trips(network, before, after) == {"bus": ["out1", "out1"]}


def set_running_time(pattern, running_s):
    times = pattern.schedule.times[:, :1] + pattern.offsets / END_M * running_s
    return replace(pattern, schedule=replace(pattern.schedule, times=times))


# The block of out1 continues with back2, after a long layover in which back1 leaves.
LONG_LAYOVER_NETWORK = Network(
    (add_schedule(OUTBOUND, [0], "out1", "x"), add_schedule(INBOUND, [700, 1900], "back1 back2", "y x"))
)


def test_driving_past_the_first_stop_to_a_layover_takes_no_other_buses_trip():
    positioning = make_gps_pings([(660, END_M, 10), (690, 5700, 10), (1930, 5700, 10), (2500, 0, 10)])
    trips = list_trips(LONG_LAYOVER_NETWORK, drive_outbound(0), positioning, drive_inbound(720, vehicle="other"))
    assert (set(trips["bus"][1:]), trips["other"]) == ({"back2"}, ["back1"])


def test_bus_that_skips_its_blocks_layover_gets_the_trip_that_is_due():
    assert list_trips(LONG_LAYOVER_NETWORK, drive_outbound(0), drive_inbound(700)) == {"bus": ["out1", "back2>back1"]}


def test_guess_is_made_again_after_a_layover_past_the_first_stop():
    pings = make_gps_pings([(700, END_M, 10), (730, 5700, 10), (1930, 5700, 10), (2500, 0, 10)])
    assert assign_trips(LONG_LAYOVER_NETWORK, pings)[1].trip.tolist()[2:] == ["back2"] * (len(STOPS) - 2)


def test_false_start_does_not_block_the_scheduled_bus():
    false_start = drive_outbound(0, to_m=400, vehicle="parked")
    assert list_trips(NETWORK, false_start, drive_outbound(250)) == {"parked": ["out1"], "bus": ["out1"]}


def test_bus_far_from_any_scheduled_trip_has_none():
    assert list_trips(NETWORK, drive_outbound(7200)) == {"bus": ["none"]}


@pytest.mark.parametrize(("start_time", "expected_start_s"), [(None, 600), ("12:00:00", 0)])
def test_frequency_based_trip_keeps_one_start_time(start_time, expected_start_s):
    network = Network((add_schedule(OUTBOUND, [0, 600, 1200], "f f f", frequency_types=np.full(3, 2)),))
    fixes, events = assign_trips(network, make_gps_pings([(550, 0), (2000, END_M)], trip="f", start_time=start_time))
    assert {*events.start_s, *fixes.query("time > 700").start_s} == {expected_start_s}


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"trip": "owl"},
        {"trip": "owl", "start_date": "20231115", "start_time": "24:30:00"},
        {"trip": "owl", "start_date": "20231116", "start_time": "00:30:00"},
        {"trip": "owl", "start_date": "today", "start_time": "soon"},
    ],
)
def test_trip_past_midnight_belongs_to_the_previous_service_day(columns):
    start_s = DAY_S / 2 + 1800
    network = Network((add_schedule(OUTBOUND, [start_s], "owl", days=(TODAY, TODAY + 1)),))
    events = assign_trips(network, drive_outbound(start_s + 60, **columns))[1]
    assert (set(events.trip), set(events.day)) == ({"owl"}, {TODAY})


@pytest.mark.parametrize("departure", [datetime(2024, 3, 10, 12, tzinfo=UTC), datetime(2024, 11, 3, 13, tzinfo=UTC)])
def test_trips_follow_local_time_on_the_day_that_clocks_change(departure):
    starts_s = [3600 * (hour - 12) for hour in (7, 8, 9)]
    pattern = add_schedule(OUTBOUND, starts_s, "seven eight nine", days=(int(departure.timestamp() // DAY_S),))
    pings = drive_outbound(departure.timestamp() - NOON)
    assert list_trips(Network((pattern,), "America/New_York"), pings) == {"bus": ["eight"]}


def test_named_trip_decides_the_pattern():
    """The bus drives to its origin at stop B along the overnight pattern, which starts at A."""
    stops = [(name, 500 * index) for index, name in enumerate(STOPS[1:])]
    daytime = add_schedule(build_pattern([(500, 0), (END_M, 0)], stops, id="daytime"), [300], "day")
    network = Network((add_schedule(OUTBOUND, [-30_000], "night"), daytime))
    events = assign_trips(network, make_gps_pings([(0, 0), (50, 500), (300, 500), (850, END_M)], trip="day"))[1]
    assert (list(events.stop), set(events.trip)) == (list(range(len(STOPS), 2 * len(STOPS) - 1)), {"day"})


@pytest.mark.parametrize("trip_ids", [("out1", "back1"), (None, None)])
def test_network_revision_keeps_trips_blocks_and_claims(trip_ids):
    revision = 200, NETWORK.replace_routes(NETWORK.patterns)
    buses = (
        drive_outbound(0, trip=trip_ids[0]),
        drive_inbound(1200, trip=trip_ids[1]),
        drive_outbound(250, vehicle="follower"),
    )
    assert list_trips(NETWORK, *buses, revision=revision) == {"bus": ["out1", "back1"], "follower": ["out2"]}
    assert set(assign_trips(NETWORK, buses[0], revision=revision)[0].query("time > 100").next_trip) == {"back1"}


def test_blocks_of_one_trip_predict_no_pull_in_even_after_a_revision():
    network = Network((add_schedule(OUTBOUND, [0, 600], "out1 out2", "x y"),))
    fixes = assign_trips(network, drive_outbound(0), revision=(300, network.replace_routes(network.patterns)))[0]
    assert set(fixes.query("time > 100").next_trip) == {"none"}


def test_timetable_policy_measures_earliness_against_the_assigned_trips_departure():
    network = Network((add_schedule(OUTBOUND, [0, 600], "out1 out2", dwells_s=np.full((2, len(STOPS)), 20.0)),))
    pings = merge_pings(drive_outbound(250, trip="out2"))
    result = Engine(network, EngineSettings(policy="timetable")).process_batch(split_batches(pings, [])[0])
    early_s = result.control.situations["early_s"][result.control.situations["hold_stop"] >= 0]
    assert len(early_s) > 10 and early_s == pytest.approx(370, abs=5)


@pytest.mark.parametrize("trip_ids", [("short", "long"), (None, None)])
def test_trip_that_starts_at_the_previous_trips_last_stop_does_not_resume_it(trip_ids):
    stops = [(name, 500 * index) for index, name in enumerate(STOPS)]
    short = build_pattern([(0, 0), (2000, 0)], stops[:5], id="short")
    long = build_pattern([(2000, 0), (END_M, 0)], [(name, x - 2000) for name, x in stops[4:]], id="long")
    network = Network((add_schedule(short, [0], "short"), add_schedule(long, [400], "long")))
    pings = make_gps_pings([(0, 0), (200, 2000), (400, 2000), (800, END_M)])
    assert list_trips(network, pings.assign(trip=np.where(pings.time < 300, *trip_ids))) == {"bus": ["short", "long"]}


@pytest.mark.parametrize("trip_id", ["out1", "out2"])
def test_journey_resumes_an_unfinished_trip_unless_it_names_another(trip_id):
    pings = drive_outbound(0, to_m=3200, trip="out1"), drive_outbound(340, from_m=1200, trip=trip_id)
    assert list_trips(NETWORK, *pings) == {"bus": ["out1", trip_id]}
