"""The graph nets' streaming predictor, which sums travel and dwell forecasts into an ETA for every stop ahead."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...transit.network.index import NetworkIndex
from ...transit.prediction.etas import SOURCE_GRAPH, Etas, Predictor
from ...transit.prediction.link_times import COMMON_STDDEV_RATIO, LINK_STDDEV_RATIO, Z_SCORE_90
from ...transit.records import Rows
from ...transit.state import CompositeState
from ...transit.timestamps import to_local_seconds
from ...transit.tracking.records import Fix
from ...transit.tracking.tracker import TrackingResult
from ..trainer import Weights
from .loaded_net import LoadedGraphNet
from .recent import RecentObservations
from .scheduler import TickScheduler
from .series import GraphTask
from .timings import extract_timings, get_stop_sites
from .usual_times import get_time_slot

# The nets forecast one step. Further ahead, their correction decays with these time constants.
CORRECTION_DECAY_S = {GraphTask.TRAVEL: 7200.0, GraphTask.DWELL: 1200.0}


class LegTimes(NamedTuple):
    """For each ETA row, the time of a leg from the previous stop: its travel, its dwell, or both."""

    seconds: np.ndarray
    variance: np.ndarray
    is_known: np.ndarray


class GraphPredictor:
    name = "graph"

    def __init__(self, nets: list[LoadedGraphNet]) -> None:
        self._recent = RecentObservations()
        self._schedulers = {net.task: TickScheduler(net) for net in nets}
        task_states = {task.value: scheduler.state for task, scheduler in self._schedulers.items()}
        # A retrained model may have other tasks than the one that wrote the checkpoint.
        self.state = CompositeState(recent=self._recent, **task_states).declare_changes(
            added=list(task_states), removed=[task.value for task in GraphTask if task not in self._schedulers]
        )

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> None:
        self._recent.add_observations(extract_timings(tracking), tracking.conditions)
        network_index, counts = tracking.network_index, np.diff(etas.offsets)
        patterns = {
            pattern: self._is_trained_on(network_index, pattern, GraphTask.DWELL)
            for pattern in np.unique(tracking.fixes["pattern"][counts > 0]).tolist()
            if self._is_trained_on(network_index, pattern, GraphTask.TRAVEL)
        }
        if patterns:
            is_selected = (counts > 0) & np.isin(tracking.fixes["pattern"], list(patterns))
            rows = np.flatnonzero(np.repeat(is_selected, counts))
            selected_etas = Etas(np.append(0, np.cumsum(counts[is_selected])), *(column[rows] for column in etas[1:]))
            fixes = tracking.fixes[is_selected]
            links = self._predict_link_times(network_index, fixes, selected_etas, patterns)
            quantiles = _sum_link_times(network_index, fixes, selected_etas, links)
            etas.seconds[rows], etas.low[rows], etas.high[rows] = quantiles
            etas.source[rows] = SOURCE_GRAPH
        self._recent.evict_expired(tracking.stream_time)

    def _is_trained_on(self, network_index: NetworkIndex, pattern: int, task: GraphTask) -> bool:
        """Return whether the net for `task` was trained on at least half of the sites of `pattern`."""
        if task not in self._schedulers:
            return False
        is_known = self._schedulers[task].net.get_pattern_columns(network_index, pattern) >= 0
        return 2 * is_known.sum() >= max(len(is_known), 1)

    def _predict_link_times(
        self, network_index: NetworkIndex, fixes: Rows[Fix], etas: Etas, patterns: dict[int, bool]
    ) -> LegTimes:
        """Return each row's travel time plus, where it is measured, the dwell at the previous stop."""
        travel = self._predict_leg_times(GraphTask.TRAVEL, network_index, fixes, etas, etas.stop, patterns)
        dwell_patterns = {pattern: True for pattern, has_dwell in patterns.items() if has_dwell}
        if not dwell_patterns:
            return travel
        fix, pattern_rows = etas.get_fix_indexes(), network_index.arrays.patterns[fixes["pattern"]]
        first_stop, stop_count = pattern_rows["first_stop"][fix], pattern_rows["stop_count"][fix]
        previous_stops = first_stop + (etas.stop - first_stop - 1) % stop_count
        dwell = self._predict_leg_times(GraphTask.DWELL, network_index, fixes, etas, previous_stops, dwell_patterns)
        has_dwell_time = dwell.is_known & np.isin(fixes["pattern"], list(dwell_patterns))[fix]
        seconds = travel.seconds + has_dwell_time * dwell.seconds
        return LegTimes(seconds, travel.variance + has_dwell_time * dwell.variance, travel.is_known)

    def _predict_leg_times(
        self,
        task: GraphTask,
        network_index: NetworkIndex,
        fixes: Rows[Fix],
        etas: Etas,
        stops: np.ndarray,
        patterns: dict[int, bool],
    ) -> LegTimes:
        scheduler, fix = self._schedulers[task], etas.get_fix_indexes()
        corrections = scheduler.compute_corrections(network_index, fixes, patterns, self._recent)
        ahead_s = _get_link_start_times(etas)
        slot = get_time_slot(to_local_seconds(fixes["time"], network_index.network.timezone)[fix] + ahead_s)
        column = scheduler.net.get_columns(network_index, get_stop_sites(network_index, task))[stops]
        correction = corrections.values[corrections.offset[fix] + stops] * np.exp(-ahead_s / CORRECTION_DECAY_S[task])
        seconds = scheduler.net.usual.seconds[slot, column] * np.exp(correction)
        return LegTimes(seconds, (seconds * scheduler.net.usual.spread[slot, column]) ** 2, column >= 0)


def _get_link_start_times(etas: Etas) -> np.ndarray:
    """Return the seconds until the bus starts each row's link, according to `etas`."""
    seconds = np.roll(etas.seconds, 1)
    seconds[etas.offsets[:-1]] = 0
    return seconds


def _sum_link_times(
    network_index: NetworkIndex, fixes: Rows[Fix], etas: Etas, links: LegTimes
) -> tuple[np.ndarray, ...]:
    """Return the median and the 10th and 90th percentiles. Links unknown to the nets keep their times from `etas`."""
    first, fix = etas.offsets[:-1], etas.get_fix_indexes()
    fix_age_s = fixes["time"] - fixes["located_at"]
    remaining_ratio = np.ones(len(fix))
    remaining_ratio[first] = fixes["usual_s"] / np.maximum(network_index.arrays.stops["usual_s"][fixes["stop"]], 1e-3)
    fallback_s = etas.seconds - _get_link_start_times(etas)
    fallback_s[first] += fix_age_s

    def accumulate_per_fix(values: np.ndarray) -> np.ndarray:
        totals = np.cumsum(values, dtype=np.float64)
        return totals - (totals - values)[first][fix]

    mean = np.maximum(accumulate_per_fix(np.where(links.is_known, remaining_ratio * links.seconds, fallback_s)), 1e-3)
    fallback_variance = (LINK_STDDEV_RATIO * fallback_s) ** 2
    variance = accumulate_per_fix(np.where(links.is_known, remaining_ratio * links.variance, fallback_variance))
    # The sum is taken as log-normal, whose median lies a little below its mean.
    log_variance = np.log1p(np.clip(variance / mean**2, 0, 1) + COMMON_STDDEV_RATIO**2)
    median, band = mean * np.exp(-log_variance / 2), np.exp(Z_SCORE_90 * np.sqrt(log_variance))
    return tuple(seconds - fix_age_s[fix] for seconds in (median, median / band, median * band))


def load_factory(weights: Weights, device: str) -> Callable[[], Predictor]:
    nets = [LoadedGraphNet(GraphTask(task), weights, device) for task in weights.metadata["sites"]]
    return lambda: GraphPredictor(nets)
