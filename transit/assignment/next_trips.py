"""Finds the trip that a bus will start next."""

import math

from ..jit import compile_step, to_int64
from ..schedule.trips import NO_TRIP, find_next_in_block, get_trip
from ..tracking.records import LAYOVER, STARTING, UNCONFIRMED, Fix
from .claims import compute_progress_ratio, is_claimed, is_near_start
from .matching import ORIGIN_STOP_COUNT, get_due_time, guess_trip
from .records import NO_ID, AssignmentContext, ReportedTrip, TripQuery
from .reported import find_named_trip

PULL_OUT_LEAD_S = 240.0  # a bus that waits at a terminal, with no earlier trip, is expected to leave this much later
MAX_OVERDUE_RATIO = 0.5  # of a trip's running time. Later than that, the id of a bus between journeys is stale.


@compile_step
def _find_unclaimed_next_trip(context: AssignmentContext, dated_trip: int, route: int) -> int:
    """Return the trip after `dated_trip` in its block, END_OF_BLOCK, or NO_TRIP if another bus of `route` has it."""
    next_trip = find_next_in_block(context.schedule, dated_trip)
    if next_trip < 0:
        return next_trip
    # Claims on other routes are ignored, because those may be on another partition.
    is_on_route = context.arrays.patterns[get_trip(context.schedule, next_trip).pattern].route == route
    return NO_TRIP if is_on_route and is_claimed(context, next_trip) else next_trip


@compile_step
def _guess_first_trip(context: AssignmentContext, fix: Fix, query: TripQuery) -> int:
    """Return the trip that a bus with no earlier one is waiting to start, or NO_TRIP if it is not at an origin."""
    if fix.stop < 0 or fix.stop - context.arrays.patterns[fix.pattern].first_stop >= ORIGIN_STOP_COUNT:
        return NO_TRIP
    query.time = fix.time + fix.usual_s + (PULL_OUT_LEAD_S if fix.phase == LAYOVER else 0.0)
    query.journey, query.stop, query.completed_trip = fix.journey, fix.stop, NO_TRIP
    return guess_trip(context, query, -1)[0]


@compile_step
def _find_next_trip(context: AssignmentContext, fix: Fix, reported: ReportedTrip, query: TripQuery) -> int:
    """Return the dated trip that the bus of `fix` will start next, END_OF_BLOCK, or NO_TRIP if that is unknown."""
    schedule, vehicle = context.schedule, context.vehicles[fix.vehicle]
    is_between_journeys = fix.journey < 0 or fix.journey != vehicle.journey
    named_trip = find_named_trip(schedule, reported, fix.time) if is_between_journeys else NO_TRIP
    is_named_trip_free = named_trip >= 0 and not is_claimed(context, named_trip)
    # An unconfirmed bus may be anywhere along its trip, as when the feed has just started.
    if is_named_trip_free and (
        fix.phase == UNCONFIRMED or compute_progress_ratio(schedule, named_trip, fix.time) < MAX_OVERDUE_RATIO
    ):
        return named_trip
    if vehicle.trip < 0:
        is_unnamed = is_between_journeys and reported.first_trip == NO_ID
        return _guess_first_trip(context, fix, query) if is_unnamed else NO_TRIP
    if is_between_journeys and fix.phase == LAYOVER and is_near_start(schedule, vehicle.trip, vehicle.progress_s):
        return vehicle.trip  # after a false start
    return _find_unclaimed_next_trip(context, vehicle.trip, to_int64(fix.route))


@compile_step
def set_fix_trips(context: AssignmentContext, fix: Fix, reported: ReportedTrip, query: TripQuery) -> None:
    """Set `trip` and `next_trip` in `fix`."""
    vehicle = context.vehicles[fix.vehicle]
    fix.trip, fix.next_trip = vehicle.trip, _find_next_trip(context, fix, reported, query)
    if fix.phase < STARTING or fix.journey == vehicle.journey:
        return
    # The bus is starting a journey that the tracker has not yet confirmed.
    if fix.next_trip >= 0 and not math.isnan(get_due_time(context, fix.next_trip, to_int64(fix.stop))):
        fix.trip, fix.next_trip = fix.next_trip, find_next_in_block(context.schedule, fix.next_trip)
    else:
        fix.trip = NO_TRIP
