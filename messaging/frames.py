"""Ping frames: one partition's rows of a batch as Arrow IPC tables, with their position in the run."""

from dataclasses import dataclass, fields, replace
from math import isfinite
from typing import TypeVar

import numpy as np

from ..storage.envelope import DecodeError, Envelope, decode_table, encode_table
from ..transit.conditions import CONDITION_SCHEMA
from ..transit.pings import PING_SCHEMA, REJECTED_SCHEMA, Batch
from ..transit.schema import StateMismatchError, declare_changes, dump_fields, load_fields
from ..transit.timestamps import to_seconds

ENVELOPE = Envelope("a frame of pings", b"UBPF", 1)
TABLES = {"pings": PING_SCHEMA, "rejected": REJECTED_SCHEMA, "conditions": CONDITION_SCHEMA}
_EMPTY = {name: schema.empty_table() for name, schema in TABLES.items()}

# The status of a run after a frame. A paused run may be resumed by its feed, or replaced by another.
OPEN, PAUSED, ENDED = "open", "paused", "ended"

Header = TypeVar("Header")


@dataclass(frozen=True)
class FrameHeader:
    run_id: int  # the start time in Unix milliseconds; a higher run id replaces a lower one
    sequence: int
    feed_digest: str
    is_live: bool
    network_id: str
    shard_id: str  # the network id of this partition's subnetwork
    stream_time: float
    # For each table, the number of earlier rows on this partition. Counting rows, not frames, lets a restarted
    # publisher split its batches differently. Row offsets are comparable only within one `producer_epoch`.
    row_offsets: list[int]
    producer_epoch: int
    status: str


declare_changes(
    FrameHeader,
    stored_as={
        "run_id": "run",
        "feed_digest": "feed",
        "is_live": "live",
        "network_id": "network",
        "shard_id": "share",
        "stream_time": "clock",
        "row_offsets": "before",
        "producer_epoch": "numbering",
        "status": "mark",
    },
)


def count_rows(batch: Batch) -> np.ndarray:
    """Return the row count of each table of `batch`, in the order of TABLES."""
    return np.array([len(getattr(batch, name)) for name in TABLES])


def skip_rows(batch: Batch, row_counts: np.ndarray) -> Batch:
    """Return `batch` without the first `row_counts` rows of each table."""
    sliced_tables = {
        name: getattr(batch, name).slice(int(count))
        for name, count in zip(TABLES, row_counts, strict=True)
        if count > 0
    }
    return replace(batch, **sliced_tables) if sliced_tables else batch


def encode_frame(header: FrameHeader, batch: Batch) -> bytes:
    arrays = {name: encode_table(table) for name in TABLES if len(table := getattr(batch, name))}
    return ENVELOPE.encode_payload(dump_fields(header), arrays)


def decode_frame(data: bytes) -> tuple[FrameHeader, Batch]:
    """Deserialize and validate a ping frame, or raise DecodeError."""
    values, arrays = ENVELOPE.decode_payload(data)
    header = parse_header(FrameHeader, values)
    tables = {
        name: decode_table(arrays[name], schema) if name in arrays else _EMPTY[name] for name, schema in TABLES.items()
    }
    batch = Batch(stream_time=header.stream_time, network=None, **tables)
    if violation := _find_violation(header, batch):
        raise DecodeError("wrong_schema", violation)
    return header, batch


def parse_header(header_type: type[Header], values: object) -> Header:
    """Build the dataclass `header_type` from the JSON `values`, or raise DecodeError."""
    if not isinstance(values, dict):
        raise DecodeError("wrong_schema", "the frame header is not a JSON object")
    try:
        header = load_fields(header_type, values)
    except StateMismatchError as error:
        raise DecodeError("wrong_schema", f"in the frame header, {error.path!r} {error.problem}") from None
    for field in fields(header_type):  # pyright: ignore[reportArgumentType]
        if type(getattr(header, field.name)) is not getattr(field.type, "__origin__", field.type):
            raise DecodeError("wrong_schema", f"the frame header has no valid {field.name}")
    return header


def _find_violation(header: FrameHeader, batch: Batch) -> str | None:
    """Describe the first precondition of the pipeline that the frame violates, if any."""
    if list(map(type, header.row_offsets)) != [int] * len(TABLES) or not isfinite(header.stream_time):
        return "the frame header has invalid row offsets or an invalid stream time"
    for table, names in ((batch.pings, ("time", "received", "route", "vehicle")), (batch.conditions, ("time",))):
        for name in names:
            if table[name].null_count:
                return f"column {name!r} contains nulls"
    if len(batch.pings) and (np.diff(to_seconds(batch.pings["received"]), append=header.stream_time + 1e-3) < 0).any():
        return "the pings are not sorted by 'received', or are later than the frame's stream time"
    return None
