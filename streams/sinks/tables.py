"""Converts stage records to the output tables, with names instead of indexes and with zoned timestamps."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ...transit.control.reasons import format_reasons
from ...transit.control.records import MODE_NAMES
from ...transit.timestamps import to_timestamps
from ...transit.tracking.records import METHOD_NAMES
from ..engine import BatchResult
from .columns import StringLookup, declare_nullable, get_network_names
from .eta_table import build_eta_table
from .trip_columns import build_stop_time_columns
from .trip_table import build_trip_table

_METHODS, _MODES = StringLookup(METHOD_NAMES), StringLookup(MODE_NAMES)


def _build_time_columns(result: BatchResult, rows: np.ndarray, *fields: str) -> dict[str, pa.Array]:
    return {name: to_timestamps(rows[name], result.tracking.network_index.network.timezone) for name in fields}


def _build_number_columns(rows: np.ndarray, *fields: str) -> dict[str, pa.Array]:
    return {name: pa.array(rows[name], mask=~np.isfinite(rows[name])) for name in fields}


def _build_vehicle_columns(result: BatchResult, rows: np.ndarray, directions: np.ndarray) -> dict[str, pa.Array]:
    vehicles = result.tracking.vehicle_ids.take(rows["vehicle"])
    direction_columns = get_network_names(result.tracking.network_index).get_direction_columns(directions)
    return {**direction_columns, "vehicle": vehicles, "journey": pa.array(rows["journey"])}


def build_stop_event_table(result: BatchResult) -> pa.Table:
    network_index, events = result.tracking.network_index, result.tracking.stop_events
    names, stops = get_network_names(network_index), network_index.arrays.stops.take(events["stop"])
    table = pa.table(
        {
            **_build_vehicle_columns(result, events, network_index.arrays.patterns["direction"][stops["pattern"]]),
            "lap": events["lap"],
            "visit": events["visit"],
            "pattern": names.pattern(stops["pattern"]),
            "stop_id": names.stop_id(events["stop"]),
            "stop_name": names.stop_name(events["stop"]),
            "offset_m": stops["offset"].astype(np.float32),
            **_build_time_columns(result, events, "arrival", "departure", "known_at", "arrival_known_at"),
            "method": _METHODS(events["method"]),
            **_build_time_columns(result, events, "last_before", "first_after"),
            **_build_number_columns(events, "link_s", "travel_s", "dwell_s"),
            **build_stop_time_columns(result),
        }
    )
    return declare_nullable(table, "stop_sequence", "is_timepoint")


def build_headway_table(result: BatchResult) -> pa.Table:
    network_index, rows = result.tracking.network_index, result.control.headways
    return pa.table(
        {
            **_build_vehicle_columns(result, rows, network_index.arrays.nodes["direction"][rows["node"]]),
            "stop_id": get_network_names(network_index).node_id(rows["node"]),
            **_build_time_columns(result, rows, "time", "known_at"),
            **_build_number_columns(rows, "headway_s", "nominal_s"),
        }
    )


def build_advice_table(result: BatchResult) -> pa.Table:
    rows, names = result.control.advice, get_network_names(result.tracking.network_index)
    times = _build_time_columns(result, rows, "time", "expires")
    return pa.table(
        {
            **_build_vehicle_columns(result, rows, rows["direction"]),
            "time": times["time"],
            "mode": _MODES(rows["mode"]),
            "hold_s": rows["hold_s"],
            "stop_id": names.stop_id(rows["stop"], null_mask=rows["stop"] < 0),
            "reason": pa.array(format_reasons(rows), pa.string()),
            "expires": times["expires"],
            "known_at": times["time"],
            **_build_number_columns(rows, "nominal_s", "gap_ahead_s", "gap_behind_s", "load", "follower_load"),
            "load_estimated": rows["load_estimated"],
        }
    )


TABLE_BUILDERS: dict[str, Callable[[BatchResult], pa.Table]] = {
    "stop_events": build_stop_event_table,
    "etas": build_eta_table,
    "trips": build_trip_table,
    "headways": build_headway_table,
    "advice": build_advice_table,
    "rejected": lambda result: result.tracking.rejected,
}
