"""A partition's counts since its last commit, by index. Labels are resolved only at the commit."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ...transit.control.records import ADVISED, MODE_NAMES, Advice, Headway
from ...transit.jit import compile_kernel, compile_step
from ...transit.network.index import NodeRow
from ...transit.prediction.error_sampler import EtaScore
from ...transit.prediction.etas import BAND_NAMES
from ...transit.records import Rows
from ...transit.rejection_rate import count_reasons
from ...transit.state import State
from ..engine import BatchResult

HEADWAY_BUCKETS_S = (60, 120, 240, 420, 600, 900, 1200, 1800, 3600)
ETA_ERROR_BUCKETS_S = (15, 30, 60, 120, 240, 480)
STAGE_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

Labels = tuple[str, ...]
Increment = tuple[str, Labels, np.ndarray]  # a metric's name, a series' labels, and the amounts to add to it


def _create_histograms(count: int, buckets: Sequence[float]) -> np.ndarray:
    """Return `count` rows, each with a count per bucket, a count beyond the last bucket, and the sum of values."""
    return np.zeros((count, len(buckets) + 2))


@compile_step
def _observe_value(histogram: np.ndarray, buckets: Sequence[float], value: float) -> None:
    bucket = 0
    while bucket < len(buckets) and value > buckets[bucket]:
        bucket += 1
    histogram[bucket] += 1
    histogram[-1] += value


@compile_kernel
def _count_headways_and_advice(
    headway_histograms: np.ndarray,
    advice_counts: np.ndarray,
    nodes: Rows[NodeRow],
    headways: Rows[Headway],
    advice: Rows[Advice],
) -> None:
    for headway in headways:
        _observe_value(headway_histograms[nodes[headway.node].direction], HEADWAY_BUCKETS_S, headway.headway_s)
    for change in advice:
        advice_counts[change.direction, change.mode] += change.cause == ADVISED


@compile_kernel
def _count_scores(error_histograms: np.ndarray, within_band_counts: np.ndarray, scores: Rows[EtaScore]) -> None:
    for score in scores:
        _observe_value(error_histograms[score.band], ETA_ERROR_BUCKETS_S, abs(score.error_s))
        within_band_counts[score.band] += score.is_in_interval


class PendingCounts:
    def __init__(self) -> None:
        self._counters: Counter[tuple[str, Labels]] = Counter()
        self._stage_histograms: dict[str, np.ndarray] = defaultdict(lambda: _create_histograms(1, STAGE_BUCKETS_S)[0])
        self._state = State(headways=_create_histograms(1, HEADWAY_BUCKETS_S), advice=np.zeros((1, len(MODE_NAMES))))
        self._error_histograms = _create_histograms(len(BAND_NAMES), ETA_ERROR_BUCKETS_S)
        self._within_band_counts = np.zeros(len(BAND_NAMES))

    def count_result(self, result: BatchResult, scores: Rows[EtaScore]) -> None:
        tracking, control, network_index = result.tracking, result.control, result.tracking.network_index
        self._counters["pings", ("accepted", "")] += len(tracking.fixes)
        self._counters["pings", ("duplicate", "")] += tracking.duplicate_count
        self._counters["model_fallbacks", ()] += result.fallback_count
        for reason, count in count_reasons(tracking.rejected).items():
            self._counters["pings", ("rejected", reason)] += count
        for stage, seconds in result.stage_durations_s.items():
            self._stage_histograms[stage][bisect_left(STAGE_BUCKETS_S, seconds)] += 1
            self._stage_histograms[stage][-1] += seconds
        direction_arrays = self._get_direction_arrays(len(network_index.directions))
        _count_headways_and_advice(*direction_arrays, network_index.arrays.nodes, control.headways, control.advice)
        _count_scores(self._error_histograms, self._within_band_counts, scores)

    def iter_increments(self, direction_labels: Sequence[Labels]) -> Iterator[Increment]:
        """Yield these counts by series. `direction_labels` has each direction's operator, route and name."""
        for (metric, labels), count in self._counters.items():
            yield metric, labels, np.asarray(count)
        for stage, histogram in self._stage_histograms.items():
            yield "stage_duration_seconds", (stage,), histogram
        for band, name in enumerate(BAND_NAMES):
            yield "eta_error_seconds", (name,), self._error_histograms[band]
            yield "etas_within_band", (name,), self._within_band_counts[band]
        headway_histograms, advice_counts = self._get_direction_arrays(len(direction_labels))
        # Both series start together, so that a direction's first advice shows as an increase.
        for direction in np.flatnonzero(headway_histograms.any(axis=1) | advice_counts.any(axis=1)).tolist():
            yield "headways", direction_labels[direction], headway_histograms[direction]
            yield "advice", direction_labels[direction], advice_counts[direction]

    def _get_direction_arrays(self, direction_count: int) -> tuple[np.ndarray, np.ndarray]:
        return self._state.get_rows("headways", direction_count), self._state.get_rows("advice", direction_count)
