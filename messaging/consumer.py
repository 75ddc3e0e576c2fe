"""A consumer group member for one topic, with manual commits."""

from collections.abc import Mapping
from time import sleep
from typing import NamedTuple, Self

from kafka import ConsumerRebalanceListener, KafkaConsumer, errors
from kafka.structs import OffsetAndMetadata, TopicPartition

from ..storage.limits import MEBIBYTE
from ..transit.errors import BrokerError
from .cluster import Cluster
from .messages import Message, convert_records

MAX_POLL_RECORDS = 32


class PollResult(NamedTuple):
    messages: dict[int, list[Message]]  # by partition
    new_assignment: set[int] | None = None  # after a rebalance; the caller must then seek every partition


class _RebalanceListener(ConsumerRebalanceListener):
    has_rebalanced = False

    def on_partitions_revoked(self, revoked: object) -> None:
        pass

    def on_partitions_assigned(self, assigned: object) -> None:
        self.has_rebalanced = True


class GroupConsumer:
    """Consumes `topic` in `group`, both unprefixed. An `instance_id` makes it a static member."""

    def __init__(self, cluster: Cluster, group: str, topic: str, client_id: str, instance_id: str | None) -> None:
        self._topic, self._listener = cluster.add_prefix(topic), _RebalanceListener()
        config = cluster.build_kafka_python_config()
        config["client_id"] = client_id
        self._consumer = KafkaConsumer(
            **config,
            group_id=cluster.add_prefix(group),
            group_instance_id=instance_id,
            session_timeout_ms=int(cluster.client.session_s * 1000),
            heartbeat_interval_ms=int(cluster.client.session_s * 1000 / 12),
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            max_partition_fetch_bytes=2 * MEBIBYTE,
            fetch_max_bytes=4 * MEBIBYTE,
            metrics_enabled=False,
        )

    def __enter__(self) -> Self:
        self._consumer.subscribe([self._topic], listener=self._listener)
        try:
            self._consumer.partitions_for_topic(self._topic)  # or the first assignment may be empty
        except errors.KafkaError as error:
            self._raise_if_fatal(error)
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close(autocommit=False, timeout_ms=5000)

    def poll_messages(self, timeout_s: float) -> PollResult:
        try:
            polled = self._consumer.poll(int(timeout_s * 1000), MAX_POLL_RECORDS)
        except errors.KafkaError as error:
            self._raise_if_fatal(error)
            sleep(0.2)
            return PollResult({})
        if self._listener.has_rebalanced:
            self._listener.has_rebalanced = False
            return PollResult({}, {assigned.partition for assigned in self._consumer.assignment()})
        return PollResult({key.partition: convert_records(batch, batch[0].offset) for key, batch in polled.items()})

    def pause_partition(self, partition: int) -> None:
        self._consumer.pause(TopicPartition(self._topic, partition))

    def seek_partitions(self, offsets: Mapping[int, int]) -> None:
        """Resume each assigned partition in `offsets` at its offset."""
        for assigned in self._consumer.assignment():
            if assigned.partition in offsets:
                self._consumer.resume(assigned)
                self._consumer.seek(assigned, offsets[assigned.partition])

    def try_commit_offsets(self, offsets: Mapping[int, int]) -> bool:
        """Commit `offsets`, by partition. Return True only if this member's last assignment is still valid."""
        commits = {
            TopicPartition(self._topic, partition): OffsetAndMetadata(offset, "", -1)
            for partition, offset in offsets.items()
        }
        try:
            self._consumer.commit(commits, timeout_ms=3000)
        except (errors.CommitFailedError, errors.RebalanceInProgressError):
            return False
        except errors.KafkaError as error:
            self._raise_if_fatal(error)
            return False
        return not self._listener.has_rebalanced

    def _raise_if_fatal(self, error: errors.KafkaError) -> None:
        if isinstance(error, errors.FencedInstanceIdError):
            raise BrokerError("another control with --out or --exit has taken over these topics") from None
        if not error.retriable:
            raise BrokerError(f"Kafka refused to read from topic {self._topic}: {error}") from None
