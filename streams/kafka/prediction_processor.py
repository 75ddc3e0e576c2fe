"""The processor of the frames topic: it tracks vehicles, predicts ETAs and produces prediction frames."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil, isfinite

import numpy as np

from ...messaging.frames import ENDED, OPEN, FrameHeader, count_rows, decode_frame, skip_rows
from ...messaging.messages import Message
from ...messaging.networks import is_network_revision
from ...messaging.topics import FORECASTS, FRAMES
from ...replay.feeds.json_pings import enforce_received_order
from ...storage.checkpoint import Checkpoint
from ...storage.envelope import DecodeError
from ...transit.errors import InputError
from ...transit.pings import PING_SCHEMA, Batch
from ...transit.prediction.etas import Predictor
from ...transit.schema import declare_changes, dump_fields, load_fields
from ...transit.settings import EngineSettings
from ...transit.state import restore_state
from ..engine import END_OF_FEED, PredictionPipeline
from .conditions_processor import ConditionsBuffer, is_conditions_frame
from .context import ProcessorContext
from .network_cache import NetworkCache
from .prediction_frames import REPLACED, PredictionHeader, encode_prediction_frame
from .processor import PartitionProcessor

logger = logging.getLogger(__name__)


@dataclass
class PredictionProgress:
    """The position of the current run on one partition of the frames topic."""

    run_id: int = 0
    is_live: bool = False
    network_id: str = ""
    shard_id: str = ""
    producer_epoch: int = 0
    origin_offset: int = 0
    row_counts: list[int] = field(default_factory=lambda: [0, 0, 0])
    stream_time: float = 0.0
    sequence: int = -1
    has_ended: bool = True


declare_changes(
    PredictionProgress,
    stored_as={
        "run_id": "run",
        "is_live": "live",
        "network_id": "network",
        "shard_id": "share",
        "producer_epoch": "numbering",
        "origin_offset": "origin",
        "row_counts": "rows",
        "stream_time": "clock",
        "has_ended": "ended",
    },
)


class PredictionProcessor(PartitionProcessor):
    topic = FRAMES

    def __init__(
        self,
        context: ProcessorContext,
        partition: int,
        settings: EngineSettings,
        create_predictor: Callable[[], Predictor | None],
    ) -> None:
        super().__init__(context, partition)
        self._settings, self._create_predictor = settings, create_predictor
        self._network_cache = NetworkCache(context.reader)
        self._progress, self._conditions = PredictionProgress(), ConditionsBuffer(context, self.topic_partition)
        self._pipeline: PredictionPipeline | None = None

    def create_checkpoint(self) -> Checkpoint:
        arrays = self._pipeline.state.create_snapshot() if self._pipeline else {}
        return Checkpoint({"progress": dump_fields(self._progress)}, arrays | self._conditions.create_snapshot())

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._progress = load_fields(PredictionProgress, checkpoint.metadata["progress"])
        self._conditions.restore_snapshot(checkpoint.arrays)
        if not self._progress.has_ended:
            buffer_names = ConditionsBuffer.STORED_NAMES
            arrays = {name: array for name, array in checkpoint.arrays.items() if name not in buffer_names}
            restore_state(self._create_pipeline().state, arrays)

    def process_message(self, payload: Message) -> None:
        if is_conditions_frame(payload.value):
            self._conditions.add_frame(payload, self.offset)
            return
        header, batch = decode_frame(payload.value)
        if header.run_id < self._progress.run_id:
            raise DecodeError("replaced", f"run {header.run_id} was replaced by run {self._progress.run_id}")
        if header.run_id > self._progress.run_id:
            self._network_cache.get_index(header.shard_id)  # raises for an unusable network before any state changes
            if not self._progress.has_ended:
                logger.warning("Run %d replaces run %d, which had not ended.", header.run_id, self._progress.run_id)
                self._publish_predictions(END_OF_FEED, payload, REPLACED)
            self._progress = PredictionProgress(
                run_id=header.run_id,
                is_live=header.is_live,
                network_id=header.network_id,
                shard_id=header.shard_id,
                producer_epoch=header.run_id,
                origin_offset=payload.offset,
                has_ended=False,
            )
            self._create_pipeline()
        self._process_frame(header, batch, payload)

    def _create_pipeline(self) -> PredictionPipeline:
        network_index = self._network_cache.get_index(self._progress.shard_id)
        self._pipeline = PredictionPipeline(network_index, self._settings, self._create_predictor())
        return self._pipeline

    def _process_frame(self, header: FrameHeader, batch: Batch, payload: Message) -> None:
        """Process the rows of `batch` that this partition has not processed yet."""
        progress = self._progress
        is_same_epoch = header.producer_epoch == progress.producer_epoch
        processed_rows = np.array(progress.row_counts if is_same_epoch else header.row_offsets)
        new_batch = skip_rows(batch, processed_rows - header.row_offsets)
        lost_row_count = int(np.maximum(header.row_offsets - processed_rows, 0)[:2].sum())
        if progress.has_ended and count_rows(new_batch).any():
            raise DecodeError("replaced", f"run {header.run_id} has ended")
        if not self._pipeline:
            return
        # Stream time may decrease with a new network epoch.
        network_index, current_index = self._network_cache.get_index(header.shard_id), self._pipeline.network_index
        epoch = current_index.network.epoch
        is_later = (network_index.network.epoch, header.stream_time) > (epoch, progress.stream_time)
        if not (count_rows(new_batch).any() or is_later or header.status == ENDED):
            return
        if network_index is not current_index:
            if not is_network_revision(network_index.network, current_index.network):
                raise DecodeError("other_network", f"network {header.shard_id} is not a revision of the run's network")
            self._pipeline.set_network_index(network_index)
        progress.network_id, progress.shard_id = header.network_id, header.shard_id
        if lost_row_count:
            logger.error("%d rows of run %d never reached partition %d.", lost_row_count, header.run_id, self.partition)
        if network_index.network.epoch == epoch:
            new_batch = _clamp_times(new_batch, progress.stream_time)
        progress.producer_epoch, progress.stream_time = header.producer_epoch, new_batch.stream_time
        progress.row_counts = np.maximum(processed_rows, header.row_offsets + count_rows(batch)).tolist()
        if header.status == ENDED:
            self._publish_predictions(END_OF_FEED, payload, ENDED, lost_row_count)
        else:
            self._publish_predictions(self._conditions.attach_due_reports(new_batch), payload, OPEN, lost_row_count)

    def _publish_predictions(self, batch: Batch, payload: Message, status: str, lost_row_count: int = 0) -> None:
        try:
            header, encoded_frame = self._compute_predictions(batch, payload.offset, status, lost_row_count)
        except InputError as error:
            # The pings exceed a limit. Stream time still advances, since only timeouts free vehicle slots.
            self.context.send_dead_letter(FRAMES, payload, "too_large", str(error))
            empty_batch = Batch(PING_SCHEMA.empty_table(), batch.stream_time)
            lost_row_count += len(batch.pings)
            header, encoded_frame = self._compute_predictions(empty_batch, payload.offset, status, lost_row_count)
        self.context.producer.send_payload(FORECASTS, self.partition, encoded_frame, header.sequence_key)
        self._progress.sequence = header.sequence
        if status != OPEN:
            self._progress.has_ended, self._pipeline = True, None

    def _compute_predictions(
        self, batch: Batch, offset: int, status: str, lost_row_count: int
    ) -> tuple[PredictionHeader, bytes]:
        pipeline, progress = self._pipeline, self._progress
        assert pipeline is not None
        tracking, etas, stage_s = pipeline.process_batch(batch)
        header = PredictionHeader(
            run_id=progress.run_id,
            sequence=max(offset, progress.sequence + 1),
            previous_sequence=progress.sequence,
            origin_offset=progress.origin_offset,
            is_live=progress.is_live,
            network_id=progress.network_id,
            shard_id=progress.shard_id,
            stream_time=batch.stream_time if isfinite(batch.stream_time) else progress.stream_time,
            status=status,
            slot_count=len(tracking.vehicle_ids),
            duplicate_count=tracking.duplicate_count,
            fallback_count=pipeline.fallback_count,
            lost_row_count=lost_row_count,
            stage_s=stage_s,
        )
        return header, encode_prediction_frame(header, tracking, etas)


def _clamp_times(batch: Batch, stream_time: float) -> Batch:
    """Raise the times in `batch` to at least `stream_time`, since a restarted live feed may be behind it."""
    if len(batch.pings) and batch.pings["received"][0].value < int(stream_time * 1000):
        stream_time = ceil(stream_time * 1000) / 1000
        batch = replace(batch, pings=enforce_received_order(batch.pings, stream_time))
    return replace(batch, stream_time=max(batch.stream_time, stream_time))
