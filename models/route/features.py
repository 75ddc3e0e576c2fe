"""Computes the route model's features. Each fix sees only the state as of its position in the batch.

`+ 0.0` widens a float32 field, so that each step is compiled for float64 only.
"""

import math
from typing import NamedTuple

import numpy as np

from ...transit.jit import compile_kernel, compile_step, to_int64
from ...transit.network.index import NetworkArrays, StopRow, get_usual_s
from ...transit.prediction.etas import Etas
from ...transit.records import Rows
from ...transit.schedule.service_day import compute_service_seconds
from ...transit.tracking.records import RUNNING, Fix, StopEvent
from ...transit.tracking.tracker import TrackingResult
from ..evaluation.scheduled import compute_scheduled_seconds
from ..link_statistics import LOG_OFFSET_S, SLOT_S, get_time_bin
from .inputs import BusFeatures, LinkFeatures, RouteInputs
from .sections import compute_done_ratio, estimate_remaining_time, observe_move
from .state import (
    LONG_TERM,
    MEDIUM_TERM,
    SHORT_TERM,
    TRAIL_LENGTH,
    RouteHistory,
    RouteModelState,
    RouteVehicleState,
    compute_link_levels,
    compute_route_level,
    compute_staleness,
    create_state,
    estimate_usual_gap,
    extend_trail,
    get_profile_index,
    get_state_arrays,
    get_typical_time,
    observe_arrival,
    reset_stale_vehicle,
)


class RouteBatch(NamedTuple):
    """The arrays of one batch that the feature kernel reads."""

    fixes: Rows[Fix]
    arrivals: Rows[StopEvent]
    local_s: np.ndarray  # service time of each fix
    offsets: np.ndarray  # of each fix's ETA rows
    stops: np.ndarray  # of each ETA row
    scheduled_s: np.ndarray  # seconds to each ETA row's scheduled arrival; empty with no timetable


@compile_step
def _compress_value(value: float, scale: float) -> float:
    """Map `value` into (-1, 1), so that `scale` gives 0.5 and NaN gives 0."""
    return 0.0 if math.isnan(value) else value / (abs(value) + scale)


@compile_step
def _approximate_log_ratio(seconds: float, other_s: float) -> float:
    """Return a bounded approximation of ln(seconds / other_s)."""
    return 2 * (seconds - other_s) / (seconds + other_s + 2 * LOG_OFFSET_S)


@compile_step
def _encode_gap(gap_s: float, usual_s: float) -> float:
    return _compress_value(gap_s - usual_s, usual_s) if gap_s else 0.0


@compile_step
def _measure_progress(arrays: NetworkArrays, vehicle: RouteVehicleState, fix: Fix, lag: int) -> float:
    """Return the log ratio of usual seconds covered to elapsed seconds, since entry `lag` of the vehicle's trail."""
    pattern, start_position = arrays.patterns[fix.pattern], np.float64(vehicle.position[lag])
    position = fix.position + (pattern.lap_m if fix.position < start_position - pattern.lap_m / 2 else 0.0)
    covered_s = max(get_usual_s(arrays, pattern, position) - get_usual_s(arrays, pattern, start_position), 0.0)
    return _approximate_log_ratio(covered_s, max(fix.located_at - vehicle.located_at[lag], 0.0))


@compile_step
def _fill_bus_features(
    arrays: NetworkArrays, history: RouteHistory, state: RouteModelState, fix: Fix, local_s: float, bus: BusFeatures
) -> None:
    vehicle, stop = state.vehicles[fix.vehicle], arrays.stops[fix.stop]
    direction = state.directions[arrays.patterns[fix.pattern].direction]
    link_s, done_ratio = get_typical_time(history, stop, local_s), compute_done_ratio(fix, stop)
    usual_s = estimate_usual_gap(direction)
    bus.short_pace = vehicle.ratios[SHORT_TERM] / (vehicle.weights[SHORT_TERM] + 2)
    bus.medium_pace = vehicle.ratios[MEDIUM_TERM] / (vehicle.weights[MEDIUM_TERM] + 6)
    bus.long_pace = vehicle.ratios[LONG_TERM] / (vehicle.weights[LONG_TERM] + 20)
    bus.route_level = compute_route_level(direction, fix.received, MEDIUM_TERM)
    bus.route_trend = compute_route_level(direction, fix.received, SHORT_TERM) - bus.route_level
    bus.route_deviation, bus.journey_delay = abs(bus.route_level), _compress_value(vehicle.delay_s + 0.0, 300.0)
    bus.gap_ahead = _encode_gap(vehicle.gap_ahead_s, usual_s)
    bus.gap_behind = _encode_gap(vehicle.gap_behind_s, usual_s)
    bus.mean_gap = _encode_gap(vehicle.mean_gap_s, usual_s)
    bus.load, bus.has_load = _compress_value(fix.load - 25.0, 40.0), fix.load >= 0
    bus.is_running, bus.position = fix.phase == RUNNING, _compress_value(fix.position + 0.0, 1000.0)
    bus.link_delay = _compress_value(fix.located_at - fix.arrived_at - link_s * done_ratio, 60.0)
    bus.since_arrival = _compress_value(fix.located_at - fix.arrived_at, 60.0)
    bus.remaining_ratio, bus.distance = 1 - done_ratio, _compress_value(fix.distance + 0.0, 100.0)
    bus.usual_remaining, bus.speed = _compress_value(fix.usual_s + 0.0, 30.0), _compress_value(fix.speed + 0.0, 5.0)
    bus.at_stop, bus.stationary_time = fix.at_stop, _compress_value(fix.still_s + 0.0, 60.0)
    bus.progress = _measure_progress(arrays, vehicle, fix, to_int64(0))
    bus.trail_progress = _measure_progress(arrays, vehicle, fix, to_int64(TRAIL_LENGTH - 1))
    bus.fix_age = _compress_value(fix.time - fix.located_at, 30.0)
    bus.latency = _compress_value(fix.received - fix.time, 30.0)
    bus.feed_eta = _compress_value(fix.feed_eta - fix.located_at - link_s * (1 - done_ratio), 60.0)
    bus.has_feed_eta = fix.feed_eta > 0


@compile_step
def _fill_history_features(
    history: RouteHistory, stop: StopRow, local_s: float, previous_bin: int, link: LinkFeatures
) -> float:
    """Fill the historical features of `link`, and return its typical time in seconds."""
    index = get_profile_index(history, stop)
    link.is_unknown = index < 0
    if index < 0:
        link.narrow_offset = link.skew = link.history_trend = link.log_stddev = link.persistence = link.bus_count = 0
        link.has_no_history = 1
        return stop.usual_s
    profile = history.profiles[get_time_bin(local_s), index]
    link.narrow_offset, link.skew, link.log_stddev = profile.narrow_offset, profile.skew, profile.log_stddev
    link.persistence, link.has_no_history = profile.persistence, profile.bus_count < 0.5
    link.bus_count = profile.bus_count / (profile.bus_count + 10)
    previous_s = history.profiles[previous_bin, index].typical_s
    link.history_trend = _approximate_log_ratio(profile.typical_s + 0.0, previous_s + 0.0)
    return profile.typical_s


@compile_step
def _fill_recent_features(
    state: RouteModelState, fix: Fix, stop: StopRow, level: float, link_s: float, link: LinkFeatures
) -> float:
    """Fill the features of `link` that come from recent buses, and return its expected full time in seconds."""
    recent, sections = state.links[stop.link], state.sections[stop.link]
    age_s = fix.received - recent.finished_at
    link.long_term, link.medium_term, link.short_term = compute_link_levels(recent, level, fix.received)
    level += link.long_term + link.medium_term
    link.last_residual = (recent.last_ratio - level - link.short_term) / compute_staleness(age_s, 1800.0)
    link.age = age_s / (age_s + 900)
    expected_s = max((link_s + LOG_OFFSET_S) * (1 + max(level, -2.0) / 2) ** 2 - LOG_OFFSET_S, 0.0)
    if link.is_next:
        done_ratio = compute_done_ratio(fix, stop)
        remaining_s = estimate_remaining_time(sections, done_ratio, expected_s)
        section_ratio = _approximate_log_ratio(remaining_s, (1 - done_ratio) * expected_s)
    else:
        section_ratio = _approximate_log_ratio(sections.observed_s + sections.prior_ratio * expected_s, expected_s)
    link.in_progress = section_ratio / compute_staleness(fix.received - sections.moved_at, 900.0)
    return expected_s


@compile_step
def _fill_link_features(
    arrays: NetworkArrays,
    history: RouteHistory,
    state: RouteModelState,
    batch: RouteBatch,
    index: int,
    links: Rows[LinkFeatures],
    base_s: np.ndarray,
) -> None:
    fix, local_s, first = batch.fixes[index], batch.local_s[index], batch.offsets[index]
    vehicle, pattern = state.vehicles[fix.vehicle], arrays.patterns[fix.pattern]
    direction, previous_bin = state.directions[pattern.direction], get_time_bin(local_s - SLOT_S)
    level, usual_s = compute_route_level(direction, fix.received, MEDIUM_TERM), estimate_usual_gap(direction)
    gap_s = vehicle.gap_ahead_s if vehicle.gap_ahead_s else usual_s
    leader_arrival = fix.arrived_at - gap_s if fix.arrived_at > 0 else 0.0
    ahead_s, upstream, is_following = 0.0, 0.0, True
    for number in range(batch.offsets[index + 1] - first):
        row = int(first + number)
        stop_row: int = batch.stops[row]
        link, stop, stop_index = links[number], arrays.stops[stop_row], stop_row - pattern.first_stop
        link.is_next, link.horizon, link.nearness = number == 0, ahead_s / (ahead_s + 600), 60 / (ahead_s + 60)
        link_s = _fill_history_features(history, stop, local_s + ahead_s, previous_bin, link)
        expected_s = _fill_recent_features(state, fix, stop, level, link_s, link)
        link.length, link.congestion = link_s / (link_s + 90), _approximate_log_ratio(link_s, stop.usual_s)
        metres = stop.offset - arrays.stops[stop_row - 1].offset if stop_index else 0.0
        link.slowness, link.position = link_s / (link_s + 0.3 * metres + 10), stop_index / pattern.stop_count
        link.upstream, link.downstream = upstream, 0
        upstream += 0.4 * (link.medium_term + link.in_progress - upstream)
        if number:
            links[number - 1].downstream = link.medium_term + link.in_progress
        remaining_ratio = 1.0 if number else 1 - compute_done_ratio(fix, stop)
        base_s[number] = link_s * remaining_ratio if stop.link >= 0 else fix.usual_s
        ahead_s += expected_s * remaining_ratio

        # The latest bus at each stop is the leader, until a stop's latest arrival precedes the leader's.
        node = state.nodes[stop.node]
        is_following = is_following and node.arrival >= leader_arrival
        if is_following:
            leader_arrival, gap_s = node.arrival, fix.located_at + ahead_s - node.arrival
        link.is_following = is_following
        link.gap, link.leader_gap = _encode_gap(gap_s, usual_s), _encode_gap(node.gap_s, usual_s)

        link.earliness = link.scheduled_excess = 0
        if len(batch.scheduled_s):
            scheduled_s = batch.scheduled_s[row]
            link.earliness = _compress_value(scheduled_s - ahead_s + fix.time - fix.located_at, 180.0)
            if number:
                scheduled_link_s = scheduled_s - batch.scheduled_s[row - 1]
                link.scheduled_excess = _compress_value(scheduled_link_s - link_s, link_s + 30)


@compile_kernel
def _extract_features(
    arrays: NetworkArrays,
    history: RouteHistory,
    state: RouteModelState,
    batch: RouteBatch,
    start: int,
    arrival_index: int,
    is_selected: np.ndarray,
    inputs: RouteInputs,
    buses: Rows[BusFeatures],
    links: Rows[LinkFeatures],
) -> int:
    """Fill `inputs`, of which `buses` and `links` are record views. Return the index of the next arrival."""
    bus_row = link_row = 0
    for index in range(start, start + len(is_selected)):
        fix, local_s = batch.fixes[index], batch.local_s[index]
        while arrival_index < len(batch.arrivals) and batch.arrivals[arrival_index].fix <= index:
            arrival = batch.arrivals[arrival_index]
            observe_arrival(arrays, history, state, arrival, local_s + arrival.arrival - fix.time)
            arrival_index += 1
        vehicle = state.vehicles[fix.vehicle]
        reset_stale_vehicle(vehicle, fix)
        if is_selected[index - start]:
            _fill_bus_features(arrays, history, state, fix, local_s, buses[bus_row])
            _fill_link_features(arrays, history, state, batch, index, links[link_row:], inputs.base_s[link_row:])
            inputs.lag_s[bus_row] = fix.time - fix.located_at
            bus_row, link_row = bus_row + 1, link_row + inputs.link_counts[bus_row]
        if fix.stop < 0:
            continue
        if fix.located_at > vehicle.located_at[0]:
            if fix.phase == RUNNING and 0 <= vehicle.visit <= fix.visit:
                observe_move(arrays, state.sections, fix, vehicle.visit, vehicle.done_ratio, vehicle.located_at[0])
            extend_trail(vehicle, fix)
        vehicle.visit, vehicle.done_ratio = fix.visit, compute_done_ratio(fix, arrays.stops[fix.stop])
    return arrival_index


def build_route_batch(tracking: TrackingResult, etas: Etas, timezone: str, has_timetable: bool) -> RouteBatch:
    scheduled_s = compute_scheduled_seconds(tracking, etas) if has_timetable else np.zeros(0)
    local_s = compute_service_seconds(tracking.fixes["time"], timezone)
    return RouteBatch(tracking.fixes, tracking.arrivals, local_s, etas.offsets, etas.stop, scheduled_s)


class RouteFeatureExtractor:
    """Maintains the route model's state and computes its inputs."""

    def __init__(self) -> None:
        self.state, self._arrival_index = create_state(), 0

    def extract_features(
        self, tracking: TrackingResult, history: RouteHistory, batch: RouteBatch, start: int, is_selected: np.ndarray
    ) -> RouteInputs:
        """Process `len(is_selected)` fixes from index `start`, and return the inputs of the selected ones.

        Each batch must be processed completely, in one call or in consecutive chunks.
        """
        inputs = RouteInputs.allocate_rows(np.diff(batch.offsets[start : start + len(is_selected) + 1])[is_selected])
        state, arrival_index = get_state_arrays(self.state, tracking), self._arrival_index if start else 0
        buses = BusFeatures.cast_rows(inputs.buses.ravel().view(BusFeatures.dtype))
        links = LinkFeatures.cast_rows(inputs.links.ravel().view(LinkFeatures.dtype))
        self._arrival_index = _extract_features(
            tracking.network_index.arrays,
            history,
            state,
            batch,
            start,
            arrival_index,
            is_selected,
            inputs,
            buses,
            links,
        )
        return inputs
