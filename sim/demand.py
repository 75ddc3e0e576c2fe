"""A twin's demand: given by the user, counted in the archive, or else inferred from delays."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from .observed import ObservedTrips
from .scenario import BusConfig

MEAN_RIDE_STOPS = 7.0
# Inference is noisy, so the mean load that it implies is clamped to these ratios of a bus's capacity.
LOAD_RATIO_BOUNDS = (0.2, 0.5)


class DemandEstimate(NamedTuple):
    """Boarding rates and alighting ratios per link, and their source: "given", "counted" or "inferred"."""

    boardings_per_hour: np.ndarray
    alighting_share: np.ndarray
    source: str


def estimate_demand(
    observed: ObservedTrips, headway_s: float, bus_config: BusConfig, riders_per_hour: float | None
) -> DemandEstimate:
    link_count = len(observed.offsets) - 1
    alighting_ratios = np.full(link_count, 1 / MEAN_RIDE_STOPS)
    # Few riders board near the end of the line.
    boarding_weights = np.minimum(np.arange(link_count, 0, -1) / MEAN_RIDE_STOPS, 1)
    boarding_weights /= boarding_weights.sum()
    if riders_per_hour is not None:
        return DemandEstimate(riders_per_hour * boarding_weights, alighting_ratios, "given")
    if observed.boardings_per_hour is not None:
        return DemandEstimate(observed.boardings_per_hour, alighting_ratios, "counted")
    if observed.loads is not None and np.isfinite(observed.loads).sum() >= 5 * link_count:
        return DemandEstimate(*_fit_demand_to_loads(observed.loads, observed.compute_headways(), headway_s), "counted")
    load_per_rider = min(MEAN_RIDE_STOPS / link_count, 1) * headway_s / 3600
    low, high = (ratio * bus_config.capacity / load_per_rider for ratio in LOAD_RATIO_BOUNDS)
    inferred_riders = 3600 * link_count * _estimate_delay_slope(observed) / bus_config.boarding_s
    return DemandEstimate(float(np.clip(inferred_riders, low, high)) * boarding_weights, alighting_ratios, "inferred")


def _fit_demand_to_loads(loads: np.ndarray, headways: np.ndarray, headway_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Return boardings per hour and alighting ratios per link, by non-negative least squares.

    At each stop, the change in load is the boarding rate times the headway, minus a ratio of the load.
    """
    previous_loads = np.c_[np.zeros(len(loads)), loads[:, :-1]]
    hours = np.where(headways < 5 * headway_s, headways, headway_s)[:, :-1] / 3600
    rates = np.zeros((loads.shape[1], 2))
    for stop, rate in enumerate(rates):
        rows = np.c_[hours[:, stop], -previous_loads[:, stop], loads[:, stop] - previous_loads[:, stop]]
        rows = rows[np.isfinite(rows).all(axis=1)]
        if len(rows):
            rate[:] = nnls(rows[:, :2], rows[:, 2])[0]
    return rates[:, 0].clip(0, 10_000), np.append(rates[1:, 1], 1).clip(0, 1)


def _estimate_delay_slope(observed: ObservedTrips) -> float:
    """Return the seconds of extra link time per second of extra headway.

    The headway is the previous stop's, so that an error in one arrival does not appear on both sides.
    """
    headways, link_s = observed.compute_headways()[:, :-2], observed.link_s[:, 1:] - observed.mean_link_s[1:]
    is_valid = np.isfinite(headways + link_s) & (headways < 5 * np.nanmean(headways))
    return float(np.polyfit(headways[is_valid], link_s[is_valid], 1)[0]) if is_valid.sum() > 2 else 0.0
