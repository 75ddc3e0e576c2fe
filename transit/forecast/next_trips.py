"""Predicts which trip a bus will run next, and when it will depart."""

import math

import numpy as np

from ..jit import compile_step, to_int64
from ..network.index import get_visit_stop
from ..network.model import METRES_PER_DEGREE
from ..schedule.trips import (
    NO_TRIP,
    find_first_trip,
    find_next_in_block,
    get_dated_trip,
    get_end_time,
    get_service_day_range,
    get_start_time,
    get_trip,
)
from ..tracking.records import LAYOVER, OFF_ROUTE, Fix
from .departures import (
    MAX_LAYOVER_S,
    SAMPLE_COUNT,
    DelaySample,
    compute_ready_time,
    get_min_layover_s,
    predict_delay,
)
from .records import Cursor, ForecastContext
from .successors import (
    get_period,
    is_likely_to_continue,
    predict_successor,
)

MAX_GUESSED_TRIPS = 2  # without a block, the chance of a pull-in or another pattern grows with each trip
MAX_LAYOVER_DISTANCE_M = 1200.0
MAX_OVERDUE_S = 900.0  # a bus that has not left this long after the 90th percentile of departures is not expected to


@compile_step
def _find_departure(context: ForecastContext, pattern: int, earliest_at: float, usual_at: float) -> int:
    """Return the dated trip of the direction of `pattern` that starts where it does, nearest to `usual_at`."""
    arrays, schedule = context.arrays, context.schedule
    route, origin = arrays.routes[arrays.patterns[pattern].route], get_visit_stop(arrays, arrays.patterns[pattern], 0)
    best_trip, min_gap_s = NO_TRIP, MAX_LAYOVER_S
    for member in range(route.first_active_pattern, route.first_active_pattern + route.active_pattern_count):
        candidate = to_int64(arrays.active_patterns[member])
        if get_visit_stop(arrays, arrays.patterns[candidate], 0).node != origin.node:
            continue
        for day in get_service_day_range(earliest_at):
            first = find_first_trip(schedule, candidate, day, earliest_at)
            for index in range(first, find_first_trip(schedule, candidate, day, usual_at + min_gap_s)):
                trip = get_dated_trip(schedule, index, day)
                if trip >= 0 and abs(get_start_time(schedule, trip) - usual_at) < min_gap_s:
                    best_trip, min_gap_s = trip, abs(get_start_time(schedule, trip) - usual_at)
    return best_trip


@compile_step
def _has_left_terminal(context: ForecastContext, fix: Fix, pattern_index: int) -> bool:
    """Return whether the bus of `fix` is off its route, and far from the start of the pattern."""
    pattern = context.arrays.patterns[pattern_index]
    if fix.phase != OFF_ROUTE or pattern.segment_count == 0:
        return False
    start = context.arrays.segments[pattern.first_segment]
    return (
        math.hypot(fix.lon * pattern.east_m - start.x, fix.lat * METRES_PER_DEGREE - start.y) > MAX_LAYOVER_DISTANCE_M
    )


@compile_step
def select_next_trip(context: ForecastContext, fix: Fix, cursor: Cursor) -> bool:
    """Move `cursor` from the end of its trip to the start of its `next_trip` or, if unknown, of the usual successor.

    Return false if the bus is expected to pull in.
    """
    arrays, schedule = context.arrays, context.schedule
    next_trip, trips_ahead = cursor.next_trip, cursor.trips_ahead
    cursor.stop_index, cursor.trips_ahead = 0, trips_ahead + 1
    cursor.due_at = get_end_time(schedule, cursor.trip) if cursor.trip >= 0 else np.nan
    if next_trip == NO_TRIP:
        if arrays.patterns[cursor.pattern].route != fix.route or trips_ahead >= MAX_GUESSED_TRIPS:
            return False
        default_pattern = to_int64(context.default_successors[cursor.pattern])
        pattern, alternative = predict_successor(context.successors[cursor.pattern], default_pattern)
        end_at = fix.time + cursor.seconds
        counts = context.continuations[cursor.pattern, get_period(end_at)]
        # A bus that waits where the next pattern starts has rarely finished its work.
        is_waiting = trips_ahead == 0 and fix.phase == LAYOVER and fix.pattern == pattern
        if pattern < 0 or not (is_waiting or is_likely_to_continue(counts, end_at)):
            return False
        if cursor.trip < 0:
            cursor.pattern, cursor.alternative, cursor.trip = pattern, alternative, NO_TRIP
            return trips_ahead > 0 or not _has_left_terminal(context, fix, pattern)
        layover_s = context.layovers[arrays.patterns[pattern].direction].sorted_s[SAMPLE_COUNT // 2]
        next_trip = _find_departure(context, pattern, cursor.due_at, cursor.due_at + layover_s)
    if next_trip >= 0:
        cursor.pattern, cursor.trip = get_trip(schedule, next_trip).pattern, next_trip
        cursor.next_trip = find_next_in_block(schedule, next_trip)
    return next_trip >= 0


@compile_step
def predict_departure(context: ForecastContext, fix: Fix, cursor: Cursor) -> bool:
    """Advance `cursor` from the arrival at a terminal (NaN if unknown) to the departure. Return false if overdue."""
    pattern, schedule, scheduled_s = context.arrays.patterns[cursor.pattern], context.schedule, np.nan
    sample: DelaySample = context.layovers[pattern.direction]
    if cursor.trip >= 0:
        scheduled_s = get_start_time(schedule, cursor.trip) - fix.time
        sample = context.scheduled_delays[pattern.direction] if pattern.route == fix.route else context.priors[0]
    layover_s = get_min_layover_s(sample, fix.time + scheduled_s - cursor.due_at)
    ready_s = compute_ready_time(scheduled_s, cursor.seconds, layover_s)
    # Scheduled slack absorbs the uncertainty of the arrival.
    earlier_s = ready_s - compute_ready_time(scheduled_s, cursor.seconds - math.sqrt(cursor.low_variance), layover_s)
    later_s = compute_ready_time(scheduled_s, cursor.seconds + math.sqrt(cursor.high_variance), layover_s) - ready_s
    now_s = fix.received - fix.time
    low_s, median_s, high_s = predict_delay(sample, now_s - ready_s)
    cursor.seconds = ready_s + median_s if math.isnan(cursor.seconds) else max(ready_s + median_s, cursor.seconds)
    cursor.low_variance = earlier_s**2 + (median_s - low_s) ** 2
    cursor.high_variance = later_s**2 + (high_s - median_s) ** 2
    return now_s - ready_s < sample.sorted_s[SAMPLE_COUNT - 3] + MAX_OVERDUE_S
