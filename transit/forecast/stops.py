"""Writes the forecast for the stops of one trip."""

import math

import numpy as np

from ..jit import compile_step, to_int64
from ..network.index import StopRow, get_stop_index, get_visit_stop
from ..prediction.etas import SOURCE_LINKS, SOURCE_ROUTE, SOURCE_SPEED, SOURCE_USUAL, Etas
from ..prediction.link_times import (
    COMMON_STDDEV_RATIO,
    LINK_STDDEV_RATIO,
    MAX_LINK_AGE_S,
    Z_SCORE_90,
    compute_time_ratio,
    estimate_link_s,
)
from ..schedule.trips import DWELL_STOP, PLAIN_STOP, get_origin, get_trip
from ..tracking.records import Fix
from .learning import compute_max_first_link_s
from .records import Cursor, ForecastContext, TripEtas
from .recovery import predict_recovery_s

HORIZON_S = 3600.0
MAX_ROWS_PER_FIX = 256
MIN_LINK_RATIO = 0.5  # recovery shortens a link to no less than this ratio of its time


@compile_step
def _add_link_variance(cursor: Cursor, link_s: float, elapsed_s: float) -> None:
    """Widen the interval by one link, `elapsed_s` into the trip."""
    common_variance = COMMON_STDDEV_RATIO**2 * link_s * (link_s + 2 * elapsed_s)
    variance = Z_SCORE_90**2 * ((LINK_STDDEV_RATIO * link_s) ** 2 + common_variance)
    cursor.low_variance += variance
    cursor.high_variance += variance


@compile_step
def _apply_recovery(
    context: ForecastContext, stop: StopRow, stop_time: int, time_left_s: float, link_s: float, source: int
) -> float:
    """Return `link_s` adjusted for a bus that starts the link to `stop` with `time_left_s` until it is due there."""
    stop_kind = to_int64(context.schedule.stop_times[stop_time - 1].kind)
    # The route model has learned this itself, but a scheduled dwell binds whatever it predicts.
    if source == SOURCE_ROUTE and stop_kind != DWELL_STOP:
        return link_s
    route_sums = context.route_recovery[context.arrays.patterns[stop.pattern].route, stop_kind]
    recovery_s = predict_recovery_s(route_sums, context.link_recovery[stop.link], stop_kind, time_left_s - link_s)
    return max(link_s + recovery_s, MIN_LINK_RATIO * link_s)


@compile_step
def _delay_departure(context: ForecastContext, output: TripEtas, cursor: Cursor, stop_time: int) -> None:
    """If the latest row is a timepoint, put the link's spare time there. `cursor` is at the next stop."""
    previous, current = context.schedule.stop_times[stop_time - 1], context.schedule.stop_times[stop_time]
    if previous.kind != PLAIN_STOP:
        departure_s = cursor.seconds - (current.arrival_s - previous.departure_s)
        output.departure[cursor.row - 1] = max(output.departure[cursor.row - 1], departure_s)


@compile_step
def _write_row(output: TripEtas, cursor: Cursor, stop: int, source: int, dwell_s: float, min_s: float) -> None:
    """Write the cursor's time as the arrival at `stop`, no earlier than `min_s`."""
    row, cursor.seconds = cursor.row, max(cursor.seconds, min_s)
    output.stop[row], output.trip[row], output.source[row] = stop, cursor.trip, source
    output.seconds[row], output.departure[row] = cursor.seconds, cursor.seconds + dwell_s
    output.low[row] = max(cursor.seconds - math.sqrt(cursor.low_variance), min_s)
    output.high[row] = cursor.seconds + math.sqrt(cursor.high_variance)
    output.trips_ahead[row] = cursor.trips_ahead
    cursor.row += 1


@compile_step
def write_trip_etas(
    context: ForecastContext,
    fix: Fix,
    cursor: Cursor,
    etas: Etas,
    eta_rows: tuple[int, int],
    output: TripEtas,
    max_row: int,
) -> bool:
    """Write a row for each stop of `cursor.pattern` from `cursor.stop_index` on. Return whether they reach its end.

    The rows of `etas` in the range `eta_rows` give the times for as long as their stops match. If that range is empty,
    `cursor.seconds` is the arrival at the first stop. Stops that a bus is estimated to have passed get no row.
    """
    arrays, schedule, now = context.arrays, context.schedule, fix.received
    pattern, (eta_row, end_eta_row) = arrays.patterns[cursor.pattern], eta_rows
    # What is learned about another route may be on another partition, so its schedule alone is used.
    is_same_route = pattern.route == fix.route
    first_stop_time = -1
    if cursor.trip >= 0 and get_trip(schedule, cursor.trip).pattern == cursor.pattern:
        first_stop_time = get_trip(schedule, cursor.trip).first_stop_time
    origin_s = get_origin(schedule, cursor.trip) - fix.time if first_stop_time >= 0 else np.nan
    time_ratio = compute_time_ratio(context.link_times, pattern, now) if is_same_route else 1.0
    source = SOURCE_USUAL if pattern.has_pace else SOURCE_SPEED
    first_row, start_s, previous_eta_s, min_s = cursor.row, cursor.seconds, 0.0, now - fix.time
    alternative = arrays.patterns[cursor.alternative if cursor.alternative >= 0 else cursor.pattern]
    first_stop_index = to_int64(cursor.stop_index)
    end_index = first_stop_index + pattern.stop_count if pattern.lap_m else pattern.stop_count
    for stop_index in range(first_stop_index, end_index):
        stop = get_visit_stop(arrays, pattern, stop_index)
        row_source, link_s, stop_time = source, 0.0, first_stop_time + stop_index
        has_eta = eta_row < end_eta_row and arrays.stops[etas.stop[eta_row]].node == stop.node
        if has_eta:
            eta_s, row_source = float(etas.seconds[eta_row]), etas.source[eta_row]
            link_s, previous_eta_s = eta_s - previous_eta_s, eta_s
            cursor.low_variance = (eta_s - etas.low[eta_row]) ** 2
            cursor.high_variance = (etas.high[eta_row] - eta_s) ** 2
            eta_row += 1
        elif stop_index > first_stop_index:
            eta_row = end_eta_row
            if is_same_route:
                link_s = estimate_link_s(context.link_times, stop, pattern, time_ratio, now)
                if stop_index == 1:
                    link_s = min(link_s, compute_max_first_link_s(arrays, pattern))
                if now - context.link_times.links[stop.link].updated_at < MAX_LINK_AGE_S:
                    row_source = source = SOURCE_LINKS
            else:
                link_s = schedule.stop_times[stop_time].arrival_s - schedule.stop_times[stop_time - 1].arrival_s
            _add_link_variance(cursor, link_s, cursor.seconds - start_s)

        is_leaving_stop = stop_index > first_stop_index or (has_eta and fix.at_stop)
        if first_stop_time >= 0 and is_same_route and stop_index and is_leaving_stop:
            time_left_s = origin_s + schedule.stop_times[stop_time].arrival_s - cursor.seconds
            link_s = _apply_recovery(context, stop, stop_time, time_left_s, link_s, to_int64(row_source))
        cursor.seconds += link_s
        if cursor.row > first_row:
            if first_stop_time >= 0 and stop_index > 1:
                _delay_departure(context, output, cursor, stop_time)
            output.departure[cursor.row - 1] = min(output.departure[cursor.row - 1], cursor.seconds)
        if (cursor.seconds > HORIZON_S and cursor.row > max_row - MAX_ROWS_PER_FIX) or cursor.row == max_row:
            return False
        is_passed = cursor.seconds < min_s and not has_eta and cursor.row == first_row
        if not is_passed and get_stop_index(arrays, alternative, to_int64(stop.node)) >= 0:
            network_stop = pattern.first_stop + stop_index - (stop_index >= pattern.stop_count) * pattern.stop_count
            dwell_s = np.nan if stop_index == end_index - 1 and not pattern.lap_m else context.dwells_s[network_stop]
            _write_row(output, cursor, network_stop, to_int64(row_source), dwell_s, min_s)
    return not pattern.lap_m
