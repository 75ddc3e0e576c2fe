"""Calibration of a route's twin: means are estimated from real trips, then noise is fitted to headway variation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..transit.errors import DataError
from .city import City
from .estimation import RouteTwin, TimeRange, estimate_service_range, estimate_twin, restrict_to_range
from .observed import ObservedTrips
from .scenario import Scenario
from .service import compute_planned_departures
from .variation import MIN_HEADWAY_COUNT, compute_cv_profile, select_reference_stops

FIT_SEEDS, VALIDATION_SEEDS = range(1000, 1012), range(2000, 2030)
FIT_ITERATIONS = 9
# Each direction has three parameters, all logarithms: the dispatch deviation, and the growth of bunching in each half
# of the route.
PARAMETER_BOUNDS = [-2.3, -4.0, -4.0], [1.6, 0.4, 0.4]
UPDATE_GAINS = np.array([[1.0, -0.7, 0.0], [0.0, 1.8, -1.2], [0.0, 0.0, 2.0]])  # [reference stop, parameter]


def simulate_twin_trips(
    scenario: Scenario, real_directions: Sequence[ObservedTrips], seeds: Sequence[int] = FIT_SEEDS
) -> list[ObservedTrips]:
    """Simulate one uncontrolled day per seed, and return its trips in the form of `real_directions`."""
    city = City(scenario, seeds)
    city.model.process_events()
    directions = []
    for index, observed in enumerate(real_directions):
        services = [city.services_by_seed[seed][index] for seed in seeds]
        arrivals = np.concatenate([service.arrivals for service in services])
        arrivals[:, 0] = np.concatenate([service.boarding_start_times for service in services])
        trip_days = np.repeat(seeds, len(services[0].planned_departures))
        directions.append(ObservedTrips(observed.name, observed.offsets, trip_days, arrivals, np.diff(arrivals)))
    return directions


def _apply_parameters(scenario: Scenario, corrections_s: Sequence[np.ndarray], parameters: np.ndarray) -> Scenario:
    """Return `scenario` with `parameters` [direction, 3] and the travel time corrections applied.

    Positive growth of bunching raises `travel_cv`, and negative growth raises `gap_keeping`.
    """
    route, directions = scenario.routes[0], []
    headway_s = np.diff(compute_planned_departures(scenario, route)).mean()
    for direction, correction_s, (log_scale, *growths) in zip(route.directions, corrections_s, parameters, strict=True):
        travel_s = np.array(direction.travel_s)
        growth = np.where(np.arange(len(travel_s)) < direction.stops // 2, *growths)
        directions.append(
            direction.replace_fields(
                dispatch_sd_s=min(round(direction.dispatch_sd_s * np.exp(log_scale), 1), 1800),
                travel_s=(travel_s + correction_s).clip(np.maximum(travel_s / 4, 1), 3600).round(1).tolist(),
                travel_cv=(np.exp(growth.clip(0)) * direction.travel_cv).round(3).tolist(),
                gap_keeping=(-growth * headway_s / (travel_s.sum() / 2)).clip(0, 0.3).round(3).tolist(),
            )
        )
    return scenario.replace_route_fields(directions=directions)


def _fit_noise(scenario: Scenario, real_directions: Sequence[ObservedTrips]) -> Scenario:
    """Update the parameters from the CV error at the reference stops, and return the best iteration's scenario."""

    def compute_reference_cvs(directions: Sequence[ObservedTrips]) -> np.ndarray:
        pairs = zip(directions, map(select_reference_stops, real_directions), strict=True)
        return np.array([compute_cv_profile(trips, scenario)[stop_indices] for trips, stop_indices in pairs])

    target_cvs, parameters, candidates = compute_reference_cvs(real_directions), np.zeros((len(real_directions), 3)), []
    if np.isnan(target_cvs).any():
        direction = real_directions[int(np.isnan(target_cvs).any(axis=1).argmax())].name
        raise DataError(
            f"direction {direction} has under {MIN_HEADWAY_COUNT} headways from {scenario.first_departure} to"
            f" {scenario.last_departure}, too few to fit a twin to: give more days or wider --hours,"
            " and --timezone if those hours are local"
        )
    corrections_s = [np.zeros(len(observed.offsets) - 1) for observed in real_directions]
    for _ in range(FIT_ITERATIONS):
        candidate = _apply_parameters(scenario, corrections_s, parameters)
        twin_directions = simulate_twin_trips(candidate, real_directions)
        twin_cvs = compute_reference_cvs(twin_directions)
        candidates.append((np.nansum((twin_cvs - target_cvs) ** 2), candidate))
        log_errors = np.nan_to_num(np.log(target_cvs / twin_cvs))
        parameters = np.clip(parameters + log_errors @ UPDATE_GAINS, *PARAMETER_BOUNDS)
        for correction_s, observed, twin in zip(corrections_s, real_directions, twin_directions, strict=True):
            correction_s += observed.mean_link_s - twin.mean_link_s
    return min(candidates[1:], key=lambda item: item[0])[1]


def measure_fit(twin: RouteTwin, real_directions: Sequence[ObservedTrips]) -> dict[str, Any]:
    """Return the real and simulated headway CV at each stop, on seeds that the fit did not use."""
    twin_directions = simulate_twin_trips(twin.scenario, real_directions, VALIDATION_SEEDS)
    directions = [
        {
            "direction": observed.name,
            "real": compute_cv_profile(observed, twin.scenario).tolist(),
            "twin": compute_cv_profile(trips, twin.scenario).tolist(),
            "landmarks": select_reference_stops(observed),
        }
        for observed, trips in zip(real_directions, twin_directions, strict=True)
    ]
    return {"demand": twin.demand_source, "directions": directions}


def calibrate_twin(
    name: str,
    real_directions: Sequence[ObservedTrips],
    time_range: TimeRange | None = None,
    riders_per_hour: float | None = None,
) -> RouteTwin:
    """Fit a twin to the trips of `real_directions` that depart within `time_range`, in seconds after midnight."""
    departure_range = time_range or estimate_service_range(real_directions)
    real_directions = [restrict_to_range(observed, departure_range) for observed in real_directions]
    twin = estimate_twin(name, real_directions, departure_range, riders_per_hour)
    return replace(twin, scenario=_fit_noise(twin.scenario, real_directions))
