"""Resolves the trip_id, start_date and start_time of pings to scheduled trips."""

import math
from collections.abc import Callable
from datetime import date

import numpy as np
import pyarrow as pa

from ..jit import compile_step, to_int64
from ..network.labels import lookup_code
from ..records import Rows
from ..schedule.service_day import DAY_S, EPOCH_DATE
from ..schedule.trips import NO_TRIP, ScheduleArrays, get_dated_trip, get_origin, get_service_day_range, get_trip_index
from ..tracking.tracker import TrackingResult
from .records import NO_ID, UNKNOWN_ID, ReportedTrip

MAX_NAMED_DEVIATION_S = 3 * 3600.0
OTHER_DAY_COST_S = 1.0  # so start_date only decides between trips that fit equally


def build_reported_trips(tracking: TrackingResult) -> Rows[ReportedTrip]:
    """Return a row for each fix of `tracking`."""
    reported_trips = ReportedTrip.create_rows(len(tracking.fixes))
    reported_trips["first_trip"] = _find_first_trips(tracking)
    for field, column, parse, default in (
        ("start_day", "start_date", _parse_start_day, -1),
        ("start_s", "start_time", _parse_start_seconds, np.nan),
    ):
        reported_trips[field] = default
        if (pings := tracking.pings) is not None and pings[column].null_count < len(pings):
            reported_trips[field] = _parse_column(pings[column], parse, default)[tracking.fixes["ping"]]
    return reported_trips


def _find_first_trips(tracking: TrackingResult) -> np.ndarray:
    """Return `first_trip` of each fix. Each distinct pair of route and trip id is looked up once."""
    trip_index, route_count = get_trip_index(tracking.network_index), len(tracking.network_index.routes) + 1
    encoded = tracking.trip_ids.dictionary_encode("encode")
    trip_ids = encoded.dictionary.to_pylist()
    keys = encoded.indices.to_numpy().astype(np.int64) * route_count + tracking.fixes["route"] + 1
    distinct_keys, indexes = np.unique(keys, return_inverse=True)

    def find_first_trip(key: int) -> int:
        if not (trip_id := trip_ids[key // route_count]):
            return NO_ID
        trip = lookup_code(trip_index.get_trips_by_id(key % route_count - 1), trip_id)
        return UNKNOWN_ID if trip < 0 else trip

    return np.array(list(map(find_first_trip, distinct_keys.tolist())), np.int32)[indexes]


def _parse_column(column: pa.ChunkedArray, parse: Callable[[str], int], default: float) -> np.ndarray:
    """Return `parse` of each value of `column`, or `default` where it is null or malformed."""

    def parse_value(text: str | None) -> float:
        try:
            return parse(text) if text else default
        except ValueError:
            return default

    encoded = column.combine_chunks().dictionary_encode("encode")
    return np.array(list(map(parse_value, encoded.dictionary.to_pylist())))[encoded.indices.to_numpy()]


def _parse_start_day(text: str) -> int:
    return (date.fromisoformat(text) - EPOCH_DATE).days


def _parse_start_seconds(text: str) -> int:
    hours, minutes, seconds = map(int, text.split(":"))
    return 3600 * hours + 60 * minutes + seconds


@compile_step
def is_frequency_template(schedule: ScheduleArrays, reported: ReportedTrip) -> bool:
    """Return whether `reported` has the id of frequency-based trips and no start_time, so it gives only a pattern."""
    return (
        reported.first_trip >= 0 and schedule.trips[reported.first_trip].is_frequency and math.isnan(reported.start_s)
    )


@compile_step
def find_named_trip(schedule: ScheduleArrays, reported: ReportedTrip, time: float) -> int:
    """Return the dated trip that `reported` names at `time`, or NO_TRIP."""
    if is_frequency_template(schedule, reported):
        return NO_TRIP
    best_trip, min_cost_s, index = NO_TRIP, np.inf, to_int64(reported.first_trip)
    while index >= 0:
        trip = schedule.trips[index]
        for day in get_service_day_range(time):
            dated_trip = get_dated_trip(schedule, index, day)
            if dated_trip < 0:
                continue
            elapsed_s = time - get_origin(schedule, dated_trip)
            if not trip.start_s - MAX_NAMED_DEVIATION_S <= elapsed_s <= trip.end_s + MAX_NAMED_DEVIATION_S:
                continue
            cost_s = abs(elapsed_s - trip.start_s)
            if not math.isnan(reported.start_s):
                # Past midnight, feeds often give the calendar date and the time of day, so days are ignored here.
                cost_s = abs((reported.start_s - trip.start_s + DAY_S / 2) % DAY_S - DAY_S / 2)
            if reported.start_day >= 0 and reported.start_day != day:
                cost_s += OTHER_DAY_COST_S
            if cost_s < min_cost_s:
                best_trip, min_cost_s = dated_trip, cost_s
        index = to_int64(trip.next_with_id)
    return best_trip
