"""Builds the columns that identify a row's trip and its stop time."""

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.network.index import NetworkIndex, cache_per_index
from ...transit.network.model import TIMEPOINT
from ...transit.schedule.trips import TRIP_INDEX_BITS, TRIP_INDEX_MASK, get_trip_index
from ...transit.timestamps import to_timestamps
from ..engine import BatchResult


class _TripNames:
    """The ids of a network's trips, by trip index, and the stop_sequence of each stop time."""

    def __init__(self, network_index: NetworkIndex) -> None:
        trip_index = get_trip_index(network_index)
        self.trip_ids = pa.array(trip_index.trip_ids, pa.string())
        self.block_ids = pa.array([block_id or None for block_id in trip_index.block_ids], pa.string())
        schedules = [pattern.schedule for pattern in network_index.network.patterns if pattern.schedule]
        sequences = [np.full(s.times.size, -1) if s.stop_sequences is None else s.stop_sequences for s in schedules]
        values = np.concatenate([np.zeros(0, np.int64), *sequences], axis=None, dtype=np.int64, casting="unsafe")
        self.stop_sequences = pa.array(values, mask=values < 0)


_get_trip_names = cache_per_index(_TripNames)


def _get_trip_indexes(dated_trips: np.ndarray) -> pa.Array:
    return pa.array(dated_trips & TRIP_INDEX_MASK, mask=dated_trips < 0)


def build_trip_id_column(network_index: NetworkIndex, dated_trips: np.ndarray, feed_trip_ids: pa.Array) -> pa.Array:
    """Return the trip_id of each of `dated_trips` or, where there is no scheduled trip, that in `feed_trip_ids`."""
    return pc.coalesce(_get_trip_names(network_index).trip_ids.take(_get_trip_indexes(dated_trips)), feed_trip_ids)


def build_trip_columns(
    network_index: NetworkIndex, dated_trips: np.ndarray, feed_trip_ids: pa.Array
) -> dict[str, pa.Array]:
    days = (dated_trips >> TRIP_INDEX_BITS).astype(np.int32)
    return {
        "trip_id": build_trip_id_column(network_index, dated_trips, feed_trip_ids),
        "service_date": pa.array(days, pa.date32(), mask=dated_trips < 0),
        "block_id": _get_trip_names(network_index).block_ids.take(_get_trip_indexes(dated_trips)),
    }


def build_stop_time_columns(result: BatchResult) -> dict[str, pa.Array]:
    """Return the trip and the stop time of each stop event. The stop time is null at a stop that the trip lacks."""
    network_index, events, labels = result.tracking.network_index, result.tracking.stop_events, result.completion.labels
    trip_index, timezone = get_trip_index(network_index), network_index.network.timezone
    trips, stops = events["trip"], events["stop"]
    stop_times = trip_index.find_stop_times(trips, stops)
    is_timepoint = np.zeros(len(events), bool)
    is_timepoint[stop_times >= 0] = trip_index.arrays.stop_times["flags"][stop_times[stop_times >= 0]] & TIMEPOINT
    return {
        **build_trip_columns(network_index, trips, labels.feed_trip_ids.take(labels.event_feed_trips)),
        "stop_sequence": _get_trip_names(network_index).stop_sequences.take(pa.array(stop_times, mask=stop_times < 0)),
        "scheduled_arrival": to_timestamps(trip_index.get_scheduled_times(trips, stops), timezone),
        "scheduled_departure": to_timestamps(trip_index.get_scheduled_times(trips, stops, "departure_s"), timezone),
        "is_timepoint": pa.array(is_timepoint, mask=stop_times < 0),
    }
