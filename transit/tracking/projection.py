"""Projects a GPS fix onto a pattern's path."""

import math
from typing import NamedTuple

import numpy as np

from ..jit import compile_step
from ..network.index import NetworkArrays, PatternRow
from ..network.model import METRES_PER_DEGREE

DEVIATION_COST = 0.25  # metres of cost for each metre between a position and the expected one
MAX_PATH_DISTANCE_M = 200.0  # distances from the path are capped at this value


class ProjectionQuery(NamedTuple):
    """A GPS fix, and the constraints on its position along a pattern. Positions are in metres."""

    lat: float
    lon: float
    min_position: float
    max_position: float
    expected_position: float  # NaN if there is no expectation
    # The bus's course vector. Its length is the cost, in metres, of travelling at right angles to the path.
    east: float
    north: float
    corridor_m: float


@compile_step
def _find_segment(arrays: NetworkArrays, pattern: PatternRow, position: float) -> int:
    """Return the index within `pattern` of the last segment that starts at or before `position`."""
    low, high = 0, pattern.segment_count - 1
    while low < high:
        middle = (low + high + 1) // 2
        if arrays.segments[pattern.first_segment + middle].offset <= position:
            low = middle
        else:
            high = middle - 1
    return low


@compile_step
def project_onto_path(arrays: NetworkArrays, pattern: PatternRow, query: ProjectionQuery) -> tuple[float, float, float]:
    """Return the best position (NaN if none is in the corridor), its cost, and the distance to the path, in metres."""
    x, y = query.lon * pattern.east_m, query.lat * METRES_PER_DEGREE
    course = math.sqrt(query.east**2 + query.north**2)
    lap_offset_m = max(0.0, query.min_position // pattern.lap_m) * pattern.lap_m if pattern.lap_m else 0.0
    index = _find_segment(arrays, pattern, query.min_position - lap_offset_m)
    best_position, min_cost, min_distance = np.nan, np.inf, MAX_PATH_DISTANCE_M
    while index < pattern.segment_count:
        segment = arrays.segments[pattern.first_segment + index]
        if lap_offset_m + segment.offset > query.max_position:
            break
        east, north = x - segment.x, y - segment.y
        along_m = min(max(east * segment.east + north * segment.north, 0.0), segment.length)
        squared_distance = (east - along_m * segment.east) ** 2 + (north - along_m * segment.north) ** 2
        # With no shape, the road may leave each stop at up to 45 degrees to the straight line.
        corridor_m = query.corridor_m + (min(along_m, segment.length - along_m) if segment.is_chord else 0.0)
        if squared_distance < MAX_PATH_DISTANCE_M**2 or squared_distance <= corridor_m**2:
            distance = math.sqrt(squared_distance)
            min_distance = min(min_distance, distance)
            position = lap_offset_m + segment.offset + segment.span * along_m / segment.length
            cost = distance + course - query.east * segment.east - query.north * segment.north
            # With no expected position, the earlier of two equal ones wins: a loop's start, not its end.
            cost += (
                position / 200
                if math.isnan(query.expected_position)
                else DEVIATION_COST * abs(position - query.expected_position)
            )
            if distance <= corridor_m and query.min_position <= position <= query.max_position and cost < min_cost:
                best_position, min_cost = position, cost
        index += 1
        if index == pattern.segment_count and pattern.lap_m:
            index, lap_offset_m = 0, lap_offset_m + pattern.lap_m
    return best_position, min_cost, min_distance
