"""The part of a scenario that is the same every day: each direction's geometry, links and demand."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from ..transit.network.model import METRES_PER_DEGREE, PACE_STEP_M, Pattern, PatternPath, Stop
from ..transit.simulated import STOP_NAME_PREFIX
from .scenario import DirectionConfig, RouteConfig, Scenario, interpolate_profile, parse_time_of_day

STOP_ZONE_M = 25.0
STOP_ZONE_S = 4.0  # to cross either half of the zone
BLOCK_LENGTH_M = 250.0
KERB_OFFSET_M = 7.0


@dataclass(frozen=True, eq=False)
class Street:
    """One direction of a route. Arrays have a value per link, unless stated otherwise."""

    pattern: Pattern
    travel_s: np.ndarray
    travel_cv: np.ndarray
    shared_variance_ratios: np.ndarray
    gap_keeping: np.ndarray
    junction_offsets: np.ndarray  # metres along the pattern of the junction where the link's delay is spent
    boardings_per_hour: np.ndarray
    alighting_share: np.ndarray
    usual_s: np.ndarray  # [stop]: mean time from the first stop
    dispatch_sd_s: float


def build_streets(scenario: Scenario, route: RouteConfig) -> list[Street]:
    """Build a street per direction of `route`. They are seeded by its id, so all seeds and days get the same ones."""
    rng = np.random.default_rng(zlib.crc32(route.id.encode()))
    lengths = [draw_link_lengths(route, direction, rng) for direction in route.directions]
    centre_line = draw_centre_line(lengths[0].sum(), len(route.directions) == 1, rng)
    midday_s = (parse_time_of_day(scenario.first_departure) + parse_time_of_day(scenario.last_departure)) / 2
    streets = []
    for index, (direction, link_m) in enumerate(zip(route.directions, lengths, strict=True)):
        offsets = np.concatenate([[0], link_m.cumsum()])
        path = build_kerb_path(centre_line[::-1] if index else centre_line, offsets[-1], scenario.centre)
        pattern = Pattern(
            route.id,
            direction.name,
            f"{route.id}-{direction.name}",
            build_stops(path, offsets, route.id, 1000 * (index + 1)),
            offsets,
            path=path,
        )
        streets.append(build_street(pattern, route, direction, midday_s, rng))
    return streets


def get_link_values(values: list[float] | None, default: np.ndarray) -> np.ndarray:
    """Return `values` from the scenario as an array, or `default` if they are omitted."""
    return default if values is None else np.array(values)


def draw_link_lengths(route: RouteConfig, direction: DirectionConfig, rng: np.random.Generator) -> np.ndarray:
    weights = rng.uniform(0.6, 1.4, direction.stops - 1)
    return get_link_values(direction.link_m, np.maximum(1000 * route.length_km * weights / weights.sum(), 60))


def draw_centre_line(length_m: float, is_ring: bool, rng: np.random.Generator) -> np.ndarray:
    """Draw a street's vertices as complex numbers, in metres east and north of the city's centre."""
    block_count = max(int(length_m / BLOCK_LENGTH_M), 8)
    if is_ring:
        headings = np.linspace(0, 2 * np.pi * 0.97, block_count, endpoint=False)
    else:
        headings = np.repeat(rng.uniform(-0.8, 0.8, block_count), 4)[:block_count] + rng.normal(0, 0.08, block_count)
    segments = length_m / block_count * np.exp(1j * (headings + rng.uniform(0, 2 * np.pi)))
    vertices = np.concatenate([[0], segments.cumsum()])
    return vertices - vertices.mean() + complex(*rng.normal(0, 900, 2))


def build_kerb_path(centre_line: np.ndarray, length_m: float, centre: tuple[float, float]) -> PatternPath:
    """Return the path along the right-hand side of `centre_line`, scaled to `length_m`."""
    tangents = np.gradient(centre_line)
    kerb = centre_line - 1j * KERB_OFFSET_M * tangents / abs(tangents)
    offsets = np.concatenate([[0], abs(np.diff(kerb)).cumsum()])
    scale = length_m / offsets[-1]
    kerb = kerb.mean() + (kerb - kerb.mean()) * scale
    lat = centre[0] + kerb.imag / METRES_PER_DEGREE
    lon = centre[1] + kerb.real / (METRES_PER_DEGREE * np.cos(np.radians(centre[0])))
    return PatternPath(lat, lon, offsets * scale)


def build_stops(path: PatternPath, offsets: np.ndarray, route: str, base_number: int) -> tuple[Stop, ...]:
    """Build a stop at each of `offsets` along `path`, numbered from `base_number + 1`."""
    coordinates = zip(*(np.interp(offsets, path.offsets, axis).tolist() for axis in (path.lat, path.lon)), strict=True)
    return tuple(
        Stop(f"{route}-{number}", f"{STOP_NAME_PREFIX}{number}", lat, lon)
        for number, (lat, lon) in enumerate(coordinates, base_number + 1)
    )


def build_street(
    pattern: Pattern, route: RouteConfig, direction: DirectionConfig, midday_s: float, rng: np.random.Generator
) -> Street:
    """Draw the link parameters that `direction` omits, and compute the usual times at `midday_s`."""
    link_count = direction.stops - 1
    driving_m = np.diff(pattern.offsets) - 2 * STOP_ZONE_M
    travel_noise = rng.lognormal(0, 0.2, link_count)
    travel_s = get_link_values(direction.travel_s, driving_m / (route.speed_kmh / 3.6) * travel_noise)
    travel_cv = get_link_values(direction.travel_cv, route.travel_cv * rng.uniform(0.6, 1.4, link_count))
    # Few riders board near the end of the line.
    weights = rng.lognormal(0, 0.6, link_count) * np.minimum(np.arange(link_count, 0, -1) / (0.3 * link_count), 1)
    boardings = get_link_values(direction.boardings_per_hour, route.riders_per_hour * weights / weights.sum())
    alightings = get_link_values(direction.alighting_share, rng.lognormal(-0.1, 0.5, link_count) / route.ride_stops)
    junction_offsets = pattern.offsets[:-1] + STOP_ZONE_M + driving_m * rng.uniform(0.2, 0.9, link_count)

    demand, headway_min = (interpolate_profile(profile, midday_s) for profile in (route.demand, route.headway_min))
    riders_per_bus = boardings * demand * headway_min / 60
    dwell_s = 2 * STOP_ZONE_S + route.buses.door_s + route.buses.boarding_s * riders_per_bus
    link_s = travel_s * interpolate_profile(route.traffic.slowness, midday_s) + dwell_s
    usual_s = np.concatenate([[0], link_s.cumsum()])
    pace_offsets = np.arange(0, pattern.offsets[-1] + PACE_STEP_M, PACE_STEP_M)
    # Each link is its dwell, spent within the stop's zone, then its travel.
    knot_offsets = np.append(np.c_[pattern.offsets[:-1], pattern.offsets[:-1] + STOP_ZONE_M], pace_offsets[-1] + 1)
    knot_times = np.append(np.c_[usual_s[:-1], usual_s[:-1] + dwell_s], usual_s[-1])
    pattern = replace(pattern, pace=np.diff(np.interp(pace_offsets, knot_offsets, knot_times)))
    return Street(
        pattern,
        travel_s,
        travel_cv,
        get_link_values(direction.shared, np.full(link_count, route.traffic.shared)),
        get_link_values(direction.gap_keeping, np.zeros(link_count)),
        junction_offsets,
        boardings,
        alightings.clip(0, 1),
        usual_s,
        direction.dispatch_sd_s,
    )
