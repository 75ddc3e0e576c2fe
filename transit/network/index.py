"""A network as flat arrays for compiled code, with the names that each index stands for.

A *stop* is one entry of one pattern. A *node* is a stop common to all patterns of a direction (a second visit is a
separate node). A *link* joins two nodes, from arrival to arrival. Indexes are assigned in order of appearance, so a
revision of the network preserves them.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..jit import compile_step
from ..records import Bool, Float64, Int32, Record, Rows
from .geometry import has_shape
from .labels import LabelIndex, lookup_code
from .limits import check_route_count, check_stop_count
from .model import METRES_PER_DEGREE, PACE_STEP_M, Network, Pattern

STOP_ZONE_M = 25.0  # a bus arrives this far before a stop, and departs this far past it
DEFAULT_SPEED_MPS = 6.0
DEFAULT_DWELL_S = 12.0


class RouteRow(Record):
    """A route's range in `NetworkArrays.active_patterns`."""

    first_active_pattern: Int32
    active_pattern_count: Int32


class PatternRow(Record):
    """A pattern's ranges in the other arrays of `NetworkArrays`."""

    route: Int32
    direction: Int32
    first_stop: Int32
    stop_count: Int32
    first_segment: Int32
    segment_count: Int32
    first_step: Int32
    step_count: Int32
    first_rank: Int32
    has_pace: Bool  # its usual times are inferred or scheduled, not defaults
    lap_m: Float64
    east_m: Float64  # metres per degree of longitude


class StopRow(Record):
    """One stop of one pattern. Offsets are metres along the pattern."""

    pattern: Int32
    node: Int32
    link: Int32  # the link that ends here, or -1 at the start of a line
    code: Int32
    name_code: Int32
    offset: Float64
    arrive_m: Float64
    depart_m: Float64
    usual_s: Float64  # of the link that ends here


class NodeRow(Record):
    """A node's direction, and its rank among the nodes of that direction."""

    direction: Int32
    rank: Int32


class SegmentRow(Record):
    """A straight segment of a path: its start, unit vector, length, and range of pattern offsets, in metres."""

    x: Float64
    y: Float64
    east: Float64
    north: Float64
    length: Float64
    offset: Float64
    span: Float64
    is_chord: Bool


Key = TypeVar("Key", bound=Hashable)
Derived = TypeVar("Derived")


class NetworkArrays(NamedTuple):
    """The arrays that compiled code reads."""

    routes: Rows[RouteRow]
    active_patterns: np.ndarray  # the patterns on which a journey may start, grouped by route
    patterns: Rows[PatternRow]
    stops: Rows[StopRow]
    nodes: Rows[NodeRow]
    stop_indexes: np.ndarray  # [pattern.first_rank + node.rank]: the node's stop index in the pattern, or -1
    segments: Rows[SegmentRow]
    usual_s: np.ndarray  # [pattern.first_step + i]: usual seconds from offset zero to i pace steps


class KeyIndex(dict[Key, int], Generic[Key]):
    """Assigns consecutive indexes to keys in order of appearance."""

    def add_key(self, key: Key) -> int:
        return self.setdefault(key, len(self))


class NetworkIndex:
    """Numbers the routes, directions, nodes and links of `network`, and holds its `NetworkArrays`."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.routes: KeyIndex[tuple[str, str]] = KeyIndex()  # operator, route
        self.directions: KeyIndex[tuple[int, str]] = KeyIndex()  # route index, direction
        self.nodes: KeyIndex[tuple[int, str, int]] = KeyIndex()  # direction index, stop id, earlier visits
        self.links: KeyIndex[tuple[int, int]] = KeyIndex()  # from node, to node
        self.stop_codes: KeyIndex[str] = KeyIndex()  # every id and name that a ping may give as its next stop
        self._route_stop_codes: dict[int, dict[str, int]] = {}  # the subset of `stop_codes` on each route
        self.cache: dict[object, Any] = {}  # see `cache_per_index`

        patterns = PatternRow.create_rows(len(network.patterns))
        stops, segments, usual_s = [StopRow.create_rows(0)], [SegmentRow.create_rows(0)], [np.zeros(0)]
        for index, (pattern, row) in enumerate(zip(network.patterns, patterns, strict=True)):
            row["route"] = route = self.routes.add_key(pattern.route_key)
            check_route_count(len(self.routes))
            check_stop_count(pattern.route, len(pattern.stops))
            row["direction"] = direction = self.directions.add_key((route, pattern.direction))
            row["lap_m"], row["has_pace"] = pattern.lap_m, pattern.pace is not None
            row["east_m"], path_segments = _build_segment_rows(pattern)
            segments.append(path_segments)
            usual_s.append(_accumulate_pace(pattern))
            stops.append(self._build_stop_rows(index, direction, pattern, usual_s[-1]))
            self._route_stop_codes.setdefault(route, {}).update(
                (name, self.stop_codes[name]) for stop in pattern.stops for name in (stop.id, stop.name or stop.id)
            )
        for name, parts in (("stop", stops), ("segment", segments), ("step", usual_s)):
            patterns[f"{name}_count"] = counts = np.array([len(part) for part in parts[1:]], np.int32)
            patterns[f"first_{name}"] = np.cumsum(counts) - counts
        all_stops = StopRow.cast_rows(np.concatenate(stops, dtype=StopRow.dtype))
        all_segments = SegmentRow.cast_rows(np.concatenate(segments, dtype=SegmentRow.dtype))
        nodes, stop_indexes = self._build_node_rows(patterns, all_stops)
        routes, active_patterns = self._build_route_rows(patterns)
        self.arrays = NetworkArrays(
            routes, active_patterns, patterns, all_stops, nodes, stop_indexes, all_segments, np.concatenate(usual_s)
        )

    @cached_property
    def labels(self) -> LabelIndex:
        return LabelIndex(self.network, self.arrays.patterns["route"], self.arrays.patterns["direction"])

    @cached_property
    def direction_routes(self) -> np.ndarray:
        return np.array([route for route, _ in self.directions], np.int32)

    @cached_property
    def max_stop_count(self) -> int:
        """The maximum number of stops in a pattern."""
        return int(self.arrays.patterns["stop_count"].max(initial=0))

    def get_stop_code(self, route: int, label: str | None) -> int:
        """Return the code of the stop id or name `label`, or -1 if `route` has no such stop."""
        return lookup_code(self._route_stop_codes.get(route, {}), label)

    def _build_stop_rows(self, index: int, direction: int, pattern: Pattern, usual_s: np.ndarray) -> Rows[StopRow]:
        visit_counts: Counter[str] = Counter()
        nodes = []
        for stop in pattern.stops:
            nodes.append(self.nodes.add_key((direction, stop.id, visit_counts[stop.id])))
            visit_counts[stop.id] += 1
        stops = StopRow.create_rows(len(nodes))
        stops["pattern"], stops["node"], stops["offset"] = index, nodes, pattern.offsets
        stops["code"] = [self.stop_codes.add_key(stop.id) for stop in pattern.stops]
        stops["name_code"] = [self.stop_codes.add_key(stop.name or stop.id) for stop in pattern.stops]
        stops["link"] = [
            self.links.add_key((nodes[stop_index - 1], node)) if stop_index or pattern.lap_m else -1
            for stop_index, node in enumerate(nodes)
        ]
        stops["arrive_m"] = arrive_m = stops["offset"] - STOP_ZONE_M
        # Where zones overlap, a bus leaves one stop as it reaches the next.
        next_arrive_m = np.append(arrive_m[1:], arrive_m[0] + pattern.lap_m if pattern.lap_m else np.inf)
        stops["depart_m"] = np.minimum(stops["offset"] + STOP_ZONE_M, next_arrive_m)
        arrival_s = np.interp(arrive_m, np.arange(len(usual_s)) * PACE_STEP_M, usual_s)
        arrival_s += np.minimum(arrive_m, 0) / DEFAULT_SPEED_MPS
        lap_s = np.interp(pattern.lap_m, np.arange(len(usual_s)) * PACE_STEP_M, usual_s)
        stops["usual_s"] = np.diff(arrival_s, prepend=arrival_s[-1] - lap_s if pattern.lap_m else arrival_s[0])
        return stops

    def _build_node_rows(self, patterns: Rows[PatternRow], stops: Rows[StopRow]) -> tuple[Rows[NodeRow], np.ndarray]:
        """Return the node rows and `NetworkArrays.stop_indexes`, and set `first_rank` in `patterns`."""
        nodes = NodeRow.create_rows(len(self.nodes))
        node_counts = np.zeros(len(self.directions), np.int32)
        for node, (direction, _, _) in enumerate(self.nodes):
            nodes[node] = direction, node_counts[direction]
            node_counts[direction] += 1
        widths = node_counts[patterns["direction"]]
        patterns["first_rank"] = np.cumsum(widths) - widths
        stop_indexes = np.full(widths.sum(), -1, np.int32)
        stop_patterns = patterns[stops["pattern"]]
        indexes = np.arange(len(stops)) - stop_patterns["first_stop"]
        stop_indexes[stop_patterns["first_rank"] + nodes["rank"][stops["node"]]] = indexes
        return nodes, stop_indexes

    def _build_route_rows(self, patterns: Rows[PatternRow]) -> tuple[Rows[RouteRow], np.ndarray]:
        """Return the route rows and `NetworkArrays.active_patterns`."""
        active_patterns = np.flatnonzero([not pattern.is_retired for pattern in self.network.patterns])
        pattern_routes = patterns["route"][active_patterns]
        routes = RouteRow.create_rows(len(self.routes))
        routes["active_pattern_count"] = counts = np.bincount(pattern_routes, minlength=len(routes))
        routes["first_active_pattern"] = np.cumsum(counts) - counts
        return routes, active_patterns[np.argsort(pattern_routes, kind="stable")].astype(np.int32)


def cache_per_index(derive: Callable[[NetworkIndex], Derived]) -> Callable[[NetworkIndex], Derived]:
    """Decorate `derive` so that its result is cached for the lifetime of each `NetworkIndex`.

    The result must not reference the index: the cycle would keep a replaced index alive until the garbage collector
    runs, which is rare.
    """

    def get_cached(network_index: NetworkIndex) -> Derived:
        if derive not in network_index.cache:
            network_index.cache[derive] = derive(network_index)
        return network_index.cache[derive]

    return get_cached


def _build_segment_rows(pattern: Pattern) -> tuple[float, Rows[SegmentRow]]:
    """Return the metres per degree of longitude, and the segments of the path of `pattern`."""
    path = pattern.path
    if path is None or len(path.lat) < 2:
        return 0.0, SegmentRow.create_rows(0)
    east_m = METRES_PER_DEGREE * float(np.cos(np.radians(np.mean(path.lat))))
    x, y = np.asarray(path.lon, float) * east_m, np.asarray(path.lat, float) * METRES_PER_DEGREE
    segments = SegmentRow.create_rows(len(x) - 1)
    segments["x"], segments["y"] = x[:-1], y[:-1]
    segments["length"] = length = np.maximum(np.hypot(np.diff(x), np.diff(y)), 1e-6)
    segments["east"], segments["north"] = np.diff(x) / length, np.diff(y) / length
    segments["offset"], segments["span"] = path.offsets[:-1], np.diff(path.offsets)
    segments["is_chord"] = not has_shape(pattern)  # the road between its stops is unknown
    return east_m, segments


def _accumulate_pace(pattern: Pattern) -> np.ndarray:
    """Return the usual seconds from offset zero to each multiple of `PACE_STEP_M`."""
    step_count = int(max(pattern.lap_m, pattern.offsets[-1] + STOP_ZONE_M) // PACE_STEP_M) + 1
    pace = np.full(step_count, PACE_STEP_M / DEFAULT_SPEED_MPS)
    np.add.at(pace, (np.asarray(pattern.offsets) // PACE_STEP_M).astype(int), DEFAULT_DWELL_S)
    if pattern.pace is not None:
        known_count = min(step_count, len(pattern.pace))
        pace[:known_count] = np.maximum(pattern.pace[:known_count], 0.01)
    return np.concatenate(([0.0], np.cumsum(pace)))


@compile_step
def get_visit_stop(arrays: NetworkArrays, pattern: PatternRow, visit: int) -> StopRow:
    """Return the stop of a journey's `visit`. On a ring, visit numbers continue across laps."""
    return arrays.stops[pattern.first_stop + (visit if visit < pattern.stop_count else visit % pattern.stop_count)]


@compile_step
def get_lap_offset_m(pattern: PatternRow, visit: int) -> float:
    """Return the total length of the laps before a journey's `visit`."""
    return 0.0 if visit < pattern.stop_count else (visit // pattern.stop_count) * pattern.lap_m


@compile_step
def has_visit(pattern: PatternRow, visit: int) -> bool:
    return visit < pattern.stop_count or pattern.lap_m > 0


@compile_step
def get_stop_index(arrays: NetworkArrays, pattern: PatternRow, node: int) -> int:
    """Return the index of `node` among the stops of `pattern`, or -1."""
    if arrays.nodes[node].direction != pattern.direction:
        return -1
    return arrays.stop_indexes[pattern.first_rank + arrays.nodes[node].rank]


@compile_step
def _interpolate_usual_s(arrays: NetworkArrays, pattern: PatternRow, position: float) -> float:
    if position <= 0:
        return position / DEFAULT_SPEED_MPS
    steps = position / PACE_STEP_M
    step_index = min(int(steps), pattern.step_count - 2)
    start_s = arrays.usual_s[pattern.first_step + step_index]
    return start_s + (steps - step_index) * (arrays.usual_s[pattern.first_step + step_index + 1] - start_s)


@compile_step
def get_usual_s(arrays: NetworkArrays, pattern: PatternRow, position: float) -> float:
    """Return the usual seconds from the start of `pattern` to `position`, in metres."""
    if pattern.lap_m == 0 or position < pattern.lap_m:
        return _interpolate_usual_s(arrays, pattern, position)
    laps = position // pattern.lap_m
    lap_s = _interpolate_usual_s(arrays, pattern, pattern.lap_m)
    return laps * lap_s + _interpolate_usual_s(arrays, pattern, position - laps * pattern.lap_m)
