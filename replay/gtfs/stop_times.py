"""Each trip's stop times from stop_times.txt, with invalid rows and times removed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.network.geometry import Plane, compute_offsets
from ...transit.network.model import NO_DROP_OFF, NO_PICKUP, TIMEPOINT
from ...transit.schedule.service_day import DAY_S
from .calendar import parse_seconds
from .defects import DefectLog
from .files import GtfsFeed

MAX_MIDNIGHT_LINK_S = 3 * 3600
MAX_ROUNDING_S = 120.0  # a time this much earlier than the previous one is a rounding error, not a defect
MAX_SPEED_MPS = 55.0


class TripStopTimes(NamedTuple):
    trip_id: str
    stop_indices: np.ndarray  # rows of stops.txt
    sequences: np.ndarray
    times: np.ndarray  # NaN where unknown
    start_s: float  # the trip's first time, even if that stop is omitted
    dwells_s: np.ndarray  # from each of `times` to the departure
    flags: np.ndarray  # see `PatternSchedule.stop_flags`


def read_stop_times(feed: GtfsFeed, stop_times: pa.Table) -> Iterator[TripStopTimes]:
    """Yield the trips that have at least two usable stops and one time."""
    defects, stops = feed.defects, feed.tables["stops"]
    table = stop_times.filter(stop_times["stop_id"].is_valid())  # rows with no stop are on-demand zones
    trips = table["trip_id"].combine_chunks().dictionary_encode()
    trip_codes, lines = trips.indices.to_numpy(), table["line"].to_numpy()
    sequences = table["stop_sequence"].to_numpy()
    stop_indices = pc.index_in(table["stop_id"], stops["stop_id"]).fill_null(-1).to_numpy()
    lat, lon = (np.append(stops[column].to_numpy(), np.nan) for column in ("stop_lat", "stop_lon"))
    is_located = ((np.abs(lat) <= 90) & (np.abs(lon) <= 180))[stop_indices]
    if not is_located.all():
        stop_id = table["stop_id"][is_located.argmin()].as_py()
        problem = f"stops.txt has no position for stop {stop_id!r}"
        defects.add_defect("stop_times", lines[~is_located], problem, "the stop is left out")
    arrivals, departures = (
        parse_seconds(table, "stop_times", column, defects) for column in ("arrival_time", "departure_time")
    )
    flags = _read_stop_flags(table, np.isfinite(np.fmin(arrivals, departures)))
    order = _order_rows(trip_codes, sequences, stop_indices, lines, defects)
    ends = np.cumsum(np.bincount(trip_codes[order], minlength=len(trips.dictionary)))
    outliers_by_itinerary: dict[bytes, np.ndarray] = {}
    unordered_lines, outlier_lines, unusable_lines = [], [], []
    for trip_id, rows in zip(trips.dictionary.to_pylist(), np.split(order, ends), strict=False):
        times = np.fmin(arrivals[rows], departures[rows])
        times[:1] = np.fmax(times[:1], departures[rows[:1]])
        timed_indices = np.flatnonzero(np.isfinite(times))
        if len(timed_indices) > 1 and np.diff(times[timed_indices]).min() < -MAX_ROUNDING_S:
            times[timed_indices] = _repair_order(times[timed_indices])
            unordered_lines += lines[rows[timed_indices][np.isnan(times[timed_indices])]].tolist()
        start_s = np.fmin.reduce(times, initial=np.nan)
        rows, times = rows[is_located[rows]], times[is_located[rows]]
        indices = stop_indices[rows]
        if (outliers := outliers_by_itinerary.get(key := indices.tobytes())) is None:
            outliers = outliers_by_itinerary[key] = _find_outlier_stops(lat[indices], lon[indices], times)
        if len(outliers):
            outlier_lines += lines[rows[outliers]].tolist()
            rows, times = np.delete(rows, outliers), np.delete(times, outliers)
        if len(rows) > 1 and not np.isnan(times).all():
            dwells_s = np.fmax(departures[rows] - times, 0)
            yield TripStopTimes(trip_id, stop_indices[rows], sequences[rows], times, start_s, dwells_s, flags[rows])
        else:
            unusable_lines += lines[rows[:1]].tolist()
    remedy = "it is estimated from the other stops"
    defects.add_defect("stop_times", unordered_lines, "the time is out of order in its trip", remedy)
    defects.add_defect("stop_times", outlier_lines, "the stop is too far away to reach in the time given")
    defects.add_defect("stop_times", unusable_lines, "the trip has no time, or fewer than two stops")


def _read_stop_flags(table: pa.Table, has_time: np.ndarray) -> np.ndarray:
    """Return the flags of each row. A time is exact unless its `timepoint` is 0."""

    def has_value(column: str, value: str) -> np.ndarray:
        return pc.equal(table[column], value).fill_null(False).to_numpy()

    flags = TIMEPOINT * (has_time & ~has_value("timepoint", "0"))
    flags |= NO_PICKUP * has_value("pickup_type", "1") | NO_DROP_OFF * has_value("drop_off_type", "1")
    return flags.astype(np.int8)


def _order_rows(
    trip_codes: np.ndarray, sequences: np.ndarray, stops: np.ndarray, lines: np.ndarray, defects: DefectLog
) -> np.ndarray:
    """Return the row indices by trip and stop_sequence, without repeats and rows that have no sequence."""
    defects.add_defect("stop_times", lines[np.isnan(sequences)], "the row has no stop_sequence")
    order = np.lexsort((sequences, trip_codes))
    order = order[np.isfinite(sequences[order])]
    is_repeat = np.zeros(len(order), bool)
    is_repeat[1:] = np.logical_and.reduce([np.diff(key[order]) == 0 for key in (trip_codes, sequences, stops)])
    defects.add_defect("stop_times", lines[order[is_repeat]], "the row repeats an earlier call")
    return order[~is_repeat]


def _repair_order(times: np.ndarray) -> np.ndarray:
    """Return `times` with the minimum number of values set to NaN for the rest to be in order."""
    # Some feeds restart from 00:00 at midnight, instead of continuing past 24:00.
    times = times + DAY_S * np.cumsum(np.diff(times, prepend=times[0]) < MAX_MIDNIGHT_LINK_S - DAY_S)
    # The longest non-decreasing subsequence. Ties go to the one with the smallest time span.
    scores, previous = np.ones(len(times)), np.full(len(times), -1)
    for index in range(1, len(times)):
        gaps = times[index] - times[:index]
        candidates = np.where(gaps >= -MAX_ROUNDING_S, scores[:index] - np.abs(gaps) / (100 * DAY_S), 0)
        if candidates.max() > 0:
            scores[index], previous[index] = candidates.max() + 1, candidates.argmax()
    repaired, index = np.full(len(times), np.nan), scores.argmax()
    while index >= 0:
        repaired[index], index = times[index], previous[index]
    return repaired


def _find_outlier_stops(lat: np.ndarray, lon: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the indices of stops that no bus could reach, though it could run the trip without them."""
    timed_indices = np.flatnonzero(np.isfinite(times))
    if len(times) < 3 or len(timed_indices) < 2:
        return np.zeros(0, int)
    points = Plane.from_coordinates(lat, lon).project_coordinates(lat, lon)
    # An untimed stop may be anywhere between the timed ones on either side, and an untimed end has no bound.
    earliest = np.fmax.accumulate(np.where(np.isnan(times), -np.inf, times))
    latest = np.fmin.accumulate(np.where(np.isnan(times), np.inf, times)[::-1])[::-1]

    def is_too_fast(step: int) -> np.ndarray:
        available_s = np.abs(latest[step:] - earliest[:-step]) + 60
        return np.abs(points[step:] - points[:-step]) > MAX_SPEED_MPS * available_s

    # An inner stop is a candidate if both of its links are too fast and bypassing it is not.
    is_fast_link = is_too_fast(1)
    is_first, is_last = is_fast_link[0] & ~is_fast_link[1], is_fast_link[-1] & ~is_fast_link[-2]
    candidates = np.flatnonzero(np.r_[is_first, is_fast_link[:-1] & is_fast_link[1:] & ~is_too_fast(2), is_last])
    # A wrong time is more common, so a stop counts as an outlier only if it doubles the trip's length.
    length_m = compute_offsets(points)[-1]
    return candidates[[length_m > 2 * compute_offsets(np.delete(points, index))[-1] for index in candidates]]
