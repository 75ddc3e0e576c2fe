"""The last half hour of each direction's headways, as sums in five-minute bins."""

from typing import Annotated

import numpy as np

from ...transit.control.regularity import TERM_COUNT, compute_regularity_terms
from ...transit.network.index import NetworkIndex
from ...transit.records import Float32, Int64, Record, Rows
from ...transit.schema import declare_changes
from ...transit.settings import HeadwaySettings
from ...transit.state import State, copy_rows, create_default_row

BIN_S, BIN_COUNT = 300, 6


class HeadwayBin(Record):
    """The headways of one direction in one interval of BIN_S seconds."""

    number: Int64  # stream time // BIN_S
    sums: Annotated[np.ndarray, "f8", TERM_COUNT]
    min_headway_s: Float32


declare_changes(HeadwayBin.dtype, stored_as={"min_headway_s": "shortest_s"})
_EMPTY_BIN = create_default_row(HeadwayBin.dtype, number=-1, min_headway_s=np.inf)


class RecentHeadways:
    def __init__(self, settings: HeadwaySettings) -> None:
        self._settings = settings
        self.state = State(bins=_EMPTY_BIN.repeat(BIN_COUNT)[np.newaxis])  # [direction, number % BIN_COUNT]

    def add_headways(self, network_index: NetworkIndex, headways: np.ndarray) -> None:
        bin_numbers = (headways["known_at"] // BIN_S).astype(np.int64)
        recent = np.flatnonzero(bin_numbers > bin_numbers.max(initial=0) - BIN_COUNT)
        headways, bin_numbers = headways.take(recent), bin_numbers[recent]
        bins = self.state.get_rows("bins", len(network_index.directions)).reshape(-1)
        cells = network_index.arrays.nodes["direction"][headways["node"]] * BIN_COUNT + bin_numbers % BIN_COUNT
        bins[cells[bins["number"][cells] != bin_numbers]] = _EMPTY_BIN
        bins["number"][cells] = bin_numbers
        terms = compute_regularity_terms(headways["headway_s"], headways["nominal_s"], self._settings)
        np.add.at(bins["sums"], cells, terms)
        np.minimum.at(bins["min_headway_s"], cells, headways["headway_s"])

    def copy_bins(self) -> Rows[HeadwayBin]:
        bins = self.state.get_rows("bins", 0)
        return copy_rows(bins, np.empty_like(bins))


def sum_recent_bins(bins: Rows[HeadwayBin], now: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each direction's sums of headway terms, and its minimum headway (NaN if it has none)."""
    is_recent = bins["number"] > now // BIN_S - BIN_COUNT
    term_sums = bins["sums"].sum(axis=1, where=is_recent[..., np.newaxis])
    min_headway_s = bins["min_headway_s"].min(axis=1, where=is_recent, initial=np.inf)
    return term_sums, np.where(np.isfinite(min_headway_s), min_headway_s, np.nan)
