"""A replaced GTFS feed reaches Kafka as a revision of the run's network."""

import orjson

from tests.cli.test_service_changes import build_responses
from tests.support.feeds import EIGHT_AM, serve_responses, write_file
from tests.support.processors import drain_partition, open_context, send_messages
from tests.support.service_changes import TODAY, build_gtfs_zip, list_trip_prefixes
from unbunch.messaging.latest_run import read_latest_run
from unbunch.messaging.networks import fetch_network
from unbunch.replay.live.settings import LiveSettings
from unbunch.streams.kafka.ingest_processor import IngestProcessor
from unbunch.streams.timetable.watcher import TimetableWatcher
from unbunch.transit.settings import TrackingSettings


def fetch_run(deployment, day=TODAY):
    """Return the id of the latest run, its pattern count, and the prefixes of its trips on `day`."""
    with open_context(deployment) as context:
        header = read_latest_run(context.reader, deployment.topics.partition_count).header
        network = fetch_network(context.reader, header.network_id)
    return header.run_id, len(network.patterns), list_trip_prefixes(network, day)


def test_publisher_applies_a_new_feed_and_keeps_it_across_a_restart(deployment, unbunch, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBUNCH_LIVE__GTFS_INTERVAL_S", "0.02")
    path, cluster = write_file(tmp_path, build_gtfs_zip(), "feed.zip"), deployment.cluster
    options = "--kafka", cluster.address, "--topic-prefix", cluster.prefix, "--gtfs", path, "--interval", 0.001
    with serve_responses(build_responses(2, path, build_gtfs_zip(prefix="b"), tmp_path)) as (url, _):
        monkeypatch.setenv("UNBUNCH_LIVE__GTFS_DIRECTORY", str(tmp_path / ".gtfs"))
        assert unbunch("live", url, "--polls", 4, *options).code == 0
        run = fetch_run(deployment)
        assert run[1:] == (2, {"b"})
        monkeypatch.delenv("UNBUNCH_LIVE__GTFS_DIRECTORY")
        path.write_bytes(build_gtfs_zip(start=20240401, prefix="c"))
        assert unbunch("live", url, "--polls", 2, *options).code == 0
    assert fetch_run(deployment) == run


def test_worker_applies_a_new_feed_and_its_successor_waits_for_the_next(deployment, tmp_path):
    path = write_file(tmp_path, build_gtfs_zip(), "feed.zip")

    def process_pings(watcher, start_time):
        """Process two pings in a new processor, which revises the network only after it has caught up."""
        with open_context(deployment) as context:
            processor = IngestProcessor(context, 0, watcher.network, None, "UTC", TrackingSettings(), watcher)
            for time in (start_time, start_time + 10):
                ping = {"time": time, "received": time, "route": "5", "vehicle": "7", "lat": 59.0, "lon": 10.7}
                send_messages(deployment, "pings", orjson.dumps(ping))
                drain_partition(processor)

    watcher = TimetableWatcher([str(path)], LiveSettings(), None, print)
    process_pings(watcher, EIGHT_AM)
    run_id = fetch_run(deployment)[0]
    path.write_bytes(build_gtfs_zip(prefix="b"))
    watcher.check_feeds()
    watcher.check_feeds()
    process_pings(watcher, EIGHT_AM + 30)
    assert fetch_run(deployment) == (run_id, 2, {"b"})

    path.write_bytes(build_gtfs_zip(start=20240315, prefix="c"))
    successor = TimetableWatcher([str(path)], LiveSettings(), None, print)
    process_pings(successor, EIGHT_AM + 60)
    assert fetch_run(deployment) == (run_id, 2, {"b"})
    process_pings(successor, EIGHT_AM + 86_400)
    assert fetch_run(deployment, TODAY + 1)[::2] == (run_id, {"c"})
