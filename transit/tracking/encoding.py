"""Converts a ping table to the numeric EncodedPing rows that the tracker reads."""

import zlib
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from ..network.index import NetworkIndex
from ..network.model import Pattern
from ..records import Rows
from ..timestamps import to_seconds
from .name_cache import NameCache
from .records import EncodedPing
from .vehicle_slots import VehicleName, VehicleSlots

_ROUTE_COLUMNS = ("operator", "route")
_LABEL_FIELDS = ("route", "direction", "pattern", "has_labels", "trip")


class PingEncoder:
    """Resolves the text columns of pings to the indexes of one NetworkIndex."""

    def __init__(self, network_index: NetworkIndex) -> None:
        self.network_index = network_index
        self._label_cache = NameCache(
            (*_ROUTE_COLUMNS, "route_id", "direction", "pattern", "trip"), partial(_resolve_labels, network_index)
        )
        routes = network_index.arrays.patterns["route"].tolist()
        patterns_by_route = dict(zip(routes, network_index.network.patterns, strict=True))
        self._vehicle_cache = NameCache((*_ROUTE_COLUMNS, "vehicle"), partial(_resolve_vehicle_name, patterns_by_route))
        self._stop_cache = NameCache(("next_stop",), lambda stop, route: network_index.get_stop_code(route, stop))

    def encode_pings(self, pings: pa.Table, vehicle_slots: VehicleSlots) -> Rows[EncodedPing]:
        """Return an EncodedPing row for each of `pings`, allocating slots for new vehicles in `vehicle_slots`."""
        rows = EncodedPing.create_rows(len(pings))
        if not len(pings):
            return rows
        for name in ("time", "received", "feed_eta"):
            rows[name] = to_seconds(pings[name])
        for name in ("lat", "lon", "heading", "load"):
            rows[name] = pings[name].to_numpy()
        rows["distance"] = pings["distance_to_stop"].to_numpy()
        rows["status"] = np.fmax(pings["status"].to_numpy(), 0)
        rows["load_estimated"] = pings["load_estimated"].fill_null(False).to_numpy()
        max_cache_size = 2 * (len(self.network_index.arrays.stops) + len(vehicle_slots))

        labels, indexes = self._label_cache.resolve_rows(pings, max_cache_size)
        label_rows = np.fromiter(chain.from_iterable(labels), np.int32).reshape(-1, len(_LABEL_FIELDS))
        for field, values in zip(_LABEL_FIELDS, label_rows.T, strict=True):
            rows[field] = values.take(indexes)

        routes = label_rows[:, 0].take(indexes)
        names, indexes = self._vehicle_cache.resolve_rows(pings, max_cache_size, routes)
        slots = list(map(vehicle_slots.get_slot, names))
        rows["vehicle"] = np.array(slots).take(indexes)
        rows["key"] = np.array([vehicle_slots.keys[slot] for slot in slots]).take(indexes)

        stops, indexes = self._stop_cache.resolve_rows(pings, max_cache_size, routes)
        rows["next_stop"] = np.array(stops).take(indexes)
        return rows


def _resolve_labels(
    network_index: NetworkIndex, operator: str | None, route_name: str | None, route_id: str | None, *labels: str | None
) -> tuple[int, ...]:
    """Return the values of _LABEL_FIELDS for one combination of route, direction, pattern and trip labels."""
    trip = labels[-1]
    route = network_index.labels.find_route(operator, route_name or "", route_id, trip)
    trip_hash = (zlib.crc32(trip.encode()) >> 1 or 1) if trip else 0
    return route, *network_index.labels.find_hint(route, *labels), any(labels), trip_hash


def _resolve_vehicle_name(
    patterns_by_route: dict[int, Pattern], operator: str | None, route_name: str | None, vehicle: str | None, route: int
) -> VehicleName:
    """Return the name that keys a vehicle's slot.

    It uses the ping's labels, unless other routes may have the same ones: a bus needs a separate slot on each route.
    """
    if pattern := patterns_by_route.get(route):
        operator = operator or (pattern.schedule and pattern.operator) or None
        route_name = route_name if route_name == pattern.route_id else pattern.route
    return operator, route_name or "", vehicle or ""
