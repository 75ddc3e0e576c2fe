"""Claims on trips, which keep two buses from being assigned to the same one."""

import numpy as np

from ..jit import compile_step
from ..schedule.trips import NO_TRIP, ScheduleArrays, get_origin, get_trip, get_trip_key
from .records import NAMED_COST_S, AssignmentContext, TripClaim

# Ratios of a trip. A journey that ends before the first was a manoeuvre at the terminal, and releases its trip.
FALSE_START_RATIO, COMPLETE_RATIO = 0.12, 0.75
CLAIM_TIMEOUT_S = 300.0  # another journey may finish a trip whose bus has been silent or on no journey this long
FALSE_START_TIMEOUT_S = 180.0  # the same near the start of the trip


@compile_step
def compute_progress_ratio(schedule: ScheduleArrays, dated_trip: int, progress_s: float) -> float:
    """Return the ratio of the scheduled running time of `dated_trip` that has elapsed at the timestamp `progress_s`."""
    trip = get_trip(schedule, dated_trip)
    return (progress_s - get_origin(schedule, dated_trip) - trip.start_s) / max(trip.end_s - trip.start_s, 1)


@compile_step
def is_near_start(schedule: ScheduleArrays, dated_trip: int, progress_s: float) -> bool:
    """Return whether a bus that has reached `progress_s` on `dated_trip` may still be manoeuvring at the terminal."""
    return compute_progress_ratio(schedule, dated_trip, progress_s) < FALSE_START_RATIO


@compile_step
def get_claim(context: AssignmentContext, dated_trip: int) -> TripClaim:
    """Return the row for claims on `dated_trip`, which may hold the claim of another day."""
    return context.claims[get_trip(context.schedule, dated_trip).first_version]


@compile_step
def is_claimed(context: AssignmentContext, dated_trip: int) -> bool:
    return get_claim(context, dated_trip).trip_key == get_trip_key(context.schedule, dated_trip)


@compile_step
def is_abandoned(context: AssignmentContext, dated_trip: int, now: float) -> bool:
    """Return whether the journey that claimed `dated_trip` has stopped well before its end."""
    claim = get_claim(context, dated_trip)
    progress_ratio = compute_progress_ratio(context.schedule, dated_trip, claim.progress_s)
    return now - claim.running_at >= CLAIM_TIMEOUT_S and progress_ratio < COMPLETE_RATIO


@compile_step
def is_false_start(context: AssignmentContext, dated_trip: int, now: float) -> bool:
    """Return whether the journey that claimed `dated_trip` has stopped near its start."""
    claim = get_claim(context, dated_trip)
    has_stopped = now - claim.running_at > FALSE_START_TIMEOUT_S
    return has_stopped and is_near_start(context.schedule, dated_trip, claim.progress_s)


@compile_step
def release_trip(context: AssignmentContext, slot: int) -> None:
    """Remove the trip of the vehicle in `slot`, and its claim on it."""
    vehicle = context.vehicles[slot]
    if vehicle.trip >= 0 and get_claim(context, vehicle.trip).journey == vehicle.journey:
        get_claim(context, vehicle.trip).trip_key = 0
    vehicle.trip, vehicle.cost_s = NO_TRIP, np.inf


@compile_step
def claim_trip(context: AssignmentContext, slot: int, dated_trip: int, cost_s: float) -> None:
    """Assign `dated_trip` to the journey of the vehicle in `slot`, instead of the trip that it had."""
    release_trip(context, slot)
    vehicle, claim = context.vehicles[slot], get_claim(context, dated_trip)
    # Only a named trip displaces a guess: a better guess is not certain enough to change another journey's trip.
    if is_claimed(context, dated_trip) and cost_s == NAMED_COST_S and claim.cost_s != NAMED_COST_S:
        holder = context.vehicles[claim.vehicle]
        if claim.vehicle != slot and holder.journey == claim.journey:
            holder.trip, holder.cost_s = NO_TRIP, np.inf
    vehicle.trip, vehicle.cost_s = dated_trip, cost_s
    claim.trip_key, claim.cost_s = get_trip_key(context.schedule, dated_trip), cost_s
    claim.journey, claim.vehicle = vehicle.journey, slot
