"""Step 4 with positions: finds a route's courses, the distinct paths that vehicles drive, and their directions.

Input: one route's `Traces`, which `segmentation` splits into journeys. Output: a `Course` for each pattern.
"""

from dataclasses import dataclass, field

import numpy as np

from ..network.alignment import align_points
from ..network.directions import assign_compass_directions, measure_overlap
from ..network.geometry import measure_length
from ..network.pace import estimate_pace
from .naming import is_pattern_label
from .paths import ON_PATH_M, fit_paths, get_path_tolerance_m
from .segmentation import JourneyFixes, build_journeys, split_at_terminals
from .traces import UNLABELLED, Traces, sort_by_frequency

MIN_COURSE_RATIO = 0.01  # of a route's journeys
MIN_VARIANT_RATIO = 0.1  # of one label's journeys; a path with fewer is a detour
SAME_END_M = 250.0


@dataclass(eq=False)
class Course:
    """A pattern without stops: a polyline, and the groups of journeys that follow it."""

    line: np.ndarray
    is_ring: bool
    journey_groups: list[JourneyFixes] = field(default_factory=list)
    direction: str = ""

    def collect_rows(self) -> np.ndarray:
        """Return the rows in the route's `Traces` of all fixes that follow this course."""
        return np.concatenate([np.zeros(0, int), *(journeys.row for journeys in self.journey_groups)])


def find_courses(traces: Traces) -> list[Course]:
    """Return the courses in `traces`, the busiest first."""
    journeys = build_journeys(traces, traces.compute_trace_ids(traces.direction, traces.pattern, traces.trip))
    label = (traces.direction.astype(np.int64) + 1 << 32 | traces.pattern + 1)[journeys.row]
    if len(journeys) and np.mean(label > 0) > 0.3:
        # In a feed that labels its vehicles, an unlabelled one is out of service.
        journeys, label = journeys[label > 0], label[label > 0]
    groups = [split_at_terminals(journeys[label == value], traces) for value in sort_by_frequency(label)]
    total_count = sum(group.journey_count for group, _ in groups)
    min_count = max(int(MIN_COURSE_RATIO * total_count), 2 if total_count > 8 else 1)
    tolerance_m = get_path_tolerance_m(traces.settings)
    courses: list[Course] = []
    for group, ring_origin in groups:
        min_variant_count = max(int(MIN_VARIANT_RATIO * group.journey_count), min(total_count // 4, 3), 1)
        lines: list[np.ndarray] = []
        for line, followers in fit_paths(group, min_count, min_variant_count, ring_origin, tolerance_m):
            if not lines or not _has_direction(group, traces) or _is_branch(line, lines[0]):
                lines.append(line)
                _add_course(courses, Course(line, ring_origin is not None, [followers]))
            if _has_pattern_label(group, traces):
                break
    courses.sort(key=lambda course: -len(course.collect_rows()))
    courses = [course for course in courses if not _is_pull_out(course, courses[0])]
    _assign_directions(courses, traces)
    return courses


def estimate_line_pace(
    line: np.ndarray, stop_offsets: np.ndarray, groups: list[JourneyFixes], traces: Traces
) -> np.ndarray | None:
    """Return the seconds per pace step along `line`, from the journeys in `groups`; None without usable moves."""
    moves, tolerance_m = [np.zeros((3, 0))], get_path_tolerance_m(traces.settings)
    for journeys in groups:
        alignment = align_points(line, journeys.point, journeys.heading, journeys.journey_id, 2 * tolerance_m)
        is_on_path = (alignment.distance < tolerance_m) & ~traces.is_layover[journeys.row]
        # A bus that waits at either end of the line is on layover.
        is_on_path &= (alignment.offset > ON_PATH_M) & (alignment.offset < measure_length(line) - ON_PATH_M / 2)
        is_usable = is_on_path[1:] & is_on_path[:-1] & (np.diff(journeys.journey_id) == 0)
        moves.append(np.array([alignment.offset[:-1], alignment.offset[1:], np.diff(journeys.time)])[:, is_usable])
    starts, ends, seconds = np.concatenate(moves, axis=1)
    return estimate_pace(measure_length(line), stop_offsets, starts, ends, seconds, traces.settings.max_speed_mps)


def _has_direction(journeys: JourneyFixes, traces: Traces) -> bool:
    return traces.direction[journeys.row[0]] != UNLABELLED


def _has_pattern_label(journeys: JourneyFixes, traces: Traces) -> bool:
    """Return whether the label of `journeys` identifies a single pattern."""
    row = journeys.row[0]
    label = traces.vocabulary["direction"][traces.direction[row]] if _has_direction(journeys, traces) else ""
    return traces.pattern[row] != UNLABELLED or is_pattern_label(label, traces.route)


def _is_branch(line: np.ndarray, main: np.ndarray) -> bool:
    """Return whether `line` is a branch of `main`.

    A pull-out is not: it has the label of its first trip, and often runs against the route.
    """
    return measure_overlap(line, main, ON_PATH_M)[1] < 0.15 and measure_length(line) > 0.3 * measure_length(main)


def _is_pull_out(course: Course, main: Course) -> bool:
    """Return whether `course` belongs to a rare label that has only pull-outs."""
    is_rare = len(course.collect_rows()) < 0.3 * len(main.collect_rows())
    return is_rare and min(measure_overlap(course.line, main.line, ON_PATH_M)) > 0.2


def _add_course(courses: list[Course], new: Course) -> None:
    """Append `new` to `courses`, or merge it into a course with the same path."""
    for course in courses:
        pairs = (new.line, course.line), (course.line, new.line)
        has_same_ends = np.abs(course.line[[0, -1]] - new.line[[0, -1]]).max() < SAME_END_M
        if has_same_ends and all(measure_overlap(*pair, ON_PATH_M)[0] >= 0.98 for pair in pairs):
            course.journey_groups += new.journey_groups
            return
    courses.append(new)


def _assign_directions(courses: list[Course], traces: Traces) -> None:
    """Set each course's direction to the feed's label if labels identify directions, else to a compass direction."""
    labels = [traces.list_labels("direction", course.collect_rows()) for course in courses]
    main_labels = [course_labels[0] if course_labels else "" for course_labels in labels]
    names = assign_compass_directions([course.line for course in courses], main_labels)
    has_one_label_each = all(len(course_labels) == 1 for course_labels in labels)
    has_pattern_labels = any(is_pattern_label(label, traces.route) for label in main_labels)
    if has_one_label_each and not has_pattern_labels and len(set(names)) <= len(set(main_labels)) <= 2:
        names = main_labels
    for course, name in zip(courses, names, strict=True):
        course.direction = name
