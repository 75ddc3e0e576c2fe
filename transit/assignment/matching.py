"""Guesses the scheduled trip of a bus from its position, the time, its block and the trips that other buses have."""

import math

import numpy as np

from ..jit import compile_step, to_int64
from ..network.index import NetworkArrays, StopRow
from ..schedule.trips import (
    NO_TRIP,
    find_first_trip,
    find_next_in_block,
    get_dated_trip,
    get_scheduled_arrival,
    get_service_day_range,
    get_start_time,
    get_trip_key,
)
from .claims import get_claim, is_abandoned, is_claimed, is_false_start
from .records import AssignmentContext, TripQuery

# Costs are in seconds of lateness. Buses are late more often than early, and by more.
EARLY_COST_RATIO = 2.0
EARLY_DEPARTURE_GRACE_S = 120.0  # few buses leave a terminal earlier than this, so more costs double again
MIN_LAYOVER_S = 120.0
EXPLAINED_COST_RATIO = 0.25  # of lateness that a late arrival from the previous trip accounts for
MAX_GUESS_COST_S = 1500.0
MAX_EARLY_S, MAX_TRIP_AGE_S = 1800.0, 6 * 3600.0  # before and after a trip's scheduled start
OTHER_PATTERN_COST_S = 120.0  # small, because a bus on a section that patterns have in common fits any of them
OTHER_ORIGIN_COST_S = 600.0
MID_ROUTE_COST_S = 300.0  # deviations vary more along a trip than at its start
MAX_CONFIDENT_COST_S = 290.0  # a trip that was assigned at a lower cost is good evidence of the bus's block
BLOCK_BONUS_S, CONFIDENT_BLOCK_BONUS_S = 150.0, 450.0
MAX_POSITIONING_S = 600.0  # from the end of the previous trip
DISPLACEMENT_COST_S = 60.0
ORIGIN_STOP_COUNT = 4  # a journey that starts within this many stops of a pattern's origin started there


@compile_step
def compute_deviation_cost_s(deviation_s: float) -> float:
    return deviation_s if deviation_s > 0 else -EARLY_COST_RATIO * deviation_s


@compile_step
def get_due_time(context: AssignmentContext, dated_trip: int, stop: int) -> float:
    """Return the timestamp at which `dated_trip` is due at `stop`, which may be another pattern's, or NaN."""
    node = to_int64(context.arrays.stops[stop].node)
    return get_scheduled_arrival(context.arrays, context.schedule, dated_trip, node)


@compile_step
def _is_near_origin(arrays: NetworkArrays, stop: StopRow, pattern: int) -> bool:
    """Return whether `stop` is among the first stops of `pattern`."""
    row = arrays.patterns[pattern]
    for stop_index in range(min(ORIGIN_STOP_COUNT, row.stop_count)):
        if arrays.stops[row.first_stop + stop_index].node == stop.node:
            return True
    return False


@compile_step
def _compute_pattern_cost_s(arrays: NetworkArrays, stop: StopRow, pattern: int) -> float:
    """Return the cost of assigning a trip of `pattern` to a bus that the tracker has at `stop`."""
    if pattern == stop.pattern:
        return 0.0
    if arrays.patterns[pattern].direction != arrays.patterns[stop.pattern].direction:
        return np.inf
    has_other_origin = _is_near_origin(arrays, stop, to_int64(stop.pattern)) and not _is_near_origin(
        arrays, stop, pattern
    )
    return OTHER_PATTERN_COST_S + (OTHER_ORIGIN_COST_S if has_other_origin else 0.0)


@compile_step
def _compute_time_cost_s(
    context: AssignmentContext, query: TripQuery, dated_trip: int, is_at_origin: bool, is_next_in_block: bool
) -> float:
    """Return the cost of the deviation of `query` from `dated_trip`, or NaN if that does not serve its stop."""
    deviation_s = query.time - get_due_time(context, dated_trip, to_int64(query.stop))
    cost_s = compute_deviation_cost_s(deviation_s)
    cost_s += EARLY_COST_RATIO * max(-deviation_s - EARLY_DEPARTURE_GRACE_S, 0.0) if is_at_origin else MID_ROUTE_COST_S
    if not is_next_in_block:
        return cost_s
    if query.completed_cost_s >= MAX_CONFIDENT_COST_S:
        return cost_s - BLOCK_BONUS_S
    has_just_arrived = is_at_origin and query.time - query.completed_at < MAX_POSITIONING_S
    if has_just_arrived and -MAX_EARLY_S < deviation_s < 0:
        return -CONFIDENT_BLOCK_BONUS_S  # it may be driving past the first stops to where it lays over
    scheduled_at = get_start_time(context.schedule, dated_trip)
    explained_s = min(query.completed_at + MIN_LAYOVER_S - scheduled_at, deviation_s)
    return cost_s - CONFIDENT_BLOCK_BONUS_S - (1 - EXPLAINED_COST_RATIO) * max(explained_s, 0.0)


@compile_step
def _add_claim_cost_s(context: AssignmentContext, query: TripQuery, dated_trip: int, cost_s: float) -> float:
    """Return `cost_s` with the cost of another journey's claim on `dated_trip`: infinity if that fits better."""
    claim = get_claim(context, dated_trip)
    if not is_claimed(context, dated_trip) or claim.journey == query.journey:
        return cost_s
    if is_false_start(context, dated_trip, query.received):
        return cost_s
    is_further_on = get_due_time(context, dated_trip, to_int64(query.stop)) >= claim.progress_s
    if is_further_on and is_abandoned(context, dated_trip, query.received):
        return cost_s  # probably the same bus, after a gap in its pings
    return cost_s + DISPLACEMENT_COST_S if cost_s + DISPLACEMENT_COST_S < claim.cost_s else np.inf


@compile_step
def guess_trip(context: AssignmentContext, query: TripQuery, required_pattern: int) -> tuple[int, float]:
    """Return the dated trip that best fits `query` and that no other bus fits better, or NO_TRIP, and its cost.

    If `required_pattern` is not negative, only its trips are considered.
    """
    arrays, schedule, stop = context.arrays, context.schedule, context.arrays.stops[query.stop]
    route = arrays.routes[arrays.patterns[stop.pattern].route]
    is_at_origin = _is_near_origin(arrays, stop, to_int64(stop.pattern))
    completed_key = get_trip_key(schedule, query.completed_trip)
    expected_trip = find_next_in_block(schedule, query.completed_trip) if query.completed_trip >= 0 else NO_TRIP
    best_trip, min_cost_s = NO_TRIP, MAX_GUESS_COST_S
    for member in range(route.first_active_pattern, route.first_active_pattern + route.active_pattern_count):
        pattern = to_int64(arrays.active_patterns[member])
        pattern_cost_s = _compute_pattern_cost_s(arrays, stop, pattern)
        if math.isinf(pattern_cost_s) or 0 <= required_pattern != pattern:
            continue
        for day in get_service_day_range(query.time):
            first = find_first_trip(schedule, pattern, day, query.time - MAX_TRIP_AGE_S)
            for index in range(first, find_first_trip(schedule, pattern, day, query.time + MAX_EARLY_S)):
                trip = get_dated_trip(schedule, index, day)
                if trip < 0 or get_trip_key(schedule, trip) == completed_key:
                    continue
                cost_s = pattern_cost_s + _compute_time_cost_s(
                    context, query, trip, is_at_origin, trip == expected_trip
                )
                cost_s = _add_claim_cost_s(context, query, trip, cost_s)
                if cost_s < min_cost_s:
                    best_trip, min_cost_s = trip, cost_s
    return best_trip, min_cost_s
