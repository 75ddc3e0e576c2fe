"""Builds the table of trips."""

import numpy as np
import pyarrow as pa

from ...transit.completion.deadlines import compute_trip_times
from ...transit.completion.journeys import ClosedJourneys
from ...transit.completion.trip_log import STATUS_NAMES
from ...transit.network.index import NetworkIndex
from ...transit.schedule.trips import get_trip_index
from ...transit.timestamps import to_timestamps
from ..engine import BatchResult
from .columns import StringLookup, declare_nullable, get_network_names
from .trip_columns import build_trip_columns

_STATUSES = StringLookup(STATUS_NAMES)


def build_trip_table(result: BatchResult) -> pa.Table:
    tables = [_build_table(*final_trips) for final_trips in result.completion.final_trips]
    # A new network epoch may change the time zone.
    return pa.concat_tables([*(table.cast(tables[-1].schema) for table in tables[:-1]), tables[-1]])


def _build_table(
    network_index: NetworkIndex, trips: ClosedJourneys, patterns: np.ndarray, statuses: np.ndarray
) -> pa.Table:
    names, trip_index, rows = get_network_names(network_index), get_trip_index(network_index), trips.rows
    vehicles, feed_trip_ids = (pa.array(column, pa.string()) for column in trips.names.T)
    is_unobserved = rows["served_count"] == 0
    # At a journey's only stop, the arrival precedes the departure.
    ended_at = np.maximum(rows["ended_at"], rows["started_at"])
    times = {
        "scheduled_start": compute_trip_times(trip_index.arrays, rows["trip"], "start_s"),
        "scheduled_end": compute_trip_times(trip_index.arrays, rows["trip"], "end_s"),
        "actual_start": rows["started_at"],
        "actual_end": ended_at,
    }
    delays_s = {
        "start_delay_s": rows["started_at"]
        - trip_index.get_scheduled_times(rows["trip"], rows["first_stop"], "departure_s"),
        "end_delay_s": ended_at - trip_index.get_scheduled_times(rows["trip"], rows["last_stop"]),
    }
    table = pa.table(
        {
            **names.get_direction_columns(network_index.arrays.patterns["direction"][patterns]),
            "pattern": names.pattern(patterns),
            **build_trip_columns(network_index, rows["trip"], feed_trip_ids),
            "status": _STATUSES(statuses),
            "vehicle": vehicles,
            "journey": pa.array(rows["journey"], mask=is_unobserved),
            **{name: to_timestamps(values, network_index.network.timezone) for name, values in times.items()},
            **{name: pa.array(values.astype(np.float32), from_pandas=True) for name, values in delays_s.items()},
            "first_stop_id": names.stop_id(rows["first_stop"], is_unobserved),
            "last_stop_id": names.stop_id(rows["last_stop"], is_unobserved),
            "stops_served": rows["served_count"],
            "stop_count": network_index.arrays.patterns["stop_count"][patterns],
            "known_at": to_timestamps(rows["known_at"], network_index.network.timezone),
        }
    )
    return declare_nullable(table, "journey")
