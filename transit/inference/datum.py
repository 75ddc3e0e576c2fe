"""Validation before step 3: detects pings and stops whose coordinates are incompatible.

Input: each route's `Traces` and known stops. Output: none, or a `DataError` that names the likely cause.
"""

from collections.abc import Sequence

import numpy as np

from ..errors import DataError
from ..network.geometry import Plane, compute_grid_cells, compute_median_point
from ..network.model import Pattern, Stop
from ..network.route_matching import strip_agency_prefix
from .traces import Traces

CELL_M = 40.0
MAX_SHIFT_M = 1500.0  # BD-09 lies up to 1.4 km from WGS-84
SAME_CITY_M = 30_000.0
DEDUPLICATION_CELL_M = 100.0
MIN_VISITED_CELLS = 10
MIN_STOP_COUNT = 8
MIN_PINGS_PER_STOP = 25  # with fewer, stops may be missed by chance


def check_stop_coordinates(routes: Sequence[tuple[Traces, Sequence[Stop], bool]], source: str) -> None:
    """Raise `DataError` if no route's pings pass its stops. Each entry is (traces, stops, is_route_specific).

    One mismatched route may be an error in the list. If all mismatch, the coordinates are being misread.
    """
    causes = []
    for traces, stops, is_route_specific in routes:
        pings = traces.point[np.isfinite(traces.point)]
        if len(pings) and len(stops):
            points = traces.plane.project_stops(stops)
            cause = _diagnose_distance(traces.plane, _deduplicate_points(pings), points)
            causes.append(cause or (is_route_specific and _diagnose_shift(pings, points)))
            if not causes[-1]:
                return
    if causes:
        raise DataError(f"the pings do not pass the stops in {source}: {causes[0]}")


def check_same_city(routes: Sequence[tuple[Traces, list[Pattern]]], source: str) -> None:
    """Check only for distant stops: a live feed must not fail because a detour resembles a datum shift."""
    entries = [(traces, _get_located_stops(patterns[0]), False) for traces, patterns in routes if patterns]
    check_stop_coordinates(entries, source)


def has_moved(traces: Traces) -> bool:
    """Return whether the pings cover streets, unlike those of a parked vehicle or of a stuck receiver."""
    return len(_deduplicate_points(traces.point[np.isfinite(traces.point)])) >= MIN_VISITED_CELLS


def check_same_network(routes: Sequence[tuple[Traces, list[Pattern]]], source: str) -> None:
    """Raise `DataError` if the pings match neither the positions nor the labels of their patterns' stops.

    Every city has a route 1, so an equal route name is not sufficient.
    """
    routes = [(traces, patterns) for traces, patterns in routes if patterns]
    located_routes = [(traces, _get_located_stops(patterns[0]), True) for traces, patterns in routes]
    check_stop_coordinates(located_routes, source)
    if any(stops and np.isfinite(traces.point).any() for traces, stops, _ in located_routes):
        return
    next_stops = {label for traces, _ in routes for label in traces.list_labels("next_stop")}
    stops = [stop for _, patterns in routes for pattern in patterns for stop in pattern.stops]
    labels = {stop.id for stop in stops} | {stop.name for stop in stops}
    if next_stops and labels.isdisjoint(next_stops | set(map(strip_agency_prefix, next_stops))):
        raise DataError(
            f"the pings name none of the stops in {source}: it has {stops[0].id}, and the pings have {min(next_stops)}"
        )


def _get_located_stops(pattern: Pattern) -> list[Stop]:
    return [stop for stop in pattern.stops if np.isfinite(stop.lat + stop.lon)]


def _deduplicate_points(pings: np.ndarray) -> np.ndarray:
    """Return one point per grid cell, so that a stationary vehicle has no more weight than a moving one."""
    return pings[np.unique(compute_grid_cells(pings, DEDUPLICATION_CELL_M), return_index=True)[1]]


def _diagnose_distance(plane: Plane, pings: np.ndarray, stops: np.ndarray) -> str:
    """Return the likely cause if `stops` are far from `pings`, otherwise an empty string."""
    centre = compute_median_point(pings)
    distance_m = np.abs(stops - centre).min()
    if distance_m < SAME_CITY_M + np.median(np.abs(pings - centre)):
        return ""
    lat, lon = plane.to_degrees(stops)
    if np.abs(plane.project_coordinates(lon, lat) - centre).min() < SAME_CITY_M:
        return "latitude and longitude are swapped in one of them (for pings, see --column)"
    return f"they are {distance_m / 1000:,.0f} km apart, so one is for another city or needs --crs"


def _diagnose_shift(pings: np.ndarray, stops: np.ndarray) -> str:
    """Return the likely cause if a small translation puts many more `stops` near `pings`, otherwise an empty string."""
    max_steps = int(MAX_SHIFT_M / CELL_M)
    steps = np.arange(-max_steps, max_steps + 1)
    neighbours = (np.arange(-1, 2)[:, None] + 1j * np.arange(-1, 2)).ravel()
    visited_cells = np.unique(compute_grid_cells(pings[:, None] + neighbours * CELL_M, CELL_M))
    sample = stops[:: max(len(stops) // 100, 1)]
    base_ratio = np.isin(compute_grid_cells(sample, CELL_M), visited_cells).mean()
    if len(stops) < MIN_STOP_COUNT or len(pings) < MIN_PINGS_PER_STOP * len(stops) or base_ratio > 0.6:
        return ""
    shifts = (steps[:, None] + 1j * steps).ravel()
    hit_ratios = np.isin(compute_grid_cells(sample + shifts[:, None] * CELL_M, CELL_M), visited_cells).mean(axis=1)
    if hit_ratios.max() < max(0.8, base_ratio + 0.35):
        return ""
    shift_m = np.abs(shifts[hit_ratios == hit_ratios.max()].mean()) * CELL_M
    return (
        f"they would if shifted by about {round(shift_m, -1):.0f} m, so they are probably in different datums;"
        " give --crs for the pings or --stops-crs for the stops (wgs-84, gcj-02 or bd-09)"
    )
