"""Read access to a run directory, for its report."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from ...streams.sinks.run_directory import NETWORK_FILE
from ...transit.control.regularity import compute_regularity_terms
from ...transit.errors import StorageError
from ...transit.network.index import NetworkIndex
from ...transit.network.serialization import deserialize_network
from ...transit.settings import HeadwaySettings
from ..axes import DirectionAxes

ROUTE_KEY = ["operator", "route"]
DIRECTION_KEY = [*ROUTE_KEY, "direction"]
_TEXT_COLUMNS = [*DIRECTION_KEY, "vehicle", "stop_id", "stop_name", "pattern", "method"]


def convert_to_epoch_seconds(times: pd.Series) -> np.ndarray:
    return times.dt.as_unit("ms").astype("int64").to_numpy() / 1000


class RunReader:
    """The network, settings and tables of a run directory. Tables are read on first use."""

    def __init__(self, directory: Path, manifest: dict[str, Any]) -> None:
        if not self.list_parts(directory / "stop_events.parquet"):
            raise StorageError(f"the run in {directory} has written no results yet")
        self.directory = directory
        thresholds = manifest["settings"]["headways"]
        self.settings = HeadwaySettings(thresholds["bunched_share"], thresholds["gapped_share"])
        self.network_index = NetworkIndex(deserialize_network((directory / NETWORK_FILE).read_bytes()))
        self.axes = DirectionAxes(self.network_index)
        routes = list(self.network_index.routes)
        self.direction_keys = [(*routes[route], direction) for route, direction in self.network_index.directions]

    @staticmethod
    def list_parts(table_directory: Path) -> list[Path]:
        return sorted(table_directory.glob("part-*.parquet"))

    def read_table(self, name: str, columns: Sequence[str]) -> pd.DataFrame:
        """Read `columns` of table `name`. Text is categorical, since a week of a city has millions of rows."""
        text_columns = [column for column in columns if column in _TEXT_COLUMNS]
        table = pq.read_table(self.directory / f"{name}.parquet", columns=columns, read_dictionary=text_columns)
        return table.to_pandas()

    @cached_property
    def events(self) -> pd.DataFrame:
        """The stop events, sorted by journey and arrival time."""
        columns = "vehicle journey pattern stop_id stop_name offset_m arrival departure method link_s dwell_s"
        events = self.read_table("stop_events", [*DIRECTION_KEY, *columns.split(), "arrival_known_at"])
        if (is_unnamed := events["stop_name"] == "").any():
            names = events["stop_name"].astype(str).mask(is_unnamed, events["stop_id"].astype(str))
            events["stop_name"] = names.astype("category")
        return events.sort_values(["journey", "arrival"], kind="stable", ignore_index=True)

    @cached_property
    def headways(self) -> pd.DataFrame:
        """The headways, sorted by journey and time."""
        rows = self.read_table("headways", [*DIRECTION_KEY, "journey", "stop_id", "time", "headway_s", "nominal_s"])
        return rows.sort_values(["journey", "time"], kind="stable", ignore_index=True)

    @cached_property
    def route_term_sums(self) -> pd.DataFrame:
        """The sums of the regularity terms of each route's headways, indexed by operator and route."""
        rows = self.headways
        values = compute_regularity_terms(rows["headway_s"].to_numpy(), rows["nominal_s"].to_numpy(), self.settings)
        return pd.DataFrame(values).groupby([rows[name] for name in ROUTE_KEY], observed=True).sum()

    def project_events(self, direction: int, events: pd.DataFrame) -> np.ndarray:
        """Return the metres along the axis of `direction` for each of its `events`, with NaN on a branch."""
        pattern_indices = np.flatnonzero(self.network_index.arrays.patterns["direction"] == direction)
        index_by_id = {self.network_index.network.patterns[index].id: index for index in pattern_indices}
        patterns = events["pattern"].astype(str).map(index_by_id).to_numpy(int)
        return self.axes.project_positions(patterns, events["offset_m"].to_numpy(float))


def select_direction(rows: pd.DataFrame, direction_key: Sequence[str]) -> pd.DataFrame:
    """Return the `rows` whose operator, route and direction equal `direction_key`."""
    operator, route, direction = direction_key
    return rows[(rows["operator"] == operator) & (rows["route"] == route) & (rows["direction"] == direction)]
