"""The overview: a summary of every route, and all active advice."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...streams.sinks.columns import get_network_names
from ...streams.views.buses import compute_gap_ratios
from ...streams.views.recent_headways import sum_recent_bins
from ...streams.views.snapshot import ROUTE_EXPIRY_S, PartitionSnapshot, ServiceSnapshot
from ...transit.control.reasons import format_reasons
from ...transit.control.records import MODE_NAMES, NORMAL, Advice
from ...transit.control.regularity import compute_regularity
from ...transit.settings import HeadwaySettings
from ..axes import get_direction_axes
from .rows import JsonObject, build_rows, round_values


class BusOrder(NamedTuple):
    """Buses in order along each direction, which is the order in which their gaps are measured."""

    slots: np.ndarray
    directions: np.ndarray
    along_m: np.ndarray  # includes the `offset_m` of each bus's spacing record
    is_on_axis: np.ndarray
    gap_ratios: np.ndarray


def sort_buses(partition: PartitionSnapshot, slots: np.ndarray) -> BusOrder:
    fixes, directions = partition.buses.fixes[slots], partition.get_directions(slots)
    spacings, nominal_s = partition.buses.spacings[slots], partition.buses.situations["nominal_s"][slots]
    positions = fixes["position"] + spacings["offset_m"]
    along_m, is_on_axis = get_direction_axes(partition.network_index).project_clamped(fixes["pattern"], positions)
    order = np.lexsort((-fixes["journey"], fixes["located_at"], along_m, directions))
    columns = slots, directions, along_m, is_on_axis, compute_gap_ratios(spacings["gap_ahead_s"], nominal_s)
    return BusOrder(*(column[order] for column in columns))


def build_overview(snapshot: ServiceSnapshot) -> JsonObject:
    settings, partitions = snapshot.settings.headways, snapshot.partitions
    expiry_time = snapshot.get_max_expiry_time()
    return {
        "routes": [route for partition in partitions for route in _build_route_rows(partition, settings, expiry_time)],
        "advice": [advice for partition in partitions for advice in _build_advice_rows(partition)],
    }


def merge_overviews(responses: list[JsonObject]) -> JsonObject:
    """Merge the replicas' `responses`. During a rebalance two may report a route, and the later report wins."""
    routes = sorted((route for response in responses for route in response["routes"]), key=lambda r: r["last_bus_at"])
    advice = sorted((advice for response in responses for advice in response["advice"]), key=lambda a: a["time"])
    return {
        "routes": sorted({(r["operator"], r["route"]): r for r in routes}.values(), key=_get_severity_key),
        "advice": [*{(a["operator"], a["route"], a["vehicle"]): a for a in advice}.values()][::-1],
    }


def _get_severity_key(route: JsonObject) -> tuple[float, ...]:
    """Return a sort key that puts the route with the most bunched and gapped buses first."""
    excess_wait_s = max(route["excess_wait_s"] or 0, 0)
    return -route["bunched_buses"] - route["gapped_buses"], not route["buses"], -excess_wait_s, -route["buses"]


def build_regularity_columns(term_sums: np.ndarray) -> dict[str, np.ndarray]:
    figures = compute_regularity(term_sums.T)
    return {
        "mean_headway_s": round_values(figures.mean_s),
        "excess_wait_s": round_values(figures.excess_wait_s),
        "variation": round_values(figures.variation, 2),
        "bunched_share": round_values(figures.bunched_share, 3),
        "gapped_share": round_values(figures.gapped_share, 3),
    }


def _build_route_rows(partition: PartitionSnapshot, settings: HeadwaySettings, expiry_time: float) -> list[JsonObject]:
    slots = partition.buses.get_running_slots(min(partition.now, expiry_time))
    network_index, order = partition.network_index, sort_buses(partition, slots)
    routes = network_index.direction_routes[order.directions]
    active_routes = np.flatnonzero(partition.buses.last_bus_at > partition.stream_time - ROUTE_EXPIRY_S)
    direction_sums = sum_recent_bins(partition.headway_bins, partition.stream_time)[0]
    route_sums = np.zeros((len(network_index.routes), direction_sums.shape[1]))
    np.add.at(route_sums, network_index.direction_routes, direction_sums)

    def count_route_buses(bus_routes: np.ndarray) -> np.ndarray:
        return np.bincount(bus_routes, minlength=len(network_index.routes))[active_routes]

    route_keys = list(network_index.routes)
    strips = _build_direction_strips(partition, order)
    return build_rows(
        operator=[route_keys[route][0] for route in active_routes],
        route=[route_keys[route][1] for route in active_routes],
        buses=count_route_buses(routes),
        bunched_buses=count_route_buses(routes[order.gap_ratios < settings.bunched_share]),
        gapped_buses=count_route_buses(routes[order.gap_ratios > settings.gapped_share]),
        **build_regularity_columns(route_sums[active_routes]),
        last_bus_at=round_values(partition.buses.last_bus_at[active_routes]),
        directions=[strips.get(route, []) for route in active_routes.tolist()],
    )


def _build_direction_strips(partition: PartitionSnapshot, order: BusOrder) -> dict[int, list[JsonObject]]:
    """Return, by route, each direction that has buses, with their progress along it and their gap ratios."""
    lengths_m = np.maximum(get_direction_axes(partition.network_index).length_m[order.directions], 1)
    progress = round_values(order.along_m / lengths_m, 3).tolist()
    gap_ratios = round_values(order.gap_ratios, 3).tolist()
    directions, starts, counts = np.unique(order.directions, return_index=True, return_counts=True)
    strips: dict[int, list[JsonObject]] = {}
    for direction, start, count in zip(directions, starts, counts, strict=True):
        rows, name = slice(start, start + count), partition.direction_labels[direction][2]
        strip = {"direction": name, "progress": progress[rows], "spacing": gap_ratios[rows]}
        strips.setdefault(int(partition.network_index.direction_routes[direction]), []).append(strip)
    return strips


def get_advised_slots(partition: PartitionSnapshot) -> np.ndarray:
    """Return the slots of buses with active advice. Advice expires even if the pipeline has stalled."""
    slots = partition.get_in_service_slots()
    return slots[partition.buses.modes[slots] != NORMAL]


@lru_cache(maxsize=4096)
def _format_reason(advice: bytes) -> str:
    return format_reasons(Advice.cast_rows(np.frombuffer(advice, Advice.dtype)))[0]


def _build_advice_rows(partition: PartitionSnapshot) -> list[JsonObject]:
    slots = get_advised_slots(partition)
    direction_labels = [partition.direction_labels[direction] for direction in partition.get_directions(slots)]
    advice, names = partition.buses.advice[slots], get_network_names(partition.network_index)
    return build_rows(
        operator=[labels[0] for labels in direction_labels],
        route=[labels[1] for labels in direction_labels],
        direction=[labels[2] for labels in direction_labels],
        vehicle=partition.buses.vehicle_ids.take(slots).to_pylist(),
        mode=[MODE_NAMES[mode] for mode in advice["mode"]],
        stop_id=names.stop_id(advice["stop"], null_mask=advice["stop"] < 0).to_pylist(),
        stop_name=names.stop_name(advice["stop"], null_mask=advice["stop"] < 0).to_pylist(),
        hold_s=round_values(advice["hold_s"]),
        reason=[_format_reason(row.tobytes()) for row in np.asarray(advice)],
        time=round_values(advice["time"]),
        expires=round_values(advice["expires"]),
    )
