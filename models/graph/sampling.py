"""Samples a bounded number of cells, in blocks of consecutive ticks whose windows overlap."""

from collections.abc import Sequence

import numpy as np

from ...transit.schedule.service_day import EARLY_CUTOFF_S, compute_service_days
from ...transit.timestamps import to_local_seconds
from .discrete_features import Vocabulary
from .series import WINDOW_TICKS, GridCells, PatternSeries, get_observed_cells
from .usual_times import UsualTimes
from .windows import GraphWindows, build_windows

BLOCK_TICKS = 4
MAX_NODE_TICKS = 3_000_000  # about 250 MB of features
FOLD_COUNT = 5
MAX_FOLDED_DAYS = 20  # with more days, one day hardly changes the average

SeriesSlice = tuple[PatternSeries, UsualTimes, GridCells]


def split_into_blocks(ticks: np.ndarray) -> list[np.ndarray]:
    """Group the indices of the sorted `ticks` into blocks of BLOCK_TICKS."""
    return np.split(np.arange(len(ticks)), 1 + np.flatnonzero(np.diff(ticks // BLOCK_TICKS)))


def build_training_slices(series: PatternSeries, end_time: float) -> list[SeriesSlice]:
    """Return the cells before `end_time` in folds, each with usual times fitted on the other days.

    A day that is included in the average looks more ordinary than any new day will, and a net trained on it would rely
    too much on the average.
    """
    cells, observations = get_observed_cells(series, end_time=end_time), series.observations
    cell_days, bus_days = (
        compute_service_days(to_local_seconds(times, series.timezone), EARLY_CUTOFF_S)
        for times in (series.get_tick_times(cells.tick), observations.start)
    )
    days = np.intersect1d(cell_days, bus_days[observations.known_at < end_time])
    if not 2 <= len(days) <= MAX_FOLDED_DAYS:
        return [(series, UsualTimes.fit_series(series, end_time), cells)]
    return [
        (series, UsualTimes.fit_series(series, end_time, ~np.isin(bus_days, fold)), cells[np.isin(cell_days, fold)])
        for fold in np.array_split(days, min(len(days), FOLD_COUNT))
    ]


def build_evaluation_slice(
    series: PatternSeries, fitted_until: float, start_time: float, end_time: float = np.inf
) -> SeriesSlice:
    """Return the cells from `start_time` to `end_time`, with usual times fitted before `fitted_until`."""
    return series, UsualTimes.fit_series(series, fitted_until), get_observed_cells(series, start_time, end_time)


def sample_windows(
    slices: Sequence[SeriesSlice], vocabulary: Vocabulary, max_cells: float, seed: int
) -> list[GraphWindows]:
    """Return the windows of about `max_cells` cells, sampling the same fraction of each slice's blocks."""
    generator = np.random.default_rng(seed)
    blocks = [np.unique(cells.tick // BLOCK_TICKS) for _, _, cells in slices]
    node_blocks = sum(len(ids) * series.node_count for ids, (series, *_) in zip(blocks, slices, strict=True))
    node_ticks = (BLOCK_TICKS + WINDOW_TICKS - 1) * node_blocks
    fraction = min(max_cells / max(sum(len(cells) for _, _, cells in slices), 1), MAX_NODE_TICKS / max(node_ticks, 1))
    windows = []
    for slice_blocks, (series, usual, cells) in zip(blocks, slices, strict=True):
        sampled = generator.permutation(slice_blocks)[: int(np.ceil(fraction * len(slice_blocks)))]
        if len(sampled):
            windows.append(build_windows(series, cells[np.isin(cells.tick // BLOCK_TICKS, sampled)], usual, vocabulary))
    return windows
