"""Decodes and validates the pings topic: one JSON object for each message, keyed by ping column names."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from ...messaging.messages import Message
from ...storage.envelope import DecodeError
from ...transit.errors import InputError
from ...transit.pings import PING_SCHEMA, REJECTED_SCHEMA, build_table
from ...transit.timestamps import to_seconds, to_timestamps
from ..formats.conversion import ParsedPings, PingConverter
from ..formats.dst import create_nearest_resolver
from ..formats.fields import MESSAGE_PROFILE
from ..formats.validation import build_rejected_table
from ..options import ReadOptions
from ..tables.json_lines import decode_json_field
from ..tables.rows import FeedState, ParseContext
from .rows import TypedRows

MAX_PING_BYTES = 16_384
FIELDS = [name for name in PING_SCHEMA.names if name not in ("source", "row")]
TIME_FIELDS = [column.name for column in PING_SCHEMA if pa.types.is_timestamp(column.type)]
DAY_OR_MONTH_FIRST = re.compile(r"\s*\d\d?[./-]\d\d?[./-]")


class JsonPing(NamedTuple):
    message: Message
    values: dict[str, Any]


def parse_json_ping(message: Message) -> JsonPing:
    """Decode `message` as a JSON object, or raise DecodeError."""
    if len(message.value) > MAX_PING_BYTES:
        raise DecodeError("too_large", f"the ping has {len(message.value):,} bytes; the limit is {MAX_PING_BYTES:,}")
    try:
        values = orjson.loads(message.value.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise DecodeError("bad_bytes", f"the message is not JSON: {error}") from None
    if not isinstance(values, dict):
        raise DecodeError("wrong_schema", "the message is not one JSON object")
    for name in TIME_FIELDS:
        if isinstance(text := values.get(name), str) and DAY_OR_MONTH_FIRST.match(text):
            raise DecodeError("ambiguous", f"{name} {text!r} may have the day or the month first: use ISO 8601")
    return JsonPing(message, values)


def validate_json_pings(pings: Sequence[JsonPing], source: str, timezone: str, stale_s: float) -> ParsedPings:
    """Convert `pings` to accepted and rejected rows, each numbered and sorted by offset.

    `received` is the broker's append time, unless the ping gives an earlier time. A ping that is older than `stale_s`
    by then is rejected here, or it would advance stream time past all the history that follows it. Without the broker's
    time, `received` defaults to `time`, and the caller must limit it.
    """
    offsets = np.array([ping.message.offset for ping in pings])
    timestamps = np.array([ping.message.timestamp for ping in pings])
    has_broker_time = np.array([ping.message.has_broker_time for ping in pings])
    present_fields = {name for ping in pings for name in ping.values} | {"time"}
    cells = {
        name: decode_json_field(name, [ping.values.get(name) for ping in pings])
        for name in FIELDS
        if name in present_fields
    }
    context = ParseContext(
        source, ReadOptions(timezone=timezone), {name: name for name in cells}, feed_state=FeedState(timestamps)
    )
    rows = TypedRows(cells, offsets, context)
    try:
        parsed = PingConverter(MESSAGE_PROFILE)(rows)
        accepted_indices, time = np.searchsorted(offsets, parsed.pings["row"].to_numpy()), np.full(len(pings), np.nan)
        time[accepted_indices] = to_seconds(parsed.pings["time"])
        declared_received = rows.read_times("received", resolve_dst=create_nearest_resolver(time))
        received = np.where(
            has_broker_time,
            np.fmin(declared_received, timestamps),
            np.where(np.isnan(declared_received), time, declared_received),
        )
    except InputError as error:
        # The converter rejects all rows if one is ambiguous, so bisect to reject only that message.
        if len(pings) == 1:
            record = pa.array([str(error)])
            return ParsedPings(
                source, PING_SCHEMA.empty_table(), build_rejected_table(source, offsets, "ambiguous", record)
            )
        halves = [
            validate_json_pings(half, source, timezone, stale_s)
            for half in (pings[: len(pings) // 2], pings[len(pings) // 2 :])
        ]
        tables = ([half.pings for half in halves], [half.rejected for half in halves])
        return ParsedPings(source, *map(pa.concat_tables, tables))
    columns = dict(zip(parsed.pings.column_names, parsed.pings.columns, strict=True))
    columns["received"] = to_timestamps(received[accepted_indices])
    columns["source"] = pa.DictionaryArray.from_arrays(np.zeros(len(accepted_indices), np.int32), [source])
    table, rejected = build_table(PING_SCHEMA, columns), parsed.rejected
    if (is_stale := has_broker_time & (received - time > stale_s)).any():
        table = table.filter(~is_stale[accepted_indices])
        stale_rows = build_rejected_table(
            source, offsets[is_stale], "stale", rows.format_records(np.flatnonzero(is_stale))
        )
        rejected = pa.concat_tables([rejected, stale_rows])
    return ParsedPings(source, table, rejected.sort_by("row") if len(rejected) else REJECTED_SCHEMA.empty_table())


def enforce_received_order(pings: pa.Table, stream_time: float) -> pa.Table:
    """Raise each `received` to at least that of the previous ping and `stream_time`, keeping the topic's order."""
    received = np.maximum.accumulate(np.maximum(to_seconds(pings["received"]), stream_time))
    return pings.set_column(pings.column_names.index("received"), "received", to_timestamps(received))
