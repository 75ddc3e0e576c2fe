"""Successive versions of one GTFS feed: their dates, which of them apply on a day, and whether a new one is usable."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from ...transit.errors import DataError
from ...transit.network.index import NetworkIndex
from ...transit.network.route_matching import RouteReference
from ...transit.timestamps import format_day
from ..sources import list_files
from .calendar import read_service_days
from .feeds import read_gtfs, read_gtfs_timezone
from .files import GtfsFeed, iterate_rows
from .routes import select_routes
from .trips import NO_DAYS

MIN_USABLE_TRIP_RATIO = 0.9  # relative to the previous version; below it, stop_times.txt is taken to be truncated


@dataclass(frozen=True)
class FeedVersion:
    """An immutable copy of a feed. Days count from 1970."""

    path: Path
    file_digests: tuple[str, ...]
    first_day: int
    majority_day: int  # by this day, half of its routes have started
    last_day: int

    @property
    def id(self) -> str:
        """For a zip file, the start of its SHA-256."""
        joined = " ".join(self.file_digests)
        return (joined if len(self.file_digests) == 1 else hashlib.sha256(joined.encode()).hexdigest())[:12]

    def __str__(self) -> str:
        return f"version {self.id}, for {format_day(self.first_day)} to {format_day(self.last_day)}"


def hash_files(paths: Sequence[Path]) -> tuple[str, ...]:
    """Return the sorted digests of the files under `paths`."""
    digests = []
    for path in list_files(paths):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest()[:16])
    return tuple(sorted(digests))


def read_version(path: Path) -> FeedVersion:
    feed = GtfsFeed(path)
    service_days = read_service_days(feed)
    first_days: dict[str, int] = {}
    last_day = 0
    for route_id, service_id in set(iterate_rows(feed.tables["trips"], "route_id", "service_id")):
        if len(days := service_days.get(service_id, NO_DAYS)):
            first_days[route_id] = min(int(days[0]), first_days.get(route_id, int(days[0])))
            last_day = max(last_day, int(days[-1]))
    route_starts = list(first_days.values()) or [0]
    return FeedVersion(path, hash_files([path]), min(route_starts), median_low(route_starts), last_day)


def prune_versions(versions: Sequence[FeedVersion], day: int) -> list[FeedVersion]:
    """Return the `versions`, which are in order of publication, that can still apply on `day` or later.

    A replaced version stays for one more day, because its last trips run past midnight.
    """

    def is_replaced(version: FeedVersion, later: FeedVersion) -> bool:
        is_correction = later.first_day <= version.first_day <= later.last_day
        return is_correction or (version.first_day <= day and later.majority_day < day <= later.last_day)

    return [
        version
        for index, version in enumerate(versions)
        if not any(is_replaced(version, later) for later in versions[index + 1 :])
        and not any(version.last_day < other.majority_day < day for other in versions)
    ]


def select_versions(versions: Sequence[FeedVersion], day: int) -> list[FeedVersion]:
    """Return the `versions` that have started by `day`, or else the first to start."""
    day = max(day, min(version.first_day for version in versions))
    return [version for version in versions if version.first_day <= day]


def get_current_version(versions: Sequence[FeedVersion], day: int) -> FeedVersion:
    """Return the version in force on `day`, or else the first to start."""
    return max(reversed(select_versions(versions, day)), key=lambda version: version.first_day)


def validate_version(
    version: FeedVersion, current: FeedVersion, day: int, references: Collection[RouteReference]
) -> None:
    """Raise DataError unless `version` can succeed `current` on `day`. `references` are the routes of recent pings."""
    path, old_feed, new_feed = version.path, GtfsFeed(current.path), GtfsFeed(version.path)
    if not new_feed.has_same_area(old_feed):
        raise DataError(f"{path} is for another area: most of its stops are not near those of the feed in force")
    if (timezone := read_gtfs_timezone([path])) != (expected_timezone := read_gtfs_timezone([current.path])):
        raise DataError(f"{path} has agency_timezone {timezone}, expected {expected_timezone}")
    if not version.last_day:
        raise DataError(f"{path} has no trip with a service day")
    if version.last_day < day:
        raise DataError(f"{path} has expired: its last service day is {format_day(version.last_day)}")
    references = references or [RouteReference(None, route_id) for route_id in old_feed.route_trips]
    routes = select_routes([old_feed, new_feed], references)
    old_names, new_names = (
        {route.name for (source, _), route in routes.items() if source is feed} for feed in (old_feed, new_feed)
    )
    if old_names and not new_names:
        raise DataError(f"{path} has none of the running routes, such as {min(old_names)}")
    ratio = _measure_usable_trip_ratio(new_feed)
    if ratio < MIN_USABLE_TRIP_RATIO and ratio < MIN_USABLE_TRIP_RATIO * _measure_usable_trip_ratio(old_feed):
        raise DataError(f"{path} is incomplete: only {ratio:.0%} of its trips have usable stop times")


def _measure_usable_trip_ratio(feed: GtfsFeed) -> float:
    """Read all of `feed`, and return the ratio of its trips that reach the network."""
    network = NetworkIndex(read_gtfs([feed.path])).network  # the index enforces the network's limits
    trip_ids = {trip_id for pattern in network.patterns if pattern.schedule for trip_id in pattern.schedule.trips}
    return len(trip_ids) / max(sum(map(len, feed.route_trips.values())), 1)
