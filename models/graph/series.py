"""The graph nets' data: the times that buses took at each node of one pattern's graph."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pyarrow as pa

from ...transit.conditions import CONDITION_SCHEMA

WINDOW_TICKS = 6


class GraphTask(StrEnum):
    TRAVEL = "travel"  # a node is a link
    DWELL = "dwell"  # a node is a stop

    @property
    def step_s(self) -> float:
        return 300.0 if self is GraphTask.TRAVEL else 60.0

    @property
    def net_name(self) -> str:
        return "DSTGCN" if self is GraphTask.TRAVEL else "STGCN-Trans"

    def get_previous_tick(self, times: np.ndarray) -> np.ndarray:
        """Return the last tick strictly before each of `times`, where tick zero is at time zero."""
        return np.ceil(times / self.step_s).astype(np.int64) - 1


@dataclass(frozen=True)
class NodeObservations:
    """One row for each link traversal or stop dwell."""

    node: np.ndarray
    start: np.ndarray
    known_at: np.ndarray
    seconds: np.ndarray

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, rows: np.ndarray) -> "NodeObservations":
        return NodeObservations(self.node[rows], self.start[rows], self.known_at[rows], self.seconds[rows])


@dataclass(frozen=True)
class PatternSeries:
    """The observations of one task on one pattern. Tick k is at time `k * task.step_s + phase_s`."""

    task: GraphTask
    adjacency: np.ndarray
    observations: NodeObservations
    timezone: str = "UTC"
    phase_s: float = 0.0
    # Weather and traffic reports in time order, and the names by which a report can select a node.
    conditions: pa.Table = field(default_factory=CONDITION_SCHEMA.empty_table)
    route: str = ""
    direction: str = ""
    stop_ids: tuple[str, ...] = ()

    @property
    def node_count(self) -> int:
        return len(self.adjacency)

    def get_tick_times(self, ticks: np.ndarray) -> np.ndarray:
        return ticks * self.task.step_s + self.phase_s


@dataclass(frozen=True)
class GridCells:
    """Grid cells in tick order, with the mean time of the buses that entered the node in the step after the tick."""

    tick: np.ndarray
    node: np.ndarray
    seconds: np.ndarray

    @classmethod
    def create_unlabelled(cls, ticks: np.ndarray, node_count: int) -> "GridCells":
        """Return a cell for every node at each of `ticks`, with NaN seconds."""
        nodes = np.tile(np.arange(node_count), len(ticks))
        return cls(np.repeat(ticks, node_count), nodes, np.full(len(nodes), np.nan))

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, rows: np.ndarray) -> "GridCells":
        return GridCells(self.tick[rows], self.node[rows], self.seconds[rows])


def get_observed_cells(series: PatternSeries, start_time: float = -np.inf, end_time: float = np.inf) -> GridCells:
    """Return the cells of the observations that began from `start_time` and were known before `end_time`."""
    observations = series.observations
    observations = observations[(observations.start >= start_time) & (observations.known_at < end_time)]
    ticks = series.task.get_previous_tick(observations.start - series.phase_s)
    cells, cell = np.unique(ticks * series.node_count + observations.node, return_inverse=True)
    tick, node = np.divmod(cells, series.node_count)
    return GridCells(tick, node, np.bincount(cell, observations.seconds) / np.bincount(cell))
