"""Positions of a pattern's stops, in metres. `visit` counts stops along the journey, across the laps of a ring."""

from ..jit import compile_step
from ..network.index import NetworkArrays, PatternRow, StopRow, get_lap_offset_m, get_usual_s, get_visit_stop


@compile_step
def get_last_stop(arrays: NetworkArrays, pattern: PatternRow) -> StopRow:
    return get_visit_stop(arrays, pattern, pattern.stop_count - 1)


@compile_step
def get_stop_m(arrays: NetworkArrays, pattern: PatternRow, visit: int) -> float:
    return get_visit_stop(arrays, pattern, visit).offset + get_lap_offset_m(pattern, visit)


@compile_step
def get_arrive_m(arrays: NetworkArrays, pattern: PatternRow, visit: int) -> float:
    return get_visit_stop(arrays, pattern, visit).arrive_m + get_lap_offset_m(pattern, visit)


@compile_step
def get_depart_m(arrays: NetworkArrays, pattern: PatternRow, visit: int) -> float:
    return get_visit_stop(arrays, pattern, visit).depart_m + get_lap_offset_m(pattern, visit)


@compile_step
def get_travel_s(arrays: NetworkArrays, pattern: PatternRow, start_m: float, end_m: float) -> float:
    """Return the usual travel time from `start_m` to `end_m`."""
    return get_usual_s(arrays, pattern, end_m) - get_usual_s(arrays, pattern, start_m)
