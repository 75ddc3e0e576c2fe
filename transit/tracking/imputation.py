"""Imputes arrival and departure times from past fixes only.

A fix beyond a stop proves that the bus has passed it. The crossing time is interpolated between that fix and the
previous one, in proportion to the usual travel time over each part of the gap.
"""

import math

import numpy as np

from ..jit import compile_step
from ..network.index import NetworkArrays, get_usual_s, has_visit
from ..settings import TrackingSettings
from .offsets import get_arrive_m, get_depart_m
from .records import EXTRAPOLATED, IMPUTED, INTERPOLATED, OBSERVED, ORIGIN, StopEvent, Track, TrackerOutput

MAX_DENSE_GAP_S = 90.0
MIN_PROGRESS_M = 15.0  # less than this may be GPS noise


@compile_step
def classify_method(gap_s: float, settings: TrackingSettings) -> int:
    """Return the timing method of a crossing between two fixes that are `gap_s` apart."""
    if gap_s <= settings.observed_s:
        return OBSERVED
    return INTERPOLATED if gap_s <= MAX_DENSE_GAP_S else IMPUTED


@compile_step
def _interpolate_crossing_time(
    arrays: NetworkArrays, track: Track, boundary_m: float, position: float, time: float
) -> float:
    """Return when the bus crossed `boundary_m`, between its last fix and the fix at `position` and `time`."""
    pattern = arrays.patterns[track.pattern]
    start_s = get_usual_s(arrays, pattern, track.position)
    total_s = get_usual_s(arrays, pattern, position) - start_s
    ratio = (get_usual_s(arrays, pattern, boundary_m) - start_s) / total_s if total_s > 0 else 0.0
    return track.located_at + min(max(ratio, 0.0), 1.0) * (time - track.located_at)


@compile_step
def _emit_arrival(output: TrackerOutput, visit: StopEvent) -> None:
    counts = output.counts[0]
    visit.fix, visit.known_at, visit.arrival_known_at = counts.fixes, counts.now, counts.now
    output.arrivals[counts.arrivals] = visit
    counts.arrivals += 1


@compile_step
def close_visit(output: TrackerOutput, track: Track, visit: StopEvent, departure: float, method: int) -> None:
    """Close the open `visit` and emit its stop event. `departure` is NaN if the journey ends at the stop."""
    track.at_stop = False
    visit.departure, visit.departure_method = departure, method
    if visit.method == ORIGIN:
        if math.isnan(departure):
            return
        visit.arrival = departure
        _emit_arrival(output, visit)
    if visit.method == OBSERVED and method == OBSERVED:
        visit.dwell_s = departure - visit.arrival
    counts = output.counts[0]
    visit.fix, visit.known_at = counts.fixes, counts.now
    output.stop_events[counts.stop_events] = visit
    counts.stop_events += 1


@compile_step
def open_visit(arrays: NetworkArrays, track: Track, visit: StopEvent, arrival: float, method: int) -> None:
    """Open a visit to the next stop of `track`, overwriting the previous `visit`."""
    pattern = arrays.patterns[track.pattern]
    visit_number = track.visit + track.visit_shift
    is_consecutive = visit.journey == track.journey and visit.visit == visit_number - 1
    has_link_time = is_consecutive and method != EXTRAPOLATED and visit.method != EXTRAPOLATED
    has_travel_time = is_consecutive and method == OBSERVED and visit.departure_method == OBSERVED
    visit.link_s = arrival - visit.arrival if has_link_time else np.nan
    visit.travel_s = arrival - visit.departure if has_travel_time else np.nan
    visit.arrival, visit.method = arrival, method
    visit.departure = visit.dwell_s = visit.last_before = visit.first_after = np.nan
    lap = track.visit // pattern.stop_count
    visit.is_first = visit.journey != track.journey or visit.lap != lap
    visit.journey, visit.visit, visit.lap = track.journey, visit_number, lap
    visit.stop = pattern.first_stop + track.visit % pattern.stop_count
    track.visit += 1
    track.at_stop = True


@compile_step
def move_track(track: Track, position: float, time: float) -> None:
    """Move `track` forward to `position`. It never moves back, because small backward steps are noise."""
    track.position, track.located_at = max(track.position, position), max(track.located_at, time)
    if track.position > track.still_m + MIN_PROGRESS_M:
        track.still_m, track.still_at = track.position, time


@compile_step
def end_journey(output: TrackerOutput, track: Track, visit: StopEvent) -> None:
    """Deactivate `track`, and close its open visit."""
    if track.pattern >= 0 and track.at_stop:
        close_visit(output, track, visit, np.nan, EXTRAPOLATED)
    track.pattern = -1


@compile_step
def advance_track(
    arrays: NetworkArrays,
    output: TrackerOutput,
    track: Track,
    visit: StopEvent,
    position: float,
    time: float,
    method: int,
) -> None:
    """Move `track` to a later fix, emitting events for each stop passed. The last stop of a line ends the journey."""
    pattern = arrays.patterns[track.pattern]
    while True:
        if track.at_stop:
            boundary_m = get_depart_m(arrays, pattern, track.visit - 1)
            if position < boundary_m:
                break
            departure = _interpolate_crossing_time(arrays, track, boundary_m, position, time)
            close_visit(output, track, visit, departure, method)
        if not has_visit(pattern, track.visit):
            break
        boundary_m = get_arrive_m(arrays, pattern, track.visit)
        if position < boundary_m:
            break
        open_visit(arrays, track, visit, _interpolate_crossing_time(arrays, track, boundary_m, position, time), method)
        visit.last_before, visit.first_after = track.located_at, time
        _emit_arrival(output, visit)
        if not has_visit(pattern, track.visit):
            break
    move_track(track, position, time)
    if not has_visit(pattern, track.visit):
        end_journey(output, track, visit)


@compile_step
def skip_stops(arrays: NetworkArrays, track: Track, position: float) -> None:
    """Make the first stop beyond `position` the next stop of `track`, without events for the stops before it."""
    pattern = arrays.patterns[track.pattern]
    while has_visit(pattern, track.visit):
        if position < get_arrive_m(arrays, pattern, track.visit):
            break
        track.visit += 1
