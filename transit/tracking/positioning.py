"""Positions a ping on its pattern: by the feed's distance to the next stop, else by GPS, else by next stop alone."""

import math

import numpy as np

from ..jit import compile_step
from ..network.index import STOP_ZONE_M, NetworkArrays, PatternRow, StopRow, get_lap_offset_m, get_visit_stop, has_visit
from ..settings import TrackingSettings
from .offsets import get_stop_m
from .projection import ProjectionQuery, project_onto_path
from .records import EncodedPing, Track
from .validation import compute_displacement

POSITION_MARGIN_M = 150.0
SPARSE_GAP_S = 120.0  # in a longer gap a bus can turn round unobserved, so the feed's direction overrides geometry
MIN_COURSE_DISTANCE_M = 20.0
COURSE_COST_M = 10.0
DEAD_RECKONING_SPEED_MPS = 4.0


@compile_step
def has_distance(ping: EncodedPing) -> bool:
    return ping.next_stop >= 0 and not math.isnan(ping.distance)


@compile_step
def has_geometry(pattern: PatternRow, ping: EncodedPing) -> bool:
    return pattern.segment_count > 0 and not math.isnan(ping.lat)


@compile_step
def is_next_stop(stop: StopRow, ping: EncodedPing) -> bool:
    """Return whether `ping` reports `stop`, by id or by name, as its next stop."""
    return stop.code == ping.next_stop or stop.name_code == ping.next_stop


@compile_step
def get_position_before_stop(arrays: NetworkArrays, pattern: PatternRow, visit: int, distance: float) -> float:
    """Return the position `distance` metres before the stop of `visit`, or an estimate if `distance` is NaN.

    It is never before the previous stop, because a new next stop proves that the previous one was passed.
    """
    offset = get_stop_m(arrays, pattern, visit)
    if visit == 0:
        return offset - (STOP_ZONE_M + 1 if math.isnan(distance) else distance)
    previous_offset = get_stop_m(arrays, pattern, visit - 1)
    return (previous_offset + offset) / 2 if math.isnan(distance) else max(offset - distance, previous_offset)


@compile_step
def _locate_by_next_stop(
    arrays: NetworkArrays, track: Track, ping: EncodedPing, min_position: float, max_position: float
) -> float:
    """Return the position implied by the ping's next stop, or NaN if it is outside the allowed range."""
    pattern = arrays.patterns[track.pattern]
    visit = max(track.visit - 1, 0)
    while has_visit(pattern, visit) and visit <= track.visit + pattern.stop_count:
        stop = get_visit_stop(arrays, pattern, visit)
        if is_next_stop(stop, ping):
            if math.isnan(ping.distance):
                # No distance: extrapolate toward the stop, and stay before it until the next stop changes.
                previous_stop_m = get_position_before_stop(arrays, pattern, visit, np.inf) if visit else -np.inf
                start = max(track.position, previous_stop_m)
                extrapolated = start + DEAD_RECKONING_SPEED_MPS * (ping.time - track.located_at) / 2
                position = max(start, min(extrapolated, stop.arrive_m + get_lap_offset_m(pattern, visit) - 1))
                return position if start <= max_position else np.nan
            position = get_position_before_stop(arrays, pattern, visit, ping.distance)
            if position >= min_position:
                return position if position <= max_position else np.nan
        visit += 1
    return np.nan


@compile_step
def locate_ping(
    arrays: NetworkArrays, track: Track, ping: EncodedPing, backward_m: float, settings: TrackingSettings
) -> tuple[float, float]:
    """Return the new position of `track` (NaN if `ping` does not fit it), and the ping's distance from the path.

    The position is at most `backward_m` behind the current one.
    """
    pattern = arrays.patterns[track.pattern]
    elapsed_s = ping.time - track.located_at
    max_advance_m = settings.max_speed_mps * elapsed_s + POSITION_MARGIN_M
    if pattern.lap_m:
        max_advance_m = min(max_advance_m, 0.75 * pattern.lap_m)
    min_position, max_position = track.position - backward_m, track.position + max_advance_m
    is_other_direction = ping.direction >= 0 and ping.direction != pattern.direction

    if has_distance(ping) or not has_geometry(pattern, ping):
        if is_other_direction or ping.next_stop < 0:
            return np.nan, 0.0
        return _locate_by_next_stop(arrays, track, ping, min_position, max_position), 0.0
    if is_other_direction and elapsed_s > SPARSE_GAP_S:
        return np.nan, 0.0
    east, north = compute_displacement(track.lat, track.lon, ping.lat, ping.lon)
    moved_m = math.sqrt(east * east + north * north)
    weight = COURSE_COST_M / moved_m if moved_m > MIN_COURSE_DISTANCE_M else 0.0
    if math.isnan(moved_m):
        east = north = moved_m = 0.0
    east, north, expected = east * weight, north * weight, track.position + moved_m
    query = ProjectionQuery(ping.lat, ping.lon, min_position, max_position, expected, east, north, settings.corridor_m)
    position, _, path_distance_m = project_onto_path(arrays, pattern, query)
    return position, path_distance_m
