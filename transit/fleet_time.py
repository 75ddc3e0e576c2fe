"""Estimates the current time from the fix times of a fleet, so that no single clock is trusted."""

import numpy as np

from .tracking.validation import MAX_CLOCK_SKEW_S

# Fixes up to this late are delayed, not in another time zone: no two zones are this close.
MAX_DELAY_S = 1500.0
MIN_FLEET_RATIO = 1 / 3  # of the fleet, required to override a time that the other vehicles agreed with


def count_usable_fixes(fix_times: np.ndarray, received: float, stale_s: float) -> int:
    """Count the `fix_times` that the tracker rejects as neither stale nor future at time `received`."""
    return int(np.count_nonzero((fix_times >= received - stale_s) & (fix_times <= received + MAX_CLOCK_SKEW_S)))


def estimate_fleet_time(fix_times: np.ndarray, stale_s: float) -> float:
    """Return the newest non-outlier time in the `stale_s`-second window with the most fixes, or NaN without fixes.

    `fix_times` has one time for each vehicle. Parked buses with old fixes do not move the result even as a majority,
    because their times are scattered. Of two windows with equal counts the earlier is used.
    """
    times = np.sort(fix_times[np.isfinite(fix_times)])
    if not len(times):
        return np.nan
    ends = np.searchsorted(times, times + stale_s, side="right")
    start = int(np.argmax(ends - np.arange(len(times))))
    median = times[(start + ends[start] - 1) // 2]
    return float(times[times <= median + MAX_CLOCK_SKEW_S][-1])
