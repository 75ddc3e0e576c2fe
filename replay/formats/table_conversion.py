"""Conversion of a ping table, whose column semantics are inferred from its first rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.pings import ServiceStatus
from ..tables.cells import parse_numbers, parse_text
from ..tables.precision import has_truncated_seconds, validate_id_precision
from ..tables.rows import FieldRows, ParseContext
from .conversion import ParsedPings, PingConverter
from .fields import ColumnProfile
from .identifiers import format_trip_ids
from .measures import mask_outside_range
from .positions import is_impossible_move

MAX_DIRECTION_COUNT = 12
MIN_SAMPLE_ROWS = 20
MAX_RECEIPT_DELAY_S = 600.0
NEXTBUS_TAG = r"^[^_]+_+[01IO]_"  # 5_0_5A, 14___O_F00
ID_SAMPLE_ROWS = 2000
ROUTE_SPAN_DEG = 0.5  # a longer jump is a wrong fix, not another bus of the route
MAX_JUMP_RATIO = 0.2  # of a bus's moves; GPS errors stay far below it


class TablePingConverter(PingConverter):
    """Converts one table. What it infers from the first rows applies to the rest of the file."""

    def __init__(self, profile: ColumnProfile | None, validate_receipts: bool) -> None:
        """With `validate_receipts`, drop `received` if it would cause nearly every ping to be rejected."""
        super().__init__(profile or ColumnProfile("", ()))
        self._has_nextbus_tags = False
        self._is_direction_heading: bool | None = None
        self._lacks_seconds: bool | None = None
        self._is_receipt_dropped: bool | None = None if validate_receipts else False
        self._has_shared_ids: bool | None = None
        self._uses_trip_ids = False

    def __call__(self, rows: FieldRows) -> ParsedPings:
        return super().__call__(self._relabel_heading(rows))

    def iter_notices(self, context: ParseContext) -> Iterator[str]:
        yield from super().iter_notices(context)
        if self._lacks_seconds:
            yield (
                "times have lost their seconds, as when a spreadsheet saves a file, so only one fix a minute"
                " counts and arrivals can be a minute out; export them with seconds"
            )
        if self._is_receipt_dropped:
            yield (
                f"{context.headers['received']} is far from the times of the fixes, and was left out:"
                " it is in another zone, or says when the rows were loaded"
            )
        if self._is_direction_heading:
            yield f"{context.headers['direction']} holds degrees, and was read as the heading"
        if self._uses_trip_ids:
            yield (
                f"{context.headers['vehicle']} is empty or shared by several buses;"
                f" {context.headers['trip']} identifies them instead"
            )
        elif self._has_shared_ids:
            yield (
                f"{context.headers['vehicle']} is shared by several buses of a route, so their arrivals and"
                " headways are unreliable; name a column that tells them apart with --column vehicle=HEADER"
            )

    def _identify_vehicles(
        self, rows: FieldRows, identifiers: dict[str, pa.Array], time: np.ndarray, lat: np.ndarray, lon: np.ndarray
    ) -> pa.Array:
        vehicles = identifiers["vehicle"]
        validate_id_precision(rows, "vehicle", vehicles)
        if self._has_shared_ids is None and len(rows) >= MIN_SAMPLE_ROWS:
            scope = [identifiers[name] for name in ("operator", "route") if name in identifiers]
            self._has_shared_ids = _has_jumps([*scope, vehicles], time, lat, lon)
            self._uses_trip_ids = (
                (self._has_shared_ids or vehicles.null_count == len(rows))
                and "trip" in identifiers
                and identifiers["trip"].null_count < len(rows) / 2
                and not _has_jumps([*scope, identifiers["trip"]], time, lat, lon)
            )
        if self._uses_trip_ids:
            vehicles = format_trip_ids(identifiers["trip"])
        if self._lacks_seconds is None and len(rows) >= MIN_SAMPLE_ROWS:
            self._lacks_seconds = has_truncated_seconds(vehicles, time, lat)
        return vehicles

    def _is_receipt_usable(self, received: np.ndarray, time: np.ndarray) -> bool:
        if self._is_receipt_dropped is None and len(time) >= MIN_SAMPLE_ROWS:
            self._is_receipt_dropped = bool(np.mean(np.abs(received - time) > MAX_RECEIPT_DELAY_S) > 0.9)
        return not self._is_receipt_dropped

    def _relabel_heading(self, rows: FieldRows) -> FieldRows:
        """Rename `direction` to `heading` if it holds degrees, as GPS loggers write it. A route has few directions."""
        if "direction" not in rows or "heading" in rows or "direction" in rows.context.options.columns:
            return rows
        if self._is_direction_heading is None:
            labels = pc.unique(parse_text(rows.cells["direction"].slice(0, 2000))).drop_null()
            degrees = mask_outside_range(parse_numbers(labels, allow_thousands=False), 0, 360)
            self._is_direction_heading = len(labels) > MAX_DIRECTION_COUNT and np.isfinite(degrees).mean() > 0.9
        if not self._is_direction_heading:
            return rows
        cells = {"heading" if name == "direction" else name: column for name, column in rows.cells.items()}
        return replace(rows, cells=cells)

    def _read_statuses(self, rows: FieldRows, direction: pa.Array | None) -> pa.Array | None:
        if "status" in rows or direction is None:
            return super()._read_statuses(rows, direction)
        if not self._has_nextbus_tags:
            tags = pc.match_substring_regex(direction.drop_null().slice(0, 200), NEXTBUS_TAG)
            self._has_nextbus_tags = tags.true_count > len(tags) / 2
        if not self._has_nextbus_tags:
            return None
        # NextBus leaves the route on a bus that is out of service, and clears only its direction.
        return pc.if_else(direction.is_null(), pa.scalar(ServiceStatus.OFF_DUTY, pa.int8()), None)


def _has_jumps(key_columns: list[pa.Array], time: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> bool:
    """Return whether rows with equal `key_columns` often move as no single bus could."""
    *scope, ids = (column.slice(0, ID_SAMPLE_ROWS) for column in key_columns)
    keys = pc.binary_join_element_wise(*(column.fill_null("") for column in scope), ids, "\n")
    codes = keys.dictionary_encode().indices.fill_null(-1).to_numpy()
    order = np.lexsort((time[: len(codes)], codes))
    order = order[(codes[order] >= 0) & np.isfinite(time[order] + lat[order])]
    is_move = (np.diff(codes[order]) == 0) & (np.hypot(np.diff(lat[order]), np.diff(lon[order])) < ROUTE_SPAN_DEG)
    first, second = order[:-1][is_move], order[1:][is_move]
    elapsed_s = time[second] - time[first]
    if not (time[order] % 60).any():  # times that lack their seconds may be a minute further apart
        elapsed_s += 60
    jumps = is_impossible_move(elapsed_s, lat, lon, first, second)
    return bool(jumps.sum() >= MIN_SAMPLE_ROWS and jumps.mean() > MAX_JUMP_RATIO)
