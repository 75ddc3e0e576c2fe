"""Rider outcomes of a simulated day, computed from the ground truth and not from the pings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..transit.errors import ConfigError
from ..transit.settings import HeadwaySettings
from .scenario import interpolate_profile
from .service import DirectionService
from .streets import STOP_ZONE_S
from .variation import compute_headway_cvs

WAIT_WEIGHT = 2.0
WORST_SERVED_RATIO = 0.05


class RiderOutcome(NamedTuple):
    """One day's metrics. Durations are means over riders, unless stated otherwise."""

    wait_s: float  # until the rider can board
    excess_wait_s: float  # beyond half the planned headway
    ride_s: float
    rider_cost_s: float  # twice the wait, plus the ride
    worst_served_s: float  # mean cost minus usual ride, of the 5% of riders for whom it is highest
    headway_cv: float  # the mean over stops of `compute_stop_cvs`
    bunched_share: float
    passed_up_share: float
    held_s_per_trip: float


def _is_scored(departures: np.ndarray, service: DirectionService, margin_s: float) -> np.ndarray:
    """Return a mask of the `departures` from the first stop that are at least `margin_s` from each end of service."""
    first_s, last_s = service.planned_departures[[0, -1]]
    return (departures >= first_s + margin_s) & (departures <= last_s - margin_s)


def compute_rider_metrics(service: DirectionService, margin_s: float) -> np.ndarray:
    """Return [5, scored rider]: wait, planned headway, ride and usual ride in seconds, and 1 if passed up."""
    usual_s = service.street.usual_s
    door_open_times = np.array(service.arrivals) + STOP_ZONE_S
    door_open_times[:, 0] = service.boarding_start_times
    stop_metrics = []
    for origin, stop in enumerate(service.stops[:-1]):
        arrived_at, destination = np.array(stop.arrivals), np.array(stop.destinations, int)
        trip, boarded_count = np.array(stop.boarded_trips, int), len(stop.boarded_trips)
        headway_s = 60 * interpolate_profile(service.route.headway_min, arrived_at - usual_s[origin])
        usual_ride_s = usual_s[destination] - usual_s[origin]
        # Riders still waiting at the end of service are charged one more headway, and the usual ride.
        boarded_at, ride_s = np.maximum(arrived_at, door_open_times[:, origin].max()) + headway_s, usual_ride_s.copy()
        boarded_at[:boarded_count] = np.maximum(arrived_at[:boarded_count], door_open_times[trip, origin])
        ride_s[:boarded_count] = door_open_times[trip, destination[:boarded_count]] - boarded_at[:boarded_count]
        passed_up = np.zeros(len(arrived_at))
        passed_up[list(stop.passed_up_riders)] = 1
        metrics = np.stack([boarded_at - arrived_at, headway_s, ride_s, usual_ride_s, passed_up])
        stop_metrics.append(metrics[:, _is_scored(arrived_at - usual_s[origin], service, margin_s)])
    return np.concatenate(stop_metrics, axis=1)


def compute_scored_headway_ratios(service: DirectionService, margin_s: float) -> np.ndarray:
    """Return [scored trip, stop after the first]: actual over planned headway."""
    arrivals = np.sort(np.array(service.arrivals)[:, 1:], axis=0)
    ratios = np.diff(arrivals, axis=0) / np.diff(service.planned_departures)[:, None]
    return ratios[_is_scored(service.planned_departures[1:], service, margin_s)]


def compute_stop_cvs(service: DirectionService, margin_s: float) -> np.ndarray:
    """Return [stop after the first]: the day's headway CV, or NaN with fewer than two scored trips."""
    return compute_headway_cvs(compute_scored_headway_ratios(service, margin_s), min_count=2)


def compute_outcome(services: Sequence[DirectionService], margin_s: float, settings: HeadwaySettings) -> RiderOutcome:
    """Compute one day's metrics over `services`, excluding `margin_s` at each end of service."""
    rider_metrics = [compute_rider_metrics(service, margin_s) for service in services]
    wait, headway, ride, usual_ride, passed_up = np.hstack(rider_metrics)
    ratios = np.concatenate([compute_scored_headway_ratios(service, margin_s).ravel() for service in services])
    stop_cvs = np.concatenate([compute_stop_cvs(service, margin_s) for service in services])
    if len(wait) == 0 or np.isnan(stop_cvs).all():
        raise ConfigError("the scenario has too few riders or trips to score: lengthen it, or cut warm_up_min")
    cost = WAIT_WEIGHT * wait + ride
    worst_costs = np.sort(cost - usual_ride)[-max(int(WORST_SERVED_RATIO * len(cost)), 1) :]
    metrics = (
        wait.mean(),
        (wait - headway / 2).mean(),
        ride.mean(),
        cost.mean(),
        worst_costs.mean(),
        np.nanmean(stop_cvs),
        np.mean(ratios < settings.bunched_share),
        passed_up.mean(),
        np.concatenate([np.sum(service.hold_durations_s, axis=1) for service in services]).mean(),
    )
    return RiderOutcome(*map(float, metrics))
