"""The worker service: it runs a processor for each partition that Faust assigns to it."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from threading import Event
from time import monotonic

from ...messaging.fetcher import fetch_messages
from ...messaging.messages import TopicPartition
from ...messaging.topics import CONDITIONS, FRAMES, PINGS
from .agents import FaustAgents
from .context import ProcessorContext
from .processor import PartitionProcessor
from .queue import MessageQueue
from .service_loop import TICK_INTERVAL_S, ServiceLoop

CATCH_UP_SLICE_S = 0.5  # for one lagging processor, before the others run
JSON_INPUTS = frozenset({(PINGS, 0), (CONDITIONS, 0)})  # consumed by the owner of partition 0 of the frames topic

ProcessorFactory = Callable[[ProcessorContext, int], PartitionProcessor]

logger = logging.getLogger(__name__)


class Worker(ServiceLoop[PartitionProcessor]):
    def __init__(self, context: ProcessorContext, factories: Mapping[str, ProcessorFactory], stop_event: Event) -> None:
        """`factories` maps each topic to a function that creates the processor of one partition."""
        super().__init__(context, stop_event)
        self._factories, self._queue = factories, MessageQueue()
        self._agents = FaustAgents(context.cluster, [FRAMES], self._queue)
        self._fetchers: dict[TopicPartition, Future[None]] = {}
        self._assignment: frozenset[TopicPartition] | None = None
        self._consumed_at: dict[TopicPartition, float] = {}

    def run_service(self) -> None:
        with self._agents:
            self._run_loop()
            self._commit_checkpoints(list(self._processors.values()))
            self._context.producer.flush()

    def _poll_messages(self, timeout_s: float) -> bool:
        self._agents.raise_if_failed()
        polled = self._queue.poll_messages(timeout_s)
        if self._agents.assignment is not self._assignment:
            self._apply_assignment()
        for topic_partition, messages in polled.items():
            if processor := self._processors.get(topic_partition):
                processor.consume_messages(messages, self._is_interrupted)
                self._consumed_at[topic_partition] = monotonic()
        return bool(polled)

    def _is_interrupted(self) -> bool:
        return self._stop_event.is_set() or self._agents.assignment is not self._assignment

    def _apply_assignment(self) -> None:
        # A processor that stays keeps its state, since any interim owner of its partition computed the same.
        self._assignment = assignment = self._agents.assignment or frozenset()
        self._update_processors(assignment | JSON_INPUTS if (FRAMES, 0) in assignment else assignment)
        logger.info("Working on partitions %s.", self._format_partitions(FRAMES))
        self._context.read_model.is_ready = True

    def _open_processor(self, topic: str, partition: int) -> PartitionProcessor:
        processor, key = self._factories[topic](self._context, partition), (topic, partition)
        processor.load_checkpoint()
        if key in JSON_INPUTS:
            fetcher = fetch_messages(self._context.cluster, key, lambda: processor.offset, self._queue.put_messages)
            self._fetchers[key] = self._agents.submit_coroutine(fetcher)
        return processor

    def _close_processor(self, topic_partition: TopicPartition) -> None:
        super()._close_processor(topic_partition)
        if fetcher := self._fetchers.pop(topic_partition, None):
            fetcher.cancel()

    def _commit_checkpoints(self, processors: list[PartitionProcessor]) -> None:
        for processor in processors:
            processor.commit_checkpoint()

    def _handle_tick(self, end_offsets: dict[TopicPartition, int]) -> None:
        """Tick the processors, and let an idle one that lags read from the broker itself.

        Faust does not redeliver messages that it has acknowledged. With a full queue, the missing messages are more
        likely queued, and would be read twice.
        """
        idle_before = monotonic() - TICK_INTERVAL_S
        for topic_partition, processor in self._processors.items():
            processor.handle_tick()
            is_idle = self._consumed_at.get(topic_partition, 0) < idle_before and not self._queue.is_full
            if is_idle and processor.offset < end_offsets[topic_partition]:
                self._read_backlog(processor, end_offsets[topic_partition])

    def _read_backlog(self, processor: PartitionProcessor, end_offset: int) -> None:
        deadline = monotonic() + CATCH_UP_SLICE_S
        processor.read_to_offset(end_offset, lambda: monotonic() > deadline or self._is_interrupted())
        if processor.offset < end_offset:
            self._tick_due_at = 0.0
