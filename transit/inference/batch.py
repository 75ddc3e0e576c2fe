"""The inference entry point for archives: runs steps 2 to 5 for each route that no model or timetable describes.

Input: a table of pings, and optionally a stop list, a model's network and a timetable. Output: a `Network`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..network.limits import check_stop_count
from ..network.model import Network, Pattern, RouteKey
from ..network.route_matching import create_pattern_finder
from ..network.route_naming import assign_pattern_ids, assign_route_ids, normalize_route_names
from ..settings import TrackingSettings
from .datum import check_same_network, check_stop_coordinates
from .from_next_stops import infer_from_next_stops
from .from_positions import fit_scheduled_patterns, infer_from_positions
from .stop_table import RouteStopList, group_stops_by_route
from .traces import UNLABELLED, Traces, build_route_traces

MIN_PING_PAIR_COUNT = 100
MAX_LABEL_CHANGE_RATIO = 0.2


def infer_network(
    pings: pa.Table, timezone: str, stops: pa.Table | None = None, settings: TrackingSettings | None = None
) -> Network:
    """Return the patterns of every route that has enough pings. `stops` has the schema `STOP_LIST_SCHEMA`."""
    return complete_network(Network(timezone=timezone), pings, stops, Network(), settings)


def complete_network(
    known: Network,
    pings: pa.Table,
    stops: pa.Table | None,
    timetabled: Network,
    settings: TrackingSettings | None = None,
) -> Network:
    """Return `known` with the other routes of `pings` appended: from `timetabled` if it has them, else inferred."""
    pings = normalize_route_names(pings, known, timetabled)
    routes = split_by_route(pings, stops, settings or TrackingSettings())
    check_stop_list(routes)
    if stops and routes and not any(stop_list for _, stop_list in routes):
        list_route, ping_route = stops["route"][0], routes[0][0].route
        raise DataError(
            f"the stop list and the pings share no route: the list has {list_route}, and the pings have {ping_route}"
        )
    find_known, find_scheduled = create_pattern_finder(known), create_pattern_finder(timetabled)
    check_same_network([(t, find_known(t.operator, t.route)) for t, _ in routes], "the model")
    routes = [(traces, stop_list) for traces, stop_list in routes if not find_known(traces.operator, traces.route)]
    scheduled = [(traces, find_scheduled(traces.operator, traces.route)) for traces, _ in routes]
    check_same_network(scheduled, "the GTFS feed")
    patterns: dict[RouteKey, list[Pattern]] = {}
    for (traces, stop_list), (_, scheduled_patterns) in zip(routes, scheduled, strict=True):
        if scheduled_patterns:
            patterns[scheduled_patterns[0].route_key] = fit_scheduled_patterns(scheduled_patterns, traces)
        else:
            patterns[traces.operator, traces.route] = infer_route_patterns(traces, stop_list)
    added = assign_route_ids((pattern for route_patterns in patterns.values() for pattern in route_patterns), pings)
    return replace(known, patterns=known.patterns + added)


def split_by_route(
    pings: pa.Table, stops: pa.Table | None, settings: TrackingSettings
) -> list[tuple[Traces, RouteStopList]]:
    """Return the traces and the stop list of each route in `pings`."""
    stop_lists = group_stops_by_route(stops)
    routes = _drop_foreign_pings(list(build_route_traces(pings, settings)))
    return [(traces, stop_lists.get(traces.route, stop_lists[None])) for traces in routes]


def check_stop_list(routes: list[tuple[Traces, RouteStopList]]) -> None:
    """Raise `DataError` if the pings of none of `routes` pass the stops of its list."""
    entries = [(traces, stop_list.stops, stop_list.is_route_specific) for traces, stop_list in routes]
    check_stop_coordinates(entries, "the stop list")


def infer_route_patterns(traces: Traces, stop_list: RouteStopList) -> list[Pattern]:
    """Return the patterns of one route, by the method that suits the columns present in `traces`."""
    next_stop_count = len(traces.list_labels("next_stop"))
    check_stop_count(traces.route, max(next_stop_count, len(stop_list) if stop_list.is_route_specific else 0))
    traces = _drop_unstable_labels(traces)
    has_next_stops = (traces.next_stop != UNLABELLED).mean() > 0.5 and next_stop_count > 1
    has_distances = np.isfinite(traces.distance).mean() > 0.5
    has_positions = np.isfinite(traces.point).mean() > 0.5
    if has_next_stops and (has_distances or not has_positions or not stop_list.find_itineraries(traces.plane)):
        return assign_pattern_ids(infer_from_next_stops(traces, stop_list))
    return assign_pattern_ids(infer_from_positions(traces, stop_list)) if has_positions else []


def _drop_unstable_labels(traces: Traces) -> Traces:
    """Clear each label column that changes every few pings, such as a compass point or a row id."""
    is_consecutive = (np.diff(traces.vehicle) == 0) & (np.diff(traces.time) <= 60)
    for column in ("direction", "pattern", "trip") if is_consecutive.sum() >= MIN_PING_PAIR_COUNT else ():
        if np.mean(np.diff(getattr(traces, column))[is_consecutive] != 0) > MAX_LABEL_CHANGE_RATIO:
            traces = replace(traces, **{column: np.full(len(traces), UNLABELLED)})
    return traces


def _drop_foreign_pings(routes: list[Traces]) -> Iterator[Traces]:
    """Drop the pings of vehicles that changed route but still report a pattern label of the previous route."""
    if not routes:
        return
    counts = [np.bincount(traces.direction + 1, minlength=len(traces.vocabulary["direction"]) + 1) for traces in routes]
    max_counts, total_counts = np.maximum.reduce(counts), np.add.reduce(counts)
    has_dominant_route = max_counts > 0.7 * total_counts
    for traces, route_counts in zip(routes, counts, strict=True):
        is_foreign = has_dominant_route & (route_counts < max_counts) & (route_counts < 0.1 * len(traces))
        is_foreign[0] = False  # unlabelled pings
        if len(filtered := traces[~is_foreign[traces.direction + 1]]):
            yield filtered
