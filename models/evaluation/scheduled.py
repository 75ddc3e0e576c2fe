"""Scheduled arrival times for each ETA, and each bus's current delay."""

import numpy as np

from ...transit.prediction.etas import Etas
from ...transit.schedule.trips import get_trip_index
from ...transit.tracking.tracker import TrackingResult


def compute_scheduled_seconds(tracking: TrackingResult, etas: Etas) -> np.ndarray:
    """Return each ETA row's seconds from its fix to the scheduled arrival, or NaN if the bus has no trip."""
    fixes, fix_indexes = tracking.fixes, etas.get_fix_indexes()
    scheduled_at = get_trip_index(tracking.network_index).get_scheduled_times(fixes["trip"][fix_indexes], etas.stop)
    # Stops past the end of a loop belong to another trip.
    scheduled_at[etas.stop < fixes["stop"][fix_indexes]] = np.nan
    return scheduled_at - fixes["time"][fix_indexes]


def compute_delays(tracking: TrackingResult) -> np.ndarray:
    """Return the seconds by which each fix is behind its trip's schedule, or NaN if the bus has no trip."""
    trip_index, fixes = get_trip_index(tracking.network_index), tracking.fixes
    if not trip_index:
        return np.full(len(fixes), np.nan)
    scheduled_at = trip_index.get_scheduled_times(fixes["trip"], fixes["stop"])
    scheduled_link_s = scheduled_at - trip_index.get_scheduled_times(fixes["trip"], fixes["stop"] - 1)
    link_s = tracking.network_index.arrays.stops["usual_s"][fixes["stop"]]
    remaining_ratio = (fixes["usual_s"] / link_s.clip(min=1)).clip(max=1)
    remaining_s = np.where(scheduled_link_s >= 0, remaining_ratio * scheduled_link_s, fixes["usual_s"])
    return fixes["located_at"] + remaining_s - scheduled_at
