"""Buffers published predictions until the arrivals that follow them are known."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...transit.forecast.records import TripEtas
from ...transit.network.index import KeyIndex, NetworkIndex
from ...transit.records import Bool, Float32, Float64, Int8, Int32, Int64, Record, Rows
from ...transit.schedule.trips import get_trip_index
from ...transit.tracking.records import EXTRAPOLATED, ORIGIN
from ...transit.tracking.tracker import TrackingResult

BUFFER_S = 7200.0  # the forecast horizon, the tolerance of a late arrival, and the time until that is known
HISTORY_S = 3600.0  # arrivals are kept for this long before the oldest buffered fix


class BufferedFix(Record):
    """The fields of a `Fix` that scoring reads."""

    time: Float64
    received: Float64
    lat: Float64
    lon: Float64
    number: Int64  # its index among all fixes so far
    vehicle: Int64  # unlike a slot, the same on every route
    poll_s: Float32
    phase: Int8


class BufferedArrival(Record):
    """An arrival or, at a trip's first stop, a departure."""

    time: Float64
    known_at: Float64
    scheduled_at: Float64  # NaN without a scheduled trip
    fix_number: Int64  # of the fix that revealed it
    vehicle: Int64
    trip: Int64
    node: Int32
    stop_index: Int32  # in its pattern
    is_measured: Bool  # not extrapolated


class BufferedEtas(NamedTuple):
    """The columns of a `TripEtas` that scoring reads."""

    offsets: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray
    low: np.ndarray
    high: np.ndarray
    trips_ahead: np.ndarray


class BufferedBatch(NamedTuple):
    stream_time: float
    fixes: Rows[BufferedFix]
    forecasts: dict[str, BufferedEtas]  # by predictor


class TimeIndex:
    """Sorts rows by group and then by time, for binary search. Equal rows keep their order."""

    def __init__(self, groups: np.ndarray, times: np.ndarray) -> None:
        keys = groups + 1j * times  # complex numbers sort by real part, then by imaginary part
        self.order = np.argsort(keys, kind="stable")
        self._keys = keys[self.order]

    def count_until(self, groups: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the position in `order` that follows the rows of each of `groups` at or before `times`."""
        return np.searchsorted(self._keys, groups + 1j * times, "right")

    def find_latest(self, groups: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the last row of each of `groups` at or before `times`, or -1."""
        if not len(self.order):
            return np.full(len(groups), -1)
        positions = self.count_until(groups, times) - 1
        return np.where((positions >= 0) & (self._keys.real[positions] == groups), self.order[positions], -1)


class ScoringWindow(NamedTuple):
    """The batches that are ready to score, with all buffered fixes and arrivals. Those of `batches` come first."""

    batches: list[BufferedBatch]
    fixes: Rows[BufferedFix]
    arrivals: Rows[BufferedArrival]


class PredictionBuffer:
    """Holds each batch for BUFFER_S of stream time, so memory does not grow with the length of the archive."""

    def __init__(self, network_index: NetworkIndex) -> None:
        self._network_index = network_index
        self._batches: deque[BufferedBatch] = deque()
        self._arrivals = BufferedArrival.create_rows(0)
        self._vehicle_numbers: KeyIndex[str] = KeyIndex()
        operators: KeyIndex[str] = KeyIndex()
        # The extra last element is for route -1.
        self._route_operators = np.array([operators.add_key(name) for name, _ in network_index.routes] + [0])
        self._fix_count = 0

    def add_batch(self, tracking: TrackingResult, forecasts: Mapping[str, TripEtas]) -> Rows[BufferedArrival]:
        """Buffer a batch, and return its arrivals."""
        ids = tracking.vehicle_ids.to_pylist()
        vehicles = np.array([self._vehicle_numbers.add_key(vehicle_id) for vehicle_id in ids], np.int64)
        vehicles *= len(self._route_operators)
        fixes = BufferedFix.create_rows(len(tracking.fixes))
        for name in ("time", "received", "lat", "lon", "poll_s", "phase"):
            fixes[name] = tracking.fixes[name]
        fixes["number"] = self._fix_count + np.arange(len(fixes))
        fixes["vehicle"] = vehicles[tracking.fixes["vehicle"]] + self._route_operators[tracking.fixes["route"]]
        arrivals = self._convert_arrivals(tracking, vehicles)
        self._arrivals = BufferedArrival.cast_rows(np.concatenate([self._arrivals, arrivals], dtype=arrivals.dtype))
        # Copied, because the forecaster's columns are views of much larger arrays.
        copies = {
            name: BufferedEtas(*(getattr(etas, column).copy() for column in BufferedEtas._fields))
            for name, etas in forecasts.items()
        }
        self._batches.append(BufferedBatch(tracking.stream_time, fixes, copies))
        self._fix_count += len(fixes)
        return arrivals

    def release_batches(self, stream_time: float) -> Iterator[ScoringWindow]:
        """Yield the window of the batches that are BUFFER_S older than `stream_time`, if any, and drop them."""
        batches = [batch for batch in self._batches if batch.stream_time <= stream_time - BUFFER_S]
        if not batches:
            return
        fixes = np.concatenate([batch.fixes for batch in self._batches], dtype=BufferedFix.dtype)
        if any(len(batch.fixes) for batch in batches):
            yield ScoringWindow(batches, BufferedFix.cast_rows(fixes), self._arrivals)
        for _ in batches:
            self._batches.popleft()
        self._arrivals = self._arrivals[self._arrivals["known_at"] >= batches[-1].stream_time - HISTORY_S]

    def _convert_arrivals(self, tracking: TrackingResult, vehicles: np.ndarray) -> Rows[BufferedArrival]:
        events, arrays = tracking.arrivals, self._network_index.arrays
        arrivals, stops = BufferedArrival.create_rows(len(events)), events["stop"]
        patterns, is_origin = arrays.patterns[arrays.stops["pattern"][stops]], events["method"] == ORIGIN
        arrivals["time"], arrivals["known_at"], arrivals["trip"] = events["arrival"], events["known_at"], events["trip"]
        arrivals["fix_number"] = self._fix_count + events["fix"].astype(np.int64)
        arrivals["vehicle"] = vehicles[events["vehicle"]] + self._route_operators[patterns["route"]]
        arrivals["node"], arrivals["stop_index"] = arrays.stops["node"][stops], stops - patterns["first_stop"]
        arrivals["is_measured"] = np.where(is_origin, events["departure_method"], events["method"]) < EXTRAPOLATED
        get_times = get_trip_index(self._network_index).get_scheduled_times
        arrivals["scheduled_at"] = np.where(
            is_origin, get_times(events["trip"], stops, "departure_s"), get_times(events["trip"], stops)
        )
        return arrivals
