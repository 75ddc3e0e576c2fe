"""Runs one net at its ticks. A tick is computed lazily, when the first fix after it needs it."""

from typing import NamedTuple

import numpy as np

from ...transit.network.index import NetworkIndex
from ...transit.records import Float32, Int64, Record, Rows
from ...transit.state import State, create_default_row
from ...transit.tracking.records import Fix
from .loaded_net import LoadedGraphNet
from .recent import RecentObservations
from .series import GridCells
from .timings import build_pattern_series, get_pattern_stops, get_tick_phase
from .windows import build_windows


class CachedCorrection(Record):
    """The net's output for a stop at the latest computed tick."""

    tick: Int64
    correction: Float32


class CorrectionTable(NamedTuple):
    """The net's output for a fix at a network stop is `values[offset[fix] + stop]`."""

    values: np.ndarray
    offset: np.ndarray


class TickScheduler:
    def __init__(self, net: LoadedGraphNet) -> None:
        self.net = net
        self.state = State(stops=create_default_row(CachedCorrection.dtype, tick=-1))

    def compute_corrections(
        self, network_index: NetworkIndex, fixes: Rows[Fix], patterns: dict[int, bool], recent: RecentObservations
    ) -> CorrectionTable:
        """Return the corrections for `fixes`, which are zero outside `patterns`.

        `patterns` maps each pattern index to whether its dwell is measured.
        """
        net, latest = self.net, self.state.get_rows("stops", len(network_index.arrays.stops))
        tables, pending = [np.zeros((1, network_index.max_stop_count), np.float32)], []
        offset = -network_index.arrays.patterns["first_stop"][fixes["pattern"]].astype(np.int64)
        size = network_index.max_stop_count
        for pattern, has_dwell in patterns.items():
            is_on_pattern, stops = fixes["pattern"] == pattern, get_pattern_stops(network_index, pattern)
            times = fixes["received"][is_on_pattern] - get_tick_phase(network_index, pattern, net.task)
            ticks, row = np.unique(net.task.get_previous_tick(times), return_inverse=True)
            table = np.tile(latest["correction"][stops], (len(ticks), 1))
            offset[is_on_pattern] += size + row * len(stops)
            size += table.size
            tables.append(table)
            is_new = ticks != latest["tick"][stops[0]]
            if is_new.any():
                timings, conditions = recent.timings, recent.conditions
                series = build_pattern_series(network_index, pattern, net.task, has_dwell, timings, conditions)
                usual = net.usual.select_nodes(net.get_pattern_columns(network_index, pattern))
                cells = GridCells.create_unlabelled(ticks[is_new], series.node_count)
                pending.append((build_windows(series, cells, usual, net.vocabulary), table, is_new, stops))
                latest["tick"][stops] = ticks[-1]
        outputs = net.forecaster.predict_corrections([windows for windows, *_ in pending])
        for output, (windows, table, is_new, stops) in zip(outputs, pending, strict=True):
            node_count = len(windows.adjacency)  # no link ends at the first stop of a pattern that is not a loop
            table[is_new, -node_count:] = output.reshape(-1, node_count)
            latest["correction"][stops] = table[-1]
        return CorrectionTable(np.concatenate([table.ravel() for table in tables]), offset)
