"""Part of step 4 with next stops: classifies a cycle of stops as a ring or a two-way line, and finds its terminals.

Input: `Visits`, and the cyclic order of their nodes. Output: the short turns, and the terminals' indexes in the order.
"""

import numpy as np

from ..network.geometry import compute_group_medians, compute_offsets
from .traces import Traces
from .visits import Visits

TERMINAL_WAIT_S = 240.0
MIN_SKIPPED_STOPS = 4  # a vehicle that skips fewer may have passed them between two pings
MIN_SHORT_TURN_RATIO = 0.02  # of the laps; fewer short turns may be feed errors
MAX_TURNAROUND_RATIO = 0.4  # the distance between the two sides near a line's end, over the distance from that end


def find_short_turns(visits: Visits) -> np.ndarray:
    """Return a mask of the visits that are followed by a stop that other vehicles reach only via many more."""
    node, node_count = visits.node, visits.node.max() + 1
    # Sorted by trace, node and time, so that one binary search finds a vehicle's next visit to any node.
    keys = np.append(np.sort((visits.trace_id * node_count + node) * len(node) + np.arange(len(node))), -1)

    def find_next_visit(rows: np.ndarray, target: np.ndarray | int) -> np.ndarray:
        group = visits.trace_id[rows] * node_count + target
        next_keys = keys[np.searchsorted(keys[:-1], group * len(node) + rows, "right")]
        return np.where(next_keys // len(node) == group, next_keys % len(node), len(node))

    revisits = find_next_visit(np.arange(len(node)), node)
    # A vehicle that misses a stop reaches it one lap later, which is not a longer path between the two.
    lap_ends = np.minimum.reduce([revisits, np.roll(revisits, 1), np.roll(revisits, 2)])
    # Nor is most of a lap a longer path for a backward move.
    lap_ends = np.minimum(lap_ends, np.arange(len(node)) + node_count - MIN_SKIPPED_STOPS)
    moves = np.where(np.diff(visits.trace_id, append=-1) == 0, node * node_count + np.roll(node, -1), -1)
    node_visits = [np.flatnonzero(node == origin) for origin in range(node_count)]
    short_moves = []
    for move in np.unique(moves[moves >= 0]):
        rows = node_visits[move // node_count]
        target_visits = find_next_visit(rows, move % node_count)
        is_long_path = (target_visits > rows + MIN_SKIPPED_STOPS) & (target_visits < lap_ends[rows])
        if is_long_path.sum() >= max(2, len(rows) / 20):
            short_moves.append(move)
    return np.isin(moves, short_moves)


def find_terminals(
    traces: Traces, nodes: np.ndarray, visits: Visits, order: np.ndarray, is_short_turn: np.ndarray, is_labelled: bool
) -> tuple[int, int | None]:
    """Return indexes into `order`: the two ends of a line, or the start of a ring and None."""
    stop_count, node_count = len(order), nodes.max() + 1
    is_through = ~(is_short_turn | np.roll(is_short_turn, 1))  # the layover of a short turn is not a terminal
    durations_s = visits.ended_at - visits.started_at
    wait_s = np.nan_to_num(compute_group_medians(visits.node[is_through], durations_s[is_through], node_count))
    new_trips = np.flatnonzero((np.diff(traces.trip) != 0) & (np.diff(traces.vehicle) == 0))
    new_trips = new_trips[is_through[np.searchsorted(visits.first_row, new_trips, "right") - 1]]
    through_counts = np.bincount(visits.node, is_through, node_count).clip(1)
    trip_change_ratios = np.bincount(nodes[new_trips], minlength=node_count) / through_counts
    end_counts = np.bincount(visits.node[np.diff(visits.trace_id, append=-1) != 0], minlength=node_count)
    scores = np.maximum(wait_s / (TERMINAL_WAIT_S + 3 * np.median(wait_s)), 2 * trip_change_ratios)[order]

    first = int((scores + 2 * (scores >= 1) + 2 * end_counts[order] / end_counts.sum()).argmax())
    second = _find_opposite_peak(scores, first)
    if min(scores[first], scores[second]) >= 1:
        return first, second
    if is_labelled:
        return first, None
    layover_index = first if scores[first] >= 1 else None
    ends = _find_turnarounds(traces, visits, order)
    ends = ends or _estimate_short_turn_axis(visits, order, is_short_turn, layover_index)
    if ends is None:
        return first, None
    # Move each estimated end to the nearby stop with the best score.
    shifts = np.arange(-(max_shift := max(stop_count // 12, 1)), max_shift + 1)
    windows = ((end + shifts) % stop_count for end in ends)
    first, second = (int(window[(scores[window] - 0.1 * np.abs(shifts)).argmax()]) for window in windows)
    return first, second if second != first else None


def _find_opposite_peak(scores: np.ndarray, index: int) -> int:
    """Return the index of the highest score in the half of the circuit that is opposite `index`."""
    margin = max(len(scores) // 4, 1)
    candidates = (index + np.arange(margin, len(scores) - margin + 1)) % len(scores)
    return int(candidates[scores[candidates].argmax()])


def _find_turnarounds(traces: Traces, visits: Visits, order: np.ndarray) -> tuple[int, int] | None:
    """Return the two indexes at which the circuit doubles back, if positions show that it does."""
    last_rows = np.append(visits.first_row[1:], len(traces)) - 1
    points = compute_group_medians(visits.node, traces.point[last_rows], visits.node.max() + 1)[order]
    if not np.isfinite(points).all() or not np.ptp(np.abs(points - points[0])):
        return None
    closed_offsets = compute_offsets(np.append(points, points[0]))
    offsets, lap_m = closed_offsets[:-1], closed_offsets[-1]
    radii = lap_m / 16 * np.arange(1, 5)[:, None]
    ahead, behind = (np.interp(offsets + shift, offsets, points, period=lap_m) for shift in (radii, -radii))
    separation = np.abs(ahead - behind).sum(axis=0) / radii.sum()
    first = int(separation.argmin())
    second = _find_opposite_peak(-separation, first)
    return (first, second) if separation[second] < MAX_TURNAROUND_RATIO else None


def _estimate_short_turn_axis(
    visits: Visits, order: np.ndarray, is_short_turn: np.ndarray, layover_index: int | None
) -> tuple[int, int] | None:
    """Return the two ends of the line, if short turns show them.

    A short turn crosses the street, so one end is midway through the stops that it skips.
    """
    stop_count, rows = len(order), np.flatnonzero(is_short_turn)
    _, move, repeats = np.unique(visits.node[[rows, rows + 1]], axis=1, return_inverse=True, return_counts=True)
    rows = rows[repeats[move.ravel()] > 1]
    angles = np.full(visits.node.max() + 1, np.nan)
    angles[order] = 2 * np.pi * np.arange(stop_count) / stop_count
    sums = angles[visits.node[rows]] + angles[visits.node[rows + 1]]
    if layover_index is not None:  # other jumps are vehicles that run without stopping
        sums = sums[np.cos(sums - 4 * np.pi * layover_index / stop_count) > 0.7]
    mean = np.nansum(np.exp(1j * sums))
    if abs(mean) < max(1.9, 0.7 * len(sums), MIN_SHORT_TURN_RATIO * len(visits.node) / stop_count):
        return None
    index = np.angle(mean) / (4 * np.pi) * stop_count
    return round(index) % stop_count, round(index + stop_count / 2) % stop_count
