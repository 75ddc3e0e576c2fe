"""Synthetic graph series with a known dependence on weather."""

import numpy as np

from unbunch.models.graph.adjacency import build_stop_graph
from unbunch.models.graph.series import GraphTask, NodeObservations, PatternSeries
from unbunch.transit.conditions import CONDITION_SCHEMA
from unbunch.transit.pings import build_table
from unbunch.transit.timestamps import to_timestamps

MONDAY = 20_003 * 86_400.0


def create_series(task=GraphTask.TRAVEL, node_count=4, bus_count=300, seed=0, rain_factor=1.0):
    """Return a series with a bus every ten minutes.

    Each has random weather, so only the reports predict `rain_factor`.
    """
    generator = np.random.default_rng(seed)
    is_raining = generator.random(bus_count) < 0.5
    departures = MONDAY + 600.0 * np.arange(bus_count)
    seconds = 20 * np.where(is_raining, rain_factor, 1)[:, None] * generator.lognormal(0, 0.1, (bus_count, node_count))
    start = departures[:, None] + 10 * np.arange(1, node_count + 1)
    observations = NodeObservations(
        np.tile(np.arange(node_count), bus_count), start.ravel(), (start + seconds + 5).ravel(), seconds.ravel()
    )
    reports = build_table(
        CONDITION_SCHEMA, {"time": to_timestamps(departures - 30), "weather": np.where(is_raining, "Rain", "clear")}
    )
    return PatternSeries(
        task, build_stop_graph(node_count), observations, conditions=reports, stop_ids=tuple("ABCDEFGH"[:node_count])
    )
