"""The networks topic. A frame refers to a network by its network id, `DIGEST@OFFSET`."""

import hashlib

from ..storage.envelope import DecodeError
from ..transit.network.model import Network, Pattern
from ..transit.network.serialization import deserialize_network, serialize_network
from .producer import Producer
from .reader import PartitionReader
from .topics import NETWORKS


def compute_digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=12).hexdigest()


def send_network(producer: Producer, network: Network) -> str:
    """Produce `network`, wait for the acknowledgement, and return its network id."""
    payload = serialize_network(network)
    first_future = producer.send_payload(NETWORKS, 0, payload, (0, 0), key=compute_digest(payload))
    producer.flush()
    return f"{compute_digest(payload)}@{first_future.get().offset}"


def get_network_digest(network_id: str) -> str:
    return network_id.partition("@")[0]


def fetch_network(reader: PartitionReader, network_id: str) -> Network:
    """Read the network with `network_id` from the networks topic, or raise DecodeError."""
    expected_digest = get_network_digest(network_id)
    offset = network_id.partition("@")[2]
    start_offset, end_offset = int(offset) if offset.isdecimal() else 0, reader.fetch_end_offset((NETWORKS, 0))
    # If the network was sent again, compaction may have kept only the later copy.
    for payload in reader.read_payloads((NETWORKS, 0), start_offset, end_offset):
        if compute_digest(payload.value) == expected_digest:
            return deserialize_network(payload.value)
    raise DecodeError("unknown_network", f"network {expected_digest} is not on the {NETWORKS} topic")


def is_network_revision(network: Network, previous: Network) -> bool:
    """Return whether a run that uses the network `previous` can continue with `network`."""
    if network.epoch != previous.epoch:
        return network.epoch > previous.epoch

    def get_signature(pattern: Pattern) -> tuple[object, ...]:
        stops = [stop.id for stop in pattern.stops]
        return pattern.operator, pattern.route, pattern.direction, stops, list(pattern.offsets), pattern.lap_m

    common_patterns = network.patterns[: len(previous.patterns)]
    return list(map(get_signature, common_patterns)) == list(map(get_signature, previous.patterns))
