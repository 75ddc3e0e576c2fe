"""Resolvers for the repeated hour at the end of daylight saving time (DST).

In a file that is sorted by local time, or unsorted, the two occurrences of that hour are interleaved, so each bus
appears to have two positions at once.
"""

import numpy as np
import pyarrow as pa

from ...transit.network.model import METRES_PER_DEGREE
from ..tables.cells import encode_values
from ..tables.zones import HOUR_S, DstResolver

MAX_SPEED_MPS = 30.0
GPS_ERROR_M = 100.0


def create_nearest_resolver(times: np.ndarray | float) -> DstResolver:
    """Return a resolver that picks the instant nearest to `times`, such as the response time or the fix time."""
    return lambda earlier, later, _: np.where(abs(later - times) < abs(earlier - times), later, earlier)


def create_delivery_resolver(delivered_at: np.ndarray | float, fallback: DstResolver) -> DstResolver:
    """Return a resolver that picks the instant within 30 minutes of `delivered_at`, or else uses `fallback`.

    A fix in a response or a message is seldom older than that.
    """

    def resolve_dst(earlier: np.ndarray, later: np.ndarray, by_order: np.ndarray) -> np.ndarray:
        nearest = create_nearest_resolver(delivered_at)(earlier, later, by_order)
        is_recent = abs(nearest - delivered_at) < HOUR_S / 2
        return np.where(is_recent, nearest, fallback(earlier, later, by_order))

    return resolve_dst


def create_position_resolver(vehicles: pa.Array, lat: np.ndarray, lon: np.ndarray) -> DstResolver:
    """Return a resolver that picks the instants that give each vehicle the most continuous trajectory."""

    def resolve_dst(earlier: np.ndarray, later: np.ndarray, by_order: np.ndarray) -> np.ndarray:
        is_ambiguous = later > earlier
        is_nearby = (earlier > earlier[is_ambiguous].min() - HOUR_S) & (earlier < later[is_ambiguous].max() + HOUR_S)
        vehicle_codes = encode_values(vehicles)
        points = METRES_PER_DEGREE * (lon * np.cos(np.radians(lat.round())) + 1j * lat)  # east + north * 1j
        times, nearby = by_order.copy(), np.flatnonzero(is_nearby & np.isfinite(lat))
        nearby = nearby[np.argsort(earlier[nearby], kind="stable")]
        for vehicle in np.unique(vehicle_codes[is_ambiguous]):
            rows = nearby[vehicle_codes[nearby] == vehicle]
            ambiguous_rows, is_second = rows[is_ambiguous[rows]], np.zeros(len(rows), bool)
            is_second[is_ambiguous[rows]] = _find_second_track(earlier[ambiguous_rows], points[ambiguous_rows])
            candidates = [np.where(is_later, later[rows], earlier[rows]) for is_later in (is_second, ~is_second)]
            if (abs(np.diff(by_order[np.sort(rows)])) > HOUR_S / 3).sum() <= 1:  # the rows are in time order
                candidates.insert(0, by_order[rows])
            times[rows] = min(candidates, key=lambda times: _count_discontinuities(times, points[rows]))
        return times

    return resolve_dst


def _find_second_track(times: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Assign each fix to the nearer of two tracks, and return a mask of the track that excludes the first fix."""
    is_second_track, track_ends = np.zeros(len(times), bool), [0]
    for fix in range(1, len(times)):
        distance_m = abs(points[track_ends] - points[fix])
        if len(track_ends) == 1 and distance_m[0] > MAX_SPEED_MPS * (times[fix] - times[track_ends[0]]) + GPS_ERROR_M:
            is_second_track[fix], track_ends = True, [*track_ends, fix]
        else:
            is_second_track[fix] = track = int(distance_m.argmin())
            track_ends[track] = fix
    return is_second_track


def _count_discontinuities(times: np.ndarray, points: np.ndarray) -> int:
    """Return the number of steps that exceed MAX_SPEED_MPS or last over 30 minutes."""
    order = np.argsort(times, kind="stable")
    elapsed_s, distance_m = np.diff(times[order]), abs(np.diff(points[order]))
    return int((distance_m > MAX_SPEED_MPS * elapsed_s + GPS_ERROR_M).sum() + (elapsed_s > HOUR_S / 2).sum())
