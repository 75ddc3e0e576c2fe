"""Build one network from one or more GTFS feeds: a city's operators, or successive versions of a timetable."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...transit.errors import DataError
from ...transit.network.model import Network, RouteKey
from ...transit.network.route_matching import RouteReference
from ...transit.network.route_naming import keep_stored_route_names
from ...transit.schedule.patterns import ScheduledTrip, build_scheduled_patterns
from ..tables.zones import resolve_timezone
from .calendar import read_service_days
from .files import GtfsFeed, read_tables
from .routes import select_routes
from .trips import read_trips


def read_gtfs_timezone(paths: Sequence[Path]) -> str | None:
    """Return the agency_timezone common to the feeds at `paths`, or None if there are none."""
    timezones = set()
    for path in paths:
        agency_timezones = read_tables(path, {"agency"})["agency"]["agency_timezone"].drop_null().to_pylist()
        if not agency_timezones:
            raise DataError(f"{path}/agency.txt gives no agency_timezone")
        timezones.add(resolve_timezone(agency_timezones[0]))
    if len(timezones) > 1:
        raise DataError(f"the GTFS feeds are in different time zones: {', '.join(sorted(timezones))}")
    return next(iter(timezones), None)


def read_gtfs(
    paths: Sequence[Path], routes: Collection[str | RouteReference] | None = None, stored_network: Network | None = None
) -> Network:
    """Return the network of `routes`, which are ids, short names or pings' references. None means all.

    Routes that `stored_network`, a model's network, names by route_id keep that name.
    """
    timezone = read_gtfs_timezone(paths) or "UTC"
    days = {feed: read_service_days(feed) for feed in map(GtfsFeed, dict.fromkeys(paths))}
    feeds = sorted(days, key=lambda feed: min((group[0] for group in days[feed].values() if len(group)), default=0))
    references = [RouteReference(None, route) if isinstance(route, str) else route for route in routes or ()]
    selected = select_routes(feeds, None if routes is None else references)
    versions: dict[RouteKey, dict[GtfsFeed, list[ScheduledTrip]]] = defaultdict(lambda: defaultdict(list))
    for feed in feeds:
        feed_routes = {route_id: route for (source, route_id), route in selected.items() if source is feed}
        for trip in read_trips(feed, feed_routes, days[feed]):
            versions[feed_routes[trip.itinerary.route_id].key][feed].append(trip)
        feed.defects.log_warnings()
    patterns = (build_scheduled_patterns(_merge_versions(list(versions[key].values()))) for key in sorted(versions))
    network = Network(tuple(pattern for group in patterns for pattern in group), timezone)
    return keep_stored_route_names(network, stored_network) if stored_network else network


def _merge_versions(versions: list[list[ScheduledTrip]]) -> list[ScheduledTrip]:
    """Merge the `versions` of a route's timetable. Where they overlap, the one that starts later applies."""

    def get_service_days(trips: list[ScheduledTrip]) -> dict[int, np.ndarray]:
        """Return each distinct array of days once. The trips of one service refer to the same array."""
        return {id(trip.days): trip.days for trip in trips}

    days = [np.concatenate(list(get_service_days(trips).values())) for trips in versions]
    day_ranges = [(service_days.min(), service_days.max()) if len(service_days) else (0, -1) for service_days in days]
    merged: list[ScheduledTrip] = []
    for index in sorted(range(len(versions)), key=lambda index: day_ranges[index][0]):
        first_day, last_day = day_ranges[index]
        remaining_days = {
            key: service_days[(service_days < first_day) | (service_days > last_day)]
            for key, service_days in get_service_days(merged).items()
        }
        merged = [replace(trip, days=remaining_days[id(trip.days)]) for trip in merged] + versions[index]
    return merged
