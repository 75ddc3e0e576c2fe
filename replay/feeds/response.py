"""One decoded response of a vehicle feed, in any format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..formats.dst import create_nearest_resolver
from ..formats.fields import FEED_PROFILE, MTA_FEED_PROFILE, ColumnProfile
from ..options import ReadOptions
from ..tables.json_lines import build_json_column
from ..tables.rows import FeedState, FieldRows, ParseContext
from .rows import TypedRows
from .vehicle_ids import IdSource, choose_vehicle_ids


@dataclass(frozen=True)
class FeedResponse:
    """The vehicles of one response, as a column for each field."""

    format: str
    values: Mapping[str, pa.Array]  # field -> a value for each vehicle
    paths: Mapping[str, str]  # field -> its path in the source format
    timestamp: str | int | None  # the response time that the feed reports
    fallback_ids: Sequence[IdSource]  # in order of preference, for missing or duplicate vehicle ids
    has_more_data: bool = False  # the response is partial, and another request returns the rest
    error: str | None = None  # reported along with readable vehicles
    other_feed_type: str | None = None  # what a GTFS-Realtime response holds instead of vehicles

    def __len__(self) -> int:
        return len(self.values["time"])

    @property
    def profile(self) -> ColumnProfile:
        first_vehicle = self.values["vehicle"][0].as_py() if len(self) else ""
        is_mta = str(first_vehicle).startswith(("MTA NYCT_", "MTABC_"))
        return MTA_FEED_PROFILE if is_mta else FEED_PROFILE

    def create_context(self, name: str, options: ReadOptions, feed_state: FeedState) -> ParseContext:
        return ParseContext(name, options, self.paths, format_timezone=self.profile.timezone, feed_state=feed_state)

    def build_rows(self, context: ParseContext, first_row: int = 1) -> FieldRows:
        """Return a row for each vehicle, numbered from `first_row`, and update the feed state in `context`."""
        cells = {
            name: column for name, column in self.values.items() if name == "time" or column.null_count < len(self)
        }
        if not np.isnan(received := self.parse_timestamp(context)):
            context.feed_state.time = received
            cells["received"] = pa.array(np.full(len(self), received))
        rows = TypedRows(cells, np.arange(first_row, first_row + len(self)), context)
        primary_id = IdSource(self.paths["vehicle"], lambda: rows.read_identifiers("vehicle"))
        vehicles, notices = choose_vehicle_ids(rows, [primary_id, *self.fallback_ids])
        if self.other_feed_type:
            notices.append(
                f"a reply holds {self.other_feed_type} and no vehicles; if buses were running,"
                " their positions are in the VehiclePositions feed"
            )
        context.notices |= dict.fromkeys(notices)
        return replace(rows, cells=cells | {"vehicle": vehicles}) if vehicles.null_count < len(rows) else rows

    def parse_timestamp(self, context: ParseContext) -> float:
        """Return `timestamp` in seconds since the Unix epoch, or NaN."""
        rows = TypedRows({"received": build_json_column([self.timestamp])}, np.ones(1, int), context)
        return rows.read_times("received", resolve_dst=create_nearest_resolver(context.feed_state.time))[0]
