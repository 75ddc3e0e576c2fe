"""Invariants of the engine, on seeded simulated feeds with injected faults."""

import io
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support.interlining import write_interlined_feed
from tests.support.synthetic import collect_outputs, split_batches
from unbunch.messaging.routing import RoutePartitioner, split_network
from unbunch.replay.gtfs.feeds import read_gtfs
from unbunch.sim.history import simulate_history
from unbunch.sim.scenario import load_scenario
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.transit.network.model import Network
from unbunch.transit.pings import Batch
from unbunch.transit.schedule.trips import TRIP_INDEX_MASK, get_trip_index
from unbunch.transit.timestamps import to_seconds

TABLES = ("stop_events", "etas", "headways", "advice", "trips", "fix_trips", "trip_etas")
SCHEDULED_SEEDS = range(2, 6)
seeds = pytest.mark.parametrize("seed", range(6))


@cache
def build_faulty_feed(seed):
    """Return a network and pings with duplicates, losses, jumps and outages.

    Odd seeds have only GPS. SCHEDULED_SEEDS have a timetable with interlined blocks.
    """
    history = simulate_history(load_scenario("city").replace_fields(last_departure="08:00"), day_count=1, seed=seed)
    random, pings = np.random.default_rng(seed), history.pings
    interval = to_seconds(pings["time"]) // 1800 * 1000 + pings["vehicle"].combine_chunks().dictionary_encode().indices
    intervals = np.unique(interval)
    is_received = ~np.isin(interval, random.choice(intervals, len(intervals) // 8))
    pings = pings.take(np.repeat(np.arange(len(pings)), is_received * random.choice(3, len(pings), p=[0.1, 0.8, 0.1])))
    changed = {"lat": pa.array(pings["lat"].to_numpy() + 0.1 * (random.random(len(pings)) < 0.005))}
    if seed % 2:
        hidden = ("next_stop", "distance_to_stop", "direction", "pattern", "trip")
        changed |= {name: pa.nulls(len(pings), pings[name].type) for name in hidden}
    for name, column in changed.items():
        pings = pings.set_column(pings.column_names.index(name), name, column)
    if seed not in SCHEDULED_SEEDS:
        return history.network, pings
    with tempfile.TemporaryDirectory() as directory:
        return read_gtfs([write_interlined_feed(history, Path(directory, "feed"))]), pings


def describe_trips(result):
    """Return the fixes' trips and the `trip_etas` of `result`, with ids that are equal on every partition."""
    tracking, etas, fixes = result.tracking, result.trip_etas, result.tracking.fixes
    network_index = tracking.network_index
    trip_ids = np.array([*get_trip_index(network_index).trip_ids, "pull-in", "none"], object)
    stops = [(pattern.route, stop.id) for pattern in network_index.network.patterns for stop in pattern.stops]
    stop_hashes, trip_hashes = (np.array(list(map(hash, ids))) for ids in (stops, trip_ids))

    def get_indexes(trips):
        return np.where(trips < 0, trips, trips & TRIP_INDEX_MASK)

    fix_trips = pd.DataFrame(
        {
            "route": np.array([name for _, name in network_index.routes], object)[fixes["route"]],
            "vehicle": tracking.vehicle_ids.take(fixes["vehicle"]).to_numpy(zero_copy_only=False),
            "time": fixes["time"],
            "known_at": fixes["received"],
            "trip": trip_ids[get_indexes(fixes["trip"])],
            "next_trip": trip_ids[get_indexes(fixes["next_trip"])],
        }
    )
    columns = {name: values for name, values in etas._asdict().items() if name != "offsets"}
    arrays, fix_indexes = network_index.arrays, etas.get_fix_indexes()
    columns |= {"stop": stop_hashes[etas.stop], "trip": trip_hashes[get_indexes(etas.trip)]}
    columns["is_interlined"] = (
        arrays.patterns["route"][arrays.stops["pattern"][etas.stop]] != fixes["route"][fix_indexes]
    )
    return fix_trips, fix_trips[["route", "vehicle", "time", "known_at"]].take(fix_indexes).assign(**columns)


def collect_tables(results):
    outputs, trip_tables = collect_outputs(results), [describe_trips(r) for r in results if len(r.tracking.fixes)]
    outputs.fix_trips, outputs.trip_etas = map(pd.concat, zip(*trip_tables, strict=True))
    return outputs


def run_batches(network, batches):
    engine = Engine(network)
    return [engine.process_batch(batch) for batch in [*batches, END_OF_FEED]]


def run_engine(network, batches):
    return collect_tables(run_batches(network, batches))


@cache
def run_single_batch(seed):
    network, pings = build_faulty_feed(seed)
    return run_engine(network, split_batches(pings, []))


def assert_same_tables(actual, expected, select_rows=lambda rows: rows):
    for name in TABLES:
        actual_rows, expected_rows = (select_rows(getattr(run, name)) for run in (actual, expected))
        assert len(expected_rows), name
        actual_rows, expected_rows = (
            rows.sort_values(list(rows), ignore_index=True) for rows in (actual_rows, expected_rows)
        )
        pd.testing.assert_frame_equal(actual_rows, expected_rows, check_exact=True, obj=name)


@seeds
def test_batch_size_changes_nothing(seed):
    network, pings = build_faulty_feed(seed)
    random = np.random.default_rng(seed)
    singles = random.integers(len(pings) - 60) + np.arange(60)
    actual = run_engine(network, split_batches(pings, [*random.integers(len(pings), size=60), *singles]))
    assert_same_tables(actual, run_single_batch(seed))
    assert (actual.duplicates, len(actual.rejected)) == (
        run_single_batch(seed).duplicates,
        len(run_single_batch(seed).rejected),
    )


@seeds
def test_removing_later_pings_changes_nothing_known_earlier(seed):
    network, pings = build_faulty_feed(seed)
    end = np.random.default_rng(seed).integers(len(pings) // 2, len(pings))
    moment = to_seconds(pings["received"])[end]
    actual = run_engine(network, split_batches(pings[:end], []))
    assert_same_tables(actual, run_single_batch(seed), lambda rows: rows[rows.known_at < moment])


@seeds
def test_partitioning_changes_nothing(seed):
    network, pings = build_faulty_feed(seed)
    parts = zip(split_network(network, 16), RoutePartitioner(network, 16).partition_pings(pings), strict=True)
    runs = [run_batches(shard, split_batches(part, [])) for shard, part in parts if len(part)]
    assert len(runs) == 3
    assert_same_tables(collect_tables([result for results in runs for result in results]), run_single_batch(seed))


@pytest.mark.parametrize("seed", SCHEDULED_SEEDS)
def test_scheduled_feeds_exercise_trips_and_interlining(seed):
    outputs = run_single_batch(seed)
    assert (outputs.fix_trips.trip != "none").mean() > 0.6 and "pull-in" in set(outputs.fix_trips.next_trip)
    assert outputs.trip_etas.is_interlined.sum() > 1000


@seeds
def test_an_engine_restored_from_a_snapshot_gives_the_same_results(seed):
    network, pings = build_faulty_feed(seed)
    engine, results = Engine(network), []
    for batch in [*split_batches(pings, np.random.default_rng(seed).integers(len(pings), size=8)), END_OF_FEED]:
        results.append(engine.process_batch(batch))
        np.savez(stored := io.BytesIO(), allow_pickle=False, **engine.state.create_snapshot())
        engine = Engine(network)
        engine.state.restore_snapshot(dict(np.load(io.BytesIO(stored.getvalue()))))
    assert_same_tables(collect_tables(results), run_single_batch(seed))


@seeds
def test_every_ping_is_accounted_for_and_every_eta_is_in_order(seed):
    network, pings = build_faulty_feed(seed)
    tracking = Engine(network).process_batch(split_batches(pings, [])[0]).tracking
    assert min(tracking.duplicate_count, len(tracking.rejected)) > 0
    assert len(tracking.fixes) + tracking.duplicate_count + len(tracking.rejected) == len(pings)
    etas = run_single_batch(seed).etas
    assert ((etas.known_at - 0.5 <= etas.low) & (etas.low <= etas.eta) & (etas.eta <= etas.high)).all()
    assert (etas.eta.diff()[etas.stops_ahead > 1] >= 0).all()


def test_a_network_revision_keeps_journeys_and_link_times():
    network, pings = build_faulty_feed(0)
    first, second = split_batches(pings, [len(pings) // 2])
    revised = Batch(second.pings, second.stream_time, network=network.replace_routes(network.patterns))
    assert_same_tables(run_engine(network, [first, revised]), run_single_batch(0))


def test_pings_are_accepted_while_there_is_no_network():
    _, pings = build_faulty_feed(0)
    result = Engine(Network()).process_batch(split_batches(pings, [])[0])
    assert len(result.tracking.fixes) > 0.7 * len(pings) and not len(result.etas.stop)
