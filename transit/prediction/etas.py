"""The output of the prediction stage, and the protocol of the models that refine it."""

from typing import NamedTuple, Protocol

import numpy as np

from ..jit import compile_kernel
from ..records import Rows
from ..state import Stateful
from ..tracking.records import Fix
from ..tracking.tracker import TrackingResult

SOURCE_SPEED, SOURCE_USUAL, SOURCE_LINKS, SOURCE_LSTM, SOURCE_ROUTE, SOURCE_GRAPH = range(6)
SOURCE_NAMES = ("speed", "usual", "links", "lstm", "route", "graph")
SOURCE_BASELINE = len(SOURCE_NAMES)  # in a backtest only

# Accuracy is reported by these horizon bands. The first four are those of the ETA Accuracy Benchmark.
BAND_NAMES = ("0-3 min", "3-6 min", "6-10 min", "10-15 min", "15-30 min")
BAND_EDGES_S = (0.0, 180.0, 360.0, 600.0, 900.0, 1800.0)


def compute_fix_indexes(offsets: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def compute_row_numbers(offsets: np.ndarray) -> np.ndarray:
    starts = np.repeat(offsets[:-1].astype(np.int32), np.diff(offsets))
    return np.arange(1, len(starts) + 1, dtype=np.int32) - starts


class Etas(NamedTuple):
    """One row for each fix and downstream stop.

    Fix `i` has rows `offsets[i]` to `offsets[i + 1]`, nearest stop first.
    """

    offsets: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray  # the median, counted from the fix's `time`
    low: np.ndarray  # the 10th percentile
    high: np.ndarray  # the 90th
    source: np.ndarray

    @classmethod
    def create_empty(cls, offsets: np.ndarray, row_count: int) -> "Etas":
        """Return Etas with `row_count` uninitialised rows."""
        seconds, low, high = (np.empty(row_count, np.float32) for _ in range(3))
        return cls(offsets, np.empty(row_count, np.int32), seconds, low, high, np.empty(row_count, np.int8))

    def copy_estimates(self) -> "Etas":
        """Return Etas that a predictor may overwrite. `offsets` and `stop` are shared, not copied."""
        return Etas(self.offsets, self.stop, *(column.copy() for column in self[2:]))

    def get_fix_indexes(self) -> np.ndarray:
        """Return the index of the fix of each row."""
        return compute_fix_indexes(self.offsets)

    def get_stops_ahead(self) -> np.ndarray:
        """Return, for each row, 1 for the next stop, 2 for the one after it, and so on."""
        return compute_row_numbers(self.offsets)


class Predictor(Protocol):
    """A model. It receives every batch in order, with link-time ETAs, and overwrites the rows that it can predict."""

    @property
    def state(self) -> Stateful: ...

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> None: ...


@compile_kernel
def clamp_etas(fixes: Rows[Fix], etas: Etas) -> None:
    """Clamp `etas` in place: none is in the past, decreases along the journey, or lies outside its interval."""
    for index in range(len(fixes)):
        seconds = low = high = np.float32(max(fixes[index].received - fixes[index].time, 0.0))
        for row in range(etas.offsets[index], etas.offsets[index + 1]):
            seconds = max(seconds, etas.seconds[row])
            low = min(max(low, etas.low[row]), seconds)
            high = max(high, etas.high[row], seconds)
            etas.seconds[row], etas.low[row], etas.high[row] = seconds, low, high


@compile_kernel
def set_next_stop_etas(etas: Etas, fix_indexes: np.ndarray, seconds: np.ndarray, source: int) -> None:
    """Set the next-stop ETA of each of `fix_indexes` to `seconds`, and shift its later stops and intervals equally."""
    for index in range(len(fix_indexes)):
        first_row = etas.offsets[fix_indexes[index]]
        shift_s = seconds[index] - etas.seconds[first_row]
        etas.source[first_row] = source
        for row in range(first_row, etas.offsets[fix_indexes[index] + 1]):
            etas.seconds[row] += shift_s
            etas.low[row] += shift_s
            etas.high[row] += shift_s
