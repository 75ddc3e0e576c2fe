"""Step 5 with positions: matches listed stops to the courses that serve them, or generates timing points.

Input: a route's courses and stop list. Output: the stops of each course, with their offsets.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..network.geometry import Plane, compute_offsets, measure_length, project_onto_segments
from ..network.model import Stop
from .courses import Course
from .stop_table import RouteStopList

MAX_STOP_DISTANCE_M = 40.0  # from the line
MAX_TERMINAL_DISTANCE_M = 100.0  # larger, since vehicles park anywhere in a terminal
SAME_PASS_M = 150.0
TIMING_STEP_M = 400.0

LocatedStops = list[tuple[float, Stop]]  # (offset, stop), sorted by offset


@dataclass(frozen=True)
class _StopPasses:
    """One row for each time that a course passes near a stop."""

    course: np.ndarray
    stop: np.ndarray
    offset: np.ndarray
    left_m: np.ndarray  # lateral offset of the stop, positive to the left of the vehicle
    distance: np.ndarray
    heading: np.ndarray
    is_terminal: np.ndarray


def match_listed_stops(courses: list[Course], stop_list: RouteStopList, plane: Plane) -> list[LocatedStops]:
    """Return the stops of each course. A stop that is passed both ways is assigned by kerb side and list order."""
    points = plane.project_stops(stop_list.stops)
    passes = _find_passes(courses, points, ~np.array(stop_list.is_junction))
    is_same_stop = passes.stop[:, None] == passes.stop
    cosines = np.cos(passes.heading[:, None] - passes.heading)
    is_parallel, is_opposed = is_same_stop & (cosines > 0.5), is_same_stop & (cosines < -0.5)
    is_on_street = ~passes.is_terminal  # in a terminal, vehicles face in any direction
    is_ambiguous = is_opposed.any(axis=1) & is_on_street

    def average_passes(mask: np.ndarray, values: np.ndarray) -> np.ndarray:
        return mask @ values / np.maximum(mask.sum(axis=1), 1)

    # Measuring against the opposite direction's line cancels any common GPS bias.
    left_m = average_passes(is_parallel & is_on_street, passes.left_m)
    oncoming_left_m = average_passes(is_opposed & is_on_street, passes.left_m)
    right_score = np.clip((oncoming_left_m - left_m) / 8, -1, 1)
    in_order, in_reverse = _score_list_order(passes, 1), _score_list_order(passes, -1)
    order_score = average_passes(is_parallel, in_order) - average_passes(is_same_stop & ~is_parallel, in_order)

    agreement = np.mean(np.sign(right_score * order_score)[is_ambiguous]) if is_ambiguous.any() else 0.0
    # A list that is in order in only one direction has one entry for both kerbs.
    forward = np.bincount(passes.course[is_ambiguous], order_score[is_ambiguous] > 0, len(courses))
    backward = np.bincount(passes.course[is_ambiguous], order_score[is_ambiguous] < 0, len(courses))
    if abs(agreement) > 0.4 and (forward >= 0.2 * backward)[:2].all():
        is_served = ~is_ambiguous | (np.sign(agreement) * right_score + 2 * order_score >= 0)
        is_served &= passes.is_terminal | (order_score > -0.9)
    elif _has_opposite_stops(points, np.unique(passes.stop[is_ambiguous])):
        # Where traffic keeps right, the oncoming line is on the left.
        kerb_sign = 1 if np.median((left_m + oncoming_left_m)[is_ambiguous]) >= 0 else -1
        is_served = ~is_ambiguous | (kerb_sign * right_score + _is_bidirectional(passes, in_order) * order_score >= 0)
    else:
        is_served = np.ones(len(is_ambiguous), bool)  # one entry stands for both kerbs
    course_stops = []
    for course_index in range(len(courses)):
        rows = np.flatnonzero(is_served & (passes.course == course_index))
        if in_order[rows].sum() > 0.3 * len(rows):
            # Drop stops on the opposite kerb, where no vehicle was observed in the opposite direction.
            rows = rows[(in_order[rows] > 0) | (in_reverse[rows] == 0) | (passes.is_terminal | is_ambiguous)[rows]]
        rows = _deduplicate_terminals(rows[np.lexsort((passes.stop[rows], passes.offset[rows]))], passes, in_order)
        course_stops.append([(float(passes.offset[k]), stop_list.stops[passes.stop[k]]) for k in rows])
    return course_stops


def generate_timing_points(course: Course, existing_stops: list[Stop], plane: Plane) -> LocatedStops:
    """Return evenly spaced points at which to measure headways, reusing the `existing_stops` that `course` passes."""
    line_offsets = compute_offsets(course.line)
    stops: LocatedStops = []
    if existing_stops:
        points = plane.project_stops(existing_stops)
        passes = _find_passes([course], points, np.ones(len(points), bool))
        stops = [(float(offset), existing_stops[stop]) for offset, stop in zip(passes.offset, passes.stop, strict=True)]
    used_offsets = sorted(offset for offset, _ in stops)
    new_offsets = [
        end for end in (0.0, line_offsets[-1]) if all(abs(end - offset) > TIMING_STEP_M / 2 for offset in used_offsets)
    ]
    knots = sorted(used_offsets + new_offsets)
    for start, end in pairwise(knots):
        new_offsets += np.linspace(start, end, max(round((end - start) / TIMING_STEP_M), 1) + 1)[1:-1].tolist()
    for offset in new_offsets:
        if not (course.is_ring and offset == line_offsets[-1]):
            lat, lon = map(float, plane.to_degrees(np.array(np.interp(offset, line_offsets, course.line))))
            stops.append((offset, Stop(f"point {lat:.4f} {lon:.4f}", f"km {offset / 1000:.1f}", lat, lon)))
    return sorted(stops, key=lambda entry: entry[0])


def _find_passes(courses: list[Course], points: np.ndarray, is_stop: np.ndarray) -> _StopPasses:
    rows = []
    for course_index, course in enumerate(courses):
        line = course.line
        is_near = (np.abs(points - line.mean()) < np.abs(line - line.mean()).max() + MAX_TERMINAL_DISTANCE_M) & is_stop
        offsets, residuals = project_onto_segments(line, points[is_near])
        length, headings, distances = measure_length(line), np.angle(np.diff(line)), np.abs(residuals)
        is_terminal = (np.minimum(offsets, length - offsets) < MAX_TERMINAL_DISTANCE_M) & (not course.is_ring)
        distances[distances > np.where(is_terminal, MAX_TERMINAL_DISTANCE_M, MAX_STOP_DISTANCE_M)] = np.inf
        for row, stop in enumerate(np.flatnonzero(is_near)):
            while np.isfinite(distances[row, k := distances[row].argmin()]):
                geometry = offsets[row, k], np.imag(residuals[row, k]), distances[row, k], headings[k]
                rows.append((course_index, stop, *geometry, is_terminal[row, k]))
                gaps_m = np.abs(offsets[row] - offsets[row, k])
                if course.is_ring:
                    gaps_m = np.minimum(gaps_m, length - gaps_m)
                distances[row, gaps_m < SAME_PASS_M] = np.inf
    course, stop, offset, left_m, distance, heading, is_terminal = np.array(rows).reshape(-1, 7).T
    return _StopPasses(course.astype(int), stop.astype(int), offset, left_m, distance, heading, is_terminal > 0)


def _score_list_order(passes: _StopPasses, step: int) -> np.ndarray:
    """Return for each pass the ratio (0, 0.5 or 1) of its two list neighbours that are adjacent on its course.

    `step` is 1 for the list's order, and -1 for the reverse.
    """
    ahead_m = passes.offset - passes.offset[:, None]
    is_successor = (passes.course[:, None] == passes.course) & (passes.stop - passes.stop[:, None] == step)
    is_successor &= (ahead_m > 0) & (ahead_m < 1500)
    return (is_successor.any(axis=0) * 1.0 + is_successor.any(axis=1)) / 2


def _is_bidirectional(passes: _StopPasses, in_order: np.ndarray) -> bool:
    """Return whether the list is in order in both directions. One sorted by latitude is in order in only one."""
    headings = passes.heading[in_order > 0.9]
    return len(headings) > 0.25 * len(in_order) and abs(np.exp(1j * headings).mean()) < 0.4


def _has_opposite_stops(points: np.ndarray, stops: np.ndarray) -> bool:
    """Return whether `stops` occur in pairs across the street, so that the list has an entry for each kerb."""
    distances = np.abs(points[stops, None] - points[stops])
    return len(stops) > 1 and np.mean((distances < 100).sum(axis=1) > 1) > 0.25


def _deduplicate_terminals(rows: np.ndarray, passes: _StopPasses, in_order: np.ndarray) -> np.ndarray:
    """Return `rows` with one stop at each end, since a terminal's arrival and departure stops are adjacent."""
    is_retained = ~passes.is_terminal[rows]
    middle_m = passes.offset[rows].mean() if len(rows) else 0.0
    for is_in_half in (passes.offset[rows] <= middle_m, passes.offset[rows] > middle_m):
        candidates = np.flatnonzero(is_in_half & passes.is_terminal[rows])
        if len(candidates):
            scores = in_order[rows[candidates]] - passes.distance[rows[candidates]] / 200
            is_retained[candidates[scores.argmax()]] = True
    return rows[is_retained]
