"""The stops that buses have served and that are still due by the schedule. GTFS-Realtime must go on listing them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...transit.network.index import NetworkIndex
from ...transit.records import Bool, Float64, Int32, Int64, Record, Rows
from ...transit.schedule.trips import TRIP_INDEX_MASK, get_trip_index
from ...transit.tracking.records import StopEvent
from ...transit.tracking.tracker import TrackingResult

RETENTION_S = 60.0  # after the scheduled departure, since a timetable shows whole minutes
END_STOP_COUNT = 4  # a bus that has reached one of this many last stops may leave the route without a further event
MAX_PENDING_ARRAYS = 64
MAX_PENDING_EVENTS = 4096


class EarlyVisit(Record):
    """An arrival, or the complete visit that later supersedes it."""

    trip: Int64
    arrival: Float64
    departure: Float64  # NaN in an arrival
    expires_at: Float64
    vehicle: Int32
    stop_index: Int32  # in the trip's pattern
    is_near_end: Bool


class EarlyVisitLog(NamedTuple):
    """Immutable visits, and the later events, which are converted in bulk because few requests need them."""

    visits: Rows[EarlyVisit] = EarlyVisit.create_rows(0)
    pending_events: tuple[np.ndarray, ...] = ()
    pending_count: int = 0

    def append_result(self, tracking: TrackingResult) -> "EarlyVisitLog":
        event_count = len(tracking.arrivals) + len(tracking.stop_events)
        if not (event_count and get_trip_index(tracking.network_index)):
            return self
        events = (*self.pending_events, _concatenate_rows([tracking.arrivals, tracking.stop_events]))
        log = EarlyVisitLog(self.visits, events, self.pending_count + event_count)
        if len(events) < MAX_PENDING_ARRAYS and log.pending_count < MAX_PENDING_EVENTS:
            return log
        return EarlyVisitLog(log.get_visits(tracking.network_index, tracking.stream_time))

    def get_visits(self, network_index: NetworkIndex, now: float) -> Rows[EarlyVisit]:
        """Return the visits that have not expired at `now`, oldest first."""
        added = [_convert_events(network_index, _concatenate_rows(self.pending_events))] if self.pending_events else []
        visits = _concatenate_rows([self.visits, *added])
        return EarlyVisit.cast_rows(visits.compress(visits["expires_at"] > now))


def _convert_events(network_index: NetworkIndex, events: np.ndarray) -> Rows[EarlyVisit]:
    """Return a visit for each of `events` that is at a stop of a scheduled trip."""
    trip_index = get_trip_index(network_index)
    stop_times = trip_index.find_stop_times(events["trip"], events["stop"])
    events, stop_times = StopEvent.cast_rows(events.compress(stop_times >= 0)), stop_times[stop_times >= 0]
    schedule, patterns = trip_index.arrays, network_index.arrays.patterns
    trips = schedule.trips.take(events["trip"] & TRIP_INDEX_MASK)
    added = EarlyVisit.create_rows(len(events))
    for field in ("trip", "arrival", "departure", "vehicle"):
        added[field] = events[field]
    added["stop_index"] = stop_times - trips["first_stop_time"]
    stop_counts = patterns["stop_count"][trips["pattern"]]
    added["is_near_end"] = added["stop_index"] >= np.maximum(stop_counts - END_STOP_COUNT, stop_counts * 0.75)
    due_s = np.where(added["is_near_end"], trips["end_s"], schedule.stop_times["departure_s"][stop_times])
    origins = schedule.get_origins(events["trip"])
    added["expires_at"] = origins + due_s + RETENTION_S
    return added


def _concatenate_rows(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate records as bytes, which is much faster than field by field."""
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts]).view(parts[0].dtype)
