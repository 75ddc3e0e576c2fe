"""Detection of a speed column's unit, from its header or from the distances that vehicles travel."""

import re

import numpy as np
import pyarrow as pa

from ...transit.network.model import METRES_PER_DEGREE
from ..tables.cells import encode_values

METRES_PER_SECOND = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704, "knots": 0.514444}
UNIT_PATTERNS = {"km/h": r"km.?h|kph|公里|千米", "mph": r"mph", "knots": r"knots", "m/s": r"m/s|mps|米"}
MAX_STEP_S = 120.0  # over a longer step, the straight-line distance is a poor estimate of the distance by road
MIN_STEP_COUNT = 20


def parse_speed_unit(header: str) -> str | None:
    return next((unit for unit, pattern in UNIT_PATTERNS.items() if re.search(pattern, header.lower())), None)


def infer_speed_unit(
    vehicle: pa.Array, time: np.ndarray, lat: np.ndarray, lon: np.ndarray, speed: np.ndarray
) -> str | None:
    """Return the unit in which `speed` agrees with the positions, or None if there is too little movement."""
    vehicle_codes = encode_values(vehicle)
    order = np.lexsort((time, vehicle_codes))
    vehicle_codes, time, lat, lon, speed = (column[order] for column in (vehicle_codes, time, lat, lon, speed))
    elapsed_s = np.diff(time)
    distance_m = METRES_PER_DEGREE * np.hypot(np.diff(lat), np.diff(lon) * np.cos(np.radians(lat[1:])))
    reported_distance = elapsed_s * (speed[1:] + speed[:-1]) / 2
    is_step = (np.diff(vehicle_codes) == 0) & (elapsed_s <= MAX_STEP_S)
    # Steps of a few metres are mostly noise, and those over 40 m/s are jumps.
    is_moving = is_step & (reported_distance > 30) & (distance_m < 40 * elapsed_s)
    if is_moving.sum() < MIN_STEP_COUNT or distance_m[is_moving].sum() < 10 * is_moving.sum():
        return None
    ratio = reported_distance[is_moving].sum() / distance_m[is_moving].sum()
    return "m/s" if ratio < 1.7 else "mph" if ratio < 2.8 else "km/h"
