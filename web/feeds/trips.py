"""Selects the trips that the feeds publish, each once, and gives them their descriptors and entity ids."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from ...streams.views.early_visits import EarlyVisit
from ...streams.views.eta_store import StopEta
from ...streams.views.snapshot import PartitionSnapshot, ServiceSnapshot
from ...streams.views.trip_details import TripDetails, find_trip_starts, get_trip_details
from ...streams.views.waiting_buses import predict_waiting_departures
from ...transit.network.model import Pattern
from ...transit.records import Rows
from ...transit.schedule.trips import get_trip_index
from ...transit.tracking.records import RUNNING, Fix

HEADWAY_BASED = 2  # in `PatternSchedule.frequency_types`: a trip with no exact times
_NO_VISITS = EarlyVisit.create_rows(0)


class VehicleTrip(NamedTuple):
    """One trip of one bus: its current trip, a later one, or one that it has finished ahead of schedule."""

    vehicle_id: str
    label: str
    fix: Fix
    trips_ahead: int
    follows_trip: bool  # the bus has another trip to run or finish first
    pattern: Pattern  # that of `etas`, which on a detour or a wrong branch is not that of `details`
    etas: Rows[StopEta]  # empty if the trip is finished
    stop_indexes: np.ndarray  # of `etas`, in `pattern`
    details: TripDetails | None  # None if it is not published as a scheduled trip
    trip_stop_indexes: np.ndarray  # of `etas`, in the pattern of `details`, or negative
    visits: Rows[EarlyVisit]
    reported_id: str | None  # the input's trip id, unless the trip is yet to start
    is_at_stop: bool = False  # the bus is waiting at the stop of `etas[0]`

    def build_descriptor(self) -> dict[str, str]:
        """Return the fields of its TripDescriptor."""
        if not (details := self.details):
            has_id = self.reported_id and not self.pattern.schedule
            return build_route_descriptor(self.pattern) | ({"trip_id": str(self.reported_id)} if has_id else {})
        schedule = details.schedule
        frequency_type = 0 if schedule.frequency_types is None else schedule.frequency_types[details.row]
        descriptor = {
            "trip_id": details.trip_id,
            "route_id": schedule.route_id,
            "start_date": details.service_date.isoformat().replace("-", ""),
            "schedule_relationship": "UNSCHEDULED" if frequency_type == HEADWAY_BASED else "SCHEDULED",
        }
        if frequency_type:
            start_s = int(schedule.times[details.row, 0])
            descriptor["start_time"] = f"{start_s // 3600:02}:{start_s // 60 % 60:02}:{start_s % 60:02}"
        return descriptor


def build_route_descriptor(pattern: Pattern) -> dict[str, str]:
    return {"route_id": pattern.schedule.route_id if pattern.schedule else pattern.route}


def format_vehicle_id(operator: str, vehicle: str) -> str:
    return vehicle if vehicle.startswith(operator) else f"{operator}:{vehicle}"


def select_trips(snapshot: ServiceSnapshot, with_later_trips: bool = True) -> dict[str, VehicleTrip]:
    """Return the trips to publish, by entity id. `with_later_trips` does not affect the first trip of any bus."""
    slots, trips = snapshot.get_predicted_slots(), []
    for partition in snapshot.partitions:
        trips += _iter_vehicle_trips(partition, slots[partition.partition_id], with_later_trips)
    selected: dict[str, VehicleTrip] = {}
    direction_counts: Counter[str] = Counter()
    for trip in sorted(trips, key=_get_priority_key):
        if (entity_id := _format_entity_id(trip)) and entity_id not in selected:
            selected[entity_id] = trip
        # With a schedule, a later trip that has no id of its own is too uncertain to publish.
        elif len(trip.etas) and not (trip.trips_ahead and trip.pattern.schedule):
            # This id stays the same when a later trip becomes the current one.
            entity_id = f"{trip.vehicle_id}/{trip.pattern.route}/{trip.pattern.direction}"
            direction_counts[entity_id] += 1
            suffix = f"/{direction_counts[entity_id]}" if direction_counts[entity_id] > 1 else ""
            selected[entity_id + suffix] = trip._replace(details=None, reported_id=None)
    return selected


def _format_entity_id(trip: VehicleTrip) -> str | None:
    """Return an id for the trip alone, whichever bus runs it, or None if it has no trip_id."""
    if not (trip.details or trip.reported_id) or "trip_id" not in (descriptor := trip.build_descriptor()):
        return None
    parts = trip.pattern.operator, descriptor["trip_id"], descriptor.get("start_date"), descriptor.get("start_time")
    return ":".join(filter(None, parts))


def _get_priority_key(trip: VehicleTrip) -> tuple[float | str, ...]:
    """Return a key that is lowest for the bus that keeps a trip which several have."""
    deviation_s = inf
    if (details := trip.details) and len(trip.etas):
        scheduled_at = details.origin + float(details.stop_times["arrival_s"][max(trip.trip_stop_indexes[0], 0)])
        deviation_s = abs(trip.fix["time"] + trip.etas["seconds"][0] - scheduled_at)
    is_guess = not details or trip.reported_id != details.trip_id
    is_finished, is_idle = not len(trip.etas), trip.fix["phase"] != RUNNING
    return trip.follows_trip, trip.trips_ahead, is_finished, is_guess, is_idle, deviation_s, trip.vehicle_id


def _iter_vehicle_trips(
    partition: PartitionSnapshot, slots: np.ndarray, with_later_trips: bool
) -> Iterator[VehicleTrip]:
    """Yield the predicted trips of `slots`, and then the trips of any bus that are finished but still due."""
    buses, network_index, arrays = partition.buses, partition.network_index, partition.network_index.arrays
    counts, labels = buses.etas.counts[slots], buses.vehicle_ids.to_pylist()
    waiting_slots, waiting_etas = predict_waiting_departures(partition, slots)
    first_rows = (counts.cumsum() - counts)[np.isin(slots, waiting_slots)]
    etas = StopEta.cast_rows(np.insert(buses.etas.get_rows(slots), first_rows, waiting_etas))
    eta_slots = np.insert(slots.repeat(counts), first_rows, waiting_slots)
    waiting_rows = set((first_rows + np.arange(len(first_rows))).tolist())
    patterns = arrays.stops["pattern"][etas["stop"]]
    stop_indexes = etas["stop"] - arrays.patterns["first_stop"][patterns]
    stop_times = get_trip_index(network_index).find_stop_times(etas["trip"], etas["stop"])
    visits = _group_visits(buses.early_visits.get_visits(network_index, partition.stream_time))

    def create_trip(
        slot: int, rows: slice, dated_trip: int, trip_visits: Rows[EarlyVisit], follows_trip: bool
    ) -> VehicleTrip:
        details = get_trip_details(network_index, dated_trip) if dated_trip >= 0 else None
        is_finished = rows.start == rows.stop
        pattern = details.pattern if details and is_finished else network_index.network.patterns[patterns[rows.start]]
        trips_ahead = 0 if is_finished else int(etas["trips_ahead"][rows.start])
        return VehicleTrip(
            vehicle_id=format_vehicle_id(pattern.operator, labels[slot]),
            label=labels[slot],
            fix=buses.fixes[slot],
            trips_ahead=trips_ahead,
            follows_trip=follows_trip,
            pattern=pattern,
            etas=etas[rows],
            stop_indexes=stop_indexes[rows],
            details=details if details and (is_finished or stop_times[rows].max() >= 0) else None,
            trip_stop_indexes=stop_times[rows] - (details.first_stop_time if details else 0),
            visits=trip_visits,
            reported_id=None if trips_ahead else buses.trip_ids[slot],
            is_at_stop=not is_finished and rows.start in waiting_rows,
        )

    previous_slot = -1
    for start, end in pairwise([*find_trip_starts(eta_slots, etas["trips_ahead"]).tolist(), len(etas)]):
        slot, dated_trip = int(eta_slots[start]), int(etas["trip"][start])
        trip_visits, follows_trip = visits.pop((slot, dated_trip), _NO_VISITS), slot == previous_slot
        if with_later_trips or not follows_trip:
            yield create_trip(slot, slice(start, end), dated_trip, trip_visits, follows_trip)
        previous_slot = slot
    for (slot, dated_trip), trip_visits in visits.items():
        is_due = trip_visits["expires_at"].max() > partition.now and not partition.has_ended
        if is_due and trip_visits["is_near_end"].any() and labels[slot]:
            yield create_trip(slot, slice(0, 0), dated_trip, trip_visits, follows_trip=False)


def _group_visits(visits: Rows[EarlyVisit]) -> dict[tuple[int, int], Rows[EarlyVisit]]:
    """Return `visits` by vehicle slot and dated trip."""
    rows: dict[tuple[int, int], list[int]] = {}
    for row, key in enumerate(zip(visits["vehicle"].tolist(), visits["trip"].tolist(), strict=True)):
        rows.setdefault(key, []).append(row)
    return {key: EarlyVisit.cast_rows(visits.take(key_rows)) for key, key_rows in rows.items()}
