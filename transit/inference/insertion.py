"""Part of step 4 with positions: builds a path by cheapest insertion, where fixes are too sparse for medians.

Input: a seed polyline and `JourneyFixes`. Output: a polyline through the fixes.
"""

import numpy as np

from .segmentation import JourneyFixes

MAX_DETOUR_RATIO = 0.6  # of a segment's length; a right-angled corner between its ends adds up to 0.41
DETOUR_SLACK_M = 60.0
OMISSION_COST_M = 600.0
MIN_INSERTED_RATIO = 0.75  # of a journey's fixes; with fewer, it took another road and none is inserted
PASS_COUNT = 3
NO_JOURNEY = -1


def insert_fixes(line: np.ndarray, journeys: JourneyFixes) -> np.ndarray:
    """Return a path between the ends of `line` through the fixes of the `journeys` that can have followed it.

    A long segment admits distant fixes and a short one does not, so the path converges on the road. Later passes remove
    and reinsert each journey, which corrects the order that the first journeys produced.
    """
    journey_points = [journeys.point[rows] for rows in journeys.list_slices()]
    order = np.argsort([_match_segments(line, points)[1].mean() for points in journey_points], kind="stable")
    vertex_journeys = np.full(len(line), NO_JOURNEY)
    for _ in range(PASS_COUNT):
        for journey in order:
            line, vertex_journeys = line[vertex_journeys != journey], vertex_journeys[vertex_journeys != journey]
            segments, costs = _match_segments(line, journey_points[journey])
            is_admitted = costs < OMISSION_COST_M
            if is_admitted.mean() >= MIN_INSERTED_RATIO:
                line = np.insert(line, segments[is_admitted] + 1, journey_points[journey][is_admitted])
                vertex_journeys = np.insert(vertex_journeys, segments[is_admitted] + 1, journey)
        is_retained = vertex_journeys != NO_JOURNEY
        is_retained[[0, -1]] = True
        line, vertex_journeys = line[is_retained], vertex_journeys[is_retained]
    return _remove_spikes(line)


def _compute_detours(starts: np.ndarray, points: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the metres that each point adds to its segment, and the maximum that the segment admits."""
    direct_m = np.abs(ends - starts)
    detour_m = np.abs(points - starts) + np.abs(ends - points) - direct_m
    return detour_m, MAX_DETOUR_RATIO * direct_m + DETOUR_SLACK_M


def _match_segments(line: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-decreasing segment indexes of least total cost, and each point's cost in metres."""
    detour_m, max_detour_m = _compute_detours(line[:-1], points[:, None], line[1:])
    costs = np.where(detour_m < max_detour_m, np.minimum(detour_m, OMISSION_COST_M - 1), OMISSION_COST_M)
    totals = costs.copy()
    for index in range(1, len(points)):
        totals[index] += np.minimum.accumulate(totals[index - 1])
    segments, segment_count = np.zeros(len(points), int), len(line) - 1
    for index in reversed(range(len(points))):
        segments[index] = totals[index, :segment_count].argmin()
        segment_count = segments[index] + 1
    return segments, costs[np.arange(len(points)), segments]


def _remove_spikes(line: np.ndarray) -> np.ndarray:
    """Remove each vertex that its neighbours would not admit, the worst first."""
    while len(line) > 2:
        detour_m, max_detour_m = _compute_detours(line[:-2], line[1:-1], line[2:])
        if (detour_m < max_detour_m).all():
            break
        line = np.delete(line, (detour_m - max_detour_m).argmax() + 1)
    return line
