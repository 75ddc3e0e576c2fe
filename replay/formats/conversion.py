"""Conversion of the rows of any format to pings, with a rejection reason for each invalid row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...transit.pings import PING_SCHEMA, build_table
from ...transit.timestamps import to_timestamps
from ..tables.rows import FieldRows, ParseContext
from . import speeds, vocabulary
from .dst import create_delivery_resolver, create_nearest_resolver, create_position_resolver
from .fields import ColumnProfile
from .identifiers import read_identifier_columns
from .measures import mask_outside_range, read_distances, read_loads
from .positions import PositionReader
from .validation import collect_rejected_rows, compute_rejection_masks, is_plausible_time


@dataclass(frozen=True)
class ParsedPings:
    """One converted chunk. `pings` has `row` and the ping columns that the feed fills, but no `source`."""

    source: str
    pings: pa.Table
    rejected: pa.Table


class PingConverter:
    """Converts the rows of one feed, whose format defines its fields. Tables need TablePingConverter."""

    def __init__(self, profile: ColumnProfile) -> None:
        self.profile = profile
        self.speed_unit: str | None = None
        self._inferred_speed_unit: str | None = None
        self._position_reader = PositionReader(check_first_rows=not profile.is_literal)

    def __call__(self, rows: FieldRows) -> ParsedPings:
        identifiers = read_identifier_columns(rows, self.profile)
        lat, lon, is_bad_position = self._position_reader(rows)
        position_resolver = create_position_resolver(identifiers["vehicle"], lat, lon)
        resolve_dst = create_delivery_resolver(rows.context.feed_state.time, position_resolver)
        time = rows.read_times("time", "date", identifiers["vehicle"], resolve_dst)
        identifiers["vehicle"] = self._identify_vehicles(rows, identifiers, time, lat, lon)
        columns: dict[str, pa.Array | np.ndarray] = identifiers | {"time": to_timestamps(time), "lat": lat, "lon": lon}
        columns["received"] = columns["time"]
        if "received" in rows:
            received = rows.read_times("received", "date", resolve_dst=create_nearest_resolver(time))
            if self._is_receipt_usable(received, time):
                columns["received"] = to_timestamps(np.where(is_plausible_time(received), received, time))
        if "feed_eta" in rows:
            eta = rows.read_times("feed_eta", "date", resolve_dst=create_nearest_resolver(time))
            columns["feed_eta"] = to_timestamps(np.where(is_plausible_time(eta), eta, np.nan))
        if "distance_to_stop" in rows:
            columns["distance_to_stop"] = read_distances(rows)
        if "heading" in rows:
            heading = mask_outside_range(rows.read_numbers("heading", allow_thousands=False), 0, 360)
            columns["heading"] = (90 - heading) % 360 if self.profile.is_bearing_from_east else heading
        if "speed" in rows:
            columns["speed"] = self._read_speeds(rows, identifiers["vehicle"], time, lat, lon)
        columns |= read_loads(rows)
        if (status := self._read_statuses(rows, identifiers.get("direction"))) is not None:
            columns["status"] = status
        columns["row"] = rows.row_numbers
        pings = build_table(pa.schema([column for column in PING_SCHEMA if column.name in columns]), columns)

        rejection_masks = compute_rejection_masks(rows, identifiers, time, lat, is_bad_position)
        is_rejected = np.logical_or.reduce(list(rejection_masks.values()))
        rejected = collect_rejected_rows(rows, rejection_masks, np.flatnonzero(is_rejected))
        pings = pings.filter(~is_rejected) if is_rejected.any() else pings
        return ParsedPings(rows.context.source_name, pings, rejected)

    def iter_notices(self, context: ParseContext) -> Iterator[str]:
        """Yield a message for each assumption made while reading the file."""
        options = context.options
        if context.has_local_times and not context.timezone:
            yield "times carry no zone and were read as UTC; pass --timezone if they are local"
        elif context.has_local_times and not (options.timezone or options.default_timezone):
            yield f"times carry no zone and were read as {context.timezone}, as is usual for this format"
        elif (options.start or options.end) and not context.timezone:
            yield "--from and --to were read as UTC; pass --timezone if they are local"
        if context.has_repeated_hour:
            yield "some times are in the hour that repeats when clocks go back; order and place told which"
        yield from context.notices
        if self._inferred_speed_unit not in (None, "m/s"):
            yield f"speeds were read as {self.speed_unit}, going by how far the buses move; see --speed-unit"
        for name, cell in context.unreadable_examples.items():
            header = context.headers.get(name, name)
            yield f"most cells of {header} cannot be read as {name}, such as {cell[:40]!r}"
        if self._position_reader.notice:
            yield self._position_reader.notice

    def _identify_vehicles(
        self, rows: FieldRows, identifiers: dict[str, pa.Array], time: np.ndarray, lat: np.ndarray, lon: np.ndarray
    ) -> pa.Array:
        """Return the vehicle ids to use. A table may need other ones than its `vehicle` field."""
        return identifiers["vehicle"]

    def _is_receipt_usable(self, received: np.ndarray, time: np.ndarray) -> bool:
        return True

    def _read_speeds(
        self, rows: FieldRows, vehicle: pa.Array, time: np.ndarray, lat: np.ndarray, lon: np.ndarray
    ) -> np.ndarray:
        speed = rows.read_numbers("speed", allow_thousands=False)
        self.speed_unit = (
            self.speed_unit
            or rows.context.options.speed_unit
            or speeds.parse_speed_unit(rows.context.headers.get("speed", ""))
            or self.profile.speed_unit
        )
        if not self.speed_unit:
            self.speed_unit = self._inferred_speed_unit = speeds.infer_speed_unit(vehicle, time, lat, lon, speed)
        return mask_outside_range(speed * speeds.METRES_PER_SECOND[self.speed_unit or "m/s"], 0, 100)

    def _read_statuses(self, rows: FieldRows, direction: pa.Array | None) -> pa.Array | None:
        if "status" not in rows:
            return None
        headers = rows.context.headers
        is_ping_table = all(headers.get(name, "").lower() == name for name in ("status", "feed_eta"))
        return vocabulary.parse_statuses(rows.cells["status"], allow_codes=is_ping_table or self.profile.is_literal)
