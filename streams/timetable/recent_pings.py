"""The routes and trips that recent pings name."""

from collections import Counter, deque

import numpy as np
import pyarrow as pa

from ...transit.network.model import Network
from ...transit.network.route_matching import (
    RouteMatcher,
    RouteReference,
    create_route_matcher,
    encode_references,
    strip_agency_prefix,
)
from ...transit.timestamps import to_seconds

TRIP_WINDOW_S = 600.0
ROUTE_WINDOW_S = 86_400.0
MIN_PING_COUNT = 20  # with a trip id, for a ratio
MAX_PENDING_TABLE_COUNT = 10_000  # while a download blocks the reading thread
_COLUMNS = [*RouteReference._fields, "time"]


class RecentPings:
    """One thread calls `add_pings`, which only queues them. Another calls the other methods."""

    def __init__(self) -> None:
        self._pending_tables: deque[pa.Table] = deque(maxlen=MAX_PENDING_TABLE_COUNT)
        self._counts: list[tuple[float, Counter[RouteReference]]] = []  # by stream time
        self._route_seen_at: dict[RouteReference, float] = {}
        self._network, self._matcher = Network(), RouteMatcher(())

    def add_pings(self, pings: pa.Table) -> None:
        if len(pings):
            self._pending_tables.append(pings.select(_COLUMNS))

    def advance_window(self, now: float) -> None:
        """Count the queued pings, and drop the counts that are too old at stream time `now`."""
        if tables := [self._pending_tables.popleft() for _ in range(len(self._pending_tables))]:
            pings = pa.concat_tables(tables)
            # The time of the fix excludes parked buses, which many feeds keep listing with their last trip.
            references, indices = encode_references(pings.filter(to_seconds(pings["time"]) > now - TRIP_WINDOW_S), True)
            self._counts.append((now, Counter(dict(zip(references, np.bincount(indices).tolist(), strict=True)))))
            self._route_seen_at |= {reference._replace(trip=None): now for reference in references}
        self._counts = [(time, counts) for time, counts in self._counts if abs(now - time) < TRIP_WINDOW_S]
        self._route_seen_at = {key: time for key, time in self._route_seen_at.items() if now - time < ROUTE_WINDOW_S}

    def get_routes(self) -> list[RouteReference]:
        return list(self._route_seen_at)

    def measure_match_ratio(self, network: Network) -> float | None:
        """Return the ratio of the pings with a trip id whose route in `network` has that trip, or None if too few.

        Routes with no timetable are left out, unless no other route reports.
        """
        if network is not self._network:
            self._network, self._matcher = network, create_route_matcher(network)
        ping_counts: Counter[RouteReference] = Counter()
        for _, counts in self._counts:
            ping_counts.update(counts)
        named_count = timetabled_count = matched_count = 0
        for reference, count in ping_counts.items():
            if reference.trip:
                named_count += count
                if (route := self._matcher.match_route(reference)) and route.trips:
                    timetabled_count += count
                    is_matched = reference.trip in route.trips or strip_agency_prefix(reference.trip) in route.trips
                    matched_count += count * is_matched
        if (total_count := timetabled_count or named_count) < MIN_PING_COUNT:
            return None
        return matched_count / total_count
