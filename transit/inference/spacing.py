"""Step 5 with next stops: measures the geometry of a sequence of stops.

Input: the pings of one `StopSequence`. Output: its stops' offsets and positions, and the polyline through them.
"""

from dataclasses import dataclass

import numpy as np

from ..network.geometry import (
    LINE_TOLERANCE_M,
    compute_dot,
    compute_group_medians,
    compute_median_point,
    compute_offsets,
    find_corner_indexes,
    normalize_vectors,
)
from ..network.pace import USUAL_SPEED_MPS
from .traces import Traces

MIN_LINK_M = 30.0
VERTEX_STEP_M = 25.0


@dataclass(frozen=True)
class SequenceGeometry:
    offsets: np.ndarray  # of each stop, and on a ring of the first one again
    points: np.ndarray  # likewise; NaN when unknown
    ping_offsets: np.ndarray  # NaN for a ping that is not between the first stop and the last
    line: tuple[np.ndarray, np.ndarray] | None = None  # its vertices, and their offsets


def measure_sequence(
    traces: Traces, stop_indexes: np.ndarray, trace_ids: np.ndarray, known_points: np.ndarray, is_ring: bool
) -> SequenceGeometry:
    """Measure one sequence.

    `stop_indexes` holds each ping's next stop, as an index into `known_points` (NaN if unknown).
    """
    if is_ring:
        stop_indexes = np.where(stop_indexes == 0, len(known_points), stop_indexes)
        known_points = np.append(known_points, known_points[0])
    ping_counts = np.bincount(stop_indexes, minlength=len(known_points))
    link_rows = np.split(np.argsort(stop_indexes, kind="stable"), np.cumsum(ping_counts)[:-1])
    points = np.where(np.isfinite(known_points), known_points, _estimate_stop_points(traces, link_rows, is_ring))
    has_distances = np.isfinite(traces.distance).mean() > 0.5
    if has_distances:
        link_m = [_estimate_link_length(traces[rows], *points[k : k + 2]) for k, rows in enumerate(link_rows[1:])]
    else:
        link_m = np.abs(np.diff(points))
    fallback_m = _estimate_lengths_from_time(traces, stop_indexes, trace_ids, len(known_points))
    link_m = np.where(np.isfinite(link_m), link_m, fallback_m)
    offsets = np.concatenate([[0], np.cumsum(np.maximum(link_m, MIN_LINK_M))])

    previous = np.maximum(stop_indexes - 1, 0)
    if has_distances:
        ping_offsets = np.clip(offsets[stop_indexes] - traces.distance, offsets[previous], offsets[stop_indexes])
    else:
        covered_m, remaining_m = np.abs(traces.point - points[previous]), np.abs(traces.point - points[stop_indexes])
        span_m = offsets[stop_indexes] - offsets[previous]
        ping_offsets = offsets[previous] + span_m * covered_m / np.maximum(covered_m + remaining_m, 1)
    ping_offsets[stop_indexes == 0] = np.nan
    if not np.isfinite(points).all():
        return SequenceGeometry(offsets, points, ping_offsets)

    line, line_offsets = _build_line(traces.point, ping_offsets, points, offsets)
    corners = find_corner_indexes(line, LINE_TOLERANCE_M)
    if has_distances:
        return SequenceGeometry(offsets, points, ping_offsets, (line[corners], line_offsets[corners]))
    path_offsets = np.interp(line_offsets, line_offsets[corners], compute_offsets(line[corners]))
    offsets, ping_offsets = (np.interp(values, line_offsets, path_offsets) for values in (offsets, ping_offsets))
    return SequenceGeometry(offsets, points, ping_offsets, (line[corners], path_offsets[corners]))


def _estimate_stop_points(traces: Traces, link_rows: list[np.ndarray], is_ring: bool) -> np.ndarray:
    """Return each stop's position, from its pings with the minimum remaining distance."""
    link_rows = [rows[np.isfinite(traces.point[rows])] for rows in link_rows]
    centres = np.array(
        [compute_median_point(traces.point[rows]) if len(rows) else np.nan for rows in link_rows], complex
    )
    located_stops = np.flatnonzero(np.isfinite(centres))
    if len(located_stops) < 2:
        return np.full(len(link_rows), np.nan, complex)
    points = np.full(len(link_rows), np.nan, complex)
    for k, heading in zip(located_stops, normalize_vectors(np.gradient(centres[located_stops])), strict=True):
        ping_points, remaining_m = traces.point[link_rows[k]], traces.distance[link_rows[k]]
        if np.isfinite(remaining_m).any():
            is_nearest = remaining_m <= max(np.sort(remaining_m)[np.isfinite(remaining_m).sum() // 20], 10)
            extrapolated = ping_points[is_nearest] + np.minimum(remaining_m[is_nearest], 100) * heading
            points[k] = compute_median_point(extrapolated)
        else:
            progress = compute_dot(ping_points, heading)
            points[k] = compute_median_point(ping_points[progress >= np.sort(progress)[len(progress) * 3 // 4]])
    if is_ring:
        points[0] = points[-1]
    located_stops = np.flatnonzero(np.isfinite(points))
    return np.interp(np.arange(len(link_rows)), located_stops, points[located_stops])


def _estimate_link_length(link: Traces, start: complex, end: complex) -> float:
    """Return the metres of a link, from the pings with the maximum remaining distance, which are near its start."""
    has_distance = np.isfinite(link.distance)
    remaining_m, ping_points = link.distance[has_distance], link.point[has_distance]
    if not len(remaining_m):
        return abs(end - start)
    ranked = np.argsort(remaining_m)
    ranked = ranked[: len(ranked) - len(ranked) // 50]
    furthest = ranked[-max(len(ranked) // 10, 1) :]
    estimates = remaining_m[furthest] + np.abs(ping_points[furthest] - start)
    if np.isfinite(estimates).any():
        return max(float(np.nanmedian(estimates)), abs(end - start))
    return float(remaining_m[ranked[-1]]) * (len(remaining_m) + 1) / len(ranked) + MIN_LINK_M


def _estimate_lengths_from_time(
    traces: Traces, stop_indexes: np.ndarray, trace_ids: np.ndarray, stop_count: int
) -> np.ndarray:
    """Return the metres of each link from the time that vehicles spend on it, for pings that have only next stops."""
    is_same_trace = np.diff(trace_ids) == 0
    origins, targets = stop_indexes[:-1][is_same_trace], stop_indexes[1:][is_same_trace]
    net_departures = np.bincount(origins, minlength=stop_count) - np.bincount(targets, minlength=stop_count)
    flow = np.cumsum(net_departures) + np.sum(targets < origins - stop_count / 2)
    pass_counts = np.maximum(np.maximum(flow[1:], flow[:-1]), 1)
    ping_counts = np.bincount(stop_indexes[~traces.is_layover], minlength=stop_count)[1:]
    return (ping_counts + 1) * traces.estimate_interval_s() / pass_counts * USUAL_SPEED_MPS


def _build_line(
    ping_points: np.ndarray, ping_offsets: np.ndarray, points: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and offsets of a polyline through the stops and the median pings between them."""
    is_usable = np.isfinite(ping_points) & np.isfinite(ping_offsets)
    ping_points, ping_offsets = ping_points[is_usable], ping_offsets[is_usable]
    cell_count = int(offsets[-1] / VERTEX_STEP_M) + 1
    cells = (ping_offsets / VERTEX_STEP_M).astype(int)
    vertices = compute_group_medians(cells, ping_points, cell_count)
    vertex_offsets = compute_group_medians(cells, ping_offsets, cell_count)
    next_stops = np.clip(np.searchsorted(offsets, vertex_offsets), 1, len(offsets) - 1)
    is_valid = np.isfinite(vertex_offsets)
    for stop in (next_stops - 1, next_stops):
        distances = np.abs(vertex_offsets - offsets[stop])
        is_valid &= distances > VERTEX_STEP_M / 2
        # No road is shorter than the straight line, so a vertex that far from its stop is an outlier.
        is_valid &= np.abs(vertices - points[stop]) < 1.5 * distances + VERTEX_STEP_M
    vertex_offsets = np.concatenate([offsets, vertex_offsets[is_valid]])
    order = np.argsort(vertex_offsets, kind="stable")
    return np.concatenate([points, vertices[is_valid]])[order], vertex_offsets[order]
