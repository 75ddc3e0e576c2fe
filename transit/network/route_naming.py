"""Assigns each route a unique name: its public name, unless another route has the same one."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from .model import Network, Pattern, RouteKey
from .route_matching import RouteReference, create_route_matcher, encode_references


def normalize_route_names(pings: pa.Table, *networks: Network) -> pa.Table:
    """Return `pings` with one `operator` and `route` value per route, taken from `networks` if they have the route."""
    matcher = create_route_matcher(*networks)
    references, indices = encode_references(pings, matcher.needs_trips(pings))
    routes = [matcher.match_route(reference) for reference in references]
    new_names = _generate_route_names(
        [reference for reference, route in zip(references, routes, strict=True) if not route],
        {pattern.route_key for network in networks for pattern in network.patterns},
    )
    keys = [
        (route.operator or operator, route.name) if route else (operator, new_names.get((operator, route_id), name))
        for (operator, name, route_id, _), route in zip(references, routes, strict=True)
    ]
    if keys == [reference[:2] for reference in references]:
        return pings
    for column, values in zip(("operator", "route"), zip(*keys, strict=True), strict=True):
        pings = pings.set_column(pings.column_names.index(column), column, pa.array(values, pa.string()).take(indices))
    return pings


def _generate_route_names(
    references: list[RouteReference], existing_keys: set[RouteKey]
) -> dict[tuple[str | None, str | None], str]:
    """Return a name for each operator and route id. A duplicate name gets the id as a suffix, as in `1 (3000)`."""
    names: dict[tuple[str | None, str | None], str] = {}
    for operator, name, route_id, _ in references:
        if route_id:
            names[operator, route_id] = min(name, names.get((operator, route_id), name))
    operators_by_name = defaultdict(set)
    for operator, name in existing_keys:
        operators_by_name[name].add(operator)
    counts = Counter((operator, name) for (operator, _), name in names.items())
    for (operator, route_id), name in names.items():
        is_used = not operators_by_name[name].isdisjoint(("", operator)) if operator else operators_by_name[name]
        if is_used or counts[operator, name] > 1:
            names[operator, route_id] = f"{name} ({route_id})"
    return names


def assign_route_ids(patterns: Iterable[Pattern], named_pings: pa.Table) -> tuple[Pattern, ...]:
    """Return `patterns`, each inferred one with the most frequent `route_id` of its route in `named_pings`."""
    references, indices = encode_references(named_pings, with_trips=False)
    counts = np.bincount(indices).tolist()
    ranked = sorted(
        (count, r.route_id or "", r.operator or "", r.route) for r, count in zip(references, counts, strict=True)
    )
    ids = {(operator, route): route_id for _, route_id, operator, route in ranked if route_id}
    return tuple(
        pattern if pattern.schedule else replace(pattern, route_id=ids.get(pattern.route_key, ""))
        for pattern in patterns
    )


def keep_stored_route_names(network: Network, stored: Network) -> Network:
    """Return `network`, in which the GTFS routes that `stored` calls by their id keep that name.

    Models and checkpoints refer to routes by name, and another feed may leave other short names ambiguous.
    """
    stored_stops: dict[str, set[str]] = defaultdict(set)
    for pattern in stored.patterns:
        if pattern.schedule and not pattern.operator and pattern.route == pattern.route_id:
            stored_stops[pattern.route_id].update(stop.id for stop in pattern.stops)
    timetabled = [pattern for pattern in network.patterns if pattern.schedule]
    matches = {
        (pattern.route_key, pattern.route_id)
        for pattern in timetabled
        if any(stop.id in stored_stops[pattern.route_id] for stop in pattern.stops)
    }
    id_counts = Counter(route_id for _, route_id in matches)
    names = {key: route_id for key, route_id in sorted(matches) if id_counts[route_id] == 1}
    ids = {pattern.route_key: pattern.route_id for pattern in timetabled}
    # A route whose short name now belongs to another route is also named by its id.
    while displaced := {("", name) for name in names.values()} & (ids.keys() - names.keys()):
        names |= {key: ids[key] for key in displaced}

    def rename_route(pattern: Pattern) -> Pattern:
        name = names.get(pattern.route_key) if pattern.schedule else None
        if name is None or ("", name) == pattern.route_key:
            return pattern
        labels = tuple(label for label in pattern.route_labels if label != name)
        return replace(pattern, operator="", route=name, route_labels=labels)

    return replace(network, patterns=tuple(map(rename_route, network.patterns)))


def assign_pattern_ids(patterns: list[Pattern]) -> list[Pattern]:
    """Return `patterns` with unique ids: the feed's, or else route:direction, with a numeric suffix on duplicates."""
    counts: Counter[str] = Counter()
    result = []
    for pattern in patterns:
        name = pattern.id or f"{pattern.route}:{pattern.direction}"
        counts[name] += 1
        result.append(replace(pattern, id=name if counts[name] == 1 else f"{name}:{counts[name]}"))
    return result
