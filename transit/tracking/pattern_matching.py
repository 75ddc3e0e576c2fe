"""Finds the most likely pattern, and the position on it, for a bus that is not yet matched to one."""

import math

import numpy as np

from ..jit import compile_step
from ..network.index import NetworkArrays, PatternRow, get_visit_stop
from ..settings import TrackingSettings
from .offsets import get_last_stop
from .positioning import (
    MIN_COURSE_DISTANCE_M,
    SPARSE_GAP_S,
    get_position_before_stop,
    has_distance,
    has_geometry,
    is_next_stop,
)
from .projection import ProjectionQuery, project_onto_path
from .records import EncodedPing, Track, VehicleState
from .trips import is_same_trip_since
from .validation import compute_displacement

# Costs, in metres of distance from the path. A bus's course outweighs its label, which lags at terminals.
COURSE_COST_M = 40.0
OTHER_DIRECTION_COST_M = 50.0
OTHER_PATTERN_COST_M = 25.0
PATTERN_END_COST_M = 60.0
REVERSED_COST_M = 2 * COURSE_COST_M
LESS_FREQUENT_COST_M = 15.0
MAX_NO_DIRECTION_COST_M = 1000.0


@compile_step
def _build_query(
    vehicle: VehicleState, ping: EncodedPing, pattern: PatternRow, settings: TrackingSettings
) -> ProjectionQuery:
    """Return a query that projects `ping` anywhere on `pattern`, with the course from its movement or heading."""
    east, north = compute_displacement(vehicle.previous_lat, vehicle.previous_lon, ping.lat, ping.lon)
    moved_m = math.sqrt(east * east + north * north)
    if moved_m > MIN_COURSE_DISTANCE_M and vehicle.moved_at - vehicle.previous_at <= SPARSE_GAP_S:
        east, north = east * COURSE_COST_M / moved_m, north * COURSE_COST_M / moved_m
    elif math.isnan(ping.heading):
        east = north = 0.0
    else:
        heading = math.radians(np.float64(ping.heading))
        east, north = math.sin(heading) * COURSE_COST_M / 4, math.cos(heading) * COURSE_COST_M / 4
    max_position = pattern.lap_m if pattern.lap_m else np.inf
    return ProjectionQuery(ping.lat, ping.lon, -np.inf, max_position, np.nan, east, north, settings.corridor_m)


@compile_step
def _fit_pattern(
    arrays: NetworkArrays, pattern: PatternRow, ping: EncodedPing, query: ProjectionQuery
) -> tuple[float, float]:
    """Return the position of `ping` on `pattern` and its cost, both in metres, or NaN and infinity."""
    gps_position, cost = np.nan, np.inf
    if has_geometry(pattern, ping):
        gps_position, cost, _ = project_onto_path(arrays, pattern, query)
        if not has_distance(ping):
            return gps_position, cost
    feed_position = np.nan
    if ping.next_stop >= 0 and (ping.direction < 0 or ping.direction == pattern.direction):
        for stop_index in range(pattern.stop_count):
            if is_next_stop(get_visit_stop(arrays, pattern, stop_index), ping):
                visit = pattern.stop_count if stop_index == 0 and pattern.lap_m else stop_index
                position = get_position_before_stop(arrays, pattern, visit, ping.distance)
                if math.isnan(feed_position) or abs(position - gps_position) < abs(feed_position - gps_position):
                    feed_position = position
    if math.isnan(feed_position):
        return np.nan, np.inf
    return feed_position, min(cost, MAX_NO_DIRECTION_COST_M) if ping.direction < 0 else 0.0


@compile_step
def _project_previous_fix(
    arrays: NetworkArrays, pattern: PatternRow, vehicle: VehicleState, position: float, settings: TrackingSettings
) -> float:
    """Return the position of the vehicle's previous fix at or before `position`, or NaN."""
    if pattern.segment_count == 0:
        return np.nan
    min_position = position - settings.max_speed_mps * (vehicle.located_at - vehicle.previous_at)
    lat, lon = vehicle.previous_lat, vehicle.previous_lon
    query = ProjectionQuery(lat, lon, min_position, position, position, 0.0, 0.0, settings.corridor_m)
    return project_onto_path(arrays, pattern, query)[0]


@compile_step
def _is_reversed(
    arrays: NetworkArrays,
    pattern: PatternRow,
    vehicle: VehicleState,
    ping: EncodedPing,
    position: float,
    settings: TrackingSettings,
) -> bool:
    """Return whether the previous fix of the same trip is not behind `position`, regardless of its age."""
    if has_distance(ping) or math.isnan(position) or not is_same_trip_since(vehicle, vehicle.previous_at):
        return False
    return math.isnan(_project_previous_fix(arrays, pattern, vehicle, position, settings))


@compile_step
def match_pattern(
    arrays: NetworkArrays, vehicle: VehicleState, ping: EncodedPing, settings: TrackingSettings
) -> tuple[int, float]:
    """Return the index of the lowest-cost pattern of the ping's route (-1 if none fits), and the position on it."""
    best_index, best_position, min_cost = -1, np.nan, np.inf
    route = arrays.routes[ping.route]
    is_course_stale = vehicle.moved_at - vehicle.previous_at > SPARSE_GAP_S
    for entry in range(route.first_active_pattern, route.first_active_pattern + route.active_pattern_count):
        index: int = arrays.active_patterns[entry]
        pattern = arrays.patterns[index]
        position, cost = _fit_pattern(arrays, pattern, ping, _build_query(vehicle, ping, pattern, settings))
        if ping.direction >= 0 and ping.direction != pattern.direction:
            cost += OTHER_DIRECTION_COST_M
        if ping.pattern >= 0 and ping.pattern != index:
            cost += OTHER_PATTERN_COST_M
        if is_course_stale and _is_reversed(arrays, pattern, vehicle, ping, position, settings):
            cost += REVERSED_COST_M
        end_m = get_last_stop(arrays, pattern).offset
        if not pattern.lap_m and position > end_m - settings.terminal_m:
            cost += PATTERN_END_COST_M
        is_same_direction = best_index >= 0 and arrays.patterns[best_index].direction == pattern.direction
        if cost + (LESS_FREQUENT_COST_M if is_same_direction else 0.0) < min_cost:
            best_index, best_position, min_cost = index, position, cost
    return best_index, best_position


@compile_step
def find_previous_position(
    arrays: NetworkArrays, track: Track, vehicle: VehicleState, settings: TrackingSettings
) -> float:
    """Return the position of the vehicle's previous fix behind a new `track`, or NaN."""
    elapsed_s = track.located_at - vehicle.previous_at
    if not (elapsed_s <= SPARSE_GAP_S or is_same_trip_since(vehicle, vehicle.previous_at)):
        return np.nan
    return _project_previous_fix(arrays, arrays.patterns[track.pattern], vehicle, track.position, settings)
