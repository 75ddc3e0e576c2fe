"""Steps 3 to 5 for a feed that has positions: runs `courses` and `stop_matching`, and fits scheduled patterns.

Input: one route's `Traces`, with its stop list or scheduled patterns if it has any. Output: its patterns.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from ..network.alignment import align_stops
from ..network.geometry import compute_offsets, extend_line, has_shape, measure_distances, measure_length, slice_line
from ..network.model import Pattern, Stop
from ..network.pace import compute_scheduled_pace
from .courses import Course, estimate_line_pace, find_courses
from .naming import collect_labels, is_pattern_label
from .paths import ON_PATH_M, find_followers, get_path_tolerance_m
from .segmentation import JourneyFixes
from .stop_matching import MAX_TERMINAL_DISTANCE_M, LocatedStops, generate_timing_points, match_listed_stops
from .stop_table import RouteStopList
from .traces import UNLABELLED, Traces

MAX_RING_GAP_M = 30.0
MIN_PACE_JOURNEYS = 5
MIN_OVERRIDE_JOURNEYS = 40  # to override the order of a stop list


def infer_from_positions(traces: Traces, stop_list: RouteStopList) -> list[Pattern]:
    """Return the patterns of the route of `traces`, with the stops of `stop_list` or else with timing points."""
    traces, courses = _find_directed_courses(traces)
    itineraries, points = stop_list.find_itineraries(traces.plane), traces.plane.project_stops(stop_list.stops)
    # A list that concatenates two branches resembles one itinerary, until enough journeys contradict it.
    can_override = sum(group.journey_count for c in courses for group in c.journey_groups) >= MIN_OVERRIDE_JOURNEYS
    if itineraries and (not can_override or all(_match_course(points[rows], courses) for rows in itineraries.values())):
        return [_build_itinerary_pattern(traces, stop_list, name, rows, courses) for name, rows in itineraries.items()]
    course_stops = (
        match_listed_stops(courses, stop_list, traces.plane) if stop_list and courses else [[] for _ in courses]
    )
    # If the route's list matches some course, a course that it does not match is a pull-in or pull-out.
    is_list_complete = stop_list.is_route_specific and any(map(_has_min_length, course_stops))
    patterns = []
    generated_stops: dict[str, list[Stop]] = {}
    for course, stops in zip(courses, course_stops, strict=True):
        if _has_min_length(stops):
            patterns.append(_build_pattern(traces, course, stops))
        elif not is_list_complete:
            direction_stops = generated_stops.setdefault(course.direction, [])
            stops = generate_timing_points(course, direction_stops, traces.plane)
            direction_stops += dict.fromkeys(stop for _, stop in stops if stop not in direction_stops)
            patterns.append(_build_pattern(traces, course, stops, has_dwell=False))
    return patterns


def _find_directed_courses(traces: Traces) -> tuple[Traces, list[Course]]:
    """Return the traces and their courses, ignoring a constant `direction` if vehicles run both ways."""
    labels = traces.list_labels("direction")
    if len(labels) == 1 and not is_pattern_label(labels[0], traces.route):
        unlabelled = replace(traces, direction=np.full(len(traces), UNLABELLED))
        courses, ping_counts = find_courses(unlabelled), Counter[str]()
        for course in courses:
            ping_counts[course.direction] += int(np.sum(traces.direction[course.collect_rows()] != UNLABELLED))
        if len(ping_counts) == 2 and min(ping_counts.values()) > max(ping_counts.values()) / 2:
            return unlabelled, courses
    return traces, find_courses(traces)


def _has_min_length(stops: LocatedStops) -> bool:
    return len(stops) > 1 and stops[-1][0] - stops[0][0] > 3 * MAX_TERMINAL_DISTANCE_M


def fit_scheduled_patterns(patterns: list[Pattern], traces: Traces) -> list[Pattern]:
    """Return scheduled `patterns` with the observed pace, and with an inferred path where they have no shape."""
    courses = find_courses(traces)
    return [_fit_pattern(pattern, traces, courses)[0] for pattern in patterns]


def fit_missing_shapes(patterns: list[Pattern], traces: Traces) -> list[Pattern]:
    """Return `patterns` with a path for each that has no shape, if enough journeys deviate from the straight lines."""
    courses, result = find_courses(traces), []
    for pattern in patterns:
        if not has_shape(pattern):
            candidate, has_enough_journeys = _fit_pattern(pattern, traces, courses)
            assert candidate.path
            line = traces.plane.project_coordinates(candidate.path.lat, candidate.path.lon)
            deviation_m = measure_distances(traces.plane.project_stops(pattern.stops), line).max()
            if has_enough_journeys and deviation_m > traces.settings.corridor_m / 2:
                pattern = candidate
        result.append(pattern)
    return result


def _fit_pattern(pattern: Pattern, traces: Traces, courses: list[Course]) -> tuple[Pattern, bool]:
    """Return the fitted pattern, and whether enough journeys follow it to measure its pace."""
    if pattern.path and has_shape(pattern):
        line = traces.plane.project_coordinates(pattern.path.lat, pattern.path.lon)
    else:
        points = traces.plane.project_stops(pattern.stops)
        line, offsets = _match_course(points, courses) or (points, compute_offsets(points))
        pace = compute_scheduled_pace(offsets, pattern.schedule.times) if pattern.schedule else None
        pattern = replace(pattern, path=traces.plane.build_path(line), offsets=offsets, pace=pace)
    journeys = _select_followers(line, courses, traces)
    if sum(group.compute_lengths_m().sum() for group in journeys) < MIN_PACE_JOURNEYS * measure_length(line):
        return pattern, False
    return replace(pattern, pace=estimate_line_pace(line, pattern.offsets, journeys, traces)), True


def _build_itinerary_pattern(
    traces: Traces, stop_list: RouteStopList, direction: str, rows: np.ndarray, courses: list[Course]
) -> Pattern:
    points = traces.plane.project_stops(stop_list.stops)[rows]
    is_ring = abs(points[-1] - points[0]) < MAX_RING_GAP_M and np.sum(~np.array(stop_list.is_junction)[rows]) > 3
    line, offsets = _match_course(points, courses) or (points, compute_offsets(points))
    stops = [
        (float(offset), stop_list.stops[row])
        for offset, row in zip(offsets, rows, strict=True)
        if not stop_list.is_junction[row]
    ]
    course = Course(line, is_ring, _select_followers(line, courses, traces), direction)
    pattern = _build_pattern(traces, course, stops[:-1] if is_ring else stops)
    return replace(pattern, direction_labels=tuple(dict.fromkeys((direction, *pattern.direction_labels))))


def _match_course(points: np.ndarray, courses: list[Course]) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the line of the first course that passes `points` in order, and their offsets on it; otherwise None."""
    for course in courses:
        two_laps = np.concatenate([course.line, course.line[1:]])
        guide = two_laps if course.is_ring else extend_line(course.line, MAX_TERMINAL_DISTANCE_M)
        line, offsets, distances = align_stops(guide, points)
        if np.mean(distances < ON_PATH_M) >= 0.9 and distances.max() < MAX_TERMINAL_DISTANCE_M and offsets[-1] > 0:
            return line, offsets
    return None


def _select_followers(line: np.ndarray, courses: list[Course], traces: Traces) -> list[JourneyFixes]:
    max_distance_m = 3 * get_path_tolerance_m(traces.settings)
    groups = (group for course in courses for group in course.journey_groups)
    followers = (group.select_journeys(find_followers(line, group, max_distance_m)) for group in groups)
    return [group for group in followers if len(group)]


def _build_pattern(traces: Traces, course: Course, stops: LocatedStops, has_dwell: bool = True) -> Pattern:
    """Return the pattern of `course`. `has_dwell` is false for generated timing points."""
    offsets = np.array([offset for offset, _ in stops])
    line = course.line
    if not course.is_ring:
        line, offsets = slice_line(line, offsets[0], offsets[-1]), offsets - offsets[0]
    direction_labels, labels = collect_labels(traces, course.collect_rows())
    return Pattern(
        route=traces.route,
        operator=traces.operator,
        direction=course.direction,
        id=next(iter(labels), ""),
        stops=tuple(stop for _, stop in stops),
        offsets=offsets,
        lap_m=float(measure_length(line)) if course.is_ring else 0.0,
        path=traces.plane.build_path(line),
        pace=estimate_line_pace(line, offsets if has_dwell else offsets[:0], course.journey_groups, traces),
        direction_labels=direction_labels,
        labels=labels,
    )
