"""The tracker's compiled loop: validates each ping, advances its vehicle's track, and writes a fix."""

import math

import numpy as np

from ..jit import compile_kernel, compile_step, to_int64
from ..network.index import NetworkArrays, get_lap_offset_m, get_visit_stop, has_visit
from ..records import Rows
from ..settings import TrackingSettings
from .imputation import end_journey
from .journey_progress import advance_journey, impute_turnaround, is_backtrack
from .journey_start import (
    LAYOVER_STATUS,
    has_departed,
    is_at_origin,
    is_awaiting_trip,
    is_near_terminal,
    is_on_other_pattern,
    start_journey,
    update_candidate,
)
from .offsets import get_arrive_m, get_travel_s
from .positioning import SPARSE_GAP_S, has_distance, has_geometry, is_next_stop
from .records import (
    ACCEPTED,
    LAYOVER,
    OFF_ROUTE,
    RUNNING,
    STARTING,
    UNCONFIRMED,
    EncodedPing,
    Fix,
    Track,
    TrackerOutput,
    TrackerState,
    VehicleState,
)
from .trips import is_overruled_by_trip, record_trip, resume_journey
from .validation import classify_ping, record_ping

BACKTRACK_TIMEOUT_S = 600.0  # a bus that stays behind its track for this long starts a new journey


@compile_step
def _expire_vehicle(
    state: TrackerState,
    output: TrackerOutput,
    slot: int,
    now: float,
    default_vehicle: VehicleState,
    settings: TrackingSettings,
) -> None:
    """Reset the vehicle in `slot` if it timed out before `now`. Its events are stamped with the deadline."""
    deadline = state.vehicles[slot].last_seen_at + settings.run_timeout_s
    if -np.inf < deadline < now:
        output.counts[0].now = deadline
        end_journey(output, state.tracks[slot], state.visits[slot])
        state.candidates[slot].pattern = -1
        state.vehicles[slot] = default_vehicle


@compile_step
def _update_tracks(
    arrays: NetworkArrays, state: TrackerState, output: TrackerOutput, ping: EncodedPing, settings: TrackingSettings
) -> None:
    """Apply an accepted `ping` to its vehicle's active track and candidate, and start or end a journey."""
    slot = ping.vehicle
    vehicle, visit = state.vehicles[slot], state.visits[slot]
    track, candidate = state.tracks[slot], state.candidates[slot]
    record_ping(vehicle, ping)
    record_trip(vehicle, ping)
    if ping.route < 0:
        return
    visit.vehicle = slot
    # A change of the feed's pattern or direction label restarts the candidate.
    label_code = ping.pattern if ping.pattern >= 0 else -2 - ping.direction
    if label_code != vehicle.label_code:
        vehicle.label_code, candidate.pattern = label_code, -1
    if ping.time - track.located_at > settings.run_timeout_s:
        end_journey(output, track, visit)
    if track.pattern >= 0 and advance_journey(arrays, output, track, visit, vehicle, ping, settings):
        candidate.pattern = -1
        if track.pattern >= 0:
            return

    if vehicle.has_labels and not ping.has_labels:
        # If the feed has stopped labelling this bus's trips, the bus is pulling in to the garage.
        candidate.pattern = -1
        return
    update_candidate(arrays, candidate, vehicle, ping, track.located_at, settings)
    if candidate.pattern < 0:
        return
    if track.pattern < 0 and is_awaiting_trip(arrays, candidate, ping):
        if is_on_other_pattern(arrays, candidate, ping):
            candidate.pattern = -1  # matched again at each ping, until it reaches its trip's pattern
        return
    if track.pattern >= 0:
        unmatched_s = ping.time - track.located_at
        if unmatched_s < BACKTRACK_TIMEOUT_S and is_backtrack(arrays, track, candidate):
            return
        if is_overruled_by_trip(vehicle, track, candidate) and not is_near_terminal(arrays, track):
            return
        if unmatched_s > SPARSE_GAP_S or has_departed(arrays, candidate, settings):
            impute_turnaround(arrays, output, track, visit, candidate, vehicle, settings)
            if candidate.is_extrapolated and not has_distance(ping) and is_near_terminal(arrays, candidate):
                return  # it may be laying over near the terminal, which the next fix will show
    if has_departed(arrays, candidate, settings):
        end_journey(output, track, visit)
        candidate.trip = vehicle.trip
        if ping.time - track.located_at <= settings.run_timeout_s:
            resume_journey(arrays, track, visit, candidate)
        state.tracks[slot] = candidate
        candidate.pattern, vehicle.is_off_route = -1, False
        start_journey(arrays, output, track, visit, settings)


@compile_step
def _classify_phase(
    arrays: NetworkArrays, track: Track, is_running: bool, ping: EncodedPing, settings: TrackingSettings
) -> int:
    """Return the phase of a bus on `track`, which is its active track if `is_running` and otherwise its candidate."""
    pattern = arrays.patterns[track.pattern]
    if ping.status == LAYOVER_STATUS or not has_visit(pattern, track.visit):
        return LAYOVER
    is_at_start = is_at_origin(arrays, track, track.position, settings)
    still_s = track.located_at - track.still_at
    if is_running:
        # These may be ordinary stops, so only a long standstill counts as a layover.
        is_layover = still_s >= 2 * settings.layover_s and (is_at_start or is_near_terminal(arrays, track))
        return LAYOVER if is_layover else RUNNING
    if has_geometry(pattern, ping) and not has_distance(ping):
        # GPS alone cannot distinguish a bus that is about to depart from one that is parked.
        return LAYOVER if is_at_start else UNCONFIRMED
    return LAYOVER if is_at_start and still_s >= settings.layover_s else STARTING


@compile_step
def _fill_fix(
    arrays: NetworkArrays, state: TrackerState, fix: Fix, ping: EncodedPing, settings: TrackingSettings
) -> None:
    """Fill in `fix` from `ping` and the vehicle's updated state."""
    vehicle = state.vehicles[ping.vehicle]
    fix.time, fix.received, fix.lat, fix.lon = ping.time, ping.received, ping.lat, ping.lon
    fix.vehicle, fix.route, fix.load = ping.vehicle, ping.route, ping.load
    fix.speed, fix.poll_s, fix.load_estimated = vehicle.speed, vehicle.poll_s, ping.load_estimated
    fix.phase, fix.journey, fix.at_stop = OFF_ROUTE, -1, False
    fix.pattern = fix.stop = fix.visit = -1
    fix.located_at = fix.arrived_at = fix.feed_eta = np.nan
    fix.position = fix.distance = fix.usual_s = fix.still_s = np.nan

    # A journey survives one unmatched fix, unless the bus is clearly off the route.
    active = state.tracks[ping.vehicle]
    is_unmatched = vehicle.unmatched_at > active.located_at
    is_lost = is_unmatched and (vehicle.is_off_route or ping.time - active.located_at > SPARSE_GAP_S)
    is_running = active.pattern >= 0 and not is_lost
    track = active if is_running else state.candidates[ping.vehicle]
    if track.pattern < 0:
        return
    phase = _classify_phase(arrays, track, is_running, ping, settings)
    if phase == UNCONFIRMED:
        fix.phase = phase
        return
    pattern = arrays.patterns[track.pattern]
    fix.phase, fix.journey, fix.pattern, fix.at_stop = phase, track.journey, track.pattern, track.at_stop
    fix.located_at, fix.still_s = track.located_at, track.located_at - track.still_at
    fix.position = track.position % pattern.lap_m if pattern.lap_m else track.position
    if not has_visit(pattern, track.visit):
        return
    stop, lap_offset_m = get_visit_stop(arrays, pattern, track.visit), get_lap_offset_m(pattern, track.visit)
    fix.stop, fix.visit = pattern.first_stop + track.visit % pattern.stop_count, track.visit + track.visit_shift
    fix.distance = stop.offset + lap_offset_m - track.position
    usual_s = get_travel_s(arrays, pattern, track.position, stop.arrive_m + lap_offset_m)
    fix.usual_s = max(usual_s, 0.0)
    visit = state.visits[ping.vehicle]
    if visit.journey == track.journey and visit.visit == fix.visit - 1:
        fix.arrived_at = visit.arrival
    if is_next_stop(stop, ping):
        fix.feed_eta = ping.feed_eta
    if math.isnan(ping.lat) and is_running and not math.isnan(fix.arrived_at):
        # With no coordinates, the speed is the mean since the last stop.
        previous_stop_m = get_arrive_m(arrays, pattern, track.visit - 1)
        fix.speed = (track.position - previous_stop_m) / max(track.located_at - fix.arrived_at, 1.0)


@compile_kernel
def track_pings(
    arrays: NetworkArrays,
    state: TrackerState,
    output: TrackerOutput,
    pings: Rows[EncodedPing],
    start: int,
    stream_time: float,
    max_step_events: int,
    default_vehicle: VehicleState,
    settings: TrackingSettings,
) -> int:
    """Process each ping and then each vehicle's timeout, while `output` has space for `max_step_events` more events.

    Begin at step `start`, and return the index of the first step that was not run.
    """
    counts, step_count = output.counts[0], len(pings) + len(state.vehicles)
    for index in range(start, step_count):
        if max(counts.arrivals, counts.stop_events) + max_step_events > len(output.arrivals):
            return index
        if index >= len(pings):
            _expire_vehicle(state, output, index - len(pings), stream_time, default_vehicle, settings)
            continue
        ping = pings[index]
        _expire_vehicle(state, output, to_int64(ping.vehicle), ping.received, default_vehicle, settings)
        counts.now = ping.received
        ping.outcome = classify_ping(state.vehicles[ping.vehicle], ping, settings)
        if ping.outcome == ACCEPTED:
            _update_tracks(arrays, state, output, ping, settings)
            fix = output.fixes[counts.fixes]
            fix.ping = index
            _fill_fix(arrays, state, fix, ping, settings)
            counts.fixes += 1
    return step_count
