"""Serialization of a network for model directories and Kafka: a compressed Arrow file with one row per pattern."""

from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from ..errors import StorageError
from .model import Network, Pattern, PatternPath, PatternSchedule, Stop

FORMAT_VERSION = 1

_STRING_LIST, _FLOAT_LIST, _INT_LIST = pa.list_(pa.string()), pa.list_(pa.float64()), pa.list_(pa.int64())
# Networks that version 0.1.0 wrote lack these.
_ADDED_COLUMNS = {"blocks": _STRING_LIST, "headsigns": _STRING_LIST, "dwells": _FLOAT_LIST, "stop_flags": _INT_LIST}
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("route", "direction", "id", "operator"), pa.string()),
        "lap_m": pa.float64(),
        "retired": pa.bool_(),
        **dict.fromkeys(("route_labels", "direction_labels", "labels", "stop_id", "stop_name", "trips"), _STRING_LIST),
        **dict.fromkeys(("stop_lat", "stop_lon", "offsets", "pace", "times"), _FLOAT_LIST),
        **dict.fromkeys(("path_lat", "path_lon", "path_offsets"), _FLOAT_LIST),
        **dict.fromkeys(("services", "sequences", "frequency"), _INT_LIST),
        "route_id": pa.string(),
        "service_days": pa.list_(_INT_LIST),
        **_ADDED_COLUMNS,
    }
)


def serialize_network(network: Network) -> bytes:
    """Return `network` as bytes. The output is deterministic."""
    metadata = {"unbunch.network": FORMAT_VERSION, "timezone": network.timezone, "edition": network.epoch}
    table = pa.Table.from_pylist([_encode_pattern(pattern) for pattern in network.patterns], _SCHEMA)
    # A network with no value in the added columns keeps the bytes, and so the digest, that version 0.1.0 gave it.
    if not any(len(table[name].combine_chunks().values) for name in _ADDED_COLUMNS):
        table = table.drop_columns(list(_ADDED_COLUMNS))
    table = table.replace_schema_metadata({name: str(value) for name, value in metadata.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def deserialize_network(data: bytes) -> Network:
    try:
        table = pa.ipc.open_file(data).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise StorageError("the stored network is damaged: it is not a valid Arrow IPC file") from error
    metadata = table.schema.metadata or {}
    version = metadata.get(b"unbunch.network", b"none").decode()
    if version != str(FORMAT_VERSION):
        raise StorageError(f"the stored network has format version {version}, expected {FORMAT_VERSION}")
    for name in _ADDED_COLUMNS.keys() - table.column_names:
        table = table.append_column(name, pa.nulls(len(table), _ADDED_COLUMNS[name]))
    columns = (_decode_column(table[name].combine_chunks()) for name in _SCHEMA.names)
    rows = (dict(zip(_SCHEMA.names, row, strict=True)) for row in zip(*columns, strict=True))
    return Network(tuple(map(_decode_pattern, rows)), metadata[b"timezone"].decode(), int(metadata.get(b"edition", 0)))


def compute_fingerprint(pattern: Pattern) -> bytes:
    """Return bytes that are equal for patterns with the same serialized values."""
    return orjson.dumps(_encode_pattern(pattern), option=orjson.OPT_SERIALIZE_NUMPY)


def _encode_pattern(pattern: Pattern) -> dict[str, object]:
    """Return the stored row of `pattern`. Keys are stored names, which do not follow renamed attributes."""
    stops, path, schedule = pattern.stops, pattern.path, pattern.schedule
    row: dict[str, object] = {
        "route": pattern.route,
        "direction": pattern.direction,
        "id": pattern.id,
        "operator": pattern.operator,
        "lap_m": pattern.lap_m,
        "retired": pattern.is_retired,
        "route_labels": pattern.route_labels,
        "direction_labels": pattern.direction_labels,
        "labels": pattern.labels,
        "offsets": pattern.offsets,
        "pace": pattern.pace,
        "stop_id": [stop.id for stop in stops],
        "stop_name": [stop.name for stop in stops],
        "stop_lat": [stop.lat for stop in stops],
        "stop_lon": [stop.lon for stop in stops],
    }
    if path:
        row |= {"path_lat": path.lat, "path_lon": path.lon, "path_offsets": path.offsets}
    if schedule:
        row |= {
            "trips": schedule.trips,
            "times": schedule.times,
            "services": schedule.services,
            "service_days": [days.tolist() for days in schedule.service_days],
            "route_id": schedule.route_id,
            "sequences": schedule.stop_sequences,
            "frequency": schedule.frequency_types,
            "blocks": schedule.blocks,
            "headsigns": schedule.headsigns,
            "dwells": schedule.dwells_s,
            "stop_flags": schedule.stop_flags,
        }
    if pattern.route_id:
        row["route_id"] = pattern.route_id
    for name, values in row.items():
        if isinstance(values, np.ndarray):
            row[name] = values.ravel().astype(float if _SCHEMA.field(name).type == _FLOAT_LIST else np.int64)
    return row


def _decode_column(column: pa.Array) -> list[Any]:
    """Return the values of `column`, with numeric lists as NumPy arrays."""
    if column.type not in (_FLOAT_LIST, _INT_LIST):
        return column.to_pylist()
    return [cell if cell is None else cell.copy() for cell in column.to_numpy(zero_copy_only=False)]


def _decode_pattern(row: dict[str, Any]) -> Pattern:
    path = schedule = None
    if row["path_lat"] is not None:
        path = PatternPath(row["path_lat"], row["path_lon"], row["path_offsets"])
    if row["trips"] is not None:
        for name in ("times", "sequences", "dwells", "stop_flags"):
            row[name] = None if row[name] is None else row[name].reshape(-1, len(row["offsets"]))
        schedule = PatternSchedule(
            trips=tuple(row["trips"]),
            times=row["times"],
            services=row["services"],
            route_id=row["route_id"],
            stop_sequences=row["sequences"],
            frequency_types=row["frequency"],
            blocks=tuple(row["blocks"] or ()),
            headsigns=tuple(row["headsigns"] or ()),
            dwells_s=row["dwells"],
            stop_flags=row["stop_flags"],
            service_days=tuple(np.array(days, np.int64) for days in row["service_days"]),
        )
    return Pattern(
        route=row["route"],
        route_id=row["route_id"] or "",
        direction=row["direction"],
        id=row["id"],
        operator=row["operator"],
        lap_m=row["lap_m"],
        is_retired=row["retired"],
        route_labels=tuple(row["route_labels"]),
        direction_labels=tuple(row["direction_labels"]),
        labels=tuple(row["labels"]),
        offsets=row["offsets"],
        pace=row["pace"],
        stops=tuple(map(Stop, row["stop_id"], row["stop_name"], row["stop_lat"], row["stop_lon"])),
        path=path,
        schedule=schedule,
    )
