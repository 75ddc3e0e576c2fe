"""The detail of one route: its stops, its buses with their ETAs, and their trails."""

from dataclasses import replace

import numpy as np

from ...streams.sinks.columns import get_network_names
from ...streams.views.snapshot import PartitionSnapshot, ServiceSnapshot
from ...streams.views.trails import get_route_points
from ...transit.control.records import MODE_NAMES, NORMAL
from ...transit.network.geojson import build_network_geojson
from ...transit.tracking.records import PHASE_NAMES, STARTING
from ..axes import get_direction_axes
from .etas import build_bus_trip_columns
from .overview import build_regularity_columns, get_advised_slots, sort_buses
from .rows import JsonObject, build_rows, round_values


def _find_route(snapshot: ServiceSnapshot, operator: str | None, route: str) -> tuple[PartitionSnapshot, int] | None:
    """Return the partition that last saw a bus on `route` and the route's index, or None."""
    candidates = [
        (partition.buses.last_bus_at[index], partition, index)
        for partition in snapshot.partitions
        for (route_operator, route_name), index in partition.network_index.routes.items()
        if route_name == route and operator in (None, route_operator) and partition.buses.last_bus_at[index] > 0
    ]
    return max(candidates, key=lambda entry: entry[0])[1:] if candidates else None


def build_route_shape(snapshot: ServiceSnapshot, route: str, operator: str | None = None) -> JsonObject | None:
    """Return the patterns of `route` as GeoJSON, or None if no bus has been seen on it."""
    if not (match := _find_route(snapshot, operator, route)):
        return None
    partition, route_index = match
    network, pattern_routes = partition.network_index.network, partition.network_index.arrays.patterns["route"]
    patterns = tuple(network.patterns[index] for index in np.flatnonzero(pattern_routes == route_index))
    return build_network_geojson(replace(network, patterns=patterns))


def build_route_detail(snapshot: ServiceSnapshot, route: str, operator: str | None = None) -> JsonObject | None:
    """Return the directions, stops, buses and trails of `route`, or None if no bus has been seen on it."""
    if not (match := _find_route(snapshot, operator, route)):
        return None
    partition, route_index = match
    network_index, axes, buses = partition.network_index, get_direction_axes(partition.network_index), partition.buses
    expiry_time = min(partition.now, snapshot.get_max_expiry_time())
    predicted_slots = snapshot.get_predicted_slots(expiry_time)[partition.partition_id]
    superseded_slots = np.setdiff1d(partition.get_valid_slots(expiry_time), predicted_slots)
    slots = buses.get_reporting_slots(expiry_time)
    slots = slots[buses.fixes["route"][slots] == route_index]
    is_in_service = buses.fixes["phase"][slots] >= STARTING
    slots, idle_slots = slots[is_in_service], slots[~is_in_service]
    points = get_route_points(partition.trail_pages, route_index, partition.stream_time)
    pattern_directions, bus_directions = network_index.arrays.patterns["direction"], partition.get_directions(slots)
    point_directions = pattern_directions[points["pattern"]]
    patterns = np.flatnonzero(network_index.arrays.patterns["route"] == route_index)
    active_patterns = [index for index in patterns if not network_index.network.patterns[index].is_retired] or patterns
    directions = np.unique(np.concatenate([pattern_directions[active_patterns], point_directions, bus_directions]))
    service = partition.compute_service_statistics(min(partition.stream_time, expiry_time))
    return {
        "operator": partition.direction_labels[directions[0]][0],
        "route": route,
        "clock": round(partition.stream_time),
        "revision": len(patterns),
        "directions": build_rows(
            direction=[partition.direction_labels[direction][2] for direction in directions],
            length_m=round_values(axes.length_m[directions]),
            ring=[axes.get_pattern(direction).lap_m > 0 for direction in directions],
            nominal_s=round_values(service.nominal_s[directions]),
            **build_regularity_columns(service.term_sums[directions]),
            stops=[_build_stop_rows(partition, direction) for direction in directions],
            buses=[
                _build_bus_rows(partition, slots[bus_directions == direction], superseded_slots)
                for direction in directions
            ],
            trails=[_build_trail_rows(partition, points[point_directions == direction]) for direction in directions],
        ),
        "not_in_service": build_rows(
            **_build_position_columns(partition, idle_slots),
            **build_bus_trip_columns(partition, idle_slots, superseded_slots),
        ),
    }


def _build_stop_rows(partition: PartitionSnapshot, direction: int) -> list[JsonObject]:
    pattern = get_direction_axes(partition.network_index).get_pattern(direction)
    return [
        {"stop_id": stop.id, "name": stop.name or stop.id, "along_m": along_m, "lat": stop.lat, "lon": stop.lon}
        for stop, along_m in zip(pattern.stops, round_values(pattern.offsets).tolist(), strict=True)
    ]


def _build_position_columns(partition: PartitionSnapshot, slots: np.ndarray) -> dict[str, np.ndarray | list[str]]:
    fixes = partition.buses.fixes[slots]
    return {
        "vehicle": partition.buses.vehicle_ids.take(slots).to_pylist(),
        "phase": [PHASE_NAMES[phase] for phase in fixes["phase"]],
        "time": round_values(fixes["located_at"]),
        "lat": round_values(fixes["lat"], 6),
        "lon": round_values(fixes["lon"], 6),
    }


def _build_bus_rows(partition: PartitionSnapshot, slots: np.ndarray, superseded_slots: np.ndarray) -> list[JsonObject]:
    """Return a row for each of `slots`, in order along the route."""
    buses, names, order = partition.buses, get_network_names(partition.network_index), sort_buses(partition, slots)
    slots = order.slots
    fixes, situations = buses.fixes[slots], buses.situations[slots]
    modes = np.where(np.isin(slots, get_advised_slots(partition)), buses.modes[slots], NORMAL)
    along_m, _ = get_direction_axes(partition.network_index).project_clamped(fixes["pattern"], fixes["position"])
    position_columns = _build_position_columns(partition, slots)
    vehicles = dict(zip(slots.tolist(), position_columns["vehicle"], strict=True))
    return build_rows(
        **position_columns,
        mode=[MODE_NAMES[mode] for mode in modes],
        along_m=round_values(along_m),
        ladder_m=round_values(order.along_m),
        on_branch=~order.is_on_axis,
        next_stop_id=names.stop_id(fixes["stop"]).to_pylist(),
        next_stop_name=names.stop_name(fixes["stop"]).to_pylist(),
        leader=[vehicles.get(leader) for leader in buses.spacings["leader"][slots].tolist()],
        gap_ahead_s=round_values(buses.spacings["gap_ahead_s"][slots]),
        spacing=round_values(order.gap_ratios, 3),
        load=round_values(situations["load"]),
        load_estimated=situations["load_estimated"],
        **build_bus_trip_columns(partition, slots, superseded_slots),
    )


def _build_trail_rows(partition: PartitionSnapshot, points: np.ndarray) -> list[JsonObject]:
    """Return one row per journey in `points`."""
    along_m = get_direction_axes(partition.network_index).project_positions(points["pattern"], points["position"])
    starts = np.flatnonzero(np.diff(points["journey"])) + 1
    columns = {
        "time": round_values(points["time"]),
        "along_m": round_values(along_m),
        "spacing": round_values(points["gap_ratio"], 3),
    }
    trails = build_rows(**{name: np.split(column, starts) for name, column in columns.items()})
    return trails if len(points) else []
