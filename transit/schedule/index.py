"""Vectorized queries of scheduled headways."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from ..network.index import NetworkIndex
from .service_day import DAY_S, EPOCH_DATE, compute_service_origin

MAX_HEADWAY_S = 7200.0  # a longer gap is a break in service
KEY_STRIDE_S = 16 * DAY_S  # separates the times of different nodes in one sorted array
_SENTINEL_KEY = 1 << 61


class ScheduleIndex:
    """The scheduled stop times of a network, by node. Falsy if it has none."""

    def __init__(self, network_index: NetworkIndex) -> None:
        self._network, self._arrays = network_index.network, network_index.arrays
        # The successor of a retired pattern has the same trips.
        self._schedules = {
            index: pattern.schedule
            for index, pattern in enumerate(self._network.patterns)
            if pattern.schedule and not pattern.is_retired
        }
        self._keys_by_day: dict[int, np.ndarray] = {}  # cache of the latest two UTC days

    def __bool__(self) -> bool:
        return bool(self._schedules)

    def compute_headways(self, nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the mean of the three scheduled headways around each of `times`, over all patterns at each of `nodes`.

        A single headway would vary widely where the trips of two branches are unevenly spaced. The result is NaN
        where nothing is scheduled.
        """
        result = np.full(len(nodes), np.nan)
        for utc_day, rows in self._group_by_day(times):
            keys, query_keys = self._get_day_keys(utc_day), _compute_keys(utc_day, nodes[rows], times[rows])
            window = keys[np.clip(np.searchsorted(keys, query_keys)[:, None] + np.arange(-2, 2), 0, len(keys) - 1)]
            gaps = np.diff(window)
            is_usable = (gaps <= MAX_HEADWAY_S) & (window[:, 1:] > keys[0]) & (window[:, :-1] < keys[-1])
            mean_s = (gaps * is_usable).sum(axis=1) / np.maximum(is_usable.sum(axis=1), 1)
            # During a break in service, adjacent headways apply only to a vehicle that is near a scheduled time.
            is_near = np.abs(window - query_keys[:, None]).min(axis=1) <= np.maximum(mean_s, 900)
            result[rows] = np.where((mean_s > 0) & (is_usable[:, 1] | is_near), mean_s, np.nan)
        return result

    def _group_by_day(self, times: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each UTC day in `times`, with the rows of the times on that day."""
        days = np.floor(times / DAY_S)
        for day in np.unique(days[np.isfinite(days)]) if self else ():
            yield int(day), np.flatnonzero(days == day)

    def _get_day_keys(self, utc_day: int) -> np.ndarray:
        if utc_day not in self._keys_by_day:
            self._keys_by_day = dict([*self._keys_by_day.items(), (utc_day, self._build_day_keys(utc_day))][-2:])
        return self._keys_by_day[utc_day]

    def _build_day_keys(self, utc_day: int) -> np.ndarray:
        """Return the sorted keys of the stop times within six hours of `utc_day`, between two sentinels.

        A service day may start 14 hours before it, and its trips may end a day later.
        """
        parts = [np.array([-_SENTINEL_KEY, _SENTINEL_KEY])]
        # Trips that leave together for the same stops are one departure, which feeds often list twice.
        departures: dict[bytes, set[float]] = defaultdict(set)
        for day in range(utc_day - 2, utc_day + 2):
            origin = compute_service_origin(EPOCH_DATE + timedelta(day), self._network.timezone)
            for index, schedule in self._schedules.items():
                is_running = np.array([day in days for days in schedule.service_days])[schedule.services]
                scheduled_at = schedule.times + origin
                is_included = is_running[:, None] & (np.abs(scheduled_at - (utc_day + 0.5) * DAY_S) < 0.75 * DAY_S)
                first_stop = self._arrays.patterns["first_stop"][index]
                nodes = self._arrays.stops["node"][first_stop : first_stop + scheduled_at.shape[1]]
                departure_times = departures[nodes.tobytes()]
                for row in np.flatnonzero(is_included.any(axis=1)).tolist():
                    is_included[row] &= scheduled_at[row, 0] not in departure_times
                    departure_times.add(scheduled_at[row, 0])
                parts.append(_compute_keys(utc_day, nodes, scheduled_at)[is_included])
        return np.sort(np.concatenate(parts))


def _compute_keys(utc_day: int, nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return integer keys that sort by node, then by time."""
    return nodes.astype(np.int64) * KEY_STRIDE_S + np.rint(times - utc_day * DAY_S).astype(np.int64)
