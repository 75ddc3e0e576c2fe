"""Parsing of the labels that feeds use for direction, status and occupancy."""

import re

import pyarrow as pa

from ...transit.pings import ServiceStatus
from ..tables.cells import map_labels
from ..tables.headers import normalize_header

DIRECTIONS = {"上行": "up", "下行": "down"} | {word: word for word in ("up", "down", "inbound", "outbound")}

STATUSES = {
    ServiceStatus.OFF_DUTY: {"2", "offduty", "spooking", "deadhead", "deadheading", "notinservice", "outofservice"}
    | {"cancelled", "canceled", "非运营", "停运"},
    ServiceStatus.LAYOVER: {"1", "layover", "prevtrip", "atorigin"},
}

# Passengers on a 12-metre bus with 40 seats, at the midpoint of each occupancy class.
FULL_LOAD = 75.0
GTFS_OCCUPANCY = {
    "empty": 0.0,
    "manyseatsavailable": 15.0,
    "fewseatsavailable": 33.0,
    "standingroomonly": 50.0,
    "crushedstandingroomonly": 67.0,
    "full": FULL_LOAD,
    "notacceptingpassengers": FULL_LOAD,
}
LOADS = GTFS_OCCUPANCY | {"seatsavailable": 20.0, "standingavailable": 50.0}
LOADS_WITH_CODES = LOADS | {str(number): load for number, load in enumerate(GTFS_OCCUPANCY.values())}


def parse_directions(cells: pa.Array) -> pa.Array:
    """Return canonical direction labels, so that pings, stop lists and traffic reports match in any language."""
    return map_labels(cells, normalize_direction, pa.string())


def normalize_direction(label: str) -> str:
    return DIRECTIONS.get(label.lower(), label)


def parse_statuses(cells: pa.Array, allow_codes: bool) -> pa.Array:
    """Return each cell's ServiceStatus. Set `allow_codes` only for the ping table: elsewhere 1 may mean in service."""

    def parse_status(text: str) -> int:
        words = {word for word in map(normalize_header, re.split("[,;|]", text)) if allow_codes or not word.isdigit()}
        return next((status for status, labels in STATUSES.items() if words & labels), ServiceStatus.IN_SERVICE)

    return map_labels(cells, parse_status, pa.int8())


def parse_occupancy(cells: pa.Array, allow_codes: bool) -> pa.Array:
    """Return the estimated load of each occupancy class. `allow_codes` accepts GTFS-Realtime's enum numbers."""
    loads = LOADS_WITH_CODES if allow_codes else LOADS
    return map_labels(cells, lambda label: loads.get(normalize_header(label)), pa.float64())
