"""Decides where the forecast for a fix starts: on a trip, at its origin, or at its end."""

import numpy as np

from ..assignment.matching import ORIGIN_STOP_COUNT
from ..jit import compile_step, to_int64
from ..network.index import get_stop_index, get_usual_s, get_visit_stop
from ..schedule.trips import (
    NO_TRIP,
    find_next_in_block,
    get_origin,
    get_start_time,
    get_trip,
)
from ..tracking.projection import ProjectionQuery, project_onto_path
from ..tracking.records import LAYOVER, STARTING, UNCONFIRMED, Fix
from .records import Cursor, ForecastContext

NOT_IN_SERVICE, EN_ROUTE, AT_ORIGIN, AT_END = range(4)
MAX_DETOUR_S = 300.0  # for this long, a bus that has left its route is presumed to make its usual progress
DETOUR_DELAY_S = 30.0
# A bus that the tracker has not confirmed is on the trip that it names, if it is this near to its path and its time.
MAX_PATH_DISTANCE_M, MAX_DEVIATION_S = 100.0, 900.0


@compile_step
def _follow_trip_pattern(context: ForecastContext, cursor: Cursor, pattern: int, stop_index: int) -> None:
    """Put `cursor` on its trip's pattern if that serves `stop_index` of `pattern`, else on `pattern`."""
    arrays, cursor.pattern, cursor.stop_index = context.arrays, pattern, stop_index
    if cursor.trip >= 0 and stop_index < arrays.patterns[pattern].stop_count:
        trip_pattern = get_trip(context.schedule, cursor.trip).pattern
        node = to_int64(get_visit_stop(arrays, arrays.patterns[pattern], stop_index).node)
        trip_stop_index = get_stop_index(arrays, arrays.patterns[trip_pattern], node)
        if trip_stop_index >= 0:
            cursor.pattern, cursor.stop_index = trip_pattern, trip_stop_index


@compile_step
def _locate_on_next_trip(context: ForecastContext, fix: Fix, cursor: Cursor) -> bool:
    """Put `cursor` on `fix.next_trip` and return true, if the position of `fix` shows that the trip is under way."""
    arrays, schedule = context.arrays, context.schedule
    trip = get_trip(schedule, fix.next_trip)
    pattern = arrays.patterns[trip.pattern]
    if pattern.segment_count == 0 or fix.time < get_start_time(schedule, fix.next_trip):
        return False
    query = ProjectionQuery(fix.lat, fix.lon, -np.inf, np.inf, np.nan, 0.0, 0.0, MAX_PATH_DISTANCE_M)
    position, _, _ = project_onto_path(arrays, pattern, query)
    for stop_index in range(pattern.stop_count):
        arrive_m = get_visit_stop(arrays, pattern, stop_index).arrive_m
        if position < arrive_m:
            due_s = schedule.stop_times[trip.first_stop_time + stop_index].arrival_s
            if stop_index < 2 or abs(get_origin(schedule, fix.next_trip) + due_s - fix.time) > MAX_DEVIATION_S:
                return False
            cursor.trip, cursor.pattern, cursor.stop_index = fix.next_trip, trip.pattern, stop_index
            cursor.next_trip, cursor.trips_ahead = find_next_in_block(schedule, fix.next_trip), 1
            cursor.seconds = get_usual_s(arrays, pattern, arrive_m) - get_usual_s(arrays, pattern, position)
            return True
    return False


@compile_step
def locate_vehicle(context: ForecastContext, fix: Fix, cursor: Cursor) -> int:
    """Initialise `cursor` for `fix`, and return where that is.

    `cursor.seconds` is then the arrival at the cursor's stop: at a terminal, a past time, or NaN if it is unknown.
    """
    vehicle = context.vehicles[fix.vehicle]
    cursor.seconds = cursor.low_variance = cursor.high_variance = 0.0
    cursor.trip, cursor.next_trip, cursor.trips_ahead, cursor.due_at = fix.trip, fix.next_trip, 0, np.nan
    cursor.alternative = -1
    stop_index = fix.stop - context.arrays.patterns[fix.pattern].first_stop if fix.stop >= 0 else -1
    is_at_origin = 0 <= stop_index < ORIGIN_STOP_COUNT
    has_arrived = vehicle.pattern >= 0 and vehicle.is_near_end
    is_paused = fix.stop >= 0 and fix.journey == vehicle.journey and not has_arrived
    if fix.phase >= STARTING or is_paused:
        _follow_trip_pattern(context, cursor, to_int64(fix.pattern), stop_index)
        if fix.phase < STARTING and is_at_origin:  # it has pulled forward from its first stop, and waits again
            cursor.seconds = np.nan if cursor.trip >= 0 else -fix.still_s
            return AT_ORIGIN
        cursor.seconds = 0.0 if fix.phase >= STARTING else fix.usual_s
        return EN_ROUTE
    if fix.phase == UNCONFIRMED and fix.next_trip >= 0 and _locate_on_next_trip(context, fix, cursor):
        return EN_ROUTE
    if has_arrived or (fix.next_trip >= 0 and (vehicle.pattern < 0 or is_at_origin)):
        cursor.pattern, cursor.seconds = vehicle.pattern, min(vehicle.end_at - fix.time, 0.0) if has_arrived else np.nan
        return AT_END
    if fix.phase == LAYOVER and is_at_origin:  # it has pulled out, or turned short
        cursor.trip = cursor.next_trip = NO_TRIP
        cursor.pattern, cursor.stop_index, cursor.trips_ahead = fix.pattern, 0, 1
        cursor.seconds = vehicle.waiting_since - fix.time
        return AT_ORIGIN
    if vehicle.pattern >= 0 and fix.time - vehicle.running_at < MAX_DETOUR_S:
        _follow_trip_pattern(context, cursor, to_int64(vehicle.pattern), to_int64(vehicle.stop_index))
        cursor.seconds = vehicle.running_at - fix.time + DETOUR_DELAY_S
        return EN_ROUTE
    return NOT_IN_SERVICE
