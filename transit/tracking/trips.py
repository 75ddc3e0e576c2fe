"""Uses the feed's trip id to constrain a journey: within one trip, a bus neither turns round nor restarts."""

from ..jit import compile_step
from ..network.index import NetworkArrays, get_stop_index, get_visit_stop
from .imputation import MAX_DENSE_GAP_S
from .records import EncodedPing, StopEvent, Track, VehicleState

NO_TRIP = 0
# A bus can keep the id of a trip that it has left, so this much progress on another pattern outweighs it.
OVERRIDE_FIX_COUNT = 3
OVERRIDE_PROGRESS_M = 1500.0


@compile_step
def record_trip(vehicle: VehicleState, ping: EncodedPing) -> None:
    if ping.trip != vehicle.trip:
        vehicle.trip, vehicle.trip_started_at = ping.trip, ping.time


@compile_step
def is_same_trip_since(vehicle: VehicleState, time: float) -> bool:
    return vehicle.trip != NO_TRIP and vehicle.trip_started_at <= time


@compile_step
def has_new_trip(vehicle: VehicleState, track: Track) -> bool:
    return vehicle.trip != NO_TRIP and track.trip != NO_TRIP and vehicle.trip != track.trip


@compile_step
def is_overruled_by_trip(vehicle: VehicleState, track: Track, candidate: Track) -> bool:
    """Return whether `candidate` has too few sparse fixes to end a `track` whose trip id the feed still reports."""
    if track.trip == NO_TRIP or vehicle.trip != track.trip or not vehicle.poll_s > MAX_DENSE_GAP_S:
        return False
    progress_m = candidate.position - candidate.trail_m[0]
    return candidate.point_count < OVERRIDE_FIX_COUNT or progress_m < OVERRIDE_PROGRESS_M


@compile_step
def resume_journey(arrays: NetworkArrays, track: Track, visit: StopEvent, candidate: Track) -> None:
    """Give `candidate` the journey id of `track`, if it continues beyond the last `visit` with the same trip id."""
    if track.trip == NO_TRIP or candidate.trip != track.trip or visit.journey != track.journey:
        return
    pattern = arrays.patterns[candidate.pattern]
    stop_index = get_stop_index(arrays, pattern, arrays.stops[visit.stop].node)
    if stop_index < 0 or pattern.lap_m:
        return
    if candidate.trail_m[0] >= get_visit_stop(arrays, pattern, stop_index).arrive_m:
        candidate.journey, candidate.visit_shift = track.journey, visit.visit - stop_index
