"""Step 4 with next stops: finds the sequences of stops, which are lines or rings with branches and short turns.

Input: the `Traces` of one direction, and each ping's node. Output: a `StopSequence` for each pattern.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..network.geometry import compute_group_medians
from ..network.pace import USUAL_SPEED_MPS
from .circuits import find_short_turns, find_terminals
from .stop_order import compute_net_flow, compute_reachability, find_ring_cut, sort_nodes
from .traces import UNLABELLED, Traces
from .visits import Visits

MIN_EXPECTED_PINGS = 4.0  # a pattern does not serve a stop if this many pings were expected there and none occurred


@dataclass(frozen=True)
class StopSequence:
    """The nodes of one pattern, in travel order."""

    nodes: np.ndarray
    rows: np.ndarray  # the pings of the vehicles that follow it
    is_ring: bool
    leg: int  # sequences of different legs run in different directions


def find_stop_sequences(traces: Traces, nodes: np.ndarray, trace_ids: np.ndarray) -> Iterator[StopSequence]:
    """Yield the sequences in `traces`, which must already be split by direction as far as their labels allow."""
    node_count = nodes.max() + 1
    visits = Visits.from_nodes(nodes, trace_ids, traces.time)
    # A ping's time plus the remaining travel time approximates the arrival at its next stop.
    arrivals = Visits.from_nodes(nodes, trace_ids, traces.time + np.nan_to_num(traces.distance) / USUAL_SPEED_MPS)
    is_labelled = max(traces.direction[0], traces.pattern[0]) != UNLABELLED
    is_short_turn = np.zeros(len(visits.node), bool) if is_labelled or not visits.is_dense else find_short_turns(visits)
    # A short turn joins stops that are far apart in the order and would bias it, so it ends its trace.
    arrivals = replace(arrivals, trace_id=arrivals.trace_id + np.cumsum(is_short_turn) - is_short_turn)
    origins, targets, seconds = arrivals.list_moves()
    is_wrapping, is_ring = find_ring_cut(origins, targets, node_count)
    origins, targets, seconds = origins[~is_wrapping], targets[~is_wrapping], seconds[~is_wrapping]
    points = compute_group_medians(nodes, traces.point, node_count)
    order = sort_nodes(origins, targets, seconds, points)
    if not np.isfinite(points).all():
        order = order[np.isin(order, [origins, targets])]
    if len(order) < 2:
        return
    # At sparse polling, a vehicle on a short line can return to the start between two pings.
    if is_ring and (visits.is_dense or is_wrapping.sum() >= 10):
        first, second = find_terminals(traces, nodes, visits, order, is_short_turn, is_labelled)
        yield from _split_circuit(nodes, order, first, second if traces.direction[0] == UNLABELLED else None)
        return

    labels = traces.pattern.astype(np.int64) * (traces.direction.max() + 2) + traces.direction
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        served_nodes = _find_served_nodes(order, nodes, rows)
        if not visits.is_dense or traces.pattern[rows[0]] != UNLABELLED:
            yield StopSequence(served_nodes, rows, False, 0)
            continue
        for branch, followers in _split_branches(served_nodes, nodes[rows], trace_ids[rows], origins, targets):
            yield StopSequence(branch, rows[followers], False, 0)


def _find_served_nodes(order: np.ndarray, nodes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the nodes that the pings in `rows` report, and intermediate ones that they may have missed by chance."""
    counts, total_counts = np.bincount(nodes[rows], minlength=nodes.max() + 1)[order], np.bincount(nodes)[order]
    expected_counts = total_counts * counts.sum() / max(total_counts[counts > 0].sum(), 1)
    gap_ids = np.cumsum(counts > 0)
    is_plausible = np.bincount(gap_ids, expected_counts * (counts == 0))[gap_ids] < MIN_EXPECTED_PINGS
    is_interior = (gap_ids > 0) & (gap_ids < gap_ids[-1])
    return order[(counts > 0) | (is_interior & is_plausible)]


def _split_branches(
    order: np.ndarray, nodes: np.ndarray, trace_ids: np.ndarray, origins: np.ndarray, targets: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the nodes and ping indexes of each branch.

    Two frequently served stops are on different branches if no vehicle travels from one to the other.
    """
    node_count = max(nodes.max(), origins.max(initial=0), targets.max(initial=0)) + 1
    rank = np.full(node_count, -1)
    rank[order] = np.arange(len(order))
    flow = compute_net_flow(origins, targets, node_count) * (rank[:, None] < rank) * (rank[:, None] >= 0)
    throughput = np.maximum(flow.sum(axis=0), flow.sum(axis=1))
    closure = compute_reachability(flow * (flow >= 0.05 * np.minimum(throughput[:, None], throughput)))
    is_exclusive = ~(closure | closure.T) & (np.minimum(throughput[:, None], throughput) >= 3)
    # Two stops a few metres apart are rarely both reported on one journey, which does not make them branches.
    is_exclusive &= is_exclusive.sum(axis=0) + is_exclusive.sum(axis=1)[:, None] > 2
    if not is_exclusive.any():
        yield order, np.arange(len(nodes))
        return
    journey_ids = np.unique(trace_ids, return_inverse=True)[1]
    is_visited = np.zeros((journey_ids.max() + 1, node_count), bool)
    is_visited[journey_ids, nodes] = True
    branches: list[np.ndarray] = []
    journey_branches = np.full(len(is_visited), -1)
    for journey in np.argsort(-is_visited.sum(axis=1), kind="stable"):
        is_excluded = is_exclusive[is_visited[journey]].any(axis=0)
        if (is_excluded & is_visited[journey]).any():
            continue
        compatible = [k for k, branch in enumerate(branches) if not (branch & is_excluded).any()]
        if not compatible:
            branches.append(is_visited[journey].copy())
        journey_branches[journey] = compatible[0] if compatible else len(branches) - 1
        branches[journey_branches[journey]] |= is_visited[journey]
    for k, branch in enumerate(branches):
        yield order[branch[order]], np.flatnonzero(journey_branches[journey_ids] == k)


def _split_circuit(nodes: np.ndarray, order: np.ndarray, first: int, second: int | None) -> Iterator[StopSequence]:
    """Yield the two directions of a circuit with two terminals, or else one ring that starts at `first`."""
    order = np.roll(order, -first)
    if second is None:
        yield StopSequence(order, np.arange(len(nodes)), True, 0)
        return
    turn = (second - first) % len(order)
    for leg, stops in enumerate([order[: turn + 1], np.append(order[turn:], order[0])]):
        yield StopSequence(stops, np.flatnonzero(np.isin(nodes, stops[1:])), False, leg)
