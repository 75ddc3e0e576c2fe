from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.support.feeds import EIGHT_AM, build_activity, build_siri, encode_json, read_archive, write_file
from tests.support.gtfs_feeds import SPACING_DEG, STOP_COUNT, build_feed, write_feed
from unbunch.messaging.routing import RoutePartitioner, split_network
from unbunch.models.names import NameLookup, get_route_names
from unbunch.replay.gtfs.feeds import read_gtfs
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.inference import NetworkInference
from unbunch.streams.network_source import build_initial_network, build_network
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.route_matching import RouteReference
from unbunch.transit.network.serialization import deserialize_network, serialize_network
from unbunch.transit.pings import Batch, build_ping_table
from unbunch.transit.schedule.index import ScheduleIndex


def write_feeds(tmp_path, *feeds):
    return [write_feed(tmp_path / f"feed{index}", feed) for index, feed in enumerate(feeds)]


def match_route(network, *reference):
    network_index = NetworkIndex(network)
    index = network_index.labels.find_route(*reference)
    return list(network_index.routes)[index] if index >= 0 else None


def list_routes(network):
    return sorted({(pattern.operator, pattern.route, pattern.route_id) for pattern in network.patterns})


def simulate_journey(vehicle, lon, start_s, **columns):
    """Return a bus's pings along a route of `build_feed`, on its timetable if `start_s` is a departure."""
    steps = np.arange((STOP_COUNT - 1) * 5 + 1)
    return build_ping_table(
        time=(1000 * (EIGHT_AM + start_s + 20 * steps)).astype(np.int64),
        lat=10 + steps * SPACING_DEG / 5,
        **{name: [value] * len(steps) for name, value in {"vehicle": vehicle, "lon": lon, **columns}.items()},
    )


def count_arrivals(network, batches):
    """Return the number of stop events for each operator, route and vehicle."""
    engine, counts = Engine(network), {}
    for batch in [*batches, END_OF_FEED]:
        tracking = engine.process_batch(batch).tracking
        for event in tracking.stop_events:
            pattern = tracking.network_index.network.patterns[
                tracking.network_index.arrays.stops["pattern"][event["stop"]]
            ]
            key = pattern.operator, pattern.route, tracking.vehicle_ids[event["vehicle"]].as_py()
            counts[key] = counts.get(key, 0) + 1
    return counts


@pytest.mark.parametrize("mode", ["replay", "live"])
@pytest.mark.parametrize("feed_count", [1, 2])
@pytest.mark.parametrize("evidence", ["operator", "route", "route_id", "trip"])
def test_same_route_name_in_two_agencies_stays_distinct(tmp_path, mode, feed_count, evidence):
    routes = [("A", "a5", "5", 20.0), ("B", "b5", "5", 20.0)]
    feeds = [build_feed(routes)] if feed_count == 1 else [build_feed([route]) for route in routes]
    paths = write_feeds(tmp_path, *feeds)
    buses = []
    for (agency, route_id, _, lon), start_s in zip(routes, (0, 40), strict=True):
        value = {"operator": agency, "trip": f"{route_id}t0"}.get(evidence, route_id)
        buses.append(simulate_journey("7", lon, start_s, **{"route": "5", evidence: value}))
    batches = [Batch(pa.concat_tables(buses).sort_by("received"), EIGHT_AM + 2000)]
    network = (
        build_network(lambda: batches, "UTC", gtfs=paths)
        if mode == "replay"
        else build_initial_network("UTC", gtfs=paths)
    )
    assert count_arrivals(network, batches) == {("A", "5", "7"): STOP_COUNT, ("B", "5", "7"): STOP_COUNT}
    first_nodes = np.array([0, STOP_COUNT])
    assert ScheduleIndex(NetworkIndex(network)).compute_headways(first_nodes, np.full(2, EIGHT_AM + 900)).tolist() == [
        600,
        600,
    ]


def test_an_unambiguous_route_has_its_short_name_and_no_operator(tmp_path):
    feed = build_feed([("A", "a5", "5", 20.0), ("B", "b7", "7", 20.1)])
    network = read_gtfs(write_feeds(tmp_path, feed))
    assert list_routes(network) == [("", "5", "a5"), ("", "7", "b7")]
    assert match_route(network, "Contractor", "b7") == ("", "7")


CROSSED = [("A", "1", "2", 20.0), ("A", "2", "3", 20.1)]


@pytest.mark.parametrize(
    ("reference", "expected_route"),
    [
        (("2", "1"), "2"),  # SIRI's name and LineRef
        (("3", "2"), "3"),
        (("2",), "3"),  # GTFS-Realtime's route_id
        (("2", None, "1t0"), "2"),
        (("2", "2"), "2"),  # a LineRef that repeats the name
        (("3", "1"), "3"),  # a LineRef from another numbering
        (("Main Street", "1"), "2"),
        (("Main Street", "MTA_1"), "2"),
    ],
)
def test_short_name_equal_to_another_route_id_is_resolved(tmp_path, reference, expected_route):
    paths = write_feeds(tmp_path, build_feed(CROSSED))
    for routes in (None, [RouteReference(None, *reference), RouteReference(None, "1")]):
        assert match_route(read_gtfs(paths, routes), None, *reference) == ("", expected_route)


def test_archive_of_short_names_is_matched_by_name(tmp_path):
    network = read_gtfs(write_feeds(tmp_path, build_feed(CROSSED)), {"2", "3"})
    assert [match_route(network, None, name) for name in "23"] == [("", "2"), ("", "3")]


def test_routes_with_equal_names_use_ids_unless_pings_lack_them(tmp_path):
    paths = write_feeds(tmp_path, build_feed([("A", "day", "5", 20.0), ("A", "night", "5", 20.1)]))
    assert match_route(read_gtfs(paths), None, "5", None, "nightt0") == ("", "night")
    assert match_route(read_gtfs(paths), None, "5") is None
    assert list_routes(read_gtfs(paths, {"5"})) == [("", "5", "day"), ("", "5", "night")]


@pytest.mark.parametrize(
    ("later_route", "expected_routes"),
    [
        (("A", "r2", "5", 20.0), [("", "5", "r1"), ("", "5", "r2")]),
        (("A", "r1", "5X", 20.0), [("", "5X", "r1")]),
        (("A", "r2", "5", 21.0), [("", "r1", "r1"), ("", "r2", "r2")]),
        (("B", "r1", "7", 21.0), [("A", "5", "r1"), ("B", "7", "r1")]),
    ],
    ids=["renumbered", "renamed", "another city", "another agency"],
)
def test_routes_of_two_feeds_are_merged_only_if_equivalent(tmp_path, later_route, expected_routes):
    feeds = build_feed([later_route], start_date=20240601), build_feed([("A", "r1", "5", 20.0)])
    assert list_routes(read_gtfs(write_feeds(tmp_path, *feeds))) == expected_routes


def test_route_named_by_id_in_model_keeps_that_name(tmp_path):
    paths = write_feeds(tmp_path, build_feed(CROSSED))
    network = read_gtfs(paths)
    stored = replace(network, patterns=(replace(network.patterns[1], route="2", route_labels=()),))
    renamed = build_initial_network("UTC", stored, paths)
    assert list_routes(renamed) == [("", "1", "1"), ("", "2", "2")]
    assert match_route(renamed, None, "2", "1") == ("", "1")


def test_a_model_finds_its_route_where_either_side_has_no_operator(tmp_path):
    routes = [("A", "a5", "5", 20.0), ("A", "a7", "7", 20.1), ("A", "a9", "9", 20.2), ("B", "b5", "5", 20.3)]
    network_index = NetworkIndex(read_gtfs(write_feeds(tmp_path, build_feed(routes))))
    indexes = NameLookup([("", "5"), ("A", "7"), ("A", "9"), ("B", "9")], get_route_names).get_indices(network_index)
    assert dict(zip(network_index.routes, indexes, strict=True)) == {
        ("A", "5"): 0,
        ("B", "5"): 0,
        ("", "7"): 1,
        ("", "9"): -1,
    }


@pytest.mark.parametrize("partition_count", range(2, 7))
def test_network_shard_matches_routes_like_full_network(tmp_path, partition_count):
    feeds = (
        build_feed([*CROSSED, ("A", "a5", "5", 20.2), ("A", "day", "6", 20.3), ("A", "night", "6", 20.4)]),
        build_feed([("B", "b5", "5", 20.2), ("B", "1", "9", 20.5)]),
    )
    network = read_gtfs(write_feeds(tmp_path, *feeds))
    references = [
        (operator, route, route_id, trip)
        for operator in (None, "B", "C")
        for route in ("1", "2", "5", "6", "other")
        for route_id in (None, "1", "b5", "other")
        for trip in (None, "b5t0", "nightt0", "2t0")
    ]
    columns = dict(zip(RouteReference._fields, map(list, zip(*references, strict=True)), strict=True))
    parts = RoutePartitioner(network, partition_count).partition_pings(
        build_ping_table(time=[0] * len(references), **columns)
    )
    full_index = NetworkIndex(network)
    for shard, part in zip(map(NetworkIndex, split_network(network, partition_count)), parts, strict=True):
        for ping in part.select(RouteReference._fields).to_pylist():
            actual, expected = (
                [*network_index.routes, None][network_index.labels.find_route(*ping.values())]
                for network_index in (shard, full_index)
            )
            assert actual == expected, ping


def read_siri_lines(tmp_path, start_times):
    """Return batches of three buses on each line of `start_times`, all published as `1`."""
    polls = {}
    for index, (line, start_s) in enumerate(start_times.items()):
        for bus in range(3):
            for step in range((STOP_COUNT - 1) * 5):
                time = EIGHT_AM + start_s + 600 * bus + 20 * step
                call = {"StopPointRef": f"{line}s{step // 5 + 1}", "DistanceFromStop": 500 - step % 5 * 100}
                journey = {"PublishedLineName": "1", "DirectionRef": "go", "MonitoredCall": call}
                polls.setdefault(time, []).append(
                    build_activity(time, f"{line}v{bus}", line, 10 + step * SPACING_DEG / 5, 20 + index, **journey)
                )
    log = "\n".join(encode_json(build_siri(polls[time], time)) for time in sorted(polls))
    return read_archive(write_file(tmp_path, log)).batches


def test_siri_lines_with_equal_names_are_inferred_separately(tmp_path):
    batches = read_siri_lines(tmp_path, {"1000": 0, "3000": 0})
    network = deserialize_network(serialize_network(build_network(lambda: batches, "UTC")))
    assert list_routes(network) == [("", "1 (1000)", "1000"), ("", "1 (3000)", "3000")]
    expected_keys = {("", f"1 ({line})", f"{line}v{bus}") for line in ("1000", "3000") for bus in range(3)}
    assert count_arrivals(network, batches).keys() == expected_keys


def test_live_line_keeps_its_name_after_name_collision(tmp_path):
    batches = read_siri_lines(tmp_path, {"1000": 0, "3000": 1200})
    inference = NetworkInference(build_initial_network("UTC"), None)
    counts = count_arrivals(inference.network, inference.process_batches(batches))
    assert list_routes(inference.network) == [("", "1", "1000"), ("", "1 (3000)", "3000")]
    assert {route for _, route, vehicle in counts if vehicle.startswith("3000")} == {"1 (3000)"}
