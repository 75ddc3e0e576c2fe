"""Route inference for a process that publishes frames, whose output can be ahead of its checkpoint."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from time import monotonic

import numpy as np
import pyarrow as pa

from ...messaging.cluster import Cluster
from ...messaging.frames import decode_frame
from ...messaging.latest_run import read_latest_run
from ...messaging.messages import Message
from ...messaging.networks import compute_digest
from ...messaging.producer import Producer
from ...messaging.reader import PartitionReader
from ...messaging.topics import FRAMES, PINGS, create_topics, get_checkpoint_topic
from ...storage.checkpoint import Checkpoint, deserialize_checkpoint, serialize_checkpoint
from ...storage.envelope import DecodeError
from ...transit.network.model import Network
from ...transit.network.serialization import deserialize_network, serialize_network
from ...transit.pings import Batch, split_batch
from ..inference import NetworkInference

# A live feed and JSON pings never publish concurrently, so they use this partition under different keys.
CHECKPOINT_PARTITION = (get_checkpoint_topic(PINGS), 0)

logger = logging.getLogger(__name__)
_serialize_network = lru_cache(1)(serialize_network)


class KafkaInference(NetworkInference):
    """Route inference whose snapshot includes `network`, from which it recomputes the revisions it had published."""

    _published: tuple[Network, float] | None = None  # the network and stream time of the last frame

    def create_snapshot(self) -> dict[str, np.ndarray]:
        return super().create_snapshot() | {"network": np.frombuffer(_serialize_network(self.network), np.uint8)}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        super().restore_snapshot(snapshot)
        if snapshot:
            self.network = deserialize_network(snapshot["network"].tobytes())

    def resume_publishing(self, network: Network, published_time: float | None) -> None:
        """Continue with `network` after `published_time`, and emit no revision until then."""
        self._published = None if published_time is None else (network, published_time)
        if published_time is None:
            self.network = network

    @property
    def is_republishing(self) -> bool:
        """Whether the next batch may have been published before, and so cannot carry a revision."""
        return self._published is not None

    def process_batch(self, batch: Batch) -> Iterator[Batch]:
        if self._published:
            network, published_time = self._published
            earlier, later = split_batch(batch, min(published_time, batch.stream_time))
            for part in super().process_batch(earlier):
                yield replace(part, network=None)
            if batch.stream_time <= published_time:
                return
            self.network, self._published, batch = network, None, later
        yield from super().process_batch(batch)


class PublisherCheckpoints:
    """Checkpoints a live publisher's inference. The frames after a checkpoint are its journal."""

    def __init__(self, inference: KafkaInference, cluster: Cluster, feed: str, interval_s: float) -> None:
        self._inference, self._cluster, self._interval_s = inference, cluster, interval_s
        self._feed_digest, self._partition_count = compute_digest(feed.encode()), create_topics(cluster).partition_count
        self._save_count, self._due_at = 0, 0.0

    def restore_inference(self) -> None:
        """Recover the state as of this feed's last published frame, keeping the current network."""
        with PartitionReader(self._cluster) as reader:
            latest = read_latest_run(reader, self._partition_count)
            checkpoint = reader.find_latest(CHECKPOINT_PARTITION, self._parse_checkpoint)
            if not (checkpoint and latest and checkpoint.metadata["run"] == latest.header.run_id):
                return
            tables = list(_read_pings(reader, checkpoint.metadata["frame_offsets"]))
        network, self._save_count = self._inference.network, checkpoint.metadata["save_count"]
        self._inference.restore_snapshot(checkpoint.arrays)
        if tables:
            pings = pa.concat_tables(tables).sort_by("received")
            self._inference.replay_batch(Batch(pings, latest.header.stream_time))
        self._inference.network = network

    def save_if_due(self, producer: Producer, reader: PartitionReader, run_id: int) -> None:
        """Write a checkpoint if one is due. Call between batches, when all output of inference is in `producer`."""
        if monotonic() < self._due_at:
            return
        producer.flush()
        self._save_count += 1
        end_offsets = reader.fetch_end_offsets((FRAMES, partition) for partition in range(self._partition_count))
        payload = serialize_checkpoint(
            self._inference.create_snapshot(),
            feed=self._feed_digest,
            run=run_id,
            save_count=self._save_count,
            frame_offsets=[offset for _, offset in sorted(end_offsets.items())],
        )
        # Two keys alternate, so compaction cannot replace the last complete checkpoint with a partial one.
        key = f"publisher-{self._save_count % 2}"
        producer.send_payload(*CHECKPOINT_PARTITION, payload, (run_id, self._save_count), key)
        producer.flush()
        self._due_at = monotonic() + self._interval_s

    def _parse_checkpoint(self, message: Message) -> Checkpoint | None:
        try:
            checkpoint = deserialize_checkpoint(message.value)
        except DecodeError as error:
            logger.error("Skipping the route inference checkpoint at offset %d: %s", message.offset, error)
            return None
        return checkpoint if checkpoint.metadata.get("feed") == self._feed_digest else None


def _read_pings(reader: PartitionReader, start_offsets: list[int]) -> Iterator[pa.Table]:
    for partition, start_offset in enumerate(start_offsets):
        source = (FRAMES, partition)
        for message in reader.read_payloads(source, start_offset, reader.fetch_end_offset(source)):
            with suppress(DecodeError):  # the worker that reads this frame reports it as a dead letter
                yield decode_frame(message.value)[1].pings
