"""Aligns a GTFS pattern's stops to its shape, which may be reversed, truncated or partly wrong."""

import numpy as np

from ..network.alignment import align_stops
from ..network.geometry import compute_median_point, compute_offsets, project_onto_segments, simplify_line, slice_line

SHAPE_TOLERANCE_M = 2.0
OFF_SHAPE_M = 150.0
MAX_OFF_SHAPE_RATIO = 0.2
MAX_PROJECTION_M = 300.0  # a stop further from the shape gets its offset from its scheduled time
MIN_SPIKE_M = 1000.0
MAX_DETOUR_M = 50_000.0


def fit_shape(shape: np.ndarray, stops: np.ndarray, elapsed_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the line from the first of `stops` to the last, and their offsets on it.

    `elapsed_s` are the scheduled times at the stops. A shape that misses most of them is ignored.
    """
    shape = _remove_outliers(shape, stops)
    fits = []
    for line in (shape, shape[::-1]) if len(shape) > 1 else ():
        line = simplify_line(line, SHAPE_TOLERANCE_M)
        fit = align_stops(line, stops)
        fits.append((np.mean(fit[2] > OFF_SHAPE_M), line, fit))
        if fits[-1][0] < MAX_OFF_SHAPE_RATIO and fit[1][-1] > 0:
            break
    for _, shape, (line, offsets, distances) in sorted(fits, key=lambda fit: fit[0]):
        if np.mean(distances <= OFF_SHAPE_M) < 0.5 or offsets[-1] <= 0:
            continue
        if max(distances[0], distances[-1]) > MAX_PROJECTION_M:
            line, offsets, distances = align_stops(_extend_shape(shape, stops, distances <= MAX_PROJECTION_M), stops)
        if np.mean(distances > OFF_SHAPE_M) < MAX_OFF_SHAPE_RATIO:
            is_near, is_far = distances <= MAX_PROJECTION_M, distances > MAX_PROJECTION_M
            progress = elapsed_s + np.arange(len(stops)) * 1e-3  # strictly increasing
            offsets[is_far] = np.interp(progress[is_far], progress[is_near], offsets[is_near])
            return line, offsets
    return stops, compute_offsets(stops)


def _remove_outliers(shape: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return `shape` without points far outside the route, and without single-point spikes that are near no stop."""
    centre = compute_median_point(stops)
    shape = shape[np.abs(shape - centre) < 2 * np.abs(stops - centre).max() + MAX_DETOUR_M]
    legs = np.abs(np.diff(shape))
    shorter_legs = np.minimum(legs[:-1], legs[1:])
    spikes = 1 + np.flatnonzero((shorter_legs > MIN_SPIKE_M) & (np.abs(shape[2:] - shape[:-2]) < shorter_legs / 2))
    return np.delete(shape, [index for index in spikes if np.abs(stops - shape[index]).min() > MAX_PROJECTION_M])


def _extend_shape(shape: np.ndarray, stops: np.ndarray, is_near: np.ndarray) -> np.ndarray:
    """Return `shape` with straight lines through the stops before its start and after its end."""
    first, last = np.flatnonzero(is_near)[[0, -1]]
    shape, offsets, _ = align_stops(shape, np.r_[shape[0], stops[is_near], shape[-1]])

    def find_nearest_offset(start_m: float, end_m: float, stop_index: int) -> float:
        segment_offsets, residuals = project_onto_segments(slice_line(shape, start_m, end_m), stops[[stop_index]])
        return start_m + segment_offsets[0, np.abs(residuals[0]).argmin()]

    start_m, end_m = offsets[1], offsets[-2]
    if first > 0:
        start_m = find_nearest_offset(0, start_m, first - 1)
    if last + 1 < len(stops):
        end_m = find_nearest_offset(end_m, offsets[-1], last + 1)
    return np.r_[stops[:first], slice_line(shape, start_m, end_m), stops[last + 1 :]]
