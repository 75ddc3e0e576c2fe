"""Step 3 with next stops: maps each ping's next stop to a node, one for each time that a journey passes the stop.

Input: the `Traces` of one direction. Output: the node of each ping, and `Visits` to those nodes.
"""

from dataclasses import dataclass

import numpy as np

from ..network.geometry import compute_group_medians, compute_median_point
from .traces import Traces

NEAR_STOP_M = 200.0
MIN_NAMESAKE_DISTANCE_M = 700.0
MIN_VISIT_RATIO = 0.02  # of the median node's visit count; a stop with fewer is a feed error
# A visit is stuck if it exceeds twice its stop's median by this extent or, with no position, this duration.
STUCK_MARGIN_M = 500.0
STUCK_MARGIN_S = 900.0


@dataclass(frozen=True)
class Visits:
    """One row per visit: a maximal sequence of pings in one trace that have the same next node."""

    node: np.ndarray
    trace_id: np.ndarray
    first_row: np.ndarray  # in the traces
    started_at: np.ndarray
    ended_at: np.ndarray
    is_dense: bool  # whether vehicles usually send a ping on every link

    @classmethod
    def from_nodes(cls, nodes: np.ndarray, trace_ids: np.ndarray, time: np.ndarray) -> "Visits":
        first = np.flatnonzero(_mark_visit_starts(nodes, trace_ids))
        last = np.append(first[1:], len(nodes)) - 1
        is_dense = bool(np.mean(last > first) > 0.3)
        return cls(nodes[first], trace_ids[first], first, time[first], time[last], is_dense)

    def list_moves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the origin node, the target node and the seconds between consecutive visits of each trace."""
        is_same_trace = np.diff(self.trace_id) == 0
        return self.node[:-1][is_same_trace], self.node[1:][is_same_trace], np.diff(self.started_at)[is_same_trace]


def find_stuck_pings(traces: Traces, trace_ids: np.ndarray) -> np.ndarray:
    """Return a mask of the pings in visits during which the vehicle moved on but its next stop did not change.

    Such a visit can have more pings than all valid ones together, so each visit counts once in the median.
    """
    visits = Visits.from_nodes(traces.next_stop, trace_ids, traces.time)
    visit_indexes = np.cumsum(_mark_visit_starts(traces.next_stop, trace_ids)) - 1
    centres = compute_group_medians(visit_indexes, traces.point, len(visits.node))
    extent_m = 2 * np.fmax.reduceat(np.abs(traces.point - centres[visit_indexes]), visits.first_row)

    def is_outlier(values: np.ndarray, margin: float) -> np.ndarray:
        return values > 2 * compute_group_medians(visits.node, values, visits.node.max() + 1)[visits.node] + margin

    is_overlong = np.isnan(extent_m) & is_outlier(visits.ended_at - visits.started_at, STUCK_MARGIN_S)
    return (is_outlier(extent_m, STUCK_MARGIN_M) | is_overlong)[visit_indexes]


def assign_nodes(traces: Traces, trace_ids: np.ndarray) -> np.ndarray:
    """Return each ping's node, numbered from zero, or -1 where its next stop is a feed error."""
    nodes = _split_by_position(traces)
    is_valid = ~_find_oscillations(nodes, trace_ids)
    visits = Visits.from_nodes(nodes[is_valid], trace_ids[is_valid], traces.time[is_valid])
    visit_nodes = _split_by_context(visits) if visits.is_dense else visits.node
    distinct_nodes, counts = np.unique(visit_nodes[visit_nodes >= 0], return_counts=True)
    common_nodes = distinct_nodes[counts >= MIN_VISIT_RATIO * np.median(counts)]
    visit_nodes = np.where(np.isin(visit_nodes, common_nodes), np.searchsorted(common_nodes, visit_nodes), -1)
    result = np.full(len(nodes), -1)
    result[is_valid] = visit_nodes[np.cumsum(_mark_visit_starts(nodes[is_valid], trace_ids[is_valid])) - 1]
    return result


def _mark_visit_starts(nodes: np.ndarray, trace_ids: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], (np.diff(nodes) != 0) | (np.diff(trace_ids) != 0)])


def _find_oscillations(nodes: np.ndarray, trace_ids: np.ndarray) -> np.ndarray:
    """Return a mask of the pings of the second A in A, B, A, B. A real loop, A, B, A, continues to another stop."""
    is_start = _mark_visit_starts(nodes, trace_ids)
    node, trace_id = nodes[is_start], trace_ids[is_start]
    is_oscillation = np.zeros(len(node), bool)
    is_oscillation[2:-1] = (node[2:-1] == node[:-3]) & (node[3:] == node[1:-2]) & (trace_id[3:] == trace_id[:-3])
    return is_oscillation[np.cumsum(is_start) - 1]


def _split_by_position(traces: Traces) -> np.ndarray:
    """Return each ping's node, with separate nodes for distant stops that have the same label."""
    stops, nodes = np.unique(traces.next_stop, return_inverse=True)
    is_near = (traces.distance < NEAR_STOP_M) & np.isfinite(traces.point)
    node_count = len(stops)
    for stop in np.unique(nodes[is_near]):
        rows = np.flatnonzero(nodes == stop)
        points = traces.point[rows[is_near[rows]]]
        centres = []
        while len(points) >= 2:
            central_point = points[np.abs(points - compute_median_point(points)).argmin()]
            in_cluster = np.abs(points - central_point) < MIN_NAMESAKE_DISTANCE_M
            if in_cluster.sum() >= 2:
                centres.append(compute_median_point(points[in_cluster]))
            points = points[~in_cluster]
        if len(centres) > 1:
            errors = np.abs(traces.point[rows, None] - np.array(centres)) - traces.distance[rows, None]
            cluster = np.nan_to_num(np.abs(errors)).argmin(axis=1)
            nodes[rows] = np.where(cluster == 0, stop, node_count + cluster - 1)
            node_count += len(centres) - 1
    return nodes


def _split_by_context(visits: Visits) -> np.ndarray:
    """Return each visit's node, with separate nodes for two passes of a stop, identified by the adjacent stops."""
    is_same_trace = np.diff(visits.trace_id) == 0
    previous_nodes = np.concatenate([[-1], np.where(is_same_trace, visits.node[:-1], -1)])
    next_nodes = np.concatenate([np.where(is_same_trace, visits.node[1:], -1), [-1]])
    node_count = visits.node.max() + 1
    pairs, repeats = np.unique(visits.trace_id * node_count + visits.node, return_counts=True)
    node = visits.node.copy()
    for stop in np.flatnonzero(np.bincount(pairs[repeats > 1] % node_count) >= 2):
        rows = np.flatnonzero(visits.node == stop)
        through_rows = rows[~_find_reversals(previous_nodes[rows], next_nodes[rows])]
        contexts = _cluster_contexts(previous_nodes[through_rows], next_nodes[through_rows])
        if len(contexts) > 1:
            votes = np.array([np.isin(previous_nodes[rows], b) * 1 + np.isin(next_nodes[rows], a) for b, a in contexts])
            node[rows] = np.where(votes.any(axis=0), node_count + votes.argmax(axis=0), -1)
            node_count += len(contexts)
    return node


def _find_reversals(previous_nodes: np.ndarray, next_nodes: np.ndarray) -> np.ndarray:
    """Return a mask of the short turns at a stop that is passed both ways. Their neighbours match both passes."""
    is_through = (previous_nodes != next_nodes) & (np.minimum(previous_nodes, next_nodes) >= 0)
    counts = np.sum(is_through & (previous_nodes < next_nodes)), np.sum(is_through & (previous_nodes > next_nodes))
    return (previous_nodes == next_nodes) & (2 * min(counts) > max(counts))


def _cluster_contexts(previous_nodes: np.ndarray, next_nodes: np.ndarray) -> list[tuple[list[int], list[int]]]:
    """Return groups of (previous nodes, next nodes), such that no two groups have a frequent node in common."""
    pairs, counts = np.unique(np.stack([previous_nodes, next_nodes], axis=1), axis=0, return_counts=True)
    groups: list[tuple[set[int], set[int], int]] = []
    for (earlier, later), count in zip(pairs.tolist(), counts.tolist(), strict=True):
        if count < 0.03 * len(previous_nodes):
            continue
        previous_set, next_set = {earlier} - {-1}, {later} - {-1}
        for group in [group for group in groups if group[0] & previous_set or group[1] & next_set]:
            groups.remove(group)
            previous_set, next_set, count = previous_set | group[0], next_set | group[1], count + group[2]
        groups.append((previous_set, next_set, count))
    return [(sorted(b), sorted(a)) for b, a, n in groups if (b or a) and n >= max(2, 0.25 * len(previous_nodes))]
