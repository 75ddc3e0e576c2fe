"""Reduces the arrivals of each journey, or of each lap on a ring, to one summary."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from ..jit import compile_kernel, compile_step, to_int64
from ..network.index import NetworkArrays
from ..records import Bool, Float64, Int32, Int64, Record, Rows
from ..schedule.trips import NO_TRIP
from ..state import State, copy_rows, create_default_row
from ..tracking.records import STARTING, Fix, StopEvent
from ..tracking.tracker import TrackingResult


class JourneySummary(Record):
    """What one journey has served. A `served_count` of zero records only that it had `trip` until `known_at`."""

    started_at: Float64  # the departure from `first_stop`
    ended_at: Float64  # the arrival at `last_stop`
    assigned_at: Float64  # the stream time at which it got `trip`
    last_seen_at: Float64  # its latest fix
    known_at: Float64  # the stream time at which it was closed
    journey: Int64
    trip: Int64
    vehicle: Int32
    feed_trip: Int32  # the index of the feed's trip id, which is valid for one batch
    lap: Int32
    first_stop: Int32
    last_stop: Int32
    served_count: Int32
    is_open: Bool


class ClosedJourneys(NamedTuple):
    """Journey summaries, with the text that their batch's indexes referred to."""

    rows: Rows[JourneySummary]
    names: np.ndarray  # [row]: the vehicle id and the feed's trip id, as objects

    @classmethod
    def create_empty(cls, row_count: int = 0) -> "ClosedJourneys":
        return cls(JourneySummary.create_rows(row_count), np.full((row_count, 2), None))

    def select_rows(self, key: np.ndarray) -> "ClosedJourneys":
        return ClosedJourneys(self.rows[key], self.names[key])

    def append_rows(self, other: "ClosedJourneys") -> "ClosedJourneys":
        rows = JourneySummary.cast_rows(np.concatenate([self.rows, other.rows], dtype=JourneySummary.dtype))
        return ClosedJourneys(rows, np.concatenate([self.names, other.names]))


class JourneyLabels(NamedTuple):
    """The journey of each fix, and the feed's trip id for each fix and stop event, as an index into `feed_trip_ids`."""

    feed_trip_ids: pa.Array  # the first is null
    fix_journeys: np.ndarray  # unlike `Fix.journey`, it lasts through a detour
    fix_feed_trips: np.ndarray
    event_feed_trips: np.ndarray


class _Output(NamedTuple):
    closed: Rows[JourneySummary]
    closed_count: np.ndarray
    fix_journeys: np.ndarray
    fix_feed_trips: np.ndarray
    event_feed_trips: np.ndarray


@compile_step
def _emit_summary(output: _Output, summary: JourneySummary, known_at: float) -> None:
    summary.known_at = known_at
    output.closed[output.closed_count[0]] = summary
    output.closed_count[0] += 1


@compile_step
def _close_journey(output: _Output, summary: JourneySummary, known_at: float) -> None:
    if summary.is_open:
        summary.is_open = False
        _emit_summary(output, summary, known_at)


@compile_step
def _add_arrival(
    arrays: NetworkArrays, output: _Output, summary: JourneySummary, arrival: StopEvent, feed_trip: int
) -> None:
    """Add `arrival` to its vehicle's `summary`. `feed_trip` is that of the fix that revealed it, or 0."""
    if arrival.journey != summary.journey or arrival.lap != summary.lap:
        _close_journey(output, summary, arrival.known_at)
        summary.journey, summary.lap, summary.feed_trip = arrival.journey, arrival.lap, 0
    if not summary.is_open:
        summary.is_open, summary.vehicle, summary.trip, summary.served_count = True, arrival.vehicle, NO_TRIP, 0
        summary.first_stop, summary.started_at, summary.assigned_at = arrival.stop, arrival.arrival, arrival.known_at
    if arrival.trip != summary.trip:
        if summary.trip >= 0:
            _emit_summary(output, summary, arrival.known_at)
            output.closed[output.closed_count[0] - 1].served_count = 0
        summary.trip, summary.assigned_at = arrival.trip, arrival.known_at
    pattern = arrays.patterns[arrays.stops[arrival.stop].pattern]
    stop_index = arrival.stop - pattern.first_stop
    # Feeds often change to the next trip's id before the last stop, and keep the previous one for the first stops.
    if feed_trip and (not summary.feed_trip or 2 * stop_index < pattern.stop_count):
        summary.feed_trip = feed_trip
    summary.last_stop, summary.ended_at, summary.last_seen_at = arrival.stop, arrival.arrival, arrival.known_at
    summary.served_count += 1
    if stop_index == pattern.stop_count - 1:
        _close_journey(output, summary, arrival.known_at)


@compile_step
def _label_stop_events(
    summaries: Rows[JourneySummary], output: _Output, stop_events: Rows[StopEvent], start: int, end: int
) -> None:
    for index in range(start, end):
        event = stop_events[index]
        summary = summaries[event.vehicle]
        if event.journey == summary.journey and event.lap == summary.lap:
            output.event_feed_trips[index] = summary.feed_trip
            if event.stop == summary.first_stop and not math.isnan(event.departure):
                summary.started_at = event.departure


@compile_kernel
def _summarize_journeys(
    arrays: NetworkArrays,
    summaries: Rows[JourneySummary],
    fixes: Rows[Fix],
    arrivals: Rows[StopEvent],
    stop_events: Rows[StopEvent],
    output: _Output,
    stream_time: float,
    timeout_s: float,
) -> None:
    arrival_index = event_index = 0
    for index in range(len(fixes)):
        fix = fixes[index]
        summary, first_event = summaries[fix.vehicle], event_index
        if summary.last_seen_at + timeout_s < fix.received:
            _close_journey(output, summary, summary.last_seen_at + timeout_s)
        while event_index < len(stop_events) and stop_events[event_index].fix <= index:
            event_index += 1
        # One fix can reveal the stop events of a journey that ends and of one that starts.
        _label_stop_events(summaries, output, stop_events, first_event, event_index)
        while arrival_index < len(arrivals) and arrivals[arrival_index].fix <= index:
            _add_arrival(arrays, output, summary, arrivals[arrival_index], to_int64(output.fix_feed_trips[index]))
            arrival_index += 1
        _label_stop_events(summaries, output, stop_events, first_event, event_index)
        if fix.journey == summary.journey:
            summary.last_seen_at = fix.received
        is_recent = fix.received <= summary.last_seen_at + timeout_s
        output.fix_journeys[index] = summary.journey if is_recent and fix.phase < STARTING else fix.journey
        if is_recent and output.fix_journeys[index] == summary.journey:
            output.fix_feed_trips[index] = summary.feed_trip
    _label_stop_events(summaries, output, stop_events, event_index, len(stop_events))
    for summary in summaries:
        if summary.last_seen_at + timeout_s < stream_time:
            _close_journey(output, summary, summary.last_seen_at + timeout_s)


_NULL_ID = pa.nulls(1, pa.string())


class JourneySummarizer:
    """Keeps the latest journey of each vehicle slot. It is closed no later than the tracker releases the slot."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = float(timeout_s)
        self._state = State(summaries=create_default_row(JourneySummary.dtype, journey=-1))
        self._feed_trip_ids = _NULL_ID

    def get_open_journeys(self) -> Rows[JourneySummary]:
        summaries = self._state.get_rows("summaries", 0)
        return summaries[summaries["is_open"]]

    def summarize_journeys(self, tracking: TrackingResult) -> tuple[ClosedJourneys, JourneyLabels]:
        fixes, arrivals, events = tracking.fixes, tracking.arrivals, tracking.stop_events
        summaries, feed_trip_ids = self._state.get_rows("summaries", len(tracking.vehicle_ids)), self._feed_trip_ids
        fix_feed_trips = np.zeros(len(fixes), np.int32)
        if tracking.trip_ids.null_count < len(fixes):
            encoded = tracking.trip_ids.dictionary_encode()
            fix_feed_trips += encoded.indices.fill_null(-len(feed_trip_ids)).to_numpy() + len(feed_trip_ids)
            feed_trip_ids = pa.concat_arrays([feed_trip_ids, encoded.dictionary])
        closed = JourneySummary.create_rows(len(summaries) + 2 * len(arrivals))
        labels = np.empty(len(fixes), np.int64), fix_feed_trips, np.zeros(len(events), np.int32)
        output, arrays = _Output(closed, np.zeros(1, np.int64), *labels), tracking.network_index.arrays
        _summarize_journeys(arrays, summaries, fixes, arrivals, events, output, tracking.stream_time, self._timeout_s)
        if feed_trip_ids is not self._feed_trip_ids:
            used_indexes = np.union1d(summaries["feed_trip"], [0])
            self._feed_trip_ids = feed_trip_ids.take(used_indexes)
            summaries["feed_trip"] = np.searchsorted(used_indexes, summaries["feed_trip"])
        journeys = ClosedJourneys.create_empty(int(output.closed_count[0]))
        if len(rows := copy_rows(closed[: len(journeys.rows)], journeys.rows)):
            journeys.names[:, 0] = tracking.vehicle_ids.take(rows["vehicle"]).to_pylist()
            journeys.names[:, 1] = feed_trip_ids.take(rows["feed_trip"]).to_pylist()
        return journeys, JourneyLabels(feed_trip_ids, *labels)

    def create_snapshot(self) -> dict[str, np.ndarray]:
        feed_trip_ids = np.frombuffer(orjson.dumps(self._feed_trip_ids.to_pylist()), np.uint8)
        return self._state.create_snapshot() | {"feed_trip_ids": feed_trip_ids}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._state.restore_snapshot({"summaries": snapshot["summaries"]})
        self._feed_trip_ids = pa.array(orjson.loads(snapshot["feed_trip_ids"].tobytes()), pa.string())
