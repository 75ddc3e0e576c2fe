"""The base class of partition processors. Their position is in their checkpoint, not in a committed offset."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from time import monotonic, thread_time
from typing import ClassVar

from ...messaging.chunking import ChunkAssembler
from ...messaging.messages import Message, TopicPartition
from ...messaging.topics import build_partition_count_error, get_checkpoint_topic
from ...storage.checkpoint import ENVELOPE, Checkpoint, deserialize_checkpoint, serialize_checkpoint
from ...storage.envelope import DecodeError
from ...transit.errors import BrokerError, DataError
from .context import ProcessorContext

CHECKPOINT_CPU_RATIO = 0.005  # of one core, for each processor: a large state is checkpointed less often

logger = logging.getLogger(__name__)


class PartitionProcessor:
    """Consumes one partition in offset order. Subclasses define the processing and the checkpointed state.

    Messages may be delivered twice or be missing: duplicates are skipped, and gaps are read from the broker. A
    DataError becomes a dead letter. Any other error ends the process, so no checkpoint covers unprocessed messages.
    """

    topic: ClassVar[str]  # without the prefix
    max_checkpoint_bytes_per_s: ClassVar[float] = inf

    def __init__(self, context: ProcessorContext, partition: int) -> None:
        self.topic_name = context.cluster.add_prefix(self.topic)
        if partition >= context.topics.partition_count:
            raise build_partition_count_error(self.topic_name, partition + 1, context.topics.partition_count)
        self.context, self.partition = context, partition
        self.topic_partition: TopicPartition = (self.topic, partition)
        self.offset = 0  # of the next message
        self._assembler = ChunkAssembler()
        self.checkpoint_due_at = 0.0  # on the monotonic clock
        self._checkpoint_offset = self._checkpoint_count = 0

    def process_message(self, payload: Message) -> None:
        """Process one reassembled `payload`. Raise DataError, if at all, before changing any state."""
        raise NotImplementedError

    def create_checkpoint(self) -> Checkpoint:
        raise NotImplementedError

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        raise NotImplementedError

    def flush_pending(self) -> None:
        """Process and produce whatever `process_message` has buffered."""

    def handle_tick(self) -> None:
        """Do periodic work. Called about once a second, whether or not messages arrive."""

    def load_checkpoint(self) -> None:
        """Restore the newest usable checkpoint, if any, and seek to its offset."""
        checkpoint, failures = self._find_checkpoint()
        for message, error in failures:
            self._report_unreadable_checkpoint(message, error, checkpoint.metadata["offset"] if checkpoint else 0)
        if checkpoint:
            self.restore_checkpoint(checkpoint)
            self._checkpoint_offset, self._checkpoint_count = _get_version(checkpoint)
            self.seek_to_offset(self._checkpoint_offset)
        end_offset = self.context.reader.fetch_end_offset(self.topic_partition)
        if (lost_count := self.offset - end_offset) > 0:
            logger.error("The broker lost the last %d messages of %s/%d.", lost_count, self.topic_name, self.partition)
            self.seek_to_offset(end_offset)

    def has_foreign_checkpoint(self) -> bool:
        """Return whether another process has, or may have, written the latest checkpoint."""
        checkpoint, failures = self._find_checkpoint()
        version = _get_version(checkpoint) if checkpoint else None
        return bool(failures) or version not in (None, (self._checkpoint_offset, self._checkpoint_count))

    def seek_to_offset(self, offset: int) -> None:
        self.offset, self._assembler = offset, ChunkAssembler()

    @property
    def resume_offset(self) -> int:
        """The offset from which a restarted processor must read, which precedes any buffered chunks."""
        buffered_offset = self._assembler.first_offset
        return self.offset if buffered_offset is None else buffered_offset

    def consume_messages(self, messages: Iterable[Message], is_interrupted: Callable[[], bool] = bool) -> None:
        """Process `messages`, skipping duplicates and reading any missing offsets from the broker."""
        for message in messages:
            if message.offset - message.skipped_offsets > self.offset:
                self.read_to_offset(message.offset, is_interrupted)
            if message.offset - message.skipped_offsets <= self.offset <= message.offset:
                self._consume_message(message)
        self.flush_pending()

    def read_to_offset(self, stop_offset: int, is_interrupted: Callable[[], bool]) -> None:
        """Read and process messages up to `stop_offset` outside the consumer group, until `is_interrupted()`."""
        for message in self.context.reader.read_messages(self.topic_partition, self.offset, stop_offset):
            self._skip_to_offset(message.offset - message.skipped_offsets)
            self._consume_message(message)
            if is_interrupted():
                break
        else:
            self._skip_to_offset(stop_offset)
        self.flush_pending()

    @property
    def needs_checkpoint(self) -> bool:
        return self.resume_offset != self._checkpoint_offset

    @property
    def is_checkpoint_due(self) -> bool:
        return self.needs_checkpoint and self.checkpoint_due_at <= monotonic()

    def commit_checkpoint(self) -> None:
        """Flush pending output and write a checkpoint at `resume_offset`."""
        self.flush_pending()
        self.write_checkpoint(self.resume_offset)

    def write_checkpoint(self, offset: int) -> None:
        """Write a checkpoint of the messages before `offset`, once all their output is acknowledged."""
        started_at = thread_time()
        producer, (metadata, arrays) = self.context.producer, self.create_checkpoint()
        self._checkpoint_count += 1
        position = {"offset": offset, "saves": self._checkpoint_count, "topic_id": self._topic_id}
        payload = serialize_checkpoint(arrays, **metadata, **position)
        producer.flush()
        # Two keys alternate, so compaction cannot replace the last complete checkpoint with a partial one.
        topic, key = get_checkpoint_topic(self.topic), str(self._checkpoint_count % 2)
        producer.send_payload(topic, self.partition, payload, (0, offset), key)
        self.context.checkpoint_bytes.labels(self.topic_name, self.partition).set(len(payload))
        interval_s = max(
            self.context.cluster.client.checkpoint_s,
            (thread_time() - started_at) / CHECKPOINT_CPU_RATIO,
            len(payload) / self.max_checkpoint_bytes_per_s,
        )
        self._checkpoint_offset, self.checkpoint_due_at = offset, monotonic() + interval_s

    def close(self) -> None:
        with suppress(KeyError):
            self.context.checkpoint_bytes.remove(self.topic_name, self.partition)

    @property
    def _topic_id(self) -> str:
        return self.context.topics.topic_ids[self.topic]

    def _find_checkpoint(self) -> tuple[Checkpoint | None, list[tuple[Message, DecodeError]]]:
        """Return the newest usable checkpoint, and the unreadable ones that were written after it."""
        topic_partition = get_checkpoint_topic(self.topic), self.partition
        return self.context.reader.search_payloads(topic_partition, self._parse_checkpoint, ENVELOPE.max_bytes)

    def _parse_checkpoint(self, payload: Message) -> Checkpoint | None:
        checkpoint = deserialize_checkpoint(payload.value)
        return checkpoint if checkpoint.metadata.get("topic_id") == self._topic_id else None

    def _report_unreadable_checkpoint(self, message: Message, error: DecodeError, offset: int) -> None:
        topic = get_checkpoint_topic(self.topic)
        location = f"{self.context.cluster.add_prefix(topic)}/{self.partition}/{message.offset}"
        if error.reason == "newer_format":
            raise BrokerError(f"cannot use the checkpoint at {location}: {error}") from None
        self.context.report_data_error(topic, message, error)
        logger.error("Cannot read the checkpoint at %s: %s. State is rebuilt from offset %d.", location, error, offset)

    def _skip_to_offset(self, offset: int) -> None:
        if offset > self.offset:
            # Gaps above the log start offset are transaction markers or aborted messages.
            beginning_offset = min(offset, self.context.reader.fetch_beginning_offset(self.topic_partition))
            if self.offset < beginning_offset:
                self.context.report_expired_offsets(self.topic_partition, self.offset, beginning_offset)
            self.offset = offset

    def _consume_message(self, message: Message) -> None:
        self.offset, payload = message.offset + 1, None
        try:
            if payload := self._assembler.add_message(message):
                self.process_message(payload)
        except DataError as error:
            self.context.report_data_error(self.topic, payload or message, error)
        except Exception as error:
            error.add_note(f"While processing {self.topic_name}/{self.partition}/{message.offset}; nothing is lost.")
            raise


def _get_version(checkpoint: Checkpoint) -> tuple[int, int]:
    """Return the offset of `checkpoint`, and the number of checkpoints written up to it."""
    return checkpoint.metadata["offset"], checkpoint.metadata["saves"]
