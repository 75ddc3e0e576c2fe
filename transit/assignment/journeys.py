"""Gives a journey its trip: the one that the feed names, if that is plausible, and otherwise a guess."""

import math

import numpy as np

from ..jit import compile_step, to_int64
from ..schedule.trips import NO_TRIP, get_end_time, get_trip, get_trip_key
from ..tracking.records import Fix
from .claims import (
    COMPLETE_RATIO,
    claim_trip,
    compute_progress_ratio,
    get_claim,
    is_abandoned,
    is_claimed,
    is_near_start,
    release_trip,
)
from .matching import compute_deviation_cost_s, get_due_time, guess_trip
from .records import NAMED_COST_S, NO_ID, UNKNOWN_ID, AssignmentContext, ReportedTrip, TripQuery, VehicleAssignment
from .reported import find_named_trip, is_frequency_template

MAX_NAMED_COST_S = 2700.0  # a bus that deviates more from the trip that it names has a wrong id
# After this many journeys in a row with ids that the schedule lacks, the route's ids are taken to be of another scheme.
MAX_UNKNOWN_ID_COUNT = 3
MAX_START_DELAY_S = 900.0  # a bus that loses this much time near the start of its trip has taken its layover there
MAX_EARLY_START_S = 600.0  # a bus that goes beyond the start of its trip this early is running another one


@compile_step
def _is_plausible_id(context: AssignmentContext, query: TripQuery, named_trip: int) -> bool:
    """Return false if the id of `named_trip` is stale, wrong, or another bus's."""
    is_stale = get_trip_key(context.schedule, named_trip) == get_trip_key(context.schedule, query.completed_trip)
    deviation_s = query.time - get_due_time(context, named_trip, to_int64(query.stop))
    if is_stale or not compute_deviation_cost_s(deviation_s) <= MAX_NAMED_COST_S:
        return False
    is_taken = is_claimed(context, named_trip) and get_claim(context, named_trip).cost_s == NAMED_COST_S
    return not is_taken or is_abandoned(context, named_trip, query.received)


@compile_step
def _can_resume_trip(context: AssignmentContext, vehicle: VehicleAssignment, query: TripQuery, named_trip: int) -> bool:
    """Return whether the new journey of `query`, whose pings name `named_trip`, continues `vehicle.trip`."""
    schedule, stop = context.schedule, context.arrays.stops[query.stop]
    is_other_trip = named_trip >= 0 and get_trip_key(schedule, named_trip) != get_trip_key(schedule, vehicle.trip)
    if is_other_trip and _is_plausible_id(context, query, named_trip):
        return False
    due_at = get_due_time(context, vehicle.trip, to_int64(query.stop))
    pattern, trip = context.arrays.patterns[stop.pattern], get_trip(schedule, vehicle.trip)
    is_continuing = stop.pattern != trip.pattern and query.stop < pattern.first_stop + pattern.stop_count - 1
    if is_continuing and due_at >= get_end_time(schedule, vehicle.trip):
        return False  # a following trip in the same direction starts at the last stop
    progress_ratio = compute_progress_ratio(schedule, vehicle.trip, vehicle.progress_s)
    return due_at >= vehicle.progress_s or (progress_ratio < COMPLETE_RATIO and not math.isnan(due_at))


@compile_step
def _start_journey(context: AssignmentContext, slot: int, query: TripQuery, named_trip: int) -> None:
    """Make `query.journey` the vehicle's journey. It keeps the earlier one's trip if it resumes that further on."""
    vehicle = context.vehicles[slot]
    vehicle.previous_journey, vehicle.previous_trip = vehicle.journey, vehicle.trip
    is_resumed = False
    if vehicle.trip >= 0:
        if is_near_start(context.schedule, vehicle.trip, vehicle.progress_s):
            release_trip(context, slot)
        elif _can_resume_trip(context, vehicle, query, named_trip):
            is_resumed = True
        else:
            vehicle.completed_trip, vehicle.completed_at = vehicle.trip, vehicle.running_at
            vehicle.completed_cost_s = vehicle.cost_s
    if not is_resumed:
        vehicle.trip, vehicle.cost_s, vehicle.guessed_stop = NO_TRIP, np.inf, -1
    elif get_claim(context, vehicle.trip).journey == vehicle.journey:
        get_claim(context, vehicle.trip).journey = query.journey
    vehicle.journey = query.journey


@compile_step
def _assign_guess(context: AssignmentContext, fix: Fix, reported: ReportedTrip, query: TripQuery) -> None:
    if reported.first_trip == UNKNOWN_ID and context.unknown_id_counts[fix.route] <= MAX_UNKNOWN_ID_COUNT:
        return  # an added trip
    is_template = is_frequency_template(context.schedule, reported)
    pattern = to_int64(context.schedule.trips[reported.first_trip].pattern) if is_template else -1
    trip, cost_s = guess_trip(context, query, pattern)
    if trip >= 0:
        claim_trip(context, to_int64(fix.vehicle), trip, cost_s)
        context.vehicles[fix.vehicle].guessed_deviation_s = query.time - get_due_time(
            context, trip, to_int64(query.stop)
        )


@compile_step
def _is_guess_refuted(context: AssignmentContext, vehicle: VehicleAssignment, query: TripQuery) -> bool:
    """Return whether the start of the journey shows that its departure was mistaken for positioning, or the reverse."""
    is_guess = vehicle.trip >= 0 and vehicle.cost_s != NAMED_COST_S
    if not (is_guess and is_near_start(context.schedule, vehicle.trip, vehicle.progress_s)):
        return False
    due_at = get_due_time(context, vehicle.trip, to_int64(query.stop))
    deviation_s = query.time - due_at
    has_laid_over = deviation_s - max(vehicle.guessed_deviation_s, 0.0) > MAX_START_DELAY_S
    return has_laid_over or (
        deviation_s < -MAX_EARLY_START_S and not is_near_start(context.schedule, vehicle.trip, due_at)
    )


@compile_step
def _record_progress(context: AssignmentContext, slot: int, query: TripQuery) -> None:
    vehicle = context.vehicles[slot]
    due_at, claim = get_due_time(context, vehicle.trip, to_int64(query.stop)), get_claim(context, vehicle.trip)
    if not math.isnan(due_at):
        vehicle.progress_s = due_at
    if claim.journey == vehicle.journey:
        claim.running_at, claim.progress_s = vehicle.running_at, vehicle.progress_s


@compile_step
def update_journey(context: AssignmentContext, fix: Fix, reported: ReportedTrip, query: TripQuery) -> None:
    """Assign a trip to the journey of `query` if it has none, or if its guess is overruled."""
    slot, vehicle = to_int64(fix.vehicle), context.vehicles[fix.vehicle]
    if query.journey != vehicle.journey:
        query.completed_trip = vehicle.completed_trip
        _start_journey(context, slot, query, find_named_trip(context.schedule, reported, fix.time))
        if reported.first_trip == UNKNOWN_ID:
            context.unknown_id_counts[fix.route] += 1
        elif reported.first_trip != NO_ID:
            context.unknown_id_counts[fix.route] = 0
    vehicle.running_at = fix.received
    if _is_guess_refuted(context, vehicle, query):
        release_trip(context, slot)
        vehicle.guessed_stop, vehicle.completed_cost_s = -1, np.inf  # its block is now in doubt
    query.completed_trip, query.completed_at = vehicle.completed_trip, vehicle.completed_at
    query.completed_cost_s = vehicle.completed_cost_s
    if vehicle.cost_s != NAMED_COST_S:
        named_trip = find_named_trip(context.schedule, reported, fix.time)
        if named_trip >= 0 and _is_plausible_id(context, query, named_trip):
            claim_trip(context, slot, named_trip, NAMED_COST_S)
    if vehicle.trip < 0 and query.stop != vehicle.guessed_stop:
        vehicle.guessed_stop = query.stop
        _assign_guess(context, fix, reported, query)
    if vehicle.trip >= 0:
        _record_progress(context, slot, query)
