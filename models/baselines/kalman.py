"""A re-implementation of TheTransitClock's Kalman filter, which weighs the last bus against earlier days."""

import numpy as np

from ...transit.jit import compile_step
from ...transit.records import Float32, Int32, Record, Rows
from ...transit.schedule.service_day import DAY_S
from ..link_statistics import is_weekend

INITIAL_ERROR = 100.0
RETAINED_DAYS, COMPARED_DAYS = 8, 3
TRIP_SLOT_S = 600
TRIP_SLOTS = DAY_S // TRIP_SLOT_S
MAX_SLOT_DISTANCE = 3


class LinkTraversal(Record):
    """The time that the latest bus in one slot of one day took over a link."""

    day: Int32
    link_s: Float32


@compile_step
def apply_kalman_step(last_s: float, mean_s: float, variance: float, error: float) -> tuple[float, float]:
    """Return the estimated link time, and the filter error for the next bus."""
    gain = (error + variance) / (error + 2 * variance) if error + variance > 0 else 0.5
    return (1 - gain) * last_s + gain * mean_s, gain * variance


@compile_step
def store_traversal(traversals: Rows[LinkTraversal], local_s: float, link_s: float) -> None:
    """Store `link_s` in one link's `traversals`, of shape [day, slot]."""
    day = int(local_s // DAY_S)
    traversal = traversals[day % RETAINED_DAYS, int(local_s % DAY_S) // TRIP_SLOT_S]
    traversal.day, traversal.link_s = day, link_s


@compile_step
def _find_nearest_time(traversals: Rows[LinkTraversal], day: int, slot: int) -> float:
    for attempt in range(2 * MAX_SLOT_DISTANCE + 1):
        offset = attempt // 2 if attempt % 2 == 0 else -attempt // 2  # 0, -1, 1, -2, 2, ...
        traversal = traversals[day % RETAINED_DAYS, (slot + offset) % TRIP_SLOTS]
        if traversal.day == day:
            return traversal.link_s
    return np.nan


@compile_step
def compute_history_moments(traversals: Rows[LinkTraversal], local_s: float) -> tuple[float, float]:
    """Return the mean and variance of the link time at this time of day on COMPARED_DAYS earlier days.

    Days of the same type (weekday or weekend) are used first.
    """
    today, slot = int(local_s // DAY_S), int(local_s % DAY_S) // TRIP_SLOT_S
    count = total = squares = 0.0
    for is_same_type in (True, False):
        for day in range(today - 1, today - RETAINED_DAYS, -1):
            if count < COMPARED_DAYS and (is_weekend(day) == is_weekend(today)) == is_same_type:
                link_s = _find_nearest_time(traversals, day, slot)
                if link_s >= 0:
                    count, total, squares = count + 1, total + link_s, squares + link_s * link_s
    return total / count, max(squares / count - (total / count) ** 2, 0.0)
