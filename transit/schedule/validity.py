"""Detects pings on days for which their route has no scheduled service."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from ..network.model import Network
from ..timestamps import to_local_seconds, to_seconds
from .service_day import DAY_S

MAX_OVERNIGHT_S = 6 * 3600  # a ping this long after midnight may belong to the previous service day


def collect_service_days(network: Network) -> dict[str, np.ndarray]:
    """Return the days since 1970 that have trips, for every name and label of each scheduled route."""
    day_arrays: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for pattern in network.patterns:
        if (schedule := pattern.schedule) and not pattern.is_retired:
            used_days = [schedule.service_days[service] for service in np.unique(schedule.services)]
            for name in (pattern.route, *pattern.route_labels):
                day_arrays[name] |= {id(days): days for days in used_days}
    return {name: np.unique(np.concatenate([*arrays.values()])) for name, arrays in day_arrays.items()}


class ScheduleValidity:
    """Checks pings against the service days of a network. Falsy if the network has no schedule."""

    def __init__(self, network: Network) -> None:
        self._days, self._timezone = collect_service_days(network), network.timezone
        self._reported_days: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._days)

    def check_pings(self, tables: Iterable[pa.Table]) -> str | None:
        """Return a warning if `tables` have pings on days without service. Each day is reported once."""
        unscheduled = {pair for pings in tables if self and len(pings) for pair in self._find_unscheduled_days(pings)}
        if not unscheduled:
            return None
        routes, days = (sorted(set(column)) for column in zip(*unscheduled, strict=True))
        self._reported_days.update(days)
        route_text = f"route {routes[0]}" if len(routes) == 1 else f"{len(routes)} routes, such as {routes[0]},"
        day_text = ("" if len(days) == 1 else f"{len(days)} days from ") + _format_day_range(days)
        service_text = "Its calendar gives it no days at all"
        if len(route_days := self._days[routes[0]]):
            service_text = f"Its service is for {_format_day_range(route_days)}"
        return (
            f"The timetable has no trips for {route_text} on {day_text}, when buses ran. {service_text}."
            " Headways there are judged against their recent mean instead: give --gtfs a feed for those days."
        )

    def _find_unscheduled_days(self, pings: pa.Table) -> Iterable[tuple[str, int]]:
        routes = pings["route"].combine_chunks().dictionary_encode()
        names = routes.dictionary.to_pylist()
        intervals = (to_local_seconds(to_seconds(pings["time"]), self._timezone) // MAX_OVERNIGHT_S).astype(np.int64)
        for key in np.unique(intervals * len(names) + routes.indices.to_numpy()).tolist():
            interval, route = key // len(names), names[key % len(names)]
            day, previous_day = interval * MAX_OVERNIGHT_S // DAY_S, (interval - 1) * MAX_OVERNIGHT_S // DAY_S
            days = self._days.get(route)
            if days is not None and day not in self._reported_days and day not in days and previous_day not in days:
                yield route, day


def _format_day_range(days: Sequence[int] | np.ndarray) -> str:
    return " to ".join(dict.fromkeys(str(np.datetime64(int(day), "D")) for day in (days[0], days[-1])))
