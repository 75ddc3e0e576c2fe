"""Queries the other control replicas for their part of a response, and detects missing parts."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from aiohttp import ClientError, ClientSession, ClientTimeout, web

from ...streams.views.read_model import ReadModel
from ...streams.views.snapshot import ServiceSnapshot

LOCAL_ONLY_HEADER = "X-Unbunch-Own-Routes"  # sent to a peer, which then responds with only its local routes
PARTITION_IDS_HEADER = "X-Unbunch-Partitions"  # in a peer's response: the partitions that it covers
PEER_TIMEOUT_S = 5.0


class PeerResponses(NamedTuple):
    bodies: list[bytes]  # from the peers that have the requested resource
    missing_replica_count: int = 0  # peers that did not answer
    missing_partition_count: int = 0  # partitions that no replica covers, as during a rebalance

    @property
    def is_partial(self) -> bool:
        return bool(self.missing_replica_count or self.missing_partition_count)


class PeerClient:
    def __init__(self, read_model: ReadModel) -> None:
        self._read_model = read_model

    async def open_session(self, _: web.Application) -> AsyncIterator[None]:
        async with ClientSession(headers={LOCAL_ONLY_HEADER: "1"}) as self._session:
            yield

    async def query_peers(
        self, snapshot: ServiceSnapshot, path: str, query: Mapping[str, str], timeout_s: float = PEER_TIMEOUT_S
    ) -> PeerResponses:
        """Request `path` from every peer, and count the partitions that neither they nor `snapshot` cover."""
        timeout = ClientTimeout(total=timeout_s, connect=1)
        responses = await asyncio.gather(
            *(self._fetch_response(peer + path, query, timeout) for peer in self._read_model.peer_urls)
        )
        answered = [response for response in responses if response]
        covered_ids = snapshot.get_complete_partition_ids().union(*(ids for _, ids in answered))
        return PeerResponses(
            bodies=[body for body, _ in answered if body],
            missing_replica_count=len(responses) - len(answered),
            missing_partition_count=len(set(range(self._read_model.partition_count)) - covered_ids),
        )

    async def _fetch_response(
        self, url: str, query: Mapping[str, str], timeout: ClientTimeout
    ) -> tuple[bytes, set[int]] | None:
        """Return the body (empty for a 404) and the peer's partition ids, or None if the peer failed."""
        try:
            async with self._session.get(url, params=query, timeout=timeout, allow_redirects=False) as response:
                if response.status not in (200, 404):
                    return None
                partition_ids = set(map(int, response.headers.get(PARTITION_IDS_HEADER, "").split()))
                return await response.read() if response.status == 200 else b"", partition_ids
        except (ClientError, TimeoutError):
            return None
