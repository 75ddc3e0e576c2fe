"""Writes a run to the frames topic: a new run, or the unfinished run of the same feed."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import starmap, zip_longest
from time import monotonic, time_ns
from typing import NamedTuple

import numpy as np

from ..transit.errors import BrokerError
from ..transit.network.merge import merge_network
from ..transit.network.model import Network
from ..transit.network.serialization import serialize_network
from ..transit.pings import PING_SCHEMA, REJECTED_SCHEMA, Batch, split_batch
from ..transit.timestamps import to_seconds
from .frames import ENDED, OPEN, TABLES, FrameHeader, count_rows, encode_frame, skip_rows
from .latest_run import LEASE_S, LatestRun, read_latest_run
from .networks import compute_digest, fetch_network, is_network_revision, send_network
from .producer import Producer
from .reader import PartitionReader
from .routing import RoutePartitioner, split_network
from .topics import FRAMES

MAX_FRAME_PINGS = 32_768
_NO_PINGS, _NO_REJECTED_ROWS = PING_SCHEMA.empty_table(), REJECTED_SCHEMA.empty_table()

logger = logging.getLogger(__name__)


class FeedConflictError(BrokerError):
    """Another feed is publishing to the same topics."""


class InputPosition(NamedTuple):
    """The number of input rows that a run has read."""

    producer_epoch: int
    row_counts: list[list[int]]  # by partition and table


class RunWriter:
    """Splits each batch into a frame for every partition, so that stream time advances on all of them."""

    def __init__(
        self,
        producer: Producer,
        reader: PartitionReader,
        partition_count: int,
        feed: str,
        network: Network,
        is_live: bool,
        position: InputPosition | None = None,
    ) -> None:
        """Start or resume a run. An archive is reread from its start, and a live feed from `position`, if any."""
        self._producer, self._reader, self._partition_count = producer, reader, partition_count
        # An archive gives different results on a different network, so that is a different run.
        feed_digest = compute_digest(feed.encode() + (b"" if is_live else serialize_network(network)))
        latest = read_latest_run(reader, partition_count)
        unfinished = latest if latest and self._can_resume(latest, feed_digest, network, is_live) else None
        if unfinished:
            header, tails = unfinished.header, unfinished.tails
        else:
            run_id = max(time_ns() // 1_000_000, latest.header.run_id + 1 if latest else 0)
            header, tails = FrameHeader(run_id, -1, feed_digest, is_live, "", "", 0.0, [], run_id, OPEN), {}
        self._sent_rows = np.zeros((partition_count, len(TABLES)), np.int64)
        for partition, tail in tails.items():
            self._sent_rows[partition] = tail.row_counts
        self._read_rows = np.zeros_like(self._sent_rows)
        if position and position.producer_epoch == header.producer_epoch:
            self._read_rows[:] = position.row_counts
        elif unfinished and is_live:
            # All rows are new. A new epoch distinguishes them from a zombie producer's late frames.
            header, self._sent_rows = replace(header, producer_epoch=time_ns()), np.zeros_like(self._sent_rows)
        # The stream time that every partition has received.
        self.resume_time = min(
            tails[partition].header.stream_time if partition in tails else 0.0 for partition in range(partition_count)
        )
        # Stream time may decrease with a new network epoch, so it is ordered only within an epoch.
        network_ids = {tail.header.network_id for tail in tails.values()}
        self._resume_epoch = min((fetch_network(reader, network_id).epoch for network_id in network_ids), default=0)
        self.header, self.is_resumed = replace(header, stream_time=self.resume_time), unfinished is not None
        self._ended_partitions = {partition for partition, tail in tails.items() if tail.header.status == ENDED}
        self._shards: dict[int, tuple[Network, str]] = {}
        self._publish_network(network)
        self._sent_at = monotonic()

    @property
    def position(self) -> InputPosition:
        return InputPosition(self.header.producer_epoch, self._read_rows.tolist())

    def send_batch(self, batch: Batch) -> None:
        """Produce the rows of `batch` that are not on the topic yet."""
        if monotonic() - self._sent_at > LEASE_S / 2:
            self.check_not_replaced()
        if batch.network is not None:
            if batch.network.epoch != self._epoch:
                self.header = replace(self.header, stream_time=0.0)
            self._publish_network(batch.network)
        partition_batches = [
            Batch(pings, batch.stream_time, _NO_REJECTED_ROWS if partition else batch.rejected, batch.conditions)
            for partition, pings in enumerate(self._partitioner.partition_pings(batch.pings))
        ]
        # Round-robin over the partitions, so that no worker waits while another's frames are written.
        for frames in zip_longest(*starmap(self._split_unsent_rows, enumerate(partition_batches))):
            self._send_frames(frames, OPEN)
        self.header = replace(self.header, stream_time=max(self.header.stream_time, float(batch.stream_time)))
        self._sent_at = monotonic()

    def send_status(self, status: str) -> None:
        """Send an empty frame with the run's `status` to every partition."""
        self._send_frames((Batch(_NO_PINGS, self.header.stream_time),) * self._partition_count, status)

    def check_not_replaced(self) -> None:
        """Flush the producer, and raise FeedConflictError if a newer run has started."""
        self._producer.flush()
        latest = read_latest_run(self._reader, self._partition_count)
        if latest and latest.header.run_id > self.header.run_id:
            raise FeedConflictError("another feed has taken over these topics: give each its own --topic-prefix")

    def _can_resume(self, latest: LatestRun, feed_digest: str, network: Network, is_live: bool) -> bool:
        """Return whether this feed can continue `latest`. Raise FeedConflictError if another feed holds the lease."""
        if latest.header.feed_digest != feed_digest or latest.has_ended:
            if latest.is_active:
                raise FeedConflictError(
                    f"another feed was publishing to these topics {latest.idle_s:.0f} s ago: stop it, or give this "
                    f"one its own --topic-prefix (the lease of a killed feed expires after {LEASE_S:.0f} s)"
                )
            return False
        if is_live and not is_network_revision(network, fetch_network(self._reader, latest.header.network_id)):
            logger.warning("The network is not a revision of the current one, so a new run begins.")
            return False
        return True

    def _publish_network(self, network: Network) -> None:
        self._partitioner, self._epoch = RoutePartitioner(network, self._partition_count), network.epoch
        self.header = replace(self.header, network_id=send_network(self._producer, network))
        for partition, shard in enumerate(split_network(network, self._partition_count)):
            # An unchanged shard keeps its id, so its worker does not rebuild the network index.
            if partition not in self._shards or vars(self._shards[partition][0]) != vars(shard):
                self._shards[partition] = shard, send_network(self._producer, shard)

    def _split_unsent_rows(self, partition: int, batch: Batch) -> Iterator[Batch]:
        """Split `batch` into frames, skipping the rows that an earlier publisher sent."""
        sent_rows, read_rows = self._sent_rows[partition], self._read_rows[partition]  # views
        unsent = skip_rows(batch, sent_rows - read_rows)
        read_rows += count_rows(batch)
        sent_rows[:] = np.maximum(sent_rows, read_rows - count_rows(unsent))
        while len(unsent.pings) > MAX_FRAME_PINGS:
            frame, unsent = split_batch(unsent, to_seconds(unsent.pings["received"].slice(MAX_FRAME_PINGS - 1, 1))[0])
            yield frame
        if (self._epoch, unsent.stream_time) > (self._resume_epoch, self.resume_time) or count_rows(unsent).any():
            yield unsent

    def _send_frames(self, frames: tuple[Batch | None, ...], status: str) -> None:
        self.header = replace(self.header, sequence=self.header.sequence + 1)
        for partition, frame in enumerate(frames):
            if frame is not None and partition not in self._ended_partitions:
                header = replace(
                    self.header,
                    shard_id=self._shards[partition][1],
                    stream_time=max(0.0, float(frame.stream_time)),
                    row_offsets=self._sent_rows[partition].tolist(),
                    status=status,
                )
                payload = encode_frame(header, frame)
                self._producer.send_payload(FRAMES, partition, payload, (header.run_id, header.sequence))
                self._sent_rows[partition] += count_rows(frame)


def fetch_run_network(
    reader: PartitionReader, partition_count: int, feed: str, provided_network: Network | None
) -> Network | None:
    """Return the network of a live `feed`'s run merged with `provided_network`, or None if it has no run."""
    latest = read_latest_run(reader, partition_count)
    if not latest or latest.header.feed_digest != compute_digest(feed.encode()):
        return None
    network = fetch_network(reader, latest.header.network_id)
    return merge_network(network, provided_network, latest.header.stream_time) if provided_network else network
