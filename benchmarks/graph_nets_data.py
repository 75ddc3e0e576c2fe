"""The real series on which the graph nets are compared, each with its split by date."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.datasets import DATA_DIRECTORY
from unbunch.models.graph.adjacency import build_link_graph, build_stop_graph
from unbunch.models.graph.series import GraphTask, NodeObservations, PatternSeries


@dataclass(frozen=True)
class SplitSeries:
    series: PatternSeries
    validate_from: float
    test_from: float


def load_route_24304(task: GraphTask) -> SplitSeries:
    """Load route 24304 with its days split 64/16/20. Each trip lists its start, then alternating dwell and running
    times.
    """
    trips = pd.read_csv(DATA_DIRECTORY / "route-24304" / "Route24304Train.csv")
    days = (pd.to_datetime(trips["Date"], format="%m/%d/%Y") - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    starts, ends = (days + pd.to_timedelta(trips[name]).dt.total_seconds().to_numpy() for name in ("Start", "End"))
    seconds = trips.loc[:, "Stop1":].to_numpy(float)
    # A zero is a missing value, and the time it took is missing from the sum. That time is shared among the
    # trip's zeros, or later links would seem to be known before the bus had run them.
    missing = seconds == 0
    typical = np.nanmedian(np.where(missing, np.nan, seconds), axis=0)
    fractions = missing * typical / np.maximum((missing * typical).sum(axis=1, keepdims=True), 1)
    elapsed = seconds + fractions * np.maximum(ends - starts - seconds.sum(axis=1), 0)[:, None]
    finished = starts[:, None] + elapsed.cumsum(axis=1)
    columns = slice(1 if task is GraphTask.TRAVEL else 0, None, 2)
    trip, node = np.nonzero(~missing[:, columns])
    durations, known_at = seconds[:, columns][trip, node], finished[:, columns][trip, node]
    graph = build_link_graph(typical[columns]) if task is GraphTask.TRAVEL else build_stop_graph(len(typical[columns]))
    series = PatternSeries(task, graph, NodeObservations(node, known_at - durations, known_at, durations))
    dates = np.unique(days)
    return SplitSeries(series, dates[round(0.64 * len(dates))], dates[round(0.8 * len(dates))])


def load_beijing_368() -> SplitSeries:
    """Load full link times from the authors' arrival tables, since fixes 25 s apart do not resolve dwell."""
    laps = []
    for file in sorted((DATA_DIRECTORY / "beijing-368" / "reference").glob("*-Arrival.csv")):
        table = pd.read_csv(file, encoding="gbk").iloc[:, 2:].astype("string")
        midnight = pd.Timestamp(file.name.split("-")[1]).timestamp()
        laps.append(midnight + table.apply(lambda stop: pd.to_timedelta(stop).dt.total_seconds()).to_numpy())
    arrivals = np.concatenate(laps)
    seconds = np.diff(arrivals, axis=1)
    seconds[~(seconds > 0)] = np.nan
    has_times = np.isfinite(seconds).any(axis=0)  # the tables leave the links at the terminal empty
    seconds, starts = seconds[:, has_times], arrivals[:, :-1][:, has_times]
    lap, node = np.nonzero(np.isfinite(seconds))
    observations = NodeObservations(node, starts[lap, node], (starts + seconds)[lap, node], seconds[lap, node])
    series = PatternSeries(GraphTask.TRAVEL, build_link_graph(np.nanmedian(seconds, axis=0)), observations)
    return SplitSeries(series, pd.Timestamp("2023-03-10").timestamp(), pd.Timestamp("2023-03-13").timestamp())
