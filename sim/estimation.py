"""The parameters of a twin that are estimated directly from real trips: headways, link times, dwell and demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..transit.errors import DataError
from ..transit.schedule.service_day import DAY_S
from .demand import DemandEstimate, estimate_demand
from .observed import ObservedTrips
from .scenario import BusConfig, DirectionConfig, RouteConfig, Scenario, TrafficConfig
from .streets import STOP_ZONE_S
from .variation import MAX_HEADWAY_RATIO, estimate_departures, select_reference_stops

PROFILE_STEP_S = 1800
MAX_DOOR_S = 12.0  # the rest of a long dwell is signals and queues, which a bus cannot skip

TimeRange = tuple[float, float]  # seconds after midnight


@dataclass(frozen=True)
class RouteTwin:
    """A scenario that imitates a real route."""

    scenario: Scenario
    demand_source: str  # "given", "counted" or "inferred"


def _format_time_of_day(seconds: float) -> str:
    return f"{seconds // 3600:02.0f}:{seconds % 3600 // 60:02.0f}"


def _format_time_range(time_range: TimeRange) -> str:
    return " and ".join(map(_format_time_of_day, time_range))


def _compute_time_profile(times: np.ndarray, values: np.ndarray, time_range: TimeRange) -> dict[str, float]:
    """Return the mean of `values` in each half hour of `time_range`, keyed by the time of its midpoint."""
    is_included = np.isfinite(values) & (times >= time_range[0]) & (times <= time_range[1])
    means = pd.Series(values[is_included]).groupby(times[is_included] // PROFILE_STEP_S).mean()
    midpoints = (np.asarray(means.index) + 0.5) * PROFILE_STEP_S
    return {_format_time_of_day(time): round(mean, 3) for time, mean in zip(midpoints, means.tolist(), strict=True)}


def restrict_to_range(observed: ObservedTrips, time_range: TimeRange) -> ObservedTrips:
    """Return `observed` without the link times and loads of trips that depart outside `time_range`."""
    departures = np.asarray(pd.DataFrame(estimate_departures(observed)).bfill(axis=1)[0])
    is_outside = ~((departures >= time_range[0]) & (departures <= time_range[1]))[:, None]
    if is_outside.sum() > len(is_outside) - 5:
        raise DataError(f"fewer than 5 trips leave between {_format_time_range(time_range)}")
    loads = None if observed.loads is None else np.where(is_outside, np.nan, observed.loads)
    return replace(observed, link_s=np.where(is_outside, np.nan, observed.link_s), loads=loads)


def _estimate_link_noise(observed: ObservedTrips, headway_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Return [link] arrays: the within-day standard deviation in seconds, and the `shared` ratio of its variance."""
    order = np.argsort(observed.arrivals[:, :-1] + 2 * DAY_S * observed.days[:, None], axis=0)
    link_s = pd.DataFrame(np.minimum(observed.link_s, 3 * observed.mean_link_s + 60))
    residuals = np.asarray(link_s - link_s.groupby(observed.days).transform("mean"))
    residuals = pd.DataFrame(np.take_along_axis(residuals, order, axis=0))
    correlation = 1 - residuals.diff().var() / (2 * residuals.var())
    persistence = np.exp(-headway_s / 60 / TrafficConfig().persistence_min)
    return np.nan_to_num(residuals.std()), np.nan_to_num(correlation / persistence).clip(0, 0.95)


def _collect_first_stop_times(real_directions: Sequence[ObservedTrips]) -> np.ndarray:
    """Return [2, trip]: every trip's estimated departure and headway, at its direction's first reference stop."""
    return np.hstack(
        [
            np.array([estimate_departures(trips), trips.compute_headways()])[..., select_reference_stops(trips)[0]]
            for trips in real_directions
        ]
    )


def estimate_service_range(real_directions: Sequence[ObservedTrips]) -> TimeRange:
    """Return the 2nd and 98th percentiles of the departure times, in seconds after midnight."""
    departures, _ = _collect_first_stop_times(real_directions)
    first, last = np.nanquantile(departures, [0.02, 0.98])
    return max(first // 60 * 60, 0), last // 60 * 60


def _estimate_headway_profile(real_directions: Sequence[ObservedTrips], time_range: TimeRange) -> dict[str, float]:
    """Return the mean headway in minutes by time of day."""
    departures, headways = _collect_first_stop_times(real_directions)
    headways[headways > MAX_HEADWAY_RATIO * np.nanmean(headways)] = np.nan
    profile = _compute_time_profile(departures - headways / 2, headways / 60, time_range)
    if not profile:
        raise DataError(f"no headway was seen between {_format_time_range(time_range)}")
    return {time: min(max(minutes, 0.5), 240) for time, minutes in profile.items()}


def _estimate_slowness_profile(real_directions: Sequence[ObservedTrips]) -> dict[str, float]:
    """Return actual over mean link time by time of day. A ratio of totals avoids overweighting short links."""
    entry_times = np.concatenate([trips.arrivals[:, :-1].ravel() for trips in real_directions])
    actual_s = np.concatenate([trips.link_s.ravel() for trips in real_directions])
    usual_s = np.concatenate([np.tile(trips.mean_link_s, len(trips.link_s)) for trips in real_directions])
    usual_s[np.isnan(actual_s)] = np.nan
    actual, usual = (_compute_time_profile(entry_times, values, (0, 29 * 3600)) for values in (actual_s, usual_s))
    return {time: round(float(np.clip(actual[time] / usual[time], 0.3, 3)), 3) for time in actual}


def _estimate_direction(
    observed: ObservedTrips, demand: DemandEstimate, dwell_s: np.ndarray, headway_s: float
) -> DirectionConfig:
    link_s = observed.mean_link_s
    travel_s = np.clip(link_s - dwell_s, np.maximum(link_s / 4, 1), 3600)
    stddev_s, shared_ratios = _estimate_link_noise(observed, headway_s)
    return DirectionConfig(
        name=observed.name,
        stops=len(observed.offsets),
        link_m=np.diff(observed.offsets).clip(60, 50_000).round().tolist(),
        travel_s=travel_s.round(1).tolist(),
        travel_cv=(stddev_s / travel_s).clip(0.05, 1).round(3).tolist(),
        shared=shared_ratios.round(2).tolist(),
        boardings_per_hour=demand.boardings_per_hour.round(1).tolist(),
        alighting_share=demand.alighting_share.round(3).tolist(),
        dispatch_sd_s=min(0.2 * headway_s, 600),
    )


def estimate_twin(
    name: str, real_directions: Sequence[ObservedTrips], time_range: TimeRange, riders_per_hour: float | None
) -> RouteTwin:
    """Estimate a twin from the trips within `time_range`, before any fitting of noise."""
    headway_min, bus_config = _estimate_headway_profile(real_directions, time_range), BusConfig()
    headway_s = float(60 / np.mean([1 / minutes for minutes in headway_min.values()]))
    demands = [estimate_demand(observed, headway_s, bus_config, riders_per_hour) for observed in real_directions]
    boarding_s = [bus_config.boarding_s * demand.boardings_per_hour * headway_s / 3600 for demand in demands]
    if np.isfinite(dwell_s := np.mean([observed.dwell_s for observed in real_directions])):
        door_s = dwell_s - 2 * STOP_ZONE_S - np.concatenate(boarding_s).mean()
        bus_config = bus_config.replace_fields(door_s=round(float(np.clip(door_s, 2, MAX_DOOR_S)), 1))
    route = RouteConfig(
        id=name,
        directions=[
            _estimate_direction(observed, demand, 2 * STOP_ZONE_S + bus_config.door_s + stop_boarding_s, headway_s)
            for observed, demand, stop_boarding_s in zip(real_directions, demands, boarding_s, strict=True)
        ],
        headway_min=headway_min,
        # Without better data, demand is assumed proportional to service frequency.
        demand={time: round(headway_s / 60 / minutes, 3) for time, minutes in headway_min.items()},
        buses=bus_config,
        traffic=TrafficConfig(slowness=_estimate_slowness_profile(real_directions), incidents_per_hour=0),
    )
    source = " and ".join(sorted({demand.source for demand in demands}))
    scenario = Scenario(
        name=f"twin of {name}",
        description=f"Calibrated from an archive. Demand is {source}.",
        routes=[route],
        first_departure=_format_time_of_day(time_range[0]),
        last_departure=_format_time_of_day(time_range[1]),
        rain=0,
    )
    return RouteTwin(scenario, source)
