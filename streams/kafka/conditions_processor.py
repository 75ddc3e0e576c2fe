"""Weather and traffic reports. They are copied to the frames topic, so every worker sees the same order."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import starmap

import numpy as np
import pyarrow as pa

from ...messaging import topics
from ...messaging.messages import Message, TopicPartition
from ...replay.conditions import parse_conditions_json
from ...storage.checkpoint import Checkpoint
from ...storage.envelope import DecodeError, Envelope, decode_table, encode_table
from ...transit.conditions import CONDITION_SCHEMA, LIFETIME_S
from ...transit.errors import InputError
from ...transit.pings import Batch
from ...transit.schema import dump_rows, load_rows
from ...transit.timestamps import to_seconds
from .context import ProcessorContext
from .processor import PartitionProcessor

ENVELOPE = Envelope("a frame of reports", b"UBCF", 1)
MAX_BUFFERED_ROWS = 100_000  # in each partition's memory and checkpoint
MAX_FRAME_ROWS = 20_000  # exceeded by at most one message
_DEFERRED_FRAME = np.dtype([("start_offset", "i8"), ("stop_offset", "i8"), ("first_time", "f8"), ("last_time", "f8")])


class ConditionsProcessor(PartitionProcessor):
    """Broadcasts the conditions topic to every partition. Duplicates are harmless, so its only state is its offset."""

    topic = topics.CONDITIONS

    def __init__(self, context: ProcessorContext, partition: int, timezone: str) -> None:
        super().__init__(context, partition)
        self._timezone = timezone
        self._pending_tables: list[pa.Table] = []
        self._row_count = 0

    def create_checkpoint(self) -> Checkpoint:
        return Checkpoint({}, {})

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        pass

    def process_message(self, payload: Message) -> None:
        try:
            self._pending_tables.append(parse_conditions_json(payload.value, self._timezone))
        except InputError as error:
            raise DecodeError("wrong_schema", str(error)) from None
        self._row_count += len(self._pending_tables[-1])
        if self._row_count >= MAX_FRAME_ROWS:
            self.flush_pending()

    def flush_pending(self) -> None:
        if self._pending_tables:
            frame = ENVELOPE.encode_payload({}, {"reports": encode_table(pa.concat_tables(self._pending_tables))})
            self._pending_tables, self._row_count = [], 0
            for partition in range(self.context.topics.partition_count):
                self.context.producer.send_payload(topics.FRAMES, partition, frame, (0, self.offset))


def is_conditions_frame(data: bytes) -> bool:
    return data.startswith(ENVELOPE.magic)


def _decode_reports(frame: bytes) -> pa.Table:
    reports = decode_table(ENVELOPE.decode_payload(frame)[1].get("reports", np.zeros(0, np.uint8)), CONDITION_SCHEMA)
    if reports["time"].null_count:
        raise DecodeError("wrong_schema", "column 'time' of the reports contains nulls")
    return reports


class ConditionsBuffer:
    """Buffers one partition's reports until stream time reaches them.

    Above MAX_BUFFERED_ROWS only a frame's offsets are stored, and it is read again when its first report is due.
    """

    STORED_NAMES = ("reports", "deferred_reports")

    def __init__(self, context: ProcessorContext, topic_partition: TopicPartition) -> None:
        self._context, self._topic_partition = context, topic_partition
        self._buffered, self._deferred = CONDITION_SCHEMA.empty_table(), np.zeros(0, _DEFERRED_FRAME)

    def add_frame(self, payload: Message, stop_offset: int) -> None:
        """Buffer the frame in `payload`. `stop_offset` is the offset after its last chunk."""
        reports = _decode_reports(payload.value)
        if len(self._buffered) + len(reports) <= MAX_BUFFERED_ROWS:
            self._buffer_reports(reports)
        elif len(times := to_seconds(reports["time"])):
            row = np.array((payload.offset, stop_offset, times.min(), times.max()), _DEFERRED_FRAME)
            self._deferred = np.append(self._deferred, row)

    def attach_due_reports(self, batch: Batch) -> Batch:
        """Move the reports up to the stream time of `batch` from the buffer into the returned batch."""
        if len(self._deferred):
            self._load_due_frames(batch)
        if not len(self._buffered):
            return batch
        count = int(np.searchsorted(to_seconds(self._buffered["time"]), batch.stream_time, side="right"))
        due, self._buffered = self._buffered[:count], self._buffered[count:]
        return replace(batch, conditions=pa.concat_tables([batch.conditions, due]).sort_by("time"))

    def create_snapshot(self) -> dict[str, np.ndarray]:
        return {"reports": encode_table(self._buffered), "deferred_reports": dump_rows(self._deferred)}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._buffered = decode_table(snapshot["reports"], CONDITION_SCHEMA)
        if "deferred_reports" in snapshot:
            self._deferred = load_rows(snapshot["deferred_reports"], _DEFERRED_FRAME)

    def _buffer_reports(self, *tables: pa.Table) -> None:
        self._buffered = pa.concat_tables([self._buffered, *tables]).sort_by("time")

    def _load_due_frames(self, batch: Batch) -> None:
        is_due = self._deferred["first_time"] <= batch.stream_time
        due, self._deferred = self._deferred[is_due], self._deferred[~is_due]
        # As with report files, those that had long expired before the batch are not read.
        start = to_seconds(batch.pings["received"][:1]).min(initial=batch.stream_time)
        due = due[due["last_time"] >= start - 2 * max(LIFETIME_S.values())]
        if len(due):
            self._buffer_reports(*starmap(self._read_frame, due[["start_offset", "stop_offset"]].tolist()))

    def _read_frame(self, start_offset: int, stop_offset: int) -> pa.Table:
        for payload in self._context.reader.read_payloads(self._topic_partition, start_offset, stop_offset):
            if payload.offset == start_offset:
                return _decode_reports(payload.value)
        self._context.report_expired_offsets(self._topic_partition, start_offset, stop_offset)
        return CONDITION_SCHEMA.empty_table()
