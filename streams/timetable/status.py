"""The log line and the metrics for the GTFS feeds in force, and for the ratio of trip ids that match them."""

from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ...replay.gtfs.versions import FeedVersion, get_current_version
from ...transit.timestamps import format_day
from ..views.metrics import build_gauge
from .feed import WatchedFeed

MIN_MATCH_RATIO = 0.9  # as in the TripIdsUnmatched alert
RECOVERED_MATCH_RATIO = 0.95  # higher, so that a ratio near the threshold does not fill the log
VERSION_LABELS = ("source", "version", "start_date", "end_date", "state")


class TimetableStatus(Collector):
    def __init__(self, feeds: Sequence[WatchedFeed], notify: Callable[[str], None]) -> None:
        self._feeds, self._notify = feeds, notify
        self._version_labels: list[tuple[str, ...]] = []
        self._unbuilt_feeds: list[WatchedFeed] = []  # those with a started version that the network lacks
        self._match_ratio: float | None = None
        self._is_mismatched = False
        self._logged_key: object = None
        self._has_logged_ratio = False

    def update_status(
        self, day: int, built_versions: Sequence[Sequence[FeedVersion]], match_ratio: float | None
    ) -> None:
        """Publish the status on `day`. Log it daily, and whenever a version or the quality of the match changes.

        `built_versions` has, for each feed, the versions that the network was built from.
        """
        labels, descriptions, unbuilt_feeds = [], [], []
        for feed, versions in zip(self._feeds, built_versions, strict=True):
            current = get_current_version(versions, day)
            states = {current: "expired" if current.last_day < day else "in_force"}
            for version in feed.versions:
                if version.first_day > day:
                    states[version] = "pending"
                elif version not in versions:
                    states[version] = "pending"
                    unbuilt_feeds.append(feed)
            for version, state in states.items():
                dates = format_day(version.first_day), format_day(version.last_day)
                labels.append((feed.source.name, version.id, *dates, state))
                descriptions.append(f"GTFS {state.replace('_', ' ')}: {feed.source.name} {version}.")
        self._version_labels, self._unbuilt_feeds, self._match_ratio = labels, unbuilt_feeds, match_ratio
        if match_ratio is not None:
            self._is_mismatched = match_ratio < (RECOVERED_MATCH_RATIO if self._is_mismatched else MIN_MATCH_RATIO)
            advice = ": check that --gtfs is the agency's current feed" if self._is_mismatched else ""
            descriptions.append(f"{match_ratio:.0%} of the pings' trip ids match the timetable{advice}.")
        key = labels, day, self._is_mismatched
        if key != self._logged_key or (match_ratio is not None and not self._has_logged_ratio):
            self._logged_key, self._has_logged_ratio = key, match_ratio is not None
            self._notify(" ".join(descriptions))

    def collect(self) -> Iterator[Metric]:
        versions = ((labels, 1.0) for labels in dict.fromkeys(self._version_labels))
        yield build_gauge("gtfs_feed_info", "The GTFS versions in force and pending.", VERSION_LABELS, versions)
        # Feeds may share a host, which is their name.
        failing_names = {feed.source.name for feed in self._feeds if feed.is_failing or feed in self._unbuilt_feeds}
        failures = {(feed.source.name,): float(feed.source.name in failing_names) for feed in self._feeds}.items()
        yield build_gauge("gtfs_update_failing", "1 if the latest update was refused or failed.", ("source",), failures)
        ratios = [] if (ratio := self._match_ratio) is None else [((), ratio)]
        yield build_gauge("gtfs_trip_match_ratio", "Share of recent pings' trip ids in the timetable.", (), ratios)
