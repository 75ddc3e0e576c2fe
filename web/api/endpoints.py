"""The API's request handlers. Any replica responds for all routes, by querying its peers for theirs.

Each response is built from one snapshot of the read model.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from ...streams.views.newest_predictions import PredictionOrigins
from ...streams.views.read_model import ReadModel
from ...streams.views.snapshot import ServiceSnapshot
from ..feeds.gtfs_realtime import build_trip_updates, build_vehicle_positions
from .arrivals import build_arrivals, merge_arrivals
from .origins import build_origin_columns, parse_origins
from .overview import build_overview, merge_overviews
from .replicas import LOCAL_ONLY_HEADER, PARTITION_IDS_HEADER, PEER_TIMEOUT_S, PeerClient, PeerResponses
from .responses import ResponseCache, SharedResponse, encode_json
from .route import build_route_detail, build_route_shape
from .rows import JsonObject
from .status import build_status, get_feed_state, merge_statuses

STATUS_PATH = "/api/v1/status"
ORIGINS_PATH = "/internal/prediction-origins"  # for peers
PATHS_WITHOUT_ETAS = (STATUS_PATH, ORIGINS_PATH, "/api/v1/routes", "/api/v1/shape")
STATUS_TIMEOUT_S = 1.0  # well under PEER_TIMEOUT_S, since a peer may request the status while it handles a request
FEED_TIMEOUT_S = 20.0  # the TripUpdates of thousands of buses take seconds to build

Endpoint = Callable[[web.Request, ServiceSnapshot], Awaitable[SharedResponse]]
RouteBuilder = Callable[[ServiceSnapshot, str, str | None], JsonObject | None]
FeedBuilder = Callable[[ServiceSnapshot, list[bytes]], bytes]


class ApiHandlers:
    def __init__(self, read_model: ReadModel) -> None:
        self._read_model, self._peer_client, self._cache = (
            read_model,
            PeerClient(read_model),
            ResponseCache[SharedResponse](),
        )
        self._origin_cache = ResponseCache[list[PredictionOrigins]]()

    def register_routes(self, app: web.Application) -> None:
        endpoints: dict[str, Endpoint] = {
            STATUS_PATH: self._get_status,
            ORIGINS_PATH: self._get_origins,
            "/api/v1/routes": self._get_overview,
            "/api/v1/route": partial(self._get_route, build_route_detail),
            "/api/v1/shape": partial(self._get_route, build_route_shape),
            "/api/v1/arrivals": self._get_arrivals,
            "/gtfs-rt/trip-updates.pb": partial(self._get_feed, build_trip_updates),
            "/gtfs-rt/vehicle-positions.pb": partial(self._get_feed, build_vehicle_positions),
        }
        app.add_routes(web.get(path, self._create_handler(endpoint)) for path, endpoint in endpoints.items())
        app.cleanup_ctx.append(self._peer_client.open_session)

    def _create_handler(self, endpoint: Endpoint) -> Handler:
        async def handle_request(request: web.Request) -> web.Response:
            key = request.path_qs, LOCAL_ONLY_HEADER in request.headers
            response = await self._cache.get_response(key, lambda: self._build_response(request, endpoint))
            return response.build_http_response(request)

        return handle_request

    async def _build_response(self, request: web.Request, endpoint: Endpoint) -> SharedResponse:
        has_live_peer = request.path not in (STATUS_PATH, ORIGINS_PATH) and await self._find_live_peer()
        peer_origins = []
        if self._read_model.peer_urls and request.path not in PATHS_WITHOUT_ETAS:
            peer_origins = await self._origin_cache.get_response(ORIGINS_PATH, self._fetch_peer_origins)
        snapshot = replace(self._read_model.get_snapshot(), has_live_peer=has_live_peer, peer_origins=peer_origins)
        response = await endpoint(request, snapshot)
        if LOCAL_ONLY_HEADER in request.headers:
            response.headers[PARTITION_IDS_HEADER] = " ".join(map(str, snapshot.get_complete_partition_ids()))
        return response

    async def _get_status(self, request: web.Request, snapshot: ServiceSnapshot) -> SharedResponse:
        return _merge_responses(snapshot, {}, await self._query_peers(request, snapshot), lambda _: {})

    async def _get_origins(self, _: web.Request, snapshot: ServiceSnapshot) -> SharedResponse:
        return encode_json(build_origin_columns(snapshot))

    async def _get_overview(self, request: web.Request, snapshot: ServiceSnapshot) -> SharedResponse:
        peers = await self._query_peers(request, snapshot)
        return _merge_responses(snapshot, build_overview(snapshot), peers, merge_overviews)

    async def _get_arrivals(self, request: web.Request, snapshot: ServiceSnapshot) -> SharedResponse:
        if (stop_id := request.query.get("stop")) is None:
            return encode_json({"error": "give the stop's id as ?stop="}, 400)
        peers, arrivals = await self._query_peers(request, snapshot), build_arrivals(snapshot, stop_id)
        if arrivals is None and not peers.bodies:
            return self._report_not_found(f"no route has a stop with the id {stop_id!r}", snapshot, peers)
        return _merge_responses(snapshot, arrivals, peers, merge_arrivals)

    async def _get_route(self, build: RouteBuilder, request: web.Request, snapshot: ServiceSnapshot) -> SharedResponse:
        if (route := request.query.get("route")) is None:
            return encode_json({"error": "give the route as ?route="}, 400)
        if content := build(snapshot, route, request.query.get("operator")):
            return encode_json(content)
        peers = await self._query_peers(request, snapshot)
        if peers.bodies:
            return SharedResponse(peers.bodies[0])
        return self._report_not_found("no bus has been seen on this route", snapshot, peers)

    async def _get_feed(self, build: FeedBuilder, request: web.Request, snapshot: ServiceSnapshot) -> SharedResponse:
        peers = await self._query_peers(request, snapshot, FEED_TIMEOUT_S)
        # A consumer deletes every trip that a FULL_DATASET omits, but keeps its last copy after an error.
        if peers.is_partial or not (peers.bodies or snapshot.partitions):
            return self._report_not_found("no data has arrived yet", snapshot, peers)
        return SharedResponse(await asyncio.to_thread(build, snapshot, peers.bodies), "application/x-protobuf")

    async def _find_live_peer(self) -> bool:
        """Return whether the feed is live on a peer. Peers are queried only if it is stale here."""
        snapshot = self._read_model.get_snapshot()
        if not self._read_model.peer_urls or get_feed_state(snapshot) != "stale":
            return False
        peers = await self._peer_client.query_peers(snapshot, STATUS_PATH, {}, STATUS_TIMEOUT_S)
        return any(orjson.loads(body)["status"]["state"] == "live" for body in peers.bodies)

    async def _fetch_peer_origins(self) -> list[PredictionOrigins]:
        peers = await self._peer_client.query_peers(self._read_model.get_snapshot(), ORIGINS_PATH, {}, STATUS_TIMEOUT_S)
        return [parse_origins(orjson.loads(body)) for body in peers.bodies]

    async def _query_peers(
        self, request: web.Request, snapshot: ServiceSnapshot, timeout_s: float = PEER_TIMEOUT_S
    ) -> PeerResponses:
        if LOCAL_ONLY_HEADER in request.headers:
            return PeerResponses([])
        return await self._peer_client.query_peers(snapshot, request.path, request.query, timeout_s)

    def _report_not_found(self, message: str, snapshot: ServiceSnapshot, peers: PeerResponses) -> SharedResponse:
        """Return a 404 with `message`, or a 503 if the resource may be on a missing replica or partition."""
        if peers.missing_replica_count:
            return encode_json({"error": f"{peers.missing_replica_count} of the control replicas did not answer"}, 503)
        has_data = snapshot.partitions or peers.missing_partition_count < self._read_model.partition_count
        if peers.missing_partition_count and has_data:
            return encode_json({"error": f"{peers.missing_partition_count} of the partitions are not served yet"}, 503)
        return encode_json({"error": message}, 404)


def _merge_responses(
    snapshot: ServiceSnapshot,
    local_content: JsonObject | None,
    peers: PeerResponses,
    merge: Callable[[list[JsonObject]], JsonObject],
) -> SharedResponse:
    """Combine `local_content`, if there is any, and the peers' content with `merge`, and add the overall status."""
    peer_contents = list(map(orjson.loads, peers.bodies))
    status = merge_statuses([build_status(snapshot), *(content["status"] for content in peer_contents)])
    status |= {"missing_replicas": peers.missing_replica_count, "missing_partitions": peers.missing_partition_count}
    contents = peer_contents if local_content is None else [local_content, *peer_contents]
    return encode_json({"status": status, **merge(contents)})
