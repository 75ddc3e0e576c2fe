"""Computes headways from arrivals, and the nominal headway that they are compared with.

Arrivals become known out of order, because buses report at different times. So a headway stays pending until every bus
that could have reached the stop first has reported or timed out.
"""

import math

import numpy as np

from ..jit import compile_step
from ..network.index import NetworkArrays, PatternRow, get_stop_index, get_usual_s
from ..settings import HeadwaySettings
from ..tracking.offsets import get_last_stop
from ..tracking.records import ORIGIN, StopEvent
from .records import (
    MAX_PENDING_HEADWAYS,
    MAX_RECENT_ARRIVALS,
    MAX_RECENT_JOURNEYS,
    BusState,
    ControlState,
    DirectionState,
    Headway,
    NodeState,
    PendingHeadway,
    RouteState,
)

MIN_HEADWAY_COUNT = 3  # at one stop since service resumed, before their mean substitutes for a timetable
NODE_DECAY = 0.99  # per headway
BRANCH_PRIOR_WEIGHT = 3.0  # in headways, of the prior that a stop has as many buses as the rest of its direction
MAX_REPEAT_S = 600.0  # a bus that is back at a stop after this long serves it again, even on a long route


@compile_step
def count_stops_to(arrays: NetworkArrays, bus: BusState, node: int) -> int:
    """Return the number of stops that `bus` has before `node`; negative if it has passed it or does not serve it."""
    pattern = arrays.patterns[bus.pattern]
    stop_index = get_stop_index(arrays, pattern, node)
    if stop_index < 0:
        return -1
    return stop_index - bus.stop_index + (pattern.stop_count if pattern.lap_m and stop_index < bus.stop_index else 0)


@compile_step
def is_same_bus_arrival(bus: BusState, journey: int, node: NodeState, index: int) -> bool:
    """Return whether `node.arrivals[index]` belongs to a journey that `bus` made before `journey`."""
    arrival_journey = node.journeys[index]
    return arrival_journey >= 0 and arrival_journey != journey and arrival_journey in bus.journeys


@compile_step
def get_repeat_window_s(arrays: NetworkArrays, pattern: PatternRow) -> float:
    """Return the time within which a bus that is back at a stop cannot have made another trip."""
    end_m = get_last_stop(arrays, pattern).offset
    return min(MAX_REPEAT_S, get_usual_s(arrays, pattern, end_m) / 2)


@compile_step
def find_last_arrival(
    arrays: NetworkArrays, state: ControlState, bus: BusState, node: int, time: float, start: int
) -> int:
    """Return the index of the arrival at `node` that precedes `bus`, due there at `time`, or -1.

    The search begins at index `start`. It skips a recent arrival of the same bus, and stops at an outage.
    """
    node_state = state.nodes[node]
    for index in range(start, MAX_RECENT_ARRIVALS):
        if node_state.arrivals[index] < state.routes[bus.route].online_since:
            break
        if not is_same_bus_arrival(bus, bus.journey, node_state, index):
            return index
        if time - node_state.arrivals[index] >= get_repeat_window_s(arrays, arrays.patterns[bus.pattern]):
            return index
    return -1


@compile_step
def _merge_repeated_arrival(arrays: NetworkArrays, state: ControlState, arrival: StopEvent) -> bool:
    """Merge `arrival` into the same bus's earlier arrival at the stop if both are one visit. Return whether it did.

    That happens when a journey starts where the previous one ended, and when the bus doubles back over a few stops.
    """
    stop, bus = arrays.stops[arrival.stop], state.buses[arrival.vehicle]
    node, has_stayed = state.nodes[stop.node], arrival.method == ORIGIN and bus.arrival_node == stop.node
    if bus.journeys[0] != arrival.journey:
        for index in range(MAX_RECENT_JOURNEYS - 1, 0, -1):
            bus.journeys[index] = bus.journeys[index - 1]
        bus.journeys[0] = arrival.journey
    bus.arrival_node = stop.node
    for index in range(MAX_RECENT_ARRIVALS):
        if is_same_bus_arrival(bus, arrival.journey, node, index):
            window_s = get_repeat_window_s(arrays, arrays.patterns[stop.pattern])
            if has_stayed or arrival.arrival - node.arrivals[index] < window_s:
                node.journeys[index] = arrival.journey
                return True
    return False


@compile_step
def get_nominal_headway_s(
    arrays: NetworkArrays, state: ControlState, node: int, scheduled_s: float, now: float
) -> float:
    """Return `scheduled_s` if it is known, else the direction's recent mean headway scaled to `node`, else NaN."""
    if not math.isnan(scheduled_s):
        return scheduled_s
    direction, node_state = state.directions[arrays.nodes[node].direction], state.nodes[node]
    if now > direction.valid_until:
        return np.nan
    mean_s = direction.total_s / direction.weight
    prior_s = BRANCH_PRIOR_WEIGHT * mean_s
    return mean_s * (node_state.total_s + prior_s) / (node_state.expected_s + prior_s)


@compile_step
def _update_mean_headway(
    direction: DirectionState, node: NodeState, headway_s: float, now: float, settings: HeadwaySettings
) -> None:
    decay = math.exp((direction.updated_at - now) / settings.memory_s)
    direction.weight, direction.total_s = direction.weight * decay + 1, direction.total_s * decay + headway_s
    if now - direction.updated_at > settings.longest_s:
        direction.resumed_at = now
    node.headway_count = node.headway_count + 1 if node.counted_at >= direction.resumed_at else 1
    direction.updated_at = node.counted_at = now
    if node.headway_count >= MIN_HEADWAY_COUNT or now <= direction.valid_until:
        direction.valid_until = now + settings.longest_s
        node.total_s = node.total_s * NODE_DECAY + headway_s
        node.expected_s = node.expected_s * NODE_DECAY + direction.total_s / direction.weight


@compile_step
def _emit_headway(
    arrays: NetworkArrays,
    state: ControlState,
    route: RouteState,
    pending: PendingHeadway,
    now: float,
    settings: HeadwaySettings,
) -> None:
    """Write the `pending` headway to `state.headways`, unless it spans an outage or a break in service."""
    node = state.nodes[pending.node]
    headway_s = np.nan
    for index in range(MAX_RECENT_ARRIVALS - 1):
        if node.arrivals[index] == pending.arrival and node.arrivals[index + 1] >= route.online_since:
            headway_s = pending.arrival - node.arrivals[index + 1]
            break
    node.emitted_at = max(node.emitted_at, pending.arrival)
    if not headway_s <= settings.longest_s:
        return
    _update_mean_headway(state.directions[arrays.nodes[pending.node].direction], node, headway_s, now, settings)
    row: Headway = state.headways[state.headway_count[0]]
    state.headway_count[0] += 1
    row.time, row.known_at, row.journey = pending.arrival, now, pending.journey
    row.vehicle, row.node, row.headway_s = pending.vehicle, pending.node, headway_s
    row.nominal_s = get_nominal_headway_s(arrays, state, pending.node, pending.scheduled_s, now)


@compile_step
def _find_blocker(arrays: NetworkArrays, state: ControlState, route: int, pending: PendingHeadway) -> int:
    """Return the slot of a bus that may have reached the stop before `pending` without reporting it yet, or -1."""
    direction = arrays.nodes[pending.node].direction
    blocker = -1
    for entry in range(state.route_offsets[route], state.route_offsets[route + 1]):
        slot: int = state.route_slots[entry]
        bus = state.buses[slot]
        if bus.direction == direction and bus.located_at < pending.arrival and slot != pending.vehicle:
            stop_count = count_stops_to(arrays, bus, pending.node)
            can_arrive = 0 <= stop_count < bus.eta_count and bus.located_at + bus.etas[stop_count] / 3 < pending.arrival
            # The choice must not depend on slots, which differ between workers.
            if can_arrive and (blocker < 0 or bus.journey < state.buses[blocker].journey):
                blocker = slot
    return blocker


@compile_step
def flush_pending_headways(
    arrays: NetworkArrays,
    state: ControlState,
    route: int,
    direction: int,
    updated_slot: int,
    now: float,
    settings: HeadwaySettings,
) -> None:
    """Emit the direction's pending headways that were blocked only by the vehicle in `updated_slot`, or by none."""
    pending_count = 0
    for index in range(state.directions[direction].pending_count):
        pending = state.pending_headways[direction, index]
        if pending.blocker == updated_slot or pending.blocker < 0:
            pending.blocker = _find_blocker(arrays, state, route, pending)
        if pending.blocker < 0:
            _emit_headway(arrays, state, state.routes[route], pending, now, settings)
        else:
            state.pending_headways[direction, pending_count] = pending
            pending_count += 1
    state.directions[direction].pending_count = pending_count


@compile_step
def record_arrival(
    arrays: NetworkArrays, state: ControlState, arrival: StopEvent, scheduled_s: float, settings: HeadwaySettings
) -> None:
    """Insert `arrival` into its node's recent arrivals, and queue its headway as pending."""
    stop = arrays.stops[arrival.stop]
    pattern, node = arrays.patterns[stop.pattern], state.nodes[stop.node]
    time = arrival.arrival
    position = MAX_RECENT_ARRIVALS - 1
    if _merge_repeated_arrival(arrays, state, arrival) or time < node.arrivals[position]:
        return
    while position > 0 and node.arrivals[position - 1] <= time:
        node.arrivals[position], node.journeys[position] = node.arrivals[position - 1], node.journeys[position - 1]
        position -= 1
    if position < MAX_RECENT_ARRIVALS - 1 and node.arrivals[position + 1] == time:
        time = np.nextafter(time, np.inf)  # keeps the times of simultaneous arrivals distinct
    node.arrivals[position], node.journeys[position] = time, arrival.journey
    if time < node.emitted_at:
        return  # the headway of a later bus has already covered this time

    direction = state.directions[pattern.direction]
    if direction.pending_count == MAX_PENDING_HEADWAYS:
        oldest = state.pending_headways[pattern.direction, 0]
        _emit_headway(arrays, state, state.routes[pattern.route], oldest, arrival.known_at, settings)
        for index in range(1, MAX_PENDING_HEADWAYS):
            state.pending_headways[pattern.direction, index - 1] = state.pending_headways[pattern.direction, index]
        direction.pending_count -= 1
    pending = state.pending_headways[pattern.direction, direction.pending_count]
    direction.pending_count += 1
    pending.arrival, pending.journey, pending.scheduled_s = time, arrival.journey, scheduled_s
    pending.node, pending.vehicle, pending.blocker = stop.node, arrival.vehicle, -1
