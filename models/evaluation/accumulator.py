"""Running sums of several predictors' errors on the same ETA rows, by horizon, stop and journey."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...transit.jit import compile_kernel, compile_step
from ...transit.network.index import KeyIndex, NetworkIndex
from ...transit.prediction.etas import BAND_EDGES_S, BAND_NAMES, SOURCE_LINKS, Etas
from ...transit.records import Float64, Record, Rows
from ...transit.tracking.tracker import TrackingResult
from .labels import EtaLabeller, get_predicted_visits

MAX_HORIZON_S = BAND_EDGES_S[-1]
MIN_MAPE_HORIZON_S = 60.0  # relative errors are meaningless near zero
# The ETA Accuracy Benchmark's error limits in each band, and the ETA scale and offset that suit them.
MIN_ERROR_S, MAX_ERROR_S = (-30.0, -60.0, -60.0, -90.0), (90.0, 150.0, 210.0, 270.0)
SHADING_SCALE, SHADING_OFFSET_S = 0.85, 20.0

NEXT_STOP, WITH_FEED_ETA = len(BAND_NAMES), len(BAND_NAMES) + 1  # row groups that follow the horizon bands


class ErrorSums(Record):
    """Sums over a group of rows. An error is the actual time less the predicted, in seconds."""

    row_count: Float64
    absolute_error: Float64
    squared_error: Float64
    signed_error: Float64
    relative_error: Float64
    relative_count: Float64  # the rows in `relative_error`
    in_interval_count: Float64
    covered_count: Float64  # the rows that the predictor did not leave to link times
    accurate_count: Float64
    shaded_accurate_count: Float64


class RowGroups(NamedTuple):
    """The node, journey and groups of each ETA row, which are the same for all predictors."""

    node: np.ndarray
    journey: np.ndarray
    last_group: np.ndarray  # a row also counts in the groups from NEXT_STOP to this


class EtaColumns(NamedTuple):
    """One predictor's values for the scored rows."""

    seconds: np.ndarray
    low: np.ndarray
    high: np.ndarray
    source: np.ndarray


@compile_step
def _accumulate_row(sums: ErrorSums, forecast: EtaColumns, row: int, actual: float, band: int) -> None:
    error = actual - forecast.seconds[row]
    sums.row_count += 1
    sums.absolute_error += abs(error)
    sums.squared_error += error * error
    sums.signed_error += error
    sums.in_interval_count += forecast.low[row] <= actual <= forecast.high[row]
    sums.covered_count += forecast.source[row] > SOURCE_LINKS
    if actual >= MIN_MAPE_HORIZON_S:
        sums.relative_count += 1
        sums.relative_error += abs(error) / actual
    if band < len(MIN_ERROR_S):
        sums.accurate_count += MIN_ERROR_S[band] <= error <= MAX_ERROR_S[band]
        shaded = actual - max(SHADING_SCALE * forecast.seconds[row] - SHADING_OFFSET_S, 0.0)
        sums.shaded_accurate_count += MIN_ERROR_S[band] <= shaded <= MAX_ERROR_S[band]


@compile_kernel
def _accumulate_rows(
    groups: Rows[ErrorSums],
    nodes: Rows[ErrorSums],
    journeys: np.ndarray,
    row_groups: RowGroups,
    forecast: EtaColumns,
    actual: np.ndarray,
) -> None:
    for row in range(len(actual)):
        if not actual[row] <= MAX_HORIZON_S:
            continue
        band = 0
        while band + 1 < NEXT_STOP and actual[row] >= BAND_EDGES_S[band + 1]:
            band += 1
        _accumulate_row(groups[band], forecast, row, actual[row], band)
        _accumulate_row(nodes[row_groups.node[row]], forecast, row, actual[row], band)
        for group in range(NEXT_STOP, row_groups.last_group[row] + 1):
            _accumulate_row(groups[group], forecast, row, actual[row], band)
        journeys[row_groups.journey[row], 0] += 1
        journeys[row_groups.journey[row], 1] += abs(actual[row] - forecast.seconds[row])


class ErrorAccumulator:
    """Sums errors over rows. A row is one ping's ETA for a stop that the bus reached within MAX_HORIZON_S."""

    def __init__(
        self,
        network_index: NetworkIndex,
        names: Sequence[str],
        start_time: float = -np.inf,
        labeller: EtaLabeller | None = None,
    ) -> None:
        self.network_index, self.names, self._start_time = network_index, list(names), start_time
        self.group_sums = ErrorSums.create_rows((len(names), WITH_FEED_ETA + 1))
        self.node_sums = ErrorSums.create_rows((len(names), len(network_index.nodes)))
        self.journey_sums = np.zeros((len(names), 0, 2))  # row count, and total absolute error
        self.ping_counts = Counter(pings=0, with_eta=0, labelled=0)
        self.failed_pings: Counter[str] = Counter()  # by predictor: link times replaced its ETAs
        self._journey_indices: KeyIndex[int] = KeyIndex()
        self._labeller = labeller or EtaLabeller(timeout_s=2 * MAX_HORIZON_S)

    def observe_batch(self, tracking: TrackingResult, forecasts: Mapping[str, Etas]) -> None:
        """Score `forecasts`, which all have the same rows. Pings received before `start_time` are skipped."""
        etas, fixes = forecasts[self.names[0]], tracking.fixes
        first_fix = int(np.searchsorted(fixes["received"], self._start_time))
        self.ping_counts["pings"] += len(fixes) - first_fix
        scored_rows = slice(etas.offsets[first_fix], None)
        fix, row = etas.get_fix_indexes()[scored_rows], np.arange(len(etas.stop))[scored_rows]
        journeys = self._index_journeys(fixes["journey"])
        last_group = np.where(np.isnan(fixes["feed_eta"]), NEXT_STOP, WITH_FEED_ETA).astype(np.int8)
        node = self.network_index.arrays.stops["node"][etas.stop[scored_rows]]
        row_groups = RowGroups(node, journeys[fix], last_group[fix] * (row == etas.offsets[fix]))
        columns = [EtaColumns(*(column[scored_rows] for column in forecasts[name][2:])) for name in self.names]
        visits = get_predicted_visits(tracking, etas, fix, row)
        for payload, actual in self._labeller.label_batch(tracking, visits, (row_groups, columns)):
            self._accumulate_errors(*payload, actual=actual)

    def _index_journeys(self, journeys: np.ndarray) -> np.ndarray:
        """Number `journeys` in order of first appearance, so that resampling does not depend on batch boundaries."""
        encoded = pa.array(journeys).dictionary_encode()
        indices = [self._journey_indices.add_key(journey) for journey in encoded.dictionary.to_pylist()]
        return np.array(indices, np.int32)[encoded.indices.to_numpy()]

    def _accumulate_errors(self, row_groups: RowGroups, forecasts: list[EtaColumns], actual: np.ndarray) -> None:
        if (missing_count := len(self._journey_indices) - self.journey_sums.shape[1]) > 0:
            padding = missing_count + len(self._journey_indices) // 2
            self.journey_sums = np.pad(self.journey_sums, ((0, 0), (0, padding), (0, 0)))
        next_stop = actual[row_groups.last_group > 0]
        self.ping_counts.update(with_eta=len(next_stop), labelled=int(np.isfinite(next_stop).sum()))
        for index, forecast in enumerate(forecasts):
            groups, nodes = self.group_sums[index, :], self.node_sums[index, :]
            _accumulate_rows(groups, nodes, self.journey_sums[index], row_groups, forecast, actual)
