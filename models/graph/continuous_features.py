"""The continuous features of every node at a tick, computed only from observations known by that tick."""

import numpy as np

from ...transit.schedule.service_day import DAY_S
from ...transit.timestamps import to_local_seconds
from ..link_statistics import get_weekdays
from .series import GraphTask, PatternSeries
from .usual_times import UsualTimes, get_time_slot

LOOKBACK_BUSES = 12  # per node
MAX_AGE_S = 3 * 3600.0
MAX_RESIDUAL = 1.5  # in log units: a broken-down bus says little more than a very slow one
FEATURE_COUNTS = {GraphTask.TRAVEL: 18, GraphTask.DWELL: 20}
WEEKDAY_FEATURES = [9, 10]


def detect_peak_hours(local_s: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return whether each of `local_s` is in the morning, the midday and the evening peak."""
    hour = local_s % DAY_S / 3600
    return (hour >= 7) & (hour < 9), (hour >= 12) & (hour < 14), (hour >= 17) & (hour < 19)


def compute_continuous_features(series: PatternSeries, usual: UsualTimes, times: np.ndarray) -> np.ndarray:
    """Return unscaled features [tick, node, feature]. The first is the imputed node time, as ln(1 + seconds)."""
    local_s = to_local_seconds(times, series.timezone)
    slot = get_time_slot(local_s + series.task.step_s / 2)
    logarithm, residual, age = _gather_latest_buses(series, usual, times)
    is_recent = age < MAX_AGE_S
    filled = np.where(is_recent[..., 0], logarithm[..., 0], usual.logarithm[slot])
    day, week = 2 * np.pi * (local_s % DAY_S) / DAY_S, 2 * np.pi * get_weekdays(local_s) / 7
    mean_residuals = [_compute_decayed_mean(residual, is_recent * np.exp(-age / decay_s)) for decay_s in (900, 3600)]
    staleness = np.log1p(np.minimum(age[..., 0], MAX_AGE_S) / 60)
    last_residual = residual[..., 0] * is_recent[..., 0]
    upstream = np.maximum(np.arange(series.node_count) - 1, 0)
    features = [
        filled,
        staleness,
        usual.logarithm[slot],
        usual.spread[slot],
        last_residual,
        *mean_residuals,
        *(wave(angle)[:, None] for angle in (day, week) for wave in (np.sin, np.cos)),
        usual.persistence,
        usual.persistence * mean_residuals[0],
        np.linspace(0, 1, series.node_count),
        # A symmetric convolution cannot tell which neighbour the next bus will come from.
        staleness[:, upstream],
        last_residual[:, upstream],
    ]
    if series.task is GraphTask.TRAVEL:
        morning, _, evening = detect_peak_hours(local_s)
        features += [morning[:, None], evening[:, None]]
    else:
        features += _compute_rolling_statistics(logarithm, age <= 180, filled)
        features += _compute_rolling_statistics(logarithm, age <= 600, filled)[:1]
    return np.stack(np.broadcast_arrays(*features), axis=-1, dtype=np.float32)


def _gather_latest_buses(series: PatternSeries, usual: UsualTimes, times: np.ndarray) -> np.ndarray:
    """Return the log time, residual and age of the latest buses, each as [tick, node, LOOKBACK_BUSES], newest first."""
    observations = series.observations
    order = np.lexsort((observations.seconds, observations.start, observations.known_at, observations.node))
    observations = observations[order]
    logarithm = np.log1p(observations.seconds)
    slot = get_time_slot(to_local_seconds(observations.start, series.timezone))
    residual = logarithm - usual.logarithm[slot, observations.node]
    bounds = np.searchsorted(observations.node, np.arange(series.node_count + 1))
    times_by_node = np.split(observations.known_at, bounds[1:-1])
    known_counts = np.stack([np.searchsorted(known_at, times, "right") for known_at in times_by_node], axis=1)
    rank = known_counts[..., None] - 1 - np.arange(LOOKBACK_BUSES)
    row = np.where(rank >= 0, bounds[:-1, None] + rank, -1)  # -1 selects the padding appended below
    latest = np.empty((3, *row.shape), np.float32)
    latest[0] = np.append(logarithm, 0)[row]
    latest[1] = np.append(residual.clip(-MAX_RESIDUAL, MAX_RESIDUAL), 0)[row]
    latest[2] = times[:, None, None] - np.append(observations.known_at, -np.inf)[row]
    return latest


def _compute_decayed_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean along the last axis, which tends to zero as `weights` decay."""
    return (values * weights).sum(axis=-1) / (weights.sum(axis=-1) + 0.5)


def _compute_rolling_statistics(values: np.ndarray, mask: np.ndarray, filled: np.ndarray) -> list[np.ndarray]:
    """Return the mean, standard deviation and maximum of `values` where `mask`. An empty window uses `filled`."""
    count = mask.sum(axis=-1)
    mean = np.where(count > 0, (values * mask).sum(axis=-1) / np.maximum(count, 1), filled)
    variance = ((values - mean[..., None]) ** 2 * mask).sum(axis=-1) / np.maximum(count, 1)
    return [mean, np.sqrt(variance), np.where(count > 0, (values * mask).max(axis=-1), filled)]
