"""Records one complete run: its summary and, optionally, the run directory that the embedded runner also writes."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from time import monotonic
from typing import Any, Self

from ...messaging.frames import ENDED, OPEN
from ...messaging.networks import fetch_network
from ...messaging.topics import FORECASTS
from ...storage.checkpoint import Checkpoint
from ...transit.errors import BrokerError, ConfigError
from ...transit.settings import EngineSettings
from ...transit.state import select_arrays
from ..engine import BatchResult
from ..sinks.run_directory import RunDirectory, read_checkpoint, validate_run_directory
from ..sinks.summary import RunSummary
from .context import ProcessorContext
from .control_processor import ControlProcessor
from .prediction_frames import PredictionHeader

ControlProcessors = Sequence[ControlProcessor]  # of every partition, in order

logger = logging.getLogger(__name__)


class RunRecorder:
    """The run directory has a separate checkpoint, atomic with its Parquet parts, so no row is written twice."""

    def __init__(
        self,
        context: ProcessorContext,
        settings: EngineSettings,
        output_directory: Path | None,
        writes_etas: bool,
        on_end: Callable[[dict[str, Any]], None],
    ) -> None:
        self._context, self._settings, self._on_end = context, settings, on_end
        self._output_directory, self._writes_etas = output_directory, writes_etas
        self.reads_every_eta = writes_etas and output_directory is not None
        self._topic_id = context.topics.topic_ids[FORECASTS]
        self._run_id: int | None = None
        self._is_live = self._has_completed_run = False
        self._summary = RunSummary(settings.headways)
        self._run_directory: RunDirectory | None = None
        self._fetch_network = lru_cache(2)(partial(fetch_network, context.reader))
        self._exit_stack, self._checkpoint_due_at = ExitStack(), 0.0
        if output_directory and not self._read_checkpoint():
            validate_run_directory(output_directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def rewind_processors(self, processors: ControlProcessors) -> None:
        """Rewind newly loaded `processors` to the run directory's checkpoint, or else to the start of their replay."""
        if checkpoint := self._read_checkpoint():
            self._start_run(checkpoint.metadata["run"], checkpoint.metadata["live"], resume=True)
            self._summary.restore_snapshot(checkpoint.arrays)
            for processor, metadata in zip(processors, checkpoint.metadata["lanes"], strict=True):
                arrays = select_arrays(checkpoint.arrays, f"{processor.partition}/")
                processor.rewind_state(Checkpoint(metadata, arrays))
                processor.seek_to_offset(metadata["offset"])
            return
        latest_run_id = max(processor.progress.run_id for processor in processors)
        started = [processor for processor in processors if processor.progress.run_id == latest_run_id]
        if len(started) < len(processors) or any(processor.progress.status == OPEN for processor in started):
            is_live = started[0].progress.is_live
            self._start_run(latest_run_id, is_live)
            for processor in () if is_live else started:
                processor.seek_to_offset(processor.progress.start_offset)
                processor.reset_state(latest_run_id - 1)

    def accept_frame(self, header: PredictionHeader) -> bool:
        """Return whether the frame can be processed now, starting its run if none is being recorded."""
        if self._output_directory:
            self._fetch_network(header.network_id)  # raises for a missing network before any state changes
        if self._run_id is None:
            if self._has_completed_run and self._output_directory:
                raise ConfigError(
                    f"another run has begun, and {self._output_directory} holds the last: give control another --out"
                )
            self._start_run(header.run_id, header.is_live)
        assert self._run_id is not None
        return header.run_id <= self._run_id

    def record_result(self, header: PredictionHeader, result: BatchResult) -> None:
        if header.run_id == self._run_id:
            self._summary.write_result(result)
            if self._run_directory:
                self._run_directory.write_result(result, self._fetch_network(header.network_id))

    def try_finish_run(self, processors: ControlProcessors) -> bool:
        """Close the run if it has ended on every partition, and return whether it had."""
        states = [processor.progress for processor in processors]
        if self._run_id is None or not all(map(self._has_passed_run, processors)):
            return False
        run_id, self._run_id = self._run_id, None
        with self._exit_stack:
            if not all(state.run_id == run_id and state.status == ENDED for state in states):
                logger.warning("Run %d was replaced before it ended.", run_id)
                if self._run_directory and not self._is_live:
                    self._run_directory.delete_checkpoint()
            elif not all(state.is_lossless for state in states):
                for processor in processors:
                    if processor.needs_checkpoint:
                        processor.commit_checkpoint()
                self._context.producer.flush()
                if self._run_directory:
                    self._run_directory.delete_checkpoint()
                raise BrokerError(f"part of run {run_id} was lost before it was processed: replay it again")
            else:
                if self._run_directory:
                    self._run_directory.finish_output()
                    self._run_directory.delete_checkpoint()
                self._has_completed_run = True
                self._on_end(self._summary.build_report())
        self._run_directory = None
        return True

    @property
    def is_checkpoint_due(self) -> bool:
        return self._run_directory is not None and monotonic() >= self._checkpoint_due_at

    def write_checkpoint(self, processors: ControlProcessors) -> None:
        if not self._run_directory:
            return
        arrays, metadata = self._summary.create_snapshot(), []
        for partition, processor in enumerate(processors):
            checkpoint = processor.create_checkpoint()
            arrays |= {f"{partition}/{key}": array for key, array in checkpoint.arrays.items()}
            metadata.append(checkpoint.metadata | {"offset": processor.resume_offset})
        self._run_directory.write_checkpoint(
            arrays, topic_id=self._topic_id, run=self._run_id, live=self._is_live, lanes=metadata
        )
        self._checkpoint_due_at = monotonic() + self._context.cluster.client.folder_checkpoint_s

    def _has_passed_run(self, processor: ControlProcessor) -> bool:
        progress = processor.progress
        return processor.paused_offset is not None or (progress.run_id == self._run_id and progress.status != OPEN)

    def _read_checkpoint(self) -> Checkpoint | None:
        """Return the run directory's checkpoint, if it was written from this forecasts topic."""
        checkpoint = read_checkpoint(self._output_directory) if self._output_directory else None
        return checkpoint if checkpoint and checkpoint.metadata.get("topic_id") == self._topic_id else None

    def _start_run(self, run_id: int, is_live: bool, resume: bool = False) -> None:
        self._run_id, self._is_live = run_id, is_live
        self._summary, self._checkpoint_due_at = RunSummary(self._settings.headways), 0.0
        if self._output_directory:
            path, kind = self._output_directory, "live" if is_live else "replay"
            run_directory = RunDirectory(
                path, self._settings, self._writes_etas, kind, resume, summary=self._summary, run=run_id
            )
            self._run_directory = self._exit_stack.enter_context(run_directory)
            if resume:
                run_directory.truncate_to_checkpoint()
