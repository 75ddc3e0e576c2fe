"""Caches the index of the network shard that a partition's frames refer to."""

from ...messaging.networks import fetch_network, get_network_digest
from ...messaging.reader import PartitionReader
from ...storage.envelope import DecodeError
from ...transit.errors import InputError
from ...transit.network.index import NetworkIndex


class NetworkCache:
    """Caches the latest index by digest, since a restarted publisher sends the same network at a new offset."""

    def __init__(self, reader: PartitionReader) -> None:
        self._reader = reader
        self._latest: tuple[str, NetworkIndex] | None = None

    def get_index(self, shard_id: str) -> NetworkIndex:
        if not self._latest or self._latest[0] != get_network_digest(shard_id):
            network = fetch_network(self._reader, shard_id)
            try:
                self._latest = get_network_digest(shard_id), NetworkIndex(network)
            except InputError as error:
                raise DecodeError("too_large", f"the frame's network exceeds a limit: {error}") from None
        return self._latest[1]
