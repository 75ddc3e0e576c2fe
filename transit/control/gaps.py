"""Computes the inputs of a policy: a bus's gaps to its leader and follower, and its load."""

import math

import numpy as np

from ..jit import compile_step, to_int64
from ..network.index import DEFAULT_SPEED_MPS, NetworkArrays, get_visit_stop
from ..settings import ControlSettings
from ..tracking.offsets import get_stop_m
from ..tracking.records import Fix
from .headways import count_stops_to, find_last_arrival
from .records import BusState, ControlState, Situation

NO_ETA_GAP_S = 1e6
CROWDING_DECAY_M = 1500.0  # about the mean ride length, which is how far a gap continues to affect the load


@compile_step
def get_distance_m(arrays: NetworkArrays, bus: BusState, stop_count: int) -> float:
    """Return the metres to the stop that is `stop_count` after the bus's next one. Negative if it is passed."""
    pattern, visit = arrays.patterns[bus.pattern], bus.stop_index + stop_count
    return bus.distance + get_stop_m(arrays, pattern, visit) - get_visit_stop(arrays, pattern, bus.stop_index).offset


@compile_step
def compute_lead_m(arrays: NetworkArrays, bus: BusState, bus_stops: int, other: BusState, other_stops: int) -> float:
    """Return how far `bus` was ahead of `other` when `other` was last located. Negative if it was behind.

    Both are measured to a common stop, `bus_stops` and `other_stops` stops ahead of them. ETAs cannot order the buses,
    because an ETA assumes that a stationary bus departed as soon as it reported.
    """
    elapsed_s = bus.located_at - other.located_at
    measured_s = 0.0 if math.isnan(bus.speed) else min(elapsed_s, bus.speed_valid_s)
    driven_m = DEFAULT_SPEED_MPS * (elapsed_s - measured_s) + (bus.speed * measured_s if measured_s else 0.0)
    return get_distance_m(arrays, other, other_stops) - get_distance_m(arrays, bus, bus_stops) - driven_m


@compile_step
def is_leading(other: BusState, bus: BusState, behind_m: float) -> bool:
    """Return whether `other`, which is `behind_m` metres behind `bus`, leads it."""
    # Ties are broken by journey, because slots differ between workers.
    return behind_m < 0 or (behind_m == 0 and other.journey < bus.journey)


@compile_step
def _find_neighbours(arrays: NetworkArrays, state: ControlState, fix: Fix, node: int) -> tuple[float, int, int]:
    """Return the gap to a leader that has not reached `node`, the follower's slot, and its stop count to `node`."""
    bus = state.buses[fix.vehicle]
    gap_ahead_s, follower, min_lag_s, stops_behind = np.inf, -1, np.inf, 0
    for entry in range(state.route_offsets[bus.route], state.route_offsets[bus.route + 1]):
        slot: int = state.route_slots[entry]
        other = state.buses[slot]
        if other.direction != bus.direction or not other.is_running or slot == fix.vehicle:
            continue
        stop_count = count_stops_to(arrays, other, node)
        if stop_count < 0:
            continue
        lag_s = NO_ETA_GAP_S + stop_count
        if stop_count < other.eta_count:
            lag_s = other.time + other.etas[stop_count] - bus.time - bus.etas[0]
        if is_leading(other, bus, compute_lead_m(arrays, bus, to_int64(0), other, stop_count)):
            gap_ahead_s = min(gap_ahead_s, max(-lag_s, 0.0))
        elif lag_s < min_lag_s or (lag_s == min_lag_s and other.journey < state.buses[follower].journey):
            follower, min_lag_s, stops_behind = slot, lag_s, stop_count
    return gap_ahead_s, follower, stops_behind


@compile_step
def _predict_gap_s(leader: BusState, leader_stops: int, follower: BusState, follower_stops: int) -> float:
    return max(0.0, follower.time + follower.etas[follower_stops] - leader.time - leader.etas[leader_stops])


@compile_step
def _predict_gaps_behind(
    arrays: NetworkArrays, bus: BusState, follower: BusState, stops_behind: int, look_ahead: int
) -> tuple[float, float]:
    """Return the seconds to `follower` at the bus's next stop, and their minimum over `look_ahead` stops."""
    if stops_behind >= follower.eta_count:
        return np.inf, np.inf
    next_gap_s = min_gap_s = _predict_gap_s(bus, 0, follower, stops_behind)
    bus_pattern, follower_pattern = arrays.patterns[bus.pattern], arrays.patterns[follower.pattern]
    for ahead in range(1, min(look_ahead, bus.eta_count, follower.eta_count - stops_behind)):
        bus_stop = get_visit_stop(arrays, bus_pattern, bus.stop_index + ahead)
        follower_stop = get_visit_stop(arrays, follower_pattern, follower.stop_index + stops_behind + ahead)
        if bus_stop.node != follower_stop.node:
            break
        min_gap_s = min(min_gap_s, _predict_gap_s(bus, ahead, follower, stops_behind + ahead))
    return next_gap_s, min_gap_s


@compile_step
def fill_gaps_and_load(
    arrays: NetworkArrays,
    state: ControlState,
    fix: Fix,
    moved_m: float,
    situation: Situation,
    settings: ControlSettings,
) -> None:
    """Fill in the gaps and loads in the `situation` of a running bus, whose `nominal_s` is already set."""
    bus, node = state.buses[fix.vehicle], arrays.stops[fix.stop].node
    gap_ahead_s, follower, stops_behind = _find_neighbours(arrays, state, fix, node)
    due_at = bus.time + bus.etas[0]
    arrival_index = find_last_arrival(arrays, state, bus, to_int64(node), due_at, to_int64(0))
    if arrival_index >= 0:
        gap_ahead_s = min(gap_ahead_s, max(0.0, due_at - state.nodes[node].arrivals[arrival_index]))
    if gap_ahead_s < np.inf:
        situation.gap_ahead_s = gap_ahead_s

    crowding = situation.gap_ahead_s / situation.nominal_s
    if math.isnan(bus.crowding):
        bus.crowding = crowding
    elif not math.isnan(crowding):
        bus.crowding += (crowding - bus.crowding) * min(1.0, moved_m / CROWDING_DECAY_M)
    situation.load_estimated = bus.load_estimated = math.isnan(fix.load) or fix.load_estimated
    situation.load = bus.load = settings.typical_load * bus.crowding if math.isnan(fix.load) else fix.load

    if follower >= 0:
        other = state.buses[follower]
        situation.follower, situation.follower_load = follower, other.load
        situation.follower_load_estimated = other.load_estimated
        gaps = _predict_gaps_behind(arrays, bus, other, stops_behind, int(settings.look_ahead_stops))
        situation.gap_behind_s, situation.closest_behind_s = gaps
