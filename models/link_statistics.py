"""Historical link time statistics, by day type (weekday or weekend) and time of day."""

import numpy as np

from ..transit.jit import compile_kernel, compile_step
from ..transit.network.index import NetworkIndex, StopRow
from ..transit.records import Float32, Record, Rows
from ..transit.schedule.service_day import DAY_S, compute_service_seconds
from ..transit.tracking.records import StopEvent
from ..transit.tracking.tracker import TrackingResult

SLOT_S = 1200
SLOTS_PER_DAY = DAY_S // SLOT_S
TIME_BIN_COUNT = 2 * SLOTS_PER_DAY  # weekday slots, then weekend slots
FOLD_COUNT = 4
LOG_OFFSET_S = 10.0  # added to a link's time before its logarithm is taken, since stops can be metres apart
SMOOTHING_S, NARROW_S, WIDE_S = 2400.0, 700.0, 7200.0

# Statistics summed over buses. LOG_TIME is ln(seconds + LOG_OFFSET_S), and LOG_CHANGE its change from the previous bus.
BUS_COUNT, SECONDS, LOG_TIME, LOG_TIME_SQUARED, LOG_CHANGE_SQUARED = range(5)


class LinkProfile(Record):
    """Statistics of one link's time in one time bin. Stored models depend on the field order."""

    typical_s: Float32  # the geometric mean
    skew: Float32  # log ratio of the arithmetic mean to `typical_s`
    narrow_offset: Float32  # log ratio of the geometric mean in a narrow time window to `typical_s`
    log_stddev: Float32  # standard deviation of the log times
    persistence: Float32  # the fraction of their variance that consecutive buses have in common
    bus_count: Float32  # kernel-weighted sample size


def get_weekdays(local_s: np.ndarray) -> np.ndarray:
    """Return the weekday of each of `local_s`, with Monday as 0."""
    return (local_s.astype(np.int64) // DAY_S + 3) % 7


@compile_step
def is_weekend(day: int) -> bool:
    """Return whether `day`, counted from 1970-01-01, is a Saturday or Sunday."""
    return (day + 3) % 7 >= 5


@compile_step
def get_time_bin(local_s: float) -> int:
    """Return the index of the day type and time slot that contain the service time `local_s`."""
    slot = int(local_s * (1 / SLOT_S))
    return is_weekend(slot // SLOTS_PER_DAY) * SLOTS_PER_DAY + slot % SLOTS_PER_DAY


@compile_step
def cap_link_time(link_s: float, usual_s: float) -> float:
    """Limit `link_s`, since a bus that broke down or took a break says little about other buses."""
    return min(link_s, 8 * usual_s + 120)


@compile_kernel
def _accumulate_arrivals(
    sums: np.ndarray,
    last_log_times: np.ndarray,
    stops: Rows[StopRow],
    arrivals: Rows[StopEvent],
    local_s: np.ndarray,
    folds: np.ndarray,
) -> None:
    for index in range(len(arrivals)):
        stop, link_s = stops[arrivals[index].stop], arrivals[index].link_s
        if stop.link >= 0 and link_s >= 0:
            bin_sums = sums[folds[index], :, get_time_bin(local_s[index] - link_s), stop.link]
            seconds = cap_link_time(link_s, stop.usual_s)
            log_time = np.log(seconds + LOG_OFFSET_S)
            bin_sums[BUS_COUNT] += 1
            bin_sums[SECONDS] += seconds
            bin_sums[LOG_TIME] += log_time
            bin_sums[LOG_TIME_SQUARED] += log_time * log_time
            bin_sums[LOG_CHANGE_SQUARED] += (log_time - last_log_times[stop.link]) ** 2
            last_log_times[stop.link] = log_time


def build_smoothing_matrix(slot_s: int, width_s: float) -> np.ndarray:
    """Return Gaussian weights [slot, slot] of width `width_s` between the slots of a day, wrapping at midnight."""
    starts = np.arange(0, DAY_S, slot_s)
    distance_s = np.abs(starts[:, None] - starts)
    return np.exp(-0.5 * (np.minimum(distance_s, DAY_S - distance_s) / width_s) ** 2)


def _smooth_over_day(sums: np.ndarray, width_s: float) -> np.ndarray:
    return build_smoothing_matrix(SLOT_S, width_s).round(4).astype(np.float32) @ sums


def _compute_shrunk_means(sums: np.ndarray, prior: np.ndarray, prior_count: float) -> np.ndarray:
    """Return the means of `sums`, shrunk toward `prior` as if by `prior_count` more buses."""
    return (sums + prior_count * prior) / (sums[BUS_COUNT] + prior_count)


class LinkStatistics:
    """Sums link times by cross-validation fold, so that a day's history can exclude that day."""

    def __init__(self, network_index: NetworkIndex, validation_from: float = np.inf) -> None:
        self._network_index, self._validation_from = network_index, validation_from
        self._sums = np.zeros((FOLD_COUNT + 1, 5, TIME_BIN_COUNT, len(network_index.links)), np.float32)
        stops = network_index.arrays.stops[network_index.arrays.stops["link"] >= 0][::-1]
        usual_s = np.zeros(len(network_index.links), np.float32)
        usual_s[stops["link"]] = stops["usual_s"]
        self._last_log_times = log_time = np.log(usual_s + LOG_OFFSET_S)
        self._prior = np.stack(np.broadcast_arrays(1, usual_s, log_time, log_time**2 + 0.1, 0.16), dtype=np.float32)

    def assign_folds(self, times: np.ndarray) -> np.ndarray:
        """Return the fold of each of `times`. The validation period is fold FOLD_COUNT."""
        days = compute_service_seconds(times, self._network_index.network.timezone).astype(np.int64) // DAY_S
        return np.where(times >= self._validation_from, FOLD_COUNT, days % FOLD_COUNT)

    def observe_arrivals(self, tracking: TrackingResult) -> None:
        times, stops = tracking.arrivals["arrival"], self._network_index.arrays.stops
        local_s, folds = compute_service_seconds(times, self._network_index.network.timezone), self.assign_folds(times)
        _accumulate_arrivals(self._sums, self._last_log_times, stops, tracking.arrivals, local_s, folds)

    def count_traversals(self) -> float:
        """Return the number of link traversals that were timed."""
        return float(self._sums[:, BUS_COUNT].sum())

    def compute_profiles(self, excluded_fold: int | None = None) -> Rows[LinkProfile]:
        """Return the profiles [time bin, link], from all folds except `excluded_fold`."""
        profiles = np.zeros((2, SLOTS_PER_DAY, len(self._last_log_times)), LinkProfile.dtype)
        folds = [fold for fold in range(FOLD_COUNT + 1) if fold != excluded_fold]
        for first in range(0, len(self._last_log_times), 1000):
            links = slice(first, first + 1000)
            sums = self._sums[folds, ..., links].sum(axis=0).reshape(5, 2, SLOTS_PER_DAY, -1)
            _fill_profiles(profiles[..., links], sums, self._prior[:, links])
        return LinkProfile.cast_rows(profiles.reshape(TIME_BIN_COUNT, len(self._last_log_times)))


def _fill_profiles(profiles: np.ndarray, sums: np.ndarray, prior: np.ndarray) -> None:
    smoothed = _smooth_over_day(sums, SMOOTHING_S)
    all_day = _compute_shrunk_means(sums.sum(axis=(1, 2)), prior, 1)
    any_day = _compute_shrunk_means(smoothed.sum(axis=1), all_day[:, None], 3)[:, None]
    means = _compute_shrunk_means(smoothed, any_day, 4)
    wide_means = _compute_shrunk_means(_smooth_over_day(sums, WIDE_S), any_day, 4)
    narrow_means = _compute_shrunk_means(_smooth_over_day(sums, NARROW_S), means, 5)
    stable_means = _compute_shrunk_means(smoothed, wide_means, 20)
    variance = (stable_means[LOG_TIME_SQUARED] - stable_means[LOG_TIME] ** 2).clip(min=1e-3)
    profiles["typical_s"] = (np.exp(means[LOG_TIME]) - LOG_OFFSET_S).clip(min=0)
    profiles["skew"] = np.log(means[SECONDS] + LOG_OFFSET_S) - means[LOG_TIME]
    profiles["narrow_offset"] = narrow_means[LOG_TIME] - means[LOG_TIME]
    profiles["log_stddev"] = np.sqrt(variance)
    profiles["persistence"] = (1 - stable_means[LOG_CHANGE_SQUARED] / 2 / variance).clip(min=-0.3)
    profiles["bus_count"] = smoothed[BUS_COUNT]


def compute_mean_seconds(profiles: Rows[LinkProfile]) -> np.ndarray:
    """Return the arithmetic mean link time of each of `profiles`."""
    return (profiles["typical_s"] + LOG_OFFSET_S) * np.exp(profiles["skew"]) - LOG_OFFSET_S
