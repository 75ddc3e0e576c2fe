"""Part of step 4 with next stops: sorts nodes into travel order, from moves that may each skip many.

Input: moves between nodes, as `origins`, `targets` and `seconds`. Output: the order, and whether it is a ring.
"""

import numpy as np

from ..network.geometry import compute_dot, compute_median_point, normalize_vectors
from ..network.pace import USUAL_SPEED_MPS

BACKWARD_MOVE_COST_M = 3000.0  # the cost of one move against the order, as extra path length
SLOW_MOVE_S = 200.0
MIN_RING_FLOW_RATIO = 0.25  # of the median flow, which must cross every point of a ring


def _count_moves(
    origins: np.ndarray, targets: np.ndarray, node_count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    return np.bincount(origins * node_count + targets, weights, node_count * node_count).reshape(node_count, node_count)


def compute_net_flow(origins: np.ndarray, targets: np.ndarray, node_count: int) -> np.ndarray:
    """Return [origin, target] counts of moves minus opposite moves, clipped at zero."""
    counts = _count_moves(origins, targets, node_count)
    return np.maximum(counts - counts.T, 0).astype(float)


def compute_reachability(edges: np.ndarray) -> np.ndarray:
    """Return the reflexive transitive closure of the [origin, target] matrix `edges`."""
    closure = (edges > 0) | np.eye(len(edges), dtype=bool)
    for _ in range(len(edges).bit_length()):
        closure = closure.astype(np.float32) @ closure.astype(np.float32) > 0
    return closure


def find_ring_cut(origins: np.ndarray, targets: np.ndarray, node_count: int) -> tuple[np.ndarray, bool]:
    """Return a mask of the moves whose removal leaves a linear order, and whether they close it into a ring.

    Where moves form a cycle, the fundamental eigenvector of their Markov chain gives each node an angle, even if no
    move joins neighbours. The cut is at the angle with the minimum flow.
    """
    flow = compute_net_flow(origins, targets, node_count)
    closure = compute_reachability(flow)
    is_connected = closure & closure.T
    in_cycle = is_connected[is_connected.sum(axis=1).argmax()]
    if in_cycle.sum() < max(3, node_count / 2):
        return np.zeros(len(origins), bool), False
    transitions = flow[np.ix_(in_cycle, in_cycle)]
    values, vectors = np.linalg.eig(transitions / transitions.sum(axis=1, keepdims=True))
    phases = np.zeros(node_count)
    # Harmonics decay faster. If none decays, the fundamental is the one with the smallest rotation.
    fundamental = np.where(np.imag(values) > 1e-9, np.abs(values) + 0.02 * np.real(values), -2).argmax()
    phases[in_cycle] = np.angle(vectors[:, fundamental]) / (2 * np.pi)
    is_cycle_move = in_cycle[origins] & in_cycle[targets]
    pairs, pair_indexes, counts = np.unique(origins * node_count + targets, return_inverse=True, return_counts=True)
    steps = (phases[pairs % node_count] - phases[pairs // node_count] + 0.25) % 1 - 0.25
    cuts = phases[in_cycle, None] - 1e-9
    is_cycle_pair = np.bincount(pair_indexes, is_cycle_move).astype(bool)
    crossings = np.floor((phases[pairs // node_count] - cuts) % 1 + steps) * is_cycle_pair
    flow_across = crossings @ counts
    min_cut = flow_across.argmin()
    is_ring = flow_across[min_cut] >= max(MIN_RING_FLOW_RATIO * np.median(flow_across), 1)
    return crossings[min_cut, pair_indexes] != 0, bool(is_ring)


def sort_nodes(origins: np.ndarray, targets: np.ndarray, seconds: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the nodes in travel order. `points`, their approximate positions, break ties that the moves leave."""
    has_positions = bool(np.isfinite(points).mean() > 0.5)
    prior_s = np.zeros(len(points))
    if has_positions:
        points = _impute_points(points, origins, targets)
        centred = points - points.mean()
        heading = (points[targets] - points[origins]).sum() if len(origins) else np.sqrt((centred**2).sum())
        prior_s = compute_dot(centred, normalize_vectors(heading)) / USUAL_SPEED_MPS
    times = _estimate_node_times(origins, targets, seconds, prior_s)
    counts = _count_moves(origins, targets, len(points))
    # At sparse polling, a move between neighbours is a stationary or reversing vehicle, so require many.
    is_informative = (counts - counts.T > 3 * np.sqrt(counts + counts.T))[origins, targets]
    is_informative |= np.abs(times[targets] - times[origins] - seconds) < 0.6 * seconds
    is_informative |= np.median(np.append(seconds, 0)) < SLOW_MOVE_S
    order, origins, targets = np.argsort(times, kind="stable"), origins[is_informative], targets[is_informative]
    distances = np.abs(points[:, None] - points) if has_positions else np.zeros((len(points), len(points)))
    return _optimize_order(order, compute_net_flow(origins, targets, len(points)) * BACKWARD_MOVE_COST_M, distances)


def _impute_points(points: np.ndarray, origins: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return `points` with each NaN replaced by the point of an adjacent node, or else by the median point."""
    imputed = points.copy()
    for nodes, neighbours in ((origins, targets), (targets, origins)):
        is_imputable = np.isnan(imputed[nodes]) & np.isfinite(points[neighbours])
        imputed[nodes[is_imputable]] = points[neighbours[is_imputable]]
    return np.where(np.isnan(imputed), compute_median_point(points[np.isfinite(points)]), imputed)


def _estimate_node_times(
    origins: np.ndarray, targets: np.ndarray, seconds: np.ndarray, prior_s: np.ndarray
) -> np.ndarray:
    """Return a time for each node whose differences best fit `seconds`, by iteratively reweighted least squares."""
    node_count = len(prior_s)
    scale = max(float(np.median(seconds)), 1.0) if len(seconds) else 1.0
    weights, times = np.ones(len(seconds)), prior_s
    for _ in range(8):
        links = _count_moves(origins, targets, node_count, weights)
        links = links + links.T
        weighted_s = weights * seconds
        net_seconds = np.bincount(targets, weighted_s, node_count) - np.bincount(origins, weighted_s, node_count)
        times = np.linalg.solve(np.diag(links.sum(axis=1) + 1e-4) - links, net_seconds + 1e-4 * prior_s)
        errors = (times[targets] - times[origins] - seconds) / scale
        # Give almost no weight to vehicles that are stationary, or that still report stops on their pull-in.
        weights = 1 / (1 + (2 * errors) ** 2) ** 2 + 1e-3
    return times


def _optimize_order(order: np.ndarray, backward_costs: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Relocate one node at a time, to minimize the path length plus `backward_costs`."""
    for _ in range(10 if len(order) > 1 else 0):
        has_improved = False
        for node in order.copy():
            index = int(np.flatnonzero(order == node)[0])
            others = order[order != node]
            costs = np.concatenate([[0], np.cumsum(backward_costs[node, others] - backward_costs[others, node])])
            costs[1:] += distances[node, others]
            costs[:-1] += distances[node, others]
            costs[1:-1] -= distances[others[:-1], others[1:]]
            best = int(costs.argmin())
            if costs[best] < costs[index] - 1:
                order, has_improved = np.concatenate([others[:best], [node], others[best:]]), True
        if not has_improved:
            break
    return order
