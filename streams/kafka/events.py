"""Encodes advice and stop events as JSON messages for external consumers.

An id depends only on the pings, so a duplicate has the same id whichever process sends it. Columns are encoded at once
and substituted into a template, which is six times as fast as encoding each message.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from ...transit.control.reasons import format_reasons
from ...transit.control.records import MODE_NAMES
from ...transit.network.index import NetworkIndex, cache_per_index
from ...transit.tracking.records import METHOD_NAMES
from ..engine import BatchResult
from ..sinks.trip_columns import build_stop_time_columns

_VEHICLE_TEMPLATE = b'"operator":%b,"route":%b,"direction":%b,"vehicle":'
_STOP_EVENT_TEMPLATE = (
    b'{"id":"%d-%d",%b%b,"stop_id":%b,"stop_name":%b,"arrival":%b,"departure":%b,"known_at":%b,"method":%b,'
    b'"trip_id":%b,"service_date":%b,"block_id":%b,"stop_sequence":%b,"scheduled_arrival":%b,'
    b'"scheduled_departure":%b,"is_timepoint":%b,"run":%d}'
)
_ADVICE_TEMPLATE = (
    b'{"id":"%d-%d-%d-%d",%b%b,"time":%b,"mode":%b,"stop_id":%b,"hold_s":%b,"reason":%b,"expires":%b,"run":%d}'
)


class OutputEvents(NamedTuple):
    """The keys and values of a sequence of messages."""

    keys: list[bytes]
    values: list[bytes]


def _encode_values(values: Sequence[object]) -> list[bytes]:
    """Encode each of `values` as JSON. Splitting on newlines is safe, since JSON escapes those in strings."""
    lines = orjson.dumps(values, option=orjson.OPT_INDENT_2 | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z)
    return lines[4:-2].split(b",\n  ") if values else []


def _make_object_array(values: Sequence[bytes]) -> np.ndarray:
    return np.array(values, object)


class _EncodedNames:
    """The JSON-encoded names of a network's directions and stops, by index."""

    def __init__(self, network_index: NetworkIndex) -> None:
        routes, arrays = list(network_index.routes), network_index.arrays
        direction_names = [(*routes[route], direction) for route, direction in network_index.directions]
        self.keys = _make_object_array([route.encode() for _, route, _ in direction_names])
        self.vehicle_prefixes = _make_object_array(
            [_VEHICLE_TEMPLATE % tuple(_encode_values(names)) for names in direction_names]
        )
        self.directions = arrays.patterns["direction"][arrays.stops["pattern"]]
        stops = [stop for pattern in network_index.network.patterns for stop in pattern.stops]
        self.stop_ids = _make_object_array(_encode_values([*(stop.id for stop in stops), None]))  # the last is for -1
        self.stop_names = _make_object_array(_encode_values([stop.name for stop in stops]))


_get_encoded_names = cache_per_index(_EncodedNames)
_METHODS, _MODES = _make_object_array(_encode_values(METHOD_NAMES)), _make_object_array(_encode_values(MODE_NAMES))


def encode_stop_events(run_id: int, result: BatchResult) -> OutputEvents:
    rows, names = result.tracking.stop_events, _get_encoded_names(result.tracking.network_index)
    directions = names.directions[rows["stop"]]
    id_columns = rows["journey"], rows["visit"]
    stop_columns = names.stop_ids[rows["stop"]], names.stop_names[rows["stop"]]
    times = (_encode_times(rows[name]) for name in ("arrival", "departure", "known_at"))
    columns = *id_columns, *_encode_vehicles(result, rows, directions), *stop_columns, *times, _METHODS[rows["method"]]
    trip_columns = map(_encode_column, build_stop_time_columns(result).values())
    return _fill_template(_STOP_EVENT_TEMPLATE, names.keys[directions], *columns, *trip_columns, [run_id] * len(rows))


def encode_advice(run_id: int, result: BatchResult) -> OutputEvents:
    rows, names = result.control.advice, _get_encoded_names(result.tracking.network_index)
    return _fill_template(
        _ADVICE_TEMPLATE,
        names.keys[rows["direction"]],
        *(rows["journey"], _round_to_milliseconds(rows["time"]).astype(np.int64), rows["mode"], rows["cause"]),
        *_encode_vehicles(result, rows, rows["direction"]),
        _encode_times(rows["time"]),
        _MODES[rows["mode"]],
        names.stop_ids[rows["stop"]],
        _encode_values(rows["hold_s"].astype(float).round(1).tolist()),
        _encode_values(format_reasons(rows)),
        _encode_times(rows["expires"]),
        [run_id] * len(rows),
    )


def _encode_vehicles(result: BatchResult, rows: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, list[bytes]]:
    vehicles = result.tracking.vehicle_ids.take(rows["vehicle"]).to_pylist()
    return _get_encoded_names(result.tracking.network_index).vehicle_prefixes[directions], _encode_values(vehicles)


def _round_to_milliseconds(seconds: np.ndarray) -> np.ndarray:
    return np.rint(seconds * 1000)


def _encode_times(seconds: np.ndarray) -> list[bytes]:
    return _encode_values(_round_to_milliseconds(seconds).astype("datetime64[ms]").tolist())


def _encode_column(column: pa.Array) -> list[bytes]:
    if column.null_count == len(column):
        return [b"null"] * len(column)
    # NumPy converts dates and times to objects much faster than Arrow does.
    values = column.to_numpy(zero_copy_only=False).tolist() if pa.types.is_temporal(column.type) else column.to_pylist()
    return _encode_values(values)


def _fill_template(template: bytes, keys: np.ndarray, *columns: np.ndarray | list[bytes] | list[int]) -> OutputEvents:
    rows = zip(*(column if isinstance(column, list) else column.tolist() for column in columns), strict=True)
    return OutputEvents(keys.tolist(), list(map(template.__mod__, rows)))
