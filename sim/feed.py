"""The simulated feed: true positions become pings, with noise, delay and dropouts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..transit.network.model import METRES_PER_DEGREE, Pattern, PatternPath
from ..transit.pings import PING_SCHEMA, ServiceStatus
from ..transit.records import Bool, Float32, Float64, Int64, Record, Rows
from .bus import BusAgent
from .scenario import FeedConfig
from .service import DirectionService

PING_TYPES = dict(zip(PING_SCHEMA.names, PING_SCHEMA.types, strict=True))
FAULTS_PER_BUS = 2048  # reused cyclically
STREET_SPACING_M = 1e8  # streets are concatenated on one axis, so that one binary search covers them all
STOP_PASSED_M = 15.0  # a stop remains the next stop until the bus is this far beyond it


class PositionSample(Record):
    """A bus's true state when it takes a GPS fix. `BusAgent.sample_positions` records it as a tuple."""

    bus: Int64
    sequence: Int64
    time: Float64
    street: Int64
    trip: Int64
    offset_m: Float64
    speed: Float64
    load: Float64
    is_on_layover: Bool


class FeedFault(Record):
    """The position error, delay and loss that the feed applies to one ping."""

    east_m: Float32
    north_m: Float32
    delay_s: Float32
    is_lost: Bool


def draw_faults(feed: FeedConfig, rng: np.random.Generator) -> Rows[FeedFault]:
    """Draw the faults of `FAULTS_PER_BUS` consecutive pings."""
    faults = FeedFault.create_rows(FAULTS_PER_BUS)
    faults["east_m"], faults["north_m"] = rng.normal(0, feed.noise_m, (2, FAULTS_PER_BUS))
    faults["delay_s"] = rng.gamma(2, feed.delay_s / 2, FAULTS_PER_BUS)
    # A dropout loses two consecutive pings.
    faults["is_lost"] = np.repeat(rng.random(FAULTS_PER_BUS // 2) < feed.dropout, 2)
    return faults


def _concatenate_offsets(streets: Sequence[Pattern | PatternPath]) -> np.ndarray:
    return np.concatenate([STREET_SPACING_M * index + street.offsets for index, street in enumerate(streets)])


class PingEmitter:
    """Converts the buses' position samples to pings, applying `faults` [bus, FAULTS_PER_BUS]."""

    def __init__(
        self, services: Sequence[DirectionService], buses: Sequence[BusAgent], faults: np.ndarray, midnight: float
    ) -> None:
        self.faults, self.midnight = faults, midnight
        self.in_flight: list[tuple] = []
        patterns = [service.street.pattern for service in services]
        paths = [pattern.path for pattern in patterns if pattern.path]
        self.vertex_positions, self.stop_positions = _concatenate_offsets(paths), _concatenate_offsets(patterns)
        self.lat, self.lon = np.concatenate([(path.lat, path.lon) for path in paths], axis=1)
        east = np.diff(self.lon) * np.cos(np.radians(self.lat[1:]))
        self.headings = np.degrees(np.arctan2(east, np.diff(self.lat))).round() % 360
        self.stops = pa.record_batch(
            {
                "next_stop": [stop.id for pattern in patterns for stop in pattern.stops],
                "next_stop_name": [stop.name for pattern in patterns for stop in pattern.stops],
            }
        )
        trips = [(service.street.pattern, name) for service in services for name in service.format_trip_names(midnight)]
        self.trips = pa.record_batch(
            {
                "operator": pa.array([pattern.operator or None for pattern, _ in trips], pa.string()),
                "route": [pattern.route for pattern, _ in trips],
                "direction": [pattern.direction for pattern, _ in trips],
                "trip": [name for _, name in trips],
            }
        )
        self.first_trip_indices = np.cumsum([0] + [len(service.planned_departures) for service in services])
        self.vehicles = pa.array([bus.name for bus in buses])
        feeds = [service.route.feed for service in services]
        self.is_siri = np.array([feed.format == "siri" for feed in feeds])
        self.has_loads = self.is_siri & [feed.loads for feed in feeds]

    def emit_pings(self, new_samples: list[tuple], now: float) -> pa.Table:
        """Return the pings received by `now`, in order of receipt. Later samples stay in `in_flight`."""
        samples = np.array(self.in_flight + new_samples, PositionSample.dtype)
        faults = self.faults[samples["bus"], samples["sequence"] % FAULTS_PER_BUS]
        received = np.ceil(samples["time"] + faults["delay_s"])
        self.in_flight = samples[received > now].tolist()
        indices = np.flatnonzero((received <= now) & ~faults["is_lost"])
        indices = indices[np.lexsort((samples["sequence"][indices], samples["bus"][indices], received[indices]))]
        return self._build_pings(samples[indices], faults[indices], received[indices])

    def _build_pings(self, samples: np.ndarray, faults: np.ndarray, received: np.ndarray) -> pa.Table:
        street = samples["street"]
        position = STREET_SPACING_M * street + samples["offset_m"]
        lat = np.interp(position, self.vertex_positions, self.lat) + faults["north_m"] / METRES_PER_DEGREE
        lon = np.interp(position, self.vertex_positions, self.lon)
        lon += faults["east_m"] / (METRES_PER_DEGREE * np.cos(np.radians(lat)))
        next_stop = np.searchsorted(self.stop_positions, position - STOP_PASSED_M)
        distance_to_stop_m = np.maximum(self.stop_positions[next_stop] - position + faults["east_m"], 0).round(1)
        # The half metre keeps a bus at either end of its street on a segment of that street.
        segment = np.searchsorted(self.vertex_positions, position + np.where(samples["offset_m"] > 1, -0.5, 0.5)) - 1
        is_siri = self.is_siri[street]
        trips = self.trips.take(pa.array(self.first_trip_indices[street] + samples["trip"]))
        stops = self.stops.take(pa.array(next_stop))
        columns = dict(zip(trips.column_names + stops.column_names, trips.columns + stops.columns, strict=True))
        columns["vehicle"] = self.vehicles.take(pa.array(samples["bus"]))
        numeric_columns = {
            "time": np.rint(self.midnight + samples["time"]).astype(np.int64) * 1000,
            "received": (self.midnight + received).astype(np.int64) * 1000,
            "lat": lat.round(6),
            "lon": lon.round(6),
            "heading": self.headings[segment],
            "speed": np.where(is_siri, np.nan, samples["speed"].round(1)),
            "distance_to_stop": np.where(is_siri, distance_to_stop_m, np.nan),
            "load": np.where(self.has_loads[street], samples["load"], np.nan),
        }
        for name, values in numeric_columns.items():
            columns[name] = pa.array(values, PING_TYPES[name], from_pandas=True)
        columns["status"] = pa.array(samples["is_on_layover"] * np.int8(ServiceStatus.LAYOVER), pa.int8(), ~is_siri)
        # A closed loop builds thousands of small tables, so no column is converted twice.
        arrays = [columns[name] if name in columns else pa.nulls(len(samples), PING_TYPES[name]) for name in PING_TYPES]
        return pa.Table.from_arrays(arrays, schema=PING_SCHEMA)
