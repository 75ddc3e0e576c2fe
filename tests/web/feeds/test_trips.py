"""Which trips the feeds publish, under which descriptors, and with which stops."""

from dataclasses import replace

import pandas as pd
import pytest
from google.transit.gtfs_realtime_pb2 import FeedMessage, TripDescriptor, VehiclePosition

from tests.support import synthetic
from tests.support.synthetic import NOON
from tests.support.timetabled_street import (
    BACK,
    OUT,
    add_schedule,
    build_block,
    drive_outbound,
    iter_snapshots,
    parse_trip_updates,
    run_buses,
)
from unbunch.transit.network.model import METRES_PER_DEGREE, Stop
from unbunch.web.feeds.gtfs_realtime import build_trip_updates, build_vehicle_positions

OUT_ID, BACK_ID = "out:20231115", "back:20231115"


def get_updates(patterns, *buses):
    return parse_trip_updates(run_buses(patterns, *buses).get_snapshot())


def get_times(update):
    """Return the arrival and the departure by stop id."""
    return {stop.stop_id: (stop.arrival.time - NOON, stop.departure.time - NOON) for stop in update.stop_time_update}


def parse_positions(snapshot, peer_feeds=()):
    feed = FeedMessage.FromString(build_vehicle_positions(snapshot, list(peer_feeds)))
    return {entity.id: entity.vehicle for entity in feed.entity}


@pytest.mark.parametrize("max_pending_count", [1, 1000])
def test_a_stop_passed_early_stays_until_its_scheduled_time(monkeypatch, max_pending_count):
    monkeypatch.setattr("unbunch.streams.views.early_visits.MAX_PENDING_EVENTS", max_pending_count)
    # At 12:04:00 the bus is past E. B was due at 12:01:40, and C is due at 12:03:20.
    update = get_updates([add_schedule(OUT, {"out": 0})], drive_outbound(-180, 240, trip="out"))[OUT_ID]
    times = get_times(update)
    assert list(times) == list("CDEFG")
    assert [times[stop][0] for stop in "CDE"] == pytest.approx([17.5, 117.5, 217.5], abs=2)
    assert [stop.arrival.uncertainty > 0 for stop in update.stop_time_update] == [False] * 3 + [True] * 2


def test_a_due_stop_that_was_passed_before_the_first_ping_is_in_the_past():
    pings = drive_outbound(-280, 100, trip="out")
    update = get_updates([add_schedule(OUT, {"out": 0})], pings[pings.time >= -30])[OUT_ID]
    assert get_times(update)["B"][0] == pytest.approx(-182, abs=5)
    assert not update.stop_time_update[0].arrival.HasField("uncertainty")


@pytest.mark.parametrize(("end_s", "expected_stops"), [(500, "FG"), (670, "")])
def test_a_trip_finished_early_stays_until_its_scheduled_end(end_s, expected_stops):
    updates = get_updates([add_schedule(OUT, {"out": 0})], drive_outbound(-180, end_s, trip="out"))
    assert "".join(stop for update in updates.values() for stop in get_times(update)) == expected_stops


def test_a_trip_in_progress_ends_in_the_future_although_its_last_eta_has_passed():
    patterns = add_schedule(OUT, {"out": 0}), replace(OUT, route="9")
    updates = get_updates(
        patterns, drive_outbound(0, 570, trip="out"), drive_outbound(600, 660, vehicle="b", route="9")
    )
    assert get_times(updates[OUT_ID]) == {"G": (661, 661)}


def test_start_time_of_a_slow_headway_based_trip_never_changes():
    pattern = add_schedule(OUT, [("f", start_s) for start_s in range(-600, 1500, 300)], frequency_types=[2] * 7)
    snapshots = iter_snapshots([pattern], drive_outbound(0, 980, speed=6, trip="f"))
    trips = {(key, u.trip.start_time) for snapshot in snapshots for key, u in parse_trip_updates(snapshot).items()}
    assert trips == {("f:20231115:12:00:00", "12:00:00")}


def test_an_unknown_trip_id_never_takes_a_scheduled_trip():
    pattern = add_schedule(OUT, {"t0": -600, "t1": 0, "t2": 600})
    buses = drive_outbound(20, 600, vehicle="x", trip="added9"), drive_outbound(400, 900, vehicle="y", trip="t1")
    updates = [u for snapshot in iter_snapshots([pattern], *buses) for u in parse_trip_updates(snapshot).values()]
    assert {(update.vehicle.id, update.trip.trip_id) for update in updates} == {("x", ""), ("y", "t1")}


@pytest.mark.parametrize("end_s", [150, 500], ids=["approaching", "waiting"])
def test_departure_follows_a_scheduled_dwell(end_s):
    pattern = add_schedule(OUT, {"out": 0}, dwells_s=[0, 0, 0, 600, 0, 0, 0])
    pings = synthetic.make_gps_pings([(0, 0), (300, 3000), (900, 3000)], trip="out")
    times = get_times(get_updates([pattern], pings[pings.time <= end_s])[OUT_ID])
    assert times["D"][0] == pytest.approx(298, abs=5)
    assert 900 <= times["D"][1] <= 930 and times["E"][0] == pytest.approx(1000, abs=30)


def test_stops_beyond_the_horizon_carry_the_last_delay():
    pattern = add_schedule(synthetic.build_street(spacing=10_000)[0], {"out": 0})
    update = get_updates([pattern], synthetic.make_gps_pings([(300, 0), (500, 2000)], trip="out"))[OUT_ID]
    times = get_times(update)
    assert list(times) == list("BCDEFG")
    assert [stop.arrival.HasField("uncertainty") for stop in update.stop_time_update] == [True] * 3 + [False] * 3
    assert [times[stop][0] - times["D"][1] for stop in "EFG"] == pytest.approx([1000, 2000, 3000], abs=1)


@pytest.mark.parametrize("next_route", ["1", "2"])
def test_the_next_trip_keeps_its_entity_from_the_previous_trip_until_it_is_run(next_route):
    returning = synthetic.make_gps_pings([(900, 6000, 10), (1100, 4000, 10)], trip="back", route=next_route)
    pings = pd.concat([drive_outbound(0, 890, trip="out"), returning])
    messages = list(map(parse_trip_updates, iter_snapshots(build_block(next_route), pings)))[3:]
    assert set(messages[0]) == {OUT_ID, BACK_ID} and set(messages[-1]) == {BACK_ID}
    descriptors = {message[BACK_ID].trip.SerializeToString() for message in messages}
    expected = TripDescriptor(trip_id="back", route_id=f"r{next_route}", start_date="20231115", schedule_relationship=0)
    assert descriptors == {expected.SerializeToString()}
    assert list(get_times(messages[0][BACK_ID])) == list("gfedcba")
    assert list(get_times(messages[-1][BACK_ID])) == list("edcba")


def test_a_bus_on_layover_has_a_position_on_its_next_trip():
    position = parse_positions(run_buses(build_block(), drive_outbound(0, 850, trip="out")).get_snapshot())["bus"]
    assert (position.trip.trip_id, position.stop_id, position.current_stop_sequence) == ("back", "g", 10)
    assert position.current_status == VehiclePosition.STOPPED_AT


def test_a_bus_on_layover_after_its_last_trip_has_a_position_with_no_trip():
    patterns = add_schedule(OUT, {"out": 0}, "b1"), add_schedule(BACK, {"earlier": -900}, "b1")
    position = parse_positions(run_buses(patterns, drive_outbound(0, 850, trip="out")).get_snapshot())["bus"]
    assert (position.trip.route_id, position.trip.trip_id) == ("r1", "")


@pytest.mark.parametrize(("distance_m", "expected_trips"), [(180, ["back"]), (600, [""]), (1500, [])])
def test_a_bus_that_parks_off_the_route_has_a_trip_only_near_its_terminal(distance_m, expected_trips):
    outbound, inbound = build_block()
    terminal = Stop("g", "", 0.0, 6000 / METRES_PER_DEGREE)
    waypoints = [(0, 0), (600, 6000), (750, 6000, distance_m), (850, 6000, distance_m)]
    patterns = outbound, replace(inbound, stops=(terminal, *inbound.stops[1:]))
    snapshot = run_buses(patterns, synthetic.make_gps_pings(waypoints, trip="out")).get_snapshot()
    assert BACK_ID in parse_trip_updates(snapshot)
    assert [position.trip.trip_id for position in parse_positions(snapshot).values()] == expected_trips


def test_a_silent_bus_is_omitted_and_its_trips_are_not_cancelled():
    patterns = [*build_block(), replace(OUT, route="9")]
    buses = drive_outbound(0, 100, trip="out"), drive_outbound(0, 500, vehicle="other", route="9")
    assert {update.vehicle.id for update in get_updates(patterns, *buses).values()} == {"other"}


@pytest.mark.parametrize("is_split", [False, True], ids=["one replica", "two replicas"])
def test_a_relief_bus_takes_the_trip_from_the_late_bus_of_its_block(is_split):
    late = drive_outbound(700, 1000, vehicle="late", trip="out")
    relief = synthetic.make_gps_pings([(900, 6000, 10), (1000, 5000, 10)], vehicle="relief", trip="back", route="2")
    snapshot = run_buses(build_block("2"), *([late] if is_split else [late, relief])).get_snapshot()
    peer_feeds = [build_trip_updates(run_buses(build_block("2"), relief).get_snapshot(), [])] * is_split
    updates = parse_trip_updates(snapshot, peer_feeds)
    assert {key: update.vehicle.id for key, update in updates.items()} == {OUT_ID: "late", BACK_ID: "relief"}


def test_two_replicas_give_a_trip_to_one_vehicle_position():
    waiting = run_buses(build_block("2"), drive_outbound(0, 1000, vehicle="waiting", trip="out")).get_snapshot()
    relief = synthetic.make_gps_pings([(900, 6000, 10), (1000, 5000, 10)], vehicle="relief", trip="back", route="2")
    peer_feed = build_vehicle_positions(run_buses(build_block("2"), relief).get_snapshot(), [])
    assert parse_positions(waiting)["waiting"].trip.trip_id == "back"
    trips = {key: position.trip.trip_id for key, position in parse_positions(waiting, [peer_feed]).items()}
    assert trips == {"waiting": "", "relief": "back"}
