"""Detects the start of a journey. A bus is only a candidate until it has made progress beyond the terminal."""

import math

import numpy as np

from ..jit import compile_step
from ..network.index import NetworkArrays, get_visit_stop, has_visit
from ..network.model import METRES_PER_DEGREE
from ..pings import ServiceStatus
from ..settings import TrackingSettings
from .imputation import MIN_PROGRESS_M, advance_track, classify_method, move_track, open_visit, skip_stops
from .offsets import get_depart_m, get_last_stop, get_travel_s
from .pattern_matching import find_previous_position, match_pattern
from .positioning import has_distance, has_geometry, is_next_stop, locate_ping
from .records import EXTRAPOLATED, MAX_TRAIL_POINTS, ORIGIN, EncodedPing, StopEvent, Track, TrackerOutput, VehicleState
from .trips import NO_TRIP

LAYOVER_STATUS = int(ServiceStatus.LAYOVER)
MAX_CANDIDATE_BACKWARD_M = 30.0
LAYOVER_RADIUS_M = 1000.0  # buses often lay over on a street near their terminal


@compile_step
def is_at_origin(arrays: NetworkArrays, track: Track, position: float, settings: TrackingSettings) -> bool:
    """Return whether `position` is at the terminal where the pattern starts, or where a ring's laps join."""
    pattern = arrays.patterns[track.pattern]
    from_start_m = position - get_visit_stop(arrays, pattern, 0).offset
    if pattern.lap_m:
        return (from_start_m + settings.terminal_m) % pattern.lap_m <= 2 * settings.terminal_m
    return from_start_m <= settings.terminal_m


@compile_step
def _append_trail_point(candidate: Track, position: float, time: float) -> None:
    """Append a point to the trail, or replace the last one if the bus is stationary or the trail is full."""
    point_count = candidate.point_count
    is_stationary = point_count >= 2 and position - candidate.trail_m[point_count - 2] < MIN_PROGRESS_M
    point = point_count - 1 if is_stationary or point_count == MAX_TRAIL_POINTS else point_count
    candidate.trail_m[point], candidate.trail_at[point] = position, time
    candidate.point_count = point + 1


@compile_step
def prepend_trail_point(candidate: Track, position: float, time: float) -> None:
    """Insert a point before the only point in the trail of `candidate`."""
    candidate.trail_m[1], candidate.trail_at[1] = candidate.trail_m[0], candidate.trail_at[0]
    candidate.trail_m[0], candidate.trail_at[0] = position, time
    candidate.point_count = 2


@compile_step
def _init_candidate(
    arrays: NetworkArrays,
    candidate: Track,
    vehicle: VehicleState,
    ping: EncodedPing,
    previous_end_at: float,
    settings: TrackingSettings,
) -> None:
    """Match `ping` to a pattern, and restart `candidate` there with a new journey id."""
    candidate.pattern, position = match_pattern(arrays, vehicle, ping, settings)
    if candidate.pattern < 0:
        return
    candidate.journey = (ping.key + int(ping.time * 1000)) & 0x7FFF_FFFF_FFFF_FFFF
    candidate.position = candidate.still_m = position
    candidate.located_at = candidate.still_at = vehicle.located_at
    candidate.visit = candidate.visit_shift = candidate.point_count = 0
    candidate.at_stop = candidate.is_extrapolated = False
    _append_trail_point(candidate, position, vehicle.located_at)
    if not has_distance(ping) and ping.status != LAYOVER_STATUS and vehicle.previous_at >= previous_end_at:
        previous_position = find_previous_position(arrays, candidate, vehicle, settings)
        if not math.isnan(previous_position):
            prepend_trail_point(candidate, previous_position, vehicle.previous_at)


@compile_step
def update_candidate(
    arrays: NetworkArrays,
    candidate: Track,
    vehicle: VehicleState,
    ping: EncodedPing,
    previous_end_at: float,
    settings: TrackingSettings,
) -> None:
    """Advance `candidate` to `ping`, or restart it. Fixes before `previous_end_at` belong to the previous journey."""
    position = np.nan
    if candidate.pattern >= 0:
        position, _ = locate_ping(arrays, candidate, ping, MAX_CANDIDATE_BACKWARD_M, settings)
    if math.isnan(position):
        _init_candidate(arrays, candidate, vehicle, ping, previous_end_at, settings)
    else:
        move_track(candidate, position, vehicle.located_at)
        # A layover clears the trail, so that manoeuvring at a terminal produces one departure.
        if ping.status == LAYOVER_STATUS or vehicle.located_at - candidate.still_at >= settings.layover_s:
            candidate.position, candidate.point_count, candidate.is_extrapolated = position, 0, False
            candidate.visit = 0
        _append_trail_point(candidate, candidate.position, vehicle.located_at)
    if candidate.pattern >= 0:
        candidate.lat, candidate.lon = ping.lat, ping.lon
        skip_stops(arrays, candidate, candidate.position)


@compile_step
def is_on_other_pattern(arrays: NetworkArrays, candidate: Track, ping: EncodedPing) -> bool:
    """Return whether `candidate` is in the direction of the trip that `ping` names, but not on its pattern."""
    is_named = ping.trip != NO_TRIP and ping.pattern >= 0
    return (
        is_named
        and candidate.pattern != ping.pattern
        and arrays.patterns[candidate.pattern].direction == ping.direction
    )


@compile_step
def is_awaiting_trip(arrays: NetworkArrays, candidate: Track, ping: EncodedPing) -> bool:
    """Return whether the bus is near the start of its labelled trip, and the feed shows that it has not begun it."""
    if ping.pattern < 0 or has_distance(ping):
        return False
    pattern = arrays.patterns[ping.pattern]
    if pattern.lap_m or not has_geometry(pattern, ping):
        return False
    is_first_stop_next = is_next_stop(get_visit_stop(arrays, pattern, 0), ping)
    if is_next_stop(get_last_stop(arrays, pattern), ping) or not (
        is_first_stop_next or is_on_other_pattern(arrays, candidate, ping)
    ):
        return False
    segment = arrays.segments[pattern.first_segment]
    east, north = ping.lon * pattern.east_m - segment.x, ping.lat * METRES_PER_DEGREE - segment.y
    return east * east + north * north < LAYOVER_RADIUS_M**2


@compile_step
def is_near_terminal(arrays: NetworkArrays, track: Track) -> bool:
    """Return whether `track` is close enough to an end of its pattern that a long standstill is a layover."""
    pattern = arrays.patterns[track.pattern]
    start_m, end_m = get_visit_stop(arrays, pattern, 0).offset, get_last_stop(arrays, pattern).offset
    if pattern.lap_m:
        from_start_m = (track.position - start_m) % pattern.lap_m
        return min(from_start_m, pattern.lap_m - from_start_m) < min(LAYOVER_RADIUS_M, pattern.lap_m / 10)
    return min(track.position - start_m, end_m - track.position) < min(LAYOVER_RADIUS_M, (end_m - start_m) / 10)


@compile_step
def has_departed(arrays: NetworkArrays, candidate: Track, settings: TrackingSettings) -> bool:
    """Return whether `candidate` has progressed by `terminal_m` and is beyond the origin terminal."""
    progress_m = candidate.position - candidate.trail_m[0]
    return progress_m >= settings.terminal_m and not is_at_origin(arrays, candidate, candidate.position, settings)


@compile_step
def start_journey(
    arrays: NetworkArrays, output: TrackerOutput, track: Track, visit: StopEvent, settings: TrackingSettings
) -> None:
    """Convert the trail of `track`, which was a candidate until now, into the journey's first stop events."""
    pattern = arrays.patterns[track.pattern]
    track.position, track.located_at, track.visit = track.trail_m[0], track.trail_at[0], 0
    skip_stops(arrays, track, track.position)
    if track.visit > 0 and has_visit(pattern, track.visit) and is_at_origin(arrays, track, track.position, settings):
        track.visit -= 1
        boundary_m = get_depart_m(arrays, pattern, track.visit)
        open_visit(arrays, track, visit, np.nan, ORIGIN)
        if track.position > boundary_m:
            track.located_at -= get_travel_s(arrays, pattern, boundary_m, track.position)
            track.position = boundary_m
            advance_track(arrays, output, track, visit, track.trail_m[0], track.trail_at[0], EXTRAPOLATED)
    for point in range(1, track.point_count):
        gap_s = track.trail_at[point] - track.located_at
        method = EXTRAPOLATED if point == 1 and track.is_extrapolated else classify_method(gap_s, settings)
        if track.pattern >= 0:
            advance_track(arrays, output, track, visit, track.trail_m[point], track.trail_at[point], method)
