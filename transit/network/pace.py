"""Estimates a pattern's pace: the usual seconds that a vehicle spends in each `PACE_STEP_M` of it."""

import numpy as np

from .model import PACE_STEP_M

USUAL_SPEED_MPS = 5.0
USUAL_DWELL_S = 15.0
MAX_SCHEDULE_SPEED_MPS = 35.0  # a timetable's rounded times can give a link zero seconds
MAX_STATIONARY_S = 180.0  # a longer stop is a layover or a breakdown, not a property of the position
PRIOR_PING_COUNT = 3.0  # weight of the prior, in which each move's time is uniform over its length


def estimate_pace(
    length_m: float,
    stop_offsets: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    seconds: np.ndarray,
    max_speed_mps: float,
) -> np.ndarray | None:
    """Return the seconds per step, from moves between consecutive pings; None if no move is usable.

    A move goes from offset `starts` to offset `ends` in `seconds`. On a ring, one that wraps ends beyond `length_m`.
    Poll times are independent of position, so ping density is proportional to time spent at any polling interval. Where
    pings are few, a prior dominates: each move's time distributed over its length, with a usual dwell at
    `stop_offsets`.
    """
    step_count = max(int(np.ceil(length_m / PACE_STEP_M)), 1)
    distances = ends - starts
    is_stationary = distances < PACE_STEP_M / 2
    halt_ids = np.cumsum(~is_stationary | (starts != np.roll(ends, 1)))
    halt_s = np.bincount(halt_ids, seconds * is_stationary)[halt_ids]
    is_usable = (distances > -2 * PACE_STEP_M) & (distances < max_speed_mps * seconds) & (seconds > 0)
    is_usable &= ~is_stationary | (halt_s <= MAX_STATIONARY_S)
    starts, ends, seconds = (np.maximum(column[is_usable], 0) for column in (starts, ends, seconds))
    if not len(starts):
        return None

    low, spans = np.minimum(starts, ends), np.maximum(np.abs(ends - starts), 1.0)
    pass_counts = _integrate_spans(low, low + spans, np.sign(ends - starts), step_count, length_m) / PACE_STEP_M
    pass_counts = np.maximum(pass_counts, 0)
    mean_s = seconds.sum() / max(pass_counts.sum(), 1.0)
    prior_s = (_integrate_spans(low, low + spans, seconds / spans, step_count, length_m) + mean_s) / (pass_counts + 1)

    positions = np.concatenate([starts, np.where(ends > length_m, ends - length_m, ends)])
    cells = np.minimum((positions / PACE_STEP_M).astype(int), step_count - 1)
    observed_s = np.bincount(cells, np.tile(seconds / 2, 2), step_count)
    prior_weight = PRIOR_PING_COUNT * np.median(seconds) / mean_s
    pace = (observed_s + prior_weight * _concentrate_dwell(prior_s, stop_offsets)) / (pass_counts + prior_weight)
    return np.maximum(pace, PACE_STEP_M / max_speed_mps)


def compute_scheduled_pace(offsets: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the seconds per step from [trip, stop] `times`, averaged over trips since each is rounded to minutes."""
    link_m = np.diff(offsets)
    link_s = np.maximum(np.diff(times, axis=1).mean(axis=0), link_m / MAX_SCHEDULE_SPEED_MPS)
    edges = np.arange(max(int(np.ceil(offsets[-1] / PACE_STEP_M)), 1) + 1) * PACE_STEP_M
    elapsed_s = np.interp(edges, offsets, np.concatenate([[0], np.cumsum(link_s)]))
    outside_s = (edges - np.clip(edges, offsets[0], offsets[-1])) / USUAL_SPEED_MPS
    return np.maximum(_concentrate_dwell(np.diff(elapsed_s + outside_s), offsets), PACE_STEP_M / MAX_SCHEDULE_SPEED_MPS)


def _concentrate_dwell(pace: np.ndarray, stop_offsets: np.ndarray) -> np.ndarray:
    """Return `pace` with a usual dwell moved from the steps around each stop to the step that contains it."""
    if not len(stop_offsets):
        return pace
    cells = np.unique(np.minimum(stop_offsets // PACE_STEP_M, len(pace) - 1).astype(int))
    nearest = np.searchsorted((cells[1:] + cells[:-1]) / 2, np.arange(len(pace)))
    totals = np.bincount(nearest, pace)
    dwells = np.minimum(USUAL_DWELL_S, totals / 2)
    result = pace * (1 - dwells / np.maximum(totals, 1e-9))[nearest]
    result[cells] += dwells
    return result


def _integrate_spans(
    low: np.ndarray, high: np.ndarray, density: np.ndarray, step_count: int, lap_m: float
) -> np.ndarray:
    """Return the integral over each step of every `density` on its span from `low` to `high`, wrapping at `lap_m`."""
    is_wrapped = high > lap_m
    knots = np.concatenate([low, np.minimum(high, lap_m), np.zeros(is_wrapped.sum()), high[is_wrapped] - lap_m])
    changes = np.concatenate([density, -density, density[is_wrapped], -density[is_wrapped]])
    cells = np.minimum((knots / PACE_STEP_M).astype(int), step_count - 1)
    full_steps = np.cumsum(np.bincount(cells, changes, step_count)) * PACE_STEP_M
    return full_steps - np.bincount(cells, changes * (knots - cells * PACE_STEP_M), step_count)
