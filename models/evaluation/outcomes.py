"""Classifies each published prediction by whether the arrival happened."""

import math
from typing import NamedTuple

import numpy as np

from ...transit.forecast.stops import HORIZON_S
from ...transit.jit import compile_kernel, compile_step, to_int64
from ...transit.network.index import NetworkIndex, cache_per_index
from ...transit.network.model import METRES_PER_DEGREE
from ...transit.records import Rows
from ...transit.settings import EngineSettings
from .rider_window import BufferedArrival, BufferedEtas, BufferedFix, ScoringWindow, TimeIndex

# UNRECORDED: the bus ran the trip and passed the stop, with no stop event. CUT_OFF: the data cannot tell.
HAPPENED, UNRECORDED, NEVER_HAPPENED, CUT_OFF = OUTCOMES = range(4)
TOLERANCE_S = 1800.0  # an arrival further than this from its prediction is another arrival
MIN_OUTAGE_POLLS = 2.5  # in a sparsely polled feed, a shorter gap is no outage


class Evidence(NamedTuple):
    """What the buses did. `fixes` and `arrivals` are sorted by vehicle and time."""

    fixes: Rows[BufferedFix]
    arrivals: Rows[BufferedArrival]
    stop_nodes: np.ndarray
    stop_positions: np.ndarray  # [stop]: latitude and longitude, or NaN
    radius_m: float  # a bus that comes this near has passed the stop
    first_arrivals: np.ndarray  # scratch, by node: the head of a linked list of `arrivals`, or -1
    next_arrivals: np.ndarray  # scratch, by arrival: its successor in that list, or -1


class FixRanges(NamedTuple):
    """For each fix of a batch, the parts of the `Evidence` that can confirm its predictions."""

    fix: np.ndarray  # its own index in `Evidence.fixes`
    first_arrival: np.ndarray
    end_arrival: np.ndarray
    feed_end_at: np.ndarray  # the start of the next outage, or the end of the data


@cache_per_index
def _compute_stop_positions(network_index: NetworkIndex) -> np.ndarray:
    positions = [np.zeros((0, 2))]
    for pattern in network_index.network.patterns:
        positions.append(np.full((len(pattern.stops), 2), np.nan))
        if (path := pattern.path) is not None:
            positions[-1].T[:] = [np.interp(pattern.offsets, path.offsets, axis) for axis in (path.lat, path.lon)]
    return np.concatenate(positions)


@compile_step
def _has_passed_stop(evidence: Evidence, first_fix: int, stop: int, start_time: float, end_time: float) -> bool:
    """Return whether the line through the vehicle's fixes from `first_fix` on passes `stop` between those times."""
    lat, lon = evidence.stop_positions[stop, 0], evidence.stop_positions[stop, 1]
    east_m = METRES_PER_DEGREE * math.cos(math.radians(lat))
    for index in range(first_fix, len(evidence.fixes) - 1):
        start, end = evidence.fixes[index], evidence.fixes[index + 1]
        if end.vehicle != start.vehicle or start.time > end_time:
            break
        if end.time >= start_time:
            x, y = (lon - start.lon) * east_m, (lat - start.lat) * METRES_PER_DEGREE
            step_x, step_y = (end.lon - start.lon) * east_m, (end.lat - start.lat) * METRES_PER_DEGREE
            ratio = min(max((x * step_x + y * step_y) / (step_x**2 + step_y**2 + 1e-9), 0.0), 1.0)
            if (x - ratio * step_x) ** 2 + (y - ratio * step_y) ** 2 <= evidence.radius_m**2:
                return True
    return False


@compile_step
def _match_arrivals(evidence: Evidence, ranges: FixRanges, etas: BufferedEtas, index: int, times: np.ndarray) -> None:
    """Write to `times` the arrival that confirms each row of fix `index`. An arrival confirms only one of them."""
    fix, heads, successors = evidence.fixes[ranges.fix[index]], evidence.first_arrivals, evidence.next_arrivals
    for arrival in range(ranges.end_arrival[index] - 1, ranges.first_arrival[index] - 1, -1):
        if evidence.arrivals[arrival].fix_number > fix.number:
            node = evidence.arrivals[arrival].node
            successors[arrival], heads[node] = heads[node], arrival
    for row in range(etas.offsets[index], etas.offsets[index + 1]):
        node, predicted_at = int(evidence.stop_nodes[etas.stop[row]]), fix.time + etas.seconds[row]
        arrival = to_int64(heads[node])
        while arrival >= 0 and evidence.arrivals[arrival].time < predicted_at - TOLERANCE_S:
            arrival = to_int64(successors[arrival])
        if arrival >= 0 and evidence.arrivals[arrival].time <= predicted_at + TOLERANCE_S:
            times[row], heads[node] = evidence.arrivals[arrival].time, successors[arrival]
    for arrival in range(ranges.first_arrival[index], ranges.end_arrival[index]):
        heads[evidence.arrivals[arrival].node] = -1


@compile_kernel
def _classify_rows(
    evidence: Evidence, ranges: FixRanges, etas: BufferedEtas, times: np.ndarray, outcomes: np.ndarray
) -> None:
    """Write the outcome of each row of `etas`. `times` is scratch space, filled with NaN."""
    for index in range(len(ranges.fix)):
        first_row, end_row, fix = (
            etas.offsets[index],
            etas.offsets[index + 1],
            evidence.fixes[to_int64(ranges.fix[index])],
        )
        if first_row == end_row:
            continue
        _match_arrivals(evidence, ranges, etas, index, times)
        previous_at, confirmed_trips_ahead, next_row = fix.time, 0, first_row
        for row in range(first_row, end_row):
            predicted_at = fix.time + float(etas.seconds[row])
            while next_row < end_row and (next_row < row or math.isnan(times[next_row])):
                next_row += 1  # the first confirmed row from `row` on
            if next_row == row:
                previous_at, confirmed_trips_ahead = times[row], etas.trips_ahead[row]
            # Confirmed rows are cut off too, or the rows near the end of the data would all be successes.
            if predicted_at + TOLERANCE_S > ranges.feed_end_at[index] or etas.seconds[row] > HORIZON_S:
                outcomes[row] = CUT_OFF
            elif next_row == row:
                outcomes[row] = HAPPENED
            else:
                end_at, has_run_trip = predicted_at + TOLERANCE_S, etas.trips_ahead[row] == confirmed_trips_ahead
                if next_row < end_row:
                    end_at = min(end_at, float(times[next_row]))
                    has_run_trip |= etas.trips_ahead[row] == etas.trips_ahead[next_row]
                has_passed = has_run_trip and _has_passed_stop(
                    evidence, ranges.fix[index], etas.stop[row], previous_at, end_at
                )
                outcomes[row] = UNRECORDED if has_passed else NEVER_HAPPENED


class OutcomeClassifier:
    """Classifies the predictions of the batches of `window`."""

    def __init__(self, network_index: NetworkIndex, settings: EngineSettings, window: ScoringWindow) -> None:
        fixes, arrivals = window.fixes, window.arrivals
        fix_order = np.argsort(fixes["vehicle"], kind="stable")
        self._fix_positions, self._first_fix_number = np.argsort(fix_order), fixes["number"][0]
        self._arrival_index = TimeIndex(arrivals["vehicle"], arrivals["time"])
        # An outage is a gap in the whole feed. One bus that goes silent while others report is a ghost.
        min_outage_s = np.fmax(settings.headways.outage_s, MIN_OUTAGE_POLLS * fixes["poll_s"])
        self._feed_ends = fixes["received"][np.diff(fixes["received"], append=np.inf) > min_outage_s]
        self._evidence = Evidence(
            fixes=fixes[fix_order],
            arrivals=arrivals[self._arrival_index.order],
            stop_nodes=network_index.arrays.stops["node"].copy(),
            stop_positions=_compute_stop_positions(network_index),
            radius_m=float(settings.tracking.corridor_m),
            first_arrivals=np.full(len(network_index.nodes), -1),
            next_arrivals=np.full(len(arrivals), -1),
        )

    def classify_predictions(self, fixes: Rows[BufferedFix], etas: BufferedEtas) -> np.ndarray:
        """Return the outcome of each row of `etas`, the predictions of one batch's `fixes`."""
        ranges = FixRanges(
            self._fix_positions[fixes["number"] - self._first_fix_number],
            self._arrival_index.count_until(fixes["vehicle"], fixes["time"] - TOLERANCE_S),
            self._arrival_index.count_until(fixes["vehicle"], fixes["time"] + HORIZON_S + TOLERANCE_S),
            self._feed_ends[np.searchsorted(self._feed_ends, fixes["received"])],
        )
        outcomes = np.empty(len(etas.stop), np.int8)
        _classify_rows(self._evidence, ranges, etas, np.full(len(outcomes), np.nan), outcomes)
        return outcomes
