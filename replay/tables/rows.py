"""Rows whose columns are matched to fields, and parsed on demand as text, numbers or times."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.errors import DataError
from ...transit.rejections import format_json_rows
from ..options import ReadOptions
from .cells import (
    AmbiguousNumberError,
    cast_to_strings,
    convert_mask,
    map_distinct,
    map_values,
    parse_identifiers,
    parse_numbers,
    parse_text,
)
from .times import DATE_ORDER_HINT, AmbiguousDateError, detect_date_order, find_ambiguous_dates, parse_times
from .zones import DstResolver, RowOrderDstResolver, compute_candidate_instants, resolve_timezone


@dataclass
class FeedState:
    """State carried between a feed's responses, to resolve what one response leaves ambiguous."""

    # Of the latest response, or of each row's message. It disambiguates the repeated hour at the end of DST.
    time: float | np.ndarray = np.nan
    route_names: dict[str, str] = field(default_factory=dict)  # by operator and id
    # The times of the first and the latest response in which several buses had each id.
    vehicle_id_conflicts: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass
class ParseContext:
    """One file's value formats, which are detected once and apply to all its rows, and its parsing diagnostics."""

    source_name: str
    options: ReadOptions
    headers: Mapping[str, str] = field(default_factory=dict)  # field -> header
    detected_decimal_mark: str | None = "."
    format_timezone: str | None = None  # the default of a recognised format
    feed_state: FeedState = field(default_factory=FeedState)
    iter_column: Callable[[str], Iterable[pa.Array]] = lambda _: ()
    date_order: str | None = None
    unreadable_examples: dict[str, str] = field(default_factory=dict)  # a cell of each mostly unreadable field
    notices: dict[str, None] = field(default_factory=dict)  # from the decoder, as an ordered set
    has_local_times: bool = False
    has_repeated_hour: bool = False
    dst_resolvers: dict[str, RowOrderDstResolver] = field(default_factory=lambda: defaultdict(RowOrderDstResolver))

    @property
    def timezone(self) -> str | None:
        zone = self.options.timezone or self.options.default_timezone or self.format_timezone
        return zone and resolve_timezone(zone)

    @property
    def decimal_mark(self) -> str | None:
        return self.options.decimal_mark or self.detected_decimal_mark

    def format_location(self, name: str) -> str:
        """Return the file and the header of the field `name`, for an error message."""
        return f"{self.source_name}, column {self.headers.get(name, name)}"


@dataclass(frozen=True)
class FieldRows:
    """Rows of a table that a spreadsheet may have saved. A field that the file lacks reads as all null."""

    is_typed: ClassVar[bool] = False  # whether the format has a specification, so that no heuristic applies

    cells: Mapping[str, pa.Array]
    row_numbers: np.ndarray  # line numbers, in a text file
    context: ParseContext
    get_lines: Callable[[np.ndarray], pa.Array] | None = None
    malformed_lines: Mapping[int, str | None] = field(default_factory=dict)  # by line number

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def read_text(self, name: str) -> pa.Array:
        return map_distinct(self.cells[name], parse_text) if name in self else pa.nulls(len(self), pa.string())

    def read_identifiers(self, name: str) -> pa.Array:
        return map_distinct(self.cells[name], self._parse_identifiers) if name in self else self.read_text(name)

    def map_identifiers(self, name: str, convert: Callable[[str], str | None]) -> pa.Array:
        return map_values(self.cells[name], convert, pa.string(), self._parse_identifiers)

    def _parse_text(self, cells: pa.Array) -> pa.Array:
        return parse_text(cells)

    def _parse_identifiers(self, cells: pa.Array) -> pa.Array:
        ids = parse_identifiers(cells, self.context.decimal_mark)
        if not (verbatim_ids := self.context.options.verbatim_ids):
            return ids
        text = cast_to_strings(cells)
        return pc.if_else(pc.is_in(text, pa.array(list(verbatim_ids), pa.string())), text, ids)

    def _parse_numbers(self, name: str, allow_thousands: bool) -> np.ndarray:
        try:
            return parse_numbers(self.cells[name], self.context.decimal_mark, allow_thousands)
        except AmbiguousNumberError as error:
            cell = self.format_cell(name, pc.index(self.read_text(name), str(error)).as_py())
            hint = "pass --decimal-mark , or --decimal-mark ."
            raise DataError(f"{cell} has a comma that may mark decimals or thousands; {hint}") from None

    def find_unreadable_cells(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return a mask of the cells of `name` that are not empty but parsed to NaN in `values`."""
        is_nan = np.isnan(values)
        if name not in self or is_nan.sum() == self.cells[name].null_count:
            return np.zeros(len(self), bool)
        text = self._parse_text(self.cells[name].filter(is_nan))
        is_nan[is_nan] = convert_mask(text.is_valid())
        return is_nan

    def read_numbers(self, name: str, allow_thousands: bool = True) -> np.ndarray:
        """Return floats, with NaN where missing or unreadable. Pass `allow_thousands=False` for degrees."""
        if name not in self:
            return np.full(len(self), np.nan)
        return self._record_unreadable(name, self._parse_numbers(name, allow_thousands))

    def _record_unreadable(self, name: str, values: np.ndarray) -> np.ndarray:
        is_unreadable = self.find_unreadable_cells(name, values)
        if is_unreadable.sum() > np.isfinite(values).sum():
            self.context.unreadable_examples.setdefault(name, str(self.cells[name][is_unreadable.argmax()].as_py()))
        return values

    def read_times(
        self,
        name: str,
        date_field: str | None = None,
        series_keys: pa.Array | None = None,
        resolve_dst: DstResolver | None = None,
    ) -> np.ndarray:
        """Return the field `name` in seconds since the Unix epoch, with NaN where missing or unreadable.

        `date_field` holds the day, if `name` holds only the time of day. The other two parameters apply to the repeated
        hour at the end of DST: `series_keys` identifies each row's vehicle or weather station, for a choice by row
        order. `resolve_dst` gets the earlier instant, the later one and that choice, and returns the result.
        """
        if name not in self:
            return np.full(len(self), np.nan)
        context, cells, dated_field = self.context, self.cells[name], name
        if date_field is not None and date_field in self and self.is_time_of_day(name):
            day = pc.replace_substring_regex(self.read_identifiers(date_field), r"[T ]0?0:00(:00)?(\.0+)?$", "")
            cells, dated_field = pc.binary_join_element_wise(day, self.read_text(name), " "), date_field
        seconds, is_local = parse_times(cells, lambda: self._resolve_date_order(dated_field, cells))
        self._record_unreadable(name, seconds)
        if not (is_local := is_local & (seconds > 0)).any():
            return seconds
        if re.search(r"(?<![a-z])(utc|gmt)(?![a-z]| ?[-+])", context.headers.get(name, "").lower()):
            return seconds  # the header gives the zone
        earlier, later = compute_candidate_instants(np.where(is_local, seconds, np.nan), context.timezone or "UTC")
        context.has_local_times = True
        if (later > earlier).any():
            context.has_repeated_hour = True
            by_order = context.dst_resolvers[name].choose_instants(earlier, later, series_keys)
            earlier = resolve_dst(earlier, later, by_order) if resolve_dst else by_order
        return np.where(is_local, earlier, seconds)

    def _resolve_date_order(self, name: str, cells: pa.Array) -> str | None:
        """Return "dmy" or "mdy" from the options, `cells` or the rest of the column `name`.

        Raise AmbiguousDateError if none of them decides it and a date in `cells` depends on it.
        """
        context = self.context
        context.date_order = context.options.date_order or context.date_order or detect_date_order(cells)
        if context.date_order is None:
            context.date_order = next(filter(None, map(detect_date_order, context.iter_column(name))), None)
        if context.date_order is None and (is_ambiguous := find_ambiguous_dates(cells)).any():
            raise AmbiguousDateError(f"{self.format_cell(name, is_ambiguous.argmax())} {DATE_ORDER_HINT}")
        return context.date_order

    def is_time_of_day(self, name: str) -> bool:
        """Return whether most of the first cells of `name` have a time without a date."""
        sample = parse_text(self.cells[name].drop_null().slice(0, 100))
        return pc.match_substring_regex(sample, r"^\d{1,2}:\d\d").true_count > len(sample) / 2

    def format_cell(self, name: str, index: int | np.integer) -> str:
        """Return the file, column, row number and value of the field `name` at `index`, for an error message."""
        row = f"{'line' if self.get_lines else 'row'} {self.row_numbers[index]}"
        value = self.read_text(name)[index].as_py() or ""
        return f"{self.context.format_location(name)}, {row}: {value[:40]!r}"

    def format_records(self, indexes: np.ndarray) -> pa.Array:
        """Return the source lines of the rows at `indexes` or, if lines are not kept, their fields as JSON."""
        if self.get_lines:
            return self.get_lines(self.row_numbers[indexes])
        return format_json_rows(pa.table({name: cells.take(indexes) for name, cells in self.cells.items()}))
