"""The continuous and discrete features of the windows of a set of cells, for both training and streaming."""

from dataclasses import dataclass, replace

import numpy as np

from ...transit.timestamps import to_local_seconds
from .continuous_features import compute_continuous_features
from .discrete_features import Vocabulary, compute_discrete_features
from .series import WINDOW_TICKS, GridCells, PatternSeries
from .usual_times import UsualTimes, get_time_slot

CHUNK_TICKS = 8192  # bounds the memory used to compute features


@dataclass(frozen=True)
class GraphWindows:
    """Cells of one pattern with their features. Each tick is stored once, however many windows include it."""

    adjacency: np.ndarray
    continuous: np.ndarray  # [row, node, feature]
    discrete: np.ndarray  # the categorical features of each row
    cells: GridCells
    rows: np.ndarray  # [cell, WINDOW_TICKS], oldest first
    usual_seconds: np.ndarray  # [cell]
    usual_logarithm: np.ndarray  # [cell]: the mean of ln(1 + seconds)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def last_seconds(self) -> np.ndarray:
        """The travel or dwell seconds of the latest bus at each cell's node."""
        return np.expm1(self.continuous[self.rows[:, -1], self.cells.node, 0])

    def __getitem__(self, indexes: np.ndarray) -> "GraphWindows":
        used_rows, rows = np.unique(self.rows[indexes], return_inverse=True)
        return replace(
            self,
            continuous=self.continuous[used_rows],
            discrete=self.discrete[used_rows],
            cells=self.cells[indexes],
            rows=rows.reshape(-1, WINDOW_TICKS),
            usual_seconds=self.usual_seconds[indexes],
            usual_logarithm=self.usual_logarithm[indexes],
        )


def build_windows(series: PatternSeries, cells: GridCells, usual: UsualTimes, vocabulary: Vocabulary) -> GraphWindows:
    """Compute the features of the WINDOW_TICKS ticks that end at each of `cells`."""
    lags = np.arange(1 - WINDOW_TICKS, 1)
    ticks = np.unique(np.unique(cells.tick)[:, None] + lags)
    times = series.get_tick_times(ticks)
    last_row = np.searchsorted(ticks, cells.tick)
    slot = get_time_slot(to_local_seconds(times + series.task.step_s / 2, series.timezone))[last_row]
    chunks = np.array_split(times, 1 + len(times) // CHUNK_TICKS)
    return GraphWindows(
        adjacency=series.adjacency,
        continuous=np.concatenate([compute_continuous_features(series, usual, chunk) for chunk in chunks]),
        discrete=compute_discrete_features(series, vocabulary, times),
        cells=cells,
        rows=last_row[:, None] + lags,
        usual_seconds=usual.seconds[slot, cells.node],
        usual_logarithm=usual.logarithm[slot, cells.node],
    )
