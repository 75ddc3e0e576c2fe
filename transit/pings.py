"""The ping table that every reader produces, and the batches in which it reaches the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from .conditions import CONDITION_SCHEMA
from .timestamps import TIMESTAMP, to_seconds

if TYPE_CHECKING:
    from .network.model import Network


class ServiceStatus(IntEnum):
    """A vehicle's service status, as reported by the feed. Null counts as IN_SERVICE."""

    IN_SERVICE = 0
    LAYOVER = 1  # waiting at a terminal, or assigned to a trip that has not started
    OFF_DUTY = 2  # deadheading, parked, or at a position that the feed synthesised


PING_SCHEMA = pa.schema(
    [
        ("time", TIMESTAMP),
        ("received", TIMESTAMP),
        ("operator", pa.string()),
        ("route", pa.string()),
        ("vehicle", pa.string()),
        ("direction", pa.string()),
        ("pattern", pa.string()),
        ("trip", pa.string()),
        ("lat", pa.float64()),
        ("lon", pa.float64()),
        ("next_stop", pa.string()),
        ("next_stop_name", pa.string()),
        ("distance_to_stop", pa.float32()),
        ("speed", pa.float32()),
        ("heading", pa.float32()),
        ("load", pa.float32()),
        ("load_estimated", pa.bool_()),  # derived from an occupancy class or percentage; null means a real count
        ("feed_eta", TIMESTAMP),
        ("status", pa.int8()),
        ("route_id", pa.string()),  # only where the feed gives an id beside `route`, as SIRI's LineRef
        ("start_date", pa.string()),  # of the trip: its service date, as YYYYMMDD
        ("start_time", pa.string()),  # of the trip, as HH:MM:SS from that date's origin; it may exceed 24:00:00
        ("source", pa.dictionary(pa.int32(), pa.string())),
        ("row", pa.int64()),
    ]
)

REJECTED_SCHEMA = pa.schema(
    [("source", pa.string()), ("row", pa.int64()), ("reason", pa.string()), ("record", pa.string())]
)


def build_table(schema: pa.Schema, columns: Mapping[str, Any]) -> pa.Table:
    """Return a table of `schema` from `columns`. Missing columns and NaN values become null."""
    provided = pa.table({name: _convert_to_arrow(values) for name, values in columns.items()})
    arrays = [
        provided[column.name].cast(column.type, safe=not pa.types.is_temporal(column.type))
        if column.name in columns
        else pa.nulls(len(provided), column.type)
        for column in schema
    ]
    return pa.table(arrays, schema=schema)


def _convert_to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    return pa.array(values, from_pandas=True) if isinstance(values, list | np.ndarray) else values


def build_ping_table(**columns: Any) -> pa.Table:
    """Return a ping table from `columns`. Integer times are epoch milliseconds; `received` defaults to `time`."""
    return build_table(PING_SCHEMA, {"received": columns["time"], **columns})


@dataclass(frozen=True)
class Batch:
    """The data that a feed delivered up to `stream_time`.

    Pings are in `received` order. Each has `time`, `received`, `route`, `vehicle`, and a position or a next stop. No
    ping in this batch was received after `stream_time`, and none in a later batch before it.
    """

    pings: pa.Table
    stream_time: float  # epoch seconds
    rejected: pa.Table = field(default_factory=REJECTED_SCHEMA.empty_table)  # rows that the reader could not use
    conditions: pa.Table = field(default_factory=CONDITION_SCHEMA.empty_table)  # in time order, up to `stream_time`
    network: "Network | None" = None  # a revision of the network, effective from this batch's first ping


def split_batch(batch: Batch, stream_time: float) -> tuple[Batch, Batch]:
    """Return the part of `batch` that was received by `stream_time`, and the remainder."""

    def split_table(table: pa.Table, column: str) -> tuple[pa.Table, pa.Table]:
        row_count = int(np.searchsorted(to_seconds(table[column]), stream_time, side="right"))
        return table.slice(0, row_count), table.slice(row_count)

    pings, later_pings = split_table(batch.pings, "received")
    conditions, later_conditions = split_table(batch.conditions, "time")
    return (
        replace(batch, pings=pings, stream_time=stream_time, conditions=conditions),
        Batch(later_pings, batch.stream_time, conditions=later_conditions),
    )
