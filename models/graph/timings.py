"""Converts the tracker's arrivals and stop events to each pattern's series."""

import zlib

import numpy as np
import pyarrow as pa

from ...transit.network.index import NetworkIndex
from ...transit.records import Float32, Float64, Int8, Int32, Record, Rows
from ...transit.tracking.tracker import TrackingResult
from .adjacency import build_link_graph, build_stop_graph
from .series import GraphTask, NodeObservations, PatternSeries

# A feed that is too sparse to resolve dwell still gives full link times, from arrival to arrival.
FULL_LINK, TRAVEL, DWELL = range(3)


class SiteTiming(Record):
    """One observed time. `site` is a network link or, for dwell, a node, so that branches share their trunk's buses."""

    start: Float64
    known_at: Float64
    seconds: Float32
    site: Int32
    kind: Int8


def concatenate_timings(parts: list[Rows[SiteTiming]]) -> Rows[SiteTiming]:
    return SiteTiming.cast_rows(np.concatenate([SiteTiming.create_rows(0), *parts], dtype=SiteTiming.dtype))


def extract_timings(tracking: TrackingResult) -> Rows[SiteTiming]:
    """Return the full link, travel and dwell times in `tracking`."""
    parts = []
    for kind, events, measure, site in (
        (FULL_LINK, tracking.arrivals, "link_s", "link"),
        (TRAVEL, tracking.arrivals, "travel_s", "link"),
        (DWELL, tracking.stop_events, "dwell_s", "node"),
    ):
        events = events[events[measure] >= 0]
        part = SiteTiming.create_rows(len(events))
        part["kind"], part["site"] = kind, tracking.network_index.arrays.stops[site][events["stop"]]
        part["seconds"], part["known_at"] = events[measure], events["known_at"]
        part["start"] = events["arrival"] - (0 if kind == DWELL else part["seconds"])
        parts.append(part[part["site"] >= 0])
    return concatenate_timings(parts)


def get_pattern_stops(network_index: NetworkIndex, pattern: int) -> np.ndarray:
    row = network_index.arrays.patterns[pattern]
    return np.arange(row["first_stop"], row["first_stop"] + row["stop_count"])


def get_stop_sites(network_index: NetworkIndex, task: GraphTask) -> np.ndarray:
    """Return, for each network stop, the link that ends there (-1 if none) or, for dwell, its node."""
    return network_index.arrays.stops["link" if task is GraphTask.TRAVEL else "node"]


def get_pattern_sites(network_index: NetworkIndex, pattern: int, task: GraphTask) -> np.ndarray:
    """Return the sites that are the nodes of the pattern's graph, in order."""
    sites = get_stop_sites(network_index, task)[get_pattern_stops(network_index, pattern)]
    return sites[sites >= 0]


def get_tick_phase(network_index: NetworkIndex, pattern: int, task: GraphTask) -> float:
    """Return the pattern's tick offset in seconds. It varies by direction, to spread the load of a large network."""
    route_pattern = network_index.network.patterns[pattern]
    return zlib.crc32(f"{route_pattern.route} {route_pattern.direction}".encode()) % task.step_s


def build_pattern_series(
    network_index: NetworkIndex,
    pattern: int,
    task: GraphTask,
    has_dwell: bool,
    timings: Rows[SiteTiming],
    conditions: pa.Table,
) -> PatternSeries:
    route_pattern, sites = network_index.network.patterns[pattern], get_pattern_sites(network_index, pattern, task)
    kind = DWELL if task is GraphTask.DWELL else TRAVEL if has_dwell else FULL_LINK
    timings = timings[timings["kind"] == kind]
    timings = timings[np.isin(timings["site"], sites)]
    order = np.argsort(sites)
    node = order[np.searchsorted(sites[order], timings["site"])]
    is_ring, stop_ids = route_pattern.lap_m > 0, [stop.id for stop in route_pattern.stops]
    if task is GraphTask.DWELL:
        adjacency = build_stop_graph(len(sites), is_ring)
    else:
        lengths = np.diff(route_pattern.offsets, prepend=route_pattern.offsets[-1] - route_pattern.lap_m)
        adjacency = build_link_graph(lengths[-len(sites) :], is_ring)
        stop_ids = [stop_ids[-1], *stop_ids[:-1]][-len(sites) :]  # where each link starts
    return PatternSeries(
        task,
        adjacency,
        NodeObservations(node, timings["start"], timings["known_at"], timings["seconds"].astype(float)),
        network_index.network.timezone,
        get_tick_phase(network_index, pattern, task),
        conditions,
        route_pattern.route,
        route_pattern.direction,
        tuple(stop_ids),
    )
