"""The TripUpdates and VehiclePositions feeds. They are for riders, so they omit advice: no stop is skipped.

No trip is ever cancelled either, since a silent bus may still be running.
"""

from collections.abc import Callable, Iterator
from math import isfinite
from operator import attrgetter
from typing import Any

import numpy as np
from google.transit import gtfs_realtime_pb2

from ...streams.views.snapshot import ServiceSnapshot
from ...transit.network.geometry import Plane
from ...transit.tracking.journey_start import LAYOVER_RADIUS_M
from ...transit.tracking.records import LAYOVER, OFF_ROUTE, Fix
from .stop_times import UNKNOWN_UNCERTAINTY, compute_stop_times
from .trips import VehicleTrip, build_route_descriptor, format_vehicle_id, select_trips

MAX_TRIP_DISTANCE_M = 200.0  # the best practices allow a bus on a trip to be this far from its shape

# The bindings generate their classes at import, so they have no static types.
FeedMessage: Any = gtfs_realtime_pb2.FeedMessage  # pyright: ignore[reportAttributeAccessIssue]


def build_trip_updates(snapshot: ServiceSnapshot, peer_feeds: list[bytes]) -> bytes:
    """Serialize the TripUpdates, merged with `peer_feeds`: the same feed from other replicas."""
    feed, now = _parse_peer_feeds(snapshot, peer_feeds)
    for entity_id, trip in select_trips(snapshot).items():
        update = feed.entity.add(id=entity_id).trip_update
        _fill_identity(update, trip.build_descriptor(), trip.vehicle_id, trip.label, trip.fix)
        _fill_stop_updates(update, trip, now)
    _delete_duplicate_entities(feed, lambda entity, other: _is_preferred_update(entity.trip_update, other.trip_update))
    return _serialize_feed(feed, "trip_update", now)


def build_vehicle_positions(snapshot: ServiceSnapshot, peer_feeds: list[bytes]) -> bytes:
    """Serialize the VehiclePositions, merged with `peer_feeds`: the same feed from other replicas."""
    feed, now = _parse_peer_feeds(snapshot, peer_feeds)
    trips = select_trips(snapshot, with_later_trips=False).values()
    first_trips = {trip.vehicle_id: trip for trip in trips if len(trip.etas)}
    for vehicle_id, trip in first_trips.items():
        distance_m = _compute_off_route_distance_m(trip)
        if distance_m <= MAX_TRIP_DISTANCE_M:
            _fill_next_stop(_add_position(feed, trip.build_descriptor(), vehicle_id, trip.label, trip.fix), trip)
        elif distance_m <= LAYOVER_RADIUS_M:
            _add_position(feed, build_route_descriptor(trip.pattern), vehicle_id, trip.label, trip.fix)
    for descriptor, vehicle_id, label, fix in _iter_layover_buses(snapshot):
        if vehicle_id not in first_trips:
            _add_position(feed, descriptor, vehicle_id, label, fix)
    _delete_duplicate_entities(feed, lambda entity, other: _is_preferred_position(entity.vehicle, other.vehicle))
    _clear_duplicate_trips([entity.vehicle for entity in feed.entity])
    return _serialize_feed(feed, "vehicle", now)


def _parse_peer_feeds(snapshot: ServiceSnapshot, peer_feeds: list[bytes]) -> tuple[Any, float]:
    """Return one message with the entities of `peer_feeds`, and the latest stream time of any replica."""
    feed, stream_time = FeedMessage(), snapshot.stream_time
    for peer_feed in peer_feeds:
        feed.MergeFromString(peer_feed)
        stream_time = max(stream_time, feed.header.timestamp)
    return feed, stream_time


def _delete_duplicate_entities(feed: Any, is_preferred: Callable[[Any, Any], bool]) -> None:
    """Sort the entities of `feed` by id, and keep for each id the one that `is_preferred` to the others."""
    entities = feed.entity
    entities.sort(key=attrgetter("id"))
    ids = [entity.id for entity in entities]
    for index in reversed(range(1, len(ids))):
        if ids[index] == ids[index - 1]:
            del entities[index - 1 if is_preferred(entities[index], entities[index - 1]) else index]


def _serialize_feed(feed: Any, entity_field: str, stream_time: float) -> bytes:
    header = feed.header
    header.gtfs_realtime_version, header.incrementality = "2.0", header.FULL_DATASET
    header.timestamp = max([int(stream_time), *(getattr(entity, entity_field).timestamp for entity in feed.entity)])
    return feed.SerializeToString()


def _is_preferred_position(position: Any, other: Any) -> bool:
    """Return whether `position` replaces `other`, for a bus on two routes. One with a prediction does."""
    return (position.HasField("stop_id"), position.timestamp) > (other.HasField("stop_id"), other.timestamp)


def _is_preferred_update(update: Any, other: Any) -> bool:
    """Return whether `update` replaces `other`, from another replica, for the same trip."""
    if update.vehicle.id == other.vehicle.id:
        return update.timestamp > other.timestamp
    # A bus that is running the trip ends it before one that is only expected to start it.
    end_time, other_end_time = (item.stop_time_update[-1].arrival.time for item in (update, other))
    return (end_time, update.vehicle.id) < (other_end_time, other.vehicle.id)


def _clear_duplicate_trips(positions: list[Any]) -> None:
    """Where replicas give one scheduled trip to two buses, leave it to the one that is further along."""
    trips = set()
    for position in sorted(positions, key=lambda position: -position.current_stop_sequence):
        key = position.trip.SerializeToString()
        if position.trip.start_date and key in trips:
            position.trip.CopyFrom(type(position.trip)(route_id=position.trip.route_id))
            position.ClearField("current_stop_sequence")
        trips.add(key)


def _fill_identity(message: Any, descriptor: dict[str, str], vehicle_id: str, label: str, fix: Fix) -> None:
    message.MergeFrom(type(message)(trip=descriptor, vehicle={"id": vehicle_id, "label": label}))
    message.timestamp = int(fix["located_at"] if isfinite(fix["located_at"]) else fix["time"])


def _fill_stop_updates(update: Any, trip: VehicleTrip, now: float) -> None:
    stop_times, details = compute_stop_times(trip, now), trip.details
    stops = (details.pattern if details else trip.pattern).stops
    sequences = _get_stop_sequences(trip)
    relationship = update.StopTimeUpdate.SCHEDULED
    if update.trip.schedule_relationship == update.trip.UNSCHEDULED:
        relationship = update.StopTimeUpdate.UNSCHEDULED
    add_stop_update = update.stop_time_update.add
    for index, arrival_time, departure_time, uncertainty_s in zip(*map(np.ndarray.tolist, stop_times), strict=True):
        stop_update = add_stop_update()
        arrival, departure = stop_update.arrival, stop_update.departure
        stop_update.stop_id, stop_update.schedule_relationship = stops[index].id, relationship
        arrival.time, departure.time = arrival_time, departure_time
        if uncertainty_s != UNKNOWN_UNCERTAINTY:
            arrival.uncertainty = uncertainty_s
        if sequences:
            stop_update.stop_sequence = sequences[index]


def _get_stop_sequences(trip: VehicleTrip) -> list[int]:
    """Return the stop_sequence of each stop of a scheduled trip, or an empty list."""
    if not trip.details or (sequences := trip.details.schedule.stop_sequences) is None:
        return []
    return sequences[trip.details.row].astype(int).tolist()


def _compute_off_route_distance_m(trip: VehicleTrip) -> float:
    """Return zero for a bus on its route, and otherwise its distance to the next stop, or NaN if that is unknown."""
    if trip.fix["phase"] != OFF_ROUTE:
        return 0.0
    stop = trip.pattern.stops[trip.stop_indexes[0]]
    return float(abs(Plane(stop.lat, stop.lon).project_coordinates(trip.fix["lat"], trip.fix["lon"])))


def _add_position(feed: Any, descriptor: dict[str, str], vehicle_id: str, label: str, fix: Fix) -> Any:
    position = feed.entity.add(id=vehicle_id).vehicle
    _fill_identity(position, descriptor, vehicle_id, label, fix)
    if isfinite(fix["lat"]):
        position.position.latitude, position.position.longitude = fix["lat"], fix["lon"]
    return position


def _fill_next_stop(position: Any, trip: VehicleTrip) -> None:
    position.stop_id = trip.pattern.stops[trip.stop_indexes[0]].id
    if (sequences := _get_stop_sequences(trip)) and trip.trip_stop_indexes[0] >= 0:
        position.current_stop_sequence = sequences[trip.trip_stop_indexes[0]]
        is_at_terminal = trip.fix["phase"] == LAYOVER and trip.stop_indexes[0] == 0
        position.current_status = position.STOPPED_AT if trip.is_at_stop or is_at_terminal else position.IN_TRANSIT_TO


def _iter_layover_buses(snapshot: ServiceSnapshot) -> Iterator[tuple[dict[str, str], str, str, Fix]]:
    """Yield the route's descriptor, the vehicle id, the label and the fix of each bus on layover."""
    for partition in snapshot.partitions:
        buses, slots = partition.buses, partition.get_valid_slots()
        slots = slots[buses.fixes["phase"][slots] == LAYOVER]
        for fix, label in zip(buses.fixes[slots], buses.vehicle_ids.take(slots).to_pylist(), strict=True):
            pattern = partition.network_index.network.patterns[fix["pattern"]]
            yield build_route_descriptor(pattern), format_vehicle_id(pattern.operator, label), label, fix
