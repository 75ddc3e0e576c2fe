"""The inference entry point for live feeds: reruns steps 2 to 5 on a bounded buffer of each route's latest pings.

Input: batches of pings, and the current `Network`. Output: a revision of it, when a route is new or fits poorly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from ..network.geometry import has_shape, measure_distances
from ..network.model import Network, Pattern, RouteKey
from ..network.route_matching import create_pattern_finder
from ..network.route_naming import assign_route_ids, normalize_route_names
from ..pings import PING_SCHEMA, build_table
from ..settings import TrackingSettings
from ..timestamps import to_seconds
from .batch import check_stop_list, infer_route_patterns, split_by_route
from .compaction import ROUTE_EXPIRY_S, compute_last_seen
from .datum import check_same_city, has_moved
from .from_positions import fit_missing_shapes
from .sample import MAX_ROUTE_PINGS, MAX_TOTAL_PINGS
from .stop_table import RouteStopList
from .traces import INFERENCE_COLUMNS, UNLABELLED, Traces

MIN_NEXT_STOP_FIT = 0.98  # the ratio of pings that a route's patterns should explain
MIN_GPS_FIT = 0.9  # lower, since positions alone do not show which vehicles are in service
AGE_GROWTH_FACTOR = 2.0  # until MATURE_AGE_S, a route is inferred again whenever its age grows by this factor
MATURE_AGE_S = 6 * 3600.0
MIN_PATH_AGE_S = 1800.0  # no vehicle completes a route sooner
MAX_SCHEDULED_ROUTE_PINGS = 200  # retained for a route with nothing to infer, only to validate coordinates
MIN_OVERRIDE_PINGS = 2000  # to replace a provided route with an inferred one that has no more stops

ErrorHandler = Callable[[InputError], None]


@dataclass
class _InferenceHistory:
    first_seen_at: float
    inferred_at: float = np.nan  # NaN for a route that was provided, or is still unknown
    failure_count: int = 0
    retry_at: float = 0.0

    def record_failure(self, now: float) -> None:
        """Back off, since each failure makes it less likely that the next attempt will differ."""
        self.failure_count += 1
        self.retry_at = now + min(30 * 2.0 ** min(self.failure_count, 20), MATURE_AGE_S)


class IncrementalInference:
    """Buffers recent pings, and infers routes from them on request."""

    def __init__(self, stops: pa.Table | None, settings: TrackingSettings) -> None:
        self._stops, self._settings = stops, settings
        self._pings = [PING_SCHEMA.empty_table().select(INFERENCE_COLUMNS)]
        self._histories: dict[RouteKey, _InferenceHistory] = {}

    def add_pings(self, pings: pa.Table) -> None:
        if len(pings):
            self._pings.append(pings.select(INFERENCE_COLUMNS))

    def revise_network(self, network: Network, now: float, on_error: ErrorHandler) -> Network | None:
        """Return `network` with its new, immature or poorly fitted routes inferred again, or None if none changed.

        The pings of a route with invalid data are discarded, and `on_error` receives the error.
        """
        pings = _trim_buffer(pa.concat_tables(self._pings), now)
        find_patterns = create_pattern_finder(network)
        named_pings = normalize_route_names(pings, network)
        routes = split_by_route(named_pings, self._stops, self._settings)
        invalid_routes = _find_mislocated_routes(routes, find_patterns, on_error)
        revised: list[Pattern] = []
        inferable_routes: set[str] = set()
        for traces, stop_list in (route for route in routes if route[0].route not in invalid_routes):
            history = self._histories.setdefault((traces.operator, traces.route), _InferenceHistory(traces.time.min()))
            current = find_patterns(traces.operator, traces.route)
            is_timetabled = any(pattern.schedule for pattern in current)
            if is_timetabled and all(map(has_shape, current)):
                continue
            inferable_routes.add(traces.route)
            try:
                if not is_timetabled:
                    revised += _reinfer_route(traces, stop_list, current, history, now)
                elif not any(pattern.route_key == current[0].route_key for pattern in revised):
                    revised += _infer_shapes(traces, current, history, now)
            except InputError as error:
                on_error(error)
                invalid_routes.add(traces.route)
        names = named_pings["route"].combine_chunks().dictionary_encode()
        max_counts = [
            0 if name in invalid_routes else MAX_ROUTE_PINGS if name in inferable_routes else MAX_SCHEDULED_ROUTE_PINGS
            for name in names.dictionary.to_pylist()
        ]
        self._pings = [_select_latest_pings(pings, names.indices.to_numpy(), np.array(max_counts, int))]
        active_routes = set(names.dictionary.to_pylist()) - invalid_routes
        self._histories = {name: history for name, history in self._histories.items() if name[1] in active_routes}
        return network.replace_routes(assign_route_ids(revised, named_pings)) if revised else None

    def dump_histories(self) -> list[dict[str, Any]]:
        """Return each route's history for JSON, in which NaN becomes null."""
        return [
            {
                "operator": operator,
                "route": route,
                "first_seen_at": float(history.first_seen_at),
                "learned_at": float(history.inferred_at),
                "failure_count": history.failure_count,
                "retry_at": float(history.retry_at),
            }
            for (operator, route), history in self._histories.items()
        ]

    def dump_pings(self) -> pa.Buffer:
        """Return the retained pings as Parquet, which takes under half the bytes of compressed Arrow IPC."""
        self._pings = [pa.concat_tables(self._pings).combine_chunks()]
        sink = pa.BufferOutputStream()
        pq.write_table(self._pings[0], sink, compression="zstd", write_statistics=False)
        return sink.getvalue()

    def load_state(self, histories: list[dict[str, Any]], pings: bytes) -> None:
        stored_pings = pq.ParquetFile(pa.BufferReader(pings)).read()
        columns = dict(zip(stored_pings.column_names, stored_pings.columns, strict=True))
        self._pings = [build_table(PING_SCHEMA, columns).select(INFERENCE_COLUMNS)]
        self._histories = {
            (stored["operator"], stored["route"]): _InferenceHistory(
                stored["first_seen_at"],
                np.nan if stored["learned_at"] is None else stored["learned_at"],
                stored["failure_count"],
                stored["retry_at"],
            )
            for stored in histories
        }


def _find_mislocated_routes(
    routes: list[tuple[Traces, RouteStopList]],
    find_patterns: Callable[[str, str], list[Pattern]],
    on_error: ErrorHandler,
) -> set[str]:
    """Return the routes that have known stops, if the coordinates of no route's pings match its stops."""
    moving_routes = [(traces, stop_list) for traces, stop_list in routes if has_moved(traces)]
    try:
        check_stop_list(moving_routes)
        check_same_city([(t, find_patterns(t.operator, t.route)) for t, _ in moving_routes], "the model or GTFS feed")
    except InputError as error:
        on_error(error)
        return {t.route for t, stop_list in routes if stop_list or find_patterns(t.operator, t.route)}
    return set()


def _reinfer_route(
    traces: Traces, stop_list: RouteStopList, current: list[Pattern], history: _InferenceHistory, now: float
) -> list[Pattern]:
    """Return new patterns for one route if it is due and they fit well enough, otherwise an empty list."""
    age, inferred_age = now - history.first_seen_at, history.inferred_at - history.first_seen_at
    has_next_stops = (traces.next_stop != UNLABELLED).mean() > 0.5
    if not (has_next_stops or stop_list.find_itineraries(traces.plane) or age >= MIN_PATH_AGE_S):
        return []
    recent = traces[traces.time >= np.quantile(traces.time, 0.75)]
    fit = _measure_fit(recent, current, has_next_stops)
    is_due = inferred_age < MATURE_AGE_S and age >= AGE_GROWTH_FACTOR * inferred_age
    if not is_due and (fit >= (MIN_NEXT_STOP_FIT if has_next_stops else MIN_GPS_FIT) or now < history.retry_at):
        return []
    patterns = infer_route_patterns(traces, stop_list)
    # A route that was partly inferred when the feed restarted must keep growing. A complete one must not shrink.
    is_undersampled = current and np.isnan(inferred_age) and len(traces) < MIN_OVERRIDE_PINGS
    if is_undersampled and _count_stops(patterns) <= _count_stops(current):
        return []
    if not patterns or _measure_fit(recent, patterns, has_next_stops) < fit + (-0.01 if is_due else 0.02):
        history.record_failure(now)
        return []
    history.inferred_at, history.failure_count = now, 0
    # Retain branches that run only at other times of day.
    seen_labels = {*traces.list_labels("pattern"), *traces.list_labels("direction")}
    for pattern in current:
        labels = pattern.labels or pattern.direction_labels
        if pattern.route == traces.route and labels and seen_labels.isdisjoint(labels):
            patterns.append(pattern)
    return patterns


def _infer_shapes(traces: Traces, current: list[Pattern], history: _InferenceHistory, now: float) -> list[Pattern]:
    """Return a timetabled route's patterns if any has gained a path, and otherwise none."""
    if now < max(history.first_seen_at + MIN_PATH_AGE_S, history.retry_at):
        return []
    patterns = fit_missing_shapes(current, traces)
    if patterns == current:
        history.record_failure(now)
        return []
    history.failure_count = 0
    return patterns


def _count_stops(patterns: list[Pattern]) -> int:
    return len({stop.id for pattern in patterns for stop in pattern.stops})


def _measure_fit(traces: Traces, patterns: list[Pattern], has_next_stops: bool) -> float:
    """Return the ratio of pings whose next stop is in `patterns`, or else of moving pings that are near a path."""
    if has_next_stops:
        stops = {label for pattern in patterns for stop in pattern.stops for label in (stop.id, stop.name)}
        codes, counts = np.unique(traces.next_stop[traces.next_stop != UNLABELLED], return_counts=True)
        return counts[[traces.vocabulary["next_stop"][code] in stops for code in codes]].sum() / max(counts.sum(), 1)
    corridor_m = traces.settings.corridor_m
    moving_points = traces.point[1:][(np.abs(np.diff(traces.point)) > corridor_m / 2) & (np.diff(traces.vehicle) == 0)]
    moving_points = moving_points[:: len(moving_points) // 300 + 1]
    is_near = np.zeros(len(moving_points), bool)
    for path in (pattern.path for pattern in patterns if pattern.path and len(pattern.path.lat) > 1):
        is_near |= measure_distances(traces.plane.project_coordinates(path.lat, path.lon), moving_points) < corridor_m
    return float(is_near.mean()) if len(is_near) else float(bool(patterns))


def _trim_buffer(pings: pa.Table, now: float) -> pa.Table:
    """Return the latest `pings`, with an equal limit for each route that is still active."""
    names, last_seen_at = compute_last_seen(pings, to_seconds(pings["time"]))
    is_active = now - last_seen_at < ROUTE_EXPIRY_S
    max_count = min(MAX_ROUTE_PINGS, MAX_TOTAL_PINGS // max(is_active.sum(), 1))
    return _select_latest_pings(pings, names.indices.to_numpy(), is_active * max_count)


def _select_latest_pings(pings: pa.Table, routes: np.ndarray, max_counts: np.ndarray) -> pa.Table:
    """Return each route's last pings. `routes` holds each ping's index into `max_counts`."""
    counts = np.bincount(routes)
    reverse_ranks = np.empty(len(routes), int)
    reverse_ranks[np.argsort(routes, kind="stable")] = np.repeat(np.cumsum(counts), counts) - np.arange(len(routes))
    return pings.filter(reverse_ranks <= max_counts[routes]).combine_chunks()
