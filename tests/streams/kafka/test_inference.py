"""Restarts of a process that learns routes, against the real broker."""

import orjson
import pytest

from tests.support.feeds import build_fleet_response, serve_responses
from tests.support.fleets import make_stop_row, simulate_buses
from tests.support.processors import open_context, send_messages
from tests.support.synthetic import merge_pings, split_batches
from unbunch.messaging.frames import decode_frame
from unbunch.messaging.networks import compute_digest, get_network_digest
from unbunch.streams.inference import NetworkInference
from unbunch.streams.kafka.ingest_processor import IngestProcessor
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import serialize_network
from unbunch.transit.settings import TrackingSettings


def list_ping_networks(messages):
    """Return each published ping's time, with the digest of its frame's network."""
    frames = [decode_frame(message.value) for message in messages]
    return [(time, get_network_digest(header.network_id)) for header, batch in frames for time in batch.pings["time"]]


def test_restarts_of_a_live_publisher_change_no_revision(deployment, unbunch):
    cluster, ping_networks = deployment.cluster, []
    for poll_counts in ([30], [5] * 6):
        earlier_count = len(list_ping_networks(deployment.read_messages("frames")))
        with serve_responses([build_fleet_response(poll) for poll in range(30)]) as (url, _):
            for poll_count in poll_counts:
                target = ("--kafka", cluster.address, "--topic-prefix", cluster.prefix)
                result = unbunch("live", url, *target, "--interval", 0.001, "--polls", poll_count)
                assert result.code == 0, result.err
        ping_networks.append(list_ping_networks(deployment.read_messages("frames"))[earlier_count:])
    expected, actual = ping_networks
    assert actual == expected and len({network for _, network in expected}) > 3


@pytest.mark.parametrize("unsaved_count", [0, 25], ids=["stopped", "killed"])
def test_restarts_of_the_ingest_processor_change_no_revision(deployment, unsaved_count):
    pings = merge_pings(simulate_buses(make_stop_row("ABCDEFGHIJ", x=1e6, y=1e6), 4, direction="0"))
    expected, network = [], Network()
    for batch in NetworkInference(network).process_batches(split_batches(pings, [])):
        network = batch.network or network
        expected += [(time, compute_digest(serialize_network(network))) for time in batch.pings["time"]]
    rows = [{name: value for name, value in ping.items() if value is not None} for ping in pings.to_pylist()]
    send_messages(deployment, "pings", *map(orjson.dumps, rows))
    with open_context(deployment) as context:
        for checkpoint_offset in [*range(20, len(rows), 20), len(rows)]:
            processor = IngestProcessor(context, 0, Network(), None, "UTC", TrackingSettings())
            processor.load_checkpoint()
            processor.read_to_offset(checkpoint_offset, bool)
            processor.commit_checkpoint()
            processor.read_to_offset(min(checkpoint_offset + unsaved_count, len(rows)), bool)
            context.producer.flush()
    assert list_ping_networks(deployment.read_messages("frames")) == expected
    assert len({network for _, network in expected}) > 3
