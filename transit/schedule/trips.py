"""The schedule as flat arrays for compiled code: trips, their stop times, blocks and service days.

A *dated trip* is one trip on one service day, packed into an integer: the day since 1970 in the high 32 bits, and the
trip's index in the low ones. Trip indexes follow the order of the patterns, so a network revision preserves them.
"""

from collections import defaultdict
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from ..jit import compile_step, to_int64
from ..network.index import KeyIndex, NetworkArrays, NetworkIndex, cache_per_index, get_stop_index
from ..network.model import TIMEPOINT, PatternSchedule
from ..records import Bool, Float32, Float64, Int8, Int32, Record, Rows
from .service_day import DAY_S, EPOCH_DATE, compute_service_origin

NO_TRIP = -1
END_OF_BLOCK = -2  # in place of a next trip: the bus pulls in
PLAIN_STOP, TIMEPOINT_STOP, DWELL_STOP = STOP_KINDS = range(3)
MAX_TIMEPOINT_RATIO = 0.5
MIN_SCHEDULED_DWELL_S = 60.0
TRIP_INDEX_BITS = 32
TRIP_INDEX_MASK = (1 << TRIP_INDEX_BITS) - 1


class TripRow(Record):
    """One scheduled trip. Times are seconds from the origin of its service day."""

    start_s: Float64
    end_s: Float64
    pattern: Int32
    first_stop_time: Int32
    service: Int32
    next_in_block: Int32  # the block's next trip by start time, of any service, or -1
    next_with_id: Int32  # another trip with the same trip_id, from frequencies.txt or another feed version, or -1
    first_version: Int32  # the earliest trip with its route and trip_id (and start time, if it is frequency-based)
    has_block: Bool
    is_frequency: Bool  # from frequencies.txt
    is_retired: Bool


class StopTimeRow(Record):
    """One stop of one trip. Times are seconds from the origin of the service day."""

    arrival_s: Float32
    departure_s: Float32
    kind: Int8  # PLAIN_STOP, TIMEPOINT_STOP or DWELL_STOP
    flags: Int8  # see `PatternSchedule.stop_flags`


class ScheduleArrays(NamedTuple):
    """The arrays that compiled code reads."""

    trips: Rows[TripRow]
    stop_times: Rows[StopTimeRow]
    first_trips: np.ndarray  # [pattern]: its first trip's index, followed by the trip count. Trips are in start order.
    is_running: np.ndarray  # [service, day - first_day]
    origins: np.ndarray  # [day - first_day]: the timestamp from which the day's times count
    first_day: int

    def get_origins(self, dated_trips: np.ndarray) -> np.ndarray:
        """Return the timestamp from which the times of each of `dated_trips` count. None may be negative."""
        return self.origins[(dated_trips >> TRIP_INDEX_BITS) - self.first_day]


class TripIndex:
    """Numbers the scheduled trips of a network, and holds its `ScheduleArrays`. Falsy if there are none."""

    def __init__(self, network_index: NetworkIndex) -> None:
        network, self._network_arrays = network_index.network, network_index.arrays
        schedules = [pattern.schedule for pattern in network.patterns if pattern.schedule]
        self.trip_ids = [trip_id for schedule in schedules for trip_id in schedule.trips]
        self.block_ids = [block for schedule in schedules for block in schedule.blocks or [""] * len(schedule.trips)]

        services: KeyIndex[bytes] = KeyIndex()
        trips = _build_trip_table(network_index, services)
        routes = network_index.arrays.patterns["route"][trips["pattern"]].tolist()
        operators = [operator for operator, _ in network_index.routes]
        _link_blocks(trips, self.trip_ids, self.block_ids, [operators[route] for route in routes])
        _link_versions(trips, self.trip_ids, routes)
        self._first_trips_by_id = _link_trip_ids(trips, self.trip_ids, routes)

        parts = [StopTimeRow.create_rows(0), *map(_build_stop_time_rows, schedules)]
        stop_times = StopTimeRow.cast_rows(np.concatenate(parts, dtype=StopTimeRow.dtype))
        first_trips = np.searchsorted(trips["pattern"], np.arange(len(network.patterns) + 1))
        self.arrays = ScheduleArrays(trips, stop_times, first_trips, *_build_calendar(services, network.timezone))

    def __bool__(self) -> bool:
        return bool(self.trip_ids)

    def get_trips_by_id(self, route: int) -> dict[str, int]:
        """Return the index of the first trip with each trip_id on `route`."""
        return self._first_trips_by_id.get(route, {})

    def get_trip_keys(self, dated_trips: np.ndarray) -> np.ndarray:
        """Return `get_trip_key` of each of `dated_trips`."""
        keys, is_trip = dated_trips.copy(), dated_trips >= 0
        trips = dated_trips[is_trip] & TRIP_INDEX_MASK
        keys[is_trip] += self.arrays.trips["first_version"][trips] - trips
        return keys

    def find_stop_times(self, dated_trips: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return the row in `stop_times` of each of `dated_trips` at `stops`, which may be another pattern's, or -1."""
        if not self:
            return np.full(len(stops), -1)
        arrays, trip_indexes = self._network_arrays, np.maximum(dated_trips, 0) & TRIP_INDEX_MASK
        patterns, nodes = self.arrays.trips["pattern"][trip_indexes], arrays.stops["node"][stops]
        is_valid = (dated_trips >= 0) & (stops >= 0)
        is_valid &= arrays.nodes["direction"][nodes] == arrays.patterns["direction"][patterns]
        ranks = arrays.patterns["first_rank"][patterns] + arrays.nodes["rank"][nodes]
        stop_indexes = arrays.stop_indexes[np.where(is_valid, ranks, 0)]
        rows = self.arrays.trips["first_stop_time"][trip_indexes] + stop_indexes
        return np.where(is_valid & (stop_indexes >= 0), rows, -1)

    def get_scheduled_times(self, dated_trips: np.ndarray, stops: np.ndarray, field: str = "arrival_s") -> np.ndarray:
        """Return the timestamp of each of `dated_trips` at `stops`, or NaN. `field` is a time of StopTimeRow."""
        rows, times = self.find_stop_times(dated_trips, stops), np.full(len(stops), np.nan)
        is_scheduled = rows >= 0
        origins = self.arrays.get_origins(dated_trips[is_scheduled])
        times[is_scheduled] = origins + self.arrays.stop_times[field][rows[is_scheduled]]
        return times


get_trip_index = cache_per_index(TripIndex)


def _build_trip_table(network_index: NetworkIndex, services: KeyIndex[bytes]) -> Rows[TripRow]:
    """Return the trips of every pattern, and add their distinct sets of service days to `services`."""
    patterns = network_index.network.patterns
    parts = [
        _build_trip_rows(index, pattern.schedule, services)
        for index, pattern in enumerate(patterns)
        if pattern.schedule
    ]
    trips = TripRow.cast_rows(np.concatenate([TripRow.create_rows(0), *parts], dtype=TripRow.dtype))
    stop_counts = network_index.arrays.patterns["stop_count"][trips["pattern"]]
    trips["first_stop_time"] = np.cumsum(stop_counts) - stop_counts
    trips["is_retired"] = np.array([pattern.is_retired for pattern in patterns], bool)[trips["pattern"]]
    return trips


def _link_blocks(trips: Rows[TripRow], trip_ids: list[str], block_ids: list[str], operators: list[str]) -> None:
    """Set `has_block` and `next_in_block` in `trips`."""
    blocks: dict[tuple[str, str], list[int]] = defaultdict(list)
    for trip, block_id in enumerate(block_ids):
        if block_id:
            blocks[operators[trip], block_id].append(trip)
    starts_s, is_retired = trips["start_s"].tolist(), trips["is_retired"].tolist()
    has_block, next_in_block = trips["has_block"], trips["next_in_block"]
    for block_trips in blocks.values():
        # The id breaks ties, because the order of patterns differs between partitions.
        block_trips.sort(key=lambda trip: (starts_s[trip], trip_ids[trip]))
        next_in_block[block_trips[:-1]] = block_trips[1:]
        # An export that gives each trip a block of its own says nothing about what follows.
        has_block[block_trips] = len({trip_ids[trip] for trip in block_trips if not is_retired[trip]}) > 1


def _link_versions(trips: Rows[TripRow], trip_ids: list[str], routes: list[int]) -> None:
    """Set `first_version` in `trips`."""
    first_versions: dict[tuple[int, str, float], int] = {}
    keys = zip(routes, trip_ids, (trips["start_s"] * trips["is_frequency"]).tolist(), strict=True)
    trips["first_version"] = [first_versions.setdefault(key, trip) for trip, key in enumerate(keys)]


def _link_trip_ids(trips: Rows[TripRow], trip_ids: list[str], routes: list[int]) -> dict[int, dict[str, int]]:
    """Set `next_with_id` in the `trips` that are not retired, and return the first of them by route and trip_id."""
    first_trips: dict[int, dict[str, int]] = {}
    next_with_id = trips["next_with_id"]
    for trip in np.flatnonzero(~trips["is_retired"])[::-1].tolist():
        route_trips = first_trips.setdefault(routes[trip], {})
        next_with_id[trip] = route_trips.get(trip_ids[trip], -1)
        route_trips[trip_ids[trip]] = trip
    return first_trips


def _build_calendar(services: KeyIndex[bytes], timezone: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Return `is_running`, `origins` and `first_day` of ScheduleArrays."""
    service_days = [np.frombuffer(days, np.int64) for days in services]
    all_days = np.concatenate([np.zeros(0, np.int64), *service_days])
    days = range(int(all_days.min()), int(all_days.max()) + 1) if len(all_days) else range(0)
    is_running = np.zeros((len(services), len(days)), bool)
    for service, running_days in enumerate(service_days):
        is_running[service, running_days - days.start] = True
    origins = np.array([compute_service_origin(EPOCH_DATE + timedelta(day), timezone) for day in days], float)
    return is_running, origins, days.start


def _build_trip_rows(pattern: int, schedule: PatternSchedule, services: KeyIndex[bytes]) -> Rows[TripRow]:
    trips = TripRow.create_rows(len(schedule.trips))
    trips["start_s"], trips["end_s"], trips["pattern"] = schedule.times[:, 0], schedule.times[:, -1], pattern
    service_indexes = [services.add_key(np.asarray(days, np.int64).tobytes()) for days in schedule.service_days]
    trips["service"] = np.array(service_indexes)[schedule.services]
    trips["next_in_block"] = trips["next_with_id"] = -1
    trips["is_frequency"] = schedule.frequency_types if schedule.frequency_types is not None else False
    return trips


def _build_stop_time_rows(schedule: PatternSchedule) -> np.ndarray:
    rows = StopTimeRow.create_rows(schedule.times.shape)
    dwells_s = 0 if schedule.dwells_s is None else schedule.dwells_s
    rows["arrival_s"], rows["departure_s"] = schedule.times, schedule.times + dwells_s
    rows["flags"] = TIMEPOINT if schedule.stop_flags is None else schedule.stop_flags
    # Many feeds mark nearly every stop as a timepoint, which then says nothing about where drivers wait.
    is_timepoint = rows["flags"] & TIMEPOINT > 0
    is_selective = is_timepoint.mean(axis=1, keepdims=True) <= MAX_TIMEPOINT_RATIO
    rows["kind"] = np.where(
        dwells_s >= MIN_SCHEDULED_DWELL_S, DWELL_STOP, TIMEPOINT_STOP * (is_timepoint & is_selective)
    )
    return rows.ravel()


@compile_step
def get_trip(schedule: ScheduleArrays, dated_trip: int) -> TripRow:
    return schedule.trips[dated_trip & TRIP_INDEX_MASK]


@compile_step
def get_trip_key(schedule: ScheduleArrays, dated_trip: int) -> int:
    """Return the first version of `dated_trip`, which identifies it across network revisions. Negative stays so."""
    if dated_trip < 0:
        return dated_trip
    return (dated_trip & ~TRIP_INDEX_MASK) + get_trip(schedule, dated_trip).first_version


@compile_step
def get_origin(schedule: ScheduleArrays, dated_trip: int) -> float:
    """Return the timestamp from which the times of `dated_trip` count."""
    return schedule.origins[(dated_trip >> TRIP_INDEX_BITS) - schedule.first_day]


@compile_step
def get_start_time(schedule: ScheduleArrays, dated_trip: int) -> float:
    return get_origin(schedule, dated_trip) + get_trip(schedule, dated_trip).start_s


@compile_step
def get_end_time(schedule: ScheduleArrays, dated_trip: int) -> float:
    return get_origin(schedule, dated_trip) + get_trip(schedule, dated_trip).end_s


@compile_step
def get_dated_trip(schedule: ScheduleArrays, trip: int, day: int) -> int:
    """Return the trip with index `trip` on `day`, or NO_TRIP if it does not run then."""
    row, day_index = schedule.trips[trip], day - schedule.first_day
    if row.is_retired or not 0 <= day_index < len(schedule.origins) or not schedule.is_running[row.service, day_index]:
        return NO_TRIP
    return (day << TRIP_INDEX_BITS) + trip


@compile_step
def get_service_day_range(time: float) -> range:
    """Return the service days whose trips can be under way at `time`, in any zone and with times up to 48:00."""
    return range(int(time // DAY_S) - 2, int(time // DAY_S) + 2)


@compile_step
def get_scheduled_arrival(arrays: NetworkArrays, schedule: ScheduleArrays, dated_trip: int, node: int) -> float:
    """Return the timestamp at which `dated_trip` is due at `node`, or NaN if it does not serve it."""
    trip = get_trip(schedule, dated_trip)
    stop_index = get_stop_index(arrays, arrays.patterns[trip.pattern], node)
    if stop_index < 0:
        return np.nan
    return get_origin(schedule, dated_trip) + schedule.stop_times[trip.first_stop_time + stop_index].arrival_s


@compile_step
def find_first_trip(schedule: ScheduleArrays, pattern: int, day: int, time: float) -> int:
    """Return the index of the first trip of `pattern` that would start on `day` at `time` or later."""
    low, high = schedule.first_trips[pattern], schedule.first_trips[pattern + 1]
    if not 0 <= day - schedule.first_day < len(schedule.origins):
        return high
    start_s = time - schedule.origins[day - schedule.first_day]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if schedule.trips[middle].start_s < start_s else (low, middle)
    return low


@compile_step
def find_next_in_block(schedule: ScheduleArrays, dated_trip: int) -> int:
    """Return the dated trip that follows `dated_trip` in its block, END_OF_BLOCK, or NO_TRIP if it has no block."""
    trip = get_trip(schedule, dated_trip)
    if not trip.has_block:
        return NO_TRIP
    candidate = to_int64(trip.next_in_block)
    while candidate >= 0:
        next_trip = get_dated_trip(schedule, candidate, dated_trip >> TRIP_INDEX_BITS)
        # Trips that overlap by half are duplicates, or another bus's under the same block_id.
        if next_trip >= 0 and schedule.trips[candidate].start_s > (trip.start_s + trip.end_s) / 2:
            return next_trip
        candidate = to_int64(schedule.trips[candidate].next_in_block)
    return END_OF_BLOCK
