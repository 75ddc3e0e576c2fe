"""Updates what the trip forecast knows: each vehicle's progress, and the behaviour of terminals and timepoints."""

import math

import numpy as np

from ..assignment.matching import ORIGIN_STOP_COUNT
from ..jit import compile_step, to_int64
from ..network.index import NetworkArrays, PatternRow, get_stop_index, get_usual_s, get_visit_stop
from ..prediction.link_times import compute_time_ratio, estimate_link_s, observe_link_time
from ..schedule.service_day import DAY_S
from ..schedule.trips import get_end_time, get_origin, get_start_time, get_trip
from ..tracking.offsets import get_last_stop
from ..tracking.records import LAYOVER, RUNNING, Fix, StopEvent
from .departures import MAX_LAYOVER_S, observe_departure
from .records import ForecastContext, VehicleProgress
from .recovery import observe_recovery
from .successors import get_period, observe_journey_end, observe_successor

SLOW_SPEED_MPS = 3.0
END_ZONE_S = 420.0  # usual running time to the last stop, or a fifth of the pattern's if that is less


@compile_step
def compute_max_first_link_s(arrays: NetworkArrays, pattern: PatternRow) -> float:
    """Return an upper bound on the driving time to the second stop, whose usual time can include the layover."""
    return 60 + (get_visit_stop(arrays, pattern, 1).offset - get_visit_stop(arrays, pattern, 0).offset) / SLOW_SPEED_MPS


@compile_step
def _count_journey_end(context: ForecastContext, vehicle: VehicleProgress) -> None:
    if vehicle.counted_pattern < 0:
        vehicle.counted_pattern, vehicle.counted_end_at = vehicle.pattern, vehicle.end_at
        observe_journey_end(context.continuations[vehicle.pattern, get_period(vehicle.end_at)], vehicle.end_at)


@compile_step
def _record_position(
    context: ForecastContext, vehicle: VehicleProgress, stop: int, time: float, to_stop_s: float
) -> None:
    """Record that at `time` the vehicle is `to_stop_s` of usual running time before `stop`."""
    arrays = context.arrays
    vehicle.pattern = arrays.stops[stop].pattern
    pattern = arrays.patterns[vehicle.pattern]
    total_s = get_usual_s(arrays, pattern, get_last_stop(arrays, pattern).arrive_m)
    remaining_s = total_s - get_usual_s(arrays, pattern, arrays.stops[stop].arrive_m) + to_stop_s
    vehicle.stop_index, vehicle.running_at, vehicle.waiting_since = stop - pattern.first_stop, time, np.nan
    vehicle.end_at = time + remaining_s
    vehicle.is_near_end = not pattern.lap_m and remaining_s < min(END_ZONE_S, total_s / 5)
    if vehicle.is_near_end:
        _count_journey_end(context, vehicle)


@compile_step
def _start_journey(
    context: ForecastContext, vehicle: VehicleProgress, journey: int, trip: int, stop: int, due_at: float
) -> None:
    """Learn from the start of `journey`, whose first known stop is `stop`, reached at `due_at`."""
    arrays, schedule = context.arrays, context.schedule
    row = arrays.stops[stop]
    pattern = arrays.patterns[row.pattern]
    departed_at = due_at
    for stop_index in range(1, min(stop - pattern.first_stop, ORIGIN_STOP_COUNT) + 1):
        link_s = get_visit_stop(arrays, pattern, stop_index).usual_s
        departed_at -= min(link_s, compute_max_first_link_s(arrays, pattern)) if stop_index == 1 else link_s
    has_turned = vehicle.pattern >= 0 and vehicle.is_near_end and departed_at - vehicle.end_at < MAX_LAYOVER_S
    arrived_at = min(vehicle.end_at, departed_at) if has_turned else np.nan
    if has_turned:
        observe_successor(context.successors[vehicle.pattern], to_int64(row.pattern))
    if vehicle.counted_pattern >= 0 and departed_at - vehicle.counted_end_at < MAX_LAYOVER_S:
        counts = context.continuations[vehicle.counted_pattern, get_period(vehicle.counted_end_at)]
        counts.continued[0] += counts.day == vehicle.counted_end_at // DAY_S
    if stop - pattern.first_stop < ORIGIN_STOP_COUNT:
        if has_turned:
            observe_departure(context.layovers[pattern.direction], np.nan, np.nan, arrived_at, departed_at)
        if trip >= 0 and get_trip(schedule, trip).pattern == row.pattern:
            sample = context.scheduled_delays[pattern.direction]
            observe_departure(sample, get_start_time(schedule, trip), vehicle.due_at, arrived_at, departed_at)
    vehicle.journey, vehicle.counted_pattern = journey, -1
    vehicle.due_at = get_end_time(schedule, trip) if trip >= 0 else np.nan


@compile_step
def _observe_schedule_recovery(context: ForecastContext, arrival: StopEvent) -> None:
    arrays, schedule = context.arrays, context.schedule
    stop, trip = arrays.stops[arrival.stop], get_trip(schedule, arrival.trip)
    stop_index = get_stop_index(arrays, arrays.patterns[trip.pattern], to_int64(stop.node))
    if stop_index <= 0:
        return
    pattern, now = arrays.patterns[stop.pattern], arrival.known_at
    time_ratio = compute_time_ratio(context.link_times, pattern, now)
    extra_s = arrival.link_s - estimate_link_s(context.link_times, stop, pattern, time_ratio, now)
    due_at = get_origin(schedule, arrival.trip) + schedule.stop_times[trip.first_stop_time + stop_index].arrival_s
    stop_kind = to_int64(schedule.stop_times[trip.first_stop_time + stop_index - 1].kind)
    route_sums = context.route_recovery[pattern.route, stop_kind]
    gap_s = due_at - (arrival.arrival - extra_s)
    observe_recovery(route_sums, context.link_recovery[stop.link], stop_kind, gap_s, extra_s)


@compile_step
def observe_arrival(context: ForecastContext, arrival: StopEvent) -> None:
    vehicle, stop = context.vehicles[arrival.vehicle], to_int64(arrival.stop)
    if arrival.journey != vehicle.journey:
        _start_journey(context, vehicle, arrival.journey, arrival.trip, stop, arrival.arrival)
    if arrival.trip >= 0 and context.arrays.stops[stop].link >= 0 and not math.isnan(arrival.link_s):
        _observe_schedule_recovery(context, arrival)
    observe_link_time(context.arrays, context.link_times, arrival)
    _record_position(context, vehicle, stop, arrival.arrival, 0.0)
    vehicle.stop_index += 1


@compile_step
def observe_fix(context: ForecastContext, fix: Fix) -> None:
    vehicle = context.vehicles[fix.vehicle]
    if fix.phase == RUNNING:
        stop, to_stop_s = to_int64(fix.stop), float(fix.usual_s)
        if fix.journey != vehicle.journey:
            _start_journey(context, vehicle, fix.journey, fix.trip, stop, fix.located_at + to_stop_s)
        _record_position(context, vehicle, stop, fix.located_at, to_stop_s)
    elif fix.phase == LAYOVER and math.isnan(vehicle.waiting_since):
        vehicle.waiting_since = fix.time
