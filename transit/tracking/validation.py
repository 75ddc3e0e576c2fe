"""Validates pings, and updates each vehicle's position and feed timing statistics."""

import math

import numpy as np

from ..jit import compile_step
from ..network.model import GPS_ERROR_M, METRES_PER_DEGREE
from ..pings import ServiceStatus
from ..settings import TrackingSettings
from .records import (
    ACCEPTED,
    DUPLICATE,
    FUTURE,
    JUMP,
    LATE,
    RECENT_PING_COUNT,
    STALE,
    UNASSIGNED,
    EncodedPing,
    VehicleState,
)

OFF_DUTY = int(ServiceStatus.OFF_DUTY)
MAX_CLOCK_SKEW_S = 120.0


@compile_step
def compute_displacement(lat: float, lon: float, to_lat: float, to_lon: float) -> tuple[float, float]:
    """Return the metres east and north between two points. Over a bus route this is within a metre of the haversine."""
    east_m = METRES_PER_DEGREE * math.cos(math.radians((lat + to_lat) / 2))
    return (to_lon - lon) * east_m, (to_lat - lat) * METRES_PER_DEGREE


@compile_step
def compute_distance_m(lat: float, lon: float, ping: EncodedPing) -> float:
    east, north = compute_displacement(lat, lon, ping.lat, ping.lon)
    return math.sqrt(east * east + north * north)


@compile_step
def _is_equal_or_nan(first: float, second: float) -> bool:
    return first == second or (math.isnan(first) and math.isnan(second))


@compile_step
def _is_jump(vehicle: VehicleState, ping: EncodedPing, settings: TrackingSettings) -> bool:
    """Return whether `ping` is too far from the vehicle's position for `max_speed_mps`, and store it if so."""
    max_distance_m = settings.max_speed_mps * (ping.time - vehicle.moved_at) + GPS_ERROR_M
    if not compute_distance_m(vehicle.lat, vehicle.lon, ping) > max_distance_m:
        return False
    # A second, different fix near the rejected one shows that the fix before them was the wrong one.
    is_confirmed = 0 < compute_distance_m(vehicle.jump_lat, vehicle.jump_lon, ping) <= max_distance_m
    vehicle.jump_lat, vehicle.jump_lon = ping.lat, ping.lon
    return not is_confirmed


@compile_step
def classify_ping(vehicle: VehicleState, ping: EncodedPing, settings: TrackingSettings) -> int:
    """Return the outcome of `ping`: ACCEPTED, DUPLICATE, or a rejection reason."""
    if ping.received - ping.time > settings.stale_s:
        return STALE
    if ping.time - ping.received > MAX_CLOCK_SKEW_S:
        return FUTURE
    if ping.time <= vehicle.ping_times[0]:
        for index in range(RECENT_PING_COUNT):
            if ping.time == vehicle.ping_times[index]:
                return DUPLICATE
        return LATE
    if ping.status == OFF_DUTY:
        return UNASSIGNED
    return JUMP if _is_jump(vehicle, ping, settings) else ACCEPTED


@compile_step
def _update_interval_estimate(estimate: float, sample: float, sample_count: int) -> float:
    """Return `estimate` moved toward `sample`.

    It falls faster than it rises, since standstills and outages only lengthen intervals.
    """
    if sample_count == 0:
        return sample
    max_factor = 1 + max(0.03, 1 / sample_count)
    return min(max(sample, estimate / max_factor**2), estimate * max_factor)


@compile_step
def record_ping(vehicle: VehicleState, ping: EncodedPing) -> None:
    """Update `vehicle` from an accepted `ping`. A repeated position may be a stationary bus or a repeated fix."""
    has_history = vehicle.ping_times[0] > -np.inf
    if has_history:
        vehicle.poll_s = _update_interval_estimate(
            vehicle.poll_s, ping.time - vehicle.ping_times[0], vehicle.poll_count
        )
        vehicle.poll_count += 1
    for index in range(RECENT_PING_COUNT - 1, 0, -1):
        vehicle.ping_times[index] = vehicle.ping_times[index - 1]
    vehicle.ping_times[0], vehicle.last_seen_at = ping.time, ping.received
    vehicle.jump_lat, vehicle.has_labels = np.nan, vehicle.has_labels or ping.has_labels

    is_unmoved = _is_equal_or_nan(vehicle.lat, ping.lat) and _is_equal_or_nan(vehicle.lon, ping.lon)
    if (
        has_history
        and is_unmoved
        and vehicle.next_stop == ping.next_stop
        and _is_equal_or_nan(vehicle.distance, ping.distance)
    ):
        # A feed that is polled faster than it takes fixes repeats each fix, so this one may be `age_s` old. A next stop
        # alone is not a fix.
        is_repeat = vehicle.fix_count > 0 and not (math.isnan(ping.lat) and math.isnan(ping.distance))
        age_s = max(0.0, np.rint(vehicle.fix_s / vehicle.poll_s) - 1) * vehicle.poll_s if is_repeat else 0.0
        vehicle.located_at = max(vehicle.located_at, ping.time - age_s)
        if vehicle.located_at > vehicle.moved_at + vehicle.poll_s / 2:
            vehicle.speed = 0.0
        return

    if has_history:
        vehicle.fix_s = _update_interval_estimate(vehicle.fix_s, ping.time - vehicle.moved_at, vehicle.fix_count)
        vehicle.fix_count += 1
        vehicle.speed = compute_distance_m(vehicle.lat, vehicle.lon, ping) / (ping.time - vehicle.located_at)
    vehicle.previous_at, vehicle.previous_lat, vehicle.previous_lon = vehicle.located_at, vehicle.lat, vehicle.lon
    vehicle.moved_at = vehicle.located_at = ping.time
    vehicle.lat, vehicle.lon = ping.lat, ping.lon
    vehicle.next_stop, vehicle.distance = ping.next_stop, ping.distance
