"""Decoder for SIRI VehicleMonitoring, versions 1 and 2, from JSON or from XML converted to the same structure."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import pyarrow as pa

from ...storage import limits
from ...transit.arrow import pc
from ..formats.errors import FeedError, NotPingsError
from ..formats.identifiers import format_trip_ids
from ..tables.cells import cast_to_strings, mask_values, normalize_characters
from ..tables.json_lines import build_json_column
from .response import FeedResponse
from .rows import trim_identifiers
from .siri_calls import CALL_TAGS, is_call_passed, unwrap_text
from .vehicle_ids import IdSource

JOURNEY = "MonitoredVehicleJourney/"
CALL = "Call/"  # the journey's next call, whichever element holds it
FIELD_PATHS = {
    "time": ["RecordedAtTime"],
    "operator": [JOURNEY + "OperatorRef"],
    "route": [JOURNEY + "PublishedLineName"],
    "route_id": [JOURNEY + "LineRef"],
    "vehicle": [JOURNEY + "VehicleRef"],
    "direction": [JOURNEY + "DirectionRef"],
    "pattern": [JOURNEY + "JourneyPatternRef"],
    "trip": [JOURNEY + "FramedVehicleJourneyRef/DatedVehicleJourneyRef", JOURNEY + "VehicleJourneyRef"],
    "start_date": [JOURNEY + "FramedVehicleJourneyRef/DataFrameRef"],
    "lat": [JOURNEY + "VehicleLocation/Latitude"],
    "lon": [JOURNEY + "VehicleLocation/Longitude"],
    "heading": [JOURNEY + "Bearing"],
    "speed": [JOURNEY + "Velocity"],
    "occupancy": [JOURNEY + "Occupancy"],
    "status": [JOURNEY + "ProgressStatus", JOURNEY + "VehicleStatus"],
    "next_stop": [CALL + "StopPointRef"],
    "next_stop_name": [CALL + "StopPointName"],
    "feed_eta": [CALL + "ExpectedArrivalTime"],
    "distance_to_stop": [CALL + "Extensions/Distances/DistanceFromCall", CALL + "DistanceFromStop"],
    "load": [CALL + "Extensions/Capacities/EstimatedPassengerCount"],
}
FIELD_LABELS = {field: paths[0].removeprefix(JOURNEY).removeprefix(CALL) for field, paths in FIELD_PATHS.items()}
# The only tags that are read from a vehicle. The rest, including driver ids, are never copied.
VEHICLE_TAGS = {tag for paths in FIELD_PATHS.values() for path in paths for tag in path.split("/")}
VEHICLE_TAGS |= {"MonitoredCall", "OnwardCalls", "OnwardCall", "VehicleMonitoringRef", *CALL_TAGS}
ERROR_TEXT_TAGS = ("Description", "ErrorText", "faultstring", "Text")
MAX_ENVELOPE_DEPTH = 8
EMPTY_OBJECT: dict[str, Any] = {}


def decode_siri(name: str, document: object, syntax: str) -> FeedResponse | None:
    """Decode `document`, or return None if it is not SIRI. `syntax` is "JSON" or "XML"."""
    entries: dict[str, list[Any]] = {}
    for key, value in _iter_envelope(document):
        entries.setdefault(key, []).extend(value if isinstance(value, list) else [value])
    activities = [activity for activity in entries.get("VehicleActivity", []) if activity is not None]
    limits.check_vehicle_count(name, len(activities))
    conditions = [*entries.get("ErrorCondition", []), *entries.get("Fault", [])]
    errors = [_format_feed_error(condition) for condition in conditions if condition]
    if not errors and any(str(unwrap_text(status)).lower() == "false" for status in entries.get("Status", [])):
        errors = ["Status is false"]
    if not any(key in ("Siri", "Fault", "VehicleActivity") or key.endswith("Delivery") for key in entries):
        return None
    if errors and not activities:
        raise FeedError(f"{name} reports an error: {errors[0]}")
    if not entries.keys() & {"VehicleMonitoringDelivery", "VehicleActivity"}:
        services = [key for key in entries if key.endswith(("Delivery", "Request")) and "Service" not in key]
        service = services[0].removesuffix("Delivery") if services else "with no delivery in it"
        raise NotPingsError(f"{name} is SIRI {service}; vehicle positions are in a VehicleMonitoringDelivery")
    columns = _ActivityColumns(activities)
    values = columns.decode_fields()
    # A journey with neither a vehicle nor a position is only scheduled, and is not a bus.
    fallback_ids = [
        IdSource("VehicleMonitoringRef", lambda: trim_identifiers(columns.decode_column(["VehicleMonitoringRef"]))),
        IdSource(
            FIELD_LABELS["trip"],
            lambda: format_trip_ids(mask_values(trim_identifiers(values["trip"]), values["lat"].is_valid())),
        ),
    ]
    return FeedResponse(
        f"SIRI VehicleMonitoring ({syntax})",
        values,
        FIELD_LABELS,
        next(filter(None, map(unwrap_text, entries.get("ResponseTimestamp", []))), None),
        fallback_ids,
        has_more_data=any(str(unwrap_text(flag)).lower() in ("true", "1") for flag in entries.get("MoreData", [])),
        error=errors[0] if errors else None,
    )


def _iter_envelope(value: object, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each key and value above the vehicles, whether the wrapper is Siri, SOAP or absent."""
    for part in value if isinstance(value, list) else [value]:
        for key, child in part.items() if isinstance(part, dict) else ():
            yield key, child
            is_other_service = key == "SituationExchangeDelivery"
            if depth < MAX_ENVELOPE_DEPTH and key != "VehicleActivity" and not is_other_service:
                yield from _iter_envelope(child, depth + 1)


def _format_feed_error(error: object) -> str:
    if not isinstance(error, dict):
        return " ".join(str(unwrap_text(error)).split())[:300]
    texts = [unwrap_text(text) for key, text in _iter_envelope(error) if key in ERROR_TEXT_TAGS]
    return _format_feed_error("; ".join(dict.fromkeys(str(text) for text in texts if text)) or ", ".join(error))


class _ActivityColumns:
    """Traverses all VehicleActivity objects one key at a time, several times faster than one vehicle at a time."""

    def __init__(self, activities: list[Any]) -> None:
        self._objects_by_path = {"": _coerce_objects(activities)}
        self._objects_by_path[CALL.rstrip("/")] = self._select_next_calls()

    def decode_fields(self) -> dict[str, pa.Array]:
        fields = {field: self.decode_column(paths) for field, paths in FIELD_PATHS.items()}
        fields["route"] = normalize_characters(cast_to_strings(fields["route"]))  # a name, not an id
        return fields

    def _select_next_calls(self) -> list[dict[str, Any]]:
        """Return each vehicle's MonitoredCall, or its first OnwardCall if that is absent or passed."""
        path = JOURNEY + "MonitoredCall"
        calls = self._get_objects(path)
        return [
            call
            if (distances and not call.get("ActualDepartureTime"))  # MTA's distances are to a stop ahead
            or (call and not is_call_passed(call, onward_call, recorded_at))
            else onward_call
            for call, distances, onward_call, recorded_at in zip(
                calls,
                self._get_values(path + "/Extensions/Distances"),
                self._get_objects(JOURNEY + "OnwardCalls/OnwardCall"),
                self._get_values("RecordedAtTime"),
                strict=True,
            )
        ]

    def decode_column(self, paths: list[str]) -> pa.Array:
        """Return each vehicle's first non-null value among `paths`."""
        cells = build_json_column(self._get_values(paths[0]), unwrap_text)
        for path in paths[1:] if cells.null_count else ():
            fallback_cells = build_json_column(self._get_values(path), unwrap_text)
            if fallback_cells.null_count < len(fallback_cells):
                cells = pc.coalesce(cast_to_strings(cells), cast_to_strings(fallback_cells))
        return cells

    def _get_objects(self, path: str) -> list[dict[str, Any]]:
        if path not in self._objects_by_path:
            self._objects_by_path[path] = _coerce_objects(self._get_values(path))
        return self._objects_by_path[path]

    def _get_values(self, path: str) -> list[Any]:
        parent_path, _, key = path.rpartition("/")
        parents = self._get_objects(parent_path)
        return list(map(dict.get, parents, repeat(key))) if any(parents) else [None] * len(parents)


def _coerce_objects(values: list[Any]) -> list[dict[str, Any]]:
    """Return each of `values` as an object: itself, its first item, or an empty one."""
    return [
        value
        if type(value) is dict
        else value[0]
        if type(value) is list and value and type(value[0]) is dict
        else EMPTY_OBJECT
        for value in values
    ]
