"""Each node's usual time by time of day: the historical average, which the nets learn to correct."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...transit.schedule.service_day import DAY_S
from ...transit.timestamps import to_local_seconds
from ..link_statistics import build_smoothing_matrix, get_weekdays
from .series import NodeObservations, PatternSeries

SLOT_S = 900
SLOTS_PER_DAY = DAY_S // SLOT_S
SMOOTHING_S = 1800.0
PRIOR_BUSES = 8.0  # the weight of the broader mean toward which each mean is shrunk


def get_time_slot(local_s: np.ndarray) -> np.ndarray:
    """Return the 15-minute slot of each of `local_s`. Weekend slots follow the weekday slots."""
    return (local_s % DAY_S // SLOT_S).astype(np.int64) + SLOTS_PER_DAY * (get_weekdays(local_s) >= 5)


@dataclass(frozen=True)
class UsualTimes:
    """Historical statistics of each node. The field names are stored in models."""

    seconds: np.ndarray  # [slot, node]
    logarithm: np.ndarray  # the mean of ln(1 + seconds)
    spread: np.ndarray  # and its standard deviation
    persistence: np.ndarray  # [node]: the fraction of one bus's delay that the next bus also has

    @classmethod
    def fit_series(cls, series: PatternSeries, end_time: float, mask: np.ndarray | bool = True) -> "UsualTimes":
        """Fit on the observations of `series` that are in `mask` and known before `end_time`."""
        observations = series.observations[(series.observations.known_at < end_time) & mask]
        slot = get_time_slot(to_local_seconds(observations.start, series.timezone))
        cell = slot * series.node_count + observations.node
        logarithms = np.log1p(observations.seconds)
        seconds, logarithm, square = (
            _compute_smoothed_mean(cell, values, series.node_count)
            for values in (observations.seconds, logarithms, logarithms**2)
        )
        spread = np.sqrt(np.maximum(square - logarithm**2, 0))
        residuals = logarithms - logarithm.ravel()[cell]
        return cls(seconds, logarithm, spread, _estimate_persistence(observations, residuals, series.node_count))

    @classmethod
    def concatenate_nodes(cls, parts: Sequence["UsualTimes"]) -> "UsualTimes":
        return cls(*(np.concatenate([vars(part)[name] for part in parts], axis=-1) for name in vars(parts[0])))

    def select_nodes(self, nodes: np.ndarray) -> "UsualTimes":
        return UsualTimes(*(array.take(nodes, axis=-1) for array in vars(self).values()))


def _estimate_persistence(observations: NodeObservations, residuals: np.ndarray, node_count: int) -> np.ndarray:
    """Return each node's regression slope of a residual on the previous one: high at queues, zero at signals."""
    order = np.lexsort((observations.start, observations.node))
    node, residuals = observations.node[order], residuals[order]
    previous = np.where(node[1:] == node[:-1], residuals[:-1], 0)
    covariance, variance = (np.bincount(node[1:], previous * other, node_count) for other in (residuals[1:], previous))
    return (covariance / (variance + 1)).astype(np.float32)


def _compute_smoothed_mean(cell: np.ndarray, values: np.ndarray, node_count: int) -> np.ndarray:
    """Return means [slot, node], each shrunk from day type to time of day to node to pattern where buses are few."""
    kernel = build_smoothing_matrix(SLOT_S, SMOOTHING_S)
    totals, counts = (
        np.bincount(cell, weights, 2 * SLOTS_PER_DAY * node_count).reshape(2, SLOTS_PER_DAY, node_count)
        for weights in (values, None)
    )
    bus_counts = counts.sum(axis=(0, 1))
    mean = np.where(bus_counts > 0, totals.sum(axis=(0, 1)) / np.maximum(bus_counts, 1), values.mean())
    totals, counts = kernel @ totals, kernel @ counts
    mean = (totals.sum(axis=0) + PRIOR_BUSES * mean) / (counts.sum(axis=0) + PRIOR_BUSES)
    mean = (totals + PRIOR_BUSES * mean) / (counts + PRIOR_BUSES)
    return mean.reshape(2 * SLOTS_PER_DAY, node_count).astype(np.float32)
