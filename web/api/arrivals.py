"""The arrivals board of one stop: the buses that a rider can board there, on every route."""

from math import inf

import numpy as np

from ...streams.views.eta_store import StopEta
from ...streams.views.snapshot import PartitionSnapshot, ServiceSnapshot
from ...streams.views.waiting_buses import predict_waiting_departures
from ...transit.network.model import NO_PICKUP
from ...transit.schedule.trips import get_trip_index
from ...transit.tracking.records import PHASE_NAMES
from .etas import build_direction_columns, build_eta_columns, build_trip_fields
from .rows import JsonObject, build_rows
from .status import get_feed_state


def build_arrivals(snapshot: ServiceSnapshot, stop_id: str) -> JsonObject | None:
    """Return the arrivals at `stop_id`, or None if no route of this replica has that stop."""
    stop_masks = [(partition, _get_stop_mask(partition, stop_id)) for partition in snapshot.partitions]
    if not (stop_masks := [(partition, mask) for partition, mask in stop_masks if mask.any()]):
        return None
    slots = snapshot.get_predicted_slots(inf if get_feed_state(snapshot) == "stale" else snapshot.get_max_expiry_time())
    rows = (_build_arrival_rows(partition, mask, slots[partition.partition_id]) for partition, mask in stop_masks)
    return {"arrivals": [row for partition_rows in rows for row in partition_rows]}


def merge_arrivals(responses: list[JsonObject]) -> JsonObject:
    """Merge the replicas' `responses`, soonest first. A trip that a bus has yet to start is listed for one bus only."""
    rows = sorted(
        (row for response in responses for row in response["arrivals"]),
        key=lambda row: (row.get("trips_ahead", 0), row["eta"], row["vehicle"]),
    )
    arrivals: dict[tuple[str, str, str], JsonObject] = {}  # by bus, since two replicas report it during a rebalance
    listed_trips = set()
    for row in rows:
        trip = row["operator"], row["route"], row.get("trip_id"), row.get("scheduled_arrival")
        if not (row.get("trips_ahead") and row["trip_id"] and trip in listed_trips):
            arrivals.setdefault((row["operator"], row["route"], row["vehicle"]), row)
            listed_trips.add(trip)
    return {"arrivals": sorted(arrivals.values(), key=lambda row: row["eta"])}


def _get_stop_mask(partition: PartitionSnapshot, stop_id: str) -> np.ndarray:
    return partition.network_index.arrays.stops["code"] == partition.network_index.stop_codes.get(stop_id, -1)


def _find_boardable(partition: PartitionSnapshot, etas: np.ndarray) -> np.ndarray:
    """Return a mask of the `etas` at which the trip neither ends nor refuses riders."""
    trip_index, is_boardable = get_trip_index(partition.network_index), np.isfinite(etas["departure"])
    stop_times = trip_index.find_stop_times(etas["trip"], etas["stop"])
    is_boardable[stop_times >= 0] &= trip_index.arrays.stop_times["flags"][stop_times[stop_times >= 0]] & NO_PICKUP == 0
    return is_boardable


def _build_arrival_rows(partition: PartitionSnapshot, stop_mask: np.ndarray, slots: np.ndarray) -> list[JsonObject]:
    buses, network_index, arrays = partition.buses, partition.network_index, partition.network_index.arrays
    rows = buses.etas.get_row_indexes(slots)
    is_at_stop = stop_mask[buses.etas.buffer["stop"][rows]]
    rows, eta_slots = rows[is_at_stop], slots.repeat(buses.etas.counts[slots])[is_at_stop]
    previous_stops = buses.etas.buffer["stop"][buses.etas.first_rows[slots]] - 1
    waiting_slots, waiting_etas = predict_waiting_departures(partition, slots[stop_mask[previous_stops]])
    stops_ahead = np.append(np.zeros_like(waiting_slots), rows - buses.etas.first_rows[eta_slots] + 1)
    etas = np.concatenate([waiting_etas, buses.etas.buffer.take(rows)], dtype=StopEta.dtype)
    boardable = np.flatnonzero(_find_boardable(partition, etas))
    slots, first_indexes = np.unique(np.append(waiting_slots, eta_slots)[boardable], return_index=True)
    etas, stops_ahead = etas[boardable[first_indexes]], stops_ahead[boardable[first_indexes]]
    patterns = arrays.stops["pattern"][etas["stop"]]
    stop_indexes = etas["stop"] - arrays.patterns["first_stop"][patterns]
    stops = [network_index.network.patterns[pattern].stops[index] for pattern, index in np.c_[patterns, stop_indexes]]
    feed_trip_ids = np.where(etas["trips_ahead"] == 0, buses.trip_ids[slots], np.array(None))
    return build_rows(
        **build_direction_columns(partition, patterns),
        vehicle=buses.vehicle_ids.take(slots).to_pylist(),
        phase=[PHASE_NAMES[phase] for phase in buses.fixes["phase"][slots]],
        **build_trip_fields(network_index, etas["trip"], patterns, feed_trip_ids),
        lat=[stop.lat for stop in stops],
        lon=[stop.lon for stop in stops],
        stops_ahead=stops_ahead,
        trips_ahead=etas["trips_ahead"],
        **build_eta_columns(network_index, buses.fixes["time"][slots], etas),
    )
