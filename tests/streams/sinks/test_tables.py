"""The trip columns of the output tables, as a user reads them."""

import shutil
from datetime import date

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.datasets import iter_batches
from tests.support.formats import STORED_DIRECTORY, read_stored_pings
from tests.support.scheduled_street import (
    DWELL_S,
    LINK_S,
    build_scheduled_street,
    make_parked_pings,
    make_trip_pings,
    schedule_trips,
)
from tests.support.synthetic import NOON, build_street, make_gps_pings, merge_pings, run_engine
from unbunch.cli.terminal import print_summary
from unbunch.streams.engine import Engine
from unbunch.streams.runners.embedded import run_embedded
from unbunch.streams.sinks.eta_table import build_eta_table, split_etas
from unbunch.streams.sinks.run_directory import RunDirectory, read_manifest
from unbunch.streams.sinks.summary import RunSummary
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import deserialize_network
from unbunch.transit.settings import EngineSettings
from unbunch.web.report.eta_error import score_eta_sample
from unbunch.web.report.run import RunReader

# One block runs out on route 1, back on route 2, and out again.
BLOCKS = dict.fromkeys(("first", "second", "third"), "block")
NETWORK = Network(
    (
        build_scheduled_street({"first": 0, "third": 1200, "cancelled": 3000}, blocks=BLOCKS),
        schedule_trips(build_street(route="2")[1], {"second": 600}, BLOCKS),
    )
)
PINGS = merge_pings(
    make_trip_pings(0, "bus", trip="first"),
    make_gps_pings([(310, 3000, 10), (600, 3000, 10), (900, 0, 10)], route="2", trip="second"),
    make_gps_pings([(910, 0), (1200, 0), (1500, 3000)], trip="third"),
    make_parked_pings(0, 5000),
)


def replay_block(directory, etas=True):
    engine, summary = Engine(NETWORK), RunSummary(EngineSettings().headways)
    with RunDirectory(directory, EngineSettings(), etas, summary=summary) as run_directory:
        run_embedded(iter_batches(PINGS), engine, [summary, run_directory])
    return engine, summary.build_report()


@pytest.fixture(scope="module")
def block_run(tmp_path_factory):
    replay_block(directory := tmp_path_factory.mktemp("block"))
    return directory


def convert_to_offsets(times):
    return [time.timestamp() - NOON for time in times]


def test_stop_events_have_their_trip_and_stop_time(block_run):
    events = pd.read_parquet(block_run / "stop_events.parquet").query("route == '2'")
    assert set(zip(events.trip_id, events.service_date, events.block_id, strict=True)) == {
        ("second", date(2023, 11, 15), "block")
    }
    assert list(events.stop_sequence) == [10, 20, 30, 40, 50, 60, 70]
    assert list(events.stop_id[events.is_timepoint]) == ["g", "d", "a"]
    assert convert_to_offsets(events.scheduled_arrival) == [600 + LINK_S * index for index in range(7)]
    dwells = events.scheduled_departure - events.scheduled_arrival
    assert list(dwells.dt.total_seconds()) == [0, 0, 0, DWELL_S, 0, 0, 0]


def test_without_a_scheduled_trip_the_id_is_the_one_that_the_feed_gave_the_journey():
    # The feed changes to the next trip's id 700 m before the terminal.
    pings = make_trip_pings(0, "bus", end_m=2300, trip="own"), make_trip_pings(10, "bus", start_m=2300, trip="next")
    output = run_engine(build_street(), *pings, make_trip_pings(60, "unlabelled"))
    events = output.stop_events
    assert list(events.trip_id[events.vehicle == "bus"]) == ["own"] * 7
    assert events.trip_id[events.vehicle == "unlabelled"].isna().all()
    assert events[["service_date", "stop_sequence", "scheduled_arrival", "is_timepoint"]].isna().all(axis=None)
    etas = output.etas.query("vehicle == 'bus'")
    assert etas.trip_id.fillna("").groupby(etas.trips_ahead > 0).agg(set).to_dict() == {False: {"own"}, True: {""}}


def test_etas_follow_the_block_on_to_another_route(block_run):
    etas, events = (pd.read_parquet(block_run / f"{name}.parquet") for name in ("etas", "stop_events"))
    rows = etas[etas.time == pd.Timestamp(NOON + 120, unit="s", tz="UTC")]
    assert list(zip(rows.trips_ahead, rows.trip_id, rows.route, rows.direction, rows.stop_id, strict=True)) == [
        *((0, "first", "1", "out", stop_id) for stop_id in "DEFG"),
        *((1, "second", "2", "back", stop_id) for stop_id in "gfedcba"),
        *((2, "third", "1", "out", stop_id) for stop_id in "ABCDEFG"),
    ]
    assert rows.journey.tolist() == [events.journey[0]] * 4 + [pd.NA] * 14
    assert list(rows.stop_id[rows.departure_eta.isna()]) == ["G", "a", "G"]
    assert 0 < (rows.departure_eta - rows.eta).iloc[1].total_seconds() < LINK_S


def test_a_batch_that_is_split_gives_the_same_etas():
    result = Engine(NETWORK).process_batch(next(iter_batches(PINGS)))
    tables = [build_eta_table(part) for part in split_etas(result, 100)]
    assert len(tables) > 10 and pa.concat_tables(tables).to_pylist() == build_eta_table(result).to_pylist()


def test_the_report_scores_a_later_trip_against_that_trip(block_run):
    scored = score_eta_sample(RunReader(block_run, read_manifest(block_run)))
    # From the first trip, the same stop is ahead twice: now, and 1,200 s later.
    rows = scored[(scored.time == pd.Timestamp(NOON + 120, unit="s", tz="UTC")) & scored.stop_id.isin(["E", "e"])]
    assert list(rows.sort_values("trips_ahead").actual_s) == pytest.approx([77.5, 577.5, 1277.5], abs=0.1)
    assert scored.absolute_error_s.max() < 300


def test_without_the_table_of_etas_only_the_last_fixes_are_forecast_and_trips_are_counted(tmp_path, capsys):
    engine, report = replay_block(tmp_path, etas=False)
    assert not engine.control.forecasts_every_fix
    assert report["trips"] == {"complete": 3, "partial": 0, "added": 0, "missed": 1, "unknown": 0}
    print_summary(report)
    assert "Trips: 3 complete, 1 missed\n" in capsys.readouterr().out


def test_a_resumed_run_of_the_release_is_read_with_old_parts_and_new_columns(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "run-1", tmp_path / "run")
    shutil.copy(STORED_DIRECTORY / "checkpoint-1" / ".checkpoint", directory)
    old_parts = {path: path.read_bytes() for path in directory.glob("*.parquet/*")}
    old_tables = {name: pd.read_parquet(directory / f"{name}.parquet") for name in ("stop_events", "etas")}
    engine = Engine(deserialize_network((directory / "network.bin").read_bytes()))
    pings = read_stored_pings()
    for batch in iter_batches(pings[len(pings) // 2 :], 400):
        with RunDirectory(directory, EngineSettings(), resume=True) as run_directory:
            engine.state.restore_snapshot(run_directory.resumed_checkpoint.arrays)
            run_directory.write_result(engine.process_batch(batch))
            run_directory.write_checkpoint(engine.state.create_snapshot())

    assert {path: path.read_bytes() for path in old_parts} == old_parts
    for name, old_rows in old_tables.items():
        rows = pd.read_parquet(directory / f"{name}.parquet")
        new_rows = pd.concat(map(pd.read_parquet, sorted((directory / f"{name}.parquet").iterdir())[-2:]))
        assert "trip_id" in rows and len(rows) == len(old_rows) + len(new_rows)
        assert rows[: len(old_rows)].drop(columns=list(old_rows)).isna().all(axis=None)
        assert rows[list(old_rows)][: len(old_rows)].astype(str).equals(old_rows.astype(str))
        assert rows.journey[len(old_rows) :].tolist() == new_rows.journey.tolist()
    assert set(rows.journey.dropna()) >= set(pq.read_table(directory / "trips.parquet")["journey"].to_pylist()) != set()
    assert len(score_eta_sample(RunReader(directory, read_manifest(directory)))) > len(old_rows) / 2
