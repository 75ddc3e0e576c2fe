"""Follows the `--gtfs` feeds of a running process in a background thread, and turns changes into network revisions."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread
from time import monotonic, time

from ...replay.gtfs.versions import FeedVersion, select_versions
from ...replay.live.gtfs_source import create_gtfs_sources
from ...replay.live.gtfs_store import GtfsStore
from ...replay.live.settings import LiveSettings
from ...transit.network.merge import get_timetable_day, merge_network
from ...transit.network.model import Network
from ...transit.pings import Batch
from ..inference import NetworkInference
from ..network_source import build_initial_network
from .copy_directory import CopyDirectory
from .feed import WatchedFeed
from .recent_pings import RecentPings
from .status import TimetableStatus

MAX_TICK_INTERVAL_S = 10.0
MAX_BUILD_RETRY_INTERVAL_S = 60.0
JOIN_TIMEOUT_S = 5.0

logger = logging.getLogger(__name__)


class TimetableWatcher:
    """The pipeline's thread calls `revise_batch`. All downloading and parsing after construction is in `run_thread`."""

    def __init__(
        self,
        locations: Sequence[str],
        settings: LiveSettings,
        model_network: Network | None,
        notify: Callable[[str], None],
        store_directory: Path | None = None,
    ) -> None:
        """Read the feeds at `locations`, or their stored versions. Raise InputError for a feed that is unusable.

        `store_directory` is the default for `settings.gtfs_directory`.
        """
        self._settings, self._model_network, self._notify = settings, model_network, notify
        self._copy_directory = CopyDirectory()
        store_directory = Path(settings.gtfs_directory) if settings.gtfs_directory else store_directory
        self._store = store_directory and GtfsStore(store_directory)
        self._feeds = [
            WatchedFeed(
                source, self._store.load_versions(source.id) if self._store else (), self._copy_directory, notify
            )
            for source in create_gtfs_sources(locations, settings)
        ]
        self._day = self._store.load_day() if self._store else 0
        self._built_versions = self._select_versions()
        self._build_error, self._build_retry_at = "", 0.0
        self._saved_state: object = None
        with ExitStack() as stack:
            for feed in self._feeds:
                for version in feed.versions:
                    stack.enter_context(feed.translate_errors(version.path))
            self.network = self._build_network(self._built_versions)  # of the feeds and the model
        self.status = TimetableStatus(self._feeds, notify)
        self._recent_pings = RecentPings()
        self._running_network = self.network
        self._clock_offset_s = time() - monotonic()  # wall time stands in for stream time until the first batch
        self._merged_key: tuple[Network, NetworkInference, int] | None = None

    @property
    def paths(self) -> list[Path]:
        """Local copies of the feeds that `network` was built from."""
        return [version.path for versions in self._built_versions for version in versions]

    @property
    def file_digests(self) -> list[str]:
        """The digests of the files of each feed's newest accepted version."""
        return [digest for feed in self._feeds for digest in feed.versions[-1].file_digests]

    @contextmanager
    def run_thread(self) -> Iterator[None]:
        """Check the feeds in the background during the block."""
        self._save_versions()
        stop_event = Event()

        def check_until_stopped() -> None:
            while not stop_event.is_set():
                try:
                    self.check_feeds()
                except Exception:
                    logger.exception("The check of the GTFS feeds failed, and the timetable is unchanged.")
                stop_event.wait(min(self._settings.gtfs_interval_s, MAX_TICK_INTERVAL_S))

        thread = Thread(target=check_until_stopped, name="timetable-watcher", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join(JOIN_TIMEOUT_S)

    def revise_batch(self, batch: Batch, inference: NetworkInference) -> Batch:
        """Merge the timetable for the day of `batch` into `inference.network`, and attach any revision to `batch`."""
        self._clock_offset_s, provided = batch.stream_time - monotonic(), self.network
        self._recent_pings.add_pings(batch.pings)
        # A route that the merge deferred may start on any day.
        if (key := (provided, inference, get_timetable_day(batch.stream_time, provided.timezone))) != self._merged_key:
            # The model's other routes are omitted, since inference may have improved them.
            timetabled = replace(provided, patterns=tuple(pattern for pattern in provided.patterns if pattern.schedule))
            if (network := merge_network(inference.network, timetabled, batch.stream_time)) is not inference.network:
                inference.network, batch = network, replace(batch, network=network)
        self._running_network, self._merged_key = inference.network, key
        return batch

    def check_feeds(self) -> None:
        """Accept or refuse each changed feed, and rebuild `network` if other versions apply today."""
        self._copy_directory.refresh_timestamps()
        now = monotonic() + self._clock_offset_s
        self._recent_pings.advance_window(now)
        day = get_timetable_day(now, self.network.timezone)
        for feed in self._feeds:
            if day != self._day:
                feed.start_day(day)
            feed.check_source(day, self._recent_pings.get_routes())
        self._day = day
        if self._select_versions() != self._built_versions and monotonic() >= self._build_retry_at:
            self._rebuild_network()
        if self._select_versions() == self._built_versions:  # a restart must not load versions that fail to build
            self._save_versions()
        # Until the pipeline has merged a new network, the ratio would be that of the previous one.
        is_merged = self._merged_key and self._merged_key[0] is self.network
        match_ratio = self._recent_pings.measure_match_ratio(self._running_network) if is_merged else None
        self.status.update_status(day, self._built_versions, match_ratio)

    def _select_versions(self) -> list[list[FeedVersion]]:
        return [select_versions(feed.versions, self._day) for feed in self._feeds]

    def _rebuild_network(self) -> None:
        versions = self._select_versions()
        try:
            self.network = self._build_network(versions)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            for feed in self._feeds:
                for version in feed.versions:
                    cause = feed.source.format_error(Exception(cause), version.path)
            if cause != self._build_error:
                self._notify(
                    f"Cannot build the new GTFS timetable. The previous one stays until a retry succeeds: {cause}."
                )
            self._build_error = cause
            self._build_retry_at = monotonic() + min(self._settings.gtfs_interval_s, MAX_BUILD_RETRY_INTERVAL_S)
        else:
            self._built_versions, self._build_error = versions, ""

    def _build_network(self, versions_by_feed: Sequence[Sequence[FeedVersion]]) -> Network:
        paths = [version.path for versions in versions_by_feed for version in versions]
        return build_initial_network("UTC", self._model_network, paths)

    def _save_versions(self) -> None:
        """Store the versions, and read them from the store afterwards. `network` must be up to date."""
        state = [[version.id for version in feed.versions] for feed in self._feeds], self._day
        if self._store and state != self._saved_state:
            self._saved_state = state
            try:
                self._store.save_versions({feed.source.id: feed.versions for feed in self._feeds}, self._day)
            except OSError as error:
                self._notify(f"Cannot store the GTFS feeds for a restart: {error}.")
                return
            for feed in self._feeds:
                feed.relocate_versions(self._store.get_path)
            self._built_versions = self._select_versions()
