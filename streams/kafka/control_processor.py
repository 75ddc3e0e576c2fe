"""The processor of the forecasts topic: it runs the control stage and emits advice, stop events and metrics."""

import logging
from dataclasses import dataclass, replace
from math import inf
from typing import Protocol

from ...messaging.batch_producer import BatchProducer
from ...messaging.chunking import SequenceKey
from ...messaging.messages import Message
from ...messaging.topics import ADVICE, FORECASTS, STOP_EVENTS
from ...storage.checkpoint import Checkpoint
from ...transit.schema import declare_changes, dump_fields, load_fields
from ...transit.settings import EngineSettings
from ...transit.state import CompositeState, restore_state, select_arrays
from ...transit.tracking.tracker import TrackingResult
from ..engine import BatchResult, ControlPipeline
from .context import ProcessorContext
from .events import encode_advice, encode_stop_events
from .network_cache import NetworkCache
from .prediction_frames import PredictionHeader, build_predictions, decode_names, decode_prediction_frame, encode_names
from .processor import PartitionProcessor

logger = logging.getLogger(__name__)


@dataclass
class ControlProgress:
    """The position of the current run on one partition of the forecasts topic."""

    run_id: int = 0
    sequence: int = -1
    is_live: bool = False
    epoch: int = 0  # of its network
    origin_offset: int = 0  # of the worker's state
    start_offset: int = 0  # at or before its first frame
    status: str = ""
    is_lossless: bool = True
    shard_id: str = ""  # of its latest frame


declare_changes(
    ControlProgress,
    added={"shard_id": ""},
    stored_as={
        "run_id": "run",
        "is_live": "live",
        "epoch": "edition",
        "origin_offset": "origin",
        "start_offset": "began_at",
        "status": "mark",
        "is_lossless": "whole",
    },
)


class FrameRecorder(Protocol):
    """Records one run across all partitions."""

    reads_every_eta: bool

    def accept_frame(self, header: PredictionHeader) -> bool: ...
    def record_result(self, header: PredictionHeader, result: BatchResult) -> None: ...


class ControlProcessor(PartitionProcessor):
    topic = FORECASTS

    def __init__(
        self,
        context: ProcessorContext,
        partition: int,
        settings: EngineSettings,
        event_producer: BatchProducer,
        recorder: FrameRecorder | None,
    ) -> None:
        super().__init__(context, partition)
        self._settings, self._event_producer, self._recorder = settings, event_producer, recorder
        self.progress = ControlProgress()
        self._network_cache = NetworkCache(context.reader)
        self.paused_offset: int | None = None  # of a later run's first frame, until the recorder accepts that run
        self._pipeline = ControlPipeline(settings)
        self._vehicle_ids = decode_names({}, "vehicles")
        self._sink = context.read_model.assign_partition(partition)
        # The run directory may need frames to be reprocessed that were already published and counted.
        self._published_key: SequenceKey = (0, -1)

    def create_checkpoint(self) -> Checkpoint:
        state = CompositeState(**self._pipeline.states, monitor=self._sink.state)
        names = {"vehicles": encode_names(self._vehicle_ids)}
        return Checkpoint({"progress": dump_fields(self.progress)}, state.create_snapshot() | names)

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.rewind_state(checkpoint)
        restore_state(self._sink.state, select_arrays(checkpoint.arrays, "monitor."))
        self._published_key = self._sequence_key

    def rewind_state(self, checkpoint: Checkpoint) -> None:
        """Restore the control state in `checkpoint`, but not the metrics or the position of published output."""
        self.reset_state(0)
        self.progress = load_fields(ControlProgress, checkpoint.metadata["progress"])
        self._pipeline.state.restore_snapshot(checkpoint.arrays)
        self._vehicle_ids = decode_names(checkpoint.arrays, "vehicles")

    def reset_state(self, run_id: int) -> None:
        """Discard the control state, and accept only the frames of `run_id` or a later run."""
        self.progress, self._pipeline = ControlProgress(run_id), ControlPipeline(self._settings)
        self._vehicle_ids = decode_names({}, "vehicles")

    @property
    def resume_offset(self) -> int:
        offset = super().resume_offset
        return offset if self.paused_offset is None else min(offset, self.paused_offset)

    @property
    def needs_checkpoint(self) -> bool:
        """False while published frames are reprocessed for a run directory, since the checkpoint would regress."""
        return super().needs_checkpoint and self._sequence_key >= self._published_key

    def commit_checkpoint(self) -> None:
        self._event_producer.flush()
        super().commit_checkpoint()

    def commit_metrics(self) -> None:
        """Expose the pending counts. Call once a checkpoint covers them, so that no restart counts them again."""
        self._sink.commit_counts()

    def close(self) -> None:
        super().close()
        self.context.read_model.revoke_partition(self.partition)

    def process_message(self, payload: Message) -> None:
        if self.paused_offset is not None:
            return
        header, arrays = decode_prediction_frame(payload.value)
        if header.sequence_key <= self._sequence_key:
            return  # a duplicate from a restarted or zombie worker
        network_index = self._network_cache.get_index(header.shard_id)
        tracking, etas = build_predictions(header, arrays, network_index, self._vehicle_ids)
        if self._recorder and not self._recorder.accept_frame(header):
            self.paused_offset = payload.offset
            return
        if header.run_id != self.progress.run_id:
            self.progress = ControlProgress(header.run_id, is_live=header.is_live, start_offset=payload.offset)
        progress, epoch = self.progress, network_index.network.epoch
        # A worker with neither a checkpoint nor the run's first frames assigns different vehicle slots.
        is_renumbered = progress.sequence >= 0 and header.origin_offset != progress.origin_offset
        if progress.sequence < 0 or is_renumbered or epoch != progress.epoch:
            is_continued = progress.shard_id and not is_renumbered
            self._restart_pipeline(header, epoch, self._build_final_tracking(tracking) if is_continued else None)
        progress.shard_id = header.shard_id
        if header.previous_sequence != progress.sequence or header.lost_row_count or is_renumbered:
            logger.error("Part of run %d was lost on partition %d.", header.run_id, self.partition)
            progress.is_lossless = False
        self._pipeline.forecasts_every_fix = bool(self._recorder and self._recorder.reads_every_eta)
        result = self._pipeline.process_batch(tracking, etas, header.stage_s, header.fallback_count)
        progress.sequence, progress.status, self._vehicle_ids = header.sequence, header.status, tracking.vehicle_ids
        if header.sequence_key > self._published_key:
            self._publish_events(header.run_id, result)
            self._sink.write_result(result)
            self._published_key = header.sequence_key
        if self._recorder:
            self._recorder.record_result(header, result)

    @property
    def _sequence_key(self) -> SequenceKey:
        return self.progress.run_id, self.progress.sequence

    def _publish_events(self, run_id: int, result: BatchResult) -> None:
        if len(result.control.advice):
            self._event_producer.send_batch(ADVICE, self.partition, *encode_advice(run_id, result))
        if len(result.tracking.stop_events):
            self._event_producer.send_batch(STOP_EVENTS, self.partition, *encode_stop_events(run_id, result))

    def _build_final_tracking(self, tracking: TrackingResult) -> TrackingResult:
        """Return an empty result that ends the network epoch before that of `tracking`."""
        empty_rows = {name: getattr(tracking, name)[:0] for name in ("fixes", "arrivals", "stop_events", "trip_ids")}
        network_index = NetworkCache(self.context.reader).get_index(self.progress.shard_id)
        return replace(
            tracking, network_index=network_index, stream_time=inf, vehicle_ids=self._vehicle_ids, **empty_rows
        )

    def _restart_pipeline(self, header: PredictionHeader, epoch: int, final_tracking: TrackingResult | None) -> None:
        if header.sequence_key > self._published_key:
            self.commit_metrics()
            self._sink = self.context.read_model.assign_partition(self.partition)
        if final_tracking:
            self._pipeline.end_epoch(final_tracking)
        else:
            self._pipeline = ControlPipeline(self._settings)
        self.progress.epoch, self.progress.origin_offset = epoch, header.origin_offset
