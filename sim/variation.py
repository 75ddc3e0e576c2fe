"""Headway variation along a route, computed the same way for real and simulated trips."""

import numpy as np
import pandas as pd

from .observed import ObservedTrips
from .scenario import Scenario, interpolate_profile, parse_time_of_day

MIN_HEADWAY_COUNT = 10  # per stop, for a meaningful coefficient of variation
MAX_HEADWAY_RATIO = 5.0  # to the planned headway; a longer one is a gap in the archive


def estimate_departures(observed: ObservedTrips) -> np.ndarray:
    """Return [trip, stop]: the departure from the first stop that each arrival implies at the usual pace."""
    return observed.arrivals - observed.usual_s


def compute_headway_ratios(observed: ObservedTrips, scenario: Scenario) -> np.ndarray:
    """Return [trip, stop]: actual over planned headway, NaN outside the scenario's service hours."""
    departures, headways = estimate_departures(observed), observed.compute_headways()
    ratios = headways / (60 * interpolate_profile(scenario.routes[0].headway_min, departures))
    first_s, last_s = parse_time_of_day(scenario.first_departure), parse_time_of_day(scenario.last_departure)
    return np.where((departures >= first_s) & (departures <= last_s) & (ratios < MAX_HEADWAY_RATIO), ratios, np.nan)


def compute_headway_cvs(ratios: np.ndarray, min_count: int = MIN_HEADWAY_COUNT) -> np.ndarray:
    """Return [stop]: the coefficient of variation of `ratios` [trip, stop], or NaN with under `min_count` values."""
    columns = pd.DataFrame(ratios)
    return np.asarray((columns.std() / columns.mean()).where(columns.count() >= min_count))


def compute_cv_profile(observed: ObservedTrips, scenario: Scenario) -> np.ndarray:
    """Return [stop]: the headway CV of `observed` within the scenario's service hours."""
    return compute_headway_cvs(compute_headway_ratios(observed, scenario))


def select_reference_stops(observed: ObservedTrips) -> list[int]:
    """Return the stop indices that represent the route's start, middle and end.

    Terminals are excluded, because buses lay over there.
    """
    arrival_counts = np.isfinite(observed.arrivals).sum(axis=0)
    candidates = 1 + np.flatnonzero(arrival_counts[1:-1] >= 0.8 * np.median(arrival_counts))
    return [int(candidates[0]), int(candidates[len(candidates) // 2]), int(candidates[-1])]
