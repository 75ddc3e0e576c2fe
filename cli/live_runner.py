"""Connect a live feed's poller to the embedded engine or to Kafka."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..messaging.cluster import Cluster
from ..replay.gtfs.versions import hash_files
from ..replay.live.conditions import ConditionsLoader
from ..replay.live.endpoint import Endpoint
from ..replay.live.feed_clock import FeedClock
from ..replay.live.poller import Poller, PollSchedule
from ..replay.live.recorder import BatchRecorder, validate_record_directory
from ..replay.tables.zones import resolve_timezone
from ..streams.inference import NetworkInference
from ..streams.network_source import build_initial_network
from ..streams.resync import revise_network
from ..streams.sinks.rejection_log import RejectionLog
from ..streams.timetable.watcher import TimetableWatcher
from ..transit.network.model import Network
from ..transit.network.route_matching import create_route_matcher, encode_references
from ..transit.pings import Batch
from ..transit.prediction.etas import Predictor
from ..transit.schedule.validity import ScheduleValidity
from ..transit.settings import EngineSettings
from .inputs import UTC_NOTICE, load_stop_list, warn_about_missing_service, warn_about_replaced_routes
from .options import ConditionFiles, NetworkFiles, ServerAddress
from .process import handle_stop_signals
from .recordings import build_network_source_id
from .terminal import print_notice, sanitize_text
from .timetables import apply_gtfs_defaults, collect_trip_routes

if TYPE_CHECKING:
    from ..streams.views.read_model import ReadModel

GTFS_DIRECTORY = ".gtfs"  # in --out


class LiveRunner:
    """Runs the `live` command. All options and input files are validated before the first request to the feed."""

    def __init__(
        self,
        endpoint: Endpoint,
        schedule: PollSchedule,
        settings: EngineSettings,
        network_files: NetworkFiles,
        model_network: Network | None,
        condition_files: ConditionFiles,
        record_directory: Path | None,
        output_directory: Path | None,
    ) -> None:
        if record_directory:
            validate_record_directory(record_directory)
        self._settings, self._record_directory = settings, record_directory
        self._output_directory, live_settings = output_directory, network_files.live_settings
        self._stop_list_digests = hash_files([network_files.stops] if network_files.stops else [])
        self._watcher = watcher = None
        if locations := network_files.gtfs_locations:
            store_directory = output_directory and output_directory / GTFS_DIRECTORY
            self._watcher = watcher = TimetableWatcher(
                locations, live_settings, model_network, _notify, store_directory
            )
        read_options = apply_gtfs_defaults(network_files.read_options, watcher.paths if watcher else (), model_network)
        self._initial_trip_routes = read_options.trip_routes
        self._configured_timezone = read_options.timezone or read_options.default_timezone
        timezone = resolve_timezone(self._configured_timezone or "UTC")
        self._initial_network = watcher.network if watcher else build_initial_network(timezone, model_network)
        warn_about_replaced_routes(model_network, self._initial_network)
        self._stops = load_stop_list(network_files)
        self._conditions = ConditionsLoader(
            condition_files.weather, condition_files.traffic, read_options, print_notice
        )
        self._poller = Poller(
            endpoint,
            read_options,
            schedule,
            live_settings,
            notify=_notify,
            timetable=self._initial_network if watcher else None,
            feed_clock=FeedClock(settings.tracking.stale_s),
        )

    def run_embedded(
        self, predictor: Predictor | None, write_etas: bool, address: ServerAddress | None
    ) -> dict[str, Any] | None:
        """Process the feed in this process and return the run's summary, or None if stopped before a response."""
        from ..streams.runners.live import LiveOutput, LiveRun, validate_live_output

        poller, endpoint, settings = self._poller, self._poller.endpoint, self._settings
        directory = self._output_directory
        output = directory and LiveOutput(
            directory, endpoint.fingerprint, write_etas, poller.settings.checkpoint_s, endpoint.fingerprint_v1
        )
        is_resuming = output and validate_live_output(output)
        with ExitStack() as stack:
            read_model = stack.enter_context(self._start_service(address, serve_page=True))
            sinks = [RejectionLog(print_notice), *([read_model] if read_model else [])]
            batches = iter(poller) if is_resuming else self._await_first_batch()
            if batches is None:
                return None
            inference = NetworkInference(self._initial_network, self._stops, settings.tracking)
            run = stack.enter_context(LiveRun(self._initial_network, settings, predictor, output, sinks, inference))
            if run.is_resumed:
                print_notice(f"Resuming the run in {directory}.")
                poller.feed_clock.resume_time(run.stream_time)
            for batch in self._prepare_batches(batches, inference, run.stream_time):
                run.process_batch(batch)
            return run.finish_run()

    def publish_to_kafka(self, cluster: Cluster, address: ServerAddress | None) -> None:
        """Publish the feed to `cluster`, resuming from the network and stream time already published for it."""
        from ..replay.kafka.publisher import fetch_current_network, get_stream_time, publish
        from ..streams.kafka.inference import KafkaInference, PublisherCheckpoints

        feed_id = self._poller.endpoint.fingerprint
        published_network = fetch_current_network(cluster, feed_id, self._initial_network)
        stream_time = get_stream_time(cluster, feed_id)
        self._poller.feed_clock.resume_time(stream_time)
        with self._start_service(address, serve_page=False) as read_model:
            if (batches := self._await_first_batch()) is None:
                return
            if read_model:
                read_model.is_ready = True
            network = published_network or self._initial_network
            inference = KafkaInference(network, self._stops, self._settings.tracking)
            checkpoints = PublisherCheckpoints(inference, cluster, feed_id, self._poller.settings.checkpoint_s)
            checkpoints.restore_inference()
            batches = self._prepare_batches(batches, inference, stream_time)
            result = publish(
                batches, network, cluster, feed_id, live=True, notice=print_notice, before_batch=checkpoints.save_if_due
            )
            print_notice(f"Published {result.ping_count:,} pings.")

    @contextmanager
    def _start_service(self, address: ServerAddress | None, serve_page: bool) -> Iterator["ReadModel | None"]:
        """Handle stop signals, and yield the read model served at `address` (None without one)."""
        with handle_stop_signals(self._poller.stop_event):
            if address is None:
                yield None
                return
            from .server import serve_read_model

            with serve_read_model(self._settings, address, serve_page) as read_model:
                read_model.registry.register(self._poller.poll_counter)
                if self._watcher:
                    read_model.registry.register(self._watcher.status)
                yield read_model

    def _await_first_batch(self) -> Iterator[Batch] | None:
        """Return the batches once the first has arrived, or None if stopped before that.

        Waiting first means that a wrong URL creates no output.
        """
        batches = iter(self._poller)
        if (first_batch := next(batches, None)) is None:
            return None
        if not self._configured_timezone:
            self._initial_network = replace(self._initial_network, timezone=self._poller.timezone or "UTC")
        pings = first_batch.pings
        routes = pings["route"].unique().to_pylist()
        print_notice(f"Following {self._poller.endpoint.name}: buses {len(pings):,}, routes {len(routes):,}.")
        if self._initial_network.timezone == "UTC" and not self._configured_timezone and routes:
            print_notice(UTC_NOTICE)
        matcher, references = create_route_matcher(self._initial_network), encode_references(pings, True)[0]
        if self._watcher and routes and not any(map(matcher.match_route, references)):
            example = sanitize_text(min(routes))
            print_notice(f"--gtfs has none of these buses' routes, such as {example}: they are learned instead.")
        return chain([first_batch], batches)

    def _prepare_batches(
        self, batches: Iterable[Batch], inference: NetworkInference, stream_time: float
    ) -> Iterator[Batch]:
        """Add conditions and network revisions to `batches`, and record them.

        `stream_time` is that of the run being resumed, or -inf.
        """
        network = inference.network
        if not self._configured_timezone and network.timezone != "UTC":  # A restart need not repeat --timezone.
            self._poller.options = replace(self._poller.options, default_timezone=network.timezone)
        with ExitStack() as stack:
            recorder = self._record_directory and stack.enter_context(
                BatchRecorder(self._record_directory, network.timezone, network)
            )
            validity = ScheduleValidity(network)
            watcher, is_watching = self._watcher, False
            for polled_batch in batches:
                # A recording locates a revision by stream time, so that must have advanced.
                if watcher and polled_batch.stream_time != stream_time:
                    polled_batch = watcher.revise_batch(polled_batch, inference)
                    if polled_batch.network or not is_watching:
                        validity = ScheduleValidity(inference.network)
                        self._update_trip_routes(inference.network)
                    if not is_watching:  # only now is the output directory locked, and stream time known
                        stack.enter_context(watcher.run_thread())
                        is_watching = True
                if recorder:
                    gtfs_digests = watcher.file_digests if watcher else ()
                    recorder.set_network_source_id(build_network_source_id([*gtfs_digests, *self._stop_list_digests]))
                # An empty response reveals no format, so the feed's time zone may become known at any poll.
                timezone = self._initial_network.timezone if self._configured_timezone else self._poller.timezone
                timezone = timezone or inference.network.timezone
                polled_batch = self._conditions.add_conditions(polled_batch, timezone)
                for batch in revise_network(polled_batch, inference, timezone, stream_time, self._settings.tracking):
                    warn_about_missing_service(validity, [batch])
                    if recorder:
                        recorder.write_batch(batch)
                    yield batch
                stream_time = polled_batch.stream_time

    def _update_trip_routes(self, network: Network) -> None:
        """Let the poller find the route of a ping that names only a trip of `network`."""
        trip_routes = {**self._initial_trip_routes, **collect_trip_routes(network)}
        self._poller.options = replace(self._poller.options, trip_routes=trip_routes)


def _notify(text: str) -> None:
    print_notice(sanitize_text(text))
