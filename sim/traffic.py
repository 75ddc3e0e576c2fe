"""A day's travel times: congestion correlated in time and space, incidents, and per-trip noise."""

import numpy as np
import pyarrow as pa

from ..transit.conditions import CONDITION_SCHEMA
from ..transit.pings import build_table
from ..transit.timestamps import to_timestamps
from .scenario import TrafficConfig, interpolate_profile
from .streets import Street

TRAFFIC_STEP_S = 60.0
STEPS_PER_REPORT = 6
INCIDENT_MEAN_MIN = 15.0
INCIDENT_FACTOR_RANGE = (2.0, 4.0)
TRAFFIC_STATUSES = np.array(["free", "slow", "congested", "jammed"])
STATUS_THRESHOLDS = [1.15, 1.5, 2.0]


def compute_log_sigma(cv: np.ndarray | float) -> np.ndarray:
    """Return the standard deviation of the logarithm of a lognormal variable with coefficient of variation `cv`."""
    return np.sqrt(np.log1p(np.square(cv)))


def convert_to_lognormal(log_sigma: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Convert standard `normals` to lognormal factors with mean 1."""
    return np.exp(log_sigma * normals - log_sigma**2 / 2)


def apply_autocorrelation(normals: np.ndarray, scale: float) -> np.ndarray:
    """Return standard normals whose correlation along the first axis falls to 1/e over `scale` steps."""
    correlation = np.exp(-1 / scale)
    result = normals * np.sqrt(1 - correlation**2)
    result[0] = normals[0]
    for step in range(1, len(result)):
        result[step] += correlation * result[step - 1]
    return result


def draw_congestion(street: Street, traffic: TrafficConfig, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return [step, link]: the travel time factor for a bus that enters the link in that step."""
    link_count = len(street.travel_s)
    field = apply_autocorrelation(rng.normal(size=(link_count, len(times))), traffic.reach_links).T
    field = apply_autocorrelation(np.ascontiguousarray(field), traffic.persistence_min * 60 / TRAFFIC_STEP_S)
    factors = convert_to_lognormal(compute_log_sigma(street.travel_cv) * np.sqrt(street.shared_variance_ratios), field)
    for _ in range(rng.poisson(traffic.incidents_per_hour * len(times) * TRAFFIC_STEP_S / 3600)):
        start, step_count = rng.integers(len(times)), int(rng.exponential(INCIDENT_MEAN_MIN * 60 / TRAFFIC_STEP_S))
        factors[start : start + step_count, rng.integers(link_count)] *= rng.uniform(*INCIDENT_FACTOR_RANGE)
    return factors * interpolate_profile(traffic.slowness, times)[:, None]


def draw_base_travel_times(
    street: Street, traffic: TrafficConfig, trip_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return [trip, link]: seconds of travel before congestion, with per-driver and per-link noise."""
    log_sigma = compute_log_sigma(street.travel_cv) * np.sqrt(1 - street.shared_variance_ratios)
    noise = convert_to_lognormal(log_sigma, rng.normal(size=(trip_count, len(log_sigma))))
    return (
        street.travel_s
        * noise
        * convert_to_lognormal(compute_log_sigma(traffic.driver_cv), rng.normal(size=(trip_count, 1)))
    )


def build_traffic_reports(street: Street, factors: np.ndarray, start_time: float) -> pa.Table:
    """Return what a map service would publish for each link every six minutes, from `factors` [step, link]."""
    period_count, link_count = len(factors) // STEPS_PER_REPORT, factors.shape[1]
    mean_factors = (
        factors[: period_count * STEPS_PER_REPORT].reshape(period_count, STEPS_PER_REPORT, link_count).mean(axis=1)
    )
    pattern, link_m = street.pattern, np.diff(street.pattern.offsets)
    return build_table(
        CONDITION_SCHEMA,
        {
            "time": to_timestamps(
                np.repeat(start_time + TRAFFIC_STEP_S * STEPS_PER_REPORT * np.arange(1, period_count + 1), link_count)
            ),
            "route": [pattern.route] * mean_factors.size,
            "direction": [pattern.direction] * mean_factors.size,
            "stop_id": [stop.id for stop in pattern.stops[:-1]] * period_count,
            "traffic_status": TRAFFIC_STATUSES[np.digitize(mean_factors.ravel(), STATUS_THRESHOLDS)],
            "traffic_speed": (link_m / (street.travel_s * mean_factors)).ravel().round(1),
            "congestion_index": mean_factors.ravel().round(2),
            "congested_length": (link_m * (1 - 1 / mean_factors).clip(0)).ravel().round(),
        },
    )
