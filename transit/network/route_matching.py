"""Matches the route columns of a ping to a known route.

A route is identified by its agency and id. Its key, the operator and name that outputs show, is unique too.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .model import Network, Pattern, RouteKey


class RouteReference(NamedTuple):
    """A ping's columns of these names. `route` is a name if there is a `route_id`, and otherwise either."""

    operator: str | None
    route: str
    route_id: str | None = None
    trip: str | None = None


@dataclass(frozen=True, eq=False)
class KnownRoute:
    operator: str
    name: str
    route_id: str
    labels: tuple[str, ...]  # other values that a ping's `route` may have
    trips: Collection[str]  # empty unless it is from GTFS

    @property
    def key(self) -> RouteKey:
        return self.operator, self.name


def strip_agency_prefix(label: str | None) -> str | None:
    """Return `label` without the agency prefix that OneBusAway feeds add to each GTFS id, as in MTA_400115."""
    return label and label.partition("_")[2]


class RouteMatcher:
    """Returns the same match for any subset of `routes` that includes the match, which Kafka partitioning requires."""

    def __init__(self, routes: Iterable[KnownRoute], fallback: "RouteMatcher | None" = None) -> None:
        self._fallback = fallback
        self._by_name, self._by_label, self._by_id = (defaultdict[str, list[KnownRoute]](list) for _ in range(3))
        for route in routes:
            self._by_name[route.name].append(route)
            if route.route_id:
                self._by_id[route.route_id].append(route)
            for label in route.labels:
                self._by_label[label].append(route)

    def needs_trips(self, pings: pa.Table) -> bool:
        """Return whether a trip can change the match of any of `pings`."""
        has_ids = pings["route_id"].null_count < len(pings)
        return (
            self._has_shared_labels
            or (has_ids and self._has_trips)
            or bool(self._fallback and self._fallback.needs_trips(pings))
        )

    @cached_property
    def _has_trips(self) -> bool:
        return any(route.trips for routes in self._by_name.values() for route in routes)

    @cached_property
    def _has_shared_labels(self) -> bool:
        keys_by_label: dict[str, set[RouteKey]] = defaultdict(set)
        for index in (self._by_name, self._by_label, self._by_id):
            for label, routes in index.items():
                keys_by_label[label].update(route.key for route in routes if route.trips)
        return any(len(keys) > 1 for keys in keys_by_label.values())

    def match_route(self, reference: RouteReference) -> KnownRoute | None:
        """Return the unique route that matches `reference`, or None."""
        candidates = self.find_candidates(reference)
        return candidates[0] if len(candidates) == 1 else None

    def find_candidates(self, reference: RouteReference) -> list[KnownRoute]:
        """Return the routes that fit `reference` best, one for each key."""
        tiers = [_filter_by_operator(tier, reference.operator) for tier in self._rank_routes(reference) if tier]
        best = next(filter(None, tiers), [])
        if not best and self._fallback:
            return self._fallback.find_candidates(reference)
        timetabled = [route for tier in tiers for route in tier if route.trips]
        if reference.trip and len({route.key for route in timetabled}) > 1:
            trips = reference.trip, strip_agency_prefix(reference.trip)
            best = [route for route in timetabled if any(trip in route.trips for trip in trips)] or best
        return list({route.key: route for route in best}.values())

    def _rank_routes(self, reference: RouteReference) -> list[list[KnownRoute]]:
        """Return tiers of routes, the strongest evidence first."""
        _, name, route_id, _ = reference
        name_matches, label_matches = self._by_name.get(name, []), self._by_label.get(name, [])
        if not route_id:
            return [
                [route for route in name_matches if not route.route_id],
                label_matches,
                name_matches,
                self._by_id.get(name, []),
            ]
        id_matches = self._by_id.get(route_id) or [
            route for route in self._by_id.get(strip_agency_prefix(route_id) or "", []) if route.trips
        ]
        return [
            # A LineRef may equal another route's GTFS id by chance, so the name has to confirm it.
            [route for route in id_matches if not route.trips or route.name in (name, route.route_id)],
            [route for route in name_matches if route.trips or _are_ids_compatible(route.route_id, route_id)],
            id_matches,
            label_matches,
        ]


def _are_ids_compatible(known_id: str, route_id: str) -> bool:
    return known_id in ("", route_id, strip_agency_prefix(route_id)) or strip_agency_prefix(known_id) == route_id


def _filter_by_operator(routes: list[KnownRoute], operator: str | None) -> list[KnownRoute]:
    """Return the `routes` that match `operator`.

    An empty operator on either side matches any. So does a GTFS route, since a contractor may run its buses.
    """
    return (
        [route for route in routes if route.operator == operator]
        or [route for route in routes if not route.operator]
        or [route for route in routes if not operator or route.trips]
    )


def create_route_matcher(*networks: Network) -> RouteMatcher:
    """Return a matcher that tries `networks` in order, and their retired routes last."""
    patterns = [pattern for network in networks for pattern in network.patterns]
    matcher = RouteMatcher(_list_routes(pattern for pattern in patterns if pattern.is_retired))
    for network in reversed(networks):
        matcher = RouteMatcher(_list_routes(p for p in network.patterns if not p.is_retired), matcher)
    return matcher


def _list_routes(patterns: Iterable[Pattern]) -> list[KnownRoute]:
    trips: dict[tuple[str, str, str, tuple[str, ...]], set[str]] = defaultdict(set)
    for pattern in patterns:
        route_trips = trips[pattern.operator, pattern.route, pattern.route_id, pattern.route_labels]
        route_trips.update(pattern.schedule.trips if pattern.schedule else ())
    return [KnownRoute(*fields, route_trips) for fields, route_trips in trips.items()]


def encode_references(pings: pa.Table, with_trips: bool) -> tuple[list[RouteReference], np.ndarray]:
    """Return the distinct route references of `pings`, and each ping's index among them."""
    names = RouteReference._fields if with_trips else RouteReference._fields[:-1]
    indices, count = np.zeros(len(pings), np.int64), min(len(pings), 1)
    for column in (pings[name] for name in names):
        if column.null_count < len(column):
            encoded = column.combine_chunks().dictionary_encode("encode")
            if count > 1:
                combined = indices * len(encoded.dictionary) + encoded.indices.to_numpy()
                encoded = pa.array(combined).dictionary_encode()
            indices, count = encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)
    example_rows = np.empty(count, np.int64)
    example_rows[indices] = np.arange(len(pings))
    columns = (pings[name].take(example_rows).to_pylist() for name in names)
    return [RouteReference(*values) for values in zip(*columns, strict=True)], indices


def group_active_patterns(network: Network) -> dict[RouteKey, list[Pattern]]:
    """Return the patterns of each route that are not retired."""
    patterns = defaultdict(list)
    for pattern in network.patterns:
        if not pattern.is_retired:
            patterns[pattern.route_key].append(pattern)
    return dict(patterns)


def create_pattern_finder(network: Network) -> Callable[[str, str], list[Pattern]]:
    """Return a function that finds a route's active patterns by its operator and name, or else by a feed's label."""
    by_key, matcher = group_active_patterns(network), create_route_matcher(network)

    def find_patterns(operator: str, route: str) -> list[Pattern]:
        if patterns := by_key.get((operator, route)) or by_key.get(("", route)):
            return patterns
        match = matcher.match_route(RouteReference(operator or None, route))
        return by_key.get(match.key, []) if match else []

    return find_patterns
