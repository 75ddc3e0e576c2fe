"""An optional input of inference: a stop list, which a user may have without a timetable.

Input: a table with `STOP_LIST_SCHEMA`. Output: a `RouteStopList` for each route.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..network.geometry import Plane, compute_dot, measure_length
from ..network.model import Stop

# Rows are in travel order if the list has one. A null route or direction matches any.
STOP_LIST_SCHEMA = pa.schema(
    [
        ("route", pa.string()),
        ("direction", pa.string()),
        ("id", pa.string()),
        ("name", pa.string()),
        ("lat", pa.float64()),
        ("lon", pa.float64()),
        ("junction", pa.bool_()),  # a vertex of the path at which no vehicle stops
    ]
)


@dataclass(frozen=True)
class RouteStopList:
    """The rows of a stop list that apply to one route."""

    stops: tuple[Stop, ...] = ()
    directions: tuple[str, ...] = ()  # empty where the list names none
    is_junction: tuple[bool, ...] = ()
    is_route_specific: bool = False  # the list names this route, so the route serves all of these stops

    def __len__(self) -> int:
        return len(self.stops)

    def find_stop(self, label: str, vehicle_point: complex, plane: Plane) -> Stop | None:
        """Return the stop whose id or name is `label`. Of several, return the nearest to `vehicle_point`."""
        stops = self._stops_by_label.get(label)
        if not stops:
            return None
        return replace(stops[np.nan_to_num(np.abs(plane.project_stops(stops) - vehicle_point)).argmin()], id=label)

    @cached_property
    def _stops_by_label(self) -> dict[str, list[Stop]]:
        stops: dict[str, list[Stop]] = {}
        for stop in self.stops:
            for label in {stop.id, stop.name}:
                stops.setdefault(label, []).append(stop)
        return stops

    def find_itineraries(self, plane: Plane) -> dict[str, np.ndarray]:
        """Return the rows of each direction, or an empty dict unless all are in a plausible travel order."""
        if not self.is_route_specific or not all(self.directions):
            return {}
        points, directions = plane.project_stops(self.stops), np.array(self.directions)
        itineraries = {name: np.flatnonzero(directions == name) for name in dict.fromkeys(self.directions)}
        is_stop = ~np.array(self.is_junction)
        is_valid = all(is_stop[rows].sum() > 1 and _is_travel_order(points[rows]) for rows in itineraries.values())
        return itineraries if is_valid else {}


def group_stops_by_route(stops: pa.Table | None) -> dict[str | None, RouteStopList]:
    """Return the stop list of each route. The key None holds the stops that specify no route."""
    rows: dict[str | None, list[dict]] = {None: []}
    for row in stops.to_pylist() if stops else []:
        rows.setdefault(row["route"], []).append(row)
    return {
        route: RouteStopList(
            tuple(Stop(row["id"], row["name"] or row["id"], row["lat"], row["lon"]) for row in route_rows),
            tuple(row["direction"] or "" for row in route_rows),
            tuple(bool(row["junction"]) for row in route_rows),
            is_route_specific=route is not None,
        )
        for route, route_rows in rows.items()
    }


def _is_travel_order(points: np.ndarray) -> bool:
    """Return whether `points` can be in travel order.

    A list sorted by name or id is far longer than its minimum spanning tree, or often reverses.
    """
    distances = np.abs(points[:, None] - points)
    nearest, tree_m = distances[0].copy(), 0.0
    is_in_tree = np.arange(len(points)) == 0
    while not is_in_tree.all():
        stop = np.where(is_in_tree, np.inf, nearest).argmin()
        tree_m, is_in_tree[stop], nearest = tree_m + nearest[stop], True, np.minimum(nearest, distances[stop])
    steps = np.diff(points)
    reversals = compute_dot(steps[1:], steps[:-1]) < -0.8 * np.abs(steps[1:] * steps[:-1])
    return 0 < measure_length(points) < 1.6 * tree_m and reversals.sum() <= len(points) // 15
