"""Resources that all partition processors of a process share: Kafka clients, metrics and the dead-letter queue."""

import logging
from base64 import b64encode
from collections.abc import Mapping
from contextlib import ExitStack
from time import monotonic
from typing import Self

import orjson
from prometheus_client import Counter, Gauge

from ...messaging.cluster import Cluster
from ...messaging.messages import Message, TopicPartition
from ...messaging.producer import Producer
from ...messaging.reader import PartitionReader
from ...messaging.topics import DEAD_LETTERS, TopicMetadata
from ...storage.envelope import DecodeError
from ...transit.errors import DataError
from ..views.read_model import ReadModel

MAX_DEAD_LETTER_VALUE_BYTES = 600_000  # so that the dead letter fits in one message after base64 encoding
LOG_INTERVAL_S = 10.0  # between log lines about dead letters with the same topic and reason

logger = logging.getLogger(__name__)


class ProcessorContext:
    def __init__(self, cluster: Cluster, topics: TopicMetadata, read_model: ReadModel) -> None:
        self.cluster, self.topics, self.read_model = cluster, topics, read_model
        self._exit_stack = ExitStack()
        self.producer = self._exit_stack.enter_context(Producer(cluster))
        self.reader = self._exit_stack.enter_context(PartitionReader(cluster))
        self._next_log_at: dict[tuple[str, str], float] = {}
        registry = read_model.registry
        self._dead_letter_counter = Counter(
            "unbunch_dead_letters", "Messages that could not be used.", ["topic", "reason"], registry=registry
        )
        self._lost_message_counter = Counter(
            "unbunch_lost_messages", "Messages that expired before they were read.", ["topic"], registry=registry
        )
        self.checkpoint_bytes = Gauge(
            "unbunch_checkpoint_bytes", "Size of the latest checkpoint.", ["topic", "partition"], registry=registry
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._exit_stack.__exit__(error_type, error, None)

    def send_dead_letter(self, topic: str, message: Message, reason: str, detail: str) -> None:
        """Send `message` from `topic` to the dead-letter topic, count it, and log it at a limited rate."""
        message_id = self._produce_dead_letter(topic, message.partition, message.offset, reason, detail, message.value)
        self._dead_letter_counter.labels(self.cluster.add_prefix(topic), reason).inc()
        if monotonic() > self._next_log_at.get((topic, reason), 0):
            self._next_log_at[topic, reason] = monotonic() + LOG_INTERVAL_S
            logger.warning("Sent %s to %s: %s.", message_id, self.cluster.add_prefix(DEAD_LETTERS), detail)

    def report_data_error(self, topic: str, message: Message, error: DataError) -> None:
        """Send `message` to the dead-letter topic, under the reason of `error` if it has one."""
        reason = error.reason if isinstance(error, DecodeError) else "invalid_data"
        self.send_dead_letter(topic, message, reason, str(error))

    def report_expired_offsets(self, topic_partition: TopicPartition, start_offset: int, stop_offset: int) -> None:
        """Report that retention deleted [`start_offset`, `stop_offset`) before it was consumed."""
        detail = f"{stop_offset - start_offset:,} messages expired before they were processed"
        message_id = self._produce_dead_letter(*topic_partition, start_offset, "expired", detail, b"")
        self._lost_message_counter.labels(self.cluster.add_prefix(topic_partition[0])).inc(stop_offset - start_offset)
        logger.error("From %s on, %s.", message_id, detail)

    def measure_lag(self, offsets: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Update the consumer lag from each partition's next offset, and return the end offsets."""
        end_offsets = self.reader.fetch_end_offsets(offsets)
        self.read_model.consumer_lag = {
            (self.cluster.add_prefix(topic), partition): max(0, end_offsets[topic, partition] - offset)
            for (topic, partition), offset in offsets.items()
        }
        return end_offsets

    def _produce_dead_letter(
        self, name: str, partition: int, offset: int, reason: str, detail: str, value: bytes
    ) -> str:
        topic = self.cluster.add_prefix(name)
        dead_letter = {
            "id": (message_id := f"{topic}/{partition}/{offset}"),
            "topic": topic,
            "partition": partition,
            "offset": offset,
            "reason": reason,
            "detail": detail[:1000],
            "bytes": len(value),
            "value_base64": b64encode(value[:MAX_DEAD_LETTER_VALUE_BYTES]).decode(),
        }
        self.producer.send_message(DEAD_LETTERS, 0, orjson.dumps(dead_letter), message_id.encode())
        return message_id
