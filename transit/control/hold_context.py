"""Finds the next stop at which a bus can hold, and predicts the gaps and riders at its departure from there."""

import math

import numpy as np

from ..jit import compile_step, to_int64
from ..network.index import NetworkArrays, get_usual_s, get_visit_stop, has_visit
from ..settings import ControlSettings
from ..tracking.records import Fix
from .gaps import compute_lead_m, is_leading
from .headways import count_stops_to, find_last_arrival
from .records import FOLLOWER_COUNT, BusState, ControlState, NodeState, Situation

MIN_LOAD_WEIGHT = 0.05  # of one sample in a stop's usual load
UNREPORTED_GRACE_S = 300.0  # how long a timed-out bus is assumed to be still in service
INTERVAL_STDDEVS = 2.56  # standard deviations between the 10th and 90th percentiles


@compile_step
def record_load(node: NodeState, load: float) -> None:
    if not math.isnan(load):
        node.load_count += 1
        node.load += (load - node.load) * max(MIN_LOAD_WEIGHT, 1 / node.load_count)


@compile_step
def _find_hold_stop(
    arrays: NetworkArrays, state: ControlState, bus: BusState, fix: Fix, settings: ControlSettings
) -> int:
    """Return how many stops ahead the bus can hold, or -1.

    That is the first allowed stop that advice reaches in time, provided that a later fix might be too late for it.
    """
    pattern = arrays.patterns[bus.pattern]
    min_eta_s = fix.received - fix.time + settings.notice_s
    for stops_ahead in range(bus.eta_count - 1):
        if not bus.etas[stops_ahead] <= min_eta_s + 1.5 * max(fix.poll_s, 10.0):
            break
        visit = bus.stop_index + stops_ahead
        if bus.etas[stops_ahead] >= min_eta_s and state.is_hold_node[get_visit_stop(arrays, pattern, visit).node]:
            return stops_ahead
    return -1


@compile_step
def _insert_sorted_gap(gaps: np.ndarray, gap: float) -> None:
    """Insert `gap` into the ascending, NaN-padded `gaps`, dropping the largest if it is full."""
    for index in range(FOLLOWER_COUNT):
        if not gaps[index] <= gap:
            gaps[index], gap = gap, gaps[index]
        if math.isnan(gap):
            return


@compile_step
def _fill_departure_gaps(
    arrays: NetworkArrays, state: ControlState, fix: Fix, stops_ahead: int, situation: Situation, max_age_s: float
) -> None:
    """Set `leader_s` and `followers_s` in `situation` to the gaps at the stop that is `stops_ahead` after the next one.

    Set `stale` if a timed-out bus that reported within `max_age_s` may be the nearest on either side.
    """
    bus = state.buses[fix.vehicle]
    node = get_visit_stop(arrays, arrays.patterns[bus.pattern], bus.stop_index + stops_ahead).node
    due_at = bus.time + bus.etas[stops_ahead]
    arrival_index = find_last_arrival(arrays, state, bus, to_int64(node), due_at, to_int64(0))
    leader_s = max(due_at - state.nodes[node].arrivals[arrival_index], 0.0) if arrival_index >= 0 else np.inf
    unreported_ahead_s = unreported_behind_s = np.inf
    for entry in range(state.route_offsets[bus.route], state.route_offsets[bus.route + 1]):
        slot: int = state.route_slots[entry]
        other = state.buses[slot]
        is_timed_out = other.direction < 0 and other.is_running and fix.received - other.time < max_age_s
        if slot == fix.vehicle or not (other.direction == bus.direction or is_timed_out):
            continue
        stop_count = count_stops_to(arrays, other, node)
        if 0 <= stop_count < other.eta_count:
            gap_s = other.time + other.etas[stop_count] - due_at
            if is_timed_out:
                unreported_ahead_s = min(unreported_ahead_s, -gap_s if gap_s < 0 else np.inf)
                unreported_behind_s = min(unreported_behind_s, gap_s if gap_s >= 0 else np.inf)
            elif is_leading(other, bus, compute_lead_m(arrays, bus, stops_ahead, other, stop_count)):
                leader_s = min(leader_s, max(-gap_s, 0.0))
            else:
                _insert_sorted_gap(situation.followers_s, max(gap_s, 0.0))
    if leader_s < np.inf:
        situation.leader_s = leader_s
    is_follower_unreported = unreported_behind_s < np.inf and not situation.followers_s[0] < unreported_behind_s
    if unreported_ahead_s < leader_s or is_follower_unreported:
        situation.stale = True


@compile_step
def _impute_followers(situation: Situation) -> None:
    """Assume that each follower that has not left the terminal comes one nominal headway later.

    An overdue one stays unknown, because it may have been cancelled.
    """
    previous_s = 0.0
    for index in range(FOLLOWER_COUNT):
        if math.isnan(situation.followers_s[index]) and situation.from_start_s < previous_s + 2 * situation.nominal_s:
            situation.followers_s[index] = max(previous_s + situation.nominal_s, situation.from_start_s)
        previous_s = situation.followers_s[index]


@compile_step
def _estimate_riders_ahead(
    arrays: NetworkArrays, state: ControlState, bus: BusState, stops_ahead: int, settings: ControlSettings
) -> float:
    """Return the boardings after the hold stop in one nominal headway, with later stops discounted."""
    pattern = arrays.patterns[bus.pattern]
    riders, weight, previous_load = 0.0, 1.0, np.nan
    for visit in range(bus.stop_index + stops_ahead + 1, bus.stop_index + pattern.stop_count):
        if not has_visit(pattern, visit):
            break
        node = state.nodes[get_visit_stop(arrays, pattern, visit).node]
        load = node.load if node.load_count else settings.typical_load
        if not math.isnan(previous_load):
            riders += weight * (load - previous_load * (1 - 1 / settings.ride_stops))
            weight *= 1 - 1 / settings.reach_stops
        previous_load = load
    return max(riders, 0.0)


@compile_step
def compute_hold_context(
    arrays: NetworkArrays,
    state: ControlState,
    fix: Fix,
    situation: Situation,
    timeout_s: float,
    settings: ControlSettings,
) -> None:
    """Set `stale` in `situation`, and its hold fields if the bus is approaching a stop at which it can hold."""
    bus = state.buses[fix.vehicle]
    situation.stale = fix.received - fix.located_at > settings.stale_s or fix.poll_s > settings.stale_s
    if situation.follower >= 0 and fix.received - state.buses[situation.follower].located_at > settings.silent_s:
        situation.stale = True
    stops_ahead = _find_hold_stop(arrays, state, bus, fix, settings)
    if stops_ahead < 0:
        return
    pattern = arrays.patterns[bus.pattern]
    stop = get_visit_stop(arrays, pattern, bus.stop_index + stops_ahead)
    situation.hold_stop = pattern.first_stop + (bus.stop_index + stops_ahead) % pattern.stop_count
    situation.hold_visit = fix.visit + stops_ahead
    situation.from_start_s = get_usual_s(arrays, pattern, stop.depart_m)
    dwell_s = situation.from_start_s - get_usual_s(arrays, pattern, stop.arrive_m)
    situation.ready_at = fix.time + bus.etas[stops_ahead] + dwell_s
    situation.riders_ahead = _estimate_riders_ahead(arrays, state, bus, stops_ahead, settings)
    max_age_s = min(settings.silent_s + UNREPORTED_GRACE_S, timeout_s)
    _fill_departure_gaps(arrays, state, fix, stops_ahead + 1, situation, max_age_s)
    _impute_followers(situation)
    if situation.follower >= 0:
        other = state.buses[situation.follower]
        stop_count = min(max(count_stops_to(arrays, other, stop.node), 0), other.eta_count - 1)
        situation.doubt_s = other.interval_widths[stop_count] / INTERVAL_STDDEVS
    else:
        situation.doubt_s = 0.25 * situation.nominal_s
