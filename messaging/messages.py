"""Consumed Kafka records, independent of the client library."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import aiokafka
    from kafka.consumer.fetcher import ConsumerRecord

_LOG_APPEND_TIME = 1

TopicPartition = tuple[str, int]  # a topic's name without the prefix, and a partition
Headers = Sequence[tuple[str, bytes]]


class Message(NamedTuple):
    partition: int
    offset: int
    timestamp: float  # Unix seconds
    value: bytes
    headers: Headers
    skipped_offsets: int = 0  # offsets directly before `offset` that are known to hold no committed message
    has_broker_time: bool = True  # false for CreateTime, where the producer sets `timestamp`


def convert_records(records: "Sequence[ConsumerRecord | aiokafka.ConsumerRecord]", position: int) -> list[Message]:
    """Convert the consecutive `records` that a consumer fetched from the offset `position`."""
    messages = []
    for record in records:
        offset, timestamp, value = record.offset, (record.timestamp or 0) / 1000, record.value or b""
        has_broker_time = record.timestamp_type == _LOG_APPEND_TIME
        messages.append(
            Message(record.partition, offset, timestamp, value, record.headers, offset - position, has_broker_time)
        )
        position = offset + 1
    return messages
