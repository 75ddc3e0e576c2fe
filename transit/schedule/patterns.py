"""Builds a route's patterns from its scheduled trips."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ..network.directions import assign_compass_directions
from ..network.geometry import Plane
from ..network.model import Pattern, PatternSchedule, Stop
from ..network.pace import USUAL_SPEED_MPS, compute_scheduled_pace
from ..network.route_naming import assign_pattern_ids
from .shape_fitting import fit_shape

# A first or last link that is longer and slower than this has a mistyped time.
MAX_END_LINK_S, MIN_END_SPEED_MPS = 3600.0, 1.0


@dataclass(frozen=True)
class Itinerary:
    """The attributes that all trips of one pattern have in common."""

    operator: str
    route: str
    route_id: str
    route_labels: tuple[str, ...]
    direction: str  # may be empty
    stops: tuple[Stop, ...]
    shape_id: str
    shape: bytes  # interleaved float64 latitudes and longitudes, so that equal shapes compare equal


@dataclass(frozen=True, eq=False)
class ScheduledTrip:
    id: str
    itinerary: Itinerary
    times: np.ndarray  # seconds at each stop; NaN between timepoints
    days: np.ndarray  # the trips of one service share this array
    stop_sequences: np.ndarray
    frequency_type: int  # see `PatternSchedule.frequency_types`
    block: str
    headsign: str
    dwells_s: np.ndarray
    stop_flags: np.ndarray


def build_scheduled_patterns(trips: list[ScheduledTrip]) -> list[Pattern]:
    """Return a pattern for each distinct itinerary in `trips`, the busiest first."""
    # Group by identity first, since hashing an itinerary for every trip is slow.
    trips_by_identity: dict[int, list[ScheduledTrip]] = defaultdict(list)
    for trip in trips:
        trips_by_identity[id(trip.itinerary)].append(trip)
    groups: dict[Itinerary, list[ScheduledTrip]] = defaultdict(list)
    for group in trips_by_identity.values():
        groups[group[0].itinerary] += group
    itineraries = sorted(groups, key=lambda itinerary: -sum(len(trip.days) for trip in groups[itinerary]))
    plane = Plane(itineraries[0].stops[0].lat, itineraries[0].stops[0].lon)
    geometries = [_fit_itinerary(itinerary, groups[itinerary][0], plane) for itinerary in itineraries]
    directions = [itinerary.direction for itinerary in itineraries]
    if not all(directions):
        directions = assign_compass_directions([line for line, _ in geometries])
    patterns = []
    for itinerary, (line, offsets), direction in zip(itineraries, geometries, directions, strict=True):
        schedule = _build_schedule(groups[itinerary], offsets)
        patterns.append(
            Pattern(
                route=itinerary.route,
                direction=direction,
                id=itinerary.shape_id,
                stops=itinerary.stops,
                offsets=offsets,
                path=plane.build_path(line),
                pace=compute_scheduled_pace(offsets, schedule.times),
                schedule=schedule,
                operator=itinerary.operator,
                route_id=itinerary.route_id,
                route_labels=itinerary.route_labels,
            )
        )
    return assign_pattern_ids(patterns)


def _fit_itinerary(itinerary: Itinerary, trip: ScheduledTrip, plane: Plane) -> tuple[np.ndarray, np.ndarray]:
    """Return the polyline from the first stop to the last, and the stops' offsets on it."""
    shape = plane.project_coordinates(*np.frombuffer(itinerary.shape).reshape(-1, 2).T)
    timepoints = np.flatnonzero(np.isfinite(trip.times))
    times = np.interp(np.arange(len(trip.times)), timepoints, np.maximum.accumulate(trip.times[timepoints]))
    return fit_shape(shape, plane.project_stops(itinerary.stops), times)


def _fill_times(times: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return [trip, stop] `times` without NaN: interpolated by distance between timepoints, else from other trips."""
    max_link_s = np.maximum(np.diff(offsets) / MIN_END_SPEED_MPS, MAX_END_LINK_S)
    for end, link in ((0, 0), (-1, len(offsets) - 2)) if len(offsets) > 2 else ():
        times[times[:, link + 1] - times[:, link] > max_link_s[link], end] = np.nan
    is_timed = np.isfinite(times)
    for row, row_mask in zip(times, is_timed, strict=True):
        if not row_mask.all():
            row[~row_mask] = np.interp(offsets[~row_mask], offsets[row_mask], row[row_mask])
    has_ends = is_timed[:, 0] & is_timed[:, -1]
    if not has_ends.all():
        elapsed_s = times[has_ends] - times[has_ends, :1]
        usual_s = np.median(elapsed_s, axis=0) if len(elapsed_s) else offsets / USUAL_SPEED_MPS
        for index in np.flatnonzero(~has_ends):
            row, (first, last) = times[index], np.flatnonzero(is_timed[index])[[0, -1]]
            row[:first] = row[first] + usual_s[:first] - usual_s[first]
            row[last:] = row[last] + usual_s[last:] - usual_s[last]
    return np.maximum.accumulate(times, axis=1)


def _build_schedule(trips: list[ScheduledTrip], offsets: np.ndarray) -> PatternSchedule:
    times = _fill_times(np.array([trip.times for trip in trips]), offsets)
    order = sorted(range(len(trips)), key=lambda index: (times[index, 0], trips[index].id))
    trips, times = [trips[index] for index in order], times[order]
    services = {id(trip.days): trip.days for trip in trips}
    service_indexes = {key: index for index, key in enumerate(services)}
    # A departure is no later than the next arrival, and there is none from the last stop.
    dwells_s = np.minimum([trip.dwells_s for trip in trips], np.diff(times, append=times[:, -1:]))
    return PatternSchedule(
        trips=tuple(trip.id for trip in trips),
        times=times,
        services=np.array([service_indexes[id(trip.days)] for trip in trips]),
        service_days=tuple(services.values()),
        route_id=trips[0].itinerary.route_id,
        stop_sequences=np.array([trip.stop_sequences for trip in trips], np.int64),
        frequency_types=np.array([trip.frequency_type for trip in trips], np.int64),
        blocks=tuple(trip.block for trip in trips),
        headsigns=tuple(trip.headsign for trip in trips),
        dwells_s=dwells_s if dwells_s.any() else None,
        stop_flags=np.array([trip.stop_flags for trip in trips], np.int8),
    )
