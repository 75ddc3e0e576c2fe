"""The control service: it runs a processor for each partition of the forecasts topic that its group assigns to it."""

import logging
from contextlib import suppress
from threading import Event

from ...messaging.admin import open_admin_client
from ...messaging.batch_producer import BatchProducer
from ...messaging.consumer import GroupConsumer
from ...messaging.messages import TopicPartition
from ...messaging.topics import FORECASTS
from ...transit.errors import BrokerError, ConfigError
from ...transit.settings import EngineSettings
from ..sinks.rejection_log import RejectionLog
from .context import ProcessorContext
from .control_processor import ControlProcessor
from .run_recorder import RunRecorder
from .service_loop import ServiceLoop

GROUP = "control"
CLIENT_ID_PREFIX = "unbunch "  # followed by the replica's URL, so that replicas find each other through the group
RECORDER_INSTANCE_ID = "keeper"  # static membership: a restarted recorder does not wait for its old session to expire

logger = logging.getLogger(__name__)


class ControlConsumer(ServiceLoop[ControlProcessor]):
    """With a `recorder`, it must be the only member of its group."""

    def __init__(
        self, context: ProcessorContext, settings: EngineSettings, recorder: RunRecorder | None, stop_event: Event
    ) -> None:
        super().__init__(context, stop_event)
        self._settings, self._recorder = settings, recorder
        self._rejection_log, self._has_peer_list = RejectionLog(logger.warning), True
        context.read_model.partition_count = context.topics.partition_count

    def run_service(self) -> None:
        cluster, client_id = self._context.cluster, CLIENT_ID_PREFIX + self._context.read_model.url
        instance_id = RECORDER_INSTANCE_ID if self._recorder else None
        with (
            GroupConsumer(cluster, GROUP, FORECASTS, client_id, instance_id) as self._consumer,
            BatchProducer(cluster) as self._event_producer,
        ):
            self._run_loop()
            self._commit_all_checkpoints()

    @property
    def _ordered_processors(self) -> list[ControlProcessor]:
        return [self._processors[topic_partition] for topic_partition in sorted(self._processors)]

    @property
    def _offsets(self) -> dict[int, int]:
        return {processor.partition: processor.offset for processor in self._processors.values()}

    def _poll_messages(self, timeout_s: float) -> bool:
        polled, new_assignment = self._consumer.poll_messages(timeout_s)
        if new_assignment is not None:
            self._apply_assignment(new_assignment)
        for partition, messages in polled.items():
            processor = self._processors[FORECASTS, partition]
            processor.consume_messages(messages)
            if processor.paused_offset is not None:
                self._consumer.pause_partition(partition)
        if self._recorder and self._recorder.try_finish_run(self._ordered_processors):
            self._start_next_run()
        if self._recorder and self._recorder.is_checkpoint_due:
            self._commit_all_checkpoints()
        return bool(polled)

    def _apply_assignment(self, partitions: set[int]) -> None:
        recorder, is_first_assignment = self._recorder, not self._processors
        if recorder and len(partitions) < self._context.topics.partition_count:
            raise ConfigError("--out and --exit need every partition, but another control is running: stop it")
        for processor in self._ordered_processors:
            # If another consumer owned the partition in between, it has counted some of the frames.
            if not recorder and processor.partition in partitions and processor.has_foreign_checkpoint():
                self._close_processor(processor.topic_partition)
        self._update_processors({(FORECASTS, partition) for partition in partitions})
        if recorder and is_first_assignment:
            recorder.rewind_processors(self._ordered_processors)
        self._consumer.seek_partitions(self._offsets)
        self._has_peer_list = recorder is not None
        logger.info("Controlling partitions %s.", self._format_partitions(FORECASTS))
        self._context.read_model.is_ready = True

    def _open_processor(self, topic: str, partition: int) -> ControlProcessor:
        processor = ControlProcessor(self._context, partition, self._settings, self._event_producer, self._recorder)
        processor.load_checkpoint()
        return processor

    def _start_next_run(self) -> None:
        for processor in self._processors.values():
            processor.seek_to_offset(processor.resume_offset)
            processor.paused_offset = None
        self._consumer.seek_partitions(self._offsets)
        self._commit_all_checkpoints()

    def _commit_checkpoints(self, processors: list[ControlProcessor]) -> None:
        # The offset commit is a fencing check: Kafka rejects that of a zombie, which must not count anything.
        if processors and self._consumer.try_commit_offsets(self._offsets):
            for processor in processors:
                processor.commit_checkpoint()
            self._context.producer.flush()
            for processor in processors:
                processor.commit_metrics()

    def _commit_all_checkpoints(self) -> None:
        processors = self._ordered_processors
        self._commit_checkpoints([processor for processor in processors if processor.needs_checkpoint])
        if self._recorder and not any(processor.needs_checkpoint for processor in processors):
            self._recorder.write_checkpoint(processors)

    def _handle_tick(self, end_offsets: dict[TopicPartition, int]) -> None:
        snapshot = self._context.read_model.get_snapshot()
        self._rejection_log.log_ping_counts(snapshot.count_recent_pings(), snapshot.stream_time)
        self._has_peer_list = self._has_peer_list or self._discover_peers()

    def _discover_peers(self) -> bool:
        """Update the URLs of the other replicas, and return whether the group is stable."""
        cluster, read_model = self._context.cluster, self._context.read_model
        with suppress(BrokerError), open_admin_client(cluster) as admin:
            (group,) = admin.describe_groups([cluster.add_prefix(GROUP)]).values()
            urls = {member["client_id"].removeprefix(CLIENT_ID_PREFIX) for member in group["members"]}
            read_model.peer_urls = sorted(url for url in urls - {read_model.url} if url.startswith("http://"))
            return group["group_state"] == "Stable"
        return False
