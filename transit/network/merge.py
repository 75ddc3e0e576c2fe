"""Merges a network that the user provides into a running network or a model's network, with priority over both."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..timestamps import to_local_seconds
from .geometry import has_shape
from .model import Network, Pattern, RouteKey
from .pace import compute_scheduled_pace
from .route_matching import create_pattern_finder, group_active_patterns
from .route_naming import keep_stored_route_names
from .serialization import compute_fingerprint

TIMETABLE_LEAD_S = 3600.0  # a timetable is applied this long before midnight, so that its first trips are forecast


def get_timetable_day(time: float, timezone: str) -> int:
    """Return the latest day since 1970 whose timetable is needed at the timestamp `time`."""
    return int(to_local_seconds(np.array([time + TIMETABLE_LEAD_S]), timezone)[0] // 86_400)


def merge_network(network: Network, provided: Network, time: float = np.nan) -> Network:
    """Return `network` revised with the routes that differ in `provided`. Every index stays valid.

    A timetable in `provided` fully replaces the earlier one: routes that it renames or drops are retired. Given
    the timestamp `time`, a timetable that has not started does not replace one that still has service.
    """
    provided = keep_stored_route_names(provided, network)
    if np.isfinite(time):
        provided = _defer_future_routes(provided, network, get_timetable_day(time, provided.timezone))
    current, provided_routes = group_active_patterns(network), group_active_patterns(provided)
    for route_key, patterns in provided_routes.items():
        for index, new in enumerate(patterns):
            # An inferred path of a pattern that has no shape is retained while its stops are the same.
            if new.schedule and not has_shape(new) and (old := _find_same_geometry(new, current.get(route_key, []))):
                patterns[index] = _copy_inferred_values(old, new)
    changed = tuple(
        pattern
        for route_key, patterns in provided_routes.items()
        if list(map(compute_fingerprint, patterns)) != list(map(compute_fingerprint, current.get(route_key, ())))
        for pattern in patterns
    )
    timetabled = replace(provided, patterns=tuple(pattern for pattern in provided.patterns if pattern.schedule))
    find_patterns = create_pattern_finder(timetabled)
    superseded = {
        pattern
        for route_key in (current.keys() - provided_routes.keys() if timetabled.patterns else ())
        for pattern in current[route_key]
        if pattern.schedule or find_patterns(*route_key)
    }
    # Without a timetable, UTC only means that no time zone was provided.
    timezone = provided.timezone if timetabled.patterns or provided.timezone != "UTC" else network.timezone
    if not changed and not superseded and timezone == network.timezone:
        return network
    patterns = tuple(replace(old, is_retired=True) if old in superseded else old for old in network.patterns)
    return replace(network, patterns=patterns, timezone=timezone).replace_routes(changed)


def apply_timetable(model_network: Network, timetabled: Network) -> Network:
    """Return `model_network` with the patterns of `timetabled` on every route that both have.

    The patterns retain the paths and running times that the model inferred for the same stops. A route with none to
    retain is omitted, so that the caller treats it like any other route of `timetabled`.
    """
    find_patterns, timetabled_routes = create_pattern_finder(timetabled), group_active_patterns(timetabled)

    def find_route(pattern: Pattern) -> RouteKey | None:
        if pattern.route_key in timetabled_routes:
            return pattern.route_key
        # The route may have been inferred under its id, or renamed. A label alone may be another route's.
        stop_ids = {stop.id for stop in pattern.stops}
        for name in (pattern.route, *pattern.route_labels):
            for match in find_patterns(pattern.operator, name):
                if name == pattern.route or any(stop.id in stop_ids for stop in match.stops):
                    return match.route_key
        return None

    patterns_by_route: dict[RouteKey | None, list[Pattern]] = defaultdict(list)
    for pattern in model_network.patterns:
        patterns_by_route[find_route(pattern)].append(pattern)
    result = patterns_by_route.pop(None, [])
    for name, model_patterns in patterns_by_route.items():
        assert name
        pairs = [(new, _find_same_geometry(new, model_patterns)) for new in timetabled_routes[name]]
        if any(old for _, old in pairs) and all(old or has_shape(new) for new, old in pairs):
            result += (_copy_inferred_values(old, new) if old else new for new, old in pairs)
    return replace(model_network, patterns=tuple(result))


def _defer_future_routes(provided: Network, network: Network, day: int) -> Network:
    """Return `provided` with the patterns of `network` on the routes that only `network` serves from `day` on."""
    first_days = {key: days[0] for key, days in _collect_route_days(provided).items()}
    if max(first_days.values(), default=day) <= day:
        return provided
    next_days = {key: days[days >= day][0] for key, days in _collect_route_days(network).items() if days[-1] >= day}
    if min(next_days.values(), default=np.inf) < min(first_days.values()) > day:
        # No route has started, so the new timetable does not add, rename or drop any yet either.
        deferred = first_days.keys() | _collect_route_days(network).keys()
    else:
        deferred = {key for key, first_day in first_days.items() if next_days.get(key, np.inf) < first_day}
    patterns = [pattern for pattern in provided.patterns if pattern.route_key not in deferred]
    patterns += (pattern for pattern in network.patterns if pattern.route_key in deferred and not pattern.is_retired)
    return replace(provided, patterns=tuple(patterns))


def _collect_route_days(network: Network) -> dict[RouteKey, np.ndarray]:
    """Return the sorted service days of each active route that has any."""
    day_arrays = defaultdict(list)
    for pattern in network.patterns:
        if pattern.schedule and not pattern.is_retired:
            day_arrays[pattern.route_key] += filter(len, pattern.schedule.service_days)
    return {key: np.unique(np.concatenate(arrays)) for key, arrays in day_arrays.items() if arrays}


def _find_same_geometry(new: Pattern, candidates: list[Pattern]) -> Pattern | None:
    """Return the candidate with the stops of `new`, and with its shape if it has one. Names may differ."""

    def describe_geometry(pattern: Pattern) -> list[object]:
        stops = [(stop.id, stop.lat, stop.lon) for stop in pattern.stops]
        path = pattern.path if has_shape(new) else None
        return [stops, path and (path.lat.tobytes(), path.lon.tobytes())]

    geometry = describe_geometry(new)
    return next((old for old in candidates if old.schedule and describe_geometry(old) == geometry), None)


def _copy_inferred_values(old: Pattern, new: Pattern) -> Pattern:
    """Return `new` with the path and offsets of `old`, and with its pace unless that came from its schedule."""
    assert old.schedule and new.schedule
    scheduled_pace = compute_scheduled_pace(old.offsets, old.schedule.times)
    is_inferred = old.pace is not None and not np.array_equal(old.pace, scheduled_pace)
    pace = old.pace if is_inferred else compute_scheduled_pace(old.offsets, new.schedule.times)
    return replace(new, path=old.path, offsets=old.offsets, pace=pace)
