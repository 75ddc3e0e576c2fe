"""A common distance axis per direction, so that the buses of all its patterns can be drawn on one ladder or chart."""

from collections import defaultdict

import numpy as np

from ..transit.network.index import NetworkIndex, cache_per_index
from ..transit.network.model import Pattern

PATTERN_SPACING_M = 1e7  # separates the patterns in one interpolation table
AXIS_TOLERANCE_M = 100.0  # a bus may be this far beyond the stops that its pattern shares with the axis
MIN_OVERLAP_RATIO = 0.8  # a pattern with this ratio of the busiest pattern's stops is an extension of it


class DirectionAxes:
    """Each direction's axis: its busiest pattern or, if that is a short turn, the full-length pattern."""

    def __init__(self, network_index: NetworkIndex) -> None:
        self._network, self._arrays = network_index.network, network_index.arrays
        patterns = self._arrays.patterns
        self._stops = np.split(self._arrays.stops, patterns["first_stop"][1:])[: len(patterns)]
        patterns_by_direction = defaultdict(list)
        for index in np.argsort([pattern.is_retired for pattern in self._network.patterns], kind="stable"):
            patterns_by_direction[patterns["direction"][index]].append(index)
        directions = range(len(patterns_by_direction))
        self.main_patterns = [self._select_main_pattern(patterns_by_direction[direction]) for direction in directions]
        anchors = [self._find_common_offsets(index) for index in range(len(patterns))]
        self._first_offsets = np.array([offsets[0] for offsets, _ in anchors])
        self._last_offsets = np.array([offsets[-1] for offsets, _ in anchors])
        shifted_offsets = (offsets + index * PATTERN_SPACING_M for index, (offsets, _) in enumerate(anchors))
        self._pattern_offsets = np.concatenate([[], *shifted_offsets])
        self._axis_offsets = np.concatenate([[], *(axis_offsets for _, axis_offsets in anchors)])
        self.length_m = np.array([anchors[index][1][-1] for index in self.main_patterns])

    def get_pattern(self, direction: int) -> Pattern:
        return self._network.patterns[self.main_patterns[direction]]

    def project_clamped(self, patterns: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project `positions` (m) on `patterns` to the nearest point of their axes.

        Return the metres along the axis, and a mask that is false for positions on a branch.
        """
        if not len(patterns):
            return np.zeros(0), np.zeros(0, bool)
        lap_m = self._arrays.patterns["lap_m"][patterns]
        positions = np.where(lap_m > 0, positions % np.maximum(lap_m, 1), positions)
        clamped = np.clip(positions, self._first_offsets[patterns], self._last_offsets[patterns])
        along_m = np.interp(clamped + patterns * PATTERN_SPACING_M, self._pattern_offsets, self._axis_offsets)
        return along_m, (np.abs(clamped - positions) <= AXIS_TOLERANCE_M) & np.isfinite(along_m)

    def project_positions(self, patterns: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Project `positions` (m) on `patterns` to metres along their axes, with NaN on a branch."""
        along_m, is_on_axis = self.project_clamped(patterns, positions)
        return np.where(is_on_axis, along_m, np.nan)

    def _select_main_pattern(self, pattern_indices: list[int]) -> int:
        busiest_nodes = set(self._stops[pattern_indices[0]]["node"])
        retired = [self._network.patterns[index].is_retired for index in pattern_indices]
        candidates = [
            index
            for index, is_retired in zip(pattern_indices, retired, strict=True)
            if is_retired == retired[0]
            and len(busiest_nodes & set(self._stops[index]["node"])) >= MIN_OVERLAP_RATIO * len(busiest_nodes)
        ]
        return max(candidates, key=lambda index: len(self._stops[index]))

    def _find_common_offsets(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets of the stops common to a pattern and its axis: on the pattern, and on the axis."""
        pattern = self._arrays.patterns[index]
        stops, axis_stops = self._stops[index], self._stops[self.main_patterns[pattern["direction"]]]
        if stops is axis_stops:
            ends = np.array([0, pattern["lap_m"] or stops["offset"][-1]])
            return ends, ends
        _, indices, axis_indices = np.intersect1d(stops["node"], axis_stops["node"], return_indices=True)
        if not len(indices):
            return np.zeros(1), np.full(1, np.nan)
        return stops["offset"][np.sort(indices)], axis_stops["offset"][axis_indices[np.argsort(indices)]]


get_direction_axes = cache_per_index(DirectionAxes)
