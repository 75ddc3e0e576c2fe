"""Steps 3 to 5 for a feed that reports each vehicle's next stop: runs `visits`, `sequences` and `spacing`.

Input: one route's `Traces` and stop list. Output: its patterns.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..network.model import Pattern, Stop
from ..network.pace import estimate_pace
from .naming import collect_labels
from .sequences import StopSequence, find_stop_sequences
from .spacing import measure_sequence
from .stop_table import RouteStopList
from .traces import UNLABELLED, Traces, sort_by_frequency
from .visits import assign_nodes, find_stuck_pings

SAME_DIRECTION_RATIO = 0.25  # two labels with more than this ratio of their moves in common have the same direction


def infer_from_next_stops(traces: Traces, stop_list: RouteStopList) -> list[Pattern]:
    """Return the patterns of the route of `traces`. `stop_list` provides the names and positions of stops."""
    patterns: list[Pattern] = []
    direction_count = 0
    for group in _split_by_direction(traces[traces.next_stop != UNLABELLED]):
        has_direction = group.direction[0] != UNLABELLED
        trace_ids = group.compute_trace_ids(group.direction, group.pattern, *([group.trip] if has_direction else []))
        is_stuck = find_stuck_pings(group, trace_ids)
        group, trace_ids = group[~is_stuck], (trace_ids + np.cumsum(is_stuck))[~is_stuck]
        nodes = assign_nodes(group, trace_ids)
        group, nodes, trace_ids = group[nodes >= 0], nodes[nodes >= 0], trace_ids[nodes >= 0]
        stop_sequences = _merge_sequences(find_stop_sequences(group, nodes, trace_ids))
        labels = group.list_labels("direction")
        for sequence in stop_sequences:
            direction = labels[0] if labels else str(direction_count + sequence.leg)
            pattern = _build_pattern(group, nodes, trace_ids, sequence, stop_list)
            patterns.append(replace(pattern, direction=direction))
        direction_count += len({sequence.leg for sequence in stop_sequences})
    return patterns


def _split_by_direction(traces: Traces) -> Iterator[Traces]:
    """Yield the traces of each direction: by its label, or by common moves if the labels identify patterns."""
    for column in ("direction", "pattern"):
        is_labelled = getattr(traces, column) != UNLABELLED
        if is_labelled.mean() > 0.5:
            traces = traces[is_labelled] if column == "direction" else traces
            break
    else:
        no_labels = np.full(len(traces), UNLABELLED)
        yield replace(traces, direction=no_labels, pattern=no_labels)
        return
    if column == "pattern":
        traces = replace(traces, direction=np.full(len(traces), UNLABELLED))[is_labelled]
    labels = getattr(traces, column)
    distinct_labels = np.unique(labels)
    if column == "direction" and len(distinct_labels) <= 2:
        yield from (traces[labels == label] for label in distinct_labels)
        return
    has_moved = (np.diff(traces.compute_trace_ids(labels)) == 0) & (np.diff(traces.next_stop) != 0)
    moves = traces.next_stop[:-1].astype(np.int64) << 32 | traces.next_stop[1:]
    groups: list[tuple[list[int], set[int]]] = []  # the labels of each direction, and their moves
    for label in sort_by_frequency(labels):
        label_moves = set(moves[has_moved & (labels[1:] == label)].tolist())
        group = max(groups, key=lambda group: len(label_moves & group[1]), default=None)
        if group is None or len(label_moves & group[1]) <= SAME_DIRECTION_RATIO * min(len(label_moves), len(group[1])):
            groups.append(group := ([], set()))
        group[0].append(label)
        group[1].update(label_moves)
    yield from (traces[np.isin(labels, members)] for members, _ in groups)


def _merge_sequences(stop_sequences: Iterator[StopSequence]) -> list[StopSequence]:
    """Return one sequence for all labels that serve the same stops, the busiest first."""
    distinct: dict[bytes, StopSequence] = {}
    for sequence in stop_sequences:
        duplicate = distinct.get(sequence.nodes.tobytes())
        rows = np.union1d(duplicate.rows, sequence.rows) if duplicate else sequence.rows
        if len(sequence.nodes) > 1:
            distinct[sequence.nodes.tobytes()] = replace(sequence, rows=rows)
    return sorted(distinct.values(), key=lambda sequence: (sequence.leg, -len(sequence.rows)))


def _build_pattern(
    group: Traces, nodes: np.ndarray, trace_ids: np.ndarray, sequence: StopSequence, stop_list: RouteStopList
) -> Pattern:
    example_rows = np.zeros(nodes.max() + 1, int)
    example_rows[nodes] = np.arange(len(nodes))
    stops = []
    for row in example_rows[sequence.nodes]:
        stop_id = group.vocabulary["next_stop"][group.next_stop[row]]
        name = group.vocabulary["next_stop_name"][group.next_stop_name[row]] if group.next_stop_name[row] >= 0 else ""
        listed_stop = stop_list.find_stop(stop_id, complex(group.point[int(row)]), group.plane)
        stops.append(listed_stop or Stop(stop_id, name or stop_id))
    known_points = group.plane.project_stops(stops)

    stop_indexes = np.full(len(example_rows), -1)
    stop_indexes[sequence.nodes] = np.arange(len(stops))
    rows = _select_supporting_pings(stop_indexes[nodes], trace_ids, sequence)
    traces, trace_ids = group[rows], trace_ids[rows]
    geometry = measure_sequence(traces, stop_indexes[nodes[rows]], trace_ids, known_points, sequence.is_ring)

    length_m = float(geometry.offsets[-1])
    is_move = (np.diff(trace_ids) == 0) & ~traces.is_layover[1:] & ~traces.is_layover[:-1]
    is_move &= np.isfinite(np.diff(geometry.ping_offsets))
    starts, ends = geometry.ping_offsets[:-1][is_move], geometry.ping_offsets[1:][is_move]
    if sequence.is_ring:
        ends = np.where(ends < starts - length_m / 2, ends + length_m, ends)
    direction_labels, labels = collect_labels(group, sequence.rows)
    lats, lons = group.plane.to_degrees(geometry.points)
    return Pattern(
        route=group.route,
        operator=group.operator,
        direction="",
        id=next(iter(labels), ""),
        stops=tuple(replace(s, lat=float(y), lon=float(x)) for s, y, x in zip(stops, lats, lons, strict=False)),
        offsets=geometry.offsets[: len(stops)],
        lap_m=length_m if sequence.is_ring else 0.0,
        path=None if geometry.line is None else group.plane.build_path(*geometry.line),
        pace=estimate_pace(
            length_m, geometry.offsets, starts, ends, np.diff(traces.time)[is_move], traces.settings.max_speed_mps
        ),
        direction_labels=direction_labels,
        labels=labels,
    )


def _select_supporting_pings(stop_indexes: np.ndarray, trace_ids: np.ndarray, sequence: StopSequence) -> np.ndarray:
    """Return the rows of `sequence`, and those of other traces until they first leave its stops."""
    mismatch_counts = np.cumsum(stop_indexes < 0)
    first_rows = np.searchsorted(trace_ids, trace_ids)
    is_supporting = mismatch_counts == mismatch_counts[first_rows] - (stop_indexes[first_rows] < 0)
    is_supporting[sequence.rows] = True
    return np.flatnonzero(is_supporting & (stop_indexes >= 0))
