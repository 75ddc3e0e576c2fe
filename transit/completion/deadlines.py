"""Lists the scheduled trips whose deadline has passed, each once."""

import numpy as np

from ..network.index import NetworkIndex, cache_per_index
from ..schedule.service_day import DAY_S, compute_service_seconds
from ..schedule.trips import TRIP_INDEX_BITS, TRIP_INDEX_MASK, ScheduleArrays, get_trip_index
from ..state import State

DEADLINE_S = 3600.0  # after a trip's scheduled end; no bus is assigned to a trip this late


def compute_trip_times(schedule: ScheduleArrays, dated_trips: np.ndarray, field: str) -> np.ndarray:
    """Return the timestamp of `field`, "start_s" or "end_s", for each of `dated_trips`, or NaN for no trip."""
    times, trips = np.full(len(dated_trips), np.nan), dated_trips[dated_trips >= 0]
    origins = schedule.get_origins(trips)
    times[dated_trips >= 0] = origins + schedule.trips[field][trips & TRIP_INDEX_MASK]
    return times


def compute_deadlines(schedule: ScheduleArrays, dated_trips: np.ndarray) -> np.ndarray:
    return compute_trip_times(schedule, dated_trips, "end_s") + DEADLINE_S


def compute_service_day(times: np.ndarray, network_index: NetworkIndex) -> np.ndarray:
    """Return the service day of each of `times`, or NaN if it is not finite."""
    return compute_service_seconds(times, network_index.network.timezone) // DAY_S


class _TripOrder:
    """The trips of a network in order of their scheduled end, and the first copy of each."""

    def __init__(self, network_index: NetworkIndex) -> None:
        trips = get_trip_index(network_index).arrays.trips
        self.by_end = np.argsort(trips["end_s"], kind="stable")
        self.ends_s = trips["end_s"][self.by_end]
        self.routes = network_index.arrays.patterns["route"][trips["pattern"]]
        # Unlike `first_version`, this separates versions whose times differ, since a row reports those times.
        keys = np.column_stack([trips[name] for name in ("first_version", "start_s", "end_s")])
        _, first_indexes, codes = np.unique(keys, return_index=True, return_inverse=True, axis=0)
        self.first_copies = first_indexes[codes]


_get_trip_order = cache_per_index(_TripOrder)


def get_first_copies(network_index: NetworkIndex, dated_trips: np.ndarray) -> np.ndarray:
    """Return `dated_trips`, with a trip that a later GTFS version repeats replaced by its first version."""
    indexes = dated_trips & TRIP_INDEX_MASK
    return dated_trips - indexes + _get_trip_order(network_index).first_copies[indexes]


class DueTripFinder:
    """Lists a route's trips from the service day of its first fix.

    A shard's read-only copy of another partition's route has no fixes, so its trips are listed by that partition alone.
    """

    def __init__(self) -> None:
        # By pattern: the stream times of the network revisions that added and retired it.
        self.state = State(added_at=np.full(1, np.nan), retired_at=np.full(1, np.inf))
        self._network_index: NetworkIndex | None = None

    def find_due_trips(
        self,
        network_index: NetworkIndex,
        first_seen_at: np.ndarray,
        previous_time: float,
        stream_time: float,
        epoch_start: float,
    ) -> np.ndarray:
        """Return the dated trips that became due from `previous_time` to before `stream_time`, in order.

        `first_seen_at` is by route. At the end of the feed, the rest of the last service day is due.
        `epoch_start` is the last stream time of the previous network epoch, or -inf. Later trips are listed from there.
        """
        schedule, order = get_trip_index(network_index).arrays, _get_trip_order(network_index)
        added_at, retired_at = self._update_patterns(network_index, previous_time)
        new_times = first_seen_at[(first_seen_at >= previous_time) & np.isfinite(first_seen_at)]
        # A route's first fix also makes the earlier trips of its service day due.
        start = max(previous_time, first_seen_at.min(initial=np.inf))
        start = min(start, new_times.min(initial=np.inf) - 2 * DAY_S) - DEADLINE_S
        end = (stream_time if np.isfinite(stream_time) else previous_time + 3 * DAY_S) - DEADLINE_S
        parts = [np.zeros(0, np.int64)]
        for day_index in range(*np.searchsorted(schedule.origins, [start - order.ends_s[-1] - 1, end + 1])):
            bounds = np.searchsorted(order.ends_s, np.array([start - 1, end + 1]) - schedule.origins[day_index])
            indexes = order.by_end[slice(*bounds)]
            indexes = indexes[schedule.is_running[schedule.trips["service"][indexes], day_index]]
            parts.append(((schedule.first_day + day_index) << TRIP_INDEX_BITS) + indexes)
        if not len(trips := np.concatenate(parts)):
            return trips

        days, indexes = trips >> TRIP_INDEX_BITS, trips & TRIP_INDEX_MASK
        routes, patterns = order.routes[indexes], schedule.trips["pattern"][indexes]
        starts, ends = (compute_trip_times(schedule, trips, field) for field in ("start_s", "end_s"))
        due_at = np.maximum(ends + DEADLINE_S, first_seen_at[routes])
        is_due = (due_at >= previous_time) & (due_at < stream_time)
        is_listed = ends >= first_seen_at[routes]
        if epoch_start == -np.inf:
            is_listed |= days >= compute_service_day(first_seen_at, network_index)[routes]
        else:
            is_listed |= (starts > epoch_start) & (ends >= first_seen_at[routes] - DAY_S)
        is_due &= is_listed
        is_due &= (starts >= added_at[patterns]) & (starts < retired_at[patterns])
        if not np.isfinite(stream_time):
            last_day = compute_service_day(np.array([previous_time]), network_index)
            is_due &= (days <= last_day) | (starts <= previous_time)
        return np.unique(get_first_copies(network_index, trips[is_due]))

    def _update_patterns(self, network_index: NetworkIndex, previous_time: float) -> tuple[np.ndarray, np.ndarray]:
        patterns = network_index.network.patterns
        added_at, retired_at = (self.state.get_rows(name, len(patterns)) for name in ("added_at", "retired_at"))
        if network_index is not self._network_index or np.isnan(added_at[-1]):
            self._network_index = network_index
            added_at[np.isnan(added_at)] = previous_time
            retired_at[np.isposinf(retired_at) & [pattern.is_retired for pattern in patterns]] = previous_time
        return added_at, retired_at
