"""Advances a journey through branches and detours, and detects its end."""

import math

import numpy as np

from ..jit import compile_step, to_int64
from ..network.index import NetworkArrays, get_lap_offset_m, get_stop_index, get_visit_stop
from ..settings import TrackingSettings
from .imputation import MAX_DENSE_GAP_S, advance_track, classify_method, close_visit, end_journey, skip_stops
from .journey_start import LAYOVER_STATUS, is_near_terminal, prepend_trail_point
from .offsets import get_last_stop, get_travel_s
from .positioning import locate_ping
from .records import EXTRAPOLATED, EncodedPing, StopEvent, Track, TrackerOutput, VehicleState
from .trips import has_new_trip

MAX_BACKWARD_M = 80.0
MIN_DETOUR_M = 150.0
MIN_DETOUR_S = 45.0  # a shorter excursion is a GPS error
MAX_BACKTRACK_M = 1500.0
MIN_SHORTCUT_M = 1000.0
MAX_SPEED_RATIO = 3.0  # to the usual speed


@compile_step
def _try_pattern(
    arrays: NetworkArrays, track: Track, pattern_index: int, ping: EncodedPing, settings: TrackingSettings
) -> float:
    """Move `track` to pattern `pattern_index` at its last stop, if `ping` fits there. Return the position, or NaN."""
    old_pattern, new_pattern = arrays.patterns[track.pattern], arrays.patterns[pattern_index]
    last_visit = max(track.visit - 1, 0)
    stop = get_visit_stop(arrays, old_pattern, last_visit)
    stop_index = get_stop_index(arrays, new_pattern, stop.node)
    is_end_of_line = stop_index == new_pattern.stop_count - 1 and not new_pattern.lap_m
    if pattern_index == track.pattern or stop_index < 0 or is_end_of_line:
        return np.nan
    new_stop = get_visit_stop(arrays, new_pattern, stop_index)
    shift_m = new_stop.offset - stop.offset - get_lap_offset_m(old_pattern, last_visit)
    original = track.pattern, track.position, track.visit
    track.pattern = pattern_index
    track.position += shift_m
    track.visit += stop_index - last_visit
    position, _ = locate_ping(arrays, track, ping, MAX_BACKWARD_M, settings)
    if math.isnan(position):
        track.pattern, track.position, track.visit = original
    else:
        track.visit_shift -= stop_index - last_visit
        track.still_m += shift_m
    return position


@compile_step
def _locate_on_route(
    arrays: NetworkArrays, track: Track, vehicle: VehicleState, ping: EncodedPing, settings: TrackingSettings
) -> float:
    """Return the position of `ping`, switching `track` to another pattern of the route if needed, or NaN."""
    if ping.pattern >= 0 and ping.pattern != track.pattern:
        position = _try_pattern(arrays, track, to_int64(ping.pattern), ping, settings)
        if not math.isnan(position):
            return position
    position, distance = locate_ping(arrays, track, ping, MAX_BACKWARD_M, settings)
    route = arrays.routes[ping.route]
    for entry in range(route.first_active_pattern, route.first_active_pattern + route.active_pattern_count):
        if not math.isnan(position):
            break
        position = _try_pattern(arrays, track, to_int64(arrays.active_patterns[entry]), ping, settings)
    if math.isnan(position) and distance > MIN_DETOUR_M:
        vehicle.is_off_route = True
    return position


@compile_step
def _get_end_m(arrays: NetworkArrays, track: Track) -> float:
    """Return the position at which `track` arrives at its last stop. A ring has none, so it is infinite."""
    pattern = arrays.patterns[track.pattern]
    return np.inf if pattern.lap_m else get_last_stop(arrays, pattern).arrive_m


@compile_step
def _is_shortcut(arrays: NetworkArrays, track: Track, position: float, time: float) -> bool:
    """Return whether `position` is further round a ring than the bus could have driven by `time`.

    On a ring every position is ahead, so a short turn looks like fast progress.
    """
    pattern = arrays.patterns[track.pattern]
    if not pattern.lap_m or position - track.position < MIN_SHORTCUT_M:
        return False
    usual_s = get_travel_s(arrays, pattern, track.position, position)
    return usual_s > MAX_SPEED_RATIO * (time - track.located_at + MIN_DETOUR_S)


@compile_step
def _handle_trip_change(
    arrays: NetworkArrays,
    output: TrackerOutput,
    track: Track,
    visit: StopEvent,
    vehicle: VehicleState,
    is_layover: bool,
) -> None:
    """Adopt the vehicle's new trip id, or end the journey.

    Trip ids change slightly early or late, so only a layover where the id changed ends a journey mid-route.
    """
    pattern = arrays.patterns[track.pattern]
    if is_near_terminal(arrays, track):
        if 2 * track.position < get_last_stop(arrays, pattern).offset or pattern.lap_m:
            track.trip = vehicle.trip
    elif track.still_at > vehicle.trip_started_at or not has_new_trip(vehicle, track):
        track.trip = vehicle.trip
    elif is_layover:
        end_journey(output, track, visit)


@compile_step
def advance_journey(
    arrays: NetworkArrays,
    output: TrackerOutput,
    track: Track,
    visit: StopEvent,
    vehicle: VehicleState,
    ping: EncodedPing,
    settings: TrackingSettings,
) -> bool:
    """Advance the active `track` to `ping`, and return whether the ping matched it."""
    located_at = vehicle.located_at
    position = _locate_on_route(arrays, track, vehicle, ping, settings)
    if math.isnan(position):
        if vehicle.unmatched_at <= track.located_at:
            vehicle.unmatched_at = ping.time
        return False
    is_detour = vehicle.is_off_route and located_at - track.located_at > MIN_DETOUR_S
    if is_detour or _is_shortcut(arrays, track, position, located_at):
        # Back from a detour or a short turn: the stops in between were not served.
        if track.at_stop:
            close_visit(output, track, visit, np.nan, EXTRAPOLATED)
        skip_stops(arrays, track, position - settings.corridor_m)
        track.position, track.located_at = max(track.position, position - settings.corridor_m), located_at
        method = EXTRAPOLATED
    else:
        method = classify_method(located_at - track.located_at, settings)
    vehicle.is_off_route = False
    track.lat, track.lon = ping.lat, ping.lon
    advance_track(arrays, output, track, visit, position, located_at, method)

    is_layover = ping.status == LAYOVER_STATUS or located_at - track.still_at >= settings.layover_s
    if track.pattern >= 0 and is_layover and _get_end_m(arrays, track) - track.position <= settings.terminal_m:
        # Buses often lay over just before the last stop. The arrival time is when they stopped moving.
        track.located_at = max(track.still_at, visit.arrival, visit.arrival if track.at_stop else visit.departure)
        advance_track(arrays, output, track, visit, _get_end_m(arrays, track), track.located_at, EXTRAPOLATED)
    if track.pattern >= 0 and track.trip != vehicle.trip:
        _handle_trip_change(arrays, output, track, visit, vehicle, is_layover)
    return True


@compile_step
def is_backtrack(arrays: NetworkArrays, track: Track, candidate: Track) -> bool:
    """Return whether `candidate` is slightly behind `track` on its pattern, as after a fix that was too far ahead."""
    if candidate.pattern != track.pattern:
        return False
    lap_m = arrays.patterns[track.pattern].lap_m
    behind_m = (track.position - candidate.position) % lap_m if lap_m else track.position - candidate.position
    return 0 <= behind_m <= min(MAX_BACKTRACK_M, _get_end_m(arrays, track) / 2)


@compile_step
def impute_turnaround(
    arrays: NetworkArrays,
    output: TrackerOutput,
    track: Track,
    visit: StopEvent,
    candidate: Track,
    vehicle: VehicleState,
    settings: TrackingSettings,
) -> None:
    """Impute the end of `track` and the start of `candidate`, if both fit in one polling gap."""
    old_pattern, new_pattern = arrays.patterns[track.pattern], arrays.patterns[candidate.pattern]
    is_continuing = old_pattern.direction == new_pattern.direction and candidate.position > track.position / 2
    # Between sparse fixes, a bus that has turned round is as far from its path as one on a detour.
    has_turned = has_new_trip(vehicle, track) and vehicle.poll_s > MAX_DENSE_GAP_S
    if old_pattern.lap_m or is_continuing or (vehicle.is_off_route and not has_turned):
        return
    start_m = get_visit_stop(arrays, new_pattern, 0).offset
    remaining_s = get_travel_s(arrays, old_pattern, track.position, _get_end_m(arrays, track))
    initial_s = max(0.0, get_travel_s(arrays, new_pattern, start_m, candidate.trail_m[0]))
    gap_s = vehicle.unmatched_at - track.located_at
    if remaining_s + initial_s > 1.5 * gap_s + 60:
        return
    time_scale = min(1.0, gap_s / (remaining_s + initial_s))
    ended_at = track.located_at + time_scale * remaining_s
    advance_track(arrays, output, track, visit, _get_end_m(arrays, track), ended_at, EXTRAPOLATED)
    end_journey(output, track, visit)
    if candidate.point_count == 1 and candidate.position - start_m > settings.terminal_m:
        prepend_trail_point(candidate, start_m, candidate.located_at - time_scale * initial_s)
        candidate.is_extrapolated = True
