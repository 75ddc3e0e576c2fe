"""Decoder for GTFS-Realtime VehiclePositions, as protocol buffers or JSON."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.transit import gtfs_realtime_pb2

from ...storage import limits
from ...transit.arrow import pc
from ..formats.errors import CorruptFileError
from ..formats.identifiers import format_trip_ids
from ..tables.cells import mask_values
from ..tables.json_lines import build_json_column
from .response import FeedResponse
from .rows import trim_identifiers
from .vehicle_ids import IdSource

FIELD_PATHS = {
    "time": "timestamp",
    "route": "trip.route_id",
    "trip": "trip.trip_id",
    "start_date": "trip.start_date",
    "start_time": "trip.start_time",
    "direction": "trip.direction_id",
    "vehicle": "vehicle.id",
    "lat": "position.latitude",
    "lon": "position.longitude",
    "heading": "position.bearing",
    "speed": "position.speed",
    "next_stop": "stop_id",
    "occupancy": "occupancy_status",
    "occupancy_percentage": "occupancy_percentage",
}
OTHER_FEED_TYPES = {"trip_update": "TripUpdates", "alert": "Alerts"}


def decode_gtfs_realtime(name: str, content: bytes | dict[str, object]) -> FeedResponse:
    """Decode the FeedMessage in `content`. `name` identifies it in errors."""
    feed = gtfs_realtime_pb2.FeedMessage()  # type: ignore[attr-defined]
    try:
        if isinstance(content, bytes):
            feed.ParseFromString(content)
        else:
            json_format.ParseDict(content, feed, ignore_unknown_fields=True)
    except (DecodeError, json_format.ParseError, TypeError):
        raise CorruptFileError(f"{name} is a damaged GTFS-Realtime message") from None
    limits.check_vehicle_count(name, len(feed.entity))
    entities = [entity for entity in feed.entity if entity.HasField("vehicle") and not entity.is_deleted]
    # A combined feed has no vehicles at night, and one response cannot show whether the feed is combined.
    other_types = (label for key, label in OTHER_FEED_TYPES.items() if any(item.HasField(key) for item in feed.entity))
    other_type = None if entities else next(other_types, None)

    parts = {"": [entity.vehicle for entity in entities]}
    parts |= {key: [getattr(position, key) for position in parts[""]] for key in ("trip", "vehicle", "position")}
    values = {}
    for field, path in FIELD_PATHS.items():
        part, _, key = path.rpartition(".")
        values[field] = [_get_field_value(message, key) for message in parts[part]]
    timestamp = feed.header.timestamp or None
    values["time"] = [time or timestamp for time in values["time"]]
    fallback_ids = [
        IdSource("vehicle.label", partial(_decode_fleet_numbers, parts["vehicle"])),
        IdSource("vehicle.license_plate", partial(_decode_ids, parts["vehicle"], "license_plate")),
        # The trip precedes the entity, whose id need be unique only within one response.
        IdSource("trip.trip_id", partial(_decode_trip_ids, parts["trip"])),
        IdSource("vehicle.label", partial(_decode_ids, parts["vehicle"], "label")),
        IdSource("the entity's id", partial(_decode_ids, entities, "id")),
    ]
    columns = {field: build_json_column(column) for field, column in values.items()}
    return FeedResponse(
        "GTFS-Realtime VehiclePositions", columns, FIELD_PATHS, timestamp, fallback_ids, other_feed_type=other_type
    )


def _decode_ids(messages: Sequence[Message], key: str) -> pa.Array:
    return trim_identifiers(build_json_column([_get_field_value(message, key) for message in messages]))


def _decode_fleet_numbers(descriptors: Sequence[Message]) -> pa.Array:
    """Return the labels that can be fleet numbers. One with no digit is more likely a headsign."""
    labels = _decode_ids(descriptors, "label")
    return mask_values(labels, pc.match_substring_regex(labels, r"\d"))


def _decode_trip_ids(trips: Sequence[Message]) -> pa.Array:
    """Return ids of the form trip_id@start_time: the departures of a trip in frequencies.txt have one trip_id."""
    ids, start_times = _decode_ids(trips, "trip_id"), _decode_ids(trips, "start_time")
    return format_trip_ids(pc.coalesce(pc.binary_join_element_wise(ids, start_times, "@"), ids))


def _get_field_value(message: Message, key: str) -> str | float | None:
    value = getattr(message, key) if message.HasField(key) else None
    return value.decode(errors="replace") if type(value) is bytes else value  # text that was not UTF-8
