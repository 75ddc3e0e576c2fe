"""The loop of the worker and the control consumer: poll, process, checkpoint, and tick once a second."""

from abc import ABC, abstractmethod
from collections.abc import Set
from threading import Event
from time import monotonic
from typing import Generic

from ...messaging.messages import TopicPartition
from .checkpoint_scheduler import CheckpointScheduler, ProcessorT
from .context import ProcessorContext

TICK_INTERVAL_S = 1.0


class ServiceLoop(ABC, Generic[ProcessorT]):
    """Runs one processor for each assigned partition, until `stop_event` is set."""

    def __init__(self, context: ProcessorContext, stop_event: Event) -> None:
        self._context, self._stop_event = context, stop_event
        self._processors: dict[TopicPartition, ProcessorT] = {}
        self._tick_due_at = 0.0

    @abstractmethod
    def _open_processor(self, topic: str, partition: int) -> ProcessorT:
        """Create the processor of a newly assigned partition, and load its checkpoint."""

    @abstractmethod
    def _poll_messages(self, timeout_s: float) -> bool:
        """Apply any new assignment, process the messages of one poll, and return whether there were any."""

    @abstractmethod
    def _commit_checkpoints(self, processors: list[ProcessorT]) -> None:
        """Checkpoint `processors`, which may be empty."""

    @abstractmethod
    def _handle_tick(self, end_offsets: dict[TopicPartition, int]) -> None:
        """Do the periodic work. `end_offsets` has every assigned partition."""

    def _run_loop(self) -> None:
        scheduler = CheckpointScheduler()
        while not self._stop_event.is_set():
            is_busy = self._poll_messages(scheduler.poll_timeout_s)
            self._commit_checkpoints(scheduler.select_processors(self._processors.values(), is_busy))
            if monotonic() >= self._tick_due_at:
                offsets = {key: processor.offset for key, processor in self._processors.items()}
                end_offsets = self._context.measure_lag(offsets)
                self._tick_due_at = monotonic() + TICK_INTERVAL_S
                self._handle_tick(end_offsets)

    def _update_processors(self, assignment: Set[TopicPartition]) -> None:
        """Close the processors of revoked partitions, and open those that `assignment` adds."""
        for topic_partition in self._processors.keys() - assignment:
            self._close_processor(topic_partition)
        for topic_partition in sorted(assignment - self._processors.keys()):
            self._processors[topic_partition] = self._open_processor(*topic_partition)
        self._tick_due_at = 0.0

    def _close_processor(self, topic_partition: TopicPartition) -> None:
        self._processors.pop(topic_partition).close()

    def _format_partitions(self, topic: str) -> str:
        return ", ".join(str(partition) for name, partition in sorted(self._processors) if name == topic) or "none"
