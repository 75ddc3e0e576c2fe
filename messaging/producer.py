"""An ordered, idempotent producer with unlimited retries and a bounded buffer."""

import logging
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Self

from kafka import KafkaProducer, errors
from kafka.producer.future import FutureRecordMetadata

from ..storage.limits import MEBIBYTE
from ..transit.errors import BrokerError
from .chunking import SequenceKey, split_payload
from .cluster import Cluster
from .messages import Headers

MAX_IN_FLIGHT_BYTES = 16 * MEBIBYTE
WARNING_INTERVAL_S = 10.0
CLOSE_TIMEOUT_S = 2
MAX_TIMEOUT_MS = 2**31 - 1

logger = logging.getLogger(__name__)


class _ClosableProducer(KafkaProducer):
    def flush(self, timeout: float | None = None) -> None:
        # Only `close` calls this. A timeout would abort it, and be raised again in `__del__`.
        with suppress(errors.KafkaTimeoutError):
            super().flush(timeout)


class Producer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # A delivery timeout would leave a gap before the messages that were sent later.
        self._producer = _ClosableProducer(
            **cluster.build_kafka_python_config(),
            delivery_timeout_ms=MAX_TIMEOUT_MS,
            max_block_ms=MAX_TIMEOUT_MS,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        self._in_flight: deque[tuple[FutureRecordMetadata, str, int]] = deque()
        self._in_flight_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Close the client. Raise BrokerError for unacknowledged messages, unless that would mask an earlier error."""
        self._producer.close(timeout=CLOSE_TIMEOUT_S)
        if not error_type and (lost_count := sum(not future.succeeded() for future, _, _ in self._in_flight)):
            raise BrokerError(f"Kafka at {self._cluster.address} did not acknowledge {lost_count:,} messages")

    def send_message(
        self, topic: str, partition: int, value: bytes, key: bytes | None = None, headers: Headers = ()
    ) -> FutureRecordMetadata:
        """Send one message to the unprefixed `topic`. Block while more than MAX_IN_FLIGHT_BYTES are in flight."""
        topic = self._cluster.add_prefix(topic)
        try:
            future = self._producer.send(topic, value, key, list(headers), partition)
        except errors.KafkaError as error:
            raise BrokerError(f"Kafka refused a message for {topic}: {error}") from None
        self._in_flight.append((future, topic, len(value)))
        self._in_flight_bytes += len(value)
        while self._in_flight and (self._in_flight_bytes > MAX_IN_FLIGHT_BYTES or self._in_flight[0][0].is_done):
            self._await_oldest_ack()
        return future

    def send_payload(
        self, topic: str, partition: int, payload: bytes, sequence_key: SequenceKey, key: str | None = None
    ) -> FutureRecordMetadata:
        """Send `payload`, of any size, in chunks. Return the future of the first chunk."""
        futures = [
            self.send_message(topic, partition, chunk, f"{key}/{index}".encode() if key else None, headers)
            for index, (chunk, headers) in enumerate(split_payload(payload, sequence_key))
        ]
        return futures[0]

    def flush(self) -> None:
        """Block until the broker has acknowledged every message."""
        while self._in_flight:
            self._await_oldest_ack()

    def _await_oldest_ack(self) -> None:
        future, topic, size = self._in_flight[0]
        started_at = monotonic()
        while True:
            try:
                future.get(WARNING_INTERVAL_S)
                break
            except errors.KafkaError as error:
                if future.failed():
                    raise BrokerError(f"Kafka refused a message for {topic}: {error}") from None
                if not future.is_done:
                    logger.warning("Waiting for Kafka at %s (%.0f s).", self._cluster.address, monotonic() - started_at)
        self._in_flight.popleft()
        self._in_flight_bytes -= size
