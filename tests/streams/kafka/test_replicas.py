"""GTFS-Realtime from two control replicas, of which one is killed."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from google.transit.gtfs_realtime_pb2 import FeedMessage

from tests.support.deployment import wait_until
from tests.support.processors import run_predictions
from tests.support.synthetic import build_street, make_gps_pings, merge_pings, split_batches
from unbunch.replay.kafka.publisher import publish
from unbunch.transit.network.model import Network

ROUTES = {"1", "4"}  # on different partitions


def fetch_routes(control):
    """Return the routes in the trip updates, or the HTTP status of an error."""
    try:
        with build_opener(ProxyHandler({})).open(control.url + "/gtfs-rt/trip-updates.pb") as response:
            return {entity.trip_update.trip.route_id for entity in FeedMessage.FromString(response.read()).entity}
    except HTTPError as error:
        return error.code


def test_no_feed_is_served_until_a_killed_replicas_routes_are_back(deployment):
    network = Network(tuple(pattern for route in sorted(ROUTES) for pattern in build_street(route=route)))
    pings = merge_pings(*(make_gps_pings([(0, 0), (200, 2000)], vehicle=route, route=route) for route in ROUTES))
    earlier, later = split_batches(pings, [20])
    survivor, victim = deployment.start_control(), deployment.start_control()
    for control in (survivor, victim):
        control.expect_output(r"Controlling partitions \d\.")
    publish([earlier], network, deployment.cluster, "feed", live=True)
    run_predictions(deployment)
    wait_until(lambda: fetch_routes(survivor) == ROUTES, "both routes")
    # Without a checkpoint, the survivor would reprocess the victim's frames and have its ETAs at once.
    wait_until(lambda: all(deployment.fetch_end_offsets("forecasts.checkpoints")), "both checkpoints")

    victim.kill()
    wait_until(lambda: fetch_routes(survivor) != ROUTES, "the cached reply to expire")
    assert fetch_routes(survivor) == 503
    survivor.expect_output(r"(?s)partitions \d\..*partitions 0, 1\.")
    wait_until(lambda: '"missing_replicas":0' in survivor.fetch_text("/api/v1/routes"), "the dead peer to be dropped")
    assert fetch_routes(survivor) == 503

    publish([later], network, deployment.cluster, "feed", live=True)
    run_predictions(deployment)
    wait_until(lambda: fetch_routes(survivor) != 503, "a complete feed")
    assert fetch_routes(survivor) == ROUTES
