"""The JSON of ETAs, and of the trips that they belong to."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from ...streams.sinks.columns import get_network_names
from ...streams.sinks.trip_columns import build_trip_columns
from ...streams.views.snapshot import PartitionSnapshot
from ...streams.views.trip_details import find_trip_starts, get_trip_details
from ...transit.network.index import NetworkIndex
from ...transit.prediction.etas import SOURCE_NAMES
from ...transit.schedule.trips import NO_TRIP, get_trip_index
from ...transit.tracking.records import STARTING
from ..axes import get_direction_axes
from .rows import JsonObject, build_rows, round_values

Columns = dict[str, np.ndarray | list[Any]]


def build_eta_columns(network_index: NetworkIndex, fix_times: np.ndarray, etas: np.ndarray) -> Columns:
    get_scheduled_times = get_trip_index(network_index).get_scheduled_times
    return {
        "eta": round_values(fix_times + etas["seconds"]),
        "low": round_values(fix_times + etas["low"]),
        "high": round_values(fix_times + etas["high"]),
        "departure_eta": round_values(fix_times + etas["departure"]),
        "scheduled_arrival": round_values(get_scheduled_times(etas["trip"], etas["stop"])),
        "scheduled_departure": round_values(get_scheduled_times(etas["trip"], etas["stop"], "departure_s")),
        "source": [SOURCE_NAMES[source] for source in etas["source"].tolist()],
    }


def build_trip_fields(
    network_index: NetworkIndex, dated_trips: np.ndarray, patterns: np.ndarray, feed_trip_ids: np.ndarray
) -> Columns:
    """Return the ids and headsigns of `dated_trips`. Where there is none, `feed_trip_ids` and `patterns` give them."""
    columns = build_trip_columns(network_index, dated_trips, pa.array(feed_trip_ids, pa.string()))
    pairs = zip(dated_trips.tolist(), patterns.tolist(), strict=True)
    headsigns = [_get_headsign(network_index, dated_trip, pattern) for dated_trip, pattern in pairs]
    return {name: column.cast(pa.string()).to_pylist() for name, column in columns.items()} | {"headsign": headsigns}


def _get_headsign(network_index: NetworkIndex, dated_trip: int, pattern_index: int) -> str | None:
    """Return the trip's headsign, or else the name of the last stop. A ring has no last stop."""
    pattern = network_index.network.patterns[pattern_index] if pattern_index >= 0 else None
    if dated_trip >= 0:
        details = get_trip_details(network_index, dated_trip)
        if details.headsign:
            return details.headsign
        pattern = details.pattern
    return (pattern.stops[-1].name or pattern.stops[-1].id) if pattern and not pattern.lap_m else None


def build_direction_columns(partition: PartitionSnapshot, patterns: np.ndarray) -> Columns:
    directions = partition.network_index.arrays.patterns["direction"][patterns]
    columns = get_network_names(partition.network_index).get_direction_columns(directions)
    return {name: column.to_pylist() for name, column in columns.items()}


def build_bus_trip_columns(partition: PartitionSnapshot, slots: np.ndarray, superseded_slots: np.ndarray) -> Columns:
    """Return the current trip of each of `slots` with its `etas`, and the `next_trips` with theirs."""
    buses, network_index = partition.buses, partition.network_index
    predicted_slots = slots[~np.isin(slots, superseded_slots)]
    etas, eta_slots = buses.etas.get_rows(predicted_slots), predicted_slots.repeat(buses.etas.counts[predicted_slots])
    stops, starts = network_index.arrays.stops[etas["stop"]], find_trip_starts(eta_slots, etas["trips_ahead"])
    eta_rows = build_rows(
        stop_id=get_network_names(network_index).stop_id(etas["stop"]).to_pylist(),
        along_m=round_values(get_direction_axes(network_index).project_positions(stops["pattern"], stops["offset"])),
        **build_eta_columns(network_index, buses.fixes["time"][eta_slots], etas),
    )
    trip_rows = build_rows(
        **build_direction_columns(partition, stops["pattern"][starts]),
        **build_trip_fields(network_index, etas["trip"][starts], stops["pattern"][starts], np.full(len(starts), None)),
        etas=[eta_rows[start:end] for start, end in zip(starts, [*starts[1:], len(etas)], strict=False)],
    )
    current_etas: dict[int, list[JsonObject]] = {}
    next_trips: dict[int, list[JsonObject]] = defaultdict(list)
    for slot, trips_ahead, trip in zip(eta_slots[starts].tolist(), etas["trips_ahead"][starts], trip_rows, strict=True):
        if trips_ahead:
            next_trips[slot].append(trip)
        else:
            current_etas[slot] = trip["etas"]
    fixes = buses.fixes[slots]
    # Between journeys, a fix still has the previous trip.
    is_on_trip = (fixes["phase"] >= STARTING) | np.isin(slots, list(current_etas))
    trips, patterns = np.where(is_on_trip, fixes["trip"], NO_TRIP), np.where(is_on_trip, fixes["pattern"], -1)
    return {
        **build_trip_fields(
            network_index, trips, patterns, np.where(is_on_trip, buses.trip_ids[slots], np.array(None))
        ),
        "etas": [current_etas.get(slot, []) for slot in slots.tolist()],
        "next_trips": [next_trips[slot] for slot in slots.tolist()],
    }
