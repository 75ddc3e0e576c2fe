"""The control stage's compiled loop: each fix updates its route, and produces headways and the bus's situation."""

import math

import numpy as np

from ..jit import compile_kernel, compile_step, to_int64
from ..network.index import NetworkArrays
from ..prediction.etas import Etas
from ..records import Rows
from ..settings import ControlSettings, HeadwaySettings, TrackingSettings
from ..tracking.records import ORIGIN, RUNNING, STARTING, Fix, StopEvent
from .gaps import fill_gaps_and_load
from .headways import flush_pending_headways, get_nominal_headway_s, record_arrival
from .hold_context import compute_hold_context, record_load
from .leaders import update_spacings
from .records import MAX_STORED_ETAS, BusState, ControlState, RouteState, Situation

TIMEOUT_POLL_COUNT = 2.5
MIN_SPEED_VALID_S = 60.0  # the minimum time over which a bus's latest speed can extrapolate its position


@compile_step
def _expire_buses(
    arrays: NetworkArrays, state: ControlState, route: int, now: float, settings: HeadwaySettings
) -> None:
    """Drop the buses of `route` that timed out before `now`, in order and each as of its deadline."""
    while True:
        earliest_slot = -1
        for entry in range(state.route_offsets[route], state.route_offsets[route + 1]):
            slot: int = state.route_slots[entry]
            bus = state.buses[slot]
            if bus.direction >= 0 and bus.timeout_at < now:
                earliest = state.buses[slot if earliest_slot < 0 else earliest_slot]
                if (bus.timeout_at, bus.journey) <= (earliest.timeout_at, earliest.journey):
                    earliest_slot = slot
        if earliest_slot < 0:
            return
        bus = state.buses[earliest_slot]
        direction, bus.direction = bus.direction, -1
        flush_pending_headways(arrays, state, route, direction, earliest_slot, bus.timeout_at, settings)


@compile_step
def _update_route(route: RouteState, fix: Fix, settings: HeadwaySettings) -> None:
    if not math.isnan(fix.poll_s):
        route.poll_s = fix.poll_s
    if fix.received - route.last_seen_at > max(settings.outage_s, TIMEOUT_POLL_COUNT * route.poll_s):
        route.online_since = fix.time
    route.last_seen_at = fix.received


@compile_step
def _update_bus(arrays: NetworkArrays, bus: BusState, fix: Fix, etas: Etas, fix_index: int) -> None:
    if bus.journey != fix.journey:
        bus.journey, bus.crowding, bus.load = fix.journey, np.nan, np.nan
    bus.route, bus.direction, bus.is_running = fix.route, -1, fix.phase == RUNNING
    if fix.phase < STARTING:
        return
    pattern = arrays.patterns[fix.pattern]
    bus.direction, bus.pattern, bus.stop_index = pattern.direction, fix.pattern, fix.stop - pattern.first_stop
    bus.time, bus.located_at, bus.distance = fix.time, fix.located_at, fix.distance
    bus.speed, bus.speed_valid_s = fix.speed, max(fix.still_s, fix.poll_s, MIN_SPEED_VALID_S)
    first_row = etas.offsets[fix_index]
    bus.eta_count = min(etas.offsets[fix_index + 1] - first_row, MAX_STORED_ETAS)
    for index in range(bus.eta_count):
        bus.etas[index] = etas.seconds[first_row + index]
        bus.interval_widths[index] = etas.high[first_row + index] - etas.low[first_row + index]


@compile_kernel
def update_vehicles(
    arrays: NetworkArrays,
    state: ControlState,
    fixes: Rows[Fix],
    arrivals: Rows[StopEvent],
    etas: Etas,
    scheduled_s: tuple[np.ndarray, np.ndarray],
    situations: Rows[Situation],
    stream_time: float,
    settings: tuple[TrackingSettings, HeadwaySettings, ControlSettings],
) -> None:
    """Apply `fixes` and `arrivals` to `state` in order, and fill in one row of `situations` for each fix.

    `scheduled_s` has the timetable's headway for each fix and for each arrival.
    """
    tracking_settings, headway_settings, control_settings = settings
    arrival_index = 0
    for index in range(len(fixes)):
        fix, situation = fixes[index], situations[index]
        route, slot = to_int64(fix.route), to_int64(fix.vehicle)
        bus = state.buses[slot]
        if math.isnan(fix.poll_s):  # the vehicle's first fix: the slot may have been another vehicle's
            bus.journeys[:] = bus.arrival_node = -1
        if route < 0:
            continue
        _expire_buses(arrays, state, route, fix.received, headway_settings)
        _update_route(state.routes[route], fix, headway_settings)
        previous_direction, moved_m = bus.direction, fix.speed * (fix.time - bus.time)
        _update_bus(arrays, bus, fix, etas, index)
        timeout_s = max(control_settings.silent_s, TIMEOUT_POLL_COUNT * state.routes[route].poll_s)
        # Never beyond the tracker's timeout, after which the slot may be reused for another vehicle.
        bus.timeout_at = situation.silent_at = fix.received + min(timeout_s, tracking_settings.run_timeout_s)

        while arrival_index < len(arrivals) and arrivals[arrival_index].fix <= index:
            arrival = arrivals[arrival_index]
            pattern = arrays.patterns[arrays.stops[arrival.stop].pattern]
            direction = pattern.direction
            # On a ring, a bus that departs from its terminal has already been counted arriving there.
            if arrival.method != ORIGIN or not pattern.lap_m:
                record_arrival(arrays, state, arrival, scheduled_s[1][arrival_index], headway_settings)
            arrival_index += 1
            if arrival_index == len(arrivals) or arrivals[arrival_index].fix > index or direction != previous_direction:
                flush_pending_headways(arrays, state, route, direction, slot, fix.received, headway_settings)
        if previous_direction >= 0:
            flush_pending_headways(arrays, state, route, previous_direction, slot, fix.received, headway_settings)
        if bus.is_running:
            node = arrays.stops[fix.stop].node
            situation.nominal_s = get_nominal_headway_s(arrays, state, node, scheduled_s[0][index], fix.received)
            fill_gaps_and_load(arrays, state, fix, moved_m if moved_m >= 0 else 0.0, situation, control_settings)
            if not fix.at_stop:
                record_load(state.nodes[node], fix.load)
            compute_hold_context(arrays, state, fix, situation, tracking_settings.run_timeout_s, control_settings)
    for route in range(len(state.routes)):
        _expire_buses(arrays, state, route, stream_time, headway_settings)
    update_spacings(arrays, state)
