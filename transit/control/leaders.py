"""Orders each direction's running buses after a batch, and finds each bus's leader and the gap to it.

A Situation is as of one bus's fix, so after an overtaking two situations may each have the other bus as the leader. A
Spacing is as of one moment for all the buses, and is what the live page draws and labels.
"""

import numpy as np

from ..jit import compile_step, to_int64
from ..network.index import NetworkArrays, get_stop_index, get_visit_stop
from .gaps import compute_lead_m, get_distance_m, is_leading
from .headways import count_stops_to, find_last_arrival
from .records import MAX_RECENT_ARRIVALS, BusState, ControlState, Spacing


@compile_step
def _get_next_node(arrays: NetworkArrays, bus: BusState) -> int:
    return to_int64(get_visit_stop(arrays, arrays.patterns[bus.pattern], to_int64(bus.stop_index)).node)


@compile_step
def _collect_members(state: ControlState, route: int, direction: int, members: np.ndarray) -> int:
    """Fill `members` with the slots of the direction's running buses, latest `located_at` first. Return the count."""
    count = 0
    for entry in range(state.route_offsets[route], state.route_offsets[route + 1]):
        slot: int = state.route_slots[entry]
        bus = state.buses[slot]
        if bus.direction != direction or not bus.is_running:
            continue
        index = count
        while index > 0:
            other: BusState = state.buses[members[index - 1]]
            # Ties are broken by journey, because slots differ between workers.
            if (-other.located_at, other.journey) < (-bus.located_at, bus.journey):
                break
            members[index] = members[index - 1]
            index -= 1
        members[index] = slot
        count += 1
    return count


@compile_step
def _compute_offset_m(arrays: NetworkArrays, state: ControlState, members: np.ndarray, rank: int) -> float:
    """Return the metres that put `members[rank]` just beyond every more recently located bus that it leads.

    Comparing buses in pairs can give a cycle; their positions with these offsets always give an order.
    """
    bus: BusState = state.buses[members[rank]]
    offset_m = 0.0
    slot: int
    for slot in members[:rank]:
        newer = state.buses[slot]
        stop_count = count_stops_to(arrays, bus, _get_next_node(arrays, newer))
        if stop_count >= 0 and is_leading(bus, newer, compute_lead_m(arrays, newer, to_int64(0), bus, stop_count)):
            behind_m = get_distance_m(arrays, bus, stop_count) - (newer.distance - state.spacings[slot].offset_m)
            offset_m = max(offset_m, behind_m + 1 / (rank + 1))
    return offset_m


@compile_step
def _get_separation_m(arrays: NetworkArrays, state: ControlState, slot: int, other_slot: int) -> float:
    """Return how far `other_slot` is ahead of `slot`, or NaN if it does not serve that bus's next stop.

    On a ring, the result is negative if it has yet to reach the stop and is behind, as on a line.
    """
    bus, other = state.buses[slot], state.buses[other_slot]
    node = _get_next_node(arrays, bus)
    stop_index = get_stop_index(arrays, arrays.patterns[other.pattern], node)
    if stop_index < 0:
        return np.nan
    stop_count = max(count_stops_to(arrays, other, node), stop_index - other.stop_index)
    other_distance_m = get_distance_m(arrays, other, stop_count) - state.spacings[other_slot].offset_m
    return bus.distance - state.spacings[slot].offset_m - other_distance_m


@compile_step
def _find_nearest_ahead(arrays: NetworkArrays, state: ControlState, members: np.ndarray, rank: int) -> int:
    """Return the slot of the next bus after `members[rank]` in the order, or -1."""
    nearest, min_separation_m = -1, np.inf
    slot: int
    for other_rank, slot in enumerate(members):
        if other_rank == rank:
            continue
        separation_m = _get_separation_m(arrays, state, members[rank], slot)
        is_ahead = separation_m > 0 or (separation_m == 0 and other_rank < rank)
        lap_m = arrays.patterns[state.buses[slot].pattern].lap_m
        if lap_m and not is_ahead:
            separation_m, is_ahead = lap_m - -separation_m % lap_m, True
        if is_ahead and separation_m <= min_separation_m:
            nearest, min_separation_m = slot, separation_m
    return nearest


@compile_step
def _is_behind_slot(arrays: NetworkArrays, state: ControlState, slot: int, other_slot: int) -> bool:
    """Return whether `other_slot`, which has arrived at the next stop of `slot`, is behind it in the order."""
    lap_m = arrays.patterns[state.buses[other_slot].pattern].lap_m
    return _get_separation_m(arrays, state, slot, other_slot) + lap_m < 0


@compile_step
def _find_slot(state: ControlState, members: np.ndarray, journey: int) -> int:
    slot: int
    for slot in members:
        if state.buses[slot].journey == journey:
            return slot
    return -1


@compile_step
def _find_leader(arrays: NetworkArrays, state: ControlState, members: np.ndarray, rank: int) -> tuple[int, float]:
    """Return the leader of `members[rank]`, and the time between their arrivals at that bus's next stop."""
    slot: int = members[rank]
    bus, nearest = state.buses[slot], _find_nearest_ahead(arrays, state, members, rank)
    node, due_at = _get_next_node(arrays, bus), bus.time + bus.etas[0]
    if nearest >= 0:
        other = state.buses[nearest]
        stop_count = count_stops_to(arrays, other, node)
        if 0 <= stop_count < other.eta_count and _get_separation_m(arrays, state, slot, nearest) >= 0:
            return nearest, max(0.0, due_at - other.time - other.etas[stop_count])

    # The last bus to serve the stop is the leader, unless there has been an overtaking since.
    leader, gap_s = to_int64(-1), np.nan
    for index in range(MAX_RECENT_ARRIVALS):
        if find_last_arrival(arrays, state, bus, node, due_at, index) != index:
            continue
        arrival_slot = _find_slot(state, members, state.nodes[node].journeys[index])
        if arrival_slot >= 0 and arrival_slot != slot and _is_behind_slot(arrays, state, slot, arrival_slot):
            continue
        if np.isnan(gap_s) or (arrival_slot >= 0 and arrival_slot == nearest):
            leader = arrival_slot if arrival_slot != slot else -1
            gap_s = max(0.0, due_at - state.nodes[node].arrivals[index])
        if arrival_slot < 0 or arrival_slot == nearest:
            break
    return leader, gap_s


@compile_step
def update_spacings(arrays: NetworkArrays, state: ControlState) -> None:
    """Recompute `state.spacings` in the directions whose buses have changed."""
    spacings, is_outdated, scratch = state.spacings, state.is_outdated, state.members
    for slot in range(len(spacings)):
        bus, spacing = state.buses[slot], spacings[slot]
        direction = bus.direction if bus.is_running else -1
        if direction != spacing.direction or (direction >= 0 and bus.time != spacing.time):
            for changed_direction in (to_int64(direction), to_int64(spacing.direction)):
                if changed_direction >= 0:
                    is_outdated[changed_direction] = True
            spacing.direction, spacing.time = direction, bus.time
            spacing.leader, spacing.gap_ahead_s, spacing.offset_m = -1, np.nan, 0.0
    for slot in range(len(spacings)):
        direction = to_int64(spacings[slot].direction)
        if direction < 0 or not is_outdated[direction]:
            continue
        is_outdated[direction] = False
        members = scratch[: _collect_members(state, to_int64(state.buses[slot].route), direction, scratch)]
        for rank, member in enumerate(members):
            spacings[member].offset_m = _compute_offset_m(arrays, state, members, rank)
        for rank, member in enumerate(members):
            spacing: Spacing = spacings[member]
            spacing.leader, spacing.gap_ahead_s = _find_leader(arrays, state, members, rank)
