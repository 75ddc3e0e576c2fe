"""A response that must cover every partition is refused, or marked as partial, when it cannot."""

from contextlib import ExitStack

import pytest
from google.transit.gtfs_realtime_pb2 import FeedMessage

from tests.support import synthetic
from tests.support.read_models import create_poll_results, create_read_model, fetch_response
from unbunch.transit.network.model import Network
from unbunch.web.server import serve_http

FEEDS = ("/gtfs-rt/trip-updates.pb", "/gtfs-rt/vehicle-positions.pb")


@pytest.fixture(autouse=True)
def disable_reply_cache(monkeypatch):
    monkeypatch.setattr("unbunch.web.api.responses.CACHE_TTL_S", 0.0)


def create_polls(partition_id):
    """Return the polls of one bus on one route, both named `partition_id`. The last but one is a repeat."""
    name = str(partition_id)
    bus = synthetic.make_gps_pings([(0, 0), (120, 1200)], interval_s=60, vehicle=name, route=name)
    return create_poll_results([bus], Network(synthetic.build_street([stop + name for stop in "ABCD"], route=name)))


def get_feed_vehicles(url):
    """Return the vehicles in each feed, or the HTTP status if it is an error."""
    responses = [fetch_response(url, path) for path in FEEDS]
    return [
        sorted({(e.vehicle.vehicle.id or e.trip_update.vehicle.id) for e in FeedMessage.FromString(body).entity})
        if status == 200
        else status
        for status, body in responses
    ]


@pytest.fixture
def replicas():
    """Two read models with one partition each, and the ExitStack that serves the second."""
    read_models = create_read_model([]), create_read_model([])
    with serve_http(read_models[0]), ExitStack() as peer_server:
        peer_server.enter_context(serve_http(read_models[1]))
        for partition_id, read_model in enumerate(read_models):
            read_model.partition_count, read_model.peer_urls = 2, [read_models[1 - partition_id].url]
            sink = read_model.assign_partition(partition_id)
            for result in create_polls(partition_id)[:-1]:
                sink.write_result(result)
        assert get_feed_vehicles(read_models[0].url) == [["0", "1"]] * 2
        yield *read_models, peer_server


def test_feeds_are_refused_while_a_replica_is_down(replicas):
    read_model, _, peer_server = replicas
    peer_server.close()
    assert get_feed_vehicles(read_model.url) == [503, 503]
    assert fetch_response(read_model.url, "/api/v1/arrivals", stop="C1")[0] == 503
    assert fetch_response(read_model.url, "/api/v1/arrivals", stop="D0")[1]["status"]["missing_replicas"] == 1


def test_feeds_are_refused_until_a_moved_partition_has_its_etas_again(replicas):
    read_model, peer, _ = replicas
    checkpoint, polls = peer._views[1].state.create_snapshot(), create_polls(1)
    peer.revoke_partition(1)
    assert get_feed_vehicles(read_model.url) == [503, 503]
    assert fetch_response(read_model.url, "/api/v1/routes")[1]["status"]["missing_partitions"] == 1

    sink = read_model.assign_partition(1)
    sink.state.restore_snapshot(checkpoint)
    sink.write_result(polls[-2])
    assert get_feed_vehicles(read_model.url) == [503, 503]
    sink.write_result(polls[-1])
    assert get_feed_vehicles(read_model.url) == get_feed_vehicles(peer.url) == [["0", "1"]] * 2


def test_a_stop_is_unknown_only_if_no_replica_has_it(replicas):
    url = replicas[0].url
    assert [row["vehicle"] for row in fetch_response(url, "/api/v1/arrivals", stop="C1")[1]["arrivals"]] == ["1"]
    assert fetch_response(url, "/api/v1/arrivals", stop="D2")[0] == 404
