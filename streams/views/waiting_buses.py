"""The departure of a bus from the stop at which it is waiting. Its ETAs start with the stop after that."""

import numpy as np

from ...transit.records import Rows
from ...transit.schedule.trips import PLAIN_STOP, get_trip_index
from ...transit.tracking.records import LAYOVER, STARTING
from .eta_store import StopEta
from .snapshot import PartitionSnapshot


def predict_waiting_departures(partition: PartitionSnapshot, slots: np.ndarray) -> tuple[np.ndarray, Rows[StopEta]]:
    """Return those of `slots` that wait at a timepoint or at their trip's first stop, and a row for that stop.

    Every one of `slots` must have ETAs.
    """
    buses, arrays = partition.buses, partition.network_index.arrays
    if not (trip_index := get_trip_index(partition.network_index)):
        return slots[:0], StopEta.create_rows(0)
    fixes, etas = buses.fixes.take(slots), buses.etas.buffer.take(buses.etas.first_rows[slots])
    stop_indexes = etas["stop"] - arrays.patterns["first_stop"][arrays.stops["pattern"][etas["stop"]]]
    next_rows = trip_index.find_stop_times(etas["trip"], etas["stop"])
    current_rows = trip_index.find_stop_times(etas["trip"], np.where(stop_indexes > 0, etas["stop"] - 1, -1))
    current, following = trip_index.arrays.stop_times.take(current_rows), trip_index.arrays.stop_times.take(next_rows)
    is_at_timepoint = fixes["at_stop"] & (current["kind"] != PLAIN_STOP) & np.isfinite(fixes["arrived_at"])
    is_at_origin = (stop_indexes == 1) & np.isin(fixes["phase"], (LAYOVER, STARTING))
    link_s = following["arrival_s"] - current["departure_s"]
    etas["stop"] -= 1
    etas["departure"] = etas["seconds"] - link_s
    for field in ("seconds", "low", "high"):
        etas[field] = np.where(stop_indexes == 1, (etas[field] - link_s).clip(0), fixes["arrived_at"] - fixes["time"])
    is_waiting = (is_at_timepoint | is_at_origin) & (current_rows >= 0) & (next_rows >= 0) & (etas["departure"] > 0)
    return slots[is_waiting], StopEta.cast_rows(etas[is_waiting])
