"""The network's data model: immutable patterns of stops, with their paths and schedules where known."""

from dataclasses import dataclass, replace
from math import nan

import numpy as np

METRES_PER_DEGREE = 111_195.0
GPS_ERROR_M = 300.0  # maximum position error of a fix that is not an outlier
PACE_STEP_M = 20.0
TIMEPOINT, NO_PICKUP, NO_DROP_OFF = 1, 2, 4  # the bits of `PatternSchedule.stop_flags`

RouteKey = tuple[str, str]  # operator, route


@dataclass(frozen=True)
class Stop:
    id: str  # the feed's id, or the name where there is none
    name: str = ""
    lat: float = nan
    lon: float = nan


@dataclass(frozen=True, eq=False)
class PatternPath:
    """A pattern's polyline. Each array has one element per vertex."""

    lat: np.ndarray
    lon: np.ndarray
    offsets: np.ndarray  # metres along the pattern at each vertex, increasing


@dataclass(frozen=True, eq=False)
class PatternSchedule:
    """The scheduled trips of one pattern."""

    trips: tuple[str, ...]
    times: np.ndarray  # [trip, stop]: seconds from the service day's noon minus twelve hours
    services: np.ndarray  # [trip]: an index into `service_days`
    service_days: tuple[np.ndarray, ...]  # the days since 1970 on which each service runs
    # GTFS-Realtime identifies a trip and its stop times by these.
    route_id: str = ""
    stop_sequences: np.ndarray | None = None  # [trip, stop]: stop_sequence
    frequency_types: np.ndarray | None = None  # [trip]: 0 if scheduled, 1 if exact frequency, 2 if by headway
    # Each of these is empty or None where the feed does not give it.
    blocks: tuple[str, ...] = ()  # [trip]: block_id
    headsigns: tuple[str, ...] = ()  # [trip]
    dwells_s: np.ndarray | None = None  # [trip, stop]: departure_time minus `times`
    stop_flags: np.ndarray | None = None  # [trip, stop]


@dataclass(frozen=True, eq=False)
class Pattern:
    """One sequence of stops that buses of a route serve in one direction."""

    route: str
    direction: str
    id: str
    stops: tuple[Stop, ...]
    offsets: np.ndarray  # metres along the pattern at each stop: non-negative, non-decreasing
    operator: str = ""
    lap_m: float = 0.0  # positive on a ring, which lists each stop once and whose path ends where it starts
    path: PatternPath | None = None
    pace: np.ndarray | None = None  # usual seconds spent in each PACE_STEP_M from offset zero, dwell included
    schedule: PatternSchedule | None = None
    # Other values of the feed's `route`, `direction` and `pattern` columns that refer to this pattern. A `direction`
    # column may contain a pattern label.
    route_labels: tuple[str, ...] = ()
    direction_labels: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    route_id: str = ""  # GTFS route_id or SIRI LineRef; empty if the feed gave the route only one label
    is_retired: bool = False  # journeys in progress finish on it, and no new journey starts

    @property
    def route_key(self) -> RouteKey:
        return self.operator, self.route


@dataclass(frozen=True, eq=False)
class Network:
    """All patterns, the busiest of each direction first. A vehicle that fits several is matched to the first."""

    patterns: tuple[Pattern, ...] = ()
    timezone: str = "UTC"
    epoch: int = 0  # indexes are stable within an epoch; a new epoch resets the state of every stage

    def replace_routes(self, patterns: tuple[Pattern, ...]) -> "Network":
        """Return a copy with `patterns` appended, and with the earlier patterns of their routes retired.

        Revisions only append, so every index that a stage holds stays valid.
        """
        routes = {pattern.route_key for pattern in patterns}
        existing = tuple(replace(old, is_retired=True) if old.route_key in routes else old for old in self.patterns)
        return replace(self, patterns=existing + patterns)
