"""Service days: the date that a trip or an observation belongs to, when service continues past midnight.

There are two rules. A scheduled trip has a service date, and its times count from that date's *origin*, so they may
exceed 24:00. An observation has no trip, so a *cutoff* decides: local times before it belong to the previous day.
"""

from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np

from ..timestamps import to_local_seconds

DAY_S = 86_400
EPOCH_DATE = date(1970, 1, 1)  # day number 0
# The cutoffs are not interchangeable: stored models index their link statistics by the default one.
DEFAULT_CUTOFF_S = 4 * 3600
EARLY_CUTOFF_S = 3 * 3600  # of the graph nets' training folds, and of scenarios that are measured from pings


def compute_service_origin(service_date: date, timezone: str) -> float:
    """Return the Unix time from which GTFS times on `service_date` count: local noon minus 12 hours.

    It is midnight, except on the day of a daylight saving transition.
    """
    return datetime.combine(service_date, time(12), ZoneInfo(timezone)).timestamp() - DAY_S / 2


def compute_service_date(origin: float, timezone: str) -> date:
    """Return the service date that has `origin`. This is the inverse of `compute_service_origin`."""
    return datetime.fromtimestamp(origin + DAY_S / 2, ZoneInfo(timezone)).date()


def compute_service_seconds(times: np.ndarray, timezone: str) -> np.ndarray:
    """Convert Unix `times` to local seconds since 1970, shifted so that each day starts at `DEFAULT_CUTOFF_S`."""
    return to_local_seconds(times, timezone) - DEFAULT_CUTOFF_S


def compute_service_days(local_s: np.ndarray, cutoff_s: int) -> np.ndarray:
    """Return the day number of each of `local_s`, local seconds since 1970, for days that start at `cutoff_s`."""
    return (local_s - cutoff_s) // DAY_S
