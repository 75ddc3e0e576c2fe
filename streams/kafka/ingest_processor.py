"""The processor of the pings topic: it validates JSON pings and republishes them as frames of a live run."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic, time

import pyarrow as pa

from ...messaging.latest_run import read_latest_run
from ...messaging.messages import Message
from ...messaging.run_writer import FeedConflictError, InputPosition, RunWriter, fetch_run_network
from ...messaging.topics import PINGS
from ...replay.feeds.json_pings import JsonPing, enforce_received_order, parse_json_ping, validate_json_pings
from ...replay.feeds.producer_time import LOOKAHEAD_COUNT, limit_received_times
from ...replay.formats.conversion import ParsedPings
from ...storage.checkpoint import Checkpoint
from ...storage.envelope import DecodeError
from ...transit.errors import BrokerError, DataError, InputError
from ...transit.network.model import Network
from ...transit.pings import PING_SCHEMA, Batch
from ...transit.schedule.validity import ScheduleValidity
from ...transit.settings import TrackingSettings
from ...transit.timestamps import to_seconds
from ..timetable.watcher import TimetableWatcher
from .context import ProcessorContext
from .inference import KafkaInference
from .processor import PartitionProcessor

FEED = "JSON pings"
MAX_PENDING_PINGS = 32_768
HEARTBEAT_INTERVAL_S = 5.0  # without pings, an empty frame advances stream time to this far behind the wall clock
MAX_IDLE_S = 3600.0  # by then every timer has fired, so heartbeats stop and the lease expires

logger = logging.getLogger(__name__)


class IngestProcessor(PartitionProcessor):
    topic = PINGS
    max_checkpoint_bytes_per_s = 50_000  # route inference retains up to 8 MB of pings

    def __init__(
        self,
        context: ProcessorContext,
        partition: int,
        network: Network,
        stops: pa.Table | None,
        timezone: str,
        settings: TrackingSettings,
        watcher: TimetableWatcher | None = None,
    ) -> None:
        """`watcher` provides the versions of `network` that follow."""
        super().__init__(context, partition)
        self._provided_network, self._timezone, self._watcher = network, timezone, watcher
        self._validity, self._stale_s = ScheduleValidity(network), settings.stale_s
        self._pending_pings: list[JsonPing] = []
        self._last_message: Message | None = None  # of the latest batch
        self._writer: RunWriter | None = None
        self._position: InputPosition | None = None
        self._stream_time = 0.0
        self._last_received_at = 0.0
        self._append_delay_s = 0.0  # from `_last_received_at` to that ping's append time
        self._sent_at = monotonic()
        self._inference = KafkaInference(network, stops, settings, self._report_inference_error)

    def create_checkpoint(self) -> Checkpoint:
        position = self._writer.position if self._writer else self._position
        metadata = {"heard_at": self._last_received_at, "behind_s": self._append_delay_s}
        return Checkpoint({"position": position and list(position), **metadata}, self._inference.create_snapshot())

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._position = checkpoint.metadata["position"] and InputPosition(*checkpoint.metadata["position"])
        self._stream_time = self._last_received_at = checkpoint.metadata["heard_at"]
        self._append_delay_s = checkpoint.metadata["behind_s"]
        self._inference.restore_snapshot(checkpoint.arrays)

    def process_message(self, payload: Message) -> None:
        self._pending_pings.append(parse_json_ping(payload))
        if len(self._pending_pings) >= MAX_PENDING_PINGS:
            self.flush_pending()

    def flush_pending(self) -> None:
        if not self._pending_pings:
            return
        json_pings, self._pending_pings = self._pending_pings, []
        parsed, self._last_message = self._validate_pings(json_pings), json_pings[-1].message
        pings = parsed.pings
        if not all(ping.message.has_broker_time for ping in json_pings):
            pings = limit_received_times(pings, self._last_received_at, time(), self._stale_s, self._peek_pings)
        pings = enforce_received_order(pings, self._stream_time)
        stream_time = float(to_seconds(pings["received"])[-1]) if len(pings) else self._stream_time
        try:
            self._publish_batch(Batch(pings, stream_time, parsed.rejected), json_pings[0].message.offset)
        except FeedConflictError as error:
            for ping in json_pings:
                self.context.send_dead_letter(PINGS, ping.message, "topics_taken", str(error))
            return
        except DataError as error:
            for ping in json_pings:
                self.context.report_data_error(PINGS, ping.message, error)
            return
        if len(pings):
            appended_at = self._last_message.timestamp if self._last_message.has_broker_time else time()
            self._last_received_at, self._append_delay_s = stream_time, max(0.0, appended_at - stream_time)
        if expiry_warning := self._validity.check_pings([pings]):
            logger.warning("%s", expiry_warning)
        if len(parsed.rejected):
            messages = {ping.message.offset: ping.message for ping in json_pings}
            # Many valid feeds keep listing buses that stopped reporting hours ago.
            for row in filter(lambda row: row["reason"] != "stale", parsed.rejected.to_pylist()):
                detail = f"the ping is rejected as {row['reason']}: {row['record']}"
                self.context.send_dead_letter(PINGS, messages[row["row"]], row["reason"], detail)

    def handle_tick(self) -> None:
        """Advance stream time while no pings arrive, unless the last pings were historical."""
        now = time() - HEARTBEAT_INTERVAL_S - self._append_delay_s
        if monotonic() - self._sent_at < HEARTBEAT_INTERVAL_S or not self._stream_time < now:
            return
        if time() > self._last_received_at + MAX_IDLE_S:
            return
        if self.offset >= self.context.reader.fetch_end_offset(self.topic_partition):
            try:
                self._publish_batch(Batch(PING_SCHEMA.empty_table(), round(now, 3)), self.offset)
            except (FeedConflictError, DataError):
                self._last_received_at = 0.0

    def _validate_pings(self, pings: Sequence[JsonPing]) -> ParsedPings:
        return validate_json_pings(pings, self.topic_name, self._timezone, self._stale_s)

    def _peek_pings(self) -> pa.Table:
        """Return the next pings on the topic, without consuming them."""
        reader, pings = self.context.reader, []
        stop_offset = min(reader.fetch_end_offset(self.topic_partition), self.offset + LOOKAHEAD_COUNT)
        for message in reader.read_messages(self.topic_partition, self.offset, stop_offset):
            with suppress(DecodeError):  # reported when it is consumed
                pings.append(parse_json_ping(message))
        return self._validate_pings(pings).pings if pings else PING_SCHEMA.empty_table()

    def _publish_batch(self, batch: Batch, offset: int) -> None:
        """Run route inference on `batch` and publish it. `offset` is that of its first message."""
        self._sent_at = monotonic()
        try:
            if not (writer := self._writer):
                writer = self._writer = self._open_writer()
                self.write_checkpoint(offset)  # a successor needs the input position to skip the rows already sent
                self.context.producer.flush()
            if self._watcher and batch.stream_time and not self._inference.is_republishing:
                batch = self._watcher.revise_batch(batch, self._inference)
            if batch.network:
                self._validity = ScheduleValidity(batch.network)
            for part in self._inference.process_batch(batch):
                writer.send_batch(part)
        except (FeedConflictError, DataError):
            self._writer = self._position = None
            raise
        self._stream_time = batch.stream_time

    def _open_writer(self) -> RunWriter:
        producer, reader = self.context.producer, self.context.reader
        partition_count = self.context.topics.partition_count
        provided_network = self._watcher.network if self._watcher else self._provided_network
        try:
            network = fetch_run_network(reader, partition_count, FEED, provided_network) or provided_network
            latest = read_latest_run(reader, partition_count)
            writer = RunWriter(producer, reader, partition_count, FEED, network, is_live=True, position=self._position)
        except DecodeError as error:  # not the fault of the pings, which must stay on their topic
            raise BrokerError(f"cannot resume the run of JSON pings: {error}") from None
        self._validity = ScheduleValidity(network)
        self._inference.resume_publishing(network, latest.header.stream_time if latest and writer.is_resumed else None)
        return writer

    def _report_inference_error(self, error: InputError) -> None:
        """The error concerns many pings, so the newest message stands for them in the dead letter."""
        message = self._last_message or Message(self.partition, self.offset, time(), b"", ())
        self.context.send_dead_letter(PINGS, message, "unusable_routes", str(error))
