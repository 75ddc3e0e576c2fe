"""Monotonic alignment of points to a polyline. Unlike nearest-point matching, it resolves loops and spurs."""

from dataclasses import dataclass

import numpy as np

from ..jit import compile_kernel
from .geometry import compute_dot, compute_offsets, normalize_vectors, slice_line

MAX_SEGMENT_M = 30.0
WRONG_WAY_PENALTY_M = 60.0  # added to the distance of a point that heads against a segment


@dataclass(frozen=True)
class Alignment:
    """For each point, its offset along the line and its distance from the line, in metres."""

    offset: np.ndarray
    distance: np.ndarray
    heading_cosine: np.ndarray  # between the point's heading and the line's; 0 with no heading


def align_points(
    line: np.ndarray,
    points: np.ndarray,
    headings: np.ndarray | None = None,
    journey_ids: np.ndarray | None = None,
    max_distance_m: float = 300.0,
) -> Alignment:
    """Align `points` to non-decreasing segments of `line`, independently for each of `journey_ids`.

    A point's cost is capped at `max_distance_m`, so an outlier does not affect the other points.
    """
    headings = np.zeros(len(points), complex) if headings is None else headings
    journey_ids = np.zeros(len(points), np.int64) if journey_ids is None else journey_ids
    bounds = np.append(np.flatnonzero(np.diff(journey_ids, prepend=-1)), len(points))
    vectors = np.diff(line)
    tangents, lengths = normalize_vectors(vectors), np.abs(vectors)
    segments = np.zeros(len(points), np.int64)
    costs = np.empty((np.diff(bounds).max(initial=0) + 1, len(vectors)), np.float32)
    geometry = np.array(
        [np.real(line)[:-1], np.imag(line)[:-1], np.real(tangents), np.imag(tangents), lengths], np.float32
    )
    points32, headings32 = points.astype(np.complex64), headings.astype(np.complex64)
    _assign_segments(geometry, points32, headings32, bounds, np.float32(max_distance_m), costs, segments)
    local = (points - line[segments]) * tangents[segments].conjugate()
    along_m = np.clip(np.real(local), 0, lengths[segments])
    heading_cosine = compute_dot(headings, tangents[segments])
    return Alignment(compute_offsets(line)[segments] + along_m, np.abs(local - along_m), heading_cosine)


def align_stops(line: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `line` between the first and last of the stop `points`, their offsets, and their distances from it."""
    vertex_offsets = compute_offsets(line)
    # Order is enforced only between segments, and stops have no heading to distinguish the two directions.
    dense_offsets = np.union1d(vertex_offsets, np.arange(0, vertex_offsets[-1], MAX_SEGMENT_M))
    dense_line = np.interp(dense_offsets, vertex_offsets, line)
    alignment = align_points(dense_line if len(dense_line) > 1 else line, points)
    offsets = np.maximum.accumulate(alignment.offset)
    return slice_line(line, offsets[0], offsets[-1]), offsets - offsets[0], alignment.distance


@compile_kernel
def _assign_segments(
    geometry: np.ndarray,
    points: np.ndarray,
    headings: np.ndarray,
    bounds: np.ndarray,
    max_distance_m: np.float32,
    costs: np.ndarray,
    segments: np.ndarray,
) -> None:
    """Write the minimum-cost segment of each point to `segments`, by dynamic programming.

    The rows of `geometry` are each segment's start (x, y), unit vector (east, north) and length. `costs[i, k]` is the
    minimum cost of a journey's first i points on the segments up to k.
    """
    segment_count, zero, penalty_m = geometry.shape[1], np.float32(0), np.float32(WRONG_WAY_PENALTY_M)
    for journey in range(len(bounds) - 1):
        first: int = bounds[journey]
        point_count: int = bounds[journey + 1] - first
        for k in range(segment_count):
            costs[0, k] = zero
        for i in range(point_count):
            point, heading = points[first + i], headings[first + i]
            for k in range(segment_count):
                x, y = point.real - geometry[0, k], point.imag - geometry[1, k]
                east, north = geometry[2, k], geometry[3, k]
                along_m = min(max(x * east + y * north, zero), geometry[4, k])
                x, y = x - along_m * east, y - along_m * north
                opposition = max(-(heading.real * east + heading.imag * north), zero)
                costs[i + 1, k] = costs[i, k] + min(np.sqrt(x * x + y * y) + opposition * penalty_m, max_distance_m)
            for k in range(1, segment_count):
                costs[i + 1, k] = min(costs[i + 1, k], costs[i + 1, k - 1])
        k = segment_count - 1
        for i in range(point_count, 0, -1):
            while k > 0 and costs[i, k - 1] <= costs[i, k]:
                k -= 1
            segments[first + i - 1] = k
