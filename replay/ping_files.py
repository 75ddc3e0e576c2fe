"""Readers for one ping file, which is a table, a log of feed responses or a recording."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ..storage import limits
from ..transit.arrow import pc
from ..transit.errors import ConfigError, DataError
from .detection import HEAD_BYTES, get_document_encoding, is_feed_response, parse_response
from .feeds.recording import RecordingFile, is_recording
from .formats.conversion import ParsedPings, PingConverter
from .formats.errors import SKIPPABLE_ERRORS, CorruptFileError, NotPingsError
from .formats.fields import FEED_PROFILE, PING_FIELDS, detect_profile
from .formats.table_conversion import TablePingConverter
from .formats.validation import build_rejected_table
from .options import ReadOptions
from .sources import Source
from .tables.cells import parse_text
from .tables.headers import format_names, normalize_header
from .tables.lines import iter_line_blocks
from .tables.rows import FeedState, ParseContext
from .tables.table import NotATableError, TableReader
from .tables.times_of_day import TimeOfDayNormalizer, validate_time_column

POSITION_FIELDS = {"lat", "lonlat", "latlon", "next_stop", "next_stop_name"}
STOP_LIST = "a list of stops (for --stops)"
# Tables that are often stored with pings: a description of each, and the headers that identify it.
OTHER_TABLE_HEADERS = {
    "a timetable or a table of stop events": {"arrivaltime", "departuretime", "dwelltime", "stopsequence"},
    STOP_LIST: {"stoplat", "stopname", "listorder", "站点名称"},
    "a table of trips": {"starttime", "tripheadsign"},
}


class TablePingFile:
    """A table with one ping in each row."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        try:
            self.table = table = TableReader(source, PING_FIELDS, options, options.columns)
        except NotATableError as error:
            raise NotPingsError(str(error)) from None
        profile = detect_profile(table.headers)
        self.format = f"{table.file.format}: {profile.name}" if profile else table.file.format
        self.encoding = table.encoding
        self.context = table.context
        self.context.format_timezone = profile and profile.timezone
        self.converter = TablePingConverter(profile, validate_receipts="received" not in options.columns)
        if profile and profile.received_header:
            table.assign_column("received", profile.received_header)
        self.problems: list[str] = []
        self._check_columns(options, has_route=bool(profile and profile.route_regex))
        if "operator" not in options.columns and self._has_driver_operators():
            self.problems.append(
                f"{table.name}: {table.columns['operator']} names drivers, not companies, and was left out"
            )
            table.remove_field("operator")

    def __iter__(self) -> Iterator[ParsedPings]:
        normalizer = TimeOfDayNormalizer()
        for rows in map(normalizer, self.table.iter_rows()):
            validate_time_column(rows)
            yield self.converter(rows)
        if normalizer.has_rolled_over:
            header = self.table.columns["date"]
            self.problems.append(
                f"{self.table.name}: times before 03:00 were put on the day after their {header};"
                f" if it is the calendar's date, pass --column 'date={header}'"
            )

    def _has_driver_operators(self) -> bool:
        """Return whether the operator column holds drivers, as is usual in North America, rather than companies.

        Companies are far fewer than their buses.
        """
        if normalize_header(self.table.columns.get("operator", "")) not in ("operator", "operatorid"):
            return False
        operator_count, vehicle_count = (
            len(parse_text(pc.unique(cells)).drop_null())
            for cells in self.table.read_first_chunk("operator", "vehicle")
        )
        return operator_count > max(2, vehicle_count / 2)

    def _check_columns(self, options: ReadOptions, has_route: bool) -> None:
        table, matched_fields = self.table, set(self.table.columns)
        for field, header in options.columns.items():
            if field not in PING_FIELDS:
                raise ConfigError(
                    f"--column {field}={header} names an unknown field; the fields are {', '.join(PING_FIELDS)}"
                )
            if field not in matched_fields:
                raise NotPingsError(f"{table.name} has no column {header!r}; it has {format_names(table.headers)}")
        if has_route or ("trip" in matched_fields and options.trip_routes):
            matched_fields.add("route")
        missing_fields = [field for field in ("time", "vehicle", "route") if field not in matched_fields]
        # One coordinate without the other is a header that went unrecognised, not a feed without positions.
        if len(matched_fields & {"lat", "lon"}) == 1 or matched_fields.isdisjoint(POSITION_FIELDS):
            missing_fields += [field for field in ("lat", "lon") if field not in matched_fields]
        if missing_fields:
            raise NotPingsError(f"{table.name} {_explain_missing_fields(table, missing_fields)}")


def _explain_missing_fields(table: TableReader, missing_fields: list[str]) -> str:
    """Return what type of table `table` probably is, or else the options that would supply `missing_fields`."""
    names, header_list = set(map(normalize_header, table.headers)), format_names(table.headers)
    descriptions = [description for description, headers in OTHER_TABLE_HEADERS.items() if names & headers]
    if {"lat", "lon", "next_stop"} <= table.columns.keys() and {"time", "vehicle"}.isdisjoint(table.columns):
        descriptions.append(STOP_LIST)
    if descriptions and ("time" in missing_fields or "lat" in missing_fields):
        return f"looks like {descriptions[0]}, not pings: it has {header_list}"
    if table.headers[:1] == ["1"]:
        example = "--column time=1 --column route=2 --column vehicle=3 --column lat=4 --column lon=5"
        return f"has no header; give the columns by number, as in {example}"
    hint = f"name it with --column {missing_fields[0]}=HEADER"
    return f"has no {' or '.join(missing_fields)} column among {header_list}; {hint}"


class ResponsePingFile:
    """One feed response, or a log with one on each line. Rows are numbered across all its responses."""

    def __init__(self, source: Source, options: ReadOptions, feed_state: FeedState) -> None:
        self.source, self.options, self._feed_state = source, options, feed_state
        self.format, self.encoding = "", None
        self.context = ParseContext(source.name, options)
        self.converter = PingConverter(FEED_PROFILE)
        self.problems: list[str] = []
        self._row_count = 0

    def __iter__(self) -> Iterator[ParsedPings]:
        if not self._is_log():
            yield self._convert_response(self.source)
            return
        encoding = get_document_encoding(self.source.read_head(HEAD_BYTES), self.options.encoding)
        errors: list[DataError] = []
        for block in iter_line_blocks(self.source, encoding, limits.MAX_DOCUMENT_BYTES):
            for line in filter(str.strip, block.split("\n")):
                try:
                    yield self._convert_response(Source.from_bytes(self.source.name, line.encode()), "utf-8")
                except SKIPPABLE_ERRORS as error:
                    errors.append(error)
                    if isinstance(error, CorruptFileError):
                        self._row_count += 1
                        yield reject_unreadable(self.source.name, error, self._row_count)
        if errors and not self.format:
            raise errors[0]
        self.problems += dict.fromkeys(map(str, errors))

    def _is_log(self) -> bool:
        """Return whether the second line starts with the same key as the first, which rules out a single document."""
        first_key = re.match(rb'(?:\xef\xbb\xbf)?\s*(\{ ?"\w+")', self.source.read_head(100))
        self.source.stream.readline(limits.MAX_DOCUMENT_BYTES)
        return first_key is not None and self.source.stream.read(100).lstrip().startswith(first_key[1])

    def _convert_response(self, source: Source, encoding: str | None = None) -> ParsedPings:
        response = parse_response(source, encoding or self.options.encoding)
        if response.other_feed_type and source is self.source and not source.is_member:
            raise NotPingsError(
                f"{source.name} is GTFS-Realtime {response.other_feed_type}; positions are in the VehiclePositions feed"
            )
        if not self.format or not self._row_count:
            self.format, self.converter = response.format, PingConverter(response.profile)
            self.context = response.create_context(source.name, self.options, self._feed_state)
        if response.error:
            self.problems.append(f"{source.name} reports an error: {response.error}")
        rows = response.build_rows(self.context, self._row_count + 1)
        self._row_count += len(rows)
        self.context.headers = {field: path for field, path in response.paths.items() if field in rows}
        return self.converter(rows)


PingFile = TablePingFile | ResponsePingFile | RecordingFile


def open_ping_file(source: Source, options: ReadOptions, feed_state: FeedState | None = None) -> PingFile:
    """Return the reader for the format of `source`. Pass one `feed_state` for consecutive responses of a feed."""
    if source.truncation_error and not source.read_head(1):
        raise CorruptFileError(f"{source.name} is damaged: {source.truncation_error}")
    if is_recording(source):
        return RecordingFile(source, options)
    if is_feed_response(source, options.encoding):
        return ResponsePingFile(source, options, feed_state or FeedState())
    return TablePingFile(source, options)


def reject_unreadable(name: str, error: Exception, row: int = 1) -> ParsedPings:
    """Return one rejected row for a file or response that cannot be parsed, with `error` as its record."""
    rejected = build_rejected_table(name, np.array([row]), "unreadable", pa.array([str(error)]))
    return ParsedPings(name, pa.table({}), rejected)
