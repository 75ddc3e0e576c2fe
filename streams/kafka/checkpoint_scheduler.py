"""Schedules checkpoints one processor at a time, just after a burst of frames, so that they add no latency."""

from collections.abc import Iterable
from time import monotonic
from typing import TypeVar

from .processor import PartitionProcessor

BURST_GAP_S = 0.07  # without messages for this long, a burst has ended in this stage and the downstream ones
IDLE_POLL_TIMEOUT_S = 0.3
MAX_DELAY_S = 1.0  # a checkpoint that is overdue by this much is written even during a burst

ProcessorT = TypeVar("ProcessorT", bound=PartitionProcessor)


class CheckpointScheduler:
    def __init__(self) -> None:
        self._was_busy, self._scheduled_at = False, 0.0

    @property
    def poll_timeout_s(self) -> float:
        return BURST_GAP_S if self._was_busy else IDLE_POLL_TIMEOUT_S

    def select_processors(self, processors: Iterable[ProcessorT], is_busy: bool) -> list[ProcessorT]:
        """Return the `processors` to checkpoint now. `is_busy` says whether the last poll returned messages."""
        is_idle, self._was_busy, now = not (is_busy or self._was_busy), is_busy, monotonic()
        due = [processor for processor in processors if processor.is_checkpoint_due]
        due.sort(key=lambda processor: processor.checkpoint_due_at)
        if is_busy:
            # The interval shrinks as more processors are due, so that each meets MAX_DELAY_S.
            is_overdue = due and now - max(due[0].checkpoint_due_at, self._scheduled_at) > MAX_DELAY_S / len(due)
            due = due if is_overdue else []
        if due:
            self._scheduled_at = now
        return due if is_idle else due[:1]
