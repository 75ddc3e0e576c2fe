import json
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from google.transit.gtfs_realtime_pb2 import TripDescriptor, TripUpdate

from benchmarks.datasets import DATASETS, iter_batches
from tests.support import synthetic
from tests.support.read_models import FakeClock, create_read_model, get_morning_results, run_engine
from tests.support.timetabled_street import TODAY, parse_trip_updates
from unbunch.streams.network_source import build_network
from unbunch.transit.network.model import Network, PatternSchedule
from unbunch.web.api.overview import build_overview
from unbunch.web.feeds.gtfs_realtime import build_trip_updates, build_vehicle_positions


def get_trip_updates(read_model):
    """Return each bus's first trip update."""
    updates = parse_trip_updates(read_model.get_snapshot()).values()
    by_time = sorted(updates, key=lambda update: -update.stop_time_update[0].arrival.time)
    return {update.vehicle.id: update for update in by_time}


def get_loop_trip_updates(frequency, *buses):
    """Return the trip updates of `buses` on a loop, A B C B D, with trips at noon and ten minutes later."""
    stops = [("A", 0), ("B", 1000), ("C", 2000), ("B", 3010), ("D", 3500)]
    loop = synthetic.build_pattern([(0, 0), (2000, 0), (2000, 10), (500, 10)], stops)
    times = 43_200 + loop.offsets / 10 + np.array([[0], [600]])
    sequences = np.tile([10, 20, 30, 40, 50], (2, 1))
    schedule = PatternSchedule(("t1", "t2"), times, np.zeros(2, int), (TODAY,), "r1", sequences, np.full(2, frequency))
    return get_trip_updates(
        create_read_model(run_engine(synthetic.merge_pings(*buses), Network((replace(loop, schedule=schedule),))))
    )


def test_stop_updates_on_a_loop_have_the_gtfs_stop_sequence():
    update = get_loop_trip_updates(0, synthetic.make_path_pings([(0, 0), (700, 0)], 30, trip="t2"))["bus"]
    assert (update.trip.trip_id, update.trip.route_id, update.trip.start_date) == ("t2", "r1", "20231115")
    stop_updates = [(stop_update.stop_id, stop_update.stop_sequence) for stop_update in update.stop_time_update]
    assert stop_updates == [("A", 10), ("B", 20), ("C", 30), ("B", 40), ("D", 50)]
    assert update.stop_time_update[1].arrival.time - synthetic.NOON == pytest.approx(127.5, abs=3)


def test_a_headway_based_trip_has_a_start_time():
    trip = get_loop_trip_updates(2, synthetic.make_path_pings([(0, 0), (700, 0)], 590))["bus"].trip
    assert (trip.start_time, trip.schedule_relationship) == ("12:10:00", TripDescriptor.UNSCHEDULED)


def test_a_trip_is_assigned_to_only_one_bus():
    buses = (
        synthetic.make_path_pings([(0, 0), (700, 0)], start, vehicle=name, trip="t1")
        for name, start in (("a", 0), ("b", 60))
    )
    assert {name: update.trip.trip_id for name, update in get_loop_trip_updates(0, *buses).items()} == {
        "a": "t1",
        "b": "",
    }


def test_express_advice_skips_no_stop_in_the_feed():
    loads = {**dict.fromkeys(range(0, 3000, 300), 20), 3000: 60, 3060: 5}
    buses = [
        synthetic.make_path_pings([(0, 0), (10_000, 0)], at, vehicle=str(at), load=load) for at, load in loads.items()
    ]
    pings = synthetic.merge_pings(*(bus[bus.time <= 3100] for bus in buses))
    read_model = create_read_model(run_engine(pings, Network(synthetic.build_street("ABCDEFGHIJKLMNOPQRSTU"))))
    (express,) = (
        advice for advice in build_overview(read_model.get_snapshot())["advice"] if advice["mode"] == "EXPRESS"
    )
    assert (express["vehicle"], express["stop_id"]) == ("3000", "G")
    stop_updates = get_trip_updates(read_model)["3000"].stop_time_update
    assert "".join(stop_update.stop_id for stop_update in stop_updates) == "DEFGHIJKLMNOPQRSTU"
    assert {stop_update.schedule_relationship for stop_update in stop_updates} == {TripUpdate.StopTimeUpdate.SCHEDULED}


def test_a_stalled_pipeline_publishes_no_buses():
    wall_clock = FakeClock()
    read_model = create_read_model(get_morning_results(), wall_clock)
    wall_clock.seconds = 300
    assert get_trip_updates(read_model) == {}


def test_the_validator_finds_no_error_in_the_wmata_replay(data, tmp_path):
    wmata = DATASETS["wmata"]
    pings = wmata.load_pings()[:9000]
    read_model = create_read_model(
        run_engine(pings, build_network(lambda: iter_batches(pings), wmata.timezone, gtfs=wmata.gtfs))
    )
    assert sum(bool(update.trip.trip_id) for update in get_trip_updates(read_model).values()) > 20
    (tmp_path / "updates.pb").write_bytes(build_trip_updates(read_model.get_snapshot(), []))
    (tmp_path / "positions.pb").write_bytes(build_vehicle_positions(read_model.get_snapshot(), []))
    validator = [sys.executable, "-c", "import sys, gtfs_rt_validator.cli as cli; sys.exit(cli.main())"]
    at = datetime.fromtimestamp(read_model.get_snapshot().stream_time + 1, UTC).isoformat()
    feeds = ["-gtfs", wmata.gtfs[0], "-tu", "updates.pb", "-vp", "positions.pb"]
    subprocess.run([*validator, *feeds, "--at", at, "--out", "."], cwd=tmp_path, check=True)
    notices = json.loads((tmp_path / "report.json").read_text())["notices"]
    assert [notice for notice in notices if notice["severity"] == "ERROR"] == []
