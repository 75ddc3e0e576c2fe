"""Parsing of a time column in any supported format, to seconds since the Unix epoch."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.errors import DataError
from ...transit.timestamps import to_seconds
from .cells import convert_mask, mask_values, parse_numbers, parse_text
from .dates import NUMERIC_DATE, normalize_datetime

UTC_TIMESTAMP, NAIVE_TIMESTAMP = pa.timestamp("ns", "UTC"), pa.timestamp("ns")
ISO_PATTERN = r"20\d\d-[01]\d-[0-3]\d[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?"
DAY_S = 86_400
DATE_ORDER_HINT = "may be day first or month first; pass --date-order dmy or --date-order mdy"
UNIX_EPOCH_SERIAL = 25_569  # 1970-01-01 as a spreadsheet's day number


class AmbiguousDateError(DataError):
    """A date such as 03/04/2024, in a file that does not show whether the day or the month comes first."""


def parse_times(
    cells: pa.Array, get_date_order: Callable[[], str | None] = lambda: None
) -> tuple[np.ndarray, np.ndarray]:
    """Return seconds (NaN if unreadable), and a mask of the local times, which still need a time zone.

    `get_date_order` is called only if there are dates such as 03/04/2024.
    """
    if pa.types.is_timestamp(cells.type):
        return _cast_to_seconds(cells), np.full(len(cells), cells.type.tz is None)
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return _parse_numeric_times(parse_numbers(cells))
    cells = cells.cast(pa.string())
    # A failing cast is slow, so each type is tried on the first cell only.
    first_cell = cells.drop_null().slice(0, 1)
    for data_type in (UTC_TIMESTAMP, NAIVE_TIMESTAMP, pa.float64()):
        with suppress(pa.ArrowInvalid):
            first_cell.cast(data_type)
            return parse_times(cells.cast(data_type))
    encoded = pc.dictionary_encode(cells.fill_null(""))
    seconds, is_local = _parse_text_times(parse_text(encoded.dictionary), get_date_order)
    indexes = encoded.indices.to_numpy()
    return seconds[indexes], is_local[indexes]


def detect_date_order(cells: pa.Array) -> str | None:
    """Return "dmy" or "mdy" if days above 12 show the order. A majority vote makes it robust to typos."""
    parts = pc.extract_regex(pc.unique(cells.cast(pa.string())), NUMERIC_DATE).drop_null()
    first, second = (parts.field(part).cast(pa.int8()).to_numpy() for part in ("first", "second"))
    votes = int((first > 12).sum() - (second > 12).sum())
    return None if votes == 0 else "dmy" if votes > 0 else "mdy"


def find_ambiguous_dates(cells: pa.Array) -> np.ndarray:
    """Return a mask of the `cells` whose date depends on whether the day or the month comes first."""
    parts = pc.extract_regex(cells.cast(pa.string()), NUMERIC_DATE)
    first, second = (pc.utf8_ltrim(pc.struct_field(parts, part), "0") for part in ("first", "second"))
    return convert_mask(pc.not_equal(first, second))


def _cast_to_seconds(times: pa.Array) -> np.ndarray:
    return to_seconds(times.cast(pa.timestamp("ms", times.type.tz), safe=False))


def _parse_numeric_times(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Infer each number's unit from its magnitude, which is unambiguous for any date of this century."""
    seconds = numbers.copy()
    is_local = np.zeros(len(numbers), bool)
    for _ in range(3):  # milliseconds, microseconds, nanoseconds
        if not (is_subsecond_unit := seconds > 1e11).any():
            break
        np.divide(seconds, 1000, out=seconds, where=is_subsecond_unit)
    if (is_serial := (numbers > 36_000) & (numbers < 73_000)).any():
        # Spreadsheets count days, and keep too few digits for parts of a second.
        seconds[is_serial] = np.rint((numbers[is_serial] - UNIX_EPOCH_SERIAL) * DAY_S)
        is_local |= is_serial
    if (is_compact := (numbers >= 2e13) & (numbers < 2.1e13)).any():
        digits = pa.array(numbers[is_compact].astype(np.int64)).cast(pa.string())
        seconds[is_compact] = _cast_to_seconds(pc.strptime(digits, "%Y%m%d%H%M%S", "s", error_is_null=True))
        is_local |= is_compact
    return np.where((seconds > 1e8) & (seconds < 1e10), seconds, np.nan), is_local


def _parse_text_times(text: pa.Array, get_date_order: Callable[[], str | None]) -> tuple[np.ndarray, np.ndarray]:
    """Parse numbers and ISO 8601 times in bulk, and only the remaining cells one at a time."""
    is_number = pc.match_substring_regex(text, r"^\d[\d ,'\x{a0}\x{202f}]*([.,]\d+)?$|^\d{1,3}(\.\d{3})+$")
    digits = pc.replace_substring_regex(mask_values(text, is_number), r"^(\d+)\.(\d{3})\.(\d{3})\.?", r"\1\2\3")
    seconds, is_local = _parse_numeric_times(parse_numbers(digits))
    for data_type, offset_pattern in ((UTC_TIMESTAMP, r"(Z|[-+]\d\d:?\d\d)"), (NAIVE_TIMESTAMP, "")):
        is_iso = convert_mask(pc.match_substring_regex(text, f"^{ISO_PATTERN}{offset_pattern}$"))
        with suppress(pa.ArrowInvalid):  # such as 30 February
            seconds[is_iso] = _cast_to_seconds(text.filter(is_iso).cast(data_type))
            is_local[is_iso] = data_type is NAIVE_TIMESTAMP
    rows = np.flatnonzero(np.isnan(seconds) & convert_mask(text.is_valid()))
    remaining_text = text.take(rows)
    date_order = get_date_order() if pc.match_substring_regex(remaining_text, NUMERIC_DATE).true_count else None
    iso = pa.array([normalize_datetime(cell, date_order) for cell in remaining_text.to_pylist()], pa.string())
    has_offset = pc.match_substring_regex(iso, r"(Z|[-+]\d\d:\d\d)$").fill_null(False)
    seconds[rows] = np.fmax(
        _cast_to_seconds(mask_values(iso, has_offset).cast(UTC_TIMESTAMP)),
        _cast_to_seconds(mask_values(iso, pc.invert(has_offset)).cast(NAIVE_TIMESTAMP)),
    )
    is_local[rows] = ~convert_mask(has_offset)
    return seconds, is_local
