"""Requests read immutable snapshots, so they and the pipeline never wait for each other."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import orjson
import pytest

from tests.support.read_models import create_read_model, fetch_response, run_engine, simulate_city
from unbunch.streams.views.metrics import MetricsCollector
from unbunch.web.api import endpoints
from unbunch.web.api.overview import build_overview
from unbunch.web.api.route import build_route_detail
from unbunch.web.feeds.gtfs_realtime import build_trip_updates
from unbunch.web.server import serve_http

TIMEOUT_S = 20


@pytest.fixture(scope="module")
def results():
    """Batches with fewer fixes than there are buses, so that snapshots have pending results."""
    return run_engine(simulate_city().pings[:4000], simulate_city().network, size=10)


def render_snapshot(snapshot):
    content = build_overview(snapshot), build_route_detail(snapshot, "SIM1")
    samples = [family.samples for family in MetricsCollector(lambda: snapshot).collect()]
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), build_trip_updates(snapshot, []), samples


@pytest.mark.parametrize(
    ("builder_name", "path"),
    [("build_route_detail", "/api/v1/route"), ("build_trip_updates", "/gtfs-rt/trip-updates.pb")],
)
def test_a_blocked_request_does_not_block_the_pipeline_and_sees_one_instant(results, monkeypatch, builder_name, path):
    read_model = create_read_model(results[:300])
    with serve_http(create_read_model(results[:300])) as url:
        expected = fetch_response(url, path, route="SIM1")
    build, blocked, released = getattr(endpoints, builder_name), Event(), Event()

    def block_and_build(*arguments):
        blocked.set()
        assert released.wait(TIMEOUT_S), "the pipeline waited for the request"
        return build(*arguments)

    monkeypatch.setattr(endpoints, builder_name, block_and_build)
    with serve_http(read_model) as url, ThreadPoolExecutor(1) as client:
        response = client.submit(fetch_response, url, path, route="SIM1")
        assert blocked.wait(TIMEOUT_S)
        for result in results[300:]:
            read_model.write_result(result)
        released.set()
        assert response.result() == expected and expected[0] == 200
        assert fetch_response(url, path, route="SIM1", uncached=1) != expected


def test_a_snapshot_does_not_depend_on_when_it_or_earlier_ones_are_read(results):
    unread_model, read_model = create_read_model(results[:300]), create_read_model(results[:300])
    snapshots, expected = [], []
    for result in results[300:320]:
        unread_model.write_result(result)
        snapshots.append(unread_model.get_snapshot())
        read_model.write_result(result)
        expected.append(render_snapshot(read_model.get_snapshot()))
    assert list(map(render_snapshot, snapshots)) == expected and expected[0] != expected[-1]
