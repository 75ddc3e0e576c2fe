"""A size-bounded queue of messages from the fetching thread to the processing thread."""

import asyncio
from collections import deque
from threading import Event

from ...messaging.messages import Message, TopicPartition
from ...storage.limits import MEBIBYTE

MAX_QUEUE_BYTES = 4 * MEBIBYTE
MESSAGE_OVERHEAD_BYTES = 1000  # added to each message's size, which also bounds the count of small messages


class MessageQueue:
    def __init__(self) -> None:
        self._entries: deque[tuple[TopicPartition, list[Message], int]] = deque()
        self._bytes_in = self._bytes_out = 0  # each has one writer, so neither needs a lock
        self._wakeup = Event()
        self.is_closed = False  # the processing thread has stopped polling

    @property
    def is_full(self) -> bool:
        return self._bytes_in - self._bytes_out > MAX_QUEUE_BYTES

    async def put_messages(self, topic_partition: TopicPartition, messages: list[Message]) -> None:
        """Enqueue `messages`, then wait until the queue is no longer full."""
        size = sum(len(message.value) + MESSAGE_OVERHEAD_BYTES for message in messages)
        self._entries.append((topic_partition, messages, size))
        self._bytes_in += size
        self.wake_consumer()
        while self.is_full and not self.is_closed:
            await asyncio.sleep(0.01)

    def wake_consumer(self) -> None:
        self._wakeup.set()

    def poll_messages(self, timeout_s: float) -> dict[TopicPartition, list[Message]]:
        """Dequeue all messages, grouped by partition. Wait up to `timeout_s` if there are none."""
        self._wakeup.clear()
        if not self._entries:
            self._wakeup.wait(timeout_s)
        messages_by_partition: dict[TopicPartition, list[Message]] = {}
        for _ in range(len(self._entries)):
            topic_partition, messages, size = self._entries.popleft()
            messages_by_partition.setdefault(topic_partition, []).extend(messages)
            self._bytes_out += size
        return messages_by_partition
