"""Collects an archive's timings and condition reports for training."""

from collections import deque

import numpy as np
import pyarrow as pa

from ...transit.conditions import CONDITION_SCHEMA
from ...transit.network.index import NetworkIndex
from ...transit.records import Rows
from ...transit.tracking.tracker import TrackingResult
from .series import GraphTask, PatternSeries
from .timings import (
    DWELL,
    FULL_LINK,
    SiteTiming,
    build_pattern_series,
    concatenate_timings,
    extract_timings,
    get_pattern_sites,
)

MAX_ROWS = 4_000_000  # on each side of the split, so that an archive of any length fits in memory
# Sparse fixes resolve the dwell of only some visits, which are a biased sample.
MIN_RESOLVED_RATIO = 0.7


class TimingCollector:
    """Retains the rows nearest in time to `split_time`."""

    def __init__(self, network_index: NetworkIndex, split_time: float = np.inf) -> None:
        self._network_index, self._split_time = network_index, split_time
        self._chunks: deque[tuple[Rows[SiteTiming], pa.Table]] = deque()
        self._earlier_count = self._later_count = 0

    def observe_batch(self, tracking: TrackingResult) -> None:
        if self._later_count >= MAX_ROWS:
            return
        self._chunks.append((extract_timings(tracking), tracking.conditions))
        row_count = sum(map(len, self._chunks[-1]))
        if tracking.stream_time > self._split_time:
            self._later_count += row_count
            return
        self._earlier_count += row_count
        while self._earlier_count > MAX_ROWS and len(self._chunks) > 1:
            self._earlier_count -= sum(map(len, self._chunks.popleft()))

    def build_series(self, task: GraphTask) -> dict[int, PatternSeries]:
        """Return the series for `task` by pattern index, for the patterns with observations before `split_time`."""
        network_index = self._network_index
        timings = concatenate_timings([chunk for chunk, _ in self._chunks])
        conditions = pa.concat_tables([CONDITION_SCHEMA.empty_table(), *(chunk for _, chunk in self._chunks)])
        conditions = conditions.sort_by("time")
        dwell_by_direction = self._detect_dwell(timings[timings["known_at"] < self._split_time])
        series_by_pattern = {}
        for pattern, direction in enumerate(network_index.arrays.patterns["direction"]):
            has_links = len(get_pattern_sites(network_index, pattern, GraphTask.TRAVEL)) > 0
            has_dwell = bool(dwell_by_direction[direction])
            if has_links and (task is GraphTask.TRAVEL or has_dwell):
                series = build_pattern_series(network_index, pattern, task, has_dwell, timings, conditions)
                if (series.observations.known_at < self._split_time).any():
                    series_by_pattern[pattern] = series
        return series_by_pattern

    def _detect_dwell(self, timings: Rows[SiteTiming]) -> np.ndarray:
        """Return whether the feed measures dwell, for each direction."""
        network_index, directions = self._network_index, self._network_index.arrays.nodes["direction"]
        link_ends = np.array([end for _, end in network_index.links], int)
        visits = directions[link_ends[timings["site"][timings["kind"] == FULL_LINK]]]
        measured = directions[timings["site"][timings["kind"] == DWELL]]
        visits, measured = (np.bincount(rows, minlength=len(network_index.directions)) for rows in (visits, measured))
        return measured > MIN_RESOLVED_RATIO * visits
