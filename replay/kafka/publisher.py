"""Publishes the batches of an archive, a live feed or a simulation."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from math import inf
from typing import NamedTuple

import pyarrow as pa

from ...messaging.cluster import Cluster
from ...messaging.frames import ENDED, PAUSED, TABLES
from ...messaging.latest_run import read_latest_run
from ...messaging.networks import compute_digest
from ...messaging.producer import Producer
from ...messaging.reader import PartitionReader
from ...messaging.run_writer import MAX_FRAME_PINGS, FeedConflictError, RunWriter, fetch_run_network
from ...messaging.topics import create_topics
from ...transit.network.model import Network
from ...transit.pings import Batch, split_batch
from ..pacing import pace_batches

MAX_COALESCED_PINGS = 500_000


class PublishResult(NamedTuple):
    run_id: int
    ping_count: int
    is_resumed: bool


def publish(
    batches: Iterable[Batch],
    network: Network,
    cluster: Cluster,
    feed: str,
    speed: float | None = None,
    live: bool = False,
    notice: Callable[[str], None] = print,
    before_batch: Callable[[Producer, PartitionReader, int], None] = lambda producer, reader, run_id: None,
) -> PublishResult:
    """Send `batches` to the frames topic as one run, and return when the broker has acknowledged all of them.

    `feed` identifies the input; only its digest is sent. An unfinished run of the same `feed` is resumed: a `live` one
    continues, and any other must yield the same rows again, of which those already sent are skipped. `before_batch`
    receives the run id before each batch is read, when all earlier batches have been produced.
    """
    partition_count = create_topics(cluster).partition_count
    with Producer(cluster) as producer, PartitionReader(cluster) as reader:
        writer, ping_count = RunWriter(producer, reader, partition_count, feed, network, live), 0
        if writer.is_resumed:
            notice(f"Resuming run {writer.header.run_id}, which this feed left unfinished.")
        try:
            before_batch(producer, reader, writer.header.run_id)
            for batch in _throttle_batches(writer.resume_time, iter(batches), speed):
                writer.send_batch(batch)
                ping_count += len(batch.pings)
                before_batch(producer, reader, writer.header.run_id)
        except BaseException as error:
            if not isinstance(error, FeedConflictError):
                writer.send_status(PAUSED)
            raise
        writer.send_status(PAUSED if live else ENDED)
        writer.check_not_replaced()
    return PublishResult(writer.header.run_id, ping_count, writer.is_resumed)


def coalesce_batches(batches: Iterable[Batch], partition_count: int) -> Iterator[Batch]:
    """Merge consecutive `batches` of an unpaced archive, to amortize the fixed cost of each frame."""
    min_ping_count = min(partition_count * MAX_FRAME_PINGS // 2, MAX_COALESCED_PINGS)
    pending: list[Batch] = []
    for batch in batches:
        if pending and batch.network:
            yield _concat_batches(pending)
            pending = []
        pending.append(batch)
        if sum(len(part.pings) for part in pending) >= min_ping_count:
            yield _concat_batches(pending)
            pending = []
    if pending:
        yield _concat_batches(pending)


def _concat_batches(batches: list[Batch]) -> Batch:
    tables = {name: pa.concat_tables(getattr(batch, name) for batch in batches) for name in TABLES}
    return Batch(stream_time=batches[-1].stream_time, network=batches[0].network, **tables)


def fetch_current_network(cluster: Cluster, feed: str, provided_network: Network | None = None) -> Network | None:
    """Return the network of a live `feed`'s run merged with `provided_network`, or None if it has no run."""
    partition_count = create_topics(cluster).partition_count
    with PartitionReader(cluster) as reader:
        return fetch_run_network(reader, partition_count, feed, provided_network)


def get_stream_time(cluster: Cluster, feed: str) -> float:
    """Return the stream time of the newest frame of a live `feed`'s run, or -inf if it has no run."""
    partition_count = create_topics(cluster).partition_count
    with PartitionReader(cluster) as reader:
        latest = read_latest_run(reader, partition_count)
    return latest.header.stream_time if latest and latest.header.feed_digest == compute_digest(feed.encode()) else -inf


def _throttle_batches(resume_time: float, batches: Iterator[Batch], speed: float | None) -> Iterator[Batch]:
    """Pace `batches` at `speed`, without delaying rows up to `resume_time`, which were sent before a restart."""
    for batch in batches:
        if speed and batch.stream_time > resume_time:
            if resume_time > 0:
                sent_part, batch = split_batch(batch, resume_time)
                yield sent_part
            yield from pace_batches(chain([batch], batches), speed)
        else:
            yield batch
