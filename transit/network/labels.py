"""Lookup from a feed's route, direction, pattern and trip labels to network indexes."""

from collections.abc import Mapping

import numpy as np

from .model import Network, RouteKey
from .route_matching import RouteReference, create_route_matcher, strip_agency_prefix


def lookup_code(codes: Mapping[str, int], label: str | None) -> int:
    """Return the code of `label`, with or without its agency prefix, or -1."""
    return -1 if label is None else codes.get(label, codes.get(strip_agency_prefix(label) or label, -1))


class LabelIndex:
    """Resolves feed labels. `routes` and `directions` hold the index of each pattern's route and direction."""

    def __init__(self, network: Network, routes: np.ndarray, directions: np.ndarray) -> None:
        self._matcher = create_route_matcher(network)
        self._routes: dict[RouteKey, int] = {}
        self._hints: dict[tuple[str, int, str], tuple[int, int]] = {}
        for index, pattern in enumerate(network.patterns):
            route, direction = int(routes[index]), int(directions[index])
            self._routes[pattern.route_key] = route
            if pattern.is_retired:
                continue
            trips = pattern.schedule.trips if pattern.schedule else ()
            for column, labels, hint in (
                ("trip", trips, (direction, index)),
                ("pattern", (pattern.id, *pattern.labels), (direction, index)),
                ("direction", (pattern.direction, *pattern.direction_labels), (direction, -1)),
            ):
                for label in labels:
                    self._hints.setdefault((column, route, label), hint)

    def find_route(self, operator: str | None, name: str, route_id: str | None = None, trip: str | None = None) -> int:
        """Return the index of the route that the arguments refer to, or -1."""
        route = self._matcher.match_route(RouteReference(operator, name, route_id, trip))
        return self._routes[route.key] if route else -1

    def find_hint(self, route: int, direction: str | None, pattern: str | None, trip: str | None) -> tuple[int, int]:
        """Return the direction and pattern indexes that a ping's labels specify, each -1 if unspecified."""
        for column, label in (
            ("trip", trip),
            ("trip", strip_agency_prefix(trip)),
            ("pattern", pattern),
            ("direction", direction),
            ("pattern", direction),
        ):
            if label and (hint := self._hints.get((column, route, label))):
                return hint
        return -1, -1
