"""Records when each route had no pings. Other routes say nothing about it, since they may be on another partition."""

from collections.abc import Mapping

import numpy as np

from ..jit import compile_kernel
from ..records import Float64, Int32, Record, Rows
from ..schedule.service_day import DAY_S
from ..schema import dump_rows, load_rows
from ..state import State, create_default_row
from ..tracking.records import Fix

RETENTION_S = 2 * DAY_S


class RouteActivity(Record):
    first_seen_at: Float64
    last_seen_at: Float64


class Outage(Record):
    start: Float64
    end: Float64
    route: Int32


@compile_kernel
def _find_outages(routes: Rows[RouteActivity], fixes: Rows[Fix], outage_s: float, outages: Rows[Outage]) -> int:
    """Update `routes`, write the outages that `fixes` end to `outages`, and return their count."""
    count = 0
    for fix in fixes:
        if fix.route >= 0:
            route = routes[fix.route]
            if fix.received - route.last_seen_at > outage_s:
                outage = outages[count]
                outage.start, outage.end, outage.route = route.last_seen_at, fix.received, fix.route
                count += 1
            route.first_seen_at, route.last_seen_at = min(route.first_seen_at, fix.received), fix.received
    return count


class OutageLog:
    """An outage is a gap of more than `outage_s` between a route's pings, or the time before the first or after all."""

    def __init__(self, outage_s: float) -> None:
        self._outage_s = float(outage_s)
        self._state = State(routes=create_default_row(RouteActivity.dtype, first_seen_at=np.inf, last_seen_at=-np.inf))
        self._outages = Outage.create_rows(0)

    def add_fixes(self, fixes: Rows[Fix], route_count: int, previous_time: float) -> np.ndarray:
        """Record the `fixes` since stream time `previous_time`, and return the time of each route's first fix."""
        routes, outages = self._state.get_rows("routes", route_count), Outage.create_rows(len(fixes))
        if count := _find_outages(routes, fixes, self._outage_s, outages):
            recent = self._outages[self._outages["end"] > previous_time - RETENTION_S]
            self._outages = Outage.cast_rows(np.concatenate([recent, outages[:count]], dtype=Outage.dtype))
        return routes["first_seen_at"]

    def compute_overlaps_s(
        self, routes: np.ndarray, starts: np.ndarray, ends: np.ndarray, known_at: np.ndarray
    ) -> np.ndarray:
        """Return the seconds of outage of each of `routes` between `starts` and `ends`, as known at `known_at`."""
        overlaps_s, last_seen_at = np.zeros(len(routes)), self._state.get_rows("routes", 0)["last_seen_at"]
        for route in np.unique(routes):
            rows, outages = np.flatnonzero(routes == route), self._outages[self._outages["route"] == route]
            outage_starts = np.append(outages["start"], last_seen_at[route])
            outage_ends = np.minimum(np.append(outages["end"], np.inf), known_at[rows, None])
            seconds = np.minimum(outage_ends, ends[rows, None]) - np.maximum(outage_starts, starts[rows, None])
            overlaps_s[rows] = (seconds.clip(0) * (outage_ends - outage_starts > self._outage_s)).sum(axis=1)
        return overlaps_s

    def create_snapshot(self) -> dict[str, np.ndarray]:
        return self._state.create_snapshot() | {"outages": dump_rows(self._outages)}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._state.restore_snapshot({"routes": snapshot["routes"]})
        self._outages = Outage.cast_rows(load_rows(snapshot["outages"], Outage.dtype))
