"""The status of each trip, through the engine and the table of trips."""

import io
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from tests.support.scheduled_street import (
    DAY,
    TRIP_S,
    build_scheduled_street,
    make_parked_pings,
    make_trip_pings,
)
from tests.support.synthetic import (
    NOON,
    build_pattern,
    build_street,
    collect_outputs,
    make_gps_pings,
    make_path_pings,
    merge_pings,
    run_engine,
    split_batches,
)
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.transit.completion.deadlines import DEADLINE_S
from unbunch.transit.network.model import Network

# The feed is up from 0 to 9,000 s, and from 14,000 to 20,100 s.
EXPECTED_STATUSES = {
    "before_feed": (-9000, "unknown"),
    "on_time": (600, "complete"),
    "short_turn": (2400, "partial"),
    "no_bus": (4200, "missed"),
    "blocked": (6000, "complete"),
    "in_outage": (11_000, "unknown"),
    "after_outage": (17_000, "missed"),
    "cut_off": (20_000, "unknown"),
    "after_feed": (30_000, "unknown"),
}
STARTS = {trip_id: start for trip_id, (start, _) in EXPECTED_STATUSES.items()}
NETWORK = Network(
    (
        build_scheduled_street(STARTS, blocks={"on_time": "block", "no_bus": "block"}, days=(DAY - 1, DAY, DAY + 1)),
        build_scheduled_street({"other_run": 600, "other_missed": 3000}, route="2"),
    )
)
BLOCKED_UNTIL = 15_000
BUSES = (
    make_parked_pings(0, 9000),
    make_parked_pings(14_000, 20_100),
    make_trip_pings(630, "first", trip="on_time"),
    make_trip_pings(700, "extra", trip="unlisted"),
    make_trip_pings(7500, "manoeuvring", end_m=600, trip="no_trip"),
    make_trip_pings(2400, "second", end_m=1600, trip="short_turn"),
    make_trip_pings(20_000, "last", end_m=1000, trip="cut_off"),
    # It stands mid-route until after its trip's deadline, with pings too sparse to end the outage.
    make_trip_pings(6000, "slow", end_m=1200, trip="blocked"),
    make_gps_pings([(6200, 1200), (BLOCKED_UNTIL - 100, 1200)], 700, "slow", trip="blocked"),
    make_trip_pings(BLOCKED_UNTIL - 120, "slow", start_m=1200, trip="blocked"),
    make_trip_pings(600, "other", route="2", trip="other_run"),
    make_parked_pings(500, 5000, route="2"),
)
PINGS = merge_pings(*BUSES)


def collect_trips(results):
    return collect_outputs(results, NOON).trips.sort_values(["trip_id", "known_at"]).set_index("trip_id")


def run_batches(batches, network=NETWORK):
    return collect_trips(list(map(Engine(network).process_batch, [*batches, END_OF_FEED])))


@pytest.fixture(scope="module")
def trips():
    return run_batches(split_batches(PINGS, []))


def test_each_trip_of_the_service_day_has_one_row_with_its_status(trips):
    expected = {trip_id: status for trip_id, (_, status) in EXPECTED_STATUSES.items()}
    expected |= {"unlisted": "added", "other_run": "complete", "other_missed": "missed"}
    assert trips.index.is_unique and trips.status.to_dict() == expected


def test_a_row_has_the_schedule_and_the_observation(trips):
    row = trips.loc["on_time"]
    assert (row.service_date, row.block_id, row.vehicle) == (date(2023, 11, 15), "block", "first")
    assert (row.scheduled_start, row.scheduled_end, row.known_at) == (600, 900, 900 + DEADLINE_S)
    # A bus departs 25 m past a stop, and arrives 25 m before it.
    assert (row.actual_start, row.actual_end) == pytest.approx((632.5, 927.5), abs=0.1)
    assert (row.start_delay_s, row.end_delay_s) == pytest.approx((32.5, 27.5), abs=0.1)
    assert (row.first_stop_id, row.last_stop_id, row.stops_served, row.stop_count) == ("A", "G", 7, 7)
    assert tuple(trips.loc["short_turn", ["last_stop_id", "stops_served"]]) == ("D", 4)
    missed = trips.loc["no_bus"]
    assert (missed.block_id, missed.scheduled_start, missed.stops_served) == ("block", 4200, 0)
    assert missed[["vehicle", "journey", "actual_start", "first_stop_id", "end_delay_s"]].isna().all()
    assert trips.loc["unlisted", ["service_date", "scheduled_start"]].isna().all()


def test_a_trip_that_is_under_way_at_its_deadline_is_final_when_it_ends(trips):
    assert trips.known_at["blocked"] == BLOCKED_UNTIL - 120 + TRIP_S


def test_batching_and_restarts_change_nothing_and_rows_come_when_known(trips):
    engine, results, previous_time = Engine(NETWORK), [], -np.inf
    for batch in [*split_batches(PINGS, range(1, len(PINGS), 7)), END_OF_FEED]:
        results.append(engine.process_batch(batch))
        known_at = results[-1].completion.final_trips[0].trips.rows["known_at"]
        assert ((previous_time <= known_at) & (known_at <= batch.stream_time)).all()
        np.savez(stored := io.BytesIO(), allow_pickle=False, **engine.state.create_snapshot())
        engine.state.restore_snapshot(Engine(NETWORK).state.create_snapshot())
        engine.state.restore_snapshot(dict(np.load(io.BytesIO(stored.getvalue()))))
        previous_time = batch.stream_time
    pd.testing.assert_frame_equal(collect_trips(results), trips, check_exact=True)


@pytest.mark.parametrize("route", ["1", "2"])
def test_a_partition_lists_only_the_routes_whose_pings_it_receives(trips, route):
    (batch,) = split_batches(PINGS, [])
    actual = run_batches([replace(batch, pings=PINGS.filter(PINGS["route"].to_numpy() == route))])
    pd.testing.assert_frame_equal(actual, trips[trips.route == route], check_exact=True, check_dtype=False)


@pytest.mark.parametrize("revised_at", [590, 610, 750, 3000])
def test_a_revision_that_repeats_the_trips_changes_nothing(trips, revised_at):
    end = np.searchsorted(PINGS["received"].cast("int64"), (NOON + revised_at) * 1000)
    first, second = split_batches(PINGS, [end])
    actual = run_batches([first, replace(second, network=NETWORK.replace_routes(NETWORK.patterns))])
    # A journey that has not left its terminal gets a new id on the new pattern.
    pd.testing.assert_frame_equal(actual.drop(columns="journey"), trips.drop(columns="journey"), check_exact=True)


def test_a_new_timetable_applies_to_the_trips_that_start_after_it():
    network = Network((build_scheduled_street({"old_early": 600, "old_late": 3000}),))
    revision = network.replace_routes((build_scheduled_street({"new_early": 600, "new_late": 3000}),))
    first, second = split_batches(merge_pings(make_parked_pings(0, 9000)), [20])
    assert list(run_batches([first, replace(second, network=revision)], network).index) == ["new_late", "old_early"]


def test_the_journeys_of_a_relief_bus_and_the_first_bus_make_one_trip():
    buses = make_trip_pings(0, "first", end_m=1100), make_trip_pings(400, "relief", start_m=1200)
    pattern = build_scheduled_street({"trip": 0})
    (row,) = run_engine([pattern], *(bus.assign(trip="trip") for bus in buses)).trips.itertuples()
    assert (row.status, row.vehicle, row.stops_served, row.first_stop_id) == ("complete", "relief", 7, "A")


def test_without_a_timetable_each_journey_is_listed():
    buses = make_trip_pings(600, "full", trip="id"), make_trip_pings(900, "short", end_m=1200)
    output = run_engine(build_street(), make_parked_pings(0, 3000), *buses)
    columns = ["vehicle", "status", "stops_served", "trip_id"]
    assert output.trips[columns].fillna("").to_numpy().tolist() == [
        ["full", "complete", 7, "id"],
        ["short", "partial", 3, ""],
    ]
    assert list(output.trips.journey) == list(output.stop_events.journey.unique())


def test_each_lap_of_a_ring_is_a_trip():
    corners = [(0, 0), (1000, 0), (1000, 1000), (0, 1000)]
    ring = build_pattern([*corners, (0, 0)], list(zip("ABCD", range(0, 4000, 1000), strict=True)), ring=True)
    trips = run_engine([ring], make_path_pings(corners * 3)).trips
    assert list(trips.status) == ["complete"] * 3 and list(trips.stops_served) == [4] * 3


def run_with_revision(network, revision, revised_at, pings, batch_size=10_000):
    """Return the trips of a run in which `revision` replaces `network` at `revised_at`."""
    end = int(np.searchsorted(pings["received"].cast("int64"), (NOON + revised_at) * 1000))
    batches = split_batches(pings.slice(0, end), range(batch_size, end, batch_size))
    first, *others = split_batches(pings.slice(end), range(batch_size, len(pings) - end, batch_size))
    return run_batches([*batches, replace(first, network=revision), *others], network)


@pytest.mark.parametrize(
    ("new_start", "revised_at", "departure"),
    [(1060, 1030, 1100), (1060, 1150, 1200), (940, 1030, 1100), (1060, 1030, None)],
)
@pytest.mark.parametrize("batch_size", [1, 10_000])
def test_a_trip_that_is_retimed_around_its_start_has_one_row(new_start, revised_at, departure, batch_size):
    network = Network((build_scheduled_street({"trip": 990}),))
    revision = network.replace_routes((build_scheduled_street({"trip": new_start}),))
    buses = [make_trip_pings(departure, "bus", trip="trip")] if departure else []
    trips = run_with_revision(
        network, revision, revised_at, merge_pings(make_parked_pings(0, 6000), *buses), batch_size
    )
    assert list(trips.status) == ["complete" if departure else "missed"]


@pytest.mark.parametrize("batch_size", [7, 10_000])
def test_each_trip_has_one_row_across_a_new_network_epoch(batch_size):
    statuses = {"written": "complete", "no_bus": "missed", "pending": "complete", "under_way": "unknown"}
    statuses |= {"later": "complete", "later_no_bus": "missed"}
    starts = dict(zip(statuses, [600, 3000, 5000, 5900, 6500, 7000], strict=True))
    street, other = build_scheduled_street(starts), build_scheduled_street({"other": 600}, route="2")
    buses = [make_trip_pings(start, name, trip=name) for name, start in starts.items() if "no_bus" not in name]
    pings = merge_pings(make_parked_pings(0, 12_000), *buses)
    trips = run_with_revision(Network((other, street)), Network((street,), epoch=1), 6020, pings, batch_size)
    assert trips.index.is_unique and trips.status.to_dict() == statuses
    assert list(trips.vehicle[["pending", "under_way"]]) == ["pending", "under_way"] and set(trips.route) == {"1"}
    assert trips.known_at["pending"] == 6010


def test_trips_are_listed_again_after_stream_time_decreases():
    network = Network((build_scheduled_street({"earlier": 600, "repeated": 3000}),))
    (first,) = split_batches(merge_pings(make_parked_pings(0, 9000)), [])
    (second,) = split_batches(merge_pings(make_trip_pings(3010, "bus", trip="repeated")), [])
    trips = run_batches([first, replace(second, network=replace(network, epoch=1))], network)
    assert sorted(trips.status.items()) == [("earlier", "missed"), ("repeated", "complete"), ("repeated", "missed")]


def test_a_short_trip_inside_an_outage_is_unknown():
    pattern = build_scheduled_street({"before_feed": -360, "in_outage": 2050, "no_bus": 4000})
    trips = run_engine([pattern], make_parked_pings(0, 2000), make_parked_pings(2610, 9000)).trips
    assert list(trips.sort_values("scheduled_start").status) == ["unknown", "unknown", "missed"]


def test_a_trip_of_one_stop_does_not_end_before_it_starts():
    bus = make_trip_pings(0, "bus", start_m=1100, end_m=1900, trip="trip")
    (row,) = run_engine([build_scheduled_street({"trip": 0})], bus).trips.itertuples()
    assert (row.stops_served, row.actual_end) == (1, row.actual_start)
