"""Reads offset ranges of a partition outside any consumer group, retrying while the broker is unavailable."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from time import monotonic, sleep
from typing import Self, TypeVar

from kafka import KafkaConsumer, errors, structs

from ..storage.envelope import MAX_PAYLOAD_BYTES, DecodeError
from ..transit.errors import BrokerError
from .chunking import ChunkAssembler
from .cluster import Cluster
from .messages import Message, TopicPartition, convert_records
from .producer import WARNING_INTERVAL_S

MAX_FAILURES = 4  # retained by one backward search

ParsedValue = TypeVar("ParsedValue")

logger = logging.getLogger(__name__)


class PartitionReader:
    """A read_committed consumer with manual assignment, for random access to any partition."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._consumer = KafkaConsumer(
            **cluster.build_kafka_python_config(),
            auto_offset_reset="none",  # pyright: ignore[reportArgumentType]
            isolation_level="read_committed",
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            fetch_max_wait_ms=10,  # a pending fetch blocks the next request
            metrics_enabled=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)

    def fetch_beginning_offset(self, topic_partition: TopicPartition) -> int:
        return self._request_offsets(self._consumer.beginning_offsets, [topic_partition])[topic_partition]

    def fetch_end_offset(self, topic_partition: TopicPartition) -> int:
        return self.fetch_end_offsets([topic_partition])[topic_partition]

    def fetch_end_offsets(self, topic_partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return self._request_offsets(self._consumer.end_offsets, topic_partitions)

    def read_messages(self, topic_partition: TopicPartition, start_offset: int, stop_offset: int) -> Iterator[Message]:
        """Yield the committed messages in [`start_offset`, `stop_offset`) that retention has not deleted."""
        partition = self._resolve_partition(topic_partition)
        checked_at = monotonic()
        while start_offset < stop_offset:
            # The caller may have read another partition since the last yield.
            if self._consumer.assignment() != {partition}:
                self._consumer.assign([partition])
            self._consumer.seek(partition, start_offset)
            records, position = [], start_offset
            try:
                while not records and self._consumer.position(partition) == start_offset:
                    records = self._consumer.poll(1000, 10_000).get(partition, [])
                    if monotonic() - checked_at > WARNING_INTERVAL_S:
                        stop_offset = min(stop_offset, self.fetch_end_offset(topic_partition))
                        checked_at = monotonic()
                        break
                start_offset = self._consumer.position(partition) or start_offset
            except errors.OffsetOutOfRangeError:
                start_offset = max(start_offset, self.fetch_beginning_offset(topic_partition))
                stop_offset = min(stop_offset, self.fetch_end_offset(topic_partition))
            except errors.KafkaError as error:
                self._handle_error(error)
            yield from (message for message in convert_records(records, position) if message.offset < stop_offset)

    def read_payloads(self, topic_partition: TopicPartition, start_offset: int, stop_offset: int) -> Iterator[Message]:
        """Yield the reassembled payloads in [`start_offset`, `stop_offset`), skipping invalid chunks."""
        assembler = ChunkAssembler()
        for message in self.read_messages(topic_partition, start_offset, stop_offset):
            with suppress(DecodeError):
                if payload := assembler.add_message(message):
                    yield payload

    def find_latest(
        self, topic_partition: TopicPartition, parse: Callable[[Message], ParsedValue | None]
    ) -> ParsedValue | None:
        """Return the result of `parse` for the newest payload for which it is not None."""
        return self.search_payloads(topic_partition, parse)[0]

    def search_payloads(
        self,
        topic_partition: TopicPartition,
        parse: Callable[[Message], ParsedValue | None],
        max_bytes: int = MAX_PAYLOAD_BYTES,
    ) -> tuple[ParsedValue | None, list[tuple[Message, DecodeError]]]:
        """Return the result of `find_latest`, and the newest undecodable messages that follow that payload."""
        beginning_offset = self.fetch_beginning_offset(topic_partition)
        end_offset = self.fetch_end_offset(topic_partition)
        start_offset, window, latest = end_offset, 1, None
        failures: deque[tuple[Message, DecodeError]] = deque(maxlen=MAX_FAILURES)
        while start_offset > beginning_offset and not latest:
            start_offset, assembler = max(beginning_offset, end_offset - window), ChunkAssembler(max_bytes)
            failures.clear()
            for message in self.read_messages(topic_partition, start_offset, end_offset):
                payload = None
                try:
                    if (payload := assembler.add_message(message)) and (parsed := parse(payload)):
                        latest = parsed
                        failures.clear()
                except DecodeError as error:
                    failures.append((payload or message, error))
            window *= 4
        return latest, list(failures)

    def _resolve_partition(self, topic_partition: TopicPartition) -> structs.TopicPartition:
        return structs.TopicPartition(self._cluster.add_prefix(topic_partition[0]), topic_partition[1])

    def _request_offsets(
        self, request: Callable[..., dict[structs.TopicPartition, int]], topic_partitions: Iterable[TopicPartition]
    ) -> dict[TopicPartition, int]:
        partitions = {self._resolve_partition(topic_partition): topic_partition for topic_partition in topic_partitions}
        started_at = warned_at = monotonic()
        while True:
            try:
                offsets = request(list(partitions), timeout_ms=3000) if partitions else {}
                return {topic_partition: offsets[partition] for partition, topic_partition in partitions.items()}
            except errors.KafkaError as error:
                self._handle_error(error)
            if monotonic() - warned_at > WARNING_INTERVAL_S:
                warned_at = monotonic()
                logger.warning("Waiting for Kafka at %s (%.0f s).", self._cluster.address, warned_at - started_at)

    def _handle_error(self, error: errors.KafkaError) -> None:
        """Back off if `error` is retriable, and raise BrokerError otherwise."""
        if not error.retriable:
            raise BrokerError(f"Kafka refused to read from topics {self._cluster.prefix}.*: {error}") from None
        sleep(0.1)
